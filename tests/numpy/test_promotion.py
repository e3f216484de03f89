import itertools
import operator

import numpy as np
import pytest
from support import assert_same

import tangens as tg
import tangens.numpy as tnp

DTYPES = [bool, np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32, np.float64]
OPERATORS = [
    operator.add, operator.mul, operator.truediv, operator.floordiv, operator.mod, operator.lt,
    operator.eq, operator.ge, np.maximum, lambda a, b: np.where(a > 0, a, b),
]  # fmt: skip


def sample(dtype):
    return np.array([0, 1, 3, -7, 100, -128]).astype(dtype)


@pytest.mark.parametrize(("left", "right"), [*itertools.combinations_with_replacement(DTYPES, 2)])
def test_arrays_promote_as_in_numpy(left, right):
    def results(a, b):
        return [op(a[:, None], b) for op in OPERATORS]

    with np.errstate(all="ignore"):
        assert_same(
            tg.jit(results)(sample(left), sample(right)), results(sample(left), sample(right))
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [True, 3, 2.5])
def test_python_numbers_stay_weak(dtype, number):
    def results(a, b):
        return [[op(a, b), op(b, a), op(a, b * 2)] for op in OPERATORS[:-1]]

    with np.errstate(all="ignore"):
        expected = results(sample(dtype), number)
    assert_same(tg.jit(results)(sample(dtype), number), expected)
    assert_same(tg.jit(lambda a: results(a, number))(sample(dtype)), expected)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int64, np.uint64])
def test_integer_edges(dtype):
    info = np.iinfo(dtype)
    x = np.array([info.min, info.max, 0, 1, 5, 64, 70], dtype)
    x = np.concatenate([x, -x])

    def results(a, b):
        a = a[:, None]
        return a // b, a % b, a << b, a >> b, a & b, a | ~b, a ^ b, abs(a), a - b, a ** (b & 7)

    with np.errstate(all="ignore"):
        assert_same(tg.jit(results)(x, x), results(x, x))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "max", "any"])
def test_reductions_choose_numpys_dtype(name):
    arrays = [np.tile(sample(dtype)[1:4], 7) for dtype in DTYPES[:-2]]
    assert_same(
        tg.jit(lambda xs: [getattr(x, name)() for x in xs])(arrays),
        [getattr(x, name)() for x in arrays],
    )


def test_a_function_of_a_python_number_is_strong():
    ones = np.ones(2, np.float32)
    assert tg.jit(lambda x: tnp.sin(x) * ones)(1.0).dtype == np.float64
    assert tg.jit(lambda x: (-x + 1) ** 2 * ones)(1.0).dtype == np.float32


def test_python_numbers_keep_pythons_arithmetic():
    assert tg.jit(lambda a, n: (a + a, n**-1))(True, 4) == (2, 0.25)


def test_loop_indices_and_carries_are_weak():
    x = np.float32(0.5)
    assert_same(tg.fori_loop(0, 4, lambda i, total: total + i * x, 0.0), np.float32(3))
    assert_same(tg.scan(lambda total, x: (total + x, None), 0, np.ones(3))[0], np.float64(3))


def test_comparing_with_a_number_that_the_dtype_cannot_hold():
    assert_same(tg.jit(lambda x: (x < 1000, x == -1))(np.uint8(255)), (np.True_, np.False_))


def test_a_negative_power_of_an_integer_raises():
    with pytest.raises(ValueError, match="power -2"):
        tg.jit(tnp.power)(np.arange(3), np.array([1, -2, 0]))


def test_gradients_keep_the_inputs_dtype():
    gradient = tg.grad(lambda x, y: tnp.sum(x * y), (0, 1))(np.ones(2, np.float32), 3.0)
    assert_same(gradient, (np.full(2, 3, np.float32), np.float64(2)))


def test_python_numbers_stay_weak_through_branches_and_wrappers():
    halved = tg.custom_jvp(lambda d: d / 2)

    def function(x, d):
        return x * tg.cond(x[0] > 0, lambda: 1, lambda: d) * tg.checkpoint(halved)(d)

    for run in (function, tg.jit(function)):
        assert_same(run(np.ones(2, np.float32), 0.5), np.full(2, 0.25, np.float32))


@pytest.mark.parametrize(
    "function", [lambda n: n * n, lambda n: 10**10 * n, lambda n: n**3, lambda n: np.uint8(1) + n]
)
def test_a_python_integer_never_wraps(function):
    assert tg.jit(function)(7) == function(7)
    with pytest.raises(OverflowError):
        tg.jit(function)(10**10)


@pytest.mark.parametrize("number", [-1, 5, 2**63, 2**64 - 1])
@pytest.mark.parametrize("dtype", [np.uint64, np.int64, np.uint8])
def test_any_python_integer_compares_exactly(number, dtype):
    x = np.array([0, 5, np.iinfo(dtype).max], dtype)
    compare = lambda x: (x > number, number == x)
    np.testing.assert_array_equal(tg.jit(compare)(x), compare(x))

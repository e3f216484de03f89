"""A traced Python integer gives Python's result, or raises."""

import itertools
import operator

import numpy as np
import pytest
from support import as_is, in_python

import tangens as tg
import tangens.numpy as tnp

EDGES = [0, 1, -1, 2, -3, 62, 63, 64, 3037000499, 3037000500, 2**62, -(2**62), 2**63 - 1, -(2**63)]
BINARY = ["add", "sub", "mul", "floordiv", "mod", "pow", "lshift", "rshift", "and_"]


def outcome(function, *args):
    try:
        result = int(function(*args))
    except (OverflowError, ZeroDivisionError, ValueError) as error:
        return type(error)
    return result if -(2**63) <= result < 2**63 else OverflowError


@pytest.mark.parametrize("name", BINARY)
def test_an_operator_is_exact_or_raises(name):
    function = getattr(operator, name)
    compiled = tg.jit(function)
    for x, y in itertools.product(EDGES, EDGES):
        if not ((name in ("pow", "lshift") and y > 64) or (name == "pow" and y < 0)):
            assert outcome(compiled, x, y) == outcome(function, x, y), (x, y)


@pytest.mark.parametrize(
    "function",
    [
        operator.neg,
        abs,
        lambda x: x * 2,
        lambda x: -2 * x,
        lambda x: x * -1,
        lambda x: 1 - x,
        lambda x: x**2,
        lambda x: (x % 5 + 1) * 2**61,
        lambda x: (x & 3) << 62,
        lambda x: (x >> 1) + (x // 2) + 2,
        lambda x: round(x * 2.0),
    ],
)
def test_constants_and_bounds_hide_no_overflow(function):
    compiled = tg.jit(function)
    assert [outcome(compiled, x) for x in EDGES] == [outcome(function, x) for x in EDGES]


def step(pair):
    return pair[1], pair[0] + pair[1]


def counted(n):
    return tg.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, step(c[1])), (0, (0, 1)))[1]


def repeated(body):
    return lambda n: tg.fori_loop(0, n, lambda _, pair: body(pair), (0, 1))


FIBONACCI = {
    "fori_loop": repeated(step),
    "while_loop": counted,
    "scan": lambda n: tg.scan(lambda pair, _: (step(pair), None), (0, 1), length=n)[0],
    "nested": repeated(lambda pair: tg.fori_loop(0, 1, lambda _, pair: step(pair), pair)),
    "compiled step": repeated(tg.jit(step)),
    "branch": repeated(lambda pair: tg.cond(pair[1] > 0, step, as_is, pair)),
}


@pytest.mark.parametrize("run", [as_is, in_python, lambda f: tg.jit(f, 0)])
@pytest.mark.parametrize("fibonacci", FIBONACCI.values(), ids=list(FIBONACCI))
def test_a_carry_does_not_wrap(run, fibonacci):
    assert run(fibonacci)(90)[0] == 2880067194370816120
    with pytest.raises(OverflowError, match="test_integers"):
        run(fibonacci)(100)


def test_overflow_is_seen_in_rows_derivatives_ranges_and_long_strides():
    for overflowing in [
        lambda: tg.vmap(counted)(np.array([3, 100])),
        lambda: tg.grad(lambda x: x * repeated(step)(100)[0])(1.0),
        lambda: tg.scan(lambda total, k: (total * k, None), 1, range(1, 30)),
        lambda: tg.vmap(lambda k: k**30)(range(9)),
        lambda: tg.fori_loop(0, 9, lambda _, k: k + 2**60, 0),
        lambda: tg.fori_loop(0, 9, lambda _, k: k + 1, 2**63 - 5),
        lambda: tg.fori_loop(0, 9, lambda i, _: i + (2**63 - 5), 0),
        lambda: tg.fori_loop(0, 2, lambda _, k: k + np.int8(1), 300),
        lambda: tg.jit(lambda k: tg.cond(k > 0, lambda: k, lambda: np.int8(1)))(300),
    ]:
        with pytest.raises(OverflowError):
            overflowing()


def test_numpys_integers_wrap():
    assert tg.jit(lambda x: x + 1)(np.int64(2**63 - 1)) == -(2**63)
    assert tg.fori_loop(0, 64, lambda _, k: k * np.int64(2), 1) == 0


def test_indices_and_counters_are_not_checked():
    def sums(n):
        total = tg.fori_loop(1, n, lambda i, total: total + 0.5 * (2 * i - 1), 0.0)
        total = tg.fori_loop(0, 99, lambda i, total: total + (i * i + 1000 * i) % 7, total)
        return tg.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] + 1), (total, 0))

    assert "check" not in str(tg.trace(sums)(5))


def test_an_index_is_checked_only_for_its_range():
    def total(x, k):
        return tg.fori_loop(0, 2, lambda i, total: total + x[k - 1 - i], 0.0)

    x = np.array([1.0, 2.0, 4.0])
    assert tg.jit(total)(x, 3) == 6
    assert "Overflow" not in str(tg.trace(total)(x, 3))
    with pytest.raises(IndexError):
        tg.jit(total)(x, -(2**63))
    with pytest.raises(OverflowError):
        tg.jit(lambda x, k: x[k + k])(x, -(2**63))


@pytest.mark.parametrize("run", [as_is, in_python, tg.jit])
def test_a_loops_first_test_is_like_the_others(run):
    def steps():
        def proceeds(c):
            return tnp.logical_and(~(c[0] > 3), c[1] < 100)

        return tg.while_loop(proceeds, lambda c: (c[0] + 1, c[1] + 1), (5.0, 0))[1]

    def search():
        def body(c):
            return c[1] >= 3, c[1] + tnp.where(~c[0], 1, 100)

        return tg.while_loop(lambda c: ~c[0] & (c[1] < 10), body, (False, 0))[1]

    assert (run(steps)(), run(search)()) == (0, 4)

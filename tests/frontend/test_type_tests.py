"""A type test of a traced value gives what it gives in a plain call."""

import numbers
from collections.abc import Iterable, Sized
from functools import singledispatch

import numpy as np
import pytest
from pandas.api import types as pandas_types

import tangens as tg

KINDS = [np.ndarray, float, int, bool, complex, np.generic, np.floating, np.float32, list]
KINDS += [numbers.Real, numbers.Integral, int | float, (list, np.ndarray)]
VALUES = [1.5, 2, True, 1j, np.float64(1), np.float32(1), np.int64(1), np.ones(2), np.ones(())]


@singledispatch
def dispatched(_):
    return 0


dispatched.register(float, lambda _: 1)
dispatched.register(np.ndarray, lambda _: 2)


def matched(x):
    match x:
        case float():
            return 1
        case np.ndarray():
            return 2
    return 0


def by_class(x):
    return [*(isinstance(x, kind) for kind in KINDS), np.isscalar(x), dispatched(x), matched(x)]


def by_calls(x):
    abilities = [isinstance(x, Iterable), isinstance(x, Sized), getattr(x, "ndim", -1)]
    return [type(x), *abilities, *(hasattr(x, name) for name in ("__len__", "shape", "dtype"))]


def under_jit(test, value):
    return tg.jit(lambda x: str(test(x)))(value)


def under_jvp(test, value):
    value = value if np.result_type(value).kind in "fc" else 1.0
    return tg.jvp(lambda x: (x, str(test(x))), (value,), (value,), has_aux=True)[2], value


@pytest.mark.parametrize("value", VALUES, ids=repr)
@pytest.mark.parametrize("test", [by_class, by_calls])
def test_the_same_answers(test, value):
    assert under_jit(test, value) == str(test(value))
    found, value = under_jvp(test, value)
    assert found == str(test(value))


def test_a_dispatcher_that_is_transformed_itself_and_the_tests_of_pandas():
    assert tg.jit(dispatched)(1.0) == 1
    tests = lambda x: [
        test(x) for test in (pandas_types.is_scalar, pandas_types.is_float, pandas_types.is_number)
    ]
    assert [under_jit(tests, x) for x in VALUES] == [str(tests(x)) for x in VALUES]


def norm(x):
    return sum(x**2) if isinstance(x, np.ndarray) else x[0] ** 2


def test_under_every_transformation():
    x = np.array([1.0, 2.0, 3.0])
    assert tg.jit(norm)(x) == tg.vmap(norm)(x[None])[0] == tg.cond(True, norm, norm, x) == 14
    assert tg.scan(lambda c, row: (c + norm(row), None), 0.0, x[None])[0] == 14
    assert tg.grad(norm)(x).tolist() == tg.jacfwd(tg.checkpoint(norm))(x).tolist() == [2, 4, 6]


def test_an_abstract_class_is_never_matched_falsely_in_code_that_is_not_converted():
    names = {"Iterable": Iterable}
    exec("def f(x): return x.sum() if isinstance(x, Iterable) else 3 * x", names)
    assert tg.jit(names["f"])(np.ones(2)) == 2
    for transform in (tg.jit, tg.grad):
        with pytest.raises(tg.TracerError, match=r"Iterable.*<string>:1"):
            transform(names["f"])(1.0)


def test_in_code_that_is_not_converted():
    class Scaled:
        def __mul__(self, other):
            return 2 * other if isinstance(other, float) else NotImplemented

    names = {"np": np}
    exec(
        "def f(x): return 3 * x if np.isscalar(x) and isinstance(x, float) and not hasattr(x, '__len__') else x",
        names,
    )
    assert tg.grad(lambda x: Scaled() * x)(1.0) == 2
    assert tg.jit(names["f"])(1.0) == tg.grad(names["f"])(1.0) == 3

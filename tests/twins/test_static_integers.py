"""An integer argument becomes static only where its value is needed."""

import math
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp

X = np.arange(1.0, 7.0).reshape(2, 3)
TABLE = np.array([3.0, 1.0, 4.0])


def traces_and_check(function, calls):
    """How often `jit` traces for these calls, whose results must be Python's."""
    traces = []

    def counted(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    compiled = tg.jit(counted)
    for args, kwargs in calls:
        np.testing.assert_allclose(compiled(*args, **kwargs), function(*args, **kwargs))
    return len(traces)


NEEDED = [
    lambda x, n: np.ones((n + 1, 2)) @ x,
    lambda x, n: tnp.zeros(2 * n) + x[0, 0] * n,
    lambda x, n: np.linspace(0, x[1, 1], n + 2),
    lambda x, n: np.full(n, x[0, 1]),
    lambda x, n: x.sum(axis=n),
    lambda x, n: np.sum(x, axis=0, keepdims=n),
    lambda x, n: x.reshape(n + 2, -1),
    lambda x, n: np.repeat(x, n),
    lambda x, n: np.sort(x[:, n:]) + TABLE[: 3 - n],
    lambda x, n: np.tile(x, n + 1),
    lambda x, n: np.concatenate([x, x], n),
    lambda x, n: np.eye(3, k=n) + np.arange(n + 1).sum() * x[0],
    lambda x, n: [np.sin, np.cos][n](x),
    lambda x, n: {0: x, 1: -x}[n],
    lambda x, n: x * {1: 5.0}.get(n, 2.0),
    lambda x, n: x * (n in {1, 7}) + ((n, 2) not in {(0, 2)}),
    lambda x, n: x * {"w0": 2, "w1": 3}[f"w{n}"] + "x01".index(str(n)),
    lambda x, n: x * ((n > 0) is True),
    lambda x, n: x * len([None] * n) * math.factorial(n + 2),
    lambda x, n: tg.scan(lambda c, _: (c * 2, c), x, length=n + 1)[1],
    lambda x, n: tg.fori_loop(0, 2, lambda i, y: y + np.ones(n + 2).sum(), x),
    lambda x, n: tg.grad(lambda y: np.resize(y, n + 7).sum())(x),
]
COMPUTED_WITH = [
    lambda x, n: x * n + float(n) + int(n) + max(n, 0) + math.sin(n),
    lambda x, n: x[n] + TABLE[n] + [1.0, 2.0][n] + np.array([n, 1, 2]) + np.full(3, n),
    lambda x, n: x[0][np.arange(3) <= n].sum(),
    lambda x, n: tg.fori_loop(0, n, lambda i, y: y * y, x),
    lambda x, n: x[0, n : n + 2] + TABLE[n : n + 2],
    lambda x, n: np.roll(TABLE, n),
]


@pytest.mark.parametrize("function", NEEDED + COMPUTED_WITH)
def test_one_trace_for_each_value_that_is_needed(function):
    traces = traces_and_check(function, [((X + at, n), {}) for at, n in enumerate((0, 1, 0, 1))])
    assert traces == (2 if function in NEEDED else 1)


@dataclass
class Grid:
    cells: int
    shift: int
    is_closed: bool


def test_in_trees_and_keywords():
    def points(scale, options, *, repeats):
        grid = options["grids"][0]
        line = np.linspace(0, scale, grid.cells, endpoint=grid.is_closed) + grid.shift
        return np.tile(line, repeats)

    cases = [
        (3, 0, True, 1),
        (3, 5, True, 1),
        (3, 0, False, 1),
        (3, 0, True, 2),
        (1000, 0, True, 1),
    ]
    calls = [((2.0, {"grids": [Grid(*x[:3])]}), {"repeats": np.int64(x[3])}) for x in cases]
    assert traces_and_check(points, calls * 3) == 4


def test_which_are_needed_may_depend_on_the_others():
    def either(which, m, n):
        return np.ones((m, None, n)[which]) * (m + n)

    calls = [((0, 2, 3), {}), ((0, 2, 4), {}), ((2, 2, 4), {}), ((2, 5, 4), {}), ((0, 5, 4), {})]
    assert traces_and_check(either, calls * 2) == 3


def test_writes_reach_the_arguments_after_a_static_one():
    def fill(n, a, m, b):
        a[:n] = np.arange(n)
        b += np.ones(m).sum()

    compiled = tg.jit(fill)
    for n in (2, 3, 2):
        a, b = np.full(3, 9.0), np.zeros(2)
        compiled(n, a, 4, b)
        assert a.tolist() == [0, 1, 9 if n == 2 else 2] and b.tolist() == [4, 4]


@pytest.mark.parametrize("transform", [tg.jit, tg.checkpoint])
def test_under_other_transformations(transform):
    powers = transform(lambda n, x: np.sum(x ** np.arange(n)))
    assert [tg.grad(powers, 1)(n, 2.0) for n in (3, 4, 3)] == [5, 17, 5]
    assert tg.jit(lambda n, x: tg.vmap(powers, (None, 0))(n, x))(3, TABLE).tolist() == [13, 3, 21]


def test_a_later_call_enters_no_python():
    compiled, entered = tg.jit(lambda x, n: np.full(n, x)), []
    compiled(1.0, int("1000"))
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame))
    try:
        result = compiled(2.0, int("1000"))
    finally:
        sys.setprofile(None)
    assert not entered and result.tolist() == [2.0] * 1000


class Dispatcher:
    """Stands in for what `numba.njit` returns. Like Numba's code, it has a generator of its own."""

    __module__ = "numba.core.registry"

    def __init__(self, py_func):
        self.py_func, self.state = py_func, np.random.get_state()

    def __call__(self, x):
        assert type(x) is np.ndarray
        result = self.py_func(x)
        np.random.set_state(self.state)
        return result


def test_a_draw_in_a_numba_function_of_plain_values_raises(monkeypatch):
    @Dispatcher
    def noise(x):
        return np.random.normal(x)

    @Dispatcher
    def twice(x):
        return 2 * noise(x)

    monkeypatch.setitem(sys.modules, "numba", SimpleNamespace())
    with pytest.raises(RuntimeError, match="draws from"):
        tg.jit(lambda x: x + twice(TABLE))(1.0)


def test_numba_is_taken_by_its_source(monkeypatch):
    class prange:
        def __new__(cls, *bounds):
            return range(*bounds)

    @Dispatcher
    def squares(x):
        y = np.empty(len(x))
        for i in prange(len(x)):
            y[i] = math.pow(x[i], 2)
        return y

    def total(x):
        return squares(x) @ squares(TABLE)

    monkeypatch.setitem(sys.modules, "numba", SimpleNamespace(prange=prange))
    for gradient in (tg.grad(total), tg.jit(tg.grad(total))):
        np.testing.assert_allclose(gradient(X[0]), 2 * X[0] * TABLE**2)
    np.testing.assert_allclose(tg.jit(squares)(X[0]), X[0] ** 2)

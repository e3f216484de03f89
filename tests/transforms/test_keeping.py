"""A plain gradient keeps only what its sweep back needs, and that as it stood."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same

import tangens as tg
import tangens.numpy as tnp

X = np.linspace(0.1, 0.9, 5000)


def test_sums_and_shifts_keep_no_array():
    def chain(x):
        for _ in range(100):
            x = 1 - (x + X)
        return tnp.sum(x)

    tg.grad(chain)(X)
    tracemalloc.start()
    try:
        assert_same(tg.grad(chain)(X), np.ones_like(X))
        assert tracemalloc.get_traced_memory()[1] < 30 * X.nbytes
    finally:
        tracemalloc.stop()


def test_the_tape_is_freed_when_the_call_returns():
    def chain(x):
        for _ in range(20):
            x = tnp.sin(x)
        return tnp.sum(x)

    tg.grad(chain)(X)
    tracemalloc.start()
    try:
        tg.grad(chain)(X)
        assert tracemalloc.get_traced_memory()[0] < 3 * X.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["multiply", "divide", "power", "maximum", "arctan2", "logaddexp"])
@pytest.mark.parametrize("argnums", [0, 1, (0, 1)])
def test_large_arrays_get_the_slopes_that_small_ones_do(name, argnums):
    gradient = tg.grad(lambda x, y: tnp.sum(getattr(tnp, name)(x, y)), argnums)
    small = gradient(X[::100], X[::-1][::100])
    assert_same(tg.tree_map(lambda x: x[::100], gradient(X, X[::-1])), small)


def test_a_dropped_constant_is_still_known_to_be_infinite():
    def response(p, doses):
        return tnp.sum(1 / (1 + tnp.exp(-p[0] * (doses - p[1]))))

    doses = np.tile([-np.inf, 0.0], 2500)
    assert_same(tg.grad(response)(np.array([1.0, 0.0]), doses), np.array([0, -0.25 * 2500]))


def test_a_broadcast_operand_is_seen_as_it_was():
    def scaled(x):
        scale = X.copy()
        product = x * scale
        scale[:] = 0
        return tnp.sum(product)

    assert_same(tg.grad(scaled)(np.ones((2, 5000))), np.stack([X, X]))


def test_nested_plain_gradients_of_large_arrays():
    inner = tg.grad(tg.checkpoint(lambda x: tnp.sum(tnp.sin(x + X) * x)))
    expected = 2 * np.cos(2 * X) - X * np.sin(2 * X)
    assert_same(tg.grad(lambda x: tnp.sum(inner(x)))(X), expected)

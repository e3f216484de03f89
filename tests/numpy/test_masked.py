"""Selections by a mask that has no value while tracing."""

import numpy as np
import pytest
from support import assert_same, looped

import tangens as tg
import tangens.numpy as tnp

X = np.array([[1.5, -0.5, 0.25], [-2, 0.75, -1], [3, 0.5, -0.25]])


def updated(x):
    x, y, whole = x.copy(), tnp.zeros_like(x), (4 * x).astype(int)
    inside = x > 0
    y[inside] = x[0, 0] * tnp.sqrt(x[inside]) + tnp.where(x[inside] > 1, 1, np.log(x[inside]))
    whole[whole >= 0] = 2 ** whole[whole >= 0]
    x[x < -0.6] = -x[x < -0.6]
    x[x[0] > 0] += x[1]
    x[:, x[1] > 0] /= 3
    return x, y, whole


def reduced(x):
    logs, rows = np.log(x[x > 0]), x[x[0] > 0]
    return logs.sum(), np.mean(logs), logs.std(ddof=1), logs.max(), rows.min(0), (rows > 2).any()


@pytest.mark.parametrize("function", [updated, reduced])
def test_selections_equal_numpy(function):
    batch = np.stack([X, X.T])
    assert_same(tg.jit(function)(X), function(X))
    assert_same(tg.vmap(function)(batch), looped(function, batch))
    # A plain `grad` knows the mask, and selects as NumPy does.
    gradient = tg.grad(lambda x: sum(np.sum(y * y) for y in function(x)))
    assert_same(tg.jit(gradient)(X), gradient(X))


def test_the_extremum_of_nothing():
    largest = tg.jit(lambda x: x[x < -1].max())
    assert largest(np.array([-3, 5, -2])) == -2
    assert np.isnan(largest(np.ones(2)))
    with pytest.raises(ValueError, match="picks nothing"):
        largest(np.arange(3))


@pytest.mark.parametrize(
    "use",
    [len, np.cumsum, np.asarray, lambda y: y, lambda y: y[0], lambda y: y + X[0], lambda y: y.size],
)
def test_a_use_that_needs_the_shape_raises(use):
    with pytest.raises(TypeError, match=r"(?s)test_masked\.py.*tnp\.where"):
        tg.jit(lambda x: use(x[x > 0]))(X)


def test_selections_that_numpy_would_pair_otherwise_raise():
    with pytest.raises(ValueError, match="different masks"):
        tg.jit(lambda x: np.sum(x[x > 0] * x[x < 0]))(np.array([1.0, -1]))
    with pytest.raises(TypeError, match=r"tnp\.where"):
        tg.jit(lambda x: np.sum(x[None][0, :, x[0] > -9] * x[0][x[0] > -9]))(X)


def test_a_mask_without_axes():
    def root(x):
        y = tnp.array(x)
        y[y > 0] = np.sqrt(y[y > 0])
        y[y < 0] = 0
        return y[()]

    x = np.array([-1.0, 4])
    assert_same(tg.vmap(tg.value_and_grad(root))(x), (np.array([0.0, 2]), np.array([0, 0.25])))
    assert tg.grad(root)(4.0) == 0.25

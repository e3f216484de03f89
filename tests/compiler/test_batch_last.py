"""What follows an `einsum` over many points keeps them along its last axis, with NumPy's values."""

import numpy as np
import pytest
from scipy.special import logsumexp
from support import assert_same

import tangens as tg

rng = np.random.default_rng(0)
ARGS = rng.normal(size=(5, 6, 6)) / 3, rng.normal(size=(5, 6)), rng.normal(size=(70, 6))
ENDINGS = {
    "mixture": lambda y, means, x: logsumexp(-np.sum(y**2, axis=2), axis=1),
    "over points": lambda y, means, x: np.max(y * means, axis=0) + np.sum(y, axis=(0, 1)),
    "with the points": lambda y, means, x: np.sum(y * x[:, None] - x[:, :1, None], axis=1),
    "normalized": lambda y, means, x: (y / np.abs(y).max(axis=(1, 2), keepdims=True)).T,
    "flattened": lambda y, means, x: np.tanh(y).reshape(70, 30).sum(axis=1) + y.ravel()[:70],
    "with a whole array": lambda y, means, x: np.where(
        y > 0, y, np.arange(2100.0).reshape(y.shape)
    ),
    "stacked": lambda y, means, x: np.sum(y[None] * means[:2, :1, None, None], axis=-1),
}


def ending_in(ending):
    def function(roots, means, x):
        return ending(np.einsum("kij,nkj->nki", roots, x[:, None] - means), means, x)

    return function


@pytest.mark.parametrize("name", ENDINGS)
def test_values_and_gradients(name):
    function = ending_in(ENDINGS[name])
    gradient = tg.grad(lambda *args: np.sum(np.sin(function(*args))), argnums=(0, 1, 2))
    found = tg.jit(lambda *args: (function(*args), gradient(*args)))(*ARGS)
    assert_same(found, (function(*ARGS), gradient(*ARGS)), rtol=1e-10, atol=1e-10)


def test_a_mixture_reduces_no_array_that_has_the_points_first():
    graph = tg.jit(ending_in(ENDINGS["mixture"])).inspect(*ARGS).graph
    reduced = [x.inputs[0].type.shape for x in graph.nodes if x.primitive.name in ("sum", "max")]
    assert reduced
    assert all(shape[-1] == 70 for shape in reduced)

"""A reshape is a view just where NumPy's is."""

import numpy as np
import pytest
from support import assert_same

import tangens as tg

NUMBERS = np.arange(24.0)
ARGUMENTS = [
    lambda: NUMBERS.reshape(4, 6).copy(),
    lambda: NUMBERS.reshape(6, 4).copy().T,
    lambda: np.tile(NUMBERS.reshape(4, 6), 2)[:, :6],
    lambda: NUMBERS.reshape(4, 6).copy()[::-1],
    lambda: NUMBERS.reshape(3, 4, 2).copy().transpose(1, 0, 2),
]
MAKERS = [
    lambda x: x,
    lambda x: x.T * 2,
    lambda x: np.exp(x.T / 9).astype(np.float32),
    lambda x: x.T + np.ones(x.shape[::-1]),
    lambda x: np.where(x > 3, x, 0),
    lambda x: np.concatenate([x.T, x.T]),
    lambda x: np.cumsum(x.T, 0),
    lambda x: np.copy(x),
    lambda x: x[:, [2, 0]],
    lambda x: x.T @ x if x.ndim == 2 else x.sum(-1),
]


def probe(x, make):
    """Writes through reshapes of an array, which reach it only if they are views."""
    y = make(x)
    flat = y.ravel()
    y.reshape(-1)[1] = 70
    y.T.reshape(-1)[2] = 80
    return y, flat


@pytest.mark.parametrize("make", MAKERS)
def test_views_follow_numpys_layout(make):
    compiled = tg.jit(probe)
    for argument in [*ARGUMENTS, ARGUMENTS[0]]:
        plain, x, primal = argument(), argument(), argument()
        expected = probe(plain, make)
        assert_same((compiled(x, make), x), (expected, plain))
        assert_same(tg.jvp(lambda x: probe(x, make), (primal,), (x,))[0], expected)


def test_mapped_rows_have_their_own_layout():
    for axis in range(3):
        rows = np.moveaxis(ARGUMENTS[4](), axis, 0)
        expected = [probe(row, lambda x: x)[0] for row in rows]
        found = tg.vmap(lambda row: probe(row, lambda x: x)[0], axis)(ARGUMENTS[4]())
        assert_same(found, np.array(expected))

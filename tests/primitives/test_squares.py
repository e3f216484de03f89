"""The square of a magnitude is smooth at zero."""

import numpy as np
import pytest
from support import MODES, as_is, assert_same

import tangens as tg

SQUARES = {
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
    "abs": (lambda x: np.square(abs(x)).sum(), 2 * np.eye(2)),
    "complex": (lambda x: abs(x[0] + 1j * x[1]) ** 2, 2 * np.eye(2)),
    "hypot": (lambda x: np.hypot(*x) ** 2.0, 2 * np.eye(2)),
    "std": (lambda x: np.std(x) ** 2, np.eye(2) - 0.5),
}


@pytest.mark.parametrize("run", [as_is, tg.jit])
@pytest.mark.parametrize(("function", "hessian"), SQUARES.values(), ids=list(SQUARES))
def test_the_hessian_at_zero(run, function, hessian):
    for mode in MODES:
        assert_same(run(mode(mode(function)))(np.zeros(2)), hessian)
    x = np.array([0.3, -0.7])
    assert_same(run(tg.value_and_grad(function))(x), (function(x), hessian @ x))


def test_a_magnitude_that_was_written_to_is_squared_as_it_is():
    def function(x):
        size = abs(x)
        size[0] = 3 * x[1]
        return (size**2).sum()

    assert tg.grad(function)(np.array([1.0, 2.0])).tolist() == [0, 40]

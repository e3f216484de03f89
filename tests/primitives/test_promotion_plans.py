"""A plan that is made for one call serves only the calls that it is right for."""

from itertools import product

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp


class Measured(np.float64):
    pass


CONSTANTS = [
    2,
    2.0,
    True,
    np.int64(2),
    np.longlong(2),
    np.float32(2),
    Measured(2),
    np.array(2.0),
    np.full(3, 2.0),
    np.full(3, 2.0, ">f8"),
    np.full((2, 1), 2, np.int8),
    np.full((2, 3), 2, np.float32),
]
POINTS = [1.5, np.float32(1.5), np.full(3, 1.5), np.full(3, 1.5, np.float32)]


def test_one_operator_on_operands_of_many_types():
    for x, constant in 2 * list(product(POINTS, CONSTANTS)):
        expected = np.asarray(x * constant)
        value, pullback = tg.vjp(lambda x, constant=constant: x * constant, x)
        np.testing.assert_array_equal(value, expected, strict=True)
        (slope,) = pullback(np.ones_like(expected))
        assert (slope.shape, slope.dtype) == (np.shape(x), np.asarray(x).dtype)
        assert slope.sum() == pytest.approx(expected.sum() / 1.5)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (5000,)])
@pytest.mark.parametrize("rows", [1, 2])
def test_each_call_sees_a_plain_array_as_it_was_then(shape, rows):
    def function(x):
        weights, total = np.ones(shape), 0.0
        for _ in range(3):
            total = total + tnp.sum(x * weights)
            weights += 1
        return total

    np.testing.assert_array_equal(tg.grad(function)(np.ones((rows, *shape))), 1 + 2 + 3)

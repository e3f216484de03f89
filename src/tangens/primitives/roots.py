"""Cube roots and the sides of right triangles, and their expansions into arithmetic."""

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, by_size, copysign, fma, sqrt
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import Elementwise, elementwise, select
from tangens.primitives.exponential import split_exponent
from tangens.primitives.floats import (
    exact_product,
    from_bits,
    nearest_integer,
    polynomial,
    without_infinities,
)


def _cbrt(x: Value) -> Value:
    """One step of Newton's method from a fit of the inverse root, which spares it dividing."""
    info, number, size = np.finfo(x.dtype), x.dtype.type, absolute(x)
    exponent, mantissa = split_exponent(size)
    third, bits = nearest_integer(exponent, 1 / 3, bias=info.maxexp - 1)
    spare = fma(third, -3, exponent)

    def power_of_spare(base: float) -> Value:
        return select(spare < 0, 1 / base, select(spare > 0, base, number(1)))

    cube = mantissa * power_of_spare(2)
    inverse = polynomial(mantissa - 1, COEFFICIENTS[x.dtype]["inverse_cbrt"])
    inverse *= power_of_spare(2 ** (-1 / 3))
    rough = cube * (inverse * inverse)
    square, square_low = exact_product(rough, rough)
    residual = fma(-square_low, rough, fma(-square, rough, cube))
    root = fma(residual, inverse * inverse * (1 / 3), rough) * from_bits(
        bits << info.nmant, x.dtype
    )
    return select((size > 0) & (size < np.inf), copysign(root, x), x)


def _hypot(x: Value, y: Value) -> Value:
    """Sides whose squares would overflow or underflow are first scaled by a power of two."""
    scale, back = by_size(x, y, lambda k: 2.0**k), by_size(x, y, lambda k: 2.0**-k)
    length = sqrt(fma(x * scale, x * scale, (y * scale) * (y * scale))) * back
    return select((absolute(x) == np.inf) | (absolute(y) == np.inf), np.inf, length)


def _direction(x: Value, y: Value) -> Value:
    x, y = without_infinities(x, y)
    length = np.hypot(x, y)
    return x / np.where(length == 0, 1, length)


def over_hypot(top: Value, x: Value, y: Value) -> Value:
    """`top / hypot(x, y)`, but zero at the origin."""
    length = hypot(x, y)
    return top / select(length == 0, np.inf, length)


cbrt = elementwise(
    "cbrt",
    np.cbrt,
    [lambda x, result: 1 / (3 * result * result)],
    expand=_cbrt,
    has_poles=True,
    cost=30,
    meaning=lambda m, x: m.real_root(x, 3),
)
hypot: Elementwise = elementwise(
    "hypot",
    np.hypot,
    [lambda x, y, result: direction(x, y), lambda x, y, result: direction(y, x)],
    expand=_hypot,
    meaning=lambda m, x, y: m.sqrt(x * x + y * y),
)
# `x / hypot(x, y)`, and zero at the origin. The quotient rule would cancel where `y` is small.
direction: Elementwise = elementwise(
    "direction",
    _direction,
    [
        lambda x, y, result: over_hypot(direction(y, x), x, y) * direction(y, x),
        lambda x, y, result: over_hypot(direction(y, x), x, y) * -result,
    ],
    expand=_direction,
    cost=35,
)
# `1 - x * x` cancels near 1, and the derivative of `(1 - x) * (1 + x)` near 0.
one_minus_square = elementwise(
    "one_minus_square",
    lambda x: (1 - x) * (1 + x),
    [lambda x, result: -2 * x],
    expand=lambda x: fma(-x, x, 1),
    cost=1,
    expand_complex=lambda z: (1 - z) * (1 + z),
)

"""Floating-point building blocks for the expansions of the math functions.

A pair `(high, low)` stands for its unrounded sum, which has about twice the precision.
"""

from collections.abc import Sequence

import numpy as np

from tangens.core.types import DType, Value
from tangens.primitives.arithmetic import fma
from tangens.primitives.elementwise import select
from tangens.primitives.logic import bitcast, unsigned

Pair = tuple[Value, Value]


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. A long one runs as its even and odd halves, side by side."""
    if len(coefficients) > 5:
        even, odd = (_horner(x * x, coefficients[start::2]) for start in (0, 1))
        return fma(odd, x, even)
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def exact_product(a: Value, b: Value) -> Pair:
    high = a * b
    return high, fma(a, b, -high)


def exact_sum(larger: Value, smaller: Value) -> Pair:
    """Exact provided that the first term is zero or at least as large as the second."""
    high = larger + smaller
    return high, smaller - (high - larger)


def sum_of_squares(x: Value, y: Value, offset: Value) -> Value:
    """`x**2 + y**2 + offset`, accurate also where the offset cancels the squares."""
    sides = (select(abs(x) > abs(y), *order) for order in ((x, y), (y, x)))
    (larger, larger_low), (smaller, smaller_low) = (exact_product(v, v) for v in sides)
    high, low = exact_sum(offset, larger)
    return high + smaller + low + larger_low + smaller_low


def is_huge(x: Value, y: Value) -> Value:
    """Whether either is so large that 1 is nothing beside it, and its powers may overflow."""
    limit = 2.0 ** (np.finfo(x.dtype).maxexp // 4)
    return (abs(x) > limit) | (abs(y) > limit)


def nearest_integer(x: Value, scale: float, bias: int = 0) -> Pair:
    """The integer nearest `x * scale`: as a float, and plus `bias` in the low bits of a word."""
    # Adding this leaves no room for a fraction, which is cheaper than converting.
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = fma(x, scale, shifter)
    return shifted - shifter, to_bits(shifted)


def without_infinities(x: Value, y: Value) -> Pair:
    """A finite point in the same direction from the origin. It takes plain values too."""
    is_far = np.maximum(abs(x), abs(y)) == np.inf
    x, y = (np.where(is_far, np.copysign(np.isinf(v).astype(v.dtype), v), v) for v in (x, y))
    return x, y


def to_bits(x: Value) -> Value:
    return bitcast(x, dtype=unsigned(x.dtype))


def from_bits(bits: Value, dtype: DType) -> Value:
    return bitcast(bits, dtype=dtype)

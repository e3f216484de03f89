"""Sine, cosine and tangent of angles of any size, for a GPU, which has no C library to call."""

from functools import cache

import numpy as np

from tangens.core.types import FLOAT64, INT64, Value
from tangens.primitives.arithmetic import copysign, fma, rint
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import Elementwise, convert
from tangens.primitives.floats import Pair, exact_product, exact_sum, from_bits, to_bits
from tangens.primitives.indexing import read
from tangens.primitives.trigonometric import of_reduced

_PIECES = 4
_FRACTION_BITS = 1300  # Enough for the largest power of two, and for all the pieces after it.


@cache
def _turns_in_powers() -> Value:
    """Row `e` is how many quarter turns, modulo 4, there are in 2**(e - 52), as a sum of pieces."""
    import mpmath

    with mpmath.workprec(_FRACTION_BITS + 60):
        turns = int(mpmath.ldexp(2 / mpmath.pi, _FRACTION_BITS - 52))
    table, unit = np.empty((1025, _PIECES)), 2**_FRACTION_BITS
    for exponent, row in enumerate(table):
        rest = (turns << exponent) % (4 * unit)
        for place in range(_PIECES):
            row[place] = rest / unit
            numerator, denominator = row[place].as_integer_ratio()
            rest -= numerator * unit // denominator
    return table


def _sum_and_error(a: Value, b: Value) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _quarter_turns(x: Value) -> tuple[Value, Pair]:
    """Of the size of `x`, which is at least 1, by the method of Payne and Hanek."""
    bits = to_bits(x)
    exponent = convert((bits >> 52) & 0x7FF, INT64) - 1023
    whole = from_bits((bits & (2**52 - 1)) | (1075 << 52), FLOAT64)
    row = read(_turns_in_powers(), exponent, window=(None, range(_PIECES)))
    turns = high = low = np.float64(0)
    for place in np.arange(_PIECES):
        for term in exact_product(whole, read(row, place, window=(None,))):
            high, error = _sum_and_error(high, term - 4 * rint(term / 4))
            turns, high = turns + rint(high), high - rint(high)
            high, low = _sum_and_error(high, low + error)
    first, second, _ = COEFFICIENTS[FLOAT64]["half_pi"]
    r, r_low = exact_product(high, first)
    return to_bits(convert(turns, INT64)), exact_sum(r, fma(high, second, fma(low, first, r_low)))


def _far_angle(x: Value, function: str) -> Value:
    wide = convert(x, FLOAT64)
    value = of_reduced(function, _quarter_turns(wide))
    value = value if function == "cos" else value * copysign(1, wide)
    return convert(value + (wide - wide), x.dtype)


far_angle = Elementwise(
    "far_angle", lambda x, function: getattr(np, function)(x), expand=_far_angle, exact=False
)

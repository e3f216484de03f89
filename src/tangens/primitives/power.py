"""Powers, and their expansions into arithmetic."""

from functools import lru_cache

import numpy as np

from tangens.core.types import FLOAT64, Value
from tangens.primitives.arithmetic import absolute, copysign, floor, fma, sqrt
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.complex import make_complex, on_parts
from tangens.primitives.elementwise import (
    Elementwise,
    Limits,
    absorbing_multiply,
    convert,
    is_nonzero,
    select,
)
from tangens.primitives.exponential import exp_of_pair, log, split_exponent, with_log_limits
from tangens.primitives.floats import Pair, exact_product, exact_sum, polynomial
from tangens.primitives.linear import full

_MOST_BY_SQUARING = 99
"""NumPy multiplies a complex power out if its exponent is a whole number up to this."""


def _precise_log(x: Value) -> Pair:
    """`log(x)` to some 65 bits, since an exponent of hundreds magnifies its error as much."""
    table = COEFFICIENTS[FLOAT64]
    exponent, mantissa = split_exponent(x)
    top, bottom = mantissa - 1, mantissa + 1
    s = top / bottom
    s_low = (fma(-s, bottom, top) - s * (mantissa - (bottom - 1))) / bottom
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, third_low = exact_product(cube, table["two_thirds"][0])
    third_low += fma(square_low, s, cube_low) * (2 / 3) + cube * table["two_thirds"][1]
    whole, whole_low = exact_product(exponent, table["ln2"][0])
    high, first_low = exact_sum(whole, 2 * s)
    high, second_low = exact_sum(high, third)
    low = fma(exponent, table["ln2"][1], whole_low) + first_low + second_low + third_low
    low = fma(2 * s_low, fma(square, square, square) + 1, low)
    high, low = exact_sum(high, fma(cube * square, polynomial(square, table["power"]), low))
    return with_log_limits(x, high), low


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return _power_of_integers(x, y)
    if x.dtype != FLOAT64:
        return convert(power(convert(x, FLOAT64), convert(y, FLOAT64)), x.dtype)
    size = absolute(x)
    logarithm, logarithm_low = _precise_log(size)
    high, low = exact_product(y, logarithm)
    result = exp_of_pair(high, select(absolute(high) < 1000, fma(y, logarithm_low, low), 0))
    whole = floor(y) == y
    result = select(whole & (floor(0.5 * y) != 0.5 * y), copysign(result, x), result)
    result = select((x < 0) & (size < np.inf) & ~whole, np.nan, result)
    return select((y == 0) | (x == 1) | ((size == 1) & (absolute(y) == np.inf)), 1, result)


def _power_of_integers(x: Value, y: Value) -> Value:
    result = x.dtype.type(1)
    for bit in range(8 * x.dtype.itemsize):
        result, x = select(((y >> bit) & 1) == 1, result * x, result), x * x
    return result


def _whole_power(x: Value, n: int) -> Value:
    if n in (0, 1):
        return x if n else full(x.shape, 1, x.dtype)
    if x.dtype.kind != "f" or 0 < n <= 3:
        root = _whole_power(x * x, n // 2)
        return x * root if n % 2 else root
    if n == -1:
        return 1 / x
    # Square and multiply, keeping what each product loses, or errors would grow with `n`.
    high, low = x, x.dtype.type(0)
    for bit in bin(abs(n))[3:]:
        square, lost = exact_product(high, high)
        high, low = square, fma(high + high, low, lost)
        if bit == "1":
            product, lost = exact_product(high, x)
            high, low = product, fma(low, x, lost)
    result = select((absolute(high) < np.inf) & (high != 0), high + low, high)
    return result if n > 0 else 1 / result


def _half_power(x: Value, halves: int) -> Value:
    """Whole powers times a square root, as a pair. That is several times quicker than `_power`."""
    x = select(x == -np.inf, np.inf, x) + 0  # As in C, these two do not pass their signs on.
    high = root = sqrt(x)
    if abs(halves) > 1:
        high, low = exact_product(x, root)
        low = fma(fma(-root, root, x), 0.5 * root, low)
        for _ in range(abs(halves) // 2 - 1):
            high, lost = exact_product(high, x)
            low = fma(low, x, lost)
        high = select(high < np.inf, high + low, high)
    return high if halves > 0 else 1 / high


def _by_squaring(z: Value, n: Value, largest: int) -> Value:
    """`z**n` for a whole `n` up to `largest` in size, multiplied out in NumPy's order."""
    product, square = z.dtype.type(1), z
    for place in range(largest.bit_length()):
        product = select((abs(n) >> place) & 1 == 1, product * square, product)
        square = square * square
    return select(n < 0, select(z == 0, complex(np.nan, np.nan), 1 / product), product)


def _complex_power(z: Value, w: Value) -> Value:
    n = w.real
    is_whole = (w.imag == 0) & (np.floor(n) == n) & (abs(n) <= _MOST_BY_SQUARING)
    whole = _by_squaring(z, select(is_whole, n, 0).astype(np.int32), _MOST_BY_SQUARING)
    for small in (1, 2, 3):
        whole = select(n == small, _whole_power(z, small), whole)
    general = np.exp(_product_keeping_infinities(w, log(z)))
    result = select(is_whole, whole, general)
    at_zero = select(n > 0, z.dtype.type(0), complex(np.nan, np.nan))
    return select(w == 0, 1, select(z == 0, at_zero, result))


def _product_keeping_infinities(z: Value, w: Value) -> Value:
    """C99's product, in which a factor with an infinite part is infinite whatever its other is."""

    def direction(v: Value) -> Value:
        parts = (select(np.isinf(v), np.sign(x) * np.isinf(x), x) for x in (v.real, v.imag))
        return make_complex(*(select(np.isnan(x), 0, x) for x in parts))

    product, rough = z * w, direction(z) * direction(w)
    is_lost = np.isnan(product.real) & np.isnan(product.imag)
    is_infinite = np.isinf(z) | np.isinf(w) | np.isinf(rough)
    return select(is_lost & is_infinite, on_parts(lambda x: x * np.inf, rough), product)


def _complex_whole_power(z: Value, n: int) -> Value:
    return _whole_power(z, n) if 0 <= n <= 3 else _by_squaring(z, np.int32(n), abs(n))


def raise_to(x: Value, n: int) -> Value:
    """`x` to a fixed whole power."""
    return x if n == 1 else whole_power(x, n=n)


def _whole_power_partial(x: Value, result: Value, n: int) -> Value:
    if n == 2 and type(x) is np.ndarray:
        return x + x  # NumPy takes as long to convert a Python number as to multiply by it.
    return n * raise_to(x, n - 1) if n else x.dtype.type(0)


def _vanishes_far_out(x: Value, y: Value) -> Value:
    """Whether the power of a base that has overflowed is negligible, as well as rounded to zero."""
    info = np.finfo(x.dtype)
    return y < -(info.nmant + 8) / info.maxexp


def _is_small(x: Value, *_: Value) -> Value:
    return abs(x) <= 1


@lru_cache
def _fixed_power_limits(exponent: float) -> list[Limits]:
    has_pole = exponent < 0 or exponent % 1 != 0
    overflows = exponent > 1 and exponent != 2  # A square's partial is finite if its operand is.
    near_pole = _is_small if overflows else None
    return [Limits(has_pole, overflows, exponent < 0, keeps_zero=exponent > 0, near_pole=near_pole)]


power: Elementwise = Elementwise(
    "power",
    np.power,
    [
        lambda x, y, result: absorbing_multiply(y, power(x, y - 1)),
        lambda x, y, result: absorbing_multiply(result, log(x)),
    ],
    expand=_power,
    has_poles=True,
    limits=[
        Limits(
            has_pole=True,
            overflows=True,
            saturates=_vanishes_far_out,
            near_pole=_is_small,
            matters=is_nonzero,
        ),
        Limits(
            overflows=True, saturates=lambda *_: np.True_, matters=lambda x: (x != 0) & (x != 1)
        ),
    ],
    exact=False,
    cost=80,
    expand_complex=_complex_power,
    meaning=lambda m, x, y: x**y,
)
half_power: Elementwise = Elementwise(
    "half_power",
    lambda x, halves: np.power(x, halves / 2),
    [lambda x, result, halves: halves / 2 * half_power(x, halves=halves - 2)],
    expand=_half_power,
    has_poles=True,
    limits=lambda halves: _fixed_power_limits(halves / 2),
    exact=False,
    cost=25,
    meaning=lambda m, x, halves: m.sqrt(x) ** halves,
)
whole_power = Elementwise(
    "whole_power",
    lambda x, n: np.square(x) if n == 2 else np.power(x, n),
    [_whole_power_partial],
    expand=_whole_power,
    limits=lambda n: _fixed_power_limits(n),
    exact=False,
    cost=2,
    expand_complex=_complex_whole_power,
)

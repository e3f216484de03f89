"""The primitives on complex numbers, by name, in terms of real ones and of one another."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import copysign, fma, sqrt
from tangens.primitives.complex import make_complex
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import absorbing_multiply, select
from tangens.primitives.exponential import _log, exp, expm1, log, log1p, sech_squared, tanh
from tangens.primitives.floats import Pair, by_size, is_huge, sum_of_squares
from tangens.primitives.hyperbolic import cosh, sinh
from tangens.primitives.power import _whole_power
from tangens.primitives.reductions import reduce_prod
from tangens.primitives.roots import hypot
from tangens.primitives.sinc import sinc
from tangens.primitives.trigonometric import arctan2, arctan_slope


def _product(times: Callable[..., Value]) -> Callable[..., Value]:
    def product(z: Value, w: Value, **params: Any) -> Pair:
        a, b, c, d, by = z.real, z.imag, w.real, w.imag, partial(times, **params)
        return by(a, c) - by(b, d), by(a, d) + by(b, c)

    return product


def _complex_divide(z: Value, w: Value) -> Pair:
    """Smith's method, which squares nothing. As in NumPy, a zero divides each part by itself."""
    a, b, c, d = z.real, z.imag, w.real, w.imag
    is_flat = abs(c) >= abs(d)
    larger, smaller = select(is_flat, c, d), select(is_flat, d, c)
    ratio, is_zero = smaller / larger, (c == 0) & (d == 0)
    size = select(is_zero, 0, larger + smaller * ratio)
    re = select(is_flat, a + b * ratio, a * ratio + b)
    im = select(is_flat, b - a * ratio, b * ratio - a)
    return select(is_zero, a, re) / size, select(is_zero, b, im) / size


def _complex_sqrt(z: Value) -> Pair:
    a, b = z.real, z.imag
    scale, back = by_size(a, b, lambda power: 2.0**power), by_size(a, b, lambda p: 2.0 ** (-p / 2))
    x, y = abs(a) * scale, b * scale
    larger = sqrt(0.5 * (x + sqrt(fma(x, x, y * y)))) * back
    larger = select(np.isinf(z), np.inf, larger)
    smaller = select(np.isinf(b), np.inf, abs(b) / select(larger == 0, 1, 2 * larger))
    return select(a < 0, smaller, larger), copysign(select(a < 0, larger, smaller), b)


def without_overflow(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """`a - s`, `exp(s) cos(b)` and `exp(s) sin(b)`, where `s` is 0 unless `exp(a)` overflows.

    The product of `exp(a)` and a small cosine or sine may well be finite even then.
    """
    limit = math.floor(math.log(np.finfo(a.dtype).max))
    step, cos, sin = 3 * limit // 4, np.cos(b), np.sin(b)
    for _ in range(2):
        factor = select(a > limit, math.exp(step), a.dtype.type(1))
        a, cos, sin = select(a > limit, a - step, a), cos * factor, sin * factor
    return a, cos, sin


def _complex_exp(z: Value) -> Pair:
    (a, cos, sin), b = without_overflow(z.real, z.imag), z.imag
    size, has_no_angle = exp(a), np.isinf(a) & np.isnan(cos)
    is_real = (b == 0) | (has_no_angle & (a < 0))
    return select(has_no_angle, size, size * cos), select(is_real, copysign(0, b), size * sin)


def _complex_expm1(z: Value) -> Pair:
    (a, cos, sin), b = without_overflow(z.real, z.imag), z.imag
    re = expm1(a) * cos - 2 * np.sin(b / 2) ** 2
    return re, select((b == 0) & np.isfinite(a), b, exp(a) * sin)


def _log_of_length(x: Value, y: Value, excess: Value) -> Value:
    """`log(hypot(x, y))`, given `x**2 + y**2 - 1` without cancellation where that is small."""
    scale = by_size(x, y, lambda power: 2.0**power)
    square = fma(x * scale, x * scale, (y * scale) * (y * scale))
    is_near_one, rounded = (scale == 1) & (abs(square - 1) < 0.5), 1 + excess
    lost, offset = excess - (rounded - 1), by_size(x, y, lambda power: -power * math.log(2))
    twice = _log(select(is_near_one, rounded, square), select(is_near_one, lost / rounded, 0))
    return select(np.isinf(x) | np.isinf(y), np.inf, 0.5 * twice + offset)


def _complex_log(z: Value) -> Pair:
    a, b = z.real, z.imag
    return _log_of_length(a, b, sum_of_squares(a, b, -1)), np.arctan2(b, a)


def _complex_log1p(z: Value) -> Pair:
    a, b = z.real, z.imag
    return _log_of_length(1 + a, b, sum_of_squares(a, b, 2 * a)), np.arctan2(b, 1 + a)


def _scaled(z: Value, factor: float) -> Value:
    return make_complex(z.real * factor, z.imag * factor)


def _complex_sinh(z: Value) -> Pair:
    (size, cos, sin), a, b = without_overflow(abs(z.real), z.imag), z.real, z.imag
    re = select(np.isnan(cos) & np.isinf(a), np.inf, copysign(sinh(size), a) * cos)
    return select(np.isnan(cos) & (a == 0), a, re), select(b == 0, b, cosh(size) * sin)


def _complex_cosh(z: Value) -> Pair:
    (size, cos, sin), a, b = without_overflow(abs(z.real), z.imag), z.real, z.imag
    cos = select(np.isnan(cos) & np.isinf(a), 1, cos)
    sin = select(np.isnan(sin) & (a == 0), copysign(1, a), sin)
    return cosh(size) * cos, copysign(1, a) * select(b == 0, b, sinh(size) * sin)


def _complex_tanh(z: Value) -> Pair:
    """`(sinh(a) cosh(a) + i sin(b) cos(b)) / (sinh(a)**2 + cos(b)**2)`, over `cosh(a)**2`."""
    a, b = z.real, z.imag
    b = select(np.isinf(a) & ~np.isfinite(b), copysign(0, b), b)
    real, decay, cos = tanh(a), sech_squared(a), np.cos(b)
    bottom = fma(real, real, cos * cos * decay)
    return select(a == 0, a, real / bottom), select(b == 0, b, np.sin(b) * cos * decay / bottom)


def _swapped(function: Callable[[Value], Value]) -> Callable[[Value], Pair]:
    """`f(i z) / i` for an odd function `f`, which makes `sin` of `sinh` and the reverse."""

    def twin(z: Value) -> Pair:
        result = function(make_complex(z.imag, z.real))
        return result.imag, result.real

    return twin


def _elliptic_coordinates(z: Value) -> Pair:
    """With `arcsin(z) = u + i v`: `cos(u) cosh(v)`, whose ratio to `z.real` gives `u`, and `|v|`.

    `cosh(v)` is the mean distance from `z` to 1 and -1. As in Hull, Fairgrieve and Tang (1997),
    its differences from 1 and from `|z.real|` are written so that they do not cancel.
    """
    is_far = is_huge(z.real, z.imag)
    x, y = (abs(part) * select(is_far, 0.25, part.dtype.type(1)) for part in (z.real, z.imag))
    farther, nearer = hypot(x + 1, y), hypot(x - 1, y)
    mean = 0.5 * (farther + nearer)
    twice_gap = y * (y / (farther + x + 1)) + (nearer + abs(x - 1))
    # The roots of `mean**2 - 1` and `mean**2 - x**2`, whose product is `y * mean`.
    larger = sqrt(twice_gap * (0.5 * (mean + select(x < 1, x, 1))))
    smaller = select(larger == 0, 0, y * (mean / larger))
    run = select(x < 1, larger, smaller)
    run = select(z.real == 0, 1, select(is_far, abs(z.imag), run))
    v = np.arcsinh(select(is_far, mean, select(x < 1, smaller, larger)))
    return run, select(is_far, v + math.log(4), v)


def _complex_arcsin(z: Value) -> Pair:
    run, v = _elliptic_coordinates(z)
    return arctan2(z.real, run), copysign(v, z.imag)


def _complex_arccos(z: Value) -> Pair:
    run, v = _elliptic_coordinates(z)
    return arctan2(run, z.real), -copysign(v, z.imag)


def _complex_arccosh(z: Value) -> Pair:
    turned = np.arccos(z)
    return abs(turned.imag), copysign(turned.real, select(np.isnan(z.imag), 1, z.imag))


def _complex_arctanh(z: Value) -> Pair:
    """`log((1 + z) / (1 - z)) / 2`, with the quotient's length and angle multiplied out."""
    a, b = z.real, z.imag
    half_distance = np.hypot(0.5 * (1 - abs(a)), 0.5 * b)
    ratio = abs(a) / half_distance / half_distance
    re = select(ratio == np.inf, 0.5 * (math.log(2) - log(abs(b))), 0.25 * log1p(ratio))
    re = select((a == 0) | np.isinf(z), 0, re)
    im = 0.5 * np.arctan2(2 * b, 0 - sum_of_squares(a, b, -1))
    is_far = select(np.isnan(a), np.isinf(b), is_huge(a, b) & ~np.isnan(b))
    return copysign(re, a), select(is_far, copysign(math.pi / 2, b), im)


_MOST_BY_SQUARING = 99
"""NumPy multiplies a complex power out if its exponent is a whole number up to this."""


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
    return select(is_lost & is_infinite, _scaled(rough, np.inf), product)


def _complex_whole_power(z: Value, n: int) -> Value:
    return _whole_power(z, n) if 0 <= n <= 3 else _by_squaring(z, np.int32(n), abs(n))


def _equal(z: Value, w: Value) -> Value:
    return (z.real == w.real) & (z.imag == w.imag)


FORMULAS: dict[str, Callable[..., Value]] = {
    "multiply": _product(np.multiply),
    "absorbing_multiply": _product(absorbing_multiply),
    "matmul": _product(matmul),
    "prod": reduce_prod.expand,
    "divide": _complex_divide,
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "power": _complex_power,
    "whole_power": _complex_whole_power,
    "one_minus_square": lambda z: (1 - z) * (1 + z),
    "sqrt": _complex_sqrt,
    "exp": _complex_exp,
    "exp2": lambda z: exp(_scaled(z, math.log(2))),
    "expm1": _complex_expm1,
    "log": _complex_log,
    "log2": lambda z: _scaled(log(z), 1 / math.log(2)),
    "log10": lambda z: _scaled(log(z), 1 / math.log(10)),
    "log1p": _complex_log1p,
    "sinh": _complex_sinh,
    "cosh": _complex_cosh,
    "tanh": _complex_tanh,
    "sech_squared": sech_squared.expand,
    "sin": _swapped(sinh),
    "cos": lambda z: cosh(make_complex(-z.imag, z.real)),
    "sinc": sinc.expand,
    "tan": _swapped(tanh),
    "arcsin": _complex_arcsin,
    "arccos": _complex_arccos,
    "arctan": _swapped(np.arctanh),
    "arctan_slope": arctan_slope.expand,
    "arcsinh": _swapped(np.arcsin),
    "arccosh": _complex_arccosh,
    "arctanh": _complex_arctanh,
}

"""The hyperbolic sine and cosine, the inverse functions, and their expansions into arithmetic."""

import math

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, copysign, fma, sqrt
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.complex import rotated
from tangens.primitives.elementwise import Elementwise, Limits, elementwise, select
from tangens.primitives.exponential import half_exp, log1p, log1p_of_pair, without_overflow
from tangens.primitives.floats import Pair, exact_sum, is_huge, polynomial, sum_of_squares
from tangens.primitives.roots import hypot, one_minus_square

# Beyond this, 1 is nothing beside a number, whose square is still finite even in float32.
_HUGE = 2.0**60


def _sinh(x: Value) -> Value:
    size = absolute(x)
    near_zero = fma(size * (x * x), polynomial(x * x, COEFFICIENTS[x.dtype]["sinh"]), size)
    half = half_exp(size)
    return copysign(select(size < 1, near_zero, half - 0.25 / half), x)


def _cosh(x: Value) -> Value:
    half = half_exp(absolute(x))
    return half + 0.25 / half


def _log1p_of_sum(x: Value, larger: Value, smaller: Value) -> Value:
    """`log1p(larger + smaller)`, which for a huge `x` is `log(2 x)`, though they overflow."""
    is_huge, (high, low) = x > _HUGE, exact_sum(larger, smaller)
    logarithm = log1p_of_pair(select(is_huge, x, high), select(is_huge, 0, low))
    return logarithm + select(is_huge, math.log(2), x.dtype.type(0))


def _arcsinh(x: Value) -> Value:
    size = absolute(x)
    return copysign(_log1p_of_sum(size, size, x * x / (1 + sqrt(fma(x, x, 1)))), x)


def _arccosh(x: Value) -> Value:
    return select(x < 1, np.nan, _log1p_of_sum(x, sqrt(fma(x, x, -1)), x - 1))


def _arctanh(x: Value) -> Value:
    size = absolute(x)
    logarithm = log1p_of_pair(*exact_sum(2 * size, 2 * size * size / (1 - size)))
    return select(size > 1, np.nan, copysign(0.5 * logarithm, x))


def _complex_sinh(z: Value) -> Pair:
    (size, cos, sin), a, b = without_overflow(abs(z.real), z.imag), z.real, z.imag
    re = select(np.isnan(cos) & np.isinf(a), np.inf, copysign(sinh(size), a) * cos)
    return select(np.isnan(cos) & (a == 0), a, re), select(b == 0, b, cosh(size) * sin)


def _complex_cosh(z: Value) -> Pair:
    (size, cos, sin), a, b = without_overflow(abs(z.real), z.imag), z.real, z.imag
    cos = select(np.isnan(cos) & np.isinf(a), 1, cos)
    sin = select(np.isnan(sin) & (a == 0), copysign(1, a), sin)
    return cosh(size) * cos, copysign(1, a) * select(b == 0, b, sinh(size) * sin)


def _complex_arccosh(z: Value) -> Pair:
    turned = np.arccos(z)
    return abs(turned.imag), copysign(turned.real, select(np.isnan(z.imag), 1, z.imag))


def _complex_arctanh(z: Value) -> Pair:
    """`log((1 + z) / (1 - z)) / 2`, with the quotient's length and angle multiplied out."""
    a, b = z.real, z.imag
    half_distance = np.hypot(0.5 * (1 - abs(a)), 0.5 * b)
    ratio = abs(a) / half_distance / half_distance
    # Beside a pole the ratio overflows. There the real part is `log(2 / |b|) / 2`.
    is_at_pole, eps = ratio == np.inf, float(np.finfo(a.dtype).eps)
    size = log1p(select(is_at_pole, eps / abs(b), ratio))
    re = select(is_at_pole, 0.5 * (size + math.log(2 / eps)), 0.25 * size)
    re = select((a == 0) | np.isinf(z), 0, re)
    im = 0.5 * np.arctan2(2 * b, 0 - sum_of_squares(a, b, -1))
    is_far = select(np.isnan(a), np.isinf(b), is_huge(a, b) & ~np.isnan(b))
    return copysign(re, a), select(is_far, copysign(math.pi / 2, b), im)


sinh: Elementwise = elementwise(
    "sinh",
    np.sinh,
    [lambda x, result: cosh(x)],
    expand=_sinh,
    limits=[Limits(overflows=True)],
    cost=35,
    expand_complex=_complex_sinh,
    meaning=lambda m, x: m.sinh(x),
)
cosh: Elementwise = elementwise(
    "cosh",
    np.cosh,
    [lambda x, result: sinh(x)],
    expand=_cosh,
    limits=[Limits(overflows=True)],
    cost=30,
    expand_complex=_complex_cosh,
    meaning=lambda m, x: m.cosh(x),
)
arcsinh = elementwise(
    "arcsinh",
    np.arcsinh,
    [lambda x, result: 1 / (cosh(result) if x.dtype.kind == "c" else hypot(x, 1))],
    expand=_arcsinh,
    cost=50,
    expand_complex=lambda z: rotated(np.arcsin, z),
    meaning=lambda m, x: m.asinh(x),
)
arccosh = elementwise(
    "arccosh",
    np.arccosh,
    [lambda x, result: 1 / (sqrt(x - 1) * sqrt(x + 1))],
    expand=_arccosh,
    has_poles=True,
    cost=45,
    expand_complex=_complex_arccosh,
    meaning=lambda m, x: m.acosh(x),
)
arctanh = elementwise(
    "arctanh",
    np.arctanh,
    [lambda x, result: 1 / one_minus_square(x)],
    expand=_arctanh,
    has_poles=True,
    cost=40,
    expand_complex=_complex_arctanh,
    meaning=lambda m, x: m.atanh(x),
)

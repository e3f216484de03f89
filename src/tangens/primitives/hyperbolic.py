"""The hyperbolic sine and cosine, the inverse functions, and their expansions into arithmetic."""

import math

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, copysign, fma, sqrt
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import Elementwise, elementwise, select
from tangens.primitives.exponential import half_exp, log1p_of_pair
from tangens.primitives.floats import exact_sum, polynomial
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


sinh: Elementwise = elementwise("sinh", np.sinh, [lambda x, result: cosh(x)], expand=_sinh, cost=35)
cosh: Elementwise = elementwise("cosh", np.cosh, [lambda x, result: sinh(x)], expand=_cosh, cost=30)
arcsinh = elementwise(
    "arcsinh",
    np.arcsinh,
    [lambda x, result: 1 / (cosh(result) if x.dtype.kind == "c" else hypot(x, 1))],
    expand=_arcsinh,
    cost=50,
)
arccosh = elementwise(
    "arccosh",
    np.arccosh,
    [lambda x, result: 1 / (sqrt(x - 1) * sqrt(x + 1))],
    expand=_arccosh,
    has_poles=True,
    cost=45,
)
arctanh = elementwise(
    "arctanh",
    np.arctanh,
    [lambda x, result: 1 / one_minus_square(x)],
    expand=_arctanh,
    has_poles=True,
    cost=40,
)

"""Integer powers and the exponential of square matrices."""

import math
import operator
from typing import Any

import tangens.numpy as tnp
from tangens.control.scan import fori_loop
from tangens.core.boundary import release
from tangens.core.tracer import operand
from tangens.core.types import INT64, Value
from tangens.numpy.dispatch import as_operand
from tangens.numpy.linalg.arguments import checked_square, like_numpy, like_scipy, squares
from tangens.numpy.linalg.matrices import each_matrix, identity_like, nan_unless
from tangens.numpy.linalg.norms import norm
from tangens.numpy.linalg.solving import eliminate, inv
from tangens.primitives.elementwise import convert, select
from tangens.primitives.linear import broadcast
from tangens.primitives.logic import stop_gradient

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
"""The numerator of the exponential's Padé approximant of degree 13."""
_PADE_RANGE = 4.0
"""Up to this norm, the approximant and its derivative are exact to rounding in float64."""


@like_numpy
def matrix_power(a: Any, n: Any) -> Value:
    a, n = checked_square("matrix_power", as_operand(a)), operator.index(n)
    if n == 0:
        return release(operand(broadcast(identity_like(a), a.shape)))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return release(operand(result))


@like_scipy
def expm(A: Any) -> Value:
    a = squares("expm", A)
    return each_matrix(_scale_and_square, a)[0] if a.size else release(a)


def _scale_and_square(a: Value) -> list[Value]:
    size = norm(stop_gradient(a), 1)
    is_finite = size < math.inf
    halvings = select(is_finite & (size > _PADE_RANGE), tnp.ceil(tnp.log2(size / _PADE_RANGE)), 0)
    start = _approximant(select(is_finite, a * tnp.exp2(-halvings), 0))
    return nan_unless(is_finite, fori_loop(0, convert(halvings, INT64), lambda _, x: x @ x, start))


def _approximant(a: Value) -> Value:
    second = a @ a
    fourth = second @ second
    powers = [identity_like(a), second, fourth, fourth @ second]

    def polynomial(coefficients: list[float]) -> Value:
        """One of degree 6 in the square of `a`, for the price of one more product."""
        high = sum(map(operator.mul, coefficients[4:], powers[1:]))
        return sum(map(operator.mul, coefficients, powers), powers[-1] @ high)

    even, odd = polynomial(_PADE[::2]), a @ polynomial(_PADE[1::2])
    return eliminate(even - odd, even + odd)

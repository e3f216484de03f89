"""Small pieces of arithmetic that several formulas share. All can be differentiated."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tangens.control.scan import while_loop
from tangens.core.types import FLOAT32, Value
from tangens.primitives.arithmetic import absolute, ceil, fma, rint
from tangens.primitives.elementwise import elementwise, one, select
from tangens.primitives.exponential import exp, expm1, log, log1p
from tangens.primitives.trigonometric import cos, sin
from tangens.special import coefficients
from tangens.special.coefficients import EXP_REMAINDER

# An `fma` that has a derivative.
multiply_add = elementwise(
    "multiply_add",
    fma.evaluate,
    [lambda x, y, z, result: y, lambda x, y, z, result: x, one],
    expand=fma,
    cost=1,
)


def horner(x: Value, coefficients: Sequence[Value]) -> Value:
    """A polynomial, lowest power first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, coefficient)
    return total


def side_by_side(x: Value, polynomials: Sequence[Sequence[float]]) -> list[Value]:
    """Several polynomials, whose steps are interleaved so that none waits for the one before."""
    totals: list[Value] = [row[-1] for row in polynomials]
    for power in range(max(map(len, polynomials)) - 1)[::-1]:
        for at, row in enumerate(polynomials):
            if power < len(row) - 1:
                totals[at] = multiply_add(totals[at], x, row[power])
    return totals


def fitted(name: str, x: Value) -> Sequence[float]:
    """The coefficients of this name, of which a float32 needs about half as many."""
    found: Sequence[float] = getattr(coefficients, name + "_FLOAT32" * (x.dtype == FLOAT32))
    return found


def exp_remainder(t: Value, growth: Value) -> Value:
    """`exp(t) - 1 - t`, given `growth = exp(t) - 1`."""
    return select(absolute(t) < 1, t * t * horner(t, EXP_REMAINDER), growth - t)


def log_complement(log_p: Value) -> Value:
    """`log(1 - p)`."""
    return select(log_p < -math.log(2), log1p(-exp(log_p)), log(-expm1(log_p)))


def count_down(depth: Value, step: Callable[[Value, Any], Any], innermost: Any) -> Any:
    """Loop `total = step(n, total)` for `n` from `depth` to 1."""
    start = (ceil(depth), innermost)
    return while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 1, step(*s)), start)[1]


def alternating_sign(whole: Value) -> Value:
    """`(-1)**whole`."""
    return select(rint(0.5 * whole) == 0.5 * whole, 1.0, -1.0)


def sin_cos_pi(x: Value) -> tuple[Value, Value]:
    """The sine and cosine of `pi * x`, which are exactly 0 where they should be."""
    halves = rint(2 * x)
    angle, whole = math.pi * (x - 0.5 * halves), rint(0.5 * halves - 0.25)
    is_even, sign = 2 * whole == halves, alternating_sign(whole)
    sine, cosine = sign * sin(angle), sign * cos(angle)
    return select(is_even, sine, cosine), select(is_even, cosine, -sine)

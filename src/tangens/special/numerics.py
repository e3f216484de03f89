"""Small pieces of arithmetic that several formulas share. All can be differentiated."""

import math
from collections.abc import Sequence

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, fma
from tangens.primitives.elementwise import elementwise, one, select
from tangens.primitives.exponential import exp, expm1, log, log1p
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


def exp_remainder(t: Value, growth: Value) -> Value:
    """`exp(t) - 1 - t`, given `growth = exp(t) - 1`."""
    return select(absolute(t) < 1, t * t * horner(t, EXP_REMAINDER), growth - t)


def log_complement(log_p: Value) -> Value:
    """`log(1 - p)`."""
    return select(log_p < -math.log(2), log1p(-exp(log_p)), log(-expm1(log_p)))

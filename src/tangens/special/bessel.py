"""Modified Bessel functions of the first kind, scaled by `exp(-|x|)`."""

import math
from functools import partial

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, sign, sqrt
from tangens.primitives.elementwise import select
from tangens.primitives.exponential import exp
from tangens.special.coefficients import BESSEL_TAILS
from tangens.special.declaration import smooth
from tangens.special.numerics import horner

_TAIL_START, _TERMS = 8, 23


def _scaled_bessel(order: int, x: Value) -> Value:
    size = absolute(x)
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(_TERMS)]
    near = exp(-size) * horner(0.25 * x * x, terms)
    far = horner(2 * _TAIL_START / size - 1, BESSEL_TAILS[order]) / sqrt(size)
    if order:
        near, far = 0.5 * x * near, sign(x) * far
    return select(size > _TAIL_START, far, near)


# They take the formula's derivatives, since `i0e' = i1e - i0e` cancels for large `x`.
i0e = smooth(
    "i0e",
    partial(_scaled_bessel, 0),
    1,
    cost=80,
    meaning=lambda m, x: m.besseli(0, x) * m.exp(-m.abs(x)),
)
"""`exp(-|x|) I0(x)`: the scaled modified Bessel function of order 0."""
i1e = smooth(
    "i1e",
    partial(_scaled_bessel, 1),
    1,
    cost=80,
    meaning=lambda m, x: m.besseli(1, x) * m.exp(-m.abs(x)),
)
"""`exp(-|x|) I1(x)`: the scaled modified Bessel function of order 1."""

"""The inverses of the error function and of the normal distribution's cumulative probability.

All go through `w = -log(4p(1 - p))`, in which the quantile over `p - 1/2` is nearly a line.
"""

import math

import numpy as np

from tangens.control.cond import cond
from tangens.control.scan import fori_loop, scan
from tangens.core.types import FLOAT64, Value
from tangens.primitives.arithmetic import copysign, fma, pi_like, sqrt
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import convert, select
from tangens.primitives.exponential import exp, expm1, log, log_of_fraction, with_log_limits
from tangens.primitives.floats import Pair, polynomial
from tangens.special import coefficients
from tangens.special.declaration import Special
from tangens.special.normal import log_ndtr_slope, scaled_erfc
from tangens.special.numerics import fitted

_CENTRAL_WIDTH = 6.25
_SMALLEST_LOG = -744  # About that of the smallest subnormal, where the tail's series ends.


def _quantile(offset: Value, w: Value, fraction: Value) -> Value:
    """The normal quantile of `1/2 + offset`. `w` has no meaning unless `fraction` is above 0."""
    central = offset * polynomial(w - _CENTRAL_WIDTH / 2, fitted("QUANTILE", w))

    def tail() -> Value:
        size = _tail_size(convert(-with_log_limits(fraction, -w), FLOAT64))
        return copysign(convert(size, w.dtype), offset)

    return cond((w < _CENTRAL_WIDTH) & (fraction > 0), lambda: central, tail)


def _of_fraction(offset: Value, fraction: Value) -> Value:
    """The same from `4p(1 - p)`. The special cases of its logarithm are left to the tail."""
    return _quantile(offset, -log_of_fraction(fraction), fraction)


def _tail_size(w: Value) -> Value:
    """A Chebyshev series in `w**(-1/4)`. It is a loop since it runs rarely but compiles often."""
    low, high = coefficients.QUANTILE_TAIL_INTERVAL
    u = (2 / sqrt(sqrt(w)) - (high + low)) / (high - low)

    def clenshaw(sums: Pair, coefficient: Value) -> tuple[Pair, None]:
        return (fma(u + u, sums[0], coefficient - sums[1]), sums[0]), None

    first, *others = coefficients.QUANTILE_TAIL
    (last, previous), _ = scan(clenshaw, (0.0, 0.0), np.array(others[::-1]))
    return select(w == np.inf, w, sqrt(w) * (first + fma(u, last, -previous)))


def _ndtri(p: Value) -> Value:
    return _of_fraction(p - 0.5, 4 * p * (1 - p))


def _erfinv(y: Value) -> Value:
    return _of_fraction(0.5 * y, (1 - y) * (1 + y)) * math.sqrt(0.5)


def _erfcinv(y: Value) -> Value:
    return _of_fraction(0.5 * (1 - y), y * (2 - y)) * math.sqrt(0.5)


def _ndtri_exp(log_p: Value) -> Value:
    def ordinary() -> Value:
        high, low = COEFFICIENTS[FLOAT64]["ln2"]
        w = -log_p - log(-4 * expm1(log_p))
        return _quantile(0.5 * expm1(log_p + high + low), w, np.float64(1))

    def beyond_floats() -> Value:
        """Each step gains three digits of `x**2 / 2`."""
        half_square = fori_loop(0, 5, lambda _, h: log(0.5 * scaled_erfc(sqrt(h))) - log_p, -log_p)
        return -2 * sqrt(0.5 * half_square)

    return cond(log_p < _SMALLEST_LOG, beyond_floats, ordinary)


ndtri = Special(
    "ndtri",
    _ndtri,
    [lambda p, x: sqrt(2 * pi_like(x)) * exp(0.5 * x * x)],
    widen=False,
    meaning=lambda m, p: m.sqrt(2) * m.erfinv(2 * p - 1),
)
"""The standard normal quantile: the inverse of `ndtr`."""
erfinv = Special(
    "erfinv",
    _erfinv,
    [lambda y, x: sqrt(pi_like(x)) / 2 * exp(x * x)],
    meaning=lambda m, y: m.erfinv(y),
)
"""The inverse of `erf`."""
erfcinv = Special(
    "erfcinv",
    _erfcinv,
    [lambda y, x: -sqrt(pi_like(x)) / 2 * exp(x * x)],
    meaning=lambda m, y: m.erfinv(1 - y),
)
"""The inverse of `erfc`."""
ndtri_exp = Special(
    "ndtri_exp",
    _ndtri_exp,
    [lambda log_p, x: 1 / log_ndtr_slope(x)],
    cost=100,
    meaning=lambda m, log_p: m.sqrt(2) * m.erfinv(2 * m.exp(log_p) - 1),
)
"""`ndtri(exp(log_p))`: the inverse of `log_ndtr`."""

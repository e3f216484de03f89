"""The error function and the normal distribution's cumulative probability."""

import math
from typing import Any

from tangens.control.cond import cond
from tangens.core.types import FLOAT32, Value
from tangens.primitives.arithmetic import absolute, copysign, fma, minimum
from tangens.primitives.elementwise import absorbing_multiply, select
from tangens.primitives.exponential import exp_of_pair, log
from tangens.primitives.floats import exact_product, polynomial
from tangens.special.declaration import Special, smooth
from tangens.special.numerics import fitted

_ROOT_HALF = math.sqrt(0.5)


def _huge(x: Value) -> float:
    """A number that can still be doubled."""
    return 1e38 if x.dtype == FLOAT32 else 1e300


def scaled_erfc(x: Value) -> Value:
    """`exp(x**2) * erfc(x)` for `x >= 0`. For use in formulas: it has no derivative."""
    x = minimum(x, _huge(x))
    # This is (x - 4) / (x + 4), in a form that rounds less where the polynomial is steep.
    u = fma(2, x / (x + 4), -1)
    return (1 + polynomial(u, fitted("ERFCX", x))) / fma(2, x, 1)


def _bell(x: Value, rate: float) -> Value:
    """`exp(-rate * x**2)`, without the error that rounding the square would bring."""
    size = minimum(absolute(x), 40)
    return exp_of_pair(*exact_product(-rate * size, size))


def _erfc(x: Value) -> Value:
    tail = _bell(x, 1) * scaled_erfc(absolute(x))
    return select(x < 0, 2 - tail, select(x == 0, 1, tail))


def _erf(x: Value) -> Value:
    near_zero = fma(x, polynomial(x * x, fitted("ERF", x)), x)
    return select(absolute(x) < 1, near_zero, copysign(1 - _erfc(absolute(x)), x))


def _scaled_tail(x: Value) -> Value:
    return select(x == 0, 0.5, 0.5 * scaled_erfc(absolute(x) * _ROOT_HALF))


def _ndtr(x: Value) -> Value:
    tail = _bell(x, 0.5) * _scaled_tail(x)
    return select(x > 0, 1 - tail, tail)


def _log_ndtr(x: Value) -> Value:
    scaled = _scaled_tail(x)
    tail = _bell(x, 0.5) * scaled
    rest = 1 - tail
    # One logarithm serves both sides. On the right, what rounding took from `rest` is put back.
    return log(select(x > 0, rest, scaled)) - select(x > 0, (tail - (1 - rest)) / rest, 0.5 * x * x)


def _hazard_excess(x: Value) -> Value:
    """The normal density over the upper tail, less `x`, for `x > 8`: Laplace's fraction."""
    total = x
    for k in range(20, 1, -1):
        total = k / total + x
    return 1 / total


def _log_ndtr_slope(x: Value) -> Value:
    # On the left the plain ratio would be 0 / 0, and its derivatives would cancel.
    return cond(x < -8, lambda: _hazard_excess(-x) - x, lambda: _density(x) / ndtr(x))


def _erfcx(x: Value) -> Value:
    size = minimum(absolute(x), 27)
    mirrored = select(x > _huge(x), 1 / math.sqrt(math.pi) / x, scaled_erfc(absolute(x)))
    value = select(x < 0, 2 * exp_of_pair(*exact_product(size, size)) - mirrored, mirrored)
    return select(x == 0, 1, value)


def _erfcx_slope(x: Value) -> Value:
    def far() -> Value:
        """The two terms would cancel here."""
        return -math.sqrt(2) * _hazard_excess(math.sqrt(2) * x) * erfcx(x)

    return cond(x > 8 * _ROOT_HALF, far, lambda: 2 * x * erfcx(x) - 2 / math.sqrt(math.pi))


def _exact_ndtr(m: Any, x: Any) -> Any:
    return m.erfc(-x / m.sqrt(2)) / 2


def _exact_log_ndtr(m: Any, x: Any) -> Any:
    return m.log1p(-_exact_ndtr(m, -x)) if m.is_positive(x) else m.log(_exact_ndtr(m, x))


_erf_slope: Special = Special(
    "erf_slope",
    lambda x: _bell(x, 1) * (2 / math.sqrt(math.pi)),
    [lambda x, result: -2 * absorbing_multiply(x, result)],
    widen=False,
)
_density: Special = Special(
    "normal_density",
    lambda x: _bell(x, 0.5) * (1 / math.sqrt(2 * math.pi)),
    [lambda x, result: -absorbing_multiply(x, result)],
    widen=False,
)
log_ndtr_slope = smooth(
    "log_ndtr_slope",
    _log_ndtr_slope,
    1,
    meaning=lambda m, x: m.exp(-x * x / 2) / m.sqrt(2 * m.pi) / _exact_ndtr(m, x),
)
erfcx_slope = smooth(
    "erfcx_slope",
    _erfcx_slope,
    1,
    meaning=lambda m, x: 2 * x * m.exp(x * x) * m.erfc(x) - 2 / m.sqrt(m.pi),
)

erf = Special(
    "erf", _erf, [lambda x, result: _erf_slope(x)], widen=False, meaning=lambda m, x: m.erf(x)
)
"""The error function."""
erfc = Special(
    "erfc", _erfc, [lambda x, result: -_erf_slope(x)], widen=False, meaning=lambda m, x: m.erfc(x)
)
"""`1 - erf(x)`, accurate for large `x`."""
erfcx: Special = Special(
    "erfcx",
    _erfcx,
    [lambda x, result: erfcx_slope(x)],
    widen=False,
    meaning=lambda m, x: m.exp(x * x) * m.erfc(x),
)
"""`exp(x**2) erfc(x)`, which does not underflow."""
ndtr = Special("ndtr", _ndtr, [lambda x, result: _density(x)], widen=False, meaning=_exact_ndtr)
"""The standard normal cdf."""
log_ndtr = Special(
    "log_ndtr",
    _log_ndtr,
    [lambda x, result: log_ndtr_slope(x)],
    widen=False,
    meaning=_exact_log_ndtr,
)
"""`log(ndtr(x))`, accurate in both tails."""

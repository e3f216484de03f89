"""Combinations of `exp` and `log` that would overflow or cancel if written as they are defined."""

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, minimum
from tangens.primitives.elementwise import Limits, absorbing_multiply, is_nonzero, select
from tangens.primitives.exponential import exp, expm1, log, log1p, logistic
from tangens.special.declaration import Special
from tangens.special.numerics import exp_remainder


def _logit(p: Value) -> Value:
    smaller = minimum(p, 1 - p)
    # Near a half the odds are taken as their excess over 1, which is exact.
    size = select(smaller < 0.25, -log(smaller / (1 - smaller)), log1p((1 - 2 * smaller) / smaller))
    return select(p < 0.5, -size, size)


def _unless_zero(x: Value, y: Value, value: Value) -> Value:
    return select((x == 0) & ~np.isnan(y), 0, value)


def _ratio(x: Value, y: Value) -> Value:
    """`x / y`, but 0 / 0 is 0. Elsewhere a zero `x` still has its derivative."""
    return select((x == 0) & (y == 0), absorbing_multiply(x, 1 / y), x / y)


def _log_ratio(x: Value, y: Value) -> Value:
    """`log(x / y)`, which is accurate near 1, and where the ratio would overflow."""
    ratio = x / y
    far = select((ratio > 1e-300) & (ratio < 1e300), log(ratio), log(x) - log(y))
    return select((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), far)


def _divergence(x: Value, y: Value, inside: Value, at_zero: Value) -> Value:
    edge = select(np.isnan(x) | np.isnan(y), np.nan, select((x == 0) & (y >= 0), at_zero, np.inf))
    return select((x > 0) & (y > 0), inside, edge)


def _kl_div(x: Value, y: Value) -> Value:
    t = -_log_ratio(x, y)
    near = x * exp_remainder(t, expm1(t))  # The plain terms would cancel.
    return _divergence(x, y, select(absolute(t) < 1, near, y - x - x * t), y)


def _within_domain(x: Value, y: Value, slope: Value) -> Value:
    return slope * select((x >= 0) & (y >= 0), x.dtype.type(1), np.nan)


expit: Special = Special(
    "expit", logistic, [lambda x, result: result * expit(-x)], cost=30, widen=False
)
"""The logistic function, `1 / (1 + exp(-x))`."""
log_expit = Special(
    "log_expit",
    lambda x: minimum(x, 0) - log1p(exp(-absolute(x))),
    [lambda x, result: expit(-x)],
    widen=False,
    meaning=lambda m, x: -m.log1p(m.exp(-x)),
)
"""`log(expit(x))`, which is finite for any finite `x`."""
logit = Special(
    "logit", _logit, [lambda p, result: 1 / (p * (1 - p))], meaning=lambda m, p: m.log(p / (1 - p))
)
"""`log(p / (1 - p))`, the inverse of `expit`."""
_LINEAR_IN_X = [Limits(overflows=True), Limits(has_pole=True, matters=is_nonzero)]
xlogy = Special(
    "xlogy",
    lambda x, y: _unless_zero(x, y, x * log(y)),
    [lambda x, y, result: log(y), lambda x, y, result: _ratio(x, y)],
    limits=_LINEAR_IN_X,
    cost=25,
    widen=False,
    meaning=lambda m, x, y: x if x == 0 else x * m.log(y),
)
"""Of `(x, y)`: `x * log(y)`, which is 0 where `x` is."""
xlog1py = Special(
    "xlog1py",
    lambda x, y: _unless_zero(x, y, x * log1p(y)),
    [lambda x, y, result: log1p(y), lambda x, y, result: _ratio(x, 1 + y)],
    limits=_LINEAR_IN_X,
    cost=25,
    widen=False,
    meaning=lambda m, x, y: x if x == 0 else x * m.log1p(y),
)
"""Of `(x, y)`: `x * log1p(y)`, which is 0 where `x` is."""
entr = Special(
    "entr",
    lambda x: select(x < 0, -np.inf, select(x == 0, 0, -x * log(x))),
    [lambda x, result: -1 - log(x)],
    cost=25,
    widen=False,
    meaning=lambda m, x: x if x == 0 else -x * m.log(x),
)
"""`-x * log(x)`, which is 0 at 0, and -inf below."""
rel_entr = Special(
    "rel_entr",
    lambda x, y: _divergence(x, y, x * _log_ratio(x, y), 0),
    [
        lambda x, y, result: _within_domain(x, y, _log_ratio(x, y) + 1),
        lambda x, y, result: _within_domain(x, y, -_ratio(x, y)),
    ],
    meaning=lambda m, x, y: x if x == 0 else x * m.log(x / y),
)
"""Of `(x, y)`: `x * log(x / y)`, which is 0 where `x` is, and inf if either is negative."""
kl_div = Special(
    "kl_div",
    _kl_div,
    [
        lambda x, y, result: _within_domain(x, y, _log_ratio(x, y)),
        lambda x, y, result: _within_domain(x, y, 1 - _ratio(x, y)),
    ],
    meaning=lambda m, x, y: y if x == 0 else x * m.log(x / y) - x + y,
)
"""Of `(x, y)`: `rel_entr(x, y) - x + y`."""

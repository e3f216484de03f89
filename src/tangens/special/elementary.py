"""Combinations of `exp` and `log` that would overflow or cancel if written as they are defined."""

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, minimum
from tangens.primitives.elementwise import Limits, absorbing_multiply, is_nonzero, select
from tangens.primitives.exponential import exp, log, log1p, logistic
from tangens.special.declaration import Special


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


expit: Special = Special("expit", logistic, [lambda x, result: result * expit(-x)], cost=30)
"""The logistic function, `1 / (1 + exp(-x))`."""
log_expit = Special(
    "log_expit",
    lambda x: minimum(x, 0) - log1p(exp(-absolute(x))),
    [lambda x, result: expit(-x)],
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
    meaning=lambda m, x, y: x if x == 0 else x * m.log(y),
)
"""Of `(x, y)`: `x * log(y)`, which is 0 where `x` is."""
xlog1py = Special(
    "xlog1py",
    lambda x, y: _unless_zero(x, y, x * log1p(y)),
    [lambda x, y, result: log1p(y), lambda x, y, result: _ratio(x, 1 + y)],
    limits=_LINEAR_IN_X,
    cost=25,
    meaning=lambda m, x, y: x if x == 0 else x * m.log1p(y),
)
"""Of `(x, y)`: `x * log1p(y)`, which is 0 where `x` is."""

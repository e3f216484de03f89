"""The inverses of the incomplete gamma and beta functions, with implicit derivatives.

The logarithm of a gamma variate has a log-concave density, and so has the logit of a beta variate.
Newton's method on the logarithm of either tail therefore closes in from one side.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.control.scan import while_loop
from tangens.core.primitive import Rule
from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, maximum, minimum, sqrt
from tangens.primitives.elementwise import absorbing_multiply, select
from tangens.primitives.exponential import exp, log, log1p
from tangens.primitives.floats import Pair
from tangens.primitives.logic import singular
from tangens.special.declaration import Special
from tangens.special.gamma_family import betaln_of_positive, gammaln1p, log_scaled_beta
from tangens.special.incomplete_beta import (
    log_beta_density,
    log_beta_kernel,
    log_beta_probability,
    log_betainc_by_shapes,
    log_betaincc_by_shapes,
)
from tangens.special.incomplete_gamma import (
    log_gamma_density,
    log_gamma_kernel,
    log_gamma_probability,
    log_gamma_quantile_slope,
)
from tangens.special.normal_quantile import ndtri

_MOST_STEPS = 60


def _solve(
    logs: Callable[[Value], Pair],
    target: Value,
    upper: Value,
    start: Value,
    bounds: Pair,
    shape: Value,
) -> Value:
    """The positive `w` at which the logarithm of the lower or `upper` tail is `target`.

    `logs(w)` gives that logarithm and the one of the density of `log(w)`, whose width the `shape`
    sets. Steps are in `log(w)`, but multiply `w`, which keeps all of its digits.
    """
    width = minimum(1, 1 / sqrt(shape))
    longest, negligible = minimum(2, 20 * width), maximum(1e-9 * width, 1e-15)

    def within_bounds(w: Value) -> Value:
        return maximum(minimum(w, bounds[1]), bounds[0])

    def newton(state: Any) -> Any:
        count, w, _ = state
        log_tail, log_density = logs(w)
        step = select(upper, log_tail - target, target - log_tail) * exp(log_tail - log_density)
        # Only to the left, and only for small shapes, can the answer be far from the start.
        step = maximum(minimum(step, longest), select(longest < 2, -longest, -np.inf))
        moved = select(step == step, within_bounds(w * exp(step)), w)
        return count + 1, moved, absolute(moved - w) > negligible * w

    first = (0, within_bounds(start), np.True_)
    return while_loop(lambda s: s[2] & (s[0] < _MOST_STEPS), newton, first)[1]


def _gamma_quantile(a: Value, p: Value, *, from_above: bool) -> Value:
    """The point that has the probability `p` below it, or else above it."""
    upper, (at_zero, at_infinity) = (p > 0.5) ^ from_above, (1, 0) if from_above else (0, 1)
    log_below, z = (log1p(-p), -ndtri(p)) if from_above else (log(p), ndtri(p))
    # P is below its series' first term. Wilson and Hilferty's cube is nearly normal.
    lowest = exp(minimum((log_below + gammaln1p(a)) / a, log(a) + 800 / a))
    root = 1 - 1 / (9 * a) + z / (3 * sqrt(a))
    start = select(a < 1, lowest, a * root * root * root)

    def logs(x: Value) -> Pair:
        return log_gamma_probability(a, x, upper), log_gamma_kernel(a, x)

    x = _solve(logs, log(minimum(p, 1 - p)), upper, start, (0.5 * lowest, np.inf), a)
    x = select(
        p == at_zero, 0, select(p == at_infinity, np.inf, select((a > 0) & (a < np.inf), x, np.nan))
    )
    return select((a >= 0) & (p >= 0) & (p <= 1), x, np.nan)


def _beta_quantile(a: Value, b: Value, p: Value, *, from_above: bool) -> Value:
    is_valid = (a > 0) & (b > 0) & (p >= 0) & (p <= 1)
    # Floats are dense near zero, so the answer is sought in the left half, mirrored if need be.
    target, upper = log(minimum(p, 1 - p)), (p > 0.5) ^ from_above
    at_half = log_beta_probability(a, b, np.float64(0.5), upper)
    mirrored = select(upper, at_half > target, at_half < target)
    a, b, upper = select(mirrored, b, a), select(mirrored, a, b), upper ^ mirrored

    # The unknown is the odds. As for the gamma function, there is a bound and a normal guess.
    is_above = mirrored ^ from_above
    log_below = select(is_above, log1p(-p), log(p))
    lowest = exp(
        (log_below + select(a < 1, log_scaled_beta(a, b), log(a) + betaln_of_positive(a, b))) / a
    )
    normal = a / b * exp(select(is_above, -1, 1.0) * ndtri(p) * sqrt(1 / a + 1 / b))

    def logs(odds: Value) -> Pair:
        x = odds / (1 + odds)
        return log_beta_probability(a, b, x, upper), log_beta_kernel(a, b, x)

    start = select(a < 1, lowest, normal)
    odds = _solve(logs, target, upper, start, (0.5 * minimum(lowest, 1), 1), minimum(a, b))
    x = select(mirrored, 1 - odds / (1 + odds), odds / (1 + odds))
    x = select((p == 0) | (p == 1), 1 - p if from_above else p, select(a + b < np.inf, x, np.nan))
    return select(is_valid, x, np.nan)


def _gamma_by_shape(a: Value, p: Value, x: Value) -> Value:
    slope = absorbing_multiply(x, log_gamma_quantile_slope(a, log(x)))
    return singular((p == 0) | (p == 1), p, a, slope)


def _declare_beta(name: str, *, from_above: bool) -> Special:
    sign = -1 if from_above else 1

    def by_shape(log_slope: Rule, a: Value, b: Value, p: Value, x: Value) -> Value:
        slope = -sign * log_slope(a, b, x) * exp(log(p) - log_beta_density(a, b, x))
        return singular((p == 0) | (p == 1), p, a + b, select((x == 0) | (x == 1), 0, slope))

    def by_level(a: Value, b: Value, p: Value, x: Value) -> Value:
        return sign * exp(-log_beta_density(a, b, x))

    log_slopes = log_betaincc_by_shapes if from_above else log_betainc_by_shapes
    partials: list[Rule] = [*(partial(by_shape, slope) for slope in log_slopes), by_level]
    formula = partial(_beta_quantile, from_above=from_above)
    return Special(name, formula, partials, cost=5000, meaning=False)


gammaincinv = Special(
    "gammaincinv",
    partial(_gamma_quantile, from_above=False),
    [_gamma_by_shape, lambda a, p, x: exp(-log_gamma_density(a, x))],
    cost=2000,
    meaning=False,
)
"""Of `(a, p)`: the `x` at which `gammainc(a, x)` is `p`."""
gammainccinv = Special(
    "gammainccinv",
    partial(_gamma_quantile, from_above=True),
    [_gamma_by_shape, lambda a, p, x: -exp(-log_gamma_density(a, x))],
    cost=2000,
    meaning=False,
)
"""Of `(a, q)`: the `x` at which `gammaincc(a, x)` is `q`."""
betaincinv = _declare_beta("betaincinv", from_above=False)
"""Of `(a, b, p)`: the `x` at which `betainc(a, b, x)` is `p`."""
betainccinv = _declare_beta("betainccinv", from_above=True)
"""Of `(a, b, q)`: the `x` at which `betaincc(a, b, x)` is `q`."""

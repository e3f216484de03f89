"""The regularized incomplete gamma functions P and Q, and their derivative in the shape.

Each is the kernel `x**a exp(-x) / gamma(a)` times a tame factor. That factor comes from a series
on the left, a continued fraction on the right, and an expansion in `1 / a` for a large shape with
`x` within a factor of e from it. So no loop takes more than a hundred steps.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from tangens.control.cond import cond
from tangens.control.scan import fori_loop, while_loop
from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, ceil, minimum, sqrt
from tangens.primitives.elementwise import Elementwise, select
from tangens.primitives.exponential import exp, log, log1p
from tangens.primitives.floats import Pair
from tangens.primitives.logic import singular, stop_gradient
from tangens.primitives.power import power
from tangens.special.coefficients import LARGE_SHAPE_REMAINDER, LARGE_SHAPE_SLOPE
from tangens.special.declaration import Special, smooth
from tangens.special.elementary import xlogy
from tangens.special.gamma_family import (
    HALF_LOG_TWO_PI,
    LARGE,
    digamma_of_large,
    digamma_of_positive,
    gammaln,
    gammaln1p,
    stirling_remainder,
)
from tangens.special.normal import scaled_erfc
from tangens.special.numerics import exp_remainder, log_complement, multiply_add, side_by_side

_STEPS_PER_TEST = 4
_ROWS_AT_ONCE = 5


def _series(a: Value, x: Value) -> Value:
    """`a P / kernel`: the sum of `x**n / ((a + 1) ... (a + n))`, kept as one fraction."""
    scale = stop_gradient(1 / (a + 16))  # It cancels, and keeps the fraction's parts in range.
    ratio = x * scale

    def steps(state: Any) -> Any:
        n, power, top, bottom = state
        for k in range(_STEPS_PER_TEST):
            factor = multiply_add(n, scale, (a + k) * scale)
            power, bottom = power * ratio, bottom * factor
            top = multiply_add(top, factor, power)
        return n + _STEPS_PER_TEST, power, top, bottom

    *_, top, bottom = while_loop(lambda s: s[1] > 1e-17 * s[2], steps, (1.0, 1.0, 1.0, 1.0))
    return top / bottom


def _depth_and_scale(a: Value, x: Value) -> Pair:
    depth = _STEPS_PER_TEST * ceil((110 / x + 11) / _STEPS_PER_TEST)
    return depth, stop_gradient(1 / (x - a + depth))


def _fraction(a: Value, x: Value) -> Value:
    """`Q / kernel`: Legendre's continued fraction, from the bottom up, for `x > a`.

    Its depth is set beforehand, since at a whole `a` it ends early and its derivative does not.
    """
    depth, scale = _depth_and_scale(a, x)

    def steps(state: Any) -> Any:
        n, top, bottom = state
        for _ in range(_STEPS_PER_TEST):
            numerator = (n * scale) * ((a - n) * scale)
            denominator = multiply_add(n, 2 * scale, (x - a - 1) * scale)
            n, top, bottom = n - 1, bottom, multiply_add(denominator, bottom, numerator * top)
        return n, top, bottom

    _, top, bottom = while_loop(lambda s: s[0] > 0, steps, (depth, 0.0, 1.0))
    return scale * top / bottom


def _large_shape(table: Any, a: Value, t: Value) -> Value:
    """The sum of `table[k](t) / a**(k + 1)`, where `t = log(x / a)`."""
    inverse, total = 1 / a, 0.0
    for start in range(0, len(table), _ROWS_AT_ONCE)[::-1]:
        for value in side_by_side(t, table[start : start + _ROWS_AT_ONCE])[::-1]:
            total = multiply_add(total, inverse, value)
    return inverse * total


def _slope_by_series(a: Value, log_x: Value, scale: Value, ratio: Value) -> Value:
    """The derivative of `_series` and of the kernel together, as the slope of the quantile.

    The logarithm of the series' denominator has the derivative `1 / (a + 1) + ... + 1 / (a + n)`,
    which turns the kernel's `digamma(a + 1)` into `digamma(a + n + 1)`. So only the numerator's
    derivative is carried, and the digamma function needs only its asymptotic series.
    Both parts are multiplied by `scale` at each step, which cancels. `ratio` is `x * scale`.
    """

    def steps(state: Any) -> Any:
        n, power, top, bottom, slope = state
        factor = multiply_add(n, scale, a * scale)
        for _ in range(LARGE):  # So the first round already reaches the asymptotic series.
            power, bottom, slope = power * ratio, bottom * factor, multiply_add(slope, factor, top)
            top, factor = multiply_add(top, factor, power), factor + scale
        return n + LARGE, power, top, bottom, slope

    n, _, top, bottom, slope = while_loop(
        lambda s: s[1] > 1e-16 * s[2], steps, (1.0, 1.0, 1.0, 1.0, 0.0)
    )
    return (top * (digamma_of_large(a + n) - log_x) - slope * scale) / bottom / a


def _slope_by_fraction(a: Value, log_x: Value) -> Value:
    """The same from `_fraction`. The derivatives that it carries are over `scale`."""
    x = exp(log_x)
    depth, scale = _depth_and_scale(a, x)

    def steps(state: Any) -> Any:
        n, top, bottom, top_slope, bottom_slope = state
        for _ in range(_STEPS_PER_TEST):
            scaled, denominator = n * scale, multiply_add(n, 2 * scale, (x - a - 1) * scale)
            numerator = scaled * ((a - n) * scale)
            slope = multiply_add(numerator, top_slope, multiply_add(scaled, top, -bottom))
            top_slope, bottom_slope = bottom_slope, multiply_add(denominator, bottom_slope, slope)
            n, top, bottom = n - 1, bottom, multiply_add(denominator, bottom, numerator * top)
        return n, top, bottom, top_slope, bottom_slope

    start = depth, 0.0, 1.0, 0.0, 0.0
    _, top, bottom, top_slope, bottom_slope = while_loop(lambda s: s[0] > 0, steps, start)
    ratio, kernel_slope = top / bottom, log_x - digamma_of_positive(a + 1) + 1 / a
    slope = scale * (ratio * kernel_slope + scale * (top_slope - ratio * bottom_slope) / bottom)
    return select((x == np.inf) & (a > 0), 0, slope)


def _quantile_slope(a: Value, log_x: Value, is_value: bool = False) -> Value:
    """For the value alone the series is scaled by `1 / x`, which saves it the powers of `x`.

    That would cost its derivative in `x` a digit.
    """
    a = select(a > 0, a, np.nan)

    def by_recurrence() -> Value:
        inverse = exp(-log_x)

        def by_series() -> Value:
            if is_value:  # Past this limit only the first term counts.
                return _slope_by_series(a, log_x, minimum(inverse, 1e20 / (a + 1)), 1.0)
            scale = stop_gradient(1 / (a + 16))
            return _slope_by_series(a, log_x, scale, exp(log_x) * scale)

        # The series is kept a little past the mean, where the fraction is slow.
        return cond(inverse * (1.5 * a + 2.5) <= 1, lambda: _slope_by_fraction(a, log_x), by_series)

    t = cond(a >= LARGE, lambda: log_x - log(a), lambda: np.float64(np.inf))
    return cond(absolute(t) < 1, lambda: _large_shape(LARGE_SHAPE_SLOPE, a, t), by_recurrence)


def _deviance(a: Value, x: Value) -> Pair:
    """`t = log(x / a)` and `x - a - a t`, both accurate near `x = a`."""
    growth = (x - a) / a
    t = select(growth > -0.5, log1p(growth), select(x < 1, log(x) - log(a), log(x / a)))
    return t, a * exp_remainder(t, growth)


def _log_kernel(a: Value, x: Value) -> Value:
    def by_stirling() -> Value:
        return 0.5 * log(a) - HALF_LOG_TWO_PI - stirling_remainder(a) - _deviance(a, x)[1]

    value = cond(a < LARGE, lambda: a * log(x) - x - gammaln(a), by_stirling)
    return select(x == np.inf, -np.inf, value)


def _log_tail(a: Value, x: Value) -> Pair:
    """The logarithm of P or Q, from which the other follows accurately, and whether it is Q."""
    t, deviance = _deviance(a, x)
    is_tiny = (a < 1) & (x < 1.5)
    is_upper = (x > a) & ~is_tiny

    def tiny() -> Value:
        """Q may be as small as `a` here, so each term must be accurate in proportion to `a`."""

        def step(i: Value, total: Value) -> Value:
            n = 22 - i
            return -x / n * (1 / (a + n) + total)

        return a * log(x) - gammaln1p(a) + log1p(a * fori_loop(0, 22, step, 0.0))

    def central() -> Value:
        """Temme's uniform expansion: a normal tail, and a remainder."""
        remainder = _large_shape(LARGE_SHAPE_REMAINDER, a, t)
        remainder *= sqrt(a / (2 * math.pi)) * exp(-stirling_remainder(a))
        normal = 0.5 * scaled_erfc(sqrt(deviance))
        return log(normal + select(is_upper, remainder, -remainder)) - deviance

    def outer() -> Value:
        factor = cond(is_upper, lambda: _fraction(a, x), lambda: _series(a, x) / a)
        return log_gamma_kernel(a, x) + log(factor)

    is_central = (a >= LARGE) & (absolute(t) < 1)
    return cond(is_central, central, lambda: cond(is_tiny, tiny, outer)), is_upper


def log_gamma_probability(a: Value, x: Value, upper: Value) -> Value:
    """The formula for `log(Q)` if `upper`, and for `log(P)` otherwise."""
    none_below, none_above = (x == 0) | (a == np.inf), (a == 0) | (x == np.inf)
    is_valid = (a >= 0) & (x >= 0) & ~(none_below & none_above)
    is_limit = none_below | none_above
    log_tail, is_upper = _log_tail(select(is_valid & ~is_limit, a, np.nan), x)
    log_tail, is_upper = select(is_limit, -np.inf, log_tail), select(is_limit, none_above, is_upper)
    return select(is_valid, select(is_upper == upper, log_tail, log_complement(log_tail)), np.nan)


def log_gamma_density(a: Value, x: Value) -> Value:
    """The logarithm of `dP/dx`."""
    direct = xlogy(a - 1, x) - x - gammaln(a)
    is_direct = (x == 0) | ((a < LARGE) & (x < np.inf))  # The other's derivatives cancel near 0.
    return select(is_direct, direct, log_gamma_kernel(a, x) - log(x))


def _declare(name: str, *, upper: bool, logarithm: bool) -> Elementwise:
    sign = -1 if upper else 1

    def formula(a: Value, x: Value) -> Value:
        value = log_gamma_probability(a, x, upper)
        return value if logarithm else exp(value)

    def scaled(log_size: Value, result: Value) -> Value:
        return sign * exp(log_size - result if logarithm else log_size)

    def by_shape(a: Value, x: Value, result: Value) -> Value:
        slope = -log_gamma_quantile_slope(a, log(x)) * scaled(log_gamma_kernel(a, x), result)
        is_constant = ((x == 0) | (x == np.inf)) & (result == result)
        return singular(x == 0, x, a, select(is_constant, 0, slope))

    def by_point(a: Value, x: Value, result: Value) -> Value:
        """Near 0 the logarithm's derivatives cancel, and those of a power do not."""
        is_near = x == 0 if logarithm else (x == 0) | ((x > 0) & (x < 1) & (a < LARGE))
        as_power = power(x, a - 1) * scaled(-x - gammaln(a), result)
        return select(is_near & (a > 0), as_power, scaled(log_gamma_density(a, x), result))

    def meaning(m: Any, a: Any, x: Any) -> Any:
        return (m.uppergamma if upper else m.lowergamma)(a, x) / m.gamma(a)

    partials = [by_shape, by_point]
    return Special(name, formula, partials, meaning=False if logarithm else meaning, cost=400)


log_gamma_kernel = smooth(
    "log_gamma_kernel", _log_kernel, 2, meaning=lambda m, a, x: a * m.log(x) - x - m.gammaln(a)
)
"""`log(x**a exp(-x) / gamma(a))`, in which nothing large cancels."""
log_gamma_quantile_slope = smooth(
    "log_gamma_quantile_slope",
    _quantile_slope,
    2,
    meaning=False,
    value=partial(_quantile_slope, is_value=True),
)
"""Of `(a, log_x)`: how `log(x)` moves with `a` while `P(a, x)` stays as it is."""

gammainc = _declare("gammainc", upper=False, logarithm=False)
"""Of `(a, x)`: the regularized lower incomplete gamma function, which is the Gamma cdf."""
gammaincc = _declare("gammaincc", upper=True, logarithm=False)
"""Of `(a, x)`: `1 - gammainc(a, x)`, accurate in the upper tail."""
log_gammainc = _declare("log_gammainc", upper=False, logarithm=True)
log_gammaincc = _declare("log_gammaincc", upper=True, logarithm=True)

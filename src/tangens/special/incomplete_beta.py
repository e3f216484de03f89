"""The regularized incomplete beta function.

Since `I(a, b, x) = 1 - I(b, a, 1 - x)`, only the left side is computed. It is the kernel
`x**a (1 - x)**b / B(a, b)` times a tame factor, which comes from a continued fraction, or from
quadrature where large shapes would make that slow. So no loop takes more than 160 steps.

The factor and `betaln` are primitives of their own, so that the function and its partials share
their code, and so that `betaln` is computed once for shapes that many points have in common.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from tangens.control.cond import cond
from tangens.control.scan import scan
from tangens.core.primitive import Rule
from tangens.core.types import Value
from tangens.primitives.arithmetic import fma, maximum, minimum, sqrt
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, select
from tangens.primitives.exponential import exp, expm1, log, log1p
from tangens.primitives.floats import exact_sum
from tangens.primitives.logic import singular, stop_gradient
from tangens.primitives.power import power
from tangens.special.coefficients import LEGENDRE
from tangens.special.declaration import Composed, Special, along, in_float64, smooth
from tangens.special.elementary import xlog1py, xlogy
from tangens.special.gamma_family import (
    HALF_LOG_TWO_PI,
    LARGE,
    betaln_of_positive,
    log_scaled_beta,
    stirling_change,
    stirling_remainder,
)
from tangens.special.numerics import count_down, exp_remainder, log_complement

_NEARLY_NORMAL = 50
"""Shapes from which the density is a bell that one rule of quadrature can cover."""


class _Left(NamedTuple):
    """A point that is not far right of the mean. Its fields stay accurate if `x` rounds to 1."""

    a: Value
    b: Value
    x: Value
    y: Value  # 1 - x
    log_x: Value
    shortfall: Value  # a - (a + b) x


def _exact_shortfall(a: Value, b: Value, x: Value) -> Value:
    total, lost = exact_sum(maximum(a, b), minimum(a, b))
    return fma(-total, x, a) - lost * x


_shortfall = Special(
    "beta_shortfall",
    _exact_shortfall,
    [lambda a, b, x, _: 1 - x, lambda a, b, x, _: -x, lambda a, b, x, _: -(a + b)],
    cost=10,
    meaning=False,
)


def _are_large(a: Value, b: Value) -> Value:
    return (a >= LARGE) & (b >= LARGE)


def _by_stirling(a: Value, b: Value, x: Value) -> Value:
    def deviance(shape: Value, other: Value, excess: Value, logarithm: Value) -> Value:
        growth = excess / shape
        t = select(growth > -0.5, log1p(growth), logarithm + log1p(other / shape))
        return shape * exp_remainder(t, growth)

    def kernel() -> Value:
        shortfall = _shortfall(a, b, x)
        peak = 0.5 * log(a / (a + b) * b) - HALF_LOG_TWO_PI
        peak += stirling_change(a, b) - stirling_remainder(b)
        return peak - deviance(a, b, -shortfall, log(x)) - deviance(b, a, shortfall, log1p(-x))

    return cond(_are_large(a, b), kernel, lambda: np.float64(0))


_log_large_kernel = smooth(
    "log_large_beta_kernel",
    _by_stirling,
    3,
    meaning=lambda m, a, b, x: a * m.log(x) + b * m.log1p(-x) - m.log(m.abs(m.beta(a, b))),
)
"""It holds only where both shapes are large."""


def log_beta_kernel(a: Value, b: Value, x: Value) -> Value:
    """`log(x**a (1 - x)**b / B(a, b))`, in which nothing large cancels."""
    direct = a * log(x) + b * log1p(-x) - betaln_of_positive(a, b)
    return select(_are_large(a, b), _log_large_kernel(a, b, x), direct)


def _fraction(point: _Left) -> Value:
    """`I / kernel` for `a >= 1`: DiDonato and Morris's fraction, in which nothing cancels.

    Its depth is set beforehand, since at a whole `b` it ends early and its derivative does not.
    """
    a, b, x, y, _, shortfall = point
    depth = 20 + 100 * x / maximum(shortfall, 1) + 5 * sqrt(minimum(minimum(a, b), _NEARLY_NORMAL))

    def step(n: Value, rest: Value) -> Value:
        before, after = 1 / (a + (2 * n - 1)), 1 / (a + (2 * n + 1))
        shared = (b - n) * x * before * n
        numerator = (a + (n - 1)) * before * ((a + b + (n - 1)) * x) * shared
        denominator = n + shared + (a + n) * after * (shortfall + 1 + n * (1 + y))
        return numerator / (denominator + rest)

    return 1 / (a / (a + 1) * (shortfall + 1) + count_down(depth, step, 0.0))


def _quadrature(point: _Left) -> Value:
    """`I / kernel` by Gauss and Legendre's rule. The kernel is the density of `logit(x)`."""
    a, b, x, y, _, shortfall = point
    spread = sqrt((a + b) * x * y)
    z = shortfall / spread
    length = stop_gradient((sqrt(z * z + 130) - z) / spread)  # Beyond it there is nothing to add.

    def add_node(total: Value, row: Value) -> tuple[Value, None]:
        s = length * row[0]
        up, down = (exp_remainder(t, expm1(t)) for t in (x * s, -y * s))
        return total + row[1] * exp(-shortfall * s - (a + b) * log1p(y * up + x * down)), None

    return length * scan(add_node, 0.0, np.array(LEGENDRE))[0]


def _log_series(point: _Left) -> Value:
    """`log(I)` for `a < 1`. `1 - I` may be as small as `a`, so each term is accurate to match."""
    a, b, x, _, log_x, _ = point
    series = count_down(24 + 110 * x, lambda n, rest: (n - b) * x / n * (1 / (a + n) + rest), 0.0)
    return a * log_x - log_scaled_beta(a, b) + log1p(a * series)


def _is_upper(a: Value, b: Value, x: Value) -> Value:
    """Whether `x > (a + 1) / (a + b + 2)`, so that the tail to compute is `1 - I`."""
    return _shortfall(a, b, x) < 2 * x - 1


def _factor(a: Value, b: Value, x: Value, may_be_large: bool = True) -> Value:
    """The logarithm of the tail over the kernel, or of the whole tail if it comes from a series."""
    is_inside = (a > 0) & (b > 0) & (maximum(a, b) < np.inf) & (x > 0) & (x < 1)
    x = select(is_inside, x, np.nan)  # That ends the loops at once.
    shortfall, is_upper = _shortfall(a, b, x), _is_upper(a, b, x)
    given = _Left(a, b, x, 1 - x, log(x), shortfall)
    mirrored = _Left(b, a, 1 - x, x, log1p(-x), -shortfall)
    point = _Left(*(select(is_upper, *choices) for choices in zip(mirrored, given)))

    def over_kernel() -> Value:
        if not may_be_large:
            return _fraction(point)
        is_near_mean = point.shortfall < 5 * sqrt((a + b) * x * (1 - x))
        is_central = (a >= _NEARLY_NORMAL) & (b >= _NEARLY_NORMAL) & is_near_mean
        return cond(is_central, lambda: _quadrature(point), lambda: _fraction(point))

    return cond(point.a < 1, lambda: _log_series(point), lambda: log(over_kernel()))


_log_factor = smooth("log_beta_factor", _factor, 3, cost=1000, meaning=False)


def _from_parts(a: Value, b: Value, x: Value, upper: Value, kernel: Value, factor: Value) -> Value:
    """`log(1 - I)` if `upper`, and `log(I)` otherwise."""
    at_zero, at_one = (a == 0) | (b == np.inf), (b == 0) | (a == np.inf)  # Where all the mass is.
    is_valid = (a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one)
    is_limit = at_zero | at_one | (x == 0) | (x == 1)
    is_upper = _is_upper(a, b, x)
    log_tail = factor + select(select(is_upper, b, a) < 1, 0, kernel)
    log_tail = select(is_limit, -np.inf, log_tail)
    is_upper = select(is_limit, (x == 1) | (at_zero & (x > 0)), is_upper)
    return select(is_valid, select(is_upper == upper, log_tail, log_complement(log_tail)), np.nan)


def log_beta_probability(a: Value, b: Value, x: Value, upper: Value = False) -> Value:
    """The formula for `log(1 - I)` if `upper`, and for `log(I)` otherwise."""
    return _from_parts(a, b, x, upper, log_beta_kernel(a, b, x), _log_factor(a, b, x))


def log_beta_density(a: Value, b: Value, x: Value) -> Value:
    """The logarithm of `dI/dx`."""
    direct = xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln_of_positive(a, b)
    is_direct = (x == 0) | (x == 1) | (a < LARGE) | (b < LARGE)  # The other cancels near the ends.
    return select(is_direct, direct, _log_large_kernel(a, b, x) - log(x) - log1p(-x))


def _density(a: Value, b: Value, x: Value, result: Value) -> Value:
    """Near the ends the logarithm's derivatives cancel, and those of powers do not."""
    as_powers = power(x, a - 1) * power(1 - x, b - 1) * exp(-betaln_of_positive(a, b))
    is_tame = (x == 0) | (x == 1) | ((a < LARGE) & (b < LARGE))
    is_fit = is_tame & (as_powers == as_powers) & (result == result)
    return select(is_fit, as_powers, exp(log_beta_density(a, b, x)))


def _with_limits(slope: Rule) -> Rule:
    """A partial in a shape, which at the edges of the domain is that of a constant limit."""

    def limited(a: Value, b: Value, x: Value, result: Value) -> Value:
        is_end = (x == 0) | (x == 1)
        is_degenerate = ((a == 0) | (b == 0)) & ~is_end
        value = select(is_degenerate | (result != result), np.nan, slope(a, b, x, result))
        return singular(is_degenerate, a + b + x, 0, singular(is_end, x, a + b, value))

    return limited


def _declare(name: str, *, upper: bool) -> tuple[Elementwise, Elementwise, list[Rule]]:
    """A tail's probability, its logarithm, and the logarithm's partials in the two shapes."""
    formula, sign = partial(log_beta_probability, upper=upper), -1 if upper else 1
    by_a, by_b = (partial(in_float64, along(place, formula)) for place in range(2))
    probability = Composed(
        name,
        lambda a, b, x: exp(formula(a, b, x)),
        [
            _with_limits(lambda a, b, x, result: absorbing_multiply(result, by_a(a, b, x))),
            _with_limits(lambda a, b, x, result: absorbing_multiply(result, by_b(a, b, x))),
            lambda a, b, x, result: sign * _density(a, b, x, result),
        ],
        cost=1000,
        meaning=lambda m, a, b, x: m.betainc(b, a, 1 - x) if upper else m.betainc(a, b, x),
    )
    logarithm = Composed(
        f"log_{name}",
        formula,
        [
            _with_limits(lambda a, b, x, result: by_a(a, b, x)),
            _with_limits(lambda a, b, x, result: by_b(a, b, x)),
            lambda a, b, x, result: sign * exp(log_beta_density(a, b, x) - result),
        ],
        cost=1000,
        meaning=False,
    )
    return probability, logarithm, [by_a, by_b]


betainc: Elementwise
"""Of `(a, b, x)`: the regularized incomplete beta function, which is the Beta cdf."""
betaincc: Elementwise
"""Of `(a, b, x)`: `1 - betainc(a, b, x)`, accurate in the upper tail."""
betainc, log_betainc, log_betainc_by_shapes = _declare("betainc", upper=False)
betaincc, log_betaincc, log_betaincc_by_shapes = _declare("betaincc", upper=True)


def _with_half(a: Value, swapped: Value) -> tuple[Value, Value]:
    return select(swapped != 0, 0.5, a), select(swapped != 0, a, 0.5)


_log_half_factor = smooth(
    "log_half_beta_factor",
    lambda a, x, swapped: _factor(*_with_half(a, swapped), x, may_be_large=False),
    3,
    cost=1000,
    meaning=False,
)


def _log_half_probability(a: Value, x: Value, swapped: Value) -> Value:
    first, second = _with_half(a, swapped)
    kernel = first * log(x) + second * log1p(-x) - betaln_of_positive(a, 0.5)
    return _from_parts(first, second, x, False, kernel, _log_half_factor(a, x, swapped))


def _half_by_shape(a: Value, x: Value, swapped: Value, result: Value) -> Value:
    slope = in_float64(along(0, _log_half_probability), a, x, swapped)
    return _with_limits(lambda *_: slope)(a, 0.5, x, result)


def _half_by_point(a: Value, x: Value, swapped: Value, result: Value) -> Value:
    first, second = _with_half(a, swapped)
    return exp(xlogy(first - 1, x) + xlog1py(second - 1, -x) - betaln_of_positive(a, 0.5) - result)


log_half_betainc = Composed(
    "log_half_betainc",
    _log_half_probability,
    [_half_by_shape, _half_by_point, None],
    cost=1000,
    meaning=False,
)
"""Of `(a, x, swapped)`: `log(I(a, 1/2, x))`, or where `swapped` is not 0, `log(I(1/2, a, x))`.

Student's distribution needs one of these at each point, and so compiles the formula only once.
"""

"""The gamma function, its logarithm and that of the beta function, and their derivatives."""

import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.cond import cond
from tangens.control.scan import fori_loop
from tangens.core.errors import explain
from tangens.core.primitive import Rule
from tangens.core.types import FLOAT32, Value
from tangens.primitives.arithmetic import absolute, ceil, floor, fma, minimum, rint
from tangens.primitives.elementwise import Elementwise, deferring, select
from tangens.primitives.exponential import exp, log, log1p
from tangens.primitives.floats import polynomial
from tangens.primitives.logic import singular
from tangens.primitives.power import power, raise_to
from tangens.primitives.trigonometric import sin, tan
from tangens.special.coefficients import BERNOULLI, DIGAMMA_ROOT, GAMMALN, STIRLING
from tangens.special.declaration import Special, as_floats, smooth
from tangens.special.numerics import alternating_sign, fitted, horner, multiply_add

LARGE = 10
"""Where the asymptotic series take over."""
HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_LARGEST_FACTORIAL = 170
_LARGEST_EXACT_FACTORIAL = 22


def stirling_remainder(x: Value) -> Value:
    """`gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2` for large `x`."""
    inverse = 1 / x
    return inverse * horner(inverse * inverse, fitted("STIRLING", x))


def stirling_change(x: Value, step: Value) -> Value:
    """`stirling_remainder(x + step) - stirling_remainder(x)`, accurate however small the step."""
    before, after = 1 / x, 1 / (x + step)
    value, divided_difference = STIRLING[-1], 0.0
    for coefficient in STIRLING[-2::-1]:
        divided_difference = divided_difference * (after * after) + value
        value = value * (before * before) + coefficient
    return -step * after * before * (value + divided_difference * after * (before + after))


def gammaln1p(x: Value) -> Value:
    """`gammaln(1 + x)` for `x >= 0`, without the rounding of `1 + x` that would swamp a tiny x."""
    return cond(
        x < 0.5, lambda: x * horner(x, GAMMALN) - log1p(x), lambda: gammaln_of_positive(1 + x)
    )


def _steps_to_two(x: Value, limit: int) -> tuple[Value, Value, Value]:
    """`x` as `whole + z`, and the factor between `gamma(x)` and `gamma(2 + z)`.

    `gammaln(2 + z)` is `z` times a polynomial. The factor divides where `whole < 2`.
    """
    whole = rint(x)
    z = x - whole
    product = select(whole == 0, fma(x, x, x), select(whole == 1, x, 1))
    for k in range(2, limit):
        product *= select(k < whole, z + k, 1)
    return whole, z, product


def _gamma(x: Value) -> Value:
    is_reflected = x < -0.5
    mirrored = _gamma_of_unreflected(select(is_reflected, -x, x))

    def reflected() -> Value:
        whole = rint(x)
        sine = alternating_sign(whole) * sin(math.pi * (x - whole))
        return select(x == whole, np.nan, math.pi / (-x * sine) / mirrored)

    return select(x == 0, 1 / x, cond(is_reflected, reflected, lambda: mirrored))


def _gamma_of_unreflected(x: Value) -> Value:
    limit = _LARGEST_EXACT_FACTORIAL + 2

    def small() -> Value:
        whole, z, product = _steps_to_two(x, limit)
        near_two = exp(z * polynomial(z, GAMMALN))
        return select(whole < 2, near_two / product, near_two * product)

    def large() -> Value:
        # Stirling's power is taken in halves, since it overflows before the result does.
        capped = minimum(x, _LARGEST_FACTORIAL + 2)
        root = power(capped, 0.5 * capped - 0.25)
        return root * exp(-capped) * (math.sqrt(math.tau) * exp(stirling_remainder(capped))) * root

    return cond(x < limit, small, large)


def _gammaln(x: Value) -> Value:
    size = absolute(x)
    mirrored = _gammaln_of_positive(size)

    def reflected() -> Value:
        sine = absolute(sin(math.pi * (x - rint(x)))) / math.pi
        value = select(sine == 0, np.inf, -(mirrored + log(size)) - log(sine))
        return select(size == np.inf, x, value)

    return cond(x < 0, reflected, lambda: mirrored)


def _gammaln_of_positive(x: Value) -> Value:
    whole, z, product = _steps_to_two(x, LARGE)
    logarithm = log(select(x < LARGE, product, x))
    small = fma(z, polynomial(z, fitted("GAMMALN", z)), select(whole < 2, -logarithm, logarithm))
    large = fma(x - 0.5, logarithm - 1, stirling_remainder(x) + (HALF_LOG_TWO_PI - 0.5))
    return select(x < LARGE, small, large)


def _digamma(x: Value) -> Value:
    mirrored = digamma_of_positive(absolute(x))

    def reflected() -> Value:
        fraction = x - rint(x)
        value = mirrored - 1 / x - math.pi / tan(math.pi * fraction)
        return select(absolute(1 / x) == np.inf, -1 / x, select(fraction == 0, np.nan, value))

    return cond(x <= 0, reflected, lambda: mirrored)


def _digamma_of_positive(x: Value) -> Value:
    def small() -> Value:
        # The recurrence leads to 1 + z, near the root. Its reciprocals add up as one fraction.
        whole = floor(x)
        z = x - whole
        top, bottom = select(whole == 0, x.dtype.type(-1), 0), select(whole == 0, x, 1)
        for k in range(1, LARGE - 1):
            top = select(k < whole, fma(top, z + k, bottom), top)
            bottom = select(k < whole, bottom * (z + k), bottom)
        root = float(x.dtype.type(DIGAMMA_ROOT[0] - 1))
        distance = z - root - (DIGAMMA_ROOT[0] - 1 - root + DIGAMMA_ROOT[1])
        return fma(distance, polynomial(z - 0.5, fitted("DIGAMMA", z)), top / bottom)

    return cond(x < LARGE, small, lambda: digamma_of_large(x))


def digamma_of_large(x: Value) -> Value:
    """The asymptotic series, for `x >= LARGE`. It can be differentiated."""
    inverse, count = 1 / x, 2 if x.dtype == FLOAT32 else 8
    terms = [number / (2 * k) for k, number in enumerate(BERNOULLI[:count], 1)]
    return log(x) - inverse * multiply_add(inverse, horner(inverse * inverse, terms), 0.5)


def _hurwitz_zeta(s: int, x: Value) -> Value:
    """The sum of `(x + k)**-s` for `x >= 0`: its first terms, then Euler and Maclaurin's rest."""
    count = LARGE + s // 2
    inverse = 1 / (x + count)
    terms = [b * math.comb(s + 2 * k - 2, s - 1) / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
    series = polynomial(inverse, [1 / (s - 1), 0.5, polynomial(inverse * inverse, terms)])

    def add_term(i: Value, total: Value) -> Value:
        return total + raise_to(x + (count - 1 - i), -s)

    return fori_loop(0, count, add_term, raise_to(x + count, 1 - s) * series)


@cache
def _polygamma(n: int) -> Elementwise:
    s, sign = n + 1, (-1) ** (n + 1)

    def formula(x: Value) -> Value:
        mirrored = _hurwitz_zeta(s, select(x < 0, 1 - x, x))

        def reflected() -> Value:
            negative_terms = sign * (_hurwitz_zeta(s, ceil(x) - x) - mirrored)
            return select(x == floor(x), np.inf, _hurwitz_zeta(s, x - floor(x)) + negative_terms)

        return float(sign * math.factorial(n)) * cond(x <= 0, reflected, lambda: mirrored)

    return Special(
        f"polygamma{n}",
        formula,
        [lambda x, result: polygamma(n + 1, x)],
        meaning=lambda m, x: m.polygamma(n, x),
        cost=150,
        origin=(digamma, [0] * n),
    )


def polygamma(n: int, x: Value) -> Value:
    """The `n`-th derivative of `digamma`, where `n` is a plain integer.

    >>> polygamma(1, 1.0).round(6)
    np.float64(1.644934)
    """
    n = operator.index(n)
    if not 0 <= n <= _LARGEST_FACTORIAL:
        cure = f"The order must be from 0 to {_LARGEST_FACTORIAL}."
        raise ValueError(explain(f"polygamma has no order {n}", cure))
    return _polygamma(n)(x) if n else digamma(x)


def log_scaled_beta(a: Value, b: Value) -> Value:
    """`log(a B(a, b))` for `a < 1`, with an error that shrinks in proportion to `a`."""
    # This is gammaln(a + b) - gammaln(b): Stirling's series further up, and the way back down.
    top = b + LARGE
    rise = (top - 0.5) * log1p(a / top) + a * (log(top + a) - 1) + stirling_change(top, a)
    return gammaln1p(a) - fori_loop(0, LARGE, lambda k, total: total - log1p(a / (b + k)), rise)


def _betaln(gammaln: Rule, a: Value, b: Value) -> Value:
    small, large = select(a < b, a, b), select(a < b, b, a)
    total, of_small = a + b, gammaln(small)

    def by_stirling() -> Value:
        """The large terms of the three logarithms are cancelled on paper."""
        shared = -stirling_change(large, small) - (large - 0.5) * log1p(small / large)
        one_large = of_small + small * (1 - log(total))
        both_large = small * log(small / total) - 0.5 * log(small) + stirling_remainder(small)
        value = shared + select(small < LARGE, one_large, both_large + HALF_LOG_TWO_PI)
        is_limit = (large == np.inf) & (small > 0)
        return singular(is_limit, small, large, select(is_limit, -np.inf, value))

    is_asymptotic = (large >= LARGE) & (total >= LARGE)
    return cond(is_asymptotic, by_stirling, lambda: gammaln(large) - gammaln(total) + of_small)


def _exact_betaln(m: Any, a: Any, b: Any) -> Any:
    return m.log(m.abs(m.beta(a, b)))


def _beta(a: Value, b: Value) -> Value:
    def sign_of_gamma(x: Value) -> Value:
        return select(x < 0, alternating_sign(floor(x)), 1)

    sign, logarithm = sign_of_gamma(a) * sign_of_gamma(b) * sign_of_gamma(a + b), betaln(a, b)
    return select(logarithm == np.inf, 1, sign) * exp(logarithm)


@deferring
def multigammaln(a: Any, d: int) -> Value:
    """The logarithm of the multivariate gamma function, where `d` is a plain integer.

    >>> multigammaln(2.5, 2).round(6)
    np.float64(0.857048)
    """
    if d != int(d):
        raise ValueError(explain(f"multigammaln has no dimension {d}", "Give it a whole number."))
    (a,), d = as_floats(a), int(d)
    total = tnp.sum(gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2), axis=-1)
    is_valid = a > (d - 1) / 2
    return (total + d * (d - 1) / 4 * math.log(math.pi)) * select(is_valid, a.dtype.type(1), np.nan)


_TRIGAMMA_RULE = [lambda x, result: polygamma(1, x)]

gamma = Special(
    "gamma",
    _gamma,
    [lambda x, result: result * digamma(x)],
    cost=120,
    meaning=lambda m, x: m.gamma(x),
)
"""The gamma function, which is `(x - 1)!` at a positive integer."""
gammaln = Special(
    "gammaln",
    _gammaln,
    [lambda x, result: digamma(x)],
    widen=False,
    meaning=lambda m, x: m.gammaln(x),
)
"""`log(|gamma(x)|)`."""
digamma: Special = Special(
    "digamma", _digamma, _TRIGAMMA_RULE, widen=False, meaning=lambda m, x: m.digamma(x)
)
"""The derivative of `gammaln(x)`."""
# Formulas that know the sign use these, which spares them compiling the reflection.
digamma_of_positive = Special(
    "digamma_of_positive", _digamma_of_positive, _TRIGAMMA_RULE, widen=False
)
gammaln_of_positive = Special(
    "gammaln_of_positive",
    lambda x: _gammaln_of_positive(select(x < 0, np.nan, absolute(x))),
    [lambda x, result: digamma_of_positive(x)],
    meaning=gammaln.meaning,
    widen=False,
)
betaln = smooth("betaln", partial(_betaln, gammaln), 2, meaning=_exact_betaln)
"""Of `(a, b)`: the logarithm of the beta function."""
betaln_of_positive = smooth(
    "betaln_of_positive", partial(_betaln, gammaln_of_positive), 2, meaning=_exact_betaln
)
beta = smooth("beta", _beta, 2, meaning=lambda m, a, b: m.beta(a, b))
"""Of `(a, b)`: `gamma(a) gamma(b) / gamma(a + b)`."""
psi = digamma
"""Another name for `digamma`."""

"""The Gamma distribution and those made from it.

Variates are drawn by rejection, which has no derivative. They get the implicit reparameterization
gradient: how a variate must move with the shape to stay at the same quantile. The work is done on
logarithms, so that variates of a tiny shape do not underflow.
"""

import math
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens import special
from tangens.control.cond import cond
from tangens.core.types import FLOAT64, Value
from tangens.numpy.dispatch import as_dtype
from tangens.primitives.elementwise import Elementwise
from tangens.random.ciphers import UINT64
from tangens.random.distribution import clamped
from tangens.random.source import Source
from tangens.random.univariate import ShapeScale, Symmetric, Univariate, log_one_plus_square
from tangens.special.gamma_family import betaln_of_positive
from tangens.special.incomplete_beta import log_betainc, log_betaincc, log_half_betainc
from tangens.special.incomplete_gamma import log_gamma_quantile_slope, log_gammainc, log_gammaincc


def _variate(shape: Value, log_x: Value) -> Value:
    return log_x


_at_fixed_quantile = Elementwise(
    "at_fixed_quantile",
    _variate,
    [lambda shape, _, log_x: log_gamma_quantile_slope(shape, log_x), None],
    expand=_variate,
    cost=20,  # The draw's cost, so that a loop tapes the variate and does not draw it again.
    meaning=False,
)


def log_gamma_variates(source: Source, shape: Value) -> Value:
    """The logs of `Gamma(shape)` variates in float64, one for each 64-bit unit."""
    shape = as_dtype(shape, FLOAT64)
    if source.quantiles is not None:
        return tnp.log(special.gammaincinv(shape, source.quantiles))
    return _at_fixed_quantile(shape, source.each(_log_variate, shape))


def _log_variate(source: Source, shape: Value) -> Value:
    """Marsaglia and Tsang (2000). A shape below 1 is raised by 1, and the variate scaled back."""
    shape = tnp.where((shape > 0) & (shape < np.inf), shape, 1)  # Or no attempt would succeed.
    d = tnp.where(shape < 1, shape + 1, shape) - 1 / 3
    c = 1 / (3 * tnp.sqrt(d))

    def attempt(u: Value, v: Value) -> tuple[Value, Value]:
        z = special.ndtri(u)
        w = c * z
        log_cube = 3 * tnp.log1p(w)
        limit = 0.5 * z * z + d * (log_cube - w * (3 + w * (3 + w)))
        # `log(v)` is at most `v - 1`, even as it is rounded, and that nearly always decides.
        return log_cube, cond(v - 1 < limit, lambda: np.True_, lambda: tnp.log(v) < limit)

    boost = cond(shape < 1, lambda: tnp.log(source.uniform()) / shape, lambda: np.float64(0))
    return tnp.log(d) + source.first_accepted(attempt) + boost


def log_poisson(k: Value, rate: Value, log_rate: Value | None = None) -> Value:
    """`log(rate**k * exp(-rate) / gamma(k + 1))`, without the cancellation at large `k`.

    With `log_rate`, it is right even where the rate has underflowed.
    """
    log_power = special.xlogy(k, rate) if log_rate is None else k * tnp.where(k == 0, 0, log_rate)
    direct = log_power - rate - special.gammaln(k + 1)
    gap, inverse = (rate - k) / k, 1 / (k * k)
    stirling = (1 / 12 - inverse * (1 / 360 - inverse * (1 / 1260 - inverse / 1680))) / k
    around_peak = k * (tnp.log1p(gap) - gap) - 0.5 * tnp.log(2 * math.pi * k) - stirling
    return tnp.where((k > 30) & (tnp.abs(gap) < 0.5), around_peak, direct)


class FromGamma(Univariate):
    _needs_float64 = True
    _unit = UINT64

    def _clamp_to_support(self, variates: Value) -> Value:
        info, (low, high) = np.finfo(self.dtype), self._support
        least = info.smallest_normal if low == 0 else -info.max
        return clamped(variates, least, 1 - info.epsneg if high == 1 else info.max)


class Gamma(FromGamma, ShapeScale):
    """With mean `shape * scale`."""

    def _log_pdf(self, z: Value) -> Value:
        a = self.shape
        direct = special.xlogy(a - 1, z) - z - special.gammaln(a)
        return tnp.where(a < 1, direct, log_poisson(a - 1, z))

    def _cdf(self, z: Value) -> Value:
        return special.gammainc(self.shape, z)

    def _log_cdf(self, z: Value) -> Value:
        return log_gammainc(self.shape, z)

    def _quantile(self, q: Value) -> Value:
        return special.gammaincinv(self.shape, q)

    def _sf(self, z: Value) -> Value:
        return special.gammaincc(self.shape, z)

    def _log_sf(self, z: Value) -> Value:
        return log_gammaincc(self.shape, z)

    def _upper_quantile(self, q: Value) -> Value:
        return special.gammainccinv(self.shape, q)

    def _sample_standard(self, source: Source) -> Value:
        return tnp.exp(log_gamma_variates(source, self.shape))


class ChiSquare(Gamma):
    """The sum of `df` squared standard normal variates."""

    df: Value

    def __init__(self, df: Any, *, dtype: Any = np.float64) -> None:
        self._define(dtype, df=df)

    @property
    def shape(self) -> Value:
        return self.df / 2

    @property
    def _loc_and_scale(self) -> tuple[Value | None, Value]:
        return None, self.dtype.type(2)


class InverseGamma(FromGamma, ShapeScale):
    """`scale` over a `Gamma(shape)` variate."""

    _has_power_tail = True

    def _log_pdf(self, z: Value) -> Value:
        inside = log_poisson(self.shape, 1 / z) + tnp.log(self.shape / z)
        return tnp.where(1 / z == np.inf, -np.inf, inside)

    def _cdf(self, z: Value) -> Value:
        return tnp.where(z == 0, 0, special.gammaincc(self.shape, 1 / z))

    def _log_cdf(self, z: Value) -> Value:
        return log_gammaincc(self.shape, 1 / z)

    def _quantile(self, q: Value) -> Value:
        return 1 / special.gammainccinv(self.shape, q)

    def _sf(self, z: Value) -> Value:
        return tnp.where(z == 0, 1, special.gammainc(self.shape, 1 / z))

    def _log_sf(self, z: Value) -> Value:
        return tnp.where(z == 0, 0, log_gammainc(self.shape, 1 / z))

    def _upper_quantile(self, q: Value) -> Value:
        return 1 / special.gammaincinv(self.shape, q)

    def _sample_standard(self, source: Source) -> Value:
        return tnp.exp(-log_gamma_variates(source, self.shape))


class Beta(FromGamma):
    """On [0, 1], with mean `a / (a + b)`."""

    _support = (0, 1)
    _units_shape = (2,)
    a: Value
    b: Value

    def __init__(self, a: Any, b: Any, *, dtype: Any = np.float64) -> None:
        self._define(dtype, a=a, b=b)

    def _log_pdf(self, z: Value) -> Value:
        a, b = self.a, self.b
        return special.xlogy(a - 1, z) + special.xlog1py(b - 1, -z) - betaln_of_positive(a, b)

    def _cdf(self, z: Value) -> Value:
        return special.betainc(self.a, self.b, z)

    def _log_cdf(self, z: Value) -> Value:
        return log_betainc(self.a, self.b, z)

    def _quantile(self, q: Value) -> Value:
        return special.betaincinv(self.a, self.b, q)

    def _sf(self, z: Value) -> Value:
        return special.betaincc(self.a, self.b, z)

    def _log_sf(self, z: Value) -> Value:
        return log_betaincc(self.a, self.b, z)

    def _upper_quantile(self, q: Value) -> Value:
        return special.betainccinv(self.a, self.b, q)

    def _sample_standard(self, source: Source) -> Value:
        a, b = tnp.broadcast_arrays(self.a, self.b)
        logs = log_gamma_variates(source, tnp.stack([a, b], axis=-1))
        return special.expit(logs[..., 0] - logs[..., 1])


# For `df` above `_NEARLY_NORMAL`, the incomplete beta function's argument is too near 1, so `z` is
# mapped to a normal variable. For `z**2 / df` above `_FAR`, the tail is a power law.
_NEARLY_NORMAL, _FAR = 3e5, 1e40


def _over_argument(function: Any, x: Value, curvature: float) -> Value:
    """`function(x) / x`, for a function that starts as `x + curvature * x**2`."""
    return tnp.where(x < 1e-8, 1 + curvature * x, function(x) / x)


class StudentT(Symmetric, FromGamma):
    """With `df` degrees of freedom, shifted by `loc` and scaled by `scale`."""

    _has_power_tail = True
    _units_shape = (2,)
    df: Value

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, *, dtype: Any = np.float64
    ) -> None:
        self._define(dtype, df=df, loc=loc, scale=scale)

    def _log_pdf(self, z: Value) -> Value:
        df = self.df
        normalizer = betaln_of_positive(df / 2, 0.5) + 0.5 * tnp.log(df)
        return -(df + 1) / 2 * log_one_plus_square(z / tnp.sqrt(df)) - normalizer

    def _log_cdf(self, z: Value) -> Value:
        df, square = self.df, z * z
        is_central = square < tnp.minimum(df, 1)
        x = tnp.where(is_central, square, df) / (df + square)
        log_part = log_half_betainc(df / 2, x, is_central)
        power_law = -df * tnp.log(tnp.abs(z) / tnp.sqrt(df)) - self._log_tail_weight
        log_tail = tnp.where(square > _FAR * df, power_law, log_part - math.log(2))
        central = 0.5 + 0.5 * tnp.sign(z) * tnp.exp(log_part)
        # The formula has a corner at 0 that the function lacks, so a series stands in there.
        series = 0.5 + self._peak * z * (1 - (df + 1) / (6 * df) * square)
        central = tnp.where(square < 1e-8 * tnp.minimum(df, 1), series, central)
        outer = tnp.where(z < 0, log_tail, tnp.log1p(-tnp.exp(log_tail)))
        exact = tnp.where(is_central, tnp.log(central), outer)
        normal = z * tnp.sqrt((1 - 0.5 / df) * _over_argument(tnp.log1p, square / df, -0.5))
        return tnp.where((df > _NEARLY_NORMAL) & (square < df), special.log_ndtr(normal), exact)

    def _quantile(self, q: Value) -> Value:
        df, tails = self.df, 2 * tnp.where(q < 0.5, q, 1 - q)
        outer = special.betaincinv(df / 2, 0.5, tails)
        inner = special.betaincinv(0.5, df / 2, 1 - tails)
        ratio = tnp.where((outer < 0.5) | (tails < 1e-3), (1 - outer) / outer, inner / (1 - inner))
        power_law = tnp.exp(-(tnp.log(tails / 2) + self._log_tail_weight) / df)
        size = tnp.sqrt(df) * tnp.where(power_law > _FAR**0.5, power_law, tnp.sqrt(ratio))
        step = (q - 0.5) / self._peak
        series = step * (1 + (df + 1) / (6 * df) * step**2)
        exact = tnp.where(step**2 < 1e-8 * tnp.minimum(df, 1), series, tnp.sign(q - 0.5) * size)
        normal = special.ndtri(q) / tnp.sqrt(1 - 0.5 / df)
        widened = normal * tnp.sqrt(_over_argument(tnp.expm1, normal**2 / df, 0.5))
        return tnp.where(df > _NEARLY_NORMAL, widened, exact)

    @property
    def _peak(self) -> Value:
        return tnp.exp(self._log_pdf(np.float64(0)))

    @property
    def _log_tail_weight(self) -> Value:
        return tnp.log(self.df) + betaln_of_positive(self.df / 2, 0.5)

    def _sample_standard(self, source: Source) -> Value:
        half = as_dtype(self.df, FLOAT64) / 2
        spread = tnp.exp(0.5 * (tnp.log(half) - log_gamma_variates(source.part(1), half)))
        return special.ndtri(source.part(0).uniform()) * spread

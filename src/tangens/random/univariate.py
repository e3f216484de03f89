"""The base of the continuous distributions of one variable: a standard form, scaled and shifted."""

import math
from typing import Any, ClassVar

import numpy as np

import tangens.numpy as tnp
from tangens.core.types import Value
from tangens.random.distribution import (
    Distribution,
    Requirements,
    finite,
    not_negative,
    positive,
)
from tangens.random.source import Source

POSITIVE = (0, math.inf)


class Univariate(Distribution):
    """A subclass describes `z = (x - loc) / scale`, and need be right only inside its support."""

    _ends: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    @property
    def _support(self) -> tuple[Any, Any]:
        return self._ends

    def _density(self, z: Value) -> Value:
        """The log of the standard density."""
        raise NotImplementedError

    def _below(self, z: Value) -> Value:
        """The standard cdf. A subclass defines this or its log, or both."""
        return tnp.exp(self._log_below(z))

    def _log_below(self, z: Value) -> Value:
        raise NotImplementedError

    def _quantile(self, q: Value) -> Value:
        raise NotImplementedError

    def _standard(self, source: Source) -> Value:
        return self._quantile(source.uniform())

    def _requirements(self) -> Requirements:
        for name, value in self._parameters.items():
            yield (finite if name == "loc" else not_negative if name == "scale" else positive)(
                name, value
            )

    @property
    def _placement(self) -> tuple[Value | None, Value]:
        """The location, if it has one, and the scale."""
        return self._parameters.get("loc"), self._parameters.get("scale", self.dtype.type(1))

    def _placed(self, z: Value) -> Value:
        loc, scale = self._placement
        return scale * z if loc is None else loc + scale * z

    def _standardized(self, x: Value) -> Value:
        loc, scale = self._placement
        return (x if loc is None else x - loc) / scale

    def _sample(self, source: Source) -> Value:
        return self._placed(self._standard(source))

    def _log_prob(self, x: Value) -> Value:
        z, (low, high) = self._standardized(x), self._support
        outside = (z < low) | (z > high) | tnp.isinf(z)
        return tnp.where(outside, -np.inf, self._density(z) - tnp.log(self._placement[1]) + 0 * z)

    def _clamped(self, x: Value, inside: Any, least: float, most: float) -> Value:
        z, (low, high) = self._standardized(x), self._support
        return tnp.where(z <= low, least, tnp.where(z >= high, most, inside(z)))

    def cdf(self, x: Any) -> Value:
        """The probability of a variate at or below `x`."""
        return self._evaluate(lambda self, x: self._clamped(x, self._below, 0, 1), x)

    def log_cdf(self, x: Any) -> Value:
        """The log of `cdf`, which stays accurate in both tails."""
        return self._evaluate(lambda self, x: self._clamped(x, self._log_below, -np.inf, 0), x)

    def icdf(self, q: Any) -> Value:
        """The inverse of `cdf`. It is NaN outside [0, 1]."""
        return self._evaluate(Univariate._icdf, q)

    def _icdf(self, q: Value) -> Value:
        low, high = self._support
        end = tnp.where(q == 0, low, tnp.where(q == 1, high, q.dtype.type(np.nan)))
        return self._placed(tnp.where((q > 0) & (q < 1), self._quantile(q), end))


class LocationScale(Univariate):
    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, *, dtype: Any = np.float64) -> None:
        self._define(dtype, loc=loc, scale=scale)


class Scale(Univariate):
    _ends = POSITIVE

    def __init__(self, scale: Any = 1.0, *, dtype: Any = np.float64) -> None:
        self._define(dtype, scale=scale)


class ShapeScale(Univariate):
    _ends = POSITIVE
    shape: Value

    def __init__(self, shape: Any, scale: Any = 1.0, *, dtype: Any = np.float64) -> None:
        self._define(dtype, shape=shape, scale=scale)


def log_complement(log_p: Value) -> Value:
    """`log(1 - p)` from `log(p)`."""
    return tnp.where(log_p > -math.log(2), tnp.log(-tnp.expm1(log_p)), tnp.log1p(-tnp.exp(log_p)))


def log_one_plus_square(z: Value) -> Value:
    """`log(1 + z**2)`, without overflow."""
    return tnp.where(
        tnp.abs(z) > 1, 2 * tnp.log(tnp.abs(z)) + tnp.log1p((1 / z) ** 2), tnp.log1p(z * z)
    )

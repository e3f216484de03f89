"""Medians and quantiles."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.algorithms import sorting
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import FLOAT64, INT64, Shape, Value
from tangens.numpy import reductions
from tangens.numpy.dispatch import Function, as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.running import cumsum
from tangens.numpy.sorting import argsort
from tangens.numpy.taking import take, take_along_axis
from tangens.numpy.ufuncs import ceil, clip, floor, isnan, rint, where
from tangens.primitives.elementwise import select
from tangens.primitives.linear import full, move_axis, reshape, transpose
from tangens.primitives.logic import require

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Place = Callable[[Value, Value], Value]
"""Where a quantile lies among sorted elements, from their number and its share."""


def _plotting_position(alpha: float, beta: float) -> Place:
    """Hyndman and Fan's family of places."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_PICKING: dict[str, Place] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
_INTERPOLATING: dict[str, Place] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (floor((n - 1) * q) + ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (floor(n * q) + ceil(n * q - 1)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


class _Sample:
    """The elements to reduce, sorted along a first axis. Those that count come before any NaN."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        self._x = x = as_operand(a)
        self._axes = axes = reductions.reduced_axes(x, axis)
        self._kept = [at for at in range(x.ndim) if at not in axes]
        rows = self._rows(x)
        self.shape: Shape = reductions.kept_shape(x.shape, axes) if keepdims else rows.shape[:-1]
        if not rows.shape[-1]:
            rows = full((*rows.shape[:-1], 1), np.nan, reductions.floating(x).dtype)
        self.ordered = move_axis(sorting.sort(rows, stable=False), rows.ndim - 1, 0)
        self.skips_nan = skips_nan and x.dtype.kind == "f"
        self.count = reductions.sum(rows == rows, -1) if self.skips_nan else len(self.ordered)

    def _rows(self, x: Value) -> Value:
        shape = *(x.shape[at] for at in self._kept), math.prod(x.shape[at] for at in self._axes)
        return reshape(transpose(x, [*self._kept, *self._axes]), shape)

    def at(self, places: Value) -> Value:
        """The nearest elements. `places` has as many axes as `ordered`."""
        places = as_dtype(clip(places, 0, self.count - 1), INT64)
        if places.size == len(places):
            return take(self.ordered, reshape(places, [places.size]), 0)
        return take_along_axis(self.ordered, places, 0)

    def between(self, places: Value, dtype: Any) -> Value:
        """Interpolates from the nearer neighbour, so that both ends are exact."""
        whole = floor(places)
        low, high = (as_dtype(self.at(whole + step), dtype) for step in (0, 1))
        part = as_dtype(places - whole, dtype)
        return select(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))

    def weighted_places(self, weights: Any, shares: Value) -> Value:
        """Where the running weight first reaches each share of the total."""
        w = as_dtype(reductions.weights_like(self._x, self._axes, weights), FLOAT64)
        w = self._rows(where(self._x == self._x, w, 0) if self.skips_nan else w)
        running = cumsum(take_along_axis(w, argsort(self._rows(self._x)), -1), -1)
        short = (running / running[..., -1:] < shares[..., None]) | (running == 0)
        is_valid = reductions.all(w >= 0) & reductions.all(running[..., -1:] > 0)
        cause, cure = "the weights are negative or all zero", "Give weights of 0 or more."
        return require(is_valid, reductions.sum(short, -1), ValueError, cause, cure)

    def unless_nan(self, result: Value) -> Value:
        if self.skips_nan or self.ordered.dtype.kind != "f":
            return result
        return select(isnan(self.ordered[-1]), np.nan, result)


def _median(original: Function, skips_nan: bool) -> Function:
    def traced(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Value:
        sample = _Sample(a, axis, keepdims, skips_nan)
        count = sample.count + np.zeros((1,) * sample.ordered.ndim, int)
        low, high = (reductions.floating(sample.at(n // 2)) for n in (count - 1, count))
        middle = select(count % 2 == 1, low, (low + high) / 2)
        return store(release(reshape(sample.unless_nan(middle), sample.shape)), out)

    return implements(original)(traced)


def _quantile(original: Function, whole: int, skips_nan: bool) -> Function:
    def traced(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Value:
        methods = ["inverted_cdf"] if weights is not None else [*_INTERPOLATING, *_PICKING]
        if method not in methods:
            cause = f"{original.__name__} cannot use the method {method!r} here"
            raise ValueError(explain(cause, f"Use one of {', '.join(methods)}."))
        sample, given = _Sample(a, axis, keepdims, skips_nan), as_dtype(q, FLOAT64)
        shares = reshape(given, (given.size, *(1,) * (sample.ordered.ndim - 1)))
        shares = shares if whole == 1 else shares / whole
        is_valid = (given >= 0) & (given <= whole)
        if not (isinstance(is_valid, Tracer) or is_valid.all()):
            cause = f"there is no {original.__name__} {given}"
            raise ValueError(explain(cause, f"Ask for one from 0 to {whole}."))
        shares = select(is_valid := reshape(is_valid, shares.shape), shares, 0)
        if method == "linear" and whole == 1 and as_operand(q).dtype.kind in "biu":
            method = "lower"  # NumPy does not interpolate at the integers 0 and 1.
        if weights is not None:
            result = sample.at(sample.weighted_places(weights, shares))
        elif method in _PICKING:
            result = sample.at(_PICKING[method](sample.count, shares))
        else:
            dtype = common_dtype(reductions.floating(sample.ordered), q)
            result = sample.between(_INTERPOLATING[method](sample.count, shares), dtype)
        if result.dtype.kind == "f":
            result = select(is_valid, sample.unless_nan(result), np.nan)
        else:
            cause, cure = f"a {original.__name__} is out of range", f"Stay from 0 to {whole}."
            result = require(is_valid, result, ValueError, cause, cure)
        return store(release(reshape(result, (*given.shape, *sample.shape))), out)

    return implements(original)(traced)


median, nanmedian = _median(np.median, False), _median(np.nanmedian, True)
quantile, nanquantile = _quantile(np.quantile, 1, False), _quantile(np.nanquantile, 1, True)
percentile = _quantile(np.percentile, 100, False)
nanpercentile = _quantile(np.nanpercentile, 100, True)

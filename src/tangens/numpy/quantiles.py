"""Medians and quantiles."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.algorithms import selection, sorting
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import FLOAT64, INT64, Function, Shape, Value
from tangens.numpy import reductions
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.elementwise import clip, where
from tangens.numpy.joining import stack
from tangens.numpy.running import cumsum
from tangens.numpy.shapes import broadcast_to, merge_axes, reduced_axes
from tangens.numpy.sorting import argsort
from tangens.numpy.taking import take, take_along_axis
from tangens.numpy.ufuncs import ceil, floor, isnan, rint
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import read_span
from tangens.primitives.linear import full, kept_shape, move_axis, reshape
from tangens.primitives.logic import require

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

Rank = Callable[[Value, Value], Value]
"""`(n, q)` gives the index, perhaps fractional, of the quantile `q` among `n` sorted elements."""


def _plotting_position(alpha: float, beta: float) -> Rank:
    """The continuous methods of Hyndman and Fan (1996), which differ in `alpha` and `beta`."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_DISCRETE: dict[str, Rank] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: rint((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q - 1),
    "closest_observation": lambda n, q: rint(n * q) - 1,
}
_INTERPOLATING: dict[str, Rank] = {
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
    """The elements to reduce, as rows. Ranks count along a new first axis, and NaNs come last."""

    def __init__(self, a: Any, axis: Any, keepdims: bool, skips_nan: bool) -> None:
        self._x = x = as_operand(a)
        self._axes = axes = reduced_axes(x, axis)
        rows = merge_axes(x, axes, last=True)
        self.shape: Shape = kept_shape(x.shape, axes) if keepdims else rows.shape[:-1]
        if not rows.shape[-1]:
            rows = full((*rows.shape[:-1], 1), np.nan, reductions.floating(x).dtype)
        self.rows = rows
        self.skips_nan = skips_nan and x.dtype.kind == "f"
        self.count = reductions.sum(rows == rows, -1) if self.skips_nan else rows.shape[-1]

    def at(self, *neighbours: Value) -> list[Value]:
        """The elements at these ranks, clipped. Each array of them has as many axes as the rows.

        A second one equals the first, or is one more.
        """
        ranks = [as_dtype(clip(x, 0, self.count - 1), INT64) for x in neighbours]
        last, wanted = self.rows.ndim - 1, len(ranks[0])
        if selection.suits_selection(self.rows, wanted):
            shape = wanted, *self.rows.shape[:-1]
            pairs = stack([broadcast_to(x, shape) for x in (ranks[0], ranks[-1])], 1)
            pairs = move_axis(reshape(pairs, (2 * wanted, *shape[1:])), 0, last)
            found = move_axis(selection.order_statistics(self.rows, pairs), last, 0)
            return [read_span(found, 0, range(at, 2 * wanted, 2)) for at in range(len(ranks))]
        ordered = move_axis(sorting.sort(self.rows, stable=False), last, 0)
        if ranks[0].size == wanted:
            return [take(ordered, reshape(x, [wanted]), 0) for x in ranks]
        return [take_along_axis(ordered, x, 0) for x in ranks]

    def between(self, ranks: Value, dtype: Any) -> Value:
        """Interpolates from the nearer neighbour, so that both ends are exact."""
        lower = floor(ranks)
        low, high = (as_dtype(x, dtype) for x in self.at(lower, lower + 1))
        part = as_dtype(ranks - lower, dtype)
        return select(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))

    def weighted_ranks(self, weights: Any, fractions: Value) -> Value:
        """The ranks at which the cumulative weight first reaches each fraction of the total."""
        w = as_dtype(reductions.weights_like(self._x, self._axes, weights), FLOAT64)
        w = where(self._x == self._x, w, 0) if self.skips_nan else w
        w, x = (merge_axes(array, self._axes, last=True) for array in (w, self._x))
        running = cumsum(take_along_axis(w, argsort(x), -1), -1)
        below = (running / running[..., -1:] < fractions[..., None]) | (running == 0)
        is_valid = reductions.all(w >= 0) & reductions.all(running[..., -1:] > 0)
        cause, cure = "the weights are negative or all zero", "Give weights of 0 or more."
        return require(is_valid, reductions.sum(below, -1), ValueError, cause, cure)

    def propagate_nan(self, result: Value) -> Value:
        if self.skips_nan or self.rows.dtype.kind != "f":
            return result
        return select(reductions.any(isnan(self.rows), -1), np.nan, result)


def _median(original: Function, skips_nan: bool) -> Function:
    def traced(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Value:
        sample = _Sample(a, axis, keepdims, skips_nan)
        count = sample.count + np.zeros((1,) * sample.rows.ndim, int)
        low, high = map(reductions.floating, sample.at((count - 1) // 2, count // 2))
        middle = select(count % 2 == 1, low, (low + high) / 2)
        return store(release(reshape(sample.propagate_nan(middle), sample.shape)), out)

    return implements(original)(traced)


def _quantile(original: Function, scale: int, skips_nan: bool) -> Function:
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
        methods = ["inverted_cdf"] if weights is not None else [*_INTERPOLATING, *_DISCRETE]
        if method not in methods:
            cause = f"{original.__name__} cannot use the method {method!r} here"
            raise ValueError(explain(cause, f"Use one of {', '.join(methods)}."))
        sample, given = _Sample(a, axis, keepdims, skips_nan), as_dtype(q, FLOAT64)
        fractions = reshape(given, (given.size, *(1,) * (sample.rows.ndim - 1)))
        fractions = fractions if scale == 1 else fractions / scale
        is_valid = (given >= 0) & (given <= scale)
        if not (isinstance(is_valid, Tracer) or is_valid.all()):
            cause = f"there is no {original.__name__} {given}"
            raise ValueError(explain(cause, f"Ask for one from 0 to {scale}."))
        fractions = select(is_valid := reshape(is_valid, fractions.shape), fractions, 0)
        if method == "linear" and scale == 1 and as_operand(q).dtype.kind in "biu":
            method = "lower"  # NumPy does not interpolate at the integers 0 and 1.
        if weights is not None:
            (result,) = sample.at(sample.weighted_ranks(weights, fractions))
        elif method in _DISCRETE:
            (result,) = sample.at(_DISCRETE[method](sample.count, fractions))
        else:
            dtype = common_dtype(reductions.floating(sample.rows), q)
            result = sample.between(_INTERPOLATING[method](sample.count, fractions), dtype)
        if result.dtype.kind == "f":
            result = select(is_valid, sample.propagate_nan(result), np.nan)
        else:
            cause, cure = f"a {original.__name__} is out of range", f"Stay from 0 to {scale}."
            result = require(is_valid, result, ValueError, cause, cure)
        return store(release(reshape(result, (*given.shape, *sample.shape))), out)

    return implements(original)(traced)


median, nanmedian = _median(np.median, False), _median(np.nanmedian, True)
quantile, nanquantile = _quantile(np.quantile, 1, False), _quantile(np.nanquantile, 1, True)
percentile = _quantile(np.percentile, 100, False)
nanpercentile = _quantile(np.nanpercentile, 100, True)

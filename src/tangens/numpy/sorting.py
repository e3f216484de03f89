"""Sorting, searching and order statistics."""

import math
from functools import wraps
from typing import Any

import numpy as np

from tangens.control import ordering
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import FLOAT64, INT64, Shape, Value
from tangens.numpy import ufuncs
from tangens.numpy.creation import full_like
from tangens.numpy.dispatch import Function, as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.gathering import take
from tangens.numpy.reductions import floating, kept_shape, mean, reduced_axes
from tangens.numpy.shapes import along, flip, ravel, size
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import read_span
from tangens.primitives.linear import move_axis, reshape, transpose

__all__ = ["argsort", "isin", "median", "percentile", "quantile", "searchsorted", "sort"]

# Hyndman and Fan's alpha and beta, which place a quantile among the sorted elements.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS = {"lower": ufuncs.floor, "higher": ufuncs.ceil, "nearest": ufuncs.rint}
_METHODS = ("linear", "midpoint", *_ROUNDINGS, *_PLOTTING_POSITIONS)


def _along_last(primitive: Function, a: Any, axis: int | None, **params: Any) -> Value:
    x, axis = along(a, axis)
    return move_axis(primitive(move_axis(x, axis, x.ndim - 1), **params), x.ndim - 1, axis)


def _with_descending(ascending: Function) -> Function:
    """Adds the array API's keyword, which NumPy lacks. Equal elements keep their order."""

    @wraps(ascending)
    def function(
        a: Any, axis: int | None = -1, *rest: Any, descending: bool = False, **options: Any
    ) -> Value:
        if not descending:
            return ascending(a, axis, *rest, **options)
        if axis is None:
            a, axis = ravel(a), 0
        result = flip(ascending(flip(a, axis), axis, *rest, **options), axis)
        return size(a, axis) - 1 - result if ascending.__name__ == "argsort" else result

    return function


@_with_descending
@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    return _along_last(ordering.sort, a, axis)


@_with_descending
@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Value:
    return _along_last(
        ordering.argsort, a, axis, stable=bool(stable) or kind in ("stable", "mergesort")
    )


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Value:
    table, values = as_operand(a if sorter is None else take(a, sorter)), as_operand(v)
    if table.ndim != 1 or side not in ("left", "right"):
        cause = f"searchsorted cannot search an array of shape {table.shape} from the {side!r}"
        raise ValueError(explain(cause, "Pass a sorted vector, and the side 'left' or 'right'."))
    dtype = common_dtype(table, values)
    return ordering.search(as_dtype(table, dtype), as_dtype(values, dtype), side=side)


@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Value:
    values, table = as_operand(element), sort(test_elements, None)
    if not table.size:
        return full_like(values, invert, bool)
    nearest = take(table, searchsorted(table, values), mode="clip")
    return nearest != values if invert else nearest == values


def _sorted_first(a: Any, axis: Any, keepdims: bool) -> tuple[Value, Shape]:
    """The elements to reduce in order along the first axis, and the shape of the reduction."""
    x = as_operand(a)
    axes = reduced_axes(x, axis)
    kept = [at for at in range(x.ndim) if at not in axes]
    shape = tuple(x.shape[at] for at in kept)
    rows = reshape(transpose(x, [*kept, *axes]), (*shape, math.prod(x.shape[at] for at in axes)))
    ordered = move_axis(ordering.sort(rows), len(shape), 0)
    return ordered, kept_shape(x.shape, axes) if keepdims else shape


def _unless_nan(result: Value, ordered: Value) -> Value:
    if not len(ordered) or ordered.dtype.kind != "f":
        return result
    return select(ufuncs.isnan(ordered[-1]), np.nan, result)


@implements(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Value:
    ordered, shape = _sorted_first(a, axis, keepdims)
    middle = range(len(ordered))[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    return store(reshape(_unless_nan(mean(read_span(ordered, 0, middle), 0), ordered), shape), out)


@implements(np.quantile)
def quantile(
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Value:
    if method not in _METHODS:
        cause = f"quantile has no method {method!r} for traced values"
        raise ValueError(explain(cause, f"Use one of {', '.join(_METHODS)}."))
    (ordered, shape), share = _sorted_first(a, axis, keepdims), as_dtype(q, FLOAT64)
    is_valid = (share >= 0) & (share <= 1)
    if not (isinstance(is_valid, Tracer) or is_valid.all()):
        raise ValueError(explain(f"there is no quantile {share}", "Ask for one from 0 to 1."))
    place = _place(select(is_valid, share, 0), len(ordered), method)
    each = (*share.shape, *(1,) * (ordered.ndim - 1))
    if method in _ROUNDINGS:
        result = take(ordered, as_dtype(_ROUNDINGS[method](place), INT64), 0)
    else:
        values = as_dtype(ordered, common_dtype(floating(ordered), q))
        result = _between(values, place, each, method)
    if result.dtype.kind == "f":
        result = select(reshape(is_valid, each), _unless_nan(result, ordered), np.nan)
    return store(release(reshape(result, (*share.shape, *shape))), out)


def _place(share: Value, count: int, method: str) -> Value:
    if method not in _PLOTTING_POSITIONS:
        return (count - 1) * share
    alpha, beta = _PLOTTING_POSITIONS[method]
    return ufuncs.clip(count * share + (alpha + share * (1 - alpha - beta)) - 1, 0, count - 1)


def _between(ordered: Value, place: Value, each: Shape, method: str) -> Value:
    """Interpolates from the nearer neighbour, so that both ends are exact."""
    whole = as_dtype(place, INT64)
    low, high = (take(ordered, whole + step, 0, mode="clip") for step in (0, 1))
    part = ufuncs.where(place > whole, 0.5, 0.0) if method == "midpoint" else place - whole
    part = reshape(as_dtype(part, ordered.dtype), each)
    return select(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))


@implements(np.percentile)
def percentile(a: Any, q: Any, *rest: Any, **options: Any) -> Value:
    return quantile(
        a, (as_operand(q) if isinstance(q, list | tuple) else q) / 100, *rest, **options
    )

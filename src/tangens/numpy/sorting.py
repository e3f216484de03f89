"""Sorting and searching."""

from functools import wraps
from typing import Any

import numpy as np

from tangens.algorithms import selection, sorting
from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.core.types import DTYPES, Function, Value
from tangens.numpy.creation import as_shape, full_like
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements
from tangens.numpy.shapes import along
from tangens.numpy.taking import take, take_along_axis
from tangens.primitives.linear import move_axis, reshape

__all__ = ["argpartition", "argsort", "isin", "lexsort", "partition", "searchsorted", "sort"]


def _along_last(primitive: Function, a: Any, axis: int | None, **params: Any) -> Value:
    x, axis = along(a, axis)
    return move_axis(primitive(move_axis(x, axis, x.ndim - 1), **params), x.ndim - 1, axis)


def _reversed_if(descending: bool | None, a: Any) -> Value:
    """Values that sort in the opposite order, with NaN still last. This is its own inverse."""
    x = as_operand(a)
    return x if not descending else -x if x.dtype.kind in "fc" else ~x


def _sorting(original: Function, primitive: Function) -> Function:
    """A sort that is stable by default, and takes `descending` under any version of NumPy."""

    def traced(
        a: Any,
        axis: int | None = -1,
        kind: Any = None,
        *,
        stable: Any = None,
        descending: Any = None,
    ) -> Value:
        np.sort([], kind=kind, stable=stable)  # Raises if they are not valid.
        is_stable = bool(stable) or kind in ("stable", "mergesort")
        result = _along_last(primitive, _reversed_if(descending, a), axis, stable=is_stable)
        return _reversed_if(descending, result) if descending and original is np.sort else result

    dispatched = implements(original)(traced)

    @wraps(dispatched)
    def function(
        a: Any,
        axis: int | None = -1,
        kind: Any = None,
        *order: Any,
        stable: Any = None,
        descending: Any = None,
        **options: Any,
    ) -> Value:
        options["stable"] = True if kind is None and stable is None else stable
        is_numbers = type(a) is np.ndarray and a.dtype in DTYPES and not order and len(options) == 1
        if is_numbers or (descending and is_tracing()):
            return traced(a, axis, kind, *order, descending=descending, **options)
        if not descending:
            return dispatched(a, axis, kind, *order, **options)
        # Strings, dates and the like cannot be negated, but their ranks can.
        x = np.asarray(a)
        ranks = np.unique(x, return_inverse=True)[1]
        indices = np.argsort(np.where(x == x, -ranks, 1), axis, stable=True)
        return indices if original is np.argsort else np.take_along_axis(x, indices, axis)

    return function


sort, argsort = _sorting(np.sort, sorting.sort), _sorting(np.argsort, sorting.argsort)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Value:
    table, values = as_operand(a if sorter is None else take(a, sorter)), as_operand(v)
    if table.ndim != 1 or side not in ("left", "right"):
        cause = f"searchsorted cannot search an array of shape {table.shape} from the {side!r}"
        raise ValueError(explain(cause, "Pass a sorted vector, and the side 'left' or 'right'."))
    dtype = common_dtype(table, values)
    return sorting.search(as_dtype(table, dtype), as_dtype(values, dtype), side=side)


@implements(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Value:
    values, table = (
        as_operand(element),
        _along_last(sorting.sort, test_elements, None, stable=False),
    )
    if not table.size:
        return full_like(values, invert, bool)
    nearest = take(table, searchsorted(table, values), mode="clip")
    return nearest != values if invert else nearest == values


def _partitioning(original: Function) -> Function:
    """NumPy's order within each part depends on the processor, so plain calls use ours too."""

    def traced(
        a: Any, kth: Any, axis: int | None = -1, kind: Any = None, *, descending: Any = None
    ) -> Value:
        x, last = along(_reversed_if(descending, a), axis)
        length, given = x.shape[last], as_shape(kth)
        if outside := [k for k in given if length and not -length <= k < length]:
            cause = f"kth({outside[0]}) out of bounds ({length})"
            raise ValueError(explain(cause, f"Give a rank from {-length} to {length - 1}."))
        np.partition([], kth, kind="introselect" if kind is None else kind)  # Raises if not valid.
        ranks = tuple(sorted({k % max(length, 1) for k in given}))
        order = _along_last(selection.argpartition, x, last, ranks=ranks)
        return order if original is np.argpartition else take_along_axis(a, order, axis)

    dispatched = implements(original)(traced)

    @wraps(dispatched)
    def function(a: Any, kth: Any, *args: Any, **options: Any) -> Value:
        is_numbers = type(a) is np.ndarray and a.dtype in DTYPES
        is_ours = is_numbers and len(args) <= 2 and "order" not in options
        return (traced if is_ours else dispatched)(a, kth, *args, **options)

    return function


partition, argpartition = _partitioning(np.partition), _partitioning(np.argpartition)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Value:
    first, *rest = keys
    order = argsort(first, axis, stable=True)
    for key in rest:
        moves = argsort(take_along_axis(key, order, axis), axis, stable=True)
        order = take_along_axis(order, moves, axis)
    return reshape(order, as_operand(first).shape)

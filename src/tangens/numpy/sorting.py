"""Sorting and searching."""

from functools import wraps
from typing import Any

import numpy as np

from tangens.control import ordering
from tangens.core.errors import explain
from tangens.core.types import Value
from tangens.numpy.creation import as_shape, full_like
from tangens.numpy.dispatch import Function, as_dtype, as_operand, common_dtype, implements
from tangens.numpy.shapes import along, flip, ravel, size
from tangens.numpy.taking import take, take_along_axis
from tangens.primitives.linear import move_axis, reshape

__all__ = ["argpartition", "argsort", "isin", "lexsort", "partition", "searchsorted", "sort"]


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
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Value:
    values, table = as_operand(element), sort(test_elements, None)
    if not table.size:
        return full_like(values, invert, bool)
    nearest = take(table, searchsorted(table, values), mode="clip")
    return nearest != values if invert else nearest == values


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: Any = None) -> Value:
    x, axis = along(a, axis)
    places = as_shape(kth)
    np.partition(np.zeros(x.shape[axis], bool), places)  # Raises if one is out of range.
    return _along_last(ordering.argsort, x, axis, stable=False, kth=places)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: Any = None) -> Value:
    return take_along_axis(a, argpartition(a, kth, axis), axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Value:
    first, *rest = keys
    order = argsort(first, axis, stable=True)
    for key in rest:
        moves = argsort(take_along_axis(key, order, axis), axis, stable=True)
        order = take_along_axis(order, moves, axis)
    return reshape(order, as_operand(first).shape)

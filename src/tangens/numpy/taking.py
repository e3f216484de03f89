"""Elements taken by index, by condition or through a window."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Lens, View
from tangens.core.types import BOOL, INT64, Value
from tangens.numpy import ufuncs
from tangens.numpy.creation import as_shape, asarray
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.indexing import get_item
from tangens.numpy.shapes import along, broadcast_arrays, sliced
from tangens.primitives.indexing import stack_rows
from tangens.primitives.linear import iota, move_axis, reshape
from tangens.primitives.logic import require

__all__ = ["choose", "select", "take", "take_along_axis"]


def places_among(length: int, indices: Any, mode: str) -> Value:
    """Indices, which the modes "wrap" and "clip" bring into range."""
    places = as_operand(indices)
    if places.dtype == BOOL or not places.size:  # Booleans are no mask here.
        places = as_dtype(places, INT64)
    if mode == "wrap":
        return as_dtype(places, INT64) % length
    if mode == "clip":
        return ufuncs.clip(as_dtype(places, INT64), 0, length - 1)
    if mode != "raise":
        raise ValueError(explain(f"there is no mode {mode!r}", "Use 'raise', 'wrap' or 'clip'."))
    return places


@implements(np.take)
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Value:
    x, axis = along(a, axis)
    if mode != "raise" and x.shape.count(0) > 1:  # The result is empty, so any place will do.
        x = reshape(x, (*x.shape[:axis], max(x.shape[axis], 1), *x.shape[axis + 1 :]))
    return store(release(sliced(x, axis, places_among(x.shape[axis], indices, mode))), out)


def key_along(x: Value, indices: Any, axis: int) -> tuple[Value, ...]:
    """The key that takes `indices` along one axis, and each place in turn along the others."""
    places = as_operand(indices)
    if places.ndim != x.ndim or places.dtype == BOOL:
        cause = f"indices of {places.dtype} and shape {places.shape} do not fit {x.shape}"
        raise ValueError(explain(cause, "Give integers, with as many axes as the array has."))
    return tuple(
        places if at == axis else reshape(iota(length=n), (n, *(1,) * (x.ndim - at - 1)))
        for at, n in enumerate(x.shape)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    x, axis = along(arr, axis)
    return get_item(x, key_along(x, indices, axis))


@implements(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Value:
    choices = list(choices)
    places, dtype = places_among(len(choices), a, mode), common_dtype(*choices)
    cause, cure = f"choose has no choice {{}} among its {len(choices)}", "Count them from 0."
    places = require((places >= 0) & (places < len(choices)), places, ValueError, cause, cure)
    places, *options = broadcast_arrays(places, *(as_dtype(x, dtype) for x in choices))
    return store(release(take_along_axis(stack_rows(options), places[None], 0)[0]), out)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Value:
    conditions, choices = list(map(as_operand, condlist)), list(choicelist)
    if not 0 < len(conditions) == len(choices):
        cause = f"select has {len(conditions)} conditions and {len(choices)} choices"
        raise ValueError(explain(cause, "Give one choice for each condition, and at least one."))
    if any(condition.dtype != BOOL for condition in conditions):
        raise TypeError(explain("select's conditions must be booleans", "Compare, as in x != 0."))
    dtype = common_dtype(*choices, default)
    result = as_dtype(default, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = ufuncs.where(condition, as_dtype(choice, dtype), result)
    return result


@implements(sliding_window_view)
def _windows(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Value:
    base, lengths = asarray(x), as_shape(window_shape)
    sliding_window_view(base.layout(), lengths, axis)  # Raises if they do not fit.

    def windows(value: Value) -> Value:
        for own, length in zip(range(base.ndim) if axis is None else as_shape(axis), lengths):
            own %= base.ndim
            starts = iota(length=value.shape[own] - length + 1)
            both = take(value, starts[:, None] + iota(length=length), own)
            value = move_axis(both, own + 1, value.ndim)
        return value

    lens = Lens(windows, lambda value, _: value, lambda y: sliding_window_view(y, lengths, axis))
    return View(base, lens, "Its windows overlap. Write to a copy.")

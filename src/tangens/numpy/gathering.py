"""New arrays made of another's elements: picked, repeated, rolled and padded."""

from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Demand, Tracer, known
from tangens.core.types import BOOL, INT64, Value
from tangens.numpy import reductions, ufuncs
from tangens.numpy.creation import as_shape
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.indexing import get_item
from tangens.numpy.shapes import along, broadcast_to, checked_axes, sliced
from tangens.primitives.indexing import concatenate, read_span
from tangens.primitives.linear import broadcast, iota, reshape

__all__ = ["pad", "repeat", "roll", "select", "take", "take_along_axis", "tile"]

_COUNTS = Demand("a count that sets the result's shape", "Pass plain integers.")
_STATISTICS = {"maximum": reductions.max, "minimum": reductions.min, "mean": reductions.mean}
_COPYING = ("edge", "reflect", "symmetric", "wrap")


def _plain_counts(counts: Any) -> Value:
    found = np.asarray(known(as_operand(counts), _COUNTS))
    if found.size and (found.dtype.kind not in "biu" or found.min() < 0):
        raise ValueError(explain(f"{found} cannot count elements", "Use integers of 0 or more."))
    return found.astype(INT64)


@implements(np.take)
def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Value:
    (x, axis), places = along(a, axis), as_operand(indices)
    if places.dtype == BOOL or not places.size:  # Booleans are no mask here.
        places = as_dtype(places, INT64)
    if mode == "wrap":
        places = as_dtype(places, INT64) % x.shape[axis]
    elif mode == "clip":
        places = ufuncs.clip(as_dtype(places, INT64), 0, x.shape[axis] - 1)
    elif mode != "raise":
        raise ValueError(explain(f"take has no mode {mode!r}", "Use 'raise', 'wrap' or 'clip'."))
    return store(release(sliced(x, axis, places)), out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Value:
    (x, axis), places = along(arr, axis), as_operand(indices)
    if places.ndim != x.ndim or places.dtype == BOOL:
        cause = f"indices of {places.dtype} and shape {places.shape} do not fit {x.shape}"
        raise ValueError(explain(cause, "Give integers, with as many axes as the array has."))
    key = [
        places if at == axis else reshape(iota(length=n), (n, *(1,) * (x.ndim - at - 1)))
        for at, n in enumerate(x.shape)
    ]
    return get_item(x, tuple(key))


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


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    (x, axis), counts = along(a, axis), _plain_counts(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.size != 1:
        return take(x, np.repeat(np.arange(length), counts), axis)
    count = counts.item()
    copies = broadcast(reshape(x, (*before, length, 1, *after)), (*before, length, count, *after))
    return release(reshape(copies, (*before, length * count, *after)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Value:
    x, counts = as_operand(A), as_shape(_plain_counts(reps))
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (ndim - len(own)) + own for own in (counts, x.shape))))
    x = reshape(x, [n for _, length in pairs for n in (1, length)])
    copies = broadcast(x, [n for pair in pairs for n in pair])
    return release(reshape(copies, [count * length for count, length in pairs]))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    x = as_operand(a)
    if axis is None:
        return reshape(roll(reshape(x, [x.size]), shift, 0), x.shape)
    shifts, axes = as_operand(shift), as_shape(axis)
    for which, own in np.broadcast(range(shifts.size), axes):
        (own,), steps = checked_axes(own, x.ndim), shifts[which] if shifts.shape else shifts
        if not (length := x.shape[own]):
            continue
        if isinstance(steps, Tracer):
            x = take(x, iota(length=length) - steps, own, mode="wrap")
        else:
            cut = -int(steps) % length
            spans = range(cut, length), range(cut)
            x = concatenate([read_span(x, own, span) for span in spans], own)
    return release(x)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Value:
    x = as_operand(array)
    if mode not in (modes := ("constant", "empty", *_COPYING, *_STATISTICS)):
        cause = f"pad has no mode {mode!r} for traced values"
        raise ValueError(explain(cause, f"Use one of {', '.join(modes)}."))
    widths = np.broadcast_to(_plain_counts(pad_width), (x.ndim, 2)).tolist()
    constants = broadcast_to(as_dtype(constant_values, x.dtype), (x.ndim, 2))
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        if mode in _COPYING:
            places = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            left, right = (
                take(x, at, axis) for at in (places[:before], places[len(places) - after :])
            )
        else:
            fills = [_statistic(x, axis, mode)] * 2 if mode in _STATISTICS else constants[axis]
            left, right = (
                broadcast(fill, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
                for fill, width in zip(fills, (before, after))
            )
        x = concatenate([left, x, right], axis)
    return release(x)


def _statistic(x: Value, axis: int, mode: str) -> Value:
    found = _STATISTICS[mode](x, axis, keepdims=True)
    return as_dtype(found if found.dtype == x.dtype else ufuncs.rint(found), x.dtype)

"""Rearranging and joining arrays. What is a view in NumPy is a view here."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Box, Lens, View, operand
from tangens.core.types import Shape, Value, type_of
from tangens.numpy.creation import as_shape, asarray
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements
from tangens.primitives import indexing, linear
from tangens.primitives.elementwise import common_shape

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concatenate",
    "expand_dims",
    "moveaxis",
    "ndim",
    "ravel",
    "reshape",
    "result_type",
    "shape",
    "size",
    "squeeze",
    "stack",
    "swapaxes",
    "transpose",
]


def checked_axes(axes: Any, ndim: int) -> Shape:
    """One axis or several, counted from the front."""
    try:
        return normalize_axis_tuple(axes, ndim)
    except ValueError as error:
        cure = f"Name each axis once, from {-ndim} to {ndim - 1}."
        raise np.exceptions.AxisError(explain(str(error), cure)) from None


def along(a: Any, axis: int | None) -> tuple[Value, int]:
    """An operand and an axis of it, counted from the front. None flattens the operand."""
    x = as_operand(a)
    if axis is None or not x.shape:
        x = linear.reshape(x, [x.size])
    return x, checked_axes(axis or 0, x.ndim)[0]


@implements(np.shape)
def shape(a: Any) -> Shape:
    return type_of(as_operand(a)).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: int | None = None) -> int:
    return int(math.prod(shape(a)) if axis is None else shape(a)[axis])


@implements(np.result_type)
def result_type(*values: Any) -> Any:
    return common_dtype(
        *(np.empty(0, x) if isinstance(x, np.dtype | type | str) else x for x in values)
    )


@implements(np.reshape)
def reshape(a: Any, shape: Any) -> Value:
    base = asarray(a)
    old, new = base.shape, _completed(base.shape, as_shape(shape))
    lens = Lens(
        get=lambda value: linear.reshape(value, new),
        put=lambda _, part: linear.reshape(part, old),
        layout=lambda layout: np.reshape(layout, new, copy=False),
    )
    if isinstance(base, View):
        try:
            lens.layout(base.layout())
        except ValueError:  # No strides describe it, so NumPy would copy.
            return Box(operand(lens.get(base)))
    return View(base, lens)


def _completed(old: Shape, new: Shape) -> Shape:
    """The new shape, with the length that -1 stands for."""
    size, rest = math.prod(old), math.prod(length for length in new if length != -1)
    if new.count(-1) == 1 and rest > 0:
        found = tuple(size // rest if length == -1 else length for length in new)
    else:
        found = new
    if math.prod(found) != size or any(length < 0 for length in found):
        cause = f"an array of shape {old} cannot be reshaped to {new}"
        raise ValueError(explain(cause, f"The new shape must hold {size} elements too."))
    return found


@implements(np.ravel)
def ravel(a: Any) -> Value:
    base = asarray(a)
    packed = not isinstance(base, View) or base.layout().flags.c_contiguous
    return reshape(base if packed else release(base), base.size)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Value:
    lengths = list(shape(a))
    for place in sorted(checked_axes(axis, len(lengths) + np.size(axis))):
        lengths.insert(place, 1)
    return reshape(a, lengths)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Value:
    return reshape(a, np.squeeze(np.broadcast_to(0, shape(a)), axis).shape)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Value:
    base = asarray(a)
    order = tuple(range(base.ndim))[::-1] if axes is None else checked_axes(axes, base.ndim)
    if len(order) != base.ndim:
        cause = f"the axes {axes} do not fit an array of shape {base.shape}"
        raise ValueError(explain(cause, "Name every axis once."))
    lens = Lens(
        get=lambda value: linear.transpose(value, order),
        put=lambda _, part: linear.transpose(part, linear.inverse_permutation(order)),
        layout=lambda layout: layout.transpose(order),
    )
    return View(base, lens)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Value:
    sources, destinations = (checked_axes(axes, ndim(a)) for axes in (source, destination))
    order = [axis for axis in range(ndim(a)) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return transpose(a, order)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Value:
    order = list(range(ndim(a)))
    (first,), (second,) = (checked_axes(axis, len(order)) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Value:
    base, new = asarray(array), as_shape(shape)
    if common_shape("broadcast_to", [base.shape, new]) != new:
        cause = f"an array of shape {base.shape} cannot be broadcast to {new}"
        raise ValueError(
            explain(cause, "Broadcasting only adds axes and stretches those of length 1.")
        )
    lens = Lens(
        get=lambda value: linear.broadcast(value, new),
        put=lambda value, _: value,
        layout=lambda layout: np.broadcast_to(layout, new),
    )
    return View(base, lens, "It is a broadcast, whose elements repeat. Write to a copy.")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Value, ...]:
    common = common_shape("broadcast_arrays", list(map(shape, args)))
    return tuple(broadcast_to(arg, common) for arg in args)


def _operands(name: str, arrays: Any) -> list[Value]:
    """The pieces to join, converted to one dtype."""
    pieces = list(map(as_operand, arrays))
    if not pieces:
        raise ValueError(explain(f"{name} has nothing to join", "Pass at least one array."))
    dtype = common_dtype(*pieces)
    return [as_dtype(piece, dtype) for piece in pieces]


def _mismatch(name: str, pieces: Sequence[Value], cure: str) -> ValueError:
    shapes = " and ".join(map(str, dict.fromkeys(piece.shape for piece in pieces)))
    return ValueError(explain(f"{name} cannot join arrays of shapes {shapes}", cure))


@implements(np.concatenate)
def concatenate(arrays: Any, axis: int | None = 0) -> Value:
    pieces = _operands("concatenate", arrays)
    if axis is None:
        pieces, axis = [linear.reshape(piece, [piece.size]) for piece in pieces], 0
    if not all(piece.shape for piece in pieces):
        raise _mismatch("concatenate", pieces, "Join scalars with tnp.stack, or give them an axis.")
    (axis,) = checked_axes(axis, pieces[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        raise _mismatch("concatenate", pieces, f"They may differ only along axis {axis}.")
    return release(indexing.concatenate(pieces, axis))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0) -> Value:
    pieces = _operands("stack", arrays)
    if len({piece.shape for piece in pieces}) > 1:
        raise _mismatch("stack", pieces, "Give them all one shape.")
    lengths = list(pieces[0].shape)
    (axis,) = checked_axes(axis, len(lengths) + 1)
    lengths.insert(axis, 1)
    return release(indexing.concatenate([linear.reshape(x, lengths) for x in pieces], axis))

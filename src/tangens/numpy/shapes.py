"""Shapes, and arrays seen in other shapes. What is a view in NumPy is a view here."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.strides import chosen_by_layout
from tangens.core.tracer import Box, operand
from tangens.core.types import Function, Shape, Value, type_of
from tangens.core.views import Lens, View
from tangens.numpy.creation import as_shape, asarray, is_fortran, transposed
from tangens.numpy.dispatch import as_operand, common_dtype, implements
from tangens.numpy.indexing import get_item
from tangens.primitives import linear
from tangens.primitives.elementwise import common_shape

__all__ = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_arrays",
    "broadcast_to",
    "can_cast",
    "expand_dims",
    "flip",
    "fliplr",
    "flipud",
    "matrix_transpose",
    "meshgrid",
    "moveaxis",
    "ndim",
    "permute_dims",
    "ravel",
    "reshape",
    "result_type",
    "rollaxis",
    "rot90",
    "shape",
    "size",
    "squeeze",
    "swapaxes",
    "transpose",
]


def checked_axes(axes: Any, ndim: int) -> Shape:
    """One axis or several, as a tuple of distinct axes that are not negative."""
    if type(axes) is int and -ndim <= axes < ndim:
        return (axes % ndim,)
    try:
        return normalize_axis_tuple(axes, ndim)
    except ValueError as error:
        cure = f"Name each axis once, from {-ndim} to {ndim - 1}."
        raise np.exceptions.AxisError(explain(str(error), cure)) from None
    except TypeError as error:
        if type(error) is not TypeError:
            raise
        cure = "An axis is an integer. To compare with a number, use tnp.maximum or tnp.minimum."
        raise TypeError(explain(f"{axes!r} is given as an axis", cure)) from None


def reduced_axes(x: Value, axis: Any) -> Shape:
    """The axes that a reduction's `axis` names. None names them all."""
    if axis is None or (not x.shape and axis in (0, -1)):
        return tuple(range(len(x.shape)))
    return checked_axes(axis, len(x.shape))


def merge_axes(x: Value, axes: Shape, last: bool = False) -> Value:
    """An operand with these axes flattened into one, which comes first or `last`."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    length, rest = math.prod(x.shape[axis] for axis in axes), [x.shape[axis] for axis in others]
    if last:
        return linear.reshape(linear.transpose(x, [*others, *axes]), [*rest, length])
    return linear.reshape(linear.transpose(x, [*axes, *others]), [length, *rest])


def along(a: Any, axis: int | None) -> tuple[Value, int]:
    """An operand and its axis, made non-negative. With `axis=None` the operand is flattened."""
    x = as_operand(a)
    if axis is None or not x.shape:
        x = linear.reshape(x, [x.size])
    return x, checked_axes(axis or 0, x.ndim)[0]


@implements(np.shape)
def shape(a: Any) -> Shape:
    return a.type.shape if type(a) is Box else type_of(as_operand(a)).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    return int(np.size(np.broadcast_to(0, shape(a)), axis))


@implements(np.result_type)
def result_type(*values: Any) -> Any:
    return common_dtype(
        *(np.empty(0, x) if isinstance(x, np.dtype | type | str) else x for x in values)
    )


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return bool(np.can_cast(result_type(from_), to, casting))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Value:
    base = asarray(a, copy=copy or None)
    if _is_column_major(order, base):
        return transpose(reshape(transpose(base), as_shape(shape)[::-1], copy=copy))
    old, new = base.shape, _resolved_shape(base.shape, as_shape(shape))
    lens = Lens(
        get=lambda value: linear.reshape(value, new),
        put=lambda _, part: linear.reshape(part, old),
        layout=lambda layout: np.reshape(layout, new, copy=False),
    )
    if sum(length > 1 for length in old) < 2:
        return View(base, lens)
    if base.may_be_strided:
        try:
            lens.layout(base.layout())
        except ValueError:  # No strides give the new shape, so NumPy would copy.
            if copy is False:
                cure = "Pass copy=None to allow one."
                raise ValueError(explain("this reshape needs a copy", cure)) from None
            return chosen_by_layout(Box(operand(lens.get(base))), base)
    return chosen_by_layout(View(base, lens), base)


def _is_column_major(order: str, base: Box) -> bool:
    if str(order).upper() in ("A", "K") and sum(length > 1 for length in base.shape) > 1:
        cause = f"order={order!r} depends on how the caller's arrays lie in memory"
        raise ValueError(explain(cause, "Name the order, 'C' or 'F'."))
    return is_fortran(order)


def _resolved_shape(old: Shape, new: Shape) -> Shape:
    """The new shape, with the length that -1 stands for."""
    size, rest = math.prod(old), math.prod(length for length in new if length != -1)
    missing = size // rest if new.count(-1) == 1 and rest > 0 else -1
    found = tuple(missing if length == -1 else length for length in new)
    if math.prod(found) != size or any(length < 0 for length in found):
        cause = f"an array of shape {old} cannot be reshaped to {new}"
        raise ValueError(explain(cause, f"The new shape must hold {size} elements too."))
    return found


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Value:
    base = asarray(a)
    if _is_column_major(order, base):
        base = transpose(base)
    is_contiguous = not base.may_be_strided or base.layout().flags.c_contiguous
    return chosen_by_layout(reshape(base if is_contiguous else release(base), base.size), base)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Value:
    lengths = list(shape(a))
    for position in sorted(checked_axes(axis, len(lengths) + np.size(axis))):
        lengths.insert(position, 1)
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
    return transposed(base, order)


permute_dims = transpose


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Value:
    base = asarray(a)
    count = base.ndim
    sources, destinations = checked_axes(source, count), checked_axes(destination, count)
    order = [axis for axis in range(count) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(position, axis)
    return transposed(base, tuple(order))


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Value:
    base = asarray(a)
    order = list(range(base.ndim))
    (first,), (second,) = checked_axes(axis1, len(order)), checked_axes(axis2, len(order))
    order[first], order[second] = second, first
    return transposed(base, tuple(order))


@implements(np.matrix_transpose)
def matrix_transpose(x: Any) -> Value:
    return swapaxes(x, -1, -2)


def sliced(a: Any, axis: int, entry: Any) -> Value:
    """`a[:, ..., :, entry]`, with `entry` at `axis`, which is not negative."""
    return get_item(asarray(a), (*[slice(None)] * axis, entry))


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Value:
    base = asarray(m)
    axes = range(base.ndim) if axis is None else checked_axes(axis, base.ndim)
    return get_item(base, tuple(np.s_[:: -1 if at in axes else 1] for at in range(base.ndim)))


flipud = implements(np.flipud)(lambda m: flip(m, 0))
fliplr = implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Value:
    first, second = checked_axes(axes, ndim(m))
    flipped = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(flipped, first, second) if k % 2 else flipped


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Value:
    (axis,), start = checked_axes(axis, ndim(a)), start + ndim(a) * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


def _padding_axes(original: Function) -> Function:
    def padded(a: Any) -> Value:
        base = asarray(a)
        wanted = original(np.broadcast_to(0, base.shape)).shape
        return base if wanted == base.shape else reshape(base, wanted)

    return implements(original)(
        lambda *arrays: padded(*arrays) if len(arrays) == 1 else tuple(map(padded, arrays))
    )


atleast_1d, atleast_2d, atleast_3d = map(
    _padding_axes, [np.atleast_1d, np.atleast_2d, np.atleast_3d]
)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Value:
    base, new = asarray(array), as_shape(shape)
    if common_shape("broadcast_to", [base.shape, new]) != new:
        cause = f"an array of shape {base.shape} cannot be broadcast to {new}"
        cure = "Broadcasting only adds axes and stretches those of length 1."
        raise ValueError(explain(cause, cure))
    lens = Lens(
        get=lambda value: linear.broadcast(value, new),
        put=lambda value, _: value,
        layout=lambda layout: np.broadcast_to(layout, new),
    )
    return View(base, lens, "It is a broadcast, whose elements repeat. Write to a copy.")


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Value, ...]:
    common = common_shape("broadcast_arrays", list(map(shape, args)))
    return tuple(broadcast_to(arg, common) for arg in args)


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Value, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(explain(f"meshgrid has no indexing {indexing!r}", "Use 'xy' or 'ij'."))
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [
        reshape(x, [size(x) if at == axis else 1 for at in range(len(xi))])
        for x, axis in zip(xi, axes)
    ]
    if grids and not sparse:
        grids = broadcast_arrays(*grids)
    return tuple(map(release, grids) if copy else grids)

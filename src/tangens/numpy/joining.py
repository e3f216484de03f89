"""Joining arrays, assembling them from blocks, and splitting them into views."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.core.tracer import Box
from tangens.core.types import SMALL, Function, Value
from tangens.numpy.creation import array, asarray
from tangens.numpy.dispatch import (
    as_dtype,
    as_operand,
    common_dtype,
    holds_tracers,
    implements,
    store,
    supported,
)
from tangens.numpy.rows import has_rows
from tangens.numpy.shapes import atleast_1d, atleast_2d, atleast_3d, checked_axes, ndim, sliced
from tangens.primitives import indexing, linear

__all__ = [
    "append",
    "array_split",
    "block",
    "c_",
    "column_stack",
    "concat",
    "concatenate",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "r_",
    "split",
    "stack",
    "unstack",
    "vsplit",
    "vstack",
]


def _operands(name: str, arrays: Any, dtype: Any, casting: Any) -> list[Value]:
    """The pieces to join, converted to one dtype."""
    pieces = list(map(as_operand, arrays))
    if not pieces:
        raise ValueError(explain(f"{name} has nothing to join", "Pass at least one array."))
    if dtype is None and casting == "same_kind" and len({x.dtype for x in pieces}) == 1:
        return pieces
    dtype = supported(dtype or common_dtype(*pieces))
    if lossy := [x.dtype for x in pieces if not np.can_cast(x.dtype, dtype, casting)]:
        cause = f"{name} cannot convert {lossy[0]} to {dtype} with casting={casting!r}"
        raise TypeError(explain(cause, "Convert the pieces first, with astype."))
    return [as_dtype(piece, dtype) for piece in pieces]


def _whole(arrays: Any) -> Value | None:
    """Many pieces as one array, if that takes a few operations."""
    if isinstance(arrays, Box):
        return as_operand(arrays) if arrays.ndim and arrays.shape[0] > SMALL else None
    is_regular = (
        has_rows(arrays) and len({getattr(x, "shape", None) or np.shape(x) for x in arrays}) == 1
    )
    return as_operand(arrays) if is_regular else None


def _each(reshaped: Function, arrays: Any) -> Any:
    """The pieces, each with the axes of length 1 that a function adds."""
    if (whole := _whole(arrays)) is None:
        return list(map(reshaped, arrays))
    return release(linear.reshape(whole, (whole.shape[0], *reshaped(release(whole)[0]).shape)))


def _mismatch(name: str, pieces: Sequence[Value], cure: str) -> ValueError:
    shapes = " and ".join(map(str, dict.fromkeys(piece.shape for piece in pieces)))
    return ValueError(explain(f"{name} cannot join arrays of shapes {shapes}", cure))


@implements(np.concatenate)
def concatenate(
    arrays: Any,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Value:
    if (whole := _whole(arrays)) is not None and whole.ndim > 1 and axis is not None:
        (axis,), (count, *lengths) = checked_axes(axis, whole.ndim - 1), whole.shape
        lengths[axis] *= count
        arrays = [linear.reshape(linear.move_axis(whole, 0, axis), lengths)]
    pieces = _operands("concatenate", arrays, dtype, casting)
    if axis is None:
        pieces, axis = [linear.reshape(piece, [piece.size]) for piece in pieces], 0
    if not all(piece.shape for piece in pieces):
        raise _mismatch("concatenate", pieces, "Join scalars with tnp.stack, or give them an axis.")
    (axis,) = checked_axes(axis, pieces[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in pieces}) > 1:
        raise _mismatch("concatenate", pieces, f"They may differ only along axis {axis}.")
    return store(release(indexing.concatenate(pieces, axis)), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: str = "same_kind"
) -> Value:
    if dtype is None and (whole := _whole(arrays)) is not None:
        return store(release(linear.move_axis(whole, 0, *checked_axes(axis, whole.ndim))), out)
    pieces = _operands("stack", arrays, dtype, casting)
    if len({piece.shape for piece in pieces}) > 1:
        raise _mismatch("stack", pieces, "Give them all one shape.")
    lengths = list(pieces[0].shape)
    (axis,) = checked_axes(axis, len(lengths) + 1)
    lengths.insert(axis, 1)
    joined = indexing.concatenate([linear.reshape(x, lengths) for x in pieces], axis)
    return store(release(joined), out)


concat = concatenate


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Value:
    return concatenate([arr, values], axis)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Value:
    pieces = _each(atleast_1d, tup)
    axis = int(len(pieces) > 0 and pieces[0].ndim > 1)
    return concatenate(pieces, axis, dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Value:
    return concatenate(_each(atleast_2d, tup), 0, dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Value:
    return concatenate(_each(atleast_3d, tup), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Value:
    return concatenate(_each(lambda x: x if ndim(x) > 1 else atleast_2d(x).T, tup), 1)


@implements(np.unstack)
def unstack(x: Any, *, axis: int = 0) -> tuple[Value, ...]:
    base = asarray(x)
    (axis,) = checked_axes(axis, base.ndim)
    return tuple(sliced(base, axis, at) for at in range(base.shape[axis]))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    base = asarray(ary)
    (axis,) = checked_axes(axis, base.ndim)
    if ndim(indices_or_sections):
        bounds = [0, *map(operator.index, indices_or_sections), base.shape[axis]]
    elif (count := int(indices_or_sections)) > 0:
        each, extra = divmod(base.shape[axis], count)
        bounds = linear.offsets(each + (at < extra) for at in range(count))
    else:
        raise ValueError(explain(f"an array cannot be split in {count}", "Ask for 1 part or more."))
    return [sliced(base, axis, span) for span in map(slice, bounds, bounds[1:])]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    parts: list[Value] = array_split(ary, indices_or_sections, axis)
    if not ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        cause = f"axis {axis} does not split into {len(parts)} equal parts"
        raise ValueError(explain(cause, "Use tnp.array_split, whose parts may differ."))
    return parts


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, int(ndim(ary) > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


@implements(np.block)
def block(arrays: Any) -> Value:
    return array(_assembled(arrays)[0])


def _assembled(arrays: Any) -> tuple[Value, int]:
    """The array, and how deeply its lists were nested."""
    if not isinstance(arrays, list):
        return array(arrays), 0
    parts = list(map(_assembled, arrays))
    if len(depths := {depth + 1 for _, depth in parts}) != 1:
        cause = "block's lists are empty or nested to different depths"
        raise ValueError(explain(cause, "Write each row as a list, as in [[a, b], [c]]."))
    (depth,) = depths
    ndim = max(depth, *(x.ndim for x, _ in parts))
    return concatenate([array(x, ndmin=ndim) for x, _ in parts], -depth), depth


class _Joiner:
    """`numpy.r_` or `numpy.c_`, for traced values as well as plain ones."""

    __module__ = "tangens.numpy"

    def __init__(self, original: Any, join: Function) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: Any) -> Value:
        if not is_tracing():
            return self._original[key]
        if not holds_tracers(key):
            return array(self._original[key])
        items = key if isinstance(key, tuple) else (key,)
        if isinstance(items[0], str):
            cause = f"the directive {items[0]!r} is not supported on traced values"
            raise ValueError(explain(cause, "Use tnp.concatenate, tnp.stack or tnp.block."))
        pieces = [np.r_[item] if isinstance(item, slice) else item for item in items]
        dtype = common_dtype(*pieces)
        return self._join([atleast_1d(as_dtype(piece, dtype)) for piece in pieces])


def _side_by_side(pieces: list[Value]) -> Value:
    return concatenate([x if x.ndim > 1 else column_stack([x]) for x in pieces], -1)


r_, c_ = _Joiner(np.r_, concatenate), _Joiner(np.c_, _side_by_side)

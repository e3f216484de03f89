"""Quicker ways to what NumPy's own functions give, for plain runs of the primitives.

NumPy's inner loop runs along the axis that is last in memory, and each start of it costs as much as
several elements do. So on a tape, a large result whose last axis is short, such as an array of
points, may be *planar*: that axis comes first in memory. A box keeps the strides that a user sees.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from tangens.core.types import DType, Function, Shape, Value

LARGE = 4096
"""From this many elements on, passes over memory cost more than calls do."""
_SHORT_AXIS = 8


def repeated(x: Value, shape: Shape) -> Value:
    """`np.broadcast_to`, which takes several times as long."""
    extra = len(shape) - x.ndim
    if not x.ndim:  # A scalar's memory is read-only, and so then is the view.
        return ndarray(shape, x.dtype, x[()] if type(x) is ndarray else x, 0, (0,) * extra)
    if extra < 0 or not (x.flags.forc and x.size):
        return np.broadcast_to(x, shape)
    strides = [0] * extra
    for length, wanted, stride in zip(x.shape, shape[extra:], x.strides):
        if length != 1 and length != wanted:
            return np.broadcast_to(x, shape)  # It raises.
        strides.append(stride if length > 1 else 0)
    view = ndarray(shape, x.dtype, x, 0, strides)
    view.setflags(write=False)
    return view


def unrepeated(x: Value) -> Value:
    """The least part of an array that broadcasts to all of it."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides)]


def _suits_planes(shape: Shape) -> bool:
    return len(shape) > 1 and 1 < shape[-1] <= _SHORT_AXIS < shape[-2]


def _first_last(x: Value) -> Value:
    return x.transpose(*range(1, x.ndim), 0)


def _last_first(x: Value) -> Value:
    return x.transpose(-1, *range(x.ndim - 1)) if type(x) is ndarray else x


def in_planes(ufunc: Function, *args: Value) -> Value:
    """A ufunc of scalars and of arrays that have one shape. Its result may be planar.

    As in NumPy, one argument more than the ufunc takes is where the result goes.
    """
    for x in args:
        if type(x) is ndarray and not x.flags.c_contiguous and _suits_planes(x.shape):
            return _first_last(ufunc(*map(_last_first, args), order="C"))
    return ufunc(*args)


def add_to(total: Value, term: Value) -> None:
    """`total += term`, for arrays of one shape."""
    if total.size < LARGE:
        total += term
    else:
        in_planes(np.add, total, term, total)


def new_zeros(shape: Shape, dtype: DType) -> Value:
    """An array to add to, which may be planar."""
    if _suits_planes(shape) and shape[-2] * shape[-1] >= LARGE:
        return _first_last(np.zeros((shape[-1], *shape[:-1]), dtype))
    return np.zeros(shape, dtype)


def where(condition: Value, x: Value, y: Value) -> Any:
    """`np.where`, which branches on each element. To choose zeros, this multiplies the bits."""
    if condition.size >= LARGE and x.dtype.kind == "f":
        for kept, other in ((x, y), (y, x)):
            if kept.shape and not other.shape and not any(other.tobytes()):
                bits = kept.view(f"i{kept.itemsize}") * (condition if kept is x else ~condition)
                return bits.view(kept.dtype)
    return np.where(condition, x, y)

"""Rebuilds a view of a plain array, from its offset and strides, as the same view of a box."""

from typing import Any

import numpy as np

from tangens.core.tracer import Box
from tangens.core.types import DType, Shape, Value
from tangens.core.views import Lens, View
from tangens.primitives.complex import real_dtype
from tangens.primitives.indexing import read, set_row
from tangens.primitives.linear import reshape

READ_ONLY = "It shows a plain array that is read-only. Write to a copy."


def has_form(view: Any, dtype: DType) -> bool:
    """Whether a view shows whole elements of this dtype, or their real or imaginary parts."""
    is_aligned = not any(stride % dtype.itemsize for stride in view.strides)
    return is_aligned and view.dtype in (dtype, real_dtype(dtype))


def same_view(root: Box, owner: Any, view: Any) -> Box:
    """The view of `root` that has the elements which `view` has of `owner`."""
    first, start = (x.__array_interface__["data"][0] for x in (view, owner))
    offset, is_imaginary = divmod(first - start, owner.itemsize)
    whole: Any = _strided(root, offset, view)
    is_part = view.itemsize < owner.itemsize
    return (whole.imag if is_imaginary else whole.real) if is_part else whole  # type: ignore[no-any-return]


def _strided(root: Box, offset: int, view: Any) -> Box:
    """Slices and transposes give most views, and compile better than a gather does."""
    if not view.size:
        return Box(np.empty(view.shape, root.dtype))
    strides = tuple(stride // root.dtype.itemsize for stride in view.strides)
    if view.flags.writeable:
        if view.shape == root.shape and view.flags.c_contiguous:
            return root
        long = [axis for axis, length in enumerate(view.shape) if length > 1]
        long.sort(key=lambda axis: -abs(strides[axis]))
        steps = [(view.shape[axis], strides[axis]) for axis in long]
        shapes = [root.shape, *[tuple(length for length, _ in steps)] * (view.size == root.size)]
        for shape in shapes:
            if key := _slices(shape, offset, steps):
                part: Any = root
                part = part.reshape(shape)[key].transpose(np.argsort(long).tolist())
                return part.reshape(view.shape)  # type: ignore[no-any-return]
    return _gathered(root, offset, view.shape, strides, "" if view.flags.writeable else READ_ONLY)


def _slices(shape: Shape, offset: int, steps: list[tuple[int, int]]) -> tuple[Any, ...] | None:
    """The key for an array of this shape that gives axes of these lengths and strides, if any."""
    key: list[Any] = list(map(int, np.unravel_index(offset, shape) if shape else ()))
    units = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    for length, stride in steps:
        axis = next((at for at, unit in enumerate(units) if unit <= abs(stride)), None)
        if axis is None or stride % units[axis] or type(start := key[axis]) is slice:
            return None
        step = stride // units[axis]
        if not 0 <= start + step * (length - 1) < shape[axis]:
            return None
        stop = start + step * length
        key[axis] = slice(start, stop if stop >= 0 else None, step)
    return *key, ...


def _gathered(root: Box, offset: int, shape: Shape, strides: Shape, locked: str) -> View:
    grids = np.indices(shape, sparse=True)
    places = np.broadcast_to(offset + sum(map(np.multiply, grids, strides)), shape)

    def put(whole: Value, part: Value) -> Value:
        flat = set_row(reshape(whole, [root.size]), places, part)
        return reshape(flat, root.shape)

    lens = Lens(
        get=lambda whole: read(reshape(whole, [root.size]), places, window=(None,)),
        put=put,
        layout=lambda layout: np.lib.stride_tricks.as_strided(layout, shape, strides),
        reorders=True,
    )
    return View(root, lens, locked)

"""Functions that write into their first argument."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import is_weak
from tangens.core.types import BOOL, Value
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.editing import resize
from tangens.numpy.indexing import at
from tangens.numpy.selection import Selection
from tangens.numpy.shapes import along, ravel
from tangens.numpy.taking import apply_index_mode, key_along
from tangens.primitives.linear import reshape

__all__ = ["copyto", "fill_diagonal", "put", "put_along_axis", "putmask"]


class Flat:
    """`x.flat`: an array's elements in C order. A write repeats its values if they are too few."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Value]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        return at(ravel(self._array))[key].get()

    def __setitem__(self, key: Any, value: Any) -> None:
        flat, values = ravel(self._array), as_dtype(value, self._array.dtype)
        if values.size:
            values = resize(values, Selection(flat.shape, key).shape) if values.shape else values
            store(reshape(at(flat)[key].set(values), self._array.shape), self._array)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    value = as_dtype(src, common_dtype(dst, src)) if is_weak(src) else as_operand(src)
    store(value, dst, casting, where if where is True else as_dtype(where, BOOL))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        cause = f"an array of shape {a.shape} has no main diagonal"
        raise ValueError(explain(cause, "Pass a matrix, or an array whose axes have one length."))
    side = a.shape[-1]
    Flat(a)[: None if wrap else side**a.ndim : sum(side**axis for axis in range(a.ndim))] = val


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    Flat(a)[apply_index_mode(a.size, ind, mode)] = v


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    if (values := as_dtype(values, a.dtype)).size:
        copyto(a, resize(values, a.shape), where=np.reshape(as_operand(mask), a.shape))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    x, axis = along(arr, axis)
    store(reshape(at(x)[key_along(x, indices, axis)].set(values), arr.shape), arr)

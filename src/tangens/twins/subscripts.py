"""The twins of `holder[key]` and `holder[key] = value`, for plain arrays and containers."""

import operator
from typing import Any

import numpy as np

from tangens.core.errors import TracerError
from tangens.core.tracer import Box, Tracer, View, Weak, is_numeric, operand, tentatively
from tangens.core.types import Value
from tangens.frontend.twins import twin_of
from tangens.numpy.boxing import as_box, boxed_if_moved, can_be_boxed, from_outside
from tangens.numpy.dispatch import as_operand
from tangens.numpy.dynamic.array import DynamicArray
from tangens.numpy.masked import MaskedSelection
from tangens.twins.arrays import is_about_tracers
from tangens.twins.sequences import like_any_of


class _Borrowed(Box):
    """A plain array from outside, which is read at a traced index."""

    __slots__ = ()

    def write(self, value: Value) -> None:
        raise from_outside(self.value)


@twin_of(operator.getitem)
def get_item(holder: Any, key: Any, /) -> Any:
    if (kind := type(holder)) is dict:
        return holder[_hashable(key)]
    if kind is np.ndarray and _is_traced(key):
        return _from_array(holder, key)
    if kind in (list, tuple) and issubclass(type(key), Tracer):
        return _from_sequence(holder, key)
    return holder[key]


@twin_of(operator.setitem)
def set_item(holder: Any, key: Any, value: Any, /) -> None:
    if type(holder) is np.ndarray and not (type(value) in _NUMBERS and type(key) is int):
        holder = boxed_if_moved(holder)
        if type(holder) is np.ndarray:
            if _stores_plainly(holder, key, value):
                return
            holder = as_box(holder, is_argument=False)
    holder[_hashable(key) if type(holder) is dict else key] = value


_NUMBERS = frozenset([bool, int, float, complex, np.float64, np.int64])


def _is_traced(key: Any) -> bool:
    if (kind := type(key)) is slice:
        return _is_traced((key.start, key.stop, key.step))
    if kind is tuple or kind is list:
        return any(map(_is_traced, key))
    return issubclass(kind, Tracer | MaskedSelection | DynamicArray)


def _hashable(key: Any) -> Any:
    """A dict needs the value of a Python integer or bool."""
    if type(key) is tuple and Weak in map(type, key):
        return tuple(map(_hashable, key))
    if type(key) is Weak and key.dtype.kind in "bi":
        return bool(key) if key.dtype.kind == "b" else int(key)
    return key


def _stores_plainly(array: Any, key: Any, value: Any) -> bool:
    try:
        with tentatively():
            array[key] = value
    except (TracerError, ValueError, SystemError, IndexError) as error:
        if not (is_about_tracers(error) or _is_traced(key)):
            raise
        return False
    return True


def _from_array(array: Any, key: Any) -> Any:
    try:
        with tentatively():
            return array[key]
    except (TracerError, IndexError):
        if array.dtype.kind not in "biufc":
            return array[key]
    part = _Borrowed(operand(array))[key]  # type: ignore[index]
    if type(part) is not View or not can_be_boxed(array):
        return part
    del part  # A view must show later writes, and pass on its own.
    return as_box(array)[key]  # type: ignore[index]


def _from_sequence(items: Any, index: Any) -> Any:
    """Numbers become a table. To choose among other items, the index must be known."""
    try:
        with tentatively():
            return items[index]
    except TracerError:
        pass
    is_numbers = all(is_numeric(x) and not np.ndim(x) for x in items)
    if not (items and is_numbers and not index.shape):
        return items[index]
    table: Any = Box(as_operand(items))
    return like_any_of(items, table[index * 1 if index.dtype == bool else index])

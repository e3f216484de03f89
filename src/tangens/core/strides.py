"""How NumPy would lay out a traced array, which decides whether a reshape of it is a view.

An operation's result follows the order of its operands in memory, so `M.T * 2` is column-major.
Rather than repeat NumPy's rules for that, this runs NumPy's function on tiny arrays.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tangens.core.tracer import Box, Tracer, Weak
from tangens.core.types import Function, Shape, Value

_TINY = 4
"""The longest axis of a tiny array. A difference along it still has more than one element."""
_MAY_REORDER: set[Function] = {np.einsum, np.delete, np.insert, np.argwhere, np.tensordot}
"""Functions whose results need not be row-major even if their operands are."""
_ROW_MAJOR: set[Function] = {np.matmul, np.polyfit}
"""Matrices from these need no trial. The first is common, and the second would warn."""
_FLAT = frozenset([int, float, np.float64, np.float32])


def layout_of(array: Any) -> Any:
    return array.layout() if isinstance(array, Box) else array


def _fastest_first(array: Any) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: (abs(array.strides[axis]), -axis))


def _packed(shape: Shape, order: Sequence[int]) -> Shape:
    strides, step = [0] * len(shape), 1
    for axis in order:
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def strides_of(array: Any) -> Shape | None:
    """The least strides that allow the same views as an array's. None if it is C-contiguous."""
    if not (isinstance(array, np.ndarray) or (isinstance(array, Box) and array.may_be_strided)):
        return None
    array = array if type(array) is np.ndarray else layout_of(array)
    if array.flags.c_contiguous or not any(array.strides):
        return None
    strides, step, end = [0] * array.ndim, 1, array.itemsize
    for axis in _fastest_first(array):
        if array.shape[axis] > 1 and (stride := array.strides[axis]):
            step += abs(stride) != end  # There is a gap.
            strides[axis] = step if stride > 0 else -step
            step, end = step * array.shape[axis], abs(stride) * array.shape[axis]
    return tuple(strides)


_choices: ContextVar[list[tuple[Box, Value]] | None] = ContextVar("choices", default=None)


def chosen_by_layout(result: Box, base: Box) -> Box:
    """Note that the layout of `base` has decided whether `result` is a view of it."""
    if (choices := _choices.get()) is not None:
        choices += ((x.root, x.root.value) for x in (result, base))
    return result


class LayoutsKey:
    """The layouts of a call's arguments. They tell two calls apart only if a trace depends on them.

    It does if it writes to an array after a layout has decided whether another is a view of it.
    """

    def __init__(self, arrays: Iterable[Any]) -> None:
        self.strides, self._matters = list(map(strides_of, arrays)), False

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LayoutsKey) and (
            self.strides == other.strides or not (self._matters or other._matters)
        )

    @contextmanager
    def tracing(self) -> Iterator[None]:
        outer, choices = _choices.get(), list[tuple[Box, Value]]()
        token = _choices.set(choices if outer is None else outer)
        try:
            yield
        finally:
            _choices.reset(token)
        self._matters = outer is not None or any(x.value is not old for x, old in choices)


def _is_reordered(value: Any) -> bool:
    if issubclass(kind := type(value), Box):
        return bool(value.may_be_reordered)
    if issubclass(kind, np.ndarray):
        return value.ndim > 1 and not value.flags.c_contiguous
    return (kind is list or kind is tuple) and any(map(_is_reordered, value))


def _tiny(value: Any) -> Any:
    """A small array that is laid out as this one is. It holds valid indices, and masks nothing."""
    if type(value) in (list, tuple):
        return type(value)(map(_tiny, value))
    if not isinstance(value, Tracer | np.ndarray):
        return value
    element = value.dtype.type(value.dtype.kind not in "iu")
    if not value.shape:
        return element.item() if isinstance(value, Weak) else element
    shape = [min(length, _TINY) for length in value.shape]
    if not _is_reordered(value):
        return np.full(shape, element)
    layout = layout_of(value)
    order = _fastest_first(layout)[::-1]
    stored = [shape[axis] if layout.strides[axis] else 1 for axis in order]
    return np.broadcast_to(np.full(stored, element).transpose(np.argsort(order)), shape)


def laid_out(result: Value, function: Function, args: Sequence[Any], options: Any = None) -> Value:
    """The result of a traced call, with the strides that `function` would have given it."""
    if type(result) is not Box or len(result.type.shape) < 2:
        return result
    operands = (*args, *options.values()) if options else args
    for x in operands:
        if x.may_be_reordered if type(x) is Box else type(x) not in _FLAT and _is_reordered(x):
            break
    else:
        has_order = options and "order" in options and type(function) is np.ufunc
        if not (has_order or function in _MAY_REORDER):
            return result
    if function in _ROW_MAJOR and result.ndim == 2:
        return result
    if any(x is result or (callable(x) and not isinstance(x, type)) for x in operands):
        return result
    return like_trial(result, function, args, options or {})


def like_trial(result: Box, function: Function, args: Sequence[Any], options: Any) -> Box:
    """Give a new array the order that `function` gives its result for tiny operands."""
    try:
        with np.errstate(all="ignore"):
            trial = function(*map(_tiny, args), **{name: _tiny(x) for name, x in options.items()})
    except (ValueError, TypeError, IndexError, ArithmeticError, Warning):
        return result  # It needs the true shapes or values. Such functions fill a row-major array.
    if isinstance(trial, np.ndarray) and trial.ndim == result.ndim:
        is_row_major = trial.flags.c_contiguous
        result.lay_out(None if is_row_major else _packed(result.shape, _fastest_first(trial)))
    return result

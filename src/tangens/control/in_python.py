"""Foreign functions that are written in Python."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangens.control.backend import backend
from tangens.core.caching import cached_property
from tangens.core.errors import name_of
from tangens.core.types import Type, Value, type_of
from tangens.primitives.foreign import foreign
from tangens.primitives.linear import zeros

RAISED_IN_PYTHON = -3
"""The status of a call whose callback raised. The context's next word is a key of `EXCEPTIONS`."""
EXCEPTIONS: dict[int, BaseException] = {}
_keys = itertools.count()


def _fail(error: BaseException, context: int) -> None:
    """End the call. The error is raised again once the compiled code has returned."""
    words = (ctypes.c_int64 * 2).from_address(context)
    if not words[0]:
        EXCEPTIONS[key := next(_keys)] = error
        words[1], words[0] = key, RAISED_IN_PYTHON


class InPython:
    """A Python function that compiled code calls, with pointers to its operands and results."""

    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    is_python = True

    def fill(self, args: Sequence[Value], results: Sequence[Value]) -> None:
        """Set every element of the results. No array may be kept, and no operand changed."""
        raise NotImplementedError

    def bind(self, *args: Value) -> list[Value]:
        """Call it from a primitive's expansion."""
        written = tuple(range(len(args), len(args) + len(self.outputs)))
        return list(foreign(*args, *map(zeros, self.outputs), function=self, written=written))

    def _from_native(self, *addresses: int) -> None:
        try:
            arrays = list(map(_array_at, addresses, (*self.inputs, *self.outputs)))
            self.fill(arrays[: len(self.inputs)], arrays[len(self.inputs) :])
        except BaseException as error:
            _fail(error, addresses[-1])

    @cached_property
    def _native(self) -> "ctypes._CFunctionType":
        pointers = len(self.inputs) + len(self.outputs) + 1
        return backend().c_callback(self._from_native, pointers, _fail)

    @property
    def address(self) -> int:
        return ctypes.cast(self._native, ctypes.c_void_p).value or 0


@dataclass(frozen=True)
class _NumPyRoutine(InPython):
    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]

    def fill(self, args: Sequence[Value], results: Sequence[Value]) -> None:
        self.function(*args, out=results[0], **dict(self.options))

    def __str__(self) -> str:
        return name_of(self.function)


def by_numpy(function: Callable[..., Any], result: Type, *args: Value, **options: Any) -> Value:
    """Have compiled code call `function(*args, out=, **options)`, without copying any array."""
    types = tuple(map(type_of, args))
    return _NumPyRoutine(function, tuple(options.items()), types, (result,)).bind(*args)[0]


def _array_at(address: int, type: Type) -> Value:
    if not type.size:
        return np.empty(type.shape, type.dtype)
    memory = (ctypes.c_char * (type.size * type.dtype.itemsize)).from_address(address)
    return np.ndarray(type.shape, type.dtype, memoryview(memory))

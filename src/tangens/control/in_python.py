"""Foreign functions that are written in Python."""

import ctypes
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tangens.core.errors import name_of
from tangens.core.types import Type, Value, type_of
from tangens.primitives.foreign import foreign
from tangens.primitives.linear import zeros

RAISED_IN_PYTHON = -3
"""The status of a call whose callback raised. The context's next word is a key of `EXCEPTIONS`."""
EXCEPTIONS: dict[int, BaseException] = {}
_tickets = itertools.count()


class InPython:
    """A foreign function of operands and then results, whose memory Python sees as arrays."""

    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    is_python = True

    def fill(self, args: Sequence[Value], results: Sequence[Value]) -> None:
        """Set every element of the results. No array may be kept, and no operand changed."""
        raise NotImplementedError

    def bind(self, *args: Value) -> list[Value]:
        """Call it, in an expansion."""
        written = tuple(range(len(args), len(args) + len(self.outputs)))
        results: list[Value] = foreign(
            *args, *map(zeros, self.outputs), function=self, written=written
        )
        return results

    def _from_native(self, *addresses: int) -> None:
        try:
            arrays = list(map(_array_at, addresses, (*self.inputs, *self.outputs)))
            self.fill(arrays[: len(self.inputs)], arrays[len(self.inputs) :])
        except BaseException as error:  # It is raised again once the compiled code has returned.
            context = (ctypes.c_int64 * 2).from_address(addresses[-1])
            EXCEPTIONS[ticket := next(_tickets)] = error
            context[1], context[0] = ticket, RAISED_IN_PYTHON

    @cached_property
    def _native(self) -> Any:
        pointers = [ctypes.c_void_p] * (len(self.inputs) + len(self.outputs) + 1)
        return ctypes.CFUNCTYPE(None, *pointers)(self._from_native)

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
    """In an expansion, `function(*args, out=, **options)` on compiled code's own memory."""
    types = tuple(map(type_of, args))
    return _NumPyRoutine(function, tuple(options.items()), types, (result,)).bind(*args)[0]


def _array_at(address: int, type: Type) -> Value:
    memory = (ctypes.c_char * (type.size * type.dtype.itemsize)).from_address(address or 0)
    return (
        np.ndarray(type.shape, type.dtype, memoryview(memory)) if type.size else np.empty(*type[:2])
    )

"""What is known of a value before it is computed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import float64

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Function: TypeAlias = Callable[..., Any]
Value: TypeAlias = Any
"""A NumPy array or scalar, or a tracer that stands for one."""

BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
DTYPES = frozenset(map(np.dtype, "?bBhHiIqQfdFD"))
SCALAR_CLASSES = frozenset(np.dtype(letter).type for letter in "?bBhHiIlLqQfdFD")
"""Those of the `DTYPES`. Two equal dtypes, such as `long` and `long long`, have one each."""

_PLAIN = np.ndarray, np.generic
_new = tuple.__new__  # Quicker than a named tuple's constructor, which is written in Python.

SMALL = 16
"""Compiled code keeps an array of up to this many elements in registers."""


class Type(NamedTuple):
    """A shape and a dtype. A tape is a stack of such values, with a length known at run time."""

    shape: Shape
    dtype: DType
    is_tape: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        """Whether it is real or complex, and so can have a derivative."""
        return self.dtype.kind in "fc"

    def stacked(self, length: int | None) -> "Type":
        """The type of `length` such values; a tape where the length is unknown."""
        if length is None:
            return Type(self.shape, self.dtype, is_tape=True)
        return Type((length, *self.shape), self.dtype)

    def row(self) -> "Type":
        """The inverse of `stacked`."""
        return _new(Type, (self.shape if self.is_tape else self.shape[1:], self.dtype, False))

    def __str__(self) -> str:
        name = "bool" if self.dtype == BOOL else f"{self.dtype.kind}{8 * self.dtype.itemsize}"
        text = f"{name}[{','.join(map(str, self.shape))}]"
        return f"tape<{text}>" if self.is_tape else text


ResultType: TypeAlias = Type | tuple[Type, ...]
"""A tuple of types if the primitive has many results."""

INDEX, SCALAR = Type((), INT64), Type((), FLOAT64)


def type_of(value: Value) -> Type:
    """The type of an array, a NumPy scalar or a tracer."""
    if (kind := type(value)) is float64:
        return SCALAR
    if issubclass(kind, _PLAIN):  # `isinstance` would ask a tracer for its `__class__`.
        return _new(Type, (value.shape, value.dtype, False))
    known: Type = value.type
    return known

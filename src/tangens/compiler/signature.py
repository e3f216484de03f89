"""What a traced function depends on in its arguments, as a key."""

import dataclasses
import struct
from collections.abc import Hashable
from types import MethodType
from typing import Any

import numpy as np

from tangens.core.boundary import is_array
from tangens.core.errors import explain
from tangens.core.tracer import Tracer, is_weak, operand
from tangens.core.types import type_of


def input_key(leaf: Any) -> Hashable:
    """An input counts by its type, and as a Python number, a NumPy one or an array."""
    return type_of(operand(leaf)), is_weak(leaf), is_array(leaf)


def static_key(value: Any) -> tuple[Any, ...]:
    """A static value counts by type and bits, so 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind = type(value)
    if isinstance(value, Tracer):
        cure = "Take it out of static_argnums, or pass a plain value."
        raise TypeError(explain(f"a static argument is a traced {value.type}", cure))
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, tuple | list | set | frozenset):
        return kind, *map(static_key, value)
    if isinstance(value, dict):
        return kind, *map(static_key, value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return kind, *(static_key(getattr(value, x.name)) for x in dataclasses.fields(value))
    # Any other object counts by identity. Guards watch what is read from it.
    by_value = isinstance(value, Hashable) and not hasattr(value, "__dict__")
    return kind, value if by_value or isinstance(value, MethodType) else id(value)

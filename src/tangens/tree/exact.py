"""Comparing static values by type and bits, so that 1, 1.0 and True differ, as do 0.0 and -0.0."""

import dataclasses
import operator
import struct
from collections.abc import Callable, Hashable
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

_CONTAINERS = tuple, list, set, frozenset, dict


def is_plain_value(value: Any) -> bool:
    """Whether `==` is exact for its type. It is not for floats, since 0.0 == -0.0."""
    return type(value) in (str, int, bool, bytes, type(None))


def exact_key(value: Any) -> tuple[Any, ...]:
    kind = type(value)
    if kind is str:
        return kind, value
    if isinstance(value, _CONTAINERS) and getattr(value, "__dict__", None):
        return kind, id(value)  # A subclass with attributes, which its items do not show.
    if isinstance(value, tuple | list | set | frozenset):
        return kind, *map(exact_key, value)
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, struct.pack("dd", value.real, value.imag)
    if isinstance(value, dict):
        return kind, *map(exact_key, value.items())
    if hasattr(kind, "__dataclass_fields__") and "__eq__" in vars(kind):
        return kind, exact_key(attributes_of(value))
    if kind.__module__ in ("decimal", "datetime") or kind is range:
        return kind, repr(value)  # Equal ones can differ, as 0 and -0 do, or two time zones.
    # Any other object counts by identity. Guards watch what is read from it.
    by_value = isinstance(value, Hashable) and not hasattr(value, "__dict__")
    return kind, value if by_value or isinstance(value, MethodType) else id(value)


def same_as(value: object) -> Callable[[Any], bool]:
    """A function that says whether another object of this value's type has its exact key."""
    if is_plain_value(value):
        return partial(operator.eq, value)
    key = exact_key(value)
    if type(key[-1]) is int and key[-1] == id(value):
        return partial(operator.is_, value)
    return lambda other: exact_key(other) == key


def exact_dict_key(key: object) -> tuple[Any, ...]:
    """What tells a dict's key from others that equal it, as 1, 1.0 and True do one another."""
    if isinstance(key, tuple):
        return type(key), *map(exact_dict_key, key)
    exact = exact_key(key)
    return exact[:1] if type(exact[-1]) is int and exact[-1] == id(key) else exact


def same_key_as(key: object) -> Callable[[Any], bool]:
    """A function that says whether another object of its type can stand for this key of a dict."""
    if is_plain_value(key):
        return partial(operator.eq, key)
    exact = exact_dict_key(key)
    return lambda other: bool(other == key) and exact_dict_key(other) == exact


def attributes_of(instance: Any) -> dict[str, Any]:
    """The fields of a dataclass or a named tuple, and any other attributes that were set."""
    declared = dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()
    fields = {x.name: getattr(instance, x.name) for x in declared if hasattr(instance, x.name)}
    if isinstance(instance, tuple):
        fields = dict(zip(instance._fields, instance))  # type: ignore[attr-defined]
    state = object.__getstate__(instance)
    own, slots = state if isinstance(state, tuple) else (state, None)
    return fields | (slots or {}) | (own or {})


class Exact:
    """A value that equals another only if their exact keys do."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Any) -> None:
        self.value, self._key = value, exact_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Exact) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr(self.value)

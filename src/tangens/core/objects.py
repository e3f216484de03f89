"""Leaves that are objects. No transformation sees the numbers inside one."""

import gc
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import partial
from inspect import isroutine
from numbers import Number
from types import ModuleType
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import is_numeric
from tangens.tree.containers import NotDifferentiated, Structure, leaf_names

_NO_DATA = str, bytes, bool, type, Enum, ModuleType, partial, np.ufunc, np.dtype, NotDifferentiated
_DEPTH = 4
MAKE_A_TREE = "Make its class a dataclass or a tg.TreeClass, or use a dict."


def numbers_inside(leaf: Any) -> Iterator[Any]:
    """The numbers and arrays that an object holds, a few references deep."""
    level = [leaf]
    for _ in range(_DEPTH + 1):
        level = [x for x in level if not (isinstance(x, _NO_DATA) or _is_function(x))]
        is_number = [is_numeric(x) or isinstance(x, Number) for x in level]
        yield from (x for x, flag in zip(level, is_number) if flag)
        level = gc.get_referents(*(x for x, flag in zip(level, is_number) if not flag))


def _is_function(value: Any) -> bool:
    return isroutine(value) or (callable(value) and hasattr(value, "__wrapped__"))


def hides_numbers(leaf: Any) -> bool:
    return not is_numeric(leaf) and any(True for _ in numbers_inside(leaf))


def require_open(name: str, leaves: Sequence[Any], structure: Structure) -> None:
    """Raise if some of a tree's numbers are inside an object, where they would be passed over."""
    for place, leaf in enumerate(leaves):
        if hides_numbers(leaf):
            where, kind = leaf_names(name, structure)[place], type(leaf).__name__
            cause = f"{where} is a {kind}, whose numbers would be passed over"
            raise TypeError(explain(cause, MAKE_A_TREE, "If they are fixed, wrap it in tg.freeze."))


def require_no_rows(name: str, leaf: Any, axis: int, length: int) -> None:
    """Raise if an object that is given an axis holds an array with a row for each step."""
    for array in () if is_numeric(leaf) else numbers_inside(leaf):
        shape = getattr(array, "shape", ())
        if -len(shape) <= axis < len(shape) and shape[axis] == length:
            cause = f"{name} cannot take rows of the arrays in a {type(leaf).__name__}"
            raise TypeError(explain(cause, MAKE_A_TREE, "If all rows share it, close over it."))

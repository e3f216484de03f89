"""Replaces arrays in the variables and containers that hold them, as a debugger would.

An array cannot change its class. So where a plain one must become a traced one, each reference to
it is redirected instead.
"""

import ctypes
import gc
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from operator import is_
from types import (
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from tangens.core.array_likes import by_class
from tangens.core.interpreter import EVALUATION, current
from tangens.core.libraries import library_of

_BUILT_IN = CellType, FunctionType, GeneratorType, MethodType, SimpleNamespace, deque, dict, list
_CONTAINERS = np.ndarray, partial, tuple, *_BUILT_IN
_KEEP_ARRAYS = "astropy", "pandas", "pint", "scipy", "sklearn", "xarray"


class Holder:
    """A base for those of Tangens's own classes whose attributes are searched, as a user's are."""

    __slots__ = ()


def note_iterated(holder: object) -> None:
    """A loop is about to go over the arrays in this holder, to which no variable will lead."""
    if current() is not EVALUATION:
        current().iterated[id(holder)] = holder


@by_class
def _may_hold(kind: type) -> bool:
    is_searched = library_of(kind) in ("", *_KEEP_ARRAYS) or hasattr(kind, "__next__")
    return issubclass(kind, (Holder, *_CONTAINERS)) or (is_searched and not issubclass(kind, type))


def set_variables(frame: FrameType, values: dict[str, Any]) -> None:
    """Assign to the variables of a running function."""
    variables = frame.f_locals
    for name, value in values.items():
        variables[name] = value
    if values and sys.version_info < (3, 13):  # Until then, `f_locals` is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


class Replacement:
    """Passes each array that it finds through `swap`, and stores what that returns in its place."""

    def __init__(self, swap: Callable[[Any], Any]) -> None:
        self._swap = swap
        self._seen: dict[int, tuple[Any, Any]] = {}
        self._pending: list[Any] = []

    def in_own_variables(self, frame: FrameType) -> None:
        """Replace the arrays that a frame holds directly, and not through its closure."""
        variables, shared = frame.f_locals, frame.f_code.co_freevars
        own = [name for name, x in variables.items() if type(x) is np.ndarray]
        self._in_variables(frame, variables, [name for name in own if name not in shared])

    def everywhere(self, roots: Iterable[Any]) -> None:
        """Replace the arrays in these frames and containers, and in all that they lead to."""
        for root in roots:
            self._inside(root) if type(root) is FrameType else self._of(root)
        while self._pending:
            self._inside(self._pending.pop())

    def _of(self, value: Any) -> Any:
        """What takes a value's place. A mutable container stays, and is searched later."""
        kind = type(value)
        if kind is np.ndarray:
            return self._swap(value)
        if not _may_hold(kind):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value
            self._pending += [] if kind is tuple else [value]
            if issubclass(kind, tuple) and _may_any_hold(items := [*tuple.__iter__(value)]):
                new = list(map(self._of, items))
                if not all(map(is_, new, items)):
                    self._seen[id(value)] = value, tuple.__new__(kind, new)
        return self._seen[id(value)][1]

    def _inside(self, holder: Any) -> None:
        kind = type(holder)
        if kind is FrameType:
            self._in_variables(holder, variables := holder.f_locals, list(variables))
        elif kind is GeneratorType:
            self._pending += filter(None, [holder.gi_frame])
        elif kind is CellType:
            with suppress(ValueError):  # It is empty.
                holder.cell_contents = self._of(holder.cell_contents)
        elif kind is FunctionType:
            if library_of(holder) in ("", "tangens"):
                self._of((holder.__closure__, holder.__defaults__))
        elif kind is MethodType:
            self._of((holder.__func__, holder.__self__))
        elif issubclass(kind, partial):
            self._of((holder.func, holder.args, holder.keywords))
        else:
            self._in_items(holder)
            self._in_attributes(holder)
            if not issubclass(kind, _CONTAINERS):  # What C code holds is seen, but stays.
                self._of(tuple(gc.get_referents(holder)))

    def _in_variables(self, frame: FrameType, variables: Any, names: list[str]) -> None:
        changed = {x: new for x in names if (new := self._of(variables[x])) is not variables[x]}
        set_variables(frame, changed)

    def _in_items(self, holder: Any) -> None:
        base: Any = next((x for x in (dict, list, deque) if issubclass(type(holder), x)), None)
        if base is None or not _may_any_hold(dict.values(holder) if base is dict else holder):
            return
        for key, item in list(dict.items(holder) if base is dict else enumerate(holder)):
            if (new := self._of(item)) is not item:
                base.__setitem__(holder, key, new)

    def _in_attributes(self, holder: Any) -> None:
        if type(holder).__dictoffset__:
            self._in_items(object.__getattribute__(holder, "__dict__"))
        for slot in _slots(type(holder)):
            with suppress(AttributeError):  # It is empty, or read-only.
                if (new := self._of(item := slot.__get__(holder))) is not item:
                    slot.__set__(holder, new)


def _may_any_hold(items: Iterable[Any]) -> bool:
    return any(map(_may_hold, set(map(type, items))))


@by_class
def _slots(kind: type) -> list[Any]:
    members = (x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values())
    return [x for x in members if type(x) is MemberDescriptorType]

"""Guards on all that a traced function can reach besides its arguments, so that no cache is stale.

From the function, this follows globals, closure cells, defaults, containers, and the attributes
that any of the code reached has a name for. Each becomes rows of the entry point's table.
"""

import ctypes
import gc
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from tangens.compiler.native.runtime import SLOTS, TUPLE_ITEMS
from tangens.compiler.native.table import (
    ARRAY_DATA,
    ARRAY_STRIDES,
    CELL_CONTENTS,
    LENGTH,
    LIST_ITEMS,
    LOW_HALF,
    Slot,
    Table,
)
from tangens.compiler.reads import Keys, is_library, package_of, reads_of
from tangens.core.tracer import Box, Tracer

_ATOMS = frozenset([int, float, bool, complex, str, bytes, range, type(None), np.ufunc])
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
# Python and Tangens reach these without the user's code naming them.
_IMPLICIT = {"__call__", "__getattr__", "__getitem__", "__iter__", "__len__", "__wrapped__"}
_IMPLICIT |= {"rules", "expand", "jvp", "partials"}
_REFLECTION = {"getattr", "vars", "__dict__", "asdict", "astuple"}
_MISSING = object()


class Guards:
    """The state of everything reachable from some roots, the first of which is a function."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.table = Table()
        self._pending = list(roots)
        self._seen: dict[int, Any] = {}
        self._names = set(_IMPLICIT)
        self._holders: list[tuple[Any, set[str]]] = []
        self._own_packages = {package_of(self._pending[0])} - {"tangens"}
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in _ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    with self.table.scratch():
                        self._visit(value)
            for holder, watched in self._holders:
                self._attributes(holder, watched)
        self._check: Callable[[], Any] | None = None

    def hold(self) -> bool:
        """Whether all still stands as it did."""
        if self._check is None:
            table = Table()
            table.extend(self.table)
            table.call("Py_IncRef", verdict := table.object(True))
            self._check = table.function(0, verdict)
        return self._check() is True

    def _is_users(self, value: Any) -> bool:
        package = package_of(value)
        return package in self._own_packages or not is_library(package)

    def _visit(self, value: Any) -> None:
        if isinstance(value, Box):
            self._attribute(value.root, "value")
        elif isinstance(value, Tracer | np.generic):
            return
        elif isinstance(value, np.ndarray):
            self._array(value)
        elif type(value) in _PARTS:
            self._pending += [getattr(value, part) for part in _PARTS[type(value)]]
        elif isinstance(value, ModuleType):
            if self._is_users(value.__name__):
                self._holders.append((value, set()))
        elif isinstance(value, type):
            if self._is_users(value):
                self._holders.append((value, set()))
                self._pending += value.__bases__
        else:
            self._contents(value)
            self._pending.append(type(value))
            self._holders.append((value, set()))

    def _contents(self, value: Any) -> None:
        table = self.table
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, tuple | frozenset):
            self._pending += value
        elif isinstance(value, list):
            items, held = tuple(value), table.object(value)
            table.expect(held, LENGTH, len(items))
            self._same_memory(
                table.load(held, LIST_ITEMS),
                table.offset(table.object(items), TUPLE_ITEMS),
                8 * len(items),
            )
            self._pending += items
        elif isinstance(value, dict):
            table.expect(table.object(value), LENGTH, len(value))
            for key in value:
                self._item(value, key)
        elif isinstance(value, set | deque | bytearray):
            self._same_summary(lambda: list(value))
        elif hasattr(type(value), "__array__") and not self._is_users(type(value)):
            self._same_summary(lambda: _summary(np.asarray(value)))

    def _function(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        module = function.__globals__.get("__name__", "")
        if not (self._is_users(module) or _uses_tangens(function)):
            # A library's wrapper may hold a user's function, but its own state is its own.
            held = map(_contents_of, cells.values())
            self._pending += [x for x in held if callable(x) or isinstance(x, tuple)]
            return
        reads = reads_of(function.__code__)
        self._names |= reads.names
        for name, keys in reads.globals:
            if name in function.__globals__:
                self._item(function.__globals__, name, keys)
        for name, keys in reads.cells:
            if name in cells and (contents := _contents_of(cells[name])) is not _MISSING:
                with self.table.scratch():
                    self.table.expect_object(
                        self.table.object(cells[name]), CELL_CONTENTS, contents
                    )
                self._follow(contents, keys)
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self._attribute(function, name)

    def _follow(self, value: Any, keys: Keys) -> None:
        """Of a dict that the code indexes by a constant, only that item matters."""
        if keys and type(value) is dict:
            self._item(value, keys[0], keys[1:])
        else:
            self._pending.append(value)

    def _item(self, mapping: dict[Any, Any], key: Any, keys: Keys = ()) -> None:
        table, value = self.table, dict.get(mapping, key, _MISSING)
        with table.scratch():
            found = table.call("PyDict_GetItem", table.object(mapping), table.object(key))
            if value is _MISSING:
                table.expect_slot(found, 0)
            else:
                table.expect_object(SLOTS, 8 * found, value)
                self._follow(value, keys)

    def _attribute(self, holder: Any, name: str) -> None:
        """For an attribute that is no entry of a dict."""
        table, value = self.table, getattr(holder, name)
        with table.scratch():
            found = table.call("PyObject_GetAttr", table.object(holder), table.object(name))
            table.call("Py_DecRef", found)
            table.expect_object(SLOTS, 8 * found, value)
        self._pending.append(value)

    def _attributes(self, holder: Any, watched: set[str]) -> None:
        own = _namespace(holder)
        classes = (
            []
            if isinstance(holder, type | ModuleType)
            else filter(self._is_users, type(holder).__mro__)
        )
        inherited = {name: x for cls in classes for name, x in vars(cls).items()}
        names = {*own, *inherited} - watched
        if isinstance(holder, ModuleType) or self._names.isdisjoint(_REFLECTION):
            names = {x for x in names if x in self._names or _is_operator(x, own.get(x))}
        watched |= names
        for name in names:
            if not isinstance(inherited.get(name), MemberDescriptorType):
                self._item(own, name)  # Also where it is absent, as it could hide the class's.
            elif hasattr(holder, name):
                self._attribute(holder, name)

    def _array(self, array: Any) -> None:
        table, held = self.table, self.table.object(array)
        table.expect_array(held, array.shape, array.dtype, packed=False)
        table.expect_numbers(table.load(held, ARRAY_STRIDES), array.strides)
        table.expect(held, ARRAY_DATA, array.ctypes.data)
        low, high = np.lib.array_utils.byte_bounds(array)
        if high - low > 4 * array.nbytes:  # Say, a column: its neighbours are none of our business.
            self._same_summary(array.tobytes)
        elif array.size:
            snapshot = np.empty(high - low, np.uint8)
            ctypes.memmove(snapshot.ctypes.data, low, high - low)
            self._same_memory(table.number(low), table.data(snapshot), high - low)

    def _same_memory(self, a: Slot, b: Slot, size: int) -> None:
        self.table.expect_slot(
            self.table.call("memcmp", a, b, self.table.number(size)), 0, LOW_HALF
        )

    def _same_summary(self, summarize: Callable[[], Any]) -> None:
        """For what only Python can look into."""
        table, before = self.table, summarize()
        verdict = table.call("PyObject_CallNoArgs", table.object(lambda: summarize() == before))
        table.call("Py_DecRef", verdict)
        table.expect_object(SLOTS, 8 * verdict, True)

    @property
    def arrays(self) -> list[Any]:
        return [value for value in self._seen.values() if isinstance(value, np.ndarray)]


def _namespace(holder: Any) -> dict[str, Any]:
    """The dict itself behind an object's attributes. A class shows only a proxy of it."""
    namespace = getattr(holder, "__dict__", None)
    if isinstance(holder, type):
        (namespace,) = gc.get_referents(namespace)
    return namespace if isinstance(namespace, dict) else {}


def _is_operator(name: str, value: Any) -> bool:
    return isinstance(value, FunctionType) and name.startswith("__") and name != "__init__"


def _uses_tangens(function: FunctionType) -> bool:
    """An installed package that imports Tangens is a user's code too."""
    if package_of(function.__globals__.get("__name__", "")) == "tangens":
        return False
    used = (function.__globals__.get(name) for name in function.__code__.co_names)
    return any(
        package_of(x.__name__ if isinstance(x, ModuleType) else x) == "tangens"
        for x in used
        if isinstance(x, ModuleType | FunctionType)
    )


def _contents_of(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _MISSING


def _summary(array: Any) -> Any:
    return array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()

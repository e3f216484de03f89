"""Finds all that a function can reach besides its arguments.

From the function, this follows globals, imports, closure cells, defaults, containers, and the
attributes that any of the code reached has a name for. It may find more than is really read.
"""

import gc
import sys
from array import array
from collections import OrderedDict, deque
from collections.abc import Callable, Container, Iterable, MappingView
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, partial, partialmethod
from importlib.util import resolve_name
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple
from weakref import ReferenceType

import numpy as np

from tangens.core.reads import Keys, is_library, package_of, reads_of
from tangens.core.tracer import Box, Tracer
from tangens.tree.containers import is_plain_record, is_registered
from tangens.tree.frozen import Frozen

MISSING = object()
_ATOMS = frozenset([int, float, bool, complex, str, bytes, range, type(None)])
_ATOMS |= {np.ufunc, type(np.sum)}
_WITHOUT_ATTRIBUTES = frozenset([tuple, list, dict, set, np.ndarray])
_PARTS: dict[type, tuple[str, ...]] = {
    BuiltinMethodType: ("__self__",),
    Frozen: ("__wrapped__",),
    MethodType: ("__func__", "__self__"),
    partialmethod: ("func", "args", "keywords"),
    np.void: ("base",),
    partial: ("func", "args", "keywords"),
    property: ("fget",),
    cached_property: ("func",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
}
# Python and Tangens reach these without the user's code naming them.
_IMPLICIT = {"__wrapped__", "rules", "expand", "jvp", "partials", "registry", "dispatcher"}
_REFLECTION = {"getattr", "hasattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
_READS_ANY_GLOBAL = {"globals", "eval", "exec"}
_IDENTITY = "__class__"
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")


class Item(NamedTuple):
    """An entry of a dict, which may be `MISSING`."""

    mapping: dict[Any, Any]
    key: Any
    value: Any


class Attribute(NamedTuple):
    """An attribute that is no entry of a dict, and may be `MISSING`."""

    holder: Any
    name: str
    value: Any


class Cell(NamedTuple):
    cell: CellType
    name: str
    value: Any


class Contents(NamedTuple):
    """The elements of a list or an array, or the items of a dict in their order."""

    container: Any


class Summary(NamedTuple):
    """What only Python can look into."""

    container: Any
    summarize: Callable[[], Any]


class Definition(NamedTuple):
    """A function's code and defaults, which a reloader replaces."""

    function: FunctionType


Fact = Item | Attribute | Cell | Contents | Summary | Definition


class Reach:
    """The objects reachable from some roots, the first a function, and the facts that link them."""

    def __init__(self, roots: Iterable[Any], flattened: Container[type] = ()) -> None:
        """All attributes count of an instance whose class is among those `flattened`."""
        self._flattened = flattened
        self.facts: list[Fact] = []
        self.names = set(_IMPLICIT)
        self._pending = list(roots)
        self._seen: dict[int, Any] = {}
        self._holders: dict[int, tuple[Any, set[str]]] = {}
        self._reflected: set[int] = set()
        self._own_packages = {package_of(self._pending[0])} - {"tangens", "numpy", "scipy"}
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in _ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            for holder, watched in self._holders.values():
                self._attributes(holder, watched)

    def instances(self, kind: Any) -> list[Any]:
        return [value for value in self._seen.values() if isinstance(value, kind)]

    def _is_users(self, value: Any) -> bool:
        package = package_of(value)
        return package in self._own_packages or not is_library(package)

    def _hold(self, *holders: Any) -> None:
        for holder in holders:
            self._holders.setdefault(id(holder), (holder, set()))

    def _visit(self, value: Any) -> None:
        if isinstance(value, Box):
            self._attribute(value.root, "value")
        elif type(value) in _PARTS:
            self._pending += [getattr(value, part) for part in _PARTS[type(value)]]
        elif isinstance(value, Tracer | np.generic) or _is_tangens_function(value):
            return
        elif isinstance(value, partial) and not hasattr(value, "__wrapped__"):
            self._pending += [getattr(value, part) for part in _PARTS[partial]]
            self._hold(value, *filter(self._is_users, type(value).__mro__))
        elif isinstance(value, ModuleType):
            if package_of(value.__name__) != "tangens":
                self._hold(value)
        elif isinstance(value, type):  # The code names it, so it may make an instance.
            for cls in filter(self._is_users, value.__mro__):
                self._hold(cls)
                self._pending += map(vars(cls).get, _CONSTRUCTORS)
            self._pending += [
                x.default_factory for x in getattr(value, "__dataclass_fields__", {}).values()
            ]
        else:
            self._contents(value)
            if type(value) not in _WITHOUT_ATTRIBUTES:
                self._hold(value, *filter(self._is_users, type(value).__mro__))

    def _contents(self, value: Any) -> None:
        if isinstance(value, FunctionType):
            self._function(value)
        if isinstance(value, np.ndarray | list | dict):
            self.facts.append(Contents(value))
        if isinstance(value, dict):
            self._pending += [*dict.keys(value), *dict.values(value)]
        if isinstance(value, set | deque | OrderedDict):
            self._identities(value, lambda: value)
        if isinstance(value, tuple | list | set | frozenset | deque):
            self._pending += value
        elif isinstance(value, np.ndarray):
            self._pending += value.flat if value.dtype == object else ()
        elif isinstance(value, MappingProxyType | MappingView):
            self._pending += gc.get_referents(value)
        elif isinstance(value, bytearray | array | memoryview):
            self.facts.append(Summary(value, lambda: bytes(value)))
        elif isinstance(value, ContextVar):
            self._identities(value, lambda: [value.get(MISSING)])
        elif isinstance(value, ReferenceType):
            self._identities(value, lambda: [value()])
        elif hasattr(type(value), "__array__") and not self._is_users(type(value)):
            self.facts.append(Summary(value, lambda: _elements(np.asarray(value))))

    def _identities(self, container: Any, parts: Callable[[], Iterable[Any]]) -> None:
        kept = list(parts())  # Or another object could take the address of one.
        self.facts.append(Summary(container, partial(_ids, parts, kept)))
        self._pending += kept

    def _function(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        if not (
            self._is_users(function.__globals__.get("__name__", "")) or _uses_tangens(function)
        ):
            # A library's wrapper may hold a user's function, but its own state is its own.
            held = map(_contents_of, cells.values())
            self._pending += [x for x in held if callable(x) or isinstance(x, tuple)]
            return
        reads = reads_of(function.__code__)
        self.names |= reads.names
        first = len(self._pending)
        self._pending += [_imported(function, name) for name in reads.imports]
        for name, keys in reads.globals:  # One that is missing may come to hide a built-in.
            self._item(function.__globals__, name, keys)
            if name in _READS_ANY_GLOBAL:
                for other in list(function.__globals__):
                    if not other.startswith("__"):
                        self._item(function.__globals__, other)
        for name, keys in reads.cells:
            if name in cells and (contents := _contents_of(cells[name])) is not MISSING:
                self.facts.append(Cell(cells[name], name, contents))
                self._follow(contents, keys)
        if not reads.names.isdisjoint(_REFLECTION):
            self._reflected.update(map(id, self._pending[first:]))
        self.facts.append(Definition(function))
        self._pending += [function.__defaults__, function.__kwdefaults__]

    def _follow(self, value: Any, keys: Keys) -> None:
        """Of a dict that the code indexes by a constant, only that item matters."""
        if keys and type(value) is dict:
            self._item(value, keys[0], keys[1:])
        else:
            self._pending.append(value)

    def _item(self, mapping: dict[Any, Any], key: Any, keys: Keys = ()) -> None:
        value = dict.get(mapping, key, MISSING)
        self.facts.append(Item(mapping, key, value))
        if value is not MISSING:
            self._follow(value, keys)

    def _attribute(self, holder: Any, name: str) -> None:
        self.facts.append(Attribute(holder, name, value := getattr(holder, name, MISSING)))
        if value is not MISSING:
            self._pending.append(value)

    def _settings(self, module: ModuleType, watched: set[str]) -> None:
        """Of a library, the data that the user's code names counts, such as `os.environ`."""
        own = vars(module)
        for name in (self.names - watched) & own.keys():
            watched.add(name)
            if isinstance(own[name], ModuleType):
                self._pending.append(own[name])
            elif not callable(own[name]) and own[name] is not sys.modules:
                self._item(own, name)

    def _attributes(self, holder: Any, watched: set[str]) -> None:
        """Names that it inherits count too, as setting one would hide the class's."""
        if isinstance(holder, ModuleType) and not self._is_users(holder.__name__):
            self._settings(holder, watched)
            return
        own, is_class = _namespace(holder), isinstance(holder, type)
        if not own and type(holder) is FunctionType:
            return
        is_shared = is_class or isinstance(holder, ModuleType)
        classes = filter(self._is_users, (holder if is_class else type(holder)).__mro__)
        inherited = {name: x for cls in classes for name, x in vars(cls).items()}
        names = {*own, *inherited} - watched
        if not self._is_read_whole(holder):
            names = {x for x in names if x in self.names or _is_operator(x, own.get(x))}
        elif is_shared:
            names = {x for x in names if not x.startswith("__") or _is_operator(x, own.get(x))}
        elif "__dict__" not in watched and hasattr(holder, "__dict__"):
            watched.add("__dict__")
            self._pending.append(own)
        if (names or watched) and _IDENTITY not in watched and not is_shared:
            watched.add(_IDENTITY)
            self._identity(holder)
        watched |= names
        for name in names:
            if not is_class and isinstance(inherited.get(name), MemberDescriptorType):
                self._attribute(holder, name)
            elif "__dict__" not in watched or is_shared:
                self._item(own, name)

    def _identity(self, holder: Any) -> None:
        """An object can be given another class or dict. A `threading.local` has one a thread."""
        if not isinstance(holder, FunctionType | partial):
            self.facts.append(Attribute(holder, "__class__", holder.__class__))
            if isinstance(own := getattr(holder, "__dict__", None), dict):
                self.facts.append(Attribute(holder, "__dict__", own))

    def _is_read_whole(self, holder: Any) -> bool:
        """Whether code may read its attributes under names that were not seen."""
        kind = type(holder)
        if kind in self._flattened or (is_registered(kind) and is_plain_record(kind)):
            return True
        if isinstance(holder, ModuleType):
            return id(holder) in self._reflected
        if isinstance(holder, FunctionType) or package_of(kind) == "tangens":
            return False
        if isinstance(holder, np.ndarray):  # A subclass, such as a masked array.
            return hasattr(holder, "__dict__")
        if is_registered(kind) or not self.names.isdisjoint(_REFLECTION):
            return True
        # A library's container or function object, such as a sparse matrix or a spline.
        computes = any(hasattr(kind, x) for x in ("__getitem__", "__matmul__")) or callable(holder)
        is_data = isinstance(holder, type) or hasattr(kind, "__array__")
        return computes and not is_data and not self._is_users(kind)


def _namespace(holder: Any) -> dict[str, Any]:
    """The dict itself behind an object's attributes. A class shows only a proxy of it."""
    namespace = getattr(holder, "__dict__", None)
    if isinstance(holder, type):
        (namespace,) = gc.get_referents(namespace)
    return namespace if isinstance(namespace, dict) else {}


def _is_operator(name: str, value: Any) -> bool:
    return isinstance(value, FunctionType) and name.startswith("__") and name not in _CONSTRUCTORS


def _is_tangens_function(value: Any) -> bool:
    """Whether this is one that Tangens exports, which holds nothing of a user's."""
    if not (isinstance(value, FunctionType) and package_of(value) == "tangens"):
        return False
    return getattr(sys.modules.get(value.__module__), value.__name__, None) is value


def _uses_tangens(function: FunctionType) -> bool:
    """An installed package that imports Tangens is a user's code too."""
    if package_of(function.__globals__.get("__name__", "")) == "tangens":
        return False
    used = map(function.__globals__.get, function.__code__.co_names)
    names = (
        x.__name__ if isinstance(x, ModuleType) else x
        for x in used
        if isinstance(x, ModuleType | FunctionType)
    )
    return "tangens" in map(package_of, names)


def _ids(parts: Callable[[], Iterable[Any]], _kept: list[Any]) -> list[int]:
    return list(map(id, parts()))


def _imported(function: FunctionType, name: str) -> ModuleType | None:
    with suppress(ImportError):
        return sys.modules.get(resolve_name(name, function.__globals__.get("__package__")))
    return None


def _contents_of(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return MISSING


def _elements(values: Any) -> Any:
    return values.shape, list(
        map(repr, values.flat)
    ) if values.dtype.hasobject else values.tobytes()

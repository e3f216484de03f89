"""Notes all that code could read, where it cannot be watched as it runs.

That is library code, C code, a function without source, and the user's code that one of those calls
back, such as an operator. What it is handed is noted whole, with all that this holds. A user's
function among that adds its variables, and the attributes and methods that it has a name for. This
may note more than is read, which at worst costs a needless trace.

Following names through a large library that Tangens does not know would take in all of it. So of a
package from an index that makes no use of Tangens, only the nearest code and state are followed.
"""

import io
import sys
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from functools import partial
from threading import local
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any
from weakref import ProxyTypes

import numpy as np

from tangens.core.array_likes import is_sparse, is_table
from tangens.core.libraries import is_immutable_class, library_of
from tangens.core.tracer import Box, Tracer
from tangens.recording import facts, libraries
from tangens.recording.draws import Draws, is_generator
from tangens.recording.exact_types import tests_exact_types, watch_type_tests
from tangens.recording.facts import ATOMS, EVERYWHERE, MISSING, Question
from tangens.recording.libraries import Access, words
from tangens.recording.names import APPEND, Path, imports_of, uses_of
from tangens.recording.record import Record, wrapped_by

_CONSTRUCTORS = words("__init__ __new__ __post_init__")
_CALL = words("__call__")
_NOT_OPERATORS = _CONSTRUCTORS | words("__call__ __format__ __repr__ __str__")
_MOST_OF_A_PACKAGE = 128
_LEAVES = ATOMS | {CodeType, object, type(np.sum)}


class Unwatched:
    """Follows objects for one record, and remembers what it has been through."""

    def __init__(self, record: Record, draws: Draws, postponed: dict[int, Any]) -> None:
        self._record, self._draws, self._postponed = record, draws, postponed
        self.names: set[str] = set()
        """The attributes that the code which was reached has a name for."""
        self._reflects = False
        """Whether that code can also reach attributes by other names."""
        self._holders: dict[int, tuple[Any, set[str], str]] = {}
        """The objects of which only named attributes count, with those that are noted already."""
        self._pending = deque[tuple[Any, Access, bool, str]]()
        self._followed = Counter[str]()
        """How many objects have been reached by way of each installed package's code."""
        self._package = ""
        self._given: set[int] = set()
        self._done: set[tuple[Any, ...]] = set()
        self._importers: list[FunctionType] = []
        self._is_in_code = self._may_write = False
        self._skipped: list[Any] | None = None
        self.tracers: list[Tracer] = []

    def follow(self, values: Iterable[Any], access: Access, may_write: bool = False) -> None:
        """Note all that can be read from these values, and with `may_write` also written."""
        self._may_write, self._is_in_code, self._package = may_write, False, ""
        self._push(values, access)
        self._given = {id(value) for value, *_ in self._pending}
        seen: dict[tuple[Any, ...], Any] = {}
        while self._pending:
            known = len(self.names), self._reflects
            while self._pending:
                value, access, is_internal, self._package = self._pending.popleft()
                depth = len(self._record.of(value))
                key = id(value), access, is_internal, depth, self._may_write
                if key not in seen and key not in self._done:
                    seen[key] = value
                    # Any other object may yet change, and an iterator may yet be advanced.
                    if depth and self._skipped is None and not hasattr(type(value), "__next__"):
                        self._done.add(key)
                    self.admit(value, access, is_internal, bool(depth))
                    self._visit(value, access, is_internal, bool(depth))
            if known != (len(self.names), self._reflects):
                for holder, noted, package in list(self._holders.values()):
                    self._package = package
                    self._named(holder, noted)

    def admit(self, value: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        """An object has been reached, and is about to be followed. A subclass may raise."""

    def follow_outline(self, value: Any) -> list[Any]:
        """Note all but the elements of an object's large arrays, and return those arrays."""
        self._skipped = skipped = list[Any]()
        try:
            self.follow([value], Access.PROTOCOLS)
        finally:
            self._skipped = None
        return skipped

    def follow_libraries_again(self) -> None:
        """Note the libraries' objects anew, which have changed themselves."""
        self._record.forget_internal()
        self._done.clear()
        self._pending += [(x, access, True, "") for x, access in self._record.library_objects]
        self.follow_outline(None)

    def follow_the_rest(self, entered: Iterable[int]) -> None:
        """Follow what was left for later: functions that were never converted, and imports."""
        never = [self._postponed[x] for x in self._postponed.keys() - entered]
        modules = [x for function in self._importers for x in imports_of(function)]
        self.follow([*never, *modules], Access.PROTOCOLS)

    def _push(self, values: Iterable[Any], access: Access, is_internal: bool = False) -> None:
        self._pending += [
            (x, access, is_internal, self._package) for x in values if type(x) not in _LEAVES
        ]

    def _visit(self, value: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        kind = type(value)
        if issubclass(kind, FunctionType | ModuleType | type):
            self._package = libraries.installed_package_of(value)
        if self._package and id(value) not in self._given:
            self._followed[self._package] += 1
            if self._followed[self._package] > _MOST_OF_A_PACKAGE:
                return
        if issubclass(kind, Tracer):
            self._tracer(value, is_outside)
        elif kind is FunctionType:
            self._function(value, access, is_outside)
        elif issubclass(kind, ModuleType):
            self._module(value, access)
        elif issubclass(kind, type):
            self._may_call(value, access)
            self._class(value, access, _CONSTRUCTORS)
            self._record.meet_beside(value, kind)
            self._class(kind, access, _CALL)
        elif value is sys.modules or (kind is np.ufunc and "vectorized" not in value.__name__):
            return
        elif access is Access.TANGENS and kind in (MethodType, partial):
            self._postponed[id(value)] = value
        elif wrapped := wrapped_by(value):
            self._may_call(value, access)
            self._push(wrapped, access, is_internal)
            if kind is partial:
                self._record.note(facts.parts, value)
        elif is_generator(value):
            self._record.note(facts.state, value)
        elif hasattr(kind, "__next__") and is_immutable_class(kind) and kind not in ProxyTypes:
            self._iterator(value, access, is_internal, is_outside)
        else:
            self._instance(value, access, is_internal, is_outside)

    def _tracer(self, tracer: Tracer, is_outside: bool) -> None:
        if not is_outside:
            return
        self.tracers.append(tracer)
        if isinstance(tracer, Box):
            self._record.meet_beside(tracer, tracer.root)
            self._record.note(facts.slot, tracer.root, "value")

    def _iterator(self, iterator: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        """No fact shows how far one has got, so one that the code can reach counts as advanced.

        That leaves out a library's own counters. A converted generator shows the hooks its items.
        """
        if not is_outside and not hasattr(iterator, "gi_frame"):
            self._push(facts.parts(iterator, None), access)
        elif not isinstance(iterator, io.IOBase):
            is_users = not (self._package or is_internal or access is Access.TANGENS)
            if is_users or id(iterator) in self._given:
                self._record.note_unseen(iterator)

    def _may_call(self, function: Any, access: Access) -> None:
        """Code that was reached may call this, and hand it any other object that was reached."""
        package = libraries.package_of(function) if access is Access.PROTOCOLS else ""
        if package not in ("", "scipy", *libraries.INERT) and callable(function):
            is_wrapper = type(function) in (MethodType, partial, staticmethod)
            is_reflective = libraries.access_of(function, package) is Access.ANYTHING
            self._reflects |= is_reflective and not is_wrapper

    def _function(self, function: FunctionType, access: Access, is_outside: bool) -> None:
        if library := library_of(function):
            self._may_call(function, access)
            self._draws.note_library(library, self._is_in_code)
            held = libraries.held_by(function) if is_outside or library != "tangens" else []
            for value in held:
                self._record.meet_beside(function, value)
            self._push(held, access, is_internal=True)
        elif access is Access.TANGENS:
            self._postponed[id(function)] = function
        else:
            self._code(function)
            if access is Access.ANYTHING:
                self._push([self._record.note(facts.namespace, function)], access)
            self._hold(function)

    def _code(self, function: FunctionType) -> None:
        uses = uses_of(function.__code__)
        self._is_in_code, self._may_write = True, self._draws.is_running
        self._record.note_variables(function)
        self._record.has_stores |= uses.assigns
        self._record.has_unknown_store |= not uses.attributes.isdisjoint(libraries.UPDATES)
        self.names |= uses.attributes
        reflects = not uses.attributes.isdisjoint(libraries.REFLECTIVE)
        self._reflects |= reflects
        self._draws.note_names(uses.attributes)
        if "type" in uses.attributes and tests_exact_types(function):
            watch_type_tests()
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for name, path in uses.globals:
            self._along(function.__globals__.get(name), path, reflects)
            if name in libraries.READS_ANY_GLOBAL:
                self._all_globals(function.__globals__)
        for name, path in uses.cells:
            self._along(
                facts.variable(cells[name], name) if name in cells else None, path, reflects
            )
        for name in uses.queried:
            found = self._record.note(facts.entry, function.__globals__, name)
            self._push([found], Access.ANYTHING)
        self._importers += [function] if uses.imports else []
        defaults = function.__defaults__, function.__kwdefaults__
        self._push([*defaults, *imports_of(function)], Access.PROTOCOLS)

    def _along(self, value: Any, path: Path, reflects: bool) -> None:
        """Of a dict that the code indexes by a constant, only that item matters."""
        if path and path != APPEND and type(value) is dict:
            self._along(self._record.note(facts.entry, value, path[0]), path[1:], reflects)
        elif not (path == APPEND and self._record.note_append(value)):
            self._given.add(id(value) if hasattr(type(value), "__next__") else 0)
            is_open = reflects and type(value) is ModuleType
            self._push([value], Access.ANYTHING if is_open else Access.PROTOCOLS)

    def _all_globals(self, namespace: dict[str, Any]) -> None:
        names = [name for name in list(namespace) if not name.startswith("__")]
        self._push([self._record.note(facts.entry, namespace, x) for x in names], Access.PROTOCOLS)

    def _module(self, module: ModuleType, access: Access) -> None:
        library = library_of(module)
        self._draws.note_library(library, self._is_in_code)
        is_open = not self._package or id(module) in self._given
        if not library and access is Access.ANYTHING and is_open:
            self._all_globals(self._record.note_module(module))
        if library != "tangens":
            self._record.note_module(module)
            self._hold(module)

    def _class(self, cls: type, access: Access, also: frozenset[str]) -> None:
        """Follow the methods that can be called without being named, and `also` these."""
        if (key := (cls, access, also, len(self._record.of(cls)))) in self._done:
            return
        self._done.add(key)
        names = set(_users_attributes(cls))
        if names and access is not Access.ANYTHING and not libraries.is_driven_by_library(cls):
            fields = {x for x in names if _is_our_descriptor(facts.inherited(cls, x))}
            names &= ({x for x in names if x.startswith("__")} - _NOT_OPERATORS) | also | fields
            self._hold(cls)
        for name in names:
            value = facts.inherited(cls, name)
            if not name.startswith("__") or type(value) is FunctionType or wrapped_by(value):
                self._record.note_inherited(cls, name)
                is_call = access is Access.TANGENS and name == "__call__"
                self._push([value], access if is_call else Access.PROTOCOLS)

    def _instance(self, value: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        kind, library = type(value), library_of(value)
        if "cython_function" in kind.__name__:
            return
        if libraries.is_inert(kind, library):
            return
        if not is_immutable_class(kind):
            if library == "tangens" and not libraries.is_tree(kind):
                self._tangens_object(value, access, is_outside)
                return
            if library and not is_outside and (is_sparse(kind) or not libraries.is_tree(kind)):
                return  # Whatever it holds from outside was noted when the library was given it.
            self._record.note(facts.class_of, value)
            self._class(kind, access, _CALL)
        self._may_call(value, access)
        self._draws.note_library(library, self._is_in_code)
        if issubclass(kind, Enum):
            self._push([self._record.note(facts.slot, value, "_value_")], access)
        elif access is not Access.ANYTHING and not library and libraries.is_plain(kind):
            self._hold(value)
        elif not is_internal and libraries.has_library_state(kind):
            for record in self._record.of(value):
                record.library_objects.append((value, access))
            self._contents(value, access, is_internal=True)
            if self._is_in_code and self._record.has_stores and self._record.of(value):
                self._assignable(value)
        else:
            self._contents(value, access, is_internal)

    def _assignable(self, value: Any) -> None:
        """What the user's code may assign in a library's object is not the library's own."""
        self._hold(value)
        for name in self.names & {"columns", "index"} if is_table(value) else ():
            if hasattr(type(value), name):
                self._record.note(facts.replay, value, Question(getattr, name))

    def _contents(self, value: Any, access: Access, is_internal: bool) -> None:
        kind, note = type(value), partial(self._record.note, is_internal=is_internal)
        found: list[Any] = []
        if issubclass(kind, local):
            found += [note(facts.replay, value, Question(vars))]
        elif kind.__dictoffset__:
            with suppress(AttributeError):
                found += [note(facts.namespace, value)]
        if issubclass(kind, np.ndarray | np.void):
            found += self._array(value)
        elif question := libraries.question_for(kind):
            with suppress(Exception):  # Such an array may refuse, as one on a GPU does.
                found += [self._record.note(facts.replay, value, question)]
        elif not issubclass(kind, local | FunctionType):
            parts = self._record.note_parts(value, is_internal)
            if not self._lead_nowhere(parts):
                found += libraries.without_caches(value, parts) if is_internal else parts
        if issubclass(kind, dict) and kind is not dict:
            found += [note(facts.slot, value, "default_factory")]
        self._push((x for x in found if x is not kind), access, is_internal)

    def _lead_nowhere(self, parts: list[Any]) -> bool:
        """Whether these are all atoms or the trace's own tracers. A long list often is."""
        kinds = {*map(type, parts)} - ATOMS
        are_tracers = all(issubclass(kind, Tracer) for kind in kinds)
        return not kinds or (are_tracers and self._record.met.isdisjoint(map(id, parts)))

    def _array(self, array: Any) -> list[Any]:
        """Note its elements, and return the objects that it holds."""
        if type(array) is np.void:
            objects = [array.base]
        elif self._skipped is not None and array.nbytes > facts.SMALL_ARRAY:
            self._record.note(facts.header, array)
            self._skipped.append(array)
            return []
        else:
            self._record.note_elements(array, EVERYWHERE, self._may_write)
            items = np.asarray(array).ravel() if array.dtype == object else ()
            objects = [] if ATOMS.issuperset(map(type, items)) else list(items)
        for item in objects:
            self._record.meet_beside(array, item)
        return objects

    def _tangens_object(self, value: Any, access: Access, is_outside: bool) -> None:
        """A primitive, a field or a customized function calls the user's, even after the trace."""
        own = getattr(value, "__dict__", {})
        wrapped = own.get("__wrapped__")
        if issubclass(type(value), partial | tuple):
            self._contents(value, access, is_internal=False)
        elif is_outside and not (hasattr(type(value), "is_builtin") and value.is_builtin):
            for name in [x for x in own if _holds_code(own[x]) and own[x] is not wrapped]:
                self._record.note(facts.namespace, value)
                self._push([self._record.note(facts.entry, own, name)], Access.PROTOCOLS)
            self._record.meet_beside(value, wrapped)
            self._push([wrapped], access)
            self._hold(value)

    def _hold(self, holder: Any) -> None:
        if id(holder) not in self._holders or not self._record.of(holder):
            self._holders[id(holder)] = holder, set(), self._package
        self._named(*self._holders[id(holder)][:2])

    def _named(self, holder: Any, noted: set[str]) -> None:
        """Names that an object inherits count too, as setting one would hide the class's."""
        record, kind = self._record, type(holder)
        is_class, is_module = issubclass(kind, type), issubclass(kind, ModuleType)
        own = {} if is_class or not kind.__dictoffset__ else facts.namespace(holder, None)
        is_library = bool(library_of(holder)) and not is_class
        if self._followed[self._package] > _MOST_OF_A_PACKAGE:
            return
        if not self._reflects or is_library or (self._package and (is_class or is_module)):
            names = {x for x in self.names if x in own}
            names |= self.names.intersection(_users_attributes(holder if is_class else kind))
        elif is_class or is_module:
            data = (x for x in own if not (callable(own[x]) or type(own[x]) is ModuleType))
            every = _users_attributes(holder) if is_class else data
            names = {x for x in every if x in self.names or not x.startswith("__")}
            names |= self.names if is_module else set()
        else:
            names = set()
            if "__dict__" not in noted:
                self._contents(holder, Access.PROTOCOLS, is_internal=False)
            noted.add("__dict__")
        for name in names - noted:
            if is_class:
                found = record.note_inherited(holder, name)
            elif type(facts.inherited(kind, name)) is MemberDescriptorType:
                found = record.note(facts.slot, holder, name)
            elif kind.__dictoffset__:
                found = record.note(facts.entry, record.note(facts.namespace, holder), name)
            else:
                found = MISSING
            self._push([found], Access.PROTOCOLS, is_library)
        noted |= names


def _holds_code(value: Any) -> bool:
    return any(map(callable, value if type(value) in (tuple, list) else [value]))


def _is_our_descriptor(value: Any) -> bool:
    return hasattr(type(value), "__set__") and library_of(value) == "tangens"


def _users_attributes(cls: type) -> list[str]:
    return [name for base in cls.__mro__ if not library_of(base) for name in vars(base)]

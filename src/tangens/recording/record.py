"""The record of what one trace read from outside itself.

An object is *outside* if it was there before the trace began. The function and its static arguments
are, imported modules are, and so is whatever is read from one that is. Only reads from those are
noted, each with the value that it gave the first time. A write is noted as a read just before it,
so the facts that no longer hold at the end are the trace's side effects.
"""

from __future__ import annotations

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from tangens.core.libraries import is_immutable_class, library_of
from tangens.core.tracer import Box, Tracer
from tangens.recording import facts
from tangens.recording.facts import ATOMS, MISSING, Fact, Read
from tangens.recording.libraries import Access
from tangens.recording.names import globals_of
from tangens.tree.containers import flatten_open
from tangens.tree.exact import attributes_of
from tangens.tree.frozen import Frozen

Place = tuple[Read, int, Any]

_OF_CONTAINERS = facts.entry, facts.element, facts.length
_WRAPPED: dict[type, tuple[str, ...]] = {
    BuiltinMethodType: ("__self__",),
    Frozen: ("__wrapped__",),
    MethodType: ("__func__", "__self__"),
    MethodWrapperType: ("__self__",),
    cached_property: ("func",),
    classmethod: ("__func__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
}


def wrapped_by(value: Any) -> list[Any]:
    """What a method, a transformed function or another such wrapper holds for life."""
    if names := _WRAPPED.get(type(value)):
        return [getattr(value, name) for name in names]
    if issubclass(type(value), partial) and is_transformed(value):
        options = value._made_by[2] if hasattr(value, "_made_by") else ()
        return [value.__wrapped__, *(x for _, x in options if callable(x))]
    return []


def is_transformed(function: partial[Any]) -> bool:
    return "__wrapped__" in vars(function) and library_of(function) == "tangens"


class Record:
    """A loop's body inside a compiled function has a record of its own, within the function's."""

    def __init__(self, outer: Record | None, is_guarded: bool) -> None:
        self._outer: list[Record] = [*outer._outer, outer] if outer else []
        self.is_guarded = is_guarded
        """Whether its facts will be checked at later calls, and not only at the end."""
        self.facts: dict[Place, Fact] = {}
        self.changed: list[Fact] = []
        """After the trace, the facts that it has made untrue."""
        self.unseen: list[str] = []
        """What else it may have changed, which no fact would show, such as an iterator."""
        self.names: dict[int, str] = {}
        """What the user calls each object. This and the other tables go by address."""
        self.met: set[int] = outer.met if outer else set()
        """What has been outside of any record in this nest. A quick first test."""
        self.reads = Counter[int]()
        """How often a part of each array, or a result of each cached function, was read."""
        self.has_stores = False
        """Whether it may have assigned to an attribute or an item that is outside."""
        self.repeats: set[int] = set()
        """The logs that a body inside it has appended to, once instead of at every run."""
        self.has_unknown_store = False
        """Whether something outside was assigned to, at a place that `overwritten` lacks."""
        self.overwritten: set[Place] = set()
        """The places that were written before they were read."""
        self.library_objects: list[tuple[Any, Access]] = []
        """Those outside that have state of their own, whether it or a body inside used them."""
        self._outside: dict[int, Any] = {}
        self._looked_up: set[Place] = set()
        """The places that were read, but need no fact, since their whole container has one."""
        self._internal: set[Place] = set()
        """The facts about a library's own state, which the library may change."""
        self._variables: set[int] = outer._variables if outer else set()
        """What a global or a closure's variable holds directly."""
        self._logs: dict[int, tuple[list[Any], int]] = {}
        """Each list that it has appended to without reading it, with the length that it had."""

    def of(self, value: object) -> Sequence[Record]:
        """The records that this object is outside of, from the outermost."""
        if (address := id(value)) not in self.met:
            return ()
        for at, record in enumerate(self._outer):
            if address in record._outside:
                return *self._outer[at:], self
        return (self,) if address in self._outside else ()

    def outside_arrays(self) -> list[Any]:
        """The plain arrays that are outside, whether or not they have been read."""
        return [x for x in self._outside.values() if type(x) is np.ndarray]

    def meet(self, value: Any) -> None:
        """Take this object to be outside."""
        if type(value) not in ATOMS and value is not MISSING and id(value) not in self._outside:
            self._outside[id(value)] = value
            self.met.add(id(value))
            for part in value.__bases__ if issubclass(type(value), type) else wrapped_by(value):
                self.meet(part)

    def meet_beside(self, holder: object, value: object) -> None:
        """Take a value to be outside if its holder is, which can never hold another."""
        for record in self.of(holder)[:1]:
            record.meet(value)

    def meet_global(self, value: object) -> None:
        (self._outer[0] if self._outer else self).meet(value)

    def note(self, read: Read, holder: Any, key: Any = None, is_internal: bool = False) -> Any:
        """Read a place, and keep the fact if this is the first read of it from outside."""
        value = read(holder, key)
        if records := self.of(holder):
            _keep(Fact(read, holder, key, value), records, is_internal)
        return value

    def note_store(self, read: Read, holder: Any, key: Any) -> Any:
        for record in self.of(holder):
            record.has_stores = True
            if (place := (read, id(holder), key)) in record.facts or place in record._looked_up:
                continue
            if not record._has_all_of(holder):
                record.overwritten.add(place)
            elif type(holder) is dict and holder:  # To find it empty is to look up every key.
                record.has_unknown_store = True
        return self.note(read, holder, key)

    def note_contents(self, container: object) -> None:
        """Note the items or attributes of an object that is taken apart, but not what they hold."""
        if self.knows_all_of(container):
            return
        if not is_immutable_class(type(container)):
            self.note(facts.class_of, container)
        if type(container).__dictoffset__:
            self.note(facts.parts, self.note(facts.namespace, container))
        self.note_parts(container)

    def note_parts(self, container: object, is_internal: bool = False) -> Any:
        """Note and return what a container holds. An `OrderedDict` keeps its order apart."""
        if issubclass(type(container), OrderedDict):
            self.note(facts.replay, container, facts.ORDER, is_internal)
        return self.note(facts.parts, container, None, is_internal)

    def knows_all_of(self, container: object) -> bool:
        """Whether there is no more to note of which items a container has."""
        return all(record._has_all_of(container) for record in self.of(container))

    def _has_all_of(self, container: object) -> bool:
        place = facts.parts, id(container), None
        return place in self.facts and place not in self._internal

    def note_unseen(self, holder: object) -> None:
        for record in self.of(holder):
            record.unseen.append(record.name_of(holder))

    def note_unknown_store(self, holder: object) -> None:
        for record in self.of(holder):
            record.has_unknown_store = True

    def note_inherited(self, cls: type, name: str) -> Any:
        """A class that was made inside the trace may inherit from one that was not."""
        for base in cls.__mro__:
            if self.of(base) and not is_immutable_class(base):
                self.note(facts.inherited, base, name)
                break
        return facts.inherited(cls, name)

    def note_module(self, module: ModuleType) -> dict[str, Any]:
        """A module's globals."""
        if _is_imported(namespace := vars(module)):
            self.meet_global(namespace)
        else:
            self.note(facts.namespace, module)
        return namespace

    def note_variables(self, function: FunctionType) -> None:
        """Note a function's definition, and which object each of its variables holds."""
        code, namespace = function.__code__, function.__globals__
        if _is_imported(namespace):
            self.meet_global(namespace)
        self.meet_beside(function, namespace)
        self.note(facts.definition, function, "__code__")
        for part in ("__defaults__", "__kwdefaults__"):
            if getattr(function, part):
                self.note(facts.parts, self.note(facts.definition, function, part))
        # A name that is missing may come to hide a built-in.
        values = [self.note(facts.entry, namespace, name) for name in globals_of(code)]
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self.meet_beside(function, cell)
            values.append(self.note(facts.variable, cell, name))
        self._variables.update(map(id, values))

    def note_append(self, items: Any) -> bool:
        """Whether this is a list in a variable. If nothing reads it, it is a log, as `print` is."""
        is_variable = type(items) is list and id(items) in self._variables
        if not (is_variable and len(self.of(items)) > len(self._outer)):
            return False
        for record in self.of(items):
            record._logs.setdefault(id(items), (items, len(items)))
            record.repeats.update([id(items)] if record is not self else ())
        return True

    def note_traced_logs(self) -> None:
        """A list that has been given a traced value is no log: the value must reach the caller."""
        for items, length in self._logs.values():
            if holds_traced_values(items[length:]):
                self.has_stores = True
                self.note(facts.parts, items)

    def note_elements(self, array: Any, region: facts.Region, may_write: bool) -> None:
        """Elements are copied only where that is needed: for a guard, or to detect a write."""
        if not (records := self.of(array)):
            return
        self.note(facts.header, array)
        may_write = may_write and array.flags.writeable
        places = [(facts.elements, id(array), x) for x in (region, facts.EVERYWHERE)]
        needy = [x for x in records if x.is_guarded or may_write]
        if needy := [x for x in needy if x.facts.keys().isdisjoint(places)]:
            _keep(Fact(facts.elements, array, region, facts.elements(array, region)), needy, False)

    def users_facts(self) -> list[Fact]:
        """Those that are not about a library's own state, in the order in which they were noted."""
        return [fact for place, fact in self.facts.items() if place not in self._internal]

    def judge(self) -> bool:
        """Find the facts that no longer hold, and say whether a library's own are among them."""
        has_internal = False
        for place, fact in list(self.facts.items()):
            if fact.read is facts.replay and fact.key.is_costly and not self.is_guarded:
                continue
            if fact.holds():
                if self.is_guarded and fact.read not in (facts.elements, facts.state):
                    self.facts[place] = fact._replace(value=fact.now())  # An equal atom, perhaps.
            elif issubclass(type(fact.holder), Box) and not self.is_guarded:
                continue  # A traced array itself refuses a write that cannot hold.
            elif place in self._internal and not _has_counted(fact):
                has_internal = True
            else:
                self.changed.append(fact)
        return has_internal

    def forget_internal(self) -> None:
        self.facts = {place: x for place, x in self.facts.items() if place not in self._internal}
        self._internal.clear()

    def holders(self) -> dict[int, Any]:
        """The objects that were looked into."""
        return {id(fact.holder): fact.holder for fact in self.facts.values()}

    def arrays(self) -> list[Any]:
        """The plain and traced arrays that were read."""
        return [x for x in self.holders().values() if issubclass(type(x), np.ndarray | Box)]

    def stores(self) -> list[tuple[Any, Any]]:
        """The holder, and the key or attribute, of each place that may have been assigned."""
        found: dict[tuple[int, Any], Any] = {}
        for fact in self.facts.values():
            read, holder, key, _ = fact
            if read in (facts.entry, facts.element, facts.slot, facts.variable):
                keys = ["cell_contents" if read is facts.variable else key]
            elif read is facts.parts and issubclass(type(holder), dict | list | deque):
                keys = list(holder if isinstance(holder, dict) else range(len(holder)))
            elif read is facts.parts and hasattr(type(holder), "__slots__"):
                keys = list(attributes_of(holder)) if not library_of(holder) else []
            else:
                continue
            if not (fact.holds() or fact.now() is MISSING or issubclass(type(holder), Box)):
                found |= {(id(holder), key): holder for key in keys}
        return [(holder, key) for (_, key), holder in found.items()]

    def describe(self, fact: Fact) -> str:
        """The place that a fact is about, by the name that the user gave it."""
        if fact.read is facts.definition:
            return f"the definition of {fact.holder.__name__}"
        if type(fact.key) is str:
            return repr(fact.key)
        return f"the contents of {self.name_of(fact.holder)}"

    def name_of(self, value: object) -> str:
        return self.names.get(id(value), f"a {type(value).__name__}")


def holds_traced_values(tree: Any) -> bool:
    with suppress(ValueError):  # It is cyclic.
        values = (x.root.value if isinstance(x, Box) else x for x in flatten_open(tree)[0])
        return any(isinstance(x, Tracer) for x in values)
    return False


def _has_counted(fact: Fact) -> bool:
    """Whether a number has become another, as when a sampler advances. A cache starts empty."""
    now = fact.now() if fact.read is facts.parts and type(fact.holder) is dict else ()
    numbers = ((a, b) for a, b in zip(fact.value if now else (), now) if type(a) in (int, float))
    return any(type(a) is type(b) and not facts.same(a, b) for a, b in numbers)


def _is_imported(namespace: dict[str, Any]) -> bool:
    """Whether these are an imported module's globals. Others may have been made in the trace."""
    return getattr(sys.modules.get(namespace.get("__name__", "")), "__dict__", None) is namespace


def _keep(given: Fact, records: Sequence[Record], is_internal: bool) -> None:
    for record in records:
        fact = given
        if log := record._logs.get(id(given.holder)):  # It is read after all, from its beginning.
            fact = Fact(facts.parts, given.holder, None, given.holder[: log[1]])
        place = fact.read, id(fact.holder), fact.key
        if fact.read in _OF_CONTAINERS and record._has_all_of(fact.holder):
            record._looked_up.add(place)
            continue  # That fact is the older one, and the trace may have written here since.
        if place not in record.facts:
            record.facts[place] = fact
            if is_internal:
                record._internal.add(place)
            if type(fact.key) is str:
                record.names.setdefault(id(fact.value), repr(fact.key))
            elif fact.read is facts.namespace:
                record.names.setdefault(id(fact.value), record.name_of(fact.holder))
            for value in fact.objects:
                record.meet(value)
        elif not is_internal:
            record._internal.discard(place)

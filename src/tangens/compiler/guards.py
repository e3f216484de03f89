"""Guards on all that a trace read besides its arguments, so that no cache is stale.

Each fact of the trace's record becomes a call of a C function with a known result.

Guards keep none of the user's objects alive. They know one by its address, which is safe to follow
because an earlier guard has just found the object there, and no Python has run since. If the object
dies, another may take its address. Where a weak reference is possible, it reports that death. For a
dict, a list or the like it does no harm: the class and all that was read are checked anew.
"""

from __future__ import annotations

import ctypes
import sys
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from threading import local
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, ClassVar

import numpy as np

from tangens.compiler.native import layout
from tangens.compiler.native.calling import Guard
from tangens.compiler.native.functions import address_of, guard_counter
from tangens.compiler.native.records import Address
from tangens.core.caching import cached_property
from tangens.core.libraries import is_exported, is_immutable_class
from tangens.core.system import is_free_threaded
from tangens.core.tracer import Tracer
from tangens.recording import facts
from tangens.recording.facts import ATOMS, MISSING, Fact, is_constant
from tangens.recording.record import Record, wrapped_by

_READERS = {
    facts.entry: "PyDict_GetItem",
    facts.inherited: "_PyType_Lookup",
    facts.slot: "tangens_attribute",
}
"""The C functions that take a holder and a key."""
_GETTERS: dict[Any, str] = {
    facts.variable: "PyCell_Get",
    facts.class_of: "PyObject_Type",
    facts.namespace: "PyObject_GenericGetDict",
    "__code__": "PyFunction_GetCode",
    "__defaults__": "PyFunction_GetDefaults",
    "__kwdefaults__": "PyFunction_GetKwDefaults",
}
"""Those that take only the holder."""
_GIVE_NEW_REFERENCES = {"PyCell_Get", "PyObject_CallNoArgs", "PyObject_GenericGetDict"}
_GIVE_NEW_REFERENCES |= {"PyObject_Type", "tangens_attribute"}
_TRANSPARENT = {object, tuple, list, dict, CellType, SimpleNamespace, np.ndarray}
"""The classes written in C of which all that can be read is a fact."""
_WORTH_FREEING = 1 << 20
_IS_COLLECTED = 1 << 14
_bytes_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


def _guard(function: str, first: int, second: int, expected: int, kept: object = None) -> Guard:
    words = Address(first), Address(second), Address(expected)
    return Guard(address_of(function), *words, function in _GIVE_NEW_REFERENCES, kept)


def returns(function: Callable[[], object], expected: object) -> Guard:
    """The guard that a function of no arguments returns this very object."""
    return _guard("PyObject_CallNoArgs", id(function), 0, id(expected), (function, expected))


def _matches(comparison: str, address: int, copy: bytes) -> Guard:
    return _guard(comparison, address, id(copy), id(copy), copy)


def _same_memory(address: int, size: int) -> Guard:
    return _matches("tangens_same_bytes", address, _bytes_at(address, size))


def can_be_weak(value: Any) -> bool:
    """NumPy will not resize an array that has a weak reference, so only a large one gets one."""
    if type(value) is np.ndarray and value.base is None:
        return bool(value.nbytes > _WORTH_FREEING)
    # Python 3.11 crashes if the collector runs while it reports the death of a `threading.local`.
    return bool(type(value).__weakrefoffset__) and not issubclass(type(value), local)


class _Owner:
    """The one reference that all guards share to an argument which allows no weak one."""

    _all: ClassVar[weakref.WeakValueDictionary[int, _Owner]] = weakref.WeakValueDictionary()

    def __init__(self, value: object) -> None:
        self.value = value

    @classmethod
    def of(cls, value: object) -> _Owner:
        return cls._all.setdefault(id(value), cls(value))

    @property
    def is_alone(self) -> bool:
        return sys.getrefcount(self.value) <= 2  # This reference, and the call's own.


class Guards:
    """`held` are the trace's roots that stay alive, and `watched` those that may die."""

    def __init__(self, record: Record, held: Iterable[object], watched: Iterable[object]) -> None:
        self._deaths = _Deaths()
        self.on_death = self._deaths.listeners
        """What to call, with its name, when one of the objects dies. No guard holds after that."""
        self._kept: dict[int, object] = {}
        self._weak: dict[int, weakref.ref[Any]] = {}
        self._owners: list[_Owner] = []
        self._is_safe: set[int] = set()
        """The addresses that the guards so far have shown to be in use."""
        self._guards: list[tuple[Guard, str]] = []
        self._last: list[tuple[Guard, str]] = []
        """Those that run Python, during which any object may be freed."""
        self._name = "an argument"
        for root in held:
            self._keep(root)
        for root in watched:
            self._watch_root(root)
        for fact in record.changed:
            self._deaths.append(record.describe(fact))
        self._deaths += record.unseen
        for fact in () if self._deaths else record.facts.values():
            self._name = record.describe(fact)
            self._add(fact)
        self._guards += self._last
        if self._deaths or self._weak:
            self._guards.insert(
                0, (_guard("PyList_Size", id(self._deaths), 0, 0, self._deaths), "")
            )
        self.native = [guard for guard, _ in self._guards]
        if self.native:  # An entry point keeps the guards, and so all that they need.
            self.native[0] = self.native[0]._replace(
                kept=(self.native[0], self._kept, self._weak, self._owners)
            )

    def hold(self) -> bool:
        """Whether nothing that they watch has changed."""
        return self._count_holding() == len(self.native)

    @property
    def can_hold(self) -> bool:
        """Not if the trace changed what it read, or if the user has dropped one of its objects."""
        return not (self._deaths or any(owner.is_alone for owner in self._owners))

    @cached_property
    def _count_holding(self) -> Callable[[], int]:
        return guard_counter(self.native)

    def what_changed(self) -> str:
        """The first thing that has changed, by the name that the user gave it."""
        names = [*self._deaths, *(name for _, name in self._guards[self._count_holding() :])]
        return names[0] if names else "something"

    def _check(self, guard: Guard) -> None:
        self._guards.append((guard, self._name))

    def _keep(self, value: Any) -> None:
        """Keep an object, and what it holds for life, which it would keep alive anyway."""
        if id(value) not in self._kept:
            self._kept[id(value)] = value
            self._is_safe.add(id(value))
            for part in value if type(value) is tuple else wrapped_by(value):
                self._keep(part)

    def _weakly(self, value: Any) -> weakref.ref[Any]:
        if id(value) not in self._weak:
            report = partial(self._deaths.report, self._name)
            self._weak[id(value)] = weakref.ref(value, report)
        return self._weak[id(value)]

    def _watch_root(self, root: object) -> None:
        if can_be_weak(root):
            self._weakly(root)
        else:
            self._owners.append(_Owner.of(root))
            self._is_safe.add(id(root))

    def _found(self, value: Any) -> None:
        """This very object is alive at this point, and so is what it can never let go of."""
        self._is_safe.add(id(value))
        if type(value) in (MethodType, BuiltinMethodType):
            for part in wrapped_by(value):
                self._found(part)

    def _pin(self, value: Any) -> None:
        """The last guard has compared this object's address. Make sure that this is enough."""
        kind = type(value)
        if id(value) in self._is_safe or value is MISSING:
            return
        if _holds_no_data(value):
            self._keep(value)
        elif can_be_weak(value):
            self._weakly(value)
            self._found(value)
        elif _is_transparent(kind) and not is_constant(value):
            self._is_safe.add(id(value))
            self._check(_guard("PyObject_Type", id(value), 0, id(kind)))
            self._pin(kind)
        else:
            self._keep(value)

    def _address(self, holder: Any) -> int:
        """The address of an object that the next guard looks into."""
        if id(holder) not in self._is_safe:
            if can_be_weak(holder):
                reference = self._weakly(holder)
                self._check(_guard("PyObject_CallNoArgs", id(reference), 0, id(holder)))
                self._found(holder)
            else:
                self._keep(holder)
        return id(holder)

    def _add(self, fact: Fact) -> None:
        read, holder, key, value = fact
        if read is facts.replay or (read is facts.slot and fact.now() is not value):
            return self._add_in_python(fact)
        is_fixed = type(holder) in (tuple, partial) and id(holder) in self._kept
        if read is facts.state or (read is facts.parts and is_fixed):
            return None
        if is_free_threaded():  # Native guards borrow references, which only the GIL makes safe.
            return self._add_in_python(fact)
        address, expected = self._address(holder), 0 if value is MISSING else id(value)
        if read is facts.header:
            return self._add_header(holder)
        if read is facts.elements:
            return self._add_elements(fact)
        if read is facts.parts:
            return self._add_parts(holder, value)
        if read is facts.length:
            return self._check(_guard("PyList_Size", address, 0, value))
        if read is facts.element:
            self._check(_guard("tangens_item", address, key, expected))
        elif read in _READERS:
            self._check(_guard(_READERS[read], address, id(key), expected, key))
        else:
            self._check(
                _guard(_GETTERS[key if read is facts.definition else read], address, 0, expected)
            )
        if key == "__code__" and read is facts.definition:
            self._is_safe.update(map(id, (holder.__globals__, *(holder.__closure__ or ()))))
        return self._pin(value)

    def _add_parts(self, holder: Any, parts: list[Any]) -> None:
        kind = type(holder)
        what = (
            "entries" if issubclass(kind, dict) else "items" if issubclass(kind, list) else "parts"
        )
        if kind.__flags__ & _IS_COLLECTED:  # The collector knows of nothing in any other object.
            addresses = np.fromiter(map(id, parts), np.uintp, len(parts)).tobytes()
            atoms = [x for x in parts if type(x) in ATOMS]
            guard = _matches(f"tangens_same_{what}", id(holder), addresses)
            self._check(guard._replace(kept=(addresses, atoms)))
            for part in parts if len(atoms) < len(parts) else ():
                self._pin(part)

    def _add_header(self, array: Any) -> None:
        """Its C structure comes first, since the pointers there say where the rest is."""
        size = layout.ARRAY_FLAGS - layout.ARRAY_DATA
        self._check(_same_memory(id(array) + layout.ARRAY_DATA, size))
        self._keep(array.dtype)
        for field in (layout.ARRAY_SHAPE, layout.ARRAY_STRIDES) if array.ndim else ():
            self._check(_same_memory(layout.word_at(id(array) + field), 8 * array.ndim))

    def _add_elements(self, fact: Fact) -> None:
        part = fact.key.of(fact.holder)
        low, high = np.lib.array_utils.byte_bounds(part)
        if part.dtype.hasobject and part.dtype.kind != "T":
            self._keep(part.copy())  # Or another object could take the address of an element.
        is_view = np.may_share_memory(part, fact.holder) and part.dtype.kind != "T"
        # Of a column, most of the span belongs to other arrays.
        if part.size and (not is_view or high - low > 4 * part.nbytes):
            self._add_in_python(fact)
        elif part.flags.forc:
            self._check(_matches("tangens_same_bytes", low, fact.value))
        else:
            self._check(_same_memory(low, high - low))

    def _add_in_python(self, fact: Fact) -> None:
        read, holder, key, value = fact
        get_holder, get_value = (
            self._weakly(x) if can_be_weak(x) else partial(_itself, x) for x in (holder, value)
        )

        def holds() -> bool:
            return Fact(read, get_holder(), key, get_value()).holds()

        self._last.append((returns(holds, True), self._name))


def _itself(value: object) -> object:
    return value


class _Deaths(list[str]):
    """The names of the objects that have died."""

    is_finalizing = staticmethod(sys.is_finalizing)  # By then, this module's globals are gone.

    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []

    def report(self, name: str, _: object) -> None:
        self.append(name)
        while self.listeners and not self.is_finalizing():
            self.listeners.pop()(name)


def _is_transparent(kind: type) -> bool:
    is_plain = all(base in _TRANSPARENT for base in kind.__mro__ if is_immutable_class(base))
    return is_plain and kind is not object and not issubclass(kind, Tracer)


def _holds_no_data(value: Any) -> bool:
    """Whether this is code, or lives as long as the process does."""
    if type(value) is ModuleType:
        return sys.modules.get(getattr(value, "__name__", "")) is value
    return type(value) is CodeType or (type(value) is FunctionType and is_exported(value))

"""Watches a block, and stops it before it does anything that could not be undone."""

import sys
from collections import deque
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from tangens.core.errors import name_of
from tangens.core.libraries import is_immutable_class, library_of
from tangens.core.tracer import Tracer
from tangens.recording import facts, hooks
from tangens.recording.draws import is_generator
from tangens.recording.facts import Fact
from tangens.recording.libraries import Access, is_tree, package_of, words
from tangens.recording.names import uses_of
from tangens.recording.record import Record
from tangens.recording.unwatched import Unwatched
from tangens.recording.watcher import Watcher
from tangens.statements.refusal import Refusal
from tangens.statements.undoing import appended

_PURE = words("""_bisect _collections _functools _operator abc bisect builtins cmath collections
    copy dataclasses enum fractions functools itertools math numba numbers numpy operator optree
    reprlib scipy statistics tangens types typing annotationlib""")
"""The libraries whose functions do nothing but compute, or change what they are given."""
_TABLES = words("astropy mpmath pandas pint sympy xarray")
"""These too, but their objects' changes cannot be undone."""
_IMPURE = words("""__import__ breakpoint dump eval exec fromfile genfromtxt hash id input load
    loadtxt open print save savetxt savez savez_compressed seed set_printoptions seterr show to_csv
    tofile""")
_PLAIN_DATA = {""} | words("_abc builtins dataclasses enum fractions tangens types typing")
"""The libraries whose objects never change, or keep their state where facts show it."""
_RESTORED = dict, list, tuple, deque, set, frozenset, slice, np.ndarray, np.dtype, type, ModuleType
_CURE = "A block that depends on a traced value is traced once, however often it runs."


class BlockRecord(Record):
    def note_append(self, items: Any) -> bool:
        """An append reads nothing, so a loop can stack what its steps append."""
        if type(items) is not list:
            return False
        self.note_end(Fact(appended, items, None, len(items)))
        return True

    def note_end(self, fact: Fact) -> None:
        """Note a use of a list's end. Only the records of blocks know these from any other read."""
        for record in self.of(fact.holder):
            if isinstance(record, BlockRecord):
                record.facts.setdefault((fact.read, id(fact.holder), fact.key), fact)
            elif not (fact.read is appended and record.note_append(fact.holder)):
                record.note(facts.parts, fact.holder)


class BlockWatcher(Watcher):
    """With `is_trial`, the block may be run again by Python, so all that it does must be undone."""

    record: BlockRecord

    def __init__(self, outer: Watcher | None, is_trial: bool) -> None:
        super().__init__(outer, is_guarded=False)
        self.record, self.is_trial = BlockRecord(outer.record if outer else None, False), is_trial
        self.may_print: bool = not is_trial or (isinstance(outer, BlockWatcher) and outer.may_print)
        """Whether output can wait until the code runs. Python's own steps would print at once."""
        self.unwatched = _Vetting(self)

    def deferred(self, function: Any) -> Any:
        return hooks.flow.deferred(function) if self.may_print else None

    def note_unseen(self, value: Any) -> None:
        if self.record.of(value):
            raise Refusal.of(f"a {type(value).__name__} is changed, which cannot be undone", _CURE)

    def permit(self, function: Any) -> None:
        if not (function is print and self.may_print):
            self.require_pure(function)

    def require_pure(self, function: Any) -> None:
        package, name = package_of(function), getattr(function, "__name__", "")
        home = str(getattr(function, "__module__", ""))
        is_pure = not package or package in _PURE or (package in _TABLES and not self.is_trial)
        owner = getattr(function, "__self__", None)
        is_pure &= not isinstance(owner, ModuleType) or bool(library_of(owner))  # A C extension.
        is_random = home.startswith(("numpy.random", "scipy.io")) or name == "rvs"
        is_error = isinstance(function, type) and issubclass(function, BaseException)
        is_ours = function is suppress or (package == "tangens" and name not in ("load", "save"))
        if not (is_error or is_ours) and (not is_pure or is_random or name in _IMPURE):
            raise Refusal.of(f"{name_of(function)} may act outside the program", _CURE)


class _Vetting(Unwatched):
    """Sees each object before code that is not converted gets it."""

    def __init__(self, watcher: BlockWatcher) -> None:
        super().__init__(watcher.record, watcher.draws, watcher.postponed)
        self._watcher = watcher

    def admit(self, value: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        kind = type(value)
        if is_generator(value):
            raise Refusal.of("a NumPy or Python generator is drawn from", "Use one of tg.random.")
        if is_outside and hasattr(kind, "__next__") and is_immutable_class(kind):
            raise Refusal.of("an iterator from outside the block is advanced", _CURE)
        if kind is FunctionType and not library_of(value):
            self._vet_code(value, access)
        elif callable(value) and not is_internal:
            self._watcher.require_pure(value)
        elif is_outside and self._watcher.is_trial and not (is_internal or _can_restore(value)):
            raise Refusal.of(f"a {kind.__name__} is used, whose changes cannot be undone", _CURE)

    def _vet_code(self, function: FunctionType, access: Access) -> None:
        if access is not Access.TANGENS:
            for name, _ in uses_of(function.__code__).globals:
                if name in _IMPURE and name not in function.__globals__:
                    self._watcher.require_pure(vars(sys.modules["builtins"]).get(name))


def _can_restore(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return kind is np.ndarray and not value.dtype.hasobject
    is_field = hasattr(kind, "__set__") and is_immutable_class(kind)  # As a named tuple has.
    is_known = is_field or library_of(kind) in _PLAIN_DATA
    is_restored = issubclass(kind, (Tracer, *_RESTORED)) or is_tree(kind) or is_known
    return is_restored and kind not in (bytearray, memoryview)

"""Carries what a function assigns in its arguments' lists, dicts and attributes to the caller's.

A transformed function gets copies of those containers. Each assignment to a copy is noted by its
path. Its value leaves the transformation as part of the result, and is then stored at that path.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, reduce
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from tangens.core.errors import EscapedTracerError, explain
from tangens.core.interpreter import current
from tangens.core.libraries import library_of
from tangens.core.tracer import Box, Tracer, if_known, is_numeric, is_weak, operand, weakened
from tangens.recording.exact_types import watch_type_tests
from tangens.recording.facts import ATOMS, entry
from tangens.recording.hooks import run
from tangens.recording.reach import may_test_exact_types
from tangens.recording.record import Record
from tangens.recording.watcher import WATCHER
from tangens.tree.containers import flatten_in_order, is_plain_record, is_registered
from tangens.tree.exact import attributes_of
from tangens.tree.frozen import NotDifferentiated

Path = tuple[Any, ...]
"""The keys, indices and attribute names that lead to an entry, from an `(args, kwargs)` pair."""
Call = tuple[Sequence[Any], Mapping[str, Any]]
Containers = dict[int, tuple[Path, Any, dict[Any, Any]]]
"""By its address, each container with its path and a copy of its entries."""

_SEQUENCES = tuple, list, deque
_LEAVES = ATOMS | {np.ndarray, Box}
_ALIASED = (
    "the function changes a container that it is given, and can also reach by another way",
    "It works on a copy, so it would not see the change through both. Pass a copy yourself.",
)


class _Special(Enum):
    ABSENT = "nothing"
    """The value of an entry that was deleted."""
    ALL = "all entries"
    """The key for all of a container's entries at once, where their number or order has changed."""


class _Moved:
    """Stands for a container or an array that the caller's arguments hold at this path."""

    def __init__(self, path: Path) -> None:
        self.path = path


def _is_differentiating() -> bool:
    return current() is not current().scope


def _is_container(kind: type) -> bool:
    if kind in _LEAVES or issubclass(kind, Tracer | NotDifferentiated):
        return False
    is_built_in = issubclass(kind, (dict, *_SEQUENCES))
    return is_built_in or hasattr(kind, "__dataclass_fields__") or is_registered(kind)


def _entries(container: Any) -> dict[Any, Any]:
    kind = type(container)
    if issubclass(kind, dict):
        return dict(container)
    if issubclass(kind, _SEQUENCES):
        return dict(enumerate(container))
    return dict(vars(container)) if is_plain_record(kind) else attributes_of(container)


def _entry(container: Any, key: Any) -> Any:
    if key is _Special.ALL:
        return dict(container) if isinstance(container, dict) else list(container)
    if isinstance(container, dict):
        return container.get(key, _Special.ABSENT)
    if isinstance(container, _SEQUENCES):
        return container[key]
    return getattr(container, key, _Special.ABSENT)


def _store(container: Any, key: Any, value: Any) -> None:
    if key is _Special.ALL:
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(value)
    elif issubclass(type(container), (dict, *_SEQUENCES)):
        if value is _Special.ABSENT:
            del container[key]
        else:
            container[key] = value
    elif value is _Special.ABSENT:
        object.__delattr__(container, key)
    else:
        object.__setattr__(container, key, value)


def _containers(call: Call, repeated: set[int] | None = None) -> Containers:
    """Those that occur more than once are also added to `repeated`, with all that they hold."""
    found: Containers = {}
    pending: list[tuple[Path, Any]] = [((0, at), x) for at, x in enumerate(call[0])]
    pending += [((1, name), x) for name, x in call[1].items()]
    for path, value in pending:
        if not _is_container(type(value)):
            continue
        if id(value) not in found:
            found[id(value)] = path, value, (entries := _entries(value))
            if not _LEAVES.issuperset(map(type, entries.values())):
                pending += [((*path, key), x) for key, x in entries.items()]
        elif repeated is not None:
            repeated.update(_containers(([value], {})))
    return found


def _assigned(containers: Containers) -> dict[Path, Any]:
    """The new value of each entry that has been assigned or deleted."""
    found: dict[Path, Any] = {}
    for path, container, before in containers.values():
        now = _entries(container)
        if [*now] == [*before] and all(map(is_, now.values(), before.values())):
            continue
        kept = [key for key in before if key in now]
        is_resized = isinstance(container, _SEQUENCES) and len(now) != len(before)
        if is_resized or (isinstance(container, dict) and [*now][: len(kept)] != kept):
            found[*path, _Special.ALL] = _entry(container, _Special.ALL)
            continue
        for key in {**before, **now}:
            is_cache = isinstance(getattr(type(container), str(key), None), cached_property)
            value = now.get(key, _Special.ABSENT)
            if value is not before.get(key, _Special.ABSENT) and not is_cache:
                found[*path, key] = value
    return found


class Assignments:
    """Where some values go. A path starts at the caller's arguments, or else at `root`."""

    def __init__(self, paths: Iterable[Path], values: list[Any], root: Any = None) -> None:
        self.paths, self._root = list(paths), root
        leaves = flatten_in_order(values)[0]
        self._is_weak = list(map(is_weak, leaves))
        for leaf in filter(is_numeric, leaves):
            if not (
                is_weak(leaf)
                or issubclass(type(leaf), (Tracer, np.generic))
                or type(leaf) is np.ndarray
            ):
                cause = f"the function stores a {leaf.__class__.__name__} in an argument"
                cure = (
                    "Only numbers and plain arrays can be stored. Return it, and store it outside."
                )
                raise TypeError(explain(cause, cure))

    @property
    def places(self) -> list[tuple[Any, Any]]:
        """The holder and the key of each, where the paths start at `root`."""
        return [(self._root[at], key) for at, key in self.paths]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Assignments) and self.paths == other.paths

    def make(self, given: Call, values: list[Any], shared: Iterable[int]) -> None:
        root = given if self._root is None else self._root
        containers = [reduce(_entry, path[:-1], root) for path in self.paths]
        if root is given:
            _containers(given, repeated := set(shared))
            if not repeated.isdisjoint(map(id, containers)):
                raise ValueError(explain(*_ALIASED))
        leaves, structure = flatten_in_order(values)
        for at, (leaf, was_weak) in enumerate(zip(leaves, self._is_weak)):
            if type(leaf) is _Moved:
                leaves[at] = reduce(_entry, leaf.path, root)
            elif was_weak and not np.ndim(leaf):
                leaves[at] = weakened(operand(leaf))
        for container, path, value in zip(containers, self.paths, structure.unflatten(leaves)):
            if watcher := WATCHER.get():
                watcher.record.note_unknown_store(container)
            _store(container, path[-1], value)


class Updated(NamedTuple):
    """A function's result, in one tree with the values that it assigned."""

    result: Any
    values: list[Any]
    assignments: Assignments


def without_result(result: Any) -> tuple[Any, Updated | None]:
    """The function's own result, and all the rest."""
    if type(result) is not Updated:
        return result, None
    own, rest = without_result(result.result)
    return own, result._replace(result=rest)


def delivered(result: Any, given: Call, shared: Iterable[int]) -> Any:
    """The function's own result, once its assignments have been made in what it was `given`.

    `shared` has the addresses of what the function can also read by another way.
    """
    while type(result) is Updated:
        result.assignments.make(given, result.values, shared)
        result = result.result
    return result


class Snapshot:
    """The entries of the containers in a function's copy of its arguments, and in the caller's."""

    def __init__(self, copy: Call, given: Call) -> None:
        self.copy, self._copies, self._originals = copy, _containers(copy), _containers(given)
        self._shared = {x: self._copies.pop(x) for x in self._copies.keys() & self._originals}
        for address in self._shared:
            del self._originals[address]

    def watch(self, objects: Iterable[Any]) -> None:
        """Also look for traced values that are left in the attributes of the user's objects."""
        for value in objects:
            if type(value).__dictoffset__ and library_of(value) in ("", "types"):
                self._shared.setdefault(id(value), ((), value, _entries(value)))

    def assigned(self) -> dict[Path, Any]:
        if _assigned(self._originals):
            raise ValueError(explain(*_ALIASED))
        return _assigned(self._copies)

    def _is_cache(self, path: Path) -> bool:
        """Whether a private attribute was empty. Filled, it would be a leaf of its own."""
        holder = reduce(_entry, path[:-1], self.copy)
        before = self._copies.get(id(holder), (None, None, {}))[2].get(path[-1])
        return (
            not isinstance(holder, dict)
            and type(path[-1]) is str
            and path[-1].startswith("_")
            and before is None
        )

    def updated(self, result: Any) -> Any:
        """After `s.a, s.b = s.b, s.a`, the caller's own arrays change places, as in Python."""
        for address, (_, holder, _) in self._shared.items():
            keys = [path[-1] for path in _assigned({address: self._shared[address]})]
            result = with_stray_tracers(result, [(holder, key) for key in keys])
        assigned = self.assigned()
        if _is_differentiating():
            assigned = {path: x for path, x in assigned.items() if not self._is_cache(path)}
        if not assigned:
            return result
        paths = {id(x): path for path, x, _ in self._copies.values()}
        for path, _, entries in self._copies.values():
            paths |= {id(x): (*path, key) for key, x in entries.items() if type(x) is Box}
        leaves, structure = flatten_in_order([*assigned.values()], lambda x: id(x) in paths)
        moved = (_Moved(paths[id(x)]) if id(x) in paths else x for x in leaves)
        values: Any = structure.unflatten(moved)
        return Updated(result, values, Assignments(assigned, values))


def run_on_copies(function: Any, copy: Call, given: Call, objects: Sequence[Any] = ()) -> Any:
    """Run a function on a copy of the caller's arguments. The result may be `Updated`."""
    args, kwargs = copy
    if WATCHER.get() is None and may_test_exact_types(function, args):
        watch_type_tests()
    kinds = {*map(type, (*args, *kwargs.values()))} - _LEAVES
    if objects or (kinds and any(map(_is_container, kinds))):
        snapshot = Snapshot(copy, given)
        snapshot.watch(objects)
        result = snapshot.updated(run(function, *args, **kwargs))
    else:
        result = run(function, *args, **kwargs)
    if (watcher := WATCHER.get()) is None:
        return result
    watcher.record.note_traced_logs()
    return with_stray_tracers(result, watcher.record.stores() if watcher.record.has_stores else ())


def updated_alike(branches: Sequence[tuple[Any, Snapshot]]) -> list[Any]:
    """The results of branches, each of which assigns every entry that any of them does."""
    paths = {path: None for _, snapshot in branches for path in snapshot.assigned()}
    results = []
    for result, snapshot in branches:
        values = [reduce(_entry, path, snapshot.copy) for path in paths]
        results.append(Updated(result, values, Assignments(paths, values)) if paths else result)
    return results


def make_plain(places: Iterable[tuple[Any, Any]]) -> bool:
    """Replace the traced constants in these places by their values. Say whether there were any."""
    found = False
    for holder, key in places:
        with suppress(ValueError, EscapedTracerError):  # It is cyclic, or from an inner trace.
            leaves, structure = flatten_in_order(_entry(holder, key))
            plain = [_constant(x) if issubclass(type(x), Tracer) else x for x in leaves]
            if not all(map(is_, plain, leaves)):
                _store(holder, key, structure.unflatten(plain))
                found = True
    return found


def _constant(tracer: Tracer) -> Any:
    if issubclass(type(value := if_known(tracer, keeps_derivative=True)), Tracer):
        return tracer
    return (
        np.array(value)
        if issubclass(type(tracer), Box)
        else weakened(value)
        if is_weak(tracer)
        else value
    )


def with_stray_tracers(result: Any, places: Iterable[tuple[Any, Any]]) -> Any:
    """Add to a result the traced values left in the caller's own objects, as by `self.x = x`.

    A container that the caller had before is not copied. What was stored in it has its own place.
    """
    holders, paths, values = list[Any](), list[Path](), list[Any]()
    watcher = WATCHER.get()

    def is_callers(x: object) -> bool:
        return bool(watcher and _is_container(type(x)) and watcher.record.of(x))

    for holder, key in places:
        with suppress(ValueError):  # It is cyclic.
            leaves, structure = flatten_in_order(_entry(holder, key), is_callers)
            tracers = [x for x in leaves if issubclass(type(x), Tracer)]
            if tracers and all(x.interpreter in current().lineage for x in tracers):
                paths.append((len(holders), key))
                holders.append(holder)
                for at, leaf in enumerate(leaves):
                    if is_callers(leaf):
                        leaves[at] = _Moved((len(holders),))
                        holders.append(leaf)
                values.append(structure.unflatten(leaves))
    return Updated(result, values, Assignments(paths, values, holders)) if paths else result


def with_stores(result: Any, record: Record) -> Any:
    """The same for a whole trace. Each call repeats these stores, so a place that was only
    written, as by `self.last = x`, needs no guard.
    """
    record.note_traced_logs()
    updated = with_stray_tracers(result, record.stores())
    for holder, key in updated.assignments.places if updated is not result else ():
        if (place := (entry, id(holder), key)) in record.overwritten:
            record.facts.pop(place, None)
    return updated

"""Records a trace, and judges its side effects, which would otherwise happen only once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from tangens.core.errors import explain, name_of
from tangens.core.tracer import Box, Tracer
from tangens.recording import facts
from tangens.recording.facts import MISSING, Fact
from tangens.recording.libraries import Access
from tangens.recording.record import Record
from tangens.recording.watcher import WATCHER, Watcher
from tangens.tree.containers import Structure, flatten_open, static_parts

Result = TypeVar("Result")

_ENTRIES = facts.entry, facts.element, facts.slot, facts.variable, facts.inherited


@contextmanager
def recording(name: str, roots: Sequence[Any], is_guarded: bool = False) -> Iterator[Record]:
    """Record what the block reads. The `roots` are outside, and the first is the function.

    It raises for a draw and for a write to a plain array. Other effects are left in `changed`.
    """
    watcher = Watcher(WATCHER.get(), is_guarded)
    for root in roots:
        watcher.record.meet(root)
    token = WATCHER.set(watcher)
    try:
        yield watcher.record
    finally:
        WATCHER.reset(token)
        watcher.draws.close()
    watcher.finish()
    changed = {fact.read for fact in watcher.record.changed}
    if watcher.draws.has_drawn or facts.state in changed:
        cause = f"{name_of(roots[0])} draws from a NumPy or Python generator under {name}"
        cure = "That draw would be made once, and then repeat. Pass in a tg.random generator."
        raise RuntimeError(explain(cause, cure))
    if changed & {facts.elements, facts.header}:
        cause = f"{name_of(roots[0])} writes to a plain array from outside {name}"
        cure = "Pass the array as an argument, or in a loop make it part of the carry."
        raise ValueError(explain(cause, f"That write would happen only once. {cure}"))


def roots_of(function: Any, *trees: Any) -> list[Any]:
    """A function, and the objects that it can be given out of these trees."""
    leaves, structure = flatten_open(trees)
    return [function, *leaves, *static_objects(structure)]


def static_objects(structure: Structure) -> list[Any]:
    """A tree's classes and static values, with their items, which rebuilding it may take out."""
    found = {id(x): x for x in static_parts(structure)}
    pending = list(found.values())
    for value in pending:
        if issubclass(type(value), tuple | list | dict | set | frozenset):
            new = {id(x): x for x in facts.parts(value, None) if id(x) not in found}
            found |= new
            pending += new.values()
    return pending


class CacheFilled(Exception):
    """A body must be traced again."""


def retried(trace: Callable[..., Result], *args: Any) -> Result:
    while True:
        with suppress(CacheFilled):
            return trace(*args)


class Body:
    """A function that is traced once, but runs for many rows or steps, or perhaps not at all.

    It may fill a cache that is outside it, but change nothing else there. Only a second trace tells
    a cache from a counter that starts empty, so the first then ends with `CacheFilled`.
    """

    def __init__(self, name: str, function: Any, *trees: Any, is_branch: bool = False) -> None:
        self._name, self._roots, self._is_branch = name, roots_of(function, *trees), is_branch
        self._has_filled = False

    @contextmanager
    def watched(self) -> Iterator[None]:
        with recording(self._name, self._roots) as record:
            yield
        lost = [x for x in record.changed if self._has_filled or not self._fills(record, x)]
        if lost or record.unseen:
            what = record.describe(lost[0]) if lost else record.unseen[0]
            cause = f"{name_of(self._roots[0])} changes {what}, which is from outside {self._name}"
            cure = "Return the new value instead, or in a loop make it part of the carry."
            raise ValueError(explain(cause, f"That would happen only once, while tracing. {cure}"))
        if record.changed:
            self._has_filled = True
            raise CacheFilled

    def _fills(self, record: Record, fact: Fact) -> bool:
        """Whether plain values were put where there were none."""
        now = fact.now()
        if fact.read is facts.parts and isinstance(fact.holder, dict):
            before = dict(zip(fact.value[::2], fact.value[1::2]))
            keys = {**before, **fact.holder}
            entries = (Fact(facts.entry, fact.holder, x, before.get(x, MISSING)) for x in keys)
            return all(x.holds() or self._fills(record, x) for x in entries)
        if self._is_branch and (fact.read, id(fact.holder), fact.key) in record.overwritten:
            return False  # A cache is looked into before it is filled.
        was_empty = fact.read in _ENTRIES and (fact.value is MISSING or fact.value is None)
        return was_empty and not _holds_traced_values(now)


def _holds_traced_values(tree: Any) -> bool:
    with suppress(ValueError):  # It is cyclic.
        values = (x.root.value if isinstance(x, Box) else x for x in flatten_open(tree)[0])
        return any(isinstance(x, Tracer) for x in values)
    return False


def _all_that_could_be_read(roots: Iterable[Any]) -> Watcher:
    watcher = Watcher(None, is_guarded=False, is_running=False)
    for root in roots:
        watcher.record.meet(root)
    watcher.unwatched.follow(roots, Access.PROTOCOLS)
    return watcher


def reachable(*roots: Any) -> Iterator[np.ndarray[Any, Any] | Tracer]:
    """The arrays and tracers that these could lead to. It searches only if it is iterated over."""
    watcher = _all_that_could_be_read(roots)
    yield from watcher.record.arrays()
    yield from watcher.unwatched.tracers


def reachable_addresses(*roots: Any) -> Iterator[int]:
    """The same, for the addresses of all the objects that could be looked into."""
    yield from _all_that_could_be_read(roots).record.holders()

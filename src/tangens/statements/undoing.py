"""Finds what a block has changed outside itself, from the facts of its record, and undoes that."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tangens.core.tracer import Tracer
from tangens.recording import facts
from tangens.recording.facts import MISSING, Fact, same
from tangens.statements.places import Entry, Items, Place, Slot, Tail
from tangens.statements.refusal import Refusal


def appended(items: list[Any], _: None) -> int:
    """As `facts.length`, for a list that is appended to rather than read."""
    return len(items)


def last_item(items: list[Any], count: int) -> None:
    """A fact that always holds. It says that `items[-count]` was read."""


def undoable(found: Iterable[Fact]) -> Iterator[Fact]:
    """Those about plain objects. A block keeps track of traced arrays by itself."""
    stored = (x for x in found if x.read is not facts.replay or x.key is facts.ORDER)
    return (x for x in stored if not issubclass(type(x.holder), Tracer))


def refuse_order() -> NoReturn:
    cause = "the order of a dict's keys depends on the path that is taken"
    raise Refusal.of(cause, "Add its keys beforehand, and only assign to them here.")


class Changes:
    """Making one restores all that the facts are about."""

    def __init__(self, found: Sequence[Fact]) -> None:
        self.values: dict[Place, Any] = {}
        """What each place had been changed to."""
        self.arrays: list[Any] = []
        """The plain arrays that had been written to."""
        self.others: list[Any] = []
        """The other objects that had been changed, which are no places."""
        self.has_reordered = False
        """Whether a key of a dict had been moved, or deleted and then added again after others."""
        holders: dict[int, list[Fact]] = {}
        for fact in undoable(found):
            holders.setdefault(id(fact.holder), []).append(fact)
        broken = [own for own in holders.values() if not all(fact.holds() for fact in own)]
        for own in reversed(broken):  # Arrays may overlap, and the first copy is the oldest.
            self._undo(own[0].holder, own[::-1])
        self.values = dict(reversed(self.values.items()))

    def _undo(self, holder: Any, latest_first: list[Fact]) -> None:
        if isinstance(holder, dict):
            self._undo_entries(holder, latest_first)
        elif isinstance(holder, list | deque):
            self._undo_items(holder, latest_first)
        else:
            for fact in latest_first:
                self._undo_other(fact) if not fact.holds() else None

    def _undo_entries(self, holder: dict[Any, Any], latest_first: list[Fact]) -> None:
        orders = [fact.value for fact in latest_first if fact.key is facts.ORDER]
        after = {key: facts.entry(holder, key) for key in (holder if orders else dict.keys(holder))}
        for fact in latest_first:
            if fact.read is facts.entry:
                Entry(holder, fact.key).set(fact.value)
            elif fact.read is facts.parts:
                holder.clear()
                for key, value in zip(fact.value[::2], fact.value[1::2]):
                    holder[key] = value
        if orders:  # This comes last, as putting the entries back loses it.
            facts.restore_order(holder, *orders)
        order = [x for x in {**holder, **after} if x in after]
        self.has_reordered |= not all(map(same, order, after))
        for key in reversed({**after, **holder}):
            if not same(value := after.get(key, MISSING), facts.entry(holder, key)):
                self.values[Entry(holder, key)] = value

    def _undo_items(self, holder: Any, latest_first: list[Fact]) -> None:
        after = tuple(holder)
        for fact in latest_first:
            if fact.read is facts.parts:
                Items(holder).set([x for x in fact.value if x is not type(holder)])
            elif fact.read is appended:
                del holder[fact.value :]
            elif fact.read is facts.element and fact.value is not MISSING:
                holder[fact.key : fact.key + 1] = [fact.value]
        is_appended = all(fact.read in (appended, last_item) for fact in latest_first)
        start = len(holder) if is_appended else 0
        self.values[Tail(holder, start) if is_appended else Items(holder)] = after[start:]

    def _undo_other(self, fact: Fact) -> None:
        read, holder, key, before = fact
        if read in (facts.slot, facts.variable):
            place = Slot(holder, key)
            self.values[place] = place.get()
            place.set(before)
        elif read is facts.elements and not holder.dtype.hasobject:
            part = key.of(holder)
            order: Any = "F" if part.flags.f_contiguous else "C"
            old = np.frombuffer(before, holder.dtype).reshape(part.shape, order=order)
            np.asarray(holder)[key.index] = old
            self.arrays.append(holder)
        elif read is facts.inherited:
            setattr(holder, key, before) if before is not MISSING else delattr(holder, key)
            self.others.append(holder)
        elif isinstance(holder, set):
            holder.clear()
            holder.update(before)
            self.others.append(holder)
        elif read is not facts.parts or not _has_attributes(holder):
            self.others.append(holder)


def _has_attributes(holder: Any) -> bool:
    """Whether all that changes in an object is in its dict, which has facts of its own."""
    return bool(type(holder).__dictoffset__) and not hasattr(type(holder), "__slots__")

"""The steps that build a tree of a known structure, as its `unflatten` would.

Native code runs them (`compiler/native/trees.py`). They fill one table of parts: first the values
that it is given, and then what each step makes. Children are made before their container.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from optree import PyTreeKind

from tangens.tree.containers import Structure, is_plain_record, is_record

_namespace = attrgetter("__dict__")


class Maker(IntEnum):
    TUPLE = 0
    LIST = 1
    CALL = 2  # Its `value` is a function of one part.
    CONSTANT = 3


class Item(NamedTuple):
    key: object
    place: int


class Make(NamedTuple):
    """Makes an object of the parts at `places`. It then gets the `items`."""

    maker: int
    value: object = None
    places: Sequence[int] = ()
    items: Sequence[Item] = ()
    as_attributes: bool = False
    """Whether the items are set as by `object.__setattr__`. If not, the object is a dict."""


class Packing(NamedTuple):
    """A function from a tuple of at least `given` values to the part at `root`."""

    given: int
    steps: Sequence[Make]
    root: int


def packing(structure: Structure, leaves: Sequence[object], varying: Sequence[int]) -> Packing:
    """The steps to a tree of these leaves, of which the given values replace the `varying` ones."""
    table, given = _Table(len(varying)), {at: place for place, at in enumerate(varying)}
    places = (given[at] if at in given else table.constant(x) for at, x in enumerate(leaves))
    made: list[int] = []
    pending = [(structure, False)]
    while pending:
        part, has_children = pending.pop()
        if has_children:
            first = len(made) - part.num_children
            made[first:] = [table.container(part, made[first:])]
        elif (level := part.one_level()) is not None:
            pending += [(level, True), *((x, False) for x in reversed(part.children()))]
        else:
            made.append(next(places))
    return Packing(len(varying), table.steps, made[0])


class _Table:
    """Each method adds steps, and returns the place of what they make."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.steps: list[Make] = []

    def _add(self, step: Make) -> int:
        self.steps.append(step)
        return self._count + len(self.steps) - 1

    def constant(self, value: object) -> int:
        return self._add(Make(Maker.CONSTANT, value))

    def _call(self, function: Callable[[Any], object], at: int, items: Sequence[Item] = ()) -> int:
        return self._add(Make(Maker.CALL, function, [at], items))

    def container(self, level: Structure, children: list[int]) -> int:
        kind = level.type
        if level.kind == PyTreeKind.NONE:
            return self.constant(None)
        if level.kind == PyTreeKind.LIST:
            return self._add(Make(Maker.LIST, places=children))
        if level.kind == PyTreeKind.DICT:
            # A copy has the keys in their original order, and all the room that it needs.
            model: Any = level.unflatten(children)
            return self._call(dict.copy, self.constant(model), [Item(*x) for x in model.items()])
        if kind and is_plain_record(kind):
            instance = self._call(object.__new__, self.constant(kind))
            self._call(_namespace, instance, list(map(Item, level.entries(), children)))
            return instance
        if kind and is_record(kind) and not issubclass(kind, tuple):
            slots = list(map(Item, level.entries(), children))
            return self._add(Make(Maker.CALL, object.__new__, [self.constant(kind)], slots, True))
        items = self._add(Make(Maker.TUPLE, places=children))
        if kind and level.kind == PyTreeKind.NAMEDTUPLE:
            return self._call(partial(tuple.__new__, kind), items)
        return items if level.kind == PyTreeKind.TUPLE else self._call(level.unflatten, items)

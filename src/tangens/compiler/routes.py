"""The native way from a call's arguments to an entry point, which takes leaves.

A route checks that the containers are as they were, collects the leaves and calls the entry point.
It returns NotImplemented where they are not.
"""

from collections.abc import Collection, Sequence
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import optree

from tangens.compiler.entry import Entry
from tangens.compiler.native.runtime import (
    ARGUMENTS,
    FIRST_SLOT,
    LENGTH,
    LIST_ITEMS,
    OWNED,
    TUPLE_ITEMS,
    TYPE,
    ZERO,
)
from tangens.compiler.native.table import Slot, Table
from tangens.tree.containers import Structure, flatten_in_order, is_plain_record
from tangens.tree.exact import is_plain_value
from tangens.tree.frozen import Frozen, is_run_time


class Route(NamedTuple):
    """As the runtime's dispatcher reads it."""

    names: tuple[str, ...] | None
    """Those of the keyword arguments, whose values follow the others."""
    function: Entry


def make_route(
    entry: Entry,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    static: Collection[int | str],
    leaf_count: int,
) -> Route:
    """A route for arguments like these. Those whose position or name is `static` are one leaf."""
    given, names = [*enumerate(args), *kwargs.items()], tuple(kwargs) or None
    if all(key in static or flatten_in_order(x)[1].is_leaf() for key, x in given):
        return Route(names, entry)
    table, walk = Table(), _Walk(leaf_count)
    for at, (key, argument) in enumerate(given):
        with walk.table.scratch():
            (walk.leaf if key in static else walk.tree)(
                walk.table.load(ARGUMENTS, 8 * at), argument
            )
    # A tuple owns the leaves, as another thread may empty their containers while the kernel runs.
    size = leaf_count + 2 * len(walk.deferred)
    table.require(table.call("PyTuple_New", table.number(size), into=OWNED))
    table.extend(walk.table)
    for cell, place, structure in walk.deferred:
        with table.scratch():
            _open_in_python(table, cell, place, structure)
    return Route(names, table.function(len(given), table.call_function(entry, OWNED, leaf_count)))


def _open_in_python(table: Table, cell: int, place: int, structure: Structure) -> None:
    """Hold from `place` on the leaves of the container in `cell`. The next cell gets their list."""
    opener = table.object(partial(_leaves_if_like, structure))
    container = table.load(OWNED, TUPLE_ITEMS + 8 * cell)
    leaves = table.require(table.call("PyObject_CallOneArg", opener, container))
    table.store(OWNED, TUPLE_ITEMS + 8 * (cell + 1), leaves)
    table.expect_object(leaves, TYPE, list)
    items = table.load(leaves, LIST_ITEMS)
    for at in range(structure.num_leaves):
        _hold(table, place + at, table.load(items, 8 * at))


def _leaves_if_like(structure: Structure, tree: Any) -> list[Any] | None:
    leaves, found = flatten_in_order(tree)
    return leaves if found == structure else None


def _is_simple(held: Any) -> bool:
    """Whether what a frozen leaf holds is one input, or a constant that cannot change."""
    is_constant = isinstance(held, FunctionType | np.ufunc) or is_plain_value(held)
    return is_constant or is_run_time(held)


def _hold(table: Table, place: int, slot: Slot) -> None:
    table.call("Py_IncRef", slot)
    table.store(OWNED, TUPLE_ITEMS + 8 * place, slot)


class _Walk:
    """Writes the rows that take a tree apart, given an example of it. They run no Python."""

    def __init__(self, leaf_count: int) -> None:
        self.table, self._found, self._leaf_count = Table(), 0, leaf_count
        self.deferred: list[tuple[int, int, Structure]] = []
        """Containers that only Python can open: where each waits, its first leaf, its structure."""

    def leaf(self, slot: Slot, _: Any = None) -> None:
        _hold(self.table, self._found, slot)
        self._found += 1

    def tree(self, slot: Slot, example: Any) -> None:
        table, kind = self.table, type(example)
        if kind is tuple or kind is list or optree.is_namedtuple_class(kind):
            self._sequence(slot, example)
        elif kind is dict and all(map(is_plain_value, example)):
            table.expect_object(slot, TYPE, dict)
            self._items(slot, example)
        elif is_plain_record(kind):
            table.expect_object(slot, TYPE, kind)
            attributes = table.require(table.call("PyObject_GenericGetDict", slot, ZERO))
            table.call("Py_DecRef", attributes)
            self._items(attributes, vars(example))
        elif kind is Frozen and _is_simple(held := example.__wrapped__):
            table.expect_object(slot, TYPE, Frozen)
            accept = self.leaf if is_run_time(held) else table.expect_same
            accept(table.load(slot, FIRST_SLOT), held)
        elif example is None:
            table.expect_same(slot, None)
        elif (structure := flatten_in_order(example)[1]).is_leaf():
            self.leaf(slot)
        else:
            cell = self._leaf_count + 2 * len(self.deferred)
            _hold(table, cell, slot)
            self.deferred.append((cell, self._found, structure))
            self._found += structure.num_leaves

    def _sequence(self, slot: Slot, example: Sequence[Any]) -> None:
        table = self.table
        table.expect_object(slot, TYPE, type(example))
        table.expect(slot, LENGTH, len(example))
        is_list = isinstance(example, list)
        items = table.load(slot, LIST_ITEMS) if is_list else table.offset(slot, TUPLE_ITEMS)
        for at, item in enumerate(example):
            with table.scratch():
                self.tree(table.load(items, 8 * at), item)

    def _items(self, slot: Slot, example: dict[Any, Any]) -> None:
        table = self.table
        table.expect(slot, LENGTH, len(example))
        position, key, value = table.number(0), table.slots(), table.slots()
        addresses = [table.address(cell) for cell in (position, key, value)]
        for name, item in example.items():
            with table.scratch():
                table.call("PyDict_Next", slot, *addresses)
                table.expect_same(key, name)
                self.tree(value, item)

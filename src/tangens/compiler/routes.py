"""The native way from a call's arguments to an entry point, which takes leaves.

A route checks that the containers are as they were, collects the leaves and calls the entry point.
It returns NotImplemented where they are not.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from tangens.compiler.entry import Entry
from tangens.compiler.native.layout import LIST_ITEMS, TUPLE_ITEMS, TYPE
from tangens.compiler.native.runtime import ARGUMENTS, OWNED
from tangens.compiler.native.table import Slot, Table
from tangens.compiler.native.walk import Walk
from tangens.tree.containers import Structure, flatten_in_order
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
    table, walk = Table(), _Collecting(leaf_count)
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


class _Collecting(Walk):
    def __init__(self, leaf_count: int) -> None:
        super().__init__()
        self._found, self._leaf_count = 0, leaf_count
        self.deferred: list[tuple[int, int, Structure]] = []
        """Containers that only Python can open: where each waits, its first leaf, its structure."""

    def leaf(self, slot: Slot, _: Any = None) -> None:
        _hold(self.table, self._found, slot)
        self._found += 1

    def other(self, slot: Slot, example: Any) -> None:
        if type(example) is Frozen and is_run_time(example.__wrapped__):
            self.leaf(self.inside_frozen(slot))
        elif (structure := flatten_in_order(example)[1]).is_leaf():
            self.leaf(slot)
        else:
            cell = self._leaf_count + 2 * len(self.deferred)
            _hold(self.table, cell, slot)
            self.deferred.append((cell, self._found, structure))
            self._found += structure.num_leaves


def _hold(table: Table, place: int, slot: Slot) -> None:
    table.hold(OWNED, TUPLE_ITEMS + 8 * place, slot)

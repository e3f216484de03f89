"""Tables that flatten and rebuild the trees of one structure."""

from collections.abc import Callable, Sequence
from typing import Any

from tangens.compiler.native.layout import LIST_ITEMS, TUPLE_ITEMS, TYPE
from tangens.compiler.native.runtime import ARGUMENTS, OWNED, ZERO
from tangens.compiler.native.table import LOW_HALF, Slot, Table
from tangens.compiler.native.walk import DEEPEST, Walk, is_sequence
from tangens.tree.containers import Structure, is_plain_record
from tangens.tree.frozen import Frozen, NotDifferentiated
from tangens.tree.shortcuts import Shortcut


class _NeedsPython(Exception):
    pass


def make_shortcut(structure: Structure, leaf_types: Sequence[type]) -> Shortcut | None:
    """None if the tree has a container that only Python can open."""
    if not (unflatten := make_builder(structure, list)):
        return None
    try:
        flatten = _Flattening(leaf_types).function(structure.unflatten(range(len(leaf_types))))
    except _NeedsPython:
        return None
    maps_every_leaf = not any(issubclass(kind, NotDifferentiated) for kind in leaf_types)
    return Shortcut(flatten, unflatten, structure, maps_every_leaf)


def make_builder(structure: Structure, given: type) -> Callable[[Any], Any] | None:
    """A native `structure.unflatten` for a list or a tuple, unless a container needs Python."""

    def depth(kind: type, _: Any, inner: Sequence[int]) -> int:
        # A subclass of a named tuple may have a `__new__` that does anything.
        is_plain = is_sequence(kind) and kind.__base__ in (object, tuple)
        is_whole = kind in (Frozen, type(None)) and not inner
        if not (kind is dict or is_plain or is_whole or is_plain_record(kind)):
            raise _NeedsPython
        return 1 + max(inner, default=0)

    try:
        if structure.walk([0] * structure.num_leaves, depth) >= DEEPEST:
            return None
    except _NeedsPython:
        return None
    numbered = structure.unflatten(range(structure.num_leaves))
    return _Building(structure.num_nodes - structure.num_leaves, given).function(numbered)


class _Flattening(Walk):
    """Its example's leaves are their own places among the leaves."""

    def __init__(self, leaf_types: Sequence[type]) -> None:
        super().__init__()
        table, self._types = self.table, leaf_types
        table.require(table.call("PyList_New", table.number(len(leaf_types)), into=OWNED))
        self._leaves = table.load(OWNED, LIST_ITEMS)

    def other(self, slot: Slot, example: Any) -> None:
        if type(example) is not int:
            raise _NeedsPython
        self.table.expect_object(slot, TYPE, self._types[example])
        self.table.hold(self._leaves, 8 * example, slot)

    def function(self, example: Any) -> Any:
        self.tree(self.table.load(ARGUMENTS, 0), example)
        return self.table.function(1, self.table.hand_over())


class _Building:
    """Its function takes a list or a tuple, as `given`, of exactly the right length."""

    def __init__(self, containers: int, given: type) -> None:
        self.table, self._given = Table(), given
        self._containers, self._made = containers, 0

    def function(self, example: Any) -> Callable[[Any], Any]:
        table = self.table
        leaves = table.load(ARGUMENTS, 0)
        is_list = self._given is list
        self._leaves = (
            table.load(leaves, LIST_ITEMS) if is_list else table.offset(leaves, TUPLE_ITEMS)
        )
        table.require(table.call("PyTuple_New", table.number(2 * self._containers), into=OWNED))
        table.call("Py_IncRef", root := self._tree(example))
        return table.function(1, root)

    def _new(self, function: str, *args: Slot) -> Slot:
        """An object that the owned tuple keeps until the end."""
        made = self.table.require(self.table.call(function, *args))
        self.table.store(OWNED, TUPLE_ITEMS + 8 * self._made, made)
        self._made += 1
        return made

    def _tree(self, example: Any) -> Slot:
        table, kind = self.table, type(example)
        if kind is int:
            return table.load(self._leaves, 8 * example)
        if kind is dict:
            return self._dict(example)
        if kind is list:
            made = self._new("PyList_New", table.number(len(example)))
            self._fill(table.load(made, LIST_ITEMS), example)
        elif is_sequence(kind):
            made = self._new("PyTuple_New", table.number(len(example)))
            self._fill(table.offset(made, TUPLE_ITEMS), example)
            if kind is not tuple:
                made = self._new("PyObject_Call", table.object(kind), made)
        elif is_plain_record(kind):
            made = self._new("PyType_GenericAlloc", table.object(kind), ZERO)
            # Not PyObject_GenericSetDict, which in Python 3.13.0 leaves the attributes unseen.
            name, attributes = table.object("__dict__"), self._dict(vars(example))
            status = table.call("PyObject_GenericSetAttr", made, name, attributes)
            table.expect_slot(status, 0, LOW_HALF)
        else:
            made = table.object(example)
        return made

    def _fill(self, items: Slot, example: Sequence[Any]) -> None:
        for at, item in enumerate(example):
            with self.table.scratch():
                self.table.hold(items, 8 * at, self._tree(item))

    def _dict(self, example: dict[Any, Any]) -> Slot:
        table = self.table
        made = self._new("PyDict_Copy", table.object(dict.fromkeys(example)))
        for key, item in example.items():
            with table.scratch():
                status = table.call("PyDict_SetItem", made, table.object(key), self._tree(item))
                table.expect_slot(status, 0, LOW_HALF)
        return made

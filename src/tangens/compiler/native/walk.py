"""Rows that check a tree's containers against an example's, and reach its parts."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np
import optree

from tangens.compiler.native.layout import FIRST_SLOT, LENGTH, LIST_ITEMS, TUPLE_ITEMS, TYPE
from tangens.compiler.native.runtime import ZERO
from tangens.compiler.native.table import Slot, Table
from tangens.tree.containers import is_plain_record
from tangens.tree.exact import is_plain_value
from tangens.tree.frozen import Frozen

DEEPEST = 100


def is_sequence(kind: type) -> bool:
    return kind is tuple or kind is list or optree.is_namedtuple_class(kind)


def is_frozen_constant(part: Any) -> bool:
    """Whether this is a frozen leaf that holds something which cannot change."""
    if type(part) is not Frozen:
        return False
    return isinstance(part.__wrapped__, FunctionType | np.ufunc) or is_plain_value(part.__wrapped__)


class Walk:
    """The rows run no Python, so the references that they borrow stay good."""

    def __init__(self) -> None:
        self.table, self._depth = Table(), 0

    def other(self, slot: Slot, example: Any) -> None:
        """Deal with a leaf, or a container that the rows cannot open."""
        raise NotImplementedError

    def tree(self, slot: Slot, example: Any) -> None:
        table, kind = self.table, type(example)
        self._depth += 1
        if self._depth > DEEPEST:
            self.other(slot, example)
        elif is_sequence(kind):
            self._sequence(slot, example)
        elif kind is dict and all(map(is_plain_value, example)):
            table.expect_object(slot, TYPE, dict)
            self._items(slot, example)
        elif is_plain_record(kind):
            table.expect_object(slot, TYPE, kind)
            attributes = table.require(table.call("PyObject_GenericGetDict", slot, ZERO))
            table.call("Py_DecRef", attributes)
            self._items(attributes, vars(example))
        elif is_frozen_constant(example):
            table.expect_same(self.inside_frozen(slot), example.__wrapped__)
        elif example is None:
            table.expect_same(slot, None)
        else:
            self.other(slot, example)
        self._depth -= 1

    def inside_frozen(self, slot: Slot) -> Slot:
        self.table.expect_object(slot, TYPE, Frozen)
        return self.table.load(slot, FIRST_SLOT)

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
        for (key, value), (name, item) in zip(table.items(slot, len(example)), example.items()):
            with table.scratch():
                table.expect_same(key, name)
                self.tree(value, item)

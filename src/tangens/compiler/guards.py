"""Guards on all that a traced function can reach besides its arguments, so that no cache is stale.

Each fact about those objects becomes rows of the entry point's table.
"""

import ctypes
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from tangens.compiler.native.runtime import CELL_CONTENTS, LENGTH, LIST_ITEMS, SLOTS, TUPLE_ITEMS
from tangens.compiler.native.table import ARRAY_DATA, ARRAY_STRIDES, LOW_HALF, Slot, Table
from tangens.core.reach import MISSING, Attribute, Cell, Contents, Fact, Item, Reach, Summary


class Guards:
    def __init__(self, roots: Iterable[Any], flattened: Container[type] = ()) -> None:
        self.table = Table()
        reach = Reach(roots, flattened)
        self.arrays = reach.instances(np.ndarray)
        for fact in reach.facts:
            with self.table.scratch():
                _expect(self.table, fact)

    def hold(self) -> bool:
        """Whether all still stands as it did."""
        return self._check() is True

    @cached_property
    def _check(self) -> Callable[[], Any]:
        table = Table()
        table.extend(self.table)
        table.call("Py_IncRef", verdict := table.object(True))
        return table.function(0, verdict)


def _expect(table: Table, fact: Fact) -> None:
    match fact:
        case Item(mapping, key, value):
            found = table.call("PyDict_GetItem", table.object(mapping), table.object(key))
            if value is MISSING:
                table.expect_slot(found, 0)
            else:
                table.expect_object(SLOTS, 8 * found, value)
        case Attribute(holder, name, value):
            _expect_result(table, value, "PyObject_GetAttr", holder, name)
        case Cell(cell, value):
            table.expect_object(table.object(cell), CELL_CONTENTS, value)
        case Contents(dict() as mapping):
            table.expect(table.object(mapping), LENGTH, len(mapping))
        case Contents(list() as items):
            held, copy = table.object(items), table.object(tuple(items))
            table.expect(held, LENGTH, len(items))
            _expect_memory(
                table, table.load(held, LIST_ITEMS), table.offset(copy, TUPLE_ITEMS), 8 * len(items)
            )
        case Contents(array):
            _expect_array(table, array)
        case Summary(summarize):
            before = summarize()
            _expect_result(table, True, "PyObject_CallNoArgs", lambda: summarize() == before)


def _expect_result(table: Table, value: Any, function: str, *args: Any) -> None:
    found = table.call(function, *map(table.object, args))
    table.call("Py_DecRef", found)
    table.expect_object(SLOTS, 8 * found, value)


def _expect_array(table: Table, array: Any) -> None:
    held = table.object(array)
    table.expect_array(held, array.shape, array.dtype, packed=False)
    table.expect_numbers(table.load(held, ARRAY_STRIDES), array.strides)
    table.expect(held, ARRAY_DATA, array.ctypes.data)
    low, high = np.lib.array_utils.byte_bounds(array)
    if high - low > 4 * array.nbytes:  # Say, a column: its neighbours are none of our business.
        _expect(table, Summary(array.tobytes))
    elif array.size:
        snapshot = np.empty(high - low, np.uint8)
        ctypes.memmove(snapshot.ctypes.data, low, high - low)
        _expect_memory(table, table.number(low), table.data(snapshot), high - low)


def _expect_memory(table: Table, a: Slot, b: Slot, size: int) -> None:
    table.expect_slot(table.call("memcmp", a, b, table.number(size)), 0, LOW_HALF)

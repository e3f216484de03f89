"""Guards on all that a traced function can reach besides its arguments, so that no cache is stale.

Each fact about those objects becomes rows of the entry point's table.
"""

import ctypes
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from tangens.compiler.native.layout import (
    ARRAY_DATA,
    ARRAY_STRIDES,
    CELL_CONTENTS,
    FUNCTION_PARTS,
    LENGTH,
    LIST_ITEMS,
    TUPLE_ITEMS,
    TYPE,
)
from tangens.compiler.native.runtime import SLOTS
from tangens.compiler.native.table import LOW_HALF, Slot, Table
from tangens.core.caching import cached_property
from tangens.core.reach import (
    MISSING,
    Attribute,
    Cell,
    Contents,
    Definition,
    Fact,
    Item,
    Reach,
    Summary,
)


class Guards:
    def __init__(self, roots: Iterable[Any], flattened: Container[type] = ()) -> None:
        self.table = Table()
        reach = Reach(roots, flattened)
        self.arrays = reach.instances(np.ndarray)
        self._facts, self._ends = reach.facts, [0]
        for fact in reach.facts:
            with self.table.scratch():
                _expect(self.table, fact)
            self._ends.append(len(self.table.rows))

    def hold(self) -> bool:
        """Whether all still stands as it did."""
        return self._check() is True

    @cached_property
    def _check(self) -> Callable[[], Any]:
        return self._checker(0, len(self._facts))

    def _checker(self, first: int, stop: int) -> Callable[[], Any]:
        """The function that checks some of the facts."""
        table = Table()
        table.extend(self.table)
        table.rows = table.rows[self._ends[first] : self._ends[stop]]
        table.call("Py_IncRef", verdict := table.object(True))
        return table.function(0, verdict)

    def what_changed(self) -> str:
        """The first thing that no longer stands as it did, by the name that the user gave it."""
        count = len(self._facts)
        at = bisect_left(range(count), True, key=lambda at: self._checker(0, at + 1)() is not True)
        match self._facts[at] if at < count else None:
            case Item(_, name, _) | Attribute(_, name, _) | Cell(_, name, _):
                return repr(name)
            case Definition(function):
                return f"the definition of {function.__name__}"
            case Contents(container) | Summary(container, _):
                links = (x for x in self._facts if isinstance(x, Item | Attribute | Cell))
                names = (repr(x[1]) for x in links if x.value is container)
                return f"the contents of {next(names, f'a {type(container).__name__}')}"
        return "something"


def _expect(table: Table, fact: Fact) -> None:
    match fact:
        case Item(mapping, key, value):
            found = table.call("PyDict_GetItem", table.object(mapping), table.object(key))
            _expect_found(table, found, value)
        case Attribute(holder, "__class__", value) if value is type(holder):
            table.expect_field(holder, TYPE, value)
        case Attribute(holder, name, value):
            found = table.call("PyObject_GetAttr", table.object(holder), table.object(name))
            table.call("Py_DecRef", found)
            table.call("PyErr_Clear")  # It may be missing.
            _expect_found(table, found, value)
        case Definition(function):
            for name, offset in FUNCTION_PARTS.items():
                if (part := getattr(function, name)) is not None:
                    table.expect_field(function, offset, part)
        case Cell(cell, _, value):
            table.expect_field(cell, CELL_CONTENTS, value)
        case Contents(dict() as mapping):
            pairs = list(dict.items(mapping))
            for (key, value), wanted in zip(table.items(table.object(mapping), len(pairs)), pairs):
                table.expect_same(key, wanted[0])
                table.expect_object(SLOTS, 8 * value, wanted[1])
        case Contents(list() as items):
            held, copy = table.object(items), table.object(tuple(items))
            table.expect(held, LENGTH, len(items))
            _expect_memory(
                table, table.load(held, LIST_ITEMS), table.offset(copy, TUPLE_ITEMS), 8 * len(items)
            )
        case Contents(array):
            _expect_array(table, array)
        case Summary(_, summarize):
            before = summarize()
            found = table.call("PyObject_CallNoArgs", table.object(lambda: summarize() == before))
            table.call("Py_DecRef", found)
            _expect_found(table, found, True)


def _expect_found(table: Table, found: Slot, value: Any) -> None:
    if value is MISSING:
        table.expect_slot(found, 0)
    else:
        table.expect_object(SLOTS, 8 * found, value)


def _expect_array(table: Table, array: Any) -> None:
    held = table.object(array)
    table.expect_array(held, array.shape, array.dtype, packed=False)
    table.expect_numbers(table.load(held, ARRAY_STRIDES), array.strides)
    table.expect(held, ARRAY_DATA, array.ctypes.data)
    low, high = np.lib.array_utils.byte_bounds(array)
    if high - low > 4 * array.nbytes:  # Say, a column: its neighbours are none of our business.
        _expect(table, Summary(array, array.tobytes))
    elif array.size:
        snapshot = np.empty(high - low, np.uint8)
        ctypes.memmove(snapshot.ctypes.data, low, high - low)
        _expect_memory(table, table.number(low), table.data(snapshot), high - low)


def _expect_memory(table: Table, a: Slot, b: Slot, size: int) -> None:
    table.expect_slot(table.call("memcmp", a, b, table.number(size)), 0, LOW_HALF)

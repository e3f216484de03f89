"""Guards on all that a traced function can reach besides its arguments, so that no cache is stale.

Each fact about those objects becomes one or more calls of C functions with a known result.
"""

import ctypes
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tangens.compiler.native import layout
from tangens.compiler.native.calling import Guard
from tangens.compiler.native.functions import address_of, guard_counter
from tangens.compiler.native.records import NULL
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

_FUNCTION_PARTS = {
    "__code__": "PyFunction_GetCode",
    "__defaults__": "PyFunction_GetDefaults",
    "__kwdefaults__": "PyFunction_GetKwDefaults",
}
_bytes_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyBytes_FromStringAndSize", ctypes.pythonapi)
)


class Guards:
    def __init__(self, roots: Iterable[object], flattened: Container[type] = ()) -> None:
        reach = Reach(roots, flattened)
        self.arrays: list[NDArray[Any]] = reach.instances(np.ndarray)
        pairs = [(fact, guard) for fact in reach.facts for guard in _guards_of(fact)]
        self.native = [guard for _, guard in pairs]
        self._facts = [fact for fact, _ in pairs]
        """The fact that each native guard checks."""

    def hold(self) -> bool:
        """Whether nothing that they watch has changed."""
        return self._count_holding() == len(self.native)

    @cached_property
    def _count_holding(self) -> Callable[[], int]:
        return guard_counter(self.native)

    def what_changed(self) -> str:
        """The first thing that has changed, by the name that the user gave it."""
        match self._facts[self._count_holding() :]:
            case [Item(_, name, _) | Attribute(_, name, _) | Cell(_, name, _), *_]:
                return repr(name)
            case [Definition(function), *_]:
                return f"the definition of {function.__name__}"
            case [Contents(container) | Summary(container, _), *_]:
                links = (x for x in self._facts if isinstance(x, Item | Attribute | Cell))
                names = (repr(x[1]) for x in links if x.value is container)
                return f"the contents of {next(names, f'a {type(container).__name__}')}"
        return "something"


def returns(function: Callable[[], object], expected: object) -> Guard:
    """The guard that a Python function of no arguments returns this very object."""
    return Guard(address_of("PyObject_CallNoArgs"), function, NULL, expected, is_owned=True)


def _matches(comparison: str, watched: object, copy: object) -> Guard:
    return Guard(address_of(comparison), watched, copy, copy, is_owned=False)


def _guards_of(fact: Fact) -> Iterator[Guard]:
    match fact:
        case Item(mapping, key, value):
            found = NULL if value is MISSING else value
            yield Guard(address_of("PyDict_GetItem"), mapping, key, found, is_owned=False)
        case Attribute(holder, "__class__", value) if value is type(holder):
            yield Guard(address_of("PyObject_Type"), holder, NULL, value, is_owned=True)
        case Attribute(holder, name, value):
            args = holder, name, MISSING
            yield Guard(address_of("PyObject_CallObject"), getattr, args, value, is_owned=True)
        case Definition(function):
            for name, getter in _FUNCTION_PARTS.items():
                if (part := getattr(function, name)) is not None:
                    yield Guard(address_of(getter), function, NULL, part, is_owned=False)
        case Cell(cell, _, value):
            yield Guard(address_of("PyCell_Get"), cell, NULL, value, is_owned=True)
        case Contents(dict() as mapping):
            yield _matches("tangens_same_entries", mapping, [*chain(*dict.items(mapping))])
        case Contents(list() as items):
            yield _matches("tangens_same_items", items, list.copy(items))
        case Contents(array):
            yield from _array_guards(array)
        case Summary(_, summarize):
            before = summarize()
            yield returns(lambda: summarize() == before, True)


def _array_guards(array: NDArray[Any]) -> Iterator[Guard]:
    """Its C structure comes first, since the pointers there say where the rest is."""
    fields = _same_memory(id(array) + layout.ARRAY_DATA, layout.ARRAY_FLAGS - layout.ARRAY_DATA)
    yield fields._replace(kept=(array, array.dtype))
    for field in (layout.ARRAY_SHAPE, layout.ARRAY_STRIDES) if array.ndim else ():
        yield _same_memory(layout.word_at(id(array) + field), 8 * array.ndim)
    low, high = np.lib.array_utils.byte_bounds(array)
    if high - low > 4 * array.nbytes:  # As for a column, most of this span belongs to other arrays.
        yield from _guards_of(Summary(array, array.tobytes))
    elif array.size:
        yield _same_memory(low, high - low)


def _same_memory(address: int, size: int) -> Guard:
    return _matches("tangens_same_bytes", address, _bytes_at(address, size))

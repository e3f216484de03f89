"""Tables for the native entry point, which checks, calls and builds objects as their rows say."""

import ctypes
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tangens.compiler.native.layout import (
    ARRAY_DTYPE,
    ARRAY_FLAGS,
    ARRAY_NDIM,
    ARRAY_SHAPE,
    BYTES_DATA,
    C_CONTIGUOUS_AND_ALIGNED,
    HEADER,
    LENGTH,
    NUMBER,
    TUPLE_ITEMS,
    TYPE,
    WRITEABLE,
)
from tangens.compiler.native.runtime import OWNED, RESERVED_SLOTS, SLOTS, ZERO, Op, runtime
from tangens.core.types import DType, Shape

Slot = int

_NUMPY_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}
_CONVENTIONS = {"tangens_entry": 0x80, "tangens_dispatch": 0x82}  # METH_FASTCALL, and METH_KEYWORDS
_TYPE_FLAGS, _HAS_VECTORCALL = HEADER + 152, 1 << 11
LOW_HALF = 0xFFFFFFFF


@cache
def address_of(function: str) -> int:
    """A function of the runtime, of NumPy's or CPython's C interface, or of the C library."""
    if function in runtime():
        return runtime()[function]
    if function in _NUMPY_FUNCTIONS:
        capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        table = unwrap(address_of("PyCapsule_GetPointer"))(capsule, None)
        return ctypes.c_int64.from_address(table + 8 * _NUMPY_FUNCTIONS[function]).value
    return ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0


class _Scratch:
    def __init__(self, table: "Table") -> None:
        self._table = table

    def __enter__(self) -> None:
        self._free = self._table._free

    def __exit__(self, *_: object) -> None:
        self._table._free = self._free


class Table:
    def __init__(self) -> None:
        self.rows: list[int] = []
        self.kept: list[Any] = []
        """The objects whose addresses the rows hold."""
        self.slot_count = len(RESERVED_SLOTS)
        self._free = self.slot_count

    def _row(
        self, op: Op, a: int = 0, b: int = 0, c: int = 0, d: int = 0, e: int = 0, f: int = 0
    ) -> None:
        self.rows += op, a, b, c, d, e, f

    def slots(self, count: int = 1) -> Slot:
        """The first of some consecutive slots."""
        self._free += count
        if self._free > self.slot_count:
            self.slot_count = self._free
        return self._free - count

    def scratch(self) -> "_Scratch":
        """Slots taken inside its `with` block are free again afterwards."""
        return _Scratch(self)

    def extend(self, other: "Table") -> None:
        """Add the rows of another table, which overwrite the slots that it has taken."""
        self.rows += other.rows
        self.kept += other.kept
        self.slot_count = max(self.slot_count, other.slot_count)

    def offset(self, base: Slot, offset: int, into: Slot | None = None) -> Slot:
        into = self.slots() if into is None else into
        self._row(Op.OFFSET, into, base, offset)
        return into

    def number(self, value: int, into: Slot | None = None) -> Slot:
        return self.offset(ZERO, value, into)

    def object(self, value: Any) -> Slot:
        self.kept.append(value)
        return self.number(id(value))

    def address(self, slot: Slot, into: Slot | None = None) -> Slot:
        return self.offset(SLOTS, 8 * slot, into)

    def data(self, values: Any, into: Slot | None = None) -> Slot:
        """The address of an array's elements."""
        self.kept.append(values)
        return self.number(values.ctypes.data, into)

    def numbers(self, values: Sequence[int]) -> Slot:
        """The address of these words."""
        self.kept.append(words := array("q", values))
        return self.number(words.buffer_info()[0])

    def load(self, base: Slot, offset: int, into: Slot | None = None) -> Slot:
        into = self.slots() if into is None else into
        self._row(Op.LOAD, into, base, offset)
        return into

    def store(self, base: Slot, offset: int, value: Slot) -> None:
        self._row(Op.STORE, value, base, offset)

    def hold(self, base: Slot, offset: int, value: Slot) -> None:
        """Store a new reference to an object."""
        self._row(Op.HOLD, value, base, offset)

    def hand_over(self) -> Slot:
        """Take the owned reference, to return it."""
        result = self.offset(OWNED, 0)
        self.number(0, into=OWNED)
        return result

    def call(self, function: str, *args: Slot, into: Slot | None = None) -> Slot:
        into = self.slots() if into is None else into
        b, c, d, e = *args, *[ZERO] * (4 - len(args))
        self._row(Op.CALL, into, b, c, d, e, address_of(function))
        return into

    def call_function(self, function: Any, arguments: Slot, count: int) -> Slot:
        """Call another table's function on the first items of a tuple."""
        items = self.offset(arguments, TUPLE_ITEMS)
        return self.call("tangens_entry", self.object(function.__self__), items, self.number(count))

    def new_array(self, shape: Shape, dtype: DType) -> Slot:
        words = [address_of("PyArray_NewFromDescr"), id(np.ndarray), id(dtype), len(shape), *shape]
        self.kept.append(dtype)
        return self.require(self.call("tangens_array", self.numbers(words)))

    def require(self, slot: Slot) -> Slot:
        self._row(Op.REQUIRE, 0, slot)
        return slot

    def expect(self, base: Slot, offset: int, value: int, mask: int = -1) -> None:
        self._row(Op.EXPECT, 0, base, offset, mask, value)

    def expect_slot(self, slot: Slot, value: int, mask: int = -1) -> None:
        self.expect(SLOTS, 8 * slot, value, mask)

    def expect_object(self, base: Slot, offset: int, value: Any) -> None:
        self.kept.append(value)
        self.expect(base, offset, id(value))

    def expect_field(self, holder: Any, offset: int, value: Any) -> None:
        """An object that is known now points to this value."""
        self.kept.append(holder)
        self.expect_object(ZERO, id(holder) + offset, value)

    def expect_same(self, slot: Slot, value: Any) -> None:
        """The slot holds this immutable value, or for any other this very object."""
        if type(value) in (str, int, bytes):
            self.kept.append(value)
            self._row(Op.EQUAL, 0, slot, id(value))
        elif type(value) is float:
            self.expect_object(slot, TYPE, float)
            self.expect(slot, NUMBER, np.float64(value).view(np.int64).item())
        elif type(value) is tuple:
            self.expect_object(slot, TYPE, tuple)
            self.expect(slot, LENGTH, len(value))
            for at, item in enumerate(value):
                with self.scratch():
                    self.expect_same(self.load(slot, TUPLE_ITEMS + 8 * at), item)
        else:
            self.expect_object(SLOTS, 8 * slot, value)

    def expect_array(self, slot: Slot, shape: Shape, dtype: DType, packed: bool) -> None:
        """Of a slot that is known to hold an array."""
        self.expect_object(slot, ARRAY_DTYPE, dtype)
        self.expect(slot, ARRAY_NDIM, len(shape), LOW_HALF)
        if packed:
            self.expect(slot, ARRAY_FLAGS, C_CONTIGUOUS_AND_ALIGNED, C_CONTIGUOUS_AND_ALIGNED)
        self.expect_numbers(self.load(slot, ARRAY_SHAPE), shape)

    def items(self, mapping: Slot, count: int) -> Iterator[tuple[Slot, Slot]]:
        """Expect this many items in a dict. Each step fills two slots with a key and its value."""
        self.expect(mapping, LENGTH, count)
        if not count:
            return
        position, key, value = self.number(0), self.slots(), self.slots()
        addresses = [self.address(cell) for cell in (position, key, value)]
        unused = self.slots()
        for _ in range(count):
            self.call("PyDict_Next", mapping, *addresses, into=unused)
            yield key, value

    def expect_writable(self, array: Slot) -> None:
        self.expect(array, ARRAY_FLAGS, WRITEABLE, WRITEABLE)

    def expect_numbers(self, base: Slot, numbers: Sequence[int]) -> None:
        for place, number in enumerate(numbers):
            self.expect(base, 8 * place, number)

    def function(self, argument_count: int, result: Slot) -> Callable[..., Any]:
        """The native function that runs these rows, and returns the new reference in `result`."""
        words = [argument_count, self.slot_count, *self.rows, Op.RETURN, 0, result, 0, 0, 0, 0]
        return native_function("tangens_entry", (array("q", words).tobytes(), self.kept))


def native_function(function: str, state: tuple[Any, ...]) -> Callable[..., Any]:
    """A function of the runtime as a built-in function, whose first argument is `state`."""
    create, definition = _method(function)
    made: Callable[..., Any] = create(definition, state, None)
    return made


@cache
def _method(function: str) -> tuple[Callable[..., Any], int]:
    """CPython's maker of built-in functions, and its definition of this one."""
    name = b"compiled"
    definition = (ctypes.c_int64 * 4)(
        id(name) + BYTES_DATA, address_of(function), _CONVENTIONS[function], 0
    )
    ctypes.pythonapi.Py_IncRef(
        ctypes.py_object((name, definition))
    )  # Entry points may outlive this module.
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    )
    return signature(address_of("PyCFunction_NewEx")), ctypes.addressof(definition)


Class = TypeVar("Class", bound=type)


def keeps_vectorcall(cls: Class) -> Class:
    """Let a subclass be called without a tuple, as its base is. From 3.12 on, Python does this."""
    flags = ctypes.c_ulong.from_address(id(cls) + _TYPE_FLAGS)
    if flags.value == cls.__flags__:
        flags.value |= cls.__mro__[1].__flags__ & _HAS_VECTORCALL
    return cls

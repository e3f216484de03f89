"""The native code between a Python call and a kernel, and the records that tell it what to do.

`@dispatch` tries a compiled function's fast paths in turn. `@entry` checks arguments and guards,
allocates the results and runs a kernel. Both are built-in functions of Python, whose `self` is a
tuple that begins with the address of their record.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tangens.compiler.native import layout
from tangens.compiler.native.records import (
    Address,
    end,
    for_each,
    load_fields,
    load_item,
    load_word,
    loop,
    require,
)

_PY_EQ, _TP_TRAVERSE = 2, 71
_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02
_MOST_SLOTS_ON_STACK = 512


class Guard(NamedTuple):
    """It holds if the C call `function(first, second)` returns `expected`."""

    function: Address
    first: Address
    second: Address
    expected: Address
    is_owned: bool
    """Whether the function returns a new reference."""
    kept: object = None
    """The objects that must stay alive, as the guard relies on their addresses."""


class Kind(IntEnum):
    """How an argument reaches the kernel."""

    ARRAY = 0
    NUMBER = 1  # A float, a complex number or a NumPy scalar: its object holds its bits.
    INTEGER = 2  # Python's int or bool.
    STATIC = 3  # It does not: its value was compiled in.


class Parameter(NamedTuple):
    """What one argument must be."""

    type: object
    kind: int
    slot: int
    """The place of its address among the kernel's arguments."""
    value: Address
    """An array's dtype, or the static value."""
    is_same: object
    """A function that says whether another object of a static value's type can stand for it."""
    shape: Sequence[int]
    kept: object = None
    """The value, unless a guard sees to it that its address means no other object."""


class Result(NamedTuple):
    """A new array, or a NumPy scalar if it has no axes."""

    slot: int
    dtype: object
    shape: Sequence[int]


class Span(NamedTuple):
    """Some bytes of memory, from the address in a slot."""

    slot: int
    size: int


class Write(NamedTuple):
    """A result that is copied into an argument, if that is writable and overlaps no other span."""

    position: int
    slot: int
    source: int
    size: int
    """Of the argument, in bytes."""
    pieces: int
    """The result is copied in so many pieces, of `piece_size` bytes each."""
    piece_size: int
    offsets: int
    """The slot of the pieces' places in the argument, which are counted in pieces."""


class Entry(NamedTuple):
    parameters: Sequence[Parameter]
    guards: Sequence[Guard]
    results: Sequence[Result]
    writes: Sequence[Write]
    spans: Sequence[Span]
    slots: Sequence[int]
    """The kernel's arguments: the address of each constant, and 0 where each call fills one in."""
    kernel: Address
    report: object
    is_long: bool
    finish: object
    """A function from the tuple of results to what is returned, or `NULL` for the only result."""
    constants: object
    """The arrays that `slots` points into, which this keeps alive."""
    successor: object
    """A cell. Once `report` has put another entry point there, that one takes every call."""


class Dispatch(NamedTuple):
    guards: Sequence[Guard]
    """No fast path is tried unless these hold."""
    fast_paths: object
    """A cell that holds a tuple of pairs: the names of keyword arguments, and a function."""
    slow_path: object


class Catch(NamedTuple):
    """Calls `function`. If that raises, it calls `failed(error, the last argument)`."""

    function: object
    failed: object


# Each comparison takes a copy in a bytes object, and returns it if its first argument matches.
_GUARDS = f"""
; How many guards hold before the first that does not.
define i64 @tangens_count_holding(ptr %guards, i64 %guards.count) {{
  {for_each("guard", "guards", Guard)}
    %found = call ptr %guard.function(ptr %guard.first, ptr %guard.second)
    {require("is_owned", "ne i64 %guard.is_owned, 0", "compare")}
    call void @Py_DecRef(ptr %found)
    br label %compare
  compare:
    {require("holds", "eq ptr %found, %guard.expected", "guard.end")}
  {end("guard")}
  ret i64 %guard.index
}}

define internal ptr @if_equal(ptr %a, ptr %b, i64 %size, ptr %result) {{
  %order = call i32 @memcmp(ptr %a, ptr %b, i64 %size)
  %is_equal = icmp eq i32 %order, 0
  %answer = select i1 %is_equal, ptr %result, ptr null
  ret ptr %answer
}}

; The memory at an address.
define ptr @tangens_same_bytes(ptr %now, ptr %copy) {{
  %before = call ptr @PyBytes_AsString(ptr %copy)
  %size = call i64 @PyBytes_Size(ptr %copy)
  %answer = call ptr @if_equal(ptr %now, ptr %before, i64 %size, ptr %copy)
  ret ptr %answer
}}

; The addresses of a list's items.
define ptr @tangens_same_items(ptr %list, ptr %copy) {{
  %length = call i64 @PyList_Size(ptr %list)
  %size = mul i64 %length, 8
  %wanted = call i64 @PyBytes_Size(ptr %copy)
  {require("is_as_long", "eq i64 %size, %wanted", "differs")}
  {load_word("now", "list", layout.LIST_ITEMS)}
  %answer = call ptr @tangens_same_bytes(ptr %now, ptr %copy)
  ret ptr %answer
differs:
  ret ptr null
}}

; The addresses of a dict's keys and values in turn.
define ptr @tangens_same_entries(ptr %dict, ptr %copy) {{
  %position = alloca i64
  %pair = alloca [2 x ptr]
  %value = getelementptr ptr, ptr %pair, i64 1
  store i64 0, ptr %position
  %length = call i64 @PyDict_Size(ptr %dict)
  %size = mul i64 %length, 16
  %wanted = call i64 @PyBytes_Size(ptr %copy)
  {require("is_as_long", "eq i64 %size, %wanted", "differs")}
  %pairs = call ptr @PyBytes_AsString(ptr %copy)
  {loop("item", "length")}
    call i32 @PyDict_Next(ptr %dict, ptr %position, ptr %pair, ptr %value)
    %before = getelementptr [2 x ptr], ptr %pairs, i64 %item.index
    %same = call ptr @if_equal(ptr %pair, ptr %before, i64 16, ptr %copy)
    {require("is_same", "ne ptr %same, null", "differs")}
  {end("item")}
  ret ptr %copy
differs:
  ret ptr null
}}

; Compares one part with the next address of a copy. `%span` holds that place, and the copy's end.
define internal i32 @next_part(ptr %part, ptr %span) {{
  {load_word("at", "span", 0)}{load_word("end", "span", 8)}
  {require("remains", "ne ptr %at, %end", "differs")}
  {load_word("before", "at", 0)}
  {require("is_same", "eq ptr %part, %before", "differs")}
  %next = getelementptr ptr, ptr %at, i64 1
  store ptr %next, ptr %span
  ret i32 0
differs:
  ret i32 1
}}

; The addresses of all that any other object shows the garbage collector.
define ptr @tangens_same_parts(ptr %object, ptr %copy) {{
  %span = alloca [2 x ptr]
  %start = call ptr @PyBytes_AsString(ptr %copy)
  %size = call i64 @PyBytes_Size(ptr %copy)
  %end = getelementptr i8, ptr %start, i64 %size
  %end.at = getelementptr ptr, ptr %span, i64 1
  store ptr %start, ptr %span
  store ptr %end, ptr %end.at
  {load_word("type", "object", layout.TYPE)}
  %traverse = call ptr @PyType_GetSlot(ptr %type, i32 {_TP_TRAVERSE})
  %status = call i32 %traverse(ptr %object, ptr @next_part, ptr %span)
  %reached = load ptr, ptr %span
  {require("agree", "eq i32 %status, 0", "differs")}
  {require("are_all", "eq ptr %reached, %end", "differs")}
  ret ptr %copy
differs:
  ret ptr null
}}

; A list's item, or null if the list is too short.
define ptr @tangens_item(ptr %list, i64 %index) {{
  %length = call i64 @PyList_Size(ptr %list)
  {require("is_inside", "slt i64 %index, %length", "missing")}
  {load_word("items", "list", layout.LIST_ITEMS)}{load_item("item", "items", "index")}
  ret ptr %item
missing:
  ret ptr null
}}

; A new reference to an attribute, or null if it is not set.
define ptr @tangens_attribute(ptr %object, ptr %name) {{
  %found = call ptr @PyObject_GenericGetAttr(ptr %object, ptr %name)
  {require("is_missing", "eq ptr %found, null", "done")}
  call void @PyErr_Clear()
  br label %done
done:
  ret ptr %found
}}
"""

_ARGUMENT = f"""
; Whether an argument fits its parameter. If so, its slot points to its value, which may be `%cell`.
define internal i1 @accept(ptr %parameter, ptr %given, ptr %slots, ptr %cell) {{
  %overflow.at = alloca i32
  {load_fields("parameter", Parameter)}{load_word("type", "given", layout.TYPE)}
  %slot = getelementptr ptr, ptr %slots, i64 %parameter.slot
  {require("is_of_type", "eq ptr %type, %parameter.type", "no")}
  switch i64 %parameter.kind, label %array [
    i64 {Kind.NUMBER}, label %number
    i64 {Kind.INTEGER}, label %integer
    i64 {Kind.STATIC}, label %static]
array:
  {load_word("data", "given", layout.ARRAY_DATA)}{load_word("dtype", "given", layout.ARRAY_DTYPE)}
  {load_word("ndim", "given", layout.ARRAY_NDIM, "i32")}
  {load_word("shape", "given", layout.ARRAY_SHAPE)}
  {load_word("flags", "given", layout.ARRAY_FLAGS, "i32")}
  store ptr %data, ptr %slot
  %rank = zext i32 %ndim to i64
  %packing = and i32 %flags, {layout.C_CONTIGUOUS_AND_ALIGNED}
  {require("is_packed", f"eq i32 %packing, {layout.C_CONTIGUOUS_AND_ALIGNED}", "no")}
  {require("has_rank", "eq i64 %rank, %parameter.shape.count", "no")}
  {loop("axis", "rank")}
    {load_item("length", "shape", "axis.index", "i64")}
    {load_item("wanted", "parameter.shape", "axis.index", "i64")}
    {require("has_length", "eq i64 %length, %wanted", "no")}
  {end("axis")}
  ; An unpickled array's dtype is equal to NumPy's own, but another object.
  {require("is_other_dtype", "ne ptr %dtype, %parameter.value", "yes")}
  %equal = call i32 @PyObject_RichCompareBool(ptr %dtype, ptr %parameter.value, i32 {_PY_EQ})
  %has_dtype = icmp eq i32 %equal, 1
  ret i1 %has_dtype
number:
  %bits = getelementptr i8, ptr %given, i64 {layout.NUMBER}
  store ptr %bits, ptr %slot
  ret i1 true
integer:
  %word = call i64 @PyLong_AsLongLongAndOverflow(ptr %given, ptr %overflow.at)
  store i64 %word, ptr %cell
  store ptr %cell, ptr %slot
  %overflow = load i32, ptr %overflow.at
  %is_int64 = icmp eq i32 %overflow, 0
  ret i1 %is_int64
static:
  {require("is_other_value", "ne ptr %given, %parameter.value", "yes")}
  %answer = call ptr @PyObject_CallOneArg(ptr %parameter.is_same, ptr %given)
  call void @Py_DecRef(ptr %answer)
  %is_same = icmp eq ptr %answer, @true_object
  ret i1 %is_same
yes:
  ret i1 true
no:
  ret i1 false
}}
"""

_FITS = f"""
; Whether the arguments fit, the guards hold and the writes are safe. It fills the arguments' slots.
define internal i1 @fits(ptr %entry, ptr %arguments, i64 %count, ptr %slots, ptr %cells) {{
  {load_fields("entry", Entry)}
  {require("has_count", "eq i64 %count, %entry.parameters.count", "no")}
  {for_each("parameter", "entry.parameters", Parameter)}
    {load_item("given", "arguments", "parameter.index")}
    %cell = getelementptr [2 x i64], ptr %cells, i64 %parameter.slot
    %accepted = call i1 @accept(ptr %parameter, ptr %given, ptr %slots, ptr %cell)
    {require("is_accepted", "eq i1 %accepted, true", "no")}
  {end("parameter")}
  %holding = call i64 @tangens_count_holding(ptr %entry.guards, i64 %entry.guards.count)
  {require("all_hold", "eq i64 %holding, %entry.guards.count", "no")}
  {for_each("write", "entry.writes", Write)}
    {load_item("array", "arguments", "write.position")}
    {load_word("flags", "array", layout.ARRAY_FLAGS, "i32")}
    %writable = and i32 %flags, {layout.WRITEABLE}
    {require("is_writable", "ne i32 %writable, 0", "no")}
    {load_item("start", "slots", "write.slot", "i64")}
    %end = add i64 %start, %write.size
    {for_each("span", "entry.spans", Span)}
      {require("is_other", "ne i64 %span.slot, %write.slot", "span.next")}
      {load_item("low", "slots", "span.slot", "i64")}
      %high = add i64 %low, %span.size
      %from = call i64 @llvm.umax.i64(i64 %start, i64 %low)
      %to = call i64 @llvm.umin.i64(i64 %end, i64 %high)
      {require("is_apart", "uge i64 %from, %to", "no")}
    {end("span")}
  {end("write")}
  ret i1 true
no:
  ret i1 false
}}
"""

_RUN = f"""
; Makes the results and runs the kernel. Returns a new reference, or null: with an error set,
; unless the entry point now has a successor.
; Either way, the caller releases whatever has been put in `%objects`.
define internal ptr @run(ptr %entry, ptr %slots, ptr %cells, ptr %objects) {{
  {load_fields("entry", Entry)}
  {for_each("array", "entry.results", Result)}
    %slot = getelementptr ptr, ptr %slots, i64 %array.slot
    %cell = getelementptr [2 x i64], ptr %cells, i64 %array.slot
    store ptr %cell, ptr %slot
    {require("has_axes", "ne i64 %array.shape.count, 0", "array.next")}
    %ndim = trunc i64 %array.shape.count to i32
    call void @Py_IncRef(ptr %array.dtype)
    %new = call ptr @PyArray_NewFromDescr(ptr @ndarray, ptr %array.dtype,
      i32 %ndim, ptr %array.shape, ptr null, ptr null, i32 0, ptr null)
    {require("has_array", "ne ptr %new, null", "failed")}
    {load_word("data", "new", layout.ARRAY_DATA)}
    store ptr %data, ptr %slot
    %new.at = getelementptr ptr, ptr %objects, i64 %array.index
    store ptr %new, ptr %new.at
  {end("array")}

  %ran = call ptr @tangens_run(ptr %entry.kernel, ptr %slots, ptr %entry.report, i64 %entry.is_long)
  {require("has_run", "ne ptr %ran, null", "failed")}
  {for_each("write", "entry.writes", Write)}
    {load_item("target", "slots", "write.slot")}{load_item("source", "slots", "write.source")}
    {load_item("offsets", "slots", "write.offsets")}
    {loop("piece", "write.pieces")}
      {load_item("offset", "offsets", "piece.index", "i64")}
      %to = mul i64 %offset, %write.piece_size
      %from = mul i64 %piece.index, %write.piece_size
      %to.at = getelementptr i8, ptr %target, i64 %to
      %from.at = getelementptr i8, ptr %source, i64 %from
      call ptr @memcpy(ptr %to.at, ptr %from.at, i64 %write.piece_size)
    {end("piece")}
  {end("write")}
  {for_each("scalar", "entry.results", Result)}
    {require("has_no_axes", "eq i64 %scalar.shape.count, 0", "scalar.next")}
    {load_item("bits", "slots", "scalar.slot")}
    %boxed = call ptr @PyArray_Scalar(ptr %bits, ptr %scalar.dtype, ptr null)
    {require("has_scalar", "ne ptr %boxed, null", "failed")}
    %boxed.at = getelementptr ptr, ptr %objects, i64 %scalar.index
    store ptr %boxed, ptr %boxed.at
  {end("scalar")}

  {require("is_single", "eq ptr %entry.finish, null", "several")}
  %only = load ptr, ptr %objects
  call void @Py_IncRef(ptr %only)
  ret ptr %only
several:
  %tuple = call ptr @PyTuple_New(i64 %entry.results.count)
  {require("has_tuple", "ne ptr %tuple, null", "failed")}
  {loop("item", "entry.results.count")}
    {load_item("item", "objects", "item.index")}
    call void @Py_IncRef(ptr %item)
    call i32 @PyTuple_SetItem(ptr %tuple, i64 %item.index, ptr %item)
  {end("item")}
  %finished = call ptr @PyObject_CallOneArg(ptr %entry.finish, ptr %tuple)
  call void @Py_DecRef(ptr %tuple)
  ret ptr %finished
failed:
  ret ptr null
}}
"""


def _record(name: str, record: type) -> str:
    """Loads the record of a built-in function."""
    return f"""
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %{name} = call ptr @PyLong_AsVoidPtr(ptr %address){load_fields(name, record)}"""


# Returns NotImplemented, with nothing done, unless the call fits. It takes four words for each of
# the kernel's arguments: a cell of two for a number that no object holds, the slot, and at most one
# result's object. Those of a long list of arguments would overflow the stack, and go on the heap.
_ENTRY = f"""
define internal ptr @entry(ptr %self, ptr %arguments, i64 %count) {{
start:
  %stack = alloca [{_MOST_SLOTS_ON_STACK} x [4 x i64]]
  {_record("entry", Entry)}
  br label %ask
ask:
  %successor = call ptr @PyCell_Get(ptr %entry.successor)
  {require("is_replaced", "ne ptr %successor, null", "own")}
  %passed = call ptr @PyObject_Vectorcall(ptr %successor, ptr %arguments, i64 %count, ptr null)
  call void @Py_DecRef(ptr %successor)
  ret ptr %passed
own:
  {require("is_many", f"sgt i64 %entry.slots.count, {_MOST_SLOTS_ON_STACK}", "enter")}
  %taken = call ptr @PyMem_Calloc(i64 %entry.slots.count, i64 32)
  {require("has_failed", "eq ptr %taken, null", "enter")}
  call ptr @PyErr_NoMemory()
  ret ptr null
enter:
  %heap = phi ptr [null, %own], [%taken, %is_many.holds]
  %cells = select i1 %is_many, ptr %heap, ptr %stack
  %slots = getelementptr [2 x i64], ptr %cells, i64 %entry.slots.count
  %objects = getelementptr ptr, ptr %slots, i64 %entry.slots.count
  %size = mul i64 %entry.slots.count, 8
  call ptr @memcpy(ptr %slots, ptr %entry.slots, i64 %size)
  call ptr @memset(ptr %objects, i32 0, i64 %size)
  %fits = call i1 @fits(ptr %entry, ptr %arguments, i64 %count, ptr %slots, ptr %cells)
  {require("may_run", "eq i1 %fits, true", "refuse")}
  %result = call ptr @run(ptr %entry, ptr %slots, ptr %cells, ptr %objects)
  {loop("made", "entry.results.count")}
    {load_item("object", "objects", "made.index")}
    call void @Py_DecRef(ptr %object)
  {end("made")}
  call void @PyMem_Free(ptr %heap)
  {require("has_no_result", "eq ptr %result, null", "done")}
  %pending = call ptr @PyErr_Occurred()
  {require("has_raised", "ne ptr %pending, null", "ask")}
  br label %done
done:
  ret ptr %result
refuse:
  call void @PyMem_Free(ptr %heap)
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  %verdict = select i1 %raised, ptr null, ptr @not_implemented
  call void @Py_IncRef(ptr %verdict)
  ret ptr %verdict
}}
"""

# A fast path gets the values of the keyword arguments after the others, all by position.
_DISPATCH = f"""
define internal ptr @dispatch(ptr %self, ptr %arguments, i64 %positional, ptr %keywords) {{
  {_record("dispatch", Dispatch)}
  %holding = call i64 @tangens_count_holding(ptr %dispatch.guards, i64 %dispatch.guards.count)
  {require("all_hold", "eq i64 %holding, %dispatch.guards.count", "slow")}
  %has_none = icmp eq ptr %keywords, null
  %names = select i1 %has_none, ptr @empty_tuple, ptr %keywords
  %named = call i64 @PyTuple_Size(ptr %names)
  %count = add i64 %positional, %named
  %paths = call ptr @PyCell_Get(ptr %dispatch.fast_paths)
  %length = call i64 @PyTuple_Size(ptr %paths)
  {loop("path", "length")}
    %pair = call ptr @PyTuple_GetItem(ptr %paths, i64 %path.index)
    %wanted = call ptr @PyTuple_GetItem(ptr %pair, i64 0)
    %equal = call i32 @PyObject_RichCompareBool(ptr %names, ptr %wanted, i32 {_PY_EQ})
    {require("has_names", "eq i32 %equal, 1", "path.next")}
    %function = call ptr @PyTuple_GetItem(ptr %pair, i64 1)
    %result = call ptr @PyObject_Vectorcall(ptr %function, ptr %arguments, i64 %count, ptr null)
    {require("has_refused", "eq ptr %result, @not_implemented", "done")}
    call void @Py_DecRef(ptr %result)
  {end("path")}
  call void @Py_DecRef(ptr %paths)
  br label %slow
done:
  call void @Py_DecRef(ptr %paths)
  ret ptr %result
slow:
  %slowly = call ptr @PyObject_Vectorcall(
    ptr %dispatch.slow_path, ptr %arguments, i64 %positional, ptr %keywords)
  ret ptr %slowly
}}
"""

_CATCH = f"""
define internal ptr @catch(ptr %self, ptr %arguments, i64 %count) noinline optnone {{
  %raised = alloca [3 x ptr]
  {_record("catch", Catch)}
  %result = call ptr @PyObject_Vectorcall(ptr %catch.function, ptr %arguments, i64 %count, ptr null)
  {require("has_raised", "eq ptr %result, null", "fine")}
  %error.at = getelementptr ptr, ptr %raised, i64 1
  %traceback.at = getelementptr ptr, ptr %raised, i64 2
  call void @PyErr_Fetch(ptr %raised, ptr %error.at, ptr %traceback.at)
  call void @PyErr_NormalizeException(ptr %raised, ptr %error.at, ptr %traceback.at)
  %type = load ptr, ptr %raised
  %error = load ptr, ptr %error.at
  %traceback = load ptr, ptr %traceback.at
  ; The error and the last argument now stand side by side, as the arguments of `failed`.
  %end = getelementptr ptr, ptr %arguments, i64 %count
  {load_word("last", "end", -8)}
  store ptr %last, ptr %traceback.at
  %handled = call ptr @PyObject_Vectorcall(ptr %catch.failed, ptr %error.at, i64 2, ptr null)
  call void @Py_DecRef(ptr %type)
  call void @Py_DecRef(ptr %error)
  call void @Py_DecRef(ptr %traceback)
  ret ptr %handled
fine:
  ret ptr %result
}}
"""

_METHODS = f"""
; CPython's `PyMethodDef` for each built-in function, under the name of its record.
%Method = type {{ptr, ptr, i32, ptr}}
@name = private constant [9 x i8] c"compiled\\00"
@tangens_Entry = global %Method {{ptr @name, ptr @entry, i32 {_METH_FASTCALL}, ptr null}}
@tangens_Catch = global %Method {{ptr @name, ptr @catch, i32 {_METH_FASTCALL}, ptr null}}
@tangens_Dispatch = global %Method {{
  ptr @name, ptr @dispatch, i32 {_METH_FASTCALL | _METH_KEYWORDS}, ptr null}}
"""

OBJECTS = {
    "empty_tuple": (),
    "ndarray": np.ndarray,
    "not_implemented": NotImplemented,
    "true_object": True,
}
"""The Python objects that the text names. Their addresses differ from one process to the next."""

TEXT = _GUARDS + _ARGUMENT + _FITS + _RUN + _ENTRY + _DISPATCH + _CATCH + _METHODS
TEXT += "".join(f"@{name} = external global i8\n" for name in OBJECTS)

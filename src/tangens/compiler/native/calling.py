"""The native code between a Python call and a kernel, and the records that tell it what to do.

`@dispatch` tries a compiled function's fast paths in turn. `@entry` checks arguments and guards,
allocates the results and runs a kernel. Both are built-in functions of Python.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tangens.compiler.native import layout
from tangens.compiler.native.records import (
    METH_FASTCALL,
    METH_KEYWORDS,
    Address,
    end,
    for_each,
    load_fields,
    load_item,
    load_word,
    loop,
    methods,
    own_record,
    require,
)

_PY_EQ = 2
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
    offsets: int
    """The result is copied in pieces. This is the slot of their places, counted in pieces."""
    pieces: int
    """The slot of their number."""
    piece_size: int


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
"""

_ARGUMENT = f"""
; Whether an argument fits its parameter. If so, its slot points to its value, which may be `%cell`.
define internal i1 @accept(ptr %parameter, ptr %given, ptr %slots, ptr %cell) {{
  %overflow.at = alloca i32
  {load_fields("parameter", Parameter)}{load_word("type", "given", layout.TYPE)}
  %slot = getelementptr ptr, ptr %slots, i64 %parameter.slot
  {require("is_of_type", "eq ptr %type, %parameter.type", "no")}
  {require("is_array", f"eq i64 %parameter.kind, {Kind.ARRAY}", "number")}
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
  {require("is_number", f"eq i64 %parameter.kind, {Kind.NUMBER}", "integer")}
  %bits = getelementptr i8, ptr %given, i64 {layout.NUMBER}
  store ptr %bits, ptr %slot
  ret i1 true
integer:
  {require("is_integer", f"eq i64 %parameter.kind, {Kind.INTEGER}", "static")}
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
    {load_item("number", "slots", "write.pieces")}{load_word("pieces", "number", 0, "i64")}
    {loop("piece", "pieces")}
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
  %items = getelementptr i8, ptr %tuple, i64 {layout.TUPLE_ITEMS}
  %size = mul i64 %entry.results.count, 8
  call ptr @memcpy(ptr %items, ptr %objects, i64 %size)
  call ptr @memset(ptr %objects, i32 0, i64 %size)
  %finished = call ptr @PyObject_CallOneArg(ptr %entry.finish, ptr %tuple)
  call void @Py_DecRef(ptr %tuple)
  ret ptr %finished
failed:
  ret ptr null
}}
"""

# Returns NotImplemented, with nothing done, unless the call fits. It takes four words for each of
# the kernel's arguments: a cell of two for a number that no object holds, the slot, and at most one
# result's object. Those of a long list of arguments would overflow the stack, and go on the heap.
_ENTRY = f"""
define internal ptr @entry(ptr %self, ptr %arguments, i64 %count) {{
start:
  %stack = alloca [{_MOST_SLOTS_ON_STACK} x [4 x i64]]
  {own_record("entry", Entry)}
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
  {own_record("dispatch", Dispatch)}
  %holding = call i64 @tangens_count_holding(ptr %dispatch.guards, i64 %dispatch.guards.count)
  {require("all_hold", "eq i64 %holding, %dispatch.guards.count", "slow")}
  %has_none = icmp eq ptr %keywords, null
  %names = select i1 %has_none, ptr @empty_tuple, ptr %keywords
  {load_word("named", "names", layout.LENGTH, "i64")}
  %count = add i64 %positional, %named
  %paths = call ptr @PyCell_Get(ptr %dispatch.fast_paths)
  {load_word("length", "paths", layout.LENGTH, "i64")}
  %pairs = getelementptr i8, ptr %paths, i64 {layout.TUPLE_ITEMS}
  {loop("path", "length")}
    {load_item("pair", "pairs", "path.index")}{load_word("wanted", "pair", layout.TUPLE_ITEMS)}
    %equal = call i32 @PyObject_RichCompareBool(ptr %names, ptr %wanted, i32 {_PY_EQ})
    {require("has_names", "eq i32 %equal, 1", "path.next")}
    {load_word("function", "pair", layout.TUPLE_ITEMS + 8)}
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

TEXT = _GUARDS + _ARGUMENT + _FITS + _RUN + _ENTRY + _DISPATCH
TEXT += methods(
    Entry=("entry", METH_FASTCALL), Dispatch=("dispatch", METH_FASTCALL | METH_KEYWORDS)
)

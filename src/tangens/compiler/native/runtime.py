"""The native functions that every kernel shares: the entry point, errors, signals and memory.

A call's context is four words: its status, the integer that an error is about, the thread that
looks for signals, and when it does so next. Status 0 is success, and `k > 0` the kernel's `k`-th
fault.
"""

import ctypes
import mmap
import os
import time
from enum import IntEnum

from tangens.compiler.native.layout import (
    BYTES_DATA,
    CELL_CONTENTS,
    FUNCTION_SELF,
    LENGTH,
    TUPLE_ITEMS,
    TYPE,
    require_known_layout,
)
from tangens.compiler.native.target import current_target, load, once

OUT_OF_MEMORY = -1
_INTERRUPTED = -2
KEEPS_REGISTERS = '"no_caller_saved_registers"'
"""Marks the functions that loops call on rare paths. Where a call may overwrite the registers,
LLVM takes several times as long to allocate them. Only x86 heeds it."""
_LARGEST_SPARE = 2**27
_WORTH_HUGE_PAGES = 2**22
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)  # Only Linux has them.
_POLL_NANOSECONDS, _LONGEST_BACKOFF = 20_000_000, 1_000_000_000
_PY_EQ = 2


class Op(IntEnum):
    """What a row `op, a, b, c, d, e, f` of an entry table does to the slots `s`.

    A row that fails releases `s[OWNED]`, and returns the exception if there is one, or else
    NotImplemented.
    """

    OFFSET = 0  # s[a] = s[b] + c
    LOAD = 1  # s[a] = *(s[b] + c)
    STORE = 2  # *(s[b] + c) = s[a]
    EXPECT = 3  # Fails unless *(s[b] + c) & d == e.
    REQUIRE = 4  # Fails if s[b] is null.
    CALL = 5  # s[a] = f(s[b], s[c], s[d], s[e])
    RETURN = 6  # Releases s[OWNED], and returns s[b].
    EQUAL = 7  # Fails unless the objects s[b] and c are of one type, and equal.
    HOLD = 8  # Stores a new reference to the object s[a].


ROW_WORDS = 7
ZERO, SLOTS, ARGUMENTS, OWNED = RESERVED_SLOTS = range(4)
"""The slots that hold 0, the slots' own address, the arguments', and the one owned reference."""


def _field(name: str, position: int) -> str:
    return f"""
  %{name}.at = getelementptr i64, ptr %row, i64 {position}
  %{name} = load i64, ptr %{name}.at"""


def _slot(name: str) -> str:
    return f"""
  %s{name}.at = getelementptr i64, ptr %slots, i64 %{name}
  %s{name} = load ptr, ptr %s{name}.at"""


def _word(name: str, base: str, offset: int, type: str = "ptr") -> str:
    return f"""
  %{name}.at = getelementptr i8, ptr %{base}, i64 {offset}
  %{name} = load {type}, ptr %{name}.at"""


# `%self` is a tuple whose first item is the table: the numbers of arguments and slots, then rows.
_ENTRY = f"""
define ptr @tangens_entry(ptr %self, ptr %arguments, i64 %given) {{
start:
  %item = getelementptr i8, ptr %self, i64 {TUPLE_ITEMS}
  %bytes = load ptr, ptr %item
  %table = getelementptr i8, ptr %bytes, i64 {BYTES_DATA}
  %wanted = load i64, ptr %table
  %size.at = getelementptr i64, ptr %table, i64 1
  %size = load i64, ptr %size.at
  %first = getelementptr i64, ptr %table, i64 2
  %slots = alloca i64, i64 %size
  store ptr null, ptr %slots
  %slots.at = getelementptr i64, ptr %slots, i64 {SLOTS}
  store ptr %slots, ptr %slots.at
  %arguments.at = getelementptr i64, ptr %slots, i64 {ARGUMENTS}
  store ptr %arguments, ptr %arguments.at
  %owned.at = getelementptr i64, ptr %slots, i64 {OWNED}
  store ptr null, ptr %owned.at
  %fits = icmp eq i64 %given, %wanted
  br i1 %fits, label %step, label %fail
step:
  %row = phi ptr [%first, %start], [%next, %offset], [%next, %load], [%next, %store],
                 [%next, %expect], [%next, %require], [%next, %call], [%next, %equal],
                 [%next, %compare]
  %next = getelementptr i64, ptr %row, i64 {ROW_WORDS}
  {_field("op", 0)}{_field("a", 1)}{_field("b", 2)}{_field("c", 3)}{_field("d", 4)}{_field("e", 5)}
  {_slot("b")}
  %target = getelementptr i64, ptr %slots, i64 %a
  %address = getelementptr i8, ptr %sb, i64 %c
  switch i64 %op, label %return [
    i64 {Op.EXPECT}, label %expect  i64 {Op.OFFSET}, label %offset  i64 {Op.LOAD}, label %load
    i64 {Op.CALL}, label %call  i64 {Op.STORE}, label %store  i64 {Op.REQUIRE}, label %require
    i64 {Op.EQUAL}, label %equal  i64 {Op.HOLD}, label %hold]
offset:
  store ptr %address, ptr %target
  br label %step
load:
  %loaded = load i64, ptr %address, align 1
  store i64 %loaded, ptr %target
  br label %step
hold:
  %held = load ptr, ptr %target
  call void @Py_IncRef(ptr %held)
  br label %store
store:
  %stored = load i64, ptr %target
  store i64 %stored, ptr %address
  br label %step
expect:
  %word = load i64, ptr %address, align 1
  %found = and i64 %word, %d
  %holds = icmp eq i64 %found, %e
  br i1 %holds, label %step, label %fail
require:
  %exists = icmp ne ptr %sb, null
  br i1 %exists, label %step, label %fail
equal:
  %other = inttoptr i64 %c to ptr
  %is_same = icmp eq ptr %sb, %other
  br i1 %is_same, label %step, label %types
types:
  {_word("type", "sb", TYPE)}{_word("other.type", "other", TYPE)}
  %is_akin = icmp eq ptr %type, %other.type
  br i1 %is_akin, label %compare, label %fail
compare:
  %answer = call i32 @PyObject_RichCompareBool(ptr %sb, ptr %other, i32 {_PY_EQ})
  %is_equal = icmp eq i32 %answer, 1
  br i1 %is_equal, label %step, label %fail
call:
  {_slot("c")}{_slot("d")}{_slot("e")}{_field("f", 6)}
  %function = inttoptr i64 %f to ptr
  %returned = call ptr %function(ptr %sb, ptr %sc, ptr %sd, ptr %se)
  store ptr %returned, ptr %target
  br label %step
fail:
  %error = call ptr @PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  %verdict = select i1 %raised, ptr null, ptr @not_implemented
  call void @Py_IncRef(ptr %verdict)
  br label %return
return:
  %result = phi ptr [%sb, %step], [%verdict, %fail]
  %owned = load ptr, ptr %owned.at
  call void @Py_DecRef(ptr %owned)
  ret ptr %result
}}
"""

# What calling a compiled function runs. `%self` holds a cell with a tuple of routes, the Python
# function for the calls that none of them takes, and three context variables, each followed by the
# value that lets compiled code run.
_DISPATCH = f"""
define internal i1 @stands_at(ptr %pair) {{
  %found.at = alloca ptr
  {_word("variable", "pair", 0)}{_word("wanted", "pair", 8)}
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %found.at)
  %found = load ptr, ptr %found.at
  call void @Py_DecRef(ptr %found)
  %stands = icmp eq ptr %found, %wanted
  ret i1 %stands
}}

define internal i1 @have_names(ptr %names, ptr %wanted) {{
start:
  %is_none = icmp eq ptr %names, null
  %wants_none = icmp eq ptr %wanted, @none
  br i1 %is_none, label %none, label %compare
none:
  ret i1 %wants_none
compare:
  %answer = call i32 @PyObject_RichCompareBool(ptr %names, ptr %wanted, i32 {_PY_EQ})
  %equal = icmp eq i32 %answer, 1
  ret i1 %equal
}}

define ptr @tangens_dispatch(ptr %self, ptr %arguments, i64 %positional, ptr %names) {{
start:
  %first.pair = getelementptr i8, ptr %self, i64 {TUPLE_ITEMS + 16}
  %second.pair = getelementptr i8, ptr %self, i64 {TUPLE_ITEMS + 32}
  %first = call i1 @stands_at(ptr %first.pair)
  %second = call i1 @stands_at(ptr %second.pair)
  %third.pair = getelementptr i8, ptr %self, i64 {TUPLE_ITEMS + 48}
  %third = call i1 @stands_at(ptr %third.pair)
  %both = and i1 %first, %second
  %may = and i1 %both, %third
  {_word("cell", "self", TUPLE_ITEMS)}{_word("routes", "cell", CELL_CONTENTS)}
  call void @Py_IncRef(ptr %routes)
  {_word("length", "routes", LENGTH, "i64")}
  %count = select i1 %may, i64 %length, i64 0
  %items = getelementptr i8, ptr %routes, i64 {TUPLE_ITEMS}
  %is_unnamed = icmp eq ptr %names, null
  %tuple = select i1 %is_unnamed, ptr @empty_tuple, ptr %names
  {_word("named", "tuple", LENGTH, "i64")}
  %given = add i64 %positional, %named
  br label %look
look:
  %index = phi i64 [0, %start], [%next, %match], [%next, %missed]
  %next = add i64 %index, 1
  %remains = icmp slt i64 %index, %count
  br i1 %remains, label %match, label %python
match:
  %route.at = getelementptr ptr, ptr %items, i64 %index
  %route = load ptr, ptr %route.at
  {_word("wanted", "route", TUPLE_ITEMS)}
  %matches = call i1 @have_names(ptr %names, ptr %wanted)
  br i1 %matches, label %try, label %look
try:
  {_word("function", "route", TUPLE_ITEMS + 8)}{_word("table", "function", FUNCTION_SELF)}
  %result = call ptr @tangens_entry(ptr %table, ptr %arguments, i64 %given)
  %is_miss = icmp eq ptr %result, @not_implemented
  br i1 %is_miss, label %missed, label %done
missed:
  call void @Py_DecRef(ptr %result)
  br label %look
done:
  call void @Py_DecRef(ptr %routes)
  ret ptr %result
python:
  call void @Py_DecRef(ptr %routes)
  {_word("fallback", "self", TUPLE_ITEMS + 8)}
  %slow = call ptr @PyObject_Vectorcall(ptr %fallback, ptr %arguments, i64 %positional, ptr %names)
  ret ptr %slow
}}

; A recipe holds the address of PyArray_NewFromDescr, the class, the dtype, the rank and the shape.
define ptr @tangens_array(ptr %recipe) {{
  {_word("make", "recipe", 0)}{_word("class", "recipe", 8)}{_word("dtype", "recipe", 16)}
  {_word("rank", "recipe", 24, "i64")}
  %ndim = trunc i64 %rank to i32
  %shape = getelementptr i8, ptr %recipe, i64 32
  call void @Py_IncRef(ptr %dtype)
  %array = call ptr %make(
    ptr %class, ptr %dtype, i32 %ndim, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  ret ptr %array
}}

; How many spans of memory meet the first. `%sizes` begins with their number.
define i64 @tangens_overlaps(i64 %start, i64 %size, ptr %starts, ptr %sizes) {{
begin:
  %count = load i64, ptr %sizes
  %end = add i64 %start, %size
  br label %look
look:
  %index = phi i64 [0, %begin], [%next, %compare]
  %found = phi i64 [0, %begin], [%total, %compare]
  %remains = icmp slt i64 %index, %count
  br i1 %remains, label %compare, label %done
compare:
  %next = add i64 %index, 1
  %low.at = getelementptr i64, ptr %starts, i64 %index
  %low = load i64, ptr %low.at
  %length.at = getelementptr i64, ptr %sizes, i64 %next
  %length = load i64, ptr %length.at
  %high = add i64 %low, %length
  %from = call i64 @llvm.umax.i64(i64 %start, i64 %low)
  %to = call i64 @llvm.umin.i64(i64 %end, i64 %high)
  %meets = icmp ult i64 %from, %to
  %one = zext i1 %meets to i64
  %total = add i64 %found, %one
  br label %look
done:
  ret i64 %found
}}

declare i64 @llvm.umax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare i32 @PyObject_RichCompareBool(ptr, ptr, i32)
"""

# Returns null on failure, after `%report(status, payload)` has raised.
_RUN = f"""
@two_integers = private constant [3 x i8] c"LL\\00"
@main_thread = internal global i64 0

; The main thread calls this. Python runs signal handlers there and nowhere else.
define i32 @tangens_note_main_thread(ptr %unused) {{
  %thread = call i64 @PyThread_get_thread_ident()
  store i64 %thread, ptr @main_thread
  ret i32 0
}}

define ptr @tangens_run(ptr %kernel, ptr %buffers, ptr %report, i64 %is_long) {{
start:
  %context = alloca [4 x i64], align 64
  store [4 x i64] zeroinitializer, ptr %context
  %short = icmp eq i64 %is_long, 0
  br i1 %short, label %quick, label %long
quick:
  call void %kernel(ptr %buffers, ptr %context)
  br label %finished
long:
  %thread = load i64, ptr @main_thread
  %thread.at = getelementptr i64, ptr %context, i64 2
  store i64 %thread, ptr %thread.at
  %state = call ptr @PyEval_SaveThread()
  call void %kernel(ptr %buffers, ptr %context)
  call void @PyEval_RestoreThread(ptr %state)
  br label %finished
finished:
  %status = load i64, ptr %context
  switch i64 %status, label %fault [i64 0, label %fine  i64 {_INTERRUPTED}, label %raised]
fine:
  ret ptr %kernel
fault:
  %payload.at = getelementptr i64, ptr %context, i64 1
  %payload = load i64, ptr %payload.at
  call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %report, ptr @two_integers, i64 %status, i64 %payload)
  br label %raised
raised:
  ret ptr null
}}

define void @tangens_fail(ptr %context, i64 %status, i64 %payload) {{
  %swap = cmpxchg ptr %context, i64 0, i64 %status seq_cst seq_cst
  %is_first = extractvalue {{i64, i1}} %swap, 1
  br i1 %is_first, label %first, label %done
first:
  %payload.at = getelementptr i64, ptr %context, i64 1
  store i64 %payload, ptr %payload.at
  br label %done
done:
  ret void
}}

define internal i64 @nanoseconds() {{
  %clock = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %clock)
  %seconds = load i64, ptr %clock
  %fraction.at = getelementptr i64, ptr %clock, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}}

; On the main thread, runs Python's signal handlers now and then. That takes the GIL, so after a
; wait for it the next poll is put off by ten times as long, and waiting stays a small share.
define void @tangens_poll(ptr %context) #0 {{
start:
  %thread = call i64 @PyThread_get_thread_ident()
  %main.at = getelementptr i64, ptr %context, i64 2
  %main = load i64, ptr %main.at
  %status = load atomic i64, ptr %context monotonic, align 8
  %is_main = icmp eq i64 %thread, %main
  %is_fine = icmp eq i64 %status, 0
  %may = and i1 %is_main, %is_fine
  br i1 %may, label %time, label %done
time:
  %now = call i64 @nanoseconds()
  %due.at = getelementptr i64, ptr %context, i64 3
  %due = load i64, ptr %due.at
  %is_due = icmp sge i64 %now, %due
  br i1 %is_due, label %first, label %done
first:
  %just_began = icmp eq i64 %due, 0
  br i1 %just_began, label %postpone, label %look
look:
  %gil = call i32 @PyGILState_Ensure()
  %signalled = call i32 @PyErr_CheckSignals()
  call void @PyGILState_Release(i32 %gil)
  %raised = icmp ne i32 %signalled, 0
  br i1 %raised, label %stop, label %postpone
postpone:
  %after = call i64 @nanoseconds()
  %waited = sub i64 %after, %now
  %tenfold = mul i64 %waited, 10
  %backoff = call i64 @llvm.umin.i64(i64 %tenfold, i64 {_LONGEST_BACKOFF})
  %pause = call i64 @llvm.umax.i64(i64 %backoff, i64 {_POLL_NANOSECONDS})
  %later = add i64 %after, %pause
  store i64 %later, ptr %due.at
  br label %done
stop:
  store atomic i64 {_INTERRUPTED}, ptr %context seq_cst, align 8
  br label %done
done:
  ret void
}}

; Null, and the tape left as it is, if the memory is not to be had.
define ptr @tangens_grow(ptr %tape, i64 %rows, i64 %row_bytes) {{
  %product = call {{i64, i1}} @llvm.umul.with.overflow.i64(i64 %rows, i64 %row_bytes)
  %bytes = extractvalue {{i64, i1}} %product, 0
  %overflows = extractvalue {{i64, i1}} %product, 1
  %asked = select i1 %overflows, i64 -1, i64 %bytes
  %grown = call ptr @realloc(ptr %tape, i64 %asked)
  ret ptr %grown
}}

; Faulting small pages in takes longer than most programs spend on them.
define ptr @tangens_allocate(i64 %size) {{
start:
  %fresh = call ptr @aligned_alloc(i64 64, i64 %size)
  %exists = icmp ne ptr %fresh, null
  %is_large = icmp uge i64 %size, {_WORTH_HUGE_PAGES}
  %gains = and i1 %exists, %is_large
  br i1 %gains, label %advise, label %done
advise:
  %address = ptrtoint ptr %fresh to i64
  %page = and i64 %address, -{mmap.PAGESIZE}
  call i32 @madvise(i64 %page, i64 %size, i32 {_HUGE_PAGES})
  br label %done
done:
  ret ptr %fresh
}}

; The last call's arena is kept for the next, which then pays for no page faults.
; Its size stands before it.
@spare = internal global ptr null

define ptr @tangens_borrow(i64 %size) {{
start:
  %kept = atomicrmw xchg ptr @spare, ptr null acq_rel
  %is_kept = icmp ne ptr %kept, null
  br i1 %is_kept, label %measure, label %allocate
measure:
  %room = load i64, ptr %kept
  %fits = icmp uge i64 %room, %size
  br i1 %fits, label %found, label %allocate
allocate:
  call void @free(ptr %kept)
  %total = add i64 %size, 64
  %fresh = call ptr @tangens_allocate(i64 %total)
  %failed = icmp eq ptr %fresh, null
  br i1 %failed, label %none, label %label
none:
  ret ptr null
label:
  store i64 %size, ptr %fresh
  br label %found
found:
  %block = phi ptr [%kept, %measure], [%fresh, %label]
  %arena = getelementptr i8, ptr %block, i64 64
  ret ptr %arena
}}

define void @tangens_hand_back(ptr %arena) {{
start:
  %is_none = icmp eq ptr %arena, null
  br i1 %is_none, label %done, label %measure
measure:
  %block = getelementptr i8, ptr %arena, i64 -64
  %size = load i64, ptr %block
  %is_modest = icmp ule i64 %size, {_LARGEST_SPARE}
  br i1 %is_modest, label %keep, label %release
keep:
  %other = atomicrmw xchg ptr @spare, ptr %block acq_rel
  br label %release
release:
  %unwanted = phi ptr [%block, %measure], [%other, %keep]
  call void @free(ptr %unwanted)
  br label %done
done:
  ret void
}}

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @PyThread_get_thread_ident()
declare void @Py_DecRef(ptr)
declare void @Py_IncRef(ptr)
declare i32 @clock_gettime(i32, ptr)
declare i32 @madvise(i64, i64, i32)
declare ptr @realloc(ptr, i64)
declare {{i64, i1}} @llvm.umul.with.overflow.i64(i64, i64)
"""


def _each(name: str, type: str) -> str:
    """Applies a function of the C library to each of some floats, in place."""
    return f"""
define void @tangens_each_{name}(ptr %function, ptr %values, i64 %count) #0 {{
start:
  br label %step
step:
  %index = phi i64 [0, %start], [%next, %step]
  %at = getelementptr {type}, ptr %values, i64 %index
  %value = load {type}, ptr %at
  %result = call {type} %function({type} %value)
  store {type} %result, ptr %at
  %next = add i64 %index, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %step, label %done
done:
  ret void
}}
"""


@once
def runtime() -> dict[str, int]:
    """The addresses of the shared functions, which are compiled once."""
    require_known_layout()
    names = [
        "dispatch",
        "array",
        "overlaps",
        "entry",
        "run",
        "fail",
        "poll",
        "note_main_thread",
        "grow",
        "allocate",
        "borrow",
        "hand_back",
        "each_f64",
        "each_f32",
    ]
    text = _ENTRY + _DISPATCH + _RUN + _each("f64", "double") + _each("f32", "float")
    # Their addresses differ from one process to the next, so the text only names them.
    objects = {"not_implemented": id(NotImplemented), "none": id(None), "empty_tuple": id(())}
    text += "".join(f"@{name} = external global i8\n" for name in objects)
    features = current_target().features
    if "+avx" in features.split(","):  # Or LLVM clears the vectors that it has just restored.
        features += ",-vzeroupper"
    text += f'attributes #0 = {{ {KEEPS_REGISTERS} "target-features"="{features}" }}'
    library = load_for_good(text, [f"tangens_{name}" for name in names], objects)
    _find_main_thread(library["tangens_note_main_thread"])
    return library


def _find_main_thread(address: int) -> None:
    """Have the main thread call this function: Python runs pending calls there."""
    ctypes.pythonapi.Py_AddPendingCall(ctypes.c_void_p(address), None)
    note = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address)
    os.register_at_fork(after_in_child=lambda: note(None))


def load_for_good(text: str, exports: list[str], imports: dict[str, int]) -> dict[str, int]:
    """Load code that is never freed, since threads may be in it until the process ends."""
    library = load(text, current_target(), exports, imports)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library

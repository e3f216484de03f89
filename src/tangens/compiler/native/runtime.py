"""The native functions that every kernel shares: running it, errors, signals and memory.

A call's context is four words: its status, the integer that an error is about, the thread that
looks for signals, and when it does so next. Status 0 is success, and `k > 0` the kernel's `k`-th
fault.
"""

import ctypes
import re

from tangens.compiler.native.layout import require_known_layout
from tangens.compiler.native.records import declared, end, load_word, loop, require
from tangens.compiler.native.target import Target, current_target, load, once
from tangens.core.system import UNSIGNED_LONG, at_fork, clock_text, huge_pages_text

OUT_OF_MEMORY = -1
INTERRUPTED = -2
KEEPS_REGISTERS = '"no_caller_saved_registers"'
"""Marks the functions that loops call on rare paths. Where a call may overwrite the registers,
LLVM takes several times as long to allocate them. Only x86 heeds it."""
_LARGEST_SPARE = 2**27
_WORTH_HUGE_PAGES = 2**22
_POLL_NANOSECONDS, _LONGEST_BACKOFF = 20_000_000, 1_000_000_000

_BLOCK, _SIZE = -8, -16
"""Where the address of `malloc`'s block, and the size that was asked for, lie before an arena."""

# These need only the C library.
_ANYWHERE = f"""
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

; Null, and the tape left as it is, if the memory is not to be had.
define ptr @tangens_grow(ptr %tape, i64 %rows, i64 %row_bytes) {{
  %product = call {{i64, i1}} @llvm.umul.with.overflow.i64(i64 %rows, i64 %row_bytes)
  %bytes = extractvalue {{i64, i1}} %product, 0
  %overflows = extractvalue {{i64, i1}} %product, 1
  %asked = select i1 %overflows, i64 -1, i64 %bytes
  %grown = call ptr @realloc(ptr %tape, i64 %asked)
  call void @use_huge_pages(ptr %grown, i64 %asked)
  ret ptr %grown
}}

; Memory that starts on a cache line, or null.
define ptr @tangens_allocate(i64 %size) {{
  %total = add i64 %size, {64 - _SIZE}
  %block = call ptr @malloc(i64 %total)
  {require("exists", "ne ptr %block, null", "none")}
  call void @use_huge_pages(ptr %block, i64 %total)
  %latest = getelementptr i8, ptr %block, i64 {64 - _SIZE}
  %arena = call ptr @llvm.ptrmask.p0.i64(ptr %latest, i64 -64)
  %block.at = getelementptr i8, ptr %arena, i64 {_BLOCK}
  %size.at = getelementptr i8, ptr %arena, i64 {_SIZE}
  store ptr %block, ptr %block.at
  store i64 %size, ptr %size.at
  ret ptr %arena
none:
  ret ptr null
}}

define void @tangens_free(ptr %arena) {{
  {require("exists", "ne ptr %arena, null", "done")}
  {load_word("block", "arena", _BLOCK)}
  call void @free(ptr %block)
  br label %done
done:
  ret void
}}
"""

# Returns null on failure, after `%report(status, payload)` has raised.
_IN_PYTHON = f"""
@two_integers = private constant [3 x i8] c"LL\\00"
@main_thread = internal global i64 0
declare ptr @PyObject_CallFunction(ptr, ptr, ...)

define internal i64 @this_thread() {{
  %word = alloca i64
  store i64 0, ptr %word
  %thread = call {UNSIGNED_LONG} @PyThread_get_thread_ident()
  store {UNSIGNED_LONG} %thread, ptr %word
  %widened = load i64, ptr %word
  ret i64 %widened
}}

; The main thread calls this. Python runs signal handlers there and nowhere else.
define i32 @tangens_note_main_thread(ptr %unused) {{
  %thread = call i64 @this_thread()
  store i64 %thread, ptr @main_thread
  ret i32 0
}}

define ptr @tangens_run(ptr %kernel, ptr %buffers, ptr %report, i64 %is_long) {{
  %context = alloca [4 x i64], align 64
  store [4 x i64] zeroinitializer, ptr %context
  {require("short", "eq i64 %is_long, 0", "long")}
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
  switch i64 %status, label %fault [i64 0, label %fine  i64 {INTERRUPTED}, label %raised]
fine:
  ret ptr %kernel
fault:
  {load_word("payload", "context", 8, "i64")}
  call ptr (ptr, ptr, ...) @PyObject_CallFunction(
    ptr %report, ptr @two_integers, i64 %status, i64 %payload)
  br label %raised
raised:
  ret ptr null
}}

define internal i64 @nanoseconds() {{
  {clock_text()}
  ret i64 %now
}}

; On the main thread, runs Python's signal handlers now and then. That takes the GIL, so after a
; wait for it the next poll is put off by ten times as long, and waiting stays a small share.
define void @tangens_poll(ptr %context) #0 {{
  %thread = call i64 @this_thread()
  {load_word("main", "context", 16, "i64")}
  {require("is_main", "eq i64 %thread, %main", "done")}
  %status = load atomic i64, ptr %context monotonic, align 8
  {require("is_fine", "eq i64 %status, 0", "done")}
  %now = call i64 @nanoseconds()
  {load_word("due", "context", 24, "i64")}
  {require("is_due", "sge i64 %now, %due", "done")}
  {require("has_polled_before", "ne i64 %due, 0", "postpone")}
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
  store atomic i64 {INTERRUPTED}, ptr %context seq_cst, align 8
  br label %done
done:
  ret void
}}

; Faulting small pages in takes longer than most programs spend on them.
define internal void @use_huge_pages(ptr %fresh, i64 %size) {{
  {require("exists", "ne ptr %fresh, null", "done")}
  {require("is_large", f"uge i64 %size, {_WORTH_HUGE_PAGES}", "done")}
  %start = ptrtoint ptr %fresh to i64
  %end = add i64 %start, %size
  {huge_pages_text()}
  br label %done
done:
  ret void
}}

; The last call's arena is kept for the next, which then pays for no page faults.
@spare = internal global ptr null

define ptr @tangens_borrow(i64 %size) {{
  %kept = atomicrmw xchg ptr @spare, ptr null acq_rel
  {require("is_kept", "ne ptr %kept, null", "allocate")}
  {load_word("room", "kept", _SIZE, "i64")}
  {require("fits", "uge i64 %room, %size", "allocate")}
  ret ptr %kept
allocate:
  call void @tangens_free(ptr %kept)
  %fresh = call ptr @tangens_allocate(i64 %size)
  ret ptr %fresh
}}

define void @tangens_hand_back(ptr %arena) {{
  {require("exists", "ne ptr %arena, null", "release")}
  {load_word("size", "arena", _SIZE, "i64")}
  {require("is_modest", f"ule i64 %size, {_LARGEST_SPARE}", "release")}
  %other = atomicrmw xchg ptr @spare, ptr %arena acq_rel
  call void @tangens_free(ptr %other)
  ret void
release:
  call void @tangens_free(ptr %arena)
  ret void
}}
"""


def _each(name: str, type: str) -> str:
    """Applies a function of the C library to each of some floats, in place."""
    return f"""
define void @tangens_each_{name}(ptr %function, ptr %values, i64 %count) #0 {{
  {loop("each", "count")}
    %at = getelementptr {type}, ptr %values, i64 %each.index
    %value = load {type}, ptr %at
    %result = call {type} %function({type} %value)
    store {type} %result, ptr %at
  {end("each")}
  ret void
}}
"""


def runtime_text(own: str, target: Target) -> str:
    """A whole runtime, whose `own` part depends on the program that the kernel runs in."""
    features = target.features
    if "+avx" in features.split(","):  # Or LLVM clears the vectors that it has just restored.
        features += ",-vzeroupper"
    attributes = f'attributes #0 = {{ nounwind {KEEPS_REGISTERS} "target-features"="{features}" }}'
    return own + _ANYWHERE + _each("f64", "double") + _each("f32", "float") + attributes


@once
def runtime() -> dict[str, int]:
    """The addresses of the shared functions, which are compiled once."""
    require_known_layout()
    library = load_for_good(runtime_text(_IN_PYTHON, current_target()), {})
    _find_main_thread(library["tangens_note_main_thread"])
    return library


def _find_main_thread(address: int) -> None:
    """Have the main thread call this function: Python runs pending calls there."""
    ctypes.pythonapi.Py_AddPendingCall(ctypes.c_void_p(address), None)
    note = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address)
    at_fork(after_in_child=lambda: note(None))


def exports_of(text: str) -> list[str]:
    return re.findall(r"\n(?:define \w+ )?@(tangens_\w+)", "\n" + text)


def load_for_good(text: str, imports: dict[str, int]) -> dict[str, int]:
    """Load code that is never freed, since threads may be in it until the process ends.

    What it calls is declared for it, and its names that begin with `tangens_` are exported. It is
    not optimized, which would take four times as long, since it mostly calls Python or the system.
    """
    library = load(declared(text), current_target(), exports_of(text), imports, optimize=False)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
    return library

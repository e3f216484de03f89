"""The persistent threads that share the chunks of a large loop.

The caller publishes a task, wakes the helpers and runs the task itself, so it never waits for a
helper that has not started. Helpers stay awake for a moment in case more work follows, then sleep.

Each thread begins with a *range* of neighbouring chunks, and then steals from the others' ranges.
So a loop that runs many times finds its data in the cache of the core that had it last.

While a loop that calls BLAS is shared, BLAS is set to one thread, so that threads do not nest. It
is also for a small call between shared loops, after which its threads would spin on our cores.

All that threads hand to one another passes through sequentially consistent atomics, so a weak
memory order changes nothing. The caller writes the ranges before it publishes `@job`, and a helper
writes its results before it leaves the count of those at work. The caller clears `@job` and then
reads that count, while a helper adds to the count and then reads `@job`, so one sees the other.
"""

import ctypes
import operator
import os
from collections.abc import Iterable

from tangens.compiler.native.records import end, load_word, loop, require
from tangens.compiler.native.runtime import load_for_good, runtime
from tangens.compiler.native.target import once
from tangens.core.errors import explain
from tangens.core.system import UNSIGNED_LONG, YIELD, at_fork, blas_thread_controls, usable_cores
from tangens.primitives.foreign import ForeignFunction, Routine

MOST_THREADS = 256
_YIELDS_BEFORE_SLEEP = 300
_LOOKS_BEFORE_YIELD = 100_000
"""On a busy machine, a yield loses the core for far longer than a helper takes for its chunk."""
_HELPERS, _WORKING, _WANTED = (
    f"getelementptr (i64, ptr @tangens_state, i64 {n})" for n in (1, 2, 3)
)

_POOL = f"""
@tangens_threads = global i64 1
; Whether the pool is taken, and how many helpers exist, are at work, and are wanted.
@tangens_state = global [4 x i64] zeroinitializer, align 64
@job = internal global ptr null, align 64
@round = internal global i64 0
; The functions that get and set the number of BLAS's threads, and the number to put back.
@tangens_get_blas_threads = global ptr null
@tangens_set_blas_threads = global ptr null
@blas_threads = internal global i32 0
@locks = internal global [{MOST_THREADS} x ptr] zeroinitializer
@asleep = internal global [{MOST_THREADS} x i64] zeroinitializer
; The next chunk of a range and its end, on cache lines of their own.
%Range = type [16 x i64]
@ranges = internal global [{MOST_THREADS} x %Range] zeroinitializer, align 128

; Runs a task, which takes chunks from `%count` ranges, beginning with the range `%own`.
define internal void @work(ptr %job, ptr %ranges, i64 %count, i64 %own) {{
  %claims = alloca {{ptr, i64, i64, i64}}
  %a = insertvalue {{ptr, i64, i64, i64}} zeroinitializer, ptr %ranges, 0
  %b = insertvalue {{ptr, i64, i64, i64}} %a, i64 %count, 1
  %c = insertvalue {{ptr, i64, i64, i64}} %b, i64 %own, 2
  store {{ptr, i64, i64, i64}} %c, ptr %claims
  {load_word("task", "job", 0)}{load_word("slots", "job", 8)}{load_word("context", "job", 16)}
  call void %task(ptr %slots, ptr %context, ptr %claims)
  ret void
}}

; The next chunk for this thread, or -1 once it has emptied all the ranges.
define i64 @tangens_claim(ptr %claims) {{
  {load_word("ranges", "claims", 0)}{load_word("count", "claims", 8, "i64")}
  {load_word("own", "claims", 16, "i64")}
  br label %try
try:
  {load_word("emptied", "claims", 24, "i64")}
  {require("remains", "slt i64 %emptied, %count", "none")}
  %onward = add i64 %own, %emptied
  %number = urem i64 %onward, %count
  %range = getelementptr %Range, ptr %ranges, i64 %number
  %chunk = atomicrmw add ptr %range, i64 1 monotonic
  {load_word("end", "range", 8, "i64")}
  {require("is_empty", "sge i64 %chunk, %end", "found")}
  %more = add i64 %emptied, 1
  store i64 %more, ptr %emptied.at
  br label %try
found:
  ret i64 %chunk
none:
  ret i64 -1
}}

define internal void @divide(ptr %ranges, i64 %count, i64 %chunks) {{
  {loop("range", "count")}
    %range = getelementptr %Range, ptr %ranges, i64 %range.index
    %end.at = getelementptr i64, ptr %range, i64 1
    %before = mul i64 %range.index, %chunks
    %after = add i64 %before, %chunks
    %first = udiv i64 %before, %count
    %end = udiv i64 %after, %count
    store i64 %first, ptr %range
    store i64 %end, ptr %end.at
  {end("range")}
  ret void
}}

define void @tangens_parallel(ptr %task, ptr %slots, ptr %context, i64 %chunks) {{
  call void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 false)
  ret void
}}

define void @tangens_parallel_blas(ptr %task, ptr %slots, ptr %context, i64 %chunks) {{
  call void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 true)
  ret void
}}

define internal void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 %calls_blas) {{
  %job = alloca [3 x ptr]
  %only = alloca %Range
  %with_task = insertvalue [3 x ptr] poison, ptr %task, 0
  %with_slots = insertvalue [3 x ptr] %with_task, ptr %slots, 1
  %whole = insertvalue [3 x ptr] %with_slots, ptr %context, 2
  store [3 x ptr] %whole, ptr %job
  %threads = load i64, ptr @tangens_threads
  %useful = call i64 @llvm.smin.i64(i64 %chunks, i64 %threads)
  %wanted = sub i64 %useful, 1
  {require("wants_help", "sgt i64 %wanted, 0", "alone")}
  %was_taken = atomicrmw xchg ptr @tangens_state, i64 1 seq_cst
  {require("is_ours", "eq i64 %was_taken, 0", "alone")}
  br i1 %calls_blas, label %limit, label %publish
alone:
  call void @divide(ptr %only, i64 1, i64 %chunks)
  call void @work(ptr %job, ptr %only, i64 1, i64 0)
  call void @tangens_poll(ptr %context)
  ret void
limit:
  call void @limit_blas()
  br label %publish
publish:
  call void @divide(ptr @ranges, i64 %useful, i64 %chunks)
  store atomic i64 %wanted, ptr {_WANTED} seq_cst, align 8
  store atomic ptr %job, ptr @job seq_cst, align 8
  atomicrmw add ptr @round, i64 1 seq_cst
  {loop("helper", "wanted")}
    call void @wake(i64 %helper.index)
  {end("helper")}
  call void @work(ptr %job, ptr @ranges, i64 %useful, i64 0)
  store atomic ptr null, ptr @job seq_cst, align 8
  br label %wait
wait:
  %looks = add i64 0, {_LOOKS_BEFORE_YIELD}
  {loop("look", "looks")}
    %working = load atomic i64, ptr {_WORKING} seq_cst, align 8
    {require("is_busy", "ne i64 %working, 0", "done")}
  {end("look")}
  call i32 @{YIELD}()
  call void @tangens_poll(ptr %context)
  br label %wait
done:
  call void @tangens_restore_blas()
  store atomic i64 0, ptr @tangens_state seq_cst, align 8
  ; The caller's share of a task may be too short for it to look for Ctrl-C there.
  call void @tangens_poll(ptr %context)
  ret void
}}

; Keeps BLAS to one thread, unless another caller has the pool. It returns whether it did.
define i64 @tangens_begin_small_blas() {{
  %get = load ptr, ptr @tangens_get_blas_threads
  {require("can_limit", "ne ptr %get, null", "unchanged")}
  %was_taken = atomicrmw xchg ptr @tangens_state, i64 1 seq_cst
  {require("is_ours", "eq i64 %was_taken, 0", "unchanged")}
  call void @limit_blas()
  ret i64 1
unchanged:
  ret i64 0
}}

define void @tangens_end_small_blas(i64 %began) {{
  {require("has_begun", "ne i64 %began, 0", "done")}
  call void @tangens_restore_blas()
  store atomic i64 0, ptr @tangens_state seq_cst, align 8
  br label %done
done:
  ret void
}}

define internal void @limit_blas() {{
  %get = load ptr, ptr @tangens_get_blas_threads
  %before = call i32 %get()
  store i32 %before, ptr @blas_threads
  call void @set_blas_threads(i32 1)
  ret void
}}

; Does nothing unless BLAS had several threads when it was limited.
define internal void @set_blas_threads(i32 %count) {{
  %before = load i32, ptr @blas_threads
  {require("had_many", "sgt i32 %before, 1", "done")}
  %set = load ptr, ptr @tangens_set_blas_threads
  call void %set(i32 %count)
  br label %done
done:
  ret void
}}

define void @tangens_restore_blas() {{
  %before = load i32, ptr @blas_threads
  call void @set_blas_threads(i32 %before)
  store i32 0, ptr @blas_threads
  ret void
}}

; Wakes a helper, or starts it. If the system has no thread to spare, the others do the work.
define internal void @wake(i64 %helper) {{
  %lock.at = getelementptr ptr, ptr @locks, i64 %helper
  %asleep.at = getelementptr i64, ptr @asleep, i64 %helper
  %existing = load i64, ptr {_HELPERS}
  {require("exists", "slt i64 %helper, %existing", "missing")}
  %slept = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  {require("sleeps", "ne i64 %slept, 0", "done")}
  %held = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %held)
  br label %done
missing:
  {require("is_next", "eq i64 %helper, %existing", "done")}
  %lock = call ptr @PyThread_allocate_lock()
  {require("has_lock", "ne ptr %lock, null", "done")}
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  store ptr %lock, ptr %lock.at
  store i64 0, ptr %asleep.at
  %thread = call {UNSIGNED_LONG} @PyThread_start_new_thread(ptr @help, i64 %helper)
  %started = icmp ne {UNSIGNED_LONG} %thread, -1
  %added = zext i1 %started to i64
  %total = add i64 %existing, %added
  store i64 %total, ptr {_HELPERS}
  br label %done
done:
  ret void
}}

define internal void @help(i64 %helper) {{
  %lock.at = getelementptr ptr, ptr @locks, i64 %helper
  %asleep.at = getelementptr i64, ptr @asleep, i64 %helper
  %lock = load ptr, ptr %lock.at
  br label %join
join:
  %seen = load atomic i64, ptr @round seq_cst, align 8
  atomicrmw add ptr {_WORKING}, i64 1 seq_cst
  %job = load atomic ptr, ptr @job seq_cst, align 8
  %wanted = load atomic i64, ptr {_WANTED} seq_cst, align 8
  %is_wanted = icmp slt i64 %helper, %wanted
  {require("joins", "eq i1 %is_wanted, true", "leave")}
  {require("is_open", "ne ptr %job, null", "leave")}
  call void @set_blas_threads(i32 1)  ; A BLAS on OpenMP keeps a number for each calling thread.
  %count = add i64 %wanted, 1
  %own = add i64 %helper, 1
  call void @work(ptr %job, ptr @ranges, i64 %count, i64 %own)
  br label %leave
leave:
  atomicrmw sub ptr {_WORKING}, i64 1 seq_cst
  %patience = select i1 %is_wanted, i64 {_YIELDS_BEFORE_SLEEP}, i64 0
  {loop("watch", "patience")}
    %round = load atomic i64, ptr @round seq_cst, align 8
    {require("is_old", "eq i64 %round, %seen", "join")}
    call i32 @{YIELD}()
  {end("watch")}
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr @round seq_cst, align 8
  {require("missed", "ne i64 %latest, %seen", "sleep")}
  ; If the caller has cleared the flag first, it releases the lock, which must be taken again.
  %unnoticed = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %is_unnoticed = icmp ne i64 %unnoticed, 0
  br i1 %is_unnoticed, label %join, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %join
}}
"""

_chosen: int | None = None
_addresses: dict[str, int] = {}


def get_num_threads() -> int:
    """How many threads compiled code uses: by default `TANGENS_NUM_THREADS`, or one a core.

    Only the cores count that the process's affinity and its container's CPU quota allow.
    """
    if _chosen:
        return _chosen
    if setting := os.environ.get("TANGENS_NUM_THREADS"):
        return _checked(int(setting) if setting.isdecimal() else setting, "TANGENS_NUM_THREADS")
    return min(usable_cores(), MOST_THREADS)


def set_num_threads(count: int) -> None:
    """Set how many threads compiled code uses. Results have the same bits for any number."""
    global _chosen
    _chosen = _checked(operator.index(count), "the number of threads")
    _publish_count()


def _publish_count() -> None:
    if _addresses:
        ctypes.c_int64.from_address(_addresses["tangens_threads"]).value = get_num_threads()


def _checked(count: int | str, what: str) -> int:
    if isinstance(count, str) or not 1 <= count <= MOST_THREADS:
        raise ValueError(
            explain(f"{what} is {count!r}", f"Give a number from 1 to {MOST_THREADS}.")
        )
    return count


def _restart_in_child() -> None:
    """A forked child has none of the helpers, and starts its own."""
    ctypes.memset(_addresses["tangens_state"], 0, 32)
    ctypes.PYFUNCTYPE(None)(_addresses["tangens_restore_blas"])()
    _publish_count()


@once
def pool() -> dict[str, int]:
    """The pool's addresses. Its threads start when a kernel first needs them."""
    _addresses.update(load_for_good(_POOL, {"tangens_poll": runtime()["tangens_poll"]}))
    _publish_count()
    at_fork(after_in_child=_restart_in_child)
    return _addresses


def pool_for(functions: Iterable[ForeignFunction]) -> dict[str, int]:
    """The pool's addresses for a kernel that calls these foreign functions."""
    calls_blas = any(isinstance(function, Routine) for function in functions)
    if not calls_blas or not (found := blas_thread_controls()):
        return pool()
    for name, address in zip(["tangens_get_blas_threads", "tangens_set_blas_threads"], found):
        ctypes.c_void_p.from_address(pool()[name]).value = address
    return pool() | {"tangens_parallel": pool()["tangens_parallel_blas"]}

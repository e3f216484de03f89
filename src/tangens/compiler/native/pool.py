"""The persistent threads that share the chunks of a large loop.

The caller publishes a task, wakes the helpers and runs the task itself, so it never waits for a
helper that has not started. Helpers stay awake for a moment in case more work follows, then sleep.

While a loop that calls BLAS is shared, BLAS is set to one thread, so that threads do not nest.
"""

import ctypes
import operator
import os
from collections.abc import Iterable

from tangens.compiler.native.runtime import load_for_good, runtime
from tangens.compiler.native.system import blas_thread_controls, usable_cores
from tangens.compiler.native.target import once
from tangens.core.errors import explain
from tangens.primitives.foreign import ForeignFunction

MOST_THREADS = 256
_YIELDS_BEFORE_SLEEP = 300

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

define void @tangens_parallel(ptr %task, ptr %slots, ptr %context, i64 %chunks) {{
  call void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 false)
  ret void
}}

define void @tangens_parallel_blas(ptr %task, ptr %slots, ptr %context, i64 %chunks) {{
  call void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 true)
  ret void
}}

define internal void @share(ptr %task, ptr %slots, ptr %context, i64 %chunks, i1 %calls_blas) {{
start:
  %job = alloca [3 x ptr]
  %threads = load i64, ptr @tangens_threads
  %few = icmp slt i64 %chunks, %threads
  %useful = select i1 %few, i64 %chunks, i64 %threads
  %wanted = sub i64 %useful, 1
  %single = icmp sle i64 %wanted, 0
  br i1 %single, label %alone, label %take
take:
  %was_taken = atomicrmw xchg ptr @tangens_state, i64 1 seq_cst
  %is_ours = icmp eq i64 %was_taken, 0
  br i1 %is_ours, label %taken, label %alone
alone:
  call void %task(ptr %slots, ptr %context)
  call void @tangens_poll(ptr %context)
  ret void
taken:
  br i1 %calls_blas, label %limit, label %publish
limit:
  %get = load ptr, ptr @tangens_get_blas_threads
  %before = call i32 %get()
  store i32 %before, ptr @blas_threads
  call void @limit_blas()
  br label %publish
publish:
  %with_task = insertvalue [3 x ptr] poison, ptr %task, 0
  %with_slots = insertvalue [3 x ptr] %with_task, ptr %slots, 1
  %whole = insertvalue [3 x ptr] %with_slots, ptr %context, 2
  store [3 x ptr] %whole, ptr %job
  store atomic i64 %wanted, ptr getelementptr (i64, ptr @tangens_state, i64 3) seq_cst, align 8
  store atomic ptr %job, ptr @job seq_cst, align 8
  atomicrmw add ptr @round, i64 1 seq_cst
  br label %wake_all
wake_all:
  %helper = phi i64 [0, %publish], [%next, %wake_all]
  call void @wake(i64 %helper)
  %next = add i64 %helper, 1
  %more = icmp slt i64 %next, %wanted
  br i1 %more, label %wake_all, label %work
work:
  call void %task(ptr %slots, ptr %context)
  store atomic ptr null, ptr @job seq_cst, align 8
  br label %wait
wait:
  %working = load atomic i64, ptr getelementptr (i64, ptr @tangens_state, i64 2) seq_cst, align 8
  %all_done = icmp eq i64 %working, 0
  br i1 %all_done, label %done, label %yield
yield:
  call i32 @sched_yield()
  call void @tangens_poll(ptr %context)
  br label %wait
done:
  call void @tangens_restore_blas()
  store atomic i64 0, ptr @tangens_state seq_cst, align 8
  ; The caller's share of a task may be too short for it to look for Ctrl-C there.
  call void @tangens_poll(ptr %context)
  ret void
}}

; Helpers call this too, since a BLAS on OpenMP keeps a number for each calling thread.
define internal void @limit_blas() {{
  %before = load i32, ptr @blas_threads
  %is_many = icmp sgt i32 %before, 1
  br i1 %is_many, label %limit, label %done
limit:
  %set = load ptr, ptr @tangens_set_blas_threads
  call void %set(i32 1)
  br label %done
done:
  ret void
}}

define void @tangens_restore_blas() {{
  %before = load i32, ptr @blas_threads
  %was_many = icmp sgt i32 %before, 1
  br i1 %was_many, label %restore, label %done
restore:
  %set = load ptr, ptr @tangens_set_blas_threads
  call void %set(i32 %before)
  store i32 0, ptr @blas_threads
  br label %done
done:
  ret void
}}

; Wakes a helper, or starts it. If the system has no thread to spare, the others do the work.
define internal void @wake(i64 %helper) {{
  %lock.at = getelementptr ptr, ptr @locks, i64 %helper
  %asleep.at = getelementptr i64, ptr @asleep, i64 %helper
  %existing = load i64, ptr getelementptr (i64, ptr @tangens_state, i64 1)
  %exists = icmp slt i64 %helper, %existing
  br i1 %exists, label %old, label %missing
old:
  %slept = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %sleeps = icmp ne i64 %slept, 0
  br i1 %sleeps, label %release, label %done
release:
  %held = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %held)
  br label %done
missing:
  %is_next = icmp eq i64 %helper, %existing
  br i1 %is_next, label %allocate, label %done
allocate:
  %lock = call ptr @PyThread_allocate_lock()
  %no_lock = icmp eq ptr %lock, null
  br i1 %no_lock, label %done, label %new
new:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  store ptr %lock, ptr %lock.at
  store i64 0, ptr %asleep.at
  %thread = call i64 @PyThread_start_new_thread(ptr @help, i64 %helper)
  %started = icmp ne i64 %thread, -1
  %added = zext i1 %started to i64
  %total = add i64 %existing, %added
  store i64 %total, ptr getelementptr (i64, ptr @tangens_state, i64 1)
  br label %done
done:
  ret void
}}

define internal void @help(i64 %helper) {{
start:
  %lock.at = getelementptr ptr, ptr @locks, i64 %helper
  %asleep.at = getelementptr i64, ptr @asleep, i64 %helper
  %lock = load ptr, ptr %lock.at
  br label %join
join:
  %seen = load atomic i64, ptr @round seq_cst, align 8
  atomicrmw add ptr getelementptr (i64, ptr @tangens_state, i64 2), i64 1 seq_cst
  %job = load atomic ptr, ptr @job seq_cst, align 8
  %wanted = load atomic i64, ptr getelementptr (i64, ptr @tangens_state, i64 3) seq_cst, align 8
  %is_open = icmp ne ptr %job, null
  %is_wanted = icmp slt i64 %helper, %wanted
  %joins = and i1 %is_open, %is_wanted
  br i1 %joins, label %work, label %leave
work:
  call void @limit_blas()
  %whole = load [3 x ptr], ptr %job
  %task = extractvalue [3 x ptr] %whole, 0
  %slots = extractvalue [3 x ptr] %whole, 1
  %context = extractvalue [3 x ptr] %whole, 2
  call void %task(ptr %slots, ptr %context)
  br label %leave
leave:
  atomicrmw sub ptr getelementptr (i64, ptr @tangens_state, i64 2), i64 1 seq_cst
  br i1 %is_wanted, label %watch, label %park
watch:
  %yields = phi i64 [0, %leave], [%more, %yield]
  %round = load atomic i64, ptr @round seq_cst, align 8
  %is_new = icmp ne i64 %round, %seen
  br i1 %is_new, label %join, label %yield
yield:
  call i32 @sched_yield()
  %more = add i64 %yields, 1
  %is_patient = icmp slt i64 %more, {_YIELDS_BEFORE_SLEEP}
  br i1 %is_patient, label %watch, label %park
park:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr @round seq_cst, align 8
  %missed = icmp ne i64 %latest, %seen
  br i1 %missed, label %retract, label %sleep
retract:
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
    os.register_at_fork(after_in_child=_restart_in_child)
    return _addresses


def pool_for(functions: Iterable[ForeignFunction]) -> dict[str, int]:
    """The pool's addresses for a kernel that calls these foreign functions."""
    if all(function.is_python for function in functions) or not (found := blas_thread_controls()):
        return pool()
    for name, address in zip(["tangens_get_blas_threads", "tangens_set_blas_threads"], found):
        ctypes.c_void_p.from_address(pool()[name]).value = address
    return pool() | {"tangens_parallel": pool()["tangens_parallel_blas"]}

"""Compiled code stays within the process's cores and memory mappings."""

import ctypes
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.native import pool
from tangens.compiler.native.runtime import runtime
from tangens.compiler.native.target import current_target, load
from tangens.core import system
from tangens.primitives import foreign

V1 = "37 36 0:33 {root} {folder} rw,relatime shared:9 - cgroup cgroup rw,cpu,cpuacct"
V2 = "46 36 0:42 {root} {folder} rw,relatime - cgroup2 cgroup2 rw"


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("mount", "root", "group", "files", "cores"),
    [
        (V2, "/", "0::/", {"cpu.max": "100000 100000"}, 1),
        (V2, "/", "0::/", {"cpu.max": "max 100000"}, 8),
        (V2, "/", "0::/", {"cpu.max": "5000 100000"}, 1),
        (V2, "/", "0::/", {"cpu.max": "6400000 100000"}, 8),
        (V2, "/", "0::/a/b", {"a/cpu.max": "125000 50000", "a/b/cpu.max": "max 100000"}, 3),
        (V2, "/", "0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "200000 100000"}, 2),
        (V2, "/", "0::/a", {"b/cpu.max": "100000 100000"}, 8),
        (V1, "/", "3:cpuset:/b\n2:cpu,cpuacct:/a", v1_quota("a", "200000") | v1_quota(".", "-1"), 2),
        (V1, "/docker/x", "2:cpu,cpuacct:/docker/x", v1_quota(".", "300000"), 3),
        (V1, "/", "2:cpu,cpuacct:/", v1_quota(".", "-1"), 8),
        (V1, "/", "2:cpu,cpuacct:/", v1_quota(".", "nonsense"), 8),
    ],
)  # fmt: skip
def test_threads_keep_to_a_cpu_quota(monkeypatch, tmp_path, mount, root, group, files, cores):
    files = {f"cgroup/{name}": text for name, text in files.items()}
    files["self/cgroup"] = group
    files["self/mountinfo"] = mount.format(root=root, folder=tmp_path / "cgroup")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(system, "_PROC", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(pool, "_chosen", None)
    monkeypatch.delenv("TANGENS_NUM_THREADS", raising=False)
    assert tg.get_num_threads() == cores


@pytest.fixture
def blas_threads():
    """The function that counts BLAS's threads. It has 3 of them, and the pool has 2."""
    if not system.blas_thread_controls():
        pytest.skip("this BLAS has no known control of its threads")
    get, put = system.blas_thread_controls()
    get, put = ctypes.CFUNCTYPE(ctypes.c_int)(get), ctypes.CFUNCTYPE(None, ctypes.c_int)(put)
    before = get(), tg.get_num_threads()
    put(3)
    tg.set_num_threads(2)
    yield get
    put(before[0])
    tg.set_num_threads(before[1])


def test_lapack_has_its_own_threads_only_for_large_calls_outside_shared_loops(
    monkeypatch, blas_threads
):
    signature, address_of, seen = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 6), foreign._routine_address, []  # fmt: skip

    @signature
    def spy(*args):
        seen.append(blas_threads())
        signature(address_of("dgetrf"))(*args)

    def spied(name):
        return ctypes.cast(spy, ctypes.c_void_p).value if name == "dgetrf" else address_of(name)

    def function(batch, b):
        solutions = tg.vmap(tnp.linalg.solve, (0, None))(batch, b)
        small = tnp.linalg.solve(batch[0] + solutions.sum(), b)
        return solutions, tnp.linalg.solve(np.eye(400) + small.sum(), np.ones(400))

    monkeypatch.setattr(foreign, "_routine_address", spied)
    batch, b = np.random.default_rng(0).normal(size=(7, 131, 131)), np.ones(131)
    solutions, _ = tg.jit(function)(batch, b)
    np.testing.assert_allclose(solutions, np.linalg.solve(batch, b), rtol=1e-7)
    assert seen == [1] * 8 + [3]
    assert blas_threads() == 3


def test_a_worker_thread_never_waits_for_the_gil():
    """The main thread keeps the GIL, in a C call, until the worker's kernel has ended."""
    libc = system.c_library()
    if not hasattr(libc, "sem_timedwait"):
        pytest.skip("it needs POSIX semaphores")
    started, ended, now = (ctypes.c_int64 * 4)(), (ctypes.c_int64 * 4)(), (ctypes.c_int64 * 2)()
    for semaphore in (started, ended):
        libc.sem_init(semaphore, 0, 0)
    post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
    text = f"""
    define void @kernel(ptr %slots, ptr %context) {{
      %post = inttoptr i64 {post} to ptr
      call i32 %post(i64 {ctypes.addressof(started)})
      {"call void @tangens_poll(ptr %context) call i32 @usleep(i32 30000) " * 5}
      call i32 %post(i64 {ctypes.addressof(ended)})
      ret void
    }}
    declare void @tangens_poll(ptr)
    declare i32 @usleep(i32)
    """
    library = load(text, current_target(), ["kernel"], runtime())
    words = [ctypes.c_int64] * 4
    run = ctypes.PYFUNCTYPE(ctypes.c_int64, *words)(runtime()["tangens_run"])
    worker = threading.Thread(target=run, args=(library["kernel"], 0, 0, True))
    worker.start()
    libc.sem_wait(started)
    now[0] = int(time.time()) + 20
    timed_out = ctypes.PyDLL(None).sem_timedwait(ended, now)
    worker.join()
    assert not timed_out


CROWDED = """
import mmap
import tangens as tg
from tangens.compiler.native import target
from tangens.core import system

target._LIBRARIES_FOR_A_LINKER = 2
first, functions = tg.jit(lambda x: x + 1), []
first(1.0)
# Shared mappings never merge, so these stand for tens of thousands of compiled functions.
pages = [mmap.mmap(-1, 1) for _ in range(system.spare_mappings() - target._RESERVED_MAPPINGS - 20)]
try:
    for k in range(100):
        functions.append(tg.jit(lambda x, k=k: x * k))
        functions[-1](1.0)
except MemoryError as error:
    print(1 < len(functions) < 100, "max_map_count" in str(error), first(2.0), functions[0](2.0))
else:
    print("merged" if system.spare_mappings() >= target._RESERVED_MAPPINGS else "unchecked")
del pages
print(functions[-1](1.0) == k)
"""


@pytest.mark.skipif(system.IS_WINDOWS, reason="only Linux limits them")
@pytest.mark.skipif(system.spare_mappings() > 300_000, reason="the limit is too far away")
def test_running_out_of_mappings_raises_and_can_be_recovered_from():
    printed = subprocess.check_output([sys.executable, "-c", CROWDED], text=True)
    if printed.startswith("merged"):
        pytest.skip("code takes no mappings of its own here, as under QEMU")
    assert printed == "True True 3.0 0.0\nTrue\n"


INTERRUPTED_IN_LLVM = """
import gc
import tangens as tg
from tangens.compiler.native import target

def interrupt(module, machine):
    raise KeyboardInterrupt

def compile_and_keep_the_traceback():
    try:
        tg.jit(lambda x: x * 1.2345)(1.0)
    except KeyboardInterrupt as error:
        kept = error
        print("interrupted")

tg.jit(lambda x: x + 1)(1.0)
target._after_passes = interrupt
compile_and_keep_the_traceback()
gc.collect()
"""


def test_a_module_that_an_interrupt_leaves_in_a_cycle_is_freed_before_its_context():
    printed = subprocess.check_output([sys.executable, "-c", INTERRUPTED_IN_LLVM], text=True)
    assert printed == "interrupted\n"

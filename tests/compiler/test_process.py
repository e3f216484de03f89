"""Threads, forks, signals and memory over the life of a process."""

import gc
import os
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import assert_interrupted, forking

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler import pipeline
from tangens.compiler.native import pool, target

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
LONG = np.ones(10**6)


def in_a_child(function):
    context = forking()
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(function()))
    child.start()
    try:
        return queue.get(timeout=60)
    finally:
        child.kill()


def threads():
    """An emulator may have some of its own."""
    return set(Path("/proc/self/task").iterdir())


def test_a_child_forked_while_another_thread_traces():
    forking()
    parent, tracing, forked = os.getpid(), threading.Event(), threading.Event()
    pause = [tracing.set, forked.wait]

    @tg.jit
    def function(x):
        for step in pause if os.getpid() == parent else ():
            step()
        return x + 0.375

    with ThreadPoolExecutor(1) as executor:
        executor.submit(function, 1.0)
        tracing.wait()
        try:
            assert in_a_child(lambda: function(2.0)) == 2.375
        finally:
            forked.set()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_the_pool_has_a_thread_for_each_allowed_core(monkeypatch):
    def pinned():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        if not (grandchild := os.fork()):
            before = threads()
            os._exit(len(threads() - before) if function(LONG) == expected else 99)
        return os.waitstatus_to_exitcode(os.waitpid(grandchild, 0)[1])

    monkeypatch.setattr(pool, "_chosen", None)
    monkeypatch.delenv("TANGENS_NUM_THREADS", raising=False)
    function = tg.jit(lambda x: tnp.sin(x).sum())
    expected = function(LONG)
    assert in_a_child(pinned) == 0


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it needs Linux's list of threads")
def test_the_pool_goes_to_sleep():
    def states():
        tg.set_num_threads(3)
        before = threads()
        function(LONG)
        for _ in range(3000):
            stats = ((path / "stat").read_text() for path in threads() - before)
            if "R" not in (found := [x.rpartition(")")[2].split()[0] for x in stats]):
                return found
            time.sleep(0.01)
        return None

    function = tg.jit(lambda x: tnp.sin(x).sum())
    function(LONG)
    assert in_a_child(states) == ["S", "S"]


def test_a_compiled_function_can_be_sent_to_a_pool():
    function = tg.jit(tnp.sin)
    function(LONG)
    with forking().Pool(2) as workers:
        assert [x[-1] for x in workers.map(function, [LONG] * 2)] == [function(LONG)[-1]] * 2


def test_threads_share_the_caches_of_plain_loops_and_draws():
    def work(k):
        power = tg.grad(lambda x: tg.fori_loop(0, k, lambda _, y: y * x, 1.0))
        return power(2.0), tg.vmap(tg.grad(tg.special.erf))(np.zeros(2))[0]

    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(work, range(1, 17)))
    np.testing.assert_allclose(found, [(k * 2 ** (k - 1), 2 / np.pi**0.5) for k in range(1, 17)])


def test_a_signal_on_the_way_into_a_callback_is_not_lost():
    def step(_, x):
        return tg.callback(abs, x, tg.fori_loop(0, 2000, lambda _, y: tnp.sin(y), x))

    function = tg.jit(lambda n: tg.fori_loop(0, n, step, 1.0))
    assert function(0) == 1
    for _ in range(5):
        assert_interrupted(function, 20_000, after=0.002)


def test_dropped_functions_free_their_code_and_their_linkers(monkeypatch):
    monkeypatch.setattr(target, "_LIBRARIES_FOR_A_LINKER", 1)
    kept, freed = tg.jit(lambda x: x + 0.0625), []
    assert kept(1.0) == 1.0625
    for k in range(6):
        function = tg.jit(lambda x, k=k: x * (k + 0.0625))
        assert function(1.0) == k + 0.0625
        freed.append(weakref.ref(function.inspect(1.0).library))
    del function
    pipeline._generate.cache_clear()
    gc.collect()
    assert not any(library() is not None for library in freed)
    assert kept(2.0) == 2.0625

"""Measures how compiled code lives in a process, for docs/runtime.md. Linux only.

python scripts/measure_process.py [interrupts] [idle] [memory] [sizes]
"""

import gc
import os
import resource
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import tangens as tg
import tangens.numpy as tnp

FOREVER = 10**12


def repeated(step, x):
    return partial(tg.jit(lambda n, x: tg.fori_loop(0, n, lambda _, y: step(y), x)), x=x)


def once(function, x):
    compiled = tg.jit(function)
    return lambda n: compiled(x) if n else compiled.inspect(x)


def unrolled(step, count, x):
    for _ in range(count):
        x = step(x)
    return tnp.sum(x)


def smoothed(x):
    return 0.5 * x + 0.5 * tnp.roll(x, 1)


def taped(n, x):
    return tg.fori_loop(0, n, lambda _, y: tnp.sin(y) + 0.1, x)


def long_runs():
    """Functions of a number of steps."""
    short, long, matrix = np.ones(300), np.ones(400_000), np.eye(600) + 1e-3
    yield "a scalar loop", repeated(tnp.sin, 1.0)
    yield "a loop of array operations", repeated(lambda x: smoothed(x / x.sum()), long)
    yield "a loop of threaded operations", repeated(tnp.sin, long)
    yield "an unrolled loop", once(partial(unrolled, lambda x: x / x.sum(), 100), np.ones(10**6))
    yield "a mapped loop", partial(tg.jit(lambda n, x: tg.vmap(partial(taped, n))(x)), x=short)
    yield "a growing tape", partial(tg.jit(lambda n, x: tg.grad(taped, 1)(n, x)), x=1.0)
    yield "one fused expression", once(lambda x: tnp.sin(x[:, None] * x).sum(), long)
    yield "one large result", once(lambda x: tnp.sin(x[:, None] * x), np.ones(12_000))
    yield "a loop of small products", repeated(lambda x: tnp.tanh(x @ x), matrix[:200, :200])
    yield "a loop of BLAS products", repeated(lambda x: tnp.tanh(x @ x), matrix)
    yield "one large product", once(lambda x: x @ x, np.ones((4000, 4000)))
    yield "a loop of solves", repeated(lambda x: tnp.linalg.inv(x), matrix[:200, :200])
    yield "a loop of sorts", repeated(lambda x: tnp.sort(-x), long)
    yield "a loop of callbacks", repeated(lambda x: tg.callback(abs, x, taped(9999, x)), 1.0)


def interrupts():
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for name, run in long_runs():
        run(0)
        delays = []
        for wait in (0.03, 0.07, 0.11):
            signal.setitimer(signal.ITIMER_REAL, wait)
            sent = time.perf_counter() + wait
            try:
                run(FOREVER)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                delays.append(time.perf_counter() - sent)
        print(f"{name:32} stops within {1000 * max(delays, default=np.nan):.0f} ms", flush=True)


def idle():
    tg.jit(tnp.sin)(np.ones(10**6))
    time.sleep(0.3)  # NumPy's BLAS spins for a while after it is loaded.
    tg.jit(tnp.sin)(np.ones(10**6))
    start = time.process_time()
    time.sleep(1)
    print(f"an idle second takes {1000 * (time.process_time() - start):.1f} ms of CPU time")


def resident_megabytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def memory(functions=5000, calls=10**6):
    for k in range(functions + 1):
        tg.jit(lambda x, k=k: x * (k + 0.5))(1.0)
        if k % (functions // 5) == 0:
            print(f"{k:9} functions: {resident_megabytes():.1f} MB", flush=True)
    function, tree = tg.jit(lambda p: ({"a": p["a"] + 1}, p["a"].sum())), {"a": np.ones(100)}
    for k in range(calls + 1):
        function(tree)
        if k % (calls // 2) == 0:
            print(f"{k:9} calls: {resident_megabytes():.1f} MB")


def sizes():
    def seconds(function, x):
        start = time.process_time()
        function(x)
        return f"{time.process_time() - start:.2f} s"

    def decayed(x):
        return x - 1e-6 * x * x

    for name, transform, step, x, counts in [
        ("grad, a scalar", tg.grad, decayed, 1.0, (10_000, 100_000)),
        ("jit(grad), a scalar", lambda f: tg.jit(tg.grad(f)), decayed, 1.0, (1000, 10_000)),
        ("jit, a stencil", tg.jit, smoothed, np.ones(100), (100, 1000)),
        ("jit(grad), an array", lambda f: tg.jit(tg.grad(f)), decayed, np.ones(100), (100, 1000)),
    ]:
        times = (f"{n} steps {seconds(transform(partial(unrolled, step, n)), x)}" for n in counts)
        print(f"{name:22}", *times, sep="  ", flush=True)


if __name__ == "__main__":
    os.environ["TANGENS_CACHE_DIR"] = os.devnull
    warnings.filterwarnings("ignore", "jit has traced")
    tg.jit(tnp.negative)(1.0)
    for name in sys.argv[1:] or ["interrupts", "idle", "memory", "sizes"]:
        globals()[name]()

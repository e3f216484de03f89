"""Time each job in Tangens and in JAX, each in a fresh process, and print a Markdown table."""

import argparse
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from jobs import JOBS, SAMPLED

SHARED = ["jit", "grad", "hessian", "vmap"]
CONTROL = ["scan", "fori_loop", "while_loop"]
# XLA compiles a small loop into one function only with this flag.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=4194304"


def tangens():
    import tangens as tg

    return SimpleNamespace(
        **{name: getattr(tg, name) for name in [*SHARED, *CONTROL, "numpy", "at", "tree_leaves"]},
        rng=lambda seed: tg.random.Philox4x32(seed),
        split=lambda rng, count: rng.split(count),
        draw=lambda rng, name, *args, shape=(): rng.draw(getattr(tg.random, name)(*args), shape),
        as_step=lambda step: step,
        place=lambda args: args,
        wait=lambda result: result,
    )


def jax(flags="", recompute=False):
    os.environ["XLA_FLAGS"] = flags
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.numpy.zeros(1).block_until_ready()

    def draw(key, name, *args, shape=()):
        key, own = jax.random.split(key)
        return getattr(jax.random, name.lower())(own, *args, shape=shape), key

    return SimpleNamespace(
        **{name: getattr(jax, name) for name in [*SHARED, "numpy"]},
        **{name: getattr(jax.lax, name) for name in CONTROL},
        at=lambda array: array.at,
        rng=jax.random.key,
        split=jax.random.split,
        draw=draw,
        tree_leaves=jax.tree.leaves,
        as_step=partial(jax.checkpoint, prevent_cse=False) if recompute else lambda step: step,
        place=jax.device_put,
        wait=jax.block_until_ready,
    )


RIVALS = [jax, partial(jax, SMALL_LOOPS), partial(jax, SMALL_LOOPS, recompute=True)]


class Measurement(NamedTuple):
    steady: float
    first: float
    cold: float
    """From before the import to the first result."""
    megabytes: float
    result: list


def measure(load, name):
    began = time.perf_counter()
    library = load()
    function, args = JOBS[name](library)
    args = library.place(args)
    ready = time.perf_counter()
    result = library.wait(function(*args))
    finished = time.perf_counter()

    timer = timeit.Timer(lambda: library.wait(function(*args)))
    calls = max(1, int(0.05 / timer.timeit(1)))
    batches = max(2, min(20, int(1.5 / timer.timeit(calls))))
    steady = min(timer.repeat(batches, calls)) / calls
    leaves = [np.asarray(leaf) for leaf in library.tree_leaves(result)]
    return Measurement(steady, finished - ready, finished - began, peak_megabytes(), leaves)


def peak_megabytes():
    # `getrusage` would count the parent's memory too.
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def in_fresh_process(load, name):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, load, name).result()


def agree(found, expected, is_sampled):
    """The two libraries have different streams, so only the statistics of a sample can agree."""
    tolerance = 0.08 if is_sampled else np.finfo(expected.dtype).eps ** 0.5
    if is_sampled and found.size > 1000:
        found, expected = (np.array([x.mean(), x.std()]) for x in (found, expected))
    return np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def duration(seconds):
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{float(f'{value:.3g}'):g} {unit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default, all")
    print("| job | steady | JAX's | ratio | first call | ratio | cold start | ratio | MB | JAX's |")
    print("|---" * 10 + "|")
    for name in parser.parse_args().jobs or JOBS:
        ours, *rivals = (in_fresh_process(load, name) for load in [tangens, *RIVALS])
        for found, expected in zip(ours.result, rivals[0].result, strict=True):
            assert agree(found, expected, name in SAMPLED), f"{name} gives another result than JAX"
        steady, first, cold, megabytes = np.min([rival[:4] for rival in rivals], axis=0)
        cells = [
            *(duration(ours.steady), duration(steady), f"{steady / ours.steady:.1f}x"),
            *(duration(ours.first), f"{first / ours.first:.1f}x"),
            *(duration(ours.cold), f"{cold / ours.cold:.1f}x"),
            *(f"{ours.megabytes:.0f}", f"{megabytes:.0f}"),
        ]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

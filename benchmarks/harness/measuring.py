"""Timing cases in processes of their own, and saving what was measured."""

import hashlib
import inspect
import json
import os
import signal
import sys
import tempfile
import time
import timeit
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache, lru_cache
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from .agreement import summarize
from .report import duration
from .sides import SIDES

CASE_LIMIT_SECONDS = 120


class Measurement(NamedTuple):
    steady: float = 0.0
    first: float = 0.0
    """Wrapping the function and calling it once. In a fresh process, that starts the back end."""
    cold: float = 0.0
    """The import and the first call. Like the memory, it needs a fresh process to mean much."""
    megabytes: float = 0.0
    result: list | None = None
    error: str | None = None


def best_time(call, budget):
    """The time of one call in the best of the batches, at least two, that fit the budget."""
    timer, deadline = timeit.Timer(call), time.perf_counter() + budget
    times = [timer.timeit(1)]
    while len(times) < 2 or time.perf_counter() < deadline:
        calls = max(1, int(budget / 50 / min(times)))
        times.append(timer.timeit(calls) / calls)
    return min(times)


def peak_megabytes():
    # `getrusage` would count the parent's memory too.
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


@cache
def loaded(side):
    began = time.perf_counter()
    return SIDES[side].load(), time.perf_counter() - began


@lru_cache(maxsize=1)
def warmed_up(side, case):
    library, importing = loaded(side)
    built, wait = library.build(case), library.wait
    began = time.perf_counter()
    function, args = library.stage(case, *built)
    result = wait(function(*args))
    first = time.perf_counter() - began
    megabytes = peak_megabytes()
    summary = summarize(result, case.program.sampled)
    return lambda: wait(function(*args)), Measurement(
        0, first, importing + first, megabytes, summary
    )


def measure(side, case, budget):
    # With no handler, the alarm ends the process even inside native code.
    signal.alarm(CASE_LIMIT_SECONDS)
    try:
        call, measurement = warmed_up(side, case)
        return measurement._replace(steady=best_time(call, budget))
    except Exception as error:
        traceback.print_exc(limit=-4)
        return Measurement(error=traceback.format_exception_only(error)[0].splitlines()[0])
    finally:
        signal.alarm(0)


@contextmanager
def process_for(side, threads=None):
    """A new process, in an empty folder that is also its compile cache."""
    with tempfile.TemporaryDirectory() as folder:
        settings = {"TANGENS_CACHE_DIR": folder, "XLA_FLAGS": SIDES[side].xla_flags}
        if threads:
            settings |= dict.fromkeys(["TANGENS_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        with ProcessPoolExecutor(1, get_context("spawn"), os.chdir, (folder,)) as process:
            with patch.dict(os.environ, settings):
                process.submit(int).result()
            yield process


def measure_each(side, cases, budget, fresh=False):
    """Yield each case with its measurement. Unless `fresh`, they share a process while it lives."""
    waiting = list(cases)
    while waiting:
        with process_for(side) as process:
            is_usable = True
            while waiting and is_usable:
                case, is_usable = waiting.pop(0), not fresh
                try:
                    found = process.submit(measure, side, case, budget).result()
                except BrokenProcessPool:
                    found = Measurement(error=f"crashed, or ran past {CASE_LIMIT_SECONDS} s")
                    is_usable = False
                outcome = found.error or f"{duration(found.steady)}, first {duration(found.first)}"
                print(f"{side}: {case}: {outcome}", file=sys.stderr, flush=True)
                yield case, found


class Store:
    """One side's saved measurements. Each serves while the code that it timed is unchanged."""

    def __init__(self, side, folder, fresh):
        self.side, self.fresh = side, fresh
        self.path = folder / f"{side}{'-fresh' if fresh else ''}.json"
        self.entries = json.loads(self.path.read_text()) if self.path.exists() else {}

    def digest(self, case):
        source = inspect.getsource(case.program.build) + SIDES[self.side].own_source(case)
        return hashlib.sha256(source.encode()).hexdigest()[:16]

    def saved(self, cases):
        return {
            case: Measurement(**entry["measurement"])
            for case in cases
            if (entry := self.entries.get(str(case))) and entry["source"] == self.digest(case)
        }

    def measure(self, cases, budget, reuse):
        """Measure and save the cases. With `reuse`, skip those that are saved and did not fail."""
        saved = self.saved(cases) if reuse else {}
        missing = [case for case in cases if case not in saved or saved[case].error]
        for case, found in measure_each(self.side, missing, budget, self.fresh):
            self.entries[str(case)] = {"source": self.digest(case), "measurement": found._asdict()}
            self.path.with_suffix(".partial").write_text(json.dumps(self.entries))
            self.path.with_suffix(".partial").replace(self.path)

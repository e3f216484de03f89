"""Comparisons and ways of running a function that many tests share."""

import multiprocessing
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import tangens as tg
from tangens.compiler.native.target import current_target
from tangens.core.system import IS_WINDOWS, is_free_threaded

needs_gil = pytest.mark.skipif(is_free_threaded(), reason="without it, Python checks the guards")
needs_glibc = pytest.mark.skipif(
    sys.platform != "linux", reason="the oracle is NumPy with long doubles and glibc's edge cases"
)


def builds_for_this_machine(compiler):
    """Whether there is such a compiler of C. Under emulation, it is the host's."""
    if IS_WINDOWS or not shutil.which(compiler):
        return False
    triple = subprocess.check_output([compiler, "-dumpmachine"])
    return triple.startswith(b"x86") == current_target().is_x86


def assert_same(found, expected, rtol=None, atol=0):
    """Equal structure, shapes and dtypes, and each element equal up to its own rounding.

    A test whose result cancels gives `atol`: the rounding error of the terms that cancel.
    """
    assert tg.tree_structure(found) == tg.tree_structure(expected)
    for a, b in zip(tg.tree_leaves(found), tg.tree_leaves(expected)):
        assert isinstance(a, np.ndarray | np.generic)
        b = np.asarray(b)
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if b.dtype.kind not in "fc":
            np.testing.assert_array_equal(a, b)
            continue
        tolerance = rtol or 2000 * float(np.finfo(b.dtype).eps)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=atol)


def assert_same_bits(found, expected):
    for a, b in zip(tg.tree_leaves(found), tg.tree_leaves(expected), strict=True):
        assert a.tobytes() == b.tobytes()


def assert_interrupted(function, *args, after):
    """A signal that comes this many seconds into the call ends it, as Ctrl-C would."""
    number = getattr(signal, "SIGALRM", signal.SIGINT)
    previous = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            if number == signal.SIGINT:  # Windows has no alarms.
                threading.Timer(after, signal.raise_signal, [number]).start()
            else:
                signal.setitimer(signal.ITIMER_REAL, after)
            function(*args)
    finally:
        signal.signal(number, previous)


def forking():
    """The context of `multiprocessing` that forks. A test that asks for it may be skipped."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("it needs fork")
    return multiprocessing.get_context("fork")


def in_python(function):
    """The function with Python's own loops and branches, and NumPy's arithmetic."""

    def plain(*args):
        with tg.disable_jit(), np.errstate(all="ignore"):
            return function(*args)

    return plain


def looped(function, *batches):
    """What `vmap` should give."""
    rows = [function(*(x.copy() for x in row)) for row in zip(*batches)]
    return tg.tree_map(lambda *leaves: np.stack(leaves), *rows)


def as_is(function):
    return function


def mapped_once(function):
    """The function, run as one row of a compiled map over packets."""

    def run(*args):
        batch = tg.tree_map(lambda x: np.stack([x] * 5), args)
        return tg.tree_map(lambda x: x[3], tg.jit(tg.vmap(function))(*batch))

    return run


RUNNERS = [as_is, tg.jit, mapped_once]
MODES = [tg.jacfwd, tg.jacrev]


def unrolled(items):
    """A loop over an iterator is traced step by step, however long it is."""
    return iter(items)


def with_slow(names, slow):
    """Parameters for a test, of which some are left out of the default run."""
    assert {*slow} <= {*names}
    return [pytest.param(x, marks=[pytest.mark.slow] * (x in slow)) for x in names]

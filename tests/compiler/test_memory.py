"""Compiled code touches only its own memory, whatever it is given and however it ends."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from fuzzing import machines
from fuzzing.fences import Fences
from support import assert_same, forking, in_python

import tangens as tg
import tangens.numpy as tnp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*fork")


def exit_code(function, *args):
    """Of a child that runs the function, so that a crash or a cap on memory stays there."""
    child = forking().Process(target=function, args=args)
    child.start()
    child.join()
    if child.exitcode == NO_CAP:
        pytest.skip("memory cannot be capped here")
    return child.exitcode


NO_CAP = 77


def cap_memory(more):
    """Ends the process if the cap has no effect, as under QEMU."""
    import resource

    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + more, used + more))
    if resource.getrlimit(resource.RLIMIT_AS)[0] != used + more:
        sys.exit(NO_CAP)


needs_a_cap = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")


def ragged(x, flags, table):
    """Plain, strided, reversed and gathered accesses, buffers in lanes, and tapes that grow."""

    def path(start, steps):
        return tg.fori_loop(
            0, steps, lambda i, y: y * 0.9 + start * y[::-1], table[0] + 0 * start
        ).sum()

    places = np.arange(len(x)) * 7 % len(x)
    slopes = tg.vmap(tg.grad(path))(0.1 * x, places)
    narrow = tnp.where(flags, x, 0).astype(np.float32)
    return slopes, narrow[::-1], x[::2] * 2, x[::-3] + 1, tg.at(x)[places].add(x[places]), x @ table, table.max(1), tnp.all(table.T)  # fmt: skip


def run_fenced(target, length):
    rng = np.random.default_rng(length)
    args = rng.uniform(size=length), rng.uniform(size=length) < 0.5, rng.uniform(size=(length, 19))
    expected = tg.jit(ragged)(*args)
    with machines.compiling_for(target), machines.as_if_large(), machines.threads(3):
        assert_same(Fences(at_end=True).run(ragged, args), expected)
    with machines.compiling_for(target):
        assert_same(Fences(at_end=False).run(ragged, args), expected)


@pytest.mark.sweep
@pytest.mark.parametrize("target", [x for x in machines.targets() if x.forced_width], ids=lambda x: f"{x.cpu}-{x.forced_width}")  # fmt: skip
def test_ragged_sizes_between_guard_pages(target):
    assert exit_code(run_fenced, target, 3 * target.forced_width + 13) == 0


@pytest.mark.parametrize(("at_end", "step"), [(True, 3), (False, -1)])
def test_a_guard_page_stops_a_stray_read(at_end, step):
    def stray():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        x = Fences(at_end).empty(3, np.float64)
        np.lib.stride_tricks.as_strided(x, (2,), (8 * step,)).sum()

    assert exit_code(stray) in (-signal.SIGSEGV, -signal.SIGBUS)


def unaligned(x):
    result = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    result[...] = x
    return result


def read_only(x):
    x.flags.writeable = False
    return x


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 3, 1)[:, ::3],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "transposed": np.asfortranarray,
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "read-only": read_only,
}


def halve(x):
    x[1:] *= 0.5
    return x.sum(0)


def in_a_loop(x):
    return tg.scan(lambda total, row: (total + row, total), tnp.zeros(21), x)


RUNS = [tg.jit(lambda x: x * x[::-1]), in_a_loop, tg.grad(lambda x: tnp.sum(x**3)), tg.vmap(in_a_loop)]  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_can_be_read(layout):
    x = np.random.default_rng(0).normal(size=(5, 21))
    for run in RUNS:
        expected = run(x)  # Which leaves an entry point for the odd layout to get past.
        assert_same(run(LAYOUTS[layout](x.copy())), expected)


@pytest.mark.parametrize("transform", [tg.jit, tg.vmap])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_written_or_refused(layout, transform):
    x, function = np.random.default_rng(0).normal(size=(5, 21)), transform(halve)
    odd, before = LAYOUTS[layout](x.copy()), x.copy()
    expected = function(x)
    if layout == "read-only":
        with pytest.raises(ValueError, match="read-only"):
            function(odd)
        np.testing.assert_array_equal(odd, before)
    else:
        assert_same(function(odd), expected)
        np.testing.assert_array_equal(odd, x)


def test_overlapping_arguments_are_read_but_not_written():
    def shift(to, source):
        to += source

    x, add, shifted = np.arange(41.0), tg.jit(tnp.add), tg.jit(shift)
    assert_same(add(x[1:], x[:-1]), x[1:] + x[:-1])
    shifted(np.ones(40), np.ones(40))
    with pytest.raises(ValueError, match=r"overlap|share"):
        shifted(x[1:], x[:-1])
    np.testing.assert_array_equal(x, np.arange(41.0))


@pytest.mark.parametrize("dtype", "bBhHiIqQ")
def test_integer_division_never_traps(dtype):
    info = np.iinfo(dtype)
    edges = np.array([0, 1, 7, info.max, info.min, *[-1, -7] * (info.min < 0)], dtype)

    def divisions(x, y):
        return x // y, x % y, np.fmod(x, y), x // 0, x[3, 3] // y[0, 0]

    args = np.meshgrid(edges, edges)
    assert_same(tg.jit(divisions)(*args), in_python(divisions)(*args))


def divide_by_a_shared_row(dtype):
    x, y = np.full((4, 17), 7, dtype), np.full(17, 3, dtype)
    for division in (np.fmod, np.floor_divide, np.remainder):
        assert_same(tg.jit(division)(x, y), division(x, y))


@pytest.mark.parametrize("dtype", "bIq")
def test_an_idle_lane_does_not_divide_by_zero(dtype):
    assert exit_code(divide_by_a_shared_row, dtype) == 0


def past_two_to_the_31():
    """Zeros that are never written take no memory."""
    cap_memory(2**32)
    x = np.zeros(2**31 + 37, np.int8)
    x[[5, 2**31 + 3, -1]] = 1, 9, 4
    far = tg.jit(lambda x, i: (x[i], x[-40:] + 1, x[:: 2**30 + 1], x.reshape(5, -1)[4, -34:].sum()))
    assert_same(far(x, 2**31 + 3), in_python(far)(x, 2**31 + 3))
    assert tg.jit(lambda x: (x.max(), x.sum(dtype=np.int8)))(x) == (9, 14)
    with pytest.raises(IndexError, match=str(2**32 + 5)):
        far(x, 2**32 + 5)


@needs_a_cap
def test_an_array_past_two_to_the_31():
    assert exit_code(past_two_to_the_31) == 0


def endless_tape(x):
    return tg.while_loop(lambda y: y[0] > 0, lambda y: y * y, x + tnp.zeros(1000))[0]


def large_scratch(x):
    return tnp.cumsum(tnp.cumsum(x + tnp.arange(2**28))[::-1])[7]


TOO_LARGE = {
    "result": lambda x: x[0] + tnp.zeros(2**28),
    "arena": lambda x: large_scratch(x[0]),
    "a thread's arena": tg.vmap(large_scratch),
    "tape": lambda x: tg.grad(endless_tape)(x[0]),
    "a thread's tape": tg.vmap(tg.grad(endless_tape)),
}


def run_out_of_memory(function):
    x = np.ones(4096)
    compiled, small = tg.jit(function), tg.jit(lambda x: tnp.cumsum(x * 2)[::-1].sum())
    compiled.inspect(x)
    expected = small(x)
    cap_memory(2**27)
    for _ in range(2):
        with pytest.raises(MemoryError):
            compiled(x)
        assert small(x) == expected
    assert np.ones(2**22).all(), "what the failed calls took has been given back"


@needs_a_cap
@pytest.mark.parametrize("what", TOO_LARGE)
def test_a_failed_allocation_raises(what):
    assert exit_code(run_out_of_memory, TOO_LARGE[what]) == 0


@pytest.mark.parametrize("rows", [3, 300_001])
def test_an_error_leaves_the_callers_arrays_as_they_were(rows):
    @tg.jit
    def update(x, places):
        x *= 2
        x[places] += 1

    x, places = np.ones(rows), np.arange(rows)
    update(x, places)
    places[-2] = rows
    with pytest.raises(IndexError, match=str(rows)):
        update(x, places)
    assert np.all(x == 3)
    update(x, np.arange(rows))
    assert np.all(x == 7)


@pytest.mark.parametrize("target", machines.targets(), ids=lambda x: f"{x.cpu}-{x.forced_width}")
def test_short_rows_in_a_single_packet_between_guard_pages(target):
    def squares():
        matrices = (np.arange(20).reshape(5, 2, 2) + 1j).astype(np.complex64)
        with machines.compiling_for(target):
            assert_same(Fences(at_end=True).run(lambda a: a @ a, (matrices,)), matrices @ matrices)

    assert exit_code(squares) == 0

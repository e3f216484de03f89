"""A function that writes a few elements of a large argument returns only those from its kernel."""

import numpy as np
import pytest
from support import assert_same

import tangens as tg


def scalars(x, y, i):
    x[i, 2] += 1
    x[3, i] = x[3, 2] * 2
    return x[3, 2] + x[3, 3], x[2:4, :5]


def repeated_indices(x, y, i):
    x[np.array([5, -1, 5]), i] = y[:3]
    y[:] = y[::-1]
    return x[np.array([5, 6, 5]), np.array([3, 3, 2])]


def views(x, y, i):
    x.reshape(-1)[79:82] = i
    x[i][4:9:2] = y[:3]
    x[::50, 1] *= 3
    return x[i, 4], x.sum()


@pytest.mark.parametrize(
    ("function", "dtype"), [(scalars, complex), (repeated_indices, np.int8), (views, float)]
)
def test_only_what_is_written_is_returned(function, dtype):
    compiled, ours = tg.jit(function), np.arange(8000).reshape(200, 40).astype(dtype)
    small = np.arange(4).astype(dtype)
    theirs, their_small = ours.copy(), small.copy()
    for i in (2, 3, 3, 9):
        assert_same(compiled(ours, small, i), function(theirs, their_small, i))
        assert_same((ours, small), (theirs, their_small))
    assert all(x.size < 100 for x in compiled.inspect(ours, small, 2).graph.output_types)

    ours, theirs = map(np.asfortranarray, (ours, theirs))
    assert_same(compiled(ours, small, 3), function(theirs, their_small, 3))
    assert_same(ours, theirs)


def test_a_failed_call_writes_nothing():
    compiled, x = tg.jit(scalars), np.zeros((200, 40))
    compiled(x, 0.0, 1), compiled(x, 0.0, 1)
    before = x.copy()
    with pytest.raises(IndexError):
        compiled(x, 0.0, 100)
    assert_same(x, before)


def counting(x, at, n):
    for i in range(300):
        x.reshape(-1)[16 * at[i] + i % 2] += 1
    return x[at[0], 0]


def under_a_branch(x, at, n):
    if n > 2:
        x[at[0], 1:6:2] = x[at[1], :3] + 1
        x[at[:3], n] = x[at[0], 1]
    elif n:
        x[at[2], n : n + 4] *= 2
    return x[at[:2]]


def adding_at_repeats(x, at, n):
    np.add.at(x, (at[:40], 3), x[at[40:80], 3])
    return x[at[:4], 3]


def following_links(x, at, n):
    """It has a loop that only reads, between writes."""
    for i in range(n):
        j, steps = at[i], 0
        while x[j, 0] != 0 and steps < 5:
            j, steps = at[j % 300], steps + 1
        x[j, 0], x[at[i], 1] = x[at[i], 1], 0
    return tg.vmap(lambda j: x[j, 0])(at[:20])


def arrays(dtype):
    x = (np.arange(2**16) % 7).reshape(-1, 16).astype(dtype)
    return x, x.copy(), np.random.default_rng(0).integers(-20, 20, 300)


def is_logged(compiled, *args):
    return all(x.size < args[0].size / 8 for x in compiled.inspect(*args).graph.output_types)


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (counting, complex),
        (under_a_branch, np.int8),
        (adding_at_repeats, np.float32),
        (following_links, float),
    ],
)
def test_writes_in_loops_and_branches_are_logged(function, dtype):
    compiled, (ours, theirs, at) = tg.jit(function), arrays(dtype)
    for n in (3, 9, 0, 1, 9):  # Each call finds the last one's table of entries.
        at = np.roll(at, 7)
        assert_same(compiled(ours, at, n), function(theirs, at, n))
        assert_same(ours, theirs)
    assert is_logged(compiled, ours, at, 3)


def two_arguments(x, y, at, n):
    for i in range(n):
        x[at[i % 300], 0] += y[at[i % 7], 1]
    for i in range(100):
        y[at[i], 1] = x[at[i], 0] % 5


@pytest.mark.parametrize("order", "CF")
def test_a_call_that_outgrows_the_log_copies_the_argument(order):
    compiled, (ours, theirs, at) = tg.jit(two_arguments), arrays(int)
    ours, theirs = ([x.copy(order), x.copy(order)] for x in (ours, theirs))
    for n in (5, 1900, 5000, 5):
        compiled(*ours, at, n), two_arguments(*theirs, at, n)
        assert_same(ours, theirs)
    assert is_logged(compiled, *ours, at, 5)


def test_a_loop_that_fails_midway_writes_nothing():
    compiled, (x, _, at) = tg.jit(counting), arrays(float)
    compiled(x, at, 0), compiled(x, at, 0)
    before, at[200] = x.copy(), 10**6
    with pytest.raises(IndexError, match="test_patches"):
        compiled(x, at, 0)
    assert_same(x, before)


def test_a_loop_that_prints_runs_once(capsys):
    def printing(x, n):
        tg.debug_print("begun")
        for i in range(n):
            x[i, 0] += 1

    x, expected, _ = arrays(float)
    expected[:3000, 0] += 1
    tg.jit(printing)(x, 3000)
    assert_same(x, expected)
    assert capsys.readouterr().out == "begun\n"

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

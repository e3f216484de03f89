import numpy as np
import pytest

import tangens as tg
from tangens.random import Philox4x32


def test_ravel_and_its_inverse():
    tree = {"w": np.float32([[1, 2]]), "z": 3j, "n": np.int8(4), "s": "a", "f": tg.freeze(5.0)}
    vector, unravel = tg.tree_ravel([tree, Philox4x32(0)])
    assert vector.tolist() == [4, 1, 2, 3j]
    assert tg.tree_equal(unravel(vector), [tree, Philox4x32(0)])
    assert tg.tree_ravel(None)[0].shape == (0,)
    with pytest.raises(ValueError, match="4 numbers"):
        unravel(vector[1:])


def test_both_directions_are_traced():
    def loss(tree):
        vector, unravel = tg.tree_ravel(tree)
        squares = unravel(vector**2)
        return squares["a"] + 10 * squares["b"].sum()

    found = tg.jit(tg.grad(loss))({"a": 1.0, "b": np.array([2.0, 3.0])})
    assert tg.tree_equal(found, {"a": 2.0, "b": np.array([40.0, 60.0])})


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.ones(2), np.ones(3)),
        (np.ones(2), np.ones(2, np.float32)),
        (np.ones(1), 1.0),
        (np.ones(2), "a"),
        (np.array(["a", "b"]), np.array(["a", "c"])),
        (1.0, tg.freeze(1.0)),
        (tg.freeze(np.ones(2)), tg.freeze(np.zeros(2))),
        (Philox4x32(0), Philox4x32(1)),
        ([1], (1,)),
    ],
)
def test_trees_that_differ(a, b):
    assert tg.tree_equal([a], [a], [a]) is True
    assert tg.tree_equal([a], [a], [b]) is False


def test_equality_of_traced_trees():
    equal = tg.jit(tg.tree_equal)
    assert [equal(["a", np.ones(2)], ["a", x]) for x in (np.ones(2), np.arange(2.0))] == [1, 0]

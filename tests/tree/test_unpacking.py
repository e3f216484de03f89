"""An unpacker takes just the trees that have its example's containers, and gives optree's leaves."""

import dataclasses
import subprocess
import sys
from collections import OrderedDict, deque, namedtuple

import numpy as np

import tangens as tg
from tangens.tree.containers import flatten_in_order
from tangens.tree.unpacking import unpacker

Point = namedtuple("Point", "x y")
Record = dataclasses.make_dataclass("Record", "ab")
Slotted = dataclasses.make_dataclass("Slotted", "ab", slots=True)


def variants(a, b):
    """No two have the same containers."""
    extended = Record(a, b)
    extended.c = None
    return [
        (a, b), [a, b], Point(a, b), deque([a, b]), deque([a, b], 2), (a, b, None), (a, b, ()),
        {"x": a, "y": b}, {"y": a, "x": b}, {"x": a, "z": b}, OrderedDict(x=a, y=b),
        Record(a, b), Slotted(a, b), extended, ([a], [[b]]), ([[a]], [b]), None, [], {},
        *([a, tg.freeze(x)] for x in (1, True, 1000, "1", None, abs, max, {1}, {2}, (1,), (b, 1), (b, 2))),
    ]  # fmt: skip


def test_an_unpacker_agrees_with_optree():
    for at, example in enumerate(variants(1.0, np.ones(2))):
        flatten_in_order(example)  # This registers a dataclass.
        unpack = unpacker([0.0, {"tree": example}, [0.0]], whole={2})
        for other, tree in enumerate(variants(2.0, np.zeros(2))):
            found = unpack([3.0, {"tree": tree}, [4.0]])
            if other == at:
                assert repr(list(found)) == repr([3.0, *flatten_in_order(tree)[0], [4.0]])
            elif found is not None:  # It has taken a container for a leaf, which its caller checks.
                assert not all(flatten_in_order(x)[1].is_leaf() for x in found[:-1])
        assert unpack([3.0, {"tree": example}]) is None


def test_a_frozen_float_is_a_leaf():
    assert list(unpacker([tg.freeze(1.0)], ())([tg.freeze(2.0)])) == [2.0]
    assert unpacker([1.0, "text", [2.0]], whole={2}) is None


def test_plain_trees_and_derivatives_never_load_llvm():
    script = """
import sys, tangens as tg
for _ in range(200):
    tg.tree_map(abs, tree := [1.0] * 40), tg.tree_flatten(tree), tg.grad(sum)(tree)
print([name for name in sys.modules if "llvm" in name or "tangens.compiler" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

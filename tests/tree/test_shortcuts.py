"""A tree that keeps coming back is flattened natively. A trivial `is_leaf` gives optree's answer."""

import dataclasses
import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tangens as tg
from tangens.tree import containers

Point = namedtuple("Point", "x y")
Record = dataclasses.make_dataclass("Record", "ab")


def example(**changes):
    tree = {"z": [1.0] * 16, "p": Point(2, (3.0, None)), "r": Record({"y": 4, "x": "s"}, ()), 0: []}
    return tree | {"f": tg.freeze(1000)} | changes


def never(_):
    return False


def paired(*leaves):
    return list(leaves)


def warm(tree):
    for _ in range(70):
        tg.tree_map(paired, tree)
        tg.tree_flatten(tree)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"z": [2.0] * 17},
        {"z": (1.0,) * 16},
        {"z": [1.0] * 15 + [[5.0, 6.0]]},
        {"p": (2, (3.0, None))},
        {"p": Point(2, (3.0, 7.0))},
        {"r": Record({"x": "s", "y": 4}, ())},
        {"r": Record({"y": 4, "w": "s"}, ())},
        {"r": Record(OrderedDict(y=4, x="s"), ())},
        {"f": tg.freeze(1001)},
        {"f": tg.freeze(np.ones(2))},
    ],
)
def test_a_shortcut_changes_no_result(changes):
    warm(example())
    assert all(dict in x.by_class for x in containers._shortcuts.values())
    tree = example(**changes)
    for _ in range(2):
        assert tg.tree_flatten(tree) == tg.tree_flatten(tree, never)
        for trees in ([tree], [tree, tree]):
            found = tg.tree_map(paired, *trees)
            assert repr(found) == repr(tg.tree_map(paired, *trees, is_leaf=never))
        warm(tree)


def test_a_class_that_becomes_a_container():
    class Late:
        pass

    warm(tree := [Late()] * 20)
    tg.register_tree(Late, lambda _: ([1], None), lambda *_: Late())
    assert tg.tree_leaves(tree) == [1] * 20


def test_no_reference_leaks():
    leaf = np.ones(1)
    warm(tree := example(z=[leaf] * 16))
    almost = example(z=[leaf] * 16, f=None)
    before = sys.getrefcount(leaf)
    for each in (tree, almost) * 5:
        tg.tree_map(lambda x: x, each)
    assert sys.getrefcount(leaf) == before

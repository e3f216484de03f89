import operator
import re
from collections import namedtuple

import numpy as np
import pytest

import tangens as tg

Point = namedtuple("Point", "x y")
TREE = {"w1": [1, 2, 3], "w2": Point(4, 5), "bias": 6, (0, 1): 7}


@pytest.mark.parametrize(
    ("keys", "selected"),
    [
        (["bias"], [6]),
        (["w1", -1], [3]),
        (["w1", slice(2)], [1, 2]),
        (["w2", "y"], [5]),
        ([("w2", "bias")], [4, 5, 6]),
        ([(0, 1)], [7]),
        ([re.compile(r"w\d"), 0], [1, 4]),
        ([...], [1, 2, 3, 4, 5, 6, 7]),
        ([..., 2], [3]),
        ([tg.tree_map(lambda x: x > 4, TREE)], [5, 6, 7]),
        ([tg.tree_map(lambda x: x > 4, TREE), "w2"], [5]),
        (["w2", tg.tree_map(lambda x: x > 4, TREE)], [5]),
        (["w1", [True, False, True]], [1, 3]),
    ],
)
def test_each_operation_on_each_kind_of_key(keys, selected):
    part = tg.at(TREE)
    for key in keys:
        part = part[key]
    assert sorted(tg.tree_leaves(part.get())) == sorted(tg.tree_leaves(part.pluck())) == selected
    negated = tg.tree_map(lambda x: -x if x in selected else x, TREE)
    assert part.apply(operator.neg) == part.set(tg.tree_map(operator.neg, TREE)) == negated
    assert part.set(0) == tg.tree_map(lambda x: max(x, 0), negated)
    assert part.scan(lambda x, count: (-x, count + 1), 0) == (negated, len(selected))
    assert part.reduce(operator.add) == part.reduce(operator.add, 1) - 1 == sum(selected)


def test_set_replaces_a_branch_by_a_container_and_fills_an_empty_one():
    assert tg.at({"a": [1, 2]})["a"].set((3,)) == {"a": (3,)}
    assert tg.at({"a": None, "b": 1})["a"].set(2) == {"a": 2, "b": 1}
    assert tg.at({"a": None, "b": 1})[...].set(2) == {"a": None, "b": 2}


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_boolean_arrays_select_elements(run):
    def clipped(tree):
        return tg.at(tree)[tg.tree_map(lambda x: x < 0, tree)].set(0.0)

    tree = [np.array([-1.0, 2.0]), -3.0]
    assert tg.tree_equal(run(clipped)(tree), [np.array([0.0, 2.0]), 0.0])
    assert tg.at(tree)[[tree[0] > 0, False]].get()[0].tolist() == [2]


def test_frozen_leaves_are_reached_only_on_purpose():
    tree = {"a": tg.freeze(1), "b": [tg.freeze(2), 3]}
    assert str(tg.at(tree)[...].set(0)) == "{'a': #1, 'b': [#2, 0]}"
    assert str(tg.at(tree)["a"].set(0)) == "{'a': 0, 'b': [#2, 3]}"
    assert str(tg.at(tree)["b"].apply(tg.unfreeze)) == "{'a': #1, 'b': [2, 3]}"
    assert tg.at(tree)[...].set(0, is_leaf=tg.is_frozen) == {"a": 0, "b": [0, 0]}


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (tg.at(TREE)["bais"], "Did you mean 'bias'"),
        (tg.at(TREE)["w1", "w3"], "'w3' matches nothing"),
        (tg.at(TREE)["w1"][3], r"3 matches nothing in tree\['w1'\] \(test_paths.py"),
        (tg.at(TREE)[re.compile("w")], "matches nothing"),
        (tg.at(TREE)["bias"][0], "no parts"),
    ],
)
def test_a_path_that_matches_nothing(part, message):
    with pytest.raises(KeyError, match=message):
        part.set(0)


class Counter(tg.TreeClass):
    def __init__(self, inner=None):
        self.count, self.totals, self.inner = 0, np.zeros(2), inner

    def add(self, x):
        self.count += 1
        self.totals += x
        return self.inner.add(x) if self.inner else "done"


@pytest.mark.parametrize("run", [lambda f: f, tg.jit])
def test_a_method_changes_a_copy(run):
    old = Counter(Counter())
    result, new = run(lambda tree: tree.at["add"](2.0))(old)
    assert (result, new.count, new.inner.totals.tolist()) == ("done", 1, [2, 2])
    assert old == Counter(Counter())
    assert old.at["inner"]["add"](1.0)[1].count == 0
    with pytest.raises(AttributeError, match="immutable"):
        new.add(1.0)
    with pytest.raises(KeyError, match="Did you mean 'add'"):
        old.at["ad"](1.0)

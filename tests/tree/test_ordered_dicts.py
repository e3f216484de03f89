"""An `OrderedDict` is taken apart in its own order, which `move_to_end` changes."""

from collections import OrderedDict

import pytest

import tangens as tg


def test_a_moved_key_keeps_its_place():
    inner = OrderedDict(b=1.0, a=[2.0, OrderedDict()])
    first = tg.jit(lambda tree: tg.tree_leaves(next(iter(tree[1].values())))[0])
    assert first((0.0, inner)) == 1.0
    inner.move_to_end("b")
    assert first((0.0, inner)) == 2.0
    assert tg.tree_leaves((0.0, inner)) == [0.0, 2.0, 1.0]
    assert tg.tree_map(lambda x, y: x + y, inner, inner) == OrderedDict(a=[4.0, {}], b=2.0)
    assert tg.tree_leaves([inner], lambda x: type(x) is OrderedDict) == [inner]
    assert tg.tree_leaves(inner, lambda x: type(x) is list) == [inner["a"], 1.0]


def test_a_cycle_is_refused():
    cyclic = OrderedDict()
    cyclic["a"] = cyclic["b"] = cyclic
    with pytest.raises(ValueError, match="cyclic"):
        tg.tree_leaves(cyclic)

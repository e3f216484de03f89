"""The native steps that take trees apart and build them agree with optree, and leak nothing."""

import dataclasses
import gc
import subprocess
import sys
import weakref
from collections import OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest

import tangens as tg
from tangens.compiler.native.functions import builtin
from tangens.tree.containers import flatten_in_order, flatten_open, register_tree
from tangens.tree.packing import packing
from tangens.tree.unpacking import unpacking

Point = namedtuple("Point", "x y")
Record = dataclasses.make_dataclass("Record", "ab")
Slotted = dataclasses.make_dataclass("Slotted", "ab", slots=True, repr=False)
Slotted.__repr__ = lambda self: f"Slotted({self.a!r}, {getattr(self, 'b', 'unset')!r})"


class Halved(Point):
    def __new__(cls, x, y):
        return super().__new__(cls, x / 2, y)


class Fragile:
    """A container that raises as it is taken apart or built, if it holds None."""

    def __init__(self, value):
        self.value = value

    def checked(self):
        if self.value is None:
            raise ArithmeticError("it is empty")
        return self


register_tree(Fragile, lambda x: ([x.checked().value], None), lambda _, x: Fragile(*x).checked())


def variants(a, b):
    """No two have the same containers."""
    extended, unset = Record(a, b), Slotted(a, b)
    extended.c = None
    del unset.b
    return [
        (a, b), [a, b], Point(a, b), deque([a, b]), deque([a, b], 2), (a, b, None), (a, b, ()),
        {"x": a, "y": b}, {"y": a, "x": b}, {"x": a, "z": b}, OrderedDict(x=a, y=b), {"x": a},
        Record(a, b), Slotted(a, b), extended, unset, Halved(a, b), ([a], [[b]]), ([[a]], [b]),
        None, [], {}, defaultdict(list, y=a, x=b), {str(10**9): a},
        *(make({x: a}) for x in (0, False, 0.0, -0.0, (0,), (0.0,)) for make in (dict, OrderedDict)),
        *([a, tg.freeze(x)] for x in (1, True, False, 1000, "1", None, abs, max, {1}, {2}, (1,), (b, 1), (b, 2))),
    ]  # fmt: skip


def unpacker(examples, whole=(), copies=False):
    flatten_in_order(examples)  # This registers a dataclass.
    return builtin(unpacking(examples, whole, lambda *leaves: list(leaves), copies))


@pytest.mark.parametrize("copies", [False, True])
def test_unpacking_agrees_with_optree(copies):
    for at, example in enumerate(variants(1.0, np.ones(2))):
        unpack = unpacker([0.0, {"tree": example}, [0.0]], {2}, copies)
        for other, tree in enumerate(variants(2.0, np.zeros(2))):
            found = unpack(3.0, {"tree": tree}, [4.0])
            if other == at:
                assert repr(found) == repr([3.0, *flatten_in_order(tree)[0], [4.0]])
            elif found is not NotImplemented:  # It has taken a container for a leaf.
                assert not all(flatten_in_order(x)[1].is_leaf() for x in found[:-1])
        assert unpack(3.0, {"tree": example}) is NotImplemented


def test_packing_agrees_with_optree():
    for tree in variants(1.0, np.ones(2)):
        leaves, structure = flatten_open(["constant", tree])
        pack = builtin(packing(structure, leaves, range(1, len(leaves))))
        first, second = pack((*leaves[1:], "unused")), pack(tuple(leaves[1:]))
        assert repr(first) == repr(["constant", tree])
        assert isinstance(tree, tuple | None) or first[1] is not second[1]


def test_a_frozen_float_is_a_leaf():
    assert unpacker([tg.freeze(1.0)])(tg.freeze(2.0)) == [2.0]
    assert not unpacking([1.0, "text", [2.0]], {2}, None, False).steps


@pytest.mark.parametrize("kind", [dict, OrderedDict, tg.freeze])
def test_keys_that_are_only_equal_get_their_own_traces(kind):
    keys = tg.jit(lambda tree: repr([*tg.unfreeze(tree)]))
    for key in [1, True, 1.0, 0.0, -0.0, (1,), (True,), "a", np.str_("a")] * 2:
        assert keys(kind({key: 1.0})) == repr([key])


def test_no_path_changes_a_count_of_references():
    x, key, note = np.ones(3), str(10**9), str(10**8)

    def tree(last=x, key=key):
        return {key: [x, (x, None)], "more": (Point(x, Record(x, note)), Slotted(x, Fragile(last)))}

    lookup = tg.jit(lambda tree, at: (tree, x[at] * tree["more"][0].x[at]))
    leaves, structure = flatten_open({key: [x, note, Fragile(x)]})
    build = builtin(packing(structure, leaves, [0, 2]))
    usual, calls = tree(), [tree(), tree(key=str(10**9)), tree(x[:2]), tree([x]), tree(key="b")]

    def run():
        for given in calls:
            lookup(given, 0)
        with pytest.raises(IndexError):
            lookup(usual, 3)
        build((x, x))
        for call in (lambda: lookup(tree(None), 0), lambda: build((x, None))):
            with pytest.raises(ArithmeticError):
                call()

    def counts():
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # It keeps names alive.
        watched = x, key, note, usual, usual[key], *usual["more"], x.dtype, Point, Record, Slotted
        return [*map(sys.getrefcount, watched)], sys.getallocatedblocks()

    run(), run()
    references, blocks = counts()
    for _ in range(100):
        run()
    references_after, blocks_after = counts()
    assert references_after == references
    assert blocks_after - blocks < 50


def test_leaves_outlive_a_call_that_empties_their_container():
    tree = {"x": [np.ones(3)]}
    leaf = weakref.ref(tree["x"][0])
    call = builtin(unpacking([tree], (), lambda _: (tree.clear(), leaf() is not None)[1], False))
    assert call(tree)
    assert leaf() is None


def test_plain_trees_and_derivatives_never_load_llvm():
    script = """
import sys, tangens as tg
for _ in range(200):
    tg.tree_map(abs, tree := [1.0] * 40), tg.tree_flatten(tree), tg.grad(sum)(tree)
print([name for name in sys.modules if "llvm" in name or "tangens.compiler" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

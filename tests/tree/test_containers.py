from dataclasses import dataclass, make_dataclass
from typing import NamedTuple

import numpy as np
import optree
import pytest
from support import assert_same

import tangens as tg


class Point(NamedTuple):
    x: float
    y: float


@dataclass(frozen=True)
class Model:
    rate: float
    start: Point


@dataclass
class Derived:
    radius: float

    def __post_init__(self):
        self.area = 3 * self.radius**2


def test_flattening_round_trips_and_sorts_keys():
    tree = {"b": [1, None, (2, 3)], "a": Model(4, Point(5, 6))}
    leaves, structure = tg.tree_flatten(tree)
    assert leaves == [4, 5, 6, 1, 2, 3]
    assert tg.tree_unflatten(structure, leaves) == tree


def test_dataclasses_pass_through_transformations():
    gradient = tg.jit(tg.grad(lambda m: m.rate * m.start.x + m.start.y))(
        Model(2.0, Point(3.0, 4.0))
    )
    assert gradient == Model(3.0, Point(2.0, 1.0))


def test_attributes_that_are_not_fields_survive():
    assert tg.jit(lambda d: d.area)(Derived(2.0)) == 12


def test_a_registered_class_is_a_container():
    class Scaled:
        def __init__(self, value, unit):
            self.value, self.unit = value, unit

    tg.register_tree(Scaled, lambda s: ([s.value], s.unit), lambda unit, xs: Scaled(*xs, unit))
    result = tg.jit(tg.grad(lambda s: s.value**2))(Scaled(3.0, "m"))
    assert (result.value, result.unit) == (6, "m")


def test_jit_sees_the_order_of_a_dict():
    stacked = tg.jit(lambda d: np.stack(list(d.values())))
    assert_same(stacked({"a": 1.0, "b": 2.0}), np.array([1.0, 2.0]))
    assert_same(stacked({"b": 2.0, "a": 1.0}), np.array([2.0, 1.0]))


def test_paths_hold_names_keys_and_indices():
    found = tg.tree_map_with_path(lambda path, _: path, {"m": [Model(1, Point(2, tg.freeze(3)))]})
    assert found == {"m": [Model(("m", 0, "rate"), Point(("m", 0, "start", "x"), tg.freeze(3)))]}


def test_dataclasses_with_slots():
    Slotted = make_dataclass("Slotted", "ab", slots=True, frozen=True)
    assert tg.jit(tg.grad(lambda s: s.a * s.b))(Slotted(2.0, 3.0)) == Slotted(3.0, 2.0)


@pytest.mark.parametrize("use", [tg.tree_leaves, tg.tree_mask, tg.jit(len), tg.grad(len)])
def test_a_cycle_and_great_depth_are_refused(use):
    cyclic, deep = Derived(1.0), 1.0
    cyclic.area = [cyclic, cyclic]
    for _ in range(100_000):
        deep = (deep,)
    wide = [0.0] * 30_000
    wide.append([wide])
    for tree in (cyclic, deep, wide):
        with pytest.raises(ValueError, match="cyclic, or nested more than"):
            use(tree)


def test_a_deep_tree_below_the_limit_is_compiled():
    deep = 1.0
    for _ in range(optree.MAX_RECURSION_DEPTH - 100):
        deep = [deep]
    first = tg.jit(lambda tree: tg.tree_leaves(tree)[0] + 1)
    assert [first(deep), first(deep)] == [2, 2]


def test_a_large_tree_may_share_its_parts():
    shared = [1.0, tg.freeze(tg.freeze([2.0]))] * 100
    assert len(tg.tree_leaves([shared] * 300)) == 30_000

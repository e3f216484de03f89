import copy
import operator
import pickle

import numpy as np
import pytest
from support import as_is, in_python

import tangens as tg
import tangens.numpy as tnp
from tangens.random import Philox4x32


def test_the_printed_forms():
    assert str(tg.grad(lambda x: x[1] ** 2)([tg.tree_mask(1), 1.0])) == "[#1, np.float64(2.0)]"
    assert repr(tg.grad(lambda x: tg.tree_unmask(x) ** 2)(tg.freeze(1.0))) == "#1.0"


def test_a_frozen_leaf_is_no_leaf():
    tree = [tg.freeze(tg.freeze(1.0)), 2.0]
    assert tg.tree_leaves(tree) == [2.0]
    assert tg.tree_map(operator.add, tree, tree) == [tg.freeze(1.0), 4.0]
    assert tg.tree_map(tg.unfreeze, tree, is_leaf=tg.is_frozen) == [1.0, 2.0]
    assert tg.tree_structure(tree) != tg.tree_structure([tg.freeze(1), 2.0])
    assert copy.deepcopy(tree) == pickle.loads(pickle.dumps(tree)) == tree


def test_by_default_only_floats_and_complex_numbers_stay():
    kept = [1.0, 1j, np.float32(1), np.ones(2), np.ones(2, complex)]
    hidden = [1, True, "a", len, np.int8(1), np.arange(2), np.array(["a"]), Philox4x32(0)]
    masked = tg.tree_mask(kept + hidden)
    assert list(map(tg.is_frozen, masked)) == [False] * len(kept) + [True] * len(hidden)
    assert all(map(operator.is_, tg.tree_unmask(masked), kept + hidden))


@pytest.mark.parametrize(
    "mask", [lambda x: x < 3, {"a": [True, True], "b": False}, {"a": np.True_, "b": False}]
)
def test_each_kind_of_mask(mask):
    tree = {"a": [1.0, 2.0], "b": 3.0}
    assert str(tg.tree_mask(tree, mask)) == "{'a': [#1.0, #2.0], 'b': 3.0}"
    assert str(tg.tree_unmask(tg.tree_mask(tree, True), mask)) == "{'a': [1.0, 2.0], 'b': #3.0}"


def test_a_mask_that_does_not_fit():
    with pytest.raises(ValueError, match="does not fit"):
        tg.tree_mask([1, 2], [True])
    with pytest.raises(TypeError, match=r"mask\[1\] is int"):
        tg.tree_mask([1, 2], [True, 0])
    with pytest.raises(TypeError, match="frozen whole"):
        tg.tree_mask([np.ones(2)], [np.array([True, False])])


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: 2**x,
        lambda x: x < 1,
        lambda x: np.ones(2) * x,
        lambda x: tg.jit(lambda y: y * x)(1.0),
        float,
        bool,
        np.sum,
        np.asarray,
        tnp.sin,
    ],
)
def test_computing_with_a_frozen_leaf_names_the_cure(use):
    with pytest.raises(TypeError, match="tree_unmask"):
        use(tg.freeze(1.0))


@pytest.mark.parametrize("leaf", [3, "text"])
def test_grad_names_the_leaf_that_needs_a_mask(leaf):
    with pytest.raises(TypeError, match=r"(?s)complex-valued.*\['a'\]\[1\].*tree_mask"):
        tg.grad(lambda p: p["a"][0])({"a": [1.0, leaf], "b": tg.freeze(2.0)})


FROZEN = tg.tree_mask(
    [3, 2.0, "a", np.float32(5), np.arange(2.0), np.array(7), tnp.tanh, Philox4x32(0)], True
)
FROZEN.append(tg.freeze({"n": 1, "x": [0.5, np.ones(2)]}))


def doubled(tree):
    return tg.tree_map(lambda x: 2 * x, tree)


def batch(tree):
    return tg.tree_map(lambda x: tnp.stack([x] * 3), tree)


PASSAGES = {
    "grad": lambda t: tg.grad(lambda t: t[1] * tg.unfreeze(t[0][1]))(t),
    "jvp": lambda t: tg.jvp(doubled, (t,), (t,))[1],
    "vjp": lambda t: tg.vjp(doubled, t)[1](t)[0],
    "jacfwd": lambda t: tg.jacfwd(lambda x: doubled([t[0], x]))(t[1]),
    "checkpoint": lambda t: tg.jvp(tg.checkpoint(doubled), (t,), (t,))[0],
    "vmap": lambda t: tg.tree_map(tnp.mean, tg.vmap(doubled)(batch(t))),
    "cond": lambda t: tg.cond(t[1] > 0, doubled, as_is, t),
    "fori_loop": lambda t: tg.fori_loop(0, 1, lambda _, t: doubled(t), t),
    "while_loop": lambda t: tg.while_loop(lambda t: t[1] < 2, doubled, t),
    "xs": lambda t: tg.tree_map(tnp.mean, tg.scan(lambda c, x: (c, doubled(x)), 0, batch(t))[1]),
    "ys": lambda t: tg.tree_map(tnp.max, tg.scan(lambda t, _: (doubled(t), t), t, length=2)[1]),
}


@pytest.mark.parametrize("run", [as_is, tg.jit, in_python])
@pytest.mark.parametrize("name", PASSAGES)
def test_frozen_leaves_pass_through_unchanged(name, run):
    frozen, value = run(PASSAGES[name])([FROZEN, 1.0])
    assert frozen == FROZEN
    assert value == 2


@pytest.mark.parametrize("run", [as_is, tg.jit, in_python])
def test_a_traced_value_can_be_frozen(run):
    def step(frozen, x):
        return tg.freeze(tg.unfreeze(frozen) * x), frozen

    def function(x):
        last, history = tg.scan(step, tg.freeze(1.0), x)
        slope = tg.grad(lambda a: tg.unfreeze(tg.jit(tg.freeze)(a * a)))(x[0])
        return tg.vmap(tg.freeze)(x), last, history, slope

    mapped, last, history, slope = tg.tree_unmask(run(function)(np.array([2.0, 3.0, 4.0])))
    assert (mapped.tolist(), last, history.tolist(), slope) == ([2, 3, 4], 24, [1, 2, 6], 4)


def test_a_loop_may_write_to_a_frozen_array_in_its_carry():
    def step(i, frozen):
        tg.unfreeze(frozen)[i] = i
        return frozen

    start = np.ones(3)
    assert tg.unfreeze(tg.fori_loop(0, 3, step, tg.freeze(start))).tolist() == [0, 1, 2]
    assert start.tolist() == [1, 1, 1]


def test_a_carry_may_not_change_a_static_value():
    with pytest.raises(TypeError, match="carry changes structure"):
        tg.fori_loop(0, 2, lambda _, n: tg.freeze(tg.unfreeze(n) + 1), tg.freeze(0))


def test_a_custom_rule_takes_frozen_leaves():
    @tg.custom_vjp
    def scaled(tree):
        return tree[0] * tg.unfreeze(tree[1])

    scaled.defvjp(lambda t: (scaled(t), t), lambda t, g: ([10 * g * tg.unfreeze(t[1]), t[1]],))
    assert tg.grad(scaled)([1.0, tg.freeze(2.0)]) == [20, tg.freeze(2.0)]


def test_frozen_floats_and_arrays_are_inputs():
    traces = []

    @tg.jit
    def total(tree):
        traces.append(None)
        scale, (array, power) = tg.tree_unmask(tree)
        return scale * tnp.sum(array**power)

    array = np.ones(2)
    inner = tg.freeze([array, 2])
    assert [total([tg.freeze(x), inner]) for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
    array[0] = 3
    assert total([tg.freeze(1.0), inner]) == 10
    assert len(traces) == 1


def test_other_frozen_values_count_by_type_and_bits():
    echo = tg.jit(lambda x: tg.freeze(tg.unfreeze(x)))
    values = [
        1,
        1.0,
        True,
        0.0,
        -0.0,
        "1",
        1000,
        1001,
        (1,),
        (True,),
        np.int8(1),
        np.int16(1),
        None,
    ]
    assert [repr(echo(tg.freeze(x))) for x in values * 2] == [f"#{x!r}" for x in values * 2]


def test_a_closed_over_frozen_array_is_watched():
    frozen = tg.freeze(np.ones(2))
    total = tg.jit(lambda: tg.unfreeze(frozen).sum())
    assert total() == 2
    tg.unfreeze(frozen)[0] = 5
    assert total() == 6

import numpy as np
import pytest
from support import RUNNERS, assert_same, in_python

import tangens as tg
import tangens.numpy as tnp

runners = pytest.mark.parametrize("run", [*RUNNERS, in_python])
X = np.arange(24.0).reshape(2, 3, 4)


@runners
def test_axes_of_trees(run):
    def function(pair, shared, *, offset):
        return {"sum": pair["a"] + pair["b"] + offset, "shared": 2 * shared}

    mapped = tg.vmap(function, ({"a": -1, "b": None}, None), {"sum": 1, "shared": None})
    found = run(lambda x, b: mapped({"a": x, "b": b}, b, offset=np.arange(4.0)))(X, X[0, :, 0])
    expected = np.moveaxis(X + X[0, :, :1] + np.arange(4.0), 2, 1)
    assert_same(found, {"sum": expected, "shared": 2 * X[0, :, 0]})


@runners
def test_nested_maps(run):
    outer = tg.vmap(tg.vmap(lambda a, b: tnp.sin(a) * b, (None, 0)), (0, None))
    a, b = np.linspace(0, 1, 7), np.linspace(1, 2, 21)
    assert_same(run(outer)(a, b), np.outer(np.sin(a), b))
    gradient = run(tg.grad(lambda a, b: tnp.sum(outer(a, b)), (0, 1)))(a, b)
    assert_same(gradient, (np.cos(a) * b.sum(), np.full(21, np.sin(a).sum())))


@runners
def test_no_rows_and_constant_results(run):
    assert_same(
        run(tg.vmap(lambda x: (x.sum(), 1.0)))(np.zeros((0, 3))), (np.zeros(0), np.zeros(0))
    )
    assert_same(run(tg.vmap(lambda x: 1.0))(np.zeros(3)), np.ones(3))


def test_python_may_branch_on_what_is_not_mapped():
    function = tg.vmap(lambda x, flags: x if flags[0] > 0 else -x, (0, None))
    assert function(np.ones(2), np.array([-1.0])).tolist() == [-1, -1]


def test_a_loop_stays_inside_the_map():
    function = tg.jit(tg.vmap(lambda x: tg.while_loop(lambda y: y < 9, lambda y: 2 * y, x)))
    program = function.inspect(np.ones(100_000))
    assert [node.primitive.name for node in program.graph.walk() if node.bodies] == ["map", "loop"]
    assert "phi <" in program.llvm
    assert "@tangens_parallel" in program.llvm


def test_rows_share_one_product_with_a_large_matrix():
    matrix, rows = np.random.default_rng(0).normal(size=(2, 40, 40))
    function = tg.jit(tg.vmap(lambda row: tnp.tanh(matrix @ row)))
    assert not any(node.bodies for node in function.inspect(rows).graph.nodes)
    assert_same(function(rows), np.tanh(rows @ matrix.T))


def test_gradient_in_a_shared_table():
    indices = np.random.default_rng(0).integers(50, size=100_001)

    def total(table):
        lookup = lambda i: tg.fori_loop(0, 2, lambda k, s: s + table[i - k] ** 2, 0.0)
        return tnp.sum(tg.vmap(lookup)(indices))

    table, counts = np.linspace(1, 2, 50), np.bincount(indices)
    assert_same(tg.jit(tg.grad(total))(table), 2 * table * (counts + np.roll(counts, -1)))


@runners
def test_axis_size_and_views_of_rows(run):
    assert_same(run(lambda x: tg.vmap(lambda: x, axis_size=3)())(2.0), np.full(3, 2.0))
    assert_same(run(tg.vmap(lambda row: row.reshape(4, 3).T))(X), X.reshape(2, 4, 3).mT)


@pytest.mark.parametrize(
    "pick", [lambda k, i: k[:, 1][i], lambda k, i: k.T[1, i], lambda k, i: k.ravel()[1::2][i]]
)
@pytest.mark.parametrize("solve", [lambda f: f(), lambda f: tg.root(lambda x: x - f(), 1.0)])
def test_a_view_of_a_shared_table_is_taken_once_and_not_in_every_row(pick, solve):
    def total(k):
        return tg.vmap(lambda i: solve(lambda: pick(k, i) ** 2))(np.arange(101)).sum()

    k, gradient = np.linspace(1, 2, 202).reshape(101, 2), tg.jit(tg.grad(total))
    np.testing.assert_allclose(gradient(k), 2 * k * [0, 1], rtol=1e-12)
    rows = [
        x for node in gradient.inspect(k).graph.nodes for body in node.bodies for x in body.walk()
    ]
    writes = [x for x in rows if x.primitive.name == "write"]
    assert writes
    assert all(x.inputs[1].type.size == 1 for x in writes)

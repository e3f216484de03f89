"""The gradient of loops that write in place keeps what was overwritten, and not whole arrays."""

import numpy as np
import pytest
from support import assert_same, in_python

import tangens as tg
import tangens.numpy as tnp

N = 12
MATRIX = np.random.default_rng(0).normal(size=(N, N)) / 4 + 2 * np.eye(N)


def by_products(a):
    def row(i, a):
        def lower(j, a):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
            return a

        def upper(j, a):
            a[i, j] -= a[i, :i] @ a[:i, j]
            return a

        return tg.fori_loop(i, N, upper, tg.fori_loop(0, i, lower, a))

    return tg.fori_loop(0, N, row, a)


def by_elements(a):
    """The innermost loop writes one element again and again."""

    def entry(i, j, a):
        def term(k, a):
            a[i, j] -= a[i, k] * a[j, k]
            return a

        a = tg.fori_loop(0, j, term, a)
        a[i, j] = tg.cond(i == j, lambda: tnp.sqrt(a[i, j]), lambda: a[i, j] / a[j, j])
        return a

    return tg.fori_loop(0, N, lambda i, a: tg.fori_loop(0, i + 1, lambda *x: entry(i, *x), a), a)


def in_branches(a):
    def scaled(i, a):
        a[i, :i] *= np.cos(a[i - 1, :i])
        return a

    def step(state):
        i, a = state
        return i + 1, tg.cond(a[i, 0] > 0, scaled, lambda i, a: a, i, a)

    return tg.while_loop(lambda state: state[0] < N, step, (1, a))[1]


def sweeps(a):
    """It goes backward, and the array is used between its loops and after them."""

    def step(a, i):
        a[i, i] = np.tanh(a[i, i:] @ a[i:, i])
        return a, None

    once = tg.scan(step, a, np.arange(N), reverse=True)[0]
    return once * tg.scan(step, once, np.arange(N))[0]


def loss_of(function):
    return lambda a: np.sum(np.sin(function(a.copy())))


@pytest.mark.parametrize("function", [by_products, by_elements, in_branches, sweeps])
def test_no_copy_of_the_array_is_taped(function):
    gradient = tg.jit(tg.value_and_grad(loss_of(function)))
    assert_same(gradient(MATRIX), in_python(gradient)(MATRIX), atol=1e-13)
    types = [x for node in gradient.inspect(MATRIX).graph.walk() for x in node.types]
    assert not [x for x in types if x.size >= N * N and (x.is_tape or x.ndim > 2)]


def test_each_lane_has_its_own_journal():
    gradient, batch = (
        tg.grad(loss_of(in_branches)),
        np.stack([np.roll(MATRIX, n) for n in range(19)]),
    )
    expected = np.stack([in_python(gradient)(a) for a in batch])
    assert_same(tg.jit(tg.vmap(gradient))(batch), expected, atol=1e-13)


def test_second_derivatives():
    def curvature(a):
        return np.sum(tg.grad(loss_of(sweeps))(a) ** 2)

    assert_same(
        tg.jit(tg.grad(curvature))(MATRIX), in_python(tg.grad(curvature))(MATRIX), atol=1e-12
    )


def test_many_sweeps_in_a_step_are_not_entered():
    def relaxed(a, count):
        def flip(k, a):
            a[k % N, 0] = np.sin(a[k % N, :k] @ a[0, :k])
            return a

        return tg.fori_loop(0, 3, lambda _, a: tg.fori_loop(0, count, flip, a), a).sum()

    graph = tg.jit(tg.grad(relaxed)).inspect(MATRIX, np.int64(5)).graph
    assert (3, N, N) in [x.shape for node in graph.nodes for x in node.types]


def test_a_long_loop_whose_steps_tape_an_inner_loop_of_traced_length():
    def best_at_the_end(values, starts):
        best = np.zeros(201)
        for i in range(len(values)):
            for c in range(starts[i], 201):
                if values[i] > best[c]:
                    best[c] = values[i]
        return best[-1]

    values = np.random.default_rng(0).random(100)
    gradient = tg.jit(tg.grad(best_at_the_end))(values, np.arange(100))
    np.testing.assert_array_equal(gradient, values == values.max())

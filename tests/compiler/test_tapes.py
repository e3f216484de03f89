"""What a loop tapes is a minimum cut, and its gradient stays what it was."""

from itertools import product

import numpy as np
import pytest
from support import assert_same

import tangens as tg
from tangens.compiler.passes.minimum_cut import SINK, sink_side

rng = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(20))
def test_the_cut_is_the_cheapest_with_the_fewest_vertices_behind_it(seed):
    random = np.random.default_rng(seed)
    supplies = dict(enumerate(random.integers(4, size=7)))
    pairs = [(a, b) for a in range(7) for b in (*range(7), SINK) if a != b]
    edges = [(a, b, random.integers(1, 6)) for a, b in pairs if random.random() < 0.25]

    def cost(behind):
        crossing = sum(size for a, b, size in edges if a not in behind and b in behind)
        return crossing + sum(size for x, size in supplies.items() if x in behind), len(behind)

    sides = ({SINK, *np.flatnonzero(flags).tolist()} for flags in product((0, 1), repeat=7))
    assert sink_side(supplies, edges) == min(sides, key=cost)


def looped(step, steps):
    """A loss as a `scan`, and as Python's own loop, which a plain `grad` does not compile."""

    def by_scan(w, *state):
        state, _ = tg.scan(lambda x, _: (step(w, *x), None), state, None, length=steps)
        return np.sum(state[0] ** 2)

    def by_python(w, *state):
        for _ in range(steps):
            state = step(w, *state)
        return np.sum(state[0] ** 2)

    return tg.jit(tg.grad(by_scan)), tg.grad(by_python)


def tapes_of(gradient, *args):
    forward = next(x for x in gradient.inspect(*args).graph.nodes if x.primitive.name == "loop")
    return forward.bodies[0].outputs[forward.params["carries"] :]


def test_one_array_is_taped_in_place_of_the_three_that_it_is_computed_from():
    def step(w, a, b, c):
        return a + w * (a - b + c), b + 0.1 * a, c - 0.1 * b

    (compiled, plain), args = looped(step, 5), rng.normal(size=(4, 50))
    assert [x.type.shape for x in tapes_of(compiled, *args)] == [(50,)]
    assert_same(compiled(*args), plain(*args), rtol=1e-12)


def test_costly_arrays_are_taped_only_while_the_tape_stays_small():
    def step(w, x):
        return (np.log(np.exp(x[:, None] + w).sum(axis=0)),)

    (compiled, plain), args = looped(step, 4), (rng.normal(size=(20, 20)), rng.normal(size=20))
    assert max(x.type.size for x in tapes_of(compiled, *args)) == 400
    assert_same(compiled(*args), plain(*args), rtol=1e-12)
    assert max(x.type.size for x in tapes_of(looped(step, 20_000)[0], *args)) == 20


def test_the_way_back_computes_no_sine_or_cosine():
    def step(w, angle, speed):
        return angle + 0.1 * speed, speed - w * np.sin(angle)

    (compiled, plain), args = looped(step, 30), (0.1, 1.0, 0.0)
    *_, backward = (x for x in compiled.inspect(*args).graph.nodes if x.bodies)
    assert {"sin", "cos"}.isdisjoint(x.primitive.name for x in backward.bodies[0].nodes)
    assert_same(compiled(*args), plain(*args), rtol=1e-12)


def test_a_row_that_is_stored_in_its_tape_is_not_then_written_over():
    def step(w, x):
        y = np.exp(np.sin(w * x))
        z = y.copy()
        z[3] = z[4] * y.sum()
        return (z / z.sum(),)

    (compiled, plain), args = looped(step, 4), rng.normal(size=(2, 40))
    assert_same(compiled(*args), plain(*args), rtol=1e-9, atol=1e-12)
    twice = tg.grad(lambda w, x, gradient: np.sum(gradient(w, x) * x))
    assert_same(tg.jit(twice, static_argnums=2)(*args, compiled), twice(*args, plain), atol=1e-11)


def test_loops_that_share_a_body_keep_their_own_tapes():
    def step(x):
        return x + 0.1 * np.sin(3 * np.exp(-x * x))

    def by_scan(x):
        return tg.scan(lambda x, _: (step(x), None), x, None, length=3)[0]

    def by_python(x):
        return step(step(step(x)))

    x = np.linspace(0, 1, 100)
    found = tg.jit(tg.grad(lambda x: np.sum(by_scan(2 * by_scan(x)))))(x)
    by_complex_step = by_python(2 * by_python(x + 1e-30j)).imag / 1e-30
    assert_same(found, by_complex_step, rtol=1e-12)

"""The laws, on deep nests of loops and branches. `fuzzing` covers the breadth of the library."""

import os
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_programs import inputs, program
from support import assert_same, assert_same_bits, in_python, looped

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.pipeline import passes_for
from tangens.core.machine import CPU
from tangens.core.verify import verify

EXAMPLES = int(os.environ.get("TANGENS_TEST_EXAMPLES", "6"))
seeds = st.integers(0, 2**32)
law = settings(max_examples=EXAMPLES, deadline=None, derandomize=EXAMPLES == 6, database=None)
EVERY = (0, 1, 2)


def loss_of(function):
    return lambda *args: sum(tnp.sum(tnp.sin(x + 0.5)) for x in function(*args))


def inner(left, right):
    return sum(np.sum(a * b) for a, b in zip(left, right))


@law
@given(seeds)
def test_compiled_equals_plain(seed):
    function, args = program(Random(seed)), inputs(seed)
    expected = in_python(function)(*args)
    assert_same(function(*args), expected, 1e-10)
    assert_same(tg.jit(function)(*args), expected, 1e-10)


@law
@given(seeds)
def test_forward_equals_reverse_equals_differences(seed):
    loss, args, direction = loss_of(program(Random(seed))), inputs(seed), inputs(seed + 1)
    gradient = tg.jit(tg.grad(loss, EVERY))(*args)
    assert_same(tg.grad(loss, EVERY)(*args), gradient, 1e-9)
    assert_same(in_python(tg.grad(loss, EVERY))(*args), gradient, 1e-9)
    slope = tg.jit(lambda *xs: tg.jvp(loss, xs, direction)[1])(*args)
    assert slope == pytest.approx(inner(gradient, direction), rel=1e-9, abs=1e-11)
    ahead, behind = (
        in_python(loss)(*(x + step * t for x, t in zip(args, direction))) for step in (1e-8, -1e-8)
    )
    assert slope == pytest.approx((ahead - behind) / 2e-8, rel=1e-4, abs=1e-5)


@law
@given(seeds)
def test_second_derivatives_agree(seed):
    loss, args, direction = loss_of(program(Random(seed), 1)), inputs(seed), inputs(seed + 1)
    gradient = tg.grad(loss, EVERY)

    def over_reverse(*xs):
        return tg.jvp(gradient, xs, direction)[1]

    expected = in_python(over_reverse)(*args)
    assert_same(tg.jit(over_reverse)(*args), expected, 1e-8)
    twice_reverse = tg.grad(lambda *xs: inner(gradient(*xs), direction), EVERY)
    assert_same(tg.jit(twice_reverse)(*args), expected, 1e-8)


@law
@given(seeds, st.sampled_from([1, 5, 19]))
def test_mapped_equals_looped(seed, rows):
    function, batch = program(Random(seed)), inputs(seed, rows)
    expected = looped(in_python(function), *batch)
    assert_same(tg.vmap(function)(*batch), expected, 1e-10)
    assert_same(tg.jit(tg.vmap(function))(*batch), expected, 1e-10)


@law
@given(seeds)
def test_gradient_of_a_map_equals_that_of_a_loop(seed):
    loss, (scalars, shorts, _), shared = (
        loss_of(program(Random(seed))),
        inputs(seed, 18),
        inputs(seed)[2],
    )
    per_row = looped(in_python(lambda s, v: tg.grad(loss, EVERY)(s, v, shared)), scalars, shorts)
    total = tg.grad(lambda *xs: tnp.sum(tg.vmap(loss, (0, 0, None))(*xs)), EVERY)
    expected = (*per_row[:2], per_row[2].sum(axis=0))
    assert_same(tg.jit(total)(scalars, shorts, shared), expected, 1e-9)


@settings(law, max_examples=EXAMPLES // 3)
@given(seeds)
def test_same_bits_at_any_width_on_any_threads(seed):
    loss, (scalars, shorts, longs) = loss_of(program(Random(seed), depth=1)), inputs(seed, 3001)
    total = tg.value_and_grad(lambda *xs: tnp.sum(tg.vmap(loss, (0, 0, None))(*xs)), EVERY)
    results, threads = [], tg.get_num_threads()
    for width, count in [(2, 1), (4, 3), (8, 2), (16, 5)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TANGENS_SIMD_WIDTH", str(width))
            tg.set_num_threads(count)
            results.append(tg.jit(total)(scalars, shorts, longs[0]))
    tg.set_num_threads(threads)
    for result in results[1:]:
        assert_same_bits(result, results[0])


@law
@given(seeds)
def test_every_pass_keeps_the_graph_well_formed(seed):
    graph = tg.trace(tg.grad(loss_of(program(Random(seed))), EVERY))(*inputs(seed))
    types = graph.input_types, graph.output_types
    for improve in [lambda graph: graph, *passes_for(CPU)]:
        graph = improve(graph)
        verify(graph)
        assert (graph.input_types, graph.output_types) == types

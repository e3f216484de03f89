"""The scheduler's plans, as `inspect` prints them and as functions of the machine."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_same

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.lowering.program import schedule_of
from tangens.compiler.schedule.plans import Packets
from tangens.core.machine import CPU, GPU, NEVER


def ratio(w, x):
    e = tnp.exp(x @ w)
    return tnp.prod(e * 2) / tnp.max(e)


@pytest.fixture(scope="module")
def program():
    return tg.jit(ratio).inspect(np.ones((50, 40)), np.ones((20_000, 50)))


def comment(schedule, operation):
    (line,) = (x for x in str(schedule).splitlines() if f"= {operation}(" in x)
    return line.partition("#")[2]


def test_it_prints_what_is_stored_fused_tiled_vectorized_and_threaded(program):
    schedule = program.schedule
    assert "tiles of" in comment(schedule, "matmul")
    assert "stored" in comment(schedule, "exp")
    assert "fused" in comment(schedule, "multiply")
    assert "chunks on threads across lanes" in comment(schedule, "prod")
    assert "packets of" in comment(schedule, "prod")


def test_the_description_of_the_machine_decides(program):
    assert "threads" not in str(schedule_of(program.graph, replace(CPU, worth_threads=NEVER)))
    on_gpu = str(schedule_of(program.graph, GPU))
    assert "on a grid" in on_gpu
    assert "lanes" not in on_gpu


def test_only_the_packets_depend_on_the_processor(program):
    def plans(vector_bytes):
        found = schedule_of(program.graph, replace(CPU, vector_bytes=vector_bytes)).plans
        return [x for own in found.values() for x in own if not isinstance(x, Packets)]

    assert plans(16) == plans(64)


def integers(*shape):
    """Their sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(float)


def test_the_columns_of_a_large_matrix_are_reduced_in_bands():
    def columns(v, x):
        return v @ x, x.max(0), x.reshape(3, -1, 301).min(1), (x > 0).sum(0)

    args, function = (integers(1503), integers(1503, 301)), tg.jit(columns)
    assert_same(function(*args), columns(*args))
    assert str(function.inspect(*args).schedule).count("bands of") == 4


def test_two_vectors_share_one_pass_over_a_matrix_beyond_the_cache(monkeypatch):
    monkeypatch.setitem(vars(CPU), "largest_in_last_cache", 1000)
    args = w, x = integers(70), integers(90, 70)
    gradient = tg.jit(tg.grad(lambda w, x: np.sum((x @ w) ** 2)))
    assert_same(gradient(*args), 2 * (x @ w) @ x)
    assert [node.primitive.name for node in gradient.inspect(*args).graph.nodes if node.bodies] == [
        "map"
    ]


def test_rows_that_only_reduce_a_large_shared_array_run_side_by_side():
    function = tg.jit(tg.vmap(lambda edge, data: np.sum(data < edge), (0, None)))
    args = edges, data = integers(70), integers(140_000)
    assert_same(function(*args), np.searchsorted(np.sort(data), edges))
    assert "across lanes" in comment(function.inspect(*args).schedule, "map")


def test_a_short_branch_becomes_a_select_unless_it_may_raise():
    def parity(x, table, i):
        return x >> 1 if x & 1 else x ^ 5, table[i] if i < len(table) else -1

    function, table = tg.jit(parity), np.arange(3)
    for x, i in (np.int64([6, 1]), np.int64([7, 5])):
        assert function(x, table, i) == parity(x, table, i)
    assert str(function.inspect(x, table, i).graph).count("= branch(") == 1


def test_an_integer_that_is_an_arrays_length_is_compiled_in():
    def doubled(n, x):
        for i in range(n):
            x[i] *= 2
        return x

    function = tg.jit(doubled)
    for n in (100, 40, 100, 41, 99):
        assert_same(function(n, np.ones(100)), doubled(n, np.ones(100)))
    assert [len(function.inspect(n, np.ones(100)).graph.parameters) for n in (100, 40)] == [1, 2]


def test_threads_share_the_light_passes_of_a_long_loop():
    def smoothed(u, steps):
        for _ in range(steps):
            u = u + 0.2 * (np.roll(u, 1, 0) - u)
        return u

    def scanned(u, steps):
        return tg.fori_loop(0, steps, lambda _, u: smoothed(u, 1), u)

    u, function = (
        np.random.default_rng(0).normal(size=(128, 100)),
        tg.jit(scanned, static_argnums=1),
    )
    assert "4 chunks on threads" in str(function.inspect(u, 40).schedule)
    assert "threads" not in str(function.inspect(u, 4).schedule)
    np.testing.assert_array_equal(function(u, 40), smoothed(u, 40))

"""Work that a GPU's threads share gives NumPy's results, and none of it is left to one thread."""

import math
from functools import partial, reduce
from random import Random

import numpy as np
import pytest
from launch_plans import assert_spread_out, floats, host_calls, integers
from random_programs import inputs, program
from support import assert_same, assert_same_bits, with_slow

import tangens as tg
import tangens.numpy as tnp
from tangens.core.machine import GPU, GRID

on_gpu = partial(tg.jit, device="cuda")
RNG = np.random.default_rng(3)
X = RNG.normal(size=(40, 300))
INDICES = RNG.integers(0, 50, 1200)


def added_at(x, indices, terms):
    return tg.at(x)[indices].add(terms)


@pytest.mark.parametrize("size", [3, 50, 20_000], ids=["crowded", "dense", "sparse"])
def test_a_scatter_rounds_its_sums_once_in_any_order(gpu, size):
    """The terms of each element have a scale of their own, and mostly cancel."""
    indices = INDICES * 397 % size
    terms = X.ravel()[:1200] * np.logspace(-320, 300, size)[indices]
    indices, terms = np.tile(indices, 2), np.concatenate([terms, terms * (2.0**-20 - 1)])
    compiled, exact = on_gpu(added_at), np.zeros(size)
    for at in set(indices):
        exact[at] = math.fsum(terms[indices == at])
    found = compiled(np.zeros(size), indices, terms)
    np.testing.assert_allclose(found, exact, rtol=5e-16)
    order = RNG.permutation(len(terms))
    assert_same_bits(compiled(np.zeros(size), indices[order], terms[order]), found)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_scatter_of_special_values(gpu, dtype):
    largest, least = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, largest, least], dtype)
    pairs = np.stack(np.meshgrid(values, values), -1).reshape(-1, 2)
    x, indices = np.full(len(pairs) + 1, -0.0, dtype), np.arange(pairs.size) // 2
    with np.errstate(all="ignore"):
        expected = np.append(pairs[:, 0] + pairs[:, 1], x[-1])
    found = on_gpu(added_at)(x, indices, pairs.ravel())
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[expected == 0].all()


def written(x, terms):
    x = tg.at(x)[INDICES % 40, 5:9].set(terms[:, :4])
    return tg.at(x)[INDICES[:40] % 7, INDICES[:40]].add(terms[:40, 0])


def heat(k, u):
    def step(_, u):
        return u + 0.1 * k * (tnp.roll(u, 1) - 2 * u + tnp.roll(u, -1)) / (1 + tnp.mean(u * u))

    return tnp.sum(tg.fori_loop(0, 3, step, u) ** 2)


def settle(u):
    def step(u):
        return tg.cond(u[0] > u[1], lambda: 0.5 * tnp.roll(u, 1), lambda: 0.6 * u[::-1])

    return tnp.sum(tg.while_loop(lambda u: tnp.max(tnp.abs(u)) > 0.8, step, u) ** 2)


def springs(x, pairs):
    def stretch(pair):
        return (tnp.linalg.norm(x[pair[0]] - x[pair[1]]) - 1) ** 2

    return tnp.sum(tg.vmap(stretch)(pairs))


def neighbours(x, lists):
    def row(i, own):
        return tg.fori_loop(0, len(own), lambda k, total: total + tnp.sin(x[own[k]] * x[i]), 0.0)

    return tnp.sum(tg.vmap(row)(tnp.arange(len(lists)), lists))


def some_neighbours(x, lists):
    """A negative index stands for no neighbour."""

    def term(j):
        return tg.cond(j >= 0, lambda: x[j] ** 2 * x[j - 1], lambda: x[0])

    def row(i, own):
        return tg.scan(lambda total, j: (tnp.sin(total + term(j)), total), x[i], own)

    totals, steps = tg.vmap(row)(tnp.arange(len(lists)), lists)
    return tnp.sum(totals) + tnp.sum(steps)


def diffused(u):
    return tg.fori_loop(0, 3, lambda _, u: 0.3 * (tnp.roll(u, 1) + u + tnp.roll(u, -1)), u)


def uneven_roots(u):
    """Its threads take different numbers of steps between two barriers."""

    def root(a):
        return tg.while_loop(lambda x: tnp.abs(x * x / a - 1) > 1e-14, lambda x: (x + a / x) / 2, a)

    return tg.fori_loop(0, 8, lambda _, u: diffused(tg.vmap(root)(u * u + 1)), u)


def drawn(rng):
    x = rng.draw(tg.random.Normal(), (7, 100))[0]
    return x.T, x[:, :7], x[:, ::-1]


def subtracted_at(x, terms):
    x = x.astype(np.float32)
    np.subtract.at(x, INDICES, terms.round())
    return x, np.logaddexp.reduce(terms, where=terms > 0)


def cox(slopes, x):
    risk = x @ slopes
    return tnp.sum(tnp.log(tnp.cumsum(tnp.exp(risk))) - risk)


def all_pairs(x):
    squared = tnp.sum((x[:, None] - x[None, :]) ** 2, axis=-1)
    return tnp.sum(1 / (1 + squared))


def recurrent(w, h):
    return tnp.sum(tg.scan(lambda h, _: (tnp.sort(tnp.roll(h, 1) * w), h[0]), h, None, length=3)[1])


def spectral(u):
    def step(u, damping):
        return tnp.fft.irfft(tnp.fft.rfft(tnp.sin(u)) * damping), u[0]

    return tnp.sum(tg.scan(step, u, np.array([0.9, 0.8]) * u[0])[1] ** 2)


def balance(load):
    """Newton's method, with a solve in a loop that ends when it likes."""

    def residual(x):
        return x**3 + 3 * x - tnp.roll(x, 1) - load

    def step(x):
        return x - tnp.linalg.solve(tg.jacfwd(residual)(x), residual(x))

    return tg.while_loop(lambda x: tnp.max(tnp.abs(residual(x))) > 1e-13, step, 0 * load)


def updated_at(x, terms):
    x = x.copy()
    np.minimum.at(x, INDICES, terms)
    return tg.at(x)[INDICES].max(terms / 2), tg.at(x)[INDICES].multiply(1 + terms / 9)


ROWS = X.reshape(1200, 10)
PROGRAMS = {
    "a product after a tiny one": (np.cumprod, np.array([1e-300, *[1.3] * 5000])),
    "a product after a zero": (np.cumprod, np.array([0, *[50.0] * 999])),
    "complex products": (np.cumprod, np.exp(1j * X[0]) * 1.1),
    "other ufuncs": (subtracted_at, np.arange(50.0), ROWS[:, 0]),
    "two loops that swap": (lambda x, y: (diffused(x)[5], diffused(y)[7]), X[0], X[1]),
    "draws in another order": (drawn, tg.random.Philox4x32(1)),
    "writes": (written, X, ROWS),
    "integers": (lambda x, i: [added_at(y, i, y[i]) for y in (x, x.astype(np.int8), x > 9)], INDICES[:50], INDICES),
    "complex terms": (added_at, X[0] * 1j, INDICES, ROWS[:, 0] + 1j * ROWS[:, 1]),
    "histograms": (lambda x: (np.histogram(x, 7), np.searchsorted(np.sort(x[0]), x)), X),
    "updates": (updated_at, X[0], ROWS[:, 0]),
    "running totals": (lambda x: (np.cumsum(x), np.cumprod(1 + x.T / 50, 0), np.cumsum(x > 0, 1)), X),
    "ufuncs": (lambda x: (np.maximum.accumulate(x, 1), np.logaddexp.reduce(x.ravel())), X),
    "reductions": (lambda x: (x.reshape(2, -1).sum(1), x.reshape(-1, 3).max(0), x.sum((0, 1))), X),
    "partitions": (lambda x: (np.partition(x, 9)[:, 9], np.argpartition(x.ravel(), 700)[700]), X),
    "long medians": (tg.value_and_grad(np.median), X),
    "many buffers": (lambda xs: reduce(np.add, xs), list(X.reshape(600, 20))),
}  # fmt: skip


VARIANTS = ["a product after a tiny one", "complex products", "running totals", "ufuncs", "updates"]


@pytest.mark.sweep
@pytest.mark.parametrize("name", with_slow(PROGRAMS, VARIANTS))
def test_programs_agree_with_numpy(gpu, name):
    function, *args = PROGRAMS[name]
    assert_same(on_gpu(function)(*args), function(*args), atol=1e-12)  # The sums cancel.


GRADIENTS = {
    "a loop in one launch": (tg.value_and_grad(heat, (0, 1)), X[:20].ravel(), X[20:].ravel()),
    "a loop in one block": (tg.value_and_grad(heat, (0, 1)), X[0], X[1]),
    "a block for each row": (tg.grad(lambda k, us: tg.vmap(heat, (None, 0))(k, us).sum(), (0, 1)), X[0], X),
    "decisions in each block": (tg.vmap(tg.value_and_grad(settle)), X[:8]),
    "blocks inside a loop": (lambda us: tg.fori_loop(0, 2, lambda _, u: tg.vmap(tg.grad(heat))(u, u[::-1]), us), X),
    "a loop around CuPy": (tg.grad(recurrent), X[0], X[1]),
    "mapped gathers": (tg.grad(springs), X.reshape(-1, 3), INDICES.reshape(-1, 2) + np.array([0, 50])),
    "gathers in mapped loops": (tg.grad(neighbours), X[0], INDICES.reshape(-1, 6)),
    "gathers in mapped branches": (tg.value_and_grad(some_neighbours), X[0], INDICES.reshape(-1, 6) - 9),
    "mapped least squares": (tg.vmap(lambda a: tnp.linalg.lstsq(a[:, 1:], a[:, 0])[0]), X[:3].reshape(-1, 30, 10)),
    "running sums": (tg.grad(cox), X[0, :10], ROWS),
    "running products": (tg.grad(lambda x: np.cumprod(x * (x > -2) / 9 + (x > -2)).sum()), X[0]),
    "updates": (tg.grad(lambda *xs: sum(map(tnp.sum, updated_at(*xs))), (0, 1)), X[0], ROWS[:, 0]),
    "all pairs": (tg.grad(all_pairs), X.reshape(-1, 3)[:400]),
    "mapped spectral steps": (tg.vmap(tg.grad(spectral)), X[:5]),
    "mapped roots": (tg.vmap(balance), X[:5, :8]),
    "mapped eigenvalues": (tg.vmap(lambda a: tnp.linalg.eigvalsh(a + a.T)), X[:3].reshape(-1, 10, 10)),
    "mapped solves": (tg.vmap(lambda a: tnp.linalg.solve(a + 9 * np.eye(10), a[0])), X.reshape(-1, 10, 10)),
}  # fmt: skip


COSTLY = ["blocks inside a loop", "mapped solves", "running products", "updates"]


@pytest.mark.sweep
@pytest.mark.parametrize("name", with_slow(GRADIENTS, COSTLY))
def test_derivatives_agree_with_the_cpu(gpu, name):
    function, *args = GRADIENTS[name]
    compiled = on_gpu(function)
    assert_same(compiled(*args), tg.jit(function)(*args), atol=1e-11)  # The sums cancel.
    assert_same_bits(compiled(*args), compiled(*args))


@pytest.mark.slow
def test_deferred_terms_take_turns_in_a_bounded_memory(gpu, monkeypatch):
    monkeypatch.setitem(vars(GRID), "most_deferred_terms", 1000)
    function, lists = tg.value_and_grad(some_neighbours), INDICES.reshape(-1, 6) - 9
    assert_same(on_gpu(function)(X[0], lists), tg.jit(function)(X[0], lists), atol=1e-12)
    assert on_gpu(function).inspect(floats(5000), integers(4000, 100)).plan.arena_bytes < 10**7


def test_a_poll_by_one_thread_does_not_put_it_out_of_step(gpu, monkeypatch):
    monkeypatch.setitem(vars(GPU), "poll_interval", 3000)
    u = np.abs(X[:5].ravel()) * 9
    assert_same(on_gpu(uneven_roots)(u), tg.jit(uneven_roots)(u))


@pytest.mark.parametrize("shape", [(12_000,), (40, 300)])
def test_a_thread_that_fails_leaves_none_waiting(gpu, shape):
    def gathers(x, indices):
        return tg.fori_loop(0, 3, lambda step, x: x[indices + step] - tnp.max(x), x)

    function = on_gpu(gathers if len(shape) == 1 else tg.vmap(gathers))
    x, indices = X.reshape(shape), np.zeros(shape, int)
    indices.flat[7777] = shape[-1] - 1
    with pytest.raises(IndexError, match=str(shape[-1])):
        function(x, indices)
    assert not function(0 * x, 0 * indices).any()


# The plan itself


def hierarchical(effects, slopes, x, group):
    return tnp.sum(tnp.logaddexp(0, x @ slopes + effects[group]))


def mesh(x, first, second):
    return tnp.sum((tnp.sqrt(tnp.sum((x[first] - x[second]) ** 2, axis=1)) - 1) ** 2)


def wave(speed, u):
    def step(state, _):
        before, u = state
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after = 2 * u - before + speed * tnp.pad(laplacian, 1)
        return (u, after), after[9, ::4]

    return tnp.sum(tg.scan(step, (u, u), None, length=20)[1] ** 2)


def network(first, second, x):
    return tnp.mean(tg.special.logsumexp(tnp.tanh(x @ first) @ second, axis=1))


def oscillator(p):
    return tg.fori_loop(0, 50, lambda _, x: x + p[0] * tnp.sin(p[1] * x), 1.0)


SCALING = {
    "mesh": (tg.grad(mesh), lambda n: (floats(n // 6, 3), integers(n), integers(n))),
    "mapped mesh": (tg.grad(springs), lambda n: (floats(n // 6, 3), integers(n, 2))),
    "neighbours": (tg.grad(neighbours), lambda n: (floats(n), integers(n, 20))),
    "masked neighbours": (tg.grad(some_neighbours), lambda n: (floats(n), integers(n, 4))),
    "mapped least squares": (tg.vmap(lambda a: tnp.linalg.lstsq(a, a[:, 0])[0]), lambda n: (floats(n // 240, 30, 8),)),
    "groups": (tg.grad(hierarchical, (0, 1)), lambda n: (floats(n // 200), floats(8), floats(n, 8), integers(n))),
    "survival": (tg.grad(cox), lambda n: (floats(10), floats(n, 10))),
    "all pairs": (tg.grad(all_pairs), lambda n: (floats(math.isqrt(n), 3),)),
    "small steps": (tg.grad(heat), lambda n: (floats(n), floats(n))),
    "network": (tg.grad(network, (0, 1)), lambda n: (floats(64, 64), floats(64, 10), floats(n, 64))),
    "wave": (tg.grad(wave), lambda n: (floats(math.isqrt(n), math.isqrt(n)),) * 2),
    "ensemble": (tg.vmap(tg.grad(oscillator)), lambda n: (floats(n, 2),)),
    "ensemble of fields": (tg.vmap(heat), lambda n: (floats(n // 400, 400),) * 2),
    "long rows": (lambda x: (x.sum(1), tg.vmap(tnp.var)(x)), lambda n: (floats(4, n),)),
    "running products": (tg.grad(lambda x: np.cumprod(x).sum()), lambda n: (floats(n),)),
    "running maxima": (lambda x: np.maximum.accumulate(x), lambda n: (floats(n),)),
    "histograms": (lambda x: (np.histogram(x, 20), np.searchsorted(x, x)), lambda n: (floats(n),)),
    "writes": (lambda x, i: (tg.at(x)[i].set(x), tg.at(x)[i].max(x)), lambda n: (floats(n), integers(n))),
    "mapped eigenvalues": (tg.vmap(tnp.linalg.eigvalsh), lambda n: (floats(n // 100, 10, 10),)),
    "mapped spectral steps": (tg.vmap(tg.grad(spectral)), lambda n: (floats(n // 200, 200),)),
    "mapped roots": (tg.vmap(balance), lambda n: (floats(n // 8, 8),)),
    "mapped sorts": (tg.vmap(tnp.sort), lambda n: (floats(n // 100, 100),)),
}  # fmt: skip


@pytest.mark.parametrize("name", with_slow(SCALING, ["running products"]))
def test_nothing_large_runs_in_one_thread(name):
    assert_spread_out(*SCALING[name], 40_000, 4_000_000)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_large_in_a_random_program_runs_in_one_thread(seed):
    function = program(Random(seed))
    mapped = tg.vmap(tg.grad(lambda *xs: sum(map(tnp.sum, function(*xs))), (0, 1, 2)))

    def arguments_of(count):
        return [np.broadcast_to(x, (count, *np.shape(x))) for x in inputs(seed)]

    assert_spread_out(mapped, arguments_of, 10_000, 1_000_000)


def test_a_loop_of_grids_is_one_launch():
    def many_steps(count, u):
        return tg.fori_loop(0, count, lambda _, u: u / tnp.max(tnp.roll(u, 1) + u), u)

    plan = (
        on_gpu(tg.grad(lambda u, count: many_steps(count, u).sum())).inspect(floats(4096), 9).plan
    )
    assert len(plan.steps) == 1 and host_calls(plan.steps) < 10

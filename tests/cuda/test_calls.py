"""Arguments, results and errors of a function that runs on a GPU."""

import math
import sys
from functools import partial

import numpy as np
import pytest
from support import assert_interrupted, assert_same, assert_same_bits

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.cuda.launcher import Launcher
from tangens.random import Normal, Philox4x32

on_gpu = partial(tg.jit, device="cuda")
X = np.linspace(0, 1, 1000)
hardware_only = pytest.mark.parametrize(
    "gpu", [pytest.param("hardware", marks=pytest.mark.gpu)], indirect=True
)


def test_arrays_on_the_device_stay_there(gpu):
    function = on_gpu(lambda x, rng, scale: (scale * x, x.sum(), rng.draw(Normal())[1], "text"))
    scaled, total, rng, text = function(gpu.xp.asarray(X), Philox4x32(1), 2.0)
    assert gpu.holds(scaled) and gpu.holds(total)
    assert_same([scaled.get(), total.get()], [2 * X, X.sum()])
    assert (rng, text) == (Philox4x32(1).draw(Normal())[1], "text")
    assert_same(function(gpu.xp.asarray(X)[::-2], rng, 3.0)[0].get(), 3 * X[::-2])
    assert_same(function(X, rng, 3.0)[:2], (3 * X, X.sum()))


@pytest.mark.parametrize("is_on_device", [False, True])
def test_writes_reach_the_caller(gpu, is_on_device):
    def function(rng, filled, updated):
        updated[1:] += updated[:-1]
        return rng.fill(filled, Normal())

    place = gpu.xp.asarray if is_on_device else np.array
    room, updated = place(np.zeros(1001)), place(X)
    compiled = on_gpu(function)
    for filled in (room[:-1], room[1:]):  # The second is not aligned for wide stores.
        compiled(Philox4x32(2), filled, updated)
        assert_same_bits(
            filled.get() if is_on_device else filled, Philox4x32(2).draw(Normal(), 1000)[0]
        )
    assert float(updated[-1]) == pytest.approx(X[-1] + 2 * X[-2] + X[-3])
    with pytest.raises(ValueError, match="overlaps"):
        compiled(Philox4x32(2), room[:-1], room[1:])


def test_a_changed_closure_takes_effect(gpu):
    weights = np.ones(1000)
    function = on_gpu(lambda x: x @ weights)
    assert function(X) == pytest.approx(500)
    weights[-1] = 3
    assert function(X) == pytest.approx(502)


def test_errors_are_those_of_the_cpu(gpu):
    function, indices = on_gpu(lambda x, i: x[i]), np.arange(1000)
    with pytest.raises(IndexError, match=r"1000.*test_calls.py"):
        function(X, indices + 1)
    assert_same(function(X, indices), X)
    with pytest.raises(OverflowError, match="run out"):
        on_gpu(lambda rng, i: tg.vmap(lambda i: rng.at(Normal(), i))(i))(
            Philox4x32(1), indices << 50
        )
    with pytest.raises(IndexError):  # The host must not go on by what the failed stage left behind.
        on_gpu(lambda x: tg.while_loop(lambda y: y[0] < 5, lambda y: y + y[indices + 1], x))(X)


def test_memory_that_is_not_to_be_had_raises(gpu):
    with pytest.raises(MemoryError, match="GPU ran out"):
        on_gpu(lambda x: x + tnp.zeros(2**45))(1.0)


def test_a_transformation_of_a_gpu_function_takes_arrays_on_the_device(gpu):
    cubes = on_gpu(lambda x, power: tnp.sum(x**power), static_argnums=1)
    x = gpu.xp.asarray(X.reshape(10, 100))
    slopes = tg.vmap(tg.grad(cubes), (0, None))(x, 3)
    assert gpu.holds(slopes)
    assert_same(slopes.get().ravel(), 3 * X**2)
    assert_same(tg.hessian(cubes)(gpu.xp.asarray(X[:100]), 3).get(), np.diag(6 * X[:100]))
    assert tg.grad(cubes) is tg.grad(cubes)


def test_a_gpu_function_composes_with_the_code_around_it(gpu, monkeypatch):
    runs, launch = [], Launcher.__call__
    monkeypatch.setattr(Launcher, "__call__", lambda *args: runs.append(1) or launch(*args))
    total, data = on_gpu(lambda a, x: tnp.sum(tnp.sin(a * x))), gpu.xp.asarray(X)
    outer, rates = lambda a, x=X: total(a, x) ** 2, np.arange(1.0, 6)
    sums, slopes = (np.sin(rates[:, None] * X).sum(1), np.cos(rates[:, None] * X) @ X)
    for function, a, expected, count in [
        (tg.grad(outer), 1.0, 2 * sums[0] * slopes[0], 2),
        (tg.grad(partial(outer, x=data)), 1.0, 2 * sums[0] * slopes[0], 2),
        (lambda a: tg.jvp(outer, (a,), (1.0,))[1], 1.0, 2 * sums[0] * slopes[0], 1),
        (tg.vmap(outer), rates, sums**2, 1),
        (tg.jit(tg.vmap(tg.grad(outer))), rates, 2 * sums * slopes, 1),
        (lambda a: tg.scan(lambda _, a: (None, outer(a)), None, a)[1], rates, sums**2, 1),
        (on_gpu(tg.grad(outer)), 1.0, 2 * sums[0] * slopes[0], 1),
    ]:
        runs.clear()
        assert_same(function(a), expected)
        assert len(runs) == count
    with pytest.raises(TypeError, match="inside a jit for the CPU"):
        tg.jit(partial(outer, x=data))(1.0)
    with pytest.raises(IndexError, match="1000"):
        tg.vmap(lambda i: on_gpu(lambda x, i: x[i])(X, i))(np.arange(1001))


def test_a_fit_takes_a_gpu_function(gpu):
    residuals = on_gpu(lambda rate: tnp.exp(-rate * X) - np.exp(-2 * X))
    assert tg.least_squares(residuals, 1.0).x == pytest.approx(2)


def test_nothing_falls_back_to_the_cpu(gpu):
    with pytest.raises(NotImplementedError, match="callback gamma cannot run on a GPU"):
        on_gpu(lambda x: tg.callback(math.gamma, x, x))(3.0)


def test_a_write_to_a_read_only_array_raises(gpu):
    class Immutable:
        """As JAX's arrays are."""

        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, {"data": (0, True)}
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def double(x):
        x *= 2

    x = Immutable(gpu.xp.asarray(X))
    with pytest.raises(ValueError, match="double writes to an argument that is read-only"):
        on_gpu(double)(x)
    assert_same(on_gpu(lambda x: x + 1)(x).get(), X + 1)


def test_a_second_call_sees_what_is_different(gpu):
    """It takes a path that checks less."""
    function = on_gpu(lambda x, shift, kind: x["a"] + shift if kind == "add" else x["a"] * shift)
    for place in (gpu.xp.asarray, np.array, gpu.xp.asarray):
        for a in (X, X[1:], X.astype(np.float32), X.reshape(10, -1).T):
            for shift, kind in [(2, "add"), (3, "add"), (3, "scale"), (0.5, "scale")]:
                found = function({"a": place(a)}, shift, kind)
                expected = a + shift if kind == "add" else a * shift
                assert_same(found.get() if gpu.holds(found) else found, expected)


def test_ptx_needs_no_gpu_and_no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    function = on_gpu(lambda x: x * x - 0.1 * x)
    ptx = function.inspect(X).assembly
    assert ".entry" in ptx and "mul.rn.f64" in ptx and "fma" not in ptx
    with pytest.raises(ModuleNotFoundError, match=r"\[cuda\]"):
        function(X)
    with pytest.raises(ValueError, match="'cpu' or 'cuda'"):
        tg.jit(abs, device="tpu")


@hardware_only
def test_dlpack_and_streams(gpu):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def double(x):
        x *= 2
        return x + 1

    with gpu.xp.cuda.Stream(non_blocking=True):
        x = gpu.xp.arange(10_000_000.0)
        found = on_gpu(double)(Foreign(x))
        assert (float(x[-1]), float(found[-1])) == (19_999_998, 19_999_999)


@hardware_only
def test_a_signal_stops_an_endless_loop(gpu):
    function = on_gpu(tg.vmap(lambda x: tg.while_loop(lambda y: y > 0, lambda y: y * 0.5 + x, x)))
    assert not function(0 * X).any()
    assert_interrupted(function, X, after=0.2)
    assert not function(0 * X).any()


def test_a_routine_that_only_lapack_has_is_refused(gpu):
    with pytest.raises(NotImplementedError, match=r"eig cannot run on a GPU \(test_calls"):
        on_gpu(tnp.linalg.eigvals)(np.eye(3))


def test_a_users_primitive_gives_its_own_routine(gpu):
    class Unwrap(tg.Primitive):
        def expand(self, x, period):
            return tg.callback(lambda x: np.unwrap(x, period=period), x, x)

    class UnwrapAnywhere(Unwrap):
        def evaluate_on_gpu(self, cupy, x, period):
            return cupy.unwrap(x, period=period)

    x = np.arange(40.0) % 5
    assert_same(on_gpu(lambda x: UnwrapAnywhere("unwrap")(x, period=5) + 1)(x), np.arange(1.0, 41))
    with pytest.raises(NotImplementedError, match="cannot run on a GPU"):
        on_gpu(lambda x: Unwrap("unwrap")(x, period=5))(x)

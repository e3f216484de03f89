"""A compiled function as a C function."""

import ctypes
import gc
import math
import signal
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.integrate import quad

import tangens as tg
import tangens.numpy as tnp


def test_quad_calls_it_with_further_arguments():
    density = tg.jit(lambda x, mean, scale: tnp.exp(-(((x - mean) / scale) ** 2))).c_function(
        arguments=3
    )
    assert quad(density, -np.inf, np.inf, (1.0, 2.0))[0] == pytest.approx(2 * math.sqrt(math.pi))
    assert math.isnan(density.function(2, (ctypes.c_double * 2)()))


def test_it_keeps_closed_over_arrays_and_serves_many_threads():
    rates = np.linspace(1, 2, 200_000)
    expected = np.mean((1 - np.exp(-rates)) / rates)
    function = tg.jit(lambda t: tnp.mean(tnp.exp(-rates * t))).c_function()
    rates.fill(0)
    with ThreadPoolExecutor(4) as pool:
        found = set(pool.map(lambda _: quad(function, 0, 1)[0], range(4)))
    assert list(found) == [pytest.approx(expected)]


def test_an_error_gives_nan():
    lookup = tg.jit(lambda x: tnp.arange(3.0)[x.astype(int)]).c_function().function
    assert math.isnan(lookup(5.0))
    assert lookup(2.0) == 2


def test_a_callbacks_exception_is_freed_and_its_ctrl_c_reaches_the_caller(request):
    class Failure(Exception):
        def __init__(self):
            alive.add(self)

    def failing(x):
        raise Failure() if x < 0 else KeyboardInterrupt()

    alive = weakref.WeakSet()
    function = tg.jit(lambda x: tg.callback(failing, x, x)).c_function()
    assert math.isnan(function.function(-1.0))
    gc.collect()
    assert not alive
    # A process that is started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    with pytest.raises(KeyboardInterrupt):
        quad(function, 0, 1, full_output=True)
        time.sleep(0.01)


def test_quad_may_give_or_leave_out_arguments_with_defaults():
    function = tg.jit(lambda x, k=0.3, shift=1.0: k * x**2 + shift).c_function()
    for args, expected in [((), 1.1), ((6.0,), 3), ((6.0, 2.0), 4)]:
        assert quad(function, 0, 1, args)[0] == pytest.approx(expected)
    for count in (0, 4):
        assert math.isnan(function.function(count, (ctypes.c_double * 4)()))
    for sine in (np.sin, tnp.sin, tg.grad(tg.grad(tg.grad(tnp.cos)))):
        assert tg.jit(sine).c_function().function(1.0) == pytest.approx(math.sin(1))


@pytest.mark.parametrize("function", [lambda x, k=1: k, lambda x, k=None: x, lambda x, *k: x])
def test_it_asks_for_the_number_of_arguments_where_that_is_unclear(function):
    with pytest.raises(TypeError, match="will be given k"):
        tg.jit(function).c_function()


@pytest.mark.parametrize("kind", [np.bool, np.int8, np.uint8, np.int64, np.float32])
def test_any_real_result_becomes_a_double(kind):
    x = 200.1 if kind is np.uint8 else -3.1
    assert tg.jit(lambda x: kind(x)).c_function().function(x) == kind(x).item()


def test_a_compiled_method_has_its_instance_built_in(tmp_path):
    @dataclass
    class Spring:
        stiffness: float

        @tg.jit(static_argnames="power")
        def force(self, x, power=1):
            return self.stiffness * x**power

    force = Spring(3.0).force
    assert force.c_function(1).function(2.0) == 6
    force.export(tmp_path / "force", 1.0, 2)
    assert "int force(double x, double *result);" in (tmp_path / "force.h").read_text()


def test_other_signatures_are_refused():
    with pytest.raises(TypeError, match="single real number"):
        tg.jit(lambda x: (x, x)).c_function()
    with pytest.raises(ValueError, match="1 or more"):
        tg.jit(lambda: 1.0).c_function(0)


def test_given_examples_it_takes_arrays_and_returns_a_status():
    x, product = np.arange(3.0), np.zeros(3)
    function = tg.jit(lambda x, at: x * x[at]).c_function(x, 0).function
    assert function(np.ctypeslib.as_ctypes(x), 2, np.ctypeslib.as_ctypes(product)) == 0
    assert product.tolist() == [0, 2, 4]
    assert function(np.ctypeslib.as_ctypes(x), 3, np.ctypeslib.as_ctypes(product)) > 0

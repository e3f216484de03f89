"""Long Python loops, and builds that the compiler does not know."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from support import unrolled

import tangens as tg
from tangens.compiler.native import layout
from tangens.primitives import foreign


def grown(x, steps):
    for _ in unrolled(range(steps)):
        x = x * 1.00001
    return x


def test_a_long_python_loop_is_differentiated():
    assert tg.grad(grown)(1.0, 100_000) == pytest.approx(1.00001**100_000)


def test_tracing_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr("tangens.core.staging.MOST_OPERATIONS", 300)
    function = tg.jit(tg.grad(grown), static_argnums=1)
    with pytest.raises(RuntimeError, match=r"more than 300 operations.*test_limits.*\n.*tg\.scan"):
        function(1.0, 10**12)
    assert function(1.0, 100) == pytest.approx(1.00001**100)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("step", "x", "steps"),
    [
        (lambda x: x + 1e-5 * np.sin(x), 1.0, 3_000),
        (lambda x: x * x + 1, np.ones(16), 4_000),
        (lambda x: np.linalg.inv(x), np.eye(6), 600),
        (tg.jit(lambda x: np.sin(np.cos(np.exp(x)))), 1.0, 1_000),
    ],
)
def test_what_expands_past_the_limit_is_refused_before_it_is_expanded(monkeypatch, step, x, steps):
    def repeated(x):
        for _ in unrolled(range(steps)):
            x = step(x)
        return x

    monkeypatch.setattr("tangens.compiler.passes.size_limit.MOST_INSTRUCTIONS", 100_000)
    monkeypatch.setattr("tangens.compiler.pipeline.inline", pytest.fail)
    with pytest.raises(RuntimeError, match=r"instructions.*test_limits.*\n.*tg\.scan"):
        tg.jit(repeated)(x)


def indexed(x):
    for i in unrolled(range(600)):
        x[i + 1] += x[i] * 0.5
    return x


@pytest.mark.parametrize("function", [indexed, lambda x: grown(x, 1000)])
def test_a_long_array_does_not_make_an_operation_count_as_large(monkeypatch, function):
    monkeypatch.setattr("tangens.compiler.passes.size_limit.MOST_INSTRUCTIONS", 10_000)
    np.testing.assert_allclose(tg.jit(function)(np.ones(999)), function(np.ones(999)))


def test_a_long_program_may_compute_with_complex_numbers():
    def function(z):
        return np.exp(grown(z, 600)) * np.sin(z) + np.log(z) ** z / np.sqrt(z) + abs(z)

    assert tg.jit(function)(1 + 2j) == pytest.approx(function(1 + 2j))


def test_a_few_calls_of_a_primitive_with_a_long_expansion_are_refused(monkeypatch):
    class Long(tg.Primitive):
        def expand(self, x):
            return grown(x, 1000)

        def result_type(self, x):
            return x

    def repeated(x):
        for _ in unrolled(range(200)):
            x = long(x)
        return x

    long = Long("long")
    monkeypatch.setattr("tangens.compiler.passes.size_limit.MOST_INSTRUCTIONS", 100_000)
    with pytest.raises(RuntimeError, match="instructions"):
        tg.jit(repeated)(1.0)


def test_a_huge_function_is_right_without_optimizing(monkeypatch):
    def function(x):
        return tg.fori_loop(0, 300_000, lambda _, y: y + 1, x) + np.sin(x).sum()

    monkeypatch.setattr("tangens.compiler.native.target._MOST_OPTIMIZED_LINES", 0)
    x = np.array([1e10, *range(40)])
    np.testing.assert_allclose(tg.jit(function)(x), x + 300_000 + np.sin(x).sum(), rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "value", "pattern"),
    [
        ("NUMBER", layout.TYPE, "layout of float"),
        ("ARRAY_FLAGS", layout.ARRAY_NDIM, "layout of ndarray"),
        ("ARRAY_SHAPE", layout.ARRAY_STRIDES, "layout of ndarray"),
        ("unknown_build", lambda: "pypy", "pypy"),
    ],
)
def test_an_unknown_build_is_refused(monkeypatch, name, value, pattern):
    layout.require_known_layout()
    monkeypatch.setattr(layout, name, value)
    with pytest.raises(RuntimeError, match=pattern):
        layout.require_known_layout()


def test_a_blas_of_64_bit_integers_is_refused(monkeypatch):
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    capsule = make(("PyCapsule_New", ctypes.pythonapi))(8, b"void (char *, int64_t *)", None)
    library = SimpleNamespace(__pyx_capi__={"wide": capsule})
    monkeypatch.setattr(foreign, "import_module", lambda _: library)
    with pytest.raises(RuntimeError, match="32-bit integers"):
        foreign.Routine("wide").address  # noqa: B018

"""Exported functions, linked by a C compiler and compared with `jit`."""

import ast
import ctypes
import re
import subprocess
import weakref
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse.linalg
from support import assert_same_bits, builds_for_this_machine

import tangens as tg
import tangens.numpy as tnp
from tangens.compiler.native.target import current_target
from tangens.core.system import HAS_JIT_LINK, SYSTEM

rng = np.random.default_rng(0)
COMPILERS = [x for x in ("cc", "c++") if builds_for_this_machine(x)]


def linked_by_c(path):
    """The function of an exported object, and that for its messages."""
    source = f'#include "{path}.h"\nconst char *message(int n) {{ return model_error(n); }}'
    command = ["cc", "-shared", "-fPIC", f"{path}.o", "-xc", "-", "-lm", "-o", f"{path}.so"]
    command += ["-Wl,--no-undefined"] if SYSTEM == "linux" else []
    subprocess.run(command, input=source, text=True, check=True)
    library = ctypes.CDLL(f"{path}.so")
    library.message.restype = ctypes.c_char_p
    return library.model, library.message


def linked_by_llvm(path):
    """The same, without a C compiler."""
    if not HAS_JIT_LINK:
        pytest.skip("it needs a linker for COFF")
    builder = llvm.JITLibraryBuilder().add_current_process().add_object_file(f"{path}.o")
    linker = llvm.create_lljit_compiler(use_jit_link=True)
    library = builder.export_symbol("model").link(linker, "model")
    model = ctypes.CFUNCTYPE(ctypes.c_int)(library["model"])
    model.argtypes = None
    weakref.finalize(model, lambda _: library.close(), linker).atexit = False
    literals = re.findall(r'case \d+: return (".*");', path.with_suffix(".h").read_text())
    return model, lambda status: ast.literal_eval(f"b{literals[status]}")


@pytest.fixture
def linked(tmp_path):
    """Exports a function, and gives one that calls the object with arrays for the results."""

    def link(function, *examples, **options):
        compiled, path = tg.jit(function), tmp_path / f"model{len(list(tmp_path.iterdir()))}"
        compiled.export(path, *examples, name="model", **options)
        model, message = linked_by_c(path) if "cc" in COMPILERS else linked_by_llvm(path)
        expected = compiled(*tg.tree_map(lambda x: x.copy() if np.ndim(x) else x, examples))

        def call(*args):
            results = tg.tree_map(np.zeros_like, expected)
            if status := model(*map(as_c, tg.tree_leaves((args, results)))):
                raise RuntimeError(message(status).decode())
            return results

        return call, expected

    return link


def as_c(x):
    if isinstance(x, np.ndarray):
        return ctypes.c_void_p(x.ctypes.data)
    return np.ctypeslib.as_ctypes_type(np.asarray(x).dtype)(x)


TABLE = rng.normal(size=300)


def cost(x, rate):
    y = x[0]
    for step in range(500):
        y = y + rate * np.sin(y + TABLE[step % 300]) * x[step % len(x)]
    return y**2 + np.sum(np.exp(-x))


MAIN = r"""
#include <stdio.h>
#include "cost.h"
#include "cost.h"

int main(void) {
    double x[3] = {0.5, -1.0, 2.0}, value, slope[3];
    int status = cost(x, 0.01, &value, slope);
    printf("%a %a %a %a\n", value, slope[0], slope[1], slope[2]);
    printf("%s\n", cost_error(cost(x, 0.01, &value, x)));
    return status;
}
"""


@pytest.mark.skipif(not COMPILERS, reason="it needs a C compiler")
def test_c_and_cpp_programs_get_the_bits_of_jit(tmp_path):
    function, x = tg.jit(tg.value_and_grad(cost)), np.array([0.5, -1.0, 2.0])
    function.export(tmp_path / "cost", np.zeros(3), 0.5)
    header = (tmp_path / "cost.h").read_text()
    assert "int cost(const double *x, double rate, double *result_0, double *result_1);" in header
    value, slope = function(x, 0.01)
    for compiler in COMPILERS:
        language = "c" if compiler == "cc" else "c++"
        command = [compiler, "-Wall", "-Wextra", "-pedantic", "-Werror", "cost.o", f"-x{language}"]
        subprocess.run([*command, "-", "-lm"], input=MAIN, text=True, cwd=tmp_path, check=True)
        numbers, message = subprocess.check_output(tmp_path / "a.out", text=True).splitlines()
        assert list(map(float.fromhex, numbers.split())) == [value, *slope]
        assert "overlaps" in message


@pytest.mark.parametrize("cpu", ["x86-64" if current_target().is_x86 else None, "native"])
def test_long_sums_sorts_transforms_and_tapes_keep_their_bits(linked, cpu):
    def newton(a):
        return tg.while_loop(lambda y: abs(y * y - a) > 1e-9, lambda y: (y + a / y) / 2, a)

    def function(x, z):
        ties = np.round(x[:100] * 4)
        root = tg.grad(newton)(2 + x[0] ** 2)
        return (
            np.sum(np.sin(1e10 * x)),
            np.sort(ties, stable=True),
            np.argsort(ties, stable=True),
            np.median(x),
            np.argpartition(ties, 40),
            np.fft.fft(z),
            root,
        )

    args = rng.normal(size=100_000), rng.normal(size=24) + 1j
    args[0][[3, 7]] = -0.0, 0.0
    call, expected = linked(function, *args, cpu=cpu)
    assert_same_bits(call(*args), expected)


def test_draws_and_an_ode_keep_their_bits(linked):
    def function(rate, generator):
        start, generator = generator.draw(tg.random.Normal(), shape=(2,))
        return tg.odeint(lambda y, t: -rate * y**3, start, np.linspace(0, 1, 3)), generator

    args = 0.7, tg.random.Philox4x32(3)
    call, expected = linked(function, *args, cpu="native")
    assert_same_bits(call(*args), expected)


@pytest.mark.parametrize("kind", [float, pytest.param(complex, marks=pytest.mark.slow)])
def test_dense_linear_algebra_needs_no_lapack(linked, kind):
    def function(tall, b):
        a = tall[:8]
        (w, v), (u, s, vh) = np.linalg.eigh(a), np.linalg.svd(tall[:, [0, 1, 2, 0]], False)
        factors = scipy.linalg.lu_factor(a)
        whole = (v * w) @ v.conj().T, w, (u * s) @ vh, s, u.conj().T @ u, np.linalg.qr(tall)
        solved = np.linalg.solve(a.T, b), np.linalg.lstsq(tall.T, b)[0], np.linalg.slogdet(a)
        return whole, solved, factors, np.linalg.cholesky(a @ a.conj().T)

    args = rng.normal(size=(11, 8)).astype(kind), rng.normal(size=8).astype(kind)
    if kind is complex:
        args[0].imag = rng.normal(size=(11, 8))
    call, _ = linked(function, *args, cpu="native")
    for ours, theirs in zip(*map(tg.tree_leaves, (call(*args), function(*args))), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-13)


def test_what_ignores_the_signs_of_vectors_has_numpys_gradient(linked):
    def function(a):
        v, (u, _, vh) = np.linalg.eigh(a)[1], np.linalg.svd(a)
        return v[0, 0] * v[1, 0] + u[0, 1] * vh[1, 1]

    a, steps = np.array([[2.0, 0.5], [1.0, 3.0]]), 1e-6 * np.eye(4).reshape(4, 2, 2)
    value, slope = linked(tg.value_and_grad(function), a, cpu="native")[0](a)
    assert value == pytest.approx(function(a), 1e-13)
    differences = [(function(a + x) - function(a - x)) / 2e-6 for x in steps]
    np.testing.assert_allclose(slope.ravel(), differences, 1e-6)


def test_a_narrow_definite_band_is_solved_and_an_indefinite_one_is_nan(linked):
    def function(band, b):
        return scipy.linalg.solveh_banded(band, b, lower=True, check_finite=False)

    band, b = rng.normal(size=(3, 20)), rng.normal(size=20)
    band[0] -= scipy.linalg.eigvals_banded(band, lower=True)[0]
    band[1, -1] = band[2, -2:] = np.nan  # These lie outside the matrix.
    call, _ = linked(function, band, b, cpu="native")
    band[0] += 1e-3
    np.testing.assert_allclose(call(band, b), function(band, b), 1e-9)
    band[0] -= 2e-3
    assert np.isnan(call(band, b)).all()


def test_a_small_sparse_matrix_is_solved_as_a_dense_one(linked):
    matrix = rng.normal(size=(20, 20))
    sparse, b = scipy.sparse.csr_array(matrix), rng.normal(size=20)
    call, _ = linked(lambda k: scipy.sparse.linalg.spsolve(k * sparse, b), 2.0, cpu="native")
    np.testing.assert_allclose(call(2.0), np.linalg.solve(2 * matrix, b), rtol=1e-9)


def test_errors_are_statuses_and_leave_the_arguments_alone(linked):
    def function(x, at, count, limit):
        x[0] += 1
        if limit < 0:
            raise ValueError(f'the "limit" is {limit}??/ \N{DEGREE SIGN}')
        if limit > 9:
            raise AssertionError("too large")
        return x[at] + np.ones(count).sum()

    x = np.arange(3.0)
    call, _ = linked(function, x, 1, 4, np.float32(2), cpu="native")
    failures = {
        (3, 4, 1): r"IndexError: .*\(test_export.py:\d+\)",
        (1, 5, 1): "count must be 4",
        (1, 4, -1): re.escape('ValueError: the "limit" is ???/ \N{DEGREE SIGN} (test_export.py'),
        (1, 4, 10): "AssertionError: too large",
    }
    for (at, count, limit), message in failures.items():
        with pytest.raises(RuntimeError, match=message):
            call(x, at, count, np.float32(limit))
    assert x.tolist() == [0, 1, 2]
    assert call(x, 2, 4, np.float32(1)) == 6
    assert x.tolist() == [1, 1, 2]


def test_a_path_that_returns_none_is_an_error_in_plain_words(linked):
    def function(x):
        if x > 0:
            return x
        return None

    call, _ = linked(function, 1.0, cpu="native")
    place = f"test_export.py:{function.__code__.co_firstlineno + 3}"
    with pytest.raises(RuntimeError, match=rf"a number or None .* It is None.* {place} decides"):
        call(-1.0)


@pytest.mark.parametrize("example", [np.zeros((3, 2)).T, np.zeros((2, 4))[:, :3]])
def test_the_layout_of_an_example_is_not_compiled_in(linked, example):
    def function(m):
        m.reshape(-1)[1:] *= 2
        return m.sum()

    call, _ = linked(function, example, cpu="native")
    m = np.arange(6.0).reshape(2, 3)
    assert call(m) == 30
    assert m.tolist() == [[0, 2, 4], [6, 8, 10]]


def test_an_integer_near_the_length_of_an_array_is_not_compiled_in(linked):
    x = np.arange(100.0)
    call, _ = linked(lambda x, at: x[at], x, 99, cpu="native")
    assert [call(x, at) for at in (3, 99)] == [3, 99]


class Point(NamedTuple):
    new: float
    A: float


def test_leaves_come_in_the_order_of_the_tree_under_names_that_c_allows(linked, tmp_path):
    def function(int, point):
        return {"y */": int["b; #"] - int["a"] * point.new, "": point.A > 0}

    args = {"b; #": 5.0, "a": 2.0, "\N{DEGREE SIGN}": True}, Point(3.0, 1.0)
    call, _ = linked(function, *args, cpu="native")
    assert call(*args) == {"y */": -1, "": True}
    names = "double int_a, double int_b, bool arg_int, double point_new, double point_A"
    assert f"({names}, bool *result, double *result_y);" in (tmp_path / "model0.h").read_text()


def test_usual_names_of_mathematics_stay_readable(tmp_path):
    tg.jit(lambda delta_t, θ0, débit, int64_t: None).export(tmp_path / "model", 1.0, 1.0, 1, 1)
    names = "double delta_t, double theta_0, int64_t debit, int64_t arg_int64_t"
    assert f"int model({names});" in (tmp_path / "model.h").read_text()


@pytest.mark.parametrize(
    ("cpu", "system", "start", "unwind_tables"),
    [
        ("neoverse-n1", "linux", b"\x7fELF", b".eh_frame"),
        ("apple-m1", None, b"\xcf\xfa\xed\xfe\x0c", b"__compact_unwind"),
        ("x86-64-v4", "windows", b"\x64\x86", b".pdata"),
    ],
)
def test_other_machines_get_their_own_formats(tmp_path, cpu, system, start, unwind_tables):
    tg.jit(tnp.sin).export(tmp_path / "kernel", np.ones(100), cpu=cpu, system=system)
    code = (tmp_path / "kernel.o").read_bytes()
    assert code.startswith(start) and unwind_tables in code


def spectrum(a):
    return abs(np.linalg.eigvals(a)).sum()


def in_a_loop(a):
    return tg.scan(lambda a, _: (a * spectrum(a), None), a, np.arange(3))[0].sum()


@pytest.mark.parametrize("function", [spectrum, tg.grad(spectrum), tg.grad(in_a_loop)])
def test_a_refusal_names_the_line_of_the_call(tmp_path, function):
    place = rf"\(test_export.py:{spectrum.__code__.co_firstlineno + 1}\b"
    with pytest.raises(NotImplementedError, match=f"geev cannot be exported {place}"):
        tg.jit(function).export(tmp_path / "model", np.eye(3))


def counting(state):
    state["calls"] += 1


class Meter:
    calls = 0

    def read(self, x):
        self.last = x

    def count(self, x):
        self.calls += 1


@pytest.mark.parametrize(
    ("function", "example", "options", "message"),
    [
        (
            lambda x: tg.callback(abs, x, x),
            1.0,
            {},
            r"callback abs cannot be exported \(test_export",
        ),
        (np.linalg.eigvals, np.eye(3), {}, "geev cannot be exported"),
        (counting, {"calls": 0}, {}, "changes state.calls,"),
        (lambda xs: xs.append(1.0), [], {}, "changes xs,"),
        (Meter().read, 1.0, {}, "changes 'last',"),
        (Meter().count, 1.0, {}, "changes 'calls',"),
        (abs, 1.0, {"cpu": "pentium"}, "no processor 'pentium'"),
    ],
)
def test_refusals_write_nothing(tmp_path, function, example, options, message):
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        tg.jit(function).export(tmp_path / "model", example, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("a-b", None, "letters, digits and underscores"),
        ("a__b", None, "two underscores"),
        ("std", None, "reserved word"),
        ("PID", None, "may be a macro"),
        ("model_t", None, "reserved for types"),
        ("model", "free", "the C library has taken it"),
        ("model", "isfinite", "the C library has taken it"),
        ("model", 3, "not a string"),
        ("cost.o", None, "Drop the suffix: 'cost'"),
        ("cost.h", "cost", "Drop the suffix: 'cost'"),
        ("features", None, "features.h would hide"),
        ("Math", "model", "Math.h would hide"),
    ],
)
def test_a_bad_name_is_told_its_rule(tmp_path, file, name, message):
    with pytest.raises(ValueError, match=message):
        tg.jit(abs).export(tmp_path / file, 1.0, name=name)

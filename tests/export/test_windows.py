"""What an object for Windows brings along."""

import ctypes
import struct
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import tangens as tg
from tangens.compiler.export.windows import exact_fma
from tangens.compiler.native.records import declared
from tangens.compiler.native.target import current_target, load


def imports_of(code):
    """The symbols of a COFF object that lie in none of its sections."""
    start, count = struct.unpack_from("<II", code, 8)
    strings = code[(end := start + 18 * count) :]
    for name, _, section, _, storage, _ in struct.iter_unpack("<8sIhHBB", code[start:end]):
        if storage == 2 and section == 0:
            whole = name if name[0] else strings[int.from_bytes(name[4:], "little") :]
            yield whole.split(b"\0")[0].decode()


def test_it_imports_only_what_msvc_and_mingw_agree_on(tmp_path):
    def function(xs):
        return np.exp(xs[0].sum()), np.exp(np.float32(xs[1].sum()))

    many = list(np.zeros((200, 1)))  # Their addresses fill more than a page of the stack.
    tg.jit(function).export(tmp_path / "model", many, cpu="x86-64", system="windows")
    code = (tmp_path / "model.o").read_bytes()
    assert set(imports_of(code)) <= {"floor", "free", "malloc", "memcpy", "rint", "rintf"}


def rounded_once(x, y, z):
    if not (np.isfinite([x, y]).all() and x and y):
        return x * y + z
    if not np.isfinite(z):
        return z
    info, (a, b, c) = np.finfo(x), (Fraction(float(v)) for v in (x, y, z))
    size = abs(exact := a * b + c)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    size = round(size / unit) * unit
    return type(x)((float(size) if size < 2**info.maxexp else np.inf) * (-1 if exact < 0 else 1))


@pytest.mark.parametrize(("type", "kind"), [("double", np.float64), ("float", np.float32)])
@np.errstate(all="ignore")
def test_its_fma_rounds_once(type, kind):
    library = load(declared(exact_fma("own", type)), current_target(), ["exact_own"], {})
    fma = ctypes.CFUNCTYPE(*[np.ctypeslib.as_ctypes_type(kind)] * 4)(library["exact_own"])
    info, rng = np.finfo(kind), np.random.default_rng(0)
    edges = [0, -0.0, 1, -1.5, 1 + info.eps, info.max, -info.smallest_subnormal, np.inf, np.nan]
    short = rng.integers(-(2 ** (half := info.nmant // 2 + 2)), 2**half, (2, 1000))  # Many ties.
    x, y = np.hstack([short / 2**half, rng.normal(size=(2, 1000))]).astype(kind)
    x, y = np.ldexp([x, y], rng.integers(info.minexp - info.nmant, info.maxexp, (2, 2000)))
    z = np.ldexp(x * y, rng.integers(-3 * info.nmant, 2 * info.nmant, 2000)) * kind(1.1)
    cases = np.vstack([[*product(edges, repeat=3)], np.c_[x, y, z], np.c_[x, y, -x * y]])
    cases = cases.astype(kind)
    found, expected = (np.array([f(*x) for x in cases], kind) for f in (fma, rounded_once))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(*(np.signbit(x[x == x]) for x in (found, expected)))

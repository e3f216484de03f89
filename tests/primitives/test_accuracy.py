"""The compiled math functions, against mpmath and at NumPy's special values."""

import os

import mpmath as mp
import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp

POINTS = int(os.environ.get("TANGENS_TEST_POINTS", "500"))
dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])


def samples(dtype, low, high):
    """Points at every scale of the type, across the interval, near zero and near quarter turns."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    scales = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, POINTS)
    turns = np.round(2 ** rng.uniform(0, 34, POINTS)) * np.pi / 2
    spans = [
        rng.uniform(-span, span, POINTS) for span in (1.2, 4, 30, np.log(float(info.max)), 1e5)
    ]
    x = np.concatenate([scales, -scales, turns, 1 + 1e-3 * spans[0], *spans]).astype(dtype)
    return x[(x > low) & (x < high)]


def worst_error(found, exact):
    """In units of the last place of the exact value."""
    info, worst = np.finfo(found.dtype), 0
    for value, truth in zip(found.tolist(), exact):
        if abs(truth) > float(info.max):
            assert abs(value) >= float(info.max)
            continue
        exponent = max(mp.frexp(truth)[1] - 1, info.minexp) if truth else info.minexp
        assert np.isfinite(value)
        worst = max(worst, abs(value - truth) / mp.ldexp(1, exponent - info.nmant))
    return float(worst)


DOMAINS = {"exp": (-1e6, 1e6), "expm1": (-1e6, 1e6), "log": (0, np.inf), "log1p": (-1, np.inf)}
DOMAINS |= {"sqrt": (0, np.inf), "tanh": (-1e6, 1e6)}
DOMAINS |= dict.fromkeys(["sin", "cos", "tan", "arctan"], (-np.inf, np.inf))


@dtypes
@pytest.mark.parametrize("name", DOMAINS)
def test_within_two_ulp(name, dtype):
    x = samples(dtype, *DOMAINS[name])
    with mp.workprec(120):
        error = worst_error(
            tg.jit(getattr(tnp, name))(x), map(getattr(mp, name.replace("arc", "a")), x.tolist())
        )
    print(f"{name} {np.dtype(dtype)} {error:.2f}")
    assert error <= 2


@dtypes
def test_power_within_two_ulp(dtype):
    x, rng = samples(dtype, 0, np.inf), np.random.default_rng(1)
    x = x[x != 1]
    y = (rng.uniform(-1.05, 1, len(x)) * np.log(float(np.finfo(dtype).max)) / np.log(x)).astype(
        dtype
    )
    with mp.workprec(120):
        error = worst_error(tg.jit(tnp.power)(x, y), map(mp.power, x.tolist(), y.tolist()))
    print(f"power {np.dtype(dtype)} {error:.2f}")
    assert error <= 2


@dtypes
@pytest.mark.parametrize("n", [3, 4, 7, 64, -2, -13])
def test_whole_powers_within_two_ulp(dtype, n):
    x = np.random.default_rng(2).uniform(-3, 3, POINTS).astype(dtype)
    with mp.workprec(120):
        assert worst_error(tg.jit(lambda x: x**n)(x), (mp.mpf(v) ** n for v in x.tolist())) <= 2


@dtypes
def test_logaddexp_within_two_ulp_where_it_does_not_cancel(dtype):
    x, y = np.random.default_rng(3).uniform(0, [[5], [40]], (2, POINTS)).astype(dtype)
    with mp.workprec(120):
        exact = (mp.log(mp.exp(a) + mp.exp(b)) for a, b in zip(x.tolist(), y.tolist()))
        assert worst_error(tg.jit(tnp.logaddexp)(x, y), exact) <= 2


def special(dtype):
    info = np.finfo(dtype)
    x = np.array([0, 0.5, 1, 2, 3, 1000, info.smallest_subnormal, info.max, np.inf, np.nan], dtype)
    return np.concatenate([x, -x])


def assert_agrees_with_numpy(function, *args):
    with np.errstate(all="ignore"):
        expected = function(*args)
    found = tg.jit(function)(*args)
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(found.dtype).eps)
    return found, expected


@dtypes
@pytest.mark.parametrize("name", [*DOMAINS, "abs", "floor", "rint", "sign"])
def test_special_values(name, dtype):
    found, expected = assert_agrees_with_numpy(getattr(np, name), special(dtype))
    np.testing.assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@dtypes
@pytest.mark.parametrize(
    "name", ["power", "logaddexp", "maximum", "minimum", "mod", "floor_divide"]
)
def test_special_pairs(name, dtype):
    x, y = (grid.ravel() for grid in np.meshgrid(special(dtype), special(dtype)))
    assert_agrees_with_numpy(getattr(np, name), x, y)


@pytest.mark.parametrize("n", [0, 2, 5, -1, -4])
def test_special_bases(n):
    assert_agrees_with_numpy(lambda x: x**n, special(np.float64))


def test_arithmetic_is_rounded_as_written():
    x = np.full(40, 0.1, np.float32)
    assert not tg.jit(lambda x, y: x * x - y * y)(x, x).any()
    assert tg.jit(lambda x: tnp.sqrt(x**2))(-3.0) == 3
    assert tg.jit(lambda a, x: x - (a + x))(1.0, 1e17) == 0
    assert np.isnan(tg.jit(lambda x: (x * 0, x - x))(np.inf)).all()
    assert not np.signbit(tg.jit(lambda x: x + 0)(-0.0))

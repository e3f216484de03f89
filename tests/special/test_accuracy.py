"""Errors against mpmath over each function's whole range. Run with -s to see the worst ones."""

import os
from functools import partial

import mpmath as mp
import numpy as np
import pytest
import scipy.special

from tangens import special
from tangens.special.incomplete_beta import log_betainc, log_betaincc
from tangens.special.incomplete_gamma import log_gamma_quantile_slope, log_gammainc, log_gammaincc

COUNT = int(os.environ.get("SAMPLES", 150))
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def precision():
    with mp.workdps(50):
        yield


def between(low, high):
    return rng.uniform(low, high, COUNT)


def decades(low, high):
    return 10 ** between(low, high)


def report(name, error, unit=""):
    print(f"\n{name}: {error:.2g} {unit}", end="")
    return error


def exactly(function, *columns):
    return [function(*(mp.mpf(float(x)) for x in row)) for row in zip(*columns)]


def relative_error(found, expected):
    return np.max(
        [float(abs(x - y) / max(abs(y), 1e-300)) for x, y in zip(found.tolist(), expected)]
    )


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def ndtri_exp(y):
    x = mp.mpf(float(scipy.special.ndtri_exp(float(y))) if y < -1e-200 else 0)
    for _ in range(3):
        x -= (log_ndtr(x) - y) * mp.ncdf(x) / mp.npdf(x)
    return x


def scaled_bessel(order, x):
    return mp.exp(-abs(x)) * mp.besseli(order, x)


SMALL = decades(-300, 0)
PROBABILITIES = [between(0, 1), SMALL, decades(-5, -1), 1 - decades(-15, 0), [5e-324]]
POSITIVE = [
    between(0, 3),
    between(3, 14),
    SMALL,
    decades(1, 300),
    1 + between(-1, 1) ** 9,
    2 + between(-1, 1) ** 9,
]
REALS = [between(-9, 9), between(7, 40), SMALL, decades(1, 30)]
# Each is the function, its oracle, its samples and the error allowed, in ULP.
ONE_ARGUMENT = {
    "erf": (special.erf, mp.erf, [between(-1.5, 1.5), between(-6, 6), SMALL], 2),
    "erfc": (special.erfc, mp.erfc, [between(-2, 2), between(-6, 27)], 5),
    "ndtr": (special.ndtr, mp.ncdf, [between(-3, 3), between(-38, 9)], 5),
    "log_ndtr": (special.log_ndtr, log_ndtr, [between(-3, 3), between(-38, 38), -decades(0, 100)], 6),
    "ndtri": (special.ndtri, lambda p: ndtri_exp(mp.log(p)), PROBABILITIES, 4),
    "ndtri_exp": (special.ndtri_exp, ndtri_exp, [-decades(-100, 1), -decades(-1, 4), -decades(4, 20)], 5),
    "erfinv": (special.erfinv, mp.erfinv, [between(-1, 1), SMALL, 1 - decades(-15, 0)], 5),
    "gamma": (special.gamma, mp.gamma, [between(-30, 3), between(3, 34), between(-170, 171), SMALL, -SMALL], 10),
    "i0e": (special.i0e, partial(scaled_bessel, 0), REALS, 8),
    "i1e": (special.i1e, partial(scaled_bessel, 1), REALS, 8),
    "i0": (special.i0, partial(mp.besseli, 0), [between(-9, 9), between(7, 80), SMALL], 8),
    "i1": (special.i1, partial(mp.besseli, 1), [between(-9, 9), between(7, 80), SMALL], 8),
    "erfcx": (special.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [between(-9, 9), decades(1, 9)], 5),
    "erfcinv": (special.erfcinv, lambda y: -ndtri_exp(mp.log(y / 2)) / mp.sqrt(2), [between(0, 2), SMALL], 6),
    "gammaln": (special.gammaln, mp.loggamma, POSITIVE, 6),
    "digamma": (special.digamma, mp.digamma, [*POSITIVE, 1.4616321449683623 + between(-1, 1) ** 9], 4),
    "polygamma(1)": (partial(special.polygamma, 1), partial(mp.psi, 1), [between(0, 20), decades(-9, 9)], 4),
    "polygamma(6)": (partial(special.polygamma, 6), partial(mp.psi, 6), [between(0, 20), decades(-4, 9)], 12),
    "expit": (special.expit, mp.sigmoid, [between(-5, 5), between(-700, 40)], 3),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [between(-5, 5), between(-700, 700)], 3),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), [*PROBABILITIES, 0.5 + between(-0.9, 0.9) ** 9], 3),
}  # fmt: skip
IN_FLOAT32 = "erf erfc erfcx ndtr log_ndtr ndtri gammaln digamma expit log_expit".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_one_argument(name, dtype):
    function, oracle, samples, allowed = ONE_ARGUMENT[name]
    x = np.concatenate(samples)
    x = x[(abs(x) < 1e18) & (abs(x) > 1e-30)].astype(dtype) if dtype is np.float32 else x
    x = x[
        (x != 1) & (x != 2) & (abs(x) < (34 if (name, dtype) == ("gamma", np.float32) else np.inf))
    ]
    found, expected = function(x), exactly(oracle, x)
    assert found.dtype == dtype
    spacing = np.spacing(abs(np.array(expected, dtype))).tolist()
    error = np.max(
        [float(abs(a - b) / ulp) for a, b, ulp in zip(found.tolist(), expected, spacing)]
    )
    allowed = allowed if dtype is np.float64 or name in IN_FLOAT32 else 0.501
    assert report(f"{name} {dtype.__name__}", error, "ULP") <= allowed


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_gamma_family_at_the_ends_of_the_negative_floats(dtype):
    info = np.finfo(dtype)
    assert special.gammaln(info.min) == special.digamma(-info.smallest_subnormal) == np.inf


@pytest.mark.parametrize("n", [-1, 0, 1, 2])
def test_negative_arguments_of_the_gamma_family(n):
    x = -np.concatenate([between(0, 30), decades(-9, 0)])[::3]
    found = special.gammaln(x) if n < 0 else special.polygamma(n, x)
    expected = exactly(lambda x: mp.loggamma(x).real if n < 0 else mp.psi(n, x), x)
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-14, atol=1e-14)


def test_betaln():
    a, b = (np.concatenate([decades(-8, 15), decades(-1, 2)]) for _ in range(2))
    expected = exactly(lambda a, b: mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b), a, b)
    np.testing.assert_allclose(special.betaln(a, b), np.array(expected, float), 2e-15, 1e-14)


def gamma_tails(a, x):
    """From the series of positive terms, with digits to spare for Q."""
    with mp.workdps(mp.mp.dps + 20 + (int((x - a - a * mp.log(x / a)) / 2.3) if x > a else 0)):
        lower = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1)) * mp.hyp1f1(
            1, a + 1, x, maxterms=10**6
        )
        return lower, 1 - lower


def beta_tails(a, b, x):
    if x > (a + 1) / (a + b + 2):
        with mp.workprec(1200):
            y = 1 - x
        return beta_tails(b, a, y)[::-1]
    lower = x**a * (1 - x) ** b / (a * mp.beta(a, b))
    lower *= mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    return lower, 1 - lower


def log_of_first(tails):
    return mp.log(tails[0]) if tails[0] < 0.5 else mp.log1p(-tails[1])


def quantile_levels():
    tail = np.where(between(0, 1) < 0.3, decades(-30, -1), between(0, 0.5))
    return np.where(between(0, 1) < 0.5, tail, 1 - np.maximum(tail, 1e-15))


def gamma_points():
    a = np.concatenate([decades(-8, 0), decades(0, 1.5), decades(1, 6)])
    x = scipy.special.gammaincinv(a, np.concatenate([quantile_levels() for _ in range(3)]))
    return a, np.where(x > 1e-300, x, 10 ** rng.uniform(-2, 1, x.size))


def beta_points():
    a, b = (np.concatenate([decades(-8, 2), decades(-0.5, 2), decades(0, 3.5)]) for _ in range(2))
    x = scipy.special.betaincinv(a, b, np.concatenate([quantile_levels() for _ in range(3)]))
    return a, b, np.where((x > 1e-300) & (x < 1), x, rng.uniform(0, 1, x.size))


GAMMA_POINTS, BETA_POINTS = gamma_points(), beta_points()


def test_incomplete_gamma():
    tails = exactly(gamma_tails, *GAMMA_POINTS)
    for function, expected in [
        (special.gammainc, [p for p, _ in tails]),
        (special.gammaincc, [q for _, q in tails]),
        (log_gammainc, [log_of_first(pair) for pair in tails]),
        (log_gammaincc, [log_of_first(pair[::-1]) for pair in tails]),
    ]:
        assert report(function, relative_error(function(*GAMMA_POINTS), expected)) < 1e-13


def test_incomplete_beta():
    tails = exactly(beta_tails, *BETA_POINTS)
    for function, expected in [
        (special.betainc, [p for p, _ in tails]),
        (special.betaincc, [q for _, q in tails]),
        (log_betaincc, [log_of_first(pair[::-1]) for pair in tails]),
        (log_betainc, [log_of_first(pair) for pair in tails]),
    ]:
        assert report(function, relative_error(function(*BETA_POINTS), expected)) < 1e-13


def test_logarithms_where_the_value_underflows():
    assert log_gammainc(500.0, 1.0) == pytest.approx(
        float(mp.log(mp.gammainc(500, 0, 1, True))), 1e-14
    )
    assert log_gammaincc(1.0, 1e9) == pytest.approx(-1e9, 1e-14)
    assert log_betainc(1e4, 1.0, 0.1) == pytest.approx(1e4 * np.log(0.1), 1e-14)


def test_quantile_slope():
    def oracle(a, log_x):
        x, step = mp.exp(log_x), a * mp.mpf(10) ** -15
        side = int(x > a)
        change = gamma_tails(a + step, x)[side] - gamma_tails(a - step, x)[side]
        return (1 if side else -1) * change / (2 * step) / mp.exp(a * log_x - x - mp.loggamma(a))

    a = np.concatenate([GAMMA_POINTS[0][::2], [1e-8, 1, 2, 3, 0.01]])
    log_x = np.concatenate([np.log(GAMMA_POINTS[1][::2]), [-1e8, 2, 2, 3, np.log(2.5)]])
    error = relative_error(log_gamma_quantile_slope(a, log_x), exactly(oracle, a, log_x))
    assert report("log_gamma_quantile_slope", error) < 2e-13


@pytest.mark.parametrize("a", [1e12, 1e20, 1e30, 1e300])
def test_huge_shapes_reach_their_limits(a):
    x = a + np.sqrt(a) * np.linspace(-5, 5, 11)
    normal = special.ndtr((x - a) / np.sqrt(a))
    np.testing.assert_allclose(special.gammainc(a, x), normal, rtol=50 / np.sqrt(a) + 1e-13)
    np.testing.assert_allclose(log_gamma_quantile_slope(a, np.log(x)), 1 / a, rtol=1e-5)
    np.testing.assert_allclose(special.gammaincinv(a, normal), x, rtol=10 / a + 1e-15)

    x = 0.5 + np.linspace(-5, 5, 11) / np.sqrt(8 * a)
    normal = special.ndtr((x - 0.5) * np.sqrt(8 * a))
    np.testing.assert_allclose(special.betainc(a, a, x), normal, rtol=200 / a + 1e-13)
    np.testing.assert_allclose(special.betaincinv(a, a, normal), x, rtol=1e-14)

    x = np.geomspace(0.01, 12, 30)
    for shape in (0.01, 1.5, 7.0):
        gamma = special.gammainc(shape, x)
        np.testing.assert_allclose(special.betainc(shape, a, x / a), gamma, rtol=100 / a + 2e-12)


def inverse_error(tails, log_density, p, x):
    """Relative, and less what the rounding of `p` alone would cause."""
    residual = abs(tails[0] - p) if p < 0.5 else abs(tails[1] - (1 - p))
    return float(residual / (x * mp.exp(log_density) + min(p, 1 - p)))


def test_gammainccinv():
    a, p = np.meshgrid([0.01, 0.5, 3, 200, 1e5], [1e-250, 1e-20, 0.3, 0.9, 0, 1])
    np.testing.assert_allclose(
        special.gammainccinv(a, p), scipy.special.gammainccinv(a, p), rtol=1e-11
    )


def test_betainccinv():
    a, b, q = np.meshgrid([0.01, 0.5, 3, 200], [0.3, 40, 1e4], [1e-30, 1e-3, 0.3, 0.9, 0, 1])
    np.testing.assert_allclose(
        special.betainccinv(a, b, q), scipy.special.betainccinv(a, b, q), rtol=1e-11, atol=1e-300
    )


def test_gammaincinv():
    def error(a, p, x):
        return inverse_error(gamma_tails(a, x), (a - 1) * mp.log(x) - x - mp.loggamma(a), p, x)

    a, p = GAMMA_POINTS[0], np.concatenate([quantile_levels() for _ in range(3)])
    x = special.gammaincinv(a, p)
    normal = scipy.special.gammaincinv(a, p) > 1e-300
    assert np.all(x[~normal] < 2e-300)
    assert report("gammaincinv", np.max(exactly(error, a[normal], p[normal], x[normal]))) < 1e-13


def test_betaincinv():
    def error(a, b, p, x):
        log_density = (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) - mp.log(mp.beta(a, b))
        return inverse_error(beta_tails(a, b, x), log_density, p, x)

    (a, b, _), p = BETA_POINTS, np.concatenate([quantile_levels() for _ in range(3)])
    x = special.betaincinv(a, b, p)
    low, high = x < 1e-300, x == 1
    assert np.all(special.betainc(a, b, 1e-300)[low] >= p[low])
    assert np.all(special.betainc(a, b, 1 - 2**-53)[high] <= p[high])
    assert (
        report("betaincinv", np.max(exactly(error, *(v[~low & ~high] for v in (a, b, p, x)))))
        < 1e-13
    )

"""Fits compile, map, nest and differentiate, against closed forms and SciPy."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import optimize
from support import assert_same

import tangens as tg
from tangens.solvers.fitting.fit import ConvergenceWarning

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow
T = np.linspace(0, 4, 20)
ROWS = 3 * np.exp(-0.8 * T) + 0.05 * np.random.default_rng(0).normal(size=(9, 20))
Y, DESIGN = ROWS[0], np.column_stack([T**0, T, T**2])


def curve(t, height, rate):
    return height * np.exp(-rate * t)


def by_minimize(residuals, params, *args, **settings):
    return tg.minimize(lambda *x: np.sum(residuals(*x) ** 2) / 2, params, *args, **settings)


def by_curve_fit(y):
    return optimize.curve_fit(curve, T, y, [1, 1], xtol=1e-15, ftol=1e-15)


FITTERS = [tg.least_squares, by_minimize]


@pytest.mark.sweep
@pytest.mark.parametrize("fitter", FITTERS)
def test_one_bad_data_set_fails_alone(fitter):
    def fit(y):
        start = {"height": 1.0, "rate": 1.0, "t": tg.freeze(T)}
        return fitter(lambda p: curve(**p) - y, start)

    rows = ROWS.copy()
    rows[2, 5] = np.nan
    fits = tg.jit(tg.vmap(fit))(rows)
    assert list(fits.success) == [at != 2 for at in range(9)]
    assert "not finite at the start" in fits.message[2] and "1 DID NOT" in repr(fits)
    assert np.isnan([fits.x["rate"][2], fits.stderr["rate"][2], fits.aic[2]]).all()
    for at in (0, 3, 8):
        one, plain = pickle.loads(pickle.dumps(fits))[at], fit(rows[at])
        assert_same(np.array([one.x["height"], one.x["rate"]]), by_curve_fit(rows[at])[0], 1e-7)
        assert_same((one.cov, one.fun, one.aic), (plain.cov, plain.fun, plain.aic), 1e-6)
        assert str(one).splitlines()[1:] == str(plain).splitlines()[1:]
    with pytest.raises(ValueError, match="needs the model"):
        fits.interval(method="profile")


def test_a_compiled_fit_that_finds_no_minimum_is_nan():
    fit = tg.jit(tg.vmap(lambda a: tg.minimize(lambda x: a * x**2 - x, 1.0).x))
    assert_same(fit(np.array([0.25, -1.0, 0.0, 2.0])), np.array([2, np.nan, np.nan, 0.25]), 1e-9)


@pytest.mark.sweep
@pytest.mark.parametrize("fitter", FITTERS)
def test_derivatives_in_the_data(fitter):
    def rate(y):
        return fitter(lambda p, y: curve(T, *p) - y, np.ones(2), (y,)).x[1]

    way = np.cos(3 * T)
    below, middle, above = (by_curve_fit(Y + h * way)[0][1] for h in (-3e-3, 0, 3e-3))
    assert tg.grad(rate)(Y) @ way == pytest.approx((above - below) / 6e-3, rel=1e-4)
    second = tg.jacfwd(tg.grad(lambda h: rate(Y + h * way)))(0.0)
    assert second == pytest.approx((above - 2 * middle + below) / 9e-6, rel=5e-3)


@pytest.mark.parametrize("fitter", FITTERS)
def test_derivatives_at_a_bound_and_in_it(fitter):
    def solution(y, most):
        high = np.where(np.arange(3) == 2, most, np.inf)
        return fitter(lambda x: DESIGN @ x - y, np.zeros(3), bounds=(None, high)).x

    inverse = np.linalg.pinv(DESIGN[:, :2])
    in_data, in_bound = tg.jacrev(solution, (0, 1))(Y, 0.1)
    np.testing.assert_allclose(in_data, np.vstack([inverse, 0 * T]), atol=1e-10)
    assert_same(in_bound, np.append(-inverse @ T**2, 1), 1e-8)
    in_data, in_bound = tg.jacrev(solution, (0, 1))(Y, 9.0)
    assert_same((in_data, in_bound), (np.linalg.pinv(DESIGN), np.zeros(3)), 1e-8)


def test_derivatives_of_the_errors_the_weights_and_the_domain():
    def fit(sigma, low):
        domain = tg.constraints.Positive(low)
        return tg.least_squares(lambda x: x - Y[:2], 9.0, sigma=sigma, domain=domain)

    sigma = np.array([1.0, 2.0])
    weights = sigma**-2 / np.sum(sigma**-2)
    slopes = tg.grad(lambda *x: fit(*x).x, (0, 1))(sigma, -1.0)
    assert_same(slopes[0], -2 * weights * (Y[:2] - weights @ Y[:2]) / sigma, 1e-8)
    assert slopes[1] == pytest.approx(0)
    slopes = tg.grad(lambda x: fit(x, -1.0).stderr)(sigma)
    assert_same(slopes, np.sum(sigma**-2) ** -1.5 / sigma**3, 1e-8)
    assert tg.grad(lambda a: tg.minimize(lambda x: x * x - a * x, 0.0).fun)(3.0) == -1.5
    with pytest.raises(TypeError, match="profile interval has no derivative"):
        tg.grad(lambda x: fit(x, -1.0).interval(method="profile")[0])(sigma)


def test_a_failure_has_no_derivative_and_spoils_no_other():
    def total(scale):
        fits = tg.vmap(lambda y: tg.least_squares(lambda x: scale * x - y, 1.0).x)(rows)
        return np.sum(np.where(np.isnan(fits), 0, fits))

    rows = np.array([[1.0, 3.0], [np.nan, 0.0], [2.0, 6.0]])
    assert tg.grad(total)(2.0) == pytest.approx(-6 / 4)
    with pytest.warns(ConvergenceWarning):
        fit = lambda y: tg.least_squares(lambda p: curve(T, *p) - y, np.ones(2), max_nfev=2).x[0]
        assert np.isnan(tg.grad(fit)(Y)).all()


def test_a_parameter_that_plays_no_part_spoils_no_derivative():
    fit = lambda y: tg.least_squares(lambda x: x[0] - y, np.zeros(2)).x[0]
    assert_same(tg.grad(fit)(Y), np.full(20, 0.05))


def test_a_fit_inside_a_fit():
    def misfit(rate):  # The height is fitted anew for each rate.
        return tg.least_squares(lambda height: curve(T, height, rate) - Y, 1.0).fun

    assert tg.least_squares(misfit, 1.0).x == pytest.approx(by_curve_fit(Y)[0][1], rel=1e-7)


def test_compiled_code_may_use_a_fit_that_was_made_outside():
    fit = tg.least_squares(lambda p: curve(T, *p) - Y, np.ones(2))
    errors = np.sqrt(np.diag(by_curve_fit(Y)[1]))
    assert_same(tg.vmap(lambda k: fit.x + k * fit.stderr)(np.ones(1))[0], fit.x + errors, 1e-6)
    assert_same(tg.jit(lambda fit: 2 * fit.stderr)(fit), 2 * errors, 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "trf"}, "SciPy's methods"),
        ({"x_scale": 2.0}, "SciPy's methods"),
        ({"callback": print}, "callback="),
        ({"progress": True}, "progress="),
    ],
)
def test_what_needs_python_is_refused_in_a_graph(settings, message):
    with pytest.raises(TypeError, match=f"{message}.*test_fit_programs"):
        tg.jit(lambda y: tg.least_squares(lambda x: x - y, 0.0, **settings).x)(Y)


def test_a_model_that_calls_back_for_its_derivative():
    @tg.custom_vjp
    def opaque(x):
        return tg.callback(np.cosh, x, x)

    opaque.defvjp(lambda x: (opaque(x), x), lambda x, g: (g * tg.callback(np.sinh, x, x),))
    assert tg.minimize(lambda x: opaque(x) - x, 0.0).x == pytest.approx(np.arcsinh(1))


def test_a_default_fit_does_not_import_scipy():
    program = """
import sys, numpy as np, tangens as tg
str(tg.least_squares(lambda x: np.exp(x) - np.arange(3.0), 1.0, bounds=(-1, 2)))
str(tg.minimize(lambda x: np.cosh(x - 1), 0.0))
sys.exit("scipy.optimize" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def hard_problems():
    """Residuals, a start, the minimum and the bounds."""
    rosenbrock = lambda x: np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]])
    line, n = 1 + 2 * T + 0.01 * np.sin(40 * T), np.linspace(0, 3e14, 20)
    years, far = np.vander(2000 + 7 * T, 3), np.array([1e9, 0])
    return {
        "units": (lambda p: p[0] * T + p[1] - 1e-19 * line, [1, 1], 1e-19 * np.polyfit(T, line, 1)),
        "origin": (lambda p: curve(T, *(p - far)) - Y, far + 1, far + by_curve_fit(Y)[0]),
        "valley": (lambda p: years @ p - Y, [1, 1, 1], np.polyfit(2000 + 7 * T, Y, 2)),
        "plateau": (lambda k: np.exp(-k * n) - np.exp(-1e-14 * n), [1], [1e-14], (0, None)),
        "saddle": (lambda x: np.stack([x[0] * x[1] - 1, (x[0] - x[1]) ** 2]), [0, 0], [1, 1]),
        "heavy": (
            lambda p: np.concatenate([1e20 * (p[0] - Y), 1e-10 * rosenbrock(p[1:])]),
            [0, -1.2, 1],
            [Y.mean(), 1, 1],
        ),
        "forty": (rosenbrock, np.zeros(40), np.ones(40)),
        "sparse": (rosenbrock, np.full(150, 0.8), np.ones(150), (0, 2)),
        "many": (lambda x: np.exp(x) - np.linspace(1.5, 9, 1200), np.zeros(1200), None),
    }


@slow
@pytest.mark.parametrize("fitter", FITTERS)
@pytest.mark.parametrize("name", hard_problems())
def test_compiled_fits_are_as_robust_as_plain_ones(fitter, name):
    residuals, start, best, *bounds = hard_problems()[name]
    best = np.log(np.linspace(1.5, 9, 1200)) if best is None else best
    found = tg.jit(lambda x: fitter(residuals, x, bounds=bounds[0] if bounds else None).x)
    np.testing.assert_allclose(abs(found(np.array(start, float))), np.abs(best), rtol=1e-4)


@slow
def test_a_compiled_sparse_fit_its_errors_and_its_derivative():
    size = 150
    matrix = np.vstack([np.eye(size), 3 * np.diff(np.eye(size), 2, axis=0)])
    y, inverse = np.sin(np.arange(size)), np.linalg.pinv(matrix)[:, :size]

    def fit(y):
        residuals = lambda x: np.concatenate([x - y, 3 * np.diff(x, 2)])
        return tg.least_squares(residuals, np.zeros(size), sigma=1.0)

    found = tg.jit(fit)(y)
    errors = np.sqrt(np.diag(np.linalg.inv(matrix.T @ matrix)))
    assert_same((found.x, found.stderr), (inverse @ y, errors), 1e-7)
    assert_same(tg.grad(lambda y: fit(y).x[7])(y), inverse[7], 1e-8)


@slow
def test_a_mapped_robust_fit_of_an_ode():
    def fit(y, loss):
        solved = lambda p: tg.odeint(lambda u, t: -p[1] * u, p[0], T)
        return tg.least_squares(lambda p: solved(p) - y, np.ones(2), loss=loss, f_scale=0.05)

    cauchy = lambda z: np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])
    fits = tg.jit(tg.vmap(lambda y: fit(y, cauchy)))(ROWS)
    for y, found in zip(ROWS, fits):
        plain = fit(y, "cauchy")
        assert_same((found.x, found.stderr), (plain.x, plain.stderr), 1e-6)


def test_a_search_is_compiled_once_a_model_has_been_fitted_often(monkeypatch):
    def fit(y, **options):
        return tg.least_squares(lambda p: p[0] * np.exp(-p[1] * T) - y, np.ones(2), **options)

    expected = [fit(y) for y in ROWS[:2]]
    monkeypatch.setattr("tangens.solvers.fitting.repeats.EVALUATIONS_IN_PYTHON", 10)
    fit(Y)
    with pytest.raises(ValueError, match="cannot start"):
        fit(Y * np.nan)
    seen = []
    fit(Y, callback=seen.append)
    assert seen
    monkeypatch.setattr("tangens.solvers.fitting.search.Search.solve", None)
    for y, before in zip(ROWS, expected):
        after = fit(y)
        assert after.success is True
        np.testing.assert_allclose([after.x, after.stderr], [before.x, before.stderr], 1e-9)

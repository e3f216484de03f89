"""Roots and their derivatives, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import lambertw
from support import MODES, RUNNERS, assert_same, in_python

import tangens as tg
import tangens.numpy as tnp


def by_iteration(residual, x):
    return tg.fori_loop(0, 200, lambda _, x: x - residual(x) / 20, x)


FINDERS = {
    "newton": lambda f: tg.root(f, 1.0),
    "bracket": lambda f: tg.root(f, bracket=(5, 0)),
    "custom": lambda f: tg.custom_root(f, 1.0, by_iteration),
}


@pytest.mark.parametrize("finder", FINDERS)
def test_lamberts_function_to_third_order(finder):
    solve = lambda a: FINDERS[finder](lambda x: x * tnp.exp(x) - a)
    w = lambertw(2.0).real
    first = w / (2 * (1 + w))
    second = -(w**2) * (w + 2) / (4 * (1 + w) ** 3)
    third = w**3 * (2 * w**2 + 8 * w + 9) / (8 * (1 + w) ** 5)
    for run in [*RUNNERS, in_python]:
        assert_same(run(tg.value_and_grad(solve))(2.0), (w, first))
    assert_same(tg.jit(tg.jacfwd(tg.grad(solve)))(2.0), second)
    assert_same(tg.grad(tg.grad(tg.jacfwd(solve)))(2.0), third)


def test_the_solver_may_be_scipys():
    solve = lambda a: tg.custom_root(
        lambda x: x**3 - a, 0.0, lambda f, _: brentq(f, 0, 9, xtol=1e-15)
    )
    assert solve(8.0) == pytest.approx(2)
    assert_same(tg.grad(solve)(8.0), 1 / 12)
    assert_same(tg.grad(tg.grad(solve))(8.0), -1 / 144)


def test_the_guess_has_no_derivative():
    assert tg.grad(lambda guess: tg.root(lambda x: x * x - 2, guess))(1.0) == 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [2, 12])
def test_a_tree_of_unknowns(mode, size):
    matrix = np.random.default_rng(0).normal(size=(size, size)) + 4 * np.eye(size)

    def solve(b):
        residual = lambda x, b: (matrix @ tnp.sinh(x["u"]) - b, x["total"] - x["u"].sum())
        return tg.root(residual, {"u": np.zeros(size), "total": 0}, args=(b,))

    b = np.arange(1.0, size + 1)
    u = np.arcsinh(np.linalg.solve(matrix, b))
    slopes = np.linalg.inv(matrix) / np.cosh(u)[:, None]
    assert_same(solve(b), {"u": u, "total": u.sum()})
    assert_same(tg.jit(mode(solve))(b), {"u": slopes, "total": slopes.sum(axis=0)})


@pytest.mark.parametrize(
    ("residual", "guess", "exact"),
    [
        (tnp.arctan, 20.0, 0.0),
        (lambda x: tnp.log(x) + 20, 5.0, np.exp(-20)),
        (lambda x: 1e-30 * (x * x - 2), 1.0, np.sqrt(2)),
        (lambda x: x * x - 1e-40, 1.0, 1e-20),
        (lambda x: (x - 1) ** 3, 3.0, 1.0),
        (lambda x: x**3, 1.0, 0.0),
        (lambda x: tnp.exp(x) - 1 - 1e-30, 0.3, 0.0),
        (lambda x: (x + 1e6) - 1e6 - 0.1, 0.3, 0.1),
        (lambda x: x * x + 1, 0.5 + 2j, 1j),
        (lambda x: tnp.stack([x[0] * x[0] - 4e12, x[1] * x[1] - 9e-12]), np.ones(2), [2e6, 3e-6]),
        (
            lambda x: tnp.stack([tnp.exp(x[0]) - 3, x[1] + tnp.exp(x[0]) / 3 - 1]),
            np.ones(2),
            [np.log(3), 0],
        ),
    ],
)
def test_awkward_equations(residual, guess, exact):
    np.testing.assert_allclose(
        tg.root(residual, guess), exact, rtol=1e-8, atol=0 if np.all(exact) else 1e-15
    )


@pytest.mark.parametrize(
    ("residual", "bracket", "exact"),
    [
        (lambda x: x**3 - 2 * x + 2, (-3, 1), -1.7692923542386314),
        (lambda x: tnp.log(x) + 300, (0, 1e200), np.exp(-300)),
        (tnp.cbrt, (-1, 2), 0.0),
        (lambda x: tnp.cbrt(x - 0.3), (-1, 2), 0.3),
        (lambda x: (x - 1) ** 9, (0, 5), 1.0),
        (lambda x: x - 1, (1, 4), 1.0),
    ],
)
def test_a_bracket_cannot_go_astray(residual, bracket, exact):
    np.testing.assert_allclose(tg.root(residual, bracket=bracket), exact, rtol=1e-10)


@pytest.mark.parametrize(
    ("residual", "settings", "message"),
    [
        (lambda x: x * x + 1, {"guess": 0.5}, "found no zero"),
        (lambda x: tnp.exp(x), {"guess": 0.0}, "ran out of steps"),
        (lambda x: tnp.sqrt(x) + 1, {"guess": 0.0}, "found no zero"),
        (lambda x: x * x + 1, {"bracket": (-1, 2)}, "same at both ends"),
        (lambda x: 1 / (x - 0.3), {"bracket": (-1, 2)}, "without passing through zero"),
        (lambda x: (x, x), {"guess": 1.0}, "2 equations in 1 unknowns"),
        (lambda x: x, {}, "nowhere to start"),
        (lambda x: x, {"guess": np.ones(2), "bracket": (0, 1)}, "one unknown"),
    ],
)
def test_failures_are_explained(residual, settings, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=f"{message}.*test_root.py"):
        tg.root(residual, **settings)


@pytest.mark.parametrize("finder", ["newton", "bracket"])
def test_a_mapped_failure_spoils_only_its_row(finder):
    solve = lambda a: FINDERS[finder](lambda x: x * x - a)
    found = tg.vmap(tg.value_and_grad(solve))(np.array([4.0, -2.0, 9.0]))
    assert_same(found, (np.array([2, np.nan, 3]), np.array([1 / 4, np.nan, 1 / 6])))


def test_shooting_through_an_ode():
    def speed(stiffness):  # That takes a spring from 0 to 1 in one second.
        slope = lambda y, t: [y[1], -stiffness * y[0]]
        return tg.root(lambda v: tg.odeint(slope, [0.0, v], [0, 1])[1, 0] - 1, 1.0)

    exact = 2 / np.sin(2), (1 / np.sin(2) - 2 * np.cos(2) / np.sin(2) ** 2) / 4
    assert_same(tg.value_and_grad(speed)(4.0), exact, 1e-6)

"""Zero times infinity in the chain rule: right where the zero is structural, and else loud."""

from contextlib import suppress

import mpmath as mp
import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp
from tangens import special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
A = np.array
W = A([0.0, 1, 4])
M = A([[0.0, 0, 0], [0, 1, 3], [0, 4, 5]])

EDGES = A([-np.inf, 0, 1, np.inf])
LOGS = A([-np.inf, 0, 1])
BELL = np.exp(-0.5) / np.sqrt(2 * np.pi)
SLOPE = np.e / (1 + np.e) ** 2


def along_ones(function):
    return lambda x, *rest: tg.jvp(lambda x: function(x, *rest), (x,), (tnp.ones_like(x),))[1]


def summed(mode):
    return lambda function: lambda *args: tnp.sum(mode(function)(*args))


# Each gives the derivative along a vector of ones.
MODES = [summed(tg.grad), summed(tg.jacrev), summed(tg.jacfwd), along_ones]


def derivatives(function, x, constant):
    """In every mode: plain, and compiled with the constant known only at run time."""
    every = lambda *args: [mode(function)(*args) for mode in MODES]
    return A([run(every)(x, constant) for run in (lambda f: f, tg.jit)])


def logistic(x):
    return 1 / (1 + tnp.exp(-x))


@tg.custom_jvp
def cube(x):
    return x**3


cube.defjvps(lambda tangent, _, x: tangent * (3 * x * x))
root = tg.custom_vjp(tnp.sqrt)
root.defvjp(lambda x: (tnp.sqrt(x), x), lambda x, cotangent: (cotangent * 0.5 / tnp.sqrt(x),))
square = tg.custom_vjp(tnp.square)
square.defvjp(lambda x: (x * x, x), lambda x, cotangent: (2 * x * cotangent,))

# fmt: off
RIGHT = {
    "zero factor": (lambda d, w: tnp.sqrt(d * w).sum(), 1.0, W, 1.5),
    "zero factor after a pole": (lambda x, w: (w * tnp.sqrt(x)).sum(), W, W, 1.5),
    "zero factor further from a pole": (lambda x, w: (w * tnp.sin(2 * tnp.sqrt(x))).sum(), W, W, np.cos(2) + 2 * np.cos(4)),
    "zero numerator": (lambda d, w: tnp.sqrt(w / d).sum(), 1.0, W, -1.5),
    "zero exponent": (lambda x, n: tnp.sqrt(x**n - 1 + n).sum(), 1.0, W, 1.5),
    "unit base": (lambda n, t: tnp.sqrt(1 - t**n).sum(), 1.0, A([1, 0.75]), -0.75 * np.log(0.75)),
    "zero base": (lambda n, t: tnp.sqrt(t**n).sum(), 1.0, W, np.log(4)),
    "norm with zero weights": (lambda x, w: tnp.sqrt((w[:, None] * x**2).sum(1)).sum(), A([3.0, 4]), W, 4.2),
    "zero in a product of three": (lambda x, w: tnp.sqrt((w[:, None] * x * x).sum(1)).sum(), A([3.0, 4]), W, 4.2),
    "zero in a power": (lambda p, t: tnp.sqrt(p[0] * t ** p[1]).sum(), np.ones(2), W, 1.5 + np.log(4)),
    "zero in a quotient": (lambda p, t: tnp.sqrt(p[0] * (t / p[1]) ** 2).sum(), np.ones(2), W, -2.5),
    "clamped factor": (lambda p, w: tnp.sqrt(p[0] * tnp.maximum(p[1] * w - 2, 0)).sum(), np.ones(2), W, 1.5 * 2**0.5),
    "masked factor": (lambda x, w: tnp.sqrt(x * tnp.where(w > 0, x, 0)).sum(), 1.0, W, 2),
    "row of zeros": (lambda x, m: tnp.sqrt(m @ x).sum(), np.ones(3), M, 2.5),
    "column of zeros": (lambda x, m: (m @ tnp.sqrt(x)).sum(), W, M, 4.5),
    "zeros on the right": (lambda x, m: tnp.sqrt(x @ m.T).sum() + (tnp.sqrt(x - A([1, 0, 0])) @ m.T).sum(), np.ones(3), M, 9),
    "masked, with a zero factor": (lambda d, w: tnp.where(w < 2, tnp.sqrt(d * w), 0).sum(), 1.0, W, 0.5),
    "zero factor in a map": (lambda d, w: tnp.sqrt(tg.vmap(lambda v: d * v)(w).sum() * w).sum(), 0.2, W, 7.5),
    "zero factor in a loop": (lambda d, w: tg.scan(lambda total, v: (total + tnp.sqrt(d * v), None), 0.0, w)[0], 1.0, W, 1.5),
    "masked in a loop": (lambda x, w: (lambda r: tg.fori_loop(0, 2, lambda _, y: y + tnp.where(w > 0, r, 0).sum(), 0.0))(tnp.sqrt(x)), W, W, 1.5),
    "logistic": (lambda x, _: logistic(x), -800.0, W, 0),
    "logistic of an array": (lambda x, w: logistic(x * w).sum(), -800.0, W, 0),
    "logistic with parameters": (lambda p, t: p[0] / (1 + p[1] * tnp.exp(-t[2] / p[2])), A([1, 2, -1e-3]), W, 0),
    "baseline logit": (lambda x, _: 1 / (1 + tnp.exp(x).sum()), A([800.0, 1]), W, 0),
    "tanh by exp": (lambda x, _: 1 - 2 / (tnp.exp(2 * x) + 1), 800.0, W, 0),
    "swish": (lambda x, _: x / (1 + tnp.exp(-x)), -800.0, W, 0),
    "sech": (lambda x, _: tnp.cosh(x) ** -2, 800.0, W, 0),
    "Gompertz": (lambda x, _: tnp.exp(-tnp.exp(x)), 800.0, W, 0),
    "Richards": (lambda x, w: (1 + tnp.exp(x)) ** -w[2], 800.0, W, 0),
    "ordered probit": (lambda s, e: tnp.diff(special.ndtr(e / s))[1], 1.0, EDGES, -BELL),
    "shifted probit": (lambda p, e: special.ndtr((e - p[0]) / p[1]).sum(), A([0.0, 1]), EDGES, -2 * BELL - 1 / np.sqrt(2 * np.pi)),
    "probit with a log scale": (lambda s, e: special.ndtr(e / tnp.exp(s)).sum(), 0.0, EDGES, -BELL),
    "no dose": (lambda s, c: special.expit(s * c).sum(), 1.0, LOGS, SLOPE),
    "no dose, written out": (lambda p, c: logistic(p[0] * (c - p[1])).sum(), A([1.0, 0]), LOGS, -0.25),
    "no dose, falling": (lambda s, c: logistic(-s * c).sum(), 1.0, LOGS, -SLOPE),
    "no dose, in base 10": (lambda s, c: (1 / (1 + 10 ** (-s * c))).sum(), 1.0, LOGS, np.log(10) * 10 / 121),
    "infinite wall": (lambda s, e: tnp.exp(-e[1:] / s).sum(), 1.0, EDGES, 1 / np.e),
    "infinite depth": (lambda s, e: tnp.tanh(s * e).sum(), 1.0, EDGES, np.cosh(1) ** -2),
    "gammainc": (lambda s, e: special.gammainc(2.0, e[1:] / s).sum(), 1.0, EDGES, -1 / np.e),
    "masked softmax": (lambda s, c: special.softmax(c / s)[2], 1.0, LOGS, -SLOPE),
    "softmax after a where": (lambda s, w: special.softmax(tnp.where(w < 2, s * s * w, -np.inf) / s)[1], 1.0, W, SLOPE),
    "tempered logsumexp": (lambda s, c: special.logsumexp(s * c), 1.0, LOGS, np.e / (1 + np.e)),
    "infinite through a log": (lambda s, e: special.ndtr(tnp.log(e[2:] / s)).sum(), 1.0, EDGES, -1 / np.sqrt(2 * np.pi)),
    "Weibull survival": (lambda s, e: tnp.exp(-((e[2:] / s) ** 1.5)).sum(), 1.0, EDGES, 1.5 / np.e),
    "root of a constant zero": (lambda s, c: tnp.sqrt(special.expit(c[:2] / s)).sum(), 1.0, LOGS, 0),
    "entropy": (lambda s, w: special.xlogy(s * w, s * w).sum(), 1.0, W, 5 + 4 * np.log(4)),
    "log of a tiny logistic": (lambda x, _: tnp.log(logistic(x)), -400.0, W, 1),
    "log of a nearly subnormal partial": (lambda x, _: tnp.log(logistic(x)), -370.0, W, 1),
    "whole power": (lambda x, _: 1 / (1 + x**8), 1e100, W, 0),
    "power": (lambda p, _: 1 / (1 + p[0] ** p[1]), A([1e100, 8.1]), W, 0),
    "Hill at no dose": (lambda p, x: (1 / (1 + (p[0] / x[:2]) ** p[1])).sum(), A([1.0, 2]), W, -0.5),
    "Hill with a negative slope": (lambda p, x: (1 / (1 + (x[:2] / p[0]) ** p[1])).sum(), A([1.0, -2]), W, -0.5),
}
# Here the zero is not structural. The derivative is not zero, and need not be found.
RIGHT_OR_LOUD = {
    "square of a root": (lambda x: tnp.sqrt(x) ** 2, 0.0, 1),
    "root of a cube": (lambda x: tnp.cbrt(x**3), 0.0, 1),
    "root of a custom cube": (lambda x: tnp.cbrt(cube(x)), 0.0, 1),
    "custom cube of a root": (lambda x: cube(tnp.cbrt(x)), 0.0, 1),
    "square of a custom root": (lambda x: tnp.where(x < 1, root(x) ** 2, 0), 0.0, 1),
    "custom square of a root": (lambda x: tnp.where(x < 1, square(tnp.sqrt(x)), 0), 0.0, 1),
    "product of roots": (lambda x: tnp.sqrt(x) * tnp.sqrt(x), 0.0, 1),
    "product of masked roots": (lambda x: (lambda r: r * r)(tnp.where(x < 1, tnp.sqrt(x), 0)), 0.0, 1),
    "cancelling terms": (lambda x: tnp.exp(tnp.sqrt(x)) - tnp.sqrt(x), 0.0, 0.5),
    "in the branch taken": (lambda x: tnp.where(x < 1, tnp.sqrt(x) ** 2, 0), 0.0, 1),
    "of the branch taken": (lambda x: tnp.where(x < 1, tnp.sqrt(x), 0) ** 2, 0.0, 1),
    "masked root of a cube": (lambda x: tnp.where(x < 1, tnp.cbrt(tnp.where(x < 1, x, 0) ** 3), 0), 0.0, 1),
    "of an element": (lambda x: tnp.sqrt(x)[0] ** 2, W, 1),
    "an element of": (lambda x: (tnp.sqrt(x) ** 2)[0], W, 1),
    "of a largest": (lambda x: tnp.max(-tnp.sqrt(x)) ** 2, W, 1),
    "of a sum": (lambda x: tnp.sqrt(x).sum() ** 2, np.zeros(2), 4),
    "of a product with a matrix": (lambda x: ((M @ tnp.sqrt(x)) ** 2).sum(), np.zeros(3), 97),
    "with a factor": (lambda x: ((W * tnp.sqrt(x)) ** 2).sum(), 0.0, 17),
    "roots in a map": (lambda x: tnp.where(x < 9, tg.vmap(tnp.sqrt)(x) ** 2, 0).sum(), W, 3),
    "squares in a map": (lambda x: tnp.where(x < 9, tg.vmap(tnp.square)(tnp.sqrt(x)), 0).sum(), W, 3),
    "roots in a scan": (lambda x: tnp.where(x < 9, tg.scan(lambda c, v: (c, tnp.sqrt(v)), 0, x)[1] ** 2, 0).sum(), W, 3),
    "captured by a loop": (lambda x: (lambda r: tg.fori_loop(0, 2, lambda _, y: y + r * r / (1 + y), 0.0))(tnp.sqrt(x)), 0.0, 2),
    "captured by a while loop": (lambda x: (lambda r: tg.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + r * r), (0, 0.0))[1])(tnp.sqrt(x)), 0.0, 2),
    "carried by a loop": (lambda x: tg.fori_loop(0, 1, lambda _, y: tnp.where(y < 1, y * y, 0), tnp.sqrt(x)), 0.0, 1),
    "weights of a mapped mixture": (lambda w: (lambda logs: tg.vmap(lambda v: special.logsumexp(logs + v))(W).sum())(tnp.log(w)), A([0.0, 1]), 6),
    "square in a call": (lambda x: tnp.where(x < 9, tg.checkpoint(tnp.square)(tnp.sqrt(x)), 0), 0.0, 1),
    "root in a call": (lambda x: tnp.where(x < 9, tg.checkpoint(tnp.sqrt)(x) ** 2, 0), 0.0, 1),
    "root in a branch": (lambda x: tg.cond(x < 9, tnp.sqrt, tnp.sin, x) ** 2, 0.0, 1),
    "exp of log": (lambda x: tnp.exp(tnp.log(x)), 0.0, 1),
    "logsumexp of logs": (lambda x: special.logsumexp(tnp.log(x)), A([0.0, 1]), 2),
    "reciprocal twice": (lambda x: 1 / (1 + 1 / x), 0.0, 1),
    "inverse power twice": (lambda x: (x**-1) ** -1, 0.0, 1),
    "harmonic mean": (lambda x: 1 / (1 / x + x**3).sum(), W, 1),
    "logistic of a log": (lambda x: logistic(tnp.log(x)), 0.0, 1),
    "Hill in the dose": (lambda x: 1 / (1 + (2 / x) ** (1 + 0 * x)), 0.0, 0.5),
    "slow power of an overflow": (lambda x: (1 + tnp.exp(x)) ** -0.001, 800.0, -0.001 * np.exp(-0.8)),
    "logistic of a looped log": (lambda x: logistic(tg.fori_loop(0, 1, lambda _, y: tnp.log(y), x)), 0.0, 1),
    "logistic of a mapped log": (lambda x: logistic(tg.vmap(tnp.log)(x))[0], W, 1),
    "log of a logistic that is zero": (lambda x: tnp.log(logistic(x)), -800.0, 1),
    "softplus": (lambda x: tnp.log(1 + tnp.exp(x)), 800.0, 1),
    "masked softplus": (lambda x: tnp.where(x > 0, tnp.log1p(tnp.exp(x)), 0), 800.0, 1),
    "softplus and logistic": (lambda x: (lambda e: 1 / (1 + e) + tnp.log(1 + e))(tnp.exp(x)), 800.0, 1),
    "naive logsumexp": (lambda x: tnp.log(tnp.exp(x).sum()), A([800.0, 0]), 1),
}
# fmt: on


@pytest.mark.parametrize("name", RIGHT)
def test_a_structural_zero_cancels_an_infinity(name):
    function, x, constant, expected = RIGHT[name]
    np.testing.assert_allclose(derivatives(function, x, constant), expected, 1e-14)


@pytest.mark.parametrize("name", RIGHT_OR_LOUD)
def test_no_other_zero_does(name):
    function, x, expected = RIGHT_OR_LOUD[name]
    found = derivatives(lambda x, _: function(x), x, W)
    assert np.all(~np.isfinite(found) | np.isclose(found, expected)), found


@pytest.mark.parametrize("outer", [tg.grad, tg.jacfwd])
@pytest.mark.parametrize("inner", [tg.grad, tg.jacfwd])
def test_second_derivatives(outer, inner):
    def second(d, w):
        root = outer(inner(lambda d: tnp.sqrt(d * w).sum()))(d)
        in_the_factor = outer(lambda c: inner(lambda x: tnp.log(1 + c * x))(3.0))(w[0])
        return root, in_the_factor, outer(inner(logistic))(-800 * d)

    for run in (lambda f: f, tg.jit):
        assert run(second)(1.0, W) == (-0.75, 1, 0)


def test_a_tiny_quotient_in_float32():
    found = derivatives(lambda x, _: tnp.log(logistic(x)), np.float32(-55), W)
    np.testing.assert_allclose(found, 1, 1e-6)


@pytest.mark.parametrize("square", [lambda d: d**2, lambda d: d * d])
def test_forward_mode_through_a_distance_matrix(square):
    def total(s, points):
        return tnp.sqrt(square((points / s)[:, None] - points / s).sum(-1)).sum()

    for run in (lambda f: f, tg.jit):
        assert run(tg.jacfwd(total))(1.0, A([[0.0, 0], [3, 4]])) == pytest.approx(-10)


def test_a_later_write_to_a_constant_changes_no_derivative():
    def function(x):
        w, m = np.ones(3), np.ones((3, 3))
        y = (w * x) ** 3 + (m @ x) ** 3
        w[:], m[:] = 0, 0
        return tnp.cbrt(y).sum()

    assert np.isnan(along_ones(function)(np.zeros(3)))


# fmt: off
FORMS = [
    "m.sqrt({})", "m.sqrt({})", "m.log({})", "m.exp({})", "m.sin({})", "({}) ** 2", "({}) ** 3",
    "({}) ** 1.5", "({}) ** -1", "1 / (1 + {})", "1 + {}", "zero * ({})", "pick({}, m.log(-1 - x))",
    "({}) * ({})", "({}) + ({})", "({}) / ({})", "total({})",
]
# fmt: on


def random_formula(rng, depth):
    if depth == 0 or rng.random() < 0.1:
        return "x"
    return rng.choice(FORMS).format(*(random_formula(rng, depth - 1) for _ in range(2)))


def slope_from_the_right(formula):
    """The value just right of 0 and the derivative there, or None unless both settle."""
    names = {"m": mp, "zero": 0, "pick": lambda a, b: a, "total": lambda a: 2 * a}
    exact = eval(f"lambda x: {formula}", names)
    with mp.workdps(400), suppress(ZeroDivisionError, OverflowError, MemoryError):
        steps = mp.mpf("1e-60"), mp.mpf("1e-120")
        slopes = [(exact(2 * h) - exact(h)) / h for h in steps]
        if not any(map(mp.im, slopes)) and not mp.im(value := exact(steps[1])):
            settles = abs(slopes[0] - slopes[1]) < 1e-3
            return float(value.real), float(slopes[1].real) if settles else np.nan
    return None


@pytest.mark.parametrize("seed", range(6))
def test_random_formulas_at_a_pole_give_no_wrong_number(seed):
    rng, checked = np.random.default_rng(seed), 0
    names = {
        "m": tnp,
        "zero": np.float64(0),
        "pick": lambda a, b: tnp.where(tnp.ones_like(a) > 0, a, b),
        "total": lambda a: tnp.stack([a, a]).sum(0),
    }
    while checked < 20:
        formula = random_formula(rng, 4)
        function = eval(f"lambda x: ({formula}).sum()", names)
        x = np.zeros(1) if seed % 2 else np.float64(0)
        if formula.count("exp") > 1 or not np.isfinite(value := function(x)):
            continue
        if (limits := slope_from_the_right(formula)) and abs(limits[0] - value) < 1e-9:
            found = A([mode(function)(x) for mode in MODES])
            assert np.all(~np.isfinite(found) | np.isclose(found, limits[1], atol=1e-3)), formula
            checked += 1

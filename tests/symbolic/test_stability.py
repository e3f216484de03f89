"""Each rewrite loses less than the formula as written, and has the same value elsewhere."""

import mpmath
import numpy as np
import pytest

import tangens as tg
from tangens.symbolic import stabilize, var, vector

x, y = var("x"), var("y")

CASES = [
    (lambda m, x, y: m.log(1 + x), 1e-12),
    (lambda m, x, y: m.log10(1 - x * y), 1e-12),
    (lambda m, x, y: m.exp(x) - 1, 1e-12),
    (lambda m, x, y: (y * m.exp(3 * x) - y) / x, 1e-12),
    (lambda m, x, y: 2**x - 1, 1e-12),
    (lambda m, x, y: m.exp(x) - m.exp(-x), 1e-12),
    (lambda m, x, y: m.log(m.exp(x) + m.exp(y)), 1000),
    (lambda m, x, y: m.log(2 * m.exp(x) + m.exp(y) + 3), 1000),
    (lambda m, x, y: m.log(1 + m.exp(x)), -50),
    (lambda m, x, y: m.log(1 - m.exp(-x * x)), 1e-7),
    (lambda m, x, y: m.log(m.exp(x) - 1), 1000),
    (lambda m, x, y: m.log(x + 1) - m.log(x), 1e12),
    (lambda m, x, y: m.log(x + m.sqrt(x**2 + 1)), -1e7),
    (lambda m, x, y: m.log(m.cosh(x)), 1e-6),
    (lambda m, x, y: m.log(m.cos(x)), 1e-6),
    (lambda m, x, y: m.sqrt(x + 1) - m.sqrt(x), 1e14),
    (lambda m, x, y: m.sqrt(1 + x) - 1, 1e-12),
    (lambda m, x, y: m.sqrt(x**2 + 1) - x, 1e7),
    (lambda m, x, y: (-x + m.sqrt(x**2 + 4 * y**2)) / 2, 1e7),
    (lambda m, x, y: 1 - m.cos(x), 1e-7),
    (lambda m, x, y: (1 - m.cos(x)) / x**2, 1e-7),
    (lambda m, x, y: 1 + m.cos(x), 3.1415926),
    (lambda m, x, y: 1 - m.cos(x) ** 2, 1e-7),
    (lambda m, x, y: m.cosh(x) - 1, 1e-7),
    (lambda m, x, y: 1 - m.tanh(x), 17),
    (lambda m, x, y: 1 - m.tanh(x) ** 2, 17),
    (lambda m, x, y: 1 - getattr(m, "erf", tg.special.erf)(x), 5),
    (lambda m, x, y: m.sqrt(x**2 + y**2), 1e200),
    (lambda m, x, y: x / m.sqrt(x**2 + 4 * y**2 + 1), 1e200),
    (lambda m, x, y: x**2 - y**2, 0.7 + 1e-11),
    (lambda m, x, y: (1 + x) ** y - 1, 1e-12),
    (lambda m, x, y: m.exp(x) / (1 + m.exp(x)), 1000),
    (lambda m, x, y: m.exp(x + y) / m.exp(x), 1000),
]


@pytest.mark.parametrize(("formula", "hard"), CASES)
def test_the_error_shrinks(formula, hard):
    written = formula(np, x, y)
    stable = stabilize(written)

    def error(expression, point):
        with mpmath.workdps(60):
            exact = formula(mpmath, mpmath.mpf(point), mpmath.mpf(0.7))
        return 0 if exact.imag or not exact else abs(float(expression(x=point, y=0.7)) / exact - 1)

    assert error(stable, hard) < 2e-15 and not error(written, hard) < 1e-13
    for point in (-2.5, -0.3, 0.4, 1.3, 7.0):
        assert error(stable, point) < 1e-14


def test_arrays_are_rewritten_and_other_formulas_left():
    v = vector("v", 3)
    assert stabilize(np.log(v + np.ones(3))) is np.log1p(v)
    for formula in (np.log(2 + x), np.exp(x) - 2, np.sqrt(x + y) - np.sqrt(x * y)):
        assert stabilize(formula) is formula

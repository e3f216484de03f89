"""A user's primitive, declared in one place, gets every transformation and the compiler."""

from decimal import Decimal

import mpmath
import numpy as np
import pytest
from support import RUNNERS, assert_same

import tangens as tg
import tangens.numpy as tnp
from tangens.symbolic import Dual, to_sympy, var

sinh = tg.elementwise(
    "sinh",
    np.sinh,
    [lambda x, y: tnp.sqrt(1 + y * y)],
    expand=lambda x: (tnp.exp(x) - tnp.exp(-x)) / 2,
)
WEIGHTS = np.linspace(0, 1, 20)


class Weighted(tg.Primitive):
    def expand(self, x, power):
        return tnp.sum(WEIGHTS * x**power)


class WithRule(Weighted):
    def jvp(self, tangents, result, x, power):
        return tnp.sum(power * WEIGHTS * x ** (power - 1) * tangents[0])


@pytest.mark.parametrize("run", RUNNERS)
def test_elementwise(run):
    assert_same(run(sinh)(np.arange(20) - 9), np.sinh(np.arange(20) - 9))
    assert_same(run(tg.grad(tg.grad(sinh)))(0.7), np.sinh(0.7))


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("kind", [Weighted, WithRule])
def test_general(run, kind):
    primitive, x = kind("weighted"), np.linspace(1, 2, 20)

    def function(x):
        return tg.bind(primitive, x, power=3)

    assert_same(run(function)(x), WEIGHTS @ x**3)
    assert_same(run(tg.hessian(function))(x), np.diag(6 * WEIGHTS * x))
    assert_same(tg.vmap(function)(np.stack([x, 2 * x])), WEIGHTS @ x**3 * np.array([1, 8]))
    tg.check_grads(function, (x,))


def test_an_expansion_of_the_wrong_type_is_refused():
    broken = tg.elementwise("broken", np.abs, [None], expand=lambda x: x > 0)
    with pytest.raises(TypeError, match=r"expansion of broken gives bool\[\]"):
        tg.jit(broken)(1.0)


def test_a_traced_python_number_stays_weak():
    mean = tg.elementwise(
        "mean", lambda x, y: (x + y) / 2, [lambda *_: 0.5] * 2, expand=lambda x, y: (x + y) / 2
    )
    assert_same(tg.jit(mean)(2.0, np.float32(1)), np.float32(1.5))


def _complex_cube(z):
    a, b = z.real, z.imag
    return a * (a * a - 3 * b * b) + 1j * b * (3 * a * a - b * b)


# Its expansion is rough, and wrong for complex numbers, so that the tests see which rule ran.
cube = tg.elementwise(
    "cube",
    lambda x: x**3,
    [lambda x, result: 3 * x * x],
    expand=lambda x: x * abs(x) ** 2 * (1 + 1e-15),
    expand_complex=_complex_cube,
    meaning=lambda m, x: m.exp(3 * m.log(x)),
)


class Cube(tg.Primitive):
    def expand(self, x):
        return x * abs(x) ** 2

    def expand_complex(self, z):
        return _complex_cube(z)


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("function", [cube, Cube("cube")])
def test_a_complex_rule(run, function):
    assert_same(run(lambda x: function(x))(np.float64(2)), 8.0)
    assert_same(run(lambda z: function(z))(np.complex128(1 + 2j)), (1 + 2j) ** 3)
    assert_same(run(tg.grad(lambda z: function(z).real))(np.complex128(1 + 2j)), 3 * (1 + 2j) ** 2)


def test_a_meaning():
    formula = cube(var("x"))
    with mpmath.workdps(40):
        assert abs(formula(x=mpmath.mpf(2)) - 8) < 1e-38
    assert formula(x=Decimal(2)) == 8
    assert formula(x=Dual(2.0, 1.0)).slope == pytest.approx(12)
    assert str(to_sympy(formula)) == "x**3"
    only_mpmath = tg.elementwise("w", abs, [None], expand=abs, meaning=lambda m, x: m.lambertw(x))
    with pytest.raises(TypeError, match="w has no counterpart in SymPy"):
        to_sympy(only_mpmath(var("x")))

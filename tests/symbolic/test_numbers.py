"""One expression over many types of numbers, and the laws of each."""

import cmath
import decimal
import math
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import tangens as tg
import tangens.numpy as tnp
from tangens.symbolic import (
    D2,
    Dual,
    Field,
    Group,
    Quaternion,
    Ring,
    diff,
    matrix,
    var,
)

x, y = var("x"), var("y")
p, q = var("p", Quaternion), var("q", Quaternion)


@dataclass(frozen=True)
class Mod7(Field):
    n: int

    def __add__(self, other):
        return Mod7((self.n + other.n) % 7)

    def __neg__(self):
        return Mod7(-self.n % 7)

    def __mul__(self, other):
        return Mod7(self.n * other.n % 7)

    def one(self):
        return Mod7(1)

    def inverse(self):
        return Mod7(pow(self.n, -1, 7))


fractions = st.builds(Fraction, st.integers(-9, 9), st.integers(1, 4))
TYPES = {
    "dual": st.builds(Dual, fractions, fractions),
    "quaternion": st.builds(Quaternion, fractions, fractions, fractions, fractions),
    "own": st.builds(Mod7, st.integers(0, 6)),
}
quickly = settings(max_examples=25, deadline=None, derandomize=True, database=None)


@pytest.mark.parametrize("kind", TYPES)
@quickly
@given(data=st.data())
def test_laws(kind, data):
    a, b, c = (data.draw(TYPES[kind]) for _ in range(3))
    one, zero = a.one(), a - a
    assert isinstance(a, Group) and isinstance(a, Ring) and isinstance(a, Field)
    assert (a + b) + c == a + (b + c) and a + b == b + a and a + zero == a
    assert (a * b) * c == a * (b * c) and a * one == a == one * a
    assert a * (b + c) == a * b + a * c and (a + b) * c == a * c + b * c
    assert (a - b) + b == a and a**3 == a * a * a and a**0 == one
    assert kind == "quaternion" or a * b == b * a
    if getattr(b, "value", b != zero):
        assert b * b.inverse() == one and (a / b) * b == a and b**-2 * b * b == one
        u, v = var("u", type(a)), var("v", type(a))
        formula = (u + v) ** 2 / v - v * u * v + u - u
        assert formula(u=a, v=b) == (a + b) * (a + b) / b - b * a * b


@pytest.mark.parametrize("kind", [np.float32, np.float64, Fraction, Decimal, mpmath.mpf, complex])
@quickly
@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([-4, -1, 1, 2]))
def test_the_laws_hold_in_the_standard_types_where_nothing_rounds(kind, a, b, c):
    z = var("z")
    for formula in [(x + y) * (x - y) / z, x**2 / z - y**2 / z]:
        value = formula(x=kind(a), y=kind(b), z=kind(c))
        assert isinstance(value, kind) and value == (a * a - b * b) / c


def test_exact_values():
    assert repr((x**2 / 3)(x=Fraction(1, 2))) == "Fraction(1, 12)"
    assert (tnp.hypot(x, y) + tnp.floor(x) + tnp.sqrt(y))(x=Fraction(3, 4), y=1) == Fraction(9, 4)
    assert (x / 3)(x=[Fraction(1), 2]).tolist() == [Fraction(1, 3), Fraction(2, 3)]
    assert (x / 49)(x=49) == 1.0 and isinstance((x * y)(x=Fraction(1, 3), y=0.5), float)
    with pytest.raises(ValueError, match="no known fraction"):
        tnp.sin(x)(x=Fraction(1, 2))
    with pytest.raises(ZeroDivisionError, match=r"test_numbers\.py"):
        (1 / x)(x=Fraction(0))


def test_decimals_follow_their_context():
    with decimal.localcontext(prec=60):
        assert diff(2**x, x)(x=Decimal(1)) == Decimal(4).ln()
        assert tnp.sqrt(x / 2)(x=Decimal(4)) == Decimal(2).sqrt()
    with pytest.raises(decimal.InvalidOperation):
        tnp.sqrt(x)(x=Decimal(-1))


def test_values_given_in_steps_keep_their_type():
    with mpmath.workdps(50):
        third = mpmath.mpf(1) / 3
        assert abs((x * tnp.sin(y))(y=third)(x=2) - 2 * mpmath.sin(third)) < 1e-49
    assert (x * y)(y=Dual(2, 1))(x=3) == Dual(6, 3)
    assert (x * y + 1)(y=Mod7(3))(x=Mod7(4)) == Mod7(6)


def test_duals_carry_derivatives():
    found = (y * tnp.sin(x))(x=Dual(1.0, 1.0), y=2)
    assert (found.value, found.slope) == pytest.approx((2 * math.sin(1), 2 * math.cos(1)))
    assert (1 / x)(x=Dual(Fraction(2), 1)) == Dual(Fraction(1, 2), Fraction(-1, 4))
    assert (x**3)(x=Dual(Dual(2, 1), Dual(1, 0))) == Dual(Dual(8, 12), Dual(12, 12))
    assert np.exp(Dual(0, 3)) == Dual(1, 3) and np.float64(2) * Dual(1, 1) == Dual(2, 2)
    assert tnp.sqrt(x)(x=Dual(-4 + 0j, 1)).slope == pytest.approx(0.5 / cmath.sqrt(-4))


def as_matrix(value):
    a, b, c, d = map(float, value.parts)
    return np.array([[a + b * 1j, c + d * 1j], [-c + d * 1j, a - b * 1j]])


def test_quaternions_do_not_commute():
    i, j = Quaternion(0, 1, 0, 0), Quaternion(0, 0, 1, 0)
    assert p * q != q * p and x * q is q * x and p * q / q is p
    assert (p * q - q * p)(p=i, q=j) == Quaternion(0, 0, 0, 2)
    assert (x**2 + x * y)(x=i, y=2) == Quaternion(-1, 2, 0, 0)
    assert (x**2 + 1)(x=p * q) is (p * q) ** 2 + 1
    assert tnp.sqrt(q)(q=-4) == 2 * i
    assert abs(Quaternion(1, 2, 2, 4)) == 5
    assert Quaternion(1e200, 0.0, 0.0, 0.0).inverse().w == 1e-200
    for values in [{"x": i, "y": j}, {"x": p, "y": q}]:
        with pytest.raises(TypeError, match="taken to commute"):
            (x * y)(**values)
    with pytest.raises(ValueError, match="reverse mode"):
        diff(tnp.exp(x * p + q), x, mode="reverse")


def test_quaternions_can_be_equal_but_have_no_order():
    sinc = tnp.where(q == 0, 1, tnp.sin(q) / q)
    assert sinc(q=Quaternion(0.0)) == 1
    assert sinc(q=Quaternion(0.0, 1.0)).w == pytest.approx(math.sinh(1))
    for formula in (tnp.maximum(x, 0), x > 0, tnp.floor(x)):
        with pytest.raises(TypeError, match="cannot be computed over quaternions"):
            formula(x=Quaternion(0.5, 1.0))
    with pytest.raises(TypeError, match="x was taken to commute"):
        (1j * x)(x=Quaternion(0, 0, 1, 0))


@pytest.mark.parametrize(
    ("function", "of_matrix"),
    [
        (tnp.exp, scipy.linalg.expm),
        (tnp.sin, scipy.linalg.sinm),
        (tnp.sqrt, scipy.linalg.sqrtm),
        (lambda u: u**-3, lambda m: np.linalg.matrix_power(m, -3)),
        (lambda u: 2**u * u, lambda m: scipy.linalg.expm(m * math.log(2)) @ m),
    ],
)
@pytest.mark.parametrize("point", [Quaternion(1, 0.5, -0.3, 0.2), Quaternion(1.5)])
def test_quaternion_functions_and_their_directional_derivatives(function, of_matrix, point):
    h = Quaternion(0.3, -1, 2, 0.5)
    m, step = as_matrix(point), 1e-6 * as_matrix(h)
    slope = (of_matrix(m + step) - of_matrix(m - step)) / 2e-6
    np.testing.assert_allclose(as_matrix(function(q)(q=point)), of_matrix(m), atol=1e-12)
    for found in [
        diff(function(q), q)(q=point, dq=h),
        diff(function(q), q, direction=h)(q=point),
        function(q)(q=Dual(point, h)).slope,
    ]:
        np.testing.assert_allclose(as_matrix(found), slope, atol=1e-7)


def test_a_users_field():
    assert diff(x**3 / 2 - 1 / x, x)(x=Mod7(2)) == Mod7((3 * 4 * 4 + 2) % 7)
    a = matrix("a", D2, D2)
    values = [[Mod7(0), Mod7(2)], [Mod7(3), Mod7(4)]]
    assert np.linalg.det(a)(a=values) == Mod7(-6 % 7)
    assert (np.linalg.inv(a) @ a)(a=values).tolist() == [[Mod7(1), Mod7(0)], [Mod7(0), Mod7(1)]]
    with pytest.raises(TypeError, match="sin cannot be computed over Mod7"):
        tnp.sin(x)(x=Mod7(1))


def test_special_functions_refuse_complex_floats():
    with pytest.raises(TypeError, match="mpmath"):
        tg.special.erf(x)(x=1j)
    assert tg.special.erf(x)(x=mpmath.mpc(1j)) == mpmath.erf(1j)

"""A program for type checkers. They must reject exactly the lines that are marked."""

from fractions import Fraction
from typing import TypeVar, assert_type

import numpy as np

import tangens.numpy as tnp
from tangens.symbolic import (
    D2,
    D3,
    Dim,
    Matrix,
    Scalar,
    Vector,
    curl,
    d,
    diff,
    div,
    grad,
    hessian,
    jacobian,
    laplacian,
    matrix,
    stabilize,
    stack,
    var,
    vector,
)


class Assets(Dim):
    size = 3


N = TypeVar("N", bound=Dim)

x, y, z = var("x"), var("y"), var("z")
v, w, held = vector("v", D3), vector("w", D2), vector("held", Assets)
a, f = matrix("a", D2, D3), matrix("f", D3, D3)


def normalized(u: Vector[N]) -> Vector[N]:
    return u / (u @ u) ** 0.5


def good() -> None:
    assert_type(2 * (x + 3) / y - x**2 + Fraction(1, 2), Scalar)
    assert_type(a @ v, Vector[D2])
    assert_type(w @ a, Vector[D3])
    assert_type(a @ f, Matrix[D2, D3])
    assert_type(a.T, Matrix[D3, D2])
    assert_type(v @ v + v[0] + a[0, 1] + f.trace(), Scalar)
    assert_type(x * v + v * 2 - 3 * v / x, Vector[D3])
    assert_type(normalized(held), Vector[Assets])
    assert_type(var("u", shape=(D2,)), Vector[D2])
    assert_type(stack(x, y) + w, Vector[D2])
    assert_type(d(x * y) / d(x), Scalar)
    assert_type(d(x * v) / d(x), Vector[D3])
    assert_type(d(v @ v) / d(v), Vector[D3])
    assert_type(d(a @ v) / d(v), Matrix[D2, D3])
    assert_type(d(w @ a @ v) / d(a), Matrix[D2, D3])
    assert_type(diff(x * y, x, 2, y), Scalar)
    assert_type(diff(a @ v, v), Matrix[D2, D3])
    assert_type((a @ v).diff(v), Matrix[D2, D3])
    assert_type(grad(held @ held, held), Vector[Assets])
    assert_type(grad(x * y, x, y, z), Vector[D3])
    assert_type(jacobian(a @ v, v), Matrix[D2, D3])
    assert_type(hessian(v @ v, v), Matrix[D3, D3])
    assert_type(curl(f @ v, v), Vector[D3])
    assert_type(div(f @ v, v) + laplacian(v @ v, v), Scalar)
    assert_type(stabilize(v), Vector[D3])
    assert_type(tnp.sin(v), Vector[D3])
    assert_type(tnp.exp(x), Scalar)
    np.sin(v)
    (x * y)(x=1.0, y=2.0)


bad = [
    lambda: v + w,  # rejected
    lambda: v + a @ v,  # rejected
    lambda: v + 1,  # rejected
    lambda: 1 - v,  # rejected
    lambda: v + x,  # rejected
    lambda: x + v,  # rejected
    lambda: v * w,  # rejected
    lambda: a + a.T,  # rejected
    lambda: a + v,  # rejected
    lambda: a * v,  # rejected
    lambda: a @ w,  # rejected
    lambda: a @ a,  # rejected
    lambda: v @ w,  # rejected
    lambda: x @ v,  # rejected
    lambda: v + held,  # rejected
    lambda: a @ held,  # rejected
    lambda: normalized(v) + w,  # rejected
    lambda: tnp.sin(v) + w,  # rejected
    lambda: d(v @ v) / d(v) + w,  # rejected
    lambda: d(a @ v) / d(v) @ w,  # rejected
    lambda: grad(v, v),  # rejected
    lambda: curl(w, w),  # rejected
    lambda: div(a @ v, v),  # rejected
]

"""Vectors and matrices: their shapes, values and derivatives."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg

import tangens as tg
import tangens.numpy as tnp
from tangens.symbolic import (
    D2,
    D3,
    Dim,
    Matrix,
    Scalar,
    ShapeError,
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
    stack,
    to_function,
    var,
    vector,
)


class Assets(Dim):
    size = 3


class Days(Dim, size=70): ...


x, y, z = var("x"), var("y"), var("z")
v, w, held = vector("v", D3), vector("w", D2), vector("held", Assets)
a, f = matrix("a", D2, D3), matrix("f", D3, D3)


@pytest.mark.parametrize(
    "action",
    [
        lambda: v + w,
        lambda: v + 1,
        lambda: x - v,
        lambda: np.add(v, x),
        lambda: v * w,
        lambda: v / a,
        lambda: a + v,
        lambda: v + a @ v,
        lambda: v @ a,
        lambda: x @ v,
        lambda: v + held,
        lambda: a @ held,
        lambda: tnp.sin(held) * v,
        lambda: grad(held @ held, held) + v,
        lambda: tnp.maximum(a, v),
        lambda: v + np.ones(2),
        lambda: np.trace(a),
        lambda: stack(v, w),
        lambda: v(v=w),
        lambda: v(v=np.ones(4)),
        lambda: grad(v, v),
        lambda: div(a @ v, v),
        lambda: curl([x, y], x, y),
        lambda: vector("u", 0),
    ],
)
def test_a_mismatch_raises_at_once(action):
    with pytest.raises(ShapeError, match=r"test_shapes\.py"):
        action()


def test_dimensions_follow_the_operations():
    returns = matrix("returns", Days, Assets)
    assert (returns @ held).dimensions == (Days,) and returns.T.dimensions == (Assets, Days)
    assert jacobian(tnp.exp(returns @ held), held).dimensions == (Days, Assets)
    assert (held + np.ones(3)).dimensions == (Assets,) and sum([v, v]) is 2 * v
    assert isinstance(a @ v, Vector) and isinstance(v @ v, Scalar) and not isinstance(v, Matrix)


def test_matrix_calculus_stays_in_matrices():
    big = matrix("big", 200, 200)
    for m in (f, big):
        assert d(np.trace(m.T @ m)) / d(m) is 2 * m
    assert grad(w @ a @ v, a) is np.outer(w, v)
    assert grad(v @ f @ v, v) is f @ v + f.T @ v
    assert hessian(v @ f @ v, v) is f + f.T
    assert grad(np.linalg.norm(v) ** 2, v) is 2 * v
    assert all(jacobian(a @ v, v, mode=mode) is a for mode in ("forward", "reverse"))
    assert jacobian(big @ vector("u", 200), vector("u", 200)) is big


def test_vector_calculus():
    assert grad(x**2 * y, x, y) is grad(x**2 * y, [x, y]) is stack(2 * x * y, x**2)
    assert jacobian([x * y, x + z], x, y, z) is stack([[y, x, 0], [1, 0, 1]])
    assert hessian(x**2 * y, x, y) is stack([[2 * y, 2 * x], [2 * x, 0]])
    assert div([x * y, y * z, z * x], x, y, z) is x + y + z
    assert curl([x * y, y * z, z * x], x, y, z) is stack(-y, -z, -x)
    assert laplacian(x**3 * y**2, x, y) is 6 * x * y**2 + 2 * x**3
    field = stack(v[1] * tnp.sin(v[2]), v[0] ** 2, v @ v)
    assert div(curl(field, v), v) == 0 and curl(grad(field[0], v), v) is stack(0, 0, 0)
    assert laplacian(1 / np.linalg.norm(v), v)(v=[Fraction(1), 2, 2]) == 0


FUNCTIONS = [
    lambda m, u, s: tnp.tanh(m @ u) * s,
    lambda m, u, s: u @ m @ tnp.sin(u) / s,
    lambda m, u, s: tnp.linalg.solve(m, u * s),
    lambda m, u, s: tnp.log(tnp.linalg.det(m * s)) + tnp.trace(tnp.linalg.inv(m)),
    lambda m, u, s: u[0] * m[1] + tnp.cumsum(u)[::-1] * s,
    lambda m, u, s: tg.special.logsumexp(m.T @ u) + tnp.max(u) * tnp.prod(u),
    lambda m, u, s: tnp.where(u > 0, tnp.sqrt(u), s) @ m,
    lambda m, u, s: tnp.concatenate([u[1:], tnp.sum(tnp.outer(u, u) * m, axis=1)]) ** 2,
    lambda m, u, s: tnp.linalg.norm(tnp.linalg.cholesky(m @ m.T) @ u),
]


@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_derivatives_in_arrays_against_finite_differences(function, size):
    rng = np.random.default_rng(0)
    values = {
        "m": 3 * np.eye(size) + rng.normal(size=(size, size)) / 4,
        "u": rng.normal(size=size),
        "s": 0.7,
    }
    variables = matrix("m", size, size), vector("u", size), var("s")
    formula = function(*variables)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(formula(**values), function(**values))
        for variable in variables:
            name, step = variable.name, rng.normal(size=variable.shape)
            ahead, behind = (
                function(**values | {name: values[name] + h * step}) for h in (1e-6, -1e-6)
            )
            for mode in ("forward", "reverse"):
                slopes = diff(formula, variable, mode=mode)(**values)
                assert slopes.shape == formula.shape + variable.shape
                found = np.tensordot(slopes, step, step.ndim)
                np.testing.assert_allclose(found, (ahead - behind) / 2e-6, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("size", [3, 12])
def test_a_pole_stays_on_the_diagonal_of_a_jacobian(size):
    u, point = vector("u", size), np.arange(size) ** 2.0
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(jacobian(tnp.sqrt(u), u)(u=point), np.diag(0.5 / np.sqrt(point)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_nan_stays_on_the_diagonal_through_a_sum(mode):
    u, point = vector("u", 12), np.arange(12) - 1.0
    with np.errstate(all="ignore"):
        root = np.sqrt(point)
        expected = np.diag((1 + 0.5 / root) * 0.5 / np.sqrt(root + point))
    found = jacobian(tnp.sqrt(tnp.sqrt(u) + u), u, mode=mode)(u=point)
    np.testing.assert_allclose(found, expected)


def test_points_go_along_leading_axes():
    rng = np.random.default_rng(1)
    ms, vs = rng.normal(size=(2, 3)), rng.normal(size=(4, 5, 3))
    found = (x * tnp.sin(a @ v))(a=ms, v=vs, x=np.arange(5))
    np.testing.assert_allclose(found, np.arange(5)[:, None] * np.sin(vs @ ms.T))
    assert (a @ v)(a=ms)(v=vs[0, 0]) == pytest.approx(ms @ vs[0, 0])
    np.testing.assert_allclose(tg.jit(tg.jacobian(to_function((a @ v)(a=ms))))(vs[0, 0]), ms)


def test_linear_algebra_is_exact_over_fractions():
    hilbert = [[Fraction(1, i + j + 1) for j in range(3)] for i in range(3)]
    assert np.linalg.det(f)(f=hilbert) == Fraction(1, 2160)
    assert np.linalg.solve(f, v)(f=hilbert, v=[1, 0, 0]).tolist() == [9, -36, 30]
    assert grad(np.linalg.det(f), f)(f=hilbert)[0, 0] == Fraction(9, 2160)


def test_a_constant_array_is_copied():
    data = np.arange(70.0)
    formula = data @ vector("u", Days)
    data[:] = 0
    assert formula(u=np.ones(70)) == 69 * 35


def test_scipys_functions_and_a_users_primitive_take_expressions():
    class Length(tg.Primitive):
        def expand(self, x):
            return tnp.sqrt(tnp.sum(x * x))

    def uses(linalg, length, m, v):
        solved = linalg.solve_triangular(m, v, lower=True) + linalg.cho_solve((m, True), v)
        return linalg.expm(m) @ solved * length(v)

    formula = uses(tnp.linalg, Length("length"), matrix("m", D2, D2), vector("v", D2))
    m, v = np.array([[2.0, 0.0], [0.5, 1.0]]), np.array([3.0, 4.0])
    np.testing.assert_allclose(formula(m=m, v=v), uses(scipy.linalg, np.linalg.norm, m, v))


def test_a_roll_only_moves_entries():
    v = vector("v", D3)
    assert np.roll(v, 1)[0] is v[2]
    assert np.roll(v, 1)(v=[Fraction(1, 3), 1, 2]).tolist() == [2, Fraction(1, 3), 1]

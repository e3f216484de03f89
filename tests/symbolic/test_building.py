"""Building, simplifying, taking apart and binding expressions."""

import copy
import gc
import math
import pickle
import subprocess
import sys
import weakref
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import tangens as tg
import tangens.numpy as tnp
from tangens.symbolic import (
    D3,
    Call,
    Const,
    Power,
    Product,
    Quaternion,
    ShapeError,
    Sum,
    Var,
    d,
    diff,
    from_function,
    grad,
    latex,
    pi,
    prefix,
    stack,
    to_function,
    var,
    vector,
)

x, y, t = var("x"), var("y"), var("t")
z = y * (tnp.sin(x * y) - x)

TEXTS = {
    "2*x + 6": 2 * (x + 3),
    "0": x * 0,
    "1": x**0,
    "x": (x + y) - y,
    "-y": x - (y + x),
    "3*x": x + 2 * x,
    "x**3": x * x**2,
    "x/y": x**2 / (x * y),
    "x**(t + y)": x**t * x**y,
    "8*x**3*y**3": (2 * x * y) ** 3,
    "sqrt(x**2)": tnp.sqrt(x**2),
    "sqrt(x*y)": (x * y) ** 0.5,
    "(x**2)**t": (x**2) ** t,
    "x + 1": (x + 1e16) + 1 - 1e16,
    "x/2": x / 3 + x / 6,
    "0.1*x": 0.1 * x,
    "2*x/3": x * Const(Fraction(8, 27)) ** Fraction(1, 3),
    "sqrt(2)*x": x * tnp.sqrt(Const(2)),
    "-x": 1j * x * 1j,
    "1 - x**2": -x * x + 1,
    "(-x)**t": (-x) ** t,
    "pi*x/180": np.deg2rad(x),
    "x + 2": x + tnp.cos(x - x) + abs(Const(-1)),
}


@pytest.mark.parametrize("text", TEXTS)
def test_simplification(text):
    assert str(TEXTS[text]) == text


def test_equal_expressions_are_one_object():
    assert x * 1 is x and x + 0 is x and var("x") is x
    assert x * y + t is t + y * x
    assert len({x * y, y * x, x + y, x**-1, x**-2}) == 4
    assert x * 0 == 0 and hash(x * 0) == hash(0) and x != y and x != "x"
    assert copy.deepcopy(z) is z
    with pytest.raises(AttributeError, match="cannot be changed"):
        x.name = "y"


def test_unused_expressions_are_freed():
    formula = diff(tnp.tan(tnp.exp(var("fleeting"))), var("fleeting"), 2)
    formula(fleeting=1.0)
    reference = weakref.ref(var("fleeting"))
    del formula
    gc.collect()
    assert reference() is None


def test_match_takes_apart_what_the_kinds_put_together():
    def rebuilt(expression):
        match expression:
            case Var(name):
                return Var(name)
            case Const(value):
                return Const(value)
            case Sum(terms):
                return Sum(map(rebuilt, terms))
            case Product(factors):
                return Product(map(rebuilt, factors))
            case Power(base, exponent):
                return Power(rebuilt(base), rebuilt(exponent))
            case Call(name, arguments):
                return Call(name, [rebuilt(x) for x in arguments])

    formula = 3 * z / x**t + tg.special.erf(abs(x)) * pi - 2
    assert rebuilt(formula) is formula
    assert (2 * x + 6).terms == (2 * x, 6) and (2 * x).factors == (2, x)


def test_binding_all_some_and_expressions():
    assert z(x=1.0, y=2.0) == pytest.approx(2 * (math.sin(2) - 1), rel=1e-15)
    assert z(y=2.0) is 2 * tnp.sin(2 * x) - 2 * x
    assert z(x=y, y=x) is x * (tnp.sin(x * y) - y)
    assert z(x=t**2, y=1) is tnp.sin(t**2) - t**2
    assert (var("self") + var("root"))(self=1, root=2) == 3


def test_arrays_of_points_broadcast():
    a, b = np.linspace(0, 1, 50)[:, None], np.arange(3)
    np.testing.assert_allclose(z(x=a, y=b), b * (np.sin(a * b) - a), atol=1e-15)
    assert z(x=np.ones(3, np.float32), y=2.0).dtype == np.float32
    assert z(x=np.empty((0, 2)), y=1).shape == (0, 2)
    assert not np.shares_memory(x(x=a), a)


def test_a_variable_that_simplifying_dropped_still_takes_a_value():
    assert diff(x * y, x)(x=1.0, y=2.0) == 2
    assert diff(3 * x, x)(x=np.zeros(2)).tolist() == [3, 3]
    assert grad(var("gone") * x + var("too"))(gone=1, too=2, x=3).tolist() == [3, 1, 1]


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (TypeError, "no variable 'typo'", lambda: z(x=1, y=2, typo=3)),
        (TypeError, "no variable 't'", lambda: z(t=3)),
        (TypeError, "of type str", lambda: z(x="1", y=2)),
        (TypeError, "of type NoneType", lambda: z(x=None)),
        (ShapeError, "every other variable", lambda: z(x=np.ones(3))),
        (ShapeError, "do not broadcast", lambda: z(x=np.ones(3), y=np.ones(2))),
        (TypeError, "tnp.where", lambda: max(x, 0)),
        (TypeError, "math module", lambda: math.sin(x)),
        (TypeError, "not supported on expressions", lambda: np.unique(x)),
        (TypeError, "cannot name", lambda: var(3)),
        (ValueError, "also depends on y", lambda: to_function(z, x)),
        (TypeError, "not a variable", lambda: to_function(z, x, 2 * y)),
        (TypeError, r"takes \(x, y\)", lambda: to_function(z)(1.0)),
    ],
)
def test_bad_input_names_the_line_and_the_cause(error, message, action):
    with pytest.raises(error, match=message) as caught:
        action()
    assert "test_building.py" in str(caught.value)


def test_every_transformation_accepts_an_expression():
    f, points = to_function(z, x, y), np.linspace(0, 1, 5)
    expected = 2 * (2 * np.cos(2 * points) - 1)
    slopes = tg.jit(tg.vmap(tg.grad(f), (0, None)))(points, 2.0)
    np.testing.assert_allclose(slopes, expected)
    np.testing.assert_allclose(tg.grad(lambda p: f(p, y=2.0).sum())(points), expected)
    np.testing.assert_allclose(tg.jit(lambda p: (d(z) / d(x))(x=p, y=2))(points), expected)
    assert tg.grad(lambda u: z(x=u)(y=2.0))(0.0) == 2
    assert to_function([x + y, x * y])(2, 3) == [5, 6]


def test_a_function_called_on_variables_gives_its_formula():
    def model(u):
        return tnp.where(u == 0, 1, np.sin(u) / u) + tg.special.erf(u) * tnp.clip(u, 0, 1)

    formula = model(x)
    assert formula(x=0.0) == 1
    assert formula(x=0.5) == pytest.approx(2 * math.sin(0.5) + scipy.special.erf(0.5) / 2)
    assert stack(tnp.sin(tnp.array([x, y])).tolist()) is stack(tnp.sin(x), tnp.sin(y))


def test_from_function_takes_writes_loops_and_transformations():
    def smooth(u):
        out = tnp.zeros(3)
        for i in range(1, 3):
            out[i] = out[i - 1] / 3 + u[i]
        return (out + 1).sum()

    assert from_function(smooth, stack(t, x, y)) is 4 * x / 3 + y + 3
    assert from_function(tg.jit(tg.grad(lambda u: u**3)), x) is 3 * x**2
    log_density = from_function(lambda m, u: tg.random.Normal(m, 2.0).log_prob(u), y, x)
    assert diff(log_density, x)(x=3, y=1) == -0.5
    power = from_function(lambda u: tg.fori_loop(0, 5, lambda _, p: p * u, 1.0), x)
    assert [diff(power, x, mode=mode)(x=2.0) for mode in ("forward", "reverse")] == [80, 80]


softsign = tg.elementwise(
    "softsign",
    lambda u: u / (1 + abs(u)),
    [lambda u, result: (1 - abs(result)) ** 2],
    expand=lambda u: u / (1 + abs(u)),
)


def test_a_users_primitive_brings_its_own_rule():
    assert diff(softsign(x), x) is (1 - abs(softsign(x))) ** 2
    assert diff(softsign(x), x)(x=Fraction(1, 2)) == Fraction(4, 9)
    assert softsign(x)(x=np.array([1.0, -3.0])).tolist() == [0.5, -0.75]


def test_pickles_load_in_another_process():
    q, v = var("q", Quaternion), vector("v", D3)
    formulas = [
        z,
        v @ np.eye(3, 70),
        diff(tg.special.betaln(x, y), x),
        tg.special.polygamma(2, x),
        q * tnp.exp(q) * pi * 1j,
    ]
    assert all(pickle.loads(pickle.dumps(formula)) is formula for formula in formulas)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    child = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(formulas), capture_output=True
    )
    assert child.stdout.decode().strip() == str(formulas)


def test_depth_does_not_overflow_the_stack():
    formula, value, slope = x, 0.3, 1.0
    for _ in range(3000):
        formula, value, slope = tnp.sin(formula), math.sin(value), slope * math.cos(value)
    assert formula(x=y)(y=0.3) == pytest.approx(value)
    for mode in ("forward", "reverse"):
        assert diff(formula, x, mode=mode)(x=0.3) == pytest.approx(slope)
    assert pickle.loads(pickle.dumps(formula)) is formula
    assert max(len(show(formula)) for show in (str, prefix, latex)) < 100_000


def test_width_does_not_overflow_the_stack():
    xs = [var(f"x{i}") for i in range(1500)]
    formula = Product([*xs, x]) - Product([*xs, y]) + sum(u**2 for u in xs)
    assert formula(x=3, y=1, **{u.name: 1 for u in xs}) == 1502


def test_sharing_keeps_text_pickles_and_constants_small():
    formula, value = x, 0.3
    for _ in range(100):
        formula, value = 2.9 * formula * (1 - formula), 2.9 * value * (1 - value)
    assert len(str(formula)) < 20_000 and len(pickle.dumps(formula)) < 50_000
    assert formula(x=0.3) == pytest.approx(value)
    assert (formula + y)(x=0.3)(y=0) == pytest.approx(value)
    assert str(Const(2) ** 10**12 * x) == "2**1000000000000*x"

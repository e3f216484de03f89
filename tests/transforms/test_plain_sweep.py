"""The quick backward pass gives the careful one's gradients, or else leaves the work to it."""

import numpy as np
import pytest

import tangens as tg
import tangens.numpy as tnp
from tangens.core.tangent import Tangent
from tangens.transforms.plain_sweep import plain_sweep
from tangens.transforms.reverse import record

OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b[::-1],
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: 1 / (1 + tnp.exp(-a)),
    lambda a, b: a * np.array([0.0, 1.0, 2.0]),
    lambda a, b: tnp.sqrt(a),
    lambda a, b: tnp.log(abs(a)),
    lambda a, b: tnp.exp(a),
    lambda a, b: tnp.tanh(a) * b[1],
    lambda a, b: a**2 + b**-3,
    lambda a, b: abs(a) ** b,
    lambda a, b: tnp.where(a > 0, a, b),
    lambda a, b: tnp.maximum(a, b),
    lambda a, b: a - tnp.max(b),
    lambda a, b: a[np.array([0, 0, 2])] + a,
    lambda a, b: tnp.concatenate([a[1:], b[:1]]),
    lambda a, b: tg.at(a)[1].set(b[2]),
    lambda a, b: tnp.sum(a[:, None] * b, axis=0),
    lambda a, b: tnp.outer(a, b) @ tnp.cumsum(b),
]
EXTREMES = [0.0, 0.0, 1.0, -400.0, 400.0, -800.0, 800.0, 1e-200, np.inf]


def random_tape(rng):
    picks = [(rng.choice(OPERATIONS), *rng.integers(-min(at, 3), 0, 2)) for at in range(2, 7)]

    def program(*values):
        values = list(values)
        for operation, left, right in picks:
            values.append(operation(values[left], values[right]))
        return [tnp.sum(values[-1][:2])]

    args = np.where(rng.random((2, 3)) < 0.25, rng.choice(EXTREMES, (2, 3)), rng.normal(size=3))
    return record(program, list(args), [True, True])[1]


def test_it_agrees_with_the_careful_pass():
    rng, answered = np.random.default_rng(0), 0
    for _ in range(300):
        tape, seed = random_tape(rng), np.float64(1)
        if (quick := plain_sweep(tape.steps, [(tape.outputs[0], seed)], tape.inputs)) is None:
            continue
        answered += 1
        for found, expected in zip(quick, tape([Tangent(seed)])):
            assert (found is None) == (expected is None)
            if expected:
                np.testing.assert_allclose(found, expected.value, rtol=1e-9, atol=1e-14)
    assert 100 < answered < 280


@pytest.mark.parametrize("x", [-400.0, np.full(5000, -400.0)])
def test_a_divisors_partial_that_underflows_is_not_lost(x):
    gradient = tg.grad(lambda x: tnp.sum(tnp.log(1 / (1 + tnp.exp(-x)))))(x)
    np.testing.assert_allclose(gradient, 1)


def test_it_writes_to_no_array_that_something_else_holds():
    def function(x):
        y = tnp.exp(x)
        return (y + y) * x + y + tnp.sin(x) + x[::-1] + x

    x, cotangent = np.linspace(0, 1, 5000), np.ones(5000)
    _, pullback = tg.vjp(function, x)
    for _ in range(2):
        np.testing.assert_allclose(pullback(cotangent)[0], (3 + 2 * x) * np.exp(x) + np.cos(x) + 2)
    assert (cotangent == 1).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_arrays_with_a_short_last_axis(dtype):
    def energy(x, centres):
        offsets = x[:, None] - centres
        near = tnp.where(offsets[..., 0] > 0, 0.0, tnp.sum(offsets**2, axis=-1))
        assert np.array(offsets > 0).flags.c_contiguous
        return tnp.sum(near) + 2 * tnp.sum(tnp.maximum(offsets.reshape(-1, 3), 0)) + x[0, 1]

    rng = np.random.default_rng(0)
    x, centres = rng.normal(size=(1500, 3)).astype(dtype), rng.normal(size=(9, 3)).astype(dtype)
    offsets = x[:, None] - centres
    terms = 2 * offsets * (offsets[..., :1] <= 0) + 2 * (offsets > 0)
    terms[0, 0, 1] += 1
    gradient = tg.grad(energy)(x, centres)
    assert gradient.flags.c_contiguous
    assert gradient.dtype == dtype
    np.testing.assert_allclose(gradient, terms.sum(1), atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("length", [5, 5000])
def test_a_cotangent_is_overwritten_only_by_the_last_operand_that_needs_it(length):
    def function(x, y):
        a, b = tnp.sin(x), tnp.cos(y)
        return tnp.sum(tnp.exp((a + b) - (a - b) * (b + b)) * x)

    x, y = np.linspace(0, 1, length), np.linspace(1, 2, length)
    a, b = np.sin(x), np.cos(y)
    value = np.exp(a + b - (a - b) * 2 * b)
    dx, dy = tg.grad(function, (0, 1))(x, y)
    np.testing.assert_allclose(dx, value * (1 + x * (1 - 2 * b) * np.cos(x)))
    np.testing.assert_allclose(dy, -value * x * (1 - 2 * a + 4 * b) * np.sin(y))


@pytest.mark.parametrize("left", [(3,), (1, 3), (2, 3), (4, 2, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 1), (3, 2)])
def test_products_of_vectors_and_matrices(left, right):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=left), rng.normal(size=right)
    weights = rng.normal(size=np.shape(a @ b))
    da, db = tg.grad(lambda a, b: tnp.sum(weights * (a @ b)), (0, 1))(a, b)
    rows, columns = a.reshape(-1, 3), b.reshape(3, -1)
    matrix = weights.reshape(len(rows), -1)
    np.testing.assert_allclose(da, (matrix @ columns.T).reshape(left), strict=True)
    np.testing.assert_allclose(db, (rows.T @ matrix).reshape(right), strict=True)


def test_the_callers_error_state_is_restored():
    with np.errstate(all="raise"):
        assert tg.grad(lambda x: tnp.log(1 / (1 + tnp.exp(-x))))(-400.0) == pytest.approx(1)
        assert set(np.geterr().values()) == {"raise"}


def test_a_users_rule_runs_once():
    calls = []
    double = tg.elementwise(
        "double",
        lambda x: 2 * x,
        [lambda x, result: calls.append(x) or 2.0],
        expand=lambda x: 2 * x,
    )
    gradient = tg.grad(lambda x: double(tnp.sqrt(x)[1]))(np.array([0.0, 4.0]))
    assert (gradient.tolist(), len(calls)) == ([0, 0.5], 1)

"""A user's primitive, declared in one place, gets every transformation and the compiler."""

import numpy as np
import pytest
from support import RUNNERS, assert_same

import tangens as tg
import tangens.numpy as tnp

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

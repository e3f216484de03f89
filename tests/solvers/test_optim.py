"""The optimizers, against their published recurrences."""

import numpy as np
import pytest
from support import RUNNERS, assert_same, in_python

import tangens as tg
import tangens.numpy as tnp
from tangens.optim import SGD, Adam

START = np.array([1.0, -2.0])


def trained(optimizer, params, loss=lambda x: tnp.sum(x**4) / 4, steps=20):
    def step(_, carry):
        return optimizer.step(carry[0], tg.grad(loss)(carry[0]), carry[1])

    return tg.fori_loop(0, steps, step, (params, optimizer.init(params)))[0]


@pytest.mark.parametrize("run", [*RUNNERS, in_python])
def test_adam(run):
    x, m, v = START, 0, 0
    for t in range(1, 21):
        m, v = 0.9 * m + 0.1 * x**3, 0.999 * v + 0.001 * x**6
        x = x - 0.1 / t * (m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.01 * x)
    adam = Adam(lambda steps: 0.1 / (steps + 1), weight_decay=0.01)
    assert_same(run(lambda x: trained(adam, x))(START), x)


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum(nesterov):
    x, v = START, 0
    for _ in range(20):
        v = 0.8 * v + x**3
        x = x - 0.02 * (x**3 + 0.8 * v if nesterov else v)
    assert_same(tg.jit(trained)(SGD(0.02, 0.8, nesterov), START), x)


@pytest.mark.parametrize("optimizer", [SGD(0.1, 0.5), Adam(0.05)])
def test_trees_keep_their_dtypes_and_frozen_leaves(optimizer):
    def loss(p):
        return tnp.sum((p["w"] - tg.unfreeze(p["goal"])) ** 2) + abs(p["z"] - 1j) ** 2

    params = {"w": np.zeros(2, np.float32), "z": 1 + 0j, "goal": tg.freeze(2)}
    found = trained(optimizer, params, loss, 500)
    assert_same(found, {**params, "w": np.full(2, 2, np.float32), "z": 1j}, 1e-5)


def test_the_learning_rate_can_be_mapped_and_differentiated():
    final = lambda rate: trained(SGD(rate), 1.0, lambda x: x * x / 2)
    rates = np.array([0.1, 0.2])
    assert_same(
        tg.vmap(tg.value_and_grad(final))(rates), ((1 - rates) ** 20, -20 * (1 - rates) ** 19)
    )


def test_a_step_changes_none_of_its_arguments():
    params, sgd = START.copy(), SGD(0.5, 0.9)
    state = sgd.init(params)
    assert_same(sgd.step(params, params, state)[0], START / 2)
    assert_same((params, state), (START, sgd.init(START)))


def test_bad_input():
    with pytest.raises(TypeError, match="integer"):
        Adam().init({"count": 3})
    with pytest.raises(ValueError, match="other parameters"):
        Adam().step((1.0, 2.0), (1.0, 2.0), Adam().init(1.0))
    with pytest.raises(TypeError, match="gradients are not arranged"):
        Adam().step((1.0, 2.0), 1.0, Adam().init((1.0, 2.0)))

"""What would happen once while tracing, though the user means it to repeat, raises."""

import random

import numpy as np
import pytest

import tangens as tg

RNG = np.random.default_rng(0)
TRACERS = [
    tg.jit,
    tg.vmap,
    lambda f: lambda x: tg.fori_loop(0, 2, lambda _, y: f(y), x),
    lambda f: lambda x: tg.cond(True, f, f, x),
]


@pytest.mark.parametrize("transform", TRACERS)
@pytest.mark.parametrize(
    "draw", [lambda: RNG.normal(), lambda: np.random.rand(), lambda: random.random()]
)
def test_drawing_from_a_stateful_generator(transform, draw):
    with pytest.raises(RuntimeError, match=r"tg\.random"):
        transform(lambda x: x + draw())(np.ones(2))


@pytest.mark.parametrize("transform", TRACERS)
def test_writing_to_a_closed_over_plain_array(transform):
    count = np.zeros(1)

    def function(x):
        count[0] += 1
        return x + count[0]

    with pytest.raises(ValueError, match="only once"):
        transform(function)(np.ones(2))


def test_a_generator_seeded_inside_is_a_constant():
    assert (
        tg.jit(lambda x: x + np.random.default_rng(1).normal())(0.0)
        == np.random.default_rng(1).normal()
    )

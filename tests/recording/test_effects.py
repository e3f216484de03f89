"""What would happen once while tracing, though the user means it to repeat, raises."""

import random
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tangens as tg

RNG, TABLE = np.random.default_rng(0), pd.DataFrame({"a": np.arange(9.0)})
TRACERS = [
    tg.jit,
    tg.vmap,
    lambda f: lambda x: tg.fori_loop(0, 2, lambda _, y: f(y), x),
    lambda f: lambda x: tg.cond(True, f, f, x),
]


@pytest.mark.parametrize("transform", TRACERS)
@pytest.mark.parametrize(
    "draw",
    [
        lambda: RNG.normal(),
        lambda: np.random.rand(),
        lambda: random.random(),
        lambda: TABLE.sample().a.sum(),
        lambda: scipy.stats.norm.rvs(),
        lambda: np.random.RandomState().rand(),
        lambda: random.SystemRandom().random(),
    ],
)
@pytest.mark.usefixtures("with_and_without_source")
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


@pytest.mark.parametrize(
    "run",
    [
        lambda: tg.vmap(lambda x, rng: x + rng.normal(), (0, None))(np.ones(2), RNG),
        lambda: tg.fori_loop(0, 2, lambda _, c: (c[0] + c[1].normal(), c[1]), (0.0, RNG)),
        lambda: tg.cond(True, lambda rng: rng.normal(), lambda _: 0.0, RNG),
        lambda: tg.jit(lambda options: options["rng"].normal())({"rng": RNG}),
    ],
)
def test_drawing_from_a_generator_that_is_passed_in(run):
    with pytest.raises(RuntimeError, match=r"tg\.random"):
        run()


@pytest.mark.usefixtures("with_and_without_source")
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng(1).normal(),
        lambda: np.random.RandomState(1).normal(),
        lambda: random.Random(1).random(),
        lambda: TABLE.sample(random_state=1).a.sum(),
    ],
)
def test_a_generator_seeded_inside_is_a_constant(draw):
    assert tg.jit(lambda x: x + draw())(0.0) == draw()


def test_another_threads_draw_is_its_own():
    def function(x):
        go.set_result(None)
        drawn.result()
        return x + np.random.default_rng(1).normal()

    with ThreadPoolExecutor(1) as pool:
        go = Future()
        drawn = pool.submit(lambda: go.result() or np.random.rand() + random.random())
        assert tg.jit(function)(0.0) == np.random.default_rng(1).normal()


def count(state):
    state.count += 1


def count_from_nothing(state):
    state.counts["a"] = state.counts.get("a", 0) + 1


@pytest.mark.parametrize("transform", TRACERS[1:])
@pytest.mark.parametrize(
    "change",
    [
        count,
        count_from_nothing,
        lambda s: s.log.append(1),
        lambda s: next(s.numbers),
        lambda s: setattr(s.table, "columns", ["b"]),
    ],
)
def test_a_body_may_not_change_what_is_outside_it(transform, change):
    state = SimpleNamespace(count=0, counts={}, log=[], numbers=iter(range(9)), table=TABLE.copy())
    with pytest.raises(ValueError, match="only once"):
        transform(lambda x: (change(state), x)[1])(np.ones(2))


def test_a_branch_that_is_not_taken_sets_nothing_in_silence():
    state = SimpleNamespace(error=None)
    with pytest.raises(ValueError, match="changes 'error'"):
        tg.cond(False, lambda: setattr(state, "error", "negative"), lambda: None)


@pytest.mark.parametrize("transform", TRACERS)
def test_a_body_may_fill_a_cache(transform, capsys):
    class Model:
        @cached_property
        def weights(self):
            return np.array([2.0, 3.0])

    model = Model()
    function = lambda x: tg.debug_print("step") or x * model.weights
    first, printed = transform(function)(np.ones(2)), capsys.readouterr().out
    assert first.tolist() == transform(function)(np.ones(2)).tolist()
    assert printed == capsys.readouterr().out and first.max() in (3, 9)


def test_globals_that_a_body_makes_are_not_outside_it():
    def body(i, x):
        exec("x[i] = tg.cond(i > 0, lambda: x[0], lambda: -x[1])", {"tg": tg, "x": x, "i": i})
        return x

    assert tg.fori_loop(0, 2, body, np.array([1.0, 2.0])).tolist() == [-2, -2]

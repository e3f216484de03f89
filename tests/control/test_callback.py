import math

import numpy as np
import pytest
from scipy import special
from support import MODES, RUNNERS, assert_same

import tangens as tg
import tangens.numpy as tnp
from tangens.primitives.foreign import routine

runners = pytest.mark.parametrize("run", RUNNERS)


@runners
def test_trees_in_and_out(run):
    def summary(pair, how):
        assert type(pair["x"]) is np.ndarray
        pair["x"] += 1  # Its own copy.
        return {"middle": getattr(np, how)(pair["x"]), "order": np.argsort(pair["k"] * pair["x"])}

    def function(x):
        like = {"middle": 0.0, "order": np.empty(30, int)}
        return tg.callback(summary, like, {"x": x, "k": -1}, "median"), x

    x = np.sin(np.arange(30.0))
    assert_same(run(function)(x), ({"middle": np.median(x + 1), "order": np.argsort(-x)}, x))


def test_inside_loops_and_only_on_the_branch_taken():
    def function(x):
        step = lambda _, y: tg.cond(y > 0, lambda: tg.callback(math.log, y, y), lambda: y)
        return tg.fori_loop(0, 3, step, x)

    assert tg.vmap(function)(np.array([-1.0, 1, math.e])).tolist() == [-1, 0, 0]


@runners
def test_its_exception_reaches_the_caller(run):
    function = run(lambda x: tg.callback(math.sqrt, x, x))
    with pytest.raises(ValueError, match=r"math domain error|nonnegative input"):
        function(-1.0)
    assert function(4.0) == 2
    with pytest.raises(TypeError, match=r"returns f64\[2\] \(test_callback"):
        run(lambda x: tg.callback(lambda _: np.ones(2), x, x))(1.0)


@runners
@pytest.mark.parametrize("mode", MODES)
def test_it_has_a_derivative_only_by_a_custom_rule(run, mode):
    def bessel(order, x):
        return tg.callback(special.jv, x, order, x)

    with pytest.raises(TypeError, match="jv has no derivative"):
        run(mode(bessel, 1))(0, 2.0)
    smooth = tg.custom_jvp(bessel, nondiff_argnums=(0,))
    smooth.defjvp(
        lambda n, p, t: (smooth(n, *p), (smooth(n - 1, *p) - smooth(n + 1, *p)) / 2 * t[0])
    )
    assert_same(run(mode(mode(lambda x: smooth(0, x))))(2.0), special.jvp(0, 2.0, 2))


@pytest.mark.parametrize("run", RUNNERS[1:])
def test_a_blas_routine_leaves_its_operands_alone(run):
    def function(x, y):
        n, one = np.int32(len(x)), np.int32(1)
        return routine("daxpy", n, np.float64(2), tnp.sin(x), one, y, one, written=[4])[0], y

    x, y = np.arange(80.0).reshape(2, 40)
    assert_same(run(function)(x, y), (2 * np.sin(x) + y, y))

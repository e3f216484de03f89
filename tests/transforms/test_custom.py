import math
from functools import partial

import numpy as np
import pytest
from support import MODES, RUNNERS, assert_same

import tangens as tg
import tangens.numpy as tnp


# Both are a sine that claims twice its true derivative, so that the rule shows.
@tg.custom_jvp
def by_jvp(x):
    return tnp.sin(x)


@by_jvp.defjvp
def _(primals, tangents):
    return by_jvp(*primals), 2 * tnp.cos(primals[0]) * tangents[0]


@tg.custom_vjp
def by_vjp(x):
    return tnp.sin(x)


by_vjp.defvjp(lambda x: (by_vjp(x), tnp.cos(x)), lambda cosine, g: (2 * cosine * g,))

CONTEXTS = [
    lambda f: f,
    tg.jit,
    tg.checkpoint,
    lambda f: lambda x: tg.vmap(f)(x * np.ones(3))[1],
    lambda f: lambda x: tg.fori_loop(0, 1, lambda _, y: f(y), x),
    lambda f: lambda x: tg.cond(x > 0, f, tnp.exp, x),
]
every = pytest.mark.parametrize("function", [by_jvp, by_vjp])
modes = pytest.mark.parametrize("mode", MODES)
runners = pytest.mark.parametrize("run", RUNNERS)


@every
@modes
@pytest.mark.parametrize("context", CONTEXTS)
def test_either_rule_serves_both_modes_anywhere(function, mode, context):
    assert_same(context(function)(0.5), np.sin(0.5))
    assert_same(mode(context(function))(0.5), 2 * np.cos(0.5))
    assert_same(tg.jit(mode(mode(context(function))))(0.5), -2 * np.sin(0.5))


@every
@modes
@runners
def test_a_rule_on_the_branch_not_taken_contributes_nothing(function, mode, run):
    assert run(mode(lambda x: tnp.where(x > 0, function(tnp.log(x)), x)))(-1.0) == 1


@modes
@runners
def test_static_arguments_keywords_and_trees(mode, run):
    @partial(tg.custom_vjp, nondiff_argnums=(0,))
    def apply(function, pair, scale=2.0):
        return {"y": scale * function(pair[0]) * pair[1]}

    apply.defvjp(lambda *args: (apply(*args), None), lambda f, _, g: ((7 * g["y"], None), None))
    assert run(mode(lambda x: apply(tnp.sin, (x, x), scale=x)["y"]))(1.0) == 7


def test_outside_jit_a_function_and_its_rule_see_plain_numbers():
    erf = tg.custom_jvp(lambda x: math.erf(x))
    erf.defjvps(lambda t, _, x: t * 2 / math.sqrt(math.pi) * tnp.exp(-x * x))
    tg.check_grads(erf, (0.4,))


@pytest.mark.parametrize(
    "outer", [tg.grad, lambda f: tg.grad(tg.jit(f)), lambda f: tg.jit(tg.jacfwd(f))]
)
def test_a_rule_may_close_over_a_value_of_the_loop_around_it(outer):
    def step(i, x):
        factor = i + 2.0
        scaled = tg.custom_vjp(lambda y: y)
        scaled.defvjp(lambda y: (y, None), lambda _, g: (factor * g,))
        return scaled(x)

    assert outer(lambda x: tg.fori_loop(0, 3, step, x))(1.0) == 24


@pytest.mark.parametrize("run", RUNNERS[:2])
def test_closing_over_a_differentiated_value_raises(run):
    def function(x):
        product = tg.custom_jvp(lambda y: x * y)
        product.defjvps(lambda t, *_: x * t)
        return product(x)

    with pytest.raises(TypeError, match="as an argument"):
        run(tg.grad(function))(1.0)


def test_bad_rules_are_named():
    function = tg.custom_vjp(tnp.sin)
    with pytest.raises(TypeError, match=r"no derivative rule.*\n.*defvjp"):
        tg.grad(function)(1.0)
    function.defvjp(lambda x: (x, None), lambda _, g: g)
    with pytest.raises(TypeError, match="tuple of 1"):
        tg.grad(function)(1.0)


@modes
@runners
def test_a_rule_may_apply_its_function_to_a_tangent(mode, run):
    solve = tg.custom_jvp(lambda a, b: b / a)
    solve.defjvp(lambda p, t: (solve(*p), solve(p[0], t[1] - t[0] * solve(*p))))
    function = lambda x: tnp.where(x > 0, solve(x, 3.0), 0)
    assert run(tg.value_and_grad(mode(function)))(2.0) == (-0.75, 0.75)


@modes
def test_a_rule_may_reach_a_tracer_through_other_functions(mode):
    def function(x, k):
        scaled = tg.custom_jvp(lambda y: y)
        scaled.defjvps(lambda t, *_: t * k)
        return scaled(x)

    assert mode(tg.jit(function))(1.0, 3.0) == 3


def test_jacobians_through_a_function_that_cannot_be_traced():
    erf = tg.custom_jvp(lambda x: math.erf(x))
    erf.defjvps(lambda t, _, x: t * 2 / math.sqrt(math.pi) * tnp.exp(-x * x))
    assert tg.hessian(erf)(0.5) == pytest.approx(-2 / math.sqrt(math.pi) * math.exp(-0.25))

"""`debug_print` and `debug_nans` under every transformation."""

import inspect

import numpy as np
import pytest
from support import as_is

import tangens as tg
import tangens.numpy as tnp


def chatty(x):
    tg.debug_print("start {:.1f}", x)

    def step(i, y):
        tg.debug_print("same")
        tg.cond(i == 1, lambda: tg.debug_print("step {i}: {y:.1f}", i=i, y=y), lambda: None)
        return y * x

    y = tg.checkpoint(lambda: tg.fori_loop(0, 2, step, x))()
    tg.fori_loop(0, 1, lambda i, z: tg.debug_print("unused") or z, x)
    tg.debug_print("same")
    return y


def lines_of(x):
    return f"start {x:.1f}\nsame\nsame\nstep 1: {x * x:.1f}\nunused\nsame\n"


def third_derivative(function):
    return tg.grad(tg.jacfwd(tg.grad(function)))


@pytest.mark.parametrize("outer", [as_is, tg.jit])
@pytest.mark.parametrize(
    ("inner", "value"),
    [
        (as_is, 8),
        (tg.jit, 8),
        (tg.grad, 12),
        (tg.jacfwd, 12),
        (tg.hessian, 12),
        (third_derivative, 6),
    ],
)
def test_each_print_happens_once_and_in_order(inner, value, outer, capsys):
    function = outer(inner(chatty))
    assert [function(2.0), function(2.0)] == [value, value]
    assert capsys.readouterr().out == 2 * lines_of(2.0)


@pytest.mark.parametrize("outer", [as_is, tg.jit])
def test_vmap_prints_for_each_row(outer, capsys):
    rows = np.arange(300.0)
    found = outer(tg.grad(lambda x: tg.vmap(chatty)(x).sum()))(rows)
    np.testing.assert_array_equal(found, 3 * rows**2)
    assert capsys.readouterr().out == "".join(map(lines_of, rows))


def test_a_jacobian_prints_once_and_a_backward_rule_may_print(capsys):
    tg.jit(tg.jacfwd(lambda x: tg.debug_print("{}", {"x": x}) or x * x))(np.ones(3))
    assert capsys.readouterr().out == "{'x': array([1., 1., 1.])}\n"

    @tg.custom_vjp
    def tapped(x):
        return x

    tapped.defvjp(lambda x: (x, None), lambda _, g: (tg.debug_print("slope {}", g) or g,))
    tg.jit(tg.grad(lambda x: tg.fori_loop(0, 2, lambda _, y: 3 * tapped(y), x)))(1.0)
    assert capsys.readouterr().out == "slope 3.0\nslope 9.0\n"


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_debugging.py:{first + next(at for at, x in enumerate(lines) if text in x)}"


def decaying(x):
    def step(i, y):
        guarded = tnp.where(y > 100, tnp.sqrt(y - 100), 1.0)
        y = y - guarded
        return y + 0 * tnp.log(y)

    return tnp.sum(tnp.exp(tg.fori_loop(0, 10, step, x)).astype(np.float32))


def kinked(x):
    def step(i, y):
        y = tnp.sin(y)
        return tnp.sqrt(y * y)

    return tnp.sum(tg.fori_loop(0, 3, step, x) + step(0, x + 1))


@pytest.mark.parametrize(
    "transform",
    [as_is, tg.jit, tg.grad, tg.vmap, tg.jacfwd, lambda f: tg.jit(tg.value_and_grad(f))],
)
def test_the_line_that_made_a_nan_is_named(transform):
    function, x = transform(decaying), np.linspace(3.5, 30, 40)
    function(x)
    with tg.debug_nans():
        function(x + 20)
        with pytest.raises(
            FloatingPointError, match=rf"log made a NaN \({line_of(decaying, 'log')}\)"
        ):
            function(x)
    function(x)


@pytest.mark.parametrize("run", [as_is, tg.jit])
def test_the_backward_pass_is_traced_to_its_forward_line(run):
    function = run(tg.grad(kinked))
    function(np.zeros(2))
    with (
        tg.debug_nans(),
        pytest.raises(FloatingPointError, match=f"{line_of(kinked, 'sqrt')}, in the backward pass"),
    ):
        function(np.zeros(2))


@pytest.mark.parametrize("run", [tg.jit, lambda f: lambda x: tg.vjp(f, x)])
def test_other_sources_of_nan(run):
    data = np.array([1, np.nan])
    with tg.debug_nans():
        run(lambda x: tnp.nansum(x * data) + tnp.where(x < 0, tg.special.ndtri(x + 5), 0))(1.0)
        with pytest.raises(FloatingPointError, match="multiply was given a NaN"):
            run(lambda x: tnp.sum(x * data))(1.0)
        with pytest.raises(FloatingPointError, match="sum made a NaN"):
            run(lambda x: tnp.sort(tnp.sum(x) * x)[::-1] * 1j)(np.array([np.inf, -np.inf]))


def test_plain_numpy_raises_at_once():
    with tg.debug_nans(), pytest.raises(FloatingPointError, match="test_debugging"):
        tnp.sqrt(-1.0)


def test_a_field_serves_each_element_and_spare_values_follow(capsys):
    tg.jit(lambda x: tg.debug_print("{:.1f} in all", x, x.sum()))(np.array([1.26, 2]))
    assert capsys.readouterr().out == "[1.3 2.0] in all 3.26\n"


@pytest.mark.parametrize("outer", [as_is, tg.jit])
def test_a_jacobian_that_picks_forward_mode_prints_once(outer, capsys):
    found = outer(tg.jacobian(lambda x: chatty(x) * np.arange(3.0)))(2.0)
    assert (type(found), list(found)) == (np.ndarray, [0, 12, 24])
    assert capsys.readouterr().out == lines_of(2.0)


@pytest.mark.parametrize("outer", [as_is, tg.jit])
def test_a_nan_from_a_backward_rule_or_written_to_an_argument(outer):
    def backward(_, slope):
        return (tnp.log(-slope),)

    def update(x):
        x[:] = tnp.sqrt(x - 2)
        return 0.0

    passed = tg.custom_vjp(lambda x: x)
    passed.defvjp(lambda x: (x, None), backward)
    with tg.debug_nans():
        with pytest.raises(FloatingPointError, match=line_of(backward, "log")):
            outer(tg.grad(lambda x: passed(x).sum()))(np.ones(3))
        with pytest.raises(FloatingPointError, match=line_of(update, "sqrt")):
            outer(tg.grad(update) if outer is as_is else update)(np.ones(3))

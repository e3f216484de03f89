"""Writes behave as in NumPy, or raise."""

import numpy as np
import pytest
from support import RUNNERS, assert_same

import tangens as tg
import tangens.numpy as tnp


def smooth(x):
    out = tnp.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = 0.5 * out[i - 1] + x[i]
    out[1:] *= 2
    return out


def through_views(x):
    y = tnp.array(x).reshape(4, 6)
    row, column, flat = y[1], y.T[2], y.ravel()
    row += 1
    column[1:] = x[:3] ** 2
    flat[::5] *= 2
    y[2][3] = x[7]
    return y + row + column[:, None]


def copies_are_not_views(x):
    y = x.copy().reshape(4, 6)
    kept = [y.T.reshape(-1), y[[0, 1]], y.flatten(), y[0, 0], y[:, 0].ravel(), y.astype(float), +y]
    y[...] = 0
    return tnp.concatenate([tnp.ravel(value) for value in kept])


def aliases_and_scalars(x):
    y = x * 1
    alias, total = y, x[0]
    before = total
    alias -= 2
    total += 1
    tnp.multiply(y, before, out=y)
    y[y < -1] = 0.25
    y[np.array([3, 3])] = x[:2]
    y[1:] = y[:-1]
    return y * total


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize(
    "function", [smooth, through_views, copies_are_not_views, aliases_and_scalars]
)
def test_imperative_code(run, function):
    x = np.linspace(0.3, 2.1, 24)
    assert_same(run(function)(x), function(x))
    tg.check_grads(run(function), (x,), order=1)


def bump(x):
    x[0] += 10
    return tnp.sum(x**2)


TRANSFORMS = [
    tg.jit, tg.grad, tg.jacfwd, tg.hessian, lambda f: tg.jit(tg.grad(f)), lambda f: tg.grad(tg.jit(f)),
    lambda f: tg.jit(tg.jit(f)), lambda f: tg.grad(tg.checkpoint(f)),
    lambda f: lambda x: tg.jvp(f, (x,), (np.ones(3),)), lambda f: lambda x: tg.vmap(f)(x[None]),
    lambda f: tg.jit(lambda x: tg.cond(x[1] > 0, f, tnp.sum, x)),
]  # fmt: skip


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_write_reaches_the_callers_array(transform):
    whole, function = np.ones(6), transform(bump)
    function(whole[::2])
    function(whole[::2])
    assert whole.tolist() == [21, 1, 1, 1, 1, 1]


def test_overwritten_elements_get_no_gradient():
    def overwrite(x):
        x[0] = 5
        return tnp.sum(x**2)

    assert tg.grad(overwrite)(np.ones(2)).tolist() == [0, 2]


@pytest.mark.parametrize("transform", [tg.jit, tg.grad])
def test_overlapping_arguments_raise_only_if_written(transform):
    x = np.ones(4)
    assert np.all(transform(lambda a, b: a @ b)(x[:3], x[1:]))
    for function in (lambda a, b: bump(a) + b[0], lambda a, b: bump(b) + a[0]):
        with pytest.raises(ValueError, match="overlaps"):
            transform(function)(x[:3], x[1:])
    assert x.tolist() == [1] * 4


def test_writes_that_cannot_hold_raise():
    x = np.ones(3)
    with pytest.raises(ValueError, match="not mapped"):
        tg.vmap(lambda _, shared: bump(shared), (0, None))(x, x.copy())
    with pytest.raises(ValueError, match="part of the carry"):
        tg.jit(lambda x: tg.fori_loop(0, 2, lambda i, c: c + bump(x), 0.0))(x)
    with pytest.raises(ValueError, match="row of scan"):
        tg.scan(lambda c, row: (c, bump(row)), 0.0, np.ones((2, 3)))
    with pytest.raises(ValueError, match="argnums"):
        tg.jit(tg.grad(lambda a, out: out.fill(a) or a))(1.0, x)
    with pytest.raises(ValueError, match="read-only"):
        tg.jit(bump)(np.broadcast_to(1.0, 3))
    with pytest.raises(ValueError, match=r"tnp\.array"):
        tg.jit(lambda: bump(tnp.asarray(x)))()
    assert x.tolist() == [1] * 3


def test_a_loop_body_owns_its_carry():
    def step(i, x):
        x[i] = i
        return x

    x = np.zeros(30)
    assert_same(tg.fori_loop(0, 30, step, x), np.arange(30.0))
    assert not x.any()


@pytest.mark.parametrize("transform", [tg.grad, lambda f: tg.jit(tg.grad(f)), tg.jacfwd])
def test_an_operation_sees_what_a_plain_array_held_when_it_ran(transform):
    def function(x):
        scratch, total = np.zeros(2), 0
        for value in (1.0, 10.0):
            scratch[:] = value
            total += tnp.sum(x * scratch)
        scratch[:] = np.nan
        return total

    assert transform(function)(np.ones(2)).tolist() == [11, 11]


def test_a_pullback_outlives_writes_to_its_input_and_result():
    x = np.ones(2)
    y, pull = tg.vjp(lambda x: tnp.exp(x * x), x)
    x[:] = y[:] = 0
    assert_same(pull(np.ones(2))[0], np.full(2, 2 * np.e))


@pytest.mark.parametrize("transform", [tg.jit, tg.vmap, lambda f: lambda x: tg.vjp(f, x)[0]])
def test_results_share_no_memory(transform):
    x = np.ones(20)
    a, b = transform(lambda x: (x, x))(x)
    a += 1
    assert (x[0], a[0], b[0]) == (1, 2, 1)


def test_a_failed_call_leaves_the_callers_array_alone():
    x = np.ones(3)
    with pytest.raises(IndexError):
        tg.jit(lambda x, i: bump(x) + x[i])(x, 5)
    assert x.tolist() == [1] * 3


@pytest.mark.parametrize("transform", [tg.jit, tg.grad])
def test_a_plain_view_of_a_traced_array_never_goes_stale(transform):
    def stale(a):
        b = tnp.zeros(4)
        view = np.asarray(b)[::-1]
        b[0] = a
        return view[-1]

    def lost(a):
        np.asarray(tnp.zeros(3))[0] = 9
        return a

    def finished_with(a):
        index = tnp.arange(2)
        first = np.ones(3)[index].sum()
        index += 1
        return a * first * index[1]

    for function, pattern in ((stale, "plain view"), (lost, "read-only")):
        with pytest.raises(ValueError, match=pattern):
            transform(function)(1.0)
    assert transform(finished_with)(1.0) == 4


@pytest.mark.parametrize(
    "transform", [tg.jit, tg.value_and_grad, lambda f: lambda x: tg.cond(True, f, f, x)]
)
def test_an_argument_may_not_overlap_what_the_function_closes_over(transform):
    def function(x):
        return transform(lambda y: bump(y) + x[0])(x)

    for run in (function, tg.jit(function)):
        with pytest.raises(ValueError, match="overlaps"):
            run(np.ones(3))


def test_separate_parts_of_one_array_do_not_overlap():
    def function(x):
        tg.jit(lambda a, b: a.__iadd__(b))(x[0], x[1])
        return x

    assert tg.jit(function)(np.ones((2, 2))).tolist() == [[2, 2], [1, 1]]


def test_a_long_chain_of_views():
    def function(x):
        view = x
        for _ in iter(range(1500)):
            view = view[1:]
        x[-1] = 5
        return view.sum()

    assert tg.jit(function)(np.ones(1502)) == 6


def same(x):
    return x


with_a_rule = tg.custom_jvp(same)
with_a_rule.defjvp(lambda xs, ts: (*xs, *ts))


@pytest.mark.parametrize(
    "passes_on",
    [lambda x: tg.cond(x[0] > 0, same, same, x), tg.jit(same), tg.checkpoint(same), with_a_rule],
)
def test_a_result_never_shares_memory_with_an_argument(passes_on):
    def overwrite(x):
        result = passes_on(x)
        x[0] = 5
        return result[0]

    for run in (overwrite, tg.jit(overwrite), tg.disable_jit()(overwrite)):
        assert run(np.ones(3)) == 1

"""The names that a generated program may use."""

import numpy as np

import tangens as tg
import tangens.numpy as tnp

DTYPES = {
    "bool": np.bool_,
    **{f"{kind}{8 * size}": np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)},
    "f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128,
}  # fmt: skip


def near(x):
    """Within 1/2 of zero."""
    return x / (1 + tnp.real(x * tnp.conj(x)))


def away(x):
    """Within 1/2 of one."""
    return 1 + near(x)


def ramp(x):
    return np.arange(np.size(x), dtype=np.float32).reshape(np.shape(x)) % 5 + 3


def regular(x):
    """A matrix whose eigenvalues and singular values are far from zero and from each other."""
    size = x.shape[-1]
    return near(x) / (2 * size) + np.diag(np.arange(1, size + 1, dtype=np.float32))


def definite(x):
    x = regular(x)
    return (x + tnp.conj(x.mT)) / 2


def total(*values):
    """A real scalar that depends, with unequal weights, on every float."""
    floats = [x for x in values if tnp.result_type(x).kind in "fc"]
    parts = [tnp.real(x) + 0.5 * tnp.imag(x) if tnp.iscomplexobj(x) else x for x in floats]
    return sum((tnp.sum(x * ramp(x)) / (4 * np.size(x) + 1) for x in parts), np.float64(0))


def relaxed(loops, x, places):
    """A loop whose branches read a little of a large carry, so that its reverse logs the reads."""

    def step(i, state):
        (x,), at = state, tnp.sum(places % 83) % 83
        reads = (lambda: (near(x[at] * x[i]),), lambda: (0.5 * x[-i] ** 2,))
        x[i + 1] = loops.cond(x[i] > 0.137, *reads)[0]
        return (x,)

    return loops.fori_loop(0, 4, step, (x,))[0]


def eliminated(loops, x, places):
    """Nested loops that write a little of a large carry, so that their reverse keeps a journal."""

    def row(i, state):
        def entry(j, state):
            (x,) = state
            x[i, j] = near(x[i, j] - x[i, :j] @ x[:j, j])
            return (x,)

        (x,) = loops.fori_loop(0, (i + tnp.sum(places % 5)) % 5, entry, state)
        x[:i, i] *= near(x[i, :i])
        return (x,)

    return loops.fori_loop(0, 4, row, (x,))[0]


def along_paths(loops, x, rate):
    """A loop over many independent rows, which becomes a map of loops."""
    rate = tnp.astype(tnp.asarray(near(tnp.sum(rate))), x.dtype)
    return loops.fori_loop(0, 3, lambda _, state: (near(state[0][:, ::-1]) + rate,), (x,))[0]


def _cubic(x):
    return x - x * x * x / 8


def _slope(x):
    return 1 - 3 * x * x / 8


with_forward_rule = tg.custom_jvp(_cubic)
with_forward_rule.defjvp(lambda xs, ts: (_cubic(*xs), _slope(*xs) * ts[0]))
with_reverse_rule = tg.custom_vjp(_cubic)
with_reverse_rule.defvjp(lambda x: (_cubic(x), x), lambda x, g: (_slope(x) * g,))
through_python = tg.custom_jvp(lambda x: tg.callback(_cubic, x, x))
through_python.defjvp(lambda xs, ts: (through_python(*xs), _slope(*xs) * ts[0]))
users_primitive = tg.elementwise("cubic", _cubic, [lambda x, result: _slope(x)], expand=_cubic)


def with_effect(x):
    tg.callback(_ignore, None, tg.stop_gradient(x))
    return x * 1


def _ignore(_):
    pass


NAMES = {
    **{name: getattr(x, name) for x in (tg.special, tg.random) for name in x.__all__},
    **{name: value for name, value in globals().items() if not name.startswith("_")},
    **DTYPES,
}

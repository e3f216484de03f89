"""One table of functions drives every law: a new function is tested by adding a row."""

import numpy as np
import pytest
from support import assert_same, looped

import tangens as tg
import tangens.numpy as tnp

UNARY = "negative positive square abs sign floor ceil trunc rint exp expm1 tanh sin cos tan arctan"
POSITIVE = "sqrt log log1p"
BINARY = "add subtract multiply divide floor_divide remainder maximum minimum logaddexp copysign"
PREDICATES = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)
REDUCTIONS = "sum prod max min mean var std argmax argmin any all"
M, T = (5, 19), (3, 4, 18)


def named(name, **options):
    return lambda xp, *args: getattr(xp, name)(*args, **options)


# Each row is a function of a namespace and arrays, and the arrays' shapes.
TABLE = {
    **{name: (named(name), M) for name in UNARY.split()},
    **{name: (lambda xp, x, name=name: getattr(xp, name)(x + 2), M) for name in POSITIVE.split()},
    **{name: (named(name), M, (19,)) for name in (BINARY + " " + PREDICATES).split()},
    **{f"{name}-all": (named(name), M) for name in REDUCTIONS.split()},
    **{f"{name}-first": (named(name, axis=0), (19, 5)) for name in REDUCTIONS.split()},
    **{f"{name}-last": (named(name, axis=-1, keepdims=True), T) for name in REDUCTIONS.split()},
    "sum-outer-axes": (named("sum", axis=(0, 2)), T),
    "sum-small": (named("sum", axis=1), (2, 3)),
    "sum-empty": (named("sum", axis=1), (3, 0)),
    "prod-empty": (named("prod"), (0,)),
    "var-ddof": (named("var", ddof=1), (7,)),
    "power": (lambda xp, x, y: (x * x + 0.1) ** y, M, M),
    "whole-powers": (lambda xp, x: x**0 + x**1 + x**2 + x**3.0 + x**7 + (x + 3) ** -2, M),
    "root-and-base": (lambda xp, x: (x + 3) ** 0.5 + 2.0**x, M),
    "where": (lambda xp, x, y: xp.where(x > y, x, 2.0), M, (5, 1)),
    "clip": (lambda xp, x: xp.clip(x, -0.5, 0.4), M),
    "tests": (lambda xp, x: xp.isfinite(x) & ~xp.isnan(x) | xp.isinf(x), (4,)),
    "matmul-small": (named("matmul"), (2, 3), (3, 4)),
    "matmul-tiled": (named("matmul"), (13, 20), (20, 19)),
    "matmul-narrow": (named("matmul"), (40, 20), (20, 3)),
    "matmul-transposed": (lambda xp, a, b: a.T @ b.T, (20, 13), (19, 20)),
    "matmul-batched": (named("matmul"), (2, 1, 7, 4), (3, 4, 9)),
    "matmul-empty": (named("matmul"), (3, 0), (0, 2)),
    "matrix-vector": (named("matmul"), (21, 19), (19,)),
    "vector-matrix": (named("matmul"), (21,), (21, 19)),
    "vector-stack": (named("matmul"), (4,), T),
    "dot-vectors": (named("dot"), (37,), (37,)),
    "dot-tensors": (named("dot"), (2, 3, 4), T),
    "dot-scalar": (named("dot"), (), (3,)),
    "outer": (named("outer"), (5,), (19,)),
    "reshape": (lambda xp, x: xp.reshape(x, (-1, 6)), T),
    "reshape-transposed": (lambda xp, x: x.transpose(2, 0, 1).reshape(9, -1) + 1, T),
    "ravel": (lambda xp, x: xp.ravel(x.T), M),
    "moveaxis": (lambda xp, x: xp.moveaxis(x, 0, -1), T),
    "swapaxes": (lambda xp, x: xp.swapaxes(x, 0, 2), T),
    "squeeze": (lambda xp, x: xp.squeeze(xp.expand_dims(x, (0, 2)), 0), M),
    "broadcast_to": (lambda xp, x: xp.broadcast_to(x, T), (4, 1)),
    "stack": (lambda xp, x, y: xp.stack([x, y, x * y], axis=-1), M, M),
    "stack-scalars": (lambda xp, x: xp.stack([x[1], x[0] * x[2]]), (3,)),
    "concatenate": (lambda xp, x, y: xp.concatenate([x, y, x[:, :0]], axis=1), M, (5, 2)),
    "concatenate-flat": (lambda xp, x, y: xp.concatenate([x, y], axis=None), (2, 2), (3,)),
    "full": (lambda xp, x: xp.full_like(x, 2) * xp.zeros_like(x) + xp.ones_like(x) * x, M),
    "linspace": (lambda xp, a, b: xp.linspace(a, b, 23), (), ()),
    "slices": (lambda xp, x: x[1:, ::-2, None, 3:17:5], T),
    "integers": (lambda xp, x: x[-1, ..., 2], T),
    "empty-slice": (lambda xp, x: x[3:1], M),
    "gather": (lambda xp, x: x[np.array([[0, 2], [2, -1]]), 1:], T),
    "gather-inner": (lambda xp, x: x[:, [0, 3, 3], [1, 1, -1]], T),
    "gather-apart": (lambda xp, x: x[1, :, [4, 0]], T),
    "plain-mask": (lambda xp, x: x[np.arange(5) % 2 == 0], M),
    "astype": (lambda xp, x: (x * 4).astype(int) + (x > 0).astype(np.int8), M),
}
rows = pytest.mark.parametrize("name", TABLE)


def case(name, dtype=np.float64, batch=()):
    function, *shapes = TABLE[name]
    rng = np.random.default_rng(0)
    args = [rng.uniform(-1.4, 1.4, (*batch, *shape)).astype(dtype)[()] for shape in shapes]
    return (lambda *xs: function(tnp, *xs)), (lambda *xs: function(np, *xs)), args


@rows
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_compiled_equals_numpy(name, dtype):
    ours, numpys, args = case(name, dtype)
    assert_same(tg.jit(ours)(*args), numpys(*args))


@rows
def test_numpys_own_function_takes_traced_values(name):
    ours, numpys, args = case(name)
    assert tg.trace(numpys)(*args) == tg.trace(ours)(*args)
    assert_same(tg.jvp(numpys, args, args)[0], numpys(*args))


@rows
def test_mapped_equals_looped(name):
    ours, numpys, args = case(name, batch=(6,))
    expected = looped(numpys, *args)
    assert_same(tg.vmap(ours)(*args), expected)
    assert_same(tg.jit(tg.vmap(ours))(*args), expected)


@pytest.mark.parametrize("name", [name for name, row in TABLE.items() if len(row) == 3])
@pytest.mark.parametrize("shared", [0, 1])
def test_mapping_one_operand(name, shared):
    ours, numpys, args = case(name, batch=(6,))
    args[shared] = np.stack([args[shared][0]] * 6)
    given = [x[0] if at == shared else x for at, x in enumerate(args)]
    axes = tuple(None if at == shared else 0 for at in range(2))
    assert_same(tg.vmap(ours, axes)(*given), looped(numpys, *args), atol=1e-14)  # Products cancel.


@rows
def test_derivatives_equal_differences(name):
    ours, _, args = case(name)
    if tg.trace(ours)(*args).output_types[0].is_float:
        tg.check_grads(ours, args, order=2)
        gradient = tg.grad(lambda *xs: tnp.sum(tnp.sin(ours(*xs))), tuple(range(len(args))))
        assert_same(tg.jit(gradient)(*args), gradient(*args), 1e-9)
    else:
        assert not tg.jvp(ours, args, args)[1].any()


def test_creation():
    def made(xp):
        return [
            xp.zeros((2, 3)), xp.ones(20, int), xp.full((2,), 1.5, np.float32), xp.eye(3, 7, 2),
            xp.identity(2), xp.arange(3, 40, 2), xp.arange(0.5, 2, 0.25), xp.linspace(0, 1, 5),
            xp.array([[1, 2], [3, 4]]), xp.asarray(2.0), xp.arange(4, dtype=float), xp.arange(0),
        ]  # fmt: skip

    assert_same(tg.jit(lambda: made(tnp))(), made(np))


def test_array_of_traced_and_plain_numbers():
    assert_same(
        tg.jit(lambda x: tnp.array([[x, 1], [2.0, x * x]]))(3.0), np.array([[3.0, 1], [2, 9]])
    )


def test_other_numpy_functions_take_constants_and_refuse_the_rest():
    assert tg.jit(lambda x: x * np.unique(tnp.arange(5.0))[2])(3.0) == 6
    with pytest.raises(TypeError, match=r"numpy\.unique is not supported.*test_functions\.py"):
        tg.grad(np.unique)(np.ones(3))

"""Products of vectors and matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.types import Value
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store, supported
from tangens.numpy.joining import stack
from tangens.numpy.shapes import checked_axes, expand_dims, merge_axes, moveaxis
from tangens.numpy.ufuncs import multiply
from tangens.primitives import contraction
from tangens.primitives.contraction import contract
from tangens.primitives.elementwise import common_shape
from tangens.primitives.indexing import read_row
from tangens.primitives.linear import broadcast, move_axis, reshape

__all__ = [
    "cross",
    "dot",
    "inner",
    "kron",
    "matmul",
    "matvec",
    "outer",
    "tensordot",
    "vdot",
    "vecdot",
    "vecmat",
]


def _factors(name: str, x1: Any, x2: Any, dtype: Any = None) -> tuple[Value, Value]:
    a, b = as_operand(x1), as_operand(x2)
    left, right = a.shape, b.shape
    if not (left and right and left[-1] == right[-2:][0]):
        cause = f"{name} cannot multiply the shapes {left} and {right}"
        cure = "The first's last axis must be as long as the second's rows. To scale, use *."
        raise ValueError(explain(cause, cure))
    if dtype is None and a.dtype == b.dtype:
        return a, b
    dtype = supported(dtype or common_dtype(a, b))
    return as_dtype(a, dtype), as_dtype(b, dtype)


@implements(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None, *, dtype: Any = None) -> Value:
    a, b = _factors("matmul", x1, x2, dtype)
    if len(b.shape) <= 2:
        return store(contract(a, b), out)
    if a.ndim == 1:
        return store(dot(a, b), out)
    leading = common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
    a, b = (broadcast(x, (*leading, *x.shape[-2:])) for x in (a, b))
    return store(contraction.matmul(a, b), out)


@implements(np.dot)
def dot(a: Any, b: Any, out: Any = None) -> Value:
    a, b = as_operand(a), as_operand(b)
    if not (a.shape and b.shape):
        return multiply(a, b, out=out)
    a, b = _factors("dot", a, b)
    return store(contract(a, move_axis(b, max(b.ndim - 2, 0), 0)), out)


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Value:
    a, b = as_operand(a), as_operand(b)
    return multiply(reshape(a, (a.size, 1)), reshape(b, (1, b.size)), out=out)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Value:
    a, b = as_operand(a), as_operand(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = checked_axes(left, a.ndim), checked_axes(right, b.ndim)
    if [a.shape[at] for at in left] != [b.shape[at] for at in right]:
        cause = f"tensordot cannot sum axes {left} of {a.shape} with axes {right} of {b.shape}"
        raise ValueError(explain(cause, "Pair axes of equal length."))
    a, b = merge_axes(a, left, last=True), merge_axes(b, right)
    dtype = common_dtype(a, b)
    return contract(as_dtype(a, dtype), as_dtype(b, dtype))


@implements(np.inner)
def inner(a: Any, b: Any) -> Value:
    a, b = as_operand(a), as_operand(b)
    return tensordot(a, b, (-1, -1) if a.shape and b.shape else 0)


def conjugated(a: Any) -> Value:
    x = as_operand(a)
    return np.conjugate(x) if x.dtype.kind == "c" else x


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Value:
    return dot(*(reshape(x, [x.size]) for x in (conjugated(a), as_operand(b))))


@implements(np.matvec)
def matvec(x1: Any, x2: Any, out: Any = None) -> Value:
    return store(release(matmul(x1, expand_dims(x2, -1))[..., 0]), out)


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any, out: Any = None) -> Value:
    return store(release(matmul(expand_dims(conjugated(x1), -2), x2)[..., 0, :]), out)


@implements(np.vecdot)
def vecdot(x1: Any, x2: Any, out: Any = None, *, axis: int = -1) -> Value:
    rows, vectors = (moveaxis(x, axis, -1) for x in (conjugated(x1), x2))
    return store(release(matvec(expand_dims(rows, -2), vectors)[..., 0]), out)


@implements(np.kron)
def kron(a: Any, b: Any) -> Value:
    a, b = as_operand(a), as_operand(b)
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    blocks = multiply(
        reshape(a, [length for n in left for length in (n, 1)]),
        reshape(b, [length for n in right for length in (1, n)]),
    )
    return reshape(blocks, [m * n for m, n in zip(left, right)])


def _components(a: Any, axis: int) -> Sequence[Value]:
    """An array with that axis first. The three components of vectors in space are read once."""
    x = as_operand(a)
    (axis,) = checked_axes(axis, x.ndim)
    rows: Value = move_axis(x, axis, 0)
    return [read_row(rows, at) for at in np.arange(3)] if rows.shape[0] == 3 else rows


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = _components(a, axisa), _components(b, axisb)

    def component(i: int, j: int) -> Value:
        return u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return component(0, 1)
    if not len(u) == len(v) == 3:
        cause = f"cross cannot multiply vectors of {len(u)} and {len(v)} components"
        raise ValueError(explain(cause, "Give both 3 components, or both 2."))
    return stack([component(1, 2), component(2, 0), component(0, 1)], axisc)

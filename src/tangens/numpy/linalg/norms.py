"""Norms of vectors and matrices. At zero, where a norm has a corner, its derivative is zero."""

import math
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.types import Shape, Value
from tangens.numpy.linalg.arguments import floats, like_numpy, matrices, option, squares
from tangens.numpy.linalg.log_determinants import slogdet
from tangens.numpy.linalg.matrices import conjugate, identity_like
from tangens.numpy.linalg.solving import inverse
from tangens.numpy.linalg.spectra import svdvals
from tangens.numpy.reductions import norm_sqrt
from tangens.numpy.shapes import checked_axes
from tangens.primitives.complex import magnitude, real_dtype, real_part
from tangens.primitives.elementwise import select
from tangens.primitives.logic import stop_gradient


def squared(x: Value) -> Value:
    """The squares of the magnitudes."""
    return real_part(x * conjugate(x))


def _along(x: Value, ord: Any, axes: Shape) -> Value:
    """The norm of the vectors that lie along these axes."""
    if isinstance(ord, str):
        raise ValueError(explain(f"a vector has no norm of order {ord!r}", "Give a number."))
    if ord is None or ord == 2:
        return norm_sqrt(tnp.sum(squared(x), axes))
    if ord == 0:
        return tnp.sum(x != 0, axes, real_dtype(x.dtype))
    if ord == 1 or (ord == math.inf and x.size == 0):
        return tnp.sum(magnitude(x), axes)
    if ord in (math.inf, -math.inf):
        return (tnp.max if ord > 0 else tnp.min)(magnitude(x), axes)
    power = float(ord)
    powers = tnp.sum(magnitude(x) ** power, axes)
    result = powers ** (1 / power)
    return select(result == 0, 0, result)


def _across(x: Value, ord: Any, axes: Shape) -> Value:
    """The norm of the matrices whose rows and columns are these two axes."""
    if ord in (None, "fro", "f"):
        return _along(x, 2, axes)
    x = tnp.moveaxis(x, axes, (-2, -1))
    # Each is a vector norm of the singular values, or of the sums of columns or of rows.
    orders = {"nuc": 1} | {p * sign: sign * math.inf for p in (1, 2, math.inf) for sign in (1, -1)}
    outer = option("ord", ord, orders)
    if ord in ("nuc", 2, -2):
        return _along(svdvals(x), outer, (-1,))
    return _along(tnp.sum(magnitude(x), -2 if abs(ord) == 1 else -1), outer, (-1,))


def _axes(x: Value, axis: Any) -> Shape:
    return tuple(range(x.ndim)) if axis is None else checked_axes(axis, x.ndim)


@like_numpy
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    (x,) = floats(x)
    axes = _axes(x, axis)
    if len(axes) not in (1, 2) and not (ord is None and axis is None):
        cause = f"linalg.norm takes a norm along one or two axes, not {len(axes)}"
        raise ValueError(explain(cause, "Name them with axis, or use linalg.vector_norm."))
    result = (_across if len(axes) == 2 else _along)(x, ord, axes)
    return tnp.expand_dims(result, axes) if keepdims else result


@like_numpy
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Value:
    (x,) = floats(x)
    axes = _axes(x, axis)
    result = _along(x, ord, axes)
    return tnp.expand_dims(result, axes) if keepdims else result


@like_numpy
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Value:
    return norm(x, ord, (-2, -1), keepdims)


@like_numpy
def cond(x: Any, p: Any = None) -> Value:
    if p in (None, 2, -2):
        s = svdvals(a := matrices("cond", x))
        s = s / stop_gradient(s[..., :1])  # A quotient's second derivative squares the scale.
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        a = squares("cond", x)
        is_singular = slogdet(stop_gradient(a)).sign == 0
        safe = select(is_singular[..., None, None], identity_like(a), a)
        ratio = matrix_norm(a, ord=p) * matrix_norm(inverse(safe), ord=p)
        ratio = select(is_singular, np.nan, ratio)
    return select((ratio != ratio) & tnp.all(a == a, (-2, -1)), math.inf, ratio)

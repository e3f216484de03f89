"""Sums, extrema and their kin."""

import builtins
import math
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.types import BOOL, FLOAT64, INT64, DType, Shape, Value
from tangens.numpy.creation import astype
from tangens.numpy.dispatch import Function, as_dtype, as_operand, implements, supported
from tangens.numpy.shapes import checked_axes
from tangens.primitives.arithmetic import divide, sqrt
from tangens.primitives.elementwise import select
from tangens.primitives.linear import positions, reduce_sum, reshape, spread
from tangens.primitives.power import raise_to
from tangens.primitives.reductions import reduce_max, reduce_min, reduce_prod

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def _axes(x: Value, axis: Any) -> Shape:
    return tuple(range(x.ndim)) if axis is None else checked_axes(axis, x.ndim)


def _reduce(primitive: Function, x: Value, axis: Any, keepdims: bool) -> Value:
    axes = _axes(x, axis)
    if primitive in (reduce_max, reduce_min) and builtins.any(x.shape[at] == 0 for at in axes):
        cause = f"an array of shape {x.shape} has no largest or smallest element"
        raise ValueError(explain(cause, "Reduce along axes that are not empty."))
    result = primitive(x, axes)
    if keepdims:
        result = reshape(result, [1 if at in axes else n for at, n in enumerate(x.shape)])
    return result if axes else release(result)


def _widened(a: Any, dtype: Any) -> Value:
    """The operand in the dtype that NumPy adds and multiplies it up in."""
    x = as_operand(a)
    wide: DType = (
        x.dtype if x.dtype.kind == "f" else np.dtype("u8") if x.dtype.kind == "u" else INT64
    )
    return as_dtype(x, supported(dtype or wide))


def _floating(a: Any, dtype: Any) -> Value:
    x = as_operand(a)
    return as_dtype(x, supported(dtype or (x.dtype if x.dtype.kind == "f" else FLOAT64)))


def _count(x: Value, axis: Any) -> int:
    return math.prod(x.shape[at] for at in _axes(x, axis))


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_sum, _widened(a, dtype), axis, keepdims)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_prod, _widened(a, dtype), axis, keepdims)


@implements(np.max)
def max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_max, as_operand(a), axis, keepdims)


@implements(np.min)
def min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_min, as_operand(a), axis, keepdims)


amax = implements(np.amax)(max)
amin = implements(np.amin)(min)


@implements(np.any)
def any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_sum, as_dtype(a, BOOL), axis, keepdims)


@implements(np.all)
def all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return _reduce(reduce_prod, as_dtype(a, BOOL), axis, keepdims)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Value:
    x = _floating(a, dtype)
    return astype(sum(x, axis, keepdims=keepdims) / _count(x, axis), x.dtype)


@implements(np.var)
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Value:
    x = _floating(a, dtype)
    squares = raise_to(x - mean(x, axis, keepdims=True), 2)
    return divide(sum(squares, axis, keepdims=keepdims), builtins.max(_count(x, axis) - ddof, 0))


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False
) -> Value:
    return sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _first_extremum(primitive: Function, a: Any, axis: int | None, keepdims: bool) -> Value:
    x = as_operand(a)
    if axis is None:
        found = _first_extremum(primitive, reshape(x, [x.size]), 0, False)
        return reshape(found, [1] * x.ndim) if keepdims else found
    (axis,) = axes = _axes(x, axis)
    chosen = (x == spread(_reduce(primitive, x, axis, False), x.shape, axes)) | (x != x)
    return _reduce(reduce_min, select(chosen, positions(x.shape, axis), x.size), axis, keepdims)


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
    return _first_extremum(reduce_max, a, axis, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Value:
    return _first_extremum(reduce_min, a, axis, keepdims)

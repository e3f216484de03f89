"""Sums, products, means, variances and extrema, with and without NaN."""

import math
from functools import partial
from typing import Any

import numpy as np

from tangens.control.cond import cond
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.interpreter import is_staging
from tangens.core.tracer import operand
from tangens.core.types import BOOL, FLOAT64, INT64, DType, Function, Shape, Value
from tangens.numpy import ufuncs
from tangens.numpy.dispatch import as_dtype, as_operand, holds_tracers, implements, store, supported
from tangens.numpy.shapes import broadcast_to, reduced_axes
from tangens.primitives.arithmetic import add, maximum, minimum, sqrt
from tangens.primitives.elementwise import elementwise, multiply, select
from tangens.primitives.indexing import concatenate, read_row, read_span
from tangens.primitives.linear import (
    iota,
    kept_shape,
    positions,
    reduce_sum,
    reshape,
    spread,
    transpose,
)
from tangens.primitives.logic import require
from tangens.primitives.reductions import reduce_max, reduce_min, reduce_prod
from tangens.primitives.squares import SmoothSquare, with_square

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "array_equal",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "prod",
    "ptp",
    "std",
    "sum",
    "var",
]

_BLOCK = 1024
_WIDE: dict[str, DType] = {"b": INT64, "i": INT64, "u": np.dtype("u8")}
# Each reduction, with the operation that it repeats and that operation's identity.
_FOLDS: dict[Function, tuple[Function, int | None]] = {
    reduce_sum: (add, 0),
    reduce_prod: (multiply, 1),
    reduce_max: (maximum, None),
    reduce_min: (minimum, None),
}

_norm_sqrt = elementwise(
    "norm_sqrt",
    np.sqrt,
    [lambda x, result: select(result == 0, 0, 0.5 / result)],
    expand=sqrt,
    cost=4,
    expand_complex=False,
)


def norm_sqrt(squares: Value) -> Value:
    """`sqrt` for a sum of squares. At the corner at zero, its derivative is set to 0."""
    squares = operand(squares)
    return with_square(_norm_sqrt(squares), SmoothSquare((), squares))


def weights_like(x: Value, axes: Shape, weights: Any) -> Value:
    """Weights of the shape of `x`, from ones of that shape or of the shape of its `axes`."""
    w = as_operand(weights)
    if w.shape == x.shape:
        return w
    if w.shape != tuple(x.shape[at] for at in axes):
        cause = f"weights of shape {w.shape} do not fit the axes {axes} of the shape {x.shape}"
        raise ValueError(explain(cause, "Give them the shape of the array, or of those axes."))
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return spread(transpose(w, np.argsort(axes).tolist()), x.shape, others)


def _mask(where: Any, x: Value) -> Value:
    return broadcast_to(as_dtype(where, BOOL), x.shape)


def _reduce(
    primitive: Function,
    x: Value,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    axes, (combine, identity) = reduced_axes(x, axis), _FOLDS[primitive]
    is_empty = 0 in (shape := x.shape) and 0 in map(shape.__getitem__, axes)
    neutral = initial if identity is None else identity
    if neutral is None and (is_empty or where is not True):
        cause = f"an array of shape {x.shape} may have no largest or smallest element"
        raise ValueError(explain(cause, "Pass initial=, the result where none is left to compare."))
    if where is not True:
        x = select(_mask(where, x), x, as_dtype(neutral, x.dtype))
    if is_empty:  # The sum of no elements gives zeros of the right shape.
        result = add(reduce_sum(x, axes), as_dtype(neutral, x.dtype))
    else:
        result = primitive(x, axes)
    if initial is not None:
        result = combine(result, as_dtype(initial, x.dtype))
    if keepdims:
        result = reshape(result, kept_shape(shape, axes))
    result = result if axes else release(result)
    return result if out is None else store(result, out)


def widened(a: Any, dtype: Any = None) -> Value:
    """The operand in the dtype of NumPy's `sum` and `prod`, which widen integers to 64 bits."""
    x = as_operand(a)
    wide = dtype or _WIDE.get(x.dtype.kind)
    return x if wide is None else as_dtype(x, supported(wide))


def floating(a: Any, dtype: Any = None) -> Value:
    """The operand in the dtype of NumPy's `mean`, which turns integers into float64."""
    x = as_operand(a)
    return as_dtype(x, supported(dtype or FLOAT64)) if dtype or x.dtype.kind not in "fc" else x


def _count(x: Value, axis: Any, keepdims: bool, where: Any) -> Value:
    if where is True:
        return math.prod(x.shape if axis is None else [x.shape[at] for at in reduced_axes(x, axis)])
    return sum(_mask(where, x), axis, np.finfo(np.result_type(x.dtype, 1.0)).dtype, None, keepdims)


@implements(np.sum)
def sum(a: Any, axis: Any = None, dtype: Any = None, *rest: Any, **options: Any) -> Value:
    return _reduce(reduce_sum, widened(a, dtype), axis, *rest, **options)


@implements(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *rest: Any, **options: Any) -> Value:
    return _reduce(reduce_prod, widened(a, dtype), axis, *rest, **options)


def _reduction(original: Function, primitive: Function, dtype: DType | None = None) -> Function:
    def traced(a: Any, *rest: Any, **options: Any) -> Value:
        x = as_operand(a) if dtype is None else as_dtype(a, dtype)
        return _reduce(primitive, x, *rest, **options)

    return implements(original)(traced)


max, amax = _reduction(np.max, reduce_max), _reduction(np.amax, reduce_max)
min, amin = _reduction(np.min, reduce_min), _reduction(np.amin, reduce_min)
any, all = _reduction(np.any, reduce_sum, BOOL), _reduction(np.all, reduce_prod, BOOL)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Value:
    return sum(as_dtype(a, BOOL), axis, keepdims=keepdims)


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Value:
    return ufuncs.subtract(max(a, axis, None, keepdims), min(a, axis, None, keepdims), out=out)


@implements(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Value:
    x = floating(a, dtype)
    total = _reduce(reduce_sum, x, axis, keepdims=keepdims, where=where)
    found = total / _count(x, axis, keepdims, where)
    return store(found if found.dtype == x.dtype else release(as_dtype(found, x.dtype)), out)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    correction: float | None = None,
    **given: Any,
) -> Value:
    if (correction is not None and ddof) or given.keys() - {"mean"}:
        cause = "var and std take ddof or correction, not both, and no unknown keyword"
        raise ValueError(explain(cause, "Leave out the one that is not needed."))
    x = floating(a, dtype)
    deviations = x - (given["mean"] if given else mean(x, axis, keepdims=True, where=where))
    squares = (
        np.real(deviations) ** 2 + np.imag(deviations) ** 2
        if x.dtype.kind == "c"
        else deviations**2
    )
    total = sum(squares, axis, keepdims=keepdims, where=where)
    dof = _count(x, axis, keepdims, where) - (ddof if correction is None else correction)
    return ufuncs.divide(total, as_dtype(ufuncs.maximum(dof, 0), total.dtype), out=out)


@implements(np.std)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any, **options: Any
) -> Value:
    return store(norm_sqrt(var(a, axis, dtype, None, *rest, **options)), out)


def _skipping_nan(original: Function, reduction: Function) -> Function:
    def traced(a: Any, *rest: Any, where: Any = True, **options: Any) -> Value:
        x = as_operand(a)
        return reduction(x, *rest, where=(x == x) & as_dtype(where, BOOL), **options)

    return implements(original)(traced)


nansum, nanprod = _skipping_nan(np.nansum, sum), _skipping_nan(np.nanprod, prod)
nanmean = _skipping_nan(np.nanmean, mean)
nanvar, nanstd = _skipping_nan(np.nanvar, var), _skipping_nan(np.nanstd, std)


def _has_numbers(x: Value, axis: Any, keepdims: bool, certain: Value) -> Value:
    """Whether each slice has a number. A long array is not searched if all are `certain` to."""
    search = partial(any, axis=axis, keepdims=keepdims)
    if x.size <= 16 * _BLOCK or not is_staging():
        return search(x == x)
    return cond(all(certain), lambda: certain, lambda: search(x == x))


def _extremum_skipping_nan(original: Function, extremum: Function, worst: float) -> Function:
    def traced(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Value:
        x = as_operand(a)
        if x.dtype.kind != "f":
            return extremum(x, axis, out, keepdims, initial, where)
        found = extremum(select(x == x, x, worst), axis, None, keepdims, initial, where)
        if initial is None:
            found = select(_has_numbers(x, axis, keepdims, found != worst), found, np.nan)
        return store(found, out)

    return implements(original)(traced)


nanmax = _extremum_skipping_nan(np.nanmax, max, -np.inf)
nanmin = _extremum_skipping_nan(np.nanmin, min, np.inf)


def _first_extremum(primitive: Function, a: Any, axis: int | None, keepdims: bool) -> Value:
    x = as_operand(a)
    if axis is None or not x.shape:
        found = _first_extremum(primitive, reshape(x, [x.size]), axis or 0, False)
        return reshape(found, [1] * x.ndim) if keepdims else found
    (axis,) = axes = reduced_axes(x, axis)
    if x.ndim == 1 and x.size > 16 * _BLOCK:
        return reshape(_first_by_blocks(primitive, x), [1] * keepdims)
    chosen = (x == spread(_reduce(primitive, x, axis), x.shape, axes)) | (x != x)
    indices = select(chosen, positions(x.shape, axis), x.size)
    return _reduce(reduce_min, indices, axis, keepdims=keepdims)


def _first_by_blocks(primitive: Function, x: Value) -> Value:
    """Finds the block with the extremum and searches that, so a long vector is read only once."""
    count = x.size // _BLOCK
    blocks = reshape(read_span(x, 0, range(count * _BLOCK)), (count, _BLOCK))
    last = reshape(read_span(x, 0, range(x.size - _BLOCK, x.size)), (1, _BLOCK))
    extrema = concatenate([primitive(blocks, [1]), primitive(last, [1])], 0)
    start = minimum(_first_extremum(primitive, extrema, 0, False) * _BLOCK, x.size - _BLOCK)
    block = read_row(x, start + iota(length=_BLOCK))
    return start + _first_extremum(primitive, block, 0, False)


def _arg_extremum(original: Function, primitive: Function, nan: float | None = None) -> Function:
    """With `nan`, a NaN counts as that value, which loses every comparison."""

    def traced(
        a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> Value:
        x = as_operand(a)
        if nan is None:
            return store(_first_extremum(primitive, x, axis, keepdims), out)
        filled = select(x == x, x, nan) if x.dtype.kind == "f" else x
        index = _first_extremum(primitive, filled, axis, keepdims)
        cause, cure = f"{original.__name__} meets a slice that is all NaN", "Leave that slice out."
        has_number = any(x == x, axis, keepdims=keepdims)
        return store(require(has_number, index, ValueError, cause, cure), out)

    return implements(original)(traced)


argmax, argmin = _arg_extremum(np.argmax, reduce_max), _arg_extremum(np.argmin, reduce_min)
nanargmax = _arg_extremum(np.nanargmax, reduce_max, -np.inf)
nanargmin = _arg_extremum(np.nanargmin, reduce_min, np.inf)


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Value:
    if not holds_tracers([a1, a2]):
        return np.array_equal(a1, a2, equal_nan)
    x, y = as_operand(a1), as_operand(a2)
    return x.shape == y.shape and all((x == y) | ((x != x) & (y != y) & equal_nan))

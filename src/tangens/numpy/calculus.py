"""Differences, integrals and interpolation of sampled functions."""

from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.types import BOOL, FLOAT64, Value
from tangens.numpy import reductions
from tangens.numpy.creation import asarray
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements
from tangens.numpy.elementwise import clip, where
from tangens.numpy.joining import concatenate
from tangens.numpy.running import cumulative_sum
from tangens.numpy.shapes import (
    checked_axes,
    moveaxis,
    ravel,
    reduced_axes,
    sliced,
)
from tangens.numpy.sorting import argsort, searchsorted
from tangens.numpy.ufuncs import isnan
from tangens.primitives.indexing import read_row
from tangens.primitives.linear import broadcast, kept_shape, reshape

__all__ = ["diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def _neighbours(x: Value, axis: int) -> tuple[Value, Value]:
    return sliced(x, axis, np.s_[:-1]), sliced(x, axis, np.s_[1:])


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Value:
    x = asarray(a)
    if n < 0:
        raise ValueError(explain(f"there is no difference of order {n}", "Use 0 or more."))
    if n == 0:
        return x
    (axis,) = checked_axes(axis, x.ndim)
    pieces = [as_operand(piece) for piece in (prepend, x, append) if piece is not None]
    row = kept_shape(x.shape, (axis,))
    x = concatenate([piece if piece.shape else broadcast(piece, row) for piece in pieces], axis)
    for _ in range(n):
        before, after = _neighbours(x, axis)
        x = after != before if x.dtype == BOOL else after - before
    return x


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Value:
    heights = asarray(y)
    (own,) = checked_axes(axis, heights.ndim)
    if x is not None and as_operand(x).ndim == 1:
        dx = reshape(steps := diff(x), (len(steps), *(1,) * (heights.ndim - own - 1)))
    elif x is not None:
        dx = diff(x, axis=axis)
    before, after = _neighbours(heights, own)
    return reductions.sum(dx * (after + before) / 2.0, axis)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y = reductions.floating(f)
    axes, spacings = reduced_axes(y, axis), varargs or (1.0,)
    if len(spacings) == 1 and not as_operand(spacings[0]).shape:
        spacings *= len(axes)
    if edge_order not in (1, 2) or any(y.shape[at] <= edge_order for at in axes):
        cause = f"an array of shape {y.shape} has no gradient with edge_order={edge_order}"
        cure = "Use order 1 or 2, and more points than that on each axis."
        raise ValueError(explain(cause, cure))
    shapes = [as_operand(spacing).shape for spacing in spacings]
    fits = all(shape in ((), (y.shape[at],)) for shape, at in zip(shapes, axes))
    if len(shapes) != len(axes) or not fits:
        cause = f"spacings of shapes {shapes} do not fit the axes {axes} of {y.shape}"
        raise ValueError(explain(cause, "Give each axis a step, or a coordinate for each point."))
    derivatives = tuple(
        asarray(moveaxis(_derivative(moveaxis(y, at, -1), spacing, edge_order), -1, at), y.dtype)
        for at, spacing in zip(axes, spacings)
    )
    return derivatives[0] if len(derivatives) == 1 else derivatives


def _derivative(y: Value, spacing: Any, edge_order: int) -> Value:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    if as_operand(spacing).shape:
        steps = diff(reductions.floating(spacing))
        secants, (left, right) = diff(y) / steps, _neighbours(steps, 0)
        middle = (right * secants[..., :-1] + left * secants[..., 1:]) / (left + right)
    else:
        secants, middle = diff(y) / spacing, (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
    first, last = secants[..., :1], secants[..., -1:]
    if edge_order == 2:  # A parabola's secant is the mean of the derivatives at its two ends.
        first, last = 2 * first - middle[..., :1], 2 * last - middle[..., -1:]
    return concatenate([first, middle, last], -1)


@implements(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Value:
    x, xp = (asarray(given, FLOAT64) for given in (x, xp))
    fp = asarray(fp, common_dtype(xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        cause = f"interp cannot use points of shape {xp.shape} with values of shape {fp.shape}"
        raise ValueError(explain(cause, "Pass two vectors of one length, not empty."))
    if period is not None:
        x, xp, fp, left, right = x % abs(period), *_periodic(xp, fp, abs(period)), None, None
    inside = _on_segments(x, xp, fp) if len(xp) > 1 else fp[0]
    below, above = (fp[at] if end is None else end for at, end in ((0, left), (-1, right)))
    return release(as_dtype(where(x < xp[0], below, where(x > xp[-1], above, inside)), fp.dtype))


def _periodic(xp: Value, fp: Value, period: Value) -> tuple[Value, Value]:
    """One period's points in order, with a neighbour from the periods on either side."""
    order = argsort(xp % period)
    xp, fp = xp[order] % period, fp[order]
    return concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])


def _on_segments(x: Value, xp: Value, fp: Value) -> Value:
    segment = clip(searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    x0, x1, f0, f1 = (read_row(table, segment + end) for table in (xp, fp) for end in (0, 1))
    slope = (f1 - f0) / (x1 - x0)
    forward, backward = slope * (x - x0) + f0, slope * (x - x1) + f1
    line = where(isnan(forward) | (x == x1), backward, forward)
    # An infinite value makes the line NaN, but the result is known at the ends or if it is flat.
    exact = where(x == x1, f1, where((x == x0) | ((f0 == f1) & (x == x)), f0, np.nan))
    return where(isnan(line), exact, line)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Value:
    before, after = _neighbours(ravel(ary), 0)
    pieces = [piece for piece in (to_begin, after - before, to_end) if piece is not None]
    return concatenate(pieces, None, dtype=before.dtype)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Value:
    x = asarray(p, common_dtype(p, period))
    steps, half = diff(x, axis=axis), period / 2 if x.dtype.kind == "f" else period // 2
    wrapped = (steps + half) % period - half
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    shifts = cumulative_sum(jumps, axis=axis, dtype=x.dtype, include_initial=bool(x.shape[axis]))
    return x + shifts

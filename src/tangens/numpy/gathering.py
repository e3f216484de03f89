"""Arrays made of copies of another's elements: repeated, rolled and padded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.demands import Demand
from tangens.core.errors import explain
from tangens.core.tracer import Tracer, known
from tangens.core.types import INT64, SMALL, Function, Value
from tangens.numpy import reductions, ufuncs
from tangens.numpy.creation import as_shape
from tangens.numpy.dispatch import as_dtype, as_operand, implements
from tangens.numpy.joining import concatenate
from tangens.numpy.quantiles import median
from tangens.numpy.sequences import linspace
from tangens.numpy.shapes import along, broadcast_to, checked_axes, moveaxis
from tangens.numpy.taking import take
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import read, read_row, read_span, rolled, write
from tangens.primitives.linear import broadcast, iota, reshape

__all__ = ["pad", "repeat", "roll", "tile"]

_COUNTS = Demand("a count that sets the result's shape", "Pass plain integers.")


def _plain_counts(counts: Any) -> Value:
    found = np.asarray(known(as_operand(counts), _COUNTS))
    if found.size and (found.dtype.kind not in "biu" or found.min() < 0):
        raise ValueError(explain(f"{found} cannot count elements", "Use integers of 0 or more."))
    return found.astype(INT64)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Value:
    (x, axis), counts = along(a, axis), _plain_counts(repeats)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if counts.size != 1:
        return take(x, np.repeat(np.arange(length), counts), axis)
    count = counts.item()
    copies = broadcast(reshape(x, (*before, length, 1, *after)), (*before, length, count, *after))
    return release(reshape(copies, (*before, length * count, *after)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Value:
    x, counts = as_operand(A), as_shape(_plain_counts(reps))
    ndim = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (ndim - len(own)) + own for own in (counts, x.shape))))
    x = reshape(x, [n for _, length in pairs for n in (1, length)])
    copies = broadcast(x, [n for pair in pairs for n in pair])
    return release(reshape(copies, [count * length for count, length in pairs]))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Value:
    x = as_operand(a)
    if axis is None:
        return reshape(roll(reshape(x, [x.size]), shift, 0), x.shape)
    shifts, axes = as_operand(shift), as_shape(axis)
    for which, own in np.broadcast(range(shifts.size), axes):
        (own,), steps = checked_axes(own, x.ndim), shifts[which] if shifts.shape else shifts
        if not (length := x.shape[own]):
            continue
        if isinstance(steps, Tracer):
            x = take(x, iota(length=length) - steps, own, mode="wrap")
        else:
            x = rolled(x, shift=int(steps) % length, axis=own)
    return release(x)


Widths = list[tuple[int, int]]
"""For each axis, how many elements to put before and after."""
Padding = Callable[[Value, int, Any], Value]
"""`(x, width, setting)` gives the `width` rows to put before the first row of `x`."""


def _constant(x: Value, width: int, value: Any) -> Value:
    return broadcast(as_dtype(value, x.dtype), (width, *x.shape[1:]))


def _ramp(x: Value, width: int, end: Any) -> Value:
    return linspace(end, x[0], width, endpoint=False, dtype=x.dtype)


def _statistic(reduction: Function, x: Value, width: int, length: Any) -> Value:
    found = reduction(x[:length], 0)
    return _constant(x, width, found if found.dtype == x.dtype else ufuncs.rint(found))


def _copies(mode: Any, x: Value, width: int, reflect_type: str | None) -> Value:
    copies = read_row(x, np.pad(np.arange(len(x)), (width, 0), mode)[:width])
    if reflect_type != "odd" or len(x) == 1:
        return copies
    # An odd reflection flips the values about the edge. Two shift them by 2 * (x[0] - x[-1]).
    period = len(x) - (mode == "reflect")
    reflections = reshape(np.arange(width)[::-1] // period + 1, (width, *(1,) * (x.ndim - 1)))
    flipped = select(reflections % 2 == 1, 2 * x[0] - copies, copies)
    return select(
        reflections > 1, flipped + as_dtype(reflections // 2, x.dtype) * 2 * (x[0] - x[-1]), flipped
    )


_STATISTICS = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
_LOCAL_MODES = "constant", "empty", "linear_ramp", "edge", "reflect", "symmetric"
"""The modes that read only the `width + 1` rows nearest to the edge."""
_COPIED: dict[str, Callable[[range, int], range]] = {
    "edge": lambda rows, width: rows[:1],
    "wrap": lambda rows, width: rows[-width:],
    "reflect": lambda rows, width: rows[width:0:-1],
    "symmetric": lambda rows, width: rows[width - 1 :: -1],
}
"""Which rows each of these modes puts before the first, if the padding is narrower than they."""
# Each mode's padding, its keyword and that keyword's default.
_MODES: dict[str, tuple[Padding, str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "linear_ramp": (_ramp, "end_values", 0),
    **{mode: (partial(_copies, mode), None, None) for mode in ("edge", "wrap")},
    **{mode: (partial(_copies, mode), "reflect_type", "even") for mode in ("reflect", "symmetric")},
    **{mode: (partial(_statistic, f), "stat_length", None) for mode, f in _STATISTICS.items()},
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Value:
    x = as_operand(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _padded_by(mode, pad(x, widths), widths, options)
    if mode not in _MODES:
        raise ValueError(explain(f"pad has no mode {mode!r}", f"Use one of {', '.join(_MODES)}."))
    padding, keyword, default = _MODES[mode]
    if unknown := options.keys() - {keyword}:
        cause = f"pad's mode {mode!r} does not take {', '.join(sorted(unknown))}"
        cure = f"Its keyword is {keyword}." if keyword else "It has none."
        raise ValueError(explain(cause, cure))
    setting = options.get(keyword or "", default)
    is_one_number = not isinstance(setting, list | tuple) and not np.ndim(setting)
    if padding is _constant and is_one_number and x.size > SMALL:  # This fuses into a stencil.
        return release(_framed(x, widths, as_dtype(setting, x.dtype)))
    is_narrow = all(max(pair) < length for pair, length in zip(widths, x.shape))
    if mode in _COPIED and setting != "odd" and is_narrow and x.size > SMALL:
        return release(_with_copied_rims(x, widths, mode))
    settings = _settings(setting, x.ndim)
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, settings)):
        pieces, whole = [x], range(x.shape[axis])
        for position, width, setting, direction in ((0, before, first, 1), (2, after, last, -1)):
            if width:
                span = whole[::direction][: width + 1 if mode in _LOCAL_MODES else None]
                rows = padding(moveaxis(read_span(x, axis, span), axis, 0), width, setting)
                pieces.insert(position, moveaxis(rows[::direction], 0, axis))
        x = concatenate(pieces, axis)
    return release(x)


def _inner_window(x: Value, widths: Widths) -> tuple[range, ...]:
    return tuple(range(before, before + n) for (before, _), n in zip(widths, x.shape))


def _framed(x: Value, widths: Widths, value: Value) -> Value:
    shape = [length + sum(pair) for pair, length in zip(widths, x.shape)]
    return write(broadcast(value, shape), x, window=_inner_window(x, widths), mode="set")


def _with_copied_rims(x: Value, widths: Widths, mode: Any) -> Value:
    """Each rim is one slice, which is written in place. So is its cotangent.

    It is added to -0.0, which changes no number and leaves no zeros for the derivative to mask.
    """
    nothing = np.negative(np.zeros((), x.dtype)) if x.dtype.kind in "fc" else x.dtype.type(0)
    padded, window = _framed(x, widths, nothing), list(_inner_window(x, widths))
    for axis, ((before, after), inner) in enumerate(zip(widths, tuple(window))):
        whole, copied = range(inner.stop + after), _COPIED[mode]
        rims = whole[:before], whole[inner.stop :]
        for rim, source in zip(rims, [copied(inner, before), copied(inner[::-1], after)[::-1]]):
            if rim:
                window[axis] = source
                part = read(padded, window=tuple(window))
                window[axis] = rim
                part = broadcast(part, list(map(len, window)))
                padded = write(padded, part, window=tuple(window), mode="add")
        window[axis] = whole
    return padded


def _widths(given: Any, ndim: int) -> Widths:
    widths = np.zeros((ndim, 2), int)
    for axis, counts in given.items() if isinstance(given, dict) else [(..., given)]:
        widths[axis] = _plain_counts(counts)
    return list(map(tuple, widths.tolist()))


def _settings(given: Any, ndim: int) -> Any:
    """A mode's setting as a `(before, after)` pair for each axis."""
    if given is None or isinstance(given, str | int | float):
        return [(given, given)] * ndim
    return broadcast_to(given, (ndim, 2))


def _padded_by(function: Function, x: Value, widths: Widths, options: Any) -> Value:
    """The user's function writes the padding of each 1-D slice in turn."""
    for axis, pair in enumerate(widths):
        lines = moveaxis(x, axis, -1)
        for position in np.ndindex(lines.shape[:-1]):
            function(lines[(*position, ...)], pair, axis, options)
    return x

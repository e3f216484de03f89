"""Evaluating polynomials, and multiplying them, which is convolution."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.control.scan import fori_loop
from tangens.core.errors import explain
from tangens.core.tracer import operand
from tangens.core.types import Type, Value
from tangens.numpy.creation import asarray
from tangens.numpy.dispatch import as_operand, common_dtype, implements
from tangens.numpy.products import conjugated
from tangens.numpy.shapes import atleast_1d, flip
from tangens.numpy.ufuncs import clip
from tangens.primitives.elementwise import common_shape, select
from tangens.primitives.indexing import concatenate, read_row, read_span
from tangens.primitives.linear import iota, zeros

__all__ = ["convolve", "correlate", "polyval"]

_MOST_TERMS_TO_UNROLL = 16


def _fold(count: int, step: Callable[[Value, Value], Value], type: Type) -> Value:
    """`total = step(k, total)` for each `k` in turn, starting from zeros."""
    total = zeros(type)
    if count > _MOST_TERMS_TO_UNROLL:
        return fori_loop(0, count, lambda k, total: step(operand(k), total), total)
    for k in np.arange(count):
        total = step(k, total)
    return asarray(total) if total.shape else total


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Value:
    p, x = as_operand(p), as_operand(x)
    type = Type(common_shape("polyval", [p.shape[1:], x.shape]), common_dtype(p, x))
    return _fold(len(p), lambda k, total: total * x + read_row(p, k), type)


def _vectors(a: Any, v: Any, mode: str) -> tuple[Value, Value]:
    a, v = atleast_1d(a, v)
    if not (a.ndim == v.ndim == 1 and a.size and v.size and mode in ("valid", "same", "full")):
        cause = f"arrays of shapes {a.shape} and {v.shape} cannot be convolved in mode {mode!r}"
        cure = "Pass vectors that are not empty, and the mode 'valid', 'same' or 'full'."
        raise ValueError(explain(cause, cure))
    return a, v


def _slide(signal: Value, taps: Value, mode: str) -> Value:
    """The dot product of the taps with each window of a signal that is no shorter."""
    dtype, overhang = common_dtype(signal, taps), len(taps) - 1
    before = {"valid": 0, "same": len(taps) // 2, "full": overhang}[mode]
    after = overhang - before if mode == "same" else before
    whole = range(len(signal) - overhang)

    def windows(starts: range) -> Value:
        def step(k: Value, total: Value) -> Value:
            tap = read_row(taps, k)
            if starts is whole and isinstance(k, np.integer):
                return total + read_span(signal, 0, range(k, k + len(whole))) * tap
            places = iota(length=len(starts)) + (starts.start + k)
            if starts is whole:
                return total + read_row(signal, places) * tap
            nearest = clip(places, 0, len(signal) - 1)  # Padding with zeros would give 0 * inf.
            return select(places == nearest, total + read_row(signal, nearest) * tap, total)

        return _fold(len(taps), step, Type((len(starts),), dtype))

    parts = range(-before, 0), whole, range(len(whole), len(whole) + after)
    return concatenate([windows(starts) for starts in parts if starts], 0)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Value:
    a, v = _vectors(a, conjugated(v), mode)
    return _slide(a, v, mode) if len(a) >= len(v) else flip(_slide(v, a, mode))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Value:
    signal, taps = sorted(_vectors(a, v, mode), key=len, reverse=True)
    return _slide(signal, flip(taps), mode)

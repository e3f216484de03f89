"""Polynomials, and their product, which is convolution."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from tangens.control.scan import fori_loop
from tangens.core.errors import explain
from tangens.core.tracer import Tracer, operand
from tangens.core.types import Function, Type, Value
from tangens.numpy.creation import array, asarray
from tangens.numpy.dispatch import as_operand, common_dtype, implements
from tangens.numpy.elementwise import clip
from tangens.numpy.joining import append
from tangens.numpy.products import conjugated
from tangens.numpy.running import cumulative_prod
from tangens.numpy.shapes import atleast_1d, flip
from tangens.numpy.ufuncs import add, subtract
from tangens.primitives.elementwise import common_shape, select
from tangens.primitives.indexing import concatenate, read_row, read_span
from tangens.primitives.linear import broadcast, iota, zeros

__all__ = [
    "convolve",
    "correlate",
    "polyadd",
    "polyder",
    "polyfit",
    "polyint",
    "polysub",
    "polyval",
    "vander",
]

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


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Value:
    x = as_operand(x)
    if x.ndim != 1:
        cause = f"vander takes a vector, not an array of shape {x.shape}"
        raise ValueError(explain(cause, "Ravel it, or map with tg.vmap."))
    count, dtype = len(x) if N is None else N, np.promote_types(x.dtype, int)
    factors = broadcast(x[:, None], (len(x), max(count - 1, 0)))
    powers = cumulative_prod(factors, axis=1, dtype=dtype, include_initial=count > 0)
    return powers if increasing else array(flip(powers, 1))


def _on_coefficients(original: Function) -> Callable[[Function], Function]:
    """Like `implements`, but leaves a `poly1d`, which holds plain numbers, to NumPy."""

    def declare(traced: Function) -> Function:
        @wraps(traced)
        def either(*args: Any, **options: Any) -> Any:
            if not any(isinstance(x, np.poly1d) for x in args):
                return traced(*args, **options)
            return original(*(np.array(x) if isinstance(x, Tracer) else x for x in args), **options)

        return implements(original)(either)

    return declare


def _aligned(*polynomials: Any) -> list[Value]:
    own = atleast_1d(*polynomials)
    length = max(map(len, own))
    paddings = (zeros(Type((length - len(p), *p.shape[1:]), p.dtype)) for p in own)
    return [concatenate([padding, p], 0) for padding, p in zip(paddings, own)]


polyadd = _on_coefficients(np.polyadd)(lambda a1, a2: add(*_aligned(a1, a2)))
polysub = _on_coefficients(np.polysub)(lambda a1, a2: subtract(*_aligned(a1, a2)))


def _times(m: int) -> range:
    if m < 0:
        raise ValueError(explain(f"the order {m} is negative", "Use 0 or more."))
    return range(m)


@_on_coefficients(np.polyder)
def polyder(p: Any, m: int = 1) -> Value:
    p = asarray(p)
    for _ in _times(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@_on_coefficients(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Value:
    p, constants = asarray(p), atleast_1d(0.0 if k is None else k)
    for step in _times(m):
        p = append(p / np.arange(len(p), 0, -1), constants[step if len(constants) > 1 else 0])
    return p


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y = as_operand(x) + 0.0, as_operand(y) + 0.0
    design, each = vander(x, len(_times(deg)) + 1), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        design, y = design * as_operand(w)[:, None], y * as_operand(w)[each]
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    scale = np.linalg.norm(design, axis=0)  # Columns of one size round less.
    design = design / scale
    scaled, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    if full:
        return scaled / scale[each], residuals, rank, singular_values, rcond
    if not cov:
        return scaled / scale[each]
    if cov != "unscaled" and len(x) <= deg + 1:
        cause = f"{len(x)} points leave no residual to scale the covariance by"
        raise ValueError(explain(cause, 'Fit more points, or pass cov="unscaled".'))
    variance = 1 if cov == "unscaled" else residuals / (len(x) - deg - 1)
    q, r = np.linalg.qr(design)  # `design.T @ design` would square the condition number.
    root = np.linalg.inv(r) / scale[:, None]
    covariance = root @ np.linalg.solve(q.T @ q, root.T) if q.dtype.kind == "c" else root @ root.T
    return scaled / scale[each], covariance[(slice(None), *each)] * variance

"""Reading and writing parts of arrays, and joining arrays.

A window says what to take along each axis: a `range`, None for "by the next index operand", or a
`Shifted` range, which starts at that operand. The index operands are in range and share one shape,
and the part that a window selects has that shape followed by the lengths of the ranges. So slices,
integers and gathers are one primitive.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from tangens.core.interpreter import Params
from tangens.core.primitive import Applied, Primitive, Section, Tangents, bind
from tangens.core.staging import Staged
from tangens.core.tangent import Zeros
from tangens.core.types import INT64, SMALL, Shape, Type, Value
from tangens.primitives.elementwise import select
from tangens.primitives.linear import (
    Linear,
    batch_length,
    broadcast_rows,
    filled_in,
    full,
    iota,
    masked,
    moved,
    offsets,
    positions,
    reshape,
    without,
    zeros,
)
from tangens.primitives.plain import add_to


@dataclass(frozen=True)
class Shifted:
    """A range whose start is an index operand. It is not empty, and lies within its axis."""

    length: int
    step: int = 1

    def __len__(self) -> int:
        return self.length


Window: TypeAlias = tuple[range | Shifted | None, ...]


def part_shape(window: Window, indices: Sequence[Any]) -> Shape:
    """The shape of what a window selects."""
    leading = indices[0].shape if indices else ()
    return (*leading, *(len(span) for span in window if span is not None))


@lru_cache(maxsize=4096)
def _arrangement(window: Window) -> tuple[list[int] | None, tuple[Any, ...]] | None:
    if Shifted in map(type, window):
        return None
    order = sorted(range(len(window)), key=lambda axis: window[axis] is not None)
    spans = (span for span in window if isinstance(span, range))
    slices = (
        slice(s.start, s.stop if s.stop >= 0 else None, s.step) if s else slice(0) for s in spans
    )
    return None if order == sorted(order) else order, (..., *slices)


def _sliced(x: Value, window: Window, indices: Sequence[Value]) -> tuple[Value, Sequence[Value]]:
    """A view of `x` and the indices into its first axes. Its other axes are cut to the window."""
    if not (arrangement := _arrangement(window)):
        return x, _as_gather(window, indices)
    order, key = arrangement
    return (x.transpose(order) if order else x)[key], indices


def _as_gather(window: Window, indices: Sequence[Value]) -> Sequence[Value]:
    """An index array for every axis, which together select the same part."""
    shape, given = part_shape(window, indices), iter(indices)
    leading = indices[0].ndim
    along, arrays = iter(np.indices(shape, sparse=True)[leading:]), []
    for span in window:
        start = np.int64(span.start) if isinstance(span, range) else next(given)
        start = start.reshape(start.shape + (1,) * (len(shape) - leading))
        arrays.append(start if span is None else start + span.step * next(along))
    return np.broadcast_arrays(*arrays)


def _add_at(view: Value, indices: Sequence[Value], part: Value) -> None:
    """NumPy's `add.at` is quick only on a single axis, so short rows go a column at a time."""
    if len(indices) == 1 and view.ndim == 2 and view.shape[1] <= SMALL:
        for column in range(view.shape[1]):
            np.add.at(view[:, column], indices[0].ravel(), part[..., column].ravel())
    elif len(indices) == view.ndim == 1:
        np.add.at(view, indices[0].ravel(), part.ravel())
    elif len(indices) == view.ndim and view.flags.c_contiguous:
        np.add.at(view.ravel(), np.ravel_multi_index(indices, view.shape).ravel(), part.ravel())
    else:
        np.add.at(view, tuple(indices), part)


def write_in_place(
    x: Value, part: Value, indices: Sequence[Value], window: Window, mode: str
) -> None:
    """What `write` does, to a NumPy array itself."""
    view, indices = _sliced(x, window, indices)
    if mode == "set":
        view[*indices] = part
    elif not indices:
        add_to(view, part)
    elif indices[0].shape:
        _add_at(view, indices, part)
    else:
        view[*indices] += part


def _batch_window(
    window: Window, indices: Sequence[Value], mapped: Sequence[bool], length: int, along_rows: bool
) -> tuple[Window, list[Value]]:
    """The window and indices that select every row's part, from a batch if `along_rows`."""
    if not any(mapped) and not any(index.shape for index in indices):
        return (range(length), *window), list(indices)
    shape = indices[0].shape[mapped[0] :]
    rows = [broadcast_rows(index, flag, length, shape) for index, flag in zip(indices, mapped)]
    if along_rows:
        return (None, *window), [positions((length, *shape), 0), *rows]
    return window, rows


class Read(Linear):
    """`read(x, *indices, window)` is the part of `x` that the window selects."""

    accumulates = is_view = True
    plain_vjp = Primitive.plain_vjp

    def evaluate(self, x: Value, *indices: Value, window: Window) -> Value:
        view, arrays = _sliced(x, window, indices)
        if len(arrays) == 1 and arrays[0].shape and view.flags.c_contiguous:
            return view.take(arrays[0], 0)  # It is several times as quick on rows.
        return view[*arrays]

    def result_type(self, x: Type, *indices: Type, window: Window) -> Type:
        return Type(part_shape(window, indices), x.dtype)

    def simplify(self, x: Value, *indices: Value, window: Window) -> Value | None:
        return x if window == tuple(map(range, x.shape)) else None

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        x, *indices = applied.args

        def add(total: Value, part: Value) -> Value:
            return write(total, part, *indices, **applied.params, mode="accumulate")

        total = moved(
            add, filled_in(applied.running[0], x), cotangent, in_place=bool(applied.running[0])
        )
        if indices and indices[0].shape:  # A gather often leaves out bad data, as `where` does.
            total.zeros = Zeros.MASKED
        return [total]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        length = batch_length(args, mapped)
        window, indices = _batch_window(params["window"], args[1:], mapped[1:], length, mapped[0])
        return self(args[0], *indices, window=window)

    def section(self, axis: int, x: Type, *indices: Type, window: Window) -> Section | None:
        leading = indices[0].ndim if indices else 0
        if axis < leading:
            return Section(
                [None, *[axis] * len(indices)], lambda _, *args: self(*args, window=window)
            )
        own = [at for at, span in enumerate(window) if span is not None][axis - leading]
        if window[own] != range(x.shape[own]):
            return None
        rest = without(window, own)
        return Section([own, *[None] * len(indices)], lambda _, *args: self(*args, window=rest))


class Write(Linear):
    """`write(x, part, *indices, window, mode)` is `x` with `part` set in it or added to it.

    The modes are "set", where the last of repeated indices wins, "add" and "accumulate".
    """

    is_update = True
    plain_vjp = Primitive.plain_vjp

    def evaluate(self, x: Value, part: Value, *indices: Value, window: Window, mode: str) -> Value:
        write_in_place(result := np.array(x), part, indices, window, mode)
        return result[()]

    def result_type(self, x: Type, part: Type, *indices: Type, window: Window, mode: str) -> Type:
        if part != Type(part_shape(window, indices), x.dtype):
            raise ValueError(f"{part} does not fit the window {window} of {x}")
        return x

    def simplify(
        self, x: Value, part: Value, *indices: Value, window: Window, mode: str
    ) -> Value | None:
        if mode != "set":
            return None
        if window == tuple(map(range, x.shape)):
            return part
        # `x[a:b] += v` updates a view, and then stores that view where it already is.
        staged = isinstance(part, Staged) and part.node.primitive is read
        return x if staged and read(x, *indices, window=window).unwrap() is part else None

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        params = applied.params
        (x, part, *indices), window = applied.args, params["window"]
        inside = moved(lambda x: read(x, *indices, window=window), cotangent)
        if params["mode"] != "set":
            return [cotangent, inside]
        if applied.active[1] and indices and indices[0].shape:
            survives = _survivors(x.shape, part.shape, indices, window)
            inside = masked(lambda x: select(survives, x, 0), inside)
        if not applied.active[0]:
            return [None, inside]
        outside = masked(lambda x: self(x, zeros(part), *indices, **params), cotangent, True)
        return [outside, inside]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        length = batch_length(args, mapped)
        x, part = (broadcast_rows(v, m, length, v.shape[m:]) for v, m in zip(args[:2], mapped))
        window, indices = _batch_window(params["window"], args[2:], mapped[2:], length, True)
        return self(x, part, *indices, window=window, mode=params["mode"])

    def section(
        self, axis: int, x: Type, part: Type, *indices: Type, window: Window, mode: str
    ) -> Section | None:
        if window[axis] != range(x.shape[axis]):
            return None
        own, rest = len(part_shape(window[:axis], indices)), without(window, axis)
        axes = [axis, own, *[None] * len(indices)]
        return Section(axes, lambda _, *args: self(*args, window=rest, mode=mode))


def _survivors(shape: Shape, part: Shape, indices: Sequence[Value], window: Window) -> Value:
    """Which elements of a part are not overwritten by a later one with the same index."""
    labels = reshape(iota(length=math.prod(part)), part)
    winners = write(full(shape, 0, INT64), labels, *indices, window=window, mode="set")
    return read(winners, *indices, window=window) == labels


class Concatenate(Linear):
    """Joins arrays along an axis that they already have."""

    def __call__(self, pieces: Sequence[Value], axis: int) -> Value:
        return pieces[0] if len(pieces) == 1 else bind(self, *pieces, axis=axis)

    def evaluate(self, *pieces: Value, axis: int) -> Value:
        return np.concatenate(pieces, axis)

    def result_type(self, *pieces: Type, axis: int) -> Type:
        before, after = pieces[0].shape[:axis], pieces[0].shape[axis + 1 :]
        return Type((*before, sum(x.shape[axis] for x in pieces), *after), pieces[0].dtype)

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        axis = applied.params["axis"]
        starts = offsets(piece.shape[axis] for piece in applied.args)
        return [
            moved(partial(read_span, axis=axis, span=span), cotangent) if wanted else None
            for wanted, span in zip(applied.active, map(range, starts, starts[1:]))
        ]

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        axis = applied.params["axis"]
        starts, before = offsets([x.shape[axis] for x in applied.args]), [slice(None)] * axis
        return [cotangent[*before, span] for span in map(slice, starts, starts[1:])]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        length = batch_length(args, mapped)
        rows = [broadcast_rows(x, flag, length, x.shape[flag:]) for x, flag in zip(args, mapped)]
        return self(rows, params["axis"] + 1)

    def section(self, along: int, /, *pieces: Type, axis: int) -> Section | None:
        if along == axis:
            return None
        return Section([along] * len(pieces), lambda _, *args: self(args, axis - (axis > along)))


class Roll(Linear):
    """Moves the elements `shift` places along an axis. Those that leave come in at the front."""

    is_native = False

    def result_type(self, x: Type, shift: int, axis: int) -> Type:
        return x

    def expand(self, x: Value, shift: int, axis: int) -> Value:
        cut = -shift % x.shape[axis]
        spans = range(cut, x.shape[axis]), range(cut)
        return concatenate([read_span(x, axis, span) for span in spans], axis)

    def transpose(self, cotangent: Value, x: Type, shift: int, axis: int) -> Value:
        return self(cotangent, shift=-shift, axis=axis)

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(args[0], shift=params["shift"], axis=params["axis"] + 1)

    def section(self, along: int, /, x: Type, shift: int, axis: int) -> Section | None:
        if along == axis:
            return None
        return Section([along], lambda _, row: self(row, shift=shift, axis=axis - (axis > along)))


read = Read("read")
write = Write("write")
concatenate = Concatenate("concatenate")
rolled = Roll("roll")


def span_window(shape: Shape, axis: int, span: range | None) -> Window:
    """The window that takes `span` along one axis and everything along the others."""
    return tuple(span if other == axis else range(n) for other, n in enumerate(shape))


def read_span(x: Value, axis: int, span: range) -> Value:
    return read(x, window=span_window(x.shape, axis, span))


def read_row(x: Value, index: Value) -> Value:
    return read(x, index, window=span_window(x.shape, 0, None))


def set_row(x: Value, places: Value, values: Value) -> Value:
    """The counterpart of `read_row`. Of repeated places, the last wins."""
    return write(x, values, places, window=(None,), mode="set")


def stack_rows(rows: Sequence[Value]) -> Value:
    return concatenate([reshape(row, (1, *row.shape)) for row in rows], 0)

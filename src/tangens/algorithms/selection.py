"""Order statistics and partitions along the last axis, in linear time, with NaN last."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np

from tangens.algorithms.cumulative import running_sum
from tangens.algorithms.long_sorts import count
from tangens.algorithms.sorting import (
    AlongRows,
    argsort,
    each_row,
    in_order,
    is_short,
    order_margins,
    precedes,
    sort,
)
from tangens.control.cond import cond
from tangens.control.scan import fori_loop
from tangens.core.interpreter import Params
from tangens.core.primitive import Pieces, Primitive
from tangens.core.tracer import operand
from tangens.core.types import INT64, Shape, Type, Value
from tangens.primitives.arithmetic import add, maximum, minimum
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import concatenate, read_row, read_span, set_row
from tangens.primitives.linear import batch_length, broadcast_rows, full, iota, reshape

_SHORTEST_SAMPLED = 2000
"""The length from which sampling finds one rank sooner than a full sort does."""
_MOST_RANKS = 3
_DEVIATIONS = 3
"""How many standard deviations a sample's ranks may stray before the row is sorted in full."""


def suits_selection(x: Value, ranks: int) -> bool:
    """Whether so many ranks are found sooner without sorting each row."""
    is_long = x.shape[-1] >= _SHORTEST_SAMPLED * ranks**2
    return bool(x.size and x.dtype.kind in "iuf" and 0 < ranks <= _MOST_RANKS and is_long)


def _sample(row: Value) -> Value:
    """One element from each stretch of the row, sorted. The places follow no short period."""
    size = round((2 * len(row)) ** (2 / 3))
    steps = np.arange(size)
    offsets = steps * steps % 65521 * 40503 % 65521 % (len(row) // size)
    return sort(read_row(row, steps * len(row) // size + offsets), stable=False)


def _brackets(row: Value, rank: Value) -> tuple[Value, Value, int]:
    """Two values that very likely enclose this rank, and room for the elements between them."""
    size = len(sample := _sample(row))
    margin = math.ceil(_DEVIATIONS * math.sqrt(size) / 2)
    first, last = (convert(rank * (size / len(row)), INT64) + x for x in (-margin, margin + 1))
    ends = (
        (-np.inf, np.nan)
        if row.dtype.kind == "f"
        else attrgetter("min", "max")(np.iinfo(row.dtype))
    )
    least, most = map(row.dtype.type, ends)
    low = select(first < 0, least, read_row(sample, maximum(first, 0)))
    high = select(last >= size, most, read_row(sample, minimum(last, size - 1)))
    return low, high, round(2 * margin + 1 + _DEVIATIONS * math.sqrt(2 * margin)) * len(row) // size


def _selected(row: Value, ranks: Value) -> Value:
    """Floyd and Rivest's selection of two neighbouring ranks.

    Only the few elements between two brackets are sorted. Those that equal a bracket are just
    counted, so ties take no room.
    """
    low, high, room = _brackets(row, read_row(ranks, np.int64(0)))

    def keep(at: Value, state: Any) -> Any:
        """What is not kept is overwritten at the next step, which is cheaper than a branch."""
        kept, filled = state
        is_between = ((value := read_row(row, at)) > low) & ~(value >= high)  # `high` may be NaN.
        return set_row(kept, minimum(filled, room), value), filled + is_between

    kept, filled = fori_loop(0, len(row), keep, (full((room + 1,), 0, row.dtype), np.int64(0)))
    kept = sort(select(iota(length=room + 1) < filled, kept, high), stable=False)
    below, start = count(row < low), count(row <= low)
    end = select(high == high, count(row <= high), len(row))
    is_enclosed = (low == low) & (count((ranks < below) | (ranks >= end)) == 0)
    return cond(
        is_enclosed & (filled <= room),
        lambda: select(
            ranks < start, low, read_row(kept, minimum(maximum(ranks - start, 0), room))
        ),
        lambda: read_row(sort(row, stable=False), ranks),
    )


def _places_of(x: Value, ranks: Value, values: Value) -> Value:
    """Where the elements of these ranks and values are, if ties keep their order."""
    last, places = x.ndim - 1, []
    for at in range(ranks.shape[-1]):
        rank, value = (read_span(y, last, range(at, at + 1)) for y in (ranks, values))
        is_below = precedes(x, value)
        ties = running_sum(
            convert(~is_below & ~precedes(value, x), INT64), axis=last, reverse=False
        )
        before = count(ties <= rank - reshape(count(is_below), rank.shape))
        places.append(reshape(before, rank.shape))
    return minimum(concatenate(places, last), x.shape[-1] - 1)  # No check follows.


class OrderStatistics(Primitive):
    """The elements that sorting each row would put at its own `ranks`, which are in range.

    The ranks come in pairs. The second of each equals the first, or is one more.
    """

    def evaluate(self, x: Value, ranks: Value) -> Value:
        return np.take_along_axis(np.sort(x), ranks, -1)

    def evaluate_on_gpu(self, xp: Any, x: Value, ranks: Value) -> Value:
        return xp.take_along_axis(xp.sort(x), ranks, -1)

    def result_type(self, x: Type, ranks: Type) -> Type:
        return Type(ranks.shape, x.dtype)

    def expand(self, x: Value, ranks: Value) -> Value:
        def select_all(row: Value, own: Value) -> Value:
            pairs = (read_span(own, 0, range(at, at + 2)) for at in range(0, len(own), 2))
            return concatenate([_selected(row, pair) for pair in pairs], 0)

        if suits_selection(x, ranks.shape[-1] // 2):
            return each_row(select_all, x, ranks)
        return in_order(ranks, sort(x, stable=False))

    def jvp(self, tangents: Sequence[Value], result: Value, *args: Any, **params: Any) -> Value:
        return in_order(_places_of(args[0], args[1], result), tangents[0])

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        length = batch_length(args, mapped)
        return self(*(broadcast_rows(x, m, length, x.shape[m:]) for x, m in zip(args, mapped)))

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        pieces = Pieces(
            lambda order, x, _: order_margins(order, x),
            lambda x, _: argsort(x, stable=True),
            lambda order, x, ranks: in_order(in_order(ranks, order), x),
            is_kink=True,
        )
        return pieces if types[0].dtype.kind == "f" else None


def _sorts_in_full(x: Value, ranks: Shape) -> bool:
    return not x.size or is_short(x) or x.dtype.kind == "c" or not 0 < len(ranks) <= _MOST_RANKS


class ArgPartition(AlongRows):
    """Places that put the elements of these `ranks` where a stable sort would.

    Those elements are the pivots. They split a row into parts: below the first, equal to it,
    between it and the next, and so on. Each part keeps its order, so there is one right answer.
    """

    is_differentiable = False

    def evaluate(self, x: Value, ranks: Shape) -> Value:
        if _sorts_in_full(x, ranks):
            return argsort.evaluate(x, stable=True)
        return np.argsort(_parts_by(np, x, ranks), stable=True)

    def evaluate_on_gpu(self, xp: Any, x: Value, ranks: Shape) -> Value:
        return xp.argsort(x if _sorts_in_full(x, ranks) else _parts_by(xp, x, ranks), kind="stable")

    def result_type(self, x: Type, ranks: Shape) -> Type:
        return Type(x.shape, INT64)

    def expand(self, x: Value, ranks: Shape) -> Value:
        if _sorts_in_full(x, ranks):
            return argsort(x, stable=True)
        return each_row(partial(_distributed, ranks=ranks), x)

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        pieces = Pieces(
            order_margins, lambda x, **_: argsort(x, stable=True), lambda order, x: order
        )
        return pieces if types[0].dtype.kind == "f" else None


def _parts_by(xp: Any, x: Value, ranks: Shape) -> Value:
    """The number of each element's part, by NumPy or CuPy."""
    ordered = np.partition(x, ranks) if xp is np and len(ranks) == 1 else xp.sort(x)
    parts, is_nan = xp.zeros(x.shape, np.uint8), x != x
    for pivot in (ordered[..., rank : rank + 1] for rank in ranks):
        parts += is_nan | (x >= pivot)
        parts += is_nan | (x > pivot)
    return parts


def _number_or_infinity(x: Value) -> Value:
    """A pivot of NaN then leaves the NaNs a later part, which changes no element's place."""
    return select(x == x, x, np.inf) if x.dtype.kind == "f" else x


def _distributed(row: Value, ranks: Shape) -> Value:
    """A counting sort of the places, by the number of the part that each element is in."""
    found = order_statistics(row, np.repeat(np.array(ranks, INT64), 2))
    pivots = [read_row(found, at) for at in np.arange(0, len(found), 2)]
    flags = [flag for x in pivots for flag in (precedes(row, x), row <= _number_or_infinity(x))]
    parts = operand(len(flags) - reduce(add, (convert(x, np.dtype(np.uint8)) for x in flags)))

    def place(at: Value, state: Any) -> Any:
        (order, heads), part = state, read_row(parts, at)
        target = heads[-1]
        for k, head in enumerate(heads[:-1]):
            target = select(part == k, head, target)
        return set_row(order, target, at), [head + (part == k) for k, head in enumerate(heads)]

    heads = [np.int64(0), *(count(parts <= k) for k in range(len(flags)))]
    return fori_loop(0, len(row), place, (full(row.shape, 0, INT64), heads))[0]


order_statistics = OrderStatistics("order_statistics")
argpartition = ArgPartition("argpartition")

"""Sorting and searching along the last axis, with NaN after every number.

A short sort is a network of selects, which runs across SIMD lanes. A long one calls NumPy's C
routines, or in exported code is a merge sort.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from tangens.algorithms.long_sorts import sorted_vector, sorting_order
from tangens.control.cond import cond
from tangens.control.map import map_elements, map_rows
from tangens.control.scan import fori_loop, scan
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Pieces, Primitive
from tangens.core.tracer import operand
from tangens.core.types import INT64, DType, Type, Value
from tangens.primitives.arithmetic import add, minimum
from tangens.primitives.complex import imaginary_part, real_part
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import concatenate, read, read_row, read_span, stack_rows
from tangens.primitives.linear import full, iota, positions, reshape
from tangens.primitives.logic import (
    bitcast,
    bitwise_and,
    bitwise_or,
    equal,
    invert,
    less,
    less_equal,
)

Side = Literal["left", "right"]

_LONGEST_NETWORK = 32
_LONGEST_TRANSPOSITION = 12
_FEWEST_TO_REPAIR = 1000
_SHORTEST_GUESSED = 128


def precedes(a: Value, b: Value) -> Value:
    if a.dtype.kind == "c":
        return _precedes_by_keys(_keys(a), _keys(b))
    if a.dtype.kind != "f":
        return less(a, b)
    return bitwise_and(invert(less_equal(b, a)), equal(a, a))


def _keys(z: Value) -> list[Value]:
    """What NumPy sorts a complex number by: which of its parts are NaN, and then its parts."""
    parts = [real_part(z), imaginary_part(z)]
    return [*(convert(invert(equal(x, x)), INT64) for x in parts), *parts]


def _precedes_by_keys(a: Sequence[Value], b: Sequence[Value]) -> Value:
    """The first keys that differ decide."""
    first = precedes(a[0], b[0])
    if len(a) == 1:
        return first
    is_tie = invert(precedes(b[0], a[0]))
    return bitwise_or(first, bitwise_and(is_tie, _precedes_by_keys(a[1:], b[1:])))


def _merge_network(length: int) -> Iterator[tuple[int, int]]:
    """The pairs of places that Batcher's odd-even merge sort puts in order, one after another."""
    for level in range((length - 1).bit_length()):
        run = 2**level
        for gap in (run >> shift for shift in range(level + 1)):
            for start in range(gap % run, length - gap, 2 * gap):
                for low in range(start, min(start + gap, length - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap


def _transposition_network(length: int) -> Iterator[tuple[int, int]]:
    """Odd-even transposition sort. It compares more pairs, but only neighbours, so it is stable."""
    return ((low, low + 1) for step in range(length) for low in range(step % 2, length - 1, 2))


def _by_network(
    x: Value,
    is_before: Callable[..., Value],
    with_places: bool = False,
    network: Callable[[int], Iterator[tuple[int, int]]] = _merge_network,
) -> Value:
    """Sort each row. If `with_places`, return the indices that sort it instead."""

    def sort_row(row: Value) -> Value:
        places = np.arange(len(row))
        items = [[read_row(row, at), at][: 1 + with_places] for at in places]
        for low, high in network(len(row)):
            swaps, pairs = is_before(*items[high], *items[low]), list(zip(items[low], items[high]))
            items[low] = [select(swaps, b, a) for a, b in pairs]
            items[high] = [select(swaps, a, b) for a, b in pairs]
        return stack_rows([item[-1] for item in items])

    return each_row(sort_row, x)


def _merged_order(x: Value) -> Value:
    """The indices that sort each row, by a bottom-up merge sort, which is stable."""
    length, last = x.shape[-1], x.shape[-1] - 1

    def sort_row(row: Value) -> Value:
        def merge_runs(level: Value, order: Value) -> Value:
            run = np.int64(1) << level

            def take_one(heads: tuple[Value, Value], place: Value) -> tuple[Any, Value]:
                start = place & -(2 * run)
                middle, end = minimum(start + run, length), minimum(start + 2 * run, length)
                i, j = (select(place == start, *pair) for pair in zip((start, middle), heads))
                left, right = (read_row(order, minimum(at, last)) for at in (i, j))
                is_less = precedes(read_row(row, right), read_row(row, left))
                is_right = (j < end) & ((i >= middle) | is_less)
                return (i + ~is_right, j + is_right), select(is_right, right, left)

            return scan(take_one, (np.int64(0), np.int64(0)), iota(length=length))[1]

        return fori_loop(0, last.bit_length(), merge_runs, iota(length=length))

    return each_row(sort_row, x)


def each_row(function: Callable[..., Value], *arrays: Value) -> Value:
    """Map a function from vectors to a vector over all axes but the last."""
    if not (leading := arrays[0].shape[:-1]):
        return operand(function(*arrays))
    count = math.prod(leading)
    rows = [operand(reshape(x, (count, x.shape[-1]))) for x in arrays]
    (result,), _, _ = map_rows("sort", lambda _, *own: ([operand(function(*own))], []), count, rows)
    return reshape(result, (*leading, result.shape[-1]))


def is_short(x: Value) -> bool:
    return bool(0 < x.shape[-1] <= _LONGEST_NETWORK and x.dtype.kind != "c")


def in_order(order: Value, x: Value) -> Value:
    rows = (positions(order.shape, axis) for axis in range(order.ndim - 1))
    return read(x, *rows, order, window=(None,) * order.ndim)


def order_margins(order: Value, x: Value) -> list[Value]:
    """How far each element in this order is above the one before it, and below the next."""
    ordered, last, length = in_order(order, x), x.ndim - 1, x.shape[-1]
    gaps = read_span(ordered, last, range(1, length)) - read_span(ordered, last, range(length - 1))
    end = full((*x.shape[:-1], 1), np.inf, x.dtype)
    return [concatenate([end, gaps], last), concatenate([gaps, end], last)]


class AlongRows(Primitive):
    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(*args, **params)


class Sort(AlongRows):
    """Equal floats can differ in sign, if they are zeros or NaNs. `stable` keeps their order."""

    def evaluate(self, x: Value, stable: bool) -> Value:
        """NumPy's unstable sort is several times as fast, so floats use it and are repaired."""
        result = np.sort(x, stable=stable and x.dtype.kind == "c")
        if stable and x.dtype.kind == "f":
            if not x.all():
                result[result == 0] = x[x == 0]
            if np.isnan(result[..., -1:]).any():
                result[np.isnan(result)] = x[np.isnan(x)]
        return result

    def evaluate_on_gpu(self, xp: Any, x: Value, stable: bool) -> Value:
        return xp.take_along_axis(x, xp.argsort(x, kind="stable"), -1) if stable else xp.sort(x)

    def result_type(self, x: Type, stable: bool) -> Type:
        return x

    def expand(self, x: Value, stable: bool) -> Value:
        if not x.size:
            return x
        if not is_short(x):
            if current().is_standalone:
                return in_order(_merged_order(x), x)
            return each_row(partial(sorted_vector, stable=stable), x)
        if not stable or x.dtype.kind != "f":
            return _by_network(x, precedes)
        if x.shape[-1] <= _LONGEST_TRANSPOSITION:
            return _by_network(x, precedes, network=_transposition_network)
        return _from_keys(_by_network(_distinct_keys(x), less), x.dtype)

    def jvp(self, tangents: Sequence[Value], result: Value, *args: Any, **params: Any) -> Value:
        return in_order(argsort(*args, **params), tangents[0])

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        pieces = Pieces(order_margins, partial(argsort, stable=True), in_order, is_kink=True)
        return pieces if types[0].dtype.kind == "f" else None


_KEYS_OF_ZEROS = 2 * _LONGEST_NETWORK


def _distinct_keys(x: Value) -> Value:
    """Integers that sort as the floats do. A zero's or a NaN's holds its place and its sign."""
    integer = np.dtype(f"i{x.dtype.itemsize}")
    size, is_negative = bitcast(abs(x), dtype=integer), bitcast(x, dtype=integer) < 0
    tag = 2 * convert(positions(x.shape, x.ndim - 1), integer) + convert(is_negative, integer)
    tag += select(x == 0, 0, integer.type(np.iinfo(integer).max - _KEYS_OF_ZEROS + 1))
    return select(x < 0, -size, select(x > 0, size + _KEYS_OF_ZEROS, tag))


def _from_keys(keys: Value, dtype: DType) -> Value:
    """A NaN comes back with its sign, but not its payload."""
    size = bitcast(select(keys < 0, -keys, keys - _KEYS_OF_ZEROS), dtype=dtype)
    is_zero = (keys >= 0) & (keys < _KEYS_OF_ZEROS)
    is_negative = select(is_zero | (size != size), (keys & 1) == 1, keys < 0)
    size = select(is_zero, 0, select(size != size, np.nan, size))
    return select(is_negative, -size, size)


def _stable_order(x: Value) -> Value:
    """For many wide numbers it is quicker to sort unstably, and then sort each run of ties."""
    length = x.shape[-1]
    if x.dtype.kind == "c" or x.itemsize < 4 or x.size < _FEWEST_TO_REPAIR or length >= 2**31:
        return np.argsort(x, stable=True)
    order = np.argsort(x)
    ordered = np.take_along_axis(x, order, -1)
    before, after = ordered[..., :-1], ordered[..., 1:]
    if (is_new := (before != after) & (before == before)).all():
        return order
    runs = np.zeros_like(order)
    runs[..., 1:] = np.cumsum(is_new, -1) * length
    return np.sort(runs + order) - runs


class ArgSort(AlongRows):
    is_differentiable = False

    def evaluate(self, x: Value, stable: bool) -> Value:
        if is_short(x):  # The network is stable.
            return np.argsort(x, stable=True)
        return _stable_order(x) if stable else np.argsort(x)

    def evaluate_on_gpu(self, xp: Any, x: Value, stable: bool) -> Value:
        return xp.argsort(x, kind="stable")

    def result_type(self, x: Type, stable: bool) -> Type:
        return Type(x.shape, INT64)

    def expand(self, x: Value, stable: bool) -> Value:
        if not x.size:
            return full(x.shape, 0, INT64)
        if not is_short(x):
            if current().is_standalone:
                return _merged_order(x)
            return each_row(partial(sorting_order, stable=stable), x)

        def is_before(a: Value, i: Value, b: Value, j: Value) -> Value:
            return _precedes_by_keys([a, i], [b, j])

        return _by_network(x, is_before, with_places=True)

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        pieces = Pieces(order_margins, partial(self, stable=True), lambda order, x: order)
        return pieces if types[0].dtype.kind == "f" else None


class Search(Primitive):
    """Where each of `values` belongs in a sorted vector."""

    is_differentiable = False
    cost = 100

    def evaluate(self, table: Value, values: Value, side: Side) -> Value:
        return np.searchsorted(table, values, side)

    def result_type(self, table: Type, values: Type, side: Side) -> Type:
        return Type(values.shape, INT64)

    def expand(self, table: Value, values: Value, side: Side) -> Value:
        """A bisection whose steps depend on the length alone, so that lanes take them together.

        A long table is first tried where the value would be if the entries were evenly spaced.
        """
        last = len(table) - 1

        def place(value: Value) -> Value:
            def is_past(at: Value) -> Value:
                entry = read_row(table, at)
                return precedes(entry, value) if side == "left" else invert(precedes(value, entry))

            def bisected() -> Value:
                start, length = np.int64(0), len(table)
                while half := length // 2:
                    middle = add(start, half)
                    start, length = select(is_past(middle), middle, start), length - half
                return add(start, convert(is_past(start), INT64)) if length else start

            if len(table) < _SHORTEST_GUESSED or table.dtype.kind != "f":
                return bisected()
            low, high = (read_row(table, np.int64(at)) for at in (0, last))
            steps = (value - low) * (last / (high - low)) + 0.5
            inside = select(steps > 1, select(steps < last, steps, last), 1)  # It is never NaN.
            middle = minimum(convert(inside, INT64), last - 1)
            before, at, after = (is_past(middle + offset) for offset in (-1, 0, 1))
            is_found = (before | (middle == 1)) & (~after | (middle == last - 1))
            guess = middle - 1 + sum(convert(x, INT64) for x in (before, at, after))
            return cond(is_found, lambda: guess, bisected)

        return map_elements(place, values)

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        def margins(place: Value, table: Value, values: Value) -> list[Value]:
            below = read_row(table, select(place > 0, place - 1, 0))
            above = read_row(table, select(place < len(table), place, 0))
            return [
                select(place > 0, values - below, np.inf),
                select(place < len(table), above - values, np.inf),
            ]

        return Pieces(margins) if types[0].dtype.kind == "f" and types[0].size else None


sort = Sort("sort")
argsort = ArgSort("argsort")
search = Search("searchsorted")

"""Sorts of one long vector, around NumPy's C routines, which compiled code calls by address."""

from typing import Any, NamedTuple

import numpy as np

from tangens.control.backend import backend
from tangens.control.scan import fori_loop
from tangens.core.tracer import operand
from tangens.core.types import INT64, DType, Value
from tangens.primitives.elementwise import convert, select
from tangens.primitives.foreign import foreign
from tangens.primitives.indexing import read_row, set_row
from tangens.primitives.linear import iota, reduce_sum
from tangens.primitives.logic import bitcast, require
from tangens.primitives.reductions import reduce_max, reduce_min

_UINT64 = np.dtype(np.uint64)


class _Routine(NamedTuple):
    """NumPy's "sort", "argsort" or "stable_argsort", as a foreign function."""

    name: str
    dtype: DType
    is_python: bool = False

    @property
    def address(self) -> int:
        return backend().sort_address(self.name, self.dtype)

    def __str__(self) -> str:
        return self.name


def _reordered(name: str, *arrays: Value) -> Value:
    """The last array, as the routine leaves it."""
    function, last = _Routine(name, arrays[0].dtype), len(arrays) - 1
    operands = *map(operand, arrays), np.int64(len(arrays[0])), np.int32(0)
    result, status = foreign(*operands, function=function, written=(last, last + 2))
    if name != "stable_argsort":  # The others allocate nothing, and cannot fail.
        return result
    cause, cure = "a stable sort ran out of memory", "Sort shorter rows, or pass stable=False."
    return result + require(status == 0, convert(status, INT64), MemoryError, cause, cure)


def count(flags: Value) -> Value:
    """How many hold, along the last axis."""
    return reduce_sum(convert(flags, INT64), axes=(flags.ndim - 1,))


def sorted_vector(x: Value, stable: bool) -> Value:
    if stable and x.dtype.kind == "c":
        return read_row(x, sorting_order(x, stable))
    ordered = _reordered("sort", x)
    return _with_ties_in_order(ordered, x) if stable and x.dtype.kind == "f" else ordered


def _with_ties_in_order(ordered: Value, x: Value) -> Value:
    """Equal floats differ only if they are zeros or NaNs. Those are copied again, from the last."""

    def copy_one(step: Value, state: Any) -> Any:
        ordered, zeros_end, nans_end = state
        at = len(x) - 1 - step
        is_zero, is_nan = (value := read_row(x, at)) == 0, value != value
        zeros_end, nans_end = zeros_end - is_zero, nans_end - is_nan
        place = select(is_zero, zeros_end, select(is_nan, nans_end, at))
        value = select(is_zero | is_nan, value, read_row(ordered, at))
        return set_row(ordered, place, value), zeros_end, nans_end

    steps = select(count(abs(x) > 0) < len(x), np.int64(len(x)), 0)
    return fori_loop(0, steps, copy_one, (ordered, count(x <= 0), np.int64(len(x))))[0]


def sorting_order(x: Value, stable: bool) -> Value:
    """The places that sort a vector.

    NumPy's stable sort of wide numbers is a merge sort, which is quick only on what is nearly in
    order. So each number's leading bits are packed with its place, and those are sorted first.
    """
    places = iota(length=len(x))
    if not stable:
        return _reordered("argsort", x, places)
    if x.dtype.kind == "c" or x.dtype.itemsize < 4:
        return _reordered("stable_argsort", x, places)
    width, keys = (len(x) - 1).bit_length(), _unsigned_keys(x)
    is_whole = 8 * x.dtype.itemsize + width <= 64
    leading = keys if is_whole else _fitted(keys, 64 - width)
    packed = _reordered("sort", (leading << width) | convert(places, _UINT64))
    order = convert(packed & (2**width - 1), INT64)
    return order if is_whole else _reordered("stable_argsort", x, order)


def _unsigned_keys(x: Value) -> Value:
    """Integers from 0 that sort as the numbers do. Both zeros get one key, as do all NaNs."""
    middle = np.uint64(2 ** (8 * x.dtype.itemsize - 1))
    if x.dtype.kind != "f":
        return convert(x, _UINT64) + (middle if x.dtype.kind == "i" else np.uint64(0))
    size = convert(bitcast(abs(x), dtype=np.dtype(f"u{x.dtype.itemsize}")), _UINT64)
    return select(x < 0, middle - size, middle + select(x == x, size, middle - 1))


def _fitted(keys: Value, width: int) -> Value:
    """The keys less their least, without as many of their last bits as exceed this width."""
    above = keys - reduce_min(keys, axes=(0,))
    excess = count(reduce_max(above, axes=(0,)) >> np.arange(width, 64, dtype=np.uint64) != 0)
    return above >> convert(excess, _UINT64)

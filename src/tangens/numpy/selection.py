"""NumPy's index expressions, as windows and index operands."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from tangens.algorithms.associative import suits_sorting, updated_by_sorting
from tangens.control.execution import disable_jit
from tangens.control.scan import scan
from tangens.core.caching import cached_property
from tangens.core.demands import SHAPE, tentatively
from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION, current
from tangens.core.tracer import Tracer, Weak, boxed, known, operand
from tangens.core.types import BOOL, INT64, DType, Shape, Value, type_of
from tangens.core.views import Lens
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.numpy.spans import Span, refusal, span_of, with_known_bounds
from tangens.primitives.arithmetic import maximum, minimum
from tangens.primitives.elementwise import common_shape, select
from tangens.primitives.indexing import Shifted, part_shape, read, write
from tangens.primitives.linear import broadcast, inverse_permutation, reshape, transpose
from tangens.primitives.logic import opaque, require

_PLAIN = frozenset([int, type(None), type(...)])


class Selection:
    """What `x[key]` picks from an array of this shape.

    With `clip`, an index out of range takes the nearest element, and `inside` is false there.
    With `dynamic`, a slice may have a length that is known only at run time. The selection then
    holds that slice's first element, and `at` gives the others.
    """

    def __init__(self, shape: Shape, key: Any, clip: bool = False, dynamic: bool = False) -> None:
        entries = _entries(shape, key)
        window: list[range | Shifted | None] = []
        indices: list[Value] = []
        lengths: list[int] = []
        spans: dict[int, tuple[int, Span]] = {}
        static_key: list[Any] = []
        self.inside: Value = np.True_
        for entry in entries:
            if entry is None:
                lengths.append(1)
            elif isinstance(entry, slice):
                span = span_of(entry, shape[len(window)])
                if isinstance(span, Span):
                    indices.append(operand(span.start))
                    if span.is_dynamic:
                        spans[len(lengths)] = len(indices) - 1, span
                    entry = span.example
                elif not span:
                    entry = slice(0)
                window.append(part := span.window if isinstance(span, Span) else span)
                lengths.append(len(part))
            elif entry is not Ellipsis:
                indices.append(self._in_range(entry, len(window), shape[len(window)], clip))
                window.append(None)
                entry = 0 if isinstance(indices[-1], Tracer) else indices[-1]
            static_key.append(entry)
        if spans and not dynamic:
            raise refusal("this way of indexing")
        leading = _common_index_shape(indices)
        self.window = tuple(window)
        self.indices = [operand(broadcast(index, leading)) for index in indices]
        # Index arrays that are adjacent leave their axes in place. Otherwise NumPy puts them first.
        positions, adjacent = _index_positions(entries), _are_adjacent(entries)
        before = sum(x is not Ellipsis for x in entries[: positions[0]]) if adjacent else 0
        self.shape: Shape = (*lengths[:before], *leading, *lengths[before:])
        self._unordered = (*leading, *lengths)
        axes = range(len(self.shape))
        moved = len(leading)
        self._order = [*axes[moved : moved + before], *axes[:moved], *axes[moved + before :]]
        self._is_reordered = bool(moved and before)
        self.is_view = not leading and (bool(self.shape) or any(x is Ellipsis for x in _tuple(key)))
        self.has_static_indices = not any(isinstance(index, Tracer) for index in indices)
        self.static_key, self.first_gathered = tuple(static_key), before
        self.spans = {axis + moved * (axis >= before): x for axis, x in spans.items()}
        """For each axis of unknown length, which of the indices is its start, and its span."""

    def at(self, place: Mapping[int, Value]) -> "Selection":
        """The same selection, so many elements further along each of its `spans`."""
        moved, is_single = copy.copy(self), math.prod(self.indices[0].shape) == 1
        moved.indices = [operand(reshape(x, ())) if is_single else x for x in self.indices]
        for axis, (position, span) in self.spans.items():
            moved.indices[position] = operand(moved.indices[position] + place[axis] * span.step)
        return moved

    def _in_range(self, index: Value, axis: int, length: int, clip: bool) -> Value:
        if index.dtype.kind not in "iu":
            cause = f"an index must be an integer, not {type_of(index)}"
            raise IndexError(explain(cause, "Convert it with .astype(int)."))
        if type(index) is Weak:  # A loop's range may keep it in bounds.
            (low, high), index = index.bounds, operand(index)
            if low >= 0 and high < length:
                return index
        if isinstance(index, np.generic) and -length <= int(index) < length:
            return np.int64(int(index) % length)
        if type(index) is np.ndarray and index.size and 0 <= index.min() <= index.max() < length:
            return index.astype(INT64)
        # A plain index is checked now, but a bad one in a branch must raise only if that runs.
        is_deferred = isinstance(index, Tracer) or (
            current().scope.may_not_run and not np.all((index >= -length) & (index < length))
        )
        if is_deferred and not isinstance(index, Tracer):
            index = operand(opaque(index))
        interpreter = current() if is_deferred else EVALUATION
        index, inside = interpreter.run(_wrapped, index, axis, length, clip and length > 0)
        self.inside = self.inside & inside
        return operand(index)

    def read(self, x: Value) -> Value:
        return boxed(self._picked(operand(x)))

    def _picked(self, x: Value) -> Value:
        """The same from an operand, without a box."""
        part = current().apply(read, [x, *self.indices], {"window": self.window})
        if part.shape == self.shape and not self._is_reordered:
            return part
        return operand(transpose(reshape(part, self._unordered), self._order))

    @cached_property
    def lens(self) -> Lens:
        """How to take it as a view."""
        return Lens(self._picked, self.write, itemgetter(self.static_key), self.has_static_indices)

    def read_or(self, x: Value, fill: Value) -> Value:
        """Like `read`, with `fill` where an index was out of range."""
        leading = self.indices[0].shape if self.indices else ()
        trailing = (1,) * (len(self.shape) - len(leading))
        inside = reshape(broadcast(self.inside, leading), (*leading, *trailing))
        return select(transpose(inside, self._order), self.read(x), fill)

    def write(self, x: Value, value: Any, mode: str = "set") -> Value:
        return write(x, self._part(value, x.dtype), *self.indices, window=self.window, mode=mode)

    @disable_jit(False)  # Each step of a loop in Python would copy the whole array.
    def update(self, x: Value, combine: Callable[[Value, Value], Value], value: Any) -> Value:
        """Replace the part by `combine(part, value)`. Indices may repeat, so this is a loop."""

        def step(x: Value, row: Sequence[Value]) -> tuple[Value, None]:
            new, *indices = row
            new = as_dtype(combine(read(x, *indices, window=self.window), new), x.dtype)
            return write(x, new, *indices, window=self.window, mode="set"), None

        rows = [self._part(value, x.dtype), *self.indices]
        if not (self.indices and (index := self.indices[0]).shape):
            return step(x, rows)[0]
        rows = [reshape(y, (index.size, *y.shape[index.ndim :])) for y in rows]
        if suits_sorting(combine, index.size) and Shifted not in map(type, self.window):
            return updated_by_sorting(x, combine, rows[0], rows[1:], self.window)
        return scan(step, x, rows)[0]

    def _part(self, value: Any, dtype: DType) -> Value:
        """A value to store, broadcast and laid out as the `write` primitive takes it."""
        part = as_dtype(value, dtype)
        extra = max(part.ndim - len(self.shape), 0)
        tail = zip(part.shape[::-1], self.shape[::-1])
        if any(n != 1 for n in part.shape[:extra]) or any(n not in (1, m) for n, m in tail):
            cause = (
                f"a value of shape {part.shape} cannot be stored in a part of shape {self.shape}"
            )
            raise ValueError(explain(cause, "Give it that shape, or one that broadcasts to it."))
        part = broadcast(reshape(part, part.shape[extra:]), self.shape)
        part = transpose(part, inverse_permutation(self._order))
        return reshape(part, part_shape(self.window, self.indices))


def plain_selection(shape: Shape, key: Any) -> Selection | None:
    """What a key of plain integers and slices picks, which is worked out only once."""
    parts = []
    for entry in key if type(key) is tuple else (key,):
        if type(entry) is slice:
            entry = start, stop, step = entry.start, entry.stop, entry.step
            if not (type(start) in _PLAIN and type(stop) in _PLAIN and type(step) in _PLAIN):
                return None
        elif type(entry) not in _PLAIN:
            return None
        parts.append(entry)
    return _plain_selection(shape, tuple(parts))


@lru_cache(maxsize=4096)
def _plain_selection(shape: Shape, parts: tuple[Any, ...]) -> Selection | None:
    """None if an index is out of range. That is not cached, as in a branch it may not raise."""
    try:
        key = tuple(slice(*x) if type(x) is tuple else x for x in parts)
        return EVALUATION.run(Selection, shape, key)
    except IndexError:
        return None


class MaskedKey(NamedTuple):
    """A key with one traced mask: the part that it would select if the mask were all true."""

    selection: Selection
    mask: Value
    """The mask, with trailing axes of length 1 so that it broadcasts against the part."""
    axes_after: int
    """How many axes of the part follow those that the mask covers."""
    is_moved: bool
    """Whether NumPy would put the mask's axis first, as it does for `x[0, :, mask]`."""

    @classmethod
    def parse(cls, shape: Shape, key: Any, value_axes: int) -> "MaskedKey | None":
        """None unless the key has one traced mask, along which the stored value is constant."""
        entries = list(map(_entry, _tuple(key)))
        arrays = [at for at, x in enumerate(entries) if getattr(x, "shape", ())]
        mask: Any = entries[arrays[0]] if len(arrays) == 1 else None
        if not (_is_mask(mask) and isinstance(mask, Tracer)):
            return None
        before, after = entries[: arrays[0]], entries[arrays[0] + 1 :]
        _entries(shape, (*before, np.zeros(mask.shape, BOOL), *after))  # Raises if it does not fit.
        selection = Selection(shape, (*before, *[slice(None)] * mask.ndim, *after))
        first, last = (
            sum(x is None or isinstance(x, slice) for x in part) for part in (before, after)
        )
        if not any(x is Ellipsis for x in before):
            last = len(selection.shape) - first - mask.ndim
        if value_axes > last:
            return None
        is_moved = len(selection.shape) > last + mask.ndim and not _are_adjacent(entries)
        return cls(selection, operand(reshape(mask, (*mask.shape, *[1] * last))), last, is_moved)

    def update(self, x: Value, change: Callable[[Value], Value]) -> Value:
        old = self.selection.read(x)
        return self.selection.write(x, select(self.mask, as_dtype(change(old), x.dtype), old))


def _wrapped(index: Value, axis: int, length: int, clip: bool) -> tuple[Value, Value]:
    """An index made non-negative, and a mask of where it was in range."""
    if index.dtype == np.uint64:
        index = minimum(index, 2**63 - 1)
    index = as_dtype(index, INT64)
    inside = (index >= -length) & (index < length)
    if clip:
        return minimum(maximum(select(index < 0, index + length, index), 0), length - 1), inside
    cause = f"index {{}} is out of bounds for axis {axis} with size {length}"
    cure = 'Keep it in range, or read with tg.at(x)[i].get(mode="clip").'
    index = require(inside, index, IndexError, cause, cure)
    return select(index < 0, index + length, index), np.True_


def _index_positions(entries: list[Any]) -> list[int]:
    return [at for at, x in enumerate(entries) if isinstance(x, Tracer | np.ndarray | np.generic)]


def _are_adjacent(entries: list[Any]) -> bool:
    positions = _index_positions(entries)
    return bool(positions) and positions[-1] - positions[0] + 1 == len(positions)


def _tuple(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _entry(given: Any) -> Any:
    if given is None or given is Ellipsis:
        return given
    if isinstance(given, slice):
        return with_known_bounds(given)
    if isinstance(given, list | tuple) and not given:
        return np.zeros(0, INT64)
    return given if type(given) is Weak and given.dtype == INT64 else as_operand(given)


def _is_mask(entry: Any) -> bool:
    return bool(getattr(entry, "dtype", None) == BOOL)


def _entries(shape: Shape, key: Any) -> list[Any]:
    """The key with an entry for every axis. An ellipsis stays, as it separates index arrays."""
    given = list(map(_entry, _tuple(key)))
    used = sum(x.ndim if _is_mask(x) else x is not None and x is not Ellipsis for x in given)
    ellipses = sum(x is Ellipsis for x in given)
    if used > len(shape) or ellipses > 1:
        cause = f"too many indices for an array of shape {shape}"
        raise IndexError(explain(cause, "Give at most one for each axis, and one ellipsis."))
    entries: list[Any] = []
    for entry in given if ellipses else [*given, Ellipsis]:
        if entry is Ellipsis:
            entries += [entry, *[slice(None)] * (len(shape) - used)]
        elif _is_mask(entry):
            axis = sum(x is not None and x is not Ellipsis for x in entries)
            if not entry.shape or entry.shape != shape[axis : axis + entry.ndim]:
                cause = (
                    f"a mask of shape {entry.shape} does not fit axis {axis} of the shape {shape}"
                )
                cure = "Give it the shape of the axes that it selects from."
                raise IndexError(explain(cause, cure))
            with tentatively():
                entries += np.nonzero(known(entry, SHAPE))
        else:
            entries.append(entry)
    return entries


def _common_index_shape(indices: list[Value]) -> Shape:
    shapes = [index.shape for index in indices if index.shape]
    try:
        return common_shape("indexing", shapes) if shapes else ()
    except ValueError as error:
        raise IndexError(*error.args) from None

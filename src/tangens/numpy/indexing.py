"""`x[key]`, `x[key] = value` and `at(x)[key]`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.core.array_likes import is_table
from tangens.core.boundary import release
from tangens.core.errors import TracerError, explain
from tangens.core.labelled import unlabelled
from tangens.core.strides import like_trial
from tangens.core.tracer import Box, operand
from tangens.core.types import BOOL, Shape, Value, type_of
from tangens.core.views import View
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, holds_tracers
from tangens.numpy.dynamic.array import DynamicArray, dynamic_gather, formula_of, viewed
from tangens.numpy.dynamic.parts import DynamicPart
from tangens.numpy.masked import MaskedSelection
from tangens.numpy.masked_indices import MaskedIndices
from tangens.numpy.selection import MaskedKey, Selection, plain_selection
from tangens.primitives.integers import as_index
from tangens.primitives.linear import reshape


def _is_scalar_mask(key: Any) -> bool:
    """Whether a key is one boolean. NumPy then adds an axis of length 1, and masks that."""
    return isinstance(key, bool) or (getattr(key, "dtype", None) == BOOL and not key.shape)


def _selection(shape: Shape, key: Any) -> Selection | DynamicPart:
    if gather := dynamic_gather(shape, key):
        return gather
    selection = plain_selection(shape, key) or Selection(shape, key, dynamic=True)
    return DynamicPart.of_slices(selection) if selection.spans else selection


def get_item(x: Value, key: Any) -> Value:
    if plain := plain_selection(x.shape, key):
        return View(x, plain.lens) if plain.is_view and isinstance(x, Box) else plain.read(x)
    if isinstance(key, str):
        cure = "To select by name, pass a table's columns, or dict(table)."
        raise IndexError(explain(f"a traced {type_of(x)} has no column {key!r}", cure))
    key = as_index(unlabelled(key))
    if _is_scalar_mask(key):
        return get_item(get_item(x, None), as_operand(key)[None])
    if indices := MaskedIndices.parse(key):
        return indices.read(operand(x))
    try:
        selection = _selection(x.shape, key)
    except TracerError:
        if (masked := MaskedKey.parse(x.shape, key, 0)) and not masked.is_moved:
            whole = release(masked.selection.read(operand(x)))
            return MaskedSelection(whole, masked.mask, masked.axes_after)
        raise
    if isinstance(selection, DynamicPart):
        return viewed(x, selection)
    if selection.is_view and isinstance(x, Box):
        return View(x, selection.lens)
    found = selection.read(operand(x))
    if type(found) is Box and found.ndim > 1 and isinstance(x, Box):
        entries = key if isinstance(key, tuple) else (key,)
        if len(entries) > 1 or x.may_be_reordered:  # NumPy gathers with the index arrays outermost.
            return like_trial(found, operator.getitem, (x, tuple(map(_anywhere, entries))), {})
    return found


def _anywhere(entry: Any) -> Any:
    """An entry of the same kind that is valid for any array."""
    if isinstance(entry, slice):
        return slice(None)
    if entry is None or entry is ...:
        return entry
    index = as_operand(entry)
    return index if index.shape else 0


def set_item(x: Box, key: Any, value: Any) -> None:
    if isinstance(value, DynamicArray) and value.is_view_of(x, _selection(x.shape, key)):
        return  # `x[:k] += v` updates a view, and then stores that view where it already is.
    x.write(operand(_updated(operand(x), key, value, "set")))


def _updated(x: Value, key: Any, value: Any, mode: str) -> Value:
    key, value = as_index(unlabelled(key)), unlabelled(value) if is_table(value) else value
    value = as_operand(value) if isinstance(value, list | tuple) and holds_tracers(value) else value
    if _is_scalar_mask(key):
        return reshape(_updated(x[None], as_operand(key)[None], value, mode), x.shape)
    if indices := MaskedIndices.parse(key):
        return indices.write(x, value, mode)
    is_selection = isinstance(value, MaskedSelection)
    is_dynamic = DynamicArray in map(type, (value, *(key if isinstance(key, tuple) else [key])))
    axes = 0 if is_selection else np.ndim(value)
    if not is_dynamic and (masked := MaskedKey.parse(x.shape, key, axes)):
        if is_selection and masked.is_moved:
            raise value.refusal()
        new = as_dtype(value.whole_for(masked.mask) if is_selection else value, x.dtype)
        return masked.update(x, lambda old: new if mode == "set" else old + new)
    selection = _selection(x.shape, key)
    if isinstance(selection, DynamicPart):
        return selection.write(x, formula_of(value), mode)
    if isinstance(value, DynamicArray):
        value = value.broadcast_to(selection.shape)
    return selection.write(x, value, mode)


class at:
    """Read or update part of an array without changing it. The index may be traced.

    >>> at(np.zeros(3))[1].set(5.0)
    array([0., 5., 0.])
    """

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> "Part":
        return Part(self._array, key)


class Part:
    """`at(array)[key]`. An update applies once for each time that an index occurs."""

    def __init__(self, array: Any, key: Any) -> None:
        self._array, self._key = array, key

    def set(self, value: Any) -> Value:
        """A new array with `value` here. Of repeated indices, the last wins."""
        return _updated(as_operand(self._array), self._key, value, "set")

    def add(self, value: Any) -> Value:
        """A new array with `value` added here."""
        return _updated(self._accepting(value), self._key, value, "add")

    def multiply(self, value: Any) -> Value:
        """A new array, multiplied here by `value`."""
        return self.combine(np.multiply, value)

    def min(self, value: Any) -> Value:
        """A new array with the minimum of the old element and `value` here."""
        return self.combine(np.minimum, value)

    def max(self, value: Any) -> Value:
        """A new array with the maximum of the old element and `value` here."""
        return self.combine(np.maximum, value)

    def apply(self, function: Callable[[Value], Value]) -> Value:
        """A new array with an elementwise function applied here."""
        return self.combine(lambda old, _: function(old), False)

    def combine(self, function: Callable[[Value, Value], Value], value: Any) -> Value:
        """A new array with `function(old, value)` here."""
        x = self._accepting(value)
        if masked := MaskedKey.parse(x.shape, self._key, np.ndim(value)):
            return masked.update(x, lambda old: function(old, value))
        return Selection(x.shape, self._key).update(x, function, value)

    def _accepting(self, value: Any) -> Value:
        x = as_operand(self._array)
        example = value.dtype.type(0) if isinstance(value, DynamicArray) else value
        if not np.can_cast(dtype := common_dtype(x, example), x.dtype, "same_kind"):
            cause = f"a value of type {dtype} cannot be combined into an array of {x.dtype}"
            raise TypeError(explain(cause, f"Make the array with dtype={dtype}."))
        return x

    def get(self, mode: str = "raise", fill_value: Any = None) -> Value:
        """The part. An index out of range raises, or with `mode="clip"` takes the nearest element.

        With `mode="fill"` it gives `fill_value`, by default NaN for floats and 0 for the rest.
        """
        if mode not in ("raise", "clip", "fill"):
            raise ValueError(explain(f"get has no mode {mode!r}", "Use 'raise', 'clip' or 'fill'."))
        x = as_operand(self._array)
        selection = (
            _selection(x.shape, self._key)
            if mode == "raise"
            else Selection(x.shape, self._key, True)
        )
        if isinstance(selection, DynamicPart):
            return DynamicArray.holding(selection.read(x))
        if mode != "fill":
            return release(selection.read(x))
        if fill_value is None:
            fill_value = np.nan if x.dtype.kind == "f" else 0
        return release(selection.read_or(x, as_dtype(fill_value, x.dtype)))

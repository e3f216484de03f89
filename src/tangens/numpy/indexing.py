"""`x[key]`, `x[key] = value` and `at(x)[key]`."""

from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Box, Lens, Tracer, View, operand
from tangens.core.types import BOOL, Value
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype
from tangens.numpy.selection import Selection
from tangens.primitives.elementwise import select
from tangens.primitives.linear import reshape


def get_item(x: Tracer, key: Any) -> Value:
    selection = Selection(x.shape, key)
    if selection.is_view and isinstance(x, Box):
        return View(
            x,
            Lens(
                selection.read,
                selection.write,
                lambda y: y[selection.static_key],
                selection.is_fixed,
            ),
        )
    return selection.read(operand(x))


def set_item(x: Box, key: Any, value: Any) -> None:
    x.write(operand(_updated(operand(x), key, value, "set")))


def _updated(x: Value, key: Any, value: Any, mode: str) -> Value:
    is_mask = isinstance(key, Tracer) and key.dtype == BOOL and key.shape == x.shape[: key.ndim]
    if is_mask and not as_operand(value).shape:  # The shape is fixed, whatever the mask holds.
        new = as_dtype(value, x.dtype)
        mask = reshape(key, (*key.shape, *(1,) * (x.ndim - key.ndim)))
        return select(mask, new if mode == "set" else x + new, x)
    return Selection(x.shape, key).write(x, value, mode)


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
    """`at(array)[key]`."""

    def __init__(self, array: Any, key: Any) -> None:
        self._array, self._key = array, key

    def set(self, value: Any) -> Value:
        """A new array with `value` here. Of repeated indices, the last wins."""
        return _updated(as_operand(self._array), self._key, value, "set")

    def add(self, value: Any) -> Value:
        """A new array with `value` added here, once for each time that an index occurs."""
        x = as_operand(self._array)
        if not np.can_cast(dtype := common_dtype(x, value), x.dtype, "same_kind"):
            cause = f"a value of type {dtype} cannot be added into an array of {x.dtype}"
            raise TypeError(explain(cause, f"Make the array with dtype={dtype}."))
        return _updated(x, self._key, value, "add")

    def get(self, mode: str = "raise", fill_value: Any = None) -> Value:
        """The part. An index out of range raises, or with `mode="clip"` takes the nearest element.

        With `mode="fill"` it gives `fill_value`, by default NaN for floats and 0 for the rest.
        """
        if mode not in ("raise", "clip", "fill"):
            raise ValueError(explain(f"get has no mode {mode!r}", "Use 'raise', 'clip' or 'fill'."))
        x = as_operand(self._array)
        selection = Selection(x.shape, self._key, clip=mode != "raise")
        if mode != "fill":
            return release(selection.read(x))
        if fill_value is None:
            fill_value = np.nan if x.dtype.kind == "f" else 0
        return release(selection.read_or(x, as_dtype(fill_value, x.dtype)))

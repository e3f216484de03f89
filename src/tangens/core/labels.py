"""The labels along a table's axes, and how two tables are lined up by them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.types import Value

BY_POSITION = "To go by position, take its numbers first, with x.to_numpy()."


class Axis:
    """The labels of one axis: an index, as pandas has them."""

    def __init__(self, index: Any, has_mixed_dtypes: bool = False) -> None:
        self._index, self.is_read = index, False
        self.has_mixed_dtypes = has_mixed_dtypes
        """Whether it labels columns whose own dtypes were lost in making them one array."""
        kind = index.dtype.kind
        self.is_numeric = kind in "iuf" or (kind == "O" and index.inferred_type != "string")
        """Whether a number may be one of the labels."""
        self.is_default = kind in "iuf" and index.equals(type(index)(range(len(index))))
        """Whether the labels are 0, 1, 2 and so on."""

    @property
    def index(self) -> Any:
        """Once a trace has read the labels themselves, it serves only for the same ones."""
        self.is_read = True
        return self._index

    def has_labels_of(self, other: Axis) -> bool:
        """A comparison that does not count as reading them."""
        return self._index is other._index or bool(self._index.equals(other._index))

    def agrees_with(self, other: Axis) -> bool:
        if self is other or (self.is_default and other.is_default):
            return len(self._index) == len(other._index)
        return bool(self.index.equals(other.index))

    def is_reordering_of(self, other: Axis) -> bool:
        if self.agrees_with(other) or len(self._index) != len(other._index):
            return False
        return bool(self.index.isin(other.index).all() and other.index.isin(self.index).all())

    def joined(self, other: Axis) -> Axis:
        """The axis of an operation between the two."""
        if self.agrees_with(other):
            return self
        return Axis(self.index.join(other.index, how="outer"), self.has_mixed_dtypes)

    def positions_of(self, key: Any) -> Any:
        """Where these labels are."""
        try:
            if np.ndim(key):
                return np.array([self.index.get_loc(label) for label in key], np.intp)
            return self.index.get_loc(key)
        except KeyError:
            cure = "Use one that it has. A traced table cannot gain a row or a column."
            raise KeyError(explain(f"a traced table has no label {key!r}", cure)) from None


Axes = tuple[Axis | None, ...]
"""None stands for an axis without labels, which agrees with any other."""


def axes_of(table: Any, ndim: int) -> Axes:
    indexes = getattr(table, "axes", ())
    if len(indexes) == ndim and all(hasattr(index, "equals") for index in indexes):
        is_mixed = ndim == 2 and len(set(getattr(table, "dtypes", ()))) > 1
        return tuple(Axis(index, is_mixed) for index in indexes)
    return (None,) * ndim


def aligned(array: Value, axes: Axes, wanted: Sequence[Axis | None]) -> Value:
    """The array with its labels in the `wanted` order. It must have just those labels."""
    for at, (own, target) in enumerate(zip(axes, wanted)):
        if own and target and not own.agrees_with(target):
            if not (own.is_reordering_of(target) and own.index.is_unique):
                cure = f"Give them the same labels, as with a.align(b). {BY_POSITION}"
                raise ValueError(explain("two tables with different labels are combined", cure))
            array = np.take(array, own.index.get_indexer(target.index), at)
    return array


class LabelsKey:
    """What a trace may depend on of its arguments' labels.

    That is which axes agree, and the labels themselves only where the trace has read them. So one
    trace serves every window of a time series.
    """

    def __init__(self, axes: Sequence[Axis | None]) -> None:
        self._axes = [axis for axis in axes if axis]
        self._outline = tuple(
            x and (axes.index(x), x.is_numeric, x.is_default, x.has_mixed_dtypes) for x in axes
        )

    def __hash__(self) -> int:
        return hash(self._outline)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, LabelsKey) and self._outline == other._outline):
            return False
        pairs = zip(self._axes, other._axes)
        return all(a.has_labels_of(b) for a, b in pairs if a.is_read or b.is_read)

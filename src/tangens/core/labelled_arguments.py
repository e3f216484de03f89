"""Labels at a transformation's boundary: of rows, of paired values, and in `jit`'s key."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tangens.core.array_likes import Meaning, is_table, meaning_of
from tangens.core.errors import explain
from tangens.core.labelled import Labelled, column_kind, unlabelled
from tangens.core.labels import BY_POSITION, Axes, Axis, LabelsKey, axes_of
from tangens.core.types import Value
from tangens.tree.exact import exact_key


def row_like(row: Value, leaf: Any, axis: int) -> Any:
    """What a function receives for one row of `leaf`. A table's keeps the other axis's labels."""
    if not (is_table(leaf) and row.shape):
        return row
    axes = _axes_of(leaf)
    others = tuple(x for at, x in enumerate(axes) if at != axis % len(axes))
    return Labelled(row, others, column_kind(leaf.__class__))


def _axes_of(value: Any) -> Axes:
    if type(value) is Labelled:
        return value._axes
    meaning = meaning_of(type(value))
    if meaning is Meaning.NAMED:
        indexes = getattr(value, "indexes", {})
        return tuple(Axis(indexes[name]) if name in indexes else None for name in value.dims)
    return axes_of(value, np.ndim(value)) if meaning is Meaning.TABLE else ()


def require_rows_in_one_order(pairs: Iterable[tuple[Any, int]], what: str) -> None:
    """Raise if values that are paired by position, each along an axis, have reordered labels."""
    axes = [x for value, at in pairs if (own := _axes_of(value)) and (x := own[at % len(own)])]
    if any(axes[0].is_reordering_of(axis) for axis in axes[1:]):
        cause = f"{what} have the same labels in different orders"
        raise ValueError(explain(cause, f"Reorder one, as with b.reindex_like(a). {BY_POSITION}"))


def require_one_order(a: Any, b: Any, what: str) -> None:
    """The same, for two values that are paired element by element."""
    if meaning_of(type(a)) is not Meaning.NUMBERS and meaning_of(type(b)) is not Meaning.NUMBERS:
        names = [getattr(x, "dims", None) for x in (a, b) if not is_table(x)]
        if len(names) == 2 and names[0] != names[1] and {*(names[0] or ())} == {*(names[1] or ())}:
            cause = f"{what} have the dimensions {names[0]} and {names[1]}"
            raise ValueError(explain(cause, "Transpose one into the other's order."))
        for axis in range(min(len(_axes_of(a)), len(_axes_of(b)))):
            require_rows_in_one_order([(a, ~axis), (b, ~axis)], what)


class ArgumentLabels:
    """The labels of a compiled function's inputs. Axes that agree are one object."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self._axes: list[Axis | None] = []
        self._tables = {at: self._described(x) for at, x in enumerate(leaves) if is_table(x)}
        named = [x for x in leaves if meaning_of(type(x)) is Meaning.NAMED]
        kinds = [x._kind for x in self._tables.values()]
        self.key: Hashable = LabelsKey(self._axes), *kinds, *map(_names_key, named)

    def _described(self, table: Any) -> Labelled:
        if type(table) is not Labelled:
            axes = tuple(map(self._shared, axes_of(table, np.ndim(table))))
            table = Labelled(None, axes, type(table))
        self._axes += table._axes
        return table  # type: ignore[no-any-return]

    def _shared(self, axis: Axis | None) -> Axis | None:
        if axis is None:
            return None
        alike = (x for x in self._axes if x and x.has_mixed_dtypes == axis.has_mixed_dtypes)
        return next((x for x in alike if x.has_labels_of(axis)), axis)

    def attached(self, stand_ins: Sequence[Any]) -> list[Any]:
        return [
            self._tables[at]._standing_in(unlabelled(x)) if at in self._tables else x
            for at, x in enumerate(stand_ins)
        ]


def _names_key(array: Any) -> tuple[Any, ...]:
    coordinates = [
        (name, x.dims, x.attrs, x.values.tolist() if x.dtype.hasobject else x.values)
        for name, x in getattr(array, "coords", {}).items()
    ]
    described = [getattr(array, name, None) for name in ("dims", "name", "attrs")]
    return type(array), exact_key([described, coordinates])

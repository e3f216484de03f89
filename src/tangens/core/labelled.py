"""What stands in for a column or a table while it is traced, or once it has met a traced value.

It follows the table's own library where that differs from NumPy: operands are lined up by label,
`y[3]` looks up a label, and reductions skip NaN and have that library's defaults. What it cannot
follow raises.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tangens.core.array_likes import Meaning, is_table, meaning_of
from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import is_tracing
from tangens.core.labels import BY_POSITION, Axes, Axis, aligned, axes_of
from tangens.core.table_rules import (
    SKIPPING_NAN,
    clip_where_bounded,
    copies_on_write,
    defaults_of,
    without_nan,
)
from tangens.core.tracer import Box, Tracer, boxed, if_known, operand
from tangens.core.types import Function, Value

_is_searching = ContextVar("searching", default=False)

_RUNNING: dict[Function, Function] = {np.cumsum: np.nancumsum, np.cumprod: np.nancumprod}
_ELEMENTWISE: set[Function] = {np.fix, np.isneginf, np.isposinf, np.round, np.around}
_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_PICKING: set[Function] = {np.flip, np.repeat, np.squeeze, np.take}
_REDUCTIONS = {function.__name__: function for function in (*SKIPPING_NAN, *_RUNNING)}
_PLAIN_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "item", "tolist"}
_OWN_ATTRIBUTES = {"data", "_axes", "_kind", "_has_gaps", "_is_argument"}
_RESHAPES = {"reshape", "ravel", "flatten", "squeeze"}


@contextmanager
def searching() -> Iterator[None]:
    """While a solver traces, only tables with missing data skip NaN.

    A sum that skipped the NaNs of a step out of the model's domain would look like progress.
    """
    token = _is_searching.set(True)
    try:
        yield
    finally:
        _is_searching.reset(token)


class Labelled(NDArrayOperatorsMixin):
    """An array, `data`, with the labels and the manners of a table of the class `kind`."""

    __pandas_priority__ = 5000
    _is_argument = False
    """Whether it stands for the caller's table, to which only new numbers can be written back."""

    def __init__(self, data: Value, axes: Axes, kind: type, has_gaps: bool = True) -> None:
        self.data, self._axes, self._kind, self._has_gaps = data, axes, kind, has_gaps

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def _like(self, data: Value, axes: Axes | None = None) -> Any:
        axes = self._axes if axes is None else axes
        kind = column_kind(self._kind) if len(axes) == 1 else self._kind
        return Labelled(data, axes, kind, self._has_gaps) if axes else data

    def _standing_in(self, data: Value) -> Any:
        table = self._like(data)
        table._is_argument = True
        return table

    def _part(self, data: Value, axes: Axes) -> Any:
        """A selection, which shares no writes with the whole if its library copies on write."""
        return self._like(data.copy() if axes and copies_on_write(self._kind) else data, axes)

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Value:
        return self.data.astype(dtype or self.data.dtype, copy=copy)

    values = property(to_numpy)
    index = property(lambda self: self._labels_along(0, "index"))
    columns = property(lambda self: self._labels_along(1, "columns"))
    iloc = property(lambda self: _ByPosition(self))
    loc = property(lambda self: _ByLabel(self))
    empty = property(lambda self: not self.data.size)
    T = property(lambda self: self._part(self.data.T, self._axes[::-1]))

    def _labels_along(self, at: int, name: str) -> Any:
        axis = self._axes[at] if at < len(self._axes) else None
        return axis.index if axis else self._refuse(name)

    def astype(self, dtype: Any) -> Any:
        return self._like(self.data.astype(dtype))

    def copy(self) -> Any:
        return self._like(self.data.copy())

    def clip(self, lower: Any = None, upper: Any = None) -> Any:
        return np.clip(self, lower, upper)

    def round(self, decimals: int = 0) -> Any:
        return np.round(self, decimals)

    def dot(self, other: Any) -> Any:
        return self @ other

    def abs(self) -> Any:
        return abs(self)

    def isna(self) -> Any:
        return np.isnan(self)

    def notna(self) -> Any:
        return ~self.isna()

    def fillna(self, value: Any) -> Any:
        if not isinstance(value, Tracer | np.generic | int | float) or np.ndim(value):
            self._refuse("fillna with anything but a number")
        return self._like(np.where(np.isnan(self.data), value, self.data))

    def assign(self, **columns: Any) -> Any:
        table = self.copy()
        for name, column in columns.items():
            table[name] = column(table) if callable(column) else column
        return table

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("data", "_kind"):
            raise AttributeError(name)
        if name in _REDUCTIONS:
            return partial(self._reduce_as_method, name)
        is_arrays_alone = hasattr(np.ndarray, name) and not hasattr(self._kind, name)
        is_unlabelled_view = name in _RESHAPES and not any(self._axes)
        if name in _PLAIN_ATTRIBUTES or is_arrays_alone or is_unlabelled_view:
            return getattr(self.data, name)
        if name.startswith("_"):  # Its library has taken it for a table of its own.
            cause = f"a traced {self._kind.__name__} is handed to code that needs a plain one"
            raise AttributeError(explain(cause, "Keep it out of plain tables.", BY_POSITION))
        if self._axes[-1] and not hasattr(self._kind, name) and name in self:
            return self[name]
        if hasattr(self._kind, name):  # An AttributeError would make `hasattr` say no.
            self._refuse(name)
        raise AttributeError(explain(f"a {self._kind.__name__} has no attribute {name!r}"))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OWN_ATTRIBUTES:
            object.__setattr__(self, name, value)
        elif self._axes[-1] and not hasattr(self._kind, name) and name in self:
            self[name] = value
        else:
            self._refuse(f"assignment to its attribute {name}")

    def __delitem__(self, key: Any) -> None:
        self._refuse("`del`")

    def _refuse(self, what: str, error: type[Exception] = TracerError) -> NoReturn:
        cause = f"a traced {self._kind.__name__} has no {what}"
        cure = (
            "Use tnp's functions on its numbers, x.to_numpy(). Or do that before the call, "
            "and pass the result, or the columns as dict(table)."
        )
        raise error(explain(cause, cure))

    def _require_writable(self, value: Any) -> None:
        """A write must leave each column with the dtype that its library would give it."""
        if len(self._axes) > 1 and self._axes[1] and self._axes[1].has_mixed_dtypes:
            self._refuse("writes, since its columns have several dtypes")
        kind = np.dtype(getattr(value, "dtype", type(value))).kind
        if any(self._axes) and kind in "fc" and self.data.dtype.kind in "biu":
            self._refuse(f"room for floats, since it holds {self.data.dtype}")

    def _reduce_as_method(self, name: str, *axis: Any, **options: Any) -> Any:
        defaults = defaults_of(self._kind, name)
        if name in ("var", "std") and "ddof" not in options:
            options["ddof"] = defaults["ddof"] if "ddof" in defaults else self._refuse(name)
        if not axis and len(self._axes) > 1 and hasattr(self._kind, "columns"):
            options.setdefault("axis", defaults.get("axis", 0))
        return self._reduce(_REDUCTIONS[name], *axis, **options)

    def _reduce(self, function: Function, axis: Any = None, *rest: Any, **options: Any) -> Any:
        data, axis = self.data, {"index": 0, "columns": 1}.get(axis, axis)
        skips = options.pop("skipna", defaults_of(self._kind, "max").get("skipna", False))
        skips = skips and (self._has_gaps or not _is_searching.get())
        skips = skips and data.dtype.kind in "fc"
        if function in _RUNNING:
            found = (_RUNNING[function] if skips else function)(data, axis or 0, *rest, **options)
            return self._like(np.where(np.isnan(data), data, found) if skips else found)
        found = (partial(without_nan, function) if skips else function)(
            data, axis, *rest, **options
        )
        is_column = found.ndim == 1 and len(self._axes) == 2
        return self._like(found, (self._axes[1 - axis % 2],)) if is_column else found

    def __array_function__(self, function: Function, _: Any, args: Any, options: Any) -> Any:
        """NumPy hands these few functions to a table's methods. The others go by position."""
        if args and args[0] is self:
            is_method = function not in (np.argmin, np.argmax) or len(self._axes) == 1
            if (function in SKIPPING_NAN or function in _RUNNING) and is_method:
                return self._reduce(function, *args[1:], **options)
            if function is np.clip:
                clip = clip_where_bounded if any(self._axes) else function
                return _elementwise(clip, args, options, self._axes)
            if function is np.argsort and len(self._axes) == 1 and self._axes[0]:
                return self._like(function(self.data, *args[1:], **options))
            if function in (np.ptp, np.squeeze) and len(self._axes) > 1 and any(self._axes):
                self._refuse(f"np.{function.__name__}")
            if function in _ELEMENTWISE:
                return _elementwise(function, args, options, self._axes)
            if function in _PICKING and len(self._axes) == 1 and self._axes[0]:
                positions = boxed(np.arange(len(self)))
                return self.iloc[function(positions, *unlabelled(args[1:]), **options)]
            if function is np.argsort and len(self._axes) == 1:
                return self._like(function(*unlabelled(args), **options))
            if function is np.transpose and len(args) == 1 and not options:
                return self.T
        return function(*unlabelled(args), **unlabelled(options))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        args = tuple(map(labelled, args))
        if method != "__call__":
            found = getattr(ufunc, method)(*unlabelled(args), **unlabelled(options))
            return self._like(found) if method == "accumulate" else found
        if ufunc in _COMPARISONS and all(type(x) is Labelled for x in args):
            pairs = zip(*(x._axes[::-1] for x in args))
            if not all(a.agrees_with(b) for a, b in pairs if a and b):
                cause = "two tables are compared whose labels differ, or are in different orders"
                raise ValueError(explain(cause, f"Use b.reindex_like(a). {BY_POSITION}"))
        if ufunc is np.matmul and not options:
            return _product(*args)
        (out, *_) = options.get("out", [None])
        if type(out) is Labelled:
            out._require_writable(out)
        found = _elementwise(ufunc, args, options, out._axes if type(out) is Labelled else None)
        return out if type(out) is Labelled else found

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) or key is None or key is ...:  # Only arrays take these.
            return self.data[unlabelled(key)]
        return self.iloc[self._positions(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, tuple) or key is None:
            self.data[unlabelled(key)] = unlabelled(value)
        elif len(self._axes) > 1 and self._axes[1] and isinstance(key, str | int | np.integer):
            self._set_column(self._axes[1], key, labelled(value))
        else:
            self.iloc[slice(None) if key is ... else self._positions(key)] = value

    def _set_column(self, columns: Axis, label: Any, value: Any) -> None:
        """It replaces the column, dtype and all, or adds one."""
        if type(value) is Labelled:
            value = aligned(value.data, value._axes, self._axes[:1])
        dtype, value = self.data.dtype, boxed(operand(value))
        self._require_writable(value)
        if value.dtype != dtype:
            self._refuse(f"column of {value.dtype}, since it holds {dtype}")
        if label in self:
            if not copies_on_write(self._kind) and getattr(self.data, "has_views", False):
                self._refuse("assignment to a column after a selection, before pandas 3")
            self.data[:, columns.positions_of(label)] = value
        elif self._is_argument:
            cause = f"the function adds the column {label!r} to a table that it is given"
            cure = "That cannot reach the caller's table. Add it to table.copy(), or use assign."
            raise TracerError(explain(cause, cure))
        else:
            self.data = np.column_stack([self.data, np.broadcast_to(value, len(self))])
            self._axes = self._axes[0], Axis(columns.index.insert(len(columns.index), label))

    def _positions(self, key: Any) -> Any:
        """A key of `table[key]`, as one of the array."""
        key, axis = labelled(key), self._axes[-1]
        if isinstance(key, slice):
            if any(isinstance(x, str | float) for x in (key.start, key.stop)):
                return self._located(key, 0)
            return key
        if _kind_of(key) == "b":
            return aligned(key.data, key._axes, self._axes) if type(key) is Labelled else key
        if _kind_of(key) in "iu" and not (axis and axis.is_numeric):
            return key
        key = self._located(key, len(self._axes) - 1)
        return (slice(None), key) if len(self._axes) > 1 else key

    def _located(self, key: Any, at: int) -> Any:
        """The positions of labels, of a slice of them or of a mask, along one axis."""
        key, axis = labelled(key), self._axes[at]
        if isinstance(key, slice) and key == slice(None):
            return key
        if not axis:
            self._refuse("lookup by label", IndexError)
        if isinstance(key, slice):
            return axis.index.slice_indexer(key.start, key.stop, key.step)
        if _kind_of(key) == "b":
            return aligned(key.data, key._axes, [axis]) if type(key) is Labelled else key
        labels = _if_known(unlabelled(key))
        if (
            _kind_of(key) in "iu"
            and axis.is_default
            and (labels is None or np.all(np.greater_equal(labels, 0)))
        ):
            return key
        if labels is None:
            self._refuse("lookup by a traced label")
        return axis.positions_of(labels)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        yield from self.columns if len(self._axes) > 1 and self._axes[1] else self.data

    def __contains__(self, item: Any) -> bool:
        return item in (axis.index if (axis := self._axes[-1]) else self.data)

    def __bool__(self) -> bool:
        return bool(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Value:
        return self.data.__array__(dtype, copy=copy)

    def __repr__(self) -> str:
        return f"{self._kind.__name__}({self.data!r})"


class _ByPosition:
    """`table.iloc`."""

    def __init__(self, table: Labelled) -> None:
        self._table = table

    def __getitem__(self, key: Any) -> Any:
        table, key = self._table, unlabelled(key)
        found = table.data[key]
        if np.ndim(key if hasattr(key, "shape") else 0) > 1:
            table._refuse("selection by a matrix", IndexError)
        if not isinstance(found, Tracer | np.ndarray | np.generic):  # Under a traced mask.
            return table._like(found)
        entries = (*(key if isinstance(key, tuple) else [key]), *[slice(None)] * len(table._axes))
        kept = [(x, at) for x, at in zip(table._axes, entries) if type(at) is slice or np.ndim(at)]
        if len(kept) != found.ndim or sum(type(at) is not slice for _, at in kept) > 1:
            table._refuse("selection of this kind", IndexError)
        columns = table._axes[-1]
        is_mixed = len(table._axes) > 1 and columns and columns.has_mixed_dtypes
        if is_mixed and not (type(entries[1]) is slice and entries[1] == slice(None)):
            table._refuse("selection of columns, since they have several dtypes", IndexError)
        return table._part(found, tuple(_part(*pair) for pair in kept))

    def __setitem__(self, key: Any, value: Any) -> None:
        self._table._require_writable(value := labelled(value))
        if type(value) is Labelled and type(part := self[key]) is Labelled:
            pairs = zip(value._axes, part._axes)
            if not all(a.agrees_with(b) for a, b in pairs if a and b):
                self._table._refuse("assignment from other labels", ValueError)
        self._table.data[unlabelled(key)] = unlabelled(value)


class _ByLabel:
    """`table.loc`."""

    def __init__(self, table: Labelled) -> None:
        self._table = table

    def _positions(self, key: Any) -> Any:
        if not isinstance(key, tuple):
            return self._table._located(key, 0)
        if len(key) != len(self._table._axes):
            self._table._refuse("selection of this kind", IndexError)
        return tuple(self._table._located(x, at) for at, x in enumerate(key))

    def __getitem__(self, key: Any) -> Any:
        return self._table.iloc[self._positions(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._table.iloc[self._positions(key)] = value


def _kind_of(key: Any) -> str:
    return str((key.dtype if hasattr(key, "dtype") else np.asarray(key).dtype).kind)


def _part(axis: Axis | None, entry: Any) -> Axis | None:
    if axis is None or (isinstance(entry, slice) and entry == slice(None)):
        return axis
    return (
        None
        if (entry := _if_known(entry)) is None
        else Axis(axis.index[entry], axis.has_mixed_dtypes)
    )


def _if_known(value: Any) -> Any:
    return None if isinstance(value := if_known(value), Tracer) else value


def column_kind(kind: type) -> type:
    """The class of a table's columns, where it says so as pandas's do."""
    column = getattr(kind, "_constructor_sliced", None)
    return column if isinstance(column, type) else kind


def _joined(a: Axis | None, b: Axis | None) -> Axis | None:
    return a.joined(b) if a and b else a or b


def _elementwise(function: Function, args: Any, options: Any, axes: Axes | None) -> Any:
    """Operands are lined up from the last axis, with `axes` if those are given."""
    args, options = list(map(labelled, args)), {x: labelled(y) for x, y in options.items()}
    tables = [x for x in (*args, *options.values()) if type(x) is Labelled]
    widest = max(tables or options["out"], key=lambda x: len(x._axes))
    wanted = axes or tuple(
        reduce(_joined, (x._axes[at] for x in tables if len(x._axes) >= -at))
        for at in range(-len(widest._axes), 0)
    )

    def bare(x: Any) -> Any:
        is_lined_up = type(x) is Labelled
        return aligned(x.data, x._axes, wanted[-len(x._axes) :]) if is_lined_up else unlabelled(x)

    def relabelled(result: Value) -> Any:
        if isinstance(result, Tracer | np.ndarray) and result.shape != widest.shape:
            return result
        return Labelled(result, wanted, widest._kind, any(x._has_gaps for x in tables))

    found = function(*map(bare, args), **{name: bare(x) for name, x in options.items()})
    return tuple(map(relabelled, found)) if isinstance(found, tuple) else relabelled(found)


def _product(a: Any, b: Any) -> Any:
    left, right = (x._axes if type(x) is Labelled else (None,) * np.ndim(x) for x in (a, b))
    found = unlabelled(a) @ aligned(unlabelled(b), right[:1], left[-1:])
    table = a if type(a) is Labelled else b
    axes = (*left[:-1], *right[1:])
    return table._like(found, axes) if any(axes) else found


def labelled(value: Any) -> Any:
    """A table as a `Labelled`. Any other value is unchanged."""
    if type(value) is Labelled or not is_table(value):
        return value
    numbers = operand(value)
    reason = "It shows a table, which traced writes cannot reach. Write to a copy."
    return labelled_like(Box(numbers, reason) if is_tracing() else numbers, value)


def unlabelled(value: Any) -> Any:
    """The arrays of the stand-ins in a value, which may be a tuple, a list or a dict."""
    if type(value) in (tuple, list):
        return type(value)(map(unlabelled, value))
    if type(value) is dict:
        return {name: unlabelled(x) for name, x in value.items()}
    return value.data if type(value) is Labelled else value


def labelled_like(array: Value, leaf: Any) -> Any:
    """What a function receives for `leaf`, given the array that stands for its numbers."""
    meaning = meaning_of(type(leaf))
    if meaning is Meaning.NUMBERS or not array.shape:
        return array
    if meaning is Meaning.NAMED:
        return leaf.copy(deep=False, data=array)
    if type(leaf) is Labelled:
        return leaf._standing_in(array)
    has_gaps = not _is_searching.get() or bool(np.isnan(operand(leaf)).any())
    return Labelled(None, axes_of(leaf, array.ndim), type(leaf), has_gaps)._standing_in(array)

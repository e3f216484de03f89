"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for any ufunc."""

from functools import partial
from typing import Any

import numpy as np

from tangens.algorithms.associative import ASSOCIATIVE, running, suits_blocks
from tangens.control.execution import disable_jit
from tangens.control.scan import scan
from tangens.core.boundary import release
from tangens.core.demands import Demand
from tangens.core.errors import explain
from tangens.core.interpreter import current
from tangens.core.tracer import known, operand
from tangens.core.types import BOOL, INT64, DType, Function, Shape, Value
from tangens.numpy import indexing
from tangens.numpy.dispatch import (
    IMPLEMENTATIONS,
    as_dtype,
    as_operand,
    common_dtype,
    implements,
    store,
    supported,
)
from tangens.numpy.shapes import along, merge_axes, reduced_axes
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import concatenate
from tangens.primitives.linear import broadcast, kept_shape, move_axis, positions, reshape

# These have functions of their own, which are quicker than a loop.
_REDUCTIONS: dict[np.ufunc, Function] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_and: np.all,
    np.logical_or: np.any,
}
_ACCUMULATIONS: dict[np.ufunc, Function] = {np.add: np.cumsum, np.multiply: np.cumprod}
_SEGMENTS = Demand("reduceat", "Pass plain indices, or sum by label with tnp.bincount or add.at.")


def methods_of(ufunc: np.ufunc) -> dict[str, Function]:
    """Declare the traced forms of the methods that this ufunc has, and get them by name."""
    forms: dict[str, Function] = {"at": _at} if ufunc.nout == 1 else {}
    if ufunc.nin == 2:
        forms["outer"] = _outer
    if (ufunc.nin, ufunc.nout) == (2, 1):
        forms |= {"reduce": _reduce, "accumulate": _accumulate, "reduceat": _reduceat}
    return {name: implements(getattr(ufunc, name))(partial(f, ufunc)) for name, f in forms.items()}


def _result_dtype(method: Function, x: Value, *args: Any, **options: Any) -> DType:
    """The dtype of NumPy's result, from a run on one element. That also checks the arguments."""
    sample = np.ones([min(length, 1) for length in x.shape], x.dtype)
    return supported(method(sample, *args, **options).dtype)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Value:
    x = as_operand(array)
    trial = {} if initial is None else {"initial": 1}
    dtype = _result_dtype(ufunc.reduce, x, axis, dtype, where=where is True, **trial)
    x = as_dtype(x, dtype)
    axes = reduced_axes(x, axis)
    if ufunc in _REDUCTIONS:
        found = IMPLEMENTATIONS[_REDUCTIONS[ufunc]](x, axes, initial=initial, where=where)
    else:
        found = _fold(ufunc, x, axes, initial, where)
    if keepdims:
        found = reshape(found, kept_shape(x.shape, axes))
    return store(release(as_dtype(found, dtype)), out)


def _fold(ufunc: np.ufunc, x: Value, axes: Shape, initial: Any, where: Any) -> Value:
    rows, masks = merge_axes(x, axes), merge_axes(broadcast(as_dtype(where, BOOL), x.shape), axes)
    if initial is None and ufunc.identity is None:
        initial, rows, masks = rows[0], rows[1:], masks[1:]
    elif initial is None:
        initial = np.asarray(ufunc.identity).astype(x.dtype)
    initial = broadcast(as_dtype(initial, x.dtype), rows.shape[1:])
    can_skip = where is True or ufunc.identity is not None
    if ufunc in ASSOCIATIVE and can_skip and rows.size and suits_blocks(len(rows)):
        if where is not True:
            rows = select(masks, rows, np.asarray(ufunc.identity).astype(x.dtype))
        return ufunc(initial, running(ufunc, rows, 0)[-1])

    def step(total: Value, inputs: tuple[Value, Value]) -> tuple[Value, None]:
        row, mask = inputs
        following = IMPLEMENTATIONS[ufunc](total, row)
        return following if where is True else select(mask, following, total), None

    return scan(step, initial, (rows, masks))[0]


def _accumulate(
    ufunc: np.ufunc, array: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Value:
    x = as_operand(array)
    x, axis = along(as_dtype(x, _result_dtype(ufunc.accumulate, x, axis, dtype)), axis)
    if ufunc in _ACCUMULATIONS:
        return IMPLEMENTATIONS[_ACCUMULATIONS[ufunc]](x, axis, x.dtype, out)

    if ufunc in ASSOCIATIVE and x.size and suits_blocks(x.shape[axis]):
        return store(release(running(ufunc, x, axis)), out)

    def step(total: Value, row: Value) -> tuple[Value, Value]:
        following = IMPLEMENTATIONS[ufunc](total, row)
        return following, following

    rows = move_axis(x, axis, 0)
    if len(rows) > 1:
        rows = concatenate([operand(rows[:1]), operand(scan(step, rows[0], rows[1:])[1])], 0)
    return store(release(move_axis(rows, 0, axis)), out)


def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
) -> Value:
    x, starts = as_operand(array), known(as_dtype(indices, INT64), _SEGMENTS)
    x, axis = along(as_dtype(x, _result_dtype(ufunc.accumulate, x, axis, dtype)), axis)
    rows = move_axis(x, axis, 0)
    np.add.reduceat(np.zeros(len(rows), bool), starts)  # Raises if one is out of range.
    # Each result starts as its segment's first row, and the other rows are combined into it.
    lengths = np.maximum(np.diff(starts, append=len(rows)) - 1, 0)
    segments = np.repeat(np.arange(len(starts)), lengths)
    others = np.arange(len(segments)) + (starts + 1 + lengths - lengths.cumsum())[segments]
    part, rest = indexing.at(rows[starts])[segments], rows[others]
    found = part.add(rest) if ufunc is np.add else part.combine(ufunc, rest)
    return store(release(move_axis(found, 0, axis)), out)


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    x, y = as_operand(a), as_operand(b)
    return IMPLEMENTATIONS[ufunc](reshape(x, (*x.shape, *(1,) * y.ndim)), y, **options)


@disable_jit(False)  # Each step of a loop in Python would copy the whole array.
def _at(ufunc: np.ufunc, a: Any, key: Any, *others: Any) -> None:
    if len(others) != ufunc.nin - 1:
        cause = f"{ufunc.__name__}.at takes {ufunc.nin + 1} arguments"
        raise ValueError(explain(cause, "Give the array, the indices and any second operand."))
    x = as_operand(a)
    if ufunc in (np.add, np.subtract) and x.dtype.kind in "fc" and current().is_for_gpu:
        # Its threads round each total once, where a loop would round after every term.
        terms = as_dtype(others[0], dtype := common_dtype(x, *others))
        totals = indexing.at(as_dtype(x, dtype))[key].add(terms if ufunc is np.add else -terms)
        store(totals, a)
        return
    is_closed = ufunc in ASSOCIATIVE and _result_dtype(ufunc, x, x.dtype.type(1)) == x.dtype
    if is_closed and common_dtype(x, *others) == x.dtype:
        part = indexing.at(x)[key]
        store(part.add(*others) if ufunc is np.add else part.combine(ufunc, *others), a)
        return

    def step(flat: Value, row: list[Value]) -> tuple[Value, None]:
        index, *values = row
        element = indexing.at(flat)[index]
        return element.set(IMPLEMENTATIONS[ufunc](element.get(), *values)), None

    indices = indexing.at(reshape(positions((x.size,), 0), x.shape))[key].get()
    columns = [operand(indices), *map(as_operand, others)]
    rows = [reshape(broadcast(column, indices.shape), [indices.size]) for column in columns]
    store(reshape(scan(step, reshape(x, [x.size]), rows)[0], x.shape), a)

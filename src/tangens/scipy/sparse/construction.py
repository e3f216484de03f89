"""SciPy's classes and functions that make sparse matrices, from values that may be traced."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from tangens.core.types import Function, Value
from tangens.numpy.dispatch import as_operand
from tangens.scipy.adapting import adapts
from tangens.scipy.sparse.arithmetic import computed, ones_like, values_at
from tangens.scipy.sparse.array import TracedSparse, as_matrix, assembled, constant, moved
from tangens.scipy.sparse.storage import KINDS, as_2d
from tangens.scipy.sparse.zeros import Dropped
from tangens.sparse.pattern import Indices

FUNCTIONS: dict[str, Function] = {}
"""Ours, by SciPy's names."""


def _declare(name: str, traced: Function) -> Function:
    FUNCTIONS[name] = adapts(getattr(scipy.sparse, name))(traced)
    return FUNCTIONS[name]


def _adapter(traced: Function) -> Function:
    return _declare(traced.__name__, traced)


def _construct(
    kind: Any, arg1: Any, shape: Any = None, dtype: Any = None, *rest: Any, **more: Any
) -> Any:
    def make(first: Any, kind: Any = kind) -> Any:
        return kind(first, constant(shape), None, *rest, **more)

    if not isinstance(arg1, tuple):
        is_same = getattr(arg1, "format", "") == kind.__name__[:3]
        return moved(make, arg1, dtype=dtype, keeps_duplicates=is_same)
    data, *indices = arg1
    if not as_operand(data).ndim:  # It is a shape.
        return kind(constant(arg1), constant(shape), dtype, *rest, **more)
    indices = constant(indices)
    if len(indices) == 2 or kind.__name__[:3] in ("coo", "dia", "dok", "lil"):
        return moved(lambda x: make((x, *indices)), data, dtype=dtype)
    entries = _construct(scipy.sparse.coo_array, arg1, shape, dtype)  # Duplicates are to be summed.
    return moved(make, entries)


for _kind in KINDS:
    _declare(_kind.__name__, partial(_construct, _kind))


def _of_diagonals(original: Function, diagonals: Any, *args: Any, **options: Any) -> Any:
    dtype = options.pop("dtype", args[3] if len(args) > 3 else None)
    args, options = constant(args[:3]), {name: constant(x) for name, x in options.items()}
    is_listed = isinstance(diagonals, list | tuple)
    parts = list(map(as_operand, diagonals)) if is_listed else [as_operand(diagonals)]

    def make(*parts: Any) -> Any:
        return original(list(parts) if is_listed else parts[0], *args, **options)

    if dtype is None and original is not scipy.sparse.spdiags:
        dtype = np.result_type(*(x.dtype for x in parts), 1.0)
    return moved(make, *parts, dtype=dtype)


for _name in ("diags", "diags_array"):
    _declare(_name, partial(_of_diagonals, getattr(scipy.sparse, _name)))


@_adapter
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    return moved(lambda x: scipy.sparse.spdiags(x, *constant((diags, m, n)), format), data)


def _of_blocks(original: Function, blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    """The blocks are a list, or for `block_array` a list of lists, in which None is a gap."""
    is_nested = original in (scipy.sparse.block_array, scipy.sparse.bmat)
    rows = [list(row) for row in blocks] if is_nested else [list(blocks)]

    def make(*parts: Any) -> Any:
        rest = iter(parts)
        filled = [[x if x is None else next(rest) for x in row] for row in rows]
        return original(filled if is_nested else filled[0], format=format)

    return moved(make, *(x for row in rows for x in row if x is not None), dtype=dtype)


for _name in ("block_array", "bmat", "hstack", "vstack"):
    _declare(_name, partial(_of_blocks, getattr(scipy.sparse, _name)))


@_adapter
def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    return _of_blocks(scipy.sparse.block_diag, mats, format, dtype)


@_adapter
def tril(A: Any, k: int = 0, format: Any = None) -> Any:
    return moved(lambda x: scipy.sparse.tril(x, constant(k), format), A)


@_adapter
def triu(A: Any, k: int = 0, format: Any = None) -> Any:
    return moved(lambda x: scipy.sparse.triu(x, constant(k), format), A)


@_adapter
def kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = as_matrix(A), as_matrix(B)
    height, width = as_2d(b.shape)

    def compute(rows: Indices, columns: Indices) -> Value:
        outer = values_at(a, rows // height, columns // width)
        return outer * values_at(b, rows % height, columns % width)

    return computed(partial(scipy.sparse.kron, format=format), (a, b), compute)


@_adapter
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    a, b = as_matrix(A), as_matrix(B)
    like = scipy.sparse.kronsum(ones_like(a), ones_like(b), format)
    left, right = (scipy.sparse.eye_array(x.shape[0], dtype=x.dtype) for x in (b, a))
    total = kron(as_matrix(left), a) + kron(b, as_matrix(right))
    return assembled(like, total.canonical().at, Dropped.ALL)


def _test(original: Function, x: Any) -> Any:
    return original(x.example if isinstance(x, TracedSparse) else x)


for _name in dir(scipy.sparse):
    if _name.startswith("issp"):
        _declare(_name, partial(_test, getattr(scipy.sparse, _name)))

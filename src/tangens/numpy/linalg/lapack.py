"""Algorithms on one matrix, as calls from compiled code to LAPACK and BLAS."""

from typing import Any, NamedTuple

import numpy as np

from tangens.core.tracer import operand
from tangens.core.types import FLOAT32, FLOAT64, DType, Value
from tangens.numpy.linalg.matrices import (
    columns,
    diagonal_of,
    flip,
    nan_unless,
    product,
    rows,
    total,
    triangle,
)
from tangens.primitives.elementwise import convert, select
from tangens.primitives.foreign import routine
from tangens.primitives.indexing import concatenate
from tangens.primitives.linear import full, iota, made_by, reduce_sum, transpose

_INT32: DType = np.dtype(np.int32)
_BLOCK = 64
"""A workspace of this many elements for each row lets a routine use its blocked algorithm."""


class _Written(NamedTuple):
    """An operand that the routine overwrites."""

    value: Value


def _blank(dtype: DType, *shape: int) -> _Written:
    return _Written(full(shape, 0, dtype))


def _workspace(dtype: DType, length: int) -> tuple[_Written, int]:
    return _blank(dtype, length), length


_INFO = _Written(np.int32(0))


def _call(name: str, dtype: DType, *args: Any) -> list[Value]:
    """Call the routine for this dtype, and return what it writes."""
    written = tuple(at for at, x in enumerate(args) if isinstance(x, _Written))
    operands = (_for_fortran(x.value if isinstance(x, _Written) else x) for x in args)
    results = routine(("s" if dtype == FLOAT32 else "d") + name, *operands, written=written)
    return [flip(x) if x.ndim == 2 else x for x in results]


def _for_fortran(x: Any) -> Value:
    if isinstance(x, str):
        return np.uint8(ord(x))
    if isinstance(x, int):
        return np.int32(x)
    if x.ndim < 2:
        return x
    unflipped = made_by(transpose, operand(x))
    return flip(x) if unflipped is None else unflipped


def _lu(a: Value) -> list[Value]:
    n = len(a)
    return _call("getrf", a.dtype, n, n, _Written(a), n, _blank(_INT32, n), _INFO)


def solve(a: Value, b: Value, transposed: bool) -> Value:
    (factors, order, info), (n, count) = _lu(a), b.shape
    job = "T" if transposed else "N"
    x, _ = _call("getrs", a.dtype, job, n, count, factors, n, order, _Written(b), n, _INFO)
    return nan_unless(info == 0, x)[0]


def solve_triangular(a: Value, b: Value, transposed: bool, lower: bool, unit: bool) -> Value:
    n, count = b.shape
    # This is xᵀ aᵀ = bᵀ, in which arrays in C order are already laid out as BLAS wants.
    job = "R", "U" if lower else "L", "T" if transposed else "N", "U" if unit else "N"
    one = a.dtype.type(1)
    (x,) = _call("trsm", a.dtype, *job, count, n, one, flip(a), n, _Written(flip(b)), count)
    return flip(x) if unit else nan_unless(product(diagonal_of(a) != 0), flip(x))[0]


def pivots(a: Value) -> tuple[Value, Value]:
    """The pivots of Gaussian elimination, and whether it exchanges rows an odd number of times."""
    factors, order, _ = _lu(a)
    exchanges = reduce_sum(convert(order != iota(length=len(a)) + 1, _INT32), [0])
    return diagonal_of(factors), exchanges % 2 == 1


def cholesky(a: Value) -> Value:
    upper, info = _call("potrf", a.dtype, "U", len(a), _Written(flip(a)), len(a), _INFO)
    succeeded = (info == 0) & product(diagonal_of(upper) > 0)  # NaN does not always set `info`.
    return nan_unless(succeeded, triangle(flip(upper), lower=True))[0]


def qr(a: Value, width: int) -> tuple[Value, Value]:
    """The first `width` columns of Q, and as many rows of R."""
    (m, n), k, dtype = a.shape, min(a.shape), a.dtype
    work = _workspace(dtype, _BLOCK * max(n, width))
    packed, weights, *_ = _call(
        "geqrf", dtype, m, n, _Written(a), m, _blank(dtype, k), *work, _INFO
    )
    mirrors = concatenate([columns(packed, k), full((m, width - k), 0, dtype)], 1)
    q, *_ = _call("orgqr", dtype, m, width, k, _Written(mirrors), m, weights, *work, _INFO)
    return q, triangle(rows(packed, width), lower=False)


def _for_iteration(a: Value) -> tuple[_Written, Value]:
    """The operand of an iterative routine, and whether it is finite.

    If not, zeros stand in for it, as the routine might never end. It is in float64, as in NumPy:
    another precision may choose other signs for the vectors.
    """
    is_finite = ~total(a - a != 0)
    return _Written(convert(select(is_finite, a, 0), FLOAT64)), is_finite


def eigh(a: Value, lower: bool, vectors: bool) -> list[Value]:
    n, (matrix, is_finite) = len(a), _for_iteration(triangle(a, lower))
    job = "V" if vectors else "N", "L" if lower else "U"
    length = 1 + (6 + _BLOCK) * n + (2 * n * n if vectors else 0)
    work = *_workspace(FLOAT64, length), *_workspace(_INT32, 3 + 5 * n)
    v, w, *_, info = _call("syevd", FLOAT64, *job, n, matrix, n, _blank(FLOAT64, n), *work, _INFO)
    results = [convert(x, a.dtype) for x in ([w, v] if vectors else [w])]
    return nan_unless(is_finite & (info == 0), *results)


def svd(a: Value, vectors: bool, complete: bool) -> list[Value]:
    (m, n), k, (matrix, is_finite) = a.shape, min(a.shape), _for_iteration(a)
    job, width, height = ("N", 0, 0) if not vectors else ("A", m, n) if complete else ("S", k, k)
    left = _blank(FLOAT64, m, max(width, 1)), m
    right = _blank(FLOAT64, max(height, 1), n), max(height, 1)
    length = 10 * k + _BLOCK * (m + n) + (4 * k * k if vectors else 0)
    work = *_workspace(FLOAT64, length), _blank(_INT32, 8 * k)
    _, s, u, vh, *_, info = _call(
        "gesdd", FLOAT64, job, m, n, matrix, m, _blank(FLOAT64, k), *left, *right, *work, _INFO
    )
    results = [convert(x, a.dtype) for x in ([u, s, vh] if vectors else [s])]
    return nan_unless(is_finite & (info == 0), *results)

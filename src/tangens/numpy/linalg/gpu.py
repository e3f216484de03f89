"""Algorithms on stacks of matrices that call CuPy, which is `xp`. An unfit matrix gives NaN."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from tangens.core.types import Value


def _nan_unless(xp: Any, is_fine: Value, *results: Value) -> list[Value]:
    return [xp.where(is_fine[(..., *[None] * (x.ndim - is_fine.ndim))], x, np.nan) for x in results]


def _is_finite(xp: Any, a: Value) -> Value:
    return xp.isfinite(a).all((-2, -1))


def solve(xp: Any, a: Value, b: Value, transposed: bool) -> list[Value]:
    x = xp.linalg.solve(a.swapaxes(-2, -1) if transposed else a, b)
    return _nan_unless(xp, _is_finite(xp, x) | ~_is_finite(xp, b), x)


def substitute(xp: Any, a: Value, b: Value, transposed: bool, lower: bool, unit: bool) -> Value:
    linalg = import_module("cupyx.scipy.linalg")
    x = linalg.solve_triangular(a, b, int(transposed), lower, unit, check_finite=False)
    return [x] if unit else _nan_unless(xp, a.diagonal(0, -2, -1).all(-1), x)


def cholesky(xp: Any, a: Value) -> list[Value]:
    # A factorization that stops half way leaves a diagonal element that is not positive.
    factor = xp.linalg.cholesky(xp.tril(a) + xp.tril(a, -1).swapaxes(-2, -1).conj())
    return _nan_unless(xp, (factor.diagonal(0, -2, -1).real > 0).all(-1), factor)


def _iterative(xp: Any, factorize: Callable[[Value], Sequence[Value]], a: Value) -> list[Value]:
    """An iteration might not end on a matrix that is not finite, so it gets zeros instead."""
    is_finite = _is_finite(xp, a)
    return _nan_unless(xp, is_finite, *factorize(xp.where(is_finite[..., None, None], a, 0)))


def eigh(xp: Any, a: Value, lower: bool, vectors: bool) -> list[Value]:
    side, triangle = ("L", xp.tril(a)) if lower else ("U", xp.triu(a))
    if vectors:
        return _iterative(xp, lambda x: xp.linalg.eigh(x, side), triangle)
    return _iterative(xp, lambda x: [xp.linalg.eigvalsh(x, side)], triangle)


def svd(xp: Any, a: Value, vectors: bool, complete: bool) -> list[Value]:
    if vectors:
        return _iterative(xp, lambda x: xp.linalg.svd(x, complete), a)
    return _iterative(xp, lambda x: [xp.linalg.svd(x, compute_uv=False)], a)

"""Norms and powers of sparse matrices."""

from typing import Any

import numpy as np
import scipy.sparse.linalg

from tangens.core.types import Value
from tangens.scipy.adapting import adapts, unsupported
from tangens.scipy.sparse import arithmetic
from tangens.scipy.sparse.array import TracedSparse, constant, follow_side_effects, stand_in

_OF_SUMS = {1: (np.max, 0), -1: (np.min, 0), np.inf: (np.max, 1), -np.inf: (np.min, 1)}


@adapts(scipy.sparse.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Value:
    x, alike = stand_in(x), ord if ord in _OF_SUMS else None
    follow_side_effects(lambda x: scipy.sparse.linalg.norm(x, alike, axis), x)
    x = TracedSparse(*x._parts())  # What follows is to have no further effect on it.
    if axis is None and ord in (None, "f", "fro"):
        return np.linalg.norm(x.canonical().values)
    if axis is None and ord in _OF_SUMS and x.ndim == 2:
        extreme, along = _OF_SUMS[ord]
        return extreme(np.ravel(abs(x).sum(along)))
    if np.ndim(axis) == 0 and axis is not None and ord in (None, 1, 2):
        totals = np.ravel(abs(x).power(ord or 2).sum(axis))
        return totals if ord == 1 else np.sqrt(totals)
    raise unsupported("scipy.sparse.linalg.norm", "Take it of A.toarray().", ord=ord, axis=axis)


@adapts(scipy.sparse.linalg.matrix_power)
def matrix_power(A: Any, power: int) -> Any:
    return arithmetic.matrix_power(stand_in(A), constant(power))

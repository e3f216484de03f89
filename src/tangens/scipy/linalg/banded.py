"""Banded systems."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.linalg

import tangens.numpy as tnp
from tangens.control.scan import scan
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.interpreter import current, is_staging
from tangens.core.tracer import operand
from tangens.core.types import BOOL, Type, Value
from tangens.numpy.checking import checked
from tangens.numpy.linalg import lapack
from tangens.numpy.linalg.arguments import floats
from tangens.numpy.linalg.primitive import MatrixPrimitive
from tangens.scipy.adapting import adapts
from tangens.scipy.arguments import over_stacks
from tangens.sparse.entries import gather, scatter
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.pattern import Pattern
from tangens.sparse.solving import factor


def solve_diagonals(
    diagonals: Value, first: int, b: Value, is_cyclic: bool = False, transposed: bool = False
) -> Value:
    """Solve with the matrix that has `diagonals[d, i]` in row `i` and column `i + first + d`.

    A column outside the matrix wraps around if it `is_cyclic`, and is otherwise left out. `b` may
    have any number of axes.
    """
    pattern, kept, places = _layout(*diagonals.shape, first, is_cyclic)
    values = gather(tnp.ravel(diagonals), kept)
    values = operand(scatter(values, places, pattern.nnz))
    factors = factor(SparseMatrix(pattern, values))
    x = factors.solve(tnp.reshape(b, (len(b), b.size // len(b))), transposed)
    if not is_staging() and x.size:  # Otherwise the NaN that a singular matrix gives will do.
        is_sound = ~tnp.all(tnp.isnan(x)) | ~(
            tnp.all(tnp.isfinite(b)) & tnp.all(tnp.isfinite(values))
        )
        cause, cure = "a banded matrix is singular", "The system has no unique solution."
        x = checked(is_sound, x, cause, cure, np.linalg.LinAlgError)
    return tnp.reshape(release(x), b.shape)


@lru_cache(maxsize=8)
def _layout(count: int, size: int, first: int, is_cyclic: bool) -> tuple[Pattern, Value, Value]:
    """The pattern, which elements of the diagonals lie in it, and their places there."""
    rows, offsets = np.divmod(np.arange(size * count), count)
    columns = (rows + first + offsets) % size if is_cyclic else rows + first + offsets
    inside = (columns >= 0) & (columns < size)
    pattern, places = Pattern.of_entries((size, size), rows[inside], columns[inside])
    return pattern, (offsets * size + rows)[inside], places


def _solve_band(ab: Value, upper: int, b: Value) -> Value:
    """SciPy keeps each element in its own column, so its band holds the transpose's diagonals."""
    if len(b) != ab.shape[1]:
        cause = f"a band of shape {ab.shape} does not fit a right-hand side of shape {b.shape}"
        raise ValueError(explain(cause, f"Give that {ab.shape[1]} rows."))
    return solve_diagonals(ab, -upper, b, transposed=True) if b.size else release(b)


@adapts(scipy.linalg.solve_banded)
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    (lower, upper), (ab, b) = map(operator.index, l_and_u), floats(ab, b)
    if ab.shape[-2:-1] != (lower + upper + 1,):
        cause = f"a band of shape {ab.shape} does not have the diagonals {lower, upper}"
        raise ValueError(explain(cause, f"Give it {lower + upper + 1} rows."))
    return over_stacks(lambda ab, b: _solve_band(ab, upper, b), (ab, 2), (b, min(b.ndim, 2)))


class IsDefinite(MatrixPrimitive):
    """Whether the Hermitian matrix with this lower band is positive definite."""

    is_differentiable = False

    def types(self, band: Type) -> list[Type]:
        return [Type((), BOOL)]

    evaluate_on_gpu = False

    def plain(self, band: Value) -> list[Value]:
        pbtrf, stack = scipy.linalg.get_lapack_funcs("pbtrf", (band,)), band.shape[:-2]
        found = [pbtrf(band[at], lower=True)[1] == 0 for at in np.ndindex(stack)]
        return [np.reshape(found, stack)[()]]

    def single(self, band: Value) -> list[Value]:
        return [
            (_has_positive_pivots if current().is_standalone else lapack.is_definite_band)(band)
        ]


def _has_positive_pivots(band: Value) -> Value:
    """Symmetric elimination. The carry is what it has yet to subtract from the next columns."""
    height = len(band)
    below = np.arange(1, height + 1)[:, None]

    def step(pending: Value, column: Value) -> tuple[Value, Value]:
        column = tnp.pad(column - pending[0], (0, height))
        pivot = tnp.real(column[0])
        update = column[below + np.arange(height)] * (tnp.conj(column[below]) / pivot)
        return tnp.pad(pending[1:], ((0, 1), (0, 0))) + update, pivot > 0

    return tnp.all(scan(step, np.zeros((height, height), band.dtype), band.T)[1])


_is_definite = IsDefinite("is_definite")


@adapts(scipy.linalg.solveh_banded)
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Value:
    ab, b = floats(ab, b)

    def single(ab: Value, b: Value) -> Value:
        given = list(ab if lower else ab[::-1])
        others = [tnp.roll(tnp.conj(x), d if lower else -d) for d, x in enumerate(given)]
        below, above = (given, others) if lower else (others, given)
        band = tnp.stack([*above[:0:-1], tnp.real(given[0]), *below[1:]])
        x, width = _solve_band(band, len(ab) - 1, b), len(ab) - 1
        cause = "solveh_banded is given a matrix that is not positive definite"
        is_definite = _is_definite(band[width:])[0] if b.size else True
        return checked(is_definite, x, cause, "Use solve_banded.", np.linalg.LinAlgError)

    return over_stacks(single, (ab, 2), (b, min(b.ndim, 2)))

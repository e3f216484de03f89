"""What the solvers do with a Jacobian, which is an array or a `SparseMatrix`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import tangens.numpy as tnp
from tangens.core.types import Value
from tangens.numpy.linalg.solving import eliminate
from tangens.solvers.rounding import scatter
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.solving import factor

Matrix: TypeAlias = Value
"""An array or a `SparseMatrix`."""


def entrywise(function: Callable[[Value], Value], matrix: Matrix) -> Matrix:
    """The function must keep zeros."""
    if type(matrix) is SparseMatrix:
        return matrix.with_values(function(matrix.values))
    return function(matrix)


def column_sums(matrix: Matrix, weights: Value | None = None) -> Value:
    """With `weights`, each row is multiplied by its own first."""
    if type(matrix) is SparseMatrix:
        return matrix.T @ (np.ones(matrix.shape[0]) if weights is None else weights)
    return matrix.sum(axis=0) if weights is None else weights @ matrix


def scaled(matrix: Matrix, rows: Value | None = None, columns: Value | None = None) -> Matrix:
    """`diag(rows) @ matrix @ diag(columns)`."""
    if type(matrix) is SparseMatrix:
        return matrix.scaled(rows, columns)
    matrix = matrix if rows is None else rows[:, None] * matrix
    return matrix if columns is None else matrix * columns


def balanced(magnitudes: Matrix, scales: Value, rounds: int) -> Value:
    """Ruiz's scaling of a symmetric matrix, from these scales, so that rows add up to about 1."""
    for _ in range(rounds):
        sums = scales * (magnitudes @ scales)
        scales = scales / np.sqrt(np.where((sums > 0) & (sums < np.inf), sums, 1))
    return scales


def is_finite(matrix: Matrix) -> Value:
    return tnp.all(tnp.isfinite(matrix.values if type(matrix) is SparseMatrix else matrix))


def shifted(matrix: Matrix, diagonal: Value) -> Matrix:
    """The matrix plus a diagonal one, which is given as a vector or as one number."""
    if type(matrix) is SparseMatrix:
        return matrix.shifted(diagonal)
    return tnp.eye(len(matrix)) * diagonal + matrix


def scaled_rows(matrix: Matrix, scales: Value) -> Matrix:
    return matrix.scaled(rows=scales) if type(matrix) is SparseMatrix else scales[:, None] * matrix


def solver(matrix: Matrix, scales: Value) -> Callable[[Value], Value]:
    """For one right-hand side. The equations are multiplied by `scales` first."""
    if type(matrix) is SparseMatrix:
        return Inverse(matrix, scales).__matmul__
    return lambda b: eliminate(scales[:, None] * matrix, (scales * b)[:, None])[:, 0]


class Inverse:
    """For many right-hand sides: a dense matrix's inverse, or a sparse one's factors.

    With `scales`, the equations are multiplied by those first.
    """

    def __init__(self, matrix: Matrix, scales: Value | None = None) -> None:
        self._scales, self._dense = scales, None
        if type(matrix) is SparseMatrix:
            self._factors = factor(matrix.scaled(rows=scales))
        elif len(matrix) == 1:
            self._dense = 1 / matrix
        elif scales is None:
            self._dense = tnp.linalg.inv(matrix)
        else:
            self._dense = tnp.linalg.inv(scales[:, None] * matrix) * scales

    def __matmul__(self, b: Value) -> Value:
        if self._dense is not None:
            return self._dense @ b
        return self._factors.solve(b if self._scales is None else self._scales * b)

    def spread(self, errors: Value, seed: Value) -> Value:
        """How far errors of these sizes in the equations may move each unknown.

        Without the inverse's entries this is a sample, for which the seed picks the signs.
        """
        if self._dense is not None:
            return abs(self._dense) @ errors
        return abs(self @ errors) + abs(self @ (errors * scatter(errors.shape, seed)))

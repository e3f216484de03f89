"""Takes the units out of the Jacobian of the conditions for a minimum.

Ruiz's scaling alone does not do that. A saddle-point matrix has many scalings with rows of equal
length, and in some of them the whole Hessian is lost in rounding. It stops at the one nearest to
where it began, so it begins here from lengths that the problem itself sets.
"""

from typing import Any

import numpy as np
from scipy import sparse

from tangens.core.types import Value
from tangens.solvers.matrices import balanced

_ROUNDS = 20


def equilibrated(hessian: Any, normals: Any, forces: Value, travel: Value) -> tuple[Any, Value]:
    """`[[hessian, normals.T], [normals, 0]]` with rows of about length 1, and the factors for that.

    `forces` are the sizes of each unknown's slopes, and `travel` is how far it has come.
    """
    corner = sparse.csr_array((normals.shape[0],) * 2)
    # SciPy joins blocks much sooner if all are in compressed rows.
    matrix = sparse.block_array([[hessian, normals.T.tocsr()], [normals, corner]], format="csr")
    lengths = _lengths(abs(hessian), forces, travel)
    scales = balanced(abs(matrix), np.r_[lengths, 1 / _or(abs(normals) @ lengths, 1)], _ROUNDS)
    matrix.data *= scales[matrix.indices] * np.repeat(scales, np.diff(matrix.indptr))
    return matrix, scales


def _lengths(curvatures: Any, forces: Value, travel: Value) -> Value:
    """Steps that each change the loss by about as much, by their slope or by their curvature."""
    diagonal = curvatures.diagonal()
    gains = forces**2 / diagonal
    least = _or(np.min(_or(gains, np.inf)), 0)
    root = np.sqrt(_or(max(travel @ (forces + curvatures @ travel), least), 1))
    lengths = _or(1 / np.maximum(np.sqrt(diagonal), forces / root), _or(travel, 1) / root)
    return lengths / np.sqrt(min(_or(np.max(lengths * (curvatures @ lengths)), 1), 1))


def _or(size: Value, otherwise: Value) -> Value:
    return np.where((size > 0) & (size < np.inf), size, otherwise)

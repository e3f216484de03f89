"""Direct solves. The options that choose an ordering or a pivot change only SciPy's rounding."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse.linalg

from tangens.control.in_python import by_numpy
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Tracer, if_known
from tangens.core.types import Function, Value, type_of
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.numpy.linalg.arguments import option
from tangens.numpy.linalg.matrices import conjugate
from tangens.scipy.adapting import Adapter, adapts
from tangens.scipy.sparse.array import TracedSparse, as_matrix, moved
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.pattern import Pattern
from tangens.sparse.solving import Factors, factor
from tangens.sparse.triangular import Triangular


def _square(A: Any, *dtypes: Any) -> SparseMatrix:
    """The matrix in floats, which hold these dtypes too."""
    A = as_matrix(A)
    if len(A.shape) != 2 or A.shape[0] != A.shape[1]:
        cause = f"a matrix of shape {A.shape} cannot be factored"
        raise ValueError(explain(cause, "It must be square."))
    matrix = (A if isinstance(A, TracedSparse) else moved(scipy.sparse.csr_array, A)).canonical()
    dtype = np.result_type(A.dtype, np.float32, *dtypes)
    return matrix.with_values(as_dtype(matrix.values, dtype))


def _summed_if(formats: Sequence[str], A: Any) -> Any:
    """SciPy sums the duplicates in place of a matrix that it need not convert."""
    if isinstance(A := as_matrix(A), TracedSparse) and A.format in formats:
        A.sum_as_side_effect()
    return A


def _is_singular(matrix: SparseMatrix, solution: Value) -> bool:
    """Whether that is known now. In compiled code it is not, and the solution is just NaN."""
    if isinstance(values := if_known(matrix.values), Tracer):
        return False
    x = if_known(solution)
    return not isinstance(x, Tracer) and bool(np.isnan(x).any() and np.isfinite(values).all())


def _probe(factors: Factors, size: int) -> Value:
    return factors.solve(np.zeros(size, factors.values.dtype))


@adapts(scipy.sparse.linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    b = as_matrix(b)
    matrix = _square(_summed_if(("csc", "csr"), A), b.dtype)
    factors = factor(matrix)
    x = factors.solve(b.toarray() if isinstance(b, TracedSparse) else b)
    if _is_singular(matrix, x) and _is_singular(matrix, _probe(factors, len(x))):
        message = explain("the matrix is exactly singular", "The solution is NaN.")
        warnings.warn(message, scipy.sparse.linalg.MatrixRankWarning, stacklevel=2)
    if x.shape[1:] in ((), (1,)):
        return release(np.ravel(x))
    if not isinstance(b, TracedSparse):
        return release(x)
    is_usual = isinstance(A := as_matrix(A), TracedSparse) and A.format in ("csc", "csr")
    return moved(A._original if is_usual else scipy.sparse.csc_array, x)


class SuperLU(Adapter, original=scipy.sparse.linalg.SuperLU):
    """A factored matrix, which can solve. It does not show its factors."""

    leaves = ("_factors",)

    def __init__(self, factors: Factors, size: int) -> None:
        self._factors, self.shape = factors, (size, size)

    @classmethod
    def from_scipy(cls, instance: Any) -> Self:
        size = instance.shape[0]
        no_values = instance.solve(np.zeros(size, bool))[:0]
        pattern = Pattern(instance.shape, np.zeros(size + 1), [])
        return cls(Factors(_Given(pattern, instance), [no_values]), size)

    def solve(self, rhs: Any, trans: str = "N") -> Value:
        transposed = option("trans", trans, {"N": False, "T": True, "H": True})
        rhs = as_operand(rhs)
        if not np.can_cast(rhs.dtype, dtype := self._factors.values.dtype):
            cause = f"a matrix of {dtype} cannot solve for a right-hand side of {rhs.dtype}"
            raise TypeError(explain(cause, f"Factor A.astype({rhs.dtype})."))
        if trans == "H":
            return release(conjugate(self._factors.solve(conjugate(rhs), transposed)))
        return release(self._factors.solve(rhs, transposed))


@dataclass(frozen=True)
class _Given:
    """A constant matrix that SciPy has factored. None of its values has a derivative."""

    pattern: Pattern
    factors: Any

    def factor(self, values: Value) -> list[Value]:
        return []

    def solve(self, factors: Sequence[Value], b: Value, transposed: bool) -> Value:
        return by_numpy(_solve, type_of(b), b, factors=self.factors, trans="NT"[transposed])


def _solve(b: Value, out: Value, factors: Any, trans: str) -> None:
    out[...] = factors.solve(b, trans)


@adapts(scipy.sparse.linalg.splu)
def splu(
    A: Any,
    permc_spec: Any = None,
    diag_pivot_thresh: Any = None,
    relax: Any = None,
    panel_size: Any = None,
    options: Any = None,
) -> SuperLU:
    matrix = _square(_summed_if(("csc",), A))
    factors, size = factor(matrix), matrix.shape[0]
    if _is_singular(matrix, _probe(factors, size)):
        raise RuntimeError(explain("the factor is exactly singular", "Add to the diagonal."))
    return SuperLU(factors, size)


@adapts(scipy.sparse.linalg.factorized)
def factorized(A: Any) -> Function:
    return splu.__wrapped__(A).solve  # type: ignore[attr-defined, no-any-return]


@adapts(scipy.sparse.linalg.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Value:
    b = as_operand(b)
    matrix = _square(A, b.dtype)
    depths = (matrix.pattern.rows - matrix.pattern.indices) * (1 if lower else -1)
    if np.any(depths < 0):
        cause = f"the matrix has entries {'above' if lower else 'below'} its diagonal"
        raise ValueError(explain(cause, "Check `lower`, or take scipy.sparse.tril or triu of it."))
    matrix = matrix.only(depths > 0).shifted(1) if unit_diagonal else matrix
    if not isinstance(diagonal := if_known(matrix.diagonal()), Tracer) and not diagonal.all():
        cause = "the matrix is singular, as it has a zero on its diagonal"
        raise np.linalg.LinAlgError(explain(cause, "Add to the diagonal."))
    return release(factor(matrix, Triangular(matrix.pattern, bool(lower))).solve(b))

"""Eigenvalues of symmetric matrices and singular values, with their vectors.

Vectors that the user sees come from LAPACK at every size, so that they have NumPy's signs.
"""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, SVDResult

import tangens.numpy as tnp
from tangens.core.types import SMALL, Type, Value
from tangens.numpy.linalg import gpu, jacobi, lapack
from tangens.numpy.linalg.arguments import like_numpy, matrices, option, squares
from tangens.numpy.linalg.factorizations import completed
from tangens.numpy.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    depth,
    diagonal_of,
    is_complex,
    mirrored,
    rows,
)
from tangens.numpy.linalg.primitive import MatrixPrimitive, reals
from tangens.primitives.complex import real_part
from tangens.primitives.elementwise import absorbing_multiply, select


def over_gaps(coupling: Value, gaps: Value) -> Value:
    """The quotients off the diagonal. A gap of zero does no harm where nothing couples the pair."""
    return absorbing_multiply(coupling, select(depth(gaps) == 0, 0, 1 / gaps))


class Eigh(MatrixPrimitive):
    """The eigenvalues, and the eigenvectors too if `vectors`."""

    def types(self, a: Type, lower: bool, vectors: bool) -> list[Type]:
        w = reals(a, a.shape[0])
        return [w, a] if vectors else [w]

    evaluate_on_gpu = staticmethod(gpu.eigh)

    def plain(self, a: Value, lower: bool, vectors: bool) -> Any:
        side: Any = "L" if lower else "U"
        return np.linalg.eigh(a, side) if vectors else [np.linalg.eigvalsh(a, side)]

    def single(self, a: Value, lower: bool, vectors: bool) -> list[Value]:
        return lapack.eigh(a, lower, vectors)

    def tangents(
        self, da: Value, a: Value, results: list[Value], lower: bool, vectors: bool
    ) -> list[Value]:
        w, v = results if vectors else self(a, lower=lower, vectors=True)
        coupling = adjoint(v) @ mirrored(da, lower) @ v
        dw = real_part(diagonal_of(coupling))
        return [dw, v @ over_gaps(coupling, as_row(w) - as_column(w))] if vectors else [dw]


class SmallEigh(Eigh):
    """For where the vectors serve only derivatives, to which their signs are all one."""

    def single(self, a: Value, lower: bool, vectors: bool) -> list[Value]:
        return jacobi.eigh(mirrored(a, lower))


class SVD(MatrixPrimitive):
    """The singular values; if `vectors`, between the two bases, which are square if `complete`."""

    def types(self, a: Type, vectors: bool, complete: bool) -> list[Type]:
        (m, n), k = a.shape, min(a.shape)
        u, vh = ((m, m), (n, n)) if complete else ((m, k), (k, n))
        return [Type(u, a.dtype), reals(a, k), Type(vh, a.dtype)] if vectors else [reals(a, k)]

    evaluate_on_gpu = staticmethod(gpu.svd)

    def plain(self, a: Value, vectors: bool, complete: bool) -> Any:
        if np.isinf(a).any():  # LAPACK might never return.
            raise np.linalg.LinAlgError("SVD did not converge")
        return np.linalg.svd(a, complete) if vectors else [np.linalg.svdvals(a)]

    def single(self, a: Value, vectors: bool, complete: bool) -> list[Value]:
        return lapack.svd(a, vectors, complete)

    def tangents(
        self, da: Value, a: Value, results: list[Value], vectors: bool, complete: bool
    ) -> list[Value]:
        left, s, right = results if vectors else thin_svd(a)
        size = s.shape[-1]
        u, v = columns(left, size), adjoint(rows(right, size))
        coupling = adjoint(u) @ da @ v
        ds = real_part(diagonal_of(coupling))
        if not vectors:
            return [ds]
        shared = over_gaps(coupling + adjoint(coupling), 2 * (as_row(s) - as_column(s)))
        opposed = over_gaps(coupling - adjoint(coupling), 2 * (as_row(s) + as_column(s)))
        du, dv = u @ (shared + opposed), v @ (shared - opposed)
        if is_complex(a):  # Each pair's phases must keep its singular value real.
            du = du + u * as_row(absorbing_multiply(diagonal_of(coupling) - ds, 1 / s))
        # The longer vectors can also leave the space that they span.
        if a.shape[-2] > size:
            du = du + absorbing_multiply(da @ v - u @ coupling, 1 / as_row(s))
        if a.shape[-1] > size:
            dv = dv + absorbing_multiply(adjoint(da) @ u - v @ adjoint(coupling), 1 / as_row(s))
        return [completed(du, left), ds, adjoint(completed(dv, adjoint(right)))]


_eigh = Eigh("eigh")
_small_eigh = SmallEigh("eigvalsh")
_svd = SVD("svd")
_IS_LOWER = {"L": True, "U": False, "l": True, "u": False}


def thin_svd(a: Value) -> Any:
    return _svd(a, vectors=True, complete=False)


@like_numpy
def eigh(a: Any, UPLO: str = "L") -> Any:
    lower = option("UPLO", UPLO, _IS_LOWER)
    return EighResult(*_eigh(squares("eigh", a), lower=lower, vectors=True))


@like_numpy
def eigvalsh(a: Any, UPLO: str = "L") -> Value:
    a, lower = squares("eigvalsh", a), option("UPLO", UPLO, _IS_LOWER)
    if a.shape[-1] ** 2 <= SMALL and not is_complex(a):
        return _small_eigh(a, lower=lower, vectors=True)[0]
    return _eigh(a, lower=lower, vectors=False)[0]


@like_numpy
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = matrices("svd", a)
    if hermitian:
        return _symmetric_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    return SVDResult(*_svd(a, vectors=True, complete=bool(full_matrices)))


def _symmetric_svd(a: Value, compute_uv: bool) -> Any:
    w, v = eigh(a) if compute_uv else (eigvalsh(a), None)
    order = tnp.argsort(abs(w))[..., ::-1]
    w = tnp.take_along_axis(w, order, -1)
    if v is None:
        return abs(w)
    u = tnp.take_along_axis(v, as_row(order), -1)
    return SVDResult(u, abs(w), adjoint(select(as_row(w) < 0, -u, u)))


@like_numpy
def svdvals(x: Any, /) -> Value:
    return _svd(matrices("svdvals", x), vectors=False, complete=False)[0]

"""Eigenvalues of symmetric matrices and singular values, with their vectors.

Vectors that the user sees come from LAPACK at every size, so that they have NumPy's signs.
Exported code has no LAPACK, and its signs are those of `rotations`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg._linalg import EighResult, SVDResult

import tangens.numpy as tnp
from tangens.core.types import SMALL, Type, Value
from tangens.numpy.linalg import gpu, jacobi, rotations
from tangens.numpy.linalg.arguments import like_numpy, matrices, option, squares
from tangens.numpy.linalg.factorizations import completed
from tangens.numpy.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    columns,
    depth,
    diagonal_of,
    flip,
    is_complex,
    mirrored,
    rows,
)
from tangens.numpy.linalg.primitive import library, reals
from tangens.numpy.linalg.spectral import Diagonalized, Spectral
from tangens.numpy.linalg.ties import gaps, over, over_gaps
from tangens.primitives.complex import real_part
from tangens.primitives.elementwise import select


class Eigh(Spectral):
    """The eigenvalues, and the eigenvectors too if `vectors`."""

    def types(self, a: Type, lower: bool, vectors: bool) -> list[Type]:
        w = reals(a, a.shape[0])
        return [w, a] if vectors else [w]

    evaluate_on_gpu = staticmethod(gpu.eigh)

    def plain(self, a: Value, lower: bool, vectors: bool) -> Any:
        side: Any = "L" if lower else "U"
        return np.linalg.eigh(a, side) if vectors else [np.linalg.eigvalsh(a, side)]

    def single(self, a: Value, lower: bool, vectors: bool) -> list[Value]:
        return [*library(rotations).eigh(a, lower, vectors)]

    def read(self, a: Value, **params: Any) -> Value:
        return mirrored(a, params["lower"])

    def diagonalize(self, a: Value, results: list[Value], **params: Any) -> Diagonalized:
        w, v = results if self.ignores_ties else _eigh_for_values(a, **params | {"vectors": True})
        return Diagonalized(adjoint(v), w, v)

    def tangents(
        self, da: Value, a: Value, results: list[Value], lower: bool, vectors: bool
    ) -> list[Value]:
        if not vectors:
            return [self.value_tangents(da, a, results, lower=lower)]
        w, v = results
        form = Diagonalized(adjoint(v), w, v)
        coupling, is_tied = form.coupling(mirrored(da, lower)), self.ties(mirrored(a, lower), form)
        dv = v @ over_gaps(coupling, w, is_tied, self.ignores_ties)
        if self.ignores_ties:
            return [self.value_tangents(da, a, results, lower=lower), dv]
        return [real_part(diagonal_of(coupling)), dv]


class SmallEigh(Eigh):
    """For `eigvalsh`, whose vectors serve only its derivatives, so their signs do not matter."""

    def single(self, a: Value, lower: bool, vectors: bool) -> list[Value]:
        return jacobi.eigh(mirrored(a, lower))


class SVD(Spectral):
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
        return [*library(rotations).svd(a, vectors, complete)]

    def diagonalize(self, a: Value, results: list[Value], **params: Any) -> Diagonalized:
        u, s, vh = _svd_for_values(a, vectors=True, complete=False)
        return Diagonalized(adjoint(u), s, adjoint(vh))

    def corners(self, values: Value) -> Value:
        return values == 0

    def place_of_values(self, results: Sequence[Any]) -> int:
        return len(results) // 2

    def tangents(
        self, da: Value, a: Value, results: list[Value], vectors: bool, complete: bool
    ) -> list[Value]:
        if not vectors:
            return [self.value_tangents(da, a, results)]
        left, s, right = results
        size, is_zero = s.shape[-1], as_row(s == 0)
        u, v = columns(left, size), adjoint(rows(right, size))
        form = Diagonalized(adjoint(u), s, v)
        coupling, is_diagonal = form.coupling(da), depth(gaps(s)) == 0
        hermitian, skew = (coupling + adjoint(coupling)) / 2, (coupling - adjoint(coupling)) / 2
        shared = over_gaps(hermitian, s, self.ties(a, form), self.ignores_ties)
        # On the diagonal, this keeps a complex pair's singular value real.
        opposed = over(skew, as_row(s) + as_column(s), is_zero & flip(is_zero))
        du = u @ (shared + select(is_diagonal, 2 * opposed, opposed))
        dv = v @ (shared - select(is_diagonal, 0, opposed))
        # The longer vectors can also leave the space that they span.
        if a.shape[-2] > size:
            du = du + over(da @ v - u @ coupling, as_row(s), is_zero)
        if a.shape[-1] > size:
            dv = dv + over(adjoint(da) @ u - v @ adjoint(coupling), as_row(s), is_zero)
        ds = real_part(diagonal_of(coupling))
        return [completed(du, left), ds, adjoint(completed(dv, adjoint(right)))]


_eigh = Eigh("eigh")
_eigh_for_values = Eigh("eigh", ignores_ties=True)
_small_eigh = SmallEigh("eigvalsh", ignores_ties=True)
_svd = SVD("svd")
_svd_for_values = SVD("svd", ignores_ties=True)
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

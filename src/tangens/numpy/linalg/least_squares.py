"""Ranks, pseudo-inverses and least squares, which take small singular values for zero."""

from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.primitive import Primitive
from tangens.core.types import INT64, Type, Value
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.numpy.linalg.arguments import floats, like_numpy, matrices, squares
from tangens.numpy.linalg.matrices import adjoint, as_row, mirrored, product
from tangens.numpy.linalg.norms import squared
from tangens.numpy.linalg.spectra import svd, svdvals, thin_svd
from tangens.primitives.complex import real_dtype
from tangens.primitives.elementwise import select
from tangens.primitives.linear import broadcast
from tangens.primitives.logic import require, stop_gradient

_UNSET: Any = object()


class PseudoInverse(Primitive):
    """Its derivative keeps the rank fixed. Unlike the SVD's, it holds where values repeat."""

    is_batchable = False

    def result_type(self, a: Type, rtol: Type) -> Type:
        return Type((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)

    def expand(self, a: Value, rtol: Value) -> Value:
        u, s, vh = thin_svd(a)
        return (adjoint(vh) * as_row(select(s <= _cutoff(s, rtol), 0, 1 / s))) @ adjoint(u)

    def jvp(self, tangents: Any, p: Value, a: Value, rtol: Value) -> Value:
        if a.shape[-2] < a.shape[-1]:  # No product should be a square of the longer side.
            return adjoint(self.jvp([adjoint(tangents[0])], adjoint(p), adjoint(a), rtol))
        da = tangents[0]
        left, right = p @ adjoint(p) @ adjoint(da), adjoint(p @ da) @ p
        return left + right - (p @ da + left @ a) @ p - p @ a @ right


_pseudo_inverse = PseudoInverse("pinv")


def _cutoff(s: Value, rtol: Any) -> Value:
    return as_dtype(rtol, s.dtype)[..., None] * s[..., :1]


def _rounding(a: Value) -> float:
    """The share of the largest singular value that rounding alone may give to another."""
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


def _rank(s: Value, cutoff: Value) -> Value:
    cause, cure = "a matrix that is not finite has no rank", "Replace its NaNs and infinities."
    return require(
        product(s == s), tnp.sum(s > cutoff, axis=-1), np.linalg.LinAlgError, cause, cure
    )


def _not_both(first: str, second: str) -> ValueError:
    return ValueError(explain(f"{first} and {second} are both given", "Pass only one of them."))


@like_numpy
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Value:
    if tol is not None and rtol is not None:
        raise _not_both("tol", "rtol")
    (a,) = floats(A)
    if a.ndim < 2:
        return as_dtype(tnp.any(a != 0), INT64)
    s = svd(stop_gradient(a), compute_uv=False, hermitian=hermitian)
    if tol is not None:
        return _rank(s, as_operand(tol)[..., None])
    return _rank(s, _cutoff(s, _rounding(a) if rtol is None else rtol))


@like_numpy
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Value:
    if rcond is not None and rtol is not _UNSET:
        raise _not_both("rcond", "rtol")
    a = mirrored(squares("pinv", a), lower=True) if hermitian else matrices("pinv", a)
    if rcond is None:
        rcond = 1e-15 if rtol is _UNSET else _rounding(a) if rtol is None else rtol
    return _pseudo_inverse(a, broadcast(as_dtype(rcond, real_dtype(a.dtype)), a.shape[:-2]))


@like_numpy
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, Value, Value, Value]:
    a, b = floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        cause = f"linalg.lstsq cannot pair the shapes {a.shape} and {b.shape}"
        cure = "Pass one matrix, and a vector or matrix with as many rows. Map stacks with vmap."
        raise np.linalg.LinAlgError(explain(cause, cure))
    rtol = as_dtype(_rounding(a) if rcond is None else rcond, real_dtype(a.dtype))
    rtol = select(rtol < 0, np.finfo(a.dtype).eps / 2, rtol)
    x, s = _pseudo_inverse(a, rtol) @ b, svdvals(a)
    # NumPy gives none at a deficient rank either, but a shape cannot depend on the data.
    if a.shape[0] > a.shape[1]:
        residuals = tnp.ravel(tnp.sum(squared(b - a @ x), axis=0))
    else:
        residuals = tnp.zeros(0, s.dtype)
    return x, residuals, tnp.astype(_rank(s, _cutoff(s, rtol)), np.int32), s

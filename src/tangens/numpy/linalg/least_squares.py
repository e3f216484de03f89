"""Ranks, pseudo-inverses and least squares, which take small singular values for zero."""

from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.types import INT64, Value
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.numpy.linalg.arguments import floats, like_numpy, matrices, squares
from tangens.numpy.linalg.matrices import adjoint, as_column, as_row, mirrored, product
from tangens.numpy.linalg.norms import squared
from tangens.numpy.linalg.projections import Factored
from tangens.numpy.linalg.spectra import svd, svdvals, thin_svd
from tangens.primitives.complex import real_dtype
from tangens.primitives.elementwise import select
from tangens.primitives.linear import broadcast
from tangens.primitives.logic import require, stop_gradient

_UNSET: Any = object()
_PINV_RTOL = 1e-15


def _factored(a: Value, rtol: Any) -> tuple[Factored, Value]:
    """The matrix over a scale that lies amid its singular values, and that scale.

    The derivatives square the scale of the matrix, which this keeps from overflowing.
    """
    u, s, vh = thin_svd(stop_gradient(a))
    is_cut = s <= _cutoff(s, rtol)
    largest, smallest = s[..., :1], tnp.min(select(is_cut, np.inf, s), -1, initial=np.inf)
    scale = tnp.sqrt(tnp.sum(largest, -1)) * tnp.sqrt(smallest)
    scale = select(smallest < np.inf, scale, 1)[..., None]
    reciprocals = select(is_cut, 0, scale / s)
    if not (isinstance(rtol, float) and rtol <= max(_rounding(a), _PINV_RTOL)):
        a = a - _tail(a, is_cut & (s > _cutoff(s, _rounding(a))))
    return Factored(a / scale[..., None], u, reciprocals, adjoint(vh)), scale[..., None]


def _tail(a: Value, is_cut: Value) -> Value:
    """What the singular values that are cut off, but are more than rounding, add to a matrix.

    The problem that is solved has the matrix less this, so the derivative must leave it out too.
    """
    u, s, vh = thin_svd(a)
    return (select(as_row(is_cut), u, 0) * as_row(s)) @ select(as_column(is_cut), vh, 0)


def _cutoff(s: Value, rtol: Any) -> Value:
    return as_dtype(rtol, s.dtype)[..., None] * s[..., :1]


def _rounding(a: Value) -> float:
    """The share of the largest singular value that rounding alone may give to another."""
    return float(max(a.shape[-2:]) * np.finfo(a.dtype).eps)


def _rank(s: Value, cutoff: Value) -> Value:
    cause, cure = "a matrix that is not finite has no rank", "Replace its NaNs and infinities."
    rank = tnp.sum(s > cutoff, axis=-1)
    return require(product(s == s), rank, np.linalg.LinAlgError, cause, cure)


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
        rcond = _PINV_RTOL if rtol is _UNSET else _rounding(a) if rtol is None else rtol
    matrix, scale = _factored(a, rcond)
    is_tall = a.shape[-2] > a.shape[-1]  # The identity should have the shorter side.
    matrix = matrix.adjoint() if is_tall else matrix
    size = min(a.shape[-2:])
    x, _ = matrix.solve(broadcast(tnp.eye(size, dtype=a.dtype), (*a.shape[:-2], size, size)))
    return (adjoint(x) if is_tall else x) / scale


@like_numpy
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Value, Value, Value, Value]:
    a, b = floats(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        cause = f"linalg.lstsq cannot pair the shapes {a.shape} and {b.shape}"
        cure = "Pass one matrix, and a vector or matrix with as many rows. Map stacks with vmap."
        raise np.linalg.LinAlgError(explain(cause, cure))
    rtol: Any = _rounding(a) if rcond is None else rcond
    if not (isinstance(rtol, float) and rtol >= 0):
        epsilon = np.finfo(a.dtype).eps / 2
        rtol = select(as_operand(rtol) < 0, epsilon, as_dtype(rtol, real_dtype(a.dtype)))
    (matrix, scale), s = _factored(a, rtol), svdvals(a)
    x, r = matrix.solve(as_column(b) if b.ndim == 1 else b)
    x = (x / scale).reshape(a.shape[1:] + b.shape[1:])
    # NumPy gives none at a deficient rank either, but a shape cannot depend on the data.
    residuals = tnp.sum(squared(r), axis=0) if a.shape[0] > a.shape[1] else tnp.zeros(0, s.dtype)
    return x, residuals, tnp.astype(_rank(s, _cutoff(s, rtol)), np.int32), s

"""The Cholesky and QR factorizations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg._linalg import QRResult

from tangens.core.primitive import Applied
from tangens.core.types import Type, Value
from tangens.numpy.linalg import gpu, inlined
from tangens.numpy.linalg.arguments import like_numpy, matrices, option, squares
from tangens.numpy.linalg.matrices import (
    adjoint,
    columns,
    flip,
    is_complex,
    lower_half,
    mirrored,
    rows,
    triangle,
)
from tangens.numpy.linalg.primitive import (
    MatrixPrimitive,
    algorithms,
    library,
    triangular_algorithms,
    unless_unfit,
)
from tangens.numpy.linalg.solving import substitute
from tangens.primitives.indexing import concatenate
from tangens.primitives.linear import full


class Cholesky(MatrixPrimitive):
    """The lower factor, from the lower triangle."""

    cure = "If it fails only by rounding, add a small multiple of the identity."
    has_plain_vjp = True

    def types(self, a: Type) -> list[Type]:
        return [a]

    evaluate_on_gpu = staticmethod(gpu.cholesky)

    def plain(self, a: Value) -> list[Value]:
        return [np.linalg.cholesky(a)]

    def single(self, a: Value) -> list[Value]:
        return [triangular_algorithms(a).cholesky(a)]

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        (factor,) = results
        half = substitute(factor, mirrored(da, lower=True), lower=True)
        return [factor @ lower_half(substitute(factor, adjoint(half), lower=True))]

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        """The transpose of `tangents` written out, which takes half the work of deriving it."""
        (factor,) = applied.result
        if is_complex(factor):
            return super().plain_vjp(cotangent, applied)
        weights = np.tri(factor.shape[-1], dtype=factor.dtype)
        np.fill_diagonal(weights, 0.5)
        half = substitute(factor, weights * (factor.mT @ cotangent[0]), True, lower=True)
        whole = substitute(factor, half.mT, True, lower=True)
        return [weights * (whole + whole.mT)]


class QR(MatrixPrimitive):
    """Q, with `width` columns, and R."""

    def types(self, a: Type, width: int) -> list[Type]:
        return [Type((a.shape[0], width), a.dtype), Type((width, a.shape[1]), a.dtype)]

    def evaluate_on_gpu(self, xp: Any, a: Value, width: int) -> Any:
        return xp.linalg.qr(a, "complete" if width == a.shape[-2] else "reduced")

    def plain(self, a: Value, width: int) -> Any:
        return np.linalg.qr(a, "complete" if width == a.shape[-2] else "reduced")

    def single(self, a: Value, width: int) -> Any:
        is_inlined = algorithms(a) is inlined and not is_complex(a)
        return (inlined if is_inlined else library()).qr(a, width)

    def tangents(self, da: Value, a: Value, results: list[Value], width: int) -> list[Value]:
        size = min(a.shape[-2:])
        q, r = columns(results[0], size), rows(results[1], size)
        divided = flip(substitute(columns(r, size), flip(columns(da, size)), True, lower=False))
        inside = adjoint(q) @ divided
        turn = lower_half(inside) - adjoint(lower_half(inside))
        # A square Q only turns: the other two terms would cancel, but for their rounding errors.
        dq = q @ turn if size == a.shape[-2] else q @ (turn - inside) + divided
        dr = triangle(adjoint(q) @ da - turn @ r, lower=False)
        padding = full((*a.shape[:-2], width - size, a.shape[-1]), 0, a.dtype)
        return [completed(dq, results[0]), concatenate([dr, padding], a.ndim - 2)]


def completed(tangent: Value, basis: Value) -> Value:
    """The tangent of an orthonormal basis, from that of its first columns.

    The others are not unique. They turn as little as will keep them orthogonal to those.
    """
    size, width = tangent.shape[-1], basis.shape[-1]
    if size == width:
        return tangent
    rest = -columns(basis, size) @ (adjoint(tangent) @ columns(basis, size, width))
    return concatenate([tangent, rest], basis.ndim - 1)


_cholesky = Cholesky("cholesky")
_qr = QR("qr")


@like_numpy
def cholesky(a: Any, /, *, upper: bool = False) -> Value:
    a = squares("cholesky", a)
    factor = flip(_cholesky(flip(a))[0]) if upper else _cholesky(a)[0]
    return unless_unfit(factor, "Matrix is not positive definite", a)


@like_numpy
def qr(a: Any, mode: str = "reduced") -> Any:
    a = matrices("qr", a)
    size = min(a.shape[-2:])
    q, r = _qr(a, width=option("mode", mode, {"reduced": size, "complete": a.shape[-2], "r": size}))
    return r if mode == "r" else QRResult(q, r)

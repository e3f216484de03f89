"""The discrete Fourier transform along one axis, which is linear."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.algorithms import fft
from tangens.core.interpreter import Params
from tangens.core.types import Type, Value, type_of
from tangens.primitives.complex import imaginary_part, make_complex, real_part
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import convert
from tangens.primitives.linear import Linear, move_axis, reshape

_LONGEST_BY_MATRIX = 16
"""A transform up to this length is a product with a matrix."""
_LONGEST_AWKWARD_BY_MATRIX = 96
"""The same for a length with a large prime factor."""
_UNSCALED = {"fft": "backward", "rfft": "backward", "ifft": "forward", "irfft": "forward"}
"""The `norm` with which NumPy leaves each kind of transform unscaled."""


class Fourier(Linear):
    """The unscaled "fft", "ifft", "rfft" or "irfft" (its `kind`) of a signal of `length` points."""

    is_native = False

    def evaluate(self, x: Value, kind: str, length: int, axis: int) -> Value:
        return getattr(np.fft, kind)(x, length, axis, _UNSCALED[kind])

    def evaluate_on_gpu(self, xp: Any, x: Value, kind: str, length: int, axis: int) -> Value:
        if kind == "irfft":  # cuFFT does not ignore the imaginary parts that should be zero.
            has_conjugate = 2 * xp.arange(length // 2 + 1) % length
            x = xp.where(_along(has_conjugate, axis, x) > 0, x, x.real)
        return getattr(xp.fft, kind)(x, length, axis, _UNSCALED[kind])

    def result_type(self, x: Type, kind: str, length: int, axis: int) -> Type:
        count = length // 2 + 1 if kind == "rfft" else length
        dtype = np.finfo(x.dtype).dtype if kind == "irfft" else np.result_type(x.dtype, 1j)
        return Type((*x.shape[:axis], count, *x.shape[axis + 1 :]), dtype)

    def expand(self, x: Value, kind: str, length: int, axis: int) -> Value:
        shape = self.result_type(type_of(x), kind, length, axis).shape
        if is_by_matrix(length):
            return _by_matrix(x, kind, length, axis)
        x = reshape(x, (math.prod(shape[:axis]), x.shape[axis], math.prod(shape[axis + 1 :])))
        return reshape(fft.irfft(x, length) if kind == "irfft" else getattr(fft, kind)(x), shape)

    def transpose(self, cotangent: Value, x: Type, kind: str, length: int, axis: int) -> Value:
        """The complex transforms are symmetric matrices. Nothing is conjugated, as in JAX."""
        params = {"length": length, "axis": axis}
        if kind in ("fft", "ifft"):
            return self(cotangent, kind=kind, **params)
        counts = _along(fft.multiplicities(length), axis, x)
        if kind == "rfft":
            return self(_scaled_conjugate(cotangent, 1 / counts), kind="irfft", **params)
        return _scaled_conjugate(self(cotangent, kind="rfft", **params), counts)

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(*args, **params | {"axis": params["axis"] + 1})


def is_by_matrix(length: int) -> bool:
    return length <= (_LONGEST_BY_MATRIX if fft.radices_of(length) else _LONGEST_AWKWARD_BY_MATRIX)


def _along(weights: Value, axis: int, x: Value | Type) -> Value:
    """Real weights that broadcast along one axis of `x`."""
    return weights.astype(np.finfo(x.dtype).dtype).reshape(-1, *(1,) * (x.ndim - axis - 1))


def _scaled_conjugate(z: Value, scales: Value) -> Value:
    return make_complex(real_part(z) * scales, imaginary_part(z) * -scales)


def _by_matrix(x: Value, kind: str, length: int, axis: int) -> Value:
    rows = move_axis(convert(x, np.result_type(x.dtype, 1j)), axis, x.ndim - 1)
    matrix = _matrix(kind, length).astype(rows.dtype)
    product = matmul(reshape(rows, (rows.size // len(matrix), len(matrix))), matrix)
    result = move_axis(reshape(product, (*rows.shape[:-1], matrix.shape[1])), x.ndim - 1, axis)
    return result.real if kind == "irfft" else result


def _matrix(kind: str, length: int) -> Value:
    if kind == "irfft":
        return fft.multiplicities(length)[:, None] * _matrix("ifft", length)[: length // 2 + 1]
    return fourier.evaluate(np.eye(length), kind, length, 1)


fourier = Fourier("fourier")

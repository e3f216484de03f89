"""Eigenvalues and eigenvectors of general matrices. They are complex, whatever the data."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EigResult

import tangens.numpy as tnp
from tangens.core.types import Type, Value
from tangens.numpy.linalg import lapack
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.matrices import adjoint, as_row, conjugate, diagonal_of, flip
from tangens.numpy.linalg.solving import inverse
from tangens.numpy.linalg.spectral import Diagonalized, Spectral
from tangens.numpy.linalg.ties import over_gaps, tolerance, undefined, within
from tangens.primitives.complex import (
    complex_dtype,
    imaginary_part,
    magnitude,
    make_complex,
    real_part,
)
from tangens.primitives.elementwise import convert
from tangens.primitives.logic import stop_gradient


class Eig(Spectral):
    """The eigenvalues, and the right eigenvectors too if `vectors`."""

    def types(self, a: Type, vectors: bool) -> list[Type]:
        dtype = np.result_type(a.dtype, 1j)
        return [Type(a.shape[1:], dtype), Type(a.shape, dtype)][: 1 + vectors]

    evaluate_on_gpu = False

    def plain(self, a: Value, vectors: bool) -> list[Value]:
        results = np.linalg.eig(a) if vectors else [np.linalg.eigvals(a)]
        return [x.astype(np.result_type(a.dtype, 1j)) for x in results]

    def single(self, a: Value, vectors: bool) -> list[Value]:
        return lapack.eig(a, vectors)

    def read(self, a: Value, **params: Any) -> Value:
        return convert(a, complex_dtype(a.dtype))

    def diagonalize(self, a: Value, results: list[Value], **params: Any) -> Diagonalized:
        w, v = _eig_for_values(a, vectors=True)
        return Diagonalized(inverse(v), w, v)

    def ties(self, a: Value, form: Diagonalized) -> Value:
        # Between parallel vectors, the terms of a second derivative grow as the gap's inverse cube.
        reach = tolerance(a) / tnp.maximum(_squared_sines(form), tolerance(a) ** (2 / 3))
        return _too_close(a, form) | within(form.values, reach * as_row(magnitude(form.values)))

    def changes(self, coupling: Value, a: Value, form: Diagonalized) -> Value:
        """Where tied values share one vector, even their first derivatives are infinite."""
        is_defective = _too_close(a, form) & (_squared_sines(form) < tolerance(a) ** (2 / 3))
        dw = as_row(diagonal_of(coupling))
        return (dw + undefined(dw, as_row(tnp.any(is_defective, -1))))[..., 0, :]

    def tangents(self, da: Value, a: Value, results: list[Value], vectors: bool) -> list[Value]:
        if not vectors:
            return [self.value_tangents(da, a, results)]
        w, v = results
        form = Diagonalized(inverse(v), w, v)
        coupling = form.coupling(self.read(da))
        dw = self.changes(coupling, a, form)
        if not v.size:
            return [dw, coupling]
        dv = v @ over_gaps(coupling, w, self.ties(a, form), self.ignores_ties)
        # LAPACK gives each vector a length of 1, and makes its largest element real.
        largest = tnp.argmax(abs(v), -2, keepdims=True)
        turn = tnp.take_along_axis(dv, largest, -2) / tnp.take_along_axis(v, largest, -2)
        stretch = tnp.sum(conjugate(v) * dv, -2, keepdims=True)
        return [dw, dv - v * make_complex(real_part(stretch), imaginary_part(turn))]


def _too_close(a: Value, form: Diagonalized) -> Value:
    """The pairs that a small relative change of each element of `a` could bring together."""
    left, a, right = (magnitude(stop_gradient(x)) for x in (form.left, a, form.right))
    return within(form.values, tolerance(a) * tnp.sum(flip(left) * (a @ right), -2, keepdims=True))


def _squared_sines(form: Diagonalized) -> Value:
    """Of the angle between each pair of vectors."""
    v = stop_gradient(form.right)
    return 1 - magnitude(adjoint(v) @ v) ** 2


_eig = Eig("eig")
_eig_for_values = Eig("eig", ignores_ties=True)


@like_numpy
def eig(a: Any) -> Any:
    return EigResult(*_eig(squares("eig", a), vectors=True))


@like_numpy
def eigvals(a: Any) -> Value:
    return _eig(squares("eigvals", a), vectors=False)[0]

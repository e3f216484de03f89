"""Eigenvalues and eigenvectors of general matrices. They are complex, whatever the data."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import EigResult

import tangens.numpy as tnp
from tangens.core.types import Type, Value
from tangens.numpy.linalg import lapack
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.matrices import as_column, as_row, conjugate, diagonal_of
from tangens.numpy.linalg.primitive import MatrixPrimitive
from tangens.numpy.linalg.solving import eliminate
from tangens.numpy.linalg.spectra import over_gaps
from tangens.primitives.complex import imaginary_part, make_complex, real_part
from tangens.primitives.elementwise import convert


class Eig(MatrixPrimitive):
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

    def tangents(self, da: Value, a: Value, results: list[Value], vectors: bool) -> list[Value]:
        w, v = results if vectors else self(a, vectors=True)
        coupling = eliminate(v, convert(da, v.dtype) @ v)
        if not vectors:
            return [diagonal_of(coupling)]
        if not v.size:
            return [diagonal_of(coupling), coupling]
        dv = v @ over_gaps(coupling, as_row(w) - as_column(w))
        # LAPACK gives each vector a length of 1, and makes its largest element real.
        largest = tnp.argmax(abs(v), -2, keepdims=True)
        turn = tnp.take_along_axis(dv, largest, -2) / tnp.take_along_axis(v, largest, -2)
        stretch = tnp.sum(conjugate(v) * dv, -2, keepdims=True)
        return [
            diagonal_of(coupling),
            dv - v * make_complex(real_part(stretch), imaginary_part(turn)),
        ]


_eig = Eig("eig")


@like_numpy
def eig(a: Any) -> Any:
    return EigResult(*_eig(squares("eig", a), vectors=True))


@like_numpy
def eigvals(a: Any) -> Value:
    return _eig(squares("eigvals", a), vectors=False)[0]

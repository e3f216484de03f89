"""Determinants, whose derivatives hold at singular matrices too."""

from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.types import Type, Value
from tangens.numpy.linalg import inlined
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.cofactors import cofactors
from tangens.numpy.linalg.log_determinants import from_pivots
from tangens.numpy.linalg.matrices import in_double, total
from tangens.numpy.linalg.primitive import MatrixPrimitive, algorithms
from tangens.primitives.elementwise import convert


class Determinant(MatrixPrimitive):
    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype)]

    evaluate_on_gpu = staticmethod(lambda xp, a: [xp.linalg.det(a)])

    def plain(self, a: Value) -> list[Value]:
        return [np.linalg.det(a)]

    def single(self, a: Value) -> list[Value]:
        if algorithms(a) is inlined:
            return [inlined.determinant(a)]
        pivots, is_odd = algorithms(a).pivots(a)
        sign, logarithm = from_pivots(in_double(pivots), is_odd)
        return [convert(sign * tnp.exp(logarithm), a.dtype)]

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        return [total(cofactors(a) * da)]


_determinant = Determinant("det")


@like_numpy
def det(a: Any) -> Value:
    return _determinant(squares("det", a))[0]

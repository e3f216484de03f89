"""Determinants, whose derivatives hold at singular matrices too, and their logarithms."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

import tangens.numpy as tnp
from tangens.core.primitive import Primitive
from tangens.core.types import Type, Value
from tangens.numpy.linalg import inlined
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.matrices import (
    as_row,
    conjugate,
    depth,
    each_matrix,
    flip,
    is_complex,
    product,
    total,
)
from tangens.numpy.linalg.primitive import MatrixPrimitive, algorithms, reals
from tangens.numpy.linalg.solving import eliminate, inverse
from tangens.numpy.linalg.spectra import thin_svd
from tangens.primitives.complex import magnitude, real_part
from tangens.primitives.elementwise import select
from tangens.primitives.linear import full, reduce_sum

_LARGEST_EXPANDED = 4


def _sign_and_logarithm(a: Value) -> list[Value]:
    pivots, is_odd = algorithms(a).pivots(a)
    sizes = magnitude(pivots)
    sign = product(select(sizes == 0, 0, pivots / sizes) if is_complex(a) else tnp.sign(pivots))
    return [select(is_odd & (sign != 0), -sign, sign), reduce_sum(tnp.log(sizes), [0])]


class Slogdet(MatrixPrimitive):
    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype), reals(a)]

    def plain(self, a: Value) -> Any:
        return np.linalg.slogdet(a)

    def single(self, a: Value) -> list[Value]:
        return _sign_and_logarithm(a)

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        change = total(flip(inverse(a)) * da)
        if is_complex(a):
            return [(change - real_part(change)) * results[0], real_part(change)]
        return [full(change.shape, 0, a.dtype), change]


class Determinant(MatrixPrimitive):
    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype)]

    def plain(self, a: Value) -> list[Value]:
        return [np.linalg.det(a)]

    def single(self, a: Value) -> list[Value]:
        if algorithms(a) is not inlined:  # A long product may overflow on its way.
            sign, logarithm = _sign_and_logarithm(a)
            return [sign * tnp.exp(logarithm)]
        pivots, is_odd = inlined.pivots(a)
        return [select(is_odd, 0 - product(pivots), product(pivots))]

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        if 0 < a.shape[-1] <= _LARGEST_EXPANDED:
            return [total(each_matrix(lambda one: [inlined.cofactors(one)], a)[0] * da)]
        return [total(_cofactors(a) * da)]


class Cofactors(Primitive):
    """`det(a) * inv(a).T`, by way of the singular values, none of which it divides by."""

    is_batchable = False

    def result_type(self, a: Type) -> Type:
        return a

    def expand(self, a: Value) -> Value:
        u, s, vh = thin_svd(a)
        others = product(select(depth(a) == 0, 1, as_row(s)))
        return (conjugate(u) * as_row(others * _slogdet(u @ vh)[0][..., None])) @ conjugate(vh)

    def jvp(self, tangents: Any, cofactors: Value, a: Value) -> Value:
        change = total(cofactors * tangents[0])[..., None, None]
        return change * flip(inverse(a)) - cofactors @ flip(eliminate(a, tangents[0]))


_slogdet = Slogdet("slogdet")
_determinant = Determinant("det")
_cofactors = Cofactors("cofactors")


@like_numpy
def det(a: Any) -> Value:
    return _determinant(squares("det", a))[0]


@like_numpy
def slogdet(a: Any) -> Any:
    return SlogdetResult(*_slogdet(squares("slogdet", a)))

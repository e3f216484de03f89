"""The sign and the logarithm of a determinant."""

from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

import tangens.numpy as tnp
from tangens.core.types import Type, Value
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.matrices import flip, is_complex, product, total
from tangens.numpy.linalg.primitive import MatrixPrimitive, algorithms, reals
from tangens.numpy.linalg.solving import inverse
from tangens.primitives.complex import magnitude, real_part
from tangens.primitives.elementwise import select
from tangens.primitives.linear import full, reduce_sum


def from_pivots(pivots: Value, is_odd: Value) -> list[Value]:
    """From the pivots of one matrix, and whether an odd number of rows were exchanged."""
    sizes = magnitude(pivots)
    signs = select(sizes == 0, 0, pivots / sizes) if is_complex(pivots) else tnp.sign(pivots)
    sign = product(signs)
    return [select(is_odd & (sign != 0), -sign, sign), reduce_sum(tnp.log(sizes), [0])]


class Slogdet(MatrixPrimitive):
    has_plain_vjp = True

    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype), reals(a)]

    evaluate_on_gpu = staticmethod(lambda xp, a: xp.linalg.slogdet(a))

    def plain(self, a: Value) -> Any:
        return np.linalg.slogdet(a)

    def single(self, a: Value) -> list[Value]:
        return from_pivots(*algorithms(a).pivots(a))

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        change = total(flip(inverse(a)) * da)
        if is_complex(a):
            return [(change - real_part(change)) * results[0], real_part(change)]
        return [full(change.shape, 0, a.dtype), change]


signed_logarithm = Slogdet("slogdet")


@like_numpy
def slogdet(a: Any) -> Any:
    return SlogdetResult(*signed_logarithm(squares("slogdet", a)))

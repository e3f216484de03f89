"""Zeros that are added to a first derivative of eigenvalues or singular values.

They stand for the terms of the second derivative that divide by a tie. So their own derivative is
undefined wherever such a term counts, and they cost nothing unless it is taken.
"""

from typing import Any

import tangens.numpy as tnp
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import Tangent, Zeros
from tangens.core.types import Type, Value
from tangens.numpy.linalg.matrices import as_column, flip
from tangens.numpy.linalg.primitive import LinalgPrimitive
from tangens.numpy.linalg.ties import undefined, zero_by_chance
from tangens.primitives.elementwise import absorbing_multiply, convert
from tangens.primitives.linear import full


class GradientGuard(LinalgPrimitive):
    """Zeros like `x`, whose derivative is undefined where `x` changes at a marked place.

    The places are `fixed` if the `weights` are constants, and `varying` if they too have a tangent.
    """

    def result_type(self, x: Type, *_: Type) -> Type:
        return x

    def expand(self, x: Value, weights: Value, fixed: Value, varying: Value) -> Value:
        return full(x.shape, 0, x.dtype)

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        dx, where = tangents[0], applied.args[3 if tangents[1] else 2]
        return dx and Tangent(undefined(dx.value, where, raises=True))

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        change = undefined(
            cotangent.value, applied.args[3 if applied.active[1] else 2], raises=True
        )
        return [Tangent(change, cotangent.zeros) if applied.active[0] else None, None, None, None]


class TangentGuard(LinalgPrimitive):
    """A zero for each value. Its derivative is undefined if two directions both mix it with a tie.

    `coupling` is the first direction, and the tangent of `x` is the second.
    """

    def result_type(self, x: Type, coupling: Type, values: Type, is_tied: Type) -> Type:
        return values

    def expand(self, x: Value, coupling: Value, values: Value, is_tied: Value) -> Value:
        return full(values.shape, 0, values.dtype)

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        _, coupling, values, is_tied = applied.args
        if not tangents[0]:
            return None
        terms = absorbing_multiply(undefined(tangents[0].value, is_tied), flip(coupling))
        return Tangent(convert(tnp.sum(terms, -1), values.dtype))

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        (_, coupling, values, is_tied), g = applied.args, cotangent.value
        if not applied.active[0]:
            return [None] * 4
        is_zero, meaning = g == 0, cotangent.zeros
        if cotangent.support:  # It tells which zeros are structural.
            is_zero, meaning = is_zero & cotangent.support.get(), Zeros.ORDINARY
        is_used = as_column(g != 0) | zero_by_chance(values, is_zero, meaning)
        change = undefined(flip(coupling), is_tied & is_used, raises=True)
        return [Tangent(change, cotangent.zeros), None, None, None]


gradient_guard = GradientGuard("gradient_guard")
tangent_guard = TangentGuard("tangent_guard")

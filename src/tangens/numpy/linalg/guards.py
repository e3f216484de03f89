"""Zeros that are added to a first derivative of eigenvalues or singular values.

They stand for the terms of the second derivative that divide by a tie. So their own derivative is
undefined wherever such a term counts, and they cost nothing unless it is taken.
"""

from collections.abc import Sequence
from typing import Any

import tangens.numpy as tnp
from tangens.core.primitive import Slopes
from tangens.core.slope import Slope, Zeros
from tangens.core.types import Type, Value
from tangens.numpy.linalg.matrices import as_column, flip
from tangens.numpy.linalg.primitive import LinalgPrimitive, Step
from tangens.numpy.linalg.ties import undefined, zero_by_chance
from tangens.primitives.elementwise import absorbing_multiply, convert
from tangens.primitives.linear import full


class GradientGuard(LinalgPrimitive):
    """Zeros like `x`, whose derivative is undefined where `x` changes at a marked place.

    The places are `fixed` if the `weights` are constants, and `varying` if they too have a slope.
    """

    def result_type(self, x: Type, *_: Type) -> Type:
        return x

    def expand(self, x: Value, weights: Value, fixed: Value, varying: Value) -> Value:
        return full(x.shape, 0, x.dtype)

    def push(self, slopes: Slopes, step: Step) -> Any:
        dx, where = slopes[0], step.args[3 if slopes[1] else 2]
        return dx and Slope(undefined(dx.value, where, raises=True))

    def cotangents(self, cotangent: Any, active: Sequence[bool], step: Step) -> Slopes:
        change = undefined(cotangent.value, step.args[3 if active[1] else 2], raises=True)
        return [Slope(change, cotangent.zeros) if active[0] else None, None, None, None]


class TangentGuard(LinalgPrimitive):
    """A zero for each value. Its derivative is undefined if two directions both mix it with a tie.

    `coupling` is the first direction, and the slope of `x` is the second.
    """

    def result_type(self, x: Type, coupling: Type, values: Type, is_tied: Type) -> Type:
        return values

    def expand(self, x: Value, coupling: Value, values: Value, is_tied: Value) -> Value:
        return full(values.shape, 0, values.dtype)

    def push(self, slopes: Slopes, step: Step) -> Any:
        _, coupling, values, is_tied = step.args
        if not slopes[0]:
            return None
        terms = absorbing_multiply(undefined(slopes[0].value, is_tied), flip(coupling))
        return Slope(convert(tnp.sum(terms, -1), values.dtype))

    def cotangents(self, cotangent: Any, active: Sequence[bool], step: Step) -> Slopes:
        (_, coupling, values, is_tied), g = step.args, cotangent.value
        if not active[0]:
            return [None] * 4
        is_zero, meaning = g == 0, cotangent.zeros
        if cotangent.support:  # It tells which zeros are structural.
            is_zero, meaning = is_zero & cotangent.support.get(), Zeros.ORDINARY
        is_used = as_column(g != 0) | zero_by_chance(values, is_zero, meaning)
        change = undefined(flip(coupling), is_tied & is_used, raises=True)
        return [Slope(change, cotangent.zeros), None, None, None]


gradient_guard = GradientGuard("gradient_guard")
tangent_guard = TangentGuard("tangent_guard")

"""The derivatives of a sum of products, in which each term has one factor from each operand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tangens.core.interpreter import Params, current
from tangens.core.primitive import Applied, Primitive, Tangents
from tangens.core.tangent import Mask, Tangent, Zeros, derived
from tangens.core.tracer import operand
from tangens.core.types import Function, Value, type_of
from tangens.primitives.elementwise import absorbing_multiply, add_tangents, convert, multiply
from tangens.primitives.linear import broadcast, full


class Bilinear(Primitive):
    """It is linear in each of its two operands, as a sparse product or a correlation is.

    If its parameter `absorbing` is set, a term with a zero factor is zero whatever the other is.
    """

    is_batchable = False
    has_plain_vjp = True

    def transpose_first(self, cotangent: Value, b: Value, /, **params: Any) -> Value:
        raise NotImplementedError

    def transpose_second(self, cotangent: Value, a: Value, /, **params: Any) -> Value:
        raise NotImplementedError

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        rules: tuple[Function, Function] = self, lambda b, a, **params: self(a, b, **params)
        terms = (x and _chained(f, x, y, params) for f, x, y in zip(rules, tangents, args[::-1]))
        return current().apply(self, args, params), add_tangents(*terms)

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        rules = self.transpose_first, self.transpose_second
        return [
            _chained(rule, cotangent, factor, applied.params) if is_active else None
            for rule, factor, is_active in zip(rules, applied.args[::-1], applied.active)
        ]


def multiplication(absorbing: bool) -> Callable[[Value, Value], Value]:
    return absorbing_multiply if absorbing else multiply


def _chained(rule: Function, tangent: Tangent, factor: Value, params: Params) -> Tangent:
    """`rule(tangent, factor)`, with the tangent's masks moved as its values are."""
    zeros = Zeros.MASKED if params["absorbing"] else tangent.zeros
    rule = partial(rule, **params)
    value = rule(tangent.value, factor, absorbing=zeros is Zeros.MASKED)
    result = Tangent(operand(value), zeros, tangent.hazards)
    own, other = type_of(tangent.value), type_of(factor)

    def reached(flags: Value) -> Value:
        counts = broadcast(convert(flags, own.dtype), own.shape)
        return rule(counts, full(other.shape, 1, other.dtype), absorbing=False) != 0

    def moved(mask: Mask | None) -> Mask | None:
        return mask and derived(reached, mask)

    result.support = moved(tangent.full_support() if tangent.zeros else tangent.support)
    result.poles = moved(tangent.poles)
    return result

"""The chain rule where a tangent does not commute with the value that it belongs to."""

import numpy as np

from tangens.core.errors import explain
from tangens.primitives.elementwise import elementwise
from tangens.primitives.logic import equal
from tangens.symbolic.arrays import constant, minus, plus, times, weighted
from tangens.symbolic.calls import call
from tangens.symbolic.entrywise import HALF, REAL, raised, reciprocal, where
from tangens.symbolic.expression import NONCOMMUTING, Expression
from tangens.symbolic.hypercomplex import Quaternion
from tangens.symbolic.nodes import ZERO, Power

# On the real axis, the formula below is right only to first order. This factor is 1 and has a NaN
# derivative, so that a second derivative there is NaN rather than a wrong number.
_first_order_only = elementwise(
    "first_order_only",
    np.ones_like,
    [lambda x, result: result * np.nan],
    expand=lambda x: 1 + 0 * x,
    meaning=False,
)


def noncommuting_tangent(node: Expression, partial: Expression, tangent: Expression) -> Expression:
    """The tangent of `node = f(q)`, where `partial` is `f'(q)` as if `q` commuted.

    A quaternion `q = r + v`, with imaginary part `v`, lies in the plane of 1 and `v`, where `f` is
    a complex function. The part of the tangent within that plane commutes with `q`, and is
    multiplied by `f'(q)`. The part across it only rotates the plane, and so is multiplied by the
    imaginary part of `f(q)` over `v`.
    """
    q = node.operands[0]
    if type(node) is Power and type(node.raw_exponent) is int:
        return _of_power(q, node.raw_exponent, tangent)
    if any(x.traits & NONCOMMUTING and x.field is not Quaternion for x in q.variables):
        cause = "only arithmetic has a derivative in a type of your own that does not commute"
        raise TypeError(explain(cause, "If it does commute, give it `commutes = True`."))
    axis = _imaginary(q)
    turned = times([axis, tangent, reciprocal(axis)])
    within, across = (weighted([HALF, sign * HALF], [tangent, turned]) for sign in (1, -1))
    rotation = times([_imaginary(node), reciprocal(axis), across])
    off_axis = plus([times([partial, within]), rotation])
    on_axis = times([partial, tangent, call(_first_order_only, call(REAL, q))])
    return where(call(equal, call(REAL, raised(axis, constant(2))), ZERO), on_axis, off_axis)


def _of_power(q: Expression, n: int, tangent: Expression) -> Expression:
    if n < 0:
        q = reciprocal(q)
        tangent = weighted([-1], [times([q, tangent, q])])
    powers = [raised(q, constant(k)) for k in range(abs(n))]
    return plus([times([a, tangent, b]) for a, b in zip(powers, reversed(powers))])


def _imaginary(q: Expression) -> Expression:
    return minus(q, call(REAL, q))

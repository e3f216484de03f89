"""The chain rule where a tangent does not commute with the value that it belongs to."""

import numpy as np

from tangens.core.errors import explain
from tangens.primitives.elementwise import elementwise
from tangens.primitives.logic import equal
from tangens.symbolic.arrays import constant, plus, times, weighted
from tangens.symbolic.calls import call
from tangens.symbolic.entrywise import HALF, REAL, raised, where
from tangens.symbolic.expression import NONCOMMUTING, Expression
from tangens.symbolic.hypercomplex import Quaternion
from tangens.symbolic.nodes import ZERO, Power

# It is 1, with a slope of NaN. On the real axis only the first derivative below is right.
_first_order_only = elementwise(
    "first_order_only",
    np.ones_like,
    [lambda x, result: result * np.nan],
    expand=lambda x: 1 + 0 * x,
    meaning=False,
)


def directional(node: Expression, partial: Expression, tangent: Expression) -> Expression:
    """The tangent of a function of one operand, whose derivative as a series is `partial`."""
    q = node.operands[0]
    if type(node) is Power and type(node.order) is int:
        return _of_power(q, node.order, tangent)
    if any(x.traits & NONCOMMUTING and x.field is not Quaternion for x in q.variables):
        cause = "only arithmetic has a derivative in a type of your own that does not commute"
        raise TypeError(explain(cause, "If it does commute, give it `commutes = True`."))
    # Within the plane of 1 and q, the function is a complex one. Across it, it turns as q does.
    axis = _imaginary(q)
    turned = times([axis, tangent, _inverse(axis)])
    within, across = (weighted([HALF, sign * HALF], [tangent, turned]) for sign in (1, -1))
    general = plus([times([partial, within]), times([_imaginary(node), _inverse(axis), across])])
    on_axis = times([partial, tangent, call(_first_order_only, call(REAL, q))])
    return where(call(equal, call(REAL, raised(axis, constant(2))), ZERO), on_axis, general)


def _of_power(q: Expression, n: int, tangent: Expression) -> Expression:
    if n < 0:
        q = _inverse(q)
        tangent = weighted([-1], [times([q, tangent, q])])
    powers = [raised(q, constant(k)) for k in range(abs(n))]
    return plus([times([a, tangent, b]) for a, b in zip(powers, reversed(powers))])


def _inverse(q: Expression) -> Expression:
    return raised(q, constant(-1))


def _imaginary(q: Expression) -> Expression:
    return weighted([1, -1], [q, call(REAL, q)])

"""The core's derivative rules, applied to one node of an expression.

An elementwise primitive's partial is traced once on placeholders, and that template is then filled
in with each node's operands. Any other call is differentiated by the core's forward or reverse
mode, traced on its operands.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import permutations
from numbers import Complex, Real
from typing import Any

import numpy as np

from tangens.core.graph import bodies_in
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive, Tangents, bind
from tangens.core.tangent import Tangent, Zeros
from tangens.core.types import Value
from tangens.primitives.elementwise import Elementwise, Gate, select
from tangens.primitives.exponential import logaddexp, logaddexp2
from tangens.primitives.logic import equal
from tangens.symbolic.arithmetic import subtract
from tangens.symbolic.arrays import constant
from tangens.symbolic.calls import call
from tangens.symbolic.entrywise import FALSE, gap, where
from tangens.symbolic.expression import COMPLEX, PIECEWISE, Expression
from tangens.symbolic.nodes import ONE, ZERO, Call, Var, placeholders
from tangens.symbolic.substitution import substitute
from tangens.symbolic.tracing import FormulaTracing, trace_formula
from tangens.transforms.forward import push_forward
from tangens.transforms.reverse import record

Derivatives = Sequence[Expression | None]
"""Tangents or cotangents. None is one that is zero."""
_INFINITY = constant(np.inf)


class _Finite(FormulaTracing):
    """Drops the special cases that rules have for infinite operands, since variables are finite."""

    def results(
        self, primitive: Primitive, args: Sequence[Expression], params: Params
    ) -> list[Expression]:
        if primitive is equal and args[1] is _INFINITY:
            return [FALSE]
        if primitive is select and args[1] is _INFINITY:
            return [args[2]]
        return super().results(primitive, args, params)


@lru_cache(maxsize=512)
def _template(
    function: Elementwise, place: int, is_complex: bool, items: tuple[tuple[str, Any], ...]
) -> tuple[list[Var], Expression]:
    """A partial derivative, as a formula in placeholders for the operands."""
    rule, params = function.partials[place], dict(items)
    inputs = placeholders(len(function.partials), Complex if is_complex else Real)
    if rule is None:
        return inputs, ZERO

    def work(tracing: FormulaTracing) -> Value:
        args = list(map(tracing.symbol, inputs))
        found = rule(*args, function(*args, **params), **params)
        return found.passing(found.factor) if type(found) is Gate else 0 if found is None else found

    formula = constant(trace_formula(work, _Finite))
    if function in (logaddexp, logaddexp2):  # Here -inf is a usual operand, the log of 0.
        pairs = permutations(inputs)
        formula = substitute(formula, {subtract(a, b): call(gap, a, b) for a, b in pairs})
    return inputs, formula


def partial_of(
    function: Elementwise, place: int, operands: Sequence[Expression], params: Params
) -> Expression:
    """The partial derivative of an elementwise function with respect to one operand."""
    if function is select:  # A placeholder is a number, and cannot stand for its condition.
        return where(operands[0], *((ONE, ZERO) if place == 1 else (ZERO, ONE)))
    is_complex = any(x.traits & COMPLEX for x in operands)
    template = _template if function.is_builtin else _template.__wrapped__
    inputs, formula = template(function, place, is_complex, tuple(params.items()))
    return substitute(formula, dict(zip(inputs, operands)))


def jvp(node: Call, tangents: Derivatives) -> Derivatives:
    """The tangents of a call's results, from those of its operands."""

    def work(tracing: FormulaTracing) -> Tangents:
        args = _operands(node, tracing)
        return push_forward(partial(_apply, node), args, _slopes(tracing, tangents, args))[1]

    return _traced(work)


def vjp(node: Call, cotangents: Derivatives, active: Sequence[bool]) -> Derivatives:
    """The cotangents of a call's active operands, from those of its results."""

    def work(tracing: FormulaTracing) -> Tangents:
        results, pullback = record(partial(_apply, node), _operands(node, tracing), active)
        return pullback(_slopes(tracing, cotangents, results))

    return _traced(work)


def _traced(work: Callable[[FormulaTracing], Tangents]) -> Derivatives:
    results: Derivatives = trace_formula(lambda tracing: [x and x.value for x in work(tracing)])
    return results


def _operands(node: Call, tracing: FormulaTracing) -> list[Value]:
    """If one is complex then all are, unless the call has a body that fixes their types."""
    floats = [x.type.dtype for x in node.operands if x.type.is_float]
    dtype = None if bodies_in(node.params) else np.result_type(*floats)
    return [tracing.symbol(x, dtype if x.type.is_float else None) for x in node.operands]


def _apply(node: Call, *args: Value) -> list[Value]:
    result = bind(node.function, *args, **node.params)
    return result if node.function.has_many_results else [result]


def _slopes(
    tracing: FormulaTracing, derivatives: Derivatives, primals: Sequence[Value]
) -> Tangents:
    def slope(x: Expression, primal: Value) -> Tangent:
        zeros = Zeros.MASKED if x.traits & PIECEWISE else Zeros.ORDINARY
        return Tangent(tracing.symbol(x, primal.dtype), zeros)

    return [None if x is None else slope(x, primal) for x, primal in zip(derivatives, primals)]

"""The primitives' own derivative rules, applied to expressions."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from numbers import Complex, Real
from typing import Any

import numpy as np

from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive, bind
from tangens.core.slope import Slope, Zeros
from tangens.core.types import Value
from tangens.primitives.elementwise import Elementwise, Gate, select
from tangens.primitives.exponential import logaddexp, logaddexp2
from tangens.primitives.logic import equal
from tangens.symbolic.arithmetic import subtract
from tangens.symbolic.arrays import Composite, constant
from tangens.symbolic.calls import call, holds_bodies
from tangens.symbolic.entrywise import FALSE, gap
from tangens.symbolic.expression import COMPLEX, PIECEWISE, Expression
from tangens.symbolic.lifting import Lifting, lifted
from tangens.symbolic.nodes import ZERO, Call, Var, placeholders
from tangens.symbolic.substitution import substitute
from tangens.transforms.forward import push_forward
from tangens.transforms.reverse import record

_INFINITY = constant(np.inf)


class _Finite(Lifting):
    """Leaves out the guards that rules keep for infinities, which are no real numbers."""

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

    def work(lifting: Lifting) -> Value:
        args = list(map(lifting.symbol, inputs))
        partial = rule(*args, function(*args, **params), **params)
        if isinstance(partial, Gate):
            choices = (partial.factor, 0.0) if partial.when else (0.0, partial.factor)
            return select(partial.condition, *choices)
        return 0 if partial is None else partial

    formula = constant(lifted(work, _Finite))
    if function in (logaddexp, logaddexp2):  # In log space, -inf is an ordinary number.
        pairs = permutations(inputs)
        formula = substitute(formula, {subtract(a, b): call(gap, a, b) for a, b in pairs})
    return inputs, formula


def partial_of(
    function: Elementwise, place: int, operands: Sequence[Expression], params: Params
) -> Expression:
    """The derivative of a function of single entries in one of its operands."""
    if function is select:  # Its condition is no number, so it has no placeholder.
        return _gate(place, operands)
    is_complex = any(x.traits & COMPLEX for x in operands)
    template = _template if function.is_builtin else _template.__wrapped__
    inputs, formula = template(function, place, is_complex, tuple(params.items()))
    return substitute(formula, dict(zip(inputs, operands)))


def _gate(place: int, operands: Sequence[Expression]) -> Expression:
    rule = select.partials[place]
    assert rule
    gate = rule(*operands, None)
    choices = constant(gate.factor), ZERO
    return call(select, gate.condition, *(choices if gate.when else choices[::-1]))


class _Whole:
    """A call on whole arrays, set up for the forward and reverse modes of traced programs."""

    def __init__(self, node: Call, lifting: Lifting) -> None:
        self.node, self.lifting = node, lifting
        floats = [x.type.dtype for x in node.operands if x.type.is_float]
        shared = None if holds_bodies(node.params) else np.result_type(*floats)
        self.args = [lifting.symbol(x, shared if x.type.is_float else None) for x in node.operands]

    def __call__(self, *args: Value) -> list[Value]:
        function, params = self.node.function, self.node.params
        if isinstance(function, Composite):
            return [function.expand(*args, **params)]
        result = bind(function, *args, **params)
        return result if function.has_many_results else [result]

    def slopes(self, slopes: Sequence[Expression | None], likes: Sequence[Value]) -> list[Any]:
        return [
            None
            if x is None
            else Slope(
                self.lifting.symbol(x, like.dtype),
                Zeros.MASKED if x.traits & PIECEWISE else Zeros.ORDINARY,
            )
            for x, like in zip(slopes, likes)
        ]


def pushed(node: Call, tangents: Sequence[Expression | None]) -> list[Expression | None]:
    """The tangents of a call's results, from those of its operands."""

    def work(lifting: Lifting) -> list[Value]:
        whole = _Whole(node, lifting)
        _, slopes = push_forward(whole, whole.args, whole.slopes(tangents, whole.args))
        return [slope and slope.value for slope in slopes]

    results: list[Expression | None] = lifted(work)
    return results


def pulled(
    node: Call, cotangents: Sequence[Expression | None], active: Sequence[bool]
) -> list[Expression | None]:
    """The cotangents of a call's active operands, from those of its results."""

    def work(lifting: Lifting) -> list[Value]:
        whole = _Whole(node, lifting)
        results, pullback = record(whole, whole.args, active)
        return [slope and slope.value for slope in pullback(whole.slopes(cotangents, results))]

    results: list[Expression | None] = lifted(work)
    return results

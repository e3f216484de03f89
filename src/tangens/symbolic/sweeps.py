"""Symbolic differentiation. Each sweep over an expression's parts builds another expression.

Sums, products and elementwise calls are differentiated here, all of a node's operands at once, so
that each result is simplified only once. Array operations are left to the core, through `partials`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, cast

from tangens.core.collecting import without_collections
from tangens.core.graph import ITEM
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import broadcast, reduce_sum, reshape, transpose
from tangens.primitives.power import power
from tangens.symbolic.arithmetic import as_power, multiply
from tangens.symbolic.arrays import ARRAY, fill, is_zero, plus, times, weighted
from tangens.symbolic.calls import INDEX, TRACE, all_entries, rebuild, summed
from tangens.symbolic.entrywise import COMPLEX_PARTS, absorbing
from tangens.symbolic.expression import (
    NONCOMMUTING,
    PIECEWISE,
    SHAPED,
    Expression,
    downstream,
    postorder,
)
from tangens.symbolic.nodes import ZERO, Call, Product, Sum, Table
from tangens.symbolic.partials import jvp, partial_of, vjp
from tangens.symbolic.quaternions import noncommuting_tangent

_LINEAR = {ARRAY, INDEX, TRACE, broadcast, reduce_sum, reshape, transpose, *COMPLEX_PARTS}


class Sweep:
    """The parts of some outputs that depend on the sources, ready for any number of sweeps."""

    @without_collections()
    def __init__(self, outputs: Sequence[Expression], sources: Sequence[Expression]) -> None:
        self.sources = set(sources)
        order = postorder(
            outputs, lambda node: () if node in self.sources else _smooth_operands(node)
        )
        self.active = downstream((x for x in order if _smooth_operands(x)), sources)
        self.order = [x for x in order if x in self.active and x not in self.sources]
        self._partial = cache(_partial)

    @without_collections()
    def forward(self, output: Expression, seeds: Mapping[Any, Expression]) -> Expression:
        """The tangent of one output, from those of the sources."""
        tangents: dict[Expression, Any] = dict(seeds)
        for node in self.order:
            given = list(map(tangents.get, node.operands))
            if any(x is not None for x in given):
                tangent = self._tangent(node, given)
                if isinstance(tangent, list):  # One for each result of a call that has several.
                    tangents[node] = tangent
                elif tangent is not None and not is_zero(tangent):
                    tangents[node] = fill(tangent, node.shape)
        return cast(Expression, tangents.get(output, fill(ZERO, output.shape)))

    def _tangent(self, node: Expression, given: list[Any]) -> Any:
        if type(node) is Call and not isinstance(node.function, Elementwise):
            if node.function is ITEM:
                return given[0][node.params["position"]]
            if node.function in _LINEAR:
                pairs = zip(given, node.operands)
                return rebuild(node, [fill(ZERO, y.shape) if x is None else x for x, y in pairs])
            results = jvp(node, given)
            return results if node.function.has_many_results else results[0]
        active = {place: x for place, x in enumerate(given) if x is not None}
        if type(node) is Sum:
            return weighted([node.weights[node.operands[at]] for at in active], [*active.values()])
        return plus([self._chain(node, place, x) for place, x in active.items()])

    @without_collections()
    def reverse(self, output: Expression, seed: Expression) -> dict[Expression, Expression]:
        """The cotangent of each source, where it is not zero, from that of one output."""
        arriving = defaultdict[Expression, list[Any]](list, {output: [seed]})
        for node in reversed(self.order):
            if node in arriving:
                for source, share in zip(node.operands, self._cotangents(node, arriving.pop(node))):
                    if share is not None and source in self.active:
                        arriving[source].append(share)
        return {source: plus(terms) for source, terms in arriving.items()}

    def _cotangents(self, node: Expression, terms: list[Any]) -> Sequence[Any]:
        """A call that has several results receives its terms as pairs, `(position, term)`."""
        active = [x in self.active for x in node.operands]
        if type(node) is Call and node.function.has_many_results:
            parts = [[x for at, x in terms if at == position] for position in range(len(node.type))]
            return vjp(node, [plus(x) if x else None for x in parts], active)
        if is_zero(cotangent := plus(terms)):
            return []
        if type(node) is Call and not isinstance(node.function, Elementwise):
            if node.function is ITEM:
                return [(node.params["position"], cotangent)]
            is_array = node.function is ARRAY
            return all_entries(cotangent) if is_array else vjp(node, [cotangent], active)
        return [
            _unbroadcast(self._chain(node, place, cotangent), x) if active[place] else None
            for place, x in enumerate(node.operands)
        ]

    def _chain(self, node: Expression, place: int, x: Expression) -> Expression:
        """The chain rule: a tangent or a cotangent, times the node's partial in one operand."""
        traits, operands = node.traits | x.traits, node.operands
        if type(node) is Sum:
            return weighted([node.weights[operands[place]]], [x])
        if type(node) is Product and not traits & (NONCOMMUTING | PIECEWISE | SHAPED):
            others = Table(node.powers)  # This usual case does not need to build the partial.
            del others[as_power(operands[place])[0]]
            return multiply([x], others)
        if isinstance(node, Product) and traits & NONCOMMUTING:
            return times([*operands[:place], x, *operands[place + 1 :]])
        partial = self._partial(node, place)
        if partial.traits & x.traits & NONCOMMUTING:
            return noncommuting_tangent(node, partial, x)
        return absorbing(x, partial)


def _partial(node: Expression, place: int) -> Expression:
    """The derivative of a product, a power or an elementwise call in one operand."""
    operands = node.operands
    if isinstance(node, Product):
        return times([*operands[:place], *operands[place + 1 :]])
    if type(node) is Call:
        return partial_of(cast(Elementwise, node.function), place, operands, node.params)
    return partial_of(power, place, operands, {})


def _unbroadcast(cotangent: Expression, operand: Expression) -> Expression:
    is_broadcast = cotangent.shape and not operand.shape
    return summed(cotangent, tuple(range(cotangent.ndim))) if is_broadcast else cotangent


def _smooth_operands(node: Expression) -> Sequence[Expression]:
    """The operands that a derivative passes through: none for `floor` or a comparison."""
    if type(node) is Call:
        is_smooth = node.function.has_many_results or node.type.is_float
        return node.operands if is_smooth and node.function.is_differentiable else ()
    return node.operands

"""Forward and reverse mode on expressions. Each is one pass that builds another expression."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

from tangens.core.collecting import without_collections
from tangens.core.graph import ITEM
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import broadcast, reduce_sum, reshape, transpose
from tangens.primitives.power import power as power_primitive
from tangens.symbolic.arithmetic import multiply
from tangens.symbolic.arrays import ARRAY, fill, is_zero, plus, times, weighted
from tangens.symbolic.calls import INDEX, TRACE, all_entries, rebuilt, summed
from tangens.symbolic.entrywise import PARTS, absorbing
from tangens.symbolic.expression import (
    NONCOMMUTING,
    PIECEWISE,
    SHAPED,
    Expression,
    reaching,
    walk,
)
from tangens.symbolic.nodes import ZERO, Call, Product, Sum, Table
from tangens.symbolic.partials import partial_of, pulled, pushed
from tangens.symbolic.quaternions import directional

_LINEAR = {ARRAY, INDEX, TRACE, broadcast, reduce_sum, reshape, transpose, *PARTS}


class Sweep:
    """The parts of some outputs that depend on the sources, ready for any number of passes."""

    @without_collections()
    def __init__(self, outputs: Sequence[Expression], sources: Sequence[Expression]) -> None:
        self.sources = set(sources)
        order = walk(outputs, lambda node: () if node in self.sources else _smooth_operands(node))
        self.active = reaching((x for x in order if _smooth_operands(x)), sources)
        self.order = [x for x in order if x in self.active and x not in self.sources]
        self._partials: dict[tuple[Expression, int], Expression] = {}

    def _partial(self, node: Expression, place: int) -> Expression:
        """The derivative of a product or a function of single entries in one operand."""
        if (node, place) not in self._partials:
            operands = node.operands
            if isinstance(node, Product):
                found = times([*operands[:place], *operands[place + 1 :]])
            elif isinstance(node, Call):
                assert isinstance(node.function, Elementwise)
                found = partial_of(node.function, place, operands, node.params)
            else:
                found = partial_of(power_primitive, place, operands, {})
            self._partials[node, place] = found
        return self._partials[node, place]

    @without_collections()
    def forward(self, seeds: Mapping[Any, Expression]) -> dict[Expression, Any]:
        """The tangent of each part, where it is not zero, from those of the sources."""
        tangents: dict[Expression, Any] = dict(seeds)
        for node in self.order:
            given = list(map(tangents.get, node.operands))
            if any(x is not None for x in given):
                tangent = self._tangent(node, given)
                if isinstance(tangent, list):
                    tangents[node] = tangent
                elif tangent is not None and not is_zero(tangent):
                    tangents[node] = fill(tangent, node.shape)
        return tangents

    def _tangent(self, node: Expression, given: list[Any]) -> Any:
        moving = [(place, x) for place, x in enumerate(given) if x is not None]
        operands = node.operands
        if type(node) is Sum:
            weights = [node.weights[operands[place]] for place, _ in moving]
            return weighted(weights, [x for _, x in moving])
        if isinstance(node, Product):
            return plus([self._with_factor(node, place, x) for place, x in moving])
        if type(node) is Call and not isinstance(node.function, Elementwise):
            if node.function is ITEM:
                return given[0][node.params["position"]]
            if node.function in _LINEAR:
                filled = [fill(ZERO, y.shape) if x is None else x for x, y in zip(given, operands)]
                return rebuilt(node, filled)
            results = pushed(node, given)
            return results if node.function.has_many_results else results[0]
        return plus([self._chained(node, place, x) for place, x in moving])

    def _with_factor(self, node: Product, place: int, tangent: Expression) -> Expression:
        """The product with a tangent in the place of one factor."""
        traits, operands = node.traits | tangent.traits, node.operands
        if type(node) is Product and not traits & (NONCOMMUTING | PIECEWISE | SHAPED):
            others = Table(node.powers)  # The usual case builds nothing but its result.
            del others[getattr(operands[place], "base", operands[place])]
            return multiply([tangent], others)
        if traits & NONCOMMUTING:
            return times([*operands[:place], tangent, *operands[place + 1 :]])
        return absorbing(tangent, self._partial(node, place))

    def _chained(self, node: Expression, place: int, tangent: Expression) -> Expression:
        partial = self._partial(node, place)
        if partial.traits & tangent.traits & NONCOMMUTING:
            return directional(node, partial, tangent)
        return absorbing(tangent, partial)

    @without_collections()
    def reverse(self, output: Expression, seed: Expression) -> dict[Expression, Expression]:
        """The cotangent of each source, where it is not zero, from that of one output."""
        arriving = defaultdict[Expression, list[Any]](list, {output: [seed]})
        for node in reversed(self.order):
            if node in arriving:
                for source, cotangent in self._cotangents(node, arriving.pop(node)):
                    if cotangent is not None:
                        arriving[source].append(cotangent)
        return {source: plus(terms) for source, terms in arriving.items()}

    def _cotangents(self, node: Expression, terms: list[Any]) -> list[tuple[Expression, Any]]:
        operands = node.operands
        active = [x in self.active for x in operands]
        if type(node) is Call and node.function.has_many_results:
            parts = [[x for at, x in terms if at == position] for position in range(len(node.type))]
            return list(
                zip(operands, pulled(node, [plus(x) if x else None for x in parts], active))
            )
        cotangent = plus(terms)
        if is_zero(cotangent):
            return []
        if type(node) is Call and not isinstance(node.function, Elementwise):
            if node.function is ITEM:
                return [(operands[0], (node.params["position"], cotangent))]
            if node.function is ARRAY:
                return list(compress(zip(operands, all_entries(cotangent)), active))
            return list(zip(operands, pulled(node, [cotangent], active)))
        found = []
        for place, source in compress(enumerate(operands), active):
            if type(node) is Sum:
                share = weighted([node.weights[source]], [cotangent])
            else:
                share = absorbing(cotangent, self._partial(node, place))
            is_spread = share.shape and not source.shape
            found.append((source, summed(share, tuple(range(share.ndim))) if is_spread else share))
        return found


def _smooth_operands(node: Expression) -> Sequence[Expression]:
    """The operands that a derivative passes through: none for `floor` or a comparison."""
    if type(node) is Call:
        is_smooth = node.function.has_many_results or node.type.is_float
        return node.operands if is_smooth and node.function.is_differentiable else ()
    return node.operands

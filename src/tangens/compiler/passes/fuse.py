"""Makes one map of two over the same rows, where each row of the second needs only its own row.

    ys = map(xs, body=f)
    ds = map(xs, 2 * ys, body=g)     becomes     map(xs, body=(x -> f(x), g(x, 2 * f(x))))

Reverse mode makes such pairs. `g` runs `f` again, and in one body the two runs become one.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from tangens.control.map import map_
from tangens.control.packing import cut
from tangens.control.repetition import LoopSpec
from tangens.control.sections import Need, Sections
from tangens.core.graph import ITEM, Graph, GraphBuilder, Node
from tangens.core.interpreter import EVALUATION
from tangens.core.rewriting import copy, has_bodies, rewrite_bodies, splice
from tangens.core.staging import stage
from tangens.core.types import INDEX, Value


def fuse_maps(graph: Graph) -> Graph:
    if not has_bodies(graph) or graph.has_effects:
        return graph
    while fused := _with_one_pair_fused(graph):
        graph = fused
    return rewrite_bodies(graph, fuse_maps)


def _with_one_pair_fused(graph: Graph) -> Graph | None:
    maps = [node for node in graph.nodes if node.primitive is map_]
    pairs = (_Pair(graph, a, b) for a, b in combinations(maps, 2) if _have_the_same_rows(a, b))
    return next((pair.fused() for pair in pairs if pair.is_possible), None)


def _operands(node: Node) -> list[list[Node]]:
    return LoopSpec(**node.params).split(node.inputs)


def _have_the_same_rows(first: Node, second: Node) -> bool:
    sliced = set(_operands(first)[2])
    return bool(sliced) and sliced <= set(_operands(second)[2])


def _needs(node: Node) -> list[Need]:
    """What one row of a map needs of its sliced and its captured operands."""
    _, _, sliced, captured = _operands(node)
    return [*((x, 0) for x in sliced), *((x, None) for x in captured)]


class _Pair:
    def __init__(self, graph: Graph, first: Node, second: Node) -> None:
        self.graph, self.first, self.second = graph, first, second
        later = graph.downstream([first])
        self.items = [x for x in graph.nodes if x.primitive is ITEM and x.inputs == (first,)]
        between = [x for x in graph.nodes if x in later and x not in (first, *self.items)]
        self.sections = Sections(between, [*_needs(first), *_needs(second)])
        self.outside = self.sections.needs([x for x in self.sections.axes if x not in later])
        totals = first.params["carries"]
        self.is_possible = (
            self.sections.is_possible
            and later.isdisjoint(_operands(second)[1])
            and all(
                axis == 0 and x.params["position"] >= totals
                for x, axis in self.sections.needs(self.items)
            )
            and not any(axis for _, axis in self.outside)
        )

    def _body(self, index: Value, totals: Sequence[Value], given: dict[Need, Any]) -> list[Value]:
        own, others = cut(totals, self.first.params["carries"])
        outputs = self.first.bodies[0](index, *own, *map(given.get, _needs(self.first)))
        given |= {(item, 0): outputs[item.params["position"]] for item in self.items}
        values = self.sections.compute(index, given)
        more = self.second.bodies[0](index, *others, *map(values.get, _needs(self.second)))
        return [
            *outputs[: len(own)],
            *more[: len(others)],
            *outputs[len(own) :],
            *more[len(others) :],
        ]

    def fused(self) -> Graph:
        graph, first, second = self.graph, self.first, self.second
        totals = [*_operands(first)[1], *_operands(second)[1]]
        needs = sorted(self.outside, key=lambda need: need[1] is None)
        types = [x.type if axis is None else x.type.row() for x, axis in needs]

        def body(index: Value, *args: Value) -> list[Value]:
            return self._body(index, args[: len(totals)], dict(zip(needs, args[len(totals) :])))

        closure = EVALUATION.run(stage, body, [INDEX, *(x.type for x in totals), *types], "map")
        builder = GraphBuilder()
        parameters = list(map(builder.parameter, graph.input_types))
        sources = Graph(
            graph.parameters, graph.nodes, [first.inputs[0], *totals, *(x for x, _ in needs)]
        )
        inputs = [*splice(builder, sources, parameters), *map(builder.literal, closure.captured)]
        sliced = sum(axis == 0 for _, axis in needs)
        spec = LoopSpec(closure.graph, len(totals), sliced, first.params["length"])
        both = copy(builder, first, inputs, spec._asdict())
        a, b = first.params["carries"], second.params["carries"]
        sums, more_sums, rows, more_rows = cut(both, a, b, len(first.types) - a)
        results = {first: [*sums, *rows], second: [*more_sums, *more_rows]}

        def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
            return results[node] if node in results else copy(builder, node, inputs)

        return builder.graph(splice(builder, graph, parameters, rule))

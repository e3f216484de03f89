"""Runs as one the loops that take the same steps and differ only in what they stack.

    c = loop(x, body=step)
    c, tape = loop(x, body=step that also returns its carry)     becomes the second alone

Reverse mode makes such pairs.
"""

from collections import defaultdict
from collections.abc import Hashable

from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.rewriting import copy, has_bodies, rewrite, splice


def merge_loops(graph: Graph) -> Graph:
    if not has_bodies(graph):
        return graph
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.primitive is loop and not node.has_effects:
            families[node.inputs, LoopSpec(**node.params)[1:]].append(node)
    merged: dict[Node, tuple[Graph, list[int]]] = {}
    for family in families.values():
        if len(family) > 1:
            merged |= _merge(family)

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if node not in merged:
            return copy(builder, node, inputs, with_bodies(node.params, merge_loops))
        body, positions = merged[node]
        results = copy(builder, node, inputs, {**node.params, "body": body})
        return [results[position] for position in positions]

    return rewrite(graph, rule)


def _merge(family: list[Node]) -> dict[Node, tuple[Graph, list[int]]]:
    """For each loop that steps as the first does: the common body, and its own outputs there."""
    builder, carries = GraphBuilder(), family[0].params["carries"]
    parameters = list(map(builder.parameter, family[0].bodies[0].input_types))
    outputs: list[Node] = []
    positions = {}
    for node in family:
        own = splice(builder, node.bodies[0], parameters)
        outputs = outputs or own[:carries]
        if own[:carries] == outputs[:carries]:
            outputs += [row for row in dict.fromkeys(own[carries:]) if row not in outputs[carries:]]
            positions[node] = [*range(carries), *(outputs.index(x, carries) for x in own[carries:])]
    body = merge_loops(builder.graph(outputs))
    return {node: (body, own) for node, own in positions.items()}

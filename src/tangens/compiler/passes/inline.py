"""Replaces each primitive that the compiler does not know by its expansion.

    y = call(x, body=(a -> sin(a) + a))     becomes     y = sin(x) + x

Differentiation is over by now, so custom rules and users' own primitives go the same way.
"""

from typing import Any

from tangens.compiler.passes.rewrite import copy, rewrite, splice
from tangens.core.errors import explain
from tangens.core.graph import ITEM, LITERAL, Graph, GraphBuilder, Node, with_bodies
from tangens.core.staging import stage_expansion


def inline(graph: Graph) -> Graph:
    if all(_is_known(node) for node in graph.walk()):
        return graph
    return rewrite(graph, _inlined)


def _is_known(node: Node) -> bool:
    return node.primitive.is_native or node.primitive in (LITERAL, ITEM)


def _inlined(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Any:
    if _is_known(node):
        return copy(builder, node, inputs, with_bodies(node.params, inline))
    if node.bodies:
        return splice(builder, node.bodies[0], inputs, _inlined)
    outputs = splice_expansion(builder, node, inputs)
    return outputs if node.primitive.has_many_results else outputs[0]


def splice_expansion(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    graph, tables = stage_expansion(node.primitive, [x.type for x in inputs], node.params)
    declared = list(node.type) if node.primitive.has_many_results else [node.type]
    if graph.output_types != declared:
        found, expected = (", ".join(map(str, types)) for types in (graph.output_types, declared))
        cause = f"the expansion of {node.primitive} gives {found}"
        raise TypeError(explain(cause, f"Make it give {expected}, as the primitive declares."))
    return splice(builder, graph, [*inputs, *map(builder.literal, tables)], _inlined)

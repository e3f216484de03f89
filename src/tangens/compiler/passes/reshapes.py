"""Flattens an array after the elementwise work on it, rather than before.

    y = sum(reshape(x) ** 2)     becomes     y = sum(x ** 2)

Later passes then still see the rows of residuals that were raveled, and a `ravel` cancels against
the reshape that its VJP makes.
"""

from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.rewriting import copy, rewrite
from tangens.core.types import SMALL, Shape
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import Reduction, broadcast, reshape


def sink_reshapes(graph: Graph) -> Graph:
    return rewrite(graph, _sunk) if any(map(flattens, graph.walk())) else graph


def flattens(node: Node) -> bool:
    is_long_row = node.primitive is reshape and node.type.ndim == 1 and node.type.size > SMALL
    return is_long_row and node.type.size not in node.inputs[0].type.shape


def _shaped(builder: GraphBuilder, node: Node, shape: Shape) -> Node:
    type = node.type._replace(shape=shape)
    if node.primitive is broadcast and not node.inputs[0].type.shape:
        return builder.node(broadcast, node.inputs, {"shape": shape}, type)
    node = node.inputs[0] if node.primitive is reshape else node
    return node if node.type == type else builder.node(reshape, (node,), {"shape": shape}, type)


def _sunk(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    source = next((x.inputs[0] for x in inputs if flattens(x)), None)
    if source and node.primitive is reshape:
        return [_shaped(builder, source, node.type.shape)]
    if source and isinstance(node.primitive, Reduction):
        return copy(builder, node, [source], {"axes": tuple(range(source.type.ndim))})
    if source and isinstance(node.primitive, Elementwise):
        shaped = (_shaped(builder, x, source.type.shape) if x.type.shape else x for x in inputs)
        (result,) = copy(builder, node, list(shaped), node.params)
        return [_shaped(builder, result, node.type.shape)]
    return copy(builder, node, inputs, with_bodies(node.params, sink_reshapes))

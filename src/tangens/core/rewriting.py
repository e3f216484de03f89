"""Copying a graph while changing some of its nodes, which is how every pass is written."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tangens.core.graph import ITEM, Graph, GraphBuilder, Node
from tangens.core.interpreter import EVALUATION, Params
from tangens.core.staging import stage
from tangens.core.types import Value

Rule = Callable[[GraphBuilder, Node, tuple[Node, ...]], Any]
"""Gives the copy of a node, from the copies of its inputs: a list if it has many results."""


def copy(
    builder: GraphBuilder, node: Node, inputs: Sequence[Node], params: Params | None = None
) -> Any:
    """The same operation on other inputs, and perhaps with other parameters."""
    type = node.type
    if params is not None:
        type = node.primitive.result_type(*(source.type for source in inputs), **params)
    copied = builder.node(node.primitive, tuple(inputs), params or node.params, type, node.line)
    return builder.items(copied) if node.primitive.has_many_results else copied


def splice(
    builder: GraphBuilder, graph: Graph, inputs: Sequence[Any], rule: Rule = copy
) -> list[Node]:
    """Copy a graph's nodes into another, and return its outputs there."""
    copies: dict[Node, Any] = dict(zip(graph.parameters, inputs, strict=True))
    for node in graph.nodes:
        if node.primitive is ITEM:
            copies[node] = copies[node.inputs[0]][node.params["position"]]
        else:
            copies[node] = rule(builder, node, tuple(map(copies.__getitem__, node.inputs)))
    return [copies[output] for output in graph.outputs]


def splice_traced(
    builder: GraphBuilder, function: Callable[..., Iterable[Value]], inputs: Sequence[Node]
) -> list[Node]:
    """Trace a function of these nodes into a graph, and return its results there."""
    graph, tables = EVALUATION.run(stage, function, [x.type for x in inputs], "a compiler pass")
    return splice(builder, graph, [*inputs, *map(builder.literal, tables)])


def rewrite(graph: Graph, rule: Rule) -> Graph:
    builder = GraphBuilder()
    return builder.graph(
        splice(builder, graph, list(map(builder.parameter, graph.input_types)), rule)
    )


def has_bodies(graph: Graph) -> bool:
    return any(node.bodies for node in graph.nodes)

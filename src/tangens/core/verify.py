"""Checks that a graph is well formed."""

from tangens.core.graph import ITEM, LITERAL, PARAMETER, Graph, Node
from tangens.core.staging import result_type
from tangens.core.types import type_of


def verify(graph: Graph) -> None:
    """Raise `AssertionError` unless the graph and its bodies are closed, ordered and well typed."""
    defined = set(graph.parameters)
    _require(len(defined) == len(graph.parameters), "a parameter is listed twice", graph)
    _require(all(x.primitive is PARAMETER for x in defined), "a parameter is computed", graph)
    for node in graph.nodes:
        _require(defined.issuperset(node.inputs), f"{node.primitive} uses an undefined node", None)
        type = _expected_type(node)
        _require(node.result_type == type, f"{node.primitive} should be of type {type}", graph)
        for body in node.bodies:
            verify(body)
        defined.add(node)
    _require(defined.issuperset(graph.outputs), "an output is undefined", None)


def _expected_type(node: Node) -> object:
    if node.primitive is LITERAL:
        return type_of(node.params["constant"].value)
    if node.primitive is ITEM:
        return node.inputs[0].types[node.params["position"]]
    try:
        return result_type(node.primitive, [source.type for source in node.inputs], node.params)
    except (TypeError, ValueError) as error:
        raise AssertionError(f"{node.primitive} does not take its operands: {error}") from error


def _require(holds: bool, fault: str, graph: Graph | None) -> None:
    if not holds:
        raise AssertionError(f"{fault} in\n{graph}" if graph else fault)

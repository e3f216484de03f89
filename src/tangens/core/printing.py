"""Graphs as text."""

from collections.abc import Iterator
from itertools import count

from tangens.core.graph import ITEM, LITERAL, Graph, Node


def show(graph: Graph) -> str:
    """One line a node, with bodies indented under the node that holds them."""
    return "\n".join(_lines(graph, count()))


def _lines(graph: Graph, numbers: Iterator[int]) -> Iterator[str]:
    names = {node: f"v{next(numbers)}" for node in graph.parameters}
    yield f"graph({', '.join(f'{name}: {node.type}' for node, name in names.items())}):"
    for node in graph.nodes:
        if node.primitive is LITERAL:
            names[node] = " ".join(str(node.params["constant"].value).split())
        elif node.primitive is ITEM:
            names[node] = f"{names[node.inputs[0]]}[{node.params['position']}]"
        else:
            names[node] = f"v{next(numbers)}"
            operands = ", ".join([*(names[source] for source in node.inputs), *_settings(node)])
            yield f"  {names[node]}: {_type(node)} = {node.primitive}({operands})"
            for body in node.bodies:
                yield from (f"    {line}" for line in _lines(body, numbers))
    yield f"  return {', '.join(names[node] for node in graph.outputs)}"


def _type(node: Node) -> str:
    if node.primitive.has_many_results:
        return f"({', '.join(map(str, node.type))})"
    return str(node.type)


def _settings(node: Node) -> Iterator[str]:
    for name, setting in node.params.items():
        if name not in ("body", "branches") and setting is not None and setting is not False:
            yield f"{name}={setting}"

"""Graphs as text."""

from collections.abc import Iterator, Mapping
from itertools import count

from tangens.core.graph import ITEM, LITERAL, Graph, Node

Notes = Mapping[Node | Graph, str]


def show(graph: Graph, notes: Notes | None = None) -> str:
    """One line a node, with bodies indented under the node that holds them.

    A node's note follows it as a comment, and a graph's follows its `return`.
    """
    return "\n".join(_lines(graph, count(), notes or {}))


def _lines(graph: Graph, numbers: Iterator[int], notes: Notes) -> Iterator[str]:
    def comment(subject: Node | Graph) -> str:
        return f"  # {notes[subject]}" if notes.get(subject) else ""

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
            yield f"  {names[node]}: {_type(node)} = {node.primitive}({operands}){comment(node)}"
            for body in node.bodies:
                yield from (f"    {line}" for line in _lines(body, numbers, notes))
    yield f"  return {', '.join(names[node] for node in graph.outputs)}{comment(graph)}"


def _type(node: Node) -> str:
    if node.primitive.has_many_results:
        return f"({', '.join(map(str, node.types))})"
    return str(node.type)


def _settings(node: Node) -> Iterator[str]:
    for name, setting in node.params.items():
        if name not in ("body", "branches") and setting is not None and setting is not False:
            yield f"{name}={setting}"

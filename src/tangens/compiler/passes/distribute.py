"""Gives each addition to a large total, in a map over a slice, a map of its own.

    t = bounded_map(t, body=(k, t -> write(write(t, f(k), (i, k)), g(k), (k, j))))     becomes
    t = bounded_map(t, body=(k, t -> write(t, f(k), (i, k))))
    t = bounded_map(t, body=(k, t -> write(t, g(k), (k, j))))

This is loop distribution. The first form is the gradient of `a[i, :n] @ a[:n, j]`. Its two writes
may meet, so its steps must take turns, while those of each new map can run across the lanes.
"""

from tangens.compiler.passes.prune import prune
from tangens.control.map import bounded_map
from tangens.control.repetition import LoopSpec
from tangens.control.updates import additions
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.rewriting import copy, rewrite_where
from tangens.core.types import SMALL


def distribute(graph: Graph) -> Graph:
    distributed = rewrite_where(graph, _adds_in_place, _distributed)
    return graph if distributed is graph else prune(distributed)


def _adds_in_place(node: Node) -> bool:
    if node.primitive is not bounded_map or any(x.bodies for x in node.bodies[0].nodes):
        return False
    return any(x.size > SMALL for x in node.types[: node.params["carries"]])


def _distributed(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    """Each new map has all the operands, and `prune` drops those that it does not use."""
    spec, results = LoopSpec(**node.params), copy(builder, node, inputs)
    body, unchanged = spec.body, spec.body.parameters[1 : 1 + spec.carries]
    for at, total in enumerate(unchanged):
        operands = list(inputs)
        for addition in (additions(body, at, 1 + at) or ()) if total.type.size > SMALL else ():
            sources = total, *addition.inputs[1:]
            alone = Node(addition.primitive, sources, addition.params, total.type, addition.line)
            outputs = [alone if x is total else x for x in unchanged]
            own = spec._replace(body=Graph(body.parameters, [*body.nodes, alone], outputs))
            results[at] = operands[1 + at] = copy(builder, node, operands, own._asdict())[at]
    return results

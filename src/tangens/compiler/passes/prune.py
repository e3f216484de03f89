"""Removes the results, carries and operands of loops and branches that nothing needs.

    a, b, tape = loop(a, b, xs, ...); return a     becomes     a = loop(a, ...); return a

provided that `a` does not depend on `b` or `xs`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tangens.control.repetition import LoopSpec
from tangens.core.graph import ITEM, PARAMETER, Graph, GraphBuilder, Node
from tangens.core.interpreter import Params
from tangens.core.rewriting import copy, has_bodies, rewrite


class Slimmed(NamedTuple):
    """A node that holds bodies, cut down to the operands and results at these positions."""

    operands: list[int]
    results: list[int]
    params: Params


def prune(graph: Graph) -> Graph:
    if not has_bodies(graph):
        return graph
    needed = {*graph.outputs, *(node for node in graph.nodes if node.has_effects)}
    wanted = defaultdict[Node, set[int]](set)
    slimmed: dict[Node, Slimmed] = {}
    for node in reversed(graph.nodes):
        if node not in needed:
            continue
        if node.primitive is ITEM:
            wanted[node.inputs[0]].add(node.params["position"])
        if node.bodies:
            slim = _slim_branch if "branches" in node.params else _slim_loop
            slimmed[node] = slim(node, wanted[node])
            needed.update(node.inputs[position] for position in slimmed[node].operands)
        else:
            needed.update(node.inputs)

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if node not in slimmed:
            return copy(builder, node, inputs)
        operands, kept, params = slimmed[node]
        results = dict(zip(kept, copy(builder, node, [inputs[at] for at in operands], params)))
        # Only nodes that are dropped use the other results, so any node can stand for those.
        return [results.get(at) or Node(PARAMETER, (), {}, x) for at, x in enumerate(node.types)]

    return rewrite(graph, rule)


def _keeping_outputs(body: Graph, positions: Sequence[int]) -> tuple[Graph, set[int]]:
    """The body pruned to these outputs, and the positions of the parameters that it still uses."""
    body = prune(Graph(body.parameters, body.nodes, [body.outputs[at] for at in positions]))
    used = body.used
    return body, {at for at, node in enumerate(body.parameters) if node in used}


def _keeping_parameters(body: Graph, positions: Sequence[int]) -> Graph:
    return Graph([body.parameters[at] for at in positions], body.nodes, body.outputs)


def _slim_loop(node: Node, wanted: set[int]) -> Slimmed:
    spec = LoopSpec(**node.params)
    wanted = wanted | ({0} if spec.conditional else set())
    while True:
        results = sorted(wanted)
        body, used = _keeping_outputs(spec.body, results)
        feeding = {at - 1 for at in used if 1 <= at <= spec.carries}
        if feeding <= wanted:
            break
        wanted |= feeding
    carries = [at + 1 for at in results if at < spec.carries]
    operands = sorted({0, *carries, *used})
    sliced = sum(spec.carries < at <= spec.carries + spec.sliced for at in operands)
    body = _keeping_parameters(body, operands)
    slim = spec._replace(body=body, carries=len(carries), sliced=sliced)
    return Slimmed(operands, results, slim._asdict())


def _slim_branch(node: Node, wanted: set[int]) -> Slimmed:
    results = sorted(wanted)
    bodies, used = zip(*(_keeping_outputs(body, results) for body in node.bodies))
    kept = sorted(set().union(*used))
    branches = tuple(_keeping_parameters(body, kept) for body in bodies)
    return Slimmed([0, *(at + 1 for at in kept)], results, {"branches": branches})

"""Moves the work of a loop's step that waits for no other step into a map before the loop.

    t = loop(t, xs, body=(t, x -> t + log(x)))     becomes
    ys = map(xs, body=(x -> log(x))); t = loop(t, ys, body=(t, y -> t + y))

The map gets lanes and threads, and the sum keeps its order. Loops inside a map are left alone,
since that has the lanes and the threads already.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from tangens.compiler.passes.prune import prune
from tangens.compiler.passes.strips import in_strips
from tangens.compiler.schedule.cost import breadth, node_work
from tangens.control.loop import loop
from tangens.control.map import Map, map_
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, rewrite, rewrite_where, splice_traced
from tangens.core.types import SMALL, Value
from tangens.primitives.foreign import foreign


class _Parts(NamedTuple):
    free: list[Node]
    """The nodes that depend on no carry that changes."""
    rest: list[Node]
    handed: list[Node]
    """The floats that pass from the first to the second."""


def precompute(graph: Graph, machine: Machine) -> Graph:
    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if isinstance(node.primitive, Map):
            return copy(builder, node, inputs)
        if node.primitive is loop and _is_worth_it(spec := LoopSpec(**node.params), machine):
            most = machine.most_precomputed // sum(x.type.size for x in _parts(spec).handed)
            return splice_traced(builder, partial(in_strips, _in_two, spec, most), inputs)
        return copy(
            builder, node, inputs, with_bodies(node.params, partial(precompute, machine=machine))
        )

    loops = (LoopSpec(**node.params) for node in graph.walk() if node.primitive is loop)
    if not any(_is_worth_it(spec, machine) for spec in loops):
        return graph
    return prune(rewrite_where(graph, lambda node: bool(node.bodies), rule))


def _parts(spec: LoopSpec) -> _Parts:
    """Indices are computed on both sides, where their ranges can be seen."""
    body = spec.body
    pairs = zip(spec.split(body.parameters)[1], body.outputs)
    waiting = body.downstream(carry for carry, following in pairs if following is not carry)
    free = [x for x in body.nodes if x not in waiting]
    floats = {
        x for x in free if x.type.is_float and any(y.type.is_float or y.bodies for y in x.inputs)
    }
    rest = Graph(body.parameters, [x for x in body.nodes if x not in floats], body.outputs)
    handed = [x for x in free if x in floats and x in rest.used]
    return _Parts(free, list(rest.nodes), handed)


def _is_worth_it(spec: LoopSpec, machine: Machine) -> bool:
    body, is_long = spec.body, (spec.length or 0) >= machine.fills_packets
    if not is_long or spec.conditional or body.has_effects:
        return False
    if any(breadth(x) > SMALL or x.primitive is foreign for x in body.walk()):
        return False
    free, rest, handed = _parts(spec)
    if any(x.type.is_tape for x in handed):  # A map cannot stack them.
        return False
    work, left = (
        sum(node_work(x, machine) for x in nodes if x.bodies or x.type.is_float)
        for nodes in (body.nodes, rest)
    )
    traffic = 2 * machine.access_work * sum(x.type.size for x in handed)
    # Rows that fill a packet have the lanes already, and a map would write out their elements.
    rows = (x for x in free if not x.bodies and x.type.size > machine.few_elements)
    if sum(node_work(x, machine) for x in rows) > machine.most_unrolled_map:
        return False
    return bool(handed) and work - left >= left + traffic + machine.worth_precomputing


def _in_two(spec: LoopSpec, *operands: Value) -> Sequence[Value]:
    (free, rest, handed), body = _parts(spec), spec.body
    count, carries, sliced, captured = spec.split(operands)
    index, state, rows, shared = spec.split(body.parameters)
    first = Graph([*index, *rows, *state, *shared], free, handed)
    second = rewrite(Graph([*index, *state, *handed, *rows, *shared], rest, body.outputs), copy)
    mapped = LoopSpec(first, 0, len(rows), spec.length)
    terms = map_(*count, *sliced, *carries, *captured, **mapped._asdict())
    looped = spec._replace(body=second, sliced=len(handed) + len(rows))
    results: list[Value] = loop(*count, *carries, *terms, *sliced, *captured, **looped._asdict())
    return results

"""Chooses what a loop tapes for its backward pass, and what that pass computes again.

    a, b, as, bs = loop(a, b, body=(a, b -> ..., f(a - b), a, b))
    loop(as, bs, reverse=True, body=(a, b -> g(a - b)))
                                                                      becomes
    a, b, ds = loop(a, b, body=(a, b -> ..., f(a - b), a - b))
    loop(ds, reverse=True, body=(d -> g(d)))

Reverse mode tapes a loop's carries, from which each backward step repeats a part of the forward
step. Any values that separate the tapes from the rest of the backward step would serve as well.
The cheapest are a minimum cut, where a value that is taped costs its trip through memory, and one
that is repeated costs its work.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial

from tangens.compiler.passes.journals.estimates import result_of, tapes_to_replace
from tangens.compiler.passes.minimum_cut import SINK, Edge, sink_side
from tangens.compiler.passes.prune import prune
from tangens.compiler.schedule.cost import node_work
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.primitive import Primitive
from tangens.core.rewriting import copy, has_bodies, rewrite, rewrite_bodies
from tangens.core.types import SMALL
from tangens.primitives.trigonometric import cos, sin

Twins = dict[Node, Node]
"""For values of the backward step, the nodes of the forward step that are equal to them."""
_BY_PRODUCTS: dict[Primitive, Primitive] = {sin: cos, cos: sin}
"""The code for each of these gives the other too, for next to no work."""


def cut_tapes(graph: Graph, machine: Machine, is_outermost: bool = True) -> Graph:
    """Only the outermost loops' tapes may grow, since an inner one's may be kept for each lane."""
    if not has_bodies(graph):
        return graph
    if any(x.primitive is loop for node in graph.nodes for y in node.bodies for x in y.walk()):
        graph = rewrite_bodies(graph, partial(cut_tapes, machine=machine, is_outermost=False))
    cuts: dict[tuple[Node, Node], Twins] = {}
    sweeps = list(_sweeps(graph, machine))
    for forward, backward, tapes in sweeps:
        twins = _twins(forward, backward, tapes)
        room = is_outermost * machine.most_taped_in_cache / len(sweeps) / forward.params["length"]
        if cut := _cheapest_cut(backward.bodies[0], tapes, twins, room, machine):
            cuts[forward, backward] = cut
    return prune(_retaped(graph, cuts)) if cuts else graph


def _sweeps(graph: Graph, machine: Machine) -> Iterator[tuple[Node, Node, Twins]]:
    """Pairs of loops, with the second's parameters for the tapes that nothing else reads."""
    loops = [x for x in graph.nodes if x.primitive is loop and x.params["length"]]
    loops = [x for x in loops if not x.params["conditional"]]
    if len(loops) < 2:
        return
    uses = Counter([*graph.outputs, *(source for node in graph.nodes for source in node.inputs)])
    journaled = {(node, at) for (node, _), at in tapes_to_replace(graph, machine).items()}
    for backward in loops:
        spec, found = LoopSpec(**backward.params), dict[Node, Twins]()
        for row, tape in spec.split(list(zip(spec.body.parameters, backward.inputs)))[2]:
            forward, at = result_of(tape)
            is_stacked = forward in loops and at >= forward.params["carries"]
            if is_stacked and uses[tape] == 1 and (forward, at) not in journaled:
                found.setdefault(forward, {})[row] = forward.bodies[0].outputs[at]
        yield from ((forward, backward, tapes) for forward, tapes in found.items())


def _twins(forward: Node, backward: Node, tapes: Twins) -> Twins:
    def given(node: Node) -> dict[Hashable, Node]:
        """The body's parameters, less the carries, by what each stands for."""
        spec = LoopSpec(**node.params)
        _, _, sliced, captured = spec.split(list(zip(node.inputs, spec.body.parameters)))
        rows = {("row", operand): row for operand, row in sliced}
        return {"index": spec.body.parameters[0], **rows, **dict(captured)}

    ahead, behind = given(forward), given(backward)
    twins = {behind[key]: ahead[key] for key in behind if key in ahead} | tapes
    nodes = forward.bodies[0].nodes
    waves = (x for x in nodes if x.primitive in _BY_PRODUCTS and x.type.size <= SMALL)
    free = (Node(_BY_PRODUCTS[x.primitive], x.inputs, {}, x.type, x.line) for x in waves)
    known = {(x.primitive, x.inputs, *x.params.items()): x for x in (*free, *nodes)}
    for x in backward.bodies[0].nodes:
        twin = known.get((x.primitive, tuple(map(twins.get, x.inputs)), *x.params.items()))
        if twin and not x.has_effects:
            twins[x] = twin
    return twins


def _cheapest_cut(body: Graph, tapes: Twins, twins: Twins, room: float, machine: Machine) -> Twins:
    """What to tape anew. A step's tapes grow to no more than `room` float64s."""
    from_tapes = body.downstream(tapes)
    repeated = [x for x in body.nodes if x in twins and x in from_tapes]
    singles = (x for x in repeated if not x.primitive.has_many_results)
    if all(x.type.size <= SMALL and x.primitive.cost < machine.worth_taping for x in singles):
        return {}  # There is too little to gain to pay for the search.
    values = dict.fromkeys([*tapes, *repeated])
    needed = {*body.outputs, *(x for node in body.nodes if node not in values for x in node.inputs)}
    # A value is two vertices. The edge from its computing to its use is cut by taping it.
    links: list[Edge] = [((x, "used"), SINK, math.inf) for x in values if x in needed]
    links += [((x, "used"), y, math.inf) for y in repeated for x in y.inputs if x in values]
    sizes = {x: _size(x) if x in tapes or _can_be_taped(x) else math.inf for x in values}
    work: dict[Hashable, float] = {x: node_work(x, machine) for x in repeated}

    def cut_at(price: int) -> list[Node]:
        taping = [(x, (x, "used"), price * size) for x, size in sizes.items()]
        behind = sink_side(work | dict.fromkeys(tapes, math.inf), [*links, *taping])
        return [x for x in values if x not in behind and (x, "used") in behind]

    cut = cut_at(machine.worth_taping)
    if sum(map(_size, cut)) > max(room, sum(map(_size, tapes))):
        cut = cut_at(2**20 * machine.worth_taping)
    return {x: twins[x] for x in cut if x not in tapes}


def _size(node: Node) -> float:
    """In float64s."""
    return int(node.type.size * node.type.dtype.itemsize) / 8


def _can_be_taped(node: Node) -> bool:
    """An index is computed again, so that lowering sees its range."""
    is_array = not (node.primitive.has_many_results or node.type.is_tape)
    return is_array and node.type.dtype.kind in "fb"


def _retaped(graph: Graph, cuts: dict[tuple[Node, Node], Twins]) -> Graph:
    """Each forward loop also stacks its cut, whose rows its backward loop takes as parameters."""
    stacked: dict[tuple[Node, Node], Node] = {}
    """By the backward loop as well as its value, since two loops may share one body."""

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        readers = {second: cut for (first, second), cut in cuts.items() if first is node}
        given = {(second, x): twin for second, cut in readers.items() for x, twin in cut.items()}
        taken = [x for (_, second), cut in cuts.items() if second is node for x in cut]
        if not (given or taken):
            return copy(builder, node, inputs)
        spec = LoopSpec(**node.params)
        body, at = spec.body, 1 + spec.carries
        parameters = [*body.parameters[:at], *taken, *body.parameters[at:]]
        nodes = [x for x in dict.fromkeys([*body.nodes, *given.values()]) if x not in taken]
        body = rewrite(Graph(parameters, nodes, [*body.outputs, *given.values()]), copy)
        spec = spec._replace(body=body, sliced=spec.sliced + len(taken))
        operands = [*inputs[:at], *(stacked[node, x] for x in taken), *inputs[at:]]
        results = copy(builder, node, operands, spec._asdict())
        stacked.update(zip(given, results[len(node.types) :]))
        return results[: len(node.types)]

    return rewrite(graph, rule)

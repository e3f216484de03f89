"""Takes out of a map what its rows add to a few elements of a large total.

    t = map(t, xs, body=(t, x -> write(t, f(x), g(x))))     becomes
    parts, indices = map(xs, body=(x -> f(x), g(x))); t = write(t, parts, indices)

That is how the gradient of `vmap(lambda i: k[i])` looks. Each of a GPU's threads would need its
own copy of the total, so there could be only a few, while one scatter keeps them all busy.
"""

from functools import partial

from tangens.control.map import map_
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import ITEM, Graph, GraphBuilder, Node, with_bodies
from tangens.core.rewriting import copy, rewrite, rewrite_where, splice_traced
from tangens.core.types import SMALL, Value
from tangens.primitives.indexing import write
from tangens.primitives.linear import reduce_sum


def defer_scatters(graph: Graph) -> Graph:
    def deferred(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        inner = with_bodies(node.params, defer_scatters) or node.params
        spec = LoopSpec(**inner)
        return _deferred(builder, node, inputs, spec, set(range(spec.carries)))

    return rewrite_where(graph, lambda node: node.primitive is map_, deferred)


def _deferred(
    builder: GraphBuilder, node: Node, inputs: tuple[Node, ...], spec: LoopSpec, totals: set[int]
) -> list[Node]:
    """A map, or a loop inside one, with the writes to these of its carries done after it."""
    totals = {at for at in totals if node.types[at].size > SMALL}
    body = _through_loops(spec.body, totals)
    chains = {at: chain for at in sorted(totals) if (chain := _writes(body, at))}
    outputs = [body.parameters[1 + at] if at in chains else x for at, x in enumerate(body.outputs)]
    outputs += [x for chain in chains.values() for own in chain for x in own.inputs[1:]]
    body = Graph(body.parameters, body.nodes, outputs)

    carried = [at for at in range(spec.carries) if at not in chains]
    kept = [*carried, *range(spec.carries, len(outputs))]
    operands = [0, *(1 + at for at in carried), *range(1 + spec.carries, len(inputs))]
    body = Graph([body.parameters[at] for at in operands], body.nodes, [outputs[at] for at in kept])
    params = spec._replace(body=body, carries=len(carried))._asdict()
    results = dict(zip(kept, copy(builder, node, [inputs[at] for at in operands], params)))

    stacked = (results[at] for at in range(len(node.types), len(outputs)))
    for at, chain in chains.items():
        results[at] = inputs[1 + at]
        for own in chain:
            args = [results[at], *(next(stacked) for _ in own.inputs[1:])]
            (results[at],) = splice_traced(builder, partial(_write_rows, own), args)
    return [results[at] for at in range(len(node.types))]


def _write_rows(like: Node, total: Value, parts: Value, *indices: Value) -> list[Value]:
    return [write(total, parts if indices else reduce_sum(parts, [0]), *indices, **like.params)]


def _through_loops(body: Graph, totals: set[int]) -> Graph:
    """The body, in which loops of a known length leave their writes to the totals until after."""
    wanted: dict[Node, set[int]] = {}
    for at in totals:
        node = body.outputs[at]
        while node.primitive is write or _is_carry(node):
            if node.primitive is write:
                node = node.inputs[0]
            else:
                holder, position = node.inputs[0], node.params["position"]
                wanted.setdefault(holder, set()).add(position)
                node = holder.inputs[1 + position]

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if node not in wanted:
            return copy(builder, node, inputs)
        return _deferred(builder, node, inputs, LoopSpec(**node.params), wanted[node])

    return rewrite(body, rule) if wanted else body


def _is_carry(node: Node) -> bool:
    if node.primitive is not ITEM or not isinstance(node.inputs[0].primitive, Repetition):
        return False
    spec = LoopSpec(**node.inputs[0].params)
    return spec.length is not None and bool(node.params["position"] < spec.carries)


def _writes(body: Graph, carry: int) -> list[Node]:
    """The additions that are all that happens to a carry, if together they are smaller than it."""
    chain = additions_to(body, carry)
    added = sum(own.inputs[1].type.size for own in chain)
    return chain if 2 * added < body.outputs[carry].type.size else []


def additions_to(body: Graph, carry: int) -> list[Node]:
    """The writes that add to parts of a carry, if they are all that happens to it."""
    chain, node = list[Node](), body.outputs[carry]
    while node.primitive is write and node.params["mode"] == "accumulate":
        chain.insert(0, node)
        node = node.inputs[0]
    links = {node, *chain}
    uses = sum(x in links for user in body.nodes for x in user.inputs)
    is_alone = uses == len(chain) and sum(x in links for x in body.outputs) == 1
    return chain if node is body.parameters[1 + carry] and is_alone else []

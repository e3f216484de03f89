"""Takes out of a map what its rows add to a few elements of a large total.

    t = map(t, xs, body=(t, x -> write(t, f(x), g(x))))     becomes
    parts, indices = map(xs, body=(x -> f(x), g(x))); t = write(t, parts, indices)

That is how the gradient of `vmap(lambda i: k[i])` looks. Each of a GPU's threads would need its
own copy of the total, so there could be only a few, while one scatter keeps them all busy. Writes
come out of the loops and branches inside a row first. A side that is not taken adds zeros.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from tangens.compiler.passes.strips import in_strips
from tangens.control.map import map_
from tangens.control.packing import cut
from tangens.control.repetition import LoopSpec, Repetition
from tangens.control.updates import additions, updated_operand, updated_parameter
from tangens.core.graph import ITEM, Graph, GraphBuilder, Node, with_bodies
from tangens.core.machine import GRID
from tangens.core.rewriting import closed_graph, copy, rewrite, rewrite_where, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import SMALL, Value
from tangens.primitives.indexing import write
from tangens.primitives.linear import reduce_sum, zeros

Writes = list[tuple[int, Node]]
"""Writes, each with the position of the result that it adds to."""


def defer_scatters(graph: Graph) -> Graph:
    def deferred(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        spec = LoopSpec(**(with_bodies(node.params, defer_scatters) or node.params))
        totals = [at for at in range(spec.carries) if node.types[at].size > SMALL]
        body = _with_inner_writes(spec.body, totals)
        totals = [at for at in totals if _is_sparse(additions(body, at, 1 + at))]
        if not totals:
            return copy(builder, node, inputs, spec._asdict())
        each = sum(
            x.inputs[1].type.size for at in totals for x in additions(body, at, 1 + at) or ()
        )
        rows = max(GRID.most_deferred_terms // each, 1)
        function = partial(
            in_strips, partial(_repeated, map_, totals), spec._replace(body=body), rows
        )
        return splice_traced(builder, function, inputs)

    return rewrite_where(graph, lambda node: node.primitive is map_, deferred)


def _is_sparse(writes: Sequence[Node] | None) -> bool:
    return bool(writes and 2 * sum(x.inputs[1].type.size for x in writes) < writes[0].type.size)


def _without(body: Graph, totals: dict[int, int]) -> tuple[Graph, Writes]:
    """A body less these outputs and their parameters. The writes' operands come out instead."""
    writes = [(at, x) for at in totals for x in additions(body, at, totals[at]) or ()]
    outputs = [x for at, x in enumerate(body.outputs) if at not in totals]
    outputs += [source for _, x in writes for source in x.inputs[1:]]
    parameters = (x for at, x in enumerate(body.parameters) if at not in totals.values())
    return Graph(parameters, body.nodes, outputs), writes


def _with_writes(
    totals: dict[int, Value], writes: Writes, results: Sequence[Value], count: int
) -> list[Value]:
    """The `count` results that a node had, from those that it has without its `totals`."""
    rest = iter(results)
    found = [totals[at] if at in totals else next(rest) for at in range(count)]
    for at, like in writes:
        part, *indices = (next(rest) for _ in like.inputs[1:])
        if not indices:  # Every step adds to the same elements.
            part = reduce_sum(part, range(part.ndim - like.inputs[1].type.ndim))
        found[at] = operand(write(found[at], part, *indices, **like.params))
    return found


def _repeated(
    primitive: Repetition, totals: Sequence[int], spec: LoopSpec, *operands: Value
) -> list[Value]:
    body, writes = _without(spec.body, {at: 1 + at for at in totals})
    rest = [x for at, x in enumerate(operands) if at - 1 not in totals]
    results = primitive(
        *rest, **spec._replace(body=body, carries=spec.carries - len(totals))._asdict()
    )
    return _with_writes(
        {at: operands[1 + at] for at in totals}, writes, results, len(spec.body.outputs)
    )


def _chosen(
    node: Node, sides: Sequence[Graph], totals: dict[int, int], *operands: Value
) -> list[Value]:
    bodies, writes = zip(*(_without(side, totals) for side in sides))
    kept = len(node.types) - len(totals)

    def padded(body: Graph, *args: Value) -> list[Value]:
        results, own = cut(body(*args), kept)
        groups = (own if x is body else map(zeros, x.output_types[kept:]) for x in bodies)
        return [*results, *(x for group in groups for x in group)]

    branches = tuple(closed_graph(partial(padded, body), body.input_types) for body in bodies)
    rest = [x for at, x in enumerate(operands) if at - 1 not in totals.values()]
    results = node.primitive(*rest, branches=branches)
    initial = {at: operands[1 + source] for at, source in totals.items()}
    return _with_writes(initial, [x for own in writes for x in own], results, len(node.types))


def _with_inner_writes(body: Graph, totals: Iterable[int]) -> Graph:
    """The body, whose branches and loops of known length leave their writes until after them."""
    wanted: dict[Node, list[int]] = {}
    for at in totals:
        node: Node | None = body.outputs[at]
        while node:
            if node.primitive is ITEM and node.inputs[0].params.get("length", 0) is not None:
                wanted.setdefault(node.inputs[0], []).append(node.params["position"])
            node = updated_operand(node)

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if not (node in wanted and node.bodies):
            return copy(builder, node, inputs)
        sides = [_with_inner_writes(side, wanted[node]) for side in node.bodies]
        sources = {at: updated_parameter(sides[0], at) for at in wanted[node]}
        own = {
            at: source
            for at, source in sources.items()
            if source is not None and all(additions(x, at, source) is not None for x in sides)
        }
        if not isinstance(node.primitive, Repetition):
            return splice_traced(builder, partial(_chosen, node, sides, own), inputs)
        spec = LoopSpec(**node.params)._replace(body=sides[0])
        carries = [at for at, source in own.items() if source == 1 + at <= spec.carries]
        return splice_traced(builder, partial(_repeated, node.primitive, carries, spec), inputs)

    return rewrite(body, rule) if wanted else body

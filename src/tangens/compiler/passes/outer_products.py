"""Adds up the outer products of a loop's steps afterwards, as one matrix product.

    w = loop(w, body=(w -> accumulate(w, u[:, None] * v)))     becomes
    us, vs = loop(body=(-> u, v)); w = accumulate(w, us.T @ vs)

The first form is the gradient of `w @ v` in a recurrence. Each of its steps loads and stores the
whole total, while the product keeps its sums in registers.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from tangens.compiler.passes.prune import prune
from tangens.compiler.passes.strips import in_strips
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, rewrite, rewrite_where, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import absorbing_multiply, accumulate, multiply
from tangens.primitives.linear import broadcast, reshape, transpose


class _Term(NamedTuple):
    carry: int
    addition: Node
    column: Node
    row: Node


def defer_outer_products(graph: Graph, machine: Machine) -> Graph:
    @cache
    def terms(node: Node) -> list[_Term]:
        return _terms(LoopSpec(**node.params), machine) if node.primitive is loop else []

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        size = sum(x.column.type.size + x.row.type.size for x in terms(node))
        spec, most = LoopSpec(**node.params), max(machine.most_taped_in_cache // size, 1)
        deferred = partial(in_strips, partial(_deferred, machine), spec, most)
        return splice_traced(builder, deferred, inputs)

    rewritten = rewrite_where(graph, lambda node: bool(terms(node)), rule)
    return graph if rewritten is graph else prune(rewritten)


def _terms(spec: LoopSpec, machine: Machine) -> list[_Term]:
    """The outer products that are added to carries which the body does nothing else with."""
    body, found = spec.body, list[_Term]()
    totals = [at for at in range(spec.carries) if body.outputs[at].primitive is accumulate]
    is_long = (spec.length or 0) >= machine.fewest_deferred_products
    if not (totals and is_long) or spec.conditional or body.has_effects:
        return []
    uses = Counter([*body.outputs, *(x for node in body.nodes for x in node.inputs)])
    for at in totals:
        node, own = body.outputs[at], []
        while node.primitive is accumulate and uses[node] == 1:
            if factors := _factors(node.inputs[1], machine):
                own.append(_Term(at, node, *factors))
            node = node.inputs[0]
        found += own if node is body.parameters[1 + at] and uses[node] == 1 else []
    return found


def _factors(term: Node, machine: Machine) -> tuple[Node, Node] | None:
    """The column and the row, if this is an outer product that is much larger than they are."""
    if term.primitive not in (multiply, absorbing_multiply) or term.type.ndim != 2:
        return None
    (rows, columns), sources = term.type.shape, (x for x in term.inputs if x.primitive is broadcast)
    by_shape = {x.inputs[0].type.shape: x.inputs[0] for x in sources}
    column, row = by_shape.get((rows, 1)), by_shape.get((1, columns)) or by_shape.get((columns,))
    is_large = term.type.size >= machine.worth_deferring * (rows + columns)
    return (column, row) if column and row and is_large else None


def _deferred(machine: Machine, spec: LoopSpec, *operands: Value) -> Sequence[Value]:
    body, terms = spec.body, _terms(spec, machine)
    additions = {term.addition for term in terms}

    def skipping(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Sequence[Node]:
        return inputs[:1] if node in additions else copy(builder, node, inputs)

    factors = list(dict.fromkeys(x for term in terms for x in (term.column, term.row)))
    stacking = rewrite(Graph(body.parameters, body.nodes, [*body.outputs, *factors]), skipping)
    results = loop(*operands, **spec._replace(body=stacking)._asdict())
    stacks = dict(zip(factors, results[len(body.outputs) :]))
    for carry, addition, *pair in terms:
        columns, rows = (reshape(stacks[x], (len(stacks[x]), x.type.size)) for x in pair)
        is_absorbing = addition.inputs[1].primitive is absorbing_multiply
        product = matmul(transpose(columns, (1, 0)), rows, is_absorbing)
        results[carry] = operand(accumulate(results[carry], product))
    return list(results[: len(body.outputs)])

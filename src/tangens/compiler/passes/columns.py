"""Interchanges a Jacobian's loops, if it has few columns and its rows are independent.

    map(6, body=(k -> f(k, xs)))     becomes     map(xs, body=(x -> map(6, body=(k -> f(k, x))))).T

What the columns share is then computed once for each row and kept in registers, rather than stored
and read back for each column. The transposition usually cancels against the Jacobian's own.
"""

from collections.abc import Sequence
from functools import partial

from tangens.compiler.passes.reshapes import flattens
from tangens.compiler.schedule.cost import node_work
from tangens.control.map import map_, map_rows
from tangens.control.repetition import LoopSpec
from tangens.control.sections import Need, Sections
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.rewriting import rewrite_where, splice_traced
from tangens.core.staging import stage
from tangens.core.tracer import operand
from tangens.core.types import INDEX, SMALL, Value
from tangens.primitives.linear import move_axis, reshape


def rows_outermost(graph: Graph, machine: Machine) -> Graph:
    return rewrite_where(graph, partial(_suits, machine=machine), partial(_interchanged, machine))


def _suits(node: Node, machine: Machine) -> bool:
    if node.primitive is not map_ or node.has_effects:
        return False
    body, carries, sliced, length, *_ = LoopSpec(**node.params)
    is_short = not (carries or sliced) and 1 < (length or 0) <= machine.most_jacobian_columns
    return is_short and _by_rows(_unflattened(body), machine) is not None


def _unflattened(body: Graph) -> Graph:
    return Graph(
        body.parameters, body.nodes, (x.inputs[0] if flattens(x) else x for x in body.outputs)
    )


def _by_rows(body: Graph, machine: Machine) -> Sections | None:
    """Its sections, provided that each row would repeat little of a column's own work."""
    lengths = {x.type.shape[0] if x.type.shape else 0 for x in body.outputs}
    if len(lengths) != 1 or min(lengths) <= SMALL:
        return None
    sections = Sections(body.nodes, [(x, 0) for x in body.outputs])
    if not sections.is_possible:
        return None
    own = sections.needs(body.downstream(body.parameters[:1]).intersection(body.nodes))
    if any(x.primitive.has_many_results for x, axis in own if axis is None):
        return None
    repeated = sum(node_work(x, machine) for x, axis in own if axis is None)
    shared_out = sum(node_work(x, machine) for x, axis in own if axis is not None)
    return sections if repeated * min(lengths) <= shared_out else None


def _interchanged(
    machine: Machine, builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]
) -> list[Node]:
    def interchanged(*captured: Value) -> list[Value]:
        found = _columns_last(
            _unflattened(node.bodies[0]), node.params["length"], captured, machine
        )
        shaped = (
            reshape(x, (*type.shape[1:], type.shape[0])) for x, type in zip(found, node.types)
        )
        return [move_axis(x, x.ndim - 1, 0) for x in shaped]

    return splice_traced(builder, interchanged, inputs[1:])


def _columns_last(
    body: Graph, columns: int, captured: Sequence[Value], machine: Machine
) -> list[Value]:
    """The outputs of `body(column, *captured)`, with a last axis for the columns."""
    sections = _by_rows(body, machine)
    if sections is None:
        stacked, _, _ = map_rows("map", lambda column: (body(column, *captured), []), columns)
        return [operand(move_axis(x, 0, x.ndim - 1)) for x in stacked]
    whole: dict[Need, Value] = {(node, None): x for node, x in zip(body.parameters[1:], captured)}
    needs = [(node, axis) for node, axis in sections.needs(body.parameters) if axis is not None]

    def one_element(index: Value, rows: Sequence[Value], column: Value) -> list[Value]:
        given: dict[Need, Value] = {(body.parameters[0], None): column, **whole}
        given.update(zip(needs, rows))
        found = sections.compute(index, given)
        return [found[x, 0] for x in body.outputs]

    def one_row(index: Value, *rows: Value) -> tuple[list[Value], list[Value]]:
        inner, used = stage(partial(one_element, index, rows), [INDEX], "map")
        return _columns_last(inner, columns, used, machine), []

    fronts = [operand(move_axis(whole[node, None], axis, 0)) for node, axis in needs]
    return map_rows("map", one_row, body.outputs[0].type.shape[0], fronts)[0]

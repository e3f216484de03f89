"""Turns a Jacobian inside out, if it has few columns and its rows do not depend on one another.

    map(6, body=(k -> f(k, xs)))     becomes     map(xs, body=(x -> map(6, body=(k -> f(k, x))))).T

What the columns share is then computed once for each row and kept in registers, rather than stored
and read back for each column. The transposition usually cancels against the Jacobian's own.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tangens.compiler.passes.reshapes import flattens
from tangens.compiler.passes.rewrite import copy, has_bodies, rewrite, splice
from tangens.control.map import map_, map_rows
from tangens.control.repetition import LoopSpec
from tangens.control.sections import Need, Sections
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.interpreter import EVALUATION
from tangens.core.staging import stage
from tangens.core.tracer import operand
from tangens.core.types import INDEX, SMALL, Value
from tangens.primitives.linear import Reduction, move_axis, reshape

_MOST_COLUMNS = 32


def rows_outermost(graph: Graph) -> Graph:
    return (
        rewrite(graph, _turned) if has_bodies(graph) and any(map(_suits, graph.walk())) else graph
    )


def _suits(node: Node) -> bool:
    if node.primitive is not map_ or node.has_effects:
        return False
    body, carries, sliced, length, *_ = LoopSpec(**node.params)
    is_short = not (carries or sliced) and 1 < (length or 0) <= _MOST_COLUMNS
    return is_short and _by_rows(_unflattened(body)) is not None


def _unflattened(body: Graph) -> Graph:
    return Graph(
        body.parameters, body.nodes, (x.inputs[0] if flattens(x) else x for x in body.outputs)
    )


def _by_rows(body: Graph) -> Sections | None:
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
    repeated = sum(_work(x) for x, axis in own if axis is None)
    shared_out = sum(_work(x) for x, axis in own if axis is not None)
    return sections if repeated * min(lengths) <= shared_out else None


def _work(node: Node) -> int:
    sizes = (x.type.size for x in (node, *node.inputs) if not x.primitive.has_many_results)
    return max(node.primitive.cost, isinstance(node.primitive, Reduction)) * max(sizes, default=0)


def _turned(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Any:
    if not _suits(node):
        return copy(builder, node, inputs, with_bodies(node.params, rows_outermost))

    def turned(*captured: Value) -> list[Value]:
        found = _columns_last(_unflattened(node.bodies[0]), node.params["length"], captured)
        shaped = (reshape(x, (*type.shape[1:], type.shape[0])) for x, type in zip(found, node.type))
        return [move_axis(x, x.ndim - 1, 0) for x in shaped]

    graph, tables = EVALUATION.run(stage, turned, [x.type for x in inputs[1:]], "map")
    return splice(builder, graph, [*inputs[1:], *map(builder.literal, tables)])


def _columns_last(body: Graph, columns: int, captured: Sequence[Value]) -> list[Value]:
    """The outputs of `body(column, *captured)`, with a last axis for the columns."""
    sections = _by_rows(body)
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
        return _columns_last(inner, columns, used), []

    fronts = [operand(move_axis(whole[node, None], axis, 0)) for node, axis in needs]
    return map_rows("map", one_row, body.outputs[0].type.shape[0], fronts)[0]

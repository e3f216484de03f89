"""Transposes a matrix around a loop that mostly goes along its columns.

    loop(a, body=(j, a -> write(a, f(a[:, j - 1]), (:, j))))     becomes
    loop(in_order(a.T), body=(j, t -> write(t, f(t[j - 1, :]), (j, :)))).T

The elements of a column lie far apart, so each takes a gather and a cache line of its own.
"""

from collections.abc import Sequence
from functools import partial

from tangens.compiler.schedule.cost import expected_steps
from tangens.compiler.schedule.layouts import in_order
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import ITEM, Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, rewrite_where, splice, splice_traced
from tangens.core.types import SMALL, Type, Value
from tangens.primitives.indexing import Shifted, Window, read, write
from tangens.primitives.linear import reshape, transpose


def transpose_matrices(graph: Graph, machine: Machine) -> Graph:
    def gains(node: Node) -> list[int]:
        is_loop = isinstance(node.primitive, Repetition) and machine.has_lanes
        return [at for at in range(len(node.inputs) * is_loop) if _gains(node, at, machine)]

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        positions, operands = gains(node), list(inputs)
        for at in positions:
            turned = _swapped(builder, inputs[at])
            operands[at] = builder.node(in_order, (turned,), {}, turned.type)
        results = _with_transposed(builder, node, operands, set(positions))
        carried = {at - 1 for at in positions if at <= node.params["carries"]}
        return [_swapped(builder, x) if at in carried else x for at, x in enumerate(results)]

    return rewrite_where(graph, lambda node: bool(gains(node)), rule)


def _gains(node: Node, position: int, machine: Machine) -> bool:
    type = node.inputs[position].type
    if type.ndim != 2 or type.is_tape or min(type.shape) <= SMALL:
        return False
    found = _excess(node, {position}, machine)
    return found is not None and found[0] > machine.worth_transposing * type.size


def _excess(holder: Node, used: set[int], machine: Machine) -> tuple[float, set[int]] | None:
    """How many more elements of a matrix a node's bodies take by columns than by rows.

    With that come the results that are the matrix, given the operands that are. None means that
    it is used in another way than by reads and writes.
    """
    if not isinstance(holder.primitive, Repetition):
        return None
    spec = LoopSpec(**holder.params)
    carried = {at - 1 for at in used if at <= spec.carries}
    if any(spec.carries < at <= spec.carries + spec.sliced for at in used):
        return None
    versions, results = {spec.body.parameters[at] for at in used}, dict[Node, set[int]]()
    total = 0.0
    for node in spec.body.nodes:
        own = {at for at, source in enumerate(node.inputs) if source in versions}
        if node.primitive is ITEM:
            versions.update([node] * (node.params["position"] in results.get(node.inputs[0], ())))
        elif own == {0} and node.primitive in (read, write):
            part = node.inputs[1] if node.primitive is write else node
            total += part.type.size * _direction(node.params["window"], bool(spec.capacity))
            versions.update([node] * (node.primitive is write))
        elif own:
            if (inner := _excess(node, own, machine)) is None:
                return None
            total, results[node] = total + inner[0], inner[1]
    if {at for at, x in enumerate(spec.body.outputs) if x in versions} != carried:
        return None
    return total * expected_steps(holder, machine), carried


def _direction(window: Window, is_in_slice: bool) -> int:
    """1 for an access that goes down a column, -1 for one along a row, and otherwise 0."""
    down, along = (span is not None and len(span) > SMALL for span in window)
    if is_in_slice and not (down or along):
        down, along = (span == Shifted(1) for span in window)
    return -1 if along else int(down)


def _swapped(builder: GraphBuilder, matrix: Node) -> Node:
    return builder.node(transpose, (matrix,), {"axes": (1, 0)}, _turned(matrix.type))


def _turned(type: Type) -> Type:
    return type._replace(shape=type.shape[::-1])


def _with_transposed(
    builder: GraphBuilder, holder: Node, inputs: Sequence[Node], used: set[int]
) -> list[Node]:
    """A copy of a loop or a map whose operands at these positions are now transposed."""
    (body,), inner = holder.bodies, GraphBuilder()
    types = (_turned(x) if at in used else x for at, x in enumerate(body.input_types))
    parameters = list(map(inner.parameter, types))
    versions = {parameters[at] for at in used}

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if not (own := {at for at, source in enumerate(inputs) if source in versions}):
            return copy(builder, node, inputs)
        if node.bodies:
            results = _with_transposed(builder, node, inputs, own)
            versions.update(results[at - 1] for at in own if at <= node.params["carries"])
            return results
        results = splice_traced(builder, partial(_access, node), inputs)
        versions.update(results if node.primitive is write else ())
        return results

    body = inner.graph(splice(inner, body, parameters, rule))
    return copy(builder, holder, inputs, {**holder.params, "body": body})


def _access(like: Node, matrix: Value, *rest: Value) -> list[Value]:
    """A read or a write, as one of the transposed matrix."""
    window = like.params["window"]
    params = like.params | {"window": window[::-1]}

    def turned(part: Value) -> Value:
        if None in window:
            return part
        *leading, rows, columns = part.shape
        if 1 in (rows, columns):
            return reshape(part, (*leading, columns, rows))
        return transpose(part, (*range(len(leading)), part.ndim - 1, part.ndim - 2))

    if like.primitive is read:
        return [turned(read(matrix, *rest[::-1], **params))]
    return [write(matrix, turned(rest[0]), *rest[:0:-1], **params)]

"""Stores an array that every step of a loop reads, just once, in the order in which it is read.

    loop(body=(x -> x @ w))       becomes     loop(body=(x -> x @ in_panels(w)))
    loop(body=(x -> w @ x))       becomes     loop(body=(x -> in_order(w.T).T @ x))
    loop(body=(x -> x * w.T))     becomes     loop(body=(x -> x * in_order(w.T)))

`hoist` then takes the new work out of the loop.
"""

from functools import partial

from tangens.compiler.schedule.cost import expected_steps
from tangens.compiler.schedule.layouts import PANEL, in_order, in_panels
from tangens.compiler.schedule.tiling import suits_column_tiles
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, rewrite, rewrite_where
from tangens.core.types import SMALL
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import transpose


def lay_out_invariants(graph: Graph, machine: Machine) -> Graph:
    def may_gain(node: Node) -> bool:
        if node.primitive is not loop:
            return False
        users = (x for x in node.bodies[0].walk() if x.primitive in (matmul, transpose))
        is_long = expected_steps(node, machine) >= machine.fewest_steps_for_layout
        return is_long and any(max(x.type.shape) > machine.few_elements for x in users)

    return rewrite_where(graph, may_gain, partial(_in_loop, machine))


def _is_strided(node: Node, shortest: int) -> bool:
    """Whether neighbours along its last axis lie far apart."""
    is_view = node.primitive is transpose and node.params["axes"][-1] != node.type.ndim - 1
    return is_view and bool(node.type.shape[-1] > shortest)


def _transposed(builder: GraphBuilder, node: Node) -> Node:
    type = node.type._replace(shape=node.type.shape[::-1])
    return builder.node(transpose, (node,), {"axes": (1, 0)}, type)


def _laid_out(
    builder: GraphBuilder, user: Node, position: int, operand: Node, machine: Machine
) -> Node:
    if isinstance(user.primitive, Elementwise) and _is_strided(operand, SMALL):
        return builder.node(in_order, (operand,), {}, operand.type)
    if user.primitive is not matmul or user.type.ndim != 2:
        return operand
    rows, columns = user.type.shape
    if position == 1 and columns > PANEL and suits_column_tiles(user, machine):
        return builder.node(in_panels, (operand,), {}, operand.type)
    # Adding up a short row across the lanes takes longer than its products do.
    is_short = operand.type.shape[1 - position] <= machine.longest_short_row
    if position == 1 and is_short and _is_strided(operand, machine.few_elements):
        return builder.node(in_order, (operand,), {}, operand.type)
    is_by_vector = position == 0 and columns == 1 and rows > machine.few_elements
    if is_by_vector and is_short and operand.primitive is not transpose:
        transposed = _transposed(builder, operand)
        return _transposed(builder, builder.node(in_order, (transposed,), {}, transposed.type))
    return operand


def _in_loop(
    machine: Machine, builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]
) -> list[Node]:
    spec = LoopSpec(**node.params)
    body = lay_out_invariants(spec.body, machine)
    varying = body.downstream(body.parameters[: 1 + spec.carries + spec.sliced])

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        operands = [
            _laid_out(builder, node, at, x, machine)
            if node in varying and source not in varying
            else x
            for at, (source, x) in enumerate(zip(node.inputs, inputs))
        ]
        return copy(builder, node, operands)

    return copy(builder, node, inputs, {**node.params, "body": rewrite(body, rule)})

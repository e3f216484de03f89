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
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, has_bodies, rewrite
from tangens.core.types import SMALL
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import transpose


def lay_out_invariants(graph: Graph, machine: Machine) -> Graph:
    users = (x for x in graph.walk() if x.primitive in (matmul, transpose))
    may_gain = has_bodies(graph) and any(max(x.type.shape) > SMALL for x in users)
    return rewrite(graph, partial(_in_loops, machine)) if may_gain else graph


def _is_turned(node: Node) -> bool:
    """Whether neighbours along its last axis lie far apart."""
    is_view = node.primitive is transpose and node.params["axes"][-1] != node.type.ndim - 1
    return is_view and bool(node.type.shape[-1] > SMALL)


def _flipped(builder: GraphBuilder, node: Node) -> Node:
    type = node.type._replace(shape=node.type.shape[::-1])
    return builder.node(transpose, (node,), {"axes": (1, 0)}, type)


def _laid_out(
    builder: GraphBuilder, user: Node, position: int, operand: Node, machine: Machine
) -> Node:
    if isinstance(user.primitive, Elementwise) and _is_turned(operand):
        return builder.node(in_order, (operand,), {}, operand.type)
    if user.primitive is not matmul or user.type.ndim != 2:
        return operand
    rows, columns = user.type.shape
    if position == 1 and columns > PANEL and suits_column_tiles(user, machine):
        return builder.node(in_panels, (operand,), {}, operand.type)
    # Adding up a short row across the lanes takes longer than its products do.
    is_short = operand.type.shape[1] <= machine.longest_short_row
    is_by_vector = position == 0 and columns == 1 and rows > SMALL
    if is_by_vector and is_short and operand.primitive is not transpose:
        turned = _flipped(builder, operand)
        return _flipped(builder, builder.node(in_order, (turned,), {}, turned.type))
    return operand


def _in_loops(
    machine: Machine, builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]
) -> list[Node]:
    params = with_bodies(node.params, partial(lay_out_invariants, machine=machine))
    if params is None or node.primitive is not loop:
        return copy(builder, node, inputs, params)
    if expected_steps(node, machine) < machine.fewest_steps_for_layout:
        return copy(builder, node, inputs, params)
    spec = LoopSpec(**params)
    varying = spec.body.downstream(spec.body.parameters[: 1 + spec.carries + spec.sliced])

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        operands = [
            _laid_out(builder, node, at, x, machine)
            if node in varying and source not in varying
            else x
            for at, (source, x) in enumerate(zip(node.inputs, inputs))
        ]
        return copy(builder, node, operands)

    return copy(builder, node, inputs, {**params, "body": rewrite(spec.body, rule)})

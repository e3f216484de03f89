"""Lays out a matrix for multiplying by it just once, if every step of a loop does so.

    loop(body=(x -> x @ w))     becomes     loop(body=(x -> x @ in_panels(w)))

`hoist` then takes the new work out of the loop.
"""

from typing import Any

from tangens.compiler.lowering.products import PANEL, in_panels, is_tiled
from tangens.compiler.passes.rewrite import copy, has_bodies, rewrite
from tangens.control.loop import loop
from tangens.control.repetition import Schedule
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.primitives.contraction import matmul


def lay_out_panels(graph: Graph) -> Graph:
    return (
        rewrite(graph, _in_loops) if has_bodies(graph) and any(map(_gains, graph.walk())) else graph
    )


def _gains(node: Node) -> bool:
    is_wide = node.primitive is matmul and node.type.ndim == 2 and node.type.shape[1] > PANEL
    return is_wide and is_tiled(node)


def _in_loops(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Any:
    params = with_bodies(node.params, lay_out_panels)
    if params is None or node.primitive is not loop:
        return copy(builder, node, inputs, params)
    schedule = Schedule(**params)
    varying = schedule.body.downstream(
        schedule.body.parameters[: 1 + schedule.carries + schedule.sliced]
    )

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Any:
        if _gains(node) and node.inputs[1] not in varying:
            inputs = inputs[0], builder.node(in_panels, inputs[1:], {}, inputs[1].type)
        return copy(builder, node, inputs)

    return copy(builder, node, inputs, {**params, "body": rewrite(schedule.body, rule)})

"""Keeps a long axis last where a matrix product has left it so, by moving transposes down.

    y = matmul(a, b).T; z = sum(exp(y + c), axis=1)     becomes
    y = matmul(a, b); z = sum(exp(y + c.T), axis=0)

An `einsum` over many points gives such a product, with the points along its columns. The lanes then
run along the points in all that follows, and find them side by side in every array that is stored.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

from tangens.compiler.schedule.layouts import in_order
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.primitive import Primitive
from tangens.core.rewriting import copy, rewrite, rewrite_bodies
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import Reduction, broadcast, reshape, transpose


def keep_batch_last(graph: Graph, machine: Machine) -> Graph:
    if not machine.has_lanes or not any(_leads(x, machine) for x in graph.walk()):
        return graph
    graph = rewrite_bodies(graph, partial(keep_batch_last, machine=machine))
    leaders = {x for x in graph.nodes if _leads(x, machine)}
    return rewrite(graph, _Rotation(leaders)) if leaders else graph


def _leads(node: Node, machine: Machine) -> bool:
    """Whether this moves the columns of a product to the front, and they are its longest axis."""
    if node.primitive is not transpose or node.inputs[0].primitive is not matmul:
        return False
    batch, *rest = node.type.shape
    return node.params["axes"][0] == len(rest) and batch >= max(machine.fills_packets, *rest)


class _Rotation:
    """The rule. Beside each node it writes, where it can, that array with its first axis last."""

    def __init__(self, leaders: set[Node]) -> None:
        self._led, self._lengths = set(leaders), {x.type.shape[0] for x in leaders}
        self._rotated: dict[Node, Node] = {}

    def __call__(self, builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        make, is_led = partial(_made, builder, node), not self._led.isdisjoint(node.inputs)
        source = self._rotated.get(node.inputs[0]) if node.inputs else None
        if source and node.primitive is transpose and (is_led or node.params["axes"][-1] == 0):
            return [make(transpose, source, axes=_one_earlier(node.params["axes"], source))]
        if source and is_led and isinstance(node.primitive, Reduction):
            axes = tuple(sorted(_one_earlier(node.params["axes"], source)))
            found = make(node.primitive, source, axes=axes)
            if 0 in node.params["axes"] or found.type.ndim == 1:
                return [found]
        elif rotated := self._rotate(builder, node, inputs):
            found = rotated
        else:
            return copy(builder, node, inputs)
        self._rotated[node], ndim = found, node.type.ndim
        if not is_led:
            return copy(builder, node, inputs)
        self._led.add(node)
        return [make(transpose, found, axes=_one_earlier(range(ndim), found))]

    def _rotate(self, builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Node | None:
        if node.primitive.has_many_results or node.type.ndim < 2:
            return None
        (batch, *rest), make = node.type.shape, partial(_made, builder, node)
        if batch not in self._lengths:
            return None
        if node in self._led:
            return make(transpose, inputs[0], axes=(*node.params["axes"][1:], len(rest)))
        is_ready = all(x in self._rotated for x in node.inputs if x.type.shape)
        given = [self._rotated.get(x, y) for x, y in zip(node.inputs, inputs)]
        if isinstance(node.primitive, Elementwise) and is_ready and not node.has_effects:
            return make(node.primitive, *given, **node.params)
        if node.primitive is reshape and is_ready and node.inputs[0].type.shape[0] == batch:
            return make(reshape, *given, shape=(*rest, batch))
        if node.primitive is broadcast:
            is_aligned = is_ready and node.inputs[0].type.ndim == node.type.ndim
            source = given[0] if is_aligned else _rotated_copy(builder, node, inputs[0])
            return make(broadcast, source, shape=(*rest, batch))
        return None


def _rotated_copy(builder: GraphBuilder, user: Node, source: Node) -> Node:
    """Of what a broadcast repeats. That is small, so it is worth storing in the new order."""
    make = partial(_made, builder, user)
    first, *rest = shape = (1,) * (user.type.ndim - source.type.ndim) + source.type.shape
    if first in (1, source.type.size):
        return make(reshape, source, shape=(*rest, first))
    return make(in_order, make(transpose, source, axes=(*range(1, len(shape)), 0)))


def _one_earlier(axes: Iterable[int], rotated: Node) -> tuple[int, ...]:
    """Where some axes lie once the first has gone last."""
    return tuple((axis - 1) % rotated.type.ndim for axis in axes)


def _made(
    builder: GraphBuilder, like: Node, primitive: Primitive, *inputs: Node, **params: Any
) -> Node:
    """A node from the same line as `like`, unless it would change nothing."""
    type = primitive.result_type(*(x.type for x in inputs), **params)
    if primitive is transpose and params["axes"] == tuple(range(type.ndim)):
        return inputs[0]
    return builder.node(primitive, inputs, params, type, like.line)

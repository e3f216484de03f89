"""Decides which large elementwise results go to memory. The rest fuse into their consumers."""

from collections import defaultdict
from collections.abc import Hashable

from tangens.control.map import map_
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import Graph, Node
from tangens.core.types import SMALL
from tangens.numpy.linalg.generated import Generated
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.indexing import concatenate, read, write
from tangens.primitives.linear import broadcast, reshape, transpose

_VIEWS = (broadcast, reshape, transpose, read)
_MOST_OVERLAYS = 8
_SHORTEST_SEAM = 2 * SMALL
_CHOOSING = 4
"""What it costs to find which piece of an array holds an element."""
_REPEATED = "repeated"
_WORTH_REPEATING = 12
"""How much arithmetic costs less than writing an element out and reading it back."""


def is_fused_pad(node: Node) -> bool:
    """Whether this write is computed where it is used, as a large slice over a constant array is.

    The gradient of a stencil is a few of these on top of one another.
    """
    for _ in range(_MOST_OVERLAYS):
        if node.primitive is not write or not all(x and x.step == 1 for x in node.params["window"]):
            return False
        node, part = node.inputs
        if node.type.size <= SMALL or 2 * part.type.size <= node.type.size:
            return False
        if node.primitive is broadcast:
            return True
    return False


def is_fused_concatenate(node: Node) -> bool:
    """Whether this joins two pieces along a long axis, and so is computed where it is used."""
    is_pair = node.primitive is concatenate and len(node.inputs) == 2
    return (
        is_pair and node.type.size > SMALL and node.type.shape[node.params["axis"]] > _SHORTEST_SEAM
    )


def nodes_to_store(graph: Graph) -> set[Node]:
    """The nodes that would otherwise be computed too many times.

    A site is a place in the kernel where a node's elements would be computed.
    """
    large = [node for node in graph.nodes if is_fusible(node) and node.type.size > SMALL]
    costs: dict[Node, int] = {}
    for node in large:
        total = own_cost(node) + sum(costs.get(source, 0) for source in set(node.inputs))
        costs[node] = min(total, _WORTH_REPEATING + 1)
    if not any(costs.values()):
        return set()

    sites = defaultdict[Node, set[Hashable]](set)
    for output in graph.outputs:
        sites[output].add(output.type.shape)  # Outputs of one shape are written by one loop.
    stored = set()
    for node in reversed(graph.nodes):
        own: set[Hashable] = sites[node] if node in costs else {node}
        cost = costs.get(node) if node.primitive not in _VIEWS or _is_gather(node) else 0
        if cost and (_REPEATED in own or cost * (len(own) - 1) > _WORTH_REPEATING):
            stored.add(node)
            own = {node}
        moves = node in costs and not isinstance(node.primitive, Elementwise)
        for position, source in enumerate(node.inputs):
            if costs.get(source) and _repeats(node, position):
                sites[source].add(_REPEATED)
            elif costs.get(source):
                sites[source] |= {
                    (node, position, x) if moves and x is not _REPEATED else x for x in own
                }
    return stored


def _is_gather(node: Node) -> bool:
    return node.primitive is read and any(index.type.shape for index in node.inputs[1:])


def own_cost(node: Node) -> int:
    if node.primitive in (write, concatenate):
        return _CHOOSING
    return _WORTH_REPEATING if _is_gather(node) else node.primitive.cost


def is_fusible(node: Node) -> bool:
    return (
        isinstance(node.primitive, Elementwise)
        or node.primitive in _VIEWS
        or is_fused_pad(node)
        or is_fused_concatenate(node)
    )


def _repeats(node: Node, position: int) -> bool:
    """Whether a node may look at each element of this operand many times."""
    source = node.inputs[position].type
    if node.primitive is matmul:
        return bool(node.type.shape[-1 - position] > 1)
    if isinstance(node.primitive, Generated):
        return position == 0
    if isinstance(node.primitive, Repetition):
        spec = LoopSpec(**node.params)
        is_captured = position > spec.carries + spec.sliced
        is_long = position > spec.carries and source.row().size > SMALL
        return is_captured or (is_long and not _is_handed_on(spec.body, position))
    if node.primitive is write and any(index.type.shape for index in node.inputs[2:]):
        return position == 1  # Its elements take turns, so they are best computed beforehand.
    if node.primitive.has_many_results or (position == 0 and _is_gather(node)):
        return True
    return node.primitive in _VIEWS and bool(node.type.size > source.size)


def _is_handed_on(body: Graph, position: int) -> bool:
    """Whether a body only gives this parameter to one map, which reads each element once."""
    parameter = body.parameters[position]
    uses = [
        (x, at) for x in body.nodes for at, source in enumerate(x.inputs) if source is parameter
    ]
    if len(uses) != 1 or parameter in body.outputs:
        return False
    return uses[0][0].primitive is map_ and not _repeats(*uses[0])

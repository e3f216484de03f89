"""Which large results go to memory. The rest are fused: computed inside the loops that use them.

Fusing saves a pass over memory, but repeats the work at each *use*: each place in the kernel where
the elements are needed. So the graph is walked backwards, and each node inherits the uses of the
fused nodes that consume it. In

    e = exp(x); y = e * 2; return sum(y), max(e)

`y` has one use, the loop of `sum`, and is fused. `e` has that one and the loop of `max`. Computing
it twice costs more than writing and reading it, so it is stored. So is any node with work of its
own whose elements one consumer reads many times, as a matrix product or a broadcast does.
"""

from collections import defaultdict
from collections.abc import Hashable

from tangens.compiler.schedule.cost import element_work, is_gather, terms_of
from tangens.compiler.schedule.tiling import packs_once
from tangens.control.map import map_
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import Graph, Node
from tangens.core.machine import Machine
from tangens.core.types import SMALL
from tangens.numpy.linalg.generated import Generated
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.indexing import concatenate, read, write
from tangens.primitives.linear import Reduction, broadcast, reshape, transpose

_VIEWS = (broadcast, reshape, transpose, read)
_REPEATED = "repeated"
"""Stands for a use that reads each element many times."""


def nodes_to_store(graph: Graph, machine: Machine, small: int = SMALL) -> set[Node]:
    """The nodes of over `small` elements that would otherwise be computed too many times."""
    large = [node for node in graph.nodes if is_fusible(node, machine) and node.type.size > small]
    costs: dict[Node, int] = {}
    for node in large:
        costly = ((at, x) for at, x in enumerate(node.inputs) if costs.get(x))
        fused = {x for at, x in costly if not _rereads(node, at, machine)}
        total = element_work(node, machine) + terms_of(node) * sum(costs[x] for x in fused)
        costs[node] = min(total, machine.worth_storing + 1)
    if not any(costs.values()):
        return set()

    uses = defaultdict[Node, set[Hashable]](set)
    for output in graph.outputs:
        uses[output].add(output.type.shape)  # Outputs of one shape are written by one loop.
    stored, outputs = set(), set(graph.outputs)
    for node in reversed(graph.nodes):
        own: set[Hashable] = uses[node] if node in costs else {node}
        cost = costs.get(node) if node.primitive not in _VIEWS or is_gather(node) else 0
        worth = machine.worth_storing_output if node in outputs else machine.worth_storing
        if cost and (_REPEATED in own or cost * (len(own) - 1) > worth):
            stored.add(node)
            own = {node}
        # A view reads its operand at other indices, so its uses share no work with others.
        moves = node in costs and not isinstance(node.primitive, Elementwise)
        for position, source in enumerate(node.inputs):
            if costs.get(source) and _rereads(node, position, machine):
                uses[source].add(_REPEATED)
            elif costs.get(source):
                uses[source] |= {
                    (node, position, x) if moves and x is not _REPEATED else x for x in own
                }
    return stored


def is_fusible(node: Node, machine: Machine) -> bool:
    """Whether each element of a node can be computed by itself, where it is used."""
    if node.primitive is write:
        return _is_pad(node, machine) or _is_stencil_adjoint(node, machine)
    if node.primitive is concatenate:
        return _is_long_pair(node, machine)
    if node.primitive is matmul or isinstance(node.primitive, Reduction):
        return 0 < terms_of(node) <= machine.longest_fused_reduction
    return isinstance(node.primitive, Elementwise) or node.primitive in _VIEWS


def _is_long_pair(node: Node, machine: Machine) -> bool:
    """Whether a concatenation is worth a test, at each element, of which piece it lies in."""
    if len(node.inputs) != 2 or node.type.size <= SMALL:
        return False
    first, second = node.inputs
    if first.type == second.type and node.type.size <= machine.largest_stored_halves:
        return False
    return bool(node.type.shape[node.params["axis"]] > machine.shortest_fused_concatenation)


def _is_pad(node: Node, machine: Machine) -> bool:
    """Whether a write puts a large slice over a constant array, or over a few such writes."""
    for _ in range(machine.most_fused_pads):
        if not _writes_most(node):
            return False
        node = node.inputs[0]
        if node.primitive is broadcast or machine.fuses_large_writes:
            return True
    return False


def _is_stencil_adjoint(node: Node, machine: Machine) -> bool:
    """Whether a write adds to all of an array but a narrow rim, or sets that to a constant.

    The gradient of a stencil is a chain of these. In place, each would take a pass over memory.
    """
    if not _writes_most(node):
        return False
    part = node.inputs[1]
    is_narrow = node.type.shape[-1] - part.type.shape[-1] <= machine.most_peeled_steps
    return is_narrow and (node.params["mode"] == "accumulate" or part.primitive is broadcast)


def _writes_most(node: Node) -> bool:
    """Whether this is a write to a fixed block that is over half of a large array."""
    if node.primitive is not write or len(node.inputs) > 2:
        return False
    is_block = all(x and x.step == 1 for x in node.params["window"])
    return is_block and bool(SMALL < node.type.size < 2 * node.inputs[1].type.size)


def _rereads(node: Node, position: int, machine: Machine) -> bool:
    """Whether a node may look at each element of this operand many times."""
    source = node.inputs[position].type
    if source.size <= SMALL:  # Or at one after another, where a packet could compute them at once.
        return not isinstance(node.primitive, Elementwise) and node.primitive is not reshape
    if node.primitive is matmul:
        is_packed = position == 1 and packs_once(node, machine)
        return bool(node.type.shape[-1 - position] > 1) and not is_packed
    if isinstance(node.primitive, Generated):
        return position == 0
    if isinstance(node.primitive, Repetition):
        spec = LoopSpec(**node.params)
        is_captured = position > spec.carries + spec.sliced
        is_long = position > spec.carries and source.row().size > SMALL
        return is_captured or (is_long and not _is_handed_on(spec.body, position, machine))
    if node.primitive is write and any(index.type.shape for index in node.inputs[2:]):
        return position == 1  # A scatter is sequential, so its values are best computed beforehand.
    if node.primitive.has_many_results or (position == 0 and is_gather(node)):
        return True
    return node.primitive in _VIEWS and bool(node.type.size > source.size)


def _is_handed_on(body: Graph, position: int, machine: Machine) -> bool:
    """Whether a body only gives this parameter to one map, which reads each element once."""
    parameter = body.parameters[position]
    uses = [
        (x, at) for x in body.nodes for at, source in enumerate(x.inputs) if source is parameter
    ]
    if len(uses) != 1 or parameter in body.outputs:
        return False
    return uses[0][0].primitive is map_ and not _rereads(*uses[0], machine)

"""Follows an array back through the writes, loops and branches that update it."""

from tangens.control.repetition import Repetition
from tangens.core.graph import ITEM, PARAMETER, Graph, Node
from tangens.primitives.indexing import write


def updated_parameter(body: Graph, position: int) -> int | None:
    """The parameter that an output is, or is an update of."""
    node: Node | None = body.outputs[position]
    while node and node.primitive is not PARAMETER:
        node = updated_operand(node)
    return body.parameters.index(node) if node else None


def updated_operand(node: Node) -> Node | None:
    if node.primitive.is_update:
        return node.inputs[0]
    if node.primitive is not ITEM:
        return None
    (holder,), position = node.inputs, node.params["position"]
    if isinstance(holder.primitive, Repetition):
        return holder.inputs[1 + position] if position < holder.params["carries"] else None
    sources = (updated_parameter(body, position) for body in holder.bodies)
    return next((holder.inputs[1 + source] for source in sources if source is not None), None)


def additions(body: Graph, output: int, parameter: int | None) -> list[Node] | None:
    """The writes that lead from a parameter to an output, if nothing else uses the array."""
    chain, node = list[Node](), body.outputs[output]
    while node.primitive is write and node.params["mode"] == "accumulate":
        chain.insert(0, node)
        node = node.inputs[0]
    links = {node, *chain}
    uses = sum(x in links for user in body.nodes for x in user.inputs)
    is_alone = uses == len(chain) and sum(x in links for x in body.outputs) == 1
    return (
        chain if is_alone and parameter is not None and node is body.parameters[parameter] else None
    )

"""How a call of a foreign function is lowered."""

from tangens.compiler.lowering.arrays import Array, Stored
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import stored_copy
from tangens.core.graph import Node
from tangens.primitives.foreign import foreign


@lowers(foreign)
def _foreign(frame: Frame, node: Node, *operands: Array) -> list[Array]:
    written = node.params["written"]
    packed = [x if _is_packed(x) else stored_copy(x) for x in operands]
    arrays = frame.take_all(packed, written)
    arguments = [(x.buffer, x.offset) for x in arrays if isinstance(x, Stored)]
    frame.builder.call(node.params["function"], arguments, written)
    return [arrays[position] for position in written]


def _is_packed(array: Array) -> bool:
    return isinstance(array, Stored) and array.step == 1

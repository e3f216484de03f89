"""How a call of a foreign function is lowered."""

from tangens.compiler.lowering.arrays import Array, Stored, allocate, stored
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import stored_copy
from tangens.core.graph import Node
from tangens.primitives.foreign import foreign


@lowers(foreign)
def _foreign(frame: Frame, node: Node, *operands: Array) -> list[Array]:
    function, written = node.params["function"], node.params["written"]
    shifted = node.params.get("shifted", ())
    count = len(operands) - len(shifted)
    operands, offsets = operands[:count], {at: x.at(()) for at, x in zip(shifted, operands[count:])}
    if function.is_python:  # It sets every element of its results, and reads none.
        fresh = {at: allocate(frame.builder, type) for at, type in zip(written, node.types)}
        operands = tuple(fresh.get(at, x) for at, x in enumerate(operands))
    arrays = frame.take_all([x if _is_packed(x) else stored_copy(x) for x in operands], written)
    arguments = [
        (x.buffer, frame.builder.affine([(x.offset, 1), (offsets.get(at, 0), 1)]))
        for at, x in enumerate(map(stored, arrays))
    ]
    frame.builder.call(function, arguments, written)
    return [arrays[position] for position in written]


def _is_packed(array: Array) -> bool:
    return isinstance(array, Stored) and array.is_dense and array.step == 1

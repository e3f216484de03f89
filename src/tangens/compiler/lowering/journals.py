"""Lowers the undo log of an array."""

from tangens.compiler.lowering.arrays import Array, Stored, Tape
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import store
from tangens.compiler.lowering.operations import positions_of
from tangens.compiler.passes.journals.primitives import blank_tape, make_room, remember, rewind
from tangens.core.graph import Node
from tangens.primitives.indexing import part_shape


@lowers(blank_tape)
def _blank_tape(frame: Frame, node: Node) -> Array:
    return Tape(frame.builder, node.type.row())


@lowers(make_room)
def _make_room(
    frame: Frame, node: Node, count: Array, places: Tape, values: Tape, total: Array
) -> Array:
    for tape in (places, values):
        frame.builder.reserve(tape.buffer, total.at(()))
    return count


@lowers(remember)
def _remember(
    frame: Frame, node: Node, x: Array, places: Tape, values: Tape, count: Array, *indices: Array
) -> Array:
    window = node.params["window"]
    positions = positions_of(x, shape := part_shape(window, indices), window, indices)
    old = x.reshaped((x.size,)).viewed(shape, lambda place: [positions.at(place)])
    entries = (Stored(frame.builder, shape, tape.buffer, count.at(())) for tape in (places, values))
    if positions.size:
        store(frame.builder, list(zip(entries, [positions, old])))
    return x


@lowers(rewind)
def _rewind(
    frame: Frame, node: Node, x: Array, places: Tape, values: Tape, count: Array, mark: Array
) -> Array:
    builder, first, last = frame.builder, mark.at(()), count.at(())
    target, _ = frame.take(x, [])
    with builder.loop(builder.affine([(last, 1), (first, -1)]), reverse=True) as loop:
        entry = builder.affine([(first, 1), (loop.index, 1)])
        place, value = (tape.row(entry).at(()) for tape in (places, values))
        target.reshaped((x.size,)).set([place], value)
    return target

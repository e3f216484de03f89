"""How a loop's large carries take their next values: in place, or by a swap instead of a copy."""

from collections.abc import Sequence

from tangens.compiler.kernel.ir import Buffer
from tangens.compiler.lowering.arrays import Array, Stored, allocate
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.copies import assign
from tangens.compiler.schedule.placement import is_worth_swapping
from tangens.core.types import Type

Pairs = Sequence[tuple[Stored, Array]]


def advance_in_memory(builder: Builder, carries: Pairs, rows: Pairs) -> None:
    """End a step: write its rows, and leave each carry's next value in that carry's home.

    A value that lies in another home, or in the step's own memory, moves there by a swap. So does
    one that cannot be written over its old self, as a stencil's cannot, once it is stored aside.
    """
    movable = {home.buffer for home, _ in carries if _can_move(home)}
    moves: dict[Buffer, Buffer] = {}
    for home, value in carries:
        if home.buffer in movable and isinstance(value, Stored) and _can_move(value):
            is_free = value.buffer in movable or value.buffer.block is builder.block
            if is_free and value.buffer not in moves.values():
                moves[home.buffer] = value.buffer
    writes = list(rows)
    for home, value in carries:
        if home.buffer in moves:
            continue
        is_needed = home.buffer in moves.values() or any(
            home.buffer in x.reads_elsewhere for _, x in (*carries, *rows)
        )
        target = home
        if home.buffer in movable and is_needed:
            target = allocate(builder, Type(home.shape, home.dtype))
            moves[home.buffer] = target.buffer
        writes.append((target, value))
    assign(builder, writes)
    while moves:
        home_buffer, source = moves.popitem()
        if source is not home_buffer:
            builder.swap(home_buffer, source)
            moves = {to: source if x is home_buffer else x for to, x in moves.items()}


def _can_move(array: Stored) -> bool:
    """Whether it is all of a buffer that is this thread's own, and shared by its lanes if any."""
    block, buffer = array.builder.block, array.buffer
    is_own = buffer.block.in_threads == block.in_threads and not block.in_lanes
    is_whole = buffer.size == array.size and array.is_dense and not buffer.is_tape
    return is_own and is_whole and is_worth_swapping(array.builder.site, array)

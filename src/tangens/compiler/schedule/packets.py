"""How many steps of each loop over lanes run at once.

This is the one choice that depends on the processor. It is made last, from the finished kernel.
"""

from tangens.compiler.kernel.ir import (
    ACCUMULATORS,
    WIDEST_PACKET,
    Block,
    Branch,
    Loop,
    Mode,
    Scalar,
    buffers_of,
)
from tangens.compiler.schedule.cost import block_work, loop_shares, most_steps
from tangens.compiler.schedule.plans import Packets
from tangens.core.machine import Machine


def packets(body: Block, machine: Machine) -> dict[Loop, Packets]:
    shares = loop_shares(body, machine).items()
    return {loop: _packets(loop, machine, x) for loop, x in shares if loop.mode is Mode.LANES}


def _packets(loop: Loop, machine: Machine, share: float) -> Packets:
    # Loops of one packet count as hot too. They clear and combine running totals, which stay in
    # registers only if every loop that touches them has the same width.
    is_hot = share >= machine.hot_share or most_steps(loop) <= ACCUMULATORS
    has_tail = is_hot and block_work(loop.body) <= machine.largest_body_with_tail
    return Packets(machine.forced_width or _width(loop, machine, is_hot), has_tail)


def _width(loop: Loop, machine: Machine, is_hot: bool) -> int:
    """Two registers' worth hides the latency of one behind the other, if there are any to spare.

    A short body takes all the accumulators at once, so that they stay in registers too.
    """
    scalars = [statement for statement in loop.body.walk() if isinstance(statement, Scalar)]
    widest = max((x.dtype.itemsize for x in scalars if x.dtype.kind == "f"), default=8)
    width = machine.vector_bytes // widest
    if is_hot and len(scalars) <= machine.short_body and width >= machine.fewest_lanes:
        width = max(2 * width, ACCUMULATORS)
    elif is_hot and _usual_scalars(loop.body) <= machine.moderate_body:
        width *= 2
    has_totals = any(buffer.holds_lanes for x in scalars for buffer in buffers_of(x))
    return min(
        width,
        ACCUMULATORS if has_totals else WIDEST_PACKET,
        max(1 << (loop.count.high - 1).bit_length(), 2),
    )


def _usual_scalars(block: Block) -> int:
    inner = (side for statement in block.statements for side in statement.blocks)
    own = sum(isinstance(statement, Scalar) for statement in block.statements)
    return own + sum(_usual_scalars(side) for side in inner if not _is_rare(side))


def _is_rare(block: Block) -> bool:
    """A branch's side that holds an open-ended loop is taken for a fallback, which seldom runs."""
    return isinstance(block.owner, Branch) and any(
        isinstance(statement, Loop) and statement.proceed is not None for statement in block.walk()
    )

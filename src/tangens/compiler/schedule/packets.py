"""How many steps of each loop over lanes run at once.

This is the one choice that depends on the processor. It is made last, from the finished kernel.
"""

from tangens.compiler.kernel.ir import (
    ACCUMULATORS,
    WIDEST_PACKET,
    Block,
    Loop,
    Mode,
    Scalar,
    buffers_of,
)
from tangens.compiler.schedule.cost import block_work, most_steps
from tangens.compiler.schedule.plans import Packets
from tangens.core.machine import Machine


def packets(body: Block, machine: Machine) -> dict[Loop, Packets]:
    """A loop is hot if it does a fair share of the work, or if one packet does it whole.

    The second kind clear and combine totals, which stay in registers only if all agree in width.
    """
    work: dict[Loop, float] = {}

    def measure(block: Block, runs: float) -> float:
        total = runs * len(block.statements)
        for statement in block.statements:
            if isinstance(statement, Loop):
                steps = most_steps(statement, machine.assumed_steps)
                total += work.setdefault(statement, measure(statement.body, runs * steps))
            else:
                total += sum(measure(side, runs) for side in statement.blocks)
        return total

    least = machine.hot_share * measure(body, 1)
    return {
        loop: _packets(loop, machine, share >= least or most_steps(loop) <= ACCUMULATORS)
        for loop, share in work.items()
        if loop.mode is Mode.LANES
    }


def _packets(loop: Loop, machine: Machine, is_hot: bool) -> Packets:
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
    elif is_hot and len(scalars) <= machine.moderate_body:
        width *= 2
    has_totals = any(buffer.holds_lanes for x in scalars for buffer in buffers_of(x))
    return min(
        width,
        ACCUMULATORS if has_totals else WIDEST_PACKET,
        max(1 << (loop.count.high - 1).bit_length(), 2),
    )

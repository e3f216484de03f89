"""How many steps of each loop over lanes run at once.

This is the one choice that depends on the processor. It is made last, from the finished kernel.
"""

from tangens.compiler.kernel.ir import (
    ACCUMULATORS,
    WIDEST_PACKET,
    Block,
    Branch,
    Effect,
    Loop,
    Mode,
    Scalar,
    Store,
    Tail,
    buffers_of,
    divides_by_packets,
    lanes_for,
)
from tangens.compiler.schedule.cost import loop_shares, most_steps
from tangens.compiler.schedule.plans import Packets
from tangens.core.machine import Machine


def packets(body: Block, machine: Machine) -> dict[Loop, Packets]:
    shares = loop_shares(body, machine).items()
    return {loop: _packets(loop, machine, x) for loop, x in shares if loop.mode is Mode.LANES}


def _packets(loop: Loop, machine: Machine, share: float) -> Packets:
    # Loops of one packet count as hot too. They clear and combine running totals, which stay in
    # registers only if every loop that touches them has the same width.
    is_hot = share >= machine.hot_share or most_steps(loop) <= ACCUMULATORS
    width = min(machine.forced_width or _width(loop, machine, is_hot), lanes_for(loop.count.high))
    tail, steps, half = _tail(loop, width, machine, is_hot), loop.count.high, width // 2
    is_few = loop.count.low == steps and width < steps <= WIDEST_PACKET and not machine.forced_width
    if tail is Tail.MASKED and is_few and steps % width == half >= machine.fewest_lanes:
        return Packets(half, tail)  # These are all full, and so need no mask.
    return Packets(width, tail)


def _tail(loop: Loop, width: int, machine: Machine, is_hot: bool) -> Tail:
    """Repeating steps takes the least code, but is a waste in a loop of few packets."""
    is_worth_code = is_hot and sum(1 for _ in loop.body.walk()) <= machine.largest_body_with_tail
    fewest = machine.fewest_packets_to_overlap if is_worth_code else 1
    if loop.count.low >= fewest * width and _may_repeat_steps(loop, width):
        return Tail.OVERLAPPING
    return Tail.SEPARATE if is_worth_code else Tail.MASKED


def _may_repeat_steps(loop: Loop, width: int) -> bool:
    """Whether a packet may start at any step, and take steps again that have been taken."""
    read, written = set(), set()
    for statement in loop.body.walk():
        shared = [x for x in buffers_of(statement) if not x.block.in_lanes]
        if isinstance(statement, Store):
            written.update(shared)
        elif isinstance(statement, Effect) and shared:
            return False
        elif isinstance(statement, Scalar):
            read.update(shared)
            if divides_by_packets(statement, width):
                return False
    return not loop.reverse and read.isdisjoint(written)


def _width(loop: Loop, machine: Machine, is_hot: bool) -> int:
    """Two registers' worth hides the latency of one behind the other, if there are any to spare.

    A short body takes all the accumulators at once, so that they stay in registers too.
    """
    scalars = [statement for statement in loop.body.walk() if isinstance(statement, Scalar)]
    widest = max((x.dtype.itemsize for x in scalars if x.dtype.kind == "f"), default=8)
    width = machine.vector_bytes // widest
    carries = max((len(x.carries) for x in loop.body.walk() if isinstance(x, Loop)), default=0)
    is_short = len(scalars) <= machine.short_body and carries <= machine.most_wide_carries
    if is_hot and is_short and width >= machine.fewest_lanes:
        is_one_packet = loop.count.low == loop.count.high <= WIDEST_PACKET and carries <= 1
        width = WIDEST_PACKET if is_one_packet else max(2 * width, ACCUMULATORS)
    elif is_hot and _usual_scalars(loop.body) <= machine.moderate_body:
        width *= 2
    has_totals = any(buffer.holds_lanes for x in scalars for buffer in buffers_of(x))
    return min(width, ACCUMULATORS if has_totals else WIDEST_PACKET)


def _usual_scalars(block: Block) -> int:
    inner = (side for statement in block.statements for side in statement.blocks)
    own = sum(isinstance(statement, Scalar) for statement in block.statements)
    return own + sum(_usual_scalars(side) for side in inner if not _is_rare(side))


def _is_rare(block: Block) -> bool:
    """A branch's side that holds an open-ended loop is taken for a fallback, which seldom runs."""
    return isinstance(block.owner, Branch) and any(
        isinstance(statement, Loop) and statement.proceed is not None for statement in block.walk()
    )

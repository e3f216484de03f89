"""What the emitter needs to know first: which values vary by lane, widths, and work."""

import math

from tangens.compiler.kernel.ir import (
    ACCUMULATORS,
    ASSUMED_STEPS,
    WIDEST_PACKET,
    Block,
    Branch,
    ForeignCall,
    Loop,
    Scalar,
    Statement,
    buffers_of,
)
from tangens.compiler.native.target import Target

_FAIR_SHARE = 0.005
_SHORT_BODY = 40
_MODERATE_BODY = 400


def varying_values(lanes: Loop) -> set[Scalar]:
    """The values that can differ between the lanes of this loop. The rest stay scalars."""
    varying, size = {lanes.index}, 0
    statements = list(lanes.body.walk())
    while len(varying) > size:
        size = len(varying)
        for statement in statements:
            diverges = not varying.isdisjoint(statement.args)
            if isinstance(statement, Scalar):
                if diverges or (statement.op == "load" and statement.detail.block.in_lanes):
                    varying.add(statement)
            elif isinstance(statement, Loop | Branch):
                joined = statement.carries if isinstance(statement, Loop) else statement.merges
                varying.update(x for x in joined if diverges or not varying.isdisjoint(x.args))
    return varying


def hot_loops(body: Block) -> set[Loop]:
    """Those worth wide packets: they do a fair share of the work, or one packet does them whole.

    The second kind clear and combine totals, which stay in registers only if all agree in width.
    """
    shares: dict[Loop, float] = {}

    def visit(block: Block, runs: float) -> float:
        total = runs * len(block.statements)
        for statement in block.statements:
            if isinstance(statement, Loop):
                count = steps(statement) if steps(statement) < math.inf else ASSUMED_STEPS
                total += shares.setdefault(statement, visit(statement.body, runs * count))
            else:
                total += sum(visit(side, runs) for side in statement.blocks)
        return total

    least = _FAIR_SHARE * visit(body, 1)
    return {loop for loop, share in shares.items() if share >= least or steps(loop) <= ACCUMULATORS}


def packet_width(lanes: Loop, target: Target, is_hot: bool) -> int:
    """How many steps run at once.

    Two registers' worth hides the latency of one behind the other, where there are registers to
    spare. A short body takes all the accumulators at once, so that they stay in registers too.
    """
    if target.forced_width:
        return target.forced_width
    scalars = [statement for statement in lanes.body.walk() if isinstance(statement, Scalar)]
    widest = max((x.dtype.itemsize for x in scalars if x.dtype.kind == "f"), default=8)
    width = target.vector_bytes // widest
    if is_hot and len(scalars) <= _SHORT_BODY and width >= 4:
        width = max(2 * width, ACCUMULATORS)
    elif is_hot and len(scalars) <= _MODERATE_BODY:
        width *= 2
    has_totals = any(buffer.holds_lanes for x in scalars for buffer in buffers_of(x))
    return min(
        width,
        ACCUMULATORS if has_totals else WIDEST_PACKET,
        max(1 << (lanes.count.high - 1).bit_length(), 2),
    )


def work(block: Block) -> float:
    """At most how many statements one run of a block executes. It may be infinite."""
    return sum(map(work_of, block.statements))


def work_of(statement: Statement) -> float:
    if isinstance(statement, Loop):
        return 1 + (steps(statement) and steps(statement) * (1 + work(statement.body)))
    if isinstance(statement, Branch):
        return 1 + sum(map(work, statement.blocks))
    if isinstance(statement, ForeignCall):
        return 1 + math.pow(sum(buffer.size for buffer in statement.buffers), 1.5)
    return 1


def known_factor(count: Scalar) -> int:
    """A number that divides this integer, whatever its value."""
    if count.op == "select":
        return math.gcd(*map(known_factor, count.args[1:]))
    if count.op == "affine":
        return math.gcd(*count.detail[0], count.detail[1])
    return count.low if count.op == "constant" else 1


def steps(loop: Loop) -> float:
    return math.inf if loop.count.high >= 2**62 else max(loop.count.high, 0)

"""What the emitter needs to know of a loop over lanes before it writes it."""

import math

from tangens.compiler.kernel.ir import Branch, Loop, Scalar


def varying_values(lanes: Loop) -> set[Scalar]:
    """The values that can differ between the lanes of this loop. The rest stay scalars."""
    varying, size = {lanes.index}, 0
    statements = list(lanes.body.walk())
    while len(varying) > size:
        size = len(varying)
        for statement in statements:
            diverges = not varying.isdisjoint(statement.args)
            if isinstance(statement, Scalar):
                if diverges or (statement.op == "load" and statement.buffer.block.in_lanes):
                    varying.add(statement)
            elif isinstance(statement, Loop | Branch):
                joined = statement.carries if isinstance(statement, Loop) else statement.merges
                varying.update(x for x in joined if diverges or not varying.isdisjoint(x.args))
    return varying


def known_factor(count: Scalar) -> int:
    """A number that divides this integer, whatever its value."""
    if count.op == "select":
        return math.gcd(*map(known_factor, count.args[1:]))
    if count.op == "affine":
        terms, factors, offset = count.as_affine()
        return math.gcd(*(known_factor(x) * n for x, n in zip(terms, factors)), offset)
    return count.low if count.op == "constant" else 1

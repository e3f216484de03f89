"""What the emitter needs to know of a loop over lanes before it writes it."""

import math

from tangens.compiler.kernel.ir import Branch, Loop, Scalar

LOGIC = "and", "or", "xor"
_COMPARISONS = "equal", "not_equal", "less", "less_equal"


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


def wide_flags(lanes: Loop, varying: set[Scalar]) -> dict[Scalar, int]:
    """The flags that follow from comparisons of numbers of one size, with that size in bytes.

    A processor without masks gives such a comparison as integers of that size.
    """
    sizes: dict[Scalar, int] = {}
    for flag in lanes.body.walk():
        if not (isinstance(flag, Scalar) and flag in varying and flag.dtype.kind == "b"):
            continue
        if flag.op in _COMPARISONS and flag.args[0].dtype.itemsize > 1:
            sizes[flag] = flag.args[0].dtype.itemsize
        elif flag.op in LOGIC:
            first, *rest = {sizes.get(x, 0) for x in flag.args if x in varying}
            if first and not rest:
                sizes[flag] = first
    return sizes


def known_factor(count: Scalar) -> int:
    """A number that divides this integer, whatever its value."""
    if count.op == "select":
        return math.gcd(*map(known_factor, count.args[1:]))
    if count.op == "affine":
        terms, factors, offset = count.as_affine()
        return math.gcd(*(known_factor(x) * n for x, n in zip(terms, factors)), offset)
    return count.low if count.op == "constant" else 1

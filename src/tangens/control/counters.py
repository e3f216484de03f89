"""Bounds for a loop's index and counters, which spare their arithmetic the checks for overflow."""

from tangens.core.graph import LITERAL, Node, value_of
from tangens.core.staging import Staged
from tangens.core.tracer import ANY_INTEGER, Bounds
from tangens.core.types import Value
from tangens.primitives.arithmetic import add, subtract

MOST_STEPS = 2**58
"""No loop gets further than this, which would take years."""
_MOST_DRIFT = 2**61


def index_bounds(start: Bounds, stop: Bounds) -> Bounds:
    """Of the index in `range(start, stop)`."""
    return start[0], max(start[0], min(stop[1] - 1, start[1] + MOST_STEPS))


def counter_bounds(initial: Bounds) -> Bounds:
    """The bounds to assume for a carry while the body is traced. `stays_within` then checks."""
    low, high = initial[0] - _MOST_DRIFT, initial[1] + _MOST_DRIFT
    return (low, high) if ANY_INTEGER[0] <= low and high <= ANY_INTEGER[1] else ANY_INTEGER


def stays_within(assumed: Bounds, found: Bounds, before: Value, after: Value, steps: int) -> bool:
    """Whether a carry keeps its assumed bounds for this many steps.

    It does if its next value is `found` within them, or if each step adds a small constant.
    """
    if assumed[0] <= found[0] and found[1] <= assumed[1]:
        return True
    if not (isinstance(before, Staged) and isinstance(after, Staged)):
        return False
    node, stride = after.node, 0
    while node.primitive in (add, subtract) and (term := _constant_term(node)) is not None:
        stride += abs(int(value_of(node.inputs[term], ())))
        node = node.inputs[1 - term]
    return node is before.node and stride * steps <= _MOST_DRIFT


def _constant_term(node: Node) -> int | None:
    places = (1, 0) if node.primitive is add else (1,)
    return next((at for at in places if node.inputs[at].primitive is LITERAL), None)

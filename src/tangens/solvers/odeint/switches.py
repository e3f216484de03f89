"""Derivatives across the jumps of a slope that no breakpoint marks, such as `where(y < 1, a, b)`.

Error control crosses a jump in one tiny step, but a derivative must know that the jump moves. So
steps of no length come first, whose derivatives carry the solution to where the jump has gone.
The crossing then keeps its own length. Where the slope has no jump, all this changes nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.core.graph import Graph
from tangens.core.tracer import operand
from tangens.core.types import Function, Value
from tangens.primitives.arithmetic import sign
from tangens.primitives.logic import less, less_equal, stop_gradient
from tangens.transforms.derivatives import jvp

SHIFTS = 3
"""How many steps of no length precede a crossing. Each makes one more order of derivative right."""


def gaps_of(slope: Graph, active: Sequence[bool]) -> Function | None:
    """A function like the slope, of the differences on whose signs it depends, if any can move."""
    y, t, *parameters = slope.parameters
    varied = slope.downstream(x for x, flag in zip(parameters, active) if flag)
    moving = slope.downstream([y]) | (slope.downstream([t]) & varied)
    tests = [
        node
        for node in slope.nodes
        if node.primitive in (less, less_equal, sign)
        and node in moving
        and node.inputs[0].type.dtype.kind == "f"
        and node.type.size
    ]
    compared = Graph(slope.parameters, slope.nodes, [x for node in tests for x in node.inputs])

    def gaps(*args: Value) -> list[Value]:
        sides = iter(compared(*args))
        found = [next(sides) - (0 if node.primitive is sign else next(sides)) for node in tests]
        return [tnp.concatenate([tnp.ravel(x) for x in found], dtype=float)]

    return gaps if tests else None


class Crossing(NamedTuple):
    """Which gap a step closes, and the time that it takes to change by 1, or 0 if there is none."""

    gap: Value
    pace: Value

    @classmethod
    def of(
        cls,
        gaps: Function,
        slope: Function,
        before: tuple[Value, Value],
        after: tuple[Value, Value],
        h: Value,
    ) -> "Crossing":
        """For the step of length `h` between two pairs `(y, t)`."""
        first, rates = jvp(gaps, before, (slope(*before), 1.0))
        # A gap that is far from closing at this rate has jumped itself, or only grazes 0.
        is_near = abs(first) < 10 * abs(rates) * h
        closes = (tnp.sign(first) != tnp.sign(gaps(*after))) & is_near & tnp.isfinite(rates)
        gap = tnp.argmax(closes)
        return cls(gap, tnp.where(closes[gap], 1 / rates[gap], 0.0))

    def delay(self, gaps: Value) -> Value:
        """Zero, with the derivative of the time that is left until the gap is as it was."""
        change = gaps[self.gap] - stop_gradient(gaps[self.gap])
        return operand(tnp.where(self.pace != 0, -self.pace * change, np.float64(0)))

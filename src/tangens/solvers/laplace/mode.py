"""Newton's method for the mode of a log density. It is never differentiated.

Latent variables fall into *groups*, the connected components of the Hessian. The cost, which is
the negative log density, is a sum of one term for each group. So each group gets a damping, a step
length and a test of convergence of its own, and one hard group does not slow a thousand others.

The user's function returns only the whole sum. A group's step is therefore judged by the slope and
the curvature at its two ends, and the sum then checks all the steps together. A log density has no
units, so neither have the tolerances.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.control.scan import while_loop
from tangens.core.graph import Graph
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.solvers.rounding import unequal_shares
from tangens.sparse.blocks import components
from tangens.sparse.definite import Definite
from tangens.sparse.entries import gather, scatter
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.pattern import Pattern
from tangens.sparsity.compression import jacobian_on

FOUND, NOT_FINITE, NOT_CONCAVE, KINKED, UNFINISHED = range(5)

# Bounds on Newton's decrement, which is the square of the distance to the mode in standard errors.
_CONVERGED = 1e-14
"""The step that follows this leaves only rounding error."""
_NEAR = 1e-6
"""Within this a step needs no test, and a decrement that stops falling is put down to noise."""
_LEAST_KINK = 4 * _NEAR**0.5
"""A slope, in standard errors, that cannot be put down to that noise."""
_LEAST_DAMPING, _MOST_DAMPING = 1e-5, 1e20
_GROWTH = 4
"""The factor by which a damping or the length of a step may change at a time."""


@dataclass(frozen=True)
class Cost:
    """The negative log density as a function of a vector, and its derivatives."""

    graph: Graph
    gradient_graph: Graph
    pattern: Pattern
    """The Hessian's."""
    parameters: Sequence[Value]

    def __call__(self, x: Value) -> Value:
        return self.graph.silent(operand(x), *self.parameters)[0]

    def gradient(self, x: Value) -> Value:
        return self.gradient_graph(operand(x), *self.parameters)[0]

    def hessian(self, x: Value) -> SparseMatrix:
        matrix: SparseMatrix = jacobian_on(self.pattern, self.gradient, x)
        return matrix


class Groups:
    """Moves between vectors with a number for each latent variable and for each group."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self.labels = pattern, components(pattern)
        self.count = int(self.labels.max()) + 1

    def sums(self, x: Value) -> Value:
        if self.count == 1:
            return tnp.sum(x, keepdims=True)
        if (
            np.array_equal(self.labels, np.arange(len(x)) * self.count // len(x))
            and not len(x) % self.count
        ):
            return tnp.sum(tnp.reshape(x, (self.count, -1)), axis=1)
        return scatter(operand(x), self.labels, self.count)

    def spread(self, x: Value) -> Value:
        return x[0] if self.count == 1 else gather(operand(x), self.labels)

    def curvatures(self, hessian: SparseMatrix, step: Value) -> Value:
        return self.sums(step * (hessian @ step))


class Iterate(NamedTuple):
    x: Value
    cost: Value
    gradient: Value
    hessian: SparseMatrix
    step: Value
    """The one to try next."""
    damping: Value
    """This, and the next two, are for each group."""
    decrement: Value
    is_found: Value
    steps: Value


class Search(NamedTuple):
    x: Value
    outcome: Value
    last_step: Value
    curvatures: Value
    """Each group's, along its last step and at the start of it."""


def find_mode(cost: Cost, start: Value, max_steps: Value) -> Search:
    groups = Groups(cost.pattern)

    def improve(now: Iterate) -> Iterate:
        after, is_taken = _try_step(cost, groups, now)
        step, damping = _newton_step(groups, after)
        decrement = -groups.sums(after.gradient * step)
        has_stalled = (decrement < _NEAR) & (decrement >= now.decrement)
        is_found = (damping == 0) & (now.is_found | has_stalled | (decrement < _CONVERGED))
        # The step is shortened if the last one failed, and may grow only so fast if it did not.
        scales = abs(after.hessian.diagonal())
        growth = tnp.sqrt(groups.sums(scales * step**2) / groups.sums(scales * now.step**2))
        allowed = tnp.where(is_taken, _GROWTH, tnp.minimum(growth, 1) / _GROWTH)
        is_limited = (now.steps > 0) & (growth > allowed) & ~(is_taken & (decrement < _NEAR))
        step = step * groups.spread(tnp.where(is_limited, allowed / growth, 1))
        decrement = tnp.where(damping == 0, decrement, np.inf)
        return Iterate(*after[:4], step, damping, decrement, is_found, now.steps + 1)

    def is_finite(now: Iterate) -> Value:
        return tnp.isfinite(now.cost) & tnp.all(tnp.isfinite(now.step))

    def goes_on(now: Iterate) -> Value:
        return (now.steps == 0) | (
            is_finite(now) & ~tnp.all(now.is_found) & (now.steps < max_steps)
        )

    # The first step has no length. It is there so that the loop evaluates the start.
    zeros, none = tnp.zeros_like(start), tnp.zeros(groups.count)
    blank = SparseMatrix(cost.pattern, tnp.zeros(cost.pattern.nnz))
    first = Iterate(start, np.inf, zeros, blank, zeros, none, none + np.inf, none != 0, np.int64(0))
    last = while_loop(goes_on, improve, first)
    failure = tnp.where(tnp.any(last.damping > 0), NOT_CONCAVE, UNFINISHED)
    outcome = tnp.where(
        is_finite(last), tnp.where(tnp.all(last.is_found), FOUND, failure), NOT_FINITE
    )
    x = tnp.where(outcome == FOUND, last.x + last.step, last.x)
    outcome = tnp.where((outcome == FOUND) & _is_kinked(cost, x, last), KINKED, outcome)
    return Search(x, outcome, last.step, groups.curvatures(last.hessian, last.step))


def _is_kinked(cost: Cost, x: Value, last: Iterate) -> Value:
    """Whether the gradient just to either side is not what the Hessian foretells.

    On a kink the gradient itself may be zero, as that of `abs` is at 0.
    """
    weights = tnp.sqrt(last.hessian.diagonal())
    step = (1e-6 / weights + 1e-15 * abs(x)) * unequal_shares(len(x))

    def side(state: tuple[Value, Value]) -> tuple[Value, Value]:
        sign, is_kinked = state
        there = x + sign * step
        error = abs(cost.gradient(there) - last.hessian @ (there - x))
        return sign + 2, is_kinked | tnp.any(error > _LEAST_KINK * weights)

    return while_loop(lambda state: state[0] < 2, side, (np.float64(-1), np.False_))[1]


def _try_step(cost: Cost, groups: Groups, now: Iterate) -> tuple[Iterate, Value]:
    """The iterate after each group has taken its step or stayed, and which have taken it."""
    step, is_first = now.step, now.steps == 0
    gradient, hessian = cost.gradient(now.x + step), cost.hessian(now.x + step)
    before, after = groups.sums(now.gradient * step), groups.sums(gradient * step)
    curvature = (groups.curvatures(now.hessian, step) + groups.curvatures(hessian, step)) / 2
    # By the trapezoidal rule the cost has fallen. That rule is trusted only if it also gets the
    # change of the slope about right, which it does not after a leap over the mode.
    is_smooth = 3 * abs(after - before - curvature) < tnp.maximum(abs(before), abs(after))
    is_better = is_smooth & (before + after < 0)
    is_near = (now.decrement < _NEAR) & (abs(after) < _NEAR)
    is_taken = is_first | ((is_better | is_near) & tnp.isfinite(after + curvature))
    total = cost(tnp.where(groups.spread(is_taken), now.x + step, now.x))
    is_sound = is_first | (total <= now.cost + 1e-3 + 1e-12 * abs(now.cost))
    is_taken &= is_sound
    moves = tnp.broadcast_to(groups.spread(is_taken), step.shape)
    entries = tnp.where(
        gather(operand(moves), cost.pattern.rows), hessian.values, now.hessian.values
    )
    moved = now._replace(
        x=tnp.where(moves, now.x + step, now.x),
        cost=tnp.where(is_sound, total, now.cost),
        gradient=tnp.where(moves, gradient, now.gradient),
        hessian=hessian.with_values(entries),
    )
    return moved, is_taken


def _newton_step(groups: Groups, now: Iterate) -> tuple[Value, Value]:
    """The step, and the share by which each group's diagonal had to grow to make it definite."""
    diagonal, gradient = abs(now.hessian.diagonal()), now.gradient
    scales = tnp.where(diagonal > 0, diagonal, tnp.where(gradient != 0, gradient**2, 1))
    first = tnp.where(now.damping > 0, now.damping / _GROWTH**2, _LEAST_DAMPING)

    def attempt(state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        _, damping, _ = state
        step = -Definite(now.hessian.shifted(groups.spread(damping) * scales)).solve(gradient)
        has_failed = ~tnp.isfinite(groups.sums(step)) & (damping < _MOST_DAMPING)
        more = tnp.where(damping > 0, damping * _GROWTH, first)
        return step, tnp.where(has_failed, more, damping), tnp.any(has_failed)

    start = tnp.zeros_like(gradient), tnp.zeros(groups.count), np.True_
    step, damping, _ = while_loop(lambda state: state[2], attempt, start)
    return step, damping

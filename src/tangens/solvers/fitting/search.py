"""The search that both fitters share. A quick method comes near a minimum, and this checks it.

The usual tests for convergence have units, and mix the unknowns in one norm. Here each unknown's
slope is divided by its curvature, which tells how far it is from its own minimum, in its own
units. Each round checks that, probes the loss where the curvatures cannot be trusted, and then
starts the quick method again in new units. The search ends once all unknowns are near.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np

import tangens.numpy as tnp
from tangens.core.types import Function, Value
from tangens.solvers.fitting.flow import NO, YES, ZERO, branch, choose, repeat
from tangens.solvers.fitting.lines import MOST_TRIALS, line_search
from tangens.solvers.fitting.walk import (
    FOUND,
    GOING,
    NO_EVALUATIONS,
    NO_ITERATIONS,
    STUCK,
    Point,
    Walk,
    Walker,
)

_MOST_AXES = 16
_PATIENCE, _MISS = 12, 4
"""How many rounds may gain nothing, and how many a round counts for if Newton's step misses."""
_TO_ZERO, _NEWTON, _AXES = 0, 1, 3
"""The places of these in the list of probes."""


class Check(NamedTuple):
    """What a quadratic model of the loss says of a point. Each is a vector over the unknowns."""

    curvatures: Value
    """The Hessian's diagonal. It is NaN at a kink, and infinite where it was not measured."""
    falling: Value
    """Which are not yet near their minima."""
    moving: Value
    """Which the quick method should move."""
    step: Value
    """Newton's."""
    downward: Value
    """A short step along which the loss curves down, or zeros."""


class Ending(NamedTuple):
    x: Value
    cost: Value
    status: Value
    held: Value
    culprit: Value
    """The first unknown along which the loss still falls."""
    evaluations: Value
    is_level: Value = YES
    """False if a method that needs no gradient ended where that does not vanish."""


class Cost(Hashable, Protocol):
    """What a fitter minimizes, given the user's function."""

    @property
    def is_fixed(self) -> bool:
        """Whether a search that was compiled for it can be used again."""

    def search(self, *args: Any) -> "Search":
        """It takes a `Walker`'s arguments."""

    def gradient(self, function: Function, x: Value) -> Value: ...


class _Round(NamedTuple):
    walk: Walk
    falling: Value
    count: Value
    idle: Value


class _Probes(NamedTuple):
    walk: Walk
    pending: Value
    sign: Value
    follows_model: Value
    """Whether the slope flattened along Newton's step, as the model foretold."""
    has_left: Value
    """Whether any other probe found lower ground."""
    met_nan: Value


class Search(Walker):
    most_rounds = 30
    needs_second_run = False
    """Whether the check is too weak to stand until the quick method has gained nothing more."""

    @abstractmethod
    def check(self, walk: Walk, count: Value) -> tuple[Walk, Check]:
        """Measure the curvatures and `judge` them. Round 0 only needs them roughly."""

    @abstractmethod
    def descend(self, walk: Walk, check: Check, count: Value) -> Walk:
        """Run the quick method until it gains little."""

    @abstractmethod
    def is_near(self, walk: Walk, distances: Value) -> Value:
        """Which unknowns are near enough, at these distances from their minima."""

    @abstractmethod
    def loss_unit(self, point: Point) -> Value:
        """A change in the loss that surely matters."""

    def loss_units(self, point: Point) -> Value:
        """The same for each unknown."""
        return self.loss_unit(point)

    def renewed(self, point: Point) -> Point:
        """The same point, as a round begins."""
        return point

    def verdict(self, walk: Walk) -> Value:
        """The status of a search that has ended."""
        return walk.status

    def solve(self, walk: Walk | None = None) -> Ending:
        """From the start, or from where another method has left a walk."""
        return self.ending(*self.refined(walk))

    def refined(self, walk: Walk | None) -> tuple[Walk, Value]:
        """The walk after all the rounds, and the unknowns that still fail the check."""
        first = _Round(walk or self.begin(), ~self.held(self.first), np.int64(bool(walk)), ZERO)
        return repeat(lambda now: self.goes_on(now.walk), self._round, first)[:2]

    def ending(self, walk: Walk, falling: Value) -> Ending:
        point, status = walk.point, self.verdict(walk)
        limit = np.where(walk.evaluations < self.limits.evaluations, NO_ITERATIONS, NO_EVALUATIONS)
        has_overflowed = np.maximum(np.max(abs(point.x)), abs(point.value)) > 1e300
        status = np.where(status == GOING, limit, status)
        status = np.where((status == FOUND) & has_overflowed, STUCK, status)
        held, culprit = self.held(point), np.argmax(falling)
        return Ending(point.x, point.cost, status[()], held, culprit, walk.evaluations)

    def _round(self, now: _Round) -> _Round:
        start, is_checked = self.renewed(now.walk.point), now.count > 0
        walk, check = self.check(now.walk._replace(point=start), now.count)
        is_falling = check.falling.any()
        probes = self.probe(walk, check, is_checked)
        walk = branch(
            is_falling | ~is_checked | self.needs_second_run,
            lambda: self.descend(probes.walk, check, now.count),
            lambda: probes.walk,
        )
        has_gained = self.has_gained(start, walk)
        idle = choose(has_gained, ZERO, now.idle + choose(probes.follows_model, 1, _MISS))
        passes = ~is_falling & ~has_gained & ~probes.has_left
        has_stalled = (idle >= _PATIENCE) | (walk.point.x == start.x).all()
        is_noise = self._is_noise(start, check, probes.met_nan) & ~has_gained
        falling = check.falling & ~(is_noise & has_stalled)
        is_over = passes | has_stalled | (now.count >= self.most_rounds)
        status = choose(falling.any() | has_gained, STUCK, FOUND)
        status = choose(is_checked & is_over & self.goes_on(walk), status, walk.status)
        return _Round(walk._replace(status=status), falling, now.count + 1, idle * is_checked)

    def has_gained(self, before: Point, walk: Walk) -> Value:
        point = walk.point
        has_moved = (abs(point.x - before.x) > 1e-7 * self.sizes(walk)).any()
        least = np.maximum(self.limits.tolerance, 1e-9) * self.loss_unit(point)
        return has_moved & point.is_below(before) & (before.value - point.value > least)

    def judge(
        self,
        walk: Walk,
        curvatures: Value,
        rounding: Value,
        newton: Callable[[Value], tuple[Value, Value]],
    ) -> Check:
        """The check, from the curvatures and from how much of each slope may be rounding error.

        `newton` gives the step of the unknowns that a mask selects, and a downward direction.
        """
        point, held = walk.point, self.held(walk.point)
        slopes, room = abs(point.gradient), self.bounds.room(point.x, point.gradient)
        distances, weights = _distances(point, curvatures), np.sqrt(abs(curvatures))
        meets_bound = ~held & (room < distances) & (curvatures >= 0)
        is_level = (slopes <= rounding) & ((curvatures >= 0) | (slopes == 0))
        free = ~held & ~meets_bound & (weights > 0) & (weights < np.inf)
        # The rounding error of a far heavier unknown would drown the others' slopes.
        steepest = np.max(np.where(free & ~is_level, slopes / weights, 0))
        is_heavy = free & is_level & (steepest > 0) & (rounding / weights >= 1e3 * steepest)
        step, downward = newton(free & ~is_heavy)
        step = np.where(meets_bound, -2 * np.sign(point.gradient) * room, step)
        is_near = self.is_near(walk, np.maximum(distances, abs(step))) & ~meets_bound
        return Check(curvatures, ~(held | is_level | is_near), ~is_heavy, step, downward)

    def _is_noise(self, point: Point, check: Check, met_nan: Value) -> Value:
        """Which slopes, where the model has failed, are small enough to be the function's noise."""
        room = self.bounds.room(point.x, point.gradient)
        distances = np.minimum(_distances(point, check.curvatures), room)
        sizes = np.maximum(abs(point.x), abs(self.first.x))
        is_short = (distances <= 1e-6 * np.where(sizes > 0, sizes, 1e-6)) & ~met_nan
        is_lost = abs(point.gradient) * np.minimum(abs(point.x), 1) <= point.noise / 10
        is_lost &= abs(point.gradient) * abs(point.x - self.first.x) <= 1e-9 * self.loss_units(
            point
        )
        is_small = abs(point.gradient) * distances <= 1e-6 * self.loss_units(point)
        return is_short | is_lost | is_small

    def probe(self, walk: Walk, check: Check, is_due: Value) -> _Probes:
        """Search along each of these lines in turn, where it is called for.

        1. To 0, for the unknowns on their way there, which no relative measure calls near.
        2. Newton's step. At a minimum, this one more evaluation gains several digits.
        3. At a saddle, the direction of negative curvature.
        4. Single axes: those that still fall if Newton's step missed, as at a kink or in noise,
           or else those that are flat, as on a plateau.
        5. The flat axes together, since a product needs both factors to move.
        """
        x, gradient, is_falling = walk.point.x, walk.point.gradient, check.falling.any()
        is_flat = ~self.held(walk.point) & (gradient == 0) & ~is_falling
        is_flat &= ~(check.curvatures > 0) | (x == self.first.x)
        nudges = np.where(x == 0, 1e-36, 1e-14 * abs(x)) * np.where(gradient > 0, -1, 1)
        axes, together = check.falling | is_flat, is_flat * nudges * (is_flat.sum() > 1)
        ranks, places = np.cumsum(axes), np.arange(_AXES + min(len(x), _MOST_AXES) + 2)
        lines = np.stack(
            [
                np.where(abs(x) < 1e-8 * walk.travelled, -x, 0),
                check.step,
                np.where(is_falling, 0, check.downward),
                together,
                np.where(ranks & 1, together, -together),
            ]
        )
        has_line: Value = (abs(lines) > 0).any(axis=1)
        has_axis = places[:-2][_AXES:] - _AXES < ranks[-1]
        pending = np.concatenate([has_line[:_AXES], has_axis, has_line[_AXES:]]) & is_due

        def follow(now: _Probes) -> _Probes:
            at, before = np.argmax(now.pending), now.walk.point
            is_axis = (at >= _AXES) & (at < len(places) - 2)
            row = np.minimum(at, _AXES) + (at == len(places) - 1)
            axis = np.where(axes & (ranks == at - _AXES + 1), nudges, 0)
            step = now.sign * choose(is_axis, axis, tnp.take(lines, row, axis=0))
            is_single = (at == _TO_ZERO) | ((at == _NEWTON) & ~is_falling)
            line = line_search(self, now.walk, step, 0.25, choose(is_single, 1, MOST_TRIALS))
            after = line.walk.point
            flattens = abs(after.gradient @ step) < 0.9 * abs(before.gradient @ step)
            is_lower = (at != _NEWTON) & after.is_below(before)
            follows = ((at == _NEWTON) & flattens & is_falling) | ((at == _TO_ZERO) & is_lower)
            turns = (at > _NEWTON) & ~line.has_moved & (now.sign > 0)
            return _Probes(
                line.walk,
                now.pending & ((places != at) | turns) & ~follows,
                np.where(turns, -1.0, 1.0),
                now.follows_model | follows,
                now.has_left | is_lower,
                now.met_nan | (line.met_nan & (at != _TO_ZERO)),
            )

        def goes_on(now: _Probes) -> Value:
            return now.pending.any() & self.goes_on(now.walk)

        return repeat(goes_on, follow, _Probes(walk, pending, np.float64(1), NO, NO, NO))


def _distances(point: Point, curvatures: Value) -> Value:
    """How far each unknown is from its minimum, if the others stay where they are."""
    return np.where(curvatures > 0, abs(point.gradient) / curvatures, np.inf)

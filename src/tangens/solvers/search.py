"""The search that both fitters share. SciPy comes near a minimum, and this code checks it.

SciPy's tests for convergence have units, and mix the unknowns in one norm, so its word is never
taken. Wherever it stops, each unknown's slope is divided by its curvature, which tells how far it
is from its own minimum, in its own units. Until all are near, Newton's method goes on from there.
If that is slow, SciPy starts again in new units.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from inspect import isfunction, signature
from typing import Any, NamedTuple

import numpy as np

from tangens.core.errors import explain
from tangens.core.types import Value
from tangens.solvers.objective import Objective, Stopped

EPSILON = float(np.finfo(float).eps)
_MOST_RUNS, _MOST_MISSES, _MOST_TRIALS, _MOST_AXES = 8, 3, 80, 16


class Point(NamedTuple):
    x: Value
    value: Value
    gradient: Value
    residuals: Value = None
    jacobian: Value = None

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())

    def is_below(self, other: "Point") -> bool:
        """Whether the loss is lower by more than the rounding of a long sum."""
        return bool(self.value < other.value - 1e-13 * abs(other.value))


class Quadratic(NamedTuple):
    """A model of the loss around a point."""

    curvatures: Value
    """The Hessian's diagonal. It is NaN at a kink."""
    rounding: Value
    """How much of each slope may be rounding error."""
    newton_step: Callable[[Value], Value]
    """The step in the unknowns that a mask selects, while the others stay where they are."""
    downward_axis: Callable[[], Value | None] = lambda: None
    """A short step along which the loss curves down, if there is one."""


class Units(NamedTuple):
    """SciPy's unknowns are `z`, where `x = origin + scale * (z - start)`.

    SciPy sizes its first step, and its tolerances, by `z`. So it is best started from ones.
    """

    origin: Value = 0
    scale: Value = 1
    start: Value = 0

    def x(self, z: Value) -> Value:
        return self.origin + self.scale * (z - self.start)

    def z(self, x: Value) -> Value:
        return self.start + (x - self.origin) / self.scale


class Search(ABC):
    """Moves `point` down to a minimum."""

    newton_steps = 30
    """How many to take before SciPy has another run."""
    accepts_kinks = False
    """Whether a slope that no search can follow is a minimum."""
    needs_second_run = False
    """Whether the check is too weak to stand until a fresh run of SciPy has gained nothing."""

    def __init__(
        self, objective: Objective, callback: Callable[[Any], Any] | None, maxiter: float = np.inf
    ) -> None:
        if isfunction(callback) and "intermediate_result" in signature(callback).parameters:
            cause = "a fit's callback receives the parameters, and no intermediate_result"
            raise TypeError(explain(cause, "Write it as callback(params)."))
        self.objective, self.callback = objective, callback
        self.iterations, self.maxiter = 0, maxiter
        self._travelled = np.zeros_like(objective.start)
        with np.errstate(all="ignore"):
            self.first = self.point = self.evaluate(objective.start)

    @abstractmethod
    def evaluate(self, x: Value) -> Point: ...

    @abstractmethod
    def run_scipy(self, run: int) -> None:
        """Move `point` by one call of SciPy. `run` counts the earlier calls."""

    @abstractmethod
    def quadratic(self) -> Quadratic:
        """The model around `point`."""

    @abstractmethod
    def is_near(self, distances: Value) -> Value:
        """Which unknowns are near enough, at these distances from their minima."""

    @abstractmethod
    def loss_unit(self) -> float:
        """A change in the loss that surely matters."""

    @property
    def held(self) -> Value:
        """Which unknowns a bound keeps from going further down."""
        return self.objective.held(self.point.x, self.point.gradient)

    @property
    def sizes(self) -> Value:
        """A length for each unknown: the lesser of its value and how far it has travelled.

        An offset inflates the first, and a far start the second.
        """
        x = self.point.x
        return np.minimum(abs(x), np.maximum(self._travelled, abs(x - self.first.x)))

    def solve(self) -> str | None:
        """Gives the reason for failure, or None."""
        falling = self.objective.low < self.objective.high  # Those yet to pass the check.
        if not falling.any():
            return None
        try:
            with np.errstate(all="ignore"):  # Trial steps overflow, here and in SciPy.
                for run in range(_MOST_RUNS):
                    before = self.point
                    self.run_scipy(run)
                    if not falling.any() and not self._has_gained(before):
                        return None  # The last run's answer passed, and this one confirms it.
                    falling = self.refine()
                    is_stalled = run > 0 and not self._has_gained(before)
                    if is_stalled or not (falling.any() or self.needs_second_run):
                        break
        except Stopped as stop:
            return str(stop)
        has_overflowed = np.max(abs(np.append(self.point.x, self.point.value))) > 1e300
        if not has_overflowed and (not falling.any() or (is_stalled and self.accepts_kinks)):
            return None
        return (
            f"it stopped where the loss still falls along {self.objective.name_of(falling)}. "
            "The loss may have no minimum, or a kink, or be NaN just beyond. Bounds may help."
        )

    def move_to(self, point: Point) -> None:
        """End an iteration."""
        if self.iterations >= self.maxiter:
            raise Stopped("it reached the maximum number of iterations")
        self.point, self.iterations = point, self.iterations + 1
        self._travelled = np.maximum(self._travelled, abs(point.x - self.first.x))
        try:
            if self.callback:
                self.callback(self.objective.layout.tree(point.x, rounded=True))
        except StopIteration:
            raise Stopped("the callback raised StopIteration") from None

    def plan(self, model: Quadratic) -> tuple[Value, Value]:
        """Newton's step, projected on the bounds, and the unknowns that are not yet near."""
        x, _, gradient, *_ = self.point
        held, room = self.held, self.objective.room(x, gradient)
        distances = _distances(gradient, model.curvatures)
        meets_bound = ~held & (room < distances) & (model.curvatures >= 0)
        is_level = (abs(gradient) <= model.rounding) & ((model.curvatures >= 0) | (gradient == 0))
        free = ~held & ~meets_bound & (abs(model.curvatures) > 0)
        if (free & ~is_level).any():
            # The rounding error of a far heavier unknown would drown the others' slopes.
            weights = np.sqrt(abs(model.curvatures))
            steepest = np.max((abs(gradient) / weights)[free & ~is_level])
            free &= ~is_level | (model.rounding / weights < 1e3 * steepest)
        step = np.where(meets_bound, -2 * np.sign(gradient) * room, 0)
        if free.any():
            step[free] = model.newton_step(free)
        is_near = self.is_near(np.maximum(distances, abs(step))) & ~meets_bound
        return step, ~(held | is_level | is_near)

    def refine(self) -> Value:
        """Take Newton's steps until the check passes. Gives the unknowns that still fail it.

        A step that misses, as one does at a kink or in noise, gives way to searches along the axes.
        """
        start, misses = self.point, 0
        for _ in range(self.newton_steps):
            before, model = self.point, self.quadratic()
            step, falling = self.plan(model)
            if falling.any():
                if self.try_zeros() or self._follows_model(step):
                    continue
                self.descend_axes(falling)
                misses += 1
                if misses < _MOST_MISSES and self.point is not before:
                    continue
                falling &= ~self._is_noise(before, model)
                if falling.any():
                    return falling
            if self.try_zeros() or self._leave_level_ground(model):
                continue
            with suppress(Stopped):
                self._descend(step, trials=1)  # One more evaluation gains several digits.
            if misses or not self._has_gained(before):
                return falling
        # The model keeps leading on, as it does toward a minimum at infinity.
        falling = falling if falling.any() else self.point.x != before.x
        return falling if self._has_gained(start) else falling & ~self._is_noise(before, model)

    def _has_gained(self, before: Point) -> bool:
        has_moved = np.any(abs(self.point.x - before.x) > 1e-7 * self.sizes)
        gain = before.value - self.point.value
        return bool(has_moved and self.point.is_below(before) and gain > 1e-9 * self.loss_unit())

    def _is_noise(self, point: Point, model: Quadratic) -> Value:
        """Which slopes, where the model has failed, are small enough to be the function's noise."""
        x, _, gradient, *_ = point
        room = self.objective.room(x, gradient)
        distances = np.minimum(_distances(gradient, model.curvatures), room)
        is_noise = abs(gradient) * distances <= 1e-6 * self.loss_unit()
        sizes = np.maximum(abs(x), abs(self.first.x))
        is_short = distances <= 1e-6 * np.where(sizes > 0, sizes, 1e-6)
        if self.point is point and (is_short & ~is_noise).any():
            # No search along an axis went down. That must not be for a NaN in the way.
            beyond = self._trial(x - np.where(is_short, 2 * np.sign(gradient) * distances, 0))
            return is_noise | (is_short & beyond.is_finite)
        return is_noise

    def try_zeros(self) -> bool:
        """An unknown on its way to 0 never comes near by any relative measure, so try 0 itself."""
        x = self.point.x
        trial = self._trial(np.where(abs(x) < 1e-8 * self._travelled, 0, x))
        if is_lower := trial.is_finite and trial.is_below(self.point):
            self.move_to(trial)
        return is_lower

    def _follows_model(self, step: Value) -> bool:
        """Search along Newton's step. Says whether the slope flattened, as the model foretold."""
        slope = self.point.gradient @ step
        return self._descend(step) and abs(self.point.gradient @ step) < 0.9 * abs(slope)

    def descend_axes(self, chosen: Value) -> bool:
        """Search along each of these unknowns by itself, downhill first."""
        before, nudges = self.point, self._nudges()
        for index in np.flatnonzero(chosen)[:_MOST_AXES]:
            step = np.zeros_like(nudges)
            step[index] = np.copysign(nudges[index], -self.point.gradient[index])
            self._descend_either_way(step)
        return self.point is not before

    def _leave_level_ground(self, model: Quadratic) -> bool:
        """At a saddle or on a plateau, no slope shows the way down. Says whether there is one."""
        before, axis = self.point, model.downward_axis()
        is_flat = ~self.held & (before.gradient == 0)
        is_flat &= ~(model.curvatures > 0) | (before.x == self.first.x)
        if axis is not None:
            self._descend_either_way(axis)
        elif is_flat.any() and not self.descend_axes(is_flat) and is_flat.sum() > 1:
            for signs in (1, (-1) ** np.cumsum(is_flat)):  # A product needs both factors to move.
                self._descend_either_way(is_flat * signs * self._nudges())
        return self.point.is_below(before)

    def _nudges(self) -> Value:
        """The shortest steps that are worth trying."""
        return np.where(self.point.x == 0, 1e-36, 1e-14 * abs(self.point.x))

    def _descend_either_way(self, step: Value) -> None:
        if not self._descend(step):
            self._descend(-step)

    def _descend(self, step: Value, trials: int = _MOST_TRIALS) -> bool:
        """A line search that grows or shrinks `step` by any factor. Says whether it moved.

        A large constant, or a heavier term, can hide a gain in the rounding of the loss. The
        slopes still show it, so a point also counts as lower if the slope there is flatter.
        """
        start = best = latest = self.point
        too_short, too_long, share = 0.0, np.inf, 1.0
        for _ in range(trials):
            trial = self._trial(start.x + share * step)
            if trial is start or (too_long == np.inf and np.array_equal(trial.x, latest.x)):
                break
            before, after = (point.gradient @ (trial.x - start.x) for point in (start, trial))
            is_higher, latest = not trial.is_finite or best.is_below(trial), trial
            if not is_higher and (trial.is_below(best) or abs(after) < -0.99 * before):
                best = trial
            if is_higher or after > 0.25 * abs(before):
                too_long = share
            elif after <= 0.25 * before:
                too_short = share
            else:
                break
            # Only beyond a wide plateau may the way down be a narrow gap, just before the wall.
            is_plateau = best is start and not before and too_short > 1e11
            if before > 0 and best is start:
                break
            if too_short > (0.999 if before else 0.1) * too_long and not is_plateau:
                break
            share = min(8 * too_short, (too_short + too_long) / 2) or too_long / 4
        if best is not start:
            self.move_to(best)
        return best is not start

    def _trial(self, x: Value) -> Point:
        """The nearest point within the bounds, or just inside if the loss is singular on them."""
        objective, here = self.objective, self.point.x
        x = objective.inside(x)
        if np.array_equal(x, here):
            return self.point
        if not np.isfinite(x).all():
            return Point(x, np.nan, x)
        trial = self.evaluate(x)
        arrives = (x != here) & ((x == objective.low) | (x == objective.high))
        if trial.is_finite or not arrives.any():
            return trial
        return self.evaluate(np.where(arrives, np.nextafter(x + 1e-100 * (here - x), here), x))


def _distances(gradient: Value, curvatures: Value) -> Value:
    """How far each unknown is from its minimum, if the others stay where they are."""
    return np.where(curvatures > 0, abs(gradient) / curvatures, np.inf)


def power_of_two(x: Value) -> Value:
    """One near `x`, by which scaling is exact. It is 1 where `x` gives no scale."""
    return np.where((x > 0) & (x < np.inf), np.ldexp(0.5, np.frexp(x)[1]), 1.0)[()]

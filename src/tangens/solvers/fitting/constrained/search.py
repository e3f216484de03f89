"""Runs a solver, and again in other units or from another point, until its answer passes."""

from typing import Any, NamedTuple

import numpy as np

from tangens.core.types import Value
from tangens.solvers.fitting import walk
from tangens.solvers.fitting.constrained.methods import SOLVERS, Scaled, Units
from tangens.solvers.fitting.constrained.optimality import Conditions, polished
from tangens.solvers.fitting.constrained.program import Candidate, Program
from tangens.solvers.fitting.running import Observer
from tangens.solvers.fitting.search import Ending

_TOLERANCE = 1e-6
_ITERATIONS_PER_RUN = 1000


class Settings(NamedTuple):
    method: str
    options: dict[str, Any]
    limits: walk.Limits


class ConstrainedSearch:
    def __init__(
        self, program: Program, start: Value, settings: Settings, observer: Observer | None
    ) -> None:
        self.program, self.start, self.settings, self.observer = program, start, settings, observer
        self.tolerance = max(_TOLERANCE, settings.limits.tolerance)
        self.iterations, self.status = 0, walk.GOING

    def solve(self) -> tuple[Ending, Candidate]:
        """The user's own units come first, so that the minimum is the one that SciPy would find."""
        program, start = self.program, self.start
        is_ordered = np.all(program.rows.low <= program.rows.high)
        if not (
            is_ordered and np.isfinite(program.values(start)).all() and np.isfinite(start).all()
        ):
            self.status, none = walk.NO_START, np.zeros(len(program.rows.low), int)
            return self._ending(Conditions(program, Candidate(start, 0.0 * none, none), start))
        x, results = start, []
        for units in (_own_units, _relative_units, _curvature_units, _relative_units, _own_units):
            results.append(found := self._run(x, units(program, x)))
            if self.status != walk.GOING:
                return self._ending(found)
            x = found.candidate.x if np.isfinite(found.loss) and len(results) > 1 else start
            if found.error <= self.tolerance:
                if (down := found.way_down()) is None:
                    self.status = walk.FOUND
                    return self._ending(found)
                x = program.bounds.nearest(found.candidate.x + down)
        feasible = [x for x in results if np.isfinite(x.loss) and x.is_feasible(self.tolerance)]
        self.status = walk.STUCK if feasible else walk.INFEASIBLE
        return self._ending(min(feasible, key=lambda x: x.loss, default=results[0]))

    def _run(self, x: Value, units: Units) -> Conditions:
        method, options, limits = self.settings
        scaled = Scaled(self.program, units, self._goes_on)
        # The solver's own limit is the later one, so that reaching the user's is noticed here.
        most = _ITERATIONS_PER_RUN if limits.iterations == np.inf else int(limits.iterations) + 2
        candidate = SOLVERS[method](scaled, scaled.z(x), options | {"maxiter": most})
        return (polished if self.status == walk.GOING else Conditions)(
            self.program, candidate, self.start
        )

    def _goes_on(self, x: Value) -> bool:
        self.iterations += 1
        if self.iterations >= self.settings.limits.iterations:
            self.status = walk.NO_ITERATIONS
        if self.observer:
            point = walk.Point(x, self.program.values(x)[0], None, 0.0, True)
            self.observer.evaluated(point)
            self.status = walk.STOPPED if self.observer.stops_at(point) else self.status
        return bool(self.status == walk.GOING)

    def _ending(self, found: Conditions) -> tuple[Ending, Candidate]:
        x, _, sides = found.candidate
        counts = np.argmax(found.slopes), np.int64(self.program.evaluations)
        return Ending(x, found.loss, self.status, sides[-len(x) :] != 0, *counts), found.candidate


def _sizes(x: Value) -> Value:
    return np.where(x == 0, 1, abs(x))


def _own_units(program: Program, x: Value) -> Units:
    return Units(np.zeros_like(x), np.ones_like(x), np.ones(1 + len(program.limits.low)))


def _relative_units(program: Program, x: Value) -> Units:
    """Each unknown is measured by its own size. One that is 0 goes by the width of its bounds."""
    widths = program.bounds.high - program.bounds.low
    return _units_of(
        program, x, np.where((x == 0) & (widths > 0) & (widths < np.inf), widths, _sizes(x))
    )


def _curvature_units(program: Program, x: Value) -> Units:
    """Those in which the loss curves alike along each unknown, and Newton's step has length 1."""
    gradient = program.gradient(program.jacobian_entries(x))
    curvatures = abs(program.hessian(x, np.r_[1, np.zeros(len(program.limits.low))]).diagonal())
    is_known = (curvatures > 0) & (curvatures < np.inf) & np.isfinite(gradient)
    gain = np.sum(gradient[is_known] ** 2 / curvatures[is_known])
    lengths = np.where(
        is_known & (gain > 0), np.sqrt(gain / curvatures), _relative_units(program, x).lengths
    )
    return _units_of(program, x, lengths)


def _units_of(program: Program, x: Value, lengths: Value) -> Units:
    """A step of 1 changes the loss and each constraint by about 1."""
    changes = abs(program.jacobian(x)).multiply(lengths).max(axis=1).toarray().ravel()
    return Units(x, lengths, 1 / np.where((changes > 0) & (changes < np.inf), changes, 1))

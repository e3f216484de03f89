"""Whether a candidate is a minimum, by the conditions of Karush, Kuhn and Tucker.

Each unknown's slope is set against the terms that it is the sum of, and each constraint's violation
against how much the unknowns have moved it. So the verdict depends on no unit or offset. Newton's
method on the same conditions first takes a solver's answer to full precision, and onto its bounds.

No term is excused for being small beside those of other unknowns. Where a condition is all rounding
error, that error is set to 0, and the point so found must pass.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from tangens.core.caching import cached_property
from tangens.core.types import Value
from tangens.solvers.fitting.constrained.program import Candidate, Program
from tangens.solvers.fitting.constrained.scaling import equilibrated
from tangens.solvers.rounding import EPS

_NOISE = 64 * EPS
_STRICTER = 100
"""How much more exactly the constraints must hold than the slopes must cancel."""
_EXACT = 1e-11
_REGULARIZATION = 1e-12
"""It lets Newton's method take redundant constraints and flat directions."""
_REFINEMENTS = 2
_NEGLIGIBLE = 1e-9
_MOST_CANCELLATION = 1e3
"""Redundant constraints can have any multipliers that cancel, and those must hide no slope."""
_MOST_STEPS, _MOST_IN_VAIN = 50, 3
LARGEST_CURVATURE_CHECK = 500
"""In unknowns. It takes a dense matrix."""


class Conditions:
    """The state of the conditions at one candidate."""

    def __init__(self, program: Program, candidate: Candidate, start: Value) -> None:
        self.program, self.candidate, self.start = program, candidate, start
        (x, multipliers, sides), (low, high) = candidate, program.rows
        self.loss, self.gradient, self.rows, self.jacobian = program.linearized(x)
        self.hessian = program.hessian(x, np.r_[1, multipliers[: -len(x)]])
        self._normals, self._curvatures = abs(self.jacobian), abs(self.hessian)
        self.travel = abs(x - start)
        self.is_equation = low == high
        self.aims = np.where(
            sides == 0, np.clip(self.rows, low, high), np.where(sides < 0, low, high)
        )
        self.is_pulling = ~self.is_equation & (multipliers * sides < 0)
        """Where a multiplier has the wrong sign, so that the loss falls away from the limit."""

    @cached_property
    def _system(self) -> tuple[Any, Value]:
        """The Jacobian of the conditions with its units taken out, and the factors that do that."""
        active = self.jacobian[self.candidate.sides != 0]
        forces = abs(self.gradient) + abs(self.candidate.multipliers) @ self._normals
        return equilibrated(self.hessian, active, forces, self.travel)

    @property
    def lengths(self) -> Value:
        """A unit for each unknown, in which they all count alike."""
        return self._system[1][: len(self.start)]

    @cached_property
    def violations(self) -> Value:
        """Each row's, as a share. An active row must be on its limit."""
        size = abs(self.candidate.x)
        reach = np.minimum(self.travel, size) + 1e-5 * (size + self.travel)
        excess = abs(self.rows - self.aims) - _NOISE * abs(self.aims)
        return _STRICTER * _share(excess, self._normals @ reach)

    @cached_property
    def slopes(self) -> Value:
        """Each unknown's, as a share."""
        x, multipliers = self.candidate.x, np.where(self.is_pulling, 0, self.candidate.multipliers)
        curvatures = self._curvatures
        terms = abs(self.gradient) + curvatures @ self.travel
        most = _MOST_CANCELLATION * np.max(terms * self.lengths) / self.lengths
        terms += np.minimum(abs(multipliers) @ self._normals, most)
        excess = abs(self.gradient + multipliers @ self.jacobian) - _NOISE * (curvatures @ abs(x))
        return _share(excess, terms)

    @cached_property
    def error(self) -> float:
        return max(self.violations.max(), self.slopes.max()) if np.isfinite(self.loss) else np.inf

    def is_feasible(self, tolerance: float) -> bool:
        is_outside = (self.rows < self.program.rows.low) | (self.rows > self.program.rows.high)
        return not np.any(is_outside & (self.violations > tolerance))

    def newton_step(self) -> Candidate | None:
        """It aims at the active rows' limits. A row that the step would cross becomes active."""
        (x, multipliers, sides), (matrix, scales) = self.candidate, self._system
        is_active, size, (low, high) = sides != 0, len(x), self.program.rows
        gaps = np.r_[
            self.gradient + multipliers @ self.jacobian, (self.rows - self.aims)[is_active]
        ]
        if not (np.isfinite(matrix.data).all() and np.isfinite(gaps).all()):
            return None
        try:
            step = -scales * _solved(matrix, scales * gaps, size)
        except RuntimeError:  # It is singular.
            return None
        multipliers = multipliers.copy()
        multipliers[is_active] += step[size:]
        rows = self.rows + self.jacobian @ step[:size]
        is_kept = is_active & (self.is_equation | (multipliers * sides >= 0))
        sides = np.where(
            is_active, sides * is_kept, np.sign(rows - np.clip(rows, low, high)).astype(int)
        )
        on_bounds = np.where(sides < 0, low, high)[-size:]
        x = np.where(sides[-size:] != 0, on_bounds, self.program.bounds.nearest(x + step[:size]))
        return Candidate(x, multipliers * is_kept, sides)

    def cleaned(self) -> Iterator[Candidate]:
        """The candidate less what may be rounding error, in each way that is worth a try.

        No share shows that an unknown is near its start, or that a multiplier is near 0.
        """
        (x, multipliers, sides), normals = self.candidate, self._normals
        moves, forces = self.travel / self.lengths, abs(multipliers) * (normals @ self.lengths)
        noise = _NEGLIGIBLE * max(moves.max(), np.max(abs(self.gradient) * self.lengths))
        is_still, is_idle = (moves < noise) & (sides[-len(x) :] == 0), forces < noise
        is_steep, is_violated = self.slopes > _EXACT, self.violations > _EXACT
        is_suspect = self._curvatures @ is_steep + is_violated @ normals > 0
        seen = {x.tobytes() + multipliers.tobytes()}
        for unmoved, unloaded in [
            (is_still & is_suspect, is_idle & (normals @ is_steep > 0)),
            (is_still, is_idle),
            (is_still, True),
            (True, is_idle),
        ]:
            point: Value = np.where(unmoved, self.start, x)
            loads: Value = np.where(unloaded, 0, multipliers)
            if (key := point.tobytes() + loads.tobytes()) not in seen:
                seen.add(key)
                yield Candidate(point, loads, sides)

    def is_above(self, other: "Conditions") -> bool:
        """Whether its loss is higher, by more than meeting the limits can account for."""
        prices = np.maximum(abs(self.candidate.multipliers), abs(other.candidate.multipliers))
        noise = _NOISE * (abs(other.loss) + abs(other.gradient) @ abs(other.candidate.x))
        slack = 4 * prices @ (abs(other.rows - other.aims) + _NOISE * abs(other.aims))
        return bool(self.loss > other.loss + slack + noise + 1e-8 * abs(other.loss))

    def way_down(self) -> Value | None:
        """A short step within the constraints along which the loss curves down, if there is one."""
        (x, multipliers, sides), lengths = self.candidate, self.lengths
        if len(x) > LARGEST_CURVATURE_CHECK:
            return None
        hessian = self.hessian.toarray() * lengths * lengths[:, None]
        normals = self.jacobian.toarray() * lengths
        norms = np.linalg.norm(normals, axis=1)
        forces, normals = abs(multipliers) * norms, normals / np.where(norms > 0, norms, 1)[:, None]
        is_binding = self.is_equation | (forces > 1e-9 * forces.max())
        free = linalg.null_space(np.vstack([normals[is_binding], 0 * x]), 1e-10)
        curvatures, axes = np.linalg.eigh(np.nan_to_num(free.T @ hessian @ free))
        for axis in (free @ axes[:, curvatures < -1e-6]).T:
            for direction in (axis, -axis):
                if np.all(sides * (normals @ direction) < 1e-8):
                    return direction * lengths * 0.01 / np.max(abs(direction) / self._sizes())
        return None

    def _sizes(self) -> Value:
        """Each unknown's, in `lengths`. One near 0 goes by what the others add to the loss."""
        size = abs(self.candidate.x)
        worth = size @ (abs(self.gradient) + self._curvatures @ size)
        usual = np.sqrt(worth) if worth > 0 else 1 / self.lengths
        return np.where(size / self.lengths > _NEGLIGIBLE * usual, size / self.lengths, usual)


def polished(program: Program, candidate: Candidate, start: Value) -> Conditions:
    """The best of Newton's iterates from a candidate. None may be uphill from it."""
    best = now = first = Conditions(program, candidate, start)
    in_vain = 0
    for _ in range(_MOST_STEPS):
        if best.error < _EXACT or in_vain > _MOST_IN_VAIN or not (following := now.newton_step()):
            break
        now, earlier = Conditions(program, following, start), best
        best = now if now.error < best.error and not now.is_above(first) else best
        if best.error > earlier.error / 2:
            best = _best_cleaned(now, best, first)
        in_vain = in_vain + 1 if best is earlier else 0
    return _best_cleaned(best, best, first)


def _best_cleaned(now: Conditions, best: Conditions, first: Conditions) -> Conditions:
    """A cleaned `now` that meets the conditions all but exactly, or else `best`."""
    if best.error > _NEGLIGIBLE:
        for candidate in now.cleaned():
            clean = Conditions(now.program, candidate, now.start)
            if clean.error < min(best.error, 10 * _NEGLIGIBLE) and not clean.is_above(first):
                return clean
    return best


def _solved(matrix: Any, gaps: Value, unknowns: int) -> Value:
    """By regularized factors. Iterative refinement takes out the error that this makes."""
    shift = np.where(np.arange(len(gaps)) < unknowns, 1, -1) * _REGULARIZATION
    factors = splu((matrix + sparse.diags_array(shift)).tocsc(), panel_size=4, relax=1)
    step = factors.solve(gaps)
    for _ in range(_REFINEMENTS):
        step += factors.solve(gaps - matrix @ step)
    return step


def _share(excess: Value, whole: Value) -> Value:
    return np.nan_to_num(
        np.where(excess <= 0, 0, excess / np.where(whole < np.inf, whole, 0)), nan=np.inf
    )

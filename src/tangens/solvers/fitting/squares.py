"""The search for the least sum of squares, by the method of Levenberg and Marquardt."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tangens.control.jacobian import jacfwd, jacrev
from tangens.core.types import FLOAT64, INT64, Function, Value
from tangens.primitives.logic import bitcast
from tangens.solvers.fitting import robust
from tangens.solvers.fitting.dense import EVEN_CUTOFF, DenseAlgebra
from tangens.solvers.fitting.flow import NO, YES, ZERO, branch, choose, repeat
from tangens.solvers.fitting.search import Check, Search
from tangens.solvers.fitting.walk import FOUND, HIDDEN, Point, Walk
from tangens.solvers.matrices import Matrix, column_sums, entrywise, scaled
from tangens.solvers.rounding import EPS
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.pattern import Pattern
from tangens.sparsity.compression import jacobian_on
from tangens.transforms.derivatives import vjp

_FIRST_DAMPING, _LEAST_DAMPING, _MOST_STEPS = 1e-3, 1e-26, 300


@dataclass(frozen=True)
class SumOfSquares:
    """Half the sum of the squares of a function's results, or of a robust loss of them."""

    loss: robust.Loss | None = None
    pattern: Pattern | None = None
    """The Jacobian's, if that is sparse."""
    is_tall: bool = True

    @property
    def is_fixed(self) -> bool:
        """A user's own loss may read anything."""
        return any(self.loss is x for x in (None, *robust.LOSSES.values()))

    def search(self, *args: Any) -> "Marquardt":
        return Marquardt(self, *args)

    def __call__(self, residuals: Function, x: Value) -> list[Value]:
        """The derivation that a search needs. Most steps are accepted, so it is one program."""
        if self.pattern:
            return [residuals(x), jacobian_on(self.pattern, residuals, x).values]
        jacobian = jacfwd if self.is_tall else jacrev
        matrix, values = jacobian(lambda x: (residuals(x),) * 2, has_aux=True)(x)
        return [values, matrix]

    def at(self, model: Function, x: Value) -> tuple[Value, Matrix]:
        residuals, jacobian = model(self, x)
        return residuals, SparseMatrix(self.pattern, jacobian) if self.pattern else jacobian

    def gradient(self, residuals: Function, x: Value) -> Value:
        values, pullback = vjp(residuals, x)
        return pullback(robust.terms(self.loss, values)[1])[0]


class _Damping(NamedTuple):
    walk: Walk
    base: Point
    """Where the next step starts: the walk's point, or a higher one if it `is_on_wall`."""
    is_on_wall: Value
    expected: Value
    """The gain that the model foretold for the step from the walk's point."""
    damping: Value
    growth: Value
    lengths: Value
    iterates: Value
    steps: Value
    is_over: Value


class Marquardt(Search):
    most_rounds = 100

    def __init__(self, cost: SumOfSquares, *args: Any) -> None:
        self.cost, self.loss = cost, cost.loss
        self.algebra: Any = DenseAlgebra()
        if cost.pattern:
            from tangens.solvers.fitting.sparse import SparseAlgebra  # A small fit does not wait.

            self.algebra = SparseAlgebra()
        super().__init__(*args)

    def evaluate(self, x: Value, unit: Value | None) -> Point:
        return self._point(x, *self.cost.at(self.model, x), unit)

    def _point(self, x: Value, residuals: Value, jacobian: Matrix, unit: Value | None) -> Point:
        if unit is None:  # A robust loss has a unit of its own.
            unit = np.float64(1) if self.loss else power_of_two(np.max(abs(residuals)))
        share = 1 / unit
        residuals, jacobian = residuals * share, jacobian * share
        costs, slopes, _ = robust.terms(self.loss, residuals)
        value, gradient = costs.sum(), column_sums(jacobian, slopes)
        loads, lengths = (
            column_sums(entrywise(abs, jacobian), abs(slopes)),
            column_lengths(jacobian),
        )
        noise = np.minimum(1e-13 * value + EPS * (loads @ abs(x)), 1e-6 * value)
        is_finite = np.isfinite(value) & np.isfinite(gradient).all()
        linear = residuals, jacobian, lengths, loads * _inverse(lengths)
        return Point(x, value, gradient, noise, is_finite, unit, *linear)

    def renewed(self, point: Point) -> Point:
        """The residuals may have fallen so far that their squares would underflow."""
        again = self._point(point.x, point.residuals, point.jacobian, None)
        return again._replace(unit=again.unit * point.unit)

    def _weighted(self, point: Point) -> tuple[Matrix, Value]:
        """The Jacobian with a robust loss's weights, and what a step should add to its rows."""
        if not self.loss:
            return point.jacobian, -point.residuals
        _, slopes, curvatures = robust.terms(self.loss, point.residuals)
        least = 1e-3 * np.where(point.residuals == 0, 1, abs(slopes / point.residuals))
        weights = np.sqrt(np.maximum(np.maximum(curvatures, least), 1e-300))
        return scaled(point.jacobian, rows=weights), -slopes / weights

    def descend(self, walk: Walk, check: Check, count: Value) -> Walk:
        """Each unknown is measured by the greatest length that its column has had, as in MINPACK.

        A long step along a curved valley ends on its wall. So before one is given up, a more
        damped step is taken from where it ended, which leads back to the floor.
        """
        origin = walk.point.x
        stake = np.sum(self.loss_units(walk.point) * check.moving)

        def step(now: _Damping) -> _Damping:
            start, base = now.walk.point, now.base
            jacobian, target = self._weighted(base)
            lengths = np.maximum(
                now.lengths, column_lengths(jacobian) if self.loss else base.lengths
            )
            # A short column does not let its unknown change by many times its own size.
            sizes = np.maximum(abs(base.x), abs(origin)) * (origin != 0)
            least = base.touched * _inverse(sizes)
            units = _inverse(np.maximum(lengths, least)) * (check.moving & ~self.held(base))
            matrix = scaled(jacobian, columns=units)
            damping = choose(now.is_on_wall, np.sqrt(now.damping), now.damping)
            found, iterates = self.algebra.damped_step(matrix, target, damping, now.iterates)
            x = self._towards_bounds(base.x + found * units, base.x, origin)
            walk, trial = self.tried(now.walk, x)
            change = jacobian @ (x - base.x)
            expected = choose(now.is_on_wall, now.expected, change @ (target - change / 2))
            gain = start.gain_to(trial)
            is_accepted = trial.is_finite & (gain > 0)
            is_noise = ~is_accepted & (abs(expected) <= 1e-12 * np.minimum(start.value, stake))
            is_on_wall = (
                ~is_accepted & ~now.is_on_wall & trial.is_finite & (damping < _FIRST_DAMPING)
            )
            factor = choose(now.is_on_wall, 0.5, choose(abs(gain / expected - 1) < 0.01, 0.1, 0.2))
            factor = choose(gain > 0.25 * expected, factor, 2.0)
            factor = choose(is_accepted, factor, choose(is_on_wall, 1.0, now.growth))
            distances = abs(found * units)
            is_near = self.is_near(now.walk, distances) | (distances <= 2 * EPS * abs(x))
            return _Damping(
                self.moved(walk, trial, is_accepted),
                choose(is_accepted | is_on_wall, trial, start),
                is_on_wall,
                expected,
                np.maximum(now.damping * factor, _LEAST_DAMPING),
                np.where(is_accepted, 2.0, choose(is_on_wall, 1, 2) * now.growth),
                choose(now.is_on_wall, now.lengths, lengths),
                iterates,
                now.steps + 1,
                (is_near.all() & ~now.is_on_wall) | is_noise | (damping > 1e20),
            )

        def goes_on(now: _Damping) -> Value:
            return ~now.is_over & (now.steps < _MOST_STEPS) & self.goes_on(now.walk)

        expected, damping, growth = map(np.float64, (0, _FIRST_DAMPING, 2))
        lengths = np.zeros(len(origin))
        first = _Damping(walk, walk.point, NO, expected, damping, growth, lengths, YES, ZERO, NO)
        return repeat(goes_on, step, first).walk

    def _towards_bounds(self, x: Value, here: Value, origin: Value) -> Value:
        """The nearest point within the bounds, which an unknown takes three steps to reach.

        A model often loses a parameter on a bound, so one wild step should not end there.
        """
        inside = self.bounds.nearest(x)
        is_early = (inside != x) & (abs(here - inside) > 0.02 * abs(origin - inside))
        return np.where(is_early, inside + 0.1 * (here - inside), inside)

    def check(self, walk: Walk, count: Value) -> tuple[Walk, Check]:
        point, zeros = walk.point, np.zeros_like(walk.point.x)
        jacobian, target = self._weighted(point)
        sizes, lengths = entrywise(abs, jacobian), column_lengths(jacobian)
        terms = sizes @ abs(point.x)
        loads = column_sums(sizes, abs(target) + terms) * _inverse(lengths)

        def heaviest(chosen: Value) -> Value:
            """Without the unknowns whose residuals are all below the rounding of the others'."""
            return chosen & ((loads == 0) | (loads >= 1e-12 * np.max(np.where(chosen, loads, 0))))

        def newton(free: Value) -> tuple[Value, Value]:
            def step() -> Value:
                units = _inverse(lengths) * heaviest(free)
                system = self.algebra.system(scaled(jacobian, columns=units))
                return system.step(target, 1e-14) * units

            return branch(count > 0, step, lambda: zeros), zeros

        check = self.judge(walk, lengths**2, 2 * EPS * column_sums(sizes, terms), newton)
        is_held = self.held(point)
        return walk, check._replace(moving=heaviest(check.moving & ~is_held) | is_held)

    def is_near(self, walk: Walk, distances: Value) -> Value:
        """Where the step would change the residuals that it touches by a tiny share."""
        share = np.maximum(np.sqrt(self.limits.tolerance), 1e-7)
        return distances * walk.point.lengths <= share * walk.point.touched

    def loss_unit(self, point: Point) -> Value:
        return point.value

    def loss_units(self, point: Point) -> Value:
        """No more than the cost of the residuals that each unknown touches."""
        return np.minimum(point.value, point.touched**2)

    def verdict(self, walk: Walk) -> Value:
        if self.loss:
            return walk.status
        point, free = walk.point, ~self.held(walk.point)
        magnitudes = entrywise(abs, point.jacobian)
        sizes = abs(point.residuals) + magnitudes @ abs(point.x)
        sizes = np.where(magnitudes @ (1.0 * free) > 0, sizes, 0)
        is_uneven = np.min(np.where(sizes > 0, sizes, np.inf)) <= 1e-4 * np.max(sizes)
        is_due = is_uneven & (walk.status == FOUND)
        hides = branch(is_due, lambda: self._hides_a_step(point, free, sizes), lambda: NO)
        return np.where(hides, HIDDEN, walk.status)

    def _hides_a_step(self, point: Point, free: Value, sizes: Value) -> Value:
        """Whether light residuals still fall along a narrow valley that far heavier ones have cut.

        No slope along an axis shows that. The sign of such a valley is a Jacobian that looks
        singular, but is less so once its rows are divided by the `sizes` of their terms.
        """

        def system(weights: Value) -> tuple[Any, Value]:
            weighted = scaled(point.jacobian, rows=weights)
            units = _inverse(column_lengths(weighted)) * free
            return self.algebra.system(scaled(weighted, columns=units)), units

        rows, weights = 1.0 * (sizes > 0), _inverse(sizes)
        (plain, units), (even, even_units) = system(rows), system(weights)
        ratios, evened = units * _inverse(even_units), weights * point.residuals

        def is_long() -> Value:
            step = branch(
                plain.has_valley(even, ratios, 1e-12),
                lambda: even.step(evened, EVEN_CUTOFF) * even_units,
                lambda: plain.step(rows * point.residuals, 1e-13) * units,
            )
            allowed = 1e-4 * abs(evened) + 1e-10 * rows
            return np.linalg.norm(weights * (point.jacobian @ step)) > np.linalg.norm(allowed)

        return branch(plain.has_valley(even, ratios, 1e-6), is_long, lambda: NO)


def column_lengths(jacobian: Matrix) -> Value:
    return np.sqrt(column_sums(entrywise(np.square, jacobian)))


def _inverse(sizes: Value) -> Value:
    """It is 0 for a size that gives no scale."""
    return np.where(sizes > 1e-150, 1 / sizes, 0)


def power_of_two(x: Value) -> Value:
    """One near `x`, by which scaling is exact. It is 1 where `x` gives no scale."""
    power = bitcast(bitcast(x, dtype=INT64) & (0x7FF << 52), dtype=FLOAT64)
    return np.where((power > 0) & (power < np.inf), power, 1.0)[()]

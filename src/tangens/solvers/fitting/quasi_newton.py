"""The search for the least of any smooth loss, by BFGS, projected on the bounds."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

import tangens.numpy as tnp
from tangens.control.jacobian import jacfwd
from tangens.core.types import Function, Value
from tangens.numpy.indexing import at
from tangens.solvers.fitting.differences import measured_hessian, principal_axes
from tangens.solvers.fitting.flow import NO, ZERO, branch, choose, repeat
from tangens.solvers.fitting.lines import line_search
from tangens.solvers.fitting.search import Check, Search
from tangens.solvers.fitting.walk import Point, Walk
from tangens.solvers.rounding import EPS, finite
from tangens.transforms.derivatives import grad, value_and_grad

FEW, _MANY = 100, 1000
"""Up to `FEW` unknowns, every curvature is measured. Over `_MANY`, only a sample ever is."""
_SAMPLE, _MEMORY, _MOST_STEPS = 8, 20, 15_000


@dataclass(frozen=True)
class Scalar:
    """A function's one result."""

    is_fixed = True

    def search(self, *args: Any) -> "QuasiNewton":
        return QuasiNewton(*args)

    def gradient(self, loss: Function, x: Value) -> Value:
        return grad(loss)(x)


def value_and_gradient(loss: Function, x: Value) -> list[Value]:
    return list(value_and_grad(loss)(x))


def exact_hessian(loss: Function, x: Value) -> list[Value]:
    return [jacfwd(grad(loss))(x)]


class _Bfgs(NamedTuple):
    """An estimate of the inverse Hessian."""

    diagonal: Value
    """The first estimate."""
    matrix: Value

    def times(self, gradient: Value) -> Value:
        return self.matrix @ gradient

    def updated(self, step: Value, change: Value, share: Value) -> Self:
        """From a step, the gradient's change over it, and 1 over their product, or 0 to skip it."""
        image = share * self.times(change)
        half = (share * (1 + change @ image) / 2 * step - image)[:, None] * step
        return self._replace(matrix=self.matrix + half + half.T)


class _LimitedBfgs(NamedTuple):
    """The same from the latest steps alone, in the compact form of Byrd, Nocedal and Schnabel."""

    diagonal: Value
    steps: Value
    changes: Value
    inverse: Value
    """Of the triangle that holds each step's products with the changes that came no earlier."""
    products: Value
    slot: Value

    def times(self, gradient: Value) -> Value:
        shares = self.inverse @ (self.steps @ gradient)
        rest = self.diagonal * (gradient - shares @ self.changes)
        return rest + ((self.products * shares - self.changes @ rest) @ self.inverse) @ self.steps

    def updated(self, step: Value, change: Value, share: Value) -> Self:
        is_new, product = np.arange(_MEMORY) == self.slot, step @ change
        kept = np.where(is_new | is_new[:, None], 0, self.inverse)
        column = share * (is_new - kept @ (self.steps @ change))
        scale = product / (change @ (self.diagonal * change))
        return self._replace(
            diagonal=self.diagonal * np.where((share > 0) & (scale < np.inf), scale, 1),
            steps=at(self.steps)[self.slot].set(step),
            changes=at(self.changes)[self.slot].set(change),
            inverse=np.where(is_new, column[:, None], kept),
            products=np.where(is_new, product, self.products),
            slot=(self.slot + 1) % _MEMORY,
        )


class _Descent(NamedTuple):
    walk: Walk
    inverse: _Bfgs | _LimitedBfgs
    steps: Value
    is_over: Value


class QuasiNewton(Search):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.size = len(self.first.x)
        self.needs_second_run = self.size > FEW and self.limits.tolerance == 0

    def evaluate(self, x: Value, unit: Value | None) -> Point:
        return point_at(x, *self.model(value_and_gradient, x))

    def descend(self, walk: Walk, check: Check, count: Value) -> Walk:
        origin = walk.point
        least = np.maximum(self.limits.tolerance**2, 1e-14)
        is_confirming = (count > 0) & ~check.falling.any()
        negligible = choose(is_confirming, origin.noise / 10, 0.0)

        def step(now: _Descent) -> _Descent:
            start = now.walk.point
            gradient = start.gradient * (check.moving & ~self.held(start))
            # An unknown that is about to meet a bound goes its own way, as in Bertsekas's method.
            alone = now.inverse.diagonal * gradient
            is_pinned = ~check.moving | self.held(start)
            is_pinned |= self.bounds.room(start.x, gradient) < abs(alone)
            direction = -np.where(is_pinned, alone, now.inverse.times(gradient * ~is_pinned))
            line = line_search(self, now.walk, direction, 0.9)
            point = line.walk.point
            move = point.x - start.x
            change = np.where(is_pinned & (move == 0), 0, point.gradient - start.gradient)
            is_convex = move @ change > 1e-10 * abs(move @ start.gradient)
            inverse = now.inverse.updated(move, change, finite(is_convex / (move @ change)))
            is_over = ~(start.gain_to(point) > least * abs(origin.gain_to(point)) + negligible)
            return _Descent(line.walk, inverse, now.steps + 1, is_over)

        def goes_on(now: _Descent) -> Value:
            most = min(200 + 3 * self.size, _MOST_STEPS)
            return ~now.is_over & (now.steps < most) & self.goes_on(now.walk)

        diagonal = self.first_estimate(origin, check, count)
        inverse: _Bfgs | _LimitedBfgs
        if self.size <= FEW:
            inverse = _Bfgs(diagonal, np.diag(diagonal))
        else:
            pairs, square = np.zeros((_MEMORY, self.size)), np.zeros((_MEMORY, _MEMORY))
            inverse = _LimitedBfgs(diagonal, pairs, pairs, square, square[0], ZERO)
        return repeat(goes_on, step, _Descent(walk, inverse, ZERO, NO)).walk

    def first_estimate(self, point: Point, check: Check, count: Value) -> Value:
        """The inverse of each curvature, or a guess where that is not known.

        Many unknowns are too costly to measure. They are most likely alike, and if not, their
        values are the next best guess at their scales.
        """
        curvatures, gradient = abs(check.curvatures), point.gradient
        is_sample = ((curvatures == np.inf) & ~self.held(point)).any()
        is_known = (curvatures > 0) & (curvatures < np.inf) & ~is_sample
        scales = np.where((point.x == 0) | (is_sample & (count & 1 == 0)), 1, abs(point.x))
        gain = np.sum(np.where(is_known, gradient**2 / curvatures, 0))
        gain = choose(gain > 0, gain, np.linalg.norm(gradient * scales))
        return finite(np.where(is_known, 1 / curvatures, scales**2 / gain))

    def check(self, walk: Walk, count: Value) -> tuple[Walk, Check]:
        """Of many unknowns, the most suspect are measured first, and the rest only if they fail."""
        x, gradient, free = walk.point.x, walk.point.gradient, ~self.held(walk.point)
        everything = np.arange(self.size)
        if self.size <= FEW:
            return self._check_among(walk, count, everything, free)
        weights = np.stack([1 / abs(self.first.gradient), abs(x), np.ones_like(x)])
        ranked = np.argsort(np.where(free, np.nan_to_num(abs(gradient) * weights), -1), axis=1)
        sample = np.sort(ranked[:, -_SAMPLE:].ravel())
        wanted = tnp.take(free, sample) & (sample != np.roll(sample, 1)) & (count > 0)
        walk, check = self._check_among(walk, count, sample, wanted)
        if self.size > _MANY:
            return walk, check
        return branch(
            check.falling.any(),
            lambda: self._check_among(walk, count, everything, free),
            lambda: (walk, check),
        )

    def _check_among(
        self, walk: Walk, count: Value, indices: Value, wanted: Value
    ) -> tuple[Walk, Check]:
        """The check in the `wanted` ones of the unknowns with these indices. The rest pass."""
        point, is_whole = walk.point, len(indices) == self.size

        def gathered(vector: Value) -> Value:
            return vector if is_whole else tnp.take(vector, indices)

        def spread(values: Value, rest: float) -> Value:
            if is_whole:
                return np.where(wanted, values, rest)
            places = np.where(wanted, indices, self.size)
            return at(np.full(self.size + 1, rest))[places].set(values)[:-1]

        x, gradient = gathered(point.x), gathered(point.gradient)
        widths = choose(count > 0, 1e-6 * self.sizes(walk), 1e-11 * abs(point.x))
        accuracy = choose(count > 0, 1e-4, 0.1)
        walk, hessian = measured_hessian(self, walk, indices, wanted, widths, accuracy)
        diagonal = np.diagonal(hessian)

        def newton(free: Value) -> tuple[Value, Value]:
            """Negative curvatures count as positive, so that the step goes downhill."""
            kept = wanted & (gathered(free) | ((diagonal == 0) & (gradient == 0)))
            values, axes, units = principal_axes(hessian, kept)
            step = -(axes @ ((gradient * units) @ axes / np.maximum(abs(values), 1e-14))) * units
            # Long enough to show in both the loss and the unknowns.
            reach = 1e-14 * np.max(np.where(kept, abs(x) / units, 0))
            length = np.maximum(np.sqrt(1e-12 * abs(point.value)), np.maximum(reach, 1e-36))
            downward = axes[:, 0] * units * length * (values[0] < -1e-5)
            return spread(step, 0.0), spread(downward, 0.0)

        rounding = 2 * EPS * (abs(finite(hessian)) @ abs(x))
        return walk, self.judge(walk, spread(diagonal, np.inf), spread(rounding, np.inf), newton)

    def is_near(self, walk: Walk, distances: Value) -> Value:
        """Near by the unknown's own size, and with little left to gain by any measure."""
        value, slopes, sizes = walk.point.value, abs(walk.point.gradient), self.sizes(walk)
        unit = np.minimum(np.minimum(abs(value), self.first.value - value), 1.0)
        is_short, gains = distances <= 1e-6 * sizes, slopes * distances
        is_near = is_short & (gains <= 1e-10 * unit)
        if self.size > FEW:  # Newton's last steps, which gain the most digits, are too costly.
            has_flattened = slopes <= 1e-3 * abs(self.first.gradient)
            is_near = is_short | (has_flattened & (gains <= 1e-6 * unit))
        return is_near | (distances <= self.limits.tolerance * sizes)

    def loss_unit(self, point: Point) -> Value:
        return np.minimum(abs(point.value), np.maximum(self.first.value - point.value, 1))


def point_at(x: Value, value: Value, gradient: Value) -> Point:
    """Its noise is the rounding of a long sum."""
    is_finite = np.isfinite(value) & np.isfinite(gradient).all()
    return Point(x, value, gradient, 1e-13 * abs(value), is_finite)

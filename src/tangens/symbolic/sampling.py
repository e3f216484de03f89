"""Adaptive sampling of a curve for drawing.

It starts from an even grid, and halves each interval whose midpoint is visibly off the chord. An
interval that still has a large step after 16 halvings holds a jump or a pole, and gets a NaN, which
breaks the line. Where moving a point by a few parts in 10**13 visibly changes the value, rounding
has spoiled it, and it is computed again with mpmath.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tangens.core.types import Value
from tangens.symbolic.binding import evaluate
from tangens.symbolic.expression import Expression

_TOLERANCE = 1e-3
"""The largest error that cannot be seen, as a fraction of the picture's height."""
_HALVINGS, _MOST_SAMPLES, _MOST_PRECISE = 16, 20_000, 5000


class Curve(NamedTuple):
    x: Value
    y: Value
    view: tuple[float, float] | None
    """The range that is worth showing, if poles take the values far beyond it."""


def values_at(formula: Expression, points: dict[Expression, Value]) -> Value:
    """Its values, with NaN where they are not real. There are too few to be worth compiling."""
    values = evaluate(formula, points, may_compile=False)
    is_real = np.isfinite(values) & (abs(values.imag) <= 1e-9 * abs(values))
    return np.where(is_real, values.real, np.nan)


def usual_range(values: Value) -> tuple[float, float]:
    """A range that holds most of the values, with room around them."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return -1.0, 1.0
    low, high = np.percentile(finite, [3, 97])
    margin = (high - low) / 2
    return max(low - margin, finite.min()), min(high + margin, finite.max())


def _is_noisy(formula: Expression, variable: Expression, x: Value, tolerance: float) -> Value:
    """Where rounding errors are visible, as they are near a removable singularity."""
    nudges = 1 + np.array([[0], [3e-13], [-7e-13], [11e-13]])
    nearby = values_at(formula, {variable: x * nudges})
    noise = np.ptp(nearby, axis=0)
    return (noise > tolerance / 10) & (noise > 1e-6 * abs(nearby[0]))


def _accurate_function(
    formula: Expression, variable: Expression, grid: Value
) -> Callable[[Value], Value]:
    """A function that evaluates within the grid's range, and uses mpmath where floats fail."""
    rough, spots = values_at(formula, {variable: grid}), slice(1, -1, 1 + grid.size // 4)
    checked, tolerance = _precise(formula, variable, grid[spots]), _tolerance(rough)
    # Rounding can give the same wrong value all around a point, so its neighbours count too.
    suspects = np.convolve(_is_noisy(formula, variable, grid, tolerance), [True] * 7)[3:-3]
    suspects |= np.nanmax(abs(checked - rough[spots]), initial=0) > _tolerance(checked)

    def values(x: Value) -> Value:
        y = values_at(formula, {variable: x})
        doubtful = (np.interp(x, grid, suspects) > 0) | _is_noisy(formula, variable, x, tolerance)
        places = np.flatnonzero(doubtful)[:_MOST_PRECISE]
        y[places] = _precise(formula, variable, x[places])
        return y

    return values


def _precise(formula: Expression, variable: Expression, x: Value) -> Value:
    import mpmath as mp

    y = values_at(formula, {variable: x})
    for at, point in enumerate(x):
        # It raises at a pole, for a complex value, or at a function that takes only floats.
        with mp.workdps(100), suppress(ArithmeticError, TypeError, ValueError):
            y[at] = float(evaluate(formula, {variable: mp.mpf(point)}))
    return np.where(np.isfinite(y), y, np.nan)


def _tolerance(values: Value) -> float:
    bottom, top = usual_range(values)
    return _TOLERANCE * max(top - bottom, 1e-9 * abs(top)) or _TOLERANCE


@np.errstate(all="ignore")
def sample(formula: Expression, variable: Expression, low: float, high: float, count: int) -> Curve:
    x = np.linspace(low, high, count)
    # Singularities tend to lie at round numbers, so shift the inner samples off those.
    x[1:-1] += (high - low) / count * 0.1371
    values = _accurate_function(formula, variable, x)
    y = values(x)
    tolerance = _tolerance(y)
    view, is_rough = usual_range(y), np.ones(count - 1, bool)
    for _ in range(_HALVINGS):
        (rough,) = np.nonzero(is_rough)
        if not rough.size or x.size > _MOST_SAMPLES:
            return Curve(x, y, None)
        middle = (x[rough] + x[rough + 1]) / 2
        left, value, right = y[rough], values(middle), y[rough + 1]
        allowed = np.maximum(tolerance, 0.01 * _distance_outside(value, view))
        bends = abs(value - (left + right) / 2) > allowed
        is_edge = np.isnan(left) != np.isnan(right)
        is_rough[rough] = bends | is_edge
        is_rough = np.insert(is_rough, rough, is_rough[rough])
        x, y = np.insert(x, rough + 1, middle), np.insert(y, rough + 1, value)
        is_rough |= _beside_peaks(y, view, tolerance)
    return _with_gaps(x, y, is_rough, view, tolerance)


def _beside_peaks(y: Value, view: tuple[float, float], tolerance: float) -> Value:
    """The intervals that may hide a pole. Three points around one can lie on a line by chance."""
    steps = np.diff(y)
    is_peak = np.pad((steps[:-1] * steps[1:] <= 0) & (_distance_outside(y[1:-1], view) > 0), 1)
    is_steep = np.pad(np.maximum(abs(steps[:-1]), abs(steps[1:])) > tolerance, 1)
    return (is_peak & is_steep)[:-1] | (is_peak & is_steep)[1:]


def _distance_outside(y: Value, view: tuple[float, float]) -> Value:
    return np.maximum(view[0] - y, y - view[1])


def _with_gaps(
    x: Value, y: Value, is_rough: Value, view: tuple[float, float], tolerance: float
) -> Curve:
    """The curve with a NaN in each interval that holds a jump or a pole."""
    (breaks,) = np.nonzero(is_rough & (abs(np.diff(y)) > 20 * tolerance))
    has_pole = bool((_distance_outside(y[breaks], view) > 0.5 * (view[1] - view[0])).any())
    x = np.insert(x, breaks + 1, (x[breaks] + x[breaks + 1]) / 2)
    return Curve(x, np.insert(y, breaks + 1, np.nan), view if has_pole else None)

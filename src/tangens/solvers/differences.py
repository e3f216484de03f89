"""Curvature from differences of the exact gradient, so that a fit need not compile a Hessian."""

import numpy as np

from tangens.core.types import Value
from tangens.solvers.fit import principal_axes
from tangens.solvers.search import EPSILON, Quadratic, Search

_WORST_ERROR, _MOST_WIDTHS = 0.1, 30


def measured_quadratic(search: Search, chosen: Value) -> Quadratic:
    """The model around the search's point in the unknowns with these indices. The rest pass."""
    x, value, gradient, *_ = search.point
    hessian = measured_hessian(search, chosen, 1e-6 * search.sizes, accuracy=1e-4)
    curvatures, rounding = np.full((2, len(x)), np.inf)
    curvatures[chosen] = np.diag(hessian)
    rounding[chosen] = 2 * EPSILON * abs(np.nan_to_num(hessian)) @ abs(x[chosen])

    def newton_step(free: Value) -> Value:
        """Negative curvatures count as positive, so that the step goes downhill."""
        step, kept = np.zeros_like(x), free[chosen]
        if kept.any():
            values, axes, scale = principal_axes(hessian[np.ix_(kept, kept)])
            slopes = axes.T @ (gradient[chosen[kept]] / scale)
            step[chosen[kept]] = -axes @ (slopes / np.maximum(abs(values), 1e-14)) / scale
        return step[free]

    def downward_axis() -> Value | None:
        step, kept = np.zeros_like(x), np.isfinite(np.diag(hessian))
        if not kept.any():
            return None
        values, axes, scale = principal_axes(hessian[np.ix_(kept, kept)])
        # Long enough to show in both the loss and the unknowns.
        length = max(np.sqrt(1e-12 * abs(value)), 1e-14 * np.max(abs(x[chosen[kept]]) * scale))
        step[chosen[kept]] = axes[:, 0] / scale * (length or 1e-36)
        return step if values[0] < -1e-5 else None

    return Quadratic(curvatures, rounding, newton_step, downward_axis)


def measured_hessian(search: Search, chosen: Value, widths: Value, accuracy: float) -> Value:
    """The Hessian in the unknowns with these indices, from differences of `widths` or wider."""
    x = search.point.x
    widths = np.where(x == 0, 1e-30, np.maximum(widths, 256 * np.spacing(abs(x))))
    columns = [_column(search, index, widths[index], accuracy)[chosen] for index in chosen]
    return np.reshape(columns, (len(chosen), len(chosen))).T


def _column(search: Search, index: int, width: float, accuracy: float) -> Value:
    """One column of the Hessian, or NaN at a kink.

    No unit is known, so the difference starts narrow. It widens until rounding no longer matters,
    which is when the differences over two unequal steps agree. Richardson's extrapolation from the
    two is accurate to second order.
    """
    here = search.point
    low, x, high = search.objective.low[index], here.x[index], search.objective.high[index]
    column, least_error = np.full_like(here.x, np.nan), _WORST_ERROR

    def difference(step: float) -> Value:
        there = here.x.copy()
        there[index] = np.clip(x + step, low, high)
        return (search.evaluate(there).gradient - here.gradient) / (there[index] - x)

    for _ in range(_MOST_WIDTHS):
        step = width if high - x > x - low else -width
        ratio = -0.5 if low <= x - step / 2 <= high else 0.5
        one, other = difference(step), difference(ratio * step)
        error = abs(one[index] - other[index]) / abs(one[index] + other[index])
        if not np.isfinite(one + other).all() or least_error < min(0.01, error):
            break
        if is_straight := one[index] == other[index] == 0:
            column = np.zeros_like(column)
        elif error < least_error:
            column, least_error = (other - ratio * one) / (1 - ratio), error
        is_flat = is_straight and here.gradient[index] == 0
        if least_error < accuracy or is_flat or width > high - low:
            break
        width *= 1e3 if is_straight else 30
    return column

"""The robust losses of `least_squares`, by SciPy's names and in SciPy's form.

Each takes the squares `z` of the scaled residuals, and gives the loss and two derivatives in `z`.
"""

from collections.abc import Callable

import numpy as np

from tangens.core.types import Value

Loss = Callable[[Value], Value]


def _huber(z: Value) -> Value:
    size = np.sqrt(np.maximum(z, 1))
    return np.array([np.where(z > 1, 2 * size - 1, z), 1 / size, (z > 1) * -0.5 / size**3])


def _soft_l1(z: Value) -> Value:
    size = np.sqrt(1 + z)
    return np.array([2 * z / (1 + size), 1 / size, -0.5 / size**3])


def _cauchy(z: Value) -> Value:
    return np.array([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


def _arctan(z: Value) -> Value:
    slope = 1 / (1 + z * z)
    return np.array([np.arctan(z), slope, -2 * z * slope**2])


LOSSES: dict[str, Loss] = {
    "huber": _huber,
    "soft_l1": _soft_l1,
    "cauchy": _cauchy,
    "arctan": _arctan,
}


def terms(loss: Loss | None, f_scale: float, residuals: Value) -> tuple[Value, Value, Value]:
    """Each residual's cost, and the cost's first and second derivatives in the residual."""
    if loss is None:
        return residuals**2 / 2, residuals, np.ones_like(residuals)
    z = (residuals / f_scale) ** 2
    value, first, second = loss(z)
    return f_scale**2 * value / 2, first * residuals, first + 2 * z * second


def variance(loss: Loss | None, f_scale: float, residuals: Value, unknowns: int) -> float:
    """What multiplies the inverse of `J.T @ J` in the covariance.

    This is Huber's formula for an M-estimator, with his correction for a small sample. For plain
    least squares it is the variance of the residuals.

    A fit passes close to a few points by design, so with a small `f_scale` the curvature at the
    residuals themselves overstates its precision. The curvature is averaged over a window instead,
    whose width shrinks as a density estimate's does.
    """
    rows = len(residuals)
    if rows <= unknowns:
        return np.inf
    _, slopes, curvatures = terms(loss, f_scale, residuals)
    width = 3 * np.median(np.sort(abs(residuals))[unknowns:]) / np.cbrt(rows)
    if loss and width:
        above, below = (terms(loss, f_scale, residuals + x)[1] for x in (width, -width))
        curvatures = (above - below) / (2 * width)
    if (curvature := np.mean(curvatures)) <= 0:
        return np.inf
    correction = 1 + unknowns / rows * np.var(curvatures) / curvature**2
    return float((correction / curvature) ** 2 * (slopes @ slopes) / (rows - unknowns))

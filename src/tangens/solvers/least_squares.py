"""SciPy's nonlinear least squares, on trees and with an exact compiled Jacobian."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.control.jacobian import jacfwd, jacrev
from tangens.core.errors import explain, name_of
from tangens.core.tracebacks import entry_point
from tangens.core.types import Function, Value
from tangens.solvers import robust
from tangens.solvers.fit import Fit, inverse_of_gram
from tangens.solvers.fit_options import least_squares_options, loosest_tolerance
from tangens.solvers.objective import Objective
from tangens.solvers.search import EPSILON, Point, Quadratic, Search, Units, power_of_two
from tangens.solvers.vectors import Layout

_TO_THE_END: dict[str, Any] = {"x_scale": "jac", "ftol": 1e-12, "xtol": 1e-12, "gtol": 1e-15}
_WITH_UNITS = {"x_scale", "xtol", "gtol", "verbose", "tr_options"}
"""With any of these options, SciPy's first run is in the user's own units."""
_FAR = 1e50
"""The residual that SciPy is shown where the model is not finite."""


@entry_point
def least_squares(
    residuals: Function,
    params: Any,
    args: Any = (),
    method: str | None = None,
    *,
    bounds: Any = None,
    loss: str | robust.Loss | None = None,
    f_scale: float = 1.0,
    callback: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """From `params`, find the tree with the least sum of squares of `residuals(tree, *args)`.

    The residuals may be any tree of arrays. The standard errors are scaled by their variance, as
    those of `scipy.optimize.curve_fit` are. A residual that is masked to a constant 0 is not data.
    Frozen leaves, NaN, `bounds`, `callback` and `progress` are treated as in `minimize`.

    `method`, `loss`, `f_scale` and the `options` are those of `scipy.optimize.least_squares`. An
    option that would have no effect is an error.

    >>> t, y = np.array([0.0, 1.0, 2.0, 3.0]), np.array([1.0, 3.1, 4.9, 7.0])
    >>> fit = least_squares(lambda p: p["start"] + p["rate"] * t - y, {"start": 0.0, "rate": 1.0})
    >>> fit.x["rate"].round(3), fit.stderr["rate"].round(3)
    (np.float64(1.98), np.float64(0.042))
    """
    outputs: Layout

    def flattened(tree: Any) -> Value:
        nonlocal outputs
        outputs = Layout(f"{name_of(residuals)}(...)", tree, are_unknowns=False)
        return outputs.vector

    if not (callable(loss) or loss in [None, "linear", *robust.LOSSES]):
        cure = f"Use a function, or one of linear, {', '.join(robust.LOSSES)}."
        raise ValueError(explain(f"least_squares has no loss {loss!r}", cure))
    if not 0 < f_scale < np.inf:
        cure = "Give the size of a residual beyond which it counts as an outlier."
        raise ValueError(explain(f"f_scale is {f_scale}, but must be positive", cure))
    if loss is None and f_scale != 1:
        cause = "least_squares has no use for f_scale without a robust loss"
        raise TypeError(explain(cause, f"Add loss=, which may be {', '.join(robust.LOSSES)}."))
    objective = Objective("least_squares", residuals, params, args, bounds, flattened)
    options = least_squares_options(method, options, objective)
    derivation = _by_columns if objective.layout.size <= outputs.size else _by_rows
    rho = loss if callable(loss) else robust.LOSSES.get(loss or "linear")
    with objective.showing_progress(progress):
        search = _Search(objective, derivation, rho, f_scale, options, callback)
        failure = search.solve()
    x, fun = search.point.x, outputs.tree(search.point.residuals * search.unit)
    return Fit(objective, x, fun, failure, search.held, search.covariance)


class _Search(Search):
    """Its points measure the residuals in `unit`, so that their squares cannot overflow."""

    def __init__(
        self,
        objective: Objective,
        derivation: Function,
        loss: robust.Loss | None,
        f_scale: float,
        options: dict[str, Any],
        callback: Function | None,
    ) -> None:
        self.derivation, self.loss, self.f_scale = derivation, loss, f_scale
        self.options, self.tolerance, self.unit = options, loosest_tolerance(options), 0.0
        objective.most_evaluations = options.get("max_nfev", 2000 * objective.layout.size)
        super().__init__(objective, callback)
        objective.require_finite(self.first.residuals, self.first.jacobian)

    def evaluate(self, x: Value) -> Point:
        """Most steps are accepted, so one program gives the residuals and their Jacobian."""
        residuals, jacobian = self.objective(self.derivation, x)
        self.unit = self.unit or power_of_two(np.max(abs(residuals)))
        residuals, jacobian = residuals / self.unit, jacobian / self.unit
        costs, slopes, _ = self._terms(residuals)
        self.objective.count(costs.sum() * self.unit**2)
        return Point(x, costs.sum(), slopes @ jacobian, residuals, jacobian)

    def _terms(self, residuals: Value) -> tuple[Value, Value, Value]:
        return robust.terms(self.loss, self.f_scale / self.unit, residuals)

    def run_scipy(self, run: int) -> None:
        x, _, _, residuals, jacobian = self.point
        moving, given = self.objective.low < self.objective.high, self.options
        if run == 0 and _WITH_UNITS & given.keys():
            self._call_scipy(moving, given, Units(), 1 / self.unit)
            return
        # Where the Jacobian is singular, "trf" can leap to the far side of the valley and stop.
        options = {"method": "dogbox" if run % 2 else "trf"} | given | (_TO_THE_END if run else {})
        # A step of 1 in any unknown changes the residuals by about their own size.
        unit, lengths = power_of_two(np.linalg.norm(residuals)), np.linalg.norm(jacobian, axis=0)
        scale = power_of_two(np.where(lengths > 0, unit / lengths, abs(x)))
        moving = self._heaviest(moving)
        self._call_scipy(moving, options, Units(x[moving], scale[moving], 1), unit)

    def _call_scipy(self, moving: Value, options: Any, units: Units, unit: float) -> None:
        """Minimize `residuals / unit` in the unknowns that are `moving`."""
        from scipy import optimize

        objective = self.objective
        start = latest = self.point

        def at(z: Value) -> Point:
            nonlocal latest
            x = start.x.copy()
            x[moving] = units.x(z)
            if not np.array_equal(x := objective.inside(x), latest.x):
                latest = self.evaluate(x)
            return latest

        def residuals(z: Value) -> Value:
            point = at(z)
            return np.where(point.is_finite, point.residuals / unit, _FAR)

        def jacobian(z: Value) -> Value:
            point = at(z)  # SciPy asks for it only at the points that it accepts.
            if point.is_finite and point.value < self.point.value:
                self.move_to(point)
            return np.nan_to_num(point.jacobian[:, moving], posinf=0, neginf=0) * units.scale / unit

        z = units.z(start.x[moving])
        settings = {
            "bounds": (units.z(objective.low[moving]), units.z(objective.high[moving])),
            "loss": self.loss or "linear",
            "f_scale": self.f_scale / self.unit / unit,
            "max_nfev": 1000 * len(z),
        }
        found = optimize.least_squares(residuals, z, jacobian, **_TO_THE_END | settings | options)
        jacobian(found.x)  # "lm" does not always ask for it at its last point.

    def quadratic(self) -> Quadratic:
        """Gauss-Newton's. A robust loss gives each row a weight, which is kept positive."""
        x, _, _, residuals, jacobian = self.point
        _, slopes, curvatures = self._terms(residuals)
        least = 1e-3 * np.where(residuals == 0, 1, abs(slopes / residuals))
        weights = np.sqrt(np.maximum(np.maximum(curvatures, least), 1e-300))
        weighted = jacobian * weights[:, None]

        def newton_step(free: Value) -> Value:
            step, kept = np.zeros_like(x), self._heaviest(free)
            rows = weighted[:, kept].any(axis=1)
            step[kept] = _solved(weighted[np.ix_(rows, kept)], -(slopes / weights)[rows], 1e-14)[0]
            return step[free]

        rounding = 2 * EPSILON * (abs(weighted) @ abs(x)) @ abs(weighted)
        return Quadratic(np.sum(weighted**2, axis=0), rounding, newton_step)

    def _heaviest(self, chosen: Value) -> Value:
        """Leave out the unknowns whose residuals are all below the rounding of the others'."""
        jacobian = self.point.jacobian
        lengths = np.linalg.norm(jacobian, axis=0)
        weights = np.nan_to_num(_magnitudes(self.point) @ abs(jacobian) / lengths)
        return chosen & ((weights == 0) | (weights >= 1e-12 * np.max(weights[chosen])))

    def solve(self) -> str | None:
        failure = super().solve()
        if failure or self.loss or not _hides_a_step(self.point, ~self.held):
            return failure
        return "the largest residuals hide the others in their rounding. Give them similar sizes."

    def is_near(self, distances: Value) -> Value:
        """Where the step would change the residuals that it touches by a tiny share."""
        _, _, _, residuals, jacobian = self.point
        slopes = self._terms(residuals)[1]
        touched = abs(slopes) @ abs(jacobian) / np.sum(jacobian**2, axis=0)
        return distances <= (np.sqrt(self.tolerance) or 1e-7) * touched

    def loss_unit(self) -> float:
        return float(self.point.value)

    def covariance(self, free: Value) -> Value:
        _, _, _, residuals, jacobian = self.point
        is_data = (residuals != 0) | jacobian.any(axis=1)
        f_scale = self.f_scale / self.unit
        variance = robust.variance(self.loss, f_scale, residuals[is_data], free.sum())
        inverse = inverse_of_gram(jacobian[:, free])
        if variance == np.inf:
            return np.full_like(inverse, np.inf)
        inverse[np.isfinite(inverse)] *= variance
        return inverse


def _magnitudes(point: Point) -> Value:
    """About how large the terms of each residual are, which sets its rounding error."""
    return abs(point.residuals) + abs(point.jacobian) @ abs(point.x)


def _solved(jacobian: Value, target: Value, cutoff: float) -> tuple[Value, Value]:
    """A linear least-squares solution, and the singular values once the columns have length 1."""
    lengths = np.maximum(np.linalg.norm(jacobian, axis=0), 1e-300)
    solution, _, _, singular = np.linalg.lstsq(jacobian / lengths, target, rcond=cutoff)
    return solution / lengths, singular


def _hides_a_step(point: Point, free: Value) -> bool:
    """Whether light residuals still fall along a narrow valley that far heavier ones have cut.

    No slope along an axis shows that. The sign of such a valley is a Jacobian that looks singular,
    but is less so once its rows are scaled alike.
    """
    sizes = _magnitudes(point)
    rows = (sizes > 0) & point.jacobian[:, free].any(axis=1)
    sizes, residuals, jacobian = sizes[rows], point.residuals[rows], point.jacobian[rows][:, free]
    if not rows.any() or sizes.min() > 1e-4 * sizes.max():
        return False
    step, singular = _solved(jacobian, residuals, 1e-13)
    jacobian, residuals = jacobian / sizes[:, None], residuals / sizes
    even_step, even_singular = _solved(jacobian, residuals, 1e-4)
    rank = np.sum(even_singular > 1e-4)
    if np.sum(singular > 1e-6) >= rank:
        return False
    change = jacobian @ (step if np.sum(singular > 1e-12) >= rank else even_step)
    return bool(np.linalg.norm(change) > np.linalg.norm(1e-4 * abs(residuals) + 1e-10))


def _with_jacobian(jacobian: Function, residuals: Function, x: Value) -> list[Value]:
    matrix, values = jacobian(lambda x: (residuals(x),) * 2, has_aux=True)(x)
    return [values, matrix]


_by_columns, _by_rows = partial(_with_jacobian, jacfwd), partial(_with_jacobian, jacrev)

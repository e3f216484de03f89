"""SciPy's nonlinear least squares, on trees and with an exact compiled Jacobian."""

from typing import Any

import numpy as np

from tangens.control.jacobian import jacfwd, jacrev
from tangens.core.errors import name_of
from tangens.core.tracebacks import entry_point
from tangens.core.types import Value
from tangens.solvers.fit import Fit, inverse_of_gram, stalled
from tangens.solvers.objective import Objective
from tangens.solvers.vectors import Function, Layout

_TO_THE_END = {"ftol": 1e-12, "xtol": 1e-12, "gtol": 1e-15}
_FAR = 1e50


@entry_point
def least_squares(
    residuals: Function,
    params: Any,
    args: Any = (),
    method: str | None = None,
    *,
    bounds: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """From `params`, find the tree with the least sum of squares of `residuals(tree, *args)`.

    The residuals may be any tree of arrays. The standard errors are scaled by their variance, as
    those of `scipy.optimize.curve_fit` are. Frozen leaves, NaN, `bounds` and `progress` are treated
    as in `minimize`. `method` and the `options`, such as `loss="huber"`, are those of
    `scipy.optimize.least_squares`, but by default it scales by the Jacobian and runs to the end.

    >>> t, y = np.array([0.0, 1.0, 2.0, 3.0]), np.array([1.0, 3.1, 4.9, 7.0])
    >>> fit = least_squares(lambda p: p["start"] + p["rate"] * t - y, {"start": 0.0, "rate": 1.0})
    >>> fit.x["rate"].round(3), fit.stderr["rate"].round(3)
    (np.float64(1.98), np.float64(0.042))
    """
    outputs: Layout

    def flattened(tree: Any) -> Value:
        nonlocal outputs
        outputs = Layout(f"{name_of(residuals)}(...)", tree)
        return outputs.vector

    objective = Objective("least_squares", residuals, params, args, bounds, flattened)
    size = objective.layout.size
    with objective.counting(progress) as count:
        search = _Search(objective, _by_columns if size <= outputs.size else _by_rows, count)
        # Where the Jacobian is singular, "trf" can leap to the far side of the valley and stop.
        for name in [method] if method else ["trf", "dogbox"]:
            result = search.run(name, options)
            held, failure = search.judge(result, is_strict=not _TO_THE_END.keys() & options)
            if not (failure and result.success):
                break

    def covariance(free: Value) -> Value:
        spare = outputs.size - free.sum()
        inverse = inverse_of_gram(result.jac[:, free[search.moving]])
        if spare <= 0:
            return np.full_like(inverse, np.inf)
        inverse[np.isfinite(inverse)] *= 2 * result.cost / spare
        return inverse

    return Fit(
        objective, search.x, outputs.tree(result.fun * search.unit), failure, held, covariance
    )


class _Search:
    """Runs SciPy on the parameters that can move, with residuals in units of the first."""

    def __init__(self, objective: Objective, derivation: Function, count: Function) -> None:
        self.objective, self.derivation, self.count = objective, derivation, count
        self.x, self.moving = objective.start, objective.low < objective.high
        self._evaluate(objective.start[self.moving])
        objective.require_finite(*self._found)
        self.unit = np.ldexp(1.0, np.frexp(np.max(abs(self._found[0])))[1])

    def _whole(self, z: Value) -> Value:
        x = self.objective.start.copy()
        x[self.moving] = z
        return x

    def run(self, method: str, options: dict[str, Any]) -> Any:
        """One call of SciPy, which goes on from `x` and moves it."""
        from scipy import optimize

        objective, moving = self.objective, self.moving
        start = self.x[moving]
        if not moving.any():
            values = self._residuals(start)
            return optimize.OptimizeResult(success=True, fun=values, jac=self._jacobian(start))
        options = {"x_scale": "jac", "max_nfev": 1000 * len(start), **_TO_THE_END, **options}
        options["f_scale"] = options.get("f_scale", 1.0) / self.unit
        bounds = objective.low[moving], objective.high[moving]
        # SciPy divides by zero on its way, where a parameter has no effect or the fit is exact.
        with np.errstate(all="ignore"):
            result = optimize.least_squares(
                self._residuals, start, self._jacobian, bounds, method, **options
            )
        self.x = self._whole(result.x)
        return result

    def judge(self, result: Any, is_strict: bool) -> tuple[Value, str | None]:
        """Which parameters a bound holds, and why the run has failed, if it has."""
        gradient, lengths = np.zeros((2, len(self.x)))
        gradient[self.moving] = result.get("grad", ())
        lengths[self.moving] = np.linalg.norm(result.jac, axis=0)
        held = self.objective.held(self.x, gradient)
        if not (result.success and is_strict):
            return held, None if result.success else str(result.message)
        # The residuals must be square to each column, or Gauss-Newton's step along it negligible.
        square = 1e-3 * np.sqrt(result.get("cost", 0))
        level = lengths * np.maximum(square, 1e-6 * lengths * self.objective.sizes(self.x))
        return held, stalled(self.objective, held | (abs(gradient) <= level))

    def _evaluate(self, z: Value) -> None:
        """Most steps are accepted, so one program gives the residuals and their Jacobian."""
        self._at, self._found = z.copy(), self.objective(self.derivation, self._whole(z))
        self.count(np.vdot(self._found[0], self._found[0]) / 2)

    def _residuals(self, z: Value) -> Value:
        if not np.array_equal(z, self._at):
            self._evaluate(z)
        values, jacobian = self._found
        is_finite = np.isfinite(values).all() and np.isfinite(jacobian).all()
        return values / self.unit if is_finite else np.full_like(values, _FAR)

    def _jacobian(self, z: Value) -> Value:
        self._residuals(z)
        return self._found[1][:, self.moving] / self.unit


def _by_columns(residuals: Function, x: Value) -> list[Value]:
    return list(jacfwd(_twice(residuals), has_aux=True)(x))[::-1]


def _by_rows(residuals: Function, x: Value) -> list[Value]:
    return list(jacrev(_twice(residuals), has_aux=True)(x))[::-1]


def _twice(function: Function) -> Function:
    return lambda x: (function(x),) * 2

"""SciPy's minimizers, on trees and with exact compiled derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tangens.control.jacobian import hessian
from tangens.core.boundary import scalar_operand
from tangens.core.errors import explain, name_of
from tangens.core.tracebacks import entry_point
from tangens.core.types import FLOAT64, Value
from tangens.numpy.dispatch import as_dtype
from tangens.solvers.fit import Fit, inverse_of_hessian, principal_axes, stalled
from tangens.solvers.objective import Objective
from tangens.solvers.vectors import Function
from tangens.transforms.derivatives import grad, jvp, value_and_grad


class Method(NamedTuple):
    needs: str
    """The highest derivative, by SciPy's name for it."""
    takes_bounds: bool = False


_METHODS = {
    **dict.fromkeys(["nelder-mead", "powell", "cobyla", "cobyqa"], Method("fun", True)),
    **dict.fromkeys(["l-bfgs-b", "tnc", "slsqp"], Method("jac", True)),
    **dict.fromkeys(["bfgs", "cg"], Method("jac")),
    **dict.fromkeys(["newton-cg", "trust-ncg", "trust-krylov"], Method("hessp")),
    **dict.fromkeys(["dogleg", "trust-exact"], Method("hess")),
    "trust-constr": Method("hessp", True),
}
_TO_THE_END = {
    "bfgs": {"gtol": 1e-14, "xrtol": 1e-9},
    "l-bfgs-b": {"gtol": 0.0, "ftol": 1e-14, "maxcor": 20},
}
_FEW, _MOST_RUNS, _NEWTON_STEPS = 100, 8, 20
_AT_LIMIT, _NO_PROGRESS = 1, 2
"""SciPy's statuses, for the methods that take a gradient."""


@entry_point
def minimize(
    loss: Function,
    params: Any,
    args: Any = (),
    method: str | None = None,
    *,
    bounds: Any = None,
    tol: float | None = None,
    options: dict[str, Any] | None = None,
    callback: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
) -> Fit:
    """Find the tree, starting from `params`, at which `loss(tree, *args)` is least.

    Frozen leaves keep their values, and reach `loss` unfrozen. Where the loss or its gradient is
    not finite, the search steps back. The standard errors take the loss as a negative
    log-likelihood, and come from its exact Hessian.

    method, tol, options: as in `scipy.optimize.minimize`. The default is BFGS, or L-BFGS-B with
        bounds or over 100 parameters. Without a tolerance, these two run until they gain no more.
    bounds: `(low, high)`. Each is a tree like `params`; a number or None can stand for a branch.
    callback: receives the parameters after each iteration.
    progress: whether to show a bar. By default a long run on a terminal does, if tqdm is installed.

    >>> fit = minimize(lambda p: (p["a"] - 3) ** 2 / 8 + p["b"] ** 2, {"a": 0.0, "b": 1.0})
    >>> fit.x["a"].round(6), fit.stderr["a"]
    (np.float64(3.0), np.float64(2.0))
    """

    def scalar(value: Any) -> Value:
        cure = "It must be one real number. Sum it, or pass residuals to tg.least_squares."
        return as_dtype(
            scalar_operand(value, "iuf", f"the result of {name_of(loss)}", cure), FLOAT64
        )

    objective = Objective("minimize", loss, params, args, bounds, scalar)
    name = _checked_method(method, objective)
    is_thorough = (
        name in _TO_THE_END and tol is None and not {"ftol", "gtol", "xrtol"} & set(options or ())
    )
    with objective.counting(progress) as count:
        search = _Search(objective, name, count, callback)
        result = search.thoroughly(options) if is_thorough else search.run(tol, options)

    x, value, gradient = search.final
    held = objective.held(x, gradient)
    is_smooth = _METHODS[name].needs != "fun"
    if not (result.success or (is_smooth and result.status == _NO_PROGRESS)):
        failure: str | None = str(result.message)
    elif is_thorough or not result.success or (is_smooth and search.has_stepped_back):
        failure = stalled(objective, held | search.is_level())
    else:
        failure = None

    def covariance(free: Value) -> Value:
        return inverse_of_hessian(objective(_hessian, x)[0][np.ix_(free, free)])

    return Fit(objective, x, value, failure, held, covariance)


def _checked_method(method: str | None, objective: Objective) -> str:
    is_bounded = objective.is_bounded
    name = str(
        method or ("l-bfgs-b" if is_bounded or objective.layout.size > _FEW else "bfgs")
    ).lower()
    suitable = [name for name, x in _METHODS.items() if x.takes_bounds or not is_bounded]
    if name not in suitable:
        cause = f"minimize has no method {method!r}{' that takes bounds' if is_bounded else ''}"
        raise ValueError(explain(cause, f"Use one of {', '.join(suitable)}."))
    return name


class Point(NamedTuple):
    x: Value
    value: Value
    gradient: Value


class _Search:
    """Runs SciPy, and shows it a slope back up wherever the loss is not finite."""

    def __init__(
        self, objective: Objective, method: str, count: Function, callback: Function | None
    ) -> None:
        self.objective, self.method, self.count, self.callback = objective, method, count, callback
        self.needs = _METHODS[method].needs
        self.first = self._point(objective.start)
        objective.require_finite(*self.first[1:])
        self.final = self._best = self._last_iterate = self.first
        self._highest, self.has_stepped_back = self.first.value, False

    def thoroughly(self, options: dict[str, Any] | None) -> Any:
        """Begin again in other units until that gains nothing, as bad scaling stops BFGS early.

        A few parameters most likely differ in their units, and many are most likely alike.
        """
        is_small, is_settled = len(self.first.x) <= _FEW, False
        for run in range(_MOST_RUNS):
            x, before, _ = self.final
            scale = _power_of_two(self.objective.sizes(x)) if (run + is_small) % 2 else 1.0
            result = self.run(
                None, _TO_THE_END[self.method] | (options or {}), scale, _unit(before)
            )
            if result.status > _NO_PROGRESS or (result.status == _AT_LIMIT and options):
                break
            if is_settled and not self._has_gained(before):
                break
            is_settled = not (
                is_small and all(self._gains_by_newton() for _ in range(_NEWTON_STEPS))
            )
        return result

    def _has_gained(self, before: Value) -> bool:
        return bool(before - self.final.value > 1e-10 * max(abs(before), _unit(self.first.value)))

    def _gains_by_newton(self) -> bool:
        """Try a step along a narrow valley, which BFGS takes for the bottom.

        Differences of the gradient give a Hessian that is good enough, and need no compiling.
        """
        objective, (x, before, gradient) = self.objective, self.final
        free = ~objective.held(x, gradient)
        axes = np.diag(objective.sizes(x))[free]

        def curvatures(axis: Value) -> Value:
            ahead, behind = (self._point(objective.inside(x + h * axis)) for h in (1e-5, -1e-5))
            length = (ahead.x - behind.x).sum() / axis.sum()
            return axes @ (ahead.gradient - behind.gradient) / length

        with np.errstate(all="ignore"):
            hessian = np.array(list(map(curvatures, axes)))
        if not (free.any() and np.isfinite(hessian).all() and hessian.any()):
            return False
        values, vectors, scale = principal_axes(hessian)
        directions = (vectors.T / scale) @ axes
        step = -(directions @ gradient / np.maximum(abs(values), 1e-14)) @ directions
        for share in 0.25 ** np.arange(8):
            trial = self._point(objective.inside(x + share * step))
            if _is_finite(trial) and trial.value < before:
                self.final = self._best = self._last_iterate = trial
                break
        return self._has_gained(before)

    def run(self, tol: float | None, options: Any, scale: Value = 1.0, unit: float = 1.0) -> Any:
        """One call of SciPy, from `final`, on `x / scale` and the loss over `unit`."""
        from scipy import optimize

        objective = self.objective

        def scaled(z: Value) -> Any:
            _, value, gradient = self._finite_point(z * scale)
            return value / unit if self.needs == "fun" else (value / unit, gradient * scale / unit)

        def on_iteration(z: Value, *_: Any) -> None:
            self._last_iterate = self._best
            if self.callback:
                self.callback(objective.layout.tree(z * scale, rounded=True))

        settings: dict[str, Any] = {"jac": self.needs != "fun", "callback": on_iteration}
        if self.needs in _CURVATURES:
            derivation = _CURVATURES[self.needs]
            settings[self.needs] = lambda *x: np.nan_to_num(
                objective(derivation, *x)[0], posinf=0, neginf=0
            )
        if objective.is_bounded:
            settings["bounds"] = optimize.Bounds(objective.low / scale, objective.high / scale)
        start = self.final.x / scale
        with np.errstate(all="ignore"):  # SciPy overflows on a loss that has no minimum.
            result = optimize.minimize(
                scaled, start, (), self.method, tol=tol, options=options, **settings
            )
        result.setdefault("status", 0)
        reached = self._point(objective.inside(result.x * scale))
        # A line search that gives up forgets the lower points that it passed.
        is_sound = _is_finite(reached) and not (
            self.method in _TO_THE_END and self._best.value < reached.value
        )
        self.final = self._last_iterate = reached if is_sound else self._best
        return result

    def is_level(self) -> Value:
        """Where the final slope is negligible, against the loss or the first slope."""
        x, value, gradient = self.final
        sizes = self.objective.sizes(x)
        steepest = np.max(abs(self.first.gradient) * self.objective.sizes(self.first.x))
        level = max(1e-4 * abs(value), 1e-4 * _unit(self.first.value), 1e-7 * steepest)
        return abs(gradient) * sizes <= level

    def _point(self, x: Value) -> Point:
        if self.needs == "fun":
            value, gradient = self.objective(_value, x)[0], np.zeros_like(x)
        else:
            value, gradient = self.objective(_value_and_gradient, x)
        self.count(value)
        return Point(x, value, gradient)

    def _finite_point(self, x: Value) -> Point:
        point = self._point(x)
        if _is_finite(point):
            self._best = point if point.value < self._best.value else self._best
            self._highest = max(self._highest, point.value)
            return point
        self.has_stepped_back = True
        if self.needs == "fun":
            return point._replace(value=self._highest + abs(self._highest) + 1)
        # The parabola from the last iterate whose lowest point is a quarter of the way here.
        origin, value, gradient = self._last_iterate
        rise = abs(gradient @ np.nan_to_num(x - origin))
        return Point(x, np.nextafter(value + rise, np.inf), -3 * gradient)


def _is_finite(point: Point) -> bool:
    return bool(np.isfinite(point.value) and np.isfinite(point.gradient).all())


def _unit(value: Value) -> float:
    """What to divide a small loss by, as SciPy takes changes far below 1 for none."""
    return float(_power_of_two(abs(value))) if 1e-150 < abs(value) < 1 else 1.0


def _power_of_two(x: Value) -> Value:
    """One near `x`, by which scaling is exact."""
    return np.ldexp(0.5, np.frexp(x)[1])


def _value(loss: Function, x: Value) -> list[Value]:
    return [loss(x)]


def _value_and_gradient(loss: Function, x: Value) -> list[Value]:
    return list(value_and_grad(loss)(x))


def _hessian(loss: Function, x: Value) -> list[Value]:
    return [hessian(loss)(x)]


def _hessian_product(loss: Function, x: Value, direction: Value) -> list[Value]:
    return [jvp(grad(loss), (x,), (direction,))[1]]


_CURVATURES: dict[str, Function] = {"hess": _hessian, "hessp": _hessian_product}

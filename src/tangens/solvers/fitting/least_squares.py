"""Nonlinear least squares, on trees and with an exact compiled Jacobian."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from tangens.core.boundary import scalar_operand
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import is_staging, is_tracing
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Tracer, is_numeric, operand
from tangens.core.types import BOOL, Function, Value
from tangens.primitives.logic import stop_gradient
from tangens.solvers.fitting import robust
from tangens.solvers.fitting.covariance import Covariance, inverse_of_gram
from tangens.solvers.fitting.fit import Fit
from tangens.solvers.fitting.inference import Inference
from tangens.solvers.fitting.objective import Objective
from tangens.solvers.fitting.options import least_squares_options
from tangens.solvers.fitting.running import solved
from tangens.solvers.fitting.search import Ending
from tangens.solvers.fitting.squares import SumOfSquares, power_of_two
from tangens.solvers.fitting.walk import NO_DATA
from tangens.solvers.matrices import Matrix, entrywise
from tangens.solvers.vectors import Layout
from tangens.sparsity.patterns import pattern_for_solver
from tangens.transforms.derivatives import jvp
from tangens.tree.containers import tree_leaves


@entry_point
def least_squares(
    residuals: Function,
    params: Any,
    args: Any = (),
    method: str | None = None,
    *,
    bounds: Any = None,
    domain: Any = None,
    sigma: Any = None,
    where: Any = None,
    loss: str | robust.Loss | None = None,
    f_scale: Any = 1.0,
    callback: Callable[[Any], Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Fit:
    """From `params`, find the tree with the least sum of squares of `residuals(tree, *args)`.

    The residuals may be any tree of arrays. It compiles, maps and differentiates, and treats frozen
    leaves, NaN, `bounds`, `domain`, `callback` and `progress`, as `minimize` does. The default
    method is Levenberg and Marquardt's. A large Jacobian that is sparse is found to be so, and is
    stored and factored as one.

    sigma: the residuals' known standard deviations, by which they are divided. Without it, the
        standard errors are scaled by the residuals' variance, as `scipy.optimize.curve_fit`'s are.
    where: which residuals are data. The others may be NaN. Like `sigma`, it is a tree like the
        residuals. A residual that the function itself masks to 0, with `np.where` or a weight of 0,
        is not data either.
    method, loss, f_scale, options: as in `scipy.optimize.least_squares`, which runs first if
        `method` is given. An option that would have no effect is an error.

    >>> t, y = np.array([0.0, 1.0, 2.0, 3.0]), np.array([1.0, 3.1, 4.9, 7.0])
    >>> fit = least_squares(lambda p: p["start"] + p["rate"] * t - y, {"start": 0.0, "rate": 1.0})
    >>> fit.x["rate"].round(3), fit.stderr["rate"].round(3)
    (np.float64(1.98), np.float64(0.042))
    """
    weights = _Weights(name_of(residuals), sigma, where, _checked_scale(loss, f_scale))
    objective = Objective("least_squares", residuals, params, args, bounds, domain, weights.apply)
    weights.settle()
    limits, options = least_squares_options(method, options, objective)
    graph, rows = objective.model.graph, weights.layout.size
    needs_dense = method == "lm" or options.get("tr_solver") == "exact"
    pattern = None if needs_dense else pattern_for_solver(graph, objective.model.captured)
    rho = loss if callable(loss) else robust.LOSSES.get(loss or "linear")
    if callable(loss) and is_tracing():
        rho = robust.traced_loss(loss, rows)
    cost, driver = SumOfSquares(rho, pattern, objective.domain.size <= rows), None
    if options:
        from tangens.solvers.fitting.scipy_methods import least_squares_by_scipy

        scale = 1.0 if weights.f_scale is None else stop_gradient(weights.f_scale)
        driver = partial(least_squares_by_scipy, options=options, f_scale=operand(scale))
    ending = solved(objective, cost, limits, callback, progress, driver)
    if where is not None:
        ending = ending._replace(status=np.where(weights.given.any(), ending.status, NO_DATA)[()])
    return Fit(_Regression(objective, cost, ending, weights))


def _checked_scale(loss: Any, f_scale: Any) -> Value | None:
    """`f_scale`, if the loss is robust."""
    if not (callable(loss) or loss in [None, "linear", *robust.LOSSES]):
        cure = f"Use a function, or one of linear, {', '.join(robust.LOSSES)}."
        raise ValueError(explain(f"least_squares has no loss {loss!r}", cure))
    cure = "Give the size of a residual beyond which it counts as an outlier."
    scale = scalar_operand(f_scale, "iuf", "f_scale", cure)
    is_known = not (is_staging() and isinstance(scale, Tracer))
    if is_known and not 0 < scale < np.inf:
        raise ValueError(explain(f"f_scale is {f_scale}, but must be positive", cure))
    if loss is None and (not is_known or scale != 1):
        cause = "least_squares has no use for f_scale without a robust loss"
        raise TypeError(explain(cause, f"Add loss=, which may be {', '.join(robust.LOSSES)}."))
    return None if loss in (None, "linear") else _positive(scale)


def _positive(x: Value) -> Value:
    return np.where(x > 0, x, np.nan)[()]


class _Weights:
    """Turns the user's residuals into the vector whose squares are summed."""

    layout: Layout

    def __init__(self, name: str, sigma: Any, where: Any, f_scale: Value | None) -> None:
        self.name, self.sigma, self.where, self.f_scale = name, sigma, where, f_scale
        for leaf in tree_leaves(where):
            if (dtype := operand(leaf).dtype if is_numeric(leaf) else type(leaf)) != BOOL:
                cure = "Give true for each residual that is data, as in where=~np.isnan(y)."
                raise TypeError(explain(f"where holds {dtype}, and not booleans", cure))

    def apply(self, tree: Any) -> Value:
        self.layout = Layout(f"{self.name}(...)", tree, are_unknowns=False)
        vector = self.layout.vector
        if self.sigma is not None:
            vector = vector / _positive(self.layout.spread(self.sigma, "sigma", 1.0))
        if self.f_scale is not None:
            vector = vector / self.f_scale
        return vector if self.where is None else np.where(self.is_data(), vector, 0)

    def is_data(self) -> Value:
        return self.layout.spread(self.where, "where", 1.0) > 0

    def settle(self) -> None:
        """Once the residuals' layout is known, check `sigma`, and keep its logs and `where`."""
        self.given = self.is_data()
        if self.sigma is None:
            return
        sigma = np.where(self.given, self.layout.spread(self.sigma, "sigma", 1.0), 1)
        if not is_staging() and not np.all(sigma > 0):
            cause = f"sigma is not positive for {self.layout.names()[np.argmin(sigma > 0)]}"
            raise ValueError(explain(cause, "Mend it, or leave that residual out with where=."))
        self.log_sigma = np.log(sigma)


class _Regression(Inference):
    cost: SumOfSquares

    def __init__(
        self, objective: Objective, cost: SumOfSquares, ending: Ending, weights: _Weights
    ) -> None:
        super().__init__(objective, cost, ending)
        self.weights = weights
        self.knows_noise = weights.sigma is not None and not cost.loss

    @cached_property
    def _linearized(self) -> tuple[Value, Matrix]:
        return self.cost.at(self.objective.model, self.x)

    @cached_property
    def _is_data(self) -> Value:
        residuals, jacobian = self._linearized
        is_live = (residuals != 0) | (entrywise(abs, jacobian) @ np.ones(len(self.x)) > 0)
        is_given = self.weights.given
        if not is_staging() and np.all(is_live | ~is_given):
            return is_live
        from tangens.solvers.fitting.padding import is_padding

        return is_live | (is_given & ~is_padding(self.objective.model.frozen(), self.ending.x))

    @cached_property
    def _unit(self) -> Value:
        """In this, the squares of the residuals stay in range."""
        if self.knows_noise or self.cost.loss:
            return 1.0
        return power_of_two(stop_gradient(np.max(abs(self._linearized[0]))))

    @cached_property
    def _dispersion(self) -> tuple[Value, Value]:
        if self.knows_noise:
            return 1.0, 1.0
        residuals, unknowns = self._linearized[0] / self._unit, np.sum(~self.ending.held)
        return robust.dispersion(self.cost.loss, residuals, self._is_data, unknowns)

    def fun(self) -> Any:
        residuals, f_scale = self.shown(self._linearized[0]), self.weights.f_scale
        return self.weights.layout.tree(operand(residuals * (1.0 if f_scale is None else f_scale)))

    def dof(self) -> Value:
        return np.sum(self._is_data) - np.sum(~self.ending.held)

    def error_dof(self) -> Value:
        return None if self.knows_noise else self.dof()

    def deviance(self) -> Value:
        residuals, rows = self._linearized[0] / self._unit, np.sum(self._is_data)
        if self.cost.loss:
            return np.nan
        if self.knows_noise:
            logs = np.sum(np.where(self._is_data, self.weights.log_sigma, 0))
            return residuals @ residuals + 2 * logs + rows * np.log(2 * np.pi)
        log_variance = np.log(residuals @ residuals / rows) + 2 * np.log(self._unit)
        return rows * (np.log(2 * np.pi) + log_variance + 1)

    def cost_unit(self) -> Value:
        variance, curvature = self._dispersion
        return variance * abs(curvature) * self._unit**2 / 2

    def fits_in(self, largest: int) -> bool:
        return self._is_sparse or super().fits_in(largest)

    @property
    def _is_sparse(self) -> bool:
        return bool(self.cost.pattern) and self.objective.domain.is_elementwise

    def covariance(self) -> Covariance:
        jacobian, free = self._linearized[1] * (1 / self._unit), ~self.ending.held
        variance, domain = self._dispersion[0] * self.validity, self.objective.domain
        if not self._is_sparse:
            dense = jacobian.toarray() if self.cost.pattern else jacobian
            return self.natural(inverse_of_gram(dense, free).times(variance))
        from tangens.solvers.fitting.sparse_covariance import SparseCovariance

        slopes = jvp(domain.natural, (self.x,), (np.ones(domain.size),))[1]
        jacobian = jacobian.scaled(columns=np.where(slopes > 0, 1 / slopes, 0))
        return SparseCovariance(jacobian, variance, free)

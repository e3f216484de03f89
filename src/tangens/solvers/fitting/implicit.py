"""The derivatives of a minimum, which is a root of the gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangens.core.graph import Graph
from tangens.core.interpreter import Params, current
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import operand
from tangens.core.types import Function, Value, type_of
from tangens.primitives.logic import stop_gradient
from tangens.solvers.fitting.determined import require_determined
from tangens.solvers.fitting.objective import Objective
from tangens.solvers.fitting.search import Cost, Ending
from tangens.solvers.fitting.walk import FOUND
from tangens.solvers.matrices import Matrix, balanced, entrywise, is_finite, scaled, shifted
from tangens.solvers.root.implicit import Implicit
from tangens.sparse.pattern import Pattern
from tangens.sparse.solving import factor
from tangens.sparsity.compression import jacobian_on
from tangens.sparsity.patterns import FEWEST_UNKNOWNS, pattern_for_solver

_BALANCINGS = 6


@dataclass(frozen=True)
class _Stationarity:
    """What is zero at a minimum: each slope, or for an unknown that is held, its gap to the bound.

    It is traced only if a derivative is asked for.
    """

    cost: Cost
    graph: Graph

    def __call__(self, x: Value, bound: Value, held: Value, validity: Value, *rest: Value) -> Any:
        gradient = self.cost.gradient(lambda x: self.graph(operand(x), *rest)[0], x)
        return [operand(np.where(held, x - bound, gradient) * validity)]


class _Scaled(Implicit):
    """The conditions for a minimum, whose Jacobian is factored with its units taken out."""

    def _units(self, jacobian: Matrix) -> tuple[Value, Value | None]:
        """Each unknown's unit, and perhaps a mask of those that have no curvature."""
        raise NotImplementedError

    def _correction(self, x: Value, parameters: Sequence[Value], **params: Any) -> Function:
        """An unknown without curvature has no derivative, but does not spoil the others'."""
        residual, pattern = params["residual"], self.pattern(x, parameters, params)
        jacobian = jacobian_on(pattern, lambda x: residual(operand(x), *parameters)[0], x)
        units, is_flat = self._units(jacobian)
        matrix = scaled(jacobian, units, units)
        matters = np.broadcast_to(is_finite(jacobian), x.shape)  # After a failure, it is all NaN.
        if is_flat is not None:
            matrix, matters = shifted(matrix, 1.0 * is_flat), matters & ~is_flat
        factors = factor(matrix)
        units = units * require_determined(residual, [x, *parameters], units, factors, matters)

        def correction(b: Value) -> list[Value]:
            change = units * factors.solve(units * b)
            if is_flat is not None:
                change = np.where(is_flat, np.where(is_flat, np.nan, 0) * b, change)
            return [operand(-change)]

        return correction


class _Minimum(_Scaled):
    def pattern(self, x: Value, parameters: Sequence[Value], params: Params) -> Pattern | None:
        if len(x) < FEWEST_UNKNOWNS:
            return None
        graph = closed_graph(params["residual"], map(type_of, [x, *parameters]))
        return pattern_for_solver(graph, parameters)

    def _units(self, jacobian: Matrix) -> tuple[Value, Value]:
        """Those that make the Hessian's diagonal 1."""
        sizes = np.sqrt(abs(stop_gradient(jacobian.diagonal())))
        is_flat = sizes == 0
        return 1 / (sizes + is_flat), is_flat


class _ConstrainedMinimum(_Scaled):
    def _units(self, jacobian: Matrix) -> tuple[Value, None]:
        """The diagonal has zeros, so they are those in which each row adds up to about 1."""
        sizes = entrywise(lambda x: abs(stop_gradient(x)), jacobian)
        return balanced(sizes, np.ones(jacobian.shape[0]), _BALANCINGS), None


_minimum = _Minimum("minimum")
constrained_minimum = _ConstrainedMinimum("constrained_minimum")


def following(objective: Objective, cost: Cost, ending: Ending) -> Value:
    """The search's answer, which follows the data and the bounds. A failure's derivative is NaN."""
    x, (low, high), model = ending.x, objective.bounds, objective.model
    bound = np.where(ending.held, np.where(x - low <= high - x, low, high), 0)
    validity = np.where(ending.status == FOUND, 1.0, np.nan)
    operands = [*map(operand, (x, bound, ending.held, validity)), *model.captured]
    params = {"residual": _Stationarity(cost, model.graph.silent)}
    return current().apply(_minimum, operands, params)[0]

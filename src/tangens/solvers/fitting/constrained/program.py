"""A nonlinear program on plain values, with compiled sparse derivatives."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from tangens.control.execution import run_compiled
from tangens.core.graph import Graph
from tangens.core.rewriting import closed_graph
from tangens.core.tangent import Tangent
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.solvers.fitting.bounds import Bounds
from tangens.solvers.fitting.objective import Model
from tangens.sparse.pattern import Pattern, derived_once
from tangens.sparsity.compression import jacobian_on
from tangens.sparsity.patterns import pattern_of
from tangens.transforms.derivatives import tangent_values
from tangens.transforms.reverse import record


class Candidate(NamedTuple):
    """A point, and the state of its *rows*: the constraints, and then the unknowns themselves."""

    x: Value
    multipliers: Value
    """The loss's gradient plus the rows' gradients times these is zero at a minimum."""
    sides: Value
    """-1 where the lower limit is active, 1 where the upper one is, and otherwise 0."""


class Program:
    """Minimize `values(x)[0]`, with `values(x)[1:]` within `limits` and `x` within `bounds`."""

    def __init__(self, model: Model, bounds: Bounds, limits: Bounds) -> None:
        self.bounds, self.limits, self.evaluations = bounds, limits, 0
        self.rows = Bounds(*map(np.concatenate, zip(limits, bounds)))
        self._graph, self._captured = model.graph, model.captured
        gradient = lagrangian_gradient(model.graph)
        self.jacobian_pattern = pattern_of(model.graph.silent, model.captured)
        self.hessian_pattern = pattern_of(gradient, [None, *model.captured])
        self._jacobian = _entries(model.graph, self.jacobian_pattern)
        self._hessian = _entries(gradient, self.hessian_pattern)

    def values(self, x: Value) -> Value:
        self.evaluations += 1
        return run_compiled(self._graph, [x, *self._captured])[0]

    def jacobian_entries(self, x: Value) -> Value:
        return run_compiled(self._jacobian, [x, *self._captured])[0]

    def hessian_entries(self, x: Value, weights: Value) -> Value:
        return run_compiled(self._hessian, [x, weights, *self._captured])[0]

    def jacobian(self, x: Value) -> Any:
        """Its first row is the loss's gradient."""
        return self.jacobian_pattern.to_scipy(self.jacobian_entries(x))

    def hessian(self, x: Value, weights: Value) -> Any:
        """That of `weights @ values(x)`."""
        return self.hessian_pattern.to_scipy(self.hessian_entries(x, weights))

    def gradient(self, entries: Value) -> Value:
        """The loss's, from the Jacobian's entries."""
        pattern, gradient = self.jacobian_pattern, np.zeros(self.jacobian_pattern.shape[1])
        gradient[pattern.indices[: pattern.indptr[1]]] = entries[: pattern.indptr[1]]
        return gradient

    def linearized(self, x: Value) -> tuple[Value, Value, Value, Any]:
        """The loss, its gradient, the rows' values and their Jacobian."""
        values, entries, pattern = self.values(x), self.jacobian_entries(x), self.jacobian_pattern
        rows = _of_rows(pattern).to_scipy(np.r_[entries[pattern.indptr[1] :], np.ones(len(x))])
        return values[0], self.gradient(entries), np.concatenate([values[1:], x]), rows


@derived_once
def _of_rows(jacobian: Pattern) -> Pattern:
    """A Jacobian's pattern without the loss's row, and with a row for each unknown."""
    identity = sparse.eye_array(jacobian.shape[1], format="csr")
    return Pattern.of(sparse.vstack([jacobian.to_scipy()[1:], identity], "csr"))


def _kept(derive: Any) -> Any:
    """Later fits of the same model share a derived graph, unless the model forbids that."""
    cached = lru_cache(maxsize=16)(derive)
    return lambda graph, *args: (cached if graph.is_cacheable else derive)(graph, *args)


@_kept
def lagrangian_gradient(graph: Graph) -> Graph:
    """From `(x, weights, *captured)` to the gradient of `weights @ graph(x, *captured)`."""
    (vector, *rest), (result,) = graph.input_types, graph.output_types

    def gradient(x: Value, weights: Value, *captured: Value) -> list[Value]:
        _, pullback = record(lambda x: graph.silent(x, *captured), [x], [True])
        return tangent_values(pullback([Tangent(weights)]), [vector])

    return closed_graph(gradient, [vector, result, *rest])


@_kept
def _entries(graph: Graph, pattern: Pattern) -> Graph:
    def entries(x: Value, *rest: Value) -> list[Value]:
        return [jacobian_on(pattern, lambda x: graph.silent(operand(x), *rest)[0], x).values]

    return closed_graph(entries, graph.input_types)

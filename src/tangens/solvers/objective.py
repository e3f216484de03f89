"""What `minimize` and `least_squares` share before and during a search."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from tangens.compiler.meanwhile import importing_meanwhile
from tangens.control.execution import run_compiled, runs_in_python
from tangens.core.errors import explain, name_of
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION, current
from tangens.core.staging import Closure, stage
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, Type, Value
from tangens.models.masks import tree_unmask
from tangens.solvers.progress import progress_bar
from tangens.solvers.vectors import Function, Layout, traced

Derivation = Callable[..., Sequence[Value]]
"""`derivation(function, x, *vectors)`: some derivatives of a function of one vector."""


class Objective:
    """A user's function of a tree, as one of a vector between bounds.

    It is traced once, so derivatives that are asked for later see the data as they were.
    `finish` turns what the function returns into one operand.
    """

    def __init__(
        self, name: str, function: Function, params: Any, args: Any, bounds: Any, finish: Function
    ) -> None:
        if current() is not EVALUATION:
            cause = f"{name} runs SciPy, so it cannot be compiled, mapped or differentiated"
            raise TypeError(explain(cause, "Use tg.optim in a loop, or tg.root on the gradient."))
        self.name, self.function, self.layout = name, function, Layout("params", params)
        self.low, self.high = _limits(self.layout, bounds)
        self.start = self.inside(self.layout.vector)
        self.is_bounded = bool(np.isfinite([self.low, self.high]).any())
        self.evaluations = 0
        self._derived: dict[Derivation, Closure] = {}
        args = args if isinstance(args, tuple | list) else (args,)

        def flat(bound: Function, x: Value) -> list[Value]:
            return [finish(bound(tree_unmask(self.layout.tree(x))))]

        self._in_python = lambda x: flat(lambda tree: function(tree, *args), operand(x))[0]
        self.closure = traced(name, function, args, flat, [Type(self.start.shape, FLOAT64)])

    def __call__(self, derivation: Derivation, *vectors: Value) -> Sequence[Value]:
        """Compiled on first use, and kept for later fits of the same model."""
        vectors = tuple(np.asarray(x, FLOAT64) for x in vectors)
        if runs_in_python():
            return derivation(self._in_python, *vectors)
        graph, captured = self.closure
        derive = _derived if graph.is_cacheable else _derived.__wrapped__
        if derivation not in self._derived:
            self._derived[derivation] = derive(derivation, graph, len(vectors))
        derived, constants = self._derived[derivation]
        with importing_meanwhile("scipy.optimize"):
            return run_compiled(derived, [*vectors, *captured, *constants])

    def require_finite(self, value: Value, slopes: Value) -> None:
        """At the start, where there is nowhere to step back to."""
        if not np.isfinite(value).all():
            what = f"{name_of(self.function)} is"
        elif not (finite := np.isfinite(np.atleast_2d(slopes)).all(axis=0)).all():
            what = f"the derivative in {self.layout.names()[finite.argmin()]} is"
        else:
            return
        cure = "Look for NaN in the data, or begin where the model is defined and can be solved."
        raise ValueError(explain(f"{self.name} cannot start, as {what} not finite there", cure))

    def inside(self, x: Value) -> Value:
        """The nearest point within the bounds."""
        return np.clip(x, self.low, self.high)

    def sizes(self, x: Value) -> Value:
        """The scale of each parameter, as far as its values show."""
        sizes = np.maximum(abs(x), abs(self.start))
        return np.where(sizes > 0, sizes, 1.0)

    def held(self, x: Value, gradient: Value) -> Value:
        """Which parameters a bound keeps from going further down."""
        room = np.where(gradient > 0, x - self.low, self.high - x)
        return (self.low == self.high) | ((room <= 1e-7 * self.sizes(x)) & (gradient != 0))

    @contextmanager
    def counting(self, progress: bool | None) -> Iterator[Callable[[float], None]]:
        """Gives a function to tell each loss to. On a terminal, a long run shows a bar."""
        least = np.inf
        with progress_bar(progress, desc=self.name, unit=" evaluations") as bar:

            def count(loss: float) -> None:
                nonlocal least
                self.evaluations += 1
                if bar is not None:
                    least = min(least, loss)
                    bar.set_postfix_str(f"loss={least:.8g}", refresh=False)
                    bar.update()

            yield count


@lru_cache(maxsize=64)
def _derived(derivation: Derivation, graph: Graph, count: int) -> Closure:
    def derived(*inputs: Value) -> Sequence[Value]:
        return derivation(lambda x: graph(operand(x), *inputs[count:])[0], *inputs[:count])

    vector, *captured = graph.input_types
    return stage(derived, [*[vector] * count, *captured], "a fit")


def _limits(layout: Layout, bounds: Any) -> tuple[Value, Value]:
    if hasattr(bounds, "lb"):  # SciPy's own.
        bounds = np.squeeze(bounds.lb), np.squeeze(bounds.ub)
    bounds = (None, None) if bounds is None else bounds
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not is_pair or (isinstance(bounds, list) and all(type(x) is tuple for x in bounds)):
        cure = (
            "Each is a tree like params, a number or None. Do not give a pair for each parameter."
        )
        raise TypeError(explain("bounds must be the tuple (low, high)", cure))
    low, high = (layout.spread(*x) for x in zip(bounds, ("low", "high"), (-np.inf, np.inf)))
    if not np.all(low <= high):
        at = np.argmin(low <= high)
        cause = f"{layout.names()[at]} has the bounds {low[at]} and {high[at]}"
        raise ValueError(explain(cause, "Give bounds=(low, high), with low <= high throughout."))
    return low, high

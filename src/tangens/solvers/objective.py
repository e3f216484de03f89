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
from tangens.core.interpreter import is_tracing
from tangens.core.staging import Closure, stage
from tangens.core.tracer import is_numeric, operand
from tangens.core.types import FLOAT64, Function, Type, Value
from tangens.models.masks import tree_unmask
from tangens.solvers.progress import progress_bar
from tangens.solvers.vectors import Layout, traced

Derivation = Callable[..., Sequence[Value]]
"""`derivation(function, x, *vectors)`: some derivatives of a function of one vector."""


class Stopped(Exception):
    """A limit, or the user's callback, has ended the search."""


class Objective:
    """A user's function of a tree, as one of a vector between bounds.

    It is traced once, so derivatives that are asked for later see the data as they were.
    `finish` turns what the function returns into one operand.
    """

    def __init__(
        self, name: str, function: Function, params: Any, args: Any, bounds: Any, finish: Function
    ) -> None:
        if is_tracing():
            cause = f"{name} runs SciPy, so it cannot be compiled, mapped or differentiated"
            raise TypeError(explain(cause, "Use tg.optim in a loop, or tg.root on the gradient."))
        self.name, self.function, self.layout = name, function, Layout("params", params)
        self.low, self.high = _limits(self.layout, bounds, name)
        self.start = self.inside(self.layout.vector)
        self.is_bounded = bool(np.isfinite([self.low, self.high]).any())
        self.evaluations, self.most_evaluations, self._least = 0, np.inf, np.inf
        self._bar: Any = None
        self._derived: dict[Derivation, Closure] = {}
        args = args if isinstance(args, tuple | list) else (args,)

        def flat(bound: Function, x: Value) -> list[Value]:
            return [finish(bound(tree_unmask(self.layout.argument(x))))]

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
            what = f"the derivative in {self.name_of(~finite)} is"
        else:
            return
        cure = "Look for NaN in the data, or begin where the model is defined and can be solved."
        raise ValueError(explain(f"{self.name} cannot start, as {what} not finite there", cure))

    def inside(self, x: Value) -> Value:
        """The nearest point within the bounds."""
        return np.clip(x, self.low, self.high)

    def room(self, x: Value, gradient: Value) -> Value:
        """How far each parameter can go downhill before it meets a bound."""
        return np.where(gradient > 0, x - self.low, np.where(gradient < 0, self.high - x, np.inf))

    def held(self, x: Value, gradient: Value) -> Value:
        """Which parameters a bound keeps from going further down."""
        touching = np.maximum(np.finfo(float).eps * abs(x), 1e-90 * abs(self.start))
        return (self.low == self.high) | (self.room(x, gradient) <= touching)

    def name_of(self, mask: Value) -> str:
        """What the user calls the first parameter that a mask selects."""
        return self.layout.names()[int(mask.argmax())]

    def count(self, loss: float) -> None:
        """Note an evaluation, and the loss that it gave."""
        if self.evaluations >= self.most_evaluations:
            raise Stopped("it reached the maximum number of evaluations")
        self.evaluations += 1
        if self._bar is not None:
            self._least = min(self._least, loss)
            self._bar.set_postfix_str(f"loss={self._least:.8g}", refresh=False)
            self._bar.update()

    @contextmanager
    def showing_progress(self, is_wanted: bool | None) -> Iterator[None]:
        with progress_bar(is_wanted, desc=self.name, unit=" evaluations") as self._bar:
            yield


@lru_cache(maxsize=64)
def _derived(derivation: Derivation, graph: Graph, count: int) -> Closure:
    def derived(*inputs: Value) -> Sequence[Value]:
        return derivation(lambda x: graph(operand(x), *inputs[count:])[0], *inputs[:count])

    vector, *captured = graph.input_types
    return stage(derived, [*[vector] * count, *captured], "a fit")


def _limits(layout: Layout, bounds: Any, fitter: str) -> tuple[Value, Value]:
    if hasattr(bounds, "lb"):  # SciPy's own.
        bounds = np.squeeze(bounds.lb), np.squeeze(bounds.ub)
    bounds = (None, None) if bounds is None else bounds
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not is_pair or (isinstance(bounds, list) and all(type(x) is tuple for x in bounds)):
        cure = (
            "Each is a tree like params, a number or None. Do not give a pair for each parameter."
        )
        raise TypeError(explain("bounds must be the tuple (low, high)", cure))
    if _may_be_pairs(bounds, fitter):
        cause = f"bounds={bounds} could be (low, high), or a pair for each of two parameters"
        cure = (
            "Give bounds=(low, high) with arrays: (np.array([low, low]), np.array([high, high]))."
        )
        raise TypeError(explain(cause, cure))
    low, high = (layout.spread(*x) for x in zip(bounds, ("low", "high"), (-np.inf, np.inf)))
    if not np.all(low <= high):
        at = np.argmin(low <= high)
        cause = f"{layout.names()[at]} has the bounds {low[at]} and {high[at]}"
        raise ValueError(explain(cause, "Give bounds=(low, high), with low <= high throughout."))
    return low, high


def _may_be_pairs(bounds: Sequence[Any], fitter: str) -> bool:
    """Whether `((a, b), (c, d))` also makes sense as the intervals from a to b and from c to d.

    That is how SciPy's `minimize` reads it. SciPy's `least_squares` reads it as Tangens does, so
    there only tuples that make proper intervals are in doubt.
    """

    def is_interval(part: Any) -> bool:
        kinds = (tuple, list) if fitter == "minimize" else (tuple,)
        if type(part) not in kinds or len(part) != 2:
            return False
        if not all(x is None or (is_numeric(x) and not np.ndim(x)) for x in part):
            return False
        low, high = (absent if x is None else x for x, absent in zip(part, (-np.inf, np.inf)))
        return bool(low < high or (low == high and fitter == "minimize"))

    return all(map(is_interval, bounds))

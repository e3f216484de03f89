"""Runs a search: in Python for a plain call, and as one `call` in a graph."""

from collections.abc import Callable, Sequence
from inspect import isfunction, signature
from typing import Any

import numpy as np

from tangens.control.call import as_call
from tangens.control.execution import runs_in_python
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import EVALUATION, is_staging
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.logic import stop_gradient
from tangens.solvers.fitting.bounds import Bounds
from tangens.solvers.fitting.objective import Model, Objective
from tangens.solvers.fitting.repeats import tally_of
from tangens.solvers.fitting.search import Cost, Ending, Search
from tangens.solvers.fitting.walk import FOUND, Limits, Point
from tangens.solvers.matrices import is_finite
from tangens.solvers.progress import progress_bar


def searched(
    cost: Cost, model: Model, bounds: Bounds, start: Value, limits: Limits, compiles: bool = False
) -> Ending:
    """The default search, on values that have no derivatives."""

    def search(vectors: Sequence[Value], captured: Sequence[Value]) -> Ending:
        low, high, start = vectors
        own = model if captured is model.captured else Model(model.graph, captured)
        return cost.search(own, Bounds(low, high), start, limits).solve()

    groups = [[operand(x) for x in (*bounds, start)], model.captured]
    if is_staging() or compiles:
        return Ending(*as_call(search, groups, model.graph, (cost, limits)))
    with np.errstate(all="ignore"):
        return EVALUATION.run(search, *groups)


def solved(
    objective: Objective,
    cost: Cost,
    limits: Limits,
    callback: Callable[[Any], Any] | None,
    progress: bool | None,
    driver: Callable[[Search], Ending] | None = None,
) -> Ending:
    """The user's search. A `driver` runs another library's method before the default one."""
    model, bounds = objective.model.frozen(), frozen(objective.bounds)
    start = operand(stop_gradient(objective.start))
    if is_staging():
        refuse_when_staged(objective, callback, progress, driver)
        return searched(cost, model, bounds, start, limits)

    def run(bar: Any) -> Ending:
        observer = Observer(objective, callback, bar) if callback or bar is not None else None
        tally = tally_of(model.graph, cost, limits)
        if tally.is_worth_compiling and not (observer or driver or runs_in_python()):
            ending = searched(cost, model, bounds, start, limits, compiles=True)
            if ending.status == FOUND:  # A failure is left to Python, which can explain it.
                return ending
        search = cost.search(model, bounds, start, limits, observer)
        _require_finite(objective, search.first)
        ending = driver(search) if driver else search.solve()
        tally.evaluations += ending.evaluations
        return ending

    shown = progress_bar(progress, desc=objective.name, unit=" evaluations")
    with shown as bar, np.errstate(all="ignore"):  # Trial steps overflow.
        return EVALUATION.run(run, bar)


def refuse_when_staged(
    objective: Objective, callback: Any, progress: Any, driver: Any = None
) -> None:
    options = {"callback=": callback, "progress=True": progress, "SciPy's methods": driver}
    for option in filter(options.get, options):
        cause = f"{objective.name} cannot use {option} when it is compiled or mapped"
        cure = "Leave out method= and SciPy's own options." if driver else "Leave it out."
        raise TypeError(explain(cause, cure))


def frozen(bounds: Bounds) -> Bounds:
    return Bounds(*(operand(stop_gradient(x)) for x in bounds))


def _require_finite(objective: Objective, first: Point) -> None:
    """At the start, where there is nowhere to step back to."""
    if first.is_finite:
        return
    what = f"{name_of(objective.function)} is"
    if np.isfinite(first.value):
        culprits = ~np.isfinite(first.gradient)
        if isinstance(first.jacobian, np.ndarray) and not is_finite(first.jacobian):
            culprits = ~np.isfinite(first.jacobian).all(axis=0)
        name = objective.layout.names()[objective.domain.places[culprits.argmax()]]
        what = f"the derivative in {name} is"
    cure = "Look for NaN in the data, or begin where the model is defined and can be solved."
    raise ValueError(explain(f"{objective.name} cannot start, as {what} not finite there", cure))


class Observer:
    """Calls the user back, and shows the progress."""

    def __init__(self, objective: Objective, callback: Callable[[Any], Any] | None, bar: Any):
        if isfunction(callback) and "intermediate_result" in signature(callback).parameters:
            cause = "a fit's callback receives the parameters, and no intermediate_result"
            raise TypeError(explain(cause, "Write it as callback(params)."))
        self.objective, self.callback, self.bar, self.least = objective, callback, bar, np.inf

    def evaluated(self, point: Point) -> None:
        if self.bar is not None:
            self.least = min(self.least, point.cost)
            self.bar.set_postfix_str(f"loss={self.least:.8g}", refresh=False)
            self.bar.update()

    def stops_at(self, point: Point) -> bool:
        try:
            if self.callback:
                self.callback(self.objective.tree(point.x))
        except StopIteration:
            return True
        return False

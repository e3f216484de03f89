"""A minimum on a kink, as of `abs` or `maximum`, where the Hessian does not describe the loss.

The gradient may well be zero there, since that of `abs` is 0 at 0. But it jumps: it changes about
as much across a narrow gap as across one that is a million times wider.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangens.core.graph import Graph
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Applied, Primitive, Tangents
from tangens.core.tracer import operand
from tangens.core.types import Function, Type, Value, type_of
from tangens.numpy.checking import checked
from tangens.primitives.logic import stop_gradient
from tangens.solvers.fitting.bounds import Bounds
from tangens.solvers.fitting.flow import ZERO, repeat
from tangens.solvers.fitting.objective import Objective
from tangens.solvers.fitting.search import Cost, Ending
from tangens.solvers.fitting.walk import FOUND
from tangens.solvers.rounding import unequal_shares
from tangens.transforms.forward import apply_linear
from tangens.transforms.reverse import transpose_linear

_NARROW, _WIDE = 1e-11, 1e-5
"""As shares of each unknown. The wide gap must reach well beyond the noise of single precision."""
CURE = "Smooth the kink, as with sqrt(x**2 + 1e-6) for abs(x), or write it as a bound."


def is_smooth(gradient: Function, ending: Ending, bounds: Bounds, start: Value) -> Value:
    """Whether the gradient is continuous at the end of a search, in the unknowns that are free."""
    x, reach = ending.x, np.where(start == 0, 1, abs(start))
    sizes = np.where(abs(x) > 1e-6 * reach, abs(x), reach)  # A zero has no size of its own.
    shares = np.where(ending.held, 0, unequal_shares(len(x)))
    narrow, wide = _NARROW * np.maximum(abs(x), 1e-20 * reach) * shares, _WIDE * sizes * shares

    def probe(state: tuple[Value, Value, Value]) -> tuple[Value, Value, Value]:
        count, near, far = state
        is_near, sign = count < 2, np.where(count & 1, -1.0, 1.0)
        slopes = sign * gradient(bounds.nearest(x + sign * np.where(is_near, narrow, wide)))
        return count + 1, near + np.where(is_near, slopes, 0), far + np.where(is_near, 0, slopes)

    _, near, far = repeat(lambda now: now[0] < 4, probe, (ZERO, np.zeros(len(x)), np.zeros(len(x))))
    jumps = (abs(near) > abs(far) / 2) & (abs(near) < 2 * abs(far))
    matters = abs(near) * sizes > 1e-12 * abs(ending.cost)
    return ending.is_level & ~np.any(jumps & matters & ~ending.held)


def vetted(x: Value, objective: Objective, cost: Cost, ending: Ending) -> Value:
    """`x`, whose derivatives are refused at a kink, and are NaN if the search has failed."""
    model = objective.model
    fixed = [operand(stop_gradient(x)) for x in (*objective.bounds, objective.start, *ending)]
    operands = [operand(x), *model.captured, *fixed]
    test = _Test(objective.name, cost, model.graph.silent)
    return current().apply(_vetted, operands, {"test": test})[0]


@dataclass(frozen=True)
class _Test:
    """Gives 0 for a smooth minimum, and otherwise NaN. It runs only for a derivative."""

    name: str
    cost: Cost
    graph: Graph

    def __call__(self, operands: Sequence[Value]) -> Value:
        count = len(self.graph.input_types)
        captured = [operand(stop_gradient(x)) for x in operands[1:count]]
        low, high, start, *rest = operands[count:]
        ending = Ending(*rest)

        def gradient(x: Value) -> Value:
            return self.cost.gradient(lambda x: self.graph(operand(x), *captured)[0], x)

        with np.errstate(all="ignore"):
            holds = is_smooth(gradient, ending, Bounds(low, high), start)
        is_found = ending.status == FOUND
        cause = f"{self.name} ended on a kink of its loss, where its answer has no known derivative"
        return checked(holds | ~is_found, np.where(is_found, 0.0, np.nan)[()], cause, CURE)


class _Vetted(Primitive):
    """`vetted(x, *captured, ...)` is `x`.

    The implicit derivative cannot carry the NaN, as the gradient of `abs(x - y)` has no derivative
    in `y` to multiply by it.
    """

    has_many_results = True
    is_batchable = False

    def expand(self, x: Value, *_: Value, test: _Test) -> list[Value]:
        return [x]

    evaluate = expand

    def result_type(self, x: Type, *_: Type, test: _Test) -> Any:
        return (x,)

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        places = [at for at, x in enumerate(tangents) if x or not at]
        linear, types = _linear(args, params), [type_of(args[at]) for at in places]
        changes = apply_linear(linear, types, [tangents[at] for at in places])
        return current().apply(self, args, params), changes

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        args, active = applied.args, applied.active
        places = [at for at, flag in enumerate(active) if flag or not at]
        linear, types = _linear(args, applied.params), [type_of(args[at]) for at in places]
        _, back = transpose_linear(linear, types, [active[at] for at in places])
        found = dict(zip(places, back(cotangent)))
        return [found.get(at) for at in range(len(args))]


def _linear(args: Sequence[Value], params: Params) -> Function:
    mark = params["test"](args)

    def linear(change: Value, *others: Value) -> list[Value]:
        total = sum(np.sum(np.real(x)) for x in others)
        return [operand(change + np.where(mark == 0, 0, mark * total))]

    return linear


_vetted = _Vetted("vetted")

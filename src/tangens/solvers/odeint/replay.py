"""The loop that takes recorded steps again, which is the only one that is differentiated."""

from collections.abc import Sequence
from typing import Any

import tangens.numpy as tnp
from tangens.control.carry import Carry
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Primitive, Tangents
from tangens.core.types import Type, Value
from tangens.numpy.indexing import at
from tangens.solvers.odeint.problem import Problem, Step, System, blank, dosed, within
from tangens.solvers.odeint.switches import Crossing


class _Pinned(Primitive):
    """`pinned(x, equal)` has the derivative of `x`, but needs only `equal` to be computed."""

    def expand(self, x: Value, equal: Value) -> Value:
        return equal

    def result_type(self, x: Type, equal: Type) -> Type:
        return equal

    def forward(self, args: Sequence[Value], slopes: Tangents, params: Params) -> tuple[Any, Any]:
        return current().apply(self, args, params), slopes[0]

    def vjp(self, cotangent: Any, *_: Any) -> Tangents:
        return [cotangent, None]


_pinned = _Pinned("pinned")


def replay(system: System, problem: Problem, steps: Value, tapes: Sequence[Value]) -> Value:
    """The solution at each time, by recorded steps. It holds no error control to differentiate.

    As the states come from the tape, the compiler drops the sweep forwards from a derivative.
    """

    def body(
        _: Value, state: tuple[Value, ...], recorded: Sequence[Value]
    ) -> tuple[Any, list[Value]]:
        (t, y, rows), step = state, Step(*recorded)
        t, y = _pinned(t, step.t), _pinned(y, step.y)
        end = tnp.where(step.meets_time, problem.times[step.row], step.t + step.h)
        if len(problem.edges) > 2:
            end = tnp.where(step.meets_edge, problem.edges[step.edge], end)
        if system.gaps:
            delay = Crossing(step.gap, step.pace).delay(
                within(system.gaps, problem, step.edge)(y, t)
            )
            end = tnp.where(step.is_rigid, t + step.h + delay, end)
        y, _ = system.step(problem, step.edge, y, t, step.lag, _pinned(end - t, step.h))
        y = dosed(y, problem.doses, step)
        # Setting or selecting would mask the cotangents, whose products would then cost more.
        rows = at(rows)[step.row].add(step.meets_time * y)
        return (end, y, rows), []

    start = problem.times[0], problem.y0, blank(problem)
    return Carry("odeint", body, start).run(body, steps, tapes, length=None)[0][2]

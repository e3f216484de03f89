"""A solve as one primitive, whose derivatives come from steps that are chosen for them."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import compress, count
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.call import call
from tangens.control.cond import cond
from tangens.control.execution import run_compiled, runs_in_python
from tangens.core.graph import Graph
from tangens.core.interpreter import Params, current, is_tracing
from tangens.core.primitive import Applied, Primitive, Tangents
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import operand
from tangens.core.types import Function, Type, Value, type_of
from tangens.primitives.logic import stop_gradient
from tangens.solvers.odeint.controller import Controller, Progress
from tangens.solvers.odeint.problem import Problem, System
from tangens.solvers.odeint.replay import replay
from tangens.solvers.odeint.switches import gaps_of

_FIXED = len(Problem._fields) - 1


class Integration(Primitive):
    """Its results are the rows, how many were reached, the last time and the steps spent."""

    has_many_results = True
    is_batchable = False
    accumulates = True

    def evaluate(self, *args: Value, body: Graph, system: System) -> list[Value]:
        return run_compiled(body, args)

    def result_type(self, *types: Type, body: Graph, system: System) -> Any:
        return tuple(body.output_types)

    def forward(self, args: Sequence[Value], incoming: Tangents, params: Params) -> tuple[Any, Any]:
        results, _ = self.record(args, list(map(bool, incoming)), params)
        _, tangents = call.forward(
            args, incoming, _differentiable(params["system"], args, incoming)
        )
        return results, [*tangents, None, None, None]

    def record(
        self, args: Sequence[Value], active: Sequence[bool], params: Params
    ) -> tuple[Any, Any]:
        body = _graph(_solution_with_probe, params["system"], args, active)
        return current().apply(self, args, params | {"body": body}), args

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        settings = _differentiable(applied.params["system"], applied.args, applied.active)
        return call.vjp(cotangent[:1], applied._replace(params=settings))


_integration = Integration("odeint")


def integrate(system: System, problem: Problem) -> list[Value]:
    """The results of `Integration`. The rows that were not reached are NaN."""
    args = [operand(x) for x in (*problem[:_FIXED], *problem.parameters)]
    if not is_tracing() and runs_in_python():
        return _solution(system, (), *args)
    params = {"body": _graph(_solution, system, args, ()), "system": system}
    return list(current().apply(_integration, args, params))


def _differentiable(system: System, args: Sequence[Value], active: Sequence[Any]) -> Params:
    """The settings of a `call` that gives the rows."""
    return {"body": _graph(_replayed, system, args, active), "checkpoint": False}


def _graph(
    function: Function, system: System, args: Sequence[Value], active: Sequence[Any]
) -> Graph:
    assert isinstance(system.slope, Graph)
    staged = _staged if system.slope.is_cacheable else _staged.__wrapped__
    return staged(function, system, tuple(map(bool, active)), tuple(map(type_of, args)))


@lru_cache(maxsize=128)
def _staged(function: Function, system: System, active: Any, types: tuple[Type, ...]) -> Graph:
    """Traced outside the caller's staging, so that the method's coefficients stay literals."""
    return closed_graph(partial(function, system, active), types)


def _problem(args: Sequence[Value]) -> Problem:
    return Problem._make([*args[:_FIXED], args[_FIXED:]])


def _solution(system: System, _: Any, *args: Value) -> list[Value]:
    problem = _problem(args)
    return _results(Controller(system, problem).solve(len(problem.times)))


def _recording(system: System, active: Sequence[bool], *args: Value) -> list[Value]:
    fixed = _problem([operand(stop_gradient(x)) for x in args])
    controller = Controller(_with_gaps(system, active), fixed, _change(fixed, _problem(active)))
    final, steps, tapes = controller.record()
    return [*_results(final), final.is_wary, steps, *tapes]


def _solution_with_probe(system: System, active: Sequence[bool], *args: Value) -> list[Value]:
    """The same rows, from the run that the derivative needs anyway, unless it took other steps."""
    rows, *ending, is_wary = _graph(_recording, system, args, active)(*args)[:5]
    plain, *_ = _results(Controller(system, _problem(args)).solve(is_wary * len(rows)))
    return [tnp.where(is_wary, plain, rows), *ending]


def _replayed(system: System, active: Sequence[bool], *args: Value) -> list[Value]:
    _, reached, _, _, _, steps, *tapes = _graph(_recording, system, args, active)(*args)
    rows = replay(_with_gaps(system, active), _problem(args), steps, tapes)

    def nan_in_every_derivative() -> Value:
        return np.nan / sum(tnp.sum(tnp.real(x), dtype=float) for x in compress(args, active))

    # Only a solve that failed pays for visiting all of a large parameter.
    nan = cond(reached < len(rows), nan_in_every_derivative, lambda: np.float64(0))
    return [_spoiled(rows, reached, nan)]


def _with_gaps(system: System, active: Sequence[bool]) -> System:
    assert isinstance(system.slope, Graph)
    return system._replace(gaps=gaps_of(system.slope, active[_FIXED:]))


def _results(final: Progress) -> list[Value]:
    return [_spoiled(final.rows, final.row, np.nan), final.row, final.t, final.spent]


def _spoiled(rows: Value, reached: Value, nan: Value) -> Value:
    return rows + tnp.where(tnp.arange(len(rows)) < reached, 0.0, nan)[:, None]


def _change(problem: Problem, active: Problem) -> Problem | None:
    """A change of each active number by about its own size, in no regular pattern."""
    if not (active.y0 or active.doses or any(active.parameters)):
        return None
    least = problem.atol / tnp.maximum(problem.rtol, 1e-12)
    sizes = [
        *(tnp.where(x == 0, least, x) for x in (problem.y0, problem.doses)),
        *(tnp.where(x == 0, 1, x) for x in problem.parameters),
    ]
    flags = [active.y0, active.doses, *active.parameters]
    seeds = count()
    y0, doses, *parameters = (
        operand(size * _scatter(size, next(seeds))) if flag else None
        for size, flag in zip(sizes, flags)
    )
    return problem._replace(y0=y0, doses=doses, parameters=parameters)


def _scatter(like: Value, seed: int) -> Value:
    """Numbers from -1 to 1 that hold every frequency, so that they excite every mode of a grid."""
    places = tnp.arange(like.size).reshape(like.shape) + 7 * seed + 1
    return (((places * places * 40503) & 0xFFFF) / 0x8000 - 1).astype(like.dtype)

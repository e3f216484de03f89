"""The default `atol`, which follows the size of each element of the state.

Elements near the largest share one. A far smaller one gets its own, from its start or its doses, or
else from its peak in a rough solve, which ends as soon as no element is small. Its running size
would not do: no step from exactly 0 need have a small relative error.
"""

import numpy as np

import tangens.numpy as tnp
from tangens.control.cond import cond
from tangens.control.scan import fori_loop, while_loop
from tangens.core.graph import Graph
from tangens.core.types import Value
from tangens.solvers.odeint.controller import Controller, Progress
from tangens.solvers.odeint.problem import Problem, System
from tangens.solvers.rounding import EPS, SAFETY, SAMPLES, TINY, finite, sample_error, scatter

_SMALL = 0.01
"""The share of the state's size below which an element is small."""
_ROUGH_RTOL, _MOST_SOLVES = 1e-4, 8


def given_sizes(y0: Value, doses: Value) -> tuple[Value, Value]:
    """Each element's size by its start and its doses, and the whole state's, which is at most 1."""
    sizes = np.maximum(abs(y0), np.max(abs(doses), axis=0)) if len(doses) else abs(y0)
    largest = np.max(sizes)
    return sizes, np.where((largest > 0) & (largest < 1), largest, 1.0)


def has_small_elements(y0: Value, doses: Value) -> Value:
    sizes, whole = given_sizes(y0, doses)
    return np.any(sizes < _SMALL * whole)


def own_atols(system: System, problem: Problem) -> Value:
    """For each element, its own tolerance if it is small, or else the problem's."""
    given, whole = given_sizes(problem.y0, problem.doses)
    span = problem.times[-1] - problem.times[0]

    def is_small(extremes: Value) -> Value:
        return tnp.where(given > 0, given, abs(extremes)) < _SMALL * whole

    def refine(state: tuple[Value, ...]) -> tuple[Value, ...]:
        _, rough_atol, solves, _ = state
        controller = Controller(system, problem._replace(rtol=_ROUGH_RTOL, atol=rough_atol))

        def advance(state: tuple[Progress, Value]) -> tuple[Progress, Value]:
            now, _ = controller.attempt(state[0])
            return now, tnp.where(abs(now.y) > abs(state[1]), now.y, state[1])

        def goes_on(state: tuple[Progress, Value]) -> Value:
            return controller.goes_on(state[0], len(problem.times)) & tnp.any(is_small(state[1]))

        _, extremes = while_loop(goes_on, advance, (controller.start(), problem.y0))
        peaks = abs(extremes)
        is_scaled = is_small(extremes) & (peaks > 0)
        drift = cond(
            tnp.any(is_scaled),
            lambda: span * _rounding(system, problem, extremes),
            lambda: tnp.zeros_like(peaks),
        )
        # No tolerance can be met below the rounding error of a step.
        is_scaled, least = is_scaled & (peaks > drift), 1e-4 * drift + TINY
        own = problem.rtol / 100 * tnp.where(given > 0, given, peaks)
        atol = tnp.where(is_scaled, tnp.clip(own, least, problem.atol), problem.atol)
        # A peak near the tolerance that found it may be all error, so it is found again.
        is_unsure = is_scaled & (peaks < 100 * rough_atol) & (100 * least < rough_atol)
        rough_atol = tnp.where(is_unsure, tnp.maximum(_ROUGH_RTOL * peaks, least), rough_atol)
        return atol, rough_atol, solves + 1, tnp.any(is_unsure)

    start = problem.atol, problem.atol, 0, has_small_elements(problem.y0, problem.doses)
    return while_loop(lambda state: state[3] & (state[2] < _MOST_SOLVES), refine, start)[0]


def _rounding(system: System, problem: Problem, y: Value) -> Value:
    """A bound on the slope's rounding error at this state, over the problem's times.

    An element that this error alone accounts for is all error, and passes that on to others.
    """
    first, span = problem.times[0], problem.times[-1] - problem.times[0]

    def sample(k: Value, bound: Value) -> Value:
        errors = tnp.where(abs(y) <= span * bound, abs(y), 0)
        t = first + span * (k + 0.382) / SAMPLES
        if isinstance(system.slope, Graph):
            _, error = sample_error(system.slope, [y, t, *problem.parameters], [errors, 0.0], k)
        else:  # Under `disable_jit` it may be any function, so only its input can be disturbed.
            moved = y + (4 * EPS * abs(y) + errors) * scatter(y.shape, k)
            error = finite(abs(system.slope(moved, t)[0] - system.slope(y, t)[0]))
        return tnp.maximum(bound, SAFETY * error)

    return fori_loop(0, SAMPLES, sample, tnp.zeros_like(y))

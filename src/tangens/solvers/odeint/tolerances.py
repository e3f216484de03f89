"""The default `atol`, which follows the size of each element of the state.

Elements near the largest share one. A far smaller one gets its own, from its start or its doses, or
else from its peak in a rough solve, which ends as soon as no element is small. Its running size
would not do: no step from exactly 0 need have a small relative error.
"""

from typing import NamedTuple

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
_NEGLIGIBLE = 1e-60
"""A peak below this share, such as that of a front's far tail, is not worth another solve."""
_ROUGH_RTOL, _MOST_SOLVES = 1e-4, 8


class _Estimate(NamedTuple):
    atol: Value
    rough_atol: Value
    """That of the latest rough solve, which found the `extremes`, unless it `has_stalled`."""
    extremes: Value
    has_stalled: Value
    solves: Value
    goes_on: Value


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

    def rough_solve(atol: Value) -> tuple[Value, Value]:
        """Each element's value of greatest size, and whether the steps shrank to nothing."""
        controller = Controller(system, problem._replace(rtol=_ROUGH_RTOL, atol=atol))
        count = len(problem.times)

        def advance(state: tuple[Progress, Value]) -> tuple[Progress, Value]:
            now, _ = controller.attempt(state[0])
            return now, tnp.where(abs(now.y) > abs(state[1]), now.y, state[1])

        def is_needed(now: Progress, extremes: Value) -> Value:
            return (now.row < count) & tnp.any(is_small(extremes))

        final, extremes = while_loop(
            lambda state: is_needed(*state) & controller.goes_on(state[0], count),
            advance,
            (controller.start(), problem.y0),
        )
        return extremes, is_needed(final, extremes) & (final.spent <= problem.max_steps)

    def refine(now: _Estimate) -> _Estimate:
        peaks = abs(now.extremes)
        sizes = tnp.where(given > 0, given, peaks)
        is_scaled = is_small(now.extremes) & (sizes > 0)
        drift = cond(
            tnp.any(is_scaled),
            lambda: span * _rounding(system, problem, now.extremes),
            lambda: tnp.zeros_like(peaks),
        )
        # No tolerance can be met below the rounding error of a step.
        is_scaled, least = is_scaled & (peaks > drift), 1e-4 * drift + TINY

        def tolerance(rtol: Value) -> Value:
            return tnp.where(is_scaled, tnp.clip(rtol * sizes, least, problem.atol), problem.atol)

        # A peak near the tolerance that found it may be all error, so it is found again.
        rough_atol = tnp.minimum(now.rough_atol, tolerance(_ROUGH_RTOL))
        is_unsure = (given == 0) & (peaks < 100 * now.rough_atol) & (peaks > _NEGLIGIBLE * whole)
        is_unsure = tnp.any(is_unsure & (100 * rough_atol < now.rough_atol)) | now.has_stalled
        rough_atol = tnp.where(now.has_stalled & (given == 0), 1e-10 * rough_atol, rough_atol)
        goes_on = (now.solves == 0) | (is_unsure & (now.solves < _MOST_SOLVES))
        extremes, has_stalled = cond(
            goes_on, lambda: rough_solve(rough_atol), lambda: (now.extremes, np.False_)
        )
        atol = tolerance(problem.rtol / 100)
        goes_on &= tnp.any(is_small(extremes))
        atol = tnp.where(is_small(extremes), atol, problem.atol)
        return _Estimate(atol, rough_atol, extremes, has_stalled, now.solves + 1, goes_on)

    goes_on = has_small_elements(problem.y0, problem.doses)
    start = _Estimate(problem.atol, problem.atol, problem.y0, np.False_, np.int64(0), goes_on)
    return while_loop(lambda now: now.goes_on, refine, start).atol


def _rounding(system: System, problem: Problem, y: Value) -> Value:
    """A bound on the slope's rounding error at this state, over the problem's times.

    An element that this error alone accounts for is all error, and passes that on to others.
    """
    first, span = problem.times[0], problem.times[-1] - problem.times[0]

    def sample(k: Value, bound: Value) -> Value:
        errors = tnp.where(abs(y) <= span * bound, span * bound / SAFETY, 0)
        t = first + span * (k + 0.382) / SAMPLES
        if isinstance(system.slope, Graph):
            _, error = sample_error(system.slope, [y, t, *problem.parameters], [errors, 0.0], k)
        else:  # Under `disable_jit` it may be any function, so only its input can be disturbed.
            moved = y + (4 * EPS * abs(y) + errors) * scatter(y.shape, k)
            error = finite(abs(system.slope(moved, t)[0] - system.slope(y, t)[0]))
        return tnp.maximum(bound, SAFETY * error)

    return fori_loop(0, SAMPLES, sample, tnp.zeros_like(y))

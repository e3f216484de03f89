"""The loop that chooses the steps."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.control.carry import Carry
from tangens.control.scan import while_loop
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, INT64, Value
from tangens.primitives.logic import bitcast
from tangens.solvers.odeint import tolerances
from tangens.solvers.odeint.problem import Problem, Step, System, blank, dosed, within
from tangens.solvers.odeint.switches import SHIFTS, Crossing
from tangens.solvers.rounding import TINY
from tangens.transforms.forward import push_forward

_PROBES_SLACK, _FAR_OUT = 3.0, 10.0
"""The probe's tolerance, as a multiple of the state's, and how many of those it may be out."""


class Progress(NamedTuple):
    origin: Value
    """The last time or breakpoint that was reached, or a later time that is nearer to 0."""
    elapsed: Value
    """Counted from there, so that a fast transient is resolved however late it starts."""
    h: Value
    y: Value
    row: Value
    edge: Value
    spent: Value
    """The steps tried so far, apart from those that were cut short by a time or a breakpoint."""
    rows: Value
    atols: Value | None
    """The tolerance that each element has come to, if they have their own."""
    probe: Value | None
    """How `y` responds to one arbitrary change of all that is differentiated."""
    response: Value | None
    """The most that the probe has been in any trial, which is the scale of an element at rest."""
    is_wary: Value
    """Whether the probe has a say in the steps, as it does once it has been far out."""
    shifts: Value
    """How many steps of no length have led up to the crossing that is next."""

    @property
    def t(self) -> Value:
        return self.origin + self.elapsed

    @property
    def lag(self) -> Value:
        return self.elapsed - (self.t - self.origin)


class Controller:
    """Chooses steps, whose error it holds to the tolerances.

    A solution can be easy where its derivatives are not, as at an equilibrium, or when a
    parameter of 0 hides a term. Given a `change` of the problem, it controls their error too.
    A step's badness is the mean square of its error, in tolerances.
    """

    def __init__(self, system: System, problem: Problem, change: Problem | None = None) -> None:
        self.system, self.problem, self.change = system, problem, change

    def solve(self, count: Value) -> Progress:
        """Take steps until `count` times are reached, or they fail."""
        final: Progress = while_loop(
            lambda now: self.goes_on(now, count), lambda now: self.attempt(now)[0], self.start()
        )
        return final

    def record(self) -> tuple[Progress, Value, list[Value]]:
        """Solve for all times. Also returns the number of steps, and a tape for each field."""
        count = len(self.problem.times)

        def body(index: Value, state: tuple[Progress, Value], _: Any) -> tuple[Any, Any]:
            after, step = self.attempt(state[0])
            return (after, index + 1), step

        def goes_on(values: Sequence[Value]) -> Value:
            return operand(self.goes_on(carry.leaves.rebuild(values)[0], count))

        carry = Carry("odeint", body, (self.start(), np.int64(0)))
        unlimited = np.int64(np.iinfo(np.int64).max)
        (final, steps), tapes = carry.run(body, unlimited, condition=goes_on, length=None)
        return final, steps, tapes

    def start(self) -> Progress:
        y0, times, edges = self.problem[:3]
        t, zero, one = times[0], np.int64(0), np.int64(1)
        h = 1e-4 * (times[-1] - t) + TINY
        edge = tnp.sum(edges < t) if len(edges) > 2 else one
        probe = None
        if self.change:
            probe = tnp.zeros_like(y0) if self.change.y0 is None else self.change.y0
        rows, response = blank(self.problem), None if probe is None else abs(probe)
        atols = tolerances.first_atols(self.problem) if self.system.has_own_atols else None
        return Progress(
            t, np.float64(0), h, y0, one, edge, zero, rows, atols, probe, response, np.False_, zero
        )

    def goes_on(self, now: Progress, count: Value) -> Value:
        clock = now.elapsed
        if self.system.reads_time:
            # Below the spacing of `t`, the slope's time stands still, and a pole in it would be
            # crossed unseen. So only a transient near the origin may take such steps.
            clock = tnp.maximum(clock, tnp.minimum(abs(now.t), 1e12 * clock))
        return (now.row < count) & (now.spent <= self.problem.max_steps) & (clock + now.h > clock)

    def attempt(self, now: Progress) -> tuple[Progress, Step]:
        problem = self.problem
        target, is_edge = problem.times[now.row], np.False_
        if len(problem.edges) > 2:
            is_edge = problem.edges[now.edge] < target
            target = tnp.minimum(target, problem.edges[now.edge])
        goal = target - now.origin
        end = tnp.minimum(now.elapsed + now.h, goal)
        length, finish = end - now.elapsed, tnp.where(end == goal, target, now.origin + end)
        y, error, probe, probe_error = self._trial(now, length)
        atols, atol = now.atols, problem.atol
        if atols is not None:
            slope = within(self.system.slope, problem, now.edge)
            atols = tolerances.loosened(problem, slope, atols, now.y, now.t, length, error)
            atol = tolerances.for_step(problem, atols, y, length, goal)
        badness = _mean_square(error / (atol + problem.rtol * tnp.maximum(abs(now.y), abs(y))))
        response, probes_badness = now.response, np.float64(0)
        if probe_error is not None:
            response = tnp.fmax(response, abs(probe))
            tolerance = self._probes_tolerance(now, atol, y, probe, response)
            probes_badness = _mean_square(probe_error / tolerance)
        is_wary = now.is_wary | ((badness <= 1) & (probes_badness > _FAR_OUT**2))
        # No step would mend a NaN of the probe's own, so that is passed over.
        badness = tnp.where(is_wary & (probes_badness > badness), probes_badness, badness)
        accepted = badness <= 1
        crossing, crosses, waits = Crossing(np.int64(0), np.float64(0)), np.False_, np.False_
        if self.system.gaps:
            gaps, slope = (
                within(f, problem, now.edge) for f in (self.system.gaps, self.system.slope)
            )
            crossing = Crossing.of(gaps, slope, (now.y, now.t), (y, finish), length)
            crosses = accepted & (crossing.pace != 0)
            waits = crosses & (now.shifts < SHIFTS)
        moves, arrives = accepted & ~waits, accepted & (end == goal)
        lands = arrives & ~crosses  # After a crossing, a step of no length does.
        restarts = moves & (arrives | (abs(finish) < end / 2))
        origin = tnp.where(restarts, finish, now.origin)
        elapsed = tnp.where(restarts, 0, tnp.where(moves, end, now.elapsed))
        meetings = lands & ~is_edge, lands & is_edge
        taken, pace = tnp.where(moves, length, 0.0), tnp.where(waits, crossing.pace, 0.0)
        step = Step(
            now.row, now.edge, now.t, now.lag, now.y, taken, *meetings, crosses, crossing.gap, pace
        )
        y = dosed(tnp.where(moves, y, now.y), problem.doses, step)
        if atols is not None:
            atols = tolerances.raised(problem, atols, y)
        if self.change:
            probe = dosed(tnp.where(moves, probe, now.probe), self.change.doses, step)

        h = tnp.minimum(now.h, length) * _growth(badness)
        h = tnp.where(waits | (arrives & (now.h > h)), now.h, h)
        now.rows[now.row] = y
        row, edge = now.row + step.meets_time, now.edge + step.meets_edge
        spent, shifts = now.spent + ~(arrives | waits), tnp.where(waits, now.shifts + 1, 0)
        state = origin, elapsed, h, y, row, edge, spent, now.rows, atols
        after = Progress(*state, probe, response, is_wary, shifts)
        return after, step

    def _trial(self, now: Progress, h: Value) -> tuple[Value, Value, Value, Value]:
        """The state after `h` and its error, then the probe and its error."""
        problem = self.problem

        def stepped(y: Value, *parameters: Value) -> tuple[Value, Value]:
            varied = problem._replace(parameters=parameters)
            return self.system.step(varied, now.edge, y, now.t, now.lag, h)

        changes = [now.probe, *self.change.parameters] if self.change else []
        slopes = [None if x is None else Tangent(operand(x), Zeros.STRUCTURAL) for x in changes]
        inputs = [operand(now.y), *problem.parameters]
        (y, error), (probe, probe_error) = (
            push_forward(stepped, inputs, slopes) if slopes else (stepped(*inputs), (None, None))
        )
        return y, error, probe and probe.value, probe_error and probe_error.value

    def _probes_tolerance(
        self, now: Progress, atol: Value, y: Value, probe: Value, response: Value
    ) -> Value:
        """The state's, or one from the probe's own peak if the state is at rest or far smaller."""
        rtol = self.problem.rtol
        own = tnp.minimum(self.problem.atol, tnp.maximum(rtol, 1e-12) * response + TINY)
        moving = tnp.maximum(atol, own) + rtol * tnp.maximum(abs(now.y), abs(y))
        # Just ahead of a front, the error is not 0 although the state and the probe still are.
        is_at_rest = (y == 0) & (response > 0)
        return _PROBES_SLACK * (tnp.where(is_at_rest, own, moving) + rtol * abs(probe))


def _growth(badness: Value) -> Value:
    """About `0.9 * badness ** -0.1`, from 0.2 to 10, and least for NaN.

    The next step waits for this, so a float's bits stand in for its logarithm.
    """
    one, least, most, safe = np.array([1.0, 0.2, 10.0, 0.9]).view(np.int64)
    log = operand(bitcast(abs(badness), dtype=INT64)) - one
    bits = tnp.clip(safe - (log >> 4) - (log >> 5) - (log >> 7), least, most)
    return bitcast(bits, dtype=FLOAT64)


def _mean_square(x: Value) -> Value:
    return tnp.sum(x * x) * (1 / len(x))

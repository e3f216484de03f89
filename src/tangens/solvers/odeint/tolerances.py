"""The default `atol`, which follows each element of the state as the solve goes.

Elements share the problem's `atol`, unless that would cost one of them its digits. Such an element
is held to a tolerance from its peak so far, as it may be in other units, or a seed that will grow.
But it need not be more exact than the elements that drive it: see `loosened`.
"""

from typing import NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.control.cond import cond
from tangens.control.scan import while_loop
from tangens.core.types import Function, Value
from tangens.solvers.odeint.problem import Problem
from tangens.solvers.rounding import EPS, finite

_SHARED, _OWN = 0.01, 10.0
"""The tolerances, as multiples of `rtol` times the size of the state or of a small element."""
_NEGLIGIBLE = 1e-60
"""No element's tolerance is below this share of the problem's."""
_INSTANT = 1e-6
"""A step counts as an instant if it covers less than this share of the way."""
_FAIR = 0.01


def shared_atol(y0: Value, doses: Value, rtol: Value) -> Value:
    """It follows the size of the start and the doses, up to 1."""
    largest = np.max(_sizes(y0, doses))
    return _SHARED * rtol * np.where((largest > 0) & (largest < 1), largest, 1.0)


def has_small_elements(y0: Value, doses: Value) -> Value:
    return np.any(_OWN * _sizes(y0, doses) < shared_atol(y0, doses, 1.0))


def first_atols(problem: Problem) -> Value:
    return raised(problem, _NEGLIGIBLE * problem.atol, _sizes(problem.y0, problem.doses))


def raised(problem: Problem, atols: Value, y: Value) -> Value:
    """The tolerances once the state has been at `y`."""
    return tnp.minimum(tnp.maximum(atols, _OWN * problem.rtol * abs(y)), problem.atol)


def for_step(problem: Problem, atols: Value, y: Value, h: Value, goal: Value) -> Value:
    """The tolerances for a step of length `h` to `y`, on the way to a time that is `goal` away.

    An element that sets off from 0 at a jump, or as a high power of the time, has the same relative
    error in any step. So the shared tolerance will do for one that doubles its peak in an instant.
    """
    doubles = _OWN * problem.rtol * abs(y) > 2 * atols
    return tnp.where((h < _INSTANT * goal) & doubles, problem.atol, atols)


class _Spread(NamedTuple):
    round: Value
    unmoved: Value
    """The slope at the state itself, which round 0 finds."""
    enough: Value
    """What must be passed on to an element for it to share the tolerance, which round 1 finds."""
    errors: Value
    """What has been passed on to each element so far, or 0."""
    goes_on: Value


def loosened(
    problem: Problem, slope: Function, atols: Value, y: Value, t: Value, h: Value, error: Value
) -> Value:
    """The tolerances, raised to the errors that are passed on, if a step from `y` needs that.

    The elements with the widest tolerance are moved by it, and the change of the slope shows what
    that passes on in one step. Each round passes the errors on further. This frees the tail of a
    field, cell by cell, and an element whose slope is only rounding error.

    An element that is well coupled shares the widest tolerance. It must gain a fair part of that
    over the whole solve, and a fair part of what it would gain if every element were moved, itself
    included. One in other units does not, as its coupling is as small as it is.
    """
    relative = problem.rtol * abs(y)

    def holds_back(atols: Value, margin: float) -> Value:
        return tnp.any((margin * abs(error) > atols + relative) & (atols < problem.atol))

    def spread() -> Value:
        widest, span = tnp.max(atols), problem.times[-1] - problem.times[0]
        least = widest * tnp.maximum(_FAIR * h / span, _INSTANT)
        uneven = 1 + (tnp.arange(len(y)) * 40503 & 0xFFFF) * 2.0**-16  # So that none cancel.

        def pass_on(now: _Spread) -> _Spread:
            is_first, is_second = now.round == 0, now.round == 1
            jitter = tnp.where(is_first, 0, 4 * EPS)  # Just enough to round differently.
            moved = y + uneven * tnp.where(is_second, widest, now.errors) + jitter * y
            value = slope(moved, t + h * (0.4 + 1e3 * jitter))  # Clear of a jump at either end.
            unmoved = tnp.where(is_first, value, now.unmoved)
            passed = h * abs(value - unmoved)
            enough = tnp.where(is_second, tnp.maximum(_FAIR * passed, least), now.enough)
            passed = tnp.where(is_second, 0, finite(passed))
            # An error is set once, or else feedback would swell it from round to round.
            errors = tnp.where((now.errors == 0) & (1e3 * passed > atols), passed, now.errors)
            errors = tnp.where((passed >= enough) | (atols >= widest), widest, errors)
            # The wide margin frees some cells ahead of a moving front.
            goes_on = tnp.any(errors > now.errors) & holds_back(tnp.maximum(atols, errors), 1e6)
            return _Spread(now.round + 1, unmoved, enough, errors, goes_on | is_second)

        # A step that is far too long even for the shared tolerance would pass on too much.
        is_near = tnp.all(abs(error) <= 100 * (problem.atol + relative))
        start = _Spread(np.int64(0), y, atols, tnp.zeros_like(y), is_near)
        errors = while_loop(lambda now: now.goes_on, pass_on, start).errors
        return tnp.minimum(tnp.maximum(atols, errors), widest)

    return cond(holds_back(atols, 10), spread, lambda: atols)


def _sizes(y0: Value, doses: Value) -> Value:
    return np.maximum(abs(y0), np.max(abs(doses), axis=0)) if len(doses) else abs(y0)

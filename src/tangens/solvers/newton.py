"""Newton's method, guarded by damping or by a bracket. Nothing here is differentiated."""

from collections.abc import Callable
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.jacobian import jacfwd
from tangens.control.scan import while_loop
from tangens.core.types import Value
from tangens.transforms.derivatives import jvp

Residual = Callable[[Value], Value]

_GOING, _FOUND, _OUT_OF_STEPS, _STUCK, _SAME_SIGN, _POLE = range(-1, 5)
OUTCOMES = {
    _OUT_OF_STEPS: ("it ran out of steps", "Start nearer, give a bracket, or raise max_steps."),
    _STUCK: (
        "the residual is not finite, or no step from there lowers it",
        "There may be no root. Start elsewhere, or give a bracket.",
    ),
    _SAME_SIGN: ("its sign is the same at both ends of the bracket", "Move one end."),
    _POLE: ("it changes sign without passing through zero", "Keep that point out of the bracket."),
}
"""The cause and the cure of each failure. Success is 0."""
_NOISE = 1e-7
"""A step below this share of `x` that brings it no nearer is put down to rounding."""


def newton(residual: Residual, guess: Value, rtol: Value, max_steps: Value) -> tuple[Value, Value]:
    """The root and the outcome.

    A step counts as progress if the next, by the same Jacobian, is shorter (Deuflhard's test).
    Unlike the size of the residual, that does not depend on the units of the equations.
    """

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, value, steps, _ = state
        inverse = tnp.linalg.inv(jacfwd(residual)(x))
        step = -(inverse @ value)

        def shorten(trial: tuple[Any, ...]) -> tuple[Any, ...]:
            share = trial[0] / 2
            value = residual(x + share * step)
            return share, value, _size(inverse @ value) <= (1 - share / 4) * _size(step)

        def is_below(tolerance: Value) -> Value:
            """An unknown that should be 0 has only the others' rounding errors to go by."""
            return tnp.all(
                abs(step) <= tolerance * (abs(x) + 1e-4 * _size(x)) + 1e-30 * _size(guess)
            )

        is_noise = is_below(_NOISE)
        share, value, is_nearer = while_loop(
            lambda trial: ~trial[2] & (trial[0] > tnp.where(is_noise, 1.0, 1e-30)),
            shorten,
            (2.0, value, np.False_),
        )
        moved = tnp.where(is_nearer, x + share * step, x)
        is_stuck = ~is_nearer | tnp.all(moved == x)
        # A step that is short only because the Jacobian is infinite shows nothing.
        is_short = (is_below(rtol) | (is_noise & is_stuck)) & tnp.all(tnp.any(inverse != 0, axis=0))
        is_found = is_short | (is_nearer & tnp.all(value == 0))
        return moved, value, steps + 1, _outcome(is_found, is_stuck, _STUCK, steps + 1 >= max_steps)

    value = residual(guess)
    start = guess, value, 0, tnp.where(tnp.all(value == 0), _FOUND, _GOING)
    x, _, _, outcome = while_loop(lambda state: state[3] == _GOING, improve, start)
    return x, outcome


def bracketed(
    residual: Residual, guess: Value, rtol: Value, max_steps: Value, a: Value, b: Value
) -> tuple[Value, Value]:
    """The root and the outcome. It bisects where Newton's step would leave, or gain too little."""

    def scalar(x: Value) -> Value:
        return residual(tnp.reshape(x, 1))[0]

    low, high = tnp.minimum(a, b), tnp.maximum(a, b)
    at_low, at_high = scalar(low), scalar(high)

    def improve(state: tuple[Any, ...]) -> tuple[Any, ...]:
        x, low, high, stride, steps, _ = state
        value, slope = jvp(scalar, (x,), (1.0,))
        is_low = (value < 0) == (at_low < 0)
        low, high = tnp.where(is_low, x, low), tnp.where(is_low, high, x)
        target = x - value / slope
        is_inside = (low <= target) & (target <= high) & tnp.isfinite(slope)
        is_quick = is_inside & (abs(target - x) < stride / 2)
        is_found = (value == 0) | (is_inside & (abs(target - x) <= rtol * abs(x)))
        # Near 0 the floats are too many to halve one exponent at a time.
        middle = tnp.where(steps < 64, low / 2 + high / 2, _middle_float(low, high))
        moved = tnp.where(value == 0, x, tnp.where(is_quick | is_found, target, middle))
        is_closed = ~is_found & ((moved == low) | (moved == high)) & ~is_quick
        is_found |= is_closed & (abs(value) <= 1e-4 * tnp.minimum(reach, 1e300))
        failure = tnp.where(is_closed, _POLE, _STUCK)
        outcome = _outcome(is_found, is_closed | (value != value), failure, steps + 1 >= max_steps)
        return moved, low, high, tnp.where(steps < 64, abs(moved - x), 0.0), steps + 1, outcome

    reach = tnp.maximum(*(tnp.where(tnp.isfinite(x), abs(x), 1.0) for x in (at_low, at_high)))
    x = tnp.where((low < guess[0]) & (guess[0] < high), guess[0], low / 2 + high / 2)
    x = tnp.where(at_low == 0, low, tnp.where(at_high == 0, high, x))
    signs = tnp.sign(at_low) * tnp.sign(at_high)
    is_found = (at_low == 0) | (at_high == 0)
    outcome = _outcome(is_found, ~(signs < 0), tnp.where(signs > 0, _SAME_SIGN, _STUCK), False)
    start = x, low, high, high - low, 0, outcome
    x, *_, outcome = while_loop(lambda state: state[-1] == _GOING, improve, start)
    return tnp.reshape(x, 1), outcome


def _middle_float(low: Value, high: Value) -> Value:
    """The number with about as many floats below it as above."""
    mean = tnp.sqrt(abs(low) + 5e-324) * tnp.sqrt(abs(high) + 5e-324) * tnp.sign(low + high)
    is_wide = tnp.maximum(abs(low), abs(high)) > 4 * tnp.minimum(abs(low), abs(high))
    return tnp.where((low < 0) & (high > 0), 0.0, tnp.where(is_wide, mean, low / 2 + high / 2))


def _outcome(is_found: Value, has_failed: Value, failure: Value, is_late: Value) -> Value:
    going = tnp.where(is_late, np.int64(_OUT_OF_STEPS), _GOING)
    return tnp.where(is_found, _FOUND, tnp.where(has_failed, failure, going))


def _size(x: Value) -> Value:
    return tnp.max(abs(x))

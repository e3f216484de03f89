"""A damped Newton's method, whose steps depend on no unit or offset. It is never differentiated."""

from typing import NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.control.cond import cond
from tangens.control.jacobian import jacfwd
from tangens.control.scan import while_loop
from tangens.core.types import FLOAT64, INT64, Value
from tangens.primitives.logic import bitcast
from tangens.solvers.root.checks import FOUND, GOING, STUCK, Residual, outcome
from tangens.solvers.rounding import finite, scatter

_SLOW = 64
"""After this many steps, convergence is taken to be linear, as it is at a multiple root."""


class Iterate(NamedTuple):
    x: Value
    value: Value
    last: Value
    """The step that led here, or 0 if it was damped."""
    travel: Value
    """How far each unknown has been from its guess, which is its scale."""
    noise: Value
    """The residuals' rounding errors, as last checked. No step chases a residual within them."""
    has_stalled: Value
    steps: Value
    outcome: Value


class Trial(NamedTuple):
    share: Value
    """Of the step or the nudge."""
    value: Value
    is_accepted: Value


def newton(residual: Residual, guess: Value, max_steps: Value) -> tuple[Value, Value]:
    """The root and the outcome.

    Quadratic convergence proves most roots. When the steps stall, or are slow, the point is checked
    against the residuals' rounding errors instead. It fails once it stalls twice in a row.
    """

    def improve(now: Iterate) -> Iterate:
        jacobian = jacfwd(residual)(now.x)
        inverse = _inverse(jacobian, abs(now.x) + now.travel)
        step = -(inverse @ _above(now.value, now.noise / 2))
        is_singular = ~(tnp.all(tnp.isfinite(step)) & tnp.all(tnp.isfinite(jacobian)))
        direction = tnp.where(is_singular, _nudge(jacobian, now.x), step)
        trial = _search(residual, now, inverse, direction, is_singular)
        is_full = (trial.share == 1) & ~is_singular

        x, rest = now.x + trial.share * direction, -(inverse @ trial.value)
        allowed = residual.negligible(x, tnp.maximum(abs(step), abs(now.last)))
        has_converged = is_full & tnp.all(
            (abs(rest) <= allowed)
            & (abs(trial.value) <= abs(jacobian) @ allowed)
            # One long step may have landed where the residual underflows.
            & (abs(step) <= abs(now.last) / 2 + residual.negligible(x, np.inf))
        )

        moves = trial.is_accepted & tnp.any(x != now.x)
        is_stuck = ~moves & now.has_stalled
        is_due = moves & (now.steps & 7 == 7) & (~is_full | (now.steps >= _SLOW))

        def check() -> tuple[Value, Value, Value]:
            point = tnp.where(is_due & (now.steps >= _SLOW), _limit(now, step), now.x)
            slack = tnp.where(is_stuck, residual.slack(jacobian, point), 0)
            return point, *residual.check(point, inverse, slack, now.travel / 64)

        root, is_root, noise = cond(
            ~has_converged & (~moves | is_due | is_singular),
            check,
            lambda: (x + rest, has_converged, now.noise),
        )
        x = tnp.where(is_root, root, tnp.where(moves, x, now.x))
        return Iterate(
            x,
            tnp.where(moves, trial.value, now.value),
            tnp.where(moves & is_full, step, 0),
            tnp.maximum(now.travel, abs(x - guess)),
            noise,
            ~moves,
            now.steps + 1,
            outcome(is_root, is_stuck, STUCK, now.steps + 1 >= max_steps),
        )

    value, zeros = residual(guess), tnp.zeros_like(guess)
    first = tnp.where(tnp.all(value == 0), FOUND, GOING)
    start = Iterate(guess, value, zeros, zeros, zeros, np.False_, np.int64(0), first)
    final = while_loop(lambda now: now.outcome == GOING, improve, start)
    return final.x, final.outcome


def _search(
    residual: Residual, now: Iterate, inverse: Value, direction: Value, is_singular: Value
) -> Trial:
    """How far to go along a Newton step or, where there is none, along a nudge.

    A step is halved until the next, by the same Jacobian, is shorter (Deuflhard's test). A nudge
    starts tiny, and is tried both ways and doubled until a residual changes by an eighth.
    """
    scale = now.travel + abs(direction) + 1e-12 * abs(now.x)
    weights = finite(1 / scale)
    length = tnp.sum((weights * direction) ** 2)
    # A tiny step that follows a full one is likely rounding error, so that is checked first.
    may_halve = tnp.any(abs(direction) > 1e-8 * (abs(now.x) + now.travel))
    may_halve |= (now.steps > 0) & tnp.all(now.last == 0)

    def attempt(trial: Trial) -> Trial:
        wider = tnp.where(trial.share > 0, -trial.share, -2 * trial.share)
        share = tnp.where(is_singular, wider, trial.share / 2)
        value = residual(now.x + share * direction)
        following = weights * (inverse @ _above(value, now.noise))
        is_nearer = tnp.sum(following**2) <= (1 - share / 2) * length
        has_changed = tnp.any(~(abs(value - now.value) <= finite(abs(now.value)) / 8))
        is_better = tnp.where(is_singular, has_changed, is_nearer)
        return Trial(share, value, is_better & tnp.all(tnp.isfinite(value)))

    def goes_on(trial: Trial) -> Value:
        moves = (trial.share > 1e-200) & tnp.any(now.x + trial.share * direction != now.x)
        has_more = tnp.where(is_singular, trial.share < 1e30, (trial.share > 1) | may_halve & moves)
        return has_more & ~trial.is_accepted

    start = Trial(tnp.where(is_singular, -1e-30, 2.0), now.value, np.False_)
    found: Trial = while_loop(goes_on, attempt, start)
    return found


def row_scales(jacobian: Value, sizes: Value) -> Value:
    """Powers of 2 that take the units out of the equations, so that pivots are chosen on merit."""
    scales = finite(1 / (abs(jacobian) @ tnp.where(sizes > 0, sizes, 1.0)))
    powers = bitcast(bitcast(scales, dtype=INT64) >> 52 << 52, dtype=FLOAT64)
    return tnp.where(powers > 0, powers, 1.0)


def _inverse(jacobian: Value, sizes: Value) -> Value:
    if len(sizes) == 1:
        return 1 / jacobian
    scales = row_scales(jacobian, sizes)
    return tnp.linalg.inv(scales[:, None] * jacobian) * scales


def _above(value: Value, noise: Value) -> Value:
    return tnp.where(abs(value) <= noise, 0, value)


def _nudge(jacobian: Value, x: Value) -> Value:
    """A way off a singular point, for the unknowns whose columns are at fault, or else for all."""
    is_bad = tnp.all(jacobian == 0, axis=0) | ~tnp.all(tnp.isfinite(jacobian), axis=0)
    sizes = tnp.where(x == 0, 1.0, abs(x)) * (1 + scatter(x.shape, np.int64(0)) / 2)
    return tnp.where(is_bad | ~tnp.any(is_bad), sizes, 0)


def _limit(now: Iterate, step: Value) -> Value:
    """Where slow steps lead: they shrink by `1 - 1 / m` towards a root of multiplicity `m`.

    An unknown that keeps shrinking is heading for 0, which no relative tolerance would let it reach.
    """
    multiplicity = tnp.clip(tnp.rint(finite(now.last / (now.last - step))), 1, 100)
    vanishes = (abs(now.x) < now.travel / 100) & (abs(now.x) < 100 * abs(step))
    return tnp.where(vanishes, 0.0, now.x + multiplicity * step)

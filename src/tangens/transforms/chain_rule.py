"""The chain rule for elementwise primitives, which both modes share.

A term is a slope times a partial. The hard case is zero times infinity, and three rules settle it.

1. A structural zero cancels a pole, and no other zero does. In `sqrt(x)[1]` at `x = [0, 4]`, the
   cotangent `[0, 1]` is padding, so the gradient is `[0, 0.25]`. In `sqrt(x)**2` at 0, the
   cotangent is zero only because `2 * sqrt(x)` is, so the derivative is NaN. Once a slope has been
   multiplied by a partial its own zeros no longer tell the two apart, so its `support` does.

2. Where a constant operand makes the result independent of the other, the zero is structural. In
   `sqrt(d * [0, 1, 4])`, the first element does not depend on `d`: the factor's zero cancels the
   infinite cotangent in reverse mode, and leaves the support in forward mode. The same goes for a
   factor that is not constant but has such zeros, as `w * x` has in `w * x * x`.

3. A value that has overflowed is infinite at every nearby point, so an operation that saturates
   makes a constant of it. In `1 / (1 + exp(-x))` at -800, the division saturates, and the
   derivative is zero. It is not zero where the infinity comes from a pole, as in `1 / (1 / x)` at
   0, nor where nothing saturates, as in `log(1 + exp(x))` at 800. Those give NaN.

Each rule costs a select, so it is applied only to a slope whose `hazards` say that it may matter.
"""

import operator
from collections.abc import Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy import float64

from tangens.core.interpreter import Params
from tangens.core.primitive import Slopes
from tangens.core.slope import NOWHERE, OVERFLOW, POLE, Mask, Slope, Zeros, derived
from tangens.core.tracer import Tracer, is_weak, operand
from tangens.core.types import Value
from tangens.primitives.arithmetic import maximum
from tangens.primitives.elementwise import (
    Elementwise,
    Gate,
    Limits,
    absorbing_multiply,
    add_slopes,
    convert,
    guarded_multiply,
    is_literal,
    is_regular,
    multiply,
    negative,
    select,
)
from tangens.primitives.linear import broadcast, moved, reduce_sum
from tangens.primitives.power import power
from tangens.transforms.keeping import unchanging


class Application(NamedTuple):
    """An elementwise primitive, as it was applied."""

    primitive: Elementwise
    args: Sequence[Value]
    result: Value
    params: Params
    has_constant: bool
    """Whether one of two operands is a constant. In a user's linear rule it is a partial."""


def tangent_of(at: Application, tangents: Slopes) -> Slope | None:
    """Forward mode: the result's tangent."""
    primitive, args, result, params, _ = at
    total: Slope | None = None
    for place, (rule, limits) in enumerate(zip(primitive.partials, primitive.limits(params))):
        if not (rule and (tangent := tangents[place])):
            continue
        partial, matters = rule(*args, result, **params), None
        is_number = type(result) is float64 and isfinite(result) and is_regular(partial)
        if is_number and is_only_a_number(tangent) and isfinite(number := tangent.value * partial):
            total = add_slopes(total, Slope(number))
            continue
        if limits.matters and at.has_constant:
            matters = _where_it_matters(limits, args[1 - place], None)
        if limits.saturates and tangent.hazards & OVERFLOW:
            tangent = _saturated(tangent, args[place], result)
        term = _term(at, limits, tangent, partial, matters)
        other = tangents[1 - place] if limits.matters else None
        if other and (other.support or other.zeros is Zeros.MASKED):  # It is constant in places.
            matters = _where_it_matters(limits, args[1 - place], other.full_support())
            term.support = _both(term.full_support(), matters) if matters else term.support
        if limits.overflows or (limits.is_numerator and at.has_constant and may_be_zero(args[1])):
            term.hazards |= OVERFLOW
        term.poles = tangent.poles
        if limits.has_pole and (isinstance(result, Tracer) or np.isinf(result).any()):
            term.poles = _poles_after(tangent, args[place], result, limits)
        total = add_slopes(total, term)
    return total and _conformed(total, result)


def cotangent_of(
    at: Application,
    place: int,
    cotangent: Slope,
    partial: Any,
    overflows: bool,
    is_zero: Mask | None,
) -> Slope:
    """Reverse mode: one operand's cotangent.

    `overflows` says whether an overflow may reach this operand, and `is_zero` where the other one
    is zero whatever the inputs.
    """
    primitive, args, _, params, has_constant = at
    limits, x, saturated = primitive.limits(params)[place], args[place], cotangent.saturated
    if saturated is not None and type(partial) not in (int, Gate):
        partial = _without_overflow(at, limits, x, cotangent, partial)
    if overflows and cotangent.zeros is Zeros.MASKED and limits.has_pole and not limits.saturates:
        # The logarithm of an overflow has a partial of zero, which must not pass for a mask.
        is_lost = (partial == 0) & (_is_infinite(x) | _is_infinite(at.result))
        partial = select(is_lost, np.nan, partial)
    matters = None
    if limits.matters and has_constant:
        matters = _where_it_matters(limits, args[1 - place], None)
    elif limits.matters and is_zero:
        matters = derived(operator.invert, is_zero)
    # At a quotient's pole a constant's zeros make NaN of the value too, so they need not be found.
    is_moot = not cotangent.zeros and limits.has_pole and limits.saturates is True
    term = _term(at, limits, cotangent, partial, matters, uses_support=not is_moot)
    if overflows:
        if limits.saturates is True:
            saturated = np.True_
        elif limits.saturates and x.dtype.kind == "f":
            here = limits.saturates(*args)
            saturated = operand(here if saturated is None else here | saturated)
        term.saturated = saturated
    return _conformed(term, x)


def is_only_a_number(slope: Slope) -> bool:
    """Whether this is a float64 that no rule bears on, as most are in a Python loop."""
    value = slope.value
    if type(value) is not float64 or not isfinite(value):
        return False
    return bool(value) or not (slope.zeros or slope.support or slope.saturated is not None)


def may_be_zero(divisor: Value) -> bool:
    """A quotient by a constant zero is infinite at every nearby point, as an overflow is."""
    return isinstance(divisor, Tracer) or not divisor.all()


def _term(
    at: Application,
    limits: Limits,
    slope: Slope,
    partial: Any,
    matters: Mask | None,
    uses_support: bool = True,
) -> Slope:
    """A slope times a partial, in which the zeros that should cancel an infinity do.

    It picks the cheapest of three products: `multiply`, in which no zero cancels;
    `absorbing_multiply`, in which every zero does; and `guarded_multiply`, in which only the
    slope's structural zeros do. Only a pole asks for the slope's support. Elsewhere an infinite
    partial means that the result is not finite either, so the slope's own zeros will serve.
    """
    value, zeros, hazards = slope.value, slope.zeros, slope.hazards
    if type(partial) is Gate:
        return _gated(_term(at, limits, slope, partial.factor, matters), partial)
    if type(partial) is int and partial in (1, -1):
        return Slope(value if partial == 1 else negative(value), zeros, hazards, slope.support)
    if is_regular(partial):
        return Slope(multiply(value, partial), zeros, hazards, slope.support)
    if at.primitive is absorbing_multiply or at.primitive is guarded_multiply:
        return _through_guard(at, slope, partial)

    own = slope.full_support() if zeros or slope.support else None
    is_masked, after_pole = zeros is Zeros.MASKED, hazards & POLE
    if is_literal(value, 1) and not is_weak(partial):
        product = partial
    elif limits.has_pole:
        support = slope.support.get() if slope.support and uses_support else np.bool_(not zeros)
        if is_literal(support, True):
            product = multiply(value, partial)
        else:
            product = guarded_multiply(support, value, partial)
    elif matters and after_pole and at.has_constant:
        product, after_pole = absorbing_multiply(value, partial), False
    elif is_masked and after_pole:
        product = guarded_multiply(np.False_, value, partial)
    elif is_masked or (zeros and at.primitive.has_poles):
        product = absorbing_multiply(value, partial)
    else:
        product = multiply(value, partial)
    if matters and after_pole:  # Where this operand does not matter, the partial's zero cancels.
        product = select(matters.get(), product, absorbing_multiply(value, partial))
    support = _both(own, matters) if own and matters else own or matters
    return Slope(product, zeros, hazards | POLE if limits.has_pole else hazards, support)


def _gated(slope: Slope, gate: Gate) -> Slope:
    """A slope with masked zeros for the branch not taken."""
    condition = unchanging(gate.condition)
    support = None
    if slope.support or not slope.zeros:
        taken = Mask(lambda: condition if gate.when else ~condition)
        support = _both(slope.support, taken) if slope.support else taken
    return Slope(gate.passing(slope.value), Zeros.MASKED, slope.hazards, support)


def _through_guard(at: Application, slope: Slope, factor: Value) -> Slope:
    """The derivative of a product in which zeros cancel. They go on cancelling."""
    is_guarded, support = at.primitive is guarded_multiply, slope.full_support()
    if is_guarded and factor is at.args[2]:  # Only the zeros of its first factor cancel.
        product = guarded_multiply(np.False_, slope.value, factor)
        return Slope(product, Zeros.MASKED, slope.hazards | POLE, support)
    is_live = Mask(lambda: at.args[0] | (factor != 0) if is_guarded else factor != 0)
    product = absorbing_multiply(slope.value, factor)
    return Slope(product, Zeros.MASKED, slope.hazards, _both(support, is_live))


def _where_it_matters(limits: Limits, other: Value, varies: Mask | None) -> Mask | None:
    """Where the other operand lets this one change the result. None if that is everywhere.

    The other must be constant to decide the result, so it never does where it `varies`.
    """
    rule = limits.matters
    assert rule
    if isinstance(other, Tracer):
        mask = Mask(lambda: rule(other))
    elif (known := rule(other)).all():  # Now, since the user may write to a plain array.
        return None
    else:
        mask = Mask(lambda: known)
    return derived(operator.or_, mask, varies) if varies else mask


def where_zero(at: Application, operands: Sequence[Mask | None]) -> Mask | None:
    """Where a result is zero whatever the inputs, from the same of each operand. None is nowhere.

    This finds the zeros of `w` in the factor `w * x` of `w * x * x`.
    """
    primitive, args, _, params, _ = at
    if primitive is select and (operands[1] or operands[2]):
        left, right = (x or NOWHERE for x in operands[1:])
        return derived(lambda a, b: select(args[0], a, b), left, right)
    if primitive is maximum and any(is_literal(x, 0) for x in args):
        return Mask(lambda: (args[0] < 0) | (args[1] < 0))
    if primitive is power and args[1].dtype.kind == "f" and (base := operands[0]):
        return derived(lambda is_zero: is_zero & (args[1] > 0), base)
    masks = [x for x, limits in zip(operands, primitive.limits(params)) if x and limits.keeps_zero]
    return derived(operator.or_, *masks) if len(masks) == 2 else next(iter(masks), None)


def zeros_of(constant: Value) -> Mask | None:
    may_have_some = isinstance(constant, Tracer) or not constant.all()
    return Mask(lambda: constant == 0) if may_have_some else None


def _without_overflow(
    at: Application, limits: Limits, x: Value, cotangent: Slope, partial: Value
) -> Value:
    """A partial, with zeros where it has overflowed and a later operation saturates."""
    if limits.has_pole and not limits.overflows:
        return partial
    is_flat = _is_infinite(partial)
    if cotangent.saturated is not np.True_:
        is_flat = is_flat & cotangent.saturated
    if at.primitive.has_poles:  # Its partial may be infinite while its result is not.
        is_flat = is_flat & (cotangent.value == 0)
    if limits.has_pole:  # A power has its pole at 0, and overflows beyond 1.
        is_flat = is_flat & (abs(x) > 1)
    return select(is_flat, 0, partial)


def _saturated(tangent: Slope, x: Value, result: Value) -> Slope:
    """An operand's tangent, with zeros where it has overflowed and the result is finite."""
    is_flat = _is_infinite(x) & (abs(result) < np.inf) & ~(abs(tangent.value) < np.inf)
    if tangent.poles:
        is_flat = is_flat & ~tangent.poles.get()
    value, hazards = select(is_flat, 0, tangent.value), tangent.hazards & ~OVERFLOW
    return Slope(value, tangent.zeros, hazards, tangent.support, tangent.poles)


def _poles_after(tangent: Slope, x: Value, result: Value, limits: Limits) -> Mask:
    """Where a tangent has met a pole at which the value is infinite, this operation's included."""

    def is_met(support: Value) -> Value:
        is_pole = _is_infinite(result) & support
        return is_pole & (abs(x) <= 1) if limits.overflows else is_pole

    here = Mask(is_met, tangent.full_support())
    return (tangent.poles and derived(operator.or_, tangent.poles, here)) or here


def _both(a: Mask, b: Mask) -> Mask | None:
    return derived(operator.and_, a, b)


def _is_infinite(x: Value) -> Value:
    return abs(x) == np.inf


def _conformed(slope: Slope, like: Value) -> Slope:
    """Undo or repeat the broadcast of a scalar operand, and a conversion."""
    if type(slope.value) is type(like) is float64:
        return slope
    shape = slope.value.shape
    if like.shape and not shape:
        slope = moved(lambda x: broadcast(x, like.shape), slope)
    elif shape != like.shape:
        slope = moved(lambda x: reduce_sum(x, range(x.ndim)), slope)
    if slope.value.dtype == like.dtype:
        return slope
    value = convert(slope.value, like.dtype)
    return Slope(value, slope.zeros, slope.hazards, slope.support, slope.poles, slope.saturated)

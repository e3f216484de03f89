"""Where a traced Python number differs from NumPy's: `/` by zero, `~`, and `<` of huge integers.

The index and the carries of `scan` and its kin, and a solver's unknowns, are never plain numbers.
There is no plain call for them to agree with, so there these operators stay NumPy's.
"""

import math
from typing import Any, NoReturn

import numpy as np

from tangens.core.errors import TracerError, explain
from tangens.core.handlers import handlers_of
from tangens.core.interpreter import current
from tangens.core.tracer import Tracer, Weak, is_weak, operand, weakened
from tangens.core.types import BOOL, FLOAT64, INT64, Function
from tangens.primitives.elementwise import convert, select
from tangens.primitives.integers import bounds_of
from tangens.primitives.logic import stop_gradient
from tangens.primitives.squares import restated

_LIKE_PLAIN_CALLS = {"branch", "checkpoint", "cond", "jit", "loop", "switch", "vmap"}
_ROUNDINGS = {"__lt__": 1, "__ge__": 1, "__le__": -1, "__gt__": -1, "__eq__": 0, "__ne__": 0}
"""Which way to round the integer on a comparison's right, so that the answer stays the same."""


def _has_plain_call() -> bool:
    """Whether this is traced code that Python could also run by itself."""
    scopes = [x.name for x in current().lineage if x.scope is x and x.has_tracers]
    return current().scope.name == "loop" or (bool(scopes) and {*scopes} <= _LIKE_PLAIN_CALLS)


def _nan_for_zero(divisor: Any) -> Any:
    """Python raises for a zero, so compiled code gives NaN. A derivative keeps its limit there."""
    if handlers := handlers_of(ZeroDivisionError):
        handlers.expect(operand(operand(divisor) != 0), ZeroDivisionError("division by zero"))
    if not current().scope.has_tracers:
        return divisor
    if not isinstance(divisor, Tracer):
        return np.nan if divisor == 0 and _has_plain_call() else divisor
    low, high = bounds_of(divisor)
    value = operand(divisor)
    if not low <= 0 <= high or value.has_derivative or not _has_plain_call():
        return divisor
    if value.dtype.kind == "c":
        return weakened(operand(select(value == 0, np.nan, value)))
    value = convert(value, FLOAT64)
    fixed = stop_gradient(value)  # Or a derivative of the graph would pay for a branch.
    return weakened(operand(restated(select(fixed == 0, np.nan, fixed), value)))


def _dividing(method: Function, is_reflected: bool, keeps_integers: bool) -> Function:
    def divide(self: Weak, other: Any) -> Any:
        if not is_weak(other):
            return method(self, other)
        if keeps_integers and all(operand(x).dtype.kind in "bi" for x in (self, other)):
            return method(self, other)  # It raises.
        if is_reflected:
            return method(_nan_for_zero(self), other)
        return method(self, _nan_for_zero(other))

    return divide


def _power(method: Function) -> Function:
    def power(self: Weak, exponent: Any) -> Any:
        is_negative = type(exponent) in (int, float) and exponent < 0
        return method(_nan_for_zero(self) if is_negative else self, exponent)

    return power


def _comparable(number: Any, other: Any, direction: int) -> Any:
    """Python compares an integer with a float exactly, where NumPy rounds it to the nearest.

    So a huge one is rounded up or down here. With no `direction`, it is NaN unless it is exact.
    """
    is_float = type(other) is float or (isinstance(other, Weak) and other.dtype == FLOAT64)
    if not is_float or not (type(number) is int or _is_integer(number)):
        return number
    if max(map(abs, (number,) if type(number) is int else bounds_of(number))) <= 2**53:
        return number
    if type(number) is int:
        nearest = np.float64(number)
        excess = np.float64(number - int(nearest))
    else:  # Each part is exact as a float.
        high, low = (convert(operand(operand(number) & x), FLOAT64) for x in (~2047, 2047))
        nearest = high + low
        excess = (high - nearest) + low
    is_off = excess * direction > 0 if direction else excess != 0
    return weakened(operand(np.where(is_off, np.nextafter(nearest, direction * math.inf), nearest)))


def _is_integer(number: Any) -> bool:
    return isinstance(number, Weak) and number.dtype == INT64


def _comparing(method: Function, direction: int) -> Function:
    def compare(self: Weak, other: Any) -> Any:
        left, right = _comparable(self, other, -direction), _comparable(other, self, direction)
        return method(left, right)

    return compare


class Inverted(Weak):
    """`~flag` of a Python bool, which is -1 or -2. Only after `&` can that be what was meant."""

    __slots__ = ()

    def unwrap(self) -> NoReturn:
        cause = "~ of a Python bool is -1 or -2, and never false"
        raise TracerError(explain(cause, "Write `not flag`, or np.logical_not(flag)."))

    def __and__(self, other: Any) -> Any:
        integer: Any = Weak(self.value, self.bounds)
        if isinstance(other, Inverted):
            return Inverted((integer & Weak(other.value)).value, self.bounds)
        return integer & other

    __rand__ = __and__


def _invert(method: Function) -> Function:
    def invert(self: Weak) -> Any:
        if self.dtype != BOOL or not _has_plain_call():
            return method(self)
        return Inverted(operand(~convert(operand(self), INT64)), (-2, -1))

    return invert


def install() -> None:
    """Wrap the operators that `Weak` has from `Tracer`."""
    methods = vars(Tracer)
    own = {"__invert__": _invert(methods["__invert__"]), "__pow__": _power(methods["__pow__"])}
    for name in ("__truediv__", "__rtruediv__", "__floordiv__", "__rfloordiv__"):
        own[name] = _dividing(methods[name], name.startswith("__r"), "floor" in name)
    own |= {name: _comparing(methods[name], x) for name, x in _ROUNDINGS.items()}
    for name, method in own.items():
        setattr(Weak, name, method)

"""Python's integers, held in 64 bits. Where Python would give a longer one or raise, these raise.

Each traced integer has bounds, by interval arithmetic. An operation that its bounds show to be safe
gets no check, so arithmetic on a loop's index compiles to the bare instructions.
"""

import operator
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from tangens.core.tracer import ANY_INTEGER, Bounds, Tracer, Weak, is_weak, operand, weakened
from tangens.core.types import BOOL, FLOAT64, INT64, DType, Function, Value
from tangens.primitives.arithmetic import trunc
from tangens.primitives.elementwise import convert
from tangens.primitives.linear import reshape
from tangens.primitives.logic import require

_LOWEST, _HIGHEST = ANY_INTEGER


def is_python_integer(value: object) -> bool:
    """Whether this is an `int`, traced or not, other than a `bool`."""
    return type(value) is int or (type(value) is Weak and value.dtype == INT64)


def bounds_of(integer: Any) -> Bounds:
    """The least and the greatest value that an integer or a boolean can have."""
    if not isinstance(integer, Tracer):
        return int(integer), int(integer)
    if integer.dtype == BOOL:
        return 0, 1
    return integer.bounds if isinstance(integer, Weak) else ANY_INTEGER


def item_of(numbers: range, row: Value) -> Value:
    """A row of a range that was passed as data, as the Python integer that it is."""
    return weakened(row, (min(numbers.start, numbers.stop), max(numbers.start, numbers.stop)))


def as_python_would(ufunc: np.ufunc, args: tuple[Any, ...], wrapped: Value) -> Value:
    """An operator's result for Python integers, given the int64 that NumPy's `ufunc` computes."""
    bounds = list(map(bounds_of, args))
    if ufunc in (np.floor_divide, np.remainder) and bounds[1][0] <= 0 <= bounds[1][1]:
        cause, cure = "a Python integer is divided by zero", "Test the divisor first."
        wrapped = require(operand(args[1]) != 0, wrapped, ZeroDivisionError, cause, cure)
    if ufunc in (np.left_shift, np.right_shift) and bounds[1][0] < 0:
        cause, cure = "a Python integer is shifted by a negative count", "Shift the other way."
        wrapped = require(operand(args[1]) >= 0, wrapped, ValueError, cause, cure)
    low, high = _BOUNDS[ufunc](*bounds) if ufunc in _BOUNDS else ANY_INTEGER
    if may_overflow := low < _LOWEST or high > _HIGHEST:
        wrapped = _unless_overflowed(_FITS[ufunc](*map(operand, args), wrapped), wrapped)
    result = weakened(operand(wrapped), (max(low, _LOWEST), min(high, _HIGHEST)))
    if type(result) is Weak and ufunc in (np.add, np.subtract):
        loose = list(map(as_index, args))
        if may_overflow or any(map(operator.is_not, loose, args)):
            result.unchecked = _unchecked(ufunc, loose)
    return result


def _unchecked(ufunc: np.ufunc, args: list[Any]) -> Weak | None:
    """A sum that can overflow by so little that it would wrap to an index far out of any range."""
    low, high = _BOUNDS[ufunc](*map(bounds_of, args))
    value = operand(ufunc(*args)) if max(-low, high) < 2**63 + 2**62 else None
    return Weak(value, (low, high)) if isinstance(value, Tracer) else None


def as_index(key: Any) -> Any:
    """An array's key, without the checks for overflow that its range check makes needless."""
    if type(key) is tuple:
        return tuple(map(as_index, key))
    return key.unchecked if type(key) is Weak and key.unchecked is not None else key


def from_whole_float(x: Value) -> Value:
    """A whole number as an int64, as `round` gives it."""
    cause, cure = "NaN cannot be converted to an integer", "Test for it with math.isnan."
    integer = require(x == x, operand(convert(x, INT64)), ValueError, cause, cure)
    return _unless_overflowed((x != x) | ((x >= -(2.0**63)) & (x < 2.0**63)), integer)


def whole(number: Any, rounding: Function = trunc) -> Value:
    """A traced number, or an array of one, as a Python integer."""
    if is_python_integer(number):
        return number
    x = operand(reshape(operand(number), ()))
    if x.dtype.kind in "fc":
        return weakened(operand(from_whole_float(rounding(convert(x, FLOAT64)))))
    integer = operand(convert(x, INT64))
    if x.dtype == np.uint64:
        return weakened(operand(_unless_overflowed(integer >= 0, integer)), (0, _HIGHEST))
    info = np.iinfo(INT64 if x.dtype == BOOL else x.dtype)
    return weakened(integer, (0, 1) if x.dtype == BOOL else (info.min, info.max))


def converted(value: Any, dtype: DType) -> Value:
    """A number or an array as an operand of `dtype`. A Python integer that does not fit raises."""
    number = operand(value)
    if is_weak(value) and number.dtype == INT64 != dtype and dtype.kind in "iu":
        (low, high), info = bounds_of(value), np.iinfo(dtype)
        if low < info.min or high > info.max:
            fits = (number >= info.min) & (number <= min(info.max, _HIGHEST))
            cause = f"the Python integer {{}} is out of bounds for {dtype}"
            number = require(fits, number, OverflowError, cause, "Give the array a wider dtype.")
    return operand(convert(number, dtype))


def _unless_overflowed(fits: Value, result: Value) -> Value:
    cause = "a traced Python integer outgrows 64 bits"
    cure = "Make an operand a float, or an np.int64 if it should wrap around."
    return require(fits, result, OverflowError, cause, cure)


def _at_corners(function: Function) -> Callable[..., Bounds]:
    """The bounds of a function that is monotonic in each operand."""

    def bounds(*operands: Bounds) -> Bounds:
        corners = [function(*corner) for corner in product(*operands)]
        return min(corners), max(corners)

    return bounds


def _size(x: Bounds) -> int:
    return max(-x[0], x[1])


def _clamped(count: int) -> int:
    """A shift or an exponent. Beyond 64, a larger one overflows no more surely."""
    return min(max(count, 0), 64)


def _quotient_bounds(x: Bounds, y: Bounds) -> Bounds:
    return _at_corners(operator.floordiv)(x, y) if y[0] > 0 else (-_size(x), _size(x))


def _power_bounds(x: Bounds, y: Bounds) -> Bounds:
    size = max(_size(x), 1) ** _clamped(y[1])
    return 0 if x[0] >= 0 else -size, size


def _mask_bounds(*operands: Bounds) -> Bounds:
    highs = [high for low, high in operands if low >= 0]
    return (0, min(highs)) if highs else ANY_INTEGER


_BOUNDS: dict[np.ufunc, Callable[..., Bounds]] = {
    np.add: _at_corners(operator.add),
    np.subtract: _at_corners(operator.sub),
    np.multiply: _at_corners(operator.mul),
    np.negative: _at_corners(operator.neg),
    np.positive: _at_corners(operator.pos),
    np.absolute: lambda x: (0, _size(x)),
    np.floor_divide: _quotient_bounds,
    np.remainder: lambda x, y: (min(y[0] + 1, 0), max(y[1] - 1, 0)),
    np.power: _power_bounds,
    np.left_shift: _at_corners(lambda x, count: x << _clamped(count)),
    np.right_shift: _at_corners(lambda x, count: x >> _clamped(count)),
    np.bitwise_and: _mask_bounds,
}


def _agrees_with_floats(function: Function, x: Value, y: Value, result: Value) -> Value:
    """Wrapping around moves a result by 2**64 or more, which no rounding error does."""
    x, y, result = (convert(value, FLOAT64) for value in (x, y, result))
    return abs(function(x, y) - result) < 2.0**62


def _product_fits(x: Value, y: Value, result: Value) -> Value:
    x, y = (x, y) if isinstance(x, Tracer) else (y, x)
    if isinstance(y, Tracer):
        return _agrees_with_floats(operator.mul, x, y, result)
    factor = int(y)
    first, last = (_LOWEST, _HIGHEST) if factor > 0 else (_HIGHEST, _LOWEST)
    return (x >= -(-first // factor)) & (x <= min(last // factor, _HIGHEST))


_FITS: dict[np.ufunc, Function] = {
    # A sum has overflowed if its sign is that of neither term.
    np.add: lambda x, y, result: ((x ^ result) & (y ^ result)) >= 0,
    np.subtract: lambda x, y, result: ((x ^ y) & (x ^ result)) >= 0,
    np.multiply: _product_fits,
    np.negative: lambda x, _: x != _LOWEST,
    np.absolute: lambda x, _: x != _LOWEST,
    np.floor_divide: lambda x, y, _: (x != _LOWEST) | (y != -1),
    np.power: lambda *args: _agrees_with_floats(operator.pow, *args),
    np.left_shift: lambda x, count, result: (result >> count) == x,
}

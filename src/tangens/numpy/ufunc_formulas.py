"""The ufuncs that are not one primitive, on operands that are already promoted."""

import math

import numpy as np

from tangens.control.scan import while_loop
from tangens.core.boundary import release
from tangens.core.tracer import operand
from tangens.core.types import BOOL, INT64, Function, Value
from tangens.numpy.dispatch import as_dtype, common_dtype
from tangens.primitives import arithmetic, logic, roots
from tangens.primitives.arithmetic import absolute, fmod
from tangens.primitives.complex import complex_sign, on_parts
from tangens.primitives.elementwise import Elementwise, convert, multiply, select
from tangens.primitives.power import half_power, raise_to
from tangens.primitives.power import power as general_power
from tangens.primitives.squares import SmoothSquare, as_it_is_now, square, with_square

_MAX_UNROLLED_POWER, _MAX_HALF_POWER = 64, 8


def comparison(primitive: Function, flipped: bool = False) -> Function:
    def compare(x: Value, y: Value) -> Value:
        x, y = (y, x) if flipped else (x, y)
        if x.dtype == y.dtype:
            return primitive(x, y)
        # One is an int64 and the other a uint64. The signs decide, unless they are the same.
        negative = [v < 0 if v.dtype == INT64 else np.False_ for v in (x, y)]
        by_bits = primitive(*(as_dtype(v, np.dtype(np.uint64)) for v in (x, y)))
        return select(negative[0] ^ negative[1], primitive(negative[1], negative[0]), by_bits)

    return compare


def logical(bitwise: Function) -> Function:
    return lambda *args: bitwise(*(as_dtype(arg, BOOL) for arg in args))


def rounding(primitive: Function) -> Function:
    return lambda x: on_parts(primitive, x) if x.dtype.kind in "fc" else release(x)


def ignoring_nan(extremum: Function) -> Function:
    return lambda x, y: extremum(select(x == x, x, y), select(y == y, y, x))


def power(x: Value, y: Value) -> Value:
    """A small constant exponent becomes multiplications, and a square root for its half."""
    if (kind := y.dtype.kind) == "i":
        cause, cure = "an integer is raised to the power {}", "Make the base a float."
        y = operand(logic.require(y >= 0, y, ValueError, cause, cure))
    if issubclass(type(y), np.generic) and (kind != "c" or y.imag == 0):
        exponent = float(y) if type(y) is np.float64 else y.item().real
        if exponent == 0.5:
            return arithmetic.sqrt(x)
        if exponent == 2:
            return square(x)
        if exponent == -1 and kind == "c":
            return reciprocal(x)
        if abs(exponent) <= _MAX_UNROLLED_POWER and exponent == int(exponent):
            return release(x) if exponent == 1 else raise_to(x, int(exponent))
        if abs(exponent) < _MAX_HALF_POWER and exponent % 1 == 0.5 and kind == "f":
            return half_power(x, halves=int(2 * exponent))
    return general_power(x, y)


def magnitude(x: Value) -> Value:
    if x.dtype.kind == "c":
        return hypot(operand(x.real), operand(x.imag))
    return with_square(absolute(x), SmoothSquare([x]))


def hypot(x: Value, y: Value) -> Value:
    return with_square(roots.hypot(x, y), SmoothSquare([*map(as_it_is_now, (x, y))]))


def reciprocal(x: Value) -> Value:
    if x.dtype.kind == "c":  # NumPy's differs from 1 / x in the signs of zeros, and at zero.
        with np.errstate(all="ignore"):
            at_zero = complex(np.reciprocal(0j))  # It depends on NumPy's version.
        return select(x == 0, at_zero, arithmetic.divide(complex(1, -0.0), x))
    return arithmetic.divide(1, x) if x.dtype.kind == "f" else select(absolute(x) == 1, x, 0)


def sign(x: Value) -> Value:
    return complex_sign(x) if x.dtype.kind == "c" else arithmetic.sign(x)


def isinf(x: Value) -> Value:
    if x.dtype.kind == "c":
        return isinf(x.real) | isinf(x.imag)
    return logic.equal(absolute(as_dtype(x, common_dtype(x, 1.0))), np.inf)


def isfinite(x: Value) -> Value:
    if x.dtype.kind == "c":
        return isfinite(x.real) & isfinite(x.imag)
    return logic.less(absolute(as_dtype(x, common_dtype(x, 1.0))), np.inf)


def heaviside(x: Value, at_zero: Value) -> Value:
    return select(x == 0, at_zero, arithmetic.maximum(arithmetic.sign(x), 0))


def radians(x: Value) -> Value:
    return multiply(x, math.pi / 180)


def degrees(x: Value) -> Value:
    return multiply(x, 180 / math.pi)


def _unsigned_size(x: Value) -> Value:
    """An integer's absolute value, unsigned so that the most negative integer has one too."""
    return convert(absolute(x), logic.unsigned(x.dtype))


def _euclid(x: Value, y: Value) -> Value:
    start = _unsigned_size(x), _unsigned_size(y)
    divisor, _ = while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], fmod(*pair)), start)
    return convert(divisor, x.dtype)


gcd = Elementwise("gcd", np.gcd, expand=_euclid, cost=200)


def lcm(x: Value, y: Value) -> Value:
    a, b = _unsigned_size(x), _unsigned_size(y)
    divisor = gcd(a, b)
    return convert(arithmetic.truncated_quotient(a, select(divisor == 0, 1, divisor)) * b, x.dtype)


def bitwise_count(x: Value) -> Value:
    """The parallel population count: it adds neighbouring fields of 1, 2, 4, ... bits."""
    counts, length = _unsigned_size(x), 8 * x.dtype.itemsize
    for level in range(length.bit_length() - 1):
        width = 2**level
        alternate_fields = (2**length - 1) // (2**width + 1)
        counts = (counts & alternate_fields) + ((counts >> width) & alternate_fields)
    return convert(counts, np.dtype(np.uint8))

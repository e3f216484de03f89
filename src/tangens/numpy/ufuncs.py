"""NumPy's elementwise functions."""

import builtins
import math
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.tracer import SHAPE, known, operand
from tangens.core.types import BOOL, INT64, Value
from tangens.numpy.approximate import (
    allclose,
    around,
    fix,
    isclose,
    isneginf,
    isposinf,
    nan_to_num,
    round,
)
from tangens.numpy.dispatch import Function, as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.integers import bitwise_count, gcd, lcm
from tangens.numpy.ufunc_calls import ufunc
from tangens.primitives import (
    arithmetic,
    elementwise,
    exponential,
    hyperbolic,
    logic,
    representation,
    roots,
    trigonometric,
)
from tangens.primitives.complex import complex_sign, magnitude, on_parts
from tangens.primitives.power import half_power, raise_to
from tangens.primitives.power import power as general_power
from tangens.primitives.sinc import sinc as cardinal_sine

__all__ = [
    "abs",
    "absolute",
    "acos",
    "acosh",
    "add",
    "allclose",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "around",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_count",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cbrt",
    "ceil",
    "clip",
    "copysign",
    "cos",
    "cosh",
    "deg2rad",
    "degrees",
    "divide",
    "divmod",
    "equal",
    "exp",
    "exp2",
    "expm1",
    "fabs",
    "fix",
    "float_power",
    "floor",
    "floor_divide",
    "fmax",
    "fmin",
    "fmod",
    "frexp",
    "gcd",
    "greater",
    "greater_equal",
    "heaviside",
    "hypot",
    "invert",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "lcm",
    "ldexp",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "modf",
    "multiply",
    "nan_to_num",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "power",
    "rad2deg",
    "radians",
    "reciprocal",
    "remainder",
    "right_shift",
    "rint",
    "round",
    "sign",
    "signbit",
    "sin",
    "sinc",
    "sinh",
    "spacing",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

_LARGEST_UNROLLED_POWER, _LARGEST_HALF_POWER = 64, 8


def _comparison(original: np.ufunc, primitive: Function, flipped: bool = False) -> Function:
    def compare(x: Value, y: Value) -> Value:
        x, y = (y, x) if flipped else (x, y)
        if x.dtype == y.dtype:
            return primitive(x, y)
        # An int64 and a uint64: the signs decide, unless they are the same.
        below = [v < 0 if v.dtype == INT64 else np.False_ for v in (x, y)]
        by_bits = primitive(*(as_dtype(v, np.dtype(np.uint64)) for v in (x, y)))
        return elementwise.select(below[0] ^ below[1], primitive(below[1], below[0]), by_bits)

    return ufunc(original, compare)


def _logical(original: np.ufunc, primitive: Function) -> Function:
    return ufunc(original, lambda *args: primitive(*(as_dtype(arg, BOOL) for arg in args)))


def _rounding(original: np.ufunc, primitive: Function) -> Function:
    return ufunc(original, lambda x: on_parts(primitive, x) if x.dtype.kind in "fc" else release(x))


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind == "i":
        cure = "Make the base a float."
        y = operand(
            logic.require(y >= 0, y, ValueError, "an integer is raised to the power {}", cure)
        )
    if isinstance(y, np.generic) and y.imag == 0:
        exponent = y.item().real
        if exponent == 0.5:
            return arithmetic.sqrt(x)
        if exponent == -1 and x.dtype.kind == "c":
            return _reciprocal(x)
        if builtins.abs(exponent) <= _LARGEST_UNROLLED_POWER and exponent == int(exponent):
            return release(x) if exponent == 1 else raise_to(x, int(exponent))
        if (
            builtins.abs(exponent) < _LARGEST_HALF_POWER
            and exponent % 1 == 0.5
            and x.dtype.kind == "f"
        ):
            return half_power(x, halves=int(2 * exponent))
    return general_power(x, y)


def _reciprocal(x: Value) -> Value:
    if x.dtype.kind == "c":  # NumPy's differs from 1 / x in the signs of zeros, and at zero.
        with np.errstate(all="ignore"):
            at_zero = complex(np.reciprocal(0j))  # It depends on NumPy's version.
        return elementwise.select(x == 0, at_zero, arithmetic.divide(complex(1, -0.0), x))
    if x.dtype.kind == "f":
        return arithmetic.divide(1, x)
    return elementwise.select(arithmetic.absolute(x) == 1, x, 0)


def _sign(x: Value) -> Value:
    return complex_sign(x) if x.dtype.kind == "c" else arithmetic.sign(x)


def _has_infinity(x: Value) -> Value:
    if x.dtype.kind == "c":
        return _has_infinity(x.real) | _has_infinity(x.imag)
    return equal(absolute(x), np.inf)


def _is_finite(x: Value) -> Value:
    if x.dtype.kind == "c":
        return _is_finite(x.real) & _is_finite(x.imag)
    return less(absolute(x), np.inf)


def _skipping_nan(original: np.ufunc, extremum: Function) -> Function:
    select = elementwise.select
    return ufunc(original, lambda x, y: extremum(select(x == x, x, y), select(y == y, y, x)))


def _heaviside(x: Value, at_zero: Value) -> Value:
    return elementwise.select(x == 0, at_zero, arithmetic.maximum(arithmetic.sign(x), 0))


def _scaling(original: np.ufunc, factor: float) -> Function:
    return ufunc(original, lambda x: elementwise.multiply(x, factor))


add = ufunc(np.add, arithmetic.add)
subtract = ufunc(np.subtract, arithmetic.subtract)
multiply = ufunc(np.multiply, elementwise.multiply)
divide = true_divide = ufunc(np.divide, arithmetic.divide)
floor_divide = ufunc(np.floor_divide, arithmetic.floor_divide)
remainder = mod = ufunc(np.remainder, arithmetic.remainder)
fmod = ufunc(np.fmod, arithmetic.fmod)
divmod = ufunc(np.divmod, lambda x, y: (floor_divide(x, y), remainder(x, y)))
reciprocal = ufunc(np.reciprocal, _reciprocal)
power = pow = ufunc(np.power, _power)
float_power = ufunc(np.float_power, _power)
negative = ufunc(np.negative, elementwise.negative)
positive = ufunc(np.positive, release)
square = ufunc(np.square, lambda x: raise_to(x, 2))
sqrt = ufunc(np.sqrt, arithmetic.sqrt)
cbrt = ufunc(np.cbrt, roots.cbrt)
hypot = ufunc(np.hypot, roots.hypot)
absolute = abs = ufunc(np.absolute, magnitude)
fabs = ufunc(np.fabs, arithmetic.absolute)
heaviside = ufunc(np.heaviside, _heaviside)
sign = ufunc(np.sign, _sign)
copysign = ufunc(np.copysign, arithmetic.copysign)
maximum = ufunc(np.maximum, arithmetic.maximum)
minimum = ufunc(np.minimum, arithmetic.minimum)
fmax = _skipping_nan(np.fmax, arithmetic.maximum)
fmin = _skipping_nan(np.fmin, arithmetic.minimum)

signbit = ufunc(np.signbit, representation.signbit)
ldexp = ufunc(np.ldexp, representation.ldexp)
frexp = ufunc(np.frexp, representation.frexp)
modf = ufunc(np.modf, representation.modf)
nextafter = ufunc(np.nextafter, representation.nextafter)
spacing = ufunc(np.spacing, representation.spacing)

floor = _rounding(np.floor, arithmetic.floor)
ceil = _rounding(np.ceil, arithmetic.ceil)
trunc = _rounding(np.trunc, arithmetic.trunc)
rint = _rounding(np.rint, arithmetic.rint)

exp = ufunc(np.exp, exponential.exp)
exp2 = ufunc(np.exp2, exponential.exp2)
expm1 = ufunc(np.expm1, exponential.expm1)
log = ufunc(np.log, exponential.log)
log2 = ufunc(np.log2, exponential.log2)
log10 = ufunc(np.log10, exponential.log10)
log1p = ufunc(np.log1p, exponential.log1p)
logaddexp = ufunc(np.logaddexp, exponential.logaddexp)
logaddexp2 = ufunc(np.logaddexp2, exponential.logaddexp2)

sinh = ufunc(np.sinh, hyperbolic.sinh)
cosh = ufunc(np.cosh, hyperbolic.cosh)
tanh = ufunc(np.tanh, exponential.tanh)
arcsinh = asinh = ufunc(np.arcsinh, hyperbolic.arcsinh)
arccosh = acosh = ufunc(np.arccosh, hyperbolic.arccosh)
arctanh = atanh = ufunc(np.arctanh, hyperbolic.arctanh)

sin = ufunc(np.sin, trigonometric.sin)
cos = ufunc(np.cos, trigonometric.cos)
tan = ufunc(np.tan, trigonometric.tan)
arcsin = asin = ufunc(np.arcsin, trigonometric.arcsin)
arccos = acos = ufunc(np.arccos, trigonometric.arccos)
arctan = atan = ufunc(np.arctan, trigonometric.arctan)
arctan2 = atan2 = ufunc(np.arctan2, trigonometric.arctan2)
deg2rad, radians = (_scaling(original, math.pi / 180) for original in (np.deg2rad, np.radians))
rad2deg, degrees = (_scaling(original, 180 / math.pi) for original in (np.rad2deg, np.degrees))

equal = _comparison(np.equal, logic.equal)
not_equal = _comparison(np.not_equal, logic.not_equal)
less = _comparison(np.less, logic.less)
less_equal = _comparison(np.less_equal, logic.less_equal)
greater = _comparison(np.greater, logic.less, flipped=True)
greater_equal = _comparison(np.greater_equal, logic.less_equal, flipped=True)
isnan = ufunc(np.isnan, lambda x: logic.not_equal(x, x))
isinf = ufunc(np.isinf, _has_infinity)
isfinite = ufunc(np.isfinite, _is_finite)

logical_and = _logical(np.logical_and, logic.bitwise_and)
logical_or = _logical(np.logical_or, logic.bitwise_or)
logical_xor = _logical(np.logical_xor, logic.bitwise_xor)
logical_not = _logical(np.logical_not, logic.invert)
bitwise_and = ufunc(np.bitwise_and, logic.bitwise_and)
bitwise_or = ufunc(np.bitwise_or, logic.bitwise_or)
bitwise_xor = ufunc(np.bitwise_xor, logic.bitwise_xor)
invert = bitwise_invert = bitwise_not = ufunc(np.invert, logic.invert)
left_shift = bitwise_left_shift = ufunc(np.left_shift, logic.left_shift)
right_shift = bitwise_right_shift = ufunc(np.right_shift, logic.right_shift)


@implements(np.sinc)
def sinc(x: Any) -> Value:
    return cardinal_sine(as_dtype(x, common_dtype(x, 1.0)))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    holds = as_dtype(condition, BOOL)
    if not choices:
        return np.nonzero(known(holds, SHAPE))
    x, y = choices
    dtype = common_dtype(x, y)
    # NumPy has rules of its own here for a Python integer that the dtype cannot hold.
    x, y = (np.where(True, v, dtype.type(0))[()] if type(v) is int else v for v in (x, y))
    return elementwise.select(holds, as_dtype(x, dtype), as_dtype(y, dtype))


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Value:
    bounds = (a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)
    x = as_operand(a)
    result = release(as_dtype(x, common_dtype(x, *(y for y, _ in bounds if y is not None))))
    for bound, limit in bounds:
        if type(bound) is int and result.dtype.kind in "iu":  # It may lie beyond the dtype.
            info = np.iinfo(result.dtype)
            bound = (
                builtins.max(bound, info.min) if limit is maximum else builtins.min(bound, info.max)
            )
        if bound is not None:
            result = limit(result, bound)
    return store(result, out)

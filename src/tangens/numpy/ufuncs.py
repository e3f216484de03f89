"""NumPy's elementwise functions."""

import builtins
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.tracer import SHAPE, Weak, known, operand
from tangens.core.types import BOOL, FLOAT64, INT64, DType, Value
from tangens.numpy.dispatch import (
    Function,
    as_dtype,
    as_operand,
    common_dtype,
    implements,
    store,
    supported,
)
from tangens.primitives import arithmetic, elementwise, exponential, logic, trigonometric
from tangens.primitives.power import power as general_power
from tangens.primitives.power import raise_to

__all__ = [
    "abs",
    "absolute",
    "add",
    "arctan",
    "bitwise_and",
    "bitwise_or",
    "bitwise_xor",
    "ceil",
    "clip",
    "copysign",
    "cos",
    "divide",
    "equal",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "greater",
    "greater_equal",
    "invert",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "log",
    "log1p",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "positive",
    "pow",
    "power",
    "remainder",
    "right_shift",
    "rint",
    "sign",
    "sin",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "true_divide",
    "trunc",
    "where",
]

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_WEAK = {INT64: int, FLOAT64: float, BOOL: BOOL}
_LARGEST_UNROLLED_POWER = 64


@cache
def _loop_dtypes(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any) -> Sequence[DType]:
    """The dtypes that NumPy converts the operands to. A Python type stands for a weak number."""
    if ufunc in _COMPARISONS and not any(isinstance(k, np.dtype) and k.kind == "f" for k in kinds):
        # NumPy compares a Python integer exactly, even one that the array's dtype cannot hold.
        wide = next((k for k in kinds if isinstance(k, np.dtype) and k.itemsize == 8), INT64)
        kinds = tuple(wide if kind is int else kind for kind in kinds)
    elif not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    signature = (*[None] * len(kinds), dtype and np.dtype(dtype))
    options: dict[str, Any] = {} if dtype is None else {"signature": signature}
    return [supported(found) for found in ufunc.resolve_dtypes((*kinds, None), **options)][:-1]


def _ufunc(original: np.ufunc, compute: Function) -> Function:
    def traced(*args: Any, out: Any = None, dtype: Any = None) -> Value:
        if len(args) == original.nin + 1:
            args, out = args[:-1], args[-1]
        values, kinds = [], []
        for arg in args:
            plain = type(arg) in (int, float)
            values.append(value := arg if plain or type(arg) is Weak else as_operand(arg))
            kinds.append(
                type(arg) if plain else _WEAK[arg.dtype] if type(arg) is Weak else value.dtype
            )
        result = compute(*map(as_dtype, values, _loop_dtypes(original, tuple(kinds), dtype)))
        return result if out is None else store(result, out)

    return implements(original)(traced)


def _comparison(original: np.ufunc, primitive: Function, flipped: bool = False) -> Function:
    def compare(x: Value, y: Value) -> Value:
        x, y = (y, x) if flipped else (x, y)
        if x.dtype == y.dtype:
            return primitive(x, y)
        # An int64 and a uint64: the signs decide, unless they are the same.
        below = [v < 0 if v.dtype == INT64 else np.False_ for v in (x, y)]
        by_bits = primitive(*(as_dtype(v, np.dtype(np.uint64)) for v in (x, y)))
        return elementwise.select(below[0] ^ below[1], primitive(below[1], below[0]), by_bits)

    return _ufunc(original, compare)


def _logical(original: np.ufunc, primitive: Function) -> Function:
    return _ufunc(original, lambda *args: primitive(*(as_dtype(arg, BOOL) for arg in args)))


def _rounding(original: np.ufunc, primitive: Function) -> Function:
    return _ufunc(original, lambda x: primitive(x) if x.dtype.kind == "f" else release(x))


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind == "i":
        cure = "Make the base a float."
        y = operand(
            logic.require(y >= 0, y, ValueError, "an integer is raised to the power {}", cure)
        )
    if isinstance(y, np.generic):
        exponent = y.item()
        if exponent == 0.5:
            return arithmetic.sqrt(x)
        if builtins.abs(exponent) <= _LARGEST_UNROLLED_POWER and exponent == int(exponent):
            return release(x) if exponent == 1 else raise_to(x, int(exponent))
    return general_power(x, y)


add = _ufunc(np.add, arithmetic.add)
subtract = _ufunc(np.subtract, arithmetic.subtract)
multiply = _ufunc(np.multiply, elementwise.multiply)
divide = true_divide = _ufunc(np.divide, arithmetic.divide)
floor_divide = _ufunc(np.floor_divide, arithmetic.floor_divide)
remainder = mod = _ufunc(np.remainder, arithmetic.remainder)
power = pow = _ufunc(np.power, _power)
negative = _ufunc(np.negative, elementwise.negative)
positive = _ufunc(np.positive, release)
square = _ufunc(np.square, lambda x: raise_to(x, 2))
sqrt = _ufunc(np.sqrt, arithmetic.sqrt)
absolute = abs = _ufunc(np.absolute, arithmetic.absolute)
sign = _ufunc(np.sign, arithmetic.sign)
copysign = _ufunc(np.copysign, arithmetic.copysign)
maximum = _ufunc(np.maximum, arithmetic.maximum)
minimum = _ufunc(np.minimum, arithmetic.minimum)

floor = _rounding(np.floor, arithmetic.floor)
ceil = _rounding(np.ceil, arithmetic.ceil)
trunc = _rounding(np.trunc, arithmetic.trunc)
rint = _rounding(np.rint, arithmetic.rint)

exp = _ufunc(np.exp, exponential.exp)
expm1 = _ufunc(np.expm1, exponential.expm1)
log = _ufunc(np.log, exponential.log)
log1p = _ufunc(np.log1p, exponential.log1p)
logaddexp = _ufunc(np.logaddexp, exponential.logaddexp)
tanh = _ufunc(np.tanh, exponential.tanh)
sin = _ufunc(np.sin, trigonometric.sin)
cos = _ufunc(np.cos, trigonometric.cos)
tan = _ufunc(np.tan, trigonometric.tan)
arctan = _ufunc(np.arctan, trigonometric.arctan)

equal = _comparison(np.equal, logic.equal)
not_equal = _comparison(np.not_equal, logic.not_equal)
less = _comparison(np.less, logic.less)
less_equal = _comparison(np.less_equal, logic.less_equal)
greater = _comparison(np.greater, logic.less, flipped=True)
greater_equal = _comparison(np.greater_equal, logic.less_equal, flipped=True)
isnan = _ufunc(np.isnan, lambda x: logic.not_equal(x, x))
isinf = _ufunc(np.isinf, lambda x: equal(absolute(x), np.inf))
isfinite = _ufunc(np.isfinite, lambda x: less(absolute(x), np.inf))

logical_and = _logical(np.logical_and, logic.bitwise_and)
logical_or = _logical(np.logical_or, logic.bitwise_or)
logical_xor = _logical(np.logical_xor, logic.bitwise_xor)
logical_not = _logical(np.logical_not, logic.invert)
bitwise_and = _ufunc(np.bitwise_and, logic.bitwise_and)
bitwise_or = _ufunc(np.bitwise_or, logic.bitwise_or)
bitwise_xor = _ufunc(np.bitwise_xor, logic.bitwise_xor)
invert = _ufunc(np.invert, logic.invert)
left_shift = _ufunc(np.left_shift, logic.left_shift)
right_shift = _ufunc(np.right_shift, logic.right_shift)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    holds = as_dtype(condition, BOOL)
    if not choices:
        return np.nonzero(known(holds, SHAPE))
    x, y = choices
    dtype = common_dtype(x, y)
    return elementwise.select(holds, as_dtype(x, dtype), as_dtype(y, dtype))


@implements(np.clip)
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Value:
    result = release(as_operand(a))
    for bound, limit in ((a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)):
        if bound is not None:
            result = limit(result, bound)
    return result

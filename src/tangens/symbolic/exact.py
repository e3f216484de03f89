"""Exact values: of functions such as `floor` on any ordered numbers, and of `sin(0)` and so on."""

import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np


def _sign(x: Any) -> int:
    return int(x > 0) - int(x < 0)


def _floor(x: Any) -> int:
    """`math.floor` would go through a float for some types."""
    whole = int(x)
    return whole - int(x < whole)


def _nearest(x: Any) -> int:
    below = _floor(x)
    twice = 2 * (x - below)
    return below + int(twice > 1 or (twice == 1 and below % 2 == 1))


def quotient(x: Any, y: Any) -> Any:
    return Fraction(x, y) if isinstance(x, int) and isinstance(y, int) else x / y


EXACT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "absolute": abs,
    "and": operator.and_,
    "ceil": lambda x: -_floor(-x),
    "copysign": lambda x, y: -abs(x) if y < 0 else abs(x),
    "equal": operator.eq,
    "floor": _floor,
    "floor_divide": lambda x, y: _floor(quotient(x, y)),
    "gap": operator.sub,
    "invert": lambda x: not x if isinstance(x, bool | np.bool_) else ~x,
    "less": operator.lt,
    "less_equal": operator.le,
    "maximum": max,
    "minimum": min,
    "not_equal": operator.ne,
    "or": operator.or_,
    "remainder": lambda x, y: x - y * _floor(quotient(x, y)),
    "rint": _nearest,
    "sign": _sign,
    "stop_gradient": lambda x: x,
    "trunc": int,
    "truncated_remainder": lambda x, y: x - y * int(quotient(x, y)),
    "xor": operator.xor,
}

_VANISHING = "arcsin arcsinh arctan arctanh cbrt erf erfinv expm1 log1p sin sinh tan tanh"

SPECIAL_VALUES: dict[tuple[object, ...], int | Fraction] = {
    **{(name, 0): 0 for name in _VANISHING.split()},
    **{(name, 0): 1 for name in ["cos", "cosh", "erfc", "exp", "exp2", "sech_squared", "sinc"]},
    **{(name, 1): 0 for name in ["arccos", "arccosh", "gammaln", "log", "log10", "log2"]},
    **{(name, 0): Fraction(1, 2) for name in ["logistic", "ndtr"]},
}

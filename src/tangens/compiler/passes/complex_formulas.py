"""The primitives on complex numbers, by name, in terms of real ones and of one another."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.core.types import Value
from tangens.primitives.complex import imaginary_part, make_complex, real_part
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import absorbing_multiply, select
from tangens.primitives.exponential import sech_squared
from tangens.primitives.linear import full
from tangens.primitives.reductions import reduce_prod
from tangens.primitives.sinc import sinc
from tangens.primitives.trigonometric import arctan_slope


def _parts(z: Value) -> tuple[Value, Value]:
    return real_part(z), imaginary_part(z)


def _product(times: Callable[..., Value]) -> Callable[..., Value]:
    def product(z: Value, w: Value, **params: Any) -> Value:
        (a, b), (c, d) = _parts(z), _parts(w)
        by = partial(times, **params)
        return make_complex(by(a, c) - by(b, d), by(a, d) + by(b, c))

    return product


def _quotient(z: Value, w: Value) -> Value:
    """Smith's method, which squares nothing and so does not overflow."""
    (a, b), (c, d) = _parts(z), _parts(w)
    level = abs(c) >= abs(d)
    larger, smaller = select(level, c, d), select(level, d, c)
    ratio = select(larger == 0, 0, smaller / larger)
    size = larger + smaller * ratio
    first, second = select(level, a, b), select(level, b, a)
    turned = (second - first * ratio) / size
    return make_complex((first + second * ratio) / size, select(level, turned, -turned))


def _sqrt(z: Value) -> Value:
    a, b = _parts(z)
    larger = np.sqrt(0.5 * abs(a) + 0.5 * np.hypot(a, b))
    smaller = select(
        (larger == 0) | (b == 0), 0, select(np.isinf(b), np.inf, 0.5 * abs(b) / larger)
    )
    return make_complex(
        select(a < 0, smaller, larger), np.copysign(select(a < 0, larger, smaller), b)
    )


def _exp(z: Value) -> Value:
    a, b = _parts(z)
    return make_complex(np.exp(a) * np.cos(b), select(b == 0, b, np.exp(a) * np.sin(b)))


def _expm1(z: Value) -> Value:
    a, b = _parts(z)
    return make_complex(np.expm1(a) * np.cos(b) - 2 * np.sin(b / 2) ** 2, imaginary_part(_exp(z)))


def _log(z: Value) -> Value:
    a, b = _parts(z)
    larger, smaller = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    near_one = 0.5 * np.log1p((larger - 1) * (larger + 1) + smaller * smaller)
    size = select((larger > 0.5) & (larger < 2), near_one, np.log(np.hypot(a, b)))
    return make_complex(size, np.arctan2(b, a))


def _log1p(z: Value) -> Value:
    a, b = _parts(z)
    near_zero = 0.5 * np.log1p(a * (2 + a) + b * b)
    size = select(abs(a) + abs(b) < 0.5, near_zero, np.log(np.hypot(1 + a, b)))
    return make_complex(size, np.arctan2(b, 1 + a))


def _sinh(z: Value) -> Value:
    a, b = _parts(z)
    return make_complex(np.sinh(a) * np.cos(b), np.cosh(a) * np.sin(b))


def _cosh(z: Value) -> Value:
    a, b = _parts(z)
    return make_complex(np.cosh(a) * np.cos(b), np.sinh(a) * np.sin(b))


def _tanh(z: Value) -> Value:
    a, b = _parts(z)
    return make_complex(np.tanh(a), np.tan(b)) / make_complex(
        full((), 1, a.dtype), np.tanh(a) * np.tan(b)
    )


def _times_i(z: Value) -> Value:
    return make_complex(-imaginary_part(z), real_part(z))


def _turned(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """An odd function's circular twin, or the other way round."""
    return lambda z: -_times_i(function(_times_i(z)))


def _roots(z: Value) -> tuple[Value, ...]:
    """The parts of `sqrt(1 - z)` and `sqrt(1 + z)`. A zero's sign picks the side of a cut."""
    a, b = _parts(z)
    return *_parts(np.sqrt(make_complex(1 - a, -b))), *_parts(np.sqrt(make_complex(1 + a, b)))


def _arcsin(z: Value) -> Value:
    """This and the next are from Kahan, "Branch cuts for complex elementary functions"."""
    a, b, c, d = _roots(z)
    return make_complex(np.arctan2(real_part(z), a * c - b * d), np.arcsinh(a * d - b * c))


def _arccos(z: Value) -> Value:
    a, b, c, d = _roots(z)
    return make_complex(2 * np.arctan2(a, c), np.arcsinh(c * b - d * a))


def _arccosh(z: Value) -> Value:
    angle, size = _parts(_arccos(z))
    return make_complex(abs(size), np.copysign(angle, imaginary_part(z)))


def _arctanh(z: Value) -> Value:
    a, b = _parts(z)
    size = 0.25 * np.log1p(4 * abs(a) / ((1 - abs(a)) ** 2 + b * b))
    return make_complex(np.copysign(size, a), 0.5 * np.arctan2(2 * b, (1 - a) * (1 + a) - b * b))


def _power(z: Value, w: Value) -> Value:
    at_zero = select(real_part(w) > 0, z.dtype.type(0), z.dtype.type(complex(np.nan, np.nan)))
    return select(w == 0, 1, select(z == 0, at_zero, np.exp(w * np.log(z))))


def _whole_power(z: Value, n: int) -> Value:
    if n < 2:
        return z if n == 1 else full(z.shape, 1, z.dtype) if n == 0 else 1 / _whole_power(z, -n)
    root = _whole_power(z * z, n // 2)
    return z * root if n % 2 else root


def _equal(z: Value, w: Value) -> Value:
    return (real_part(z) == real_part(w)) & (imaginary_part(z) == imaginary_part(w))


FORMULAS: dict[str, Callable[..., Value]] = {
    "multiply": _product(np.multiply),
    "absorbing_multiply": _product(absorbing_multiply),
    "matmul": _product(matmul),
    "prod": reduce_prod.expand,
    "divide": _quotient,
    "equal": _equal,
    "not_equal": lambda z, w: ~_equal(z, w),
    "power": _power,
    "whole_power": _whole_power,
    "one_minus_square": lambda z: (1 - z) * (1 + z),
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda z: _exp(z * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda z: _log(z) / math.log(2),
    "log10": lambda z: _log(z) / math.log(10),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sech_squared": sech_squared.expand,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(_times_i(z)),
    "sinc": sinc.expand,
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "arctan_slope": arctan_slope.expand,
    "arcsinh": _turned(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}

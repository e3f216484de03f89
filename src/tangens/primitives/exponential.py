"""Exponentials and logarithms, and their expansions into arithmetic."""

import math

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, copysign, fma, maximum
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import Elementwise, elementwise, select
from tangens.primitives.floats import (
    Pair,
    exact_product,
    from_bits,
    nearest_integer,
    polynomial,
    to_bits,
)


def _reduce(x: Value, extra: Value | None = None) -> tuple[Pair, Pair]:
    """Write `exp(x + extra)` as `a * b * (1 + r + tail)`, and return `(a, b), (r, tail)`.

    `a` and `b` are powers of two. Two factors reach the subnormals and infinity unaided.
    """
    info, table = np.finfo(x.dtype), COEFFICIENTS[x.dtype]
    lowest, highest = (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 2) * math.log(2)
    x = select(x < lowest, lowest, select(x > highest, highest, x))
    count, bits = nearest_integer(x, 1 / math.log(2), bias=2 * (info.maxexp - 1))
    half = bits >> 1
    a, b = (from_bits(part << info.nmant, x.dtype) for part in (half, bits - half))
    head = fma(count, -table["ln2"][0], x)
    rest = count * -table["ln2"][1] if extra is None else fma(count, -table["ln2"][1], extra)
    r = head + rest
    return (a, b), (head, fma(r * r, polynomial(r, table["exp"]), rest))


def exp_of_pair(x: Value, extra: Value | None = None) -> Value:
    (a, b), (r, tail) = _reduce(x, extra)
    return (1 + (r + tail)) * a * b


def half_exp(x: Value) -> Value:
    """`exp(x) / 2`, which is finite a little further than `exp(x)`."""
    (a, b), (r, tail) = _reduce(x)
    return (1 + (r + tail)) * (0.5 * a) * b


def _exp2(x: Value) -> Value:
    ln2, ln2_low = COEFFICIENTS[x.dtype]["ln2"]
    high, low = exact_product(x, ln2)
    return exp_of_pair(high, select(absolute(x) < 2000, fma(x, ln2_low, low), 0))


def _expm1(x: Value) -> Value:
    (a, b), (r, tail) = _reduce(x)
    # Everything is halved until the end, where 2**k itself would overflow.
    scale = select(x > 1, 0.5, x.dtype.type(1))
    power = a * scale * b
    result = fma(power, tail, fma(power, r, power - scale)) * select(x > 1, 2, x.dtype.type(1))
    return select(power == np.inf, power, select(x == 0, x, result))


def split_exponent(x: Value) -> Pair:
    """A positive `x` as `2**e * m`, with `m` within a factor of the square root of 2 from 1."""
    info, number = np.finfo(x.dtype), x.dtype.type
    tiny = x < info.smallest_normal
    smallest, unit, shifter = (to_bits(number(v)) for v in (0.5**0.5, 1, 2.0**info.nmant))
    bits = to_bits(select(tiny, x * 2.0**info.nmant, x)) + (unit - smallest)
    offset = number(2.0**info.nmant + info.maxexp - 1)
    exponent = from_bits((bits >> info.nmant) | shifter, x.dtype)
    exponent -= select(tiny, offset + info.nmant, offset)
    return exponent, from_bits((bits & (2**info.nmant - 1)) + smallest, x.dtype)


def with_log_limits(x: Value, ordinary: Value) -> Value:
    """`ordinary` where `x` is positive and finite, and the logarithm's limit or NaN elsewhere."""
    limit = select(x == 0, -np.inf, select(x < 0, np.nan, x))
    return select((x > 0) & (x < np.inf), ordinary, limit)


def _log_shortfall(f: Value, extra: Value) -> Value:
    """`f - log(1 + f) - extra`, from `log(1 + f) = 2 atanh(s)` with `s = f / (f + 2)`."""
    s, half_square = f / (f + 2), 0.5 * f * f
    series = polynomial(s * s, COEFFICIENTS[f.dtype]["log"])
    return half_square - fma(s, fma(s * s, series, half_square), extra)


def _log(x: Value, extra: Value | None = None) -> Value:
    """`log(x) + extra`."""
    ln2, ln2_low = COEFFICIENTS[x.dtype]["ln2"]
    exponent, mantissa = split_exponent(x)
    f = mantissa - 1
    small = exponent * ln2_low if extra is None else fma(exponent, ln2_low, extra)
    return with_log_limits(x, fma(exponent, ln2, f - _log_shortfall(f, small)))


def _log_in_base(x: Value, log_of_e: str) -> Pair:
    """The binary exponent of `x`, and its mantissa's logarithm in the base of this constant."""
    scale, scale_low = COEFFICIENTS[x.dtype][log_of_e]
    exponent, mantissa = split_exponent(x)
    f = mantissa - 1
    return exponent, fma(f, scale, fma(_log_shortfall(f, 0), -scale, f * scale_low))


def _log2(x: Value) -> Value:
    exponent, rest = _log_in_base(x, "log2_e")
    return with_log_limits(x, exponent + rest)


def _log10(x: Value) -> Value:
    (exponent, rest), (high, low) = _log_in_base(x, "log10_e"), COEFFICIENTS[x.dtype]["log10_2"]
    return with_log_limits(x, fma(exponent, high, fma(exponent, low, rest)))


def log1p_of_pair(x: Value, extra: Value | None = None) -> Value:
    rounded = 1 + x
    lost = x - (rounded - 1)
    return select(x == 0, x, _log(rounded, (lost if extra is None else lost + extra) / rounded))


def _tanh(x: Value) -> Value:
    size = absolute(x)
    near_zero = fma(size * (x * x), polynomial(x * x, COEFFICIENTS[x.dtype]["tanh"]), size)
    decay = exp(-2 * size)
    return copysign(select(size < 0.625, near_zero, 1 - 2 * decay / (1 + decay)), x)


def _sech_squared(x: Value) -> Value:
    decay = np.exp(-2 * np.where(np.real(x) < 0, -x, x))
    return 4 * decay / ((1 + decay) * (1 + decay))


def _logistic(x: Value) -> Value:
    decay = np.exp(-abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _gap(x: Value, y: Value) -> Value:
    """`x - y`, but zero between equal infinities."""
    return select((x == y) & (absolute(x) == np.inf), 0, x - y)


def _ln(base: int, like: Value) -> Value:
    return log(like.dtype.type(base))


def _binary_share(x: Value, y: Value, result: Value) -> Value:
    """`2**x / (2**x + 2**y)`."""
    return logistic(_gap(x, y) * _ln(2, x))


exp = elementwise("exp", np.exp, [lambda x, result: result], expand=exp_of_pair)
expm1 = elementwise("expm1", np.expm1, [lambda x, result: exp(x)], expand=_expm1)
log = elementwise("log", np.log, [lambda x, result: 1 / x], expand=_log, has_poles=True)
exp2 = elementwise("exp2", np.exp2, [lambda x, result: result * _ln(2, x)], expand=_exp2)
log2 = elementwise(
    "log2", np.log2, [lambda x, result: 1 / _ln(2, x) / x], expand=_log2, has_poles=True
)
log10 = elementwise(
    "log10", np.log10, [lambda x, result: 1 / _ln(10, x) / x], expand=_log10, has_poles=True
)
log1p = elementwise(
    "log1p", np.log1p, [lambda x, result: 1 / (1 + x)], expand=log1p_of_pair, has_poles=True
)
# Its partial is a primitive because 1 - tanh(x)**2 cancels to nothing far from zero.
tanh = elementwise("tanh", np.tanh, [lambda x, result: sech_squared(x)], expand=_tanh, cost=30)
sech_squared: Elementwise = elementwise(
    "sech_squared", _sech_squared, [lambda x, result: -2 * tanh(x) * result], expand=_sech_squared
)
logistic: Elementwise = elementwise(
    "logistic", _logistic, [lambda x, result: result * logistic(-x)], expand=_logistic
)
logaddexp = elementwise(
    "logaddexp",
    np.logaddexp,
    [lambda x, y, result: logistic(_gap(x, y)), lambda x, y, result: logistic(-_gap(x, y))],
    expand=lambda x, y: maximum(x, y) + log1p(exp(-absolute(_gap(x, y)))),
    cost=45,
)
logaddexp2 = elementwise(
    "logaddexp2",
    np.logaddexp2,
    [_binary_share, lambda x, y, result: _binary_share(y, x, result)],
    expand=lambda x, y: maximum(x, y) + log1p(exp2(-absolute(_gap(x, y)))) * (1 / math.log(2)),
    cost=45,
)

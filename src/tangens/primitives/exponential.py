"""Exponentials and logarithms, and their expansions into arithmetic."""

import math
import operator

import numpy as np

from tangens.core.types import Value
from tangens.primitives.arithmetic import absolute, by_size, copysign, fma, maximum
from tangens.primitives.coefficients import COEFFICIENTS
from tangens.primitives.elementwise import Elementwise, Limits, elementwise, select
from tangens.primitives.floats import (
    Pair,
    exact_product,
    from_bits,
    nearest_integer,
    polynomial,
    sum_of_squares,
    to_bits,
)


def _reduce(x: Value, extra: Value | None = None) -> tuple[Pair, Pair]:
    """Write `exp(x + extra)` as `a * b * (1 + r + tail)`, and return `(a, b), (r, tail)`.

    `a` and `b` are powers of two. Two factors reach the subnormals and infinity unaided.
    """
    info, table = np.finfo(x.dtype), COEFFICIENTS[x.dtype]
    lowest, highest = (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 2) * math.log(2)
    x = select(x > highest, highest, x)
    x = select(x < lowest, lowest, x)
    count, bits = nearest_integer(x, 1 / math.log(2), bias=2 * (info.maxexp - 1))
    half = bits >> 1
    a, b = (from_bits(part << info.nmant, x.dtype) for part in (half, bits - half))
    head = fma(count, -table["ln2"][0], x)
    rest = count * -table["ln2"][1] if extra is None else fma(count, -table["ln2"][1], extra)
    r = head + rest
    return (a, b), (head, fma(r * r, polynomial(r, table["exp"]), rest))


def exp_of_pair(x: Value, extra: Value | None = None) -> Value:
    (a, b), (r, tail) = _reduce(x, extra)
    return fma(r + tail, a, a) * b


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
    return _split(x, x < np.finfo(x.dtype).smallest_normal)


def _split(x: Value, is_scaled: Value) -> Pair:
    """A subnormal number must be scaled up first, and a huge one must not be."""
    info, number = np.finfo(x.dtype), x.dtype.type
    smallest, unit, shifter = (to_bits(number(v)) for v in (0.5**0.5, 1, 2.0**info.nmant))
    bits = to_bits(select(is_scaled, x * 2.0**info.nmant, x)) + (unit - smallest)
    offset = number(2.0**info.nmant + info.maxexp - 1)
    exponent = from_bits((bits >> info.nmant) | shifter, x.dtype)
    exponent -= select(is_scaled, offset + info.nmant, offset)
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
    return with_log_limits(x, _log_of_parts(*split_exponent(x), extra))


def log_of_fraction(x: Value) -> Value:
    """The bits of `log(x)` for `0 < x <= 1`, without the tests that other numbers need."""
    return _log_of_parts(*_split(x, np.True_))


def _log_of_parts(exponent: Value, mantissa: Value, extra: Value | None = None) -> Value:
    (ln2, ln2_low), f = COEFFICIENTS[mantissa.dtype]["ln2"], mantissa - 1
    small = exponent * ln2_low if extra is None else fma(exponent, ln2_low, extra)
    return fma(exponent, ln2, f - _log_shortfall(f, small))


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


@np.errstate(over="ignore")
def _plain_sech_squared(x: Value) -> Value:
    return _sech_squared(x) if x.dtype.kind == "c" else np.square(np.reciprocal(np.cosh(x)))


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


def without_overflow(a: Value, b: Value) -> tuple[Value, Value, Value]:
    """`a - s`, `exp(s) cos(b)` and `exp(s) sin(b)`, where `s` is 0 unless `exp(a)` overflows.

    The product of `exp(a)` and a small cosine or sine may well be finite even then.
    """
    limit = math.floor(math.log(np.finfo(a.dtype).max))
    step, cos, sin = 3 * limit // 4, np.cos(b), np.sin(b)
    for _ in range(2):
        factor = select(a > limit, math.exp(step), a.dtype.type(1))
        a, cos, sin = select(a > limit, a - step, a), cos * factor, sin * factor
    return a, cos, sin


def _complex_exp(z: Value, log_base: float = 1) -> Pair:
    b = z.imag * log_base
    a, cos, sin = without_overflow(z.real * log_base, b)
    size, has_no_angle = exp(a), np.isinf(a) & np.isnan(cos)
    is_real = (b == 0) | (has_no_angle & (a < 0))
    return select(has_no_angle, size, size * cos), select(is_real, copysign(0, b), size * sin)


def _complex_expm1(z: Value) -> Pair:
    (a, cos, sin), b = without_overflow(z.real, z.imag), z.imag
    re = expm1(a) * cos - 2 * np.sin(b / 2) ** 2
    return re, select((b == 0) & np.isfinite(a), b, exp(a) * sin)


def _log_of_length(x: Value, y: Value, excess: Value) -> Value:
    """`log(hypot(x, y))`, given `x**2 + y**2 - 1` without cancellation where that is small."""
    scale = by_size(x, y, lambda k: 2.0**k)
    square = fma(x * scale, x * scale, (y * scale) * (y * scale))
    is_near_one, rounded = (scale == 1) & (abs(square - 1) < 0.5), 1 + excess
    lost, offset = excess - (rounded - 1), by_size(x, y, lambda k: -k * math.log(2))
    twice = _log(select(is_near_one, rounded, square), select(is_near_one, lost / rounded, 0))
    return select(np.isinf(x) | np.isinf(y), np.inf, 0.5 * twice + offset)


def _complex_log(z: Value, log_base: float = 1) -> Pair:
    a, b, scale = z.real, z.imag, 1 / log_base
    return _log_of_length(a, b, sum_of_squares(a, b, -1)) * scale, np.arctan2(b, a) * scale


def _complex_log1p(z: Value) -> Pair:
    a, b = z.real, z.imag
    return _log_of_length(1 + a, b, sum_of_squares(a, b, 2 * a)), np.arctan2(b, 1 + a)


def _complex_tanh(z: Value) -> Pair:
    """`(sinh(a) cosh(a) + i sin(b) cos(b)) / (sinh(a)**2 + cos(b)**2)`, over `cosh(a)**2`."""
    a, b = z.real, z.imag
    b = select(np.isinf(a) & ~np.isfinite(b), copysign(0, b), b)
    real, decay, cos = tanh(a), sech_squared(a), np.cos(b)
    bottom = fma(real, real, cos * cos * decay)
    return select(a == 0, a, real / bottom), select(b == 0, b, np.sin(b) * cos * decay / bottom)


_EXPONENTIAL = [Limits(overflows=True, saturates=True)]
_LARGER_WINS = [Limits(saturates=operator.lt), Limits(saturates=operator.gt)]

exp = elementwise(
    "exp",
    np.exp,
    [lambda x, result: result],
    expand=exp_of_pair,
    limits=_EXPONENTIAL,
    expand_complex=_complex_exp,
    meaning=lambda m, x: m.exp(x),
)
expm1 = elementwise(
    "expm1",
    np.expm1,
    [lambda x, result: exp(x)],
    expand=_expm1,
    limits=_EXPONENTIAL,
    expand_complex=_complex_expm1,
    meaning=lambda m, x: m.expm1(x),
)
log = elementwise(
    "log",
    np.log,
    [lambda x, result: 1 / x],
    expand=_log,
    has_poles=True,
    expand_complex=_complex_log,
    meaning=lambda m, x: m.log(x),
)
exp2 = elementwise(
    "exp2",
    np.exp2,
    [lambda x, result: result * _ln(2, x)],
    expand=_exp2,
    limits=_EXPONENTIAL,
    expand_complex=lambda z: _complex_exp(z, math.log(2)),
    meaning=lambda m, x: 2**x,
)
log2 = elementwise(
    "log2",
    np.log2,
    [lambda x, result: 1 / _ln(2, x) / x],
    expand=_log2,
    has_poles=True,
    expand_complex=lambda z: _complex_log(z, math.log(2)),
    meaning=lambda m, x: m.log(x) / m.log(2),
)
log10 = elementwise(
    "log10",
    np.log10,
    [lambda x, result: 1 / _ln(10, x) / x],
    expand=_log10,
    has_poles=True,
    expand_complex=lambda z: _complex_log(z, math.log(10)),
    meaning=lambda m, x: m.log(x) / m.log(10),
)
log1p = elementwise(
    "log1p",
    np.log1p,
    [lambda x, result: 1 / (1 + x)],
    expand=log1p_of_pair,
    has_poles=True,
    expand_complex=_complex_log1p,
    meaning=lambda m, x: m.log1p(x),
)
# Its partial is a primitive because 1 - tanh(x)**2 cancels to nothing far from zero.
tanh = elementwise(
    "tanh",
    np.tanh,
    [lambda x, result: sech_squared(x)],
    expand=_tanh,
    limits=[Limits(saturates=True)],
    cost=30,
    expand_complex=_complex_tanh,
    meaning=lambda m, x: m.tanh(x),
)
sech_squared: Elementwise = elementwise(
    "sech_squared",
    _plain_sech_squared,
    [lambda x, result: -2 * tanh(x) * result],
    expand=_sech_squared,
    expand_complex=_sech_squared,
    meaning=lambda m, x: m.sech(x) ** 2,
)
logistic: Elementwise = elementwise(
    "logistic",
    _logistic,
    [lambda x, result: result * logistic(-x)],
    expand=_logistic,
    limits=[Limits(saturates=True)],
    meaning=lambda m, x: 1 / (1 + m.exp(-x)),
)
logaddexp = elementwise(
    "logaddexp",
    np.logaddexp,
    [lambda x, y, result: logistic(_gap(x, y)), lambda x, y, result: logistic(-_gap(x, y))],
    expand=lambda x, y: maximum(x, y) + log1p(exp(-absolute(_gap(x, y)))),
    limits=_LARGER_WINS,
    cost=45,
    meaning=lambda m, x, y: m.log(m.exp(x) + m.exp(y)),
)
logaddexp2 = elementwise(
    "logaddexp2",
    np.logaddexp2,
    [_binary_share, lambda x, y, result: _binary_share(y, x, result)],
    expand=lambda x, y: maximum(x, y) + log1p(exp2(-absolute(_gap(x, y)))) * (1 / math.log(2)),
    limits=_LARGER_WINS,
    cost=45,
    meaning=lambda m, x, y: m.log(2**x + 2**y) / m.log(2),
)

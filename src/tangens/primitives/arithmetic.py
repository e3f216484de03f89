"""Arithmetic that is correctly rounded."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.core.interpreter import EVALUATION, current
from tangens.core.primitive import Pieces
from tangens.core.types import Value
from tangens.primitives.elementwise import (
    Elementwise,
    Gate,
    Limits,
    convert,
    is_literal,
    is_nonzero,
    one,
    select,
    signed,
    truncation_margins,
)


def by_size(x: Value, y: Value, constant: Callable[[int], float]) -> Value:
    """`constant(k)`, for a `k` with which `2**k * x` and `2**k * y` are safe to square and add."""
    reach = np.finfo(x.dtype).maxexp
    x, y = absolute(x), absolute(y)
    larger, limit, k = select(x > y, x, y), 2.0 ** (reach // 4), reach * 5 // 8
    not_huge = select(larger < 1 / limit, constant(k), x.dtype.type(constant(0)))
    return select(larger > limit, constant(-k), not_huge)


def _complex_divide(z: Value, w: Value) -> tuple[Value, Value]:
    """Smith's method, which squares nothing. As in NumPy, a zero divides each part by itself."""
    a, b, c, d = z.real, z.imag, w.real, w.imag
    is_flat = abs(c) >= abs(d)
    larger, smaller = select(is_flat, c, d), select(is_flat, d, c)
    ratio, is_zero = smaller / larger, (c == 0) & (d == 0)
    size = select(is_zero, 0, larger + smaller * ratio)
    re = select(is_flat, a + b * ratio, a * ratio + b)
    im = select(is_flat, b - a * ratio, b * ratio - a)
    return select(is_zero, a, re) / size, select(is_zero, b, im) / size


def _complex_sqrt(z: Value) -> tuple[Value, Value]:
    a, b = z.real, z.imag
    scale, back = by_size(a, b, lambda k: 2.0**k), by_size(a, b, lambda k: 2.0 ** (-k / 2))
    x, y = abs(a) * scale, b * scale
    larger = sqrt(0.5 * (x + sqrt(fma(x, x, y * y)))) * back
    larger = select(np.isinf(z), np.inf, larger)
    smaller = select(np.isinf(b), np.inf, abs(b) / select(larger == 0, 1, 2 * larger))
    return select(a < 0, smaller, larger), copysign(select(a < 0, larger, smaller), b)


add = Elementwise("add", np.add, [one, one], on_scalars=operator.add, partwise=True)
subtract = Elementwise(
    "subtract", np.subtract, [one, lambda x, y, result: -1], on_scalars=operator.sub, partwise=True
)
divide = Elementwise(
    "divide",
    np.divide,
    [lambda x, y, result: 1 / y, lambda x, y, result: -result / y],
    simplify=lambda x, y: x if is_literal(y, 1) and y.dtype.kind != "c" else None,
    on_scalars=operator.truediv,
    has_poles=True,
    limits=[
        Limits(keeps_zero=True, is_numerator=True),
        Limits(has_pole=True, near_pole=lambda x, y: y == 0, saturates=True, matters=is_nonzero),
    ],
    cost=8,
    expand_complex=_complex_divide,
)
sqrt: Elementwise = Elementwise(
    "sqrt",
    np.sqrt,
    [lambda x, result: 0.5 / result],
    has_poles=True,
    limits=[Limits(has_pole=True, keeps_zero=True)],
    cost=12,
    expand_complex=_complex_sqrt,
    meaning=lambda m, x: m.sqrt(x),
)
# Rules write their multiples of pi with this, so that an expression's are exact at any precision.
times_pi: Elementwise = Elementwise(
    "times_pi",
    lambda x: x * np.pi,
    [lambda x, result: pi_like(x)],
    expand=lambda x: x * np.pi,
    meaning=lambda m, x: m.pi * x,
)
# It rounds once only where it is compiled, as expansions always are: NumPy has none that does.
fma = Elementwise(
    "fma", lambda x, y, z: x * y + z, [lambda x, y, *_: y, lambda x, *_: x, one], exact=False
)


def _stairs(low: float) -> Pieces:
    """The pieces of a rounding that gives `n` from `n + low` to `n + low + 1`."""
    return Pieces(lambda n, x: [x - (n + low), n + (low + 1) - x])


floor = Elementwise("floor", np.floor, pieces=_stairs(0))
ceil = Elementwise("ceil", np.ceil, pieces=_stairs(-1))
trunc = Elementwise("trunc", np.trunc, pieces=Pieces(truncation_margins))
rint = Elementwise("rint", np.rint, expand_complex=False, pieces=_stairs(-0.5))

# A label's size, 1 or 2, tells whether `x` is negative, and its sign is that of `y`.
_QUADRANTS = Pieces(
    lambda label, x, y: [signed(abs(label) == 2, x), signed(label < 0, y)],
    label=lambda x, y: copysign(1 + convert(x < 0, x.dtype), y),
    formula=lambda label, x, y: signed((abs(label) == 2) != (label < 0), x),
)
copysign: Elementwise = Elementwise(
    "copysign",
    np.copysign,
    [lambda x, y, result: sign(x) * copysign(1, y), None],
    pieces=_QUADRANTS,
)


def pi_like(x: Value) -> Value:
    return times_pi(x.dtype.type(1))


def _sign(x: Value) -> Value:
    unit = convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    return select(x != x, x, unit)


def _absolute(x: Value) -> Value:
    if x.dtype.kind == "f":
        return copysign(x, 1)
    return select(x < 0, -x, x) if x.dtype.kind == "i" else x


sign: Elementwise = Elementwise(
    "sign",
    np.sign,
    expand=_sign,
    cost=3,
    expand_complex=False,
    pieces=Pieces(lambda unit, x: [select(unit < 0, np.inf, x), select(unit > 0, np.inf, -x)]),
)
absolute = Elementwise(
    "absolute",
    np.absolute,
    [lambda x, result: sign(x)],
    expand=_absolute,
    expand_complex=False,
    pieces=Pieces(lambda label, x: [signed(label, x)], lambda x: x < 0, signed, is_kink=True),
)


def _share(mine: Value, other: Value, result: Value) -> Gate:
    """The operand that is chosen has the whole derivative, and each has half at a tie."""
    if type(result) is np.ndarray and current() is EVALUATION and not (other == mine).any():
        return Gate(mine == result)
    return Gate(mine == result, factor=select(other == result, mine.dtype.type(0.5), 1))


def _choice(lead: Callable[[Value, Value], Value]) -> Pieces:
    """The pieces of a function that gives `x` where its `lead` is positive, and otherwise `y`."""
    return Pieces(
        lambda takes_y, x, y: [signed(takes_y, lead(x, y))],
        label=lambda x, y: (lead(x, y) < 0) | (y != y),
        formula=lambda takes_y, x, y: select(takes_y, y, x),
        is_kink=True,
    )


_EXTREMUM_RULE = [_share, lambda x, y, result: _share(y, x, result)]

maximum = Elementwise(
    "maximum",
    np.maximum,
    _EXTREMUM_RULE,
    expand=lambda x, y: select(y != y, y, select(y > x, y, x)),
    expand_complex=False,
    pieces=_choice(lambda x, y: x - y),
)
minimum = Elementwise(
    "minimum",
    np.minimum,
    _EXTREMUM_RULE,
    expand=lambda x, y: select(y != y, y, select(y < x, y, x)),
    expand_complex=False,
    pieces=_choice(lambda x, y: y - x),
)


def _whole_quotient(x: Value, y: Value) -> Value:
    return rint((x - truncated_remainder(x, y)) / y)


def _left_over(quotient: Value, x: Value, y: Value) -> Value:
    return fma(-quotient, y, x)


# The machine's remainder, with the dividend's sign, and its quotient of integers. Neither takes
# an integer divisor of 0, or of -1 under the smallest integer.
truncated_remainder: Elementwise = Elementwise(
    "truncated_remainder",
    np.fmod,
    [one, lambda x, y, result: -rint((x - result) / y)],
    cost=20,
    pieces=Pieces(lambda n, x, y: truncation_margins(n, x / y), _whole_quotient, _left_over),
)
truncated_quotient = Elementwise(
    "truncated_quotient", lambda x, y: (x - np.fmod(x, y)) // y, cost=20
)


def fmod(x: Value, y: Value) -> Value:
    """The remainder with the dividend's sign, for any divisor."""
    if x.dtype.kind != "f":
        y = select(y == 0, 1, absolute(y))
    return truncated_remainder(x, y)


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    return _divmod_floats(x, y) if x.dtype.kind == "f" else _divmod_integers(x, y)


def _divmod_integers(x: Value, y: Value) -> tuple[Value, Value]:
    if x.dtype.kind == "u":
        divisor = select(y == 0, 1, y)
        return select(y == 0, 0, truncated_quotient(x, divisor)), truncated_remainder(x, divisor)
    trivial = (y == 0) | (y == -1)
    divisor = select(trivial, 1, y)
    quotient, rest = truncated_quotient(x, divisor), truncated_remainder(x, divisor)
    overshot = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = select(trivial, x * y, quotient - convert(overshot, x.dtype))
    return quotient, select(overshot, rest + y, rest)


def _divmod_floats(x: Value, y: Value) -> tuple[Value, Value]:
    rest = truncated_remainder(x, y)
    overshot = (rest != 0) & ((rest < 0) != (y < 0))
    nearly_whole = (x - rest) / y - convert(overshot, x.dtype)
    quotient = floor(nearly_whole)
    quotient += convert(nearly_whole - quotient > 0.5, x.dtype)
    quotient = select(y == 0, x / y, select(nearly_whole == 0, copysign(0, x / y), quotient))
    return quotient, select(rest == 0, copysign(0, y), select(overshot, rest + y, rest))


def _against_divisor(x: Value, y: Value, result: Any) -> Value:
    return -floor_divide(x, y)


def _quotient_margins(quotient: Value, x: Value, y: Value) -> list[Value]:
    return [_left_over(quotient, x, y) / y, -_left_over(quotient + 1, x, y) / y]


floor_divide = Elementwise(
    "floor_divide",
    np.floor_divide,
    expand=lambda x, y: _divmod(x, y)[0],
    cost=30,
    pieces=Pieces(_quotient_margins),
)
remainder = Elementwise(
    "remainder",
    np.remainder,
    [one, _against_divisor],
    expand=lambda x, y: _divmod(x, y)[1],
    cost=30,
    pieces=Pieces(_quotient_margins, floor_divide, _left_over),
)

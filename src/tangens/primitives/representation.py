"""The parts of a float and its neighbours: NumPy's exact functions, written on its bits."""

import numpy as np

from tangens.core.types import DType, Value
from tangens.primitives.arithmetic import absolute, copysign, maximum, minimum, trunc
from tangens.primitives.elementwise import Elementwise, convert, one, select
from tangens.primitives.floats import Pair, from_bits, to_bits
from tangens.primitives.logic import stop_gradient

_INT32: DType = np.dtype(np.int32)


def signbit(x: Value) -> Value:
    return copysign(1, x) < 0


def ldexp(x: Value, n: Value) -> Value:
    """Three powers of two span every float. The furthest from 1 comes last, to round once."""
    info, steps = np.finfo(x.dtype), []
    for _ in range(3):
        steps.append(step := minimum(maximum(n, info.minexp), info.maxexp - 1))
        n = n - step
    for step in reversed(steps):
        biased = convert(step + (info.maxexp - 1), np.dtype(f"i{x.dtype.itemsize}"))
        x = x * from_bits(biased << info.nmant, x.dtype)
    return x


def frexp(x: Value) -> Pair:
    info, size = np.finfo(x.dtype), absolute(x)
    is_tiny = size < info.smallest_normal
    normal = size * select(is_tiny, 2.0**info.nmant, x.dtype.type(1))
    biased = convert(to_bits(normal) >> info.nmant, _INT32)
    exponent = select(is_tiny, biased - info.nmant, biased) + info.minexp
    exponent = select((size > 0) & (size < np.inf), exponent, 0)
    return ldexp(x, -exponent), exponent


def modf(x: Value) -> Pair:
    finite = select(absolute(x) == np.inf, copysign(0, x), x)
    whole = trunc(finite)
    # The two differences are equal but for the sign of a zero.
    return select(signbit(x), -(whole - finite), finite - whole), trunc(x)


def spacing(x: Value) -> Value:
    x = stop_gradient(x) + 0  # The sum turns a negative zero positive.
    return from_bits(to_bits(x) + 1, x.dtype) - x


def _nextafter(x: Value, y: Value) -> Value:
    bits = to_bits(x)
    moved = from_bits(select((x < y) == (x > 0), bits + 1, bits - 1), x.dtype)
    moved = select(x == 0, copysign(np.finfo(x.dtype).smallest_subnormal, y), moved)
    return select((x < y) | (x > y), moved, select(x == y, y, x + y))


nextafter = Elementwise(
    "nextafter", np.nextafter, [one, None], expand=_nextafter, cost=8, meaning=False
)

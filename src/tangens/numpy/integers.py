"""Common divisors and multiples, and counts of bits."""

import numpy as np

from tangens.control.scan import while_loop
from tangens.core.types import Value
from tangens.numpy.ufunc_calls import ufunc
from tangens.primitives.arithmetic import absolute, fmod, truncated_quotient
from tangens.primitives.elementwise import Elementwise, convert, select
from tangens.primitives.logic import unsigned


def _magnitude(x: Value) -> Value:
    """Unsigned, since the most negative integer has no other."""
    return convert(absolute(x), unsigned(x.dtype))


def _euclid(x: Value, y: Value) -> Value:
    start = _magnitude(x), _magnitude(y)
    divisor, _ = while_loop(lambda pair: pair[1] != 0, lambda pair: (pair[1], fmod(*pair)), start)
    return convert(divisor, x.dtype)


def _lcm(x: Value, y: Value) -> Value:
    a, b = _magnitude(x), _magnitude(y)
    divisor = _gcd(a, b)
    return convert(truncated_quotient(a, select(divisor == 0, 1, divisor)) * b, x.dtype)


def _bitwise_count(x: Value) -> Value:
    """Adds neighbouring fields of 1, 2, 4, ... bits, all at once."""
    counts, length = _magnitude(x), 8 * x.dtype.itemsize
    for level in range(length.bit_length() - 1):
        width = 2**level
        alternate_fields = (2**length - 1) // (2**width + 1)
        counts = (counts & alternate_fields) + ((counts >> width) & alternate_fields)
    return convert(counts, np.dtype(np.uint8))


_gcd = Elementwise("gcd", np.gcd, expand=_euclid, cost=200)

gcd = ufunc(np.gcd, _gcd)
lcm = ufunc(np.lcm, _lcm)
bitwise_count = ufunc(np.bitwise_count, _bitwise_count)

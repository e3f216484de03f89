"""Putting complex numbers together and taking them apart.

Derivatives follow JAX: a cotangent is multiplied by a partial as it is, with no conjugate. A
complex tangent that reaches a real value keeps its real part.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tangens.core.primitive import Primitive
from tangens.core.types import DType, Type, Value
from tangens.primitives.arithmetic import absolute, by_size, copysign
from tangens.primitives.elementwise import Elementwise, convert, one, select
from tangens.primitives.roots import hypot


def real_dtype(dtype: DType) -> DType:
    return np.dtype(dtype.char.lower()) if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    return np.result_type(dtype, np.complex64)


def _joined(re: Value, im: Value, dtype: DType) -> Value:
    result = np.empty(re.shape or im.shape, dtype)
    result.real, result.imag = re, im
    return result


join = Elementwise("complex", _joined, [one, lambda re, im, result, dtype: dtype.type(1j)])
imaginary = Elementwise(
    "imag", lambda z, dtype: z.imag, [lambda z, result, dtype: z.dtype.type(-1j)]
)


def make_complex(re: Value, im: Any) -> Value:
    return join(re, im, dtype=complex_dtype(re.dtype))


def real_part(z: Value) -> Value:
    return convert(z, real_dtype(z.dtype))


def imaginary_part(z: Value) -> Value:
    return imaginary(z, dtype=real_dtype(z.dtype))


def on_parts(function: Callable[[Value], Value], x: Value) -> Value:
    """A function of reals, applied to each part of a complex number."""
    if x.dtype.kind != "c":
        return function(x)
    return make_complex(function(real_part(x)), function(imaginary_part(x)))


def rotated(function: Callable[[Value], Value], z: Value) -> Value:
    """`f(i z) / i` for an odd function `f`, which makes `sin` of `sinh` and the reverse."""
    result = function(make_complex(z.imag, z.real))
    return make_complex(result.imag, result.real)


def magnitude(x: Value) -> Value:
    return hypot(real_part(x), imaginary_part(x)) if x.dtype.kind == "c" else absolute(x)


def complex_sign(z: Value) -> Value:
    """`z / abs(z)`. It is 0 at 0, and an infinite part alone decides the direction."""
    a, b = real_part(z), imaginary_part(z)
    scale = by_size(a, b, lambda k: 2.0 ** max(k, -1))  # Halving keeps the length finite.
    length = hypot(a * scale, b * scale)
    parts = []
    for part, other in ((a, b), (b, a)):
        is_far, is_outweighed = (absolute(x) == np.inf for x in (part, other))
        limit = select(is_far, select(is_outweighed, np.nan, copysign(1, part)), 0)
        parts.append(select(is_far | is_outweighed | (length == 0), limit, part * scale / length))
    return make_complex(*parts)


class Reinterpret(Primitive):
    """The same memory as complex numbers, or as reals with a last axis of 2. For the compiler."""

    is_native = True
    cost = 0

    def result_type(self, x: Type) -> Type:
        if x.dtype.kind == "c":
            return Type((*x.shape, 2), real_dtype(x.dtype))
        return Type(x.shape[:-1], complex_dtype(x.dtype))


reinterpret = Reinterpret("reinterpret")

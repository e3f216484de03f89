"""Small operations on stacks of matrices, which the rest of the package is written in."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tangens.control.map import map_rows
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, Value
from tangens.primitives.complex import imaginary_part, make_complex, real_part
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import read_span
from tangens.primitives.linear import iota, move_axis, reduce_sum, reshape
from tangens.primitives.reductions import reduce_prod


def flip(a: Value) -> Value:
    return move_axis(a, a.ndim - 1, a.ndim - 2)


def is_complex(x: Value) -> bool:
    return bool(x.dtype.kind == "c")


def in_double(x: Value) -> Value:
    return convert(x, np.result_type(x.dtype, FLOAT64))


def conjugate(x: Value) -> Value:
    return make_complex(real_part(x), -imaginary_part(x)) if is_complex(x) else x


def adjoint(a: Value) -> Value:
    return conjugate(flip(a))


def as_row(x: Value) -> Value:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return reshape(x, (*x.shape, 1))


def columns(a: Value, *bounds: int) -> Value:
    """The columns in `range(*bounds)`."""
    return read_span(a, a.ndim - 1, range(*bounds))


def rows(a: Value, *bounds: int) -> Value:
    """The rows in `range(*bounds)`."""
    return read_span(a, a.ndim - 2, range(*bounds))


def depth(a: Value) -> Value:
    """How far each place of a matrix like this lies below the diagonal."""
    return as_column(iota(length=a.shape[-2])) - iota(length=a.shape[-1])


def identity_like(a: Value) -> Value:
    """One identity matrix, which broadcasts against the stack."""
    return convert(depth(a) == 0, a.dtype)


def diagonal_of(a: Value) -> Value:
    """The diagonals of square matrices."""
    size = a.shape[-1]
    flat = reshape(a, (*a.shape[:-2], size * size))
    return columns(flat, 0, size * size, size + 1)


def triangle(a: Value, lower: bool, strict: bool = False) -> Value:
    """Zeros in place of the other triangle, and of the diagonal too if `strict`."""
    return select((depth(a) if lower else -depth(a)) >= int(strict), a, 0)


def lower_half(a: Value) -> Value:
    """The lower triangle, with half of the diagonal."""
    return triangle(a, lower=True) * (1 - identity_like(a) / 2)


def mirrored(a: Value, lower: bool) -> Value:
    """The symmetric or Hermitian matrices that have this triangle."""
    whole = select(depth(a) >= 0 if lower else depth(a) <= 0, a, adjoint(a))
    return select(depth(a) == 0, real_part(a), whole) if is_complex(a) else whole


def total(a: Value) -> Value:
    """The sum of each matrix's elements."""
    return reduce_sum(a, [a.ndim - 2, a.ndim - 1])


def product(x: Value) -> Value:
    """The product along the last axis. Of booleans, whether all hold."""
    return reduce_prod(x, [x.ndim - 1])


def nan_unless(holds: Value, *results: Value) -> list[Value]:
    return [select(holds, x, math.nan) for x in results]


def nan_if_singular(a: Value, x: Value, unit: bool) -> Value:
    """The solution of one triangular system, or NaN if there is a zero on its diagonal."""
    return x if unit else nan_unless(product(diagonal_of(a) != 0), x)[0]


def keep_masked_columns(b: Tangent, x: Value) -> Tangent:
    """The solution `x` for a tangent `b`. A masked column stays zero, whatever the matrix."""
    if b.zeros is Zeros.MASKED:
        x = select(as_row(product(flip(b.value) == 0)) & (x != x), 0, x)
    return Tangent(x, b.zeros)


def each_matrix(function: Callable[..., Sequence[Value]], *stacks: Value) -> list[Value]:
    """Map a function of matrices over stacks that have the same leading axes."""
    leading = stacks[0].shape[:-2]
    if not leading:
        return list(function(*stacks))
    count = math.prod(leading)
    flat = [operand(reshape(x, (count, *x.shape[-2:]))) for x in stacks]

    def one(_: Value, *matrices: Value) -> tuple[list[Value], list[Value]]:
        return list(map(operand, function(*matrices))), []

    stacked, _, _ = map_rows("linalg", one, count, flat)
    return [reshape(x, (*leading, *x.shape[1:])) for x in stacked]

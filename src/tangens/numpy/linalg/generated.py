"""Algorithms on one real matrix of moderate size, which the compiler writes as loops.

They keep up with LAPACK and need no SciPy. Nor do they wake the threads of BLAS, which would spin
on the cores for long after. Where `lapack` has a function of the same name, they do the same.
"""

from typing import Any

from tangens.core.primitive import Primitive
from tangens.core.types import Type, Value
from tangens.numpy.linalg.matrices import (
    diagonal_of,
    flip,
    nan_if_singular,
    nan_unless,
    product,
    triangle,
)


class Generated(Primitive):
    """Its result is like its last operand."""

    is_native = True
    is_batchable = False

    def result_type(self, *types: Type, **_: Any) -> Type:
        return types[-1]


forward_substitution = Generated("forward_substitution")
"""Solves a lower triangular system."""
upper_cholesky = Generated("upper_cholesky")
"""The upper factor, from the upper triangle. What lies below its diagonal has no meaning."""


def solve_triangular(a: Value, b: Value, transposed: bool, lower: bool, unit: bool) -> Value:
    matrix, way = flip(a) if transposed else a, slice(None, None, 1 if lower != transposed else -1)
    x = forward_substitution(matrix[way, way], b[way], unit=unit)[way]
    return nan_if_singular(a, x, unit)


def cholesky(a: Value) -> Value:
    upper = upper_cholesky(flip(a))
    return nan_unless(product(diagonal_of(upper) > 0), flip(triangle(upper, lower=False)))[0]

"""Algorithms on one matrix of moderate size for a GPU, with a step of a loop for each row.

A step updates the whole matrix, which threads can share. They call no library, so they can run
inside a map or a loop without ending its launch. Where `lapack` has a function of the same name,
they do the same.
"""

import numpy as np

from tangens.control.scan import fori_loop
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.numpy.linalg.matrices import (
    as_column,
    columns,
    conjugate,
    diagonal_of,
    flip,
    nan_if_singular,
    nan_unless,
    product,
    triangle,
)
from tangens.numpy.reductions import argmax
from tangens.primitives.arithmetic import sqrt
from tangens.primitives.complex import magnitude, real_part
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import concatenate, read_row
from tangens.primitives.linear import iota, positions


def _column(a: Value, index: Value) -> Value:
    return read_row(flip(a), index)


def _eliminated(a: Value) -> tuple[Value, Value]:
    """Gaussian elimination with row pivoting, and whether it made an odd number of exchanges.

    What is left below the diagonal has no meaning.
    """
    i, j = positions(a.shape, 0), positions(a.shape, 1)

    def step(k: Value, state: tuple[Value, Value]) -> tuple[Value, Value]:
        a, is_odd = state
        best = argmax(select(iota(length=len(a)) >= k, magnitude(_column(a, k)), -1))
        top = read_row(a, best)
        a = select(i == k, top, select(i == best, read_row(a, k), a))
        pivot = read_row(top, k)
        factors = as_column(_column(a, k) / select(pivot == 0, 1, pivot))
        return select((i > k) & (j > k), a - factors * top, a), is_odd ^ (best != k)

    a, is_odd = fori_loop(0, len(a), step, (a, np.False_))
    return a, is_odd


def solve(a: Value, b: Value, transposed: bool) -> Value:
    both, _ = _eliminated(concatenate([operand(flip(a) if transposed else a), operand(b)], 1))
    upper, sides = columns(both, len(a)), columns(both, len(a), both.shape[1])
    return solve_triangular(upper, sides, transposed=False, lower=False, unit=False)


def solve_triangular(a: Value, b: Value, transposed: bool, lower: bool, unit: bool) -> Value:
    matrix, way = flip(a) if transposed else a, slice(None, None, 1 if lower != transposed else -1)
    matrix, i = matrix[way, way], positions(b.shape, 0)

    def step(k: Value, x: Value) -> Value:
        column = _column(matrix, k)
        solved = read_row(x, k) if unit else read_row(x, k) / read_row(column, k)
        return select(i == k, solved, select(i > k, x - as_column(column) * solved, x))

    return nan_if_singular(a, fori_loop(0, len(a), step, b[way])[way], unit)


def pivots(a: Value) -> tuple[Value, Value]:
    upper, is_odd = _eliminated(a)
    return diagonal_of(upper), is_odd


def cholesky(a: Value) -> Value:
    i, j = positions(a.shape, 0), positions(a.shape, 1)

    def step(k: Value, a: Value) -> Value:
        root = convert(sqrt(real_part(read_row(_column(a, k), k))), a.dtype)
        column = _column(a, k) / root
        rest = select(j > k, a - as_column(column) * conjugate(column), a)
        return select(j == k, select(i == k, root, as_column(column)), rest)

    lower = triangle(fori_loop(0, len(a), step, a), lower=True)
    return nan_unless(product(real_part(diagonal_of(lower)) > 0), lower)[0]

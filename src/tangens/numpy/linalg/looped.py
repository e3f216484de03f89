"""Algorithms on one matrix of moderate size, with a step of a loop for each row.

They call no library, so they serve exported code, and can run inside a GPU's map or loop without
ending its launch. A step updates the whole matrix, which threads can share. Where `lapack` has a
function of the same name, they do the same.
"""

from collections.abc import Sequence

import numpy as np

from tangens.control.scan import fori_loop, scan
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.numpy.linalg.matrices import (
    as_column,
    columns,
    conjugate,
    diagonal_of,
    flip,
    is_complex,
    nan_if_singular,
    nan_unless,
    product,
    rows,
    triangle,
)
from tangens.numpy.reductions import argmax
from tangens.primitives.arithmetic import copysign, sqrt
from tangens.primitives.complex import imaginary_part, magnitude, real_part
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import concatenate, read_row
from tangens.primitives.linear import iota, positions


def _column(a: Value, index: Value) -> Value:
    return read_row(flip(a), index)


def _exchanged(a: Value, k: Value, other: Value) -> Value:
    i = positions(a.shape, 0)
    return select(i == k, read_row(a, other), select(i == other, read_row(a, k), a))


def _pivot_size(z: Value) -> Value:
    """As LAPACK measures it, so that the same rows are exchanged."""
    return abs(real_part(z)) + abs(imaginary_part(z)) if is_complex(z) else abs(z)


def _eliminated(a: Value) -> tuple[Value, Value]:
    """Both factors of Gaussian elimination, and the row that each step exchanges its own with."""
    i, j = positions(a.shape, 0), positions(a.shape, 1)

    def step(a: Value, k: Value) -> tuple[Value, Value]:
        best = argmax(select(iota(length=len(a)) >= k, _pivot_size(_column(a, k)), -1))
        top, a = read_row(a, best), _exchanged(a, k, best)
        pivot = read_row(top, k)
        factors = as_column(_column(a, k) / select(pivot == 0, 1, pivot))
        return select((i > k) & (j >= k), select(j == k, factors, a - factors * top), a), best

    factors, swaps = scan(step, a, iota(length=min(a.shape)))
    return factors, swaps


def lu(a: Value) -> list[Value]:
    factors, swaps = _eliminated(a)
    size = min(a.shape)
    is_singular = ~product(diagonal_of(factors[:size, :size]) != 0)
    return [flip(factors), *(convert(x, np.dtype(np.int32)) for x in (swaps + 1, is_singular))]


def solve_by_lu(factors: Sequence[Value], b: Value, transposed: bool) -> Value:
    packed, swaps = flip(factors[0]), np.clip(factors[1], 1, len(b)) - 1

    def exchange(x: Value) -> Value:
        steps = iota(length=len(b)), convert(swaps, np.dtype(np.int64))
        return scan(lambda x, pair: (_exchanged(x, *pair), None), x, steps, reverse=transposed)[0]

    x = b if transposed else exchange(b)
    for lower in (not transposed, transposed):
        x = solve_triangular(packed, x, transposed, lower, unit=lower)
    return exchange(x) if transposed else x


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
    upper, swaps = _eliminated(a)
    return diagonal_of(upper), (swaps != iota(length=len(a))).sum() % 2 == 1


def cholesky(a: Value) -> Value:
    i, j = positions(a.shape, 0), positions(a.shape, 1)

    def step(k: Value, a: Value) -> Value:
        root = convert(sqrt(real_part(read_row(_column(a, k), k))), a.dtype)
        column = _column(a, k) / root
        rest = select(j > k, a - as_column(column) * conjugate(column), a)
        return select(j == k, select(i == k, root, as_column(column)), rest)

    lower = triangle(fori_loop(0, len(a), step, a), lower=True)
    return nan_unless(product(real_part(diagonal_of(lower)) > 0), lower)[0]


def qr(a: Value, width: int) -> tuple[Value, Value]:
    """By Householder's reflections, with LAPACK's signs."""
    places = iota(length=len(a))

    def reflected(x: Value, normal: Value, weight: Value) -> Value:
        return x - as_column(weight * normal) * (conjugate(normal) @ x)

    def step(r: Value, k: Value) -> tuple[Value, tuple[Value, Value]]:
        column = select(places >= k, _column(r, k), 0)
        head, scale = read_row(column, k), magnitude(column).max()
        is_clear = product((places == k) | (column == 0)) & (head == real_part(head))
        length = scale * sqrt(((magnitude(column) / scale) ** 2).sum())
        image = -copysign(length, real_part(head))
        normal = select(places == k, 1, select(is_clear, 0, column / (head - image)))
        weight = select(is_clear, 0, (image - head) / image)
        return reflected(r, normal, conjugate(weight)), (normal, weight)

    r, mirrors = scan(step, a, iota(length=min(a.shape)))
    start = convert(as_column(places) == iota(length=width), a.dtype)
    q, _ = scan(lambda q, mirror: (reflected(q, *mirror), None), start, mirrors, reverse=True)
    return q, triangle(rows(r, width), lower=False)

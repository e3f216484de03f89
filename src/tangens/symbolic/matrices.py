"""Linear algebra on expressions, checked and simplified as it is built."""

import numpy as np

from tangens.core.errors import explain
from tangens.core.types import Shape
from tangens.primitives.contraction import matmul
from tangens.primitives.linear import broadcast, transpose
from tangens.symbolic.arrays import ARRAY, constant, entries_of, fill, is_explicit, is_zero, times
from tangens.symbolic.calls import (
    DET,
    INV,
    MATMUL,
    OUTER,
    RULES,
    SOLVE,
    TRACE,
    plain_call,
    reshaped,
    scalar_and_rest,
    transposed,
)
from tangens.symbolic.dimensions import ShapeError, describe, mismatch, unify
from tangens.symbolic.expression import NONCOMMUTING, PIECEWISE, Expression
from tangens.symbolic.nodes import ONE, ZERO, Const, is_call, sort_key


def _is_identity(x: Expression) -> bool:
    if x.ndim != 2 or x.shape[0] != x.shape[1]:
        return False
    if type(x) is Const:
        return isinstance(x.value, np.ndarray) and np.array_equal(x.value, np.eye(x.shape[0]))
    if not is_explicit(x):
        return False
    step = x.shape[0] + 1
    return all(y is (ZERO if at % step else ONE) for at, y in enumerate(entries_of(x)))


def _diagonal_scale(x: Expression) -> tuple[Expression, Expression]:
    """As `scalar_and_rest`, but it also takes the factor out of an explicit `c * identity`."""
    if is_call(x, ARRAY) and x.ndim == 2 and x.shape[0] == x.shape[1]:
        first, step = x.operands[0], x.shape[0] + 1
        is_scaled = all(y is (ZERO if at % step else first) for at, y in enumerate(x.operands))
        if is_scaled and not first.traits & NONCOMMUTING:
            return first, constant(np.eye(x.shape[0]))
    return scalar_and_rest(x)


def matrix_product(a: Expression, b: Expression) -> Expression:
    if not (0 < a.ndim < 3 and 0 < b.ndim < 3) or unify(a.shape[-1:], b.shape[:1]) is None:
        cure = "The first's last dimension must be the second's first. To scale, use *."
        raise mismatch("take the matrix product of", a.shape, b.shape, cure)
    shape = (*a.shape[:-1], *b.shape[1:])
    if is_zero(a) or is_zero(b):
        return fill(ZERO, shape)
    (left, a), (right, b) = _diagonal_scale(a), _diagonal_scale(b)
    if _is_identity(a) or _is_identity(b):
        return times([left, right, b if _is_identity(a) else a])
    if not (a.traits | b.traits) & NONCOMMUTING:  # Give products with a vector one normal form.
        if a.ndim == b.ndim == 1:
            a, b = sorted([a, b], key=sort_key)
        elif b.ndim == 1 and is_call(a, transpose):
            a, b = b, a.operands[0]
        elif a.ndim == 1 and is_call(b, transpose):
            a, b = b.operands[0], a
    return times([left, right, plain_call(MATMUL, [a, b], {}, shape)])


def _stacked_product(a: Expression, b: Expression, absorbing: bool) -> Expression:
    """The core's `matmul`, which has made each vector a row or a column. Make it a vector again."""
    absorbing = absorbing and bool((a.traits | b.traits) & PIECEWISE)
    if a.ndim > 2 or absorbing:
        return plain_call(matmul, [a, b], {"absorbing": absorbing})
    left = reshaped(a, a.shape[1:]) if a.shape[0] == 1 else a
    right = reshaped(b, b.shape[:1]) if b.shape[1] == 1 else b
    return reshaped(matrix_product(left, right), (a.shape[0], b.shape[1]))


def outer(a: Expression, b: Expression) -> Expression:
    if a.ndim != 1 or b.ndim != 1:
        raise mismatch("take the outer product of", a.shape, b.shape, "Give it two vectors.")
    (left, a), (right, b) = scalar_and_rest(a), scalar_and_rest(b)
    return times([left, right, plain_call(OUTER, [a, b], {}, (*a.shape, *b.shape))])


def as_outer(a: Expression, b: Expression) -> Expression | None:
    """The product of a repeated column and a repeated row, if that is what these are."""
    (left, a), (right, b) = scalar_and_rest(a), scalar_and_rest(b)
    if a.ndim != 2 or not (is_call(a, broadcast) and is_call(b, broadcast)):
        return None
    (column,), (row,), (m, n) = a.operands, b.operands, a.shape
    if (column.shape, row.shape) != ((m, 1), (1, n)):
        return None
    return times([left, right, outer(reshaped(column, (m,)), reshaped(row, (n,)))])


def _square(name: str, a: Expression) -> Shape:
    if a.ndim != 2 or unify(a.shape[:1], a.shape[1:]) is None:
        cause = f"{name} needs a square matrix, but got {describe(a.shape)}"
        raise ShapeError(explain(cause, "Give it one dimension for both rows and columns."))
    return a.shape


def trace(a: Expression) -> Expression:
    _square("trace", a)
    scalar, a = scalar_and_rest(a)
    return times([scalar, plain_call(TRACE, [a], {}, ())])


def determinant(a: Expression) -> Expression:
    _square("det", a)
    return plain_call(DET, [a], {}, ())


def inverse(a: Expression) -> Expression:
    shape = _square("inv", a)
    if is_call(a, transpose) and not a.traits & NONCOMMUTING:
        return transposed(inverse(a.operands[0]), (1, 0))
    return a.operands[0] if is_call(a, INV) else plain_call(INV, [a], {}, shape)


def solution(a: Expression, b: Expression) -> Expression:
    if not 0 < b.ndim < 3 or unify(_square("solve", a)[:1], b.shape[:1]) is None:
        raise mismatch("solve with", a.shape, b.shape, "Give the second as many rows as the first.")
    scalar, b = _diagonal_scale(b)
    solved = inverse(a) if _is_identity(b) else plain_call(SOLVE, [a, b], {}, b.shape)
    return times([scalar, solved])


RULES.update({DET: determinant, INV: inverse, SOLVE: solution, TRACE: trace})
RULES.update({MATMUL: matrix_product, OUTER: outer, matmul: _stacked_product})

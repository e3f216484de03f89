"""The cofactors, which are the gradient of a determinant, and their own derivatives.

They hold at singular matrices too, and are in range wherever their true values are.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.cond import cond
from tangens.control.execution import disable_jit
from tangens.control.scan import fori_loop
from tangens.core.interpreter import EVALUATION
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import Tangent
from tangens.core.types import BOOL, INT64, Type, Value
from tangens.numpy.linalg import inlined
from tangens.numpy.linalg.log_determinants import signed_logarithm
from tangens.numpy.linalg.matrices import (
    as_column,
    as_row,
    depth,
    diagonal_of,
    each_matrix,
    flip,
    identity_like,
    in_double,
    product,
    total,
)
from tangens.numpy.linalg.primitive import LinalgPrimitive, algorithms
from tangens.numpy.linalg.solving import inverse
from tangens.primitives.complex import magnitude
from tangens.primitives.elementwise import absorbing_multiply, add_tangents, convert, select
from tangens.primitives.linear import full, iota, without
from tangens.transforms.derivatives import jvp

_LARGEST_EXPANDED = 3
"""Minors of up to 2 by 2 are safe to expand. In larger ones the terms cancel, or overflow."""
_WELL_CONDITIONED = 1e4
"""The inverse serves up to this condition number of the determinant, for each row."""


def cofactors(a: Value) -> Value:
    return _by_expansion(a) if 0 < a.shape[-1] <= _LARGEST_EXPANDED else _cofactors(a)


class Cofactors(LinalgPrimitive):
    """`det(a) * inv(a).T`, differentiated in each of some `directions`.

    These are derivatives of `det`, so they are symmetric, and a cotangent is one more direction.
    """

    def result_type(self, a: Type, *directions: Type) -> Type:
        return a

    def evaluate(self, a: Value, *directions: Value) -> Value:
        with np.errstate(all="ignore"), disable_jit():
            return EVALUATION.run(_at_any_size, a, *directions)

    def expand(self, a: Value, *directions: Value) -> Value:
        if a.size and not directions and algorithms(a) is inlined:
            return each_matrix(lambda one: [inlined.cofactors(one)], a)[0]
        return _at_any_size(a, *directions)

    def _along(self, place: int, tangent: Tangent, applied: Applied) -> Tangent:
        """The change that a tangent of one operand makes."""
        rest = without(tuple(applied.args), place) if place else applied.args
        return Tangent(self(*rest, tangent.value), tangent.zeros)

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        changes = (
            self._along(at, tangent, applied) for at, tangent in enumerate(tangents) if tangent
        )
        return reduce(add_tangents, changes, None)

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        return [
            self._along(at, cotangent, applied) if on else None
            for at, on in enumerate(applied.active)
        ]


_cofactors = Cofactors("cofactors")


def _at_any_size(a: Value, *directions: Value) -> Value:
    if not a.size:
        return a
    if not directions:
        return _by_inverse_or_pivoting(a)
    if len(directions) == 1:
        result = _by_complete_pivoting(a, *directions)
    else:  # The minors of a 4 by 4 matrix are down to single elements by now.
        result = _derivative(_by_expansion if a.shape[-1] == 4 else _by_inverse, a, *directions)
    for direction in directions:  # A masked tangent stays zero, even if `a` is not finite.
        result = select(total(direction != 0)[..., None, None], result, 0)
    return result


def _derivative(function: Callable[[Value], Value], a: Value, *directions: Value) -> Value:
    if not directions:
        return function(a)
    return jvp(lambda x: _derivative(function, x, *directions[1:]), (a,), directions[:1])[1]


def _by_expansion(a: Value) -> Value:
    return each_matrix(lambda one: [inlined.expanded_cofactors(one)], a)[0]


def _by_inverse(a: Value) -> Value:
    sign, logarithm = (x[..., None, None] for x in signed_logarithm(a))
    return _times_exp(sign * flip(inverse(a)), logarithm)


def _times_exp(x: Value, logarithm: Value) -> Value:
    """`x * exp(logarithm)`, even where the second factor alone is out of range."""
    root = tnp.exp(in_double(logarithm) / 2)
    return convert(absorbing_multiply(absorbing_multiply(x, root), root), x.dtype)


def _by_inverse_or_pivoting(a: Value) -> Value:
    """The inverse is much the quicker, but a singular matrix has none."""
    is_singular = (signed_logarithm(a)[0] == 0)[..., None, None]
    regular = select(is_singular, identity_like(a), a)
    condition = total(magnitude(regular * flip(inverse(regular))))[..., None, None]
    is_safe = ~is_singular & (condition < _WELL_CONDITIONED * a.shape[-1])
    quick = _by_inverse(regular)
    return cond(
        tnp.all(is_safe), lambda: quick, lambda: select(is_safe, quick, _by_complete_pivoting(a))
    )


def _by_complete_pivoting(a: Value, direction: Value = None) -> Value:
    """With `a = left @ diag(d) @ right`, only the minors of `diag(d)` are needed.

    Those are products of all the pivots but one or two, so nothing divides by a pivot.
    """
    left, d, right = _decompose(a)
    (sign, _), (other_sign, _) = map(signed_logarithm, (left, right))
    left, right, is_diagonal = inverse(left), inverse(right), depth(a) == 0
    is_zero, nonzero = convert(d == 0, INT64), select(d == 0, 1, d)
    phases, logarithms = nonzero / magnitude(nonzero), tnp.log(in_double(magnitude(nonzero)))

    def without_two(x: Value) -> Value:
        """At `[i, j]`, the sum of all elements but those two; on the diagonal, but that one."""
        return tnp.sum(x, -1)[..., None, None] - as_column(x) - select(is_diagonal, 0, as_row(x))

    def times_minors(x: Value) -> Value:
        phase = (sign * other_sign * product(phases))[..., None, None] / as_column(phases)
        phase = select(without_two(is_zero) > 0, 0, phase / select(is_diagonal, 1, as_row(phases)))
        return _times_exp(x * phase, without_two(logarithms))

    if direction is None:
        inner = times_minors(identity_like(a))
    else:
        change = left @ direction @ right
        others = tnp.sum(times_minors(select(is_diagonal, 0, as_row(diagonal_of(change)))), -1)
        inner = select(is_diagonal, as_column(others), -times_minors(flip(change)))
    return flip(left) @ inner @ flip(right)


def _decompose(a: Value) -> tuple[Value, Value, Value]:
    """Gaussian elimination with complete pivoting, as `a = left @ diag(d) @ right`.

    The outer factors are permuted unit triangles with no element above 1. So all the bad scaling
    and ill conditioning is in `d`, whose small elements are accurate, unlike singular values.
    """
    size = a.shape[-1]
    places = iota(length=size)

    def step(k: Value, state: tuple[Value, ...]) -> tuple[Value, ...]:
        rest, is_free, left, d, right = state
        sizes = select(is_free, magnitude(rest), -1).reshape(*a.shape[:-2], 1, size * size)
        i, j = divmod(tnp.argmax(sizes, -1, keepdims=True), size)
        row, column = tnp.take_along_axis(rest, i, -2), tnp.take_along_axis(rest, j, -1)
        pivot = tnp.take_along_axis(row, j, -1)
        in_row, in_column = as_column(places) == i, places == j
        divisor, is_free = select(pivot == 0, 1, pivot), is_free & ~in_row & ~in_column
        factors = select(in_row, 1, column / divisor)
        return (
            select(is_free, rest - factors * row, 0),
            is_free,
            select(places == k, factors, left),
            select(places == k, pivot[..., 0], d),
            select(as_column(places) == k, select(in_column, 1, row / divisor), right),
        )

    *_, left, d, right = fori_loop(0, size, step, (a, full(a.shape, True, BOOL), a, a[..., 0], a))
    return left, d, right

"""Determinants, whose derivatives hold at singular matrices too, and their logarithms."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.linalg._linalg import SlogdetResult

import tangens.numpy as tnp
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Primitive, Slopes
from tangens.core.slope import Slope
from tangens.core.types import Type, Value
from tangens.numpy.linalg import inlined
from tangens.numpy.linalg.arguments import like_numpy, squares
from tangens.numpy.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    conjugate,
    depth,
    diagonal_of,
    each_matrix,
    flip,
    is_complex,
    product,
    total,
)
from tangens.numpy.linalg.primitive import MatrixPrimitive, algorithms, reals
from tangens.numpy.linalg.solving import inverse
from tangens.numpy.linalg.spectra import thin_svd
from tangens.primitives.complex import magnitude, real_part
from tangens.primitives.elementwise import add_slopes, select
from tangens.primitives.linear import full, reduce_sum, without
from tangens.transforms.derivatives import jvp

_LARGEST_EXPANDED = 4


def _sign_and_logarithm(a: Value) -> list[Value]:
    pivots, is_odd = algorithms(a).pivots(a)
    sizes = magnitude(pivots)
    sign = product(select(sizes == 0, 0, pivots / sizes) if is_complex(a) else tnp.sign(pivots))
    return [select(is_odd & (sign != 0), -sign, sign), reduce_sum(tnp.log(sizes), [0])]


class Slogdet(MatrixPrimitive):
    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype), reals(a)]

    evaluate_on_gpu = staticmethod(lambda xp, a: xp.linalg.slogdet(a))

    def plain(self, a: Value) -> Any:
        return np.linalg.slogdet(a)

    def single(self, a: Value) -> list[Value]:
        return _sign_and_logarithm(a)

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        change = total(flip(inverse(a)) * da)
        if is_complex(a):
            return [(change - real_part(change)) * results[0], real_part(change)]
        return [full(change.shape, 0, a.dtype), change]


class Determinant(MatrixPrimitive):
    def types(self, a: Type) -> list[Type]:
        return [Type((), a.dtype)]

    evaluate_on_gpu = staticmethod(lambda xp, a: [xp.linalg.det(a)])

    def plain(self, a: Value) -> list[Value]:
        return [np.linalg.det(a)]

    def single(self, a: Value) -> list[Value]:
        if algorithms(a) is not inlined:  # A long product may overflow on its way.
            sign, logarithm = _sign_and_logarithm(a)
            return [sign * tnp.exp(logarithm)]
        pivots, is_odd = inlined.pivots(a)
        return [select(is_odd, 0 - product(pivots), product(pivots))]

    def tangents(self, da: Value, a: Value, results: list[Value]) -> list[Value]:
        if 0 < a.shape[-1] <= _LARGEST_EXPANDED:
            return [total(each_matrix(lambda one: [inlined.cofactors(one)], a)[0] * da)]
        return [total(_cofactors(a) * da)]


class Cofactors(Primitive):
    """`det(a) * inv(a).T`, differentiated in each of some `directions`.

    These are derivatives of `det`, so they are symmetric, and a cotangent is one more direction.
    """

    is_batchable = False

    def result_type(self, a: Type, *directions: Type) -> Type:
        return a

    def expand(self, a: Value, *directions: Value) -> Value:
        if not a.size:
            return a
        result = (_by_svd if len(directions) < 2 else _by_inverse)(a, *directions)
        for direction in directions:  # A masked slope stays zero, even if `a` is not finite.
            result = select(total(direction != 0)[..., None, None], result, 0)
        return result

    def _along(self, place: int, slope: Slope, args: Sequence[Value]) -> Slope:
        """The change that a slope of one operand makes."""
        rest = without(tuple(args), place) if place else args
        return Slope(self(*rest, slope.value), slope.zeros)

    def forward(self, args: Sequence[Value], slopes: Slopes, params: Params) -> tuple[Any, Any]:
        changes = (self._along(at, slope, args) for at, slope in enumerate(slopes) if slope)
        return current().apply(self, args, params), reduce(add_slopes, changes, None)

    def pull(
        self,
        cotangent: Any,
        running: Slopes,
        active: Sequence[bool],
        result: Any,
        args: Any,
        params: Params,
    ) -> Slopes:
        return [self._along(at, cotangent, args) if on else None for at, on in enumerate(active)]


def _by_svd(a: Value, direction: Value = None) -> Value:
    """Between the singular vectors `a` is diagonal, and its minors are products: none divides."""
    u, s, vh = thin_svd(a)
    is_diagonal = depth(a) == 0
    factors = select(is_diagonal, 1, as_row(s))
    if direction is None:
        inner = conjugate(u) * as_row(product(factors))
    else:
        change = adjoint(u) @ direction @ adjoint(vh)
        minors = select(is_diagonal, 0, _products_of_others(factors))
        mixed = select(is_diagonal, minors @ as_column(diagonal_of(change)), -minors * flip(change))
        inner = conjugate(u) @ mixed
    return (inner * _slogdet(u @ vh)[0][..., None, None]) @ conjugate(vh)


def _products_of_others(x: Value) -> Value:
    before, after = (
        tnp.cumulative_prod(y, axis=-1, include_initial=True)[..., :-1] for y in (x, x[..., ::-1])
    )
    return before * after[..., ::-1]


def _by_inverse(a: Value, *directions: Value) -> Value:
    if directions:
        return jvp(lambda x: _by_inverse(x, *directions[1:]), (a,), directions[:1])[1]
    sign, logarithm = _slogdet(a)
    return (sign * tnp.exp(logarithm))[..., None, None] * flip(inverse(a))


_slogdet = Slogdet("slogdet")
_determinant = Determinant("det")
_cofactors = Cofactors("cofactors")


@like_numpy
def det(a: Any) -> Value:
    return _determinant(squares("det", a))[0]


@like_numpy
def slogdet(a: Any) -> Any:
    return SlogdetResult(*_slogdet(squares("slogdet", a)))

"""Derivatives where eigenvalues or singular values tie: they are equal, or too close to tell apart.

The vectors' derivatives divide by the gaps between values, and so do the values' second
derivatives. Across a tie the quotient is rounding error, so a result that needs it is undefined:
NaN, or an error where it is plain that the result is wanted.
"""

from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import Tangent, Zeros
from tangens.core.types import Type, Value
from tangens.numpy.linalg.matrices import as_column, as_row, depth, flip
from tangens.numpy.linalg.primitive import LinalgPrimitive
from tangens.primitives.complex import magnitude
from tangens.primitives.elementwise import select
from tangens.primitives.linear import broadcast
from tangens.primitives.logic import stop_gradient

_NOISE = 100
"""An element is taken for zero within this many roundings of the largest in its column."""


def tolerance(x: Value) -> float:
    """The relative gap that is a tie. A quotient by a wider one keeps a third of its digits."""
    return float(np.finfo(x.dtype).eps ** (2 / 3))


def gaps(w: Value) -> Value:
    return as_row(w) - as_column(w)


def within(w: Value, reach: Any) -> Value:
    """Which pairs of values lie within the `reach` of one of them. It has a column for each."""
    is_near = magnitude(gaps(w)) <= reach
    return (is_near | flip(is_near)) & (depth(is_near) != 0)


def zero_by_chance(values: Value, is_zero: Value, meaning: Zeros, is_used: Any = False) -> Value:
    """The exact ties at which a cotangent is zero for both, though both may well be used.

    That of `log(w)` or of `(w - 1)**2` vanishes at 1, yet the limit of its gap over that of the
    values does not. Zeros from a select do mean unused, and so do those from an index, unless it
    picks nothing at all or the value `is_used` in another way.
    """
    if meaning is not Zeros.ORDINARY:
        is_used = tnp.all(is_zero, -1, keepdims=True) | is_used
        is_zero = is_zero & is_used & (meaning is not Zeros.MASKED)
    return within(values, 0) & as_row(is_zero) & as_column(is_zero)


def over(x: Value, divisors: Value, is_tied: Value) -> Value:
    """`x / divisors`. A tie does no harm where `x` is zero, as nothing then mixes the pair."""
    return _quotient(x, divisors, is_tied) + undefined(x, is_tied)


def over_gaps(coupling: Value, w: Value, is_tied: Value, ignores_ties: bool) -> Value:
    """How each vector turns towards each other one."""
    turns = _quotient(coupling, gaps(w), is_tied | (depth(coupling) == 0))
    return turns if ignores_ties else turns + undefined(coupling, is_tied)


def _quotient(x: Value, divisors: Value, is_skipped: Value) -> Value:
    """Zero where it is skipped. The divisors are scaled to 1, as a derivative would square them."""
    scales = select(is_skipped, 1, stop_gradient(divisors))
    return x / scales / select(is_skipped, np.inf, divisors / scales)


def undefined(x: Value, where: Value, raises: bool = False) -> Value:
    """Zeros, but NaN for each element of `x` that is marked and is not zero. It is linear."""
    return _undefined(x, broadcast(where, x.shape), raises=raises)


class Undefined(LinalgPrimitive):
    """It raises only in reverse mode, where a cotangent shows that the result is wanted."""

    def result_type(self, x: Type, where: Type, raises: bool) -> Type:
        return x

    def evaluate(self, x: Value, where: Value, raises: bool) -> Value:
        if not where.any():
            return np.zeros_like(x)
        result = EVALUATION.run(self.expand, x, where, raises)
        if raises and np.isnan(result).any() and not np.isnan(x).any():
            cause = "this derivative needs to tell apart eigenvalues or singular values that tie"
            cure = "Use a function of the whole matrix, such as trace, slogdet, solve or expm."
            raise np.linalg.LinAlgError(explain(cause, cure))
        return result

    def expand(self, x: Value, where: Value, raises: bool) -> Value:
        sizes = magnitude(x)
        noise = _NOISE * np.finfo(x.dtype).eps * tnp.max(sizes, -2, keepdims=True, initial=0)
        return select(where & (x != 0) & ~(sizes <= noise), np.nan, x.dtype.type(0))

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        assert tangents[0]
        return Tangent(
            self(tangents[0].value, applied.args[1], **applied.params), tangents[0].zeros
        )

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        # The transpose of a transpose runs forward again.
        change = self(cotangent.value, applied.args[1], raises=not applied.params["raises"])
        return [Tangent(change, cotangent.zeros), None]


_undefined = Undefined("undefined")

"""Integer powers and the exponential of square matrices."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.scan import fori_loop
from tangens.core.boundary import release
from tangens.core.tracer import operand
from tangens.core.types import BOOL, INT64, Value
from tangens.numpy.dispatch import as_operand
from tangens.numpy.linalg.arguments import checked_square, like_numpy, like_scipy, squares
from tangens.numpy.linalg.matrices import (
    as_column,
    diagonal_of,
    each_matrix,
    identity_like,
    in_double,
    nan_unless,
)
from tangens.numpy.linalg.solving import inv
from tangens.primitives.complex import magnitude, real_dtype
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import read_row
from tangens.primitives.linear import broadcast, full
from tangens.primitives.logic import stop_gradient

_TAYLOR = [0.0, *(1 / math.factorial(k) for k in range(1, 21))]
"""The series of `exp(x) - 1`, lowest power first."""
_TAYLOR_RANGE = 1.25
"""Up to this norm, the series and its first two derivatives are exact to rounding in float64."""


@like_numpy
def matrix_power(a: Any, n: Any) -> Value:
    a, n = checked_square("matrix_power", as_operand(a)), operator.index(n)
    if n == 0:
        return release(operand(broadcast(identity_like(a), a.shape)))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result
        if bit == "1":
            result = result @ base
    return release(operand(result))


def _suits_scipy(A: Any) -> bool:
    """SciPy's `expm` can lose every digit on a badly scaled matrix, which has a large element."""
    a = np.asarray(A)
    if a.ndim < 2 or a.dtype.char not in "fdFD":
        return True
    return not np.finfo(a.dtype).eps ** -0.5 < np.abs(a).max(initial=0) < math.inf


@partial(like_scipy, suits=_suits_scipy)
def expm(A: Any) -> Value:
    a = squares("expm", A)
    return each_matrix(_scale_and_square, a)[0] if a.size else release(a)


def _scale_and_square(a: Value) -> list[Value]:
    """`exp(a) = exp(a / 2**s) ** 2**s`, from a Taylor series.

    It only adds and multiplies. A Padé approximant would need pivots, whose choice depends on the
    units of the rows and columns.
    """
    size = _growth_rate(stop_gradient(a))
    is_finite = size < math.inf
    is_large = is_finite & (size > _TAYLOR_RANGE)
    halvings = select(is_large, tnp.ceil(tnp.log2(size / _TAYLOR_RANGE)), 0)
    start = _expm1(select(is_finite, a * convert(tnp.exp2(-halvings), a.dtype), 0))
    state = start, full(a.shape[:1], True, BOOL)
    rest, has_one = fori_loop(0, convert(halvings, INT64), lambda _, x: _square(*x), state)
    return nan_unless(is_finite, rest + select(has_one, identity_like(a), 0))


def _growth_rate(a: Value) -> Value:
    """The fourth root of the norm of `abs(a)**4`, which bounds how fast the series' terms grow.

    So does the norm of `a`, which serves if that overflows. But where `a` is badly scaled it is far
    larger, and halving so often would underflow.
    """
    sizes = in_double(magnitude(a))
    sums = tnp.sum(sizes, 0)
    norm, root = tnp.max(sums), tnp.sqrt(tnp.sqrt(tnp.max(sums @ sizes @ sizes @ sizes)))
    return select(root < norm, root, norm)


def _expm1(a: Value) -> Value:
    """The series by Paterson and Stockmeyer's method: Horner's rule in the fourth power."""
    second = a @ a
    powers, fourth = [identity_like(a), a, second, second @ a], second @ second
    blocks = np.reshape(_TAYLOR[:20], (5, 4))[::-1].astype(real_dtype(a.dtype))

    def block(k: Value) -> Value:
        coefficients = read_row(blocks, operand(k))
        return sum(coefficients[at] * power for at, power in enumerate(powers))

    start = _TAYLOR[20] * fourth + block(np.int64(0))
    return fori_loop(1, 5, lambda k, result: fourth @ result + block(k), start)


def _square(rest: Value, has_one: Value) -> tuple[Value, Value]:
    """The square of `rest + diag(has_one)`, in the same form.

    An element of the diagonal that is near 1 is held as its distance from 1, which would otherwise
    be rounded away. So a slow rate keeps its digits beside a fast one that needs many squarings.
    """
    leaves = has_one & (magnitude(diagonal_of(rest)) > 0.5)
    rest, has_one = rest + select(leaves, identity_like(rest), 0), has_one & ~leaves
    return rest @ rest + select(as_column(has_one), rest, 0) + select(has_one, rest, 0), has_one

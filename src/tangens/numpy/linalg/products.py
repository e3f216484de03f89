"""Chains of products, and the array API's names in `linalg` for functions of the main namespace."""

from functools import cache
from typing import Any

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.types import Value
from tangens.numpy.dispatch import as_operand, store
from tangens.numpy.linalg.arguments import like_numpy


@like_numpy
def multi_dot(arrays: Any, *, out: Any = None) -> Value:
    factors = list(map(as_operand, arrays))
    if len(factors) < 2 or any(x.ndim != 2 for x in factors[1:-1]):
        cause = f"linalg.multi_dot cannot multiply the shapes {[x.shape for x in factors]}"
        raise ValueError(explain(cause, "Pass two or more matrices. The ends may be vectors."))
    first, last = factors[0], factors[-1]
    if len(factors) == 2:
        return store(tnp.dot(first, last), out)
    sizes = [len(first) if first.ndim > 1 else 1, *map(len, factors[1:])]
    sizes.append(last.shape[1] if last.ndim > 1 else 1)

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The cost of the product of `factors[start:stop]`, and where to split it."""
        splits = range(start + 1, stop)
        return min(((cost(start, at, stop), at) for at in splits), default=(0, start))

    def cost(start: int, at: int, stop: int) -> int:
        last_product = sizes[start] * sizes[at] * sizes[stop]
        return cheapest(start, at)[0] + cheapest(at, stop)[0] + last_product

    def multiplied(start: int, stop: int) -> Value:
        _, at = cheapest(start, stop)
        return factors[start] if at == start else multiplied(start, at) @ multiplied(at, stop)

    return store(multiplied(0, len(factors)), out)


@like_numpy
def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    if (lengths := [tnp.shape(x)[axis] for x in (x1, x2)]) != [3, 3]:
        raise ValueError(explain(f"linalg.cross got vectors of {lengths}", "Give each 3 elements."))
    return tnp.cross(x1, x2, axis=axis)


@like_numpy
def outer(x1: Any, x2: Any, /) -> Value:
    if tnp.ndim(x1) != 1 or tnp.ndim(x2) != 1:
        raise ValueError(explain("linalg.outer takes only vectors", "Use tnp.outer to flatten."))
    return tnp.outer(x1, x2)


@like_numpy
def diagonal(x: Any, /, *, offset: int = 0) -> Value:
    return tnp.diagonal(x, offset, -2, -1)


@like_numpy
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Value:
    return tnp.sum(diagonal(x, offset=offset), -1, dtype)


@like_numpy
def matmul(x1: Any, x2: Any, /) -> Value:
    return tnp.matmul(x1, x2)


@like_numpy
def matrix_transpose(x: Any, /) -> Value:
    return tnp.swapaxes(x, -2, -1)


@like_numpy
def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Value:
    return tnp.tensordot(x1, x2, axes)


@like_numpy
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Value:
    return tnp.vecdot(x1, x2, axis=axis)

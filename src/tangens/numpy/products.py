"""Products of vectors and matrices."""

import math
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import boxed, operand
from tangens.core.types import Value
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.ufuncs import multiply
from tangens.primitives import contraction
from tangens.primitives.elementwise import common_shape
from tangens.primitives.linear import broadcast, move_axis, reshape

__all__ = ["dot", "matmul", "outer"]


def _factors(name: str, x1: Any, x2: Any) -> tuple[Value, Value]:
    a, b = as_operand(x1), as_operand(x2)
    if not (a.shape and b.shape and a.shape[-1] == b.shape[-min(b.ndim, 2)]):
        raise ValueError(
            explain(
                f"{name} cannot multiply the shapes {a.shape} and {b.shape}",
                "The first's last axis must be as long as the second's rows. To scale, use *.",
            )
        )
    dtype = common_dtype(a, b)
    return as_dtype(a, dtype), as_dtype(b, dtype)


def _contract(a: Value, b: Value) -> Value:
    """Sum over the last axis of `a` and the first of `b`, as one matrix product."""
    rows, columns = a.shape[:-1], b.shape[1:]
    left, right = reshape(a, (math.prod(rows), len(b))), reshape(b, (len(b), math.prod(columns)))
    return boxed(operand(reshape(contraction.matmul(left, right), (*rows, *columns))))


@implements(np.matmul)
def matmul(x1: Any, x2: Any, out: Any = None) -> Value:
    a, b = _factors("matmul", x1, x2)
    if b.ndim <= 2 or a.ndim == 1:
        return store(dot(a, b), out)
    leading = common_shape("matmul", [a.shape[:-2], b.shape[:-2]])
    a, b = (broadcast(x, (*leading, *x.shape[-2:])) for x in (a, b))
    return store(contraction.matmul(a, b), out)


@implements(np.dot)
def dot(a: Any, b: Any) -> Value:
    a, b = as_operand(a), as_operand(b)
    if not (a.shape and b.shape):
        return multiply(a, b)
    a, b = _factors("dot", a, b)
    return _contract(a, move_axis(b, max(b.ndim - 2, 0), 0))


@implements(np.outer)
def outer(a: Any, b: Any) -> Value:
    a, b = as_operand(a), as_operand(b)
    return multiply(reshape(a, (a.size, 1)), reshape(b, (1, b.size)))

"""Cumulative sums and products."""

from typing import Any

import numpy as np

from tangens.algorithms.cumulative import Cumulative, running_product, running_sum
from tangens.core.errors import explain
from tangens.core.types import Function, Value
from tangens.numpy.dispatch import as_operand, implements, store
from tangens.numpy.reductions import widened
from tangens.numpy.shapes import along
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import concatenate
from tangens.primitives.linear import full

__all__ = ["cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "nancumprod", "nancumsum"]


def _classic(original: Function, primitive: Cumulative, skips_nan: bool = False) -> Function:
    def traced(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Value:
        x = as_operand(a)
        x = select(x == x, x, primitive.ufunc.identity) if skips_nan else x
        x, axis = along(widened(x, dtype), axis)
        return store(primitive(x, axis=axis, reverse=False), out)

    return implements(original)(traced)


def _array_api(original: Function, primitive: Cumulative) -> Function:
    def traced(
        x: Any,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Value:
        x = widened(x, dtype)
        if axis is None and x.ndim > 1:
            cause = f"{original.__name__} needs an axis for an array of shape {x.shape}"
            raise ValueError(explain(cause, "Pass axis=, or ravel the array."))
        x, axis = along(x, axis)
        result = primitive(x, axis=axis, reverse=False)
        if include_initial:
            row = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
            result = concatenate([full(row, primitive.ufunc.identity, x.dtype), result], axis)
        return store(result, out)

    return implements(original)(traced)


cumsum, cumprod = _classic(np.cumsum, running_sum), _classic(np.cumprod, running_product)
nancumsum = _classic(np.nancumsum, running_sum, skips_nan=True)
nancumprod = _classic(np.nancumprod, running_product, skips_nan=True)
cumulative_sum = _array_api(np.cumulative_sum, running_sum)
cumulative_prod = _array_api(np.cumulative_prod, running_product)

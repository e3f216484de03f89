"""The elementwise functions that are not ufuncs: choosing, clipping, rounding and comparing."""

import builtins
import operator
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.tracer import Box
from tangens.core.types import BOOL, FLOAT64, Value
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements, store
from tangens.numpy.masked_indices import indices_where
from tangens.numpy.ufuncs import maximum, minimum, rint, trunc
from tangens.primitives.complex import on_parts
from tangens.primitives.elementwise import select
from tangens.primitives.reductions import reduce_prod
from tangens.primitives.sinc import sinc as cardinal_sine

__all__ = [
    "allclose",
    "around",
    "clip",
    "fix",
    "isclose",
    "isneginf",
    "isposinf",
    "nan_to_num",
    "round",
    "sinc",
    "where",
]


@implements(np.sinc)
def sinc(x: Any) -> Value:
    return cardinal_sine(as_dtype(x, common_dtype(x, 1.0)))


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    holds = as_dtype(condition, BOOL)
    if not choices:
        return indices_where(holds)
    x, y = choices
    dtype = common_dtype(x, y)
    # NumPy has rules of its own here for a Python integer that the dtype cannot hold.
    x, y = (np.where(True, v, dtype.type(0))[()] if type(v) is int else v for v in (x, y))
    return select(holds, as_dtype(x, dtype), as_dtype(y, dtype))


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Value:
    bounds = (a_min, maximum), (min, maximum), (a_max, minimum), (max, minimum)
    x = as_operand(a)
    result = release(as_dtype(x, common_dtype(x, *(y for y, _ in bounds if y is not None))))
    for bound, limit in bounds:
        if (
            type(bound) is int and result.dtype.kind in "iu"
        ):  # The dtype may not be able to hold it.
            info = np.iinfo(result.dtype)
            bound = (
                builtins.max(bound, info.min) if limit is maximum else builtins.min(bound, info.max)
            )
        if bound is not None:
            result = limit(result, bound)
    return store(result, out)


@implements(np.round)
def round(a: Any, decimals: int = 0, out: Any = None) -> Value:
    x, decimals = as_operand(a), operator.index(decimals)
    if x.dtype.kind not in "fc" and decimals >= 0:
        return store(release(x), out)
    if not decimals:
        return store(rint(x), out)
    real = x if x.dtype.kind in "fc" else as_dtype(x, FLOAT64)
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(real * scale) / scale if decimals >= 0 else np.rint(real / scale) * scale
    return store(release(as_dtype(rounded, x.dtype)), out)


around = implements(np.around)(round)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Value:
    return trunc(x, out=out)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Value:
    return store(as_operand(x) == np.inf, out)


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Value:
    return store(as_operand(x) == -np.inf, out)


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Value:
    def replaced(given: Value) -> Value:
        result, largest = given, np.finfo(given.dtype).max
        for found, replacement in (
            (given != given, nan),
            (given == np.inf, largest if posinf is None else posinf),
            (given == -np.inf, -largest if neginf is None else neginf),
        ):
            result = select(found, as_dtype(replacement, given.dtype), result)
        return result

    value = as_operand(x)
    result = on_parts(replaced, value) if value.dtype.kind in "fc" else value
    return store(release(result), None if copy or not isinstance(x, Box | np.ndarray) else x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Value:
    dtype = common_dtype(a, b, 1.0)
    x, y = as_dtype(a, dtype), as_dtype(b, dtype)
    is_finite = abs(y) < np.inf
    finite = select(is_finite, y, 0)
    close = ((abs(x - finite) <= atol + rtol * abs(finite)) & is_finite) | (x == y)
    return close | ((x != x) & (y != y)) if equal_nan else close


@implements(np.allclose)
def allclose(*args: Any, **options: Any) -> Value:
    close = as_operand(isclose(*args, **options))
    return reduce_prod(close, tuple(range(close.ndim)))

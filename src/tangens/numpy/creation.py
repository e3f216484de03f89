"""Making arrays. Under a transformation they are boxes, so traced values can be stored in them."""

import operator
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.tracer import Box, Tracer, operand
from tangens.core.types import FLOAT64, INT64, Shape, Value
from tangens.numpy.dispatch import (
    Function,
    as_dtype,
    as_operand,
    common_dtype,
    implements,
    supported,
)
from tangens.primitives.elementwise import common_shape, select
from tangens.primitives.linear import broadcast, iota, positions, reshape

__all__ = [
    "arange",
    "array",
    "asarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "identity",
    "linspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

_PLAIN = "It shows a plain array, which traced writes cannot reach. Copy it with tnp.array."


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def _owned(value: Value) -> Value:
    """A new array, even if it has no axes."""
    return release(value) if value.shape else Box(operand(value))


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: bool | None = True) -> Value:
    if not copy and isinstance(object, Box | np.ndarray) and dtype in (None, object.dtype):
        return object if isinstance(object, Box) else Box(operand(object), _PLAIN)
    return _owned(as_operand(object) if dtype is None else as_dtype(object, supported(dtype)))


@implements(np.asarray)
def asarray(a: Any, dtype: Any = None) -> Value:
    return array(a, dtype, copy=None)


@implements(np.copy)
def copy(a: Any) -> Value:
    return array(a)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Value:
    return (
        array(x, dtype, copy=copy or None)
        if isinstance(x, Box)
        else release(as_dtype(x, supported(dtype)))
    )


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Value:
    value = as_operand(fill_value) if dtype is None else as_dtype(fill_value, supported(dtype))
    shape = common_shape("full", [as_shape(shape)])
    return Box(operand(broadcast(release(value), shape)))


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Value:
    like = as_operand(a)
    return full(like.shape if shape is None else shape, fill_value, dtype or like.dtype)


def _filled(original: Function, value: int) -> Function:
    return implements(original)(lambda shape, dtype=None: full(shape, value, dtype or FLOAT64))


def _filled_like(original: Function, value: int) -> Function:
    return implements(original)(
        lambda a, dtype=None, *, shape=None: full_like(a, value, dtype, shape=shape)
    )


zeros, zeros_like = _filled(np.zeros, 0), _filled_like(np.zeros_like, 0)
ones, ones_like = _filled(np.ones, 1), _filled_like(np.ones_like, 1)
empty, empty_like = _filled(np.empty, 0), _filled_like(np.empty_like, 0)


@implements(np.eye)
def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Value:
    shape = as_shape([N, N if M is None else M])
    return Box(as_dtype(positions(shape, 0) + k == positions(shape, 1), supported(dtype)))


@implements(np.identity)
def identity(n: int, dtype: Any = float) -> Value:
    return eye(n, dtype=dtype)


@implements(np.arange)
def arange(*args: Any, dtype: Any = None, **bounds: Any) -> Value:
    if not bounds and all(common_dtype(arg) == INT64 for arg in args):
        span = range(*args)
        whole = iota(length=len(span)) * span.step + span.start
        return Box(as_dtype(whole, supported(dtype or INT64)))
    numbers: list[Any] = [np.asarray(arg)[()] if isinstance(arg, Tracer) else arg for arg in args]
    return Box(operand(np.arange(*numbers, dtype=dtype, **bounds)))


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    num = operator.index(num)
    if not any(isinstance(end, Tracer) for end in (start, stop)):
        plain, step = np.linspace(start, stop, num, endpoint, retstep=True, dtype=dtype)
        return (Box(operand(plain)), step) if retstep else Box(operand(plain))
    working = common_dtype(start, stop, 1.0)
    first, last = as_dtype(start, working), as_dtype(stop, working)
    step = (last - first) / max(num - endpoint, 1)
    count = reshape(iota(length=num), (num, *(1,) * step.ndim))
    points = as_dtype(count, working) * step + first
    if endpoint and num > 1:
        points = select(count == num - 1, last, points)
    points = Box(as_dtype(points, supported(dtype or working)))
    return (points, step) if retstep else points

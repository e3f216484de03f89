"""Numbers that are evenly spaced between two ends."""

import operator
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import FLOAT64, Value
from tangens.numpy.creation import array, check_device, zeros
from tangens.numpy.dispatch import as_dtype, as_operand, common_dtype, implements
from tangens.primitives.elementwise import select
from tangens.primitives.linear import iota, reshape

__all__ = ["geomspace", "linspace", "logspace"]


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    check_device(device)
    if (num := operator.index(num)) < 0:
        raise ValueError(explain(f"linspace cannot make {num} points", "Ask for 0 or more."))
    working = common_dtype(start, stop, 1.0)
    first, last = as_dtype(start, working), as_dtype(stop, working)
    step = (last - first) / max(num - endpoint, 1)
    count = reshape(iota(length=num), (num, *(1,) * step.ndim))
    points = as_dtype(count, working) * step + first
    if endpoint and num > 1:
        points = select(count == num - 1, last, points)
    if np.dtype(dtype).kind in "iu":
        points = np.floor(points)
    points = array(np.moveaxis(points, 0, axis), dtype)
    return (points, step if num > endpoint else np.nan) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Value:
    if shape := as_operand(base).shape:  # Broadcast `start`, so that the new axis comes first.
        start, base = start + zeros(shape, common_dtype(start)), as_operand(base)
    return array(np.moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Value:
    working = np.result_type(common_dtype(start, stop), FLOAT64, dtype)
    first, last = as_dtype(start, working), as_dtype(stop, working)
    if any(not isinstance(end, Tracer) and (end == 0).any() for end in (first, last)):
        raise ValueError(explain("a geometric sequence cannot include 0", "Use a small number."))
    sign = np.sign(first)
    points = sign * logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint)
    points[:1] = first
    if endpoint and num > 1:
        points[-1] = last
    return array(np.moveaxis(points, 0, axis), dtype)

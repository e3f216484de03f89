"""The other ways of taking something for an array."""

from itertools import islice
from typing import Any

import numpy as np

from tangens.core.tracer import Box, Tracer
from tangens.core.types import Value
from tangens.numpy.creation import array, asarray
from tangens.numpy.dispatch import Function, implements

__all__ = [
    "asanyarray",
    "ascontiguousarray",
    "asfortranarray",
    "from_dlpack",
    "fromiter",
    "isscalar",
]


def _in_order(original: Function, order: str) -> Function:
    return implements(original)(
        lambda a, dtype=None: array(a, dtype, copy=None, order=order, ndmin=1)
    )


asanyarray = implements(np.asanyarray)(asarray)
ascontiguousarray = _in_order(np.ascontiguousarray, "C")
asfortranarray = _in_order(np.asfortranarray, "F")


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Value:
    return asarray(x if isinstance(x, Tracer) else np.from_dlpack(x), device=device, copy=copy)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Value:
    items = list(islice(iter, None if count < 0 else count))
    blanks = np.fromiter([0] * len(items), dtype, count)  # It raises if there are too few.
    return array(items, blanks.dtype).reshape(blanks.shape)


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    if isinstance(element, Tracer):
        return not (element.shape or isinstance(element, Box))
    return np.isscalar(element)

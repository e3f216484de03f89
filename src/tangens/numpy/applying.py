"""Applying a user's function to elements, lines or pieces of arrays."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tangens.control.vmap import vmap
from tangens.core.boundary import release
from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import is_staging, is_tracing
from tangens.core.types import Function, Value
from tangens.numpy.creation import array, asarray, zeros
from tangens.numpy.dispatch import implements
from tangens.numpy.joining import stack
from tangens.numpy.shapes import broadcast_to, checked_axes, moveaxis
from tangens.primitives.elementwise import common_shape
from tangens.recording.hooks import run

__all__ = ["apply_along_axis", "piecewise", "vectorize"]


def _map_leading(function: Function, args: Sequence[Any], cores: Sequence[int]) -> list[Value]:
    """Map `function` over the leading axes. It gets the last `cores[i]` axes of argument `i`."""
    arrays = list(map(asarray, args))
    parts = [(x.shape[: x.ndim - n], x.shape[x.ndim - n :]) for x, n in zip(arrays, cores)]
    leading = common_shape("vectorize", [outer for outer, _ in parts])
    stacks = [
        broadcast_to(x, leading + core).reshape(math.prod(leading), *core)
        for x, (_, core) in zip(arrays, parts)
    ]
    return [release(x.reshape(leading + x.shape[1:])) for x in _over_rows(function, stacks)]


def _over_rows(function: Function, stacks: list[Value]) -> list[Value]:
    if is_staging() or not len(stacks[0]):
        with suppress(TracerError):  # If it needs values, as `if` does, call it row by row.
            return list(vmap(function)(*stacks))
    return [stack(results) for results in zip(*map(function, *stacks))]


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Function, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Value:
    x = asarray(arr)
    (axis,) = checked_axes(axis, x.ndim)
    (found,) = _map_leading(
        lambda line: [array(run(func1d, line, *args, **kwargs))], [moveaxis(x, axis, -1)], [1]
    )
    own = range(x.ndim - 1, found.ndim)
    return moveaxis(found, own, range(axis, axis + len(own)))


class vectorize(np.vectorize):
    """`numpy.vectorize`, for traced values as well as plain ones."""

    __module__ = "tangens.numpy"  # type: ignore[assignment]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing() or not callable(self.pyfunc):
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        mapped = [key for key in given if key not in self.excluded]
        if not mapped:
            return self.pyfunc(*args, **kwargs)

        def results(*items: Value) -> list[Value]:
            own = given | dict(zip(mapped, items))
            positional = [own.pop(index) for index in range(len(args))]
            found = run(self.pyfunc, *positional, **own)
            found = found if isinstance(found, tuple) else (found,)
            return list(map(array, found, self.otypes or [None] * len(found)))

        inputs = re.findall(r"\((.*?)\)", (self.signature or "()" * len(mapped)).split("->")[0])
        cores = [len(re.findall(r"\w+", names)) for names in inputs]
        outputs = _map_leading(results, [given[key] for key in mapped], cores)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Value:
    given, pieces = asarray(x), list(funclist)
    masks = array(condlist, bool)
    masks = masks.reshape(len(masks) if masks.ndim > given.ndim else 1, given.size)
    if len(pieces) - len(masks) not in (0, 1):
        cause = f"piecewise has {len(masks)} conditions and {len(pieces)} functions"
        raise ValueError(explain(cause, "Give one for each, and at most one more for the rest."))
    flat, result = given.ravel(), zeros(given.size, given.dtype)
    for mask, piece in zip([*masks, ~masks.any(0)], pieces):
        result[mask] = run(piece, flat[mask], *args, **kw) if callable(piece) else piece
    return result.reshape(given.shape)

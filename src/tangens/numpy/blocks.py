"""Assembling arrays from blocks."""

from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.core.tracer import Tracer
from tangens.core.types import Value
from tangens.numpy.creation import array
from tangens.numpy.dispatch import Function, as_dtype, common_dtype, implements
from tangens.numpy.joining import column_stack, concatenate
from tangens.numpy.shapes import atleast_1d
from tangens.tree.containers import tree_leaves

__all__ = ["block", "c_", "r_"]


@implements(np.block)
def block(arrays: Any) -> Value:
    return array(_assembled(arrays)[0])


def _assembled(arrays: Any) -> tuple[Value, int]:
    """The array, and how deeply its lists were nested."""
    if not isinstance(arrays, list):
        return array(arrays), 0
    parts = list(map(_assembled, arrays))
    if len(depths := {depth + 1 for _, depth in parts}) != 1:
        cause = "block's lists are empty or nested to different depths"
        raise ValueError(explain(cause, "Write each row as a list, as in [[a, b], [c]]."))
    (depth,) = depths
    ndim = max(depth, *(x.ndim for x, _ in parts))
    return concatenate([array(x, ndmin=ndim) for x, _ in parts], -depth), depth


class _Joiner:
    """`numpy.r_` or `numpy.c_`, for traced values as well as plain ones."""

    __module__ = "tangens.numpy"

    def __init__(self, original: Any, join: Function) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: Any) -> Value:
        if not is_tracing():
            return self._original[key]
        if not any(isinstance(leaf, Tracer) for leaf in tree_leaves(key)):
            return array(self._original[key])
        items = key if isinstance(key, tuple) else (key,)
        if isinstance(items[0], str):
            cause = f"the directive {items[0]!r} is not supported on traced values"
            raise ValueError(explain(cause, "Use tnp.concatenate, tnp.stack or tnp.block."))
        pieces = [np.r_[item] if isinstance(item, slice) else item for item in items]
        dtype = common_dtype(*pieces)
        return self._join([atleast_1d(as_dtype(piece, dtype)) for piece in pieces])


def _side_by_side(pieces: list[Value]) -> Value:
    return concatenate([x if x.ndim > 1 else column_stack([x]) for x in pieces], -1)


r_, c_ = _Joiner(np.r_, concatenate), _Joiner(np.c_, _side_by_side)

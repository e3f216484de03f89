"""What reverse mode keeps of NumPy's arrays until the sweep back. Fresh memory is slow to get."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tangens.core.interpreter import EVALUATION, Params
from tangens.core.primitive import Primitive
from tangens.core.staging import stage
from tangens.core.tracer import Tracer
from tangens.core.types import DType, Type, Value
from tangens.primitives.elementwise import Elementwise, Gate

_WORTH_DROPPING = 4096


def snapshot(array: Value) -> Value:
    """A copy that later writes do not reach. What a broadcast repeats is copied once."""
    if all(array.strides):
        return array.copy()
    once = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(once.copy(), array.shape)


def values_needed(
    primitive: Primitive, args: Sequence[Value], active: Sequence[bool], params: Params
) -> Sequence[bool] | None:
    """Which of the operands, and then the result, the partials use. None means keep them all."""
    is_large = any(type(x) is np.ndarray and x.size >= _WORTH_DROPPING for x in args)
    if not (is_large and isinstance(primitive, Elementwise) and primitive.is_builtin):
        return None
    dtypes = tuple(x.dtype for x in args)
    return EVALUATION.run(_used_by_partials, primitive, dtypes, tuple(active), *params.items())


@lru_cache(maxsize=1024)
def _used_by_partials(
    primitive: Elementwise, dtypes: Sequence[DType], active: Sequence[bool], *items: Any
) -> list[bool]:
    def partials(*values: Value) -> list[Value]:
        rules = (rule for rule, flag in zip(primitive.partials, active) if rule and flag)
        found = (rule(*values, **dict(items)) for rule in rules)
        parts = (x for partial in found for x in (partial if type(partial) is Gate else [partial]))
        return [x for x in parts if isinstance(x, Tracer)]

    types = [Type((), dtype) for dtype in dtypes]
    types.append(primitive.result_type(*types, **dict(items)))
    graph, _ = stage(partials, types, primitive.name)
    return [x in graph.used for x in graph.parameters[: len(types)]]

"""Which of NumPy's arrays reverse mode keeps for the backward pass, outside `jit`.

Dropping a large array that no partial needs lets NumPy reuse its memory, which is much quicker than
getting new pages from the system.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tangens.core.interpreter import EVALUATION, Params
from tangens.core.staging import stage
from tangens.core.tracer import Tracer
from tangens.core.types import DType, Type, Value, type_of
from tangens.primitives.elementwise import Elementwise, Gate
from tangens.primitives.plain import LARGE, repeated, unrepeated


def unchanging(x: Value, slot: int | None = None) -> Value:
    """An operand that later writes do not reach. Only a plain constant, with no slot, is copied."""
    if slot is not None or type(x) is not np.ndarray:
        return x
    return x.copy("K") if all(x.strides) else repeated(unrepeated(x).copy(), x.shape)


def type_or_indices(x: Value) -> Any:
    """What the transpose of a linear primitive needs of an operand. Of floats, that is the type."""
    if type(x) is np.int64:
        return x
    return own if (own := type_of(x)).dtype.kind in "fc" else unchanging(x)


def kept(
    primitive: Elementwise,
    args: Sequence[Value],
    result: Value,
    slots: Sequence[int | None],
    params: Params,
) -> list[Value]:
    """The operands and then the result, with a placeholder for a large one that no partial uses."""
    if not (type(result) is np.ndarray and result.size >= LARGE and primitive.is_builtin):
        return [*map(unchanging, args, slots), result]
    values = [*args, result]
    types, active = tuple(map(type_of, values)), tuple(map(bool, slots))
    for place, change in _changes(primitive, types, active, *params.items()):
        values[place] = change(values[place]) if callable(change) else change
    return values


@lru_cache(maxsize=4096)
def _changes(
    primitive: Elementwise, types: Sequence[Type], active: Sequence[bool], *items: Any
) -> list[tuple[int, Any]]:
    """For each array that is not kept as it is, its placeholder or a function that replaces it."""
    dtypes = tuple(x.dtype for x in types[:-1])
    used = EVALUATION.run(_used_by_partials, primitive, dtypes, active, *items)
    changes: list[tuple[int, Any]] = []
    for place, (x, is_active, is_used) in enumerate(zip(types, [*active, True], used)):
        if x.shape and not is_active:
            changes.append((place, unchanging if is_used else _placeholder))
        elif x.shape and not is_used:
            changes.append((place, repeated(x.dtype.type(1), x.shape)))
    return changes


def _placeholder(constant: Value) -> Value:
    """The chain rule still asks whether it has an infinity."""
    is_infinite = constant.dtype.kind == "f" and np.isinf(unrepeated(constant)).any()
    return repeated(constant.dtype.type(np.inf if is_infinite else 1), constant.shape)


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
    used = [x in graph.used for x in graph.parameters[: len(types)]]
    if any(limits.matters for limits in primitive.limits(dict(items))):  # They read the constant.
        used[: len(active)] = [is_used or not flag for is_used, flag in zip(used, active)]
    return used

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
    if x.dtype.kind not in "fc":
        return unchanging(x)
    return x.type if isinstance(x, Tracer) else type_of(x)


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
    dtypes, active = tuple(x.dtype for x in args), tuple(slot is not None for slot in slots)
    used = EVALUATION.run(_used_by_partials, primitive, dtypes, active, *params.items())
    return [
        unchanging(x, slot) if flag or not x.shape else _placeholder(x, is_constant=slot is None)
        for x, slot, flag in zip([*args, result], [*slots, 0], used)
    ]


def _placeholder(x: Value, is_constant: bool) -> Value:
    """The chain rule still asks whether a constant has an infinity."""
    is_infinite = is_constant and x.dtype.kind == "f" and np.isinf(unrepeated(x)).any()
    return repeated(x.dtype.type(np.inf if is_infinite else 1), x.shape)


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

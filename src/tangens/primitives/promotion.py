"""Calls an elementwise function on arguments that it first promotes and broadcasts.

What that takes depends only on the arguments' types, so it is planned once for each combination.
For `x * 2` with `x` of float32, the plan is to pass the 2 to `np.float32` and apply `multiply`. A
plain tape adds its own part to the plan, through the interpreter's `specialize`.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import ndarray

from tangens.core.interpreter import Params, current
from tangens.core.tracer import Box, Tracer, Weak, operand
from tangens.core.types import DTYPES, SCALAR_CLASSES, DType, Function, Shape, Type, Value

NUMBERS = frozenset([int, float, complex])
_SCALARS = NUMBERS | SCALAR_CLASSES


class Argument(NamedTuple):
    """What a plan may depend on."""

    shape: Shape
    dtype: DType
    is_traced: bool = False
    is_weak: bool = False
    """Whether it is a Python number. If that is traced, it is a `Weak`."""


Change: TypeAlias = tuple[int, Callable[[Any], Value]]
"""The place of an argument, and a function that brings it nearer to the operand that is needed."""


class Plan(NamedTuple):
    changes: Sequence[Change]
    primitive: Any = None
    """The `Elementwise` to apply to the operands."""
    operands: Sequence[Type] = ()
    """Their types, after the changes."""
    formula: Function | None = None
    """A function of the operands, in place of a primitive."""
    finish: Callable[[Value, Sequence[Any]], Value] | None = None
    """Takes the result and the arguments, and gives what the caller gets."""


Planner: TypeAlias = Callable[[Sequence[Argument]], Plan | None]


def call_promoted(planner: Planner, args: Sequence[Any], params: Params) -> Value | None:
    """The result. It is None if there is no plan, or an argument is not a plain or traced value."""
    here = current()
    # The key has a `Type` for a tracer, a class for a plain scalar, and a tuple for the rest.
    key: list[Any] = [planner, here.specialize]
    operands = []
    for x in args:
        if type(x) is Box:
            x = x.value
        if isinstance(x, Tracer):
            if x.interpreter is here and not x.is_wrapper:
                key.append(x.type)
            elif type(x) is Weak:
                key.append((Weak, x.type.dtype, x.interpreter is here))
            else:
                x = x.unwrap()
                key.append(x.type if isinstance(x, Tracer) else (x.shape, x.dtype))
        elif type(x) in _SCALARS:
            key.append(type(x))
        elif type(x) is ndarray:
            key.append((x.shape, x.dtype))
        elif issubclass(type(x), np.generic):
            key.append(x.dtype.type)
        else:
            return None
        operands.append(x)
    changes, primitive, apply, is_array, formula, finish = _plan(*key)
    if changes:
        for place, change in changes:
            operands[place] = change(operands[place])
    if primitive:
        result = apply(here, operands, params) if apply else here.apply(primitive, operands, params)
        if here.has_magnitudes:
            result = primitive.as_magnitude(operands, result)
        if is_array and here.has_tracers:
            result = Box(result)
    else:
        result = formula and formula(*operands)
    return finish(result, args) if finish else result


@lru_cache(maxsize=8192)
def _plan(planner: Planner, specialize: Function | None, *kinds: Any) -> tuple[Any, ...]:
    """What `call_promoted` needs, as a bare tuple, which is the quickest to take apart."""
    arguments, changes = [], list[Change]()
    for place, kind in enumerate(kinds):
        match kind:
            case Type(shape, dtype):
                arguments.append(Argument(shape, dtype, is_traced=True))
            case (_, dtype, is_own):  # Once unwrapped, another interpreter's may be plain.
                specialize = specialize if is_own else None
                arguments.append(Argument((), dtype, is_traced=True, is_weak=True))
            case (shape, dtype):
                arguments.append(Argument(shape, dtype))
                changes += [] if shape else [(place, operand)]
            case _:
                arguments.append(Argument((), np.dtype(kind), is_weak=kind in NUMBERS))
    plan = planner(arguments) if all(x.dtype in DTYPES for x in arguments) else None
    if plan is None:
        return (), None, None, False, None, None
    changes += plan.changes
    apply = specialize and plan.primitive and specialize(plan.primitive, arguments, plan.operands)
    is_array = any(x.shape for x in plan.operands)
    return changes, plan.primitive, apply, is_array, plan.formula, plan.finish

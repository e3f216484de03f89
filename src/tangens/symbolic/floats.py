"""Evaluation in floating point: by NumPy, under a transformation, or compiled for many points."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.compiler.entry import run_compiled
from tangens.control.execution import is_jit_disabled
from tangens.control.vmap import vmap
from tangens.core.boundary import release
from tangens.core.collecting import without_collections
from tangens.core.errors import explain
from tangens.core.graph import ITEM
from tangens.core.interpreter import EVALUATION, Params, current, is_staging
from tangens.core.primitive import Primitive, bind
from tangens.core.staging import Closure, stage
from tangens.core.tracer import boxed
from tangens.core.types import FLOAT64, DType, Shape, Type, Value, type_of
from tangens.numpy.dispatch import as_dtype, common_dtype
from tangens.primitives import arithmetic, elementwise
from tangens.primitives.arithmetic import absolute, sign
from tangens.primitives.complex import complex_dtype, real_dtype
from tangens.primitives.elementwise import Elementwise, convert
from tangens.primitives.exponential import logistic
from tangens.primitives.linear import broadcast, reshape
from tangens.primitives.roots import hypot
from tangens.special.declaration import Special
from tangens.symbolic.arrays import Composite
from tangens.symbolic.calls import holds_bodies
from tangens.symbolic.expression import COMPLEX, Expression, Rational
from tangens.symbolic.plan import Plan

# Primitives that take only real numbers, and their continuations.
_ON_COMPLEX: dict[Primitive, Any] = {
    absolute: tnp.absolute,
    hypot: lambda x, y: tnp.sqrt(x * x + y * y),
    logistic: lambda x: 1 / (1 + tnp.exp(-x)),
    sign: tnp.sign,
}


class Floats:
    """Real and complex floats of one precision, plain or traced."""

    add: Any = operator.add
    subtract: Any = operator.sub
    negative: Any = operator.neg
    multiply: Any = operator.mul
    divide: Any = operator.truediv

    def __init__(self, precision: DType = FLOAT64) -> None:
        self.precision = precision

    def fraction(self, value: Rational) -> Value:
        try:
            return self.precision.type(value)
        except OverflowError:
            return self.precision.type(math.inf if value > 0 else -math.inf)

    def power(self, n: int, x: Value) -> Value:
        return self.multiply(x, x) if n == 2 else x ** (n if n < 2**53 else self.fraction(n))

    def apply(self, function: Primitive, params: Params, *args: Any) -> Any:
        if function is ITEM:
            return args[0][params["position"]]
        if "dtype" in params or holds_bodies(params):  # These were recorded for 64 bits.
            wide = [_in_precision(x, FLOAT64) for x in args]
            results = bind(function, *wide, **params)
            if function.has_many_results:
                return [_in_precision(x, self.precision) for x in results]
            return _in_precision(results, self.precision)
        if isinstance(function, Composite):
            return function.expand(*args, **params)
        if any(x.dtype.kind == "c" for x in args):
            if isinstance(function, Special):
                cause = f"{function} does not take complex floats"
                raise TypeError(explain(cause, "Give the variables mpmath numbers."))
            if function in _ON_COMPLEX:
                return _ON_COMPLEX[function](*args)
            dtype = complex_dtype(self.precision)
            args = tuple(convert(x, dtype) if x.dtype.kind == "f" else x for x in args)
        if isinstance(function, Elementwise):
            return function(*args, **params)  # It broadcasts its operands.
        return bind(function, *args, **params)


class Traced(Floats):
    """The same, with the primitives in place of the operators, which take longer to reach them."""

    add, subtract, negative = arithmetic.add, arithmetic.subtract, elementwise.negative
    multiply, divide = elementwise.multiply, arithmetic.divide


def _in_precision(x: Value, precision: DType) -> Value:
    dtypes = {"f": precision, "c": complex_dtype(precision)}
    return convert(x, dtypes[x.dtype.kind]) if x.dtype.kind in dtypes else x


def precision_of(values: Sequence[Any]) -> DType:
    """As in NumPy, Python's numbers give way to arrays. Integers count as float64."""
    return real_dtype(common_dtype(1.0, *values))


def as_input(value: Any, leaf: Expression, precision: DType) -> Value:
    if not leaf.type.is_float:
        return value
    if isinstance(value, int):
        value = Floats(precision).fraction(value)
    is_complex = leaf.traits & COMPLEX or common_dtype(value).kind == "c"
    return as_dtype(value, complex_dtype(precision) if is_complex else precision)


@np.errstate(all="ignore")
def run(plan: Plan, precision: DType, points: Shape, *inputs: Value) -> Value:
    """The value at each point. An input may have leading axes that broadcast to `points`."""
    is_traced = current() is not EVALUATION
    if not points:
        return plan.run((Traced if is_traced else Floats)(precision), list(map(boxed, inputs)))
    if plan.is_elementwise and not is_staging():
        return broadcast(plan.run(Floats(precision), inputs), points)
    count = math.prod(points)
    axes = [0 if x.ndim > leaf.ndim else None for x, leaf in zip(inputs, plan.leaves)]
    rows = [
        x if axis is None else reshape(broadcast(x, (*points, *leaf.shape)), (count, *leaf.shape))
        for x, axis, leaf in zip(inputs, axes, plan.leaves)
    ]
    stacked = vmap(lambda *row: plan.run(Traced(precision), row), axes, axis_size=count)(*rows)
    return reshape(stacked, (*points, *stacked.shape[1:]))


def evaluate(plan: Plan, precision: DType, points: Shape, inputs: Sequence[Value]) -> Value:
    """As `run`, but arrays of plain points go through compiled code."""
    if not points or current() is not EVALUATION or is_jit_disabled():
        return release(run(plan, precision, points, *inputs))
    graph_of = _graph if plan.is_cacheable else _graph.__wrapped__
    with without_collections():
        graph, captured = graph_of(plan, precision, points, tuple(map(type_of, inputs)))
        return run_compiled(graph, [*inputs, *captured])[0]


@lru_cache(maxsize=64)
def _graph(plan: Plan, precision: DType, points: Shape, types: Sequence[Type]) -> Closure:
    return stage(lambda *inputs: [run(plan, precision, points, *inputs)], types, "an expression")

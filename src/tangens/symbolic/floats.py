"""Evaluation in floating point: by NumPy, under a transformation, or compiled for many points."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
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
from tangens.core.graph import ITEM, Node, bodies_in, value_of
from tangens.core.interpreter import Params, is_staging, is_tracing
from tangens.core.primitive import Primitive, bind
from tangens.core.staging import Closure, stage
from tangens.core.tracer import boxed
from tangens.core.types import FLOAT64, DType, Shape, Type, Value, type_of
from tangens.numpy.dispatch import as_dtype, common_dtype
from tangens.primitives.arithmetic import absolute, sign
from tangens.primitives.complex import complex_dtype, real_dtype
from tangens.primitives.elementwise import Elementwise, convert
from tangens.primitives.exponential import logistic
from tangens.primitives.linear import broadcast, reshape
from tangens.primitives.power import whole_power
from tangens.primitives.roots import hypot
from tangens.special.declaration import Special
from tangens.symbolic.arrays import Composite, is_object_array
from tangens.symbolic.expression import COMPLEX, Expression, Rational
from tangens.symbolic.horner import OPERATORS, Lowered
from tangens.tree.containers import tree_map

# Primitives that take only real numbers, and what they mean for complex ones.
_ON_COMPLEX: dict[Primitive, Callable[..., Value]] = {
    absolute: tnp.absolute,
    hypot: lambda x, y: tnp.sqrt(x * x + y * y),
    logistic: lambda x: 1 / (1 + tnp.exp(-x)),
    sign: tnp.sign,
}


class Floats:
    """Computes the nodes of a lowered expression in real and complex floats of one precision."""

    def __init__(self, precision: DType = FLOAT64) -> None:
        self.precision = precision
        # Operators are the quickest way to NumPy, and primitives the quickest way to a tracer.
        self.operators = OPERATORS if not is_tracing() else {x: x for x in OPERATORS}

    def fraction(self, value: Rational) -> Value:
        try:
            return self.precision.type(value)
        except OverflowError:
            return self.precision.type(math.inf if value > 0 else -math.inf)

    def evaluate(self, node: Node, args: Sequence[Value]) -> Value:
        if operator := self.operators.get(function := node.primitive):
            return operator(*args)
        if function is whole_power:
            (x,), n = args, node.params["n"]
            return x ** (n if n < 2**53 else self.fraction(n))
        if function is ITEM:
            return value_of(node, args)
        return self.apply(function, node.params, *args)

    def apply(self, function: Primitive, params: Params, *args: Value) -> Value:
        if "dtype" in params or bodies_in(params):  # These were traced in 64 bits.
            results = bind(function, *(_in_precision(x, FLOAT64) for x in args), **params)
            return tree_map(lambda x: _in_precision(x, self.precision), results)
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
            return function(*args, **params)  # Unlike `bind`, this broadcasts the operands.
        return bind(function, *args, **params)


def _in_precision(x: Value, precision: DType) -> Value:
    dtypes = {"f": precision, "c": complex_dtype(precision)}
    return convert(x, dtypes[x.dtype.kind]) if x.dtype.kind in dtypes else x


def precision_of(values: Sequence[Any]) -> DType:
    """As in NumPy, Python's numbers give way to arrays. Integers count as float64."""
    typed = [x for x in values if not isinstance(x, int | Fraction) and type(x) is not float]
    return real_dtype(common_dtype(1.0, *typed)) if typed else FLOAT64


def _without_fractions(value: Any) -> Any:
    if is_object_array(value):
        return np.array([_without_fractions(x) for x in value.flat]).reshape(value.shape)
    return Floats().fraction(value).item() if isinstance(value, Fraction) else value


def _as_input(value: Any, leaf: Expression, precision: DType) -> Value:
    if type(value) is float and not leaf.traits:
        return precision.type(value)
    value = _without_fractions(value)
    if not leaf.type.is_float:
        return value
    if isinstance(value, int):
        value = Floats(precision).fraction(value)
    is_complex = leaf.traits & COMPLEX or common_dtype(value).kind == "c"
    return as_dtype(value, complex_dtype(precision) if is_complex else precision)


@np.errstate(all="ignore")
def _run(lowered: Lowered, precision: DType, points: Shape, *inputs: Value) -> Value:
    def at_point(*leaves: Value) -> Value:
        return lowered.run(Floats(precision), *leaves)

    if not points:
        return at_point(*map(boxed, inputs))
    if lowered.is_scalar and not is_staging():
        return broadcast(at_point(*inputs), points)
    count = math.prod(points)
    axes = [0 if x.ndim > leaf.ndim else None for x, leaf in zip(inputs, lowered.leaves)]
    rows = [
        x if axis is None else reshape(broadcast(x, (*points, *leaf.shape)), (count, *leaf.shape))
        for x, axis, leaf in zip(inputs, axes, lowered.leaves)
    ]
    stacked = vmap(at_point, axes, axis_size=count)(*rows)
    return reshape(stacked, (*points, *stacked.shape[1:]))


def over_floats(
    lowered: Lowered, precision: DType, points: Shape, leaves: Sequence[Any], may_compile: bool
) -> Value:
    """The value at each point. A leaf's value may have leading axes that broadcast to `points`."""
    inputs = [_as_input(x, leaf, precision) for x, leaf in zip(leaves, lowered.leaves)]
    if not (points and may_compile) or is_tracing() or is_jit_disabled():
        return release(_run(lowered, precision, points, *inputs))
    staged = _staged if lowered.graph.is_cacheable else _staged.__wrapped__
    with without_collections():
        graph, captured = staged(lowered, precision, points, tuple(map(type_of, inputs)))
        return run_compiled(graph, [*inputs, *captured])[0]


@lru_cache(maxsize=64)
def _staged(lowered: Lowered, precision: DType, points: Shape, types: Sequence[Type]) -> Closure:
    return stage(lambda *xs: [_run(lowered, precision, points, *xs)], types, "an expression")

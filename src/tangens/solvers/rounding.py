"""How much of a function's result is rounding error, estimated by forward mode.

Each operation adds an error of random sign to its result's tangent, as large as its rounding. The
output's tangent is then a sample of its error. It shows cancellation anywhere in the function, has
the result's units, and is blind to jumps, which no rounding explains.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.control.call import call
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive, Tangents
from tangens.core.rewriting import copy, rewrite
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, INT64, Type, Value
from tangens.numpy.dispatch import as_dtype
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, accumulate
from tangens.primitives.linear import Sum
from tangens.primitives.logic import bitcast
from tangens.transforms.forward import push_forward

EPS, TINY = np.finfo(float).eps, np.finfo(float).tiny
SAMPLES, SAFETY = 4, 16.0
"""This multiple of the largest of this many samples bounds the error, all but surely."""
_MIXER = 0x2545F4914F6CDD1D
_GOLDEN_RATIO = 0.6180339887


def scatter(shape: tuple[int, ...], seed: Value, size: float = 1.0) -> Value:
    """Numbers up to this size, of either sign and in no pattern, which an integer seed fixes.

    They broadcast to the shape. Each operation of a residual has a copy of this, so it is short.
    """
    count = math.prod(shape)
    places = tnp.arange(1, count + 1).reshape(shape) if count != 1 else np.int64(1)
    bits = places * 0x9E3779B9 + seed
    return np.multiply(np.square(bits), _MIXER) * (size * 2.0**-63)


def unequal_shares(count: int) -> Value:
    """From 1 to 2. A step in these proportions also crosses a kink such as that of `abs(a - b)`."""
    return 1 + np.arange(count) * _GOLDEN_RATIO % 1


def sample_error(
    graph: Graph, x: Value, parameters: Sequence[Value], seed: Value
) -> tuple[Value, Value]:
    """A graph's first output at `x`, and the size of a sample of its error, or 0 if not finite."""
    size = EPS * abs(x) + 1e-290  # Never 0, as it seeds the later errors.
    tangents = [Tangent(size * scatter(x.shape, seed), Zeros.STRUCTURAL), *[None] * len(parameters)]
    rounded = with_each_result(graph.silent, _with_rounding)
    (value, *_), (tangent, *_) = push_forward(rounded, [operand(x), *parameters], tangents)
    return value, finite(abs(tangent.value)) if tangent else tnp.zeros_like(value)


def finite(x: Value) -> Value:
    """The same, with 0 for each element that is infinite or NaN."""
    return tnp.where(tnp.isfinite(x), x, 0)


def is_opaque(node: Node) -> bool:
    """Whether forward mode cannot see its arithmetic, as with a custom rule or an inner solver."""
    primitive = node.primitive
    return primitive.has_many_results and not (primitive.is_native or primitive is call)


def with_each_result(graph: Graph, wrap: Callable[[GraphBuilder, Node, Node], Node]) -> Graph:
    """A copy in which `wrap(builder, operation, result)` replaces each result, in bodies too."""

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if not node.primitive.has_many_results:
            return [wrap(builder, x, x) for x in copy(builder, node, inputs)]
        if is_opaque(node):
            return [wrap(builder, x.inputs[0], x) for x in copy(builder, node, inputs)]
        params = with_bodies(node.params, lambda body: with_each_result(body, wrap))
        return copy(builder, node, inputs, params)

    return rewrite(graph, rule)


class Identity(Primitive):
    """A base for the primitives that change only the tangent."""

    def expand(self, x: Value) -> Value:
        return x

    def result_type(self, x: Type) -> Type:
        return x


class _Rounded(Identity):
    """It adds a rounding error to the tangent that passes through it."""

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        (x,), (tangent,) = args, tangents
        assert tangent
        seed = bitcast(as_dtype(tnp.real(tangent.value), FLOAT64), dtype=INT64)
        error = as_dtype(scatter(x.shape, seed, float(np.finfo(x.dtype).eps)), x.dtype) * x
        return x, Tangent(tangent.value + error, tangent.zeros)


_rounded = _Rounded("rounded")


def _with_rounding(builder: GraphBuilder, node: Node, result: Node) -> Node:
    primitive = node.primitive
    computes = isinstance(primitive, Elementwise | Sum) or primitive is matmul or is_opaque(node)
    # A map's body may only add to its totals.
    if computes and primitive is not accumulate and result.type.is_float:
        return builder.node(_rounded, (result,), {}, result.type)
    return result

"""Chooses how to compute large matrix products.

A product in which zeros must beat NaN is first tried as a plain one, as it nearly always is.
A very large one goes to BLAS. Below that, the generated loops are as fast, and need no SciPy.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tangens.compiler.lowering.products import is_tiled
from tangens.compiler.passes.rewrite import copy, rewrite, splice
from tangens.control.cond import cond
from tangens.control.map import map_rows
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.interpreter import EVALUATION
from tangens.core.staging import stage
from tangens.core.tracer import operand
from tangens.core.types import Type, Value
from tangens.primitives.contraction import matmul
from tangens.primitives.foreign import routine
from tangens.primitives.indexing import concatenate
from tangens.primitives.linear import reduce_sum, reshape, zeros

# In multiplications.
_WORTH_TWO_TRIES, _WORTH_BLAS = 50_000, 2**29
_LONGEST_CALL = 2**31
_NARROWEST_FOR_BLAS, _FEWEST_ROWS = 32, 256


class Library(NamedTuple):
    """What multiplies the largest matrices."""

    suits: Callable[[Type, Type], bool]
    multiply: Callable[[Value, Value], Value]


def _suits_blas(a: Type, b: Type) -> bool:
    sides = *a.shape[-2:], b.shape[-1]
    is_large = math.prod(sides) >= _WORTH_BLAS and min(sides) >= _NARROWEST_FOR_BLAS
    return a.dtype.kind == "f" and is_large and max(sides) < 2**31


def _by_blas(a: Value, b: Value) -> Value:
    (*leading, m, k), n, number = a.shape, b.shape[-1], a.dtype.type
    if leading:
        batch = [operand(reshape(x, (math.prod(leading), *x.shape[-2:]))) for x in (a, b)]
        (rows,), _, _ = map_rows(
            "matmul", lambda _, x, y: ([operand(_by_blas(x, y))], []), len(batch[0]), batch
        )
        return reshape(rows, (*leading, m, n))
    rows = max(_LONGEST_CALL // (k * n), _FEWEST_ROWS)
    if m >= 2 * rows:  # Ctrl-C is seen only between calls.
        edges = np.linspace(0, m, m // rows + 1).astype(int).tolist()
        return concatenate([operand(_by_blas(operand(a[i:j]), b)) for i, j in pairwise(edges)], 0)
    # BLAS sees every matrix transposed, so it is asked for the transpose of the product.
    as_is, (m32, n32, k32) = np.uint8(ord("N")), np.array([m, n, k], np.int32)
    factors = number(1), b, n32, a, k32, number(0), zeros(Type((m, n), a.dtype)), n32
    return routine(
        "dgemm" if a.dtype.itemsize == 8 else "sgemm",
        as_is,
        as_is,
        n32,
        m32,
        k32,
        *factors,
        written=[11],
    )[0]


BLAS = Library(_suits_blas, _by_blas)


def plan_products(graph: Graph, library: Library = BLAS) -> Graph:
    def is_special(node: Node) -> bool:
        if node.primitive is not matmul:
            return False
        a, b = (source.type for source in node.inputs)
        tries_twice = node.params["absorbing"] and a.size * b.shape[-1] >= _WORTH_TWO_TRIES
        return bool((tries_twice and not is_tiled(node)) or library.suits(a, b))

    def planned(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> Any:
        if not is_special(node):
            inner = with_bodies(node.params, partial(plan_products, library=library))
            return copy(builder, node, inputs, inner)
        product = partial(_product, library, **node.params)
        graph, _ = EVALUATION.run(stage, product, [source.type for source in inputs], "matmul")
        return splice(builder, graph, inputs)[0]

    return rewrite(graph, planned) if any(map(is_special, graph.walk())) else graph


def _product(library: Library, a: Value, b: Value, absorbing: bool) -> list[Value]:
    plain = library.multiply(a, b) if library.suits(a.type, b.type) else matmul(a, b)
    if not absorbing:
        return [plain]
    total = reduce_sum(plain, range(plain.ndim))
    return [cond(total != total, lambda: matmul(a, b, absorbing=True), lambda: plain)]

"""Sends very large matrix products to BLAS.

Below that, the generated loops are as fast, and need no SciPy. In an absorbing product, zero times
NaN or infinity is zero. BLAS computes it as a plain one, and those loops again if that gives a NaN.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tangens.compiler.schedule.tiling import suits_library
from tangens.control.cond import cond
from tangens.control.loop import loop
from tangens.control.map import map_rows
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import Graph, GraphBuilder, Node, value_of, with_bodies
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, rewrite_where, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import Type, Value
from tangens.primitives.arithmetic import minimum
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import convert
from tangens.primitives.foreign import routine
from tangens.primitives.linear import made_by, reduce_sum, reshape, transpose, zeros

Multiply = Callable[[Value, Value], Value]


def by_blas(machine: Machine, a: Value, b: Value) -> Value:
    (*leading, m, k), n, number = a.shape, b.shape[-1], a.dtype.type
    if leading:
        batch = [operand(reshape(x, (math.prod(leading), *x.shape[-2:]))) for x in (a, b)]
        (rows,), _, _ = map_rows(
            "matmul", lambda _, x, y: ([operand(by_blas(machine, x, y))], []), len(batch[0]), batch
        )
        return reshape(rows, (*leading, m, n))
    depth = machine.library_depth
    depth *= max(machine.longest_library_call // (m * n * depth), 1)
    right, left = _Factor.of(b, inner_axis=0), _Factor.of(a, inner_axis=1)

    def step(index: Value, totals: list[Value], _: object) -> tuple[list[Value], list[Value]]:
        start = index * depth
        sides = np.int32(n), np.int32(m), convert(minimum(k - start, depth), np.dtype(np.int32))
        # BLAS sees every matrix transposed, so it is asked for the transpose of the product.
        factors = right.stored, right.row_length, left.stored, left.row_length
        args = right.flag, left.flag, *sides, number(1), *factors, number(1), *totals, np.int32(n)
        offsets = {6: start * right.inner_stride, 8: start * left.inner_stride}
        gemm = "dgemm" if a.dtype.itemsize == 8 else "sgemm"
        return routine(gemm, *args, written=[11], offsets=offsets), []

    steps, cleared = -(-k // depth), operand(zeros(Type((m, n), a.dtype)))
    like = LoopSpec(Graph((), (), ()), 0, 0, steps)
    return loop.repeat(step, np.int64(steps), [cleared], [], like)[0][0]


class _Factor(NamedTuple):
    """A matrix as BLAS takes it. A transposed one is read where it is."""

    stored: Value
    flag: Value
    row_length: Value
    inner_stride: int

    @classmethod
    def of(cls, x: Value, inner_axis: int) -> "_Factor":
        source = made_by(transpose, x)
        stored, flag = (x, "N") if source is None else (source, "T")
        length = stored.shape[1]
        stride = 1 if inner_axis == (source is None) else length
        return cls(stored, np.uint8(ord(flag)), np.int32(length), stride)


def _with_transposes(
    builder: GraphBuilder, product: Callable[..., list[Value]], factors: Sequence[Node]
) -> list[Node]:
    """Trace a product together with its factors' transposes, which a library can take as flags."""

    def of_sources(*sources: Value) -> list[Value]:
        pairs = zip(factors, sources)
        return product(*(value_of(x, [y]) if x.primitive is transpose else y for x, y in pairs))

    sources = [x.inputs[0] if x.primitive is transpose else x for x in factors]
    return splice_traced(builder, of_sources, sources)


def plan_products(
    graph: Graph, machine: Machine, by_library: Multiply, in_loop: bool = False
) -> Graph:
    def is_large(node: Node) -> bool:
        if node.primitive is not matmul:
            return False
        a, b = (source.type for source in node.inputs)
        return suits_library(a, b, machine, in_loop)

    def product(a: Value, b: Value, absorbing: bool) -> list[Value]:
        plain = by_library(a, b)
        if not absorbing:
            return [plain]
        total = reduce_sum(plain, range(plain.ndim))
        return [cond(total != total, lambda: matmul(a, b, absorbing=True), lambda: plain)]

    def holds_large(node: Node) -> bool:
        return is_large(node) or any(is_large(x) for body in node.bodies for x in body.walk())

    def planned(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if not node.bodies:
            return _with_transposes(builder, partial(product, **node.params), inputs)
        repeats = in_loop or isinstance(node.primitive, Repetition)
        inner = partial(plan_products, machine=machine, by_library=by_library, in_loop=repeats)
        return copy(builder, node, inputs, with_bodies(node.params, inner))

    return rewrite_where(graph, holds_large, planned)

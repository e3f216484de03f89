"""`map` runs a body once for each row, in any order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tangens.control.execution import runs_in_python
from tangens.control.packing import Item, cut
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import Graph
from tangens.core.interpreter import Interpreter, current, is_staging
from tangens.core.machine import CPU
from tangens.core.primitive import Applied, Section, Tangents
from tangens.core.staging import Staging
from tangens.core.tracer import operand
from tangens.core.types import INDEX, Value, type_of
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import accumulate, add_tangents, common_shape
from tangens.primitives.indexing import read_row, stack_rows
from tangens.primitives.linear import broadcast, iota, reduce_sum, reshape, zeros
from tangens.transforms.batching import is_batchable, run_batched
from tangens.transforms.reverse import record


class Map(Repetition):
    """Its carries are running totals: the body only adds to them, so rows are independent."""

    def expand(self, *args: Value, **params: Any) -> list[Value]:
        """The same, as operations on whole arrays."""
        spec = LoopSpec(**params)
        assert spec.length is not None
        _, totals, sliced, captured = spec.split(args)
        index = operand(iota(length=spec.length))
        inputs = [index, *(zeros(type_of(total)) for total in totals), *sliced, *captured]
        mapped = [True, *[False] * len(totals), *[True] * len(sliced), *[False] * len(captured)]
        terms, stacked = cut(run_batched(spec.body, inputs, mapped, spec.length), len(totals))
        return [*(accumulate(a, reduce_sum(b, [0])) for a, b in zip(totals, terms)), *stacked]

    def section(self, axis: int, *types: Any, **params: Any) -> Section | None:
        spec = LoopSpec(**params)
        if axis or spec.carries:
            return None
        axes = [0 if 0 < at <= spec.sliced else None for at in range(len(types))]
        return Section(axes, lambda index, _, *args: spec.body(index, *args))

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        """A map that runs the body again and pulls back through it, so nothing is saved."""
        spec = LoopSpec(**applied.params)
        (count,), totals, sliced, captured = spec.split(applied.args)
        _, totals_running, sliced_running, captured_running = spec.split(applied.running)
        total_cotangents, stacked_cotangents = cut(cotangent, len(totals))
        fresh = [None] * (1 + len(totals))
        varying = [False] * len(fresh) + list(applied.active[len(fresh) :])

        def step(index: Value, sums: list[Item], rows: list[Item]) -> tuple[Any, Any]:
            inputs, row_sums, row_cotangents = cut(rows, len(sliced), len(sliced))
            _, pullback = record(spec.body, [index, *totals, *inputs, *captured], varying)
            found = pullback([*total_cotangents, *row_cotangents], [*fresh, *row_sums, *sums])
            _, _, row_sums, sums = spec.split(found)
            return sums, row_sums

        rows = [*sliced, *sliced_running, *stacked_cotangents]
        sums, sliced_cotangents = self.repeat_backwards(
            step, count, captured_running, rows, spec, applied.active
        )
        return [
            None,
            *map(add_tangents, totals_running, total_cotangents),
            *sliced_cotangents,
            *spec.masked_if_empty(sums),
        ]


class BoundedMap(Map):
    """A map over a slice, whose count is known only at run time and is at most its `capacity`."""

    is_batchable = False

    def section(self, axis: int, *types: Any, **params: Any) -> Section | None:
        return None


map_, bounded_map = Map("map"), BoundedMap("bounded_map")


def map_rows(
    name: str,
    function: Callable[..., tuple[Sequence[Value], Sequence[Value]]],
    length: int,
    sliced: Sequence[Value] = (),
    effects_once: bool = False,
) -> tuple[list[Value], list[Value], bool]:
    """Run `function(index, *rows) -> (own, shared)` for each row.

    Returns the `own` values stacked, the `shared` ones, and whether those are provably the same in
    every row. If not, they are the first row's. With `effects_once`, only row 0 has effects.
    """
    if runs_in_python() and length:
        with Interpreter(name):  # Under any interpreter arrays are boxes, which record writes.
            outputs = [
                function(index, *(operand(read_row(x, index)) for x in sliced))
                for index in np.arange(length)
            ]
        columns = zip(*(own for own, _ in outputs))
        return [operand(stack_rows(column)) for column in columns], list(outputs[0][1]), True
    with Staging(name, lifts_floats=True, is_mapped=True) as staging:
        inputs = staging.parameters([INDEX, *(type_of(x).row() for x in sliced)])
        own, shared = function(*inputs)
        graph, captured = staging.close([*own, *shared])
    if effects_once and graph.has_effects:
        graph(np.int64(0), *captured)
        graph = graph.silent
    varying = graph.downstream(graph.parameters[: len(inputs)])
    own_nodes, shared_nodes = cut(graph.outputs, len(own))
    if not varying.isdisjoint(shared_nodes):
        stacked, shared = cut(_apply(graph, length, sliced, captured), len(own))
        return stacked, [operand(read_row(x, np.int64(0))) for x in shared], False
    body, rest = (Graph(graph.parameters, graph.nodes, part) for part in (own_nodes, shared_nodes))
    stacked = _apply(body, length, sliced, captured)
    return stacked, rest.silent(*[None] * len(inputs), *captured), True


def map_elements(function: Callable[..., Value], *arrays: Value) -> Value:
    """Broadcast the arrays together, and map a function of scalars over their elements."""
    shape = common_shape("a map", [x.shape for x in arrays])
    if not shape:
        return function(*map(operand, arrays))
    flat = [operand(reshape(broadcast(x, shape), [math.prod(shape)])) for x in arrays if x.shape]

    def element(_: Value, *own: Value) -> tuple[list[Value], list[Value]]:
        rest = iter(own)
        return [operand(function(*(next(rest) if x.shape else operand(x) for x in arrays)))], []

    (stacked,), _, _ = map_rows("a map", element, math.prod(shape), flat)
    return reshape(stacked, (*shape, *stacked.shape[1:]))


def _apply(body: Graph, length: int, sliced: Sequence[Value], captured: list[Value]) -> list[Value]:
    params = LoopSpec(body, 0, len(sliced), length)._asdict()
    operands = [np.int64(length), *sliced, *captured]
    # NumPy needs whole arrays, and many products with a large matrix are best done as one.
    if is_batchable(body) and (not is_staging() or _has_large_product(body)):
        return map_.expand(*operands, **params)
    return list(current().apply(map_, operands, params))


def _has_large_product(body: Graph) -> bool:
    factors = (x for node in body.walk() if node.primitive is matmul for x in node.inputs)
    return any(factor.type.size > CPU.large_matrix for factor in factors)

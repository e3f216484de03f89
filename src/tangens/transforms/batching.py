"""Batching: running a graph without loops or branches on a whole batch, as array operations."""

from collections.abc import Sequence
from typing import Any

from tangens.core.graph import Graph
from tangens.core.interpreter import Interpreter, Params
from tangens.core.primitive import Primitive
from tangens.core.tracer import Tracer, operand
from tangens.core.type_tests import MayBeScalar
from tangens.core.types import Value, type_of
from tangens.primitives.linear import broadcast_rows


class Batched(Tracer, metaclass=MayBeScalar):
    """One row of a batch, as the mapped function sees it. `rows` holds them all."""

    __slots__ = ("rows",)

    def __init__(self, interpreter: Interpreter, rows: Value) -> None:
        self.interpreter, self.type, self.rows = interpreter, type_of(rows).row(), rows


class Batching(Interpreter):
    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[bool]]:
        whole, mapped = [], []
        for value in values:
            mapped.append(is_mine := type(value) is Batched and value.interpreter is self)
            whole.append(value.rows if is_mine else value)
        return whole, mapped

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        values, mapped = self.split(args)
        if True not in mapped:
            return self.parent.apply(primitive, args, params)
        if "batch" in primitive.rules:
            rows = self.parent.run(primitive.batch, values, mapped, params)
            if primitive.has_many_results:
                return [Batched(self, operand(x)) for x in rows]
            return Batched(self, operand(rows))
        result = self.run(primitive.expand, *args, **params)
        return list(map(operand, result)) if primitive.has_many_results else operand(result)


def is_batchable(graph: Graph) -> bool:
    return all(node.primitive.is_batchable for node in graph.walk())


def run_batched(
    graph: Graph, args: Sequence[Value], mapped: Sequence[bool], length: int
) -> list[Value]:
    """The graph's outputs for each row of the mapped arguments, stacked."""
    with Batching("vmap") as batching:
        inputs = [Batched(batching, arg) if flag else arg for arg, flag in zip(args, mapped)]
        outputs, varying = batching.split(graph(*inputs))
    return [
        operand(broadcast_rows(output, flag, length, type.shape))
        for output, flag, type in zip(outputs, varying, graph.output_types)
    ]

"""What one row of a map, or one step of a scan, returns.

It is stacked with the other rows', except for frozen leaves that are the same in every row.
"""

from collections.abc import Sequence
from typing import Any

from tangens.core.boundary import Leaves
from tangens.core.graph import Graph
from tangens.core.interpreter import current
from tangens.core.staging import Staging
from tangens.core.tracer import Tracer, is_weak
from tangens.core.types import Value
from tangens.tree.exact import exact_key


class Row(Leaves):
    """One row's result. It must be made while the row's function is being run or traced."""

    def __init__(self, tree: Any) -> None:
        super().__init__(tree)
        self.unvarying: list[int] = []
        """The frozen operands that do not depend on the row, and so are not stacked."""
        staging = current().scope
        self._is_traced = isinstance(staging, Staging)
        if self.frozen and isinstance(staging, Staging):
            graph, captured = staging.close(self.values[at] for at in self.frozen)
            declared = graph.parameters[: len(graph.parameters) - len(captured)]
            varying = graph.downstream(declared)
            nodes = {at: x for at, x in zip(self.frozen, graph.outputs) if x not in varying}
            self.unvarying = list(nodes)
            self._graph = Graph(graph.parameters, graph.nodes, nodes.values()).silent
            self._operands = [*[None] * len(declared), *captured]
        self.varying = sorted({*range(len(self.values))} - {*self.unvarying})


def shared_by(rows: Sequence[Row], given: Sequence[Value]) -> dict[int, Value]:
    """The frozen operands that all rows have in common.

    If the function was traced, the last trace tells which. If it ran in Python, they are those that
    are one object in every row, or that equal one of the frozen inputs, `given`.
    """
    last = rows[-1]
    if last._is_traced:
        return dict(zip(last.unvarying, last._graph(*last._operands))) if last.unvarying else {}

    def is_shared(at: int) -> bool:
        sources = {id(x.originals[at] if is_weak(x.originals[at]) else x.values[at]) for x in rows}
        if len(sources) == 1 < len(rows):
            return True
        return any(all(is_same(row.values[at], value) for row in rows) for value in given)

    return {at: last.values[at] for at in last.frozen if is_shared(at)}


def is_same(a: Value, b: Value) -> bool:
    """Whether two operands are one tracer, or have the same bits."""
    is_traced = isinstance(a, Tracer) or isinstance(b, Tracer)
    return a is b or (not is_traced and exact_key(a) == exact_key(b))

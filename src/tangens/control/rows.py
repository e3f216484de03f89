"""What one row of a map, or one step of a scan, returns.

It is stacked with the other rows', except for frozen leaves that are the same in every row.
"""

from collections.abc import Sequence
from typing import Any

from tangens.core.boundary import Leaves
from tangens.core.graph import Graph
from tangens.core.interpreter import current
from tangens.core.staging import Staging
from tangens.core.tracer import is_weak
from tangens.core.types import Value


class Row(Leaves):
    """Made while the row's function is still being run or traced."""

    def __init__(self, tree: Any) -> None:
        super().__init__(tree)
        self.unvarying: list[int] = []
        """The frozen operands that tracing shows to need no stacking."""
        staging = current().scope
        self._is_traced = isinstance(staging, Staging)
        if self.frozen and isinstance(staging, Staging):
            graph, captured = staging.close(self.values[at] for at in self.frozen)
            declared = graph.parameters[: len(graph.parameters) - len(captured)]
            varying = graph.downstream(declared)
            nodes = {at: x for at, x in zip(self.frozen, graph.outputs) if x not in varying}
            self.unvarying = list(nodes)
            self._graph = Graph(graph.parameters, graph.nodes, nodes.values())
            self._operands = [*[None] * len(declared), *captured]
        self.varying = sorted({*range(len(self.values))} - {*self.unvarying})


def shared_by(rows: Sequence[Row]) -> dict[int, Value]:
    """The frozen operands that all rows have in common. Of traced rows, the last counts."""
    last = rows[-1]
    if last._is_traced:
        return dict(zip(last.unvarying, last._graph(*last._operands))) if last.unvarying else {}

    def source(row: Row, at: int) -> Any:
        return row.originals[at] if is_weak(row.originals[at]) else row.values[at]

    return {
        at: last.values[at]
        for at in last.frozen
        if all(source(row, at) is source(last, at) for row in rows)
    }

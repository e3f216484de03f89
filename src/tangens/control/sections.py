"""Slicing a graph: computing only `y[:, i]`, say, by each primitive's `section` rule."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from tangens.core.graph import ITEM, Node, value_of
from tangens.core.primitive import Section
from tangens.core.tracer import operand
from tangens.core.types import Value

Need = tuple[Node, int | None]
"""A node and the axis along which only one index is needed. None asks for the whole value."""


class Sections:
    """A backward analysis of `nodes`, which finds the slices that the `wanted` ones depend on."""

    def __init__(
        self, nodes: Sequence[Node], wanted: Iterable[Need], given: Container[Need] = ()
    ) -> None:
        self.nodes, self._given = nodes, given
        self.axes = defaultdict[Node, list[int | None]](list)
        self.is_possible = True
        self._rules: dict[Need, Section] = {}
        self._require(wanted)
        for node in reversed(nodes):
            for axis in self.axes[node]:
                if axis is None:
                    self._require((source, None) for source in node.inputs)
                elif rule := section_of(node, axis):
                    self._rules[node, axis] = rule
                    self._require(zip(node.inputs, rule.axes))
                else:
                    self.is_possible = False

    def _require(self, needs: Iterable[Need]) -> None:
        for node, axis in needs:
            if axis not in self.axes[node] and (node, axis) not in self._given:
                self.axes[node].append(axis)

    def needs(self, nodes: Iterable[Node]) -> list[Need]:
        return [(node, axis) for node in nodes for axis in self.axes[node]]

    def compute(self, index: Value, given: dict[Need, Any]) -> dict[Need, Any]:
        """The value of every slice at `index`, from the `given` values of the graph's inputs."""
        values = dict(given)
        for node, axis in self.needs(self.nodes):
            if axis is None:
                operands = [values[source, None] for source in node.inputs]
                values[node, None] = value_of(node, operands)
            else:
                axes, compute = self._rules[node, axis]
                result = compute(index, *(values[need] for need in zip(node.inputs, axes)))
                values[node, axis] = result if node.primitive.has_many_results else operand(result)
        return values


def section_of(node: Node, axis: int) -> Section | None:
    if node.primitive is ITEM:
        return Section([axis], lambda _, results: results[node.params["position"]])
    return node.primitive.section(axis, *(source.type for source in node.inputs), **node.params)

"""The interpreter that records operations as a graph instead of computing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tangens.core.demands import Demand, may_make_static
from tangens.core.errors import UNROLLED, Line, TracerError, attributed_to, explain, user_line
from tangens.core.graph import (
    LITERAL,
    PARAMETER,
    Graph,
    GraphBuilder,
    Node,
    lies_in_bytes,
    value_of,
)
from tangens.core.interpreter import EVALUATION, Interpreter, Params
from tangens.core.primitive import Primitive
from tangens.core.tracer import Tracer, known, operand
from tangens.core.type_tests import MayBeScalar
from tangens.core.types import SMALL, Type, Value, type_of

MOST_OPERATIONS = 500_000
"""The limit for one graph. A loop's body counts once, however often it runs."""
_type_of_node = attrgetter("type")


class Staged(Tracer, metaclass=MayBeScalar):
    """A node of the graph that is being written."""

    __slots__ = ("node",)
    interpreter: Staging

    def __init__(self, staging: Staging, node: Node) -> None:
        self.interpreter, self.type, self.node = staging, node.type, node

    def known(self, demand: Demand) -> Value:
        return self.interpreter.compute(self.node, demand)


class Closure(NamedTuple):
    """A graph, and the outer values that its last parameters stand for."""

    graph: Graph
    captured: list[Value]

    @property
    def pairs(self) -> list[tuple[Node, Value]]:
        """A `(parameter, value)` pair for each captured value."""
        declared = len(self.graph.parameters) - len(self.captured)
        return list(zip(self.graph.parameters[declared:], self.captured))


class Staging(Interpreter):
    """Writes a graph. Each outer tracer or array that it meets becomes one more parameter.

    With `lifts_floats`, each float does too, so that other values give an equal graph.
    """

    def __init__(
        self,
        name: str,
        lifts_floats: bool = False,
        may_not_run: bool = False,
        is_mapped: bool = False,
    ) -> None:
        super().__init__(name)
        outer = self.scope
        self.lifts_floats: bool = outer.lifts_floats if isinstance(outer, Staging) else lifts_floats
        self.scope, self.may_not_run = self, may_not_run or outer.may_not_run
        self.is_mapped = is_mapped or outer.is_mapped
        self.entered: Line = outer.entered if isinstance(outer, Staging) else self.line
        """Where the user called the outermost staging."""
        self.builder = GraphBuilder()
        self.captured: dict[Node, Value] = {}
        self._seen: dict[int, Node] = {}
        self.on_close: list[Callable[[], None]] = []
        """Each raises if the graph must not be used."""
        self.copies: Any = None
        """What `statements/copies.py` knows of the containers that were merged in it."""
        self._tracers: dict[Node, Staged] = {}
        self._hoisted_views: dict[Node, Node] = {}
        self._known: dict[Demand, dict[Node, Any]] = {}
        self.integers: dict[Node, Value] = {}
        """The values of the parameters that become constants if their values are needed."""
        self._obstacles: dict[Node, Node] = {}
        """For a node that could not be computed, the parameter that prevented it."""

    @property
    def size(self) -> int:
        """The number of values that have been traced."""
        return len(self._tracers)

    def nodes_since(self, size: int) -> Iterable[Node]:
        """The values that have been traced since it had this size."""
        return islice(reversed(self._tracers), self.size - size)

    def parameters(self, types: Iterable[Type]) -> list[Value]:
        return [self.tracer(self.builder.parameter(type)) for type in types]

    def close(self, outputs: Iterable[Any]) -> Closure:
        """The finished graph, which captures only what it uses."""
        for check in self.on_close:
            check()
        graph = self.builder.graph([self.node_of(operand(output)) for output in outputs])
        used = graph.used
        captured = [node for node in self.captured if node in used]
        declared = [node for node in graph.parameters if node not in self.captured]
        graph.parameters = (*declared, *captured)
        return Closure(graph, [self.captured[node] for node in captured])

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        simpler = primitive.simplify(*args, **params)
        if simpler is not None:
            value = operand(simpler)
            return self.tracer(self.node_of(value)) if isinstance(value, np.ndarray) else value
        inputs = tuple(map(self.node_of, args))
        if primitive.accumulates and len(inputs) > 1:
            inputs = tuple(map(self._hoisted, inputs))
        type = result_type(primitive, [*map(_type_of_node, inputs)], params)
        node = self.builder.node(primitive, inputs, params, type, user_line())
        if primitive.has_many_results:
            return [self.tracer(item) for item in self.builder.items(node)]
        return self.tracer(node)

    def _hoisted(self, node: Node) -> Node:
        """A large view of a captured array, as a captured array of its own. Any other node stays.

        The reverse of `k[:, 0][i]` adds to one element of the column's cotangent. If each step of
        a loop took the column itself, each would also add all of that cotangent to `k`'s.
        """
        if node in self._hoisted_views:
            return self._hoisted_views[node]
        views, source = [], node
        while _is_large_static_view(source):
            views.append(source)
            source = source.inputs[0]
        if not (views and isinstance(value := self.captured.get(source), Tracer)):
            return node
        for view in reversed(views):
            indices = (value_of(index, ()) for index in view.inputs[1:])
            value = self.parent.run(value_of, view, [value, *indices])
        return self._hoisted_views.setdefault(node, self.node_of(value))

    def tracer(self, node: Node) -> Staged:
        tracer = self._tracers.get(node)
        if tracer is None:
            if len(self._tracers) >= MOST_OPERATIONS:
                cause = f"{self.name} has traced more than {MOST_OPERATIONS:,} operations"
                cure = UNROLLED
                raise RuntimeError(explain(cause, cure))
            tracer = self._tracers[node] = Staged(self, node)
        return tracer

    def node_of(self, value: Value) -> Node:
        if type(value) is Staged and value.interpreter is self:
            return value.node
        if issubclass(type(value), np.generic):
            if self.lifts_floats and value.dtype.kind in "fc":
                return self._capture(value)
            return self.builder.literal(value)
        node = self._seen.get(id(value))
        before = node and self.captured[node]  # It may be another that had the same address.
        if isinstance(value, Tracer):
            node = node if node and before is value else self._capture(value)
        elif not (node and type(before) is np.ndarray and _same_bits(value, before)):
            node = self._capture(_snapshot(value))
        self._seen[id(value)] = node
        return node

    def _capture(self, value: Value) -> Node:
        node = self.builder.parameter(type_of(value))
        self.captured[node] = value
        return node

    def compute(self, wanted: Node, demand: Demand) -> Value:
        """The value of a node that depends on no declared parameter."""
        computed = self._known.setdefault(demand, {})
        pending, order = [wanted], []
        sources: dict[Node, Value] = {}
        visited: set[Node] = set()
        while pending:  # Depth first, with a node listed after its inputs.
            node = pending[-1]
            if node in computed:
                sources[pending.pop()] = computed[node]
            elif node.primitive is PARAMETER:
                try:
                    sources[pending.pop()] = known(self._outer_value(node, wanted, demand), demand)
                except TracerError:
                    self._obstacles |= dict.fromkeys(visited.intersection(pending), node)
                    raise
            elif node in visited:
                order.append(pending.pop())
            else:
                visited.add(node)
                pending.extend(source for source in node.inputs if source not in visited)
                if node in self._obstacles:  # This fails at once, however long the way to it is.
                    pending.append(self._obstacles[node])
        graph = Graph(sources, list(dict.fromkeys(order)), [wanted])
        return EVALUATION.run(graph, *sources.values(), revise=computed.setdefault)[0]

    def _outer_value(self, parameter: Node, wanted: Node, demand: Demand) -> Value:
        if parameter in self.integers and may_make_static(demand):
            value = self.captured[parameter] = self.integers.pop(parameter)
            if not isinstance(value, Tracer):  # The uses that follow get a literal.
                self._tracers[parameter].node = self.builder.literal(value)
        if parameter in self.captured:
            return self.captured[parameter]
        made = f"was computed at {wanted.line} from" if wanted.line else "is"
        raise TracerError(
            explain(
                f"{demand.use} needs the value of a traced {wanted.type}",
                f"It {made} an input of {self.name}, so it has no value until the code runs.",
                demand.cure,
            )
        )


def _is_large_static_view(node: Node) -> bool:
    is_large = node.primitive.is_view and node.type.size > SMALL
    return is_large and all(index.primitive is LITERAL for index in node.inputs[1:])


def _snapshot(array: Value) -> Value:
    """A copy that later writes to the array do not reach. Nested graphs share one."""
    return array if lies_in_bytes(array) else np.ndarray(array.shape, array.dtype, array.tobytes())


def _same_bits(array: Value, snapshot: Value) -> bool:
    if array is snapshot:
        return True
    return type_of(array) == type_of(snapshot) and bool(array.tobytes() == snapshot.base)


def stage(function: Callable[..., Iterable[Any]], types: Iterable[Type], name: str) -> Closure:
    """Trace a function from operands to a list of results."""
    # Finding the caller's line once spares each node the walk up the stack.
    with Staging(name) as staging, attributed_to(user_line()):
        return staging.close(function(*staging.parameters(types)))


def stage_expansion(
    primitive: Primitive, types: Iterable[Type], expand: Callable[..., Any]
) -> Closure:
    """Trace `expand`, which computes a primitive from its operands."""

    def expansion(*args: Value) -> list[Value]:
        return list(expand(*args)) if primitive.has_many_results else [expand(*args)]

    return EVALUATION.run(stage, expansion, types, primitive.name)


def result_type(primitive: Primitive, types: Sequence[Type], params: Params) -> Any:
    """The type of a primitive's result, or a tuple of them."""
    type = primitive.result_type(*types, **params)
    if type is not None:
        return type
    expansion = stage_expansion(primitive, types, partial(primitive.expand, **params))
    outputs = expansion.graph.output_types
    return tuple(outputs) if primitive.has_many_results else outputs[0]

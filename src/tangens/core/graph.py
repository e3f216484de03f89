"""The graph: immutable, typed nodes, interned so that equal work is shared."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from tangens.core.caching import cached_property
from tangens.core.errors import Line, attributed_to
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Primitive
from tangens.core.types import BOOL, ResultType, Type, Value, type_of

PARAMETER = Primitive("parameter")
LITERAL = Primitive("literal")
ITEM = Primitive("item")
"""Picks one result of a node that has several."""
_NO_VALUE = Type((0,), BOOL)
_inputs, _has_effects = attrgetter("inputs"), attrgetter("has_effects")


def lies_in_bytes(x: Value) -> bool:
    """Whether a NumPy value is the whole of a `bytes` object, and so can never change."""
    is_whole = type(x.base) is bytes and len(x.base) == x.nbytes and x.flags.c_contiguous
    return is_whole and not x.flags.writeable


class Constant:
    """A NumPy value that compares by type and bits, so 0.0 is not -0.0 and NaN is NaN."""

    __slots__ = ("_key", "value")

    def __init__(self, value: Value) -> None:
        bits = value.base if lies_in_bytes(value) else value.tobytes()
        self.value, self._key = value, (value.dtype, value.shape, bits)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._key == other._key


class Node:
    """A primitive applied to other nodes. The user's line is no part of its identity."""

    __slots__ = ("bodies", "has_effects", "inputs", "line", "params", "primitive", "type", "types")

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Node, ...],
        params: Params,
        result: ResultType,
        line: Line | None = None,
    ) -> None:
        self.primitive, self.inputs, self.params, self.line = primitive, inputs, params, line
        self.types: tuple[Type, ...] = (result,) if isinstance(result, Type) else tuple(result)
        self.type = result if isinstance(result, Type) else _NO_VALUE
        """That of its one result. A node with many is used only through its `ITEM`s."""
        self.bodies = bodies = bodies_in(params) if primitive.has_many_results else ()
        is_effect = not self.types or "is_effect" in params
        self.has_effects: bool = any(x.has_effects for x in bodies) if bodies else is_effect
        """A raise is there for its effect, as is an operation without results, like a print."""

    @property
    def result_type(self) -> ResultType:
        return self.types if self.primitive.has_many_results else self.type


def bodies_in(params: Params) -> tuple[Graph, ...]:
    body = params.get("body")
    return (body,) if isinstance(body, Graph) else params.get("branches", ())


def holds_effects(params: Params) -> bool:
    return any(body.has_effects for body in bodies_in(params))


def with_bodies(params: Params, change: Callable[[Graph], Graph]) -> Params | None:
    """The parameters with each body changed, or None if they hold none."""
    bodies = tuple(map(change, bodies_in(params)))
    if "branches" in params:
        return {**params, "branches": bodies}
    if params.get("variants") and bodies[0] != params["body"]:  # See `speculation.py`.
        return {**params, "body": change(params["variants"](None)), "variants": None}
    return {**params, "body": bodies[0]} if bodies else None


def silenced(params: Params) -> Params:
    """The parameters of the same operation without its effects, for running it again."""
    return with_bodies(params, lambda body: body.silent) or params


def value_of(node: Node, operands: Sequence[Any]) -> Any:
    """Apply a node under the current interpreter."""
    if node.primitive is LITERAL:
        return node.params["constant"].value
    if node.primitive is ITEM:
        return operands[0][node.params["position"]]
    return current().apply(node.primitive, operands, node.params)


def _value_at_its_line(node: Node, operands: Sequence[Any]) -> Any:
    with attributed_to(node.line):
        return value_of(node, operands)


class Graph:
    """A closed function: parameters, nodes in order, and outputs.

    It keeps the nodes that its outputs and its effects need. Graphs are equal when they compute the
    same way. Calling one applies its primitives under the current interpreter.
    """

    def __init__(
        self, parameters: Iterable[Node], nodes: Sequence[Node], outputs: Iterable[Node]
    ) -> None:
        self.parameters, self.outputs = tuple(parameters), tuple(outputs)
        effects = list(filter(_has_effects, nodes))
        self.has_effects: bool = bool(effects)
        needed = {*self.outputs, *effects}
        for node in reversed(nodes):
            if node in needed:
                needed.update(node.inputs)
        self.nodes = tuple(filter(needed.__contains__, nodes))

    @property
    def input_types(self) -> list[Type]:
        return [node.type for node in self.parameters]

    @property
    def output_types(self) -> list[Type]:
        return [node.type for node in self.outputs]

    def __call__(
        self,
        *args: Value,
        apply: Callable[[Node, Sequence[Any]], Any] | None = None,
        revise: Callable[[Node, Value], Value] | None = None,
    ) -> list[Value]:
        """Run on operands.

        `apply` computes each node in place of the current interpreter, and `revise` may substitute
        another value for each node's.
        """
        values: dict[Node, Any] = dict(zip(self.parameters, args, strict=True))
        apply = apply or (_value_at_its_line if current().keeps_lines else value_of)
        value_at = values.__getitem__
        for node, spent in zip(self.nodes, self.spent):
            value = apply(node, [*map(value_at, node.inputs)])
            values[node] = revise(node, value) if revise else value
            for source in spent:
                del values[source]
        return [values[node] for node in self.outputs]

    @cached_property
    def silent(self) -> Graph:
        """The same function without its effects."""
        if not self.has_effects:
            return self
        copies = {node: node for node in self.parameters}
        for x in self.nodes:
            inputs = tuple(copies[source] for source in x.inputs)
            copies[x] = Node(x.primitive, inputs, silenced(x.params), x.result_type, x.line)
        nodes = [copies[x] for x in self.nodes if not copies[x].has_effects]
        return Graph(self.parameters, nodes, (copies[x] for x in self.outputs))

    @cached_property
    def spent(self) -> list[set[Node]]:
        """For each node, the inputs that nothing after it uses."""
        later, spent = set(self.outputs), []
        for node in reversed(self.nodes):
            spent.append(set(node.inputs) - later)
            later.update(node.inputs)
        return spent[::-1]

    @cached_property
    def used(self) -> set[Node]:
        """The nodes and parameters that are an input or an output."""
        return {*self.outputs, *chain.from_iterable(map(_inputs, self.nodes))}

    def downstream(self, sources: Iterable[Node]) -> set[Node]:
        """These nodes and all that depend on them."""
        reached = set(sources)
        for node in self.nodes:
            if not reached.isdisjoint(node.inputs):
                reached.add(node)
        return reached

    def walk(self) -> Iterator[Node]:
        """Every node, those of nested bodies included."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    @property
    def is_cacheable(self) -> bool:
        """Whether what is derived from it may serve an equal graph, whose lines may differ."""
        return self._is_all_builtin and not current().keeps_lines

    @cached_property
    def has_poles(self) -> bool:
        """Whether one of its partials may be infinite where its results are not."""
        return any(getattr(node.primitive, "has_poles", False) for node in self.walk())

    @cached_property
    def _is_all_builtin(self) -> bool:
        return all(node.primitive.is_builtin for node in self.walk())

    @cached_property
    def _key(self) -> Hashable:
        place = {node: i for i, node in enumerate((*self.parameters, *self.nodes))}.__getitem__
        steps = tuple(
            (node.primitive, *map(place, node.inputs), *node.params.items()) for node in self.nodes
        )
        return tuple(self.input_types), steps, tuple(map(place, self.outputs))

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self._key == other._key)

    def __repr__(self) -> str:
        from tangens.core.printing import show  # The printer needs this module's names.

        return show(self)


class GraphBuilder:
    """Makes the nodes of one graph, each distinct one once, but an effect as often as asked."""

    def __init__(self) -> None:
        self.parameters: list[Node] = []
        self._nodes: dict[Hashable, Node] = {}

    def parameter(self, type: Type) -> Node:
        self.parameters.append(Node(PARAMETER, (), {}, type))
        return self.parameters[-1]

    def literal(self, value: Value) -> Node:
        return self.node(LITERAL, (), {"constant": Constant(value)}, type_of(value))

    def node(
        self,
        primitive: Primitive,
        inputs: tuple[Node, ...],
        params: Params,
        result: ResultType,
        line: Line | None = None,
    ) -> Node:
        key = (primitive, inputs, *params.items())
        node = self._nodes.get(key)
        if node is None:
            node = Node(primitive, inputs, params, result, line)
            self._nodes[node if node.has_effects else key] = node
        return node

    def items(self, node: Node) -> list[Node]:
        """The results of a node that has several."""
        return [
            self.node(ITEM, (node,), {"position": position}, type, node.line)
            for position, type in enumerate(node.types)
        ]

    def graph(self, outputs: Iterable[Node]) -> Graph:
        return Graph(self.parameters, list(self._nodes.values()), outputs)

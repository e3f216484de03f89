"""Lowers one graph, node by node, and keeps track of which buffers it may overwrite."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from typing import TypeVar

from tangens.compiler.kernel.ir import Buffer, Loop, Scalar
from tangens.compiler.lowering.arrays import (
    Array,
    Formula,
    Place,
    Registers,
    Stored,
    Tape,
    allocate,
    single,
    uniform,
)
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.copies import stored_for_reading, stored_in_passing
from tangens.compiler.lowering.loops import stored_copy
from tangens.compiler.lowering.scalars import folded, operation
from tangens.compiler.schedule import placement
from tangens.compiler.schedule.fusion import nodes_to_store
from tangens.compiler.schedule.plans import Placement
from tangens.core.graph import ITEM, LITERAL, Graph, Node
from tangens.core.inlining import scalar_expansion
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.types import SMALL, Type, Value
from tangens.primitives.complex import reinterpret
from tangens.primitives.elementwise import Elementwise, absorbing_multiply
from tangens.primitives.far_angles import far_angle
from tangens.primitives.trigonometric import library_call

Rule = Callable[..., Array | list[Array]]
"""`rule(frame, node, *operands)` gives a list if the node has many results."""
AnyRule = TypeVar("AnyRule", bound=Rule)
RULES: dict[Primitive, Rule] = {}


def lowers(*primitives: Primitive) -> Callable[[AnyRule], AnyRule]:
    def declare(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return declare


class Frame:
    """The values of a graph that are still needed, while it is being lowered."""

    def __init__(self, builder: Builder, tables: dict[Buffer, Value]) -> None:
        self.builder, self.tables = builder, tables
        self.values: dict[Node, Array] = {}
        self._results: dict[Node, list[Array]] = {}
        """Of the nodes that have many."""
        self.borrowed: set[Buffer] = set()
        self._destinations: dict[tuple[Node, int], Stored] = {}
        self._vacant: dict[Node, Stored] = {}
        """The destinations that hold nothing yet, by the outputs that they are for."""

    def call(
        self,
        graph: Graph,
        args: Sequence[Array],
        donated: Collection[Buffer] = (),
        destinations: Sequence[Stored | None] = (),
    ) -> list[Array]:
        """Lower a body. It may overwrite the `donated` buffers, and those that it makes.

        It may also put an output where the caller is going to copy it, among the `destinations`.
        """
        frame = Frame(self.builder, self.tables)
        frame.borrowed = {buffer for arg in args for buffer in arg.reads}.difference(donated)
        frame._destinations = {
            (output.inputs[0], output.params["position"]): destination
            for output, destination in zip(graph.outputs, destinations)
            if destination and not placement.is_variable(destination) and output.primitive is ITEM
        }
        frame._vacant = {
            output: to
            for output, to in zip(graph.outputs, destinations)
            if to and to.buffer not in donated and not placement.is_variable(to)
        }
        frame.values = {
            x: frame._settled(_loaded_if_small(arg) if arg.cost else arg)
            for x, arg in zip(graph.parameters, args)
            if x in graph.used
        }
        caller = self.builder.node
        frame._lower_nodes(graph)
        self.builder.node = caller
        return [frame.values[output] for output in graph.outputs]

    def _lower_nodes(self, graph: Graph) -> None:
        builder, values, in_passing = self.builder, self.values, dict[Node, Array]()
        to_store = nodes_to_store(graph, builder.machine, placement.largest_unfused(builder.site))
        for node, spent, following in zip(graph.nodes, graph.spent, (*graph.nodes[1:], None)):
            builder.node = node
            if node.primitive is ITEM:
                operands = [self._results[node.inputs[0]][node.params["position"]]]
            else:
                operands = [
                    in_passing.pop(x) if x in in_passing else values[x] for x in node.inputs
                ]
            for source in spent:
                del (self._results if source.primitive.has_many_results else values)[source]
            if node.primitive.has_many_results:
                operands = list(map(_loaded_if_small, operands))
            elif node.type.size == 0 and not node.type.is_tape:
                values[node] = self._nothing(node.type)
                continue
            value = self._lower(node, operands)
            if isinstance(value, list):
                self._results[node] = value
                continue
            if node.type.is_tape or not value.shape:
                values[node] = self._settled(value)
                continue
            match builder.plan(placement.place, node, value, to_store, following):
                case Placement.REGISTERS:
                    values[node] = value.in_registers()
                case Placement.SHORT_LOOP:
                    values[node] = self._settled(stored_copy(value, may_unroll=False))
                case Placement.STORED:
                    values[node] = stored_for_reading(value, to := self._vacant.get(node))
                    self.borrowed.update(to.reads if to else ())  # No later write may reuse it.
                case Placement.STORED_IN_PASSING:
                    values[node], in_passing[node] = stored_in_passing(value)
                case Placement.FUSED | Placement.IN_MEMORY:
                    values[node] = value

    def _lower(self, node: Node, operands: list[Array]) -> Array | list[Array]:
        if isinstance(node.primitive, Elementwise):
            return self.elementwise(node.primitive, operands, node.type, node.params)
        return RULES[node.primitive](self, node, *operands)

    def _nothing(self, type: Type) -> Array:
        """An empty array. Code that reads it comes after a failed check, and never runs."""
        type = reinterpret.result_type(type) if type.dtype.kind == "c" else type
        return uniform(self.builder, type.shape, self.builder.constant(type.dtype.type(0)))

    def _settled(self, array: Array) -> Array:
        """The array, in registers if it fits them."""
        if array.size == 0 and not isinstance(array, Tape):
            return self._nothing(Type(array.shape, array.dtype))
        return array.in_registers() if array.fits_registers else array

    def elementwise(
        self, primitive: Elementwise, operands: Sequence[Array], type: Type, params: Params
    ) -> Array:
        def element(place: Place) -> Scalar:
            return self.apply(primitive, [x.at(place if x.shape else ()) for x in operands], params)

        if not type.shape:
            return single(self.builder, element(()))
        return Formula(self.builder, type.shape, type.dtype, element, operands, primitive.cost)

    def apply(self, primitive: Elementwise, args: Sequence[Scalar], params: Params) -> Scalar:
        """An elementwise primitive on single elements."""
        builder = self.builder
        if constant := folded(builder, primitive, args, params):
            return constant
        if primitive is library_call and not builder.machine.has_math_library:
            rare, x, usual = args
            return builder.branch(
                rare, lambda: [self.apply(far_angle, [x], params)], lambda: [usual]
            )[0]
        if primitive is absorbing_multiply and _is_scalar_step(builder, args):
            return operation(builder, primitive.name, args, args[0].dtype, params)
        if "expand" not in primitive.rules:
            dtype = params.get("dtype", primitive.dtype or args[-1].dtype)
            return operation(builder, primitive.name, args, dtype, params)
        graph = scalar_expansion(primitive, tuple(arg.dtype for arg in args), tuple(params.items()))
        if not all(x.primitive is LITERAL or _is_arithmetic(x) for x in graph.nodes):
            return self.call(graph, [single(builder, arg) for arg in args])[0].at(())
        found = dict(zip(graph.parameters, args))  # Most need no frame, which takes time.
        for node in graph.nodes:
            if isinstance(node.primitive, Elementwise):
                found[node] = self.apply(
                    node.primitive, [found[x] for x in node.inputs], node.params
                )
            else:
                found[node] = builder.constant(node.params["constant"].value)
        return found[graph.outputs[0]]

    def room_for(
        self, node: Node, position: int, rows: Sequence[Array], others: Sequence[Array]
    ) -> Stored:
        """Memory for a result that is made a row at a time, from the same rows of `rows`."""
        destination = self._destinations.get((node, position))
        if destination:
            results = [self.values.values(), *self._results.values()]
            alike = [x for x in rows if x.shape == destination.shape]
            unlike = [*others, *chain.from_iterable(results), *(x for x in rows if x not in alike)]
            endangered = [
                *(x.reads_elsewhere for x in alike),
                *(x.reads for x in unlike),
                self.borrowed,
            ]
            if not any(destination.buffer in buffers for buffers in endangered):
                return destination
        return allocate(self.builder, node.types[position])

    def take(self, array: Array, others: Sequence[Array]) -> tuple[Stored, list[Array]]:
        """Memory that holds `array` and may be overwritten: its own if possible, else a copy.

        Returns also the operation's other operands, made safe from that overwriting.
        """
        if (
            not isinstance(array, Stored)
            or array.buffer in self.borrowed
            or array.buffer in self.tables
        ):
            return stored_copy(array), list(others)
        buffer = array.buffer
        readers = {node: value for node, value in self.values.items() if buffer in value.reads}
        if any(buffer in x.reads and x.size >= array.size for x in (*readers.values(), *others)):
            return stored_copy(array), list(others)
        self.values.update({node: stored_copy(value) for node, value in readers.items()})
        return array, [stored_copy(x) if buffer in x.reads else x for x in others]

    def take_all(self, operands: Sequence[Array], positions: Sequence[int]) -> list[Array]:
        """The operands, with memory that may be overwritten at these positions."""
        operands = list(operands)
        for position in positions:
            taken, operands = self.take(operands.pop(position), operands)
            operands.insert(position, taken)
        return operands


def _is_arithmetic(node: Node) -> bool:
    return isinstance(node.primitive, Elementwise) and not node.type.shape


def _is_scalar_step(builder: Builder, args: Sequence[Scalar]) -> bool:
    """Whether these are single floats in a loop whose steps wait for one another.

    There the emitter tests a product for NaN by a branch, for which the next step need not wait.
    """
    loop = builder.block.owner
    is_chain = isinstance(loop, Loop) and bool(loop.carries) and not loop.body.in_lanes
    are_floats = all(x.op != "constant" and x.dtype.kind == "f" for x in args)
    return is_chain and are_floats and builder.machine.predicts_branches


def _loaded_if_small(array: Array) -> Array:
    if not array.size or not placement.is_variable(array) or isinstance(array, Tape):
        return array
    if array.fits_registers or not array.builder.site.has_free_lanes:
        return array.in_registers()
    return array if array.is_stored else stored_copy(array)


@lowers(ITEM, reinterpret)
def _unchanged(frame: Frame, node: Node, x: Array) -> Array:
    return x


@lowers(LITERAL)
def _literal(frame: Frame, node: Node) -> Array:
    value, builder = node.params["constant"].value, frame.builder
    if value.size <= SMALL:
        return Registers(builder, value.shape, value.dtype, map(builder.constant, value.flat))
    known = (buffer for buffer, table in frame.tables.items() if table is value)
    buffer = next(known, None) or Buffer(value.dtype, value.size, builder.root, builder.root)
    frame.tables[buffer] = value
    return Stored(builder, value.shape, buffer)

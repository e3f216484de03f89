"""The entry point of a program: one native call checks the guards and the arguments, makes the
results and runs the kernel. It returns NotImplemented where a guard or an argument does not fit.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tangens.compiler.native.layout import ARRAY_DATA, NUMBER, TUPLE_ITEMS, TYPE
from tangens.compiler.native.runtime import ARGUMENTS, OWNED, SLOTS, ZERO
from tangens.compiler.native.table import LOW_HALF, Slot, Table
from tangens.compiler.native.target import Target, current_target
from tangens.compiler.pipeline import Program, compile_graph
from tangens.core.graph import LITERAL, Graph, Node
from tangens.core.tracer import is_weak, operand
from tangens.core.types import DTYPES, Type, Value

Entry = Callable[..., Any]
Place = tuple[Slot, int]
"""Where a reference is kept: at an offset from the address in a slot."""
_CANONICAL = {np.dtype(dtype.name): np.dtype(dtype.name) for dtype in DTYPES}


def admissible(leaf: Any) -> Any:
    """A number or an array as entry points take it: of an exact type, packed and aligned."""
    value = operand(leaf)
    if is_weak(leaf):
        return value.item()
    dtype = _CANONICAL[value.dtype]
    if isinstance(leaf, np.generic):
        return dtype.type(value)
    return np.require(value, requirements=["C", "A"]).view(dtype)


class Writes(NamedTuple):
    """The inputs that receive a program's last outputs."""

    inputs: Sequence[int] = ()
    bystanders: Sequence[Any] = ()
    """The arrays that the guards watch. Neither they nor other inputs may overlap those written."""


def make_entry(
    program: Program,
    leaves: Sequence[Any],
    is_input: Sequence[bool],
    constants: Sequence[Value],
    finish: Callable[[Any], Any] | None,
    guards: Table,
    writes: Writes = Writes(),  # noqa: B008
) -> Entry:
    """An entry point for arguments like these admissible `leaves`.

    Those that are no input must be the same at each call. The program's other inputs are the
    `constants`. `finish` makes the result from a tuple of outputs; without it there is one.
    """
    table, outputs = Table(), program.graph.outputs
    table.slots(guards.slot_count)  # They stay free for the guards.
    inputs = [position for position, flag in enumerate(is_input) if flag]
    count = len(inputs) + len(constants) + len(outputs) + len(program.tables)
    first = table.slots(count)
    buffers = iter(range(first, first + count))

    for position, (leaf, flag) in enumerate(zip(leaves, is_input)):
        if flag:
            _accept(table, position, leaf, next(buffers))
        else:
            with table.scratch():
                table.expect_same(table.load(ARGUMENTS, 8 * position), leaf)
    table.extend(guards)  # After the arguments, which are quicker to refuse.
    if writes.inputs:
        _expect_writable(table, first, {at: leaves[at] for at in inputs}, writes)
    for constant in constants:
        table.data(np.require(constant, requirements=["C", "A"]), into=next(buffers))
    result_count = len(outputs) - len(writes.inputs)
    home, places = _places(table, result_count if finish else None, len(writes.inputs))
    results = [next(buffers) for _ in outputs]
    for node, place, buffer in zip(outputs, places, results):
        _prepare(table, place, node.type, buffer)
    for constant in program.tables:
        table.data(np.ascontiguousarray(constant), into=next(buffers))

    kernel, report = table.number(program.library["kernel"]), table.object(program.report)
    is_long = table.number(program.is_long)
    table.require(table.call("tangens_run", kernel, table.address(first), report, is_long))

    for at, buffer in zip(writes.inputs, results[result_count:]):
        table.call("memcpy", first + at, buffer, table.number(leaves[inputs[at]].nbytes))
    for node, place, buffer in zip(outputs[:result_count], places, results):
        if not node.type.shape:
            _box_scalar(table, place, node, buffer)
    if finish and finish is not tuple:
        result = table.call("PyObject_CallOneArg", table.object(finish), table.load(*home))
    else:
        result = table.load(*home)
        table.store(*home, ZERO)
    return table.function(len(leaves), result)


def _places(table: Table, results: int | None, written: int) -> tuple[Place, list[Place]]:
    """Where the tuple of results is kept, or the only one, and where each output is."""
    home, spare = (SLOTS, 8 * OWNED), []
    if written:
        table.require(table.call("PyTuple_New", table.number(1 + written), into=OWNED))
        home, *spare = ((OWNED, TUPLE_ITEMS + 8 * at) for at in range(1 + written))
    if results is None:
        return home, [home, *spare]
    table.store(*home, made := table.require(table.call("PyTuple_New", table.number(results))))
    return home, [*((made, TUPLE_ITEMS + 8 * at) for at in range(results)), *spare]


def _expect_writable(table: Table, first: Slot, inputs: dict[int, Any], writes: Writes) -> None:
    """Arrays whose spans of memory meet are left to Python, which looks at their elements."""
    sizes = [x.nbytes if isinstance(x, np.ndarray) else 0 for x in inputs.values()]
    spans = [np.lib.array_utils.byte_bounds(x) for x in writes.bystanders]
    starts, lengths = [low for low, _ in spans], [high - low for low, high in spans]
    own = table.address(first), table.numbers([len(sizes), *sizes])
    others = table.numbers(starts), table.numbers([len(lengths), *lengths])
    positions = list(inputs)
    for at in writes.inputs:
        with table.scratch():
            table.expect_writable(table.load(ARGUMENTS, 8 * positions[at]))
            span = first + at, table.number(sizes[at])
            table.expect_slot(table.call("tangens_overlaps", *span, *own), min(sizes[at], 1))
            table.expect_slot(table.call("tangens_overlaps", *span, *others), 0)


def _box_scalar(table: Table, place: Place, node: Node, buffer: Slot) -> None:
    with table.scratch():
        if node.primitive is LITERAL:
            table.hold(*place, table.object(node.params["constant"].value))
        else:
            scalar = table.call("PyArray_Scalar", buffer, table.object(node.type.dtype))
            table.store(*place, table.require(scalar))


def _accept(table: Table, position: int, leaf: Any, buffer: Slot) -> None:
    """Check one argument, and point `buffer` at its elements."""
    cell = table.slots() if type(leaf) in (int, bool) else None
    with table.scratch():
        given = table.load(ARGUMENTS, 8 * position)
        table.expect_object(given, TYPE, type(leaf))
        if isinstance(leaf, np.ndarray):
            table.expect_array(given, leaf.shape, leaf.dtype, packed=True)
            table.load(given, ARRAY_DATA, into=buffer)
        elif cell is None:
            table.offset(given, NUMBER, into=buffer)
        else:
            overflow = table.slots()
            table.call("PyLong_AsLongLongAndOverflow", given, table.address(overflow), into=cell)
            table.expect_slot(overflow, 0, LOW_HALF)
            table.address(cell, into=buffer)


def _prepare(table: Table, place: Place, type: Type, buffer: Slot) -> None:
    """Point `buffer` at a new array, or for a scalar at slots."""
    if not type.shape:
        table.address(table.slots(2), into=buffer)
        return
    with table.scratch():
        table.store(*place, array := table.new_array(type.shape, _CANONICAL[type.dtype]))
        table.load(array, ARRAY_DATA, into=buffer)


def run_compiled(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Run a graph on NumPy values. An equal graph reuses the code."""
    entry_of = _entry_of if graph.is_cacheable else _entry_of.__wrapped__
    results: list[Value] = entry_of(graph, current_target())(*map(admissible, map(operand, args)))
    return results


@lru_cache(maxsize=256)
def _entry_of(graph: Graph, _: Target) -> Entry:
    # Only the types of these examples are looked at, so they need no memory.
    examples = [
        np.broadcast_to(_CANONICAL[x.dtype].type(0), x.shape)[()] for x in graph.input_types
    ]
    return make_entry(compile_graph(graph), examples, [True] * len(examples), (), list, Table())

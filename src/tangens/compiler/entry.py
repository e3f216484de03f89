"""The entry point of a program: one native call checks the guards and the arguments, makes the
results and runs the kernel. It returns NotImplemented where a guard or an argument does not fit.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tangens.compiler.native.runtime import ARGUMENTS, NUMBER, OWNED, TUPLE_ITEMS, TYPE
from tangens.compiler.native.table import ARRAY_DATA, LOW_HALF, Slot, Table
from tangens.compiler.native.target import Target, current_target
from tangens.compiler.pipeline import Program, compile_graph
from tangens.core.graph import LITERAL, Graph
from tangens.core.tracer import is_weak, operand
from tangens.core.types import DTYPES, Type, Value

Entry = Callable[..., Any]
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


def make_entry(
    program: Program,
    leaves: Sequence[Any],
    is_input: Sequence[bool],
    constants: Sequence[Value],
    finish: Callable[[Any], Any] | None,
    guards: Table,
) -> Entry:
    """An entry point for arguments like these admissible `leaves`.

    Those that are no input must be the same at each call. The program's other inputs are
    the `constants`. `finish` makes the result from a tuple of outputs; without it there is one.
    """
    table, outputs = Table(), program.graph.output_types
    table.slots(guards.slot_count)  # They stay free for the guards.
    count = sum(is_input) + len(constants) + len(outputs) + len(program.tables)
    first = table.slots(count)
    buffers = iter(range(first, first + count))

    for position, (leaf, flag) in enumerate(zip(leaves, is_input)):
        if flag:
            _accept(table, position, leaf, next(buffers))
        else:
            with table.scratch():
                table.expect_same(table.load(ARGUMENTS, 8 * position), leaf)
    table.extend(guards)  # After the arguments, which are quicker to refuse.
    for constant in constants:
        table.data(np.require(constant, requirements=["C", "A"]), into=next(buffers))
    if finish:
        table.require(table.call("PyTuple_New", table.number(len(outputs)), into=OWNED))
    places = range(len(outputs)) if finish else [None]
    cells = [_prepare(table, place, type, next(buffers)) for place, type in zip(places, outputs)]
    for constant in program.tables:
        table.data(np.ascontiguousarray(constant), into=next(buffers))

    kernel, report = table.number(program.library["kernel"]), table.object(program.report)
    table.require(
        table.call(
            "tangens_run", kernel, table.address(first), report, table.number(program.is_long)
        )
    )

    for place, node, cell in zip(places, program.graph.outputs, cells):
        if node.primitive is LITERAL and cell is not None:
            table.call("Py_IncRef", scalar := table.object(node.params["constant"].value))
            _own(table, place, scalar)
        elif cell is not None:
            with table.scratch():
                scalar = table.call(
                    "PyArray_Scalar", table.address(cell), table.object(node.type.dtype)
                )
                _own(table, place, table.require(scalar))
    if finish and finish is not tuple:
        result = table.call("PyObject_CallOneArg", table.object(finish), OWNED)
    else:
        result = table.hand_over()
    return table.function(len(leaves), result)


def _own(table: Table, place: int | None, output: Slot) -> None:
    """Keep an output in its place in the tuple of them, or by itself."""
    if place is None:
        table.offset(output, 0, into=OWNED)
    else:
        table.store(OWNED, TUPLE_ITEMS + 8 * place, output)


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


def _prepare(table: Table, place: int | None, type: Type, buffer: Slot) -> Slot | None:
    """Point `buffer` at a new array, or for a scalar at a slot, which is returned."""
    if not type.shape:
        table.address(cell := table.slots(2), into=buffer)
        return cell
    with table.scratch():
        _own(table, place, array := table.new_array(type.shape, _CANONICAL[type.dtype]))
        table.load(array, ARRAY_DATA, into=buffer)
    return None


def run_compiled(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Run a graph on NumPy values. An equal graph reuses the code."""
    entry_of = _entry_of if graph.is_fixed else _entry_of.__wrapped__
    results: list[Value] = entry_of(graph, current_target())(*map(admissible, map(operand, args)))
    return results


@lru_cache(maxsize=256)
def _entry_of(graph: Graph, _: Target) -> Entry:
    # Only the types of these examples are looked at, so they need no memory.
    examples = [
        np.broadcast_to(_CANONICAL[x.dtype].type(0), x.shape)[()] for x in graph.input_types
    ]
    return make_entry(compile_graph(graph), examples, [True] * len(examples), (), list, Table())

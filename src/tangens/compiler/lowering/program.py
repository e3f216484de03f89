"""Lowers a whole graph to a kernel."""

from tangens.compiler.kernel.ir import Buffer, ForeignCall, Kernel, Scalar
from tangens.compiler.kernel.liveness import remove_dead
from tangens.compiler.lowering import (  # noqa: F401  They declare rules.
    bodies,
    butterflies,
    foreign,
    journals,
    operations,
    products,
    triangular,
)
from tangens.compiler.lowering.arrays import Array, Stored, allocate
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.copies import assign
from tangens.compiler.lowering.frame import Frame
from tangens.compiler.schedule.packets import packets
from tangens.compiler.schedule.plans import Schedule
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION
from tangens.core.machine import Machine
from tangens.primitives.logic import Fault


def lower(graph: Graph, machine: Machine, schedule: Schedule | None = None) -> Kernel:
    """The plans that it follows are recorded in the `schedule`, if one is given."""
    builder = Builder(machine, schedule)
    frame, inputs = Frame(builder, {}), [allocate(builder, type) for type in graph.input_types]
    arguments: list[Buffer] = [array.buffer for array in inputs]
    values, copies = frame.call(graph, inputs), list[tuple[Stored, Array]]()
    claimed = {*arguments, *frame.tables}
    held = {value.buffer for value in values if isinstance(value, Stored)}
    for value, type in zip(values, graph.output_types):
        # A result that is already in memory of its own is computed straight into the output.
        if not isinstance(value, Stored) or value.buffer in claimed or value.buffer.is_swapped:
            target = _overwritable(value, claimed | held) or allocate(builder, type)
            copies.append((target, value))
            value = target
        arguments.append(value.buffer)
        claimed.add(value.buffer)
    assign(builder, copies)
    remove_dead(builder.root, arguments[len(inputs) :])
    for loop, plan in packets(builder.root, machine).items():
        loop.width, loop.tail = plan.width, plan.tail
        if loop.count.high > plan.width:  # The many loops of one packet would crowd the print.
            builder.record(loop.node, plan)
    for slot, buffer in enumerate([*arguments, *frame.tables]):
        buffer.slot = slot
    details = (x.detail for x in builder.root.walk() if isinstance(x, Scalar))
    faults = dict.fromkeys(x for x in details if isinstance(x, Fault))
    functions = dict.fromkeys(x.function for x in builder.root.walk() if isinstance(x, ForeignCall))
    tables = list(frame.tables.values())
    return Kernel(builder.root, tables, list(faults), list(functions))


def schedule_of(graph: Graph, machine: Machine) -> Schedule:
    """The plans that lowering this graph follows."""
    EVALUATION.run(lower, graph, machine, schedule := Schedule(graph))
    return schedule


def _overwritable(value: Array, needed: set[Buffer]) -> Stored | None:
    """An intermediate that the value is computed from element by element, and can replace."""
    spare = (x for x in value.reads - value.reads_elsewhere if x not in needed and not x.is_swapped)
    fitting = (x for x in spare if (x.size, x.dtype) == (value.size, value.dtype))
    # A set's order differs between processes, and the disk cache needs the same text from each.
    buffer = min(fitting, key=lambda x: x.number, default=None)
    return Stored(value.builder, value.shape, buffer) if buffer else None

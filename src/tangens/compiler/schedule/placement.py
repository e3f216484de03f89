"""Where each array is kept: in registers, in memory and in which order, or nowhere."""

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Sequence

from tangens.compiler.schedule.cost import graph_work
from tangens.compiler.schedule.loops import lane_axis
from tangens.compiler.schedule.plans import (
    Accesses,
    AxisOrder,
    Operand,
    Placement,
    Site,
    Split,
    Steps,
)
from tangens.control.map import map_
from tangens.control.repetition import LoopSpec
from tangens.core.graph import ITEM, Node
from tangens.core.types import SMALL, Shape, Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.indexing import Window
from tangens.primitives.linear import Reduction, reshape


def place(
    site: Site, node: Node, value: Operand, to_store: Container[Node], following: Node | None
) -> Placement:
    """For a node's result. `to_store` comes from `fusion.nodes_to_store`."""
    machine = site.machine
    is_packet = site.has_free_lanes and not fits_registers(site, value)
    if isinstance(node.primitive, Elementwise) and 1 < value.size <= SMALL and not is_packet:
        # A loop is quicker to compile than many copies of costly code, and outside lanes to run.
        most = machine.most_unrolled_work_in_lanes if site.in_lanes else machine.most_unrolled_work
        if value.size * (value.cost if site.has_free_lanes else node.primitive.cost) > most:
            return Placement.SHORT_LOOP
    if fits_registers(site, value):
        return Placement.REGISTERS
    if node in to_store and value.is_dense and value.size > SMALL and _reduces(following, node):
        return Placement.STORED_IN_PASSING
    if node in to_store or value.depth > machine.deepest_fusion:
        return Placement.STORED
    return Placement.IN_MEMORY if value.is_stored else Placement.FUSED


def largest_unfused(site: Site) -> int:
    """No array of up to this size is fused or stored here."""
    return site.machine.few_elements if site.has_free_lanes else SMALL


def _reduces(consumer: Node | None, node: Node) -> bool:
    return bool(
        consumer and isinstance(consumer.primitive, Reduction) and consumer.inputs == (node,)
    )


def fits_registers(site: Site, array: Operand) -> bool:
    """Whether an array is best held as one scalar for each element."""
    if array.size <= site.machine.few_elements:
        return True
    return array.size <= SMALL and not (
        (site.is_outermost or site.has_free_lanes) and array.is_row_in_memory
    )


def is_variable(array: Operand | Type) -> bool:
    """Whether an array passes into and out of a loop or a branch in registers, not in memory."""
    return array.size <= SMALL


def stays_in_memory(site: Site, carry: Operand, following: Node) -> bool:
    """Whether a loop keeps a carry in memory. A small one stays there if packets compute it."""
    if not is_variable(carry):
        return True
    is_row = site.has_free_lanes and carry.size > site.machine.few_elements
    return is_row and is_made_by_packets(following)


def is_made_by_packets(node: Node) -> bool:
    """Whether no single elements are put together on the way to a small array."""
    pending, seen = [node], set()
    while pending:
        seen.add(node := pending.pop())
        if node.primitive is ITEM:
            if node.inputs[0].primitive is not map_:
                return False
        elif isinstance(node.primitive, Elementwise) or node.primitive is reshape:
            pending += [x for x in node.inputs if x.type.size > 1 and x not in seen]
        elif node.inputs and not (node.inputs[0].type.size == 1 or _has_large_source(node)):
            return False
    return True


def _has_large_source(node: Node) -> bool:
    is_pooling = node.primitive is matmul or isinstance(node.primitive, Reduction)
    return is_pooling and any(x.type.size > SMALL for x in node.inputs)


def layout(site: Site, array: Operand, accesses: Accesses) -> AxisOrder | None:
    """Puts last the axis along which an array is quickest to compute. None means C's order."""
    if array.is_dense:
        return None
    axes = range(len(array.shape))
    lanes = lane_axis(site, array.shape, array.cost + site.machine.access_work, accesses)
    if lanes is None or lanes == axes[-1]:
        return None
    return AxisOrder((*(axis for axis in axes if axis != lanes), lanes))


def shared_layout(site: Site, node: Node, array: Operand, rows: Steps) -> AxisOrder | None:
    """For an array that the rows of a map share, if its copy is less work than one of them."""
    layout = _by_coordinates(site, array.shape, rows) if array.is_stored else None
    return layout if layout and array.size <= graph_work(node.bodies[0], site.machine) else None


def total_layout(site: Site, node: Node, position: int, rows: Steps) -> AxisOrder | None:
    """For a total of a map, if each row adds to it by one inner map over the total's own rows."""
    body = node.bodies[0]
    total, result = body.parameters[1 + position], body.outputs[position]
    if total.type.ndim != 2 or result.primitive is not ITEM:
        return None
    (inner,), users = result.inputs, [x for x in body.nodes if total in x.inputs]
    if inner.primitive is not map_ or users != [inner] or inner.inputs.count(total) > 1:
        return None
    spec = LoopSpec(**inner.params)
    is_by_rows = total in spec.split(inner.inputs)[2] and result.params["position"] >= spec.carries
    is_alone = body.outputs.count(result) == 1 and all(result not in x.inputs for x in body.nodes)
    return _by_coordinates(site, total.type.shape, rows) if is_by_rows and is_alone else None


def _by_coordinates(site: Site, shape: Shape, rows: Steps) -> AxisOrder | None:
    """An array of structures becomes a structure of arrays: points become a list for each
    coordinate. That spares shuffles where each row of a map goes through them across the lanes.
    """
    long = [axis for axis, length in enumerate(shape) if length > 1]
    if not (site.has_free_lanes and isinstance(rows, Split)) or rows.lanes or len(long) != 2:
        return None
    points, coordinates = (shape[axis] for axis in long)
    if not coordinates <= site.machine.short_axis < min(points, rows.count):
        return None
    others = (axis for axis in range(len(shape)) if axis != long[0])
    return AxisOrder((*others, long[0])) if points * coordinates > SMALL else None


def place_rows(site: Site, sliced: Operand) -> Placement | None:
    """Whether the rows that a sequential loop reads are computed before it, across the lanes."""
    is_costly = sliced.cost >= site.machine.worth_precomputing
    return Placement.STORED if is_costly and not site.in_lanes else None


def place_write(site: Site, x: Operand, part: Operand, window: Window) -> Placement | None:
    """Whether a write goes to a new array, because its part is most of one that it reads.

    In place, a stencil's values would be stored once, and then copied to where they belong.
    """
    is_block = all(isinstance(span, range) and span.step == 1 for span in window)
    is_most = x.size >= site.machine.worth_writing_aside and 3 * part.size >= 2 * x.size
    reads_itself = x.is_stored and not x.reads.isdisjoint(part.reads_elsewhere)
    return Placement.STORED if is_block and is_most and reads_itself else None


def is_worth_swapping(site: Site, carry: Operand) -> bool:
    """Whether a carry exchanges buffers with its next value, instead of being copied."""
    return carry.size >= site.machine.worth_swapping


def copied_together(pieces: Sequence[Operand], axis: int) -> list[list[int]]:
    """The pieces of a concatenation, in groups that each share a loop.

    Narrow pieces of one shape go together, or each would touch every cache line of the result.
    """
    groups = defaultdict[Hashable, list[int]](list)
    for at, piece in enumerate(pieces):
        is_narrow = math.prod(piece.shape[axis:]) <= SMALL < piece.size
        groups[(piece.shape, at // SMALL) if is_narrow else at].append(at)
    return list(groups.values())


def assigned_together(site: Site, pairs: Sequence[tuple[Operand, Operand]]) -> list[list[int]]:
    """Targets and their sources, in groups that each share a loop.

    Those of one shape go together, so that each step reads all its values before it writes any.
    Small ones that overwrite no source go in batches, since LLVM is slow with a long block.
    """
    read = frozenset().union(*(source.reads for _, source in pairs))
    are_apart = all(read.isdisjoint(target.reads) for target, _ in pairs)
    groups = defaultdict[Hashable, list[int]](list)
    for at, (target, _) in enumerate(pairs):
        is_batched = are_apart and target.size <= SMALL
        groups[target.shape, is_batched and at // site.machine.most_assigned_together].append(at)
    return list(groups.values())

"""How a GPU's threads share a map, a reduction and a scatter.

Each choice depends on shapes alone, so a result has the same bits on any card and at every run.
"""

import math
import operator
from collections.abc import Sequence

from tangens.compiler.kernel.ir import Mode
from tangens.compiler.schedule.cost import graph_span, graph_work
from tangens.compiler.schedule.loops import cascaded
from tangens.compiler.schedule.plans import (
    Accesses,
    AtOnce,
    Operand,
    PartialTotals,
    Rows,
    Site,
    Split,
)
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Node
from tangens.core.machine import GRID
from tangens.core.types import SMALL, Type

_SECTOR = 32
"""In bytes. Memory moves in pieces of this size."""


def map_rows(site: Site, node: Node, work: float) -> Split:
    """Each row gets a thread, a block of threads, or all of them in turn: whichever is quickest.

    A thread suits many rows of a few numbers, such as Monte Carlo paths. A block suits rows of
    long arrays, such as a hundred heat equations. A few very long rows take turns.
    """
    machine, spec, count = site.machine, LoopSpec(**node.params), node.params["length"]
    totals = node.types[: spec.carries]
    upkeep = sum(total.size for total in totals)
    affordable = min(GRID.most_totals, int(count * work) // GRID.shortest_share) // max(upkeep, 1)
    parts = max(min(count, affordable), 1) if totals else count
    threads = min(site.free_threads, GRID.threads_at_full_speed)
    wait = GRID.barrier_work if site.in_threads else GRID.launch_work

    def shared_by(threads: int, wait: int) -> float:
        fused = work - graph_work(spec.body, machine)
        return GRID.barrier_work + fused + graph_span(spec.body, machine, threads, wait)

    # Neighbouring threads that each walk a long row do not coalesce their accesses.
    rows = [*spec.split(spec.body.input_types)[2], *spec.body.output_types[spec.carries :]]
    alone = work + machine.shuffle_work * sum(x.size for x in rows if x.size > SMALL)
    in_turn = Split(count, Mode.SERIAL, 1, count)
    on_grid = Split(count, Mode.GRID, parts, -(-count // parts))
    spans = {
        in_turn: count * shared_by(threads, wait),
        on_grid: wait + alone * max(count / min(parts, threads), 1),
    }
    if not site.in_threads:
        blocks = min(parts, GRID.blocks_at_full_speed)
        length = -(-count // blocks) if totals else 1
        on_blocks = Split(count, Mode.BLOCKS, -(-count // length), length)
        spans[on_blocks] = wait + shared_by(GRID.row_block, GRID.barrier_work) * count / blocks
    return cascaded(site, min(spans, key=spans.__getitem__), work, totals)


def group_size(site: Site, sources: Sequence[Operand]) -> int:
    """How many neighbouring elements of these arrays each thread computes and stores."""
    if (sharing := max(x.group for x in sources)) > 1:
        return sharing
    shape, group = sources[0].shape, GRID.widest_access // max(x.dtype.itemsize for x in sources)
    is_plenty = 1 < site.free_threads <= sources[0].size // group and shape[-1] % group == 0
    return group if is_plenty and sum(x.cost for x in sources) <= GRID.most_grouped_work else 1


def partial_totals(
    site: Site, x: Operand, axes: Sequence[int], accesses: Accesses, is_sum: bool
) -> PartialTotals | None:
    """Threads share each row of a reduction that has too few rows to keep them all busy.

    Neighbouring threads should touch neighbouring elements. So they take neighbouring terms of one
    row if those lie closer together than the rows do, and then the axis for the parts goes last.
    """
    count = math.prod(x.shape[axis] for axis in axes)
    most_parts = count // GRID.shortest_share
    if site.free_threads == 1 or most_parts < GRID.fewest_partial_totals:
        return None
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    together = _short_axes(x, kept, x.size // GRID.shortest_share // (site.free_threads // 8))
    apart = [axis for axis in kept if axis not in together and x.shape[axis] > 1]
    last = max(axis for axis in axes if x.shape[axis] > 1)
    is_last = not apart or operator.le(*_bytes_moved(x, accesses, [last, apart[-1]]))

    rows = math.prod(x.shape[axis] for axis in apart)
    parts = min(max(site.free_threads // rows, GRID.warp if is_last else 1), most_parts)
    parts = min(parts, GRID.most_totals * count // x.size)
    parts -= parts % GRID.warp * (is_last and parts > GRID.warp)
    if parts < GRID.fewest_partial_totals:
        return None
    if not site.suits_grid(parts, x.size / parts * (1 + x.cost)):
        return None
    terms = Split(count, Mode.GRID, parts, -(-count // parts))
    terms = cascaded(site, terms, x.cost + site.machine.access_work, [Type((), x.dtype)] * is_sum)
    return PartialTotals(terms, len(kept) * is_last, tuple(map(kept.index, together)))


def _short_axes(x: Operand, kept: Sequence[int], most: int) -> list[int]:
    """Axes with at most this many totals, which share loads and work if one thread has them all."""
    found = list[int]()
    for axis in sorted(kept, key=x.shape.__getitem__):
        if math.prod(x.shape[other] for other in (*found, axis)) <= min(most, SMALL):
            found.append(axis)
    return found


def _bytes_moved(x: Operand, accesses: Accesses, axes: Sequence[int]) -> list[int]:
    """For each of a warp's threads, if those lie along one or another of these axes."""
    along, size = accesses.strides, x.dtype.itemsize
    return [sum(_SECTOR if n is None else min(n * size, _SECTOR) for n in along[at]) for at in axes]


def scatter_rows(node: Node, count: int) -> AtOnce | Rows:
    """For a write at `count` indices, which may repeat."""
    if count < GRID.fewest_scattered_at_once:
        return Rows.IN_ORDER
    size, terms = node.type.size, node.inputs[1].type.size
    is_sparse = node.params["mode"] == "set" or size > 4 * terms
    copies = min(GRID.uncrowded_totals, terms // GRID.shortest_share) // size
    return AtOnce(is_sparse, max(copies, 1))

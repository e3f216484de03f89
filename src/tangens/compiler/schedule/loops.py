"""Loops whose steps are independent: their order, their chunks, and which one gets the lanes.

Take `y = exp(x.T)` for an `x` of 1000 by 500. `lane_axis` prices a packet along each axis from the
strides of the loads and stores. Axis 1 gathers its loads and axis 0 scatters its stores, so they
tie, and the later one wins. `nest` puts that axis innermost. Going inwards, `split` then gives
threads to the first loop that has enough work, here axis 0, in chunks of some 200,000 additions.

Every choice depends on shapes alone, so a reduction's order is the same on any machine of a kind.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from tangens.compiler.kernel.ir import ACCUMULATORS, WIDEST_PACKET, Mode
from tangens.compiler.schedule.cost import access_work
from tangens.compiler.schedule.plans import (
    Accesses,
    Bands,
    FlatGrid,
    Nest,
    Operand,
    Peeled,
    ReductionNests,
    Site,
    Split,
    Steps,
    Unrolled,
)
from tangens.core.types import FLOAT32, SMALL, Shape, Type


def split(
    site: Site,
    count: int,
    work: float,
    lanes: bool,
    totals: Sequence[Type] = (),
    are_sums: bool = True,
) -> Split:
    """For one loop, each of whose steps is this much `work` and updates the `totals`.

    `lanes` says whether the steps suit running side by side.
    """
    machine, upkeep = site.machine, sum(total.size for total in totals)
    lanes = lanes and machine.has_lanes and not site.in_lanes
    length = _chunk_length(site, count, work, lanes, upkeep * (ACCUMULATORS if lanes else 1))
    plan = Split(count, Mode.SERIAL, 1, count, lanes)
    if length < count:
        plan = Split(count, Mode.THREADS, -(-count // length), length, lanes)
    return cascaded(site, plan, work, totals) if are_sums else plan


def passing_over(site: Site, size: int) -> Site:
    """The site of a pass over an array of this size.

    A long loop keeps the threads awake, so they cost little. They then share all of its passes,
    however light, and each finds its part of the arrays in its own cache.
    """
    machine = site.machine
    is_awake = site.runs >= machine.steps_keeping_awake
    return site._replace(shares=is_awake and size >= machine.smallest_shared)


def cascaded(site: Site, plan: Split, work: float, sums: Sequence[Type]) -> Split:
    """Cascade summation: the terms are added in blocks, and the blocks' totals in blocks again.

    The error of one running total grows with its terms, which float32 cannot afford. Here it grows
    with their logarithm, as in NumPy's pairwise sum. Where a step touches only a few of the totals,
    the innermost block is longer, so that moving the totals up does not outweigh the steps.
    """
    if all(total.dtype != FLOAT32 for total in sums):
        return plan
    machine, copies = site.machine, plan.copies
    upkeep = sum(total.size for total in sums)
    terms = max(
        machine.longest_single_sum, int(machine.work_for_each_total * upkeep / max(work, 1))
    )
    block, blocks = terms * copies, list[int]()
    while block < plan.length:
        blocks.insert(0, block)
        block *= machine.longest_single_sum
    return replace(plan, blocks=tuple(blocks))


def _chunk_length(site: Site, count: int, work: float, lanes: bool, upkeep: int) -> int:
    """Each chunk clears and combines `upkeep` totals, which must not outweigh its work."""
    machine, total = site.machine, count * work
    if site.in_lanes or site.in_threads or not (site.shares or total >= machine.worth_threads):
        return count
    chunks = min(
        math.ceil(total / machine.chunk_work / machine.chunks_together) * machine.chunks_together,
        machine.most_chunks // (1 if upkeep < machine.large_totals else 4),
        total / max(machine.work_for_each_total * upkeep, 1),
    )
    whole_packets = (n for n in (WIDEST_PACKET, ACCUMULATORS) if count > 2 * n)
    unit = next(whole_packets, machine.typical_lanes) if lanes else 1
    return math.ceil(count / chunks / unit) * unit


def lane_axis(
    site: Site, shape: Shape, work: float, accesses: Accesses, reduced: Sequence[int] = ()
) -> int | None:
    """The axis along which the steps of a nest run fastest side by side."""
    machine, axes = site.machine, [axis for axis, length in enumerate(shape) if length > 1]
    if site.in_lanes or not machine.has_lanes or not axes:
        return None
    if len(axes) == 1:
        return axes[0]
    along = accesses.strides

    def work_for_each_step(axis: int) -> float:
        padded = math.ceil(shape[axis] / machine.typical_lanes) * machine.typical_lanes
        horizontal = machine.horizontal_work if axis in reduced else 0
        return (padded * (work + access_work(along[axis], machine)) + horizontal) / shape[axis]

    return min(reversed(axes), key=work_for_each_step)


def nest(
    site: Site,
    shape: Shape,
    work: float,
    lanes: int | None,
    unrolled: int = 1,
    accesses: Accesses | None = None,
) -> Nest | FlatGrid:
    """For visiting every index of a shape, with at most `unrolled` visits written out."""
    if site.suits_grid(math.prod(shape), work):
        return FlatGrid(shape)
    return _nest_over(site, shape, range(len(shape)), work, lanes, unrolled, accesses)


def _nest_over(
    site: Site,
    shape: Shape,
    axes: Sequence[int],
    work: float,
    lanes: int | None,
    unrolled: int,
    accesses: Accesses | None,
    totals: Sequence[Type] = (),
    are_sums: bool = True,
) -> Nest:
    """The long axes go outermost, then the one for the lanes, then the short ones."""
    short = site.machine.short_axis
    order = sorted(axes, key=lambda axis: 1 if axis == lanes else 2 * (shape[axis] <= short))
    loops: list[tuple[int, Steps]] = []
    for at, axis in enumerate(order):
        count, inner = shape[axis], math.prod(shape[other] for other in order[at + 1 :])
        if count == 1 or (lanes not in order[at:] and count * inner <= unrolled):
            loops.append((axis, Unrolled(count)))
            continue
        here = _inside(site, Nest(tuple(loops)))
        loop = split(here, count, work * inner, axis == lanes, totals, are_sums)
        own = accesses.breakpoints(axis) if accesses and loop.lanes else set()
        loops.append((axis, peeled(site, loop, work * inner, own)))
    return Nest(tuple(loops))


def peeled(site: Site, plan: Split, work: float, breakpoints: set[int]) -> Split | Peeled:
    """Keeps the plan for the longest run of steps between breakpoints, if few others are left."""
    middle = max(
        (range(*ends) for ends in pairwise(sorted({0, *breakpoints, plan.count}))), key=len
    )
    count, ends = len(middle), plan.count - len(middle)
    if not 0 < ends <= min(site.machine.most_peeled_steps, plan.count // 4):
        return plan
    length = min(plan.length, count)
    shortened = replace(plan, count=count, length=length, parts=-(-count // length))
    is_cheap = ends * work <= site.machine.most_unrolled_work
    sides = middle.start, plan.count - middle.stop
    before, after = (Unrolled(n) if is_cheap or n <= 1 else Split(n) for n in sides)
    return Peeled(before, shortened, after)


def _inside(site: Site, plan: Nest | FlatGrid) -> Site:
    """The site of the steps of a plan that is carried out here."""
    if isinstance(plan, FlatGrid):
        return Site(site.machine, in_lanes=True, in_threads=True, is_outermost=False)
    middles = (loop.middle if isinstance(loop, Peeled) else loop for _, loop in plan.loops)
    loops = [loop for loop in middles if isinstance(loop, Split)]
    in_lanes = site.in_lanes or any(x.lanes for x in loops)
    in_threads = site.in_threads or any(x.mode is not Mode.SERIAL for x in loops)
    return site._replace(in_lanes=in_lanes, in_threads=in_threads, is_outermost=False)


def elementwise(
    site: Site,
    shape: Shape,
    cost: int,
    accesses: Accesses,
    may_unroll: bool = True,
    group: int = 1,
) -> Nest | FlatGrid:
    """For computing and storing each element of a shape. A `group` of neighbours share work."""
    size = math.prod(shape)
    if group > 1 and site.suits_grid(size // group, cost):
        return FlatGrid(shape, group)
    if size <= (SMALL if may_unroll else 1):
        return Nest(tuple(enumerate(map(Unrolled, shape))))
    work = cost + 2 * site.machine.access_work
    lanes = lane_axis(site, shape, work, accesses)
    unrolled = site.machine.most_unrolled_steps
    return nest(passing_over(site, size), shape, work, lanes, unrolled, accesses)


def reduction(
    site: Site,
    x: Operand,
    axes: Sequence[int],
    accesses: Accesses,
    is_sum: bool,
) -> ReductionNests | Bands:
    machine, count = site.machine, math.prod(x.shape[axis] for axis in axes)
    kept = [axis for axis in range(len(x.shape)) if axis not in axes]
    site, work = passing_over(site, x.size), x.cost + machine.access_work
    # Writing out the terms of every element of a result in registers can take long to compile.
    is_bulky = SMALL < x.size <= SMALL**2 and x.size * work > machine.most_unrolled_reduction
    is_short = count <= SMALL and not is_bulky
    lanes = None if is_short else lane_axis(site, x.shape, work, accesses, axes)
    if is_short and (across := _across_short_columns(site, x, kept, accesses)) is not None:
        is_short, lanes = False, across
    if lanes is not None and lanes in kept and _leaves_cache(site, x.shape, axes, lanes, accesses):
        height, totals = machine.band_rows, Type(tuple(x.shape[axis] for axis in kept), x.dtype)
        bands = split(
            site, -(-count // height), work * height * totals.size, False, [totals], is_sum
        )
        return Bands(height, bands)
    is_cheap = count * work <= machine.most_unrolled_work
    unrolled = SMALL if is_short or is_cheap or count > SMALL else machine.short_axis
    results = None
    if kept and not is_short:
        shape = tuple(x.shape[axis] for axis in kept)
        results = nest(site, shape, count * work, kept.index(lanes) if lanes in kept else None)
        site = _inside(site, results)
    terms = _nest_over(
        site, x.shape, axes, work, lanes, unrolled, accesses, [Type((), x.dtype)], is_sum
    )
    return ReductionNests(results, terms, count * work)


def chains(site: Site, count: int) -> list[range]:
    """The unrolled terms of a reduction, in runs that need not wait for one another."""
    middle = count // 2 if count > site.machine.longest_chain else 0
    return list(filter(None, [range(middle), range(middle, count)]))


def _across_short_columns(
    site: Site, x: Operand, kept: Sequence[int], accesses: Accesses
) -> int | None:
    """The axis along which a reduction's few results are one packet, of terms that lie in rows."""
    size = math.prod(x.shape[axis] for axis in kept)
    if not (site.has_free_lanes and x.reads and site.machine.few_elements < size <= SMALL):
        return None
    return next(
        (at for at in kept if x.shape[at] == size and set(accesses.strides[at]) <= {0, 1}), None
    )


def _leaves_cache(
    site: Site, shape: Shape, axes: Sequence[int], lanes: int, accesses: Accesses
) -> bool:
    """Whether a packet that went down its columns alone would cross more memory than stays cached.

    The processor fetches ahead along a row, but not down a column. The bands' own totals are too
    few rows to be taken in bands again.
    """
    machine, (axis, *others) = site.machine, axes
    if others or shape[axis] <= machine.most_chunks or math.prod(shape) <= machine.largest_in_cache:
        return False
    along = accesses.strides
    pairs = zip(along[lanes], along[axis])
    reach = max((down or 0 for across, down in pairs if across == 1), default=0) * shape[axis]
    return reach > machine.largest_in_cache

"""Writes the loops whose steps are independent, as the scheduler has planned them.

Take the sum of a million numbers, planned as 20 chunks on threads, across lanes. `spread` writes a
loop over the chunks. Each chunk clears 16 running totals, and adds step `i` to total `i % 16`. That
is one vector addition for a packet of 16, or four for packets of 4, with the same bits either way.
The chunk then adds the upper half of its totals to the lower until one is left, and stores that in
its own place in an array of 20 partial sums. After the threads have joined, `reduce` adds those up.
So the order of the additions depends neither on the threads nor on the width of the packets.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import NamedTuple

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Mode, Scalar, Store
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate, uniform
from tangens.compiler.lowering.builder import Builder, Visit
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule import grids, loops
from tangens.compiler.schedule.plans import (
    Bands,
    FlatGrid,
    Nest,
    PartialTotals,
    Peeled,
    Split,
    Steps,
    Unrolled,
)
from tangens.core.types import BOOL, SMALL, Shape, Type

Step = Callable[[Index, list[Stored]], object]
"""`step(index, totals)` updates the totals in place."""


class Fold(NamedTuple):
    """A running total of a loop."""

    shape: Shape
    identity: Scalar
    combine: Callable[[Scalar, Scalar], Scalar]
    is_sum: bool


# One loop


def spread(
    builder: Builder,
    plan: Steps,
    step: Step,
    folds: Sequence[Fold] = (),
    count: Index | None = None,
) -> list[Array]:
    """Run a step for each index, and return the totals. An unrolled loop has none.

    A `count` may cut the plan's own short, except on a grid or where threads keep totals.
    """
    count = plan.count if count is None else count
    if isinstance(plan, Unrolled):
        for index in range(plan.count):
            step(index, [])
        return []
    if isinstance(plan, Peeled):
        return _peeled(builder, plan, step, folds)
    if plan.mode is Mode.SERIAL:
        return _one_part(builder, plan, 0, count, step, folds)
    if plan.mode is Mode.GRID:
        return _on_grid(builder, plan, step, folds)
    partials = [allocate(builder, Type((plan.parts, *f.shape), f.identity.dtype)) for f in folds]
    with builder.loop(_pieces(builder, count, plan.length), plan.mode) as loop:
        start, steps = builder.piece(loop.index, plan.length, count)
        for partial, total in zip(partials, _one_part(builder, plan, start, steps, step, folds)):
            store(builder, [(partial.row(loop.index), total)])
    return [reduce(partial, (0,), fold) for partial, fold in zip(partials, folds)]


def _peeled(builder: Builder, plan: Peeled, step: Step, folds: Sequence[Fold]) -> list[Array]:
    totals = [stored_copy(uniform(builder, fold.shape, fold.identity)) for fold in folds]

    def in_middle(index: Index, own: list[Stored]) -> None:
        step(builder.affine([(index, 1)], plan.before.count), own)

    def at_end(start: int, index: Index, _: object) -> None:
        for total in totals:
            builder.will_change(total.buffer)
        step(builder.affine([(index, 1)], start), totals)

    spread(builder, plan.before, functools.partial(at_end, 0))
    for total, part, fold in zip(totals, spread(builder, plan.middle, in_middle, folds), folds):
        store(builder, [(total, _combined(total, part, fold))])
    spread(builder, plan.after, functools.partial(at_end, plan.count - plan.after.count))
    return list(totals)


def _on_grid(builder: Builder, plan: Split, step: Step, folds: Sequence[Fold]) -> list[Array]:
    """Neighbouring threads take neighbouring steps, and their totals lie side by side."""
    threads = plan.parts
    partials = [allocate(builder, Type((*f.shape, threads), f.identity.dtype)) for f in folds]
    with builder.loop(threads, Mode.GRID) as loop:
        if not folds:
            step(loop.index, [])
            return []
        steps = _share(builder, loop.index, threads, plan.count)
        totals = _one_part(builder, plan, loop.index, steps, step, folds, threads)
        for x, total in zip(partials, totals):
            store(builder, [(Stored(builder, total.shape, x.buffer, loop.index, threads), total)])
    return [reduce(x, [len(fold.shape)], fold) for x, fold in zip(partials, folds)]


def _share(builder: Builder, thread: Index, threads: int, count: int) -> Index:
    """How many of the steps `thread`, `thread + threads` and so on lie below `count`."""
    if count % threads == 0:
        return count // threads
    return _pieces(builder, builder.affine([(thread, -1)], count), threads)


def _one_part(
    builder: Builder,
    plan: Split,
    start: Index,
    steps: Index,
    step: Step,
    folds: Sequence[Fold],
    stride: int = 1,
) -> list[Array]:
    """The totals of the steps `start`, `start + stride` and so on."""
    copies = plan.copies

    def cleared(fold: Fold) -> Stored:
        count = math.prod(fold.shape)
        buffer = builder.buffer(fold.identity.dtype, count * copies, holds_lanes=plan.lanes)
        # A few rows are each one packet at a constant address, and so can stay in registers.
        rows = count if plan.lanes and 0 < count <= builder.machine.short_axis else 1
        for row in map(Stored(builder, (rows, buffer.size // rows), buffer).row, range(rows)):
            store(builder, [(row, uniform(builder, row.shape, fold.identity))], not plan.lanes)
        return Stored(builder, (*fold.shape, copies), buffer)

    def totals_of(start: Index, steps: Index, blocks: Sequence[int]) -> list[Stored]:
        totals = list(map(cleared, folds))
        count = _pieces(builder, steps, blocks[0]) if blocks else steps
        with builder.loop(count, Mode.LANES if plan.lanes and not blocks else Mode.SERIAL) as loop:
            for total in totals:
                builder.will_change(total.buffer)
            if blocks:
                first, length = builder.piece(loop.index, blocks[0], steps)
                inner = totals_of(builder.affine([(start, 1), (first, stride)]), length, blocks[1:])
                for total, term, fold in zip(totals, inner, folds):
                    store(builder, [(total, _combined(total, term, fold))], not plan.lanes)
            else:
                lane = builder.divmod(loop.index, copies)[1]
                own = [Stored(builder, x.shape[:-1], x.buffer, lane, copies) for x in totals]
                index = builder.affine([(start, 1), (loop.index, stride)])
                step(builder.assume_below(index, plan.count), own)
        return totals

    return list(map(_across_copies, totals_of(start, steps, plan.blocks), folds))


def _pieces(builder: Builder, count: Index, length: int) -> Index:
    """How many pieces of this length cover `count` steps."""
    return builder.divmod(builder.affine([(count, 1)], length - 1), length)[0]


def _combined(a: Array, b: Array, fold: Fold) -> Array:
    return Formula(a.builder, a.shape, a.dtype, lambda p: fold.combine(a.at(p), b.at(p)), [a, b], 1)


def _across_copies(totals: Stored, fold: Fold) -> Array:
    """Combines the upper half of each row of totals into the lower, until one is left."""
    builder, copies = totals.builder, totals.shape[-1]

    def halve(row: Stored, half: int, lane: Index) -> None:
        upper = row.at([builder.affine([(lane, 1)], half)])
        row.set([lane], fold.combine(row.at([lane]), upper))

    def collapse(place: Place) -> None:
        row = totals.reshaped((totals.size // copies, copies)).row(place[0])
        for half in (copies >> shift for shift in range(1, copies.bit_length() - 1)):
            with builder.loop(half, Mode.LANES) as loop:
                builder.will_change(totals.buffer)
                halve(row, half, loop.index)
        halve(row, 1, 0)

    if copies > 1:
        rows = (totals.size // copies,)
        run_nest(builder, loops.nest(builder.site, rows, copies, None, SMALL), collapse)
    return totals.viewed(fold.shape, lambda place: (*place, 0))


# Nests


def run_nest(builder: Builder, plan: Nest | FlatGrid, visit: Visit) -> None:
    """Visit every place in the shape that a plan was made for."""

    def descend(place: dict[int, Index], rest: Sequence[tuple[int, Steps]]) -> None:
        if not rest:
            visit([place[axis] for axis in range(len(place))])
            return
        (axis, loop), *inner = rest
        spread(builder, loop, lambda index, _: descend(place | {axis: index}, inner))

    if isinstance(plan, Nest):
        descend({}, plan.loops)
        return
    whole, group = Array(builder, plan.shape, BOOL), plan.group
    with builder.loop(whole.size // group, Mode.GRID) as loop:
        for member in range(group):
            visit(whole.place(builder.affine([(loop.index, group)], member)))
        if group > 1:  # The results' stores go last, where they can be joined into one.
            own = loop.body
            own.statements.sort(key=lambda x: isinstance(x, Store) and x.buffer.block is not own)
    for position in range(whole.size - whole.size % group, whole.size):
        visit(whole.place(position))


def for_each(step: Trial, cost: int, may_unroll: bool = True, group: int = 1) -> None:
    """Visit every place in a shape, in the order that suits what the step reads and writes."""
    plan = step.builder.plan(loops.elementwise, step.shape, cost, step, may_unroll, group)
    run_nest(step.builder, plan, step.visit)


def store(builder: Builder, pairs: Sequence[tuple[Stored, Array]], may_unroll: bool = True) -> None:
    """Write arrays of one shape in one loop. Each step reads all its values before it writes."""
    if all(to.is_dense and source.is_dense for to, source in pairs) and pairs[0][0].size > 1:
        pairs = [(to.reshaped((to.size,)), source.reshaped((to.size,))) for to, source in pairs]
    elif len(pairs) == 1 and pairs[0][0].is_dense and (original := pairs[0][1].before_reshaping):
        pairs = [(pairs[0][0].reshaped(original.shape), original)]

    def visit(place: Place) -> None:
        values = [source.at(place) for _, source in pairs]
        for (target, _), value in zip(pairs, values):
            target.set(place, value)

    sources = [source for _, source in pairs]
    cost, group = sum(x.cost for x in sources), grids.group_size(builder.site, sources)
    may_unroll = may_unroll and any(source.fits_registers for source in sources)
    for_each(Trial(builder, pairs[0][0].shape, visit, sources), cost, may_unroll, group)


def stored_copy(array: Array, may_unroll: bool = True) -> Stored:
    copy = allocate(array.builder, Type(array.shape, array.dtype))
    store(array.builder, [(copy, array)], may_unroll)
    return copy


# Reductions


def reduce(x: Array, axes: Sequence[int], fold: Fold, may_fuse: bool = False) -> Array:
    """Combine the elements along some axes. With `may_fuse`, the result need not be stored."""
    builder, kept = x.builder, [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, count = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return uniform(builder, shape, fold.identity)
    # Neighbouring axes of a dense array are joined, which gives fewer and longer loops.
    if x.is_dense and len(axes) > 1 and list(axes) == list(range(len(kept), len(x.shape))):
        return reduce(x.reshaped((*shape, count)), [len(kept)], fold, may_fuse)
    accesses = Trial.of(x)
    if parts := builder.plan(grids.partial_totals, x, axes, accesses, fold.is_sum):
        rows = x.transposed([*kept, *axes]).reshaped((*shape, count))
        return reduce(_partial_totals(rows, parts, fold), [parts.axis], fold)
    if x.is_dense and len(kept) > 1 and list(axes) == list(range(len(axes))):
        return reduce(x.reshaped((count, math.prod(shape))), [0], fold, may_fuse).reshaped(shape)
    plan = builder.plan(loops.reduction, x, axes, accesses, fold.is_sum)
    if isinstance(plan, Bands):
        return _in_bands(x.transposed([*axes, *kept]), plan, fold._replace(shape=shape))

    def combined(terms: Iterable[Scalar]) -> Scalar:
        return functools.reduce(fold.combine, terms)

    def total(place: dict[int, Index], rest: Sequence[tuple[int, Steps]]) -> Scalar:
        if not rest:
            return x.at([place[axis] for axis in range(len(x.shape))])
        (axis, loop), *inner = rest
        if isinstance(loop, Unrolled):
            chains = loops.chains(builder.site, loop.count)
            terms = ((total(place | {axis: index}, inner) for index in own) for own in chains)
            return combined(map(combined, terms))

        def step(index: Index, totals: list[Stored]) -> None:
            term = total(place | {axis: index}, inner)
            totals[0].set((), fold.combine(totals[0].at(()), term))

        return spread(builder, loop, step, [fold._replace(shape=())])[0].at(())

    def element(place: Place) -> Scalar:
        return total(dict(zip(kept, place)), plan.terms.loops)

    if not plan.results:
        formula = Formula(builder, shape, x.dtype, element, [x], plan.work).rearranging()
        if formula.size <= SMALL:
            return formula.in_registers()
        return formula if may_fuse else stored_copy(formula)
    result = allocate(builder, Type(shape, x.dtype))
    run_nest(builder, plan.results, lambda place: result.set(place, element(place)))
    return result


def _in_bands(rows: Array, plan: Bands, fold: Fold) -> Array:
    """Each element of the total takes its column of one band, before the next band is begun."""
    builder = rows.builder

    def step(band: Index, totals: list[Stored]) -> None:
        first, height = builder.piece(band, plan.height, rows.shape[0])

        def visit(place: Place) -> None:
            with builder.loop(height) as loop:
                term = rows.at([builder.affine([(first, 1), (loop.index, 1)]), *place])
                column = builder.carry(loop, fold.identity)
                builder.advance(column, fold.combine(column, term))
            totals[0].set(place, fold.combine(totals[0].at(place), builder.result(column)))

        for_each(Trial(builder, fold.shape, visit), plan.height * (rows.cost + 1), may_unroll=False)

    (total,) = spread(builder, plan.bands, step, [fold])
    return total if total.is_stored else stored_copy(total)


def _partial_totals(rows: Array, plan: PartialTotals, fold: Fold) -> Stored:
    """Total `k` of a row takes its elements `k`, `k + parts` and so on."""
    builder, (*shape, count), axis, parts = rows.builder, rows.shape, plan.axis, plan.terms.parts
    totals = allocate(builder, Type((*shape[:axis], parts, *shape[axis:]), rows.dtype))
    threads = [1 if at in plan.together else n for at, n in enumerate(shape)]

    def one_part(place: Place) -> None:
        part, first = place[axis], (*place[:axis], *place[axis + 1 :])
        along = (range(n) if at in plan.together else [first[at]] for at, n in enumerate(shape))
        own = list(product(*along))

        def step(index: Index, running: list[Stored]) -> None:
            for total, term in zip(running, [rows.at((*where, index)) for where in own]):
                total.set((), fold.combine(total.at(()), term))

        steps, folds = _share(builder, part, parts, count), [fold._replace(shape=())] * len(own)
        for where, total in zip(
            own, _one_part(builder, plan.terms, part, steps, step, folds, parts)
        ):
            totals.set((*where[:axis], part, *where[axis:]), total.at(()))

    run_nest(builder, FlatGrid((*threads[:axis], parts, *threads[axis:])), one_part)
    return totals

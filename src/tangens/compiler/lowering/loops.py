"""Loops whose steps are independent: how they are cut into chunks, and which one gets the lanes.

Every choice here depends on shapes alone, so a reduction's order is the same on any machine.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tangens.compiler.kernel.builder import Builder, Index
from tangens.compiler.kernel.ir import (
    ACCUMULATORS,
    LONGEST_RECORD,
    WIDEST_PACKET,
    Mode,
    Scalar,
    buffers_of,
)
from tangens.compiler.lowering import grid
from tangens.compiler.lowering.arrays import (
    Array,
    Formula,
    Place,
    Stored,
    allocate,
    places,
    uniform,
)
from tangens.core.types import BOOL, INT64, SMALL, Shape, Type
from tangens.primitives.linear import inverse_permutation

Combine = Callable[[Scalar, Scalar], Scalar]
Visit = Callable[[Place], object]

# Work is counted in additions of single elements.
_WORTH_THREADS = 600_000
_CHUNK_WORK = 200_000
_MOST_CHUNKS = 128
_TYPICAL_LANES = 8
_CHUNK_UNITS = WIDEST_PACKET, ACCUMULATORS
_ACCESS = 3
_SHUFFLE, _GATHER = 10, 40
_HORIZONTAL = 200
_UNROLLED = 4
_MOST_UNROLLED = 600


class Fold(NamedTuple):
    """A running total of a loop."""

    shape: Shape
    identity: Scalar
    combine: Combine


def spread(
    builder: Builder,
    count: int,
    work: float,
    lanes: bool,
    body: Callable[[Index, list[Stored]], object],
    folds: Sequence[Fold] = (),
) -> list[Array]:
    """Run `body(index, totals)` for each index, and return the totals, which it updates in place.

    `work` is that of one step. With `lanes`, steps run side by side, each on totals of its own.
    """
    if grid.is_worth_it(builder, count, work, is_narrow=lanes):
        return _on_grid(builder, count, work, body, folds)
    if builder.for_gpu:
        return _chunk(builder, 0, count, False, body, folds)
    lanes = lanes and not builder.block.in_lanes
    length = _chunk_length(builder, count, work, lanes, folds)
    chunks = -(-count // length)
    if chunks <= 1:
        return _chunk(builder, 0, count, lanes, body, folds)
    partials = [allocate(builder, Type((chunks, *f.shape), f.identity.dtype)) for f in folds]
    with builder.loop(chunks, Mode.THREADS) as loop:
        start, steps = stretch(builder, loop.index, length, count)
        for partial, total in zip(partials, _chunk(builder, start, steps, lanes, body, folds)):
            store(builder, [(partial.row(loop.index), total)])
    return [reduce(partial, (0,), fold) for partial, fold in zip(partials, folds)]


def _on_grid(
    builder: Builder,
    count: int,
    work: float,
    body: Callable[[Index, list[Stored]], object],
    folds: Sequence[Fold],
) -> list[Array]:
    if not folds:
        grid.each(builder, (count,), lambda place: body(place[0], []))
        return []
    threads = grid.threads_with_totals(count, work, sum(math.prod(fold.shape) for fold in folds))
    partials = [allocate(builder, Type((*f.shape, threads), f.identity.dtype)) for f in folds]
    with builder.loop(threads, Mode.GRID) as loop:
        steps = grid.share(builder, loop.index, threads, count)
        for x, total in zip(
            partials, _chunk(builder, loop.index, steps, False, body, folds, threads)
        ):
            store(builder, [(Stored(builder, total.shape, x.buffer, loop.index, threads), total)])
    return [reduce(x, [len(fold.shape)], fold) for x, fold in zip(partials, folds)]


def at_most(builder: Builder, index: Index, limit: int) -> Index:
    value, bound = builder.scalar(index), builder.scalar(limit)
    if value.high <= limit or value.low >= limit:
        return index if value.high <= limit else limit
    least = builder.value(
        "select", INT64, (builder.value("less", BOOL, (value, bound)), value, bound)
    )
    least.low, least.high = value.low, limit
    return least


def stretch(builder: Builder, number: Index, length: int, total: int) -> tuple[Index, Index]:
    """Where one piece of a range starts, and how long it is. The last may be short."""
    start = builder.affine([(number, length)])
    return start, at_most(builder, builder.affine([(start, -1)], total), length)


def _chunk_length(
    builder: Builder, count: int, work: float, lanes: bool, folds: Sequence[Fold]
) -> int:
    if builder.block.in_lanes or builder.block.in_threads or count * work < _WORTH_THREADS:
        return max(count, 1)
    # Each chunk clears and combines totals of its own, which must not outweigh its work.
    upkeep = sum(math.prod(fold.shape) for fold in folds) * (ACCUMULATORS if lanes else 1)
    length = max(
        max(_CHUNK_WORK, 16 * upkeep) / work,
        count / (_MOST_CHUNKS if upkeep < 512 else _MOST_CHUNKS // 4),
    )
    unit = next((n for n in _CHUNK_UNITS if count > 2 * n), _TYPICAL_LANES) if lanes else 1
    return math.ceil(length / unit) * unit


def _chunk(
    builder: Builder,
    start: Index,
    steps: Index,
    lanes: bool,
    body: Callable[[Index, list[Stored]], object],
    folds: Sequence[Fold],
    stride: int = 1,
) -> list[Array]:
    copies = ACCUMULATORS if lanes else 1
    totals = []
    for fold in folds:
        size = math.prod(fold.shape) * copies
        buffer = builder.buffer(fold.identity.dtype, size, holds_lanes=lanes)
        totals.append(Stored(builder, (*fold.shape, copies), buffer))
        store(
            builder,
            [(totals[-1], uniform(builder, totals[-1].shape, fold.identity))],
            unroll=not lanes,
        )
    with builder.loop(steps, Mode.LANES if lanes else Mode.SERIAL) as loop:
        lane = builder.divmod(loop.index, copies)[1]
        for total in totals:
            builder.will_change(total.buffer)
        own = [Stored(builder, x.shape[:-1], x.buffer, lane, copies) for x in totals]
        body(builder.affine([(start, 1), (loop.index, stride)]), own)
    return [_across_copies(total, fold) for total, fold in zip(totals, folds)]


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
        nest(builder, (totals.size // copies,), copies, collapse, None, unrolled=SMALL)
    return totals.viewed(fold.shape, lambda place: (*place, 0))


def lane_axis(
    builder: Builder, shape: Shape, work: float, visit: Visit, reduced: Sequence[int] = ()
) -> int | None:
    """The axis along which `visit` runs fastest side by side, judged by its strides."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    if builder.block.in_lanes or builder.for_gpu or not axes:
        return None
    if len(axes) == 1:
        return axes[0]
    with builder.trial(shape) as (block, place):
        visit(place)
    addresses = [statement.args[0] for statement in block.walk() if buffers_of(statement)]

    def slowness(axis: int) -> float:
        moving = sum(_cost_of_stride(address, place[axis]) for address in addresses)
        lanes = math.ceil(shape[axis] / _TYPICAL_LANES) * _TYPICAL_LANES
        horizontal = _HORIZONTAL if axis in reduced else 0
        return (lanes * (work + moving) + horizontal) / shape[axis]

    return min(reversed(axes), key=slowness)


def _cost_of_stride(address: Scalar, index: Scalar) -> int:
    args, factors, _ = address.as_affine()
    terms = dict(zip(args, factors))
    stride = abs(terms.pop(index, 0))
    if stride > LONGEST_RECORD or any(_depends(term, index) for term in terms):
        return _GATHER
    return _SHUFFLE if stride > 1 else 0


def _depends(value: Scalar, index: Scalar) -> bool:
    pending, seen = [value], set()
    while pending:
        seen.add(value := pending.pop())
        pending += [arg for arg in value.args if arg not in seen and arg.block is index.block]
    return index in seen


def _loop_order(shape: Shape, axes: Sequence[int], lanes: int | None) -> list[int]:
    """The long axes, then the one for the lanes, then the short ones, which are unrolled."""
    return sorted(axes, key=lambda axis: 1 if axis == lanes else 2 * (shape[axis] <= _UNROLLED))


def nest(
    builder: Builder, shape: Shape, work: float, visit: Visit, lanes: int | None, unrolled: int = 8
) -> None:
    """Visit every place in a shape, in any order. Up to `unrolled` visits may be written out."""

    def descend(place: dict[int, Index], axes: Sequence[int]) -> None:
        if not axes:
            visit([place[axis] for axis in range(len(shape))])
            return
        axis, *inner = axes
        inner_size = math.prod(shape[other] for other in inner)
        if shape[axis] == 1 or (lanes not in axes and shape[axis] * inner_size <= unrolled):
            for index in range(shape[axis]):
                descend(place | {axis: index}, inner)
        else:
            step = lambda index, _: descend(place | {axis: index}, inner)  # noqa: E731
            spread(builder, shape[axis], work * inner_size, axis == lanes, step)

    if grid.is_worth_it(builder, math.prod(shape), work):
        grid.each(builder, shape, visit)
    else:
        descend({}, _loop_order(shape, range(len(shape)), lanes))


def for_each(builder: Builder, shape: Shape, cost: int, visit: Visit, unroll: bool = True) -> None:
    """Visit every place in a shape, in the order that suits what `visit` reads and writes."""
    if math.prod(shape) <= (SMALL if unroll else 1):
        for place in places(shape):
            visit(place)
    else:
        work = cost + 2 * _ACCESS
        nest(builder, shape, work, visit, lane_axis(builder, shape, work, visit))


def store(builder: Builder, pairs: Sequence[tuple[Stored, Array]], unroll: bool = True) -> None:
    """Write arrays of one shape in one loop. Each step reads all its values before it writes."""
    if all(source.is_dense for _, source in pairs) and pairs[0][0].size > 1:
        pairs = [(to.reshaped((to.size,)), source.reshaped((to.size,))) for to, source in pairs]

    elif len(pairs) == 1 and (original := pairs[0][1].before_reshaping):
        pairs = [(pairs[0][0].reshaped(original.shape), original)]

    def visit(place: Place) -> None:
        values = [source.at(place) for _, source in pairs]
        for (target, _), value in zip(pairs, values):
            target.set(place, value)

    target, sources = pairs[0][0], [source for _, source in pairs]
    cost, group = sum(x.cost for x in sources), max(x.group for x in sources)
    if group > 1 and grid.is_worth_it(builder, target.size // group, cost):
        grid.each(builder, target.shape, visit, group)
    else:
        unroll = unroll and any(source.suits_registers for source in sources)
        for_each(builder, target.shape, cost, visit, unroll)


def stored_copy(array: Array, unroll: bool = True) -> Stored:
    copy = allocate(array.builder, Type(array.shape, array.dtype))
    store(array.builder, [(copy, array)], unroll)
    return copy


def stored_in_passing(array: Array) -> tuple[Stored, Array]:
    """A copy in memory, and the array that fills it for a consumer that reads every element."""
    copy = allocate(array.builder, Type(array.shape, array.dtype))

    def element(place: Place) -> Scalar:
        copy.set(place, value := array.at(place))
        return value

    return copy, Formula(array.builder, array.shape, array.dtype, element, [array], _ACCESS)


def stored_for_reading(array: Array) -> Array:
    """A copy in memory, whose last axis there is the one along which it is quickest to compute."""
    shape, axes = array.shape, range(len(array.shape))
    lanes = (
        None if array.is_dense else lane_axis(array.builder, shape, array.cost + _ACCESS, array.at)
    )
    if lanes is None or lanes == axes[-1]:
        return stored_copy(array)
    order = [*(axis for axis in axes if axis != lanes), lanes]
    return stored_copy(array.transposed(order)).transposed(inverse_permutation(order))


def assign(builder: Builder, pairs: Sequence[tuple[Stored, Array]]) -> None:
    """Write to several arrays at once, whose new values may depend on their old ones.

    A source in its target's buffer is that target, updated in place: no view is a `Stored` there.
    """
    pairs = [
        (target, source)
        for target, source in pairs
        if not (isinstance(source, Stored) and source.buffer is target.buffer)
    ]
    shapes = {target.buffer: target.shape for target, _ in pairs}
    groups: dict[Shape, list[tuple[Stored, Array]]] = {}
    for target, source in pairs:
        overwritten = source.reads & shapes.keys()
        if any(
            buffer in source.reads_elsewhere or shapes[buffer] != target.shape
            for buffer in overwritten
        ):
            source = stored_copy(source)
        groups.setdefault(target.shape, []).append((target, source))
    for group in groups.values():
        store(builder, group)


def reduce(x: Array, axes: Sequence[int], fold: Fold) -> Array:
    """Combine the elements along some axes."""
    builder, kept = x.builder, [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, count = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    if count == 0:
        return uniform(builder, shape, fold.identity)
    if x.is_dense and len(axes) > 1 and list(axes) == list(range(len(kept), len(x.shape))):
        return reduce(x.reshaped((*shape, count)), [len(kept)], fold)
    if parts := builder.for_gpu and grid.in_parts(x, axes, fold.identity, fold.combine):
        return reduce(stored_copy(parts[0], unroll=False), [parts[1]], fold)
    if x.is_dense and len(kept) > 1 and list(axes) == list(range(len(axes))):
        return reduce(x.reshaped((count, math.prod(shape))), [0], fold._replace(shape=())).reshaped(
            shape
        )
    work = x.cost + _ACCESS
    # Writing out the terms of every element of a result in registers can take long to compile.
    is_short = count <= SMALL and (
        not SMALL < x.size <= SMALL**2 or x.size * work <= _MOST_UNROLLED
    )
    lanes = None if is_short else lane_axis(builder, x.shape, work, x.at, axes)

    unrolled = SMALL if is_short or count > SMALL else _UNROLLED

    def total(place: dict[int, Index], axes: Sequence[int]) -> Scalar:
        if not axes:
            return x.at([place[axis] for axis in range(len(x.shape))])
        axis, *inner = axes
        inner_size = math.prod(x.shape[other] for other in inner)
        if x.shape[axis] == 1 or (lanes not in axes and x.shape[axis] * inner_size <= unrolled):
            value = total(place | {axis: 0}, inner)
            for index in range(1, x.shape[axis]):
                value = fold.combine(value, total(place | {axis: index}, inner))
            return value

        def step(index: Index, totals: list[Stored]) -> None:
            term = total(place | {axis: index}, inner)
            totals[0].set((), fold.combine(totals[0].at(()), term))

        scalar = fold._replace(shape=())
        return spread(builder, x.shape[axis], work * inner_size, axis == lanes, step, [scalar])[
            0
        ].at(())

    def element(place: Place) -> Scalar:
        return total(dict(zip(kept, place)), _loop_order(x.shape, axes, lanes))

    if is_short or not shape:
        formula = Formula(builder, shape, x.dtype, element, [x], count * work)
        formula.is_dense, formula.reads_elsewhere = False, formula.reads
        return formula.in_registers() if formula.size <= SMALL else stored_copy(formula)
    result = allocate(builder, Type(shape, x.dtype))
    across = kept.index(lanes) if lanes is not None and lanes in kept else None
    nest(builder, shape, count * work, lambda place: result.set(place, element(place)), across, 1)
    return result

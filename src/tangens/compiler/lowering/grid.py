"""Loops that run on a GPU's grid, where neighbouring threads should touch neighbouring elements.

As on the CPU, every choice depends on shapes alone, so a reduction's order is the same on any card.
"""

import math
from collections.abc import Callable, Sequence

from tangens.compiler.kernel.builder import Builder, Index
from tangens.compiler.kernel.ir import Mode, Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place
from tangens.core.types import BOOL, Shape

_WORTH_A_GRID = 500
"""In additions. A launch takes about as long as one thread needs for this many."""
_FEWEST_WIDE_STEPS = 1024
_THREADS_TO_FILL = 2**18
_MOST_TOTALS = 2**23
_WARP = 32
_SHORTEST_SHARE = 16


def is_worth_it(builder: Builder, count: int, work: float, is_narrow: bool = True) -> bool:
    """Whether `count` steps get a thread each. A few wide ones do better with a grid inside."""
    fewest = 2 if is_narrow else _FEWEST_WIDE_STEPS
    is_outermost = builder.for_gpu and not builder.block.in_lanes
    return is_outermost and count >= fewest and count * work >= _WORTH_A_GRID


def each(builder: Builder, shape: Shape, visit: Callable[[Place], object], group: int = 1) -> None:
    """Visit every place, with one thread for each `group` of neighbours."""
    whole = Array(builder, shape, BOOL)
    with builder.loop(whole.size // group, Mode.GRID) as loop:
        for member in range(group):
            visit(whole.place(builder.affine([(loop.index, group)], member)))
    for position in range(whole.size - whole.size % group, whole.size):
        visit(whole.place(position))


def threads_with_totals(count: int, work: float, upkeep: int) -> int:
    """How many threads share `count` steps, if each keeps `upkeep` running totals of its own."""
    affordable = min(_MOST_TOTALS, int(count * work) // _SHORTEST_SHARE) // max(upkeep, 1)
    return max(min(count, affordable), 1)


def share(builder: Builder, thread: Index, threads: int, count: int) -> Index:
    """How many of the steps `thread`, `thread + threads` and so on lie below `count`."""
    if count % threads == 0:
        return count // threads
    return builder.divmod(builder.affine([(thread, -1)], count + threads - 1), threads)[0]


def in_parts(
    x: Array, axes: Sequence[int], identity: Scalar, combine: Callable[[Scalar, Scalar], Scalar]
) -> tuple[Array, int] | None:
    """Partial totals along one axis in place of `axes`, if too few results would fill a grid."""
    builder, kept = x.builder, [axis for axis in range(len(x.shape)) if axis not in axes]
    shape, count = tuple(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)
    is_last = all(length == 1 for length in x.shape[max(axes) + 1 :])
    wanted = max(_THREADS_TO_FILL // math.prod(shape), _WARP if is_last else 1)
    parts = min(wanted, count // _SHORTEST_SHARE)
    if parts < 4 or not is_worth_it(builder, parts, x.size / parts * (1 + x.cost)):
        return None
    rows, axis = x.transposed([*kept, *axes]).reshaped((*shape, count)), len(shape) * is_last

    def element(place: Place) -> Scalar:
        part, where = place[axis], (*place[:axis], *place[axis + 1 :])
        with builder.loop(share(builder, part, parts, count)) as loop:
            total = builder.carry(loop, identity)
            term = rows.at((*where, builder.affine([(part, 1), (loop.index, parts)])))
            builder.advance(total, combine(total, term))
        return builder.result(total)

    split = (*shape[:axis], parts, *shape[axis:])
    totals = Formula(builder, split, x.dtype, element, [x], _WORTH_A_GRID)
    totals.is_dense, totals.group = False, 1
    return totals, axis

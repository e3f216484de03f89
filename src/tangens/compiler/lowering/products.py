"""Matrix products: a reduction of products, or for larger ones a loop tiled for the registers."""

import functools
from collections.abc import Iterable
from typing import TypeVar, cast

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate, places
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import reduce, run_nest, stored_copy
from tangens.compiler.lowering.operations import fold_of
from tangens.compiler.lowering.tiles import Tile, sums_of_products
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule import loops, tiling
from tangens.compiler.schedule.fusion import is_fusible
from tangens.compiler.schedule.layouts import PANEL, in_order, in_panels
from tangens.compiler.schedule.plans import ColumnTiles, Tiles
from tangens.core.graph import Node
from tangens.core.types import Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, accumulate, multiply
from tangens.primitives.logic import not_equal

Stack = TypeVar("Stack", bound=Array)


@lowers(in_order)
def _in_order(frame: Frame, node: Node, x: Array) -> Array:
    return stored_copy(x)


@lowers(in_panels)
def _in_panels(frame: Frame, node: Node, x: Array) -> Array:
    builder, (rows, columns) = frame.builder, x.shape
    panels = allocate(builder, Type((-(-columns // PANEL), rows, PANEL), x.dtype))

    def locate(place: Place) -> Place:
        panel, column = builder.divmod(place[1], PANEL)
        return panel, place[0], column

    plan = builder.plan(loops.nest, x.shape, 1 + x.cost, lanes=1)
    run_nest(builder, plan, lambda place: panels.set(locate(place), x.at(place)))
    return panels.viewed(x.shape, locate)


@lowers(matmul)
def _matmul(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    builder, shape, is_absorbing = frame.builder, node.type.shape, node.params["absorbing"]
    fold = fold_of(frame, accumulate, Type((), a.dtype))
    match builder.plan(tiling.product, node, b, Trial.of(b)):
        case Tiles() as plan:
            b = stored_copy(b) if b.cost else b  # Fusion counts on `packs_once`.
            return _in_each_lane(frame, plan, a, b, allocate(builder, node.type), is_absorbing)
        case ColumnTiles() as plan:
            parts = _across_lanes(frame, plan, a, b, is_absorbing)
            return parts.reshaped(shape) if parts.shape[0] == 1 else reduce(parts, [0], fold)
    tries_twice = is_absorbing and tiling.suits_two_tries(builder.site, node)
    product = absorbing_multiply if is_absorbing and not tries_twice else multiply

    def term(place: Place) -> Scalar:
        *leading, row, column, k = place
        return frame.apply(product, [a.at([*leading, row, k]), b.at([*leading, k, column])], {})

    terms = Formula(builder, (*shape, a.shape[-1]), a.dtype, term, [a, b], product.cost)
    sums = reduce(terms, [len(shape)], fold, is_fusible(node, builder.machine))
    return _absorbing_where_nan(frame, sums, a, b) if tries_twice else sums


def _absorbing_where_nan(frame: Frame, plain: Array, a: Array, b: Array) -> Array:
    """The absorbing product, from the plain one."""

    def element(place: Place) -> Scalar:
        (*leading, row, column), first = place, plain.at(place)

        def again() -> list[Scalar]:
            return sums_of_products(
                frame,
                a.shape[-1],
                lambda k: [(a.at([*leading, row, k]), b.at([*leading, k, column]))],
                absorbing_multiply,
            )

        is_nan = frame.apply(not_equal, [first, first], {})
        return frame.builder.branch(is_nan, again, lambda: [first])[0]

    mended = Formula(frame.builder, plain.shape, plain.dtype, element, [plain, a, b]).rearranging()
    return stored_copy(mended, may_unroll=False)


def _across_lanes(
    frame: Frame, plan: ColumnTiles, a: Array, b: Array, is_absorbing: bool
) -> Stored:
    """Each lane packs one column of `b`, then runs down `a` a few rows at a time.

    The result has a leading axis for the blocks of the inner side, which are still to be added up.
    """
    builder, (*batch, rows, inner), columns = frame.builder, a.shape, b.shape[-1]
    height, depth = plan.height, plan.depth
    result = allocate(builder, Type((-(-inner // depth), *batch, rows, columns), a.dtype))

    def one_column(place: Place) -> None:
        part, *leading, band, column = place
        start, count = builder.piece(part, depth, inner)

        def from_start(k: Index) -> Index:
            return builder.affine([(start, 1), (k, 1)])

        left = a.viewed((rows, depth), lambda p: [*leading, p[0], from_start(p[1])])
        right = b.viewed((depth, columns), lambda p: [*leading, from_start(p[0]), column])
        if plan.packs:
            packed = allocate(builder, Type((depth,), a.dtype))
            with builder.loop(count) as loop:
                packed.set([loop.index], right.at([loop.index, column]))
            right = packed.viewed((depth, columns), lambda p: p[:1])
        target = _matrix_at(result, [part, *leading])
        first, tiles = builder.piece(band, plan.band, -(-rows // height))
        with builder.loop(tiles) as loop:
            top = builder.affine([(first, height), (loop.index, height)])
            tile = Tile(top, height, rows), Tile(column, 1, columns)
            _multiply_tile(frame, tile, count, left, right, target, is_absorbing)

    run_nest(builder, plan.nest, one_column)
    return result


def _in_each_lane(
    frame: Frame, plan: Tiles, a: Array, b: Array, result: Stored, is_absorbing: bool
) -> Array:
    """Where each lane has a product of its own, a tile is a few rows by a few columns."""
    builder, (*batch, rows, columns) = frame.builder, result.shape

    def one_tile(place: Place) -> None:
        *leading, down, across = place
        tile = (
            Tile(builder.affine([(down, plan.height)]), plan.height, rows),
            Tile(builder.affine([(across, plan.width)]), plan.width, columns),
        )
        matrices = _matrix_at(a, leading), _matrix_at(b, leading), _matrix_at(result, leading)
        _multiply_tile(frame, tile, a.shape[-1], *matrices, is_absorbing)

    tiles = *batch, -(-rows // plan.height), -(-columns // plan.width)
    run_nest(builder, builder.plan(loops.nest, tiles, 0, lanes=None), one_tile)
    return result


def _matrix_at(stack: Stack, leading: Place) -> Stack:
    for index in leading:
        stack = cast(Stack, stack.row(index))
    return stack


def _multiply_tile(
    frame: Frame,
    tile: tuple[Tile, Tile],
    count: Index,
    a: Array,
    b: Array,
    result: Stored,
    is_absorbing: bool,
) -> None:
    """Sets one tile of `result` to the product of `count` columns of `a` and rows of `b`.

    An absorbing product, where zero times NaN is zero, is used only if the plain one gives a NaN.
    """
    builder, (down, across) = frame.builder, tile

    def compute(steps: Iterable[Place], product: Elementwise) -> list[Scalar]:
        own = [(down.at(builder, i), across.at(builder, j)) for i, j in steps]
        totals = sums_of_products(
            frame, count, lambda k: [(a.at([i, k]), b.at([k, j])) for i, j in own], product
        )
        for place, total in zip(own, totals):
            result.set(place, total)
        return totals

    def absorbing() -> list[Scalar]:
        with builder.loop(down.length * across.length) as loop:
            compute([builder.divmod(loop.index, across.length)], absorbing_multiply)
        return []

    totals = compute(places((down.length, across.length)), multiply)
    if is_absorbing:
        total = functools.reduce(lambda x, y: frame.apply(accumulate, [x, y], {}), totals)
        builder.branch(frame.apply(not_equal, [total, total], {}), absorbing, list)

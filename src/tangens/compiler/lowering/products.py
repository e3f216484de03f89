"""Matrix products: a reduction of products, or for larger ones a loop tiled for the registers."""

import functools
from collections.abc import Callable, Iterable

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import LONGEST_RECORD, WIDEST_PACKET, Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate, places
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import nest, reduce, stored_copy, stretch
from tangens.compiler.lowering.operations import fold_of
from tangens.compiler.lowering.tiles import TILE_ROWS, Tile, sums_of_products, tile_side
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.types import SMALL, Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, accumulate, multiply
from tangens.primitives.logic import not_equal

PANEL = WIDEST_PACKET
_TILE_AREA = 12
_LONG, _BLOCK = 1024, 256
"""A side of the first length or more is cut into blocks of the second."""
_FEWEST_COLUMNS = 8


class LaidOut(Primitive):
    """The same array, stored in a certain order."""

    is_native = True

    def result_type(self, x: Type) -> Type:
        return x


in_order = LaidOut("in_order")
"""C's."""
in_panels = LaidOut("in_panels")
"""A matrix as panels: a few columns, whose rows lie end to end."""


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

    nest(
        builder, x.shape, 1 + x.cost, lambda place: panels.set(locate(place), x.at(place)), lanes=1
    )
    return panels.viewed(x.shape, locate)


def is_tiled(product: Node) -> bool:
    """Whether it is computed a tile at a time, with a column for each lane."""
    (*_, rows, columns), inner = product.type.shape, product.inputs[0].type.shape[-1]
    is_wide = rows >= TILE_ROWS and columns >= _FEWEST_COLUMNS and inner > 0
    return bool(is_wide or (min(rows, columns) > LONGEST_RECORD and rows * inner >= _LONG))


@lowers(matmul)
def _matmul(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    builder, shape, is_absorbing = frame.builder, node.type.shape, node.params["absorbing"]
    fold = fold_of(frame, accumulate, Type((), a.dtype))
    if builder.block.in_lanes:
        if not builder.for_gpu and min(shape[-2] * shape[-1], a.shape[-1] ** 2) > SMALL:
            return _in_each_lane(frame, a, b, allocate(builder, node.type), is_absorbing)
    elif is_tiled(node) and not builder.for_gpu:
        parts = _across_lanes(frame, a, b, is_absorbing)
        return parts.reshaped(shape) if parts.shape[0] == 1 else reduce(parts, [0], fold)
    product = absorbing_multiply if is_absorbing else multiply

    def term(place: Place) -> Scalar:
        *leading, row, column, k = place
        return frame.apply(product, [a.at([*leading, row, k]), b.at([*leading, k, column])], {})

    terms = Formula(builder, (*shape, a.shape[-1]), a.dtype, term, [a, b], product.cost)
    return reduce(terms, [len(shape)], fold)


def _across_lanes(frame: Frame, a: Array, b: Array, is_absorbing: bool) -> Stored:
    """Each lane packs one column of `b`, then runs down `a` a few rows at a time.

    Long sides are cut into blocks, for the cache and for threads. The result has a leading axis
    for the blocks of the inner side, whose products are still to be added up.
    """
    builder, (*batch, rows, inner), columns = frame.builder, a.shape, b.shape[-1]
    height = tile_side(rows, TILE_ROWS)
    tiles = -(-rows // height)
    depth = _BLOCK if inner >= _LONG and min(rows, columns) <= _BLOCK // 2 else inner
    stacked = _BLOCK // height if rows >= _LONG else tiles
    result = allocate(builder, Type((-(-inner // depth), *batch, rows, columns), a.dtype))

    def one_column(place: Place) -> None:
        part, *leading, band, column = place
        start, count = stretch(builder, part, depth, inner)
        packed = allocate(builder, Type((depth,), a.dtype))
        with builder.loop(count) as loop:
            k = builder.affine([(start, 1), (loop.index, 1)])
            packed.set([loop.index], b.at([*leading, k, column]))

        def factors(row: Index, _: Index, k: Index) -> tuple[Scalar, Scalar]:
            return a.at([*leading, row, builder.affine([(start, 1), (k, 1)])]), packed.at([k])

        def keep(row: Index, _: Index, total: Scalar) -> None:
            result.set([part, *leading, row, column], total)

        first, own = stretch(builder, band, stacked, tiles)
        with builder.loop(own) as loop:
            top = builder.affine([(first, height), (loop.index, height)])
            tile = Tile(top, height, rows), Tile(0, 1, 1)
            _multiply_tile(frame, tile, count, factors, keep, is_absorbing)

    shape = result.shape[0], *batch, -(-tiles // stacked), columns
    nest(builder, shape, stacked * height * depth / 2, one_column, len(shape) - 1, unrolled=1)
    return result


def _in_each_lane(frame: Frame, a: Array, b: Array, result: Stored, is_absorbing: bool) -> Array:
    """Where each lane has a product of its own, a tile is a few rows by a few columns."""
    builder, (*batch, rows, columns) = frame.builder, result.shape
    height = tile_side(rows, 4 if columns > 1 else _TILE_AREA)
    width = tile_side(columns, _TILE_AREA // height)

    def one_tile(place: Place) -> None:
        *leading, down, across = place
        tile = (
            Tile(builder.affine([(down, height)]), height, rows),
            Tile(builder.affine([(across, width)]), width, columns),
        )
        _multiply_tile(
            frame,
            tile,
            a.shape[-1],
            lambda row, column, k: (a.at([*leading, row, k]), b.at([*leading, k, column])),
            lambda row, column, total: result.set([*leading, row, column], total),
            is_absorbing,
        )

    nest(builder, (*batch, -(-rows // height), -(-columns // width)), 0, one_tile, None, unrolled=1)
    return result


def _multiply_tile(
    frame: Frame,
    tile: tuple[Tile, Tile],
    count: Index,
    factors: Callable[[Index, Index, Index], tuple[Scalar, Scalar]],
    keep: Callable[[Index, Index, Scalar], None],
    is_absorbing: bool,
) -> None:
    """Where zeros must beat NaN, a tile is done again with care only if it comes out with a NaN."""
    builder, (down, across) = frame.builder, tile

    def compute(steps: Iterable[Place], product: Elementwise) -> list[Scalar]:
        own = [(down.at(builder, i), across.at(builder, j)) for i, j in steps]
        totals = sums_of_products(frame, count, lambda k: [factors(*x, k) for x in own], product)
        for place, total in zip(own, totals):
            keep(*place, total)
        return totals

    def with_care() -> list[Scalar]:
        with builder.loop(down.length * across.length) as loop:
            compute([builder.divmod(loop.index, across.length)], absorbing_multiply)
        return []

    totals = compute(places((down.length, across.length)), multiply)
    if is_absorbing:
        total = functools.reduce(lambda x, y: frame.apply(accumulate, [x, y], {}), totals)
        builder.branch(frame.apply(not_equal, [total, total], {}), with_care, list)

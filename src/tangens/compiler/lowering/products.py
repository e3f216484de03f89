"""Matrix products: a reduction of products, or for larger ones a loop tiled for the registers."""

import functools
from functools import partial

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import WIDEST_PACKET, Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import at_most, nest, reduce, stored_copy
from tangens.compiler.lowering.operations import fold_of
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.types import Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, accumulate, multiply
from tangens.primitives.logic import not_equal

PANEL = WIDEST_PACKET
_TILE_ROWS = 6
_FEWEST_COLUMNS = 8


class InPanels(Primitive):
    """The same matrix, stored as panels: a few columns, whose rows lie end to end."""

    is_native = True

    def result_type(self, x: Type) -> Type:
        return x


in_panels = InPanels("in_panels")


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
    *_, rows, columns = product.type.shape
    is_large = rows >= _TILE_ROWS and columns >= _FEWEST_COLUMNS
    return is_large and bool(product.inputs[0].type.size)


@lowers(matmul)
def _matmul(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    builder, shape, is_absorbing = frame.builder, node.type.shape, node.params["absorbing"]
    if is_tiled(node) and not (builder.block.in_lanes or builder.for_gpu):
        return _tiled(frame, a, b, allocate(builder, node.type), is_absorbing)
    product = absorbing_multiply if is_absorbing else multiply

    def term(place: Place) -> Scalar:
        *leading, row, column, k = place
        return frame.apply(product, [a.at([*leading, row, k]), b.at([*leading, k, column])], {})

    terms = Formula(builder, (*shape, a.shape[-1]), a.dtype, term, [a, b], product.cost)
    return reduce(terms, [len(shape)], fold_of(frame, accumulate, Type((), a.dtype)))


def _tiled(frame: Frame, a: Array, b: Array, result: Stored, is_absorbing: bool) -> Array:
    """Each lane packs one column of `b`, then runs down `a` a few rows at a time.

    Where zeros must beat NaN, a tile is done again with care only if it comes out with a NaN.
    """
    builder, (*batch, rows, columns), inner = result.builder, result.shape, a.shape[-1]
    fold = fold_of(frame, accumulate, Type((), a.dtype))
    # The height that wastes least past the last row. Each tile also costs about half a row.
    height = min(range(_TILE_ROWS - 2, _TILE_ROWS + 1), key=lambda n: -(-rows // n) * (n + 0.5))

    def one_column(place: Place) -> None:
        *leading, column = place
        packed = stored_copy(b.viewed((inner,), lambda k: [*leading, *k, column]))

        def compute(first: Index, count: int, product: Elementwise) -> list[Scalar]:
            # The last tile repeats the last row where it runs past the end.
            own = [
                at_most(builder, builder.affine([(first, 1)], n), rows - 1) for n in range(count)
            ]
            with builder.loop(inner) as loop:
                totals = [builder.carry(loop, fold.identity) for _ in own]
                for row, total in zip(own, totals):
                    factors = a.at([*leading, row, loop.index]), packed.at([loop.index])
                    builder.advance(total, fold.combine(total, frame.apply(product, factors, {})))
            totals = list(map(builder.result, totals))
            for row, total in zip(own, totals):
                result.set([*leading, row, column], total)
            return totals

        def with_care(first: Index) -> list[Scalar]:
            with builder.loop(height) as loop:
                compute(builder.affine([(first, 1), (loop.index, 1)]), 1, absorbing_multiply)
            return []

        with builder.loop(-(-rows // height)) as tile:
            first = builder.affine([(tile.index, height)])
            totals = compute(first, height, multiply)
            if is_absorbing:
                total = functools.reduce(fold.combine, totals)
                builder.branch(
                    frame.apply(not_equal, [total, total], {}), partial(with_care, first), list
                )

    nest(builder, (*batch, columns), rows * inner / 2, one_column, lanes=len(batch), unrolled=1)
    return result

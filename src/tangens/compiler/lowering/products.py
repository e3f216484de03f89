"""Matrix products: a reduction of products, or for larger ones a loop tiled for the registers."""

from collections.abc import Callable

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import Fold, at_most, nest, reduce, spread, stored_copy
from tangens.compiler.lowering.operations import fold_of
from tangens.core.graph import Node
from tangens.core.types import Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import absorbing_multiply, accumulate, multiply

_TILE_ROWS = 6
_FEWEST_COLUMNS = 8


@lowers(matmul)
def _matmul(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    product = absorbing_multiply if node.params["absorbing"] else multiply
    fold = fold_of(frame, accumulate, Type((), a.dtype))

    def times(x: Scalar, y: Scalar) -> Scalar:
        return frame.apply(product, [x, y], {})

    *_, rows, columns = shape = node.type.shape
    if (
        rows >= _TILE_ROWS
        and columns >= _FEWEST_COLUMNS
        and a.size
        and not node.params["absorbing"]
        and not (frame.builder.block.in_lanes or frame.builder.for_gpu)
    ):
        return _tiled(a, b, allocate(frame.builder, node.type), times, fold)

    def term(place: Place) -> Scalar:
        *leading, row, column, k = place
        return times(a.at([*leading, row, k]), b.at([*leading, k, column]))

    terms = Formula(frame.builder, (*shape, a.shape[-1]), a.dtype, term, [a, b], product.cost)
    return reduce(terms, [len(shape)], fold)


def _tiled(
    a: Array, b: Array, result: Stored, times: Callable[[Scalar, Scalar], Scalar], fold: Fold
) -> Array:
    """Each lane packs one column of `b`, then runs down `a` a few rows at a time."""
    builder, (*batch, rows, columns), inner = result.builder, result.shape, a.shape[-1]

    def one_column(place: Place) -> None:
        *leading, column = place
        packed = stored_copy(b.viewed((inner,), lambda k: [*leading, *k, column]))
        with builder.loop(-(-rows // _TILE_ROWS)) as tile:
            # The last tile repeats the last row where it runs past the end.
            starts = (builder.affine([(tile.index, _TILE_ROWS)], row) for row in range(_TILE_ROWS))
            own = [at_most(builder, start, rows - 1) for start in starts]

            def step(k: Index, totals: list[Stored]) -> None:
                for row, total in zip(own, totals):
                    term = times(a.at([*leading, row, k]), packed.at([k]))
                    total.set((), fold.combine(total.at(()), term))

            for row, total in zip(own, spread(builder, inner, 1, False, step, [fold] * len(own))):
                result.set([*leading, row, column], total.at(()))

    nest(builder, (*batch, columns), rows * inner / 2, one_column, lanes=len(batch), unrolled=1)
    return result

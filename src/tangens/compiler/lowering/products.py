"""Matrix products: a reduction of products, or for larger ones a loop tiled for the registers."""

from collections.abc import Callable

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import WIDEST_PACKET, Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import Fold, at_most, nest, reduce, spread, stored_copy
from tangens.compiler.lowering.operations import fold_of
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.types import Type
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import absorbing_multiply, accumulate, multiply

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
    return is_large and bool(product.inputs[0].type.size) and not product.params["absorbing"]


@lowers(matmul)
def _matmul(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    product = absorbing_multiply if node.params["absorbing"] else multiply
    fold = fold_of(frame, accumulate, Type((), a.dtype))

    def times(x: Scalar, y: Scalar) -> Scalar:
        return frame.apply(product, [x, y], {})

    shape = node.type.shape
    if is_tiled(node) and not (frame.builder.block.in_lanes or frame.builder.for_gpu):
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
    # The height that wastes least past the last row. Each tile also costs about half a row.
    height = min(range(_TILE_ROWS - 2, _TILE_ROWS + 1), key=lambda n: -(-rows // n) * (n + 0.5))

    def one_column(place: Place) -> None:
        *leading, column = place
        packed = stored_copy(b.viewed((inner,), lambda k: [*leading, *k, column]))
        with builder.loop(-(-rows // height)) as tile:
            # The last tile repeats the last row where it runs past the end.
            starts = (builder.affine([(tile.index, height)], row) for row in range(height))
            own = [at_most(builder, start, rows - 1) for start in starts]

            def step(k: Index, totals: list[Stored]) -> None:
                for row, total in zip(own, totals):
                    term = times(a.at([*leading, row, k]), packed.at([k]))
                    total.set((), fold.combine(total.at(()), term))

            for row, total in zip(own, spread(builder, inner, 1, False, step, [fold] * len(own))):
                result.set([*leading, row, column], total.at(()))

    nest(builder, (*batch, columns), rows * inner / 2, one_column, lanes=len(batch), unrolled=1)
    return result

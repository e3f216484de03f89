"""Triangular systems and Cholesky's factorization, a tile of rows at a time."""

from collections.abc import Callable
from functools import partial

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import Array, Place, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import run_nest
from tangens.compiler.lowering.tiles import Tile, sums_of_products
from tangens.compiler.schedule import tiling
from tangens.core.graph import Node
from tangens.core.types import Type
from tangens.numpy.linalg.generated import forward_substitution, upper_cholesky
from tangens.primitives.arithmetic import divide, sqrt, subtract
from tangens.primitives.elementwise import accumulate, multiply


@lowers(forward_substitution)
def _forward_substitution(frame: Frame, node: Node, a: Array, b: Array) -> Array:
    """Blocked forward substitution, with one column of `b` for each lane.

    For each tile of rows, subtract the rows that are solved, and then solve within the tile.
    """
    builder, (rows, columns), result = frame.builder, b.shape, allocate(frame.builder, node.type)
    height = builder.plan(tiling.triangle, rows).height
    tiles = -(-rows // height)

    def one_column(place: Place) -> None:
        packed = allocate(builder, Type((tiles * height,), a.dtype))
        with builder.loop(tiles) as loop:
            builder.will_change(packed.buffer)
            tile = Tile(builder.affine([(loop.index, height)]), height, rows)
            own, solved = [tile.at(builder, step) for step in range(height)], list[Scalar]()
            above = sums_of_products(
                frame,
                tile.first,
                lambda k: [(a.at([row, k]), packed.at([k])) for row in own],
            )
            for step, (row, total) in enumerate(zip(own, above)):
                for k, x in zip(own, solved):
                    term = frame.apply(multiply, [a.at([row, k]), x], {})
                    total = frame.apply(accumulate, [total, term], {})
                x = frame.apply(subtract, [b.at([row, *place]), total], {})
                solved.append(
                    x if node.params["unit"] else frame.apply(divide, [x, a.at([row, row])], {})
                )
                packed.set([builder.affine([(tile.first, 1)], step)], solved[-1])
        with builder.loop(rows) as loop:
            result.set([loop.index, *place], packed.at([loop.index]))

    run_nest(builder, builder.plan(tiling.solved_columns, rows, columns), one_column)
    return result


@lowers(upper_cholesky)
def _upper_cholesky(frame: Frame, node: Node, a: Array) -> Array:
    """Blocked, left-looking Cholesky, with the lanes along a row.

    Row `i` of the factor is row `i` of `a`, less the products `factor[k, i] * factor[k]` for each
    earlier `k`, over the root of its diagonal element. The products with all the rows above a tile
    are subtracted from the whole tile at once. Those within the tile follow, row by row.
    """
    builder, size, factor = frame.builder, a.shape[0], allocate(frame.builder, node.type)
    plan = builder.plan(tiling.triangle, size)
    height = plan.height

    def along_row(first: Index, visit: Callable[[Index], None]) -> None:
        with builder.loop(builder.affine([(first, -1)], size), plan.mode) as loop:
            builder.will_change(factor.buffer)
            visit(builder.affine([(first, 1), (loop.index, 1)]))

    def subtract_products(
        source: Array, rows: list[Index], start: Index, count: Index, column: Index
    ) -> None:
        def factors(step: Index) -> list[tuple[Scalar, Scalar]]:
            k = builder.affine([(start, 1), (step, 1)])
            return [(factor.at([k, row]), factor.at([k, column])) for row in rows]

        for row, total in zip(rows, sums_of_products(frame, count, factors)):
            factor.set([row, column], frame.apply(subtract, [source.at([row, column]), total], {}))

    def scale(row: Index, root: Scalar, column: Index) -> None:
        factor.set([row, column], frame.apply(divide, [factor.at([row, column]), root], {}))

    with builder.loop(-(-size // height)) as tiles:
        first, count = builder.piece(tiles.index, height, size)
        rows = [Tile(first, height, size).at(builder, step) for step in range(height)]
        along_row(first, partial(subtract_products, a, rows, 0, first))
        with builder.loop(count) as steps:
            row = builder.affine([(first, 1), (steps.index, 1)])
            along_row(row, partial(subtract_products, factor, [row], first, steps.index))
            root = frame.apply(sqrt, [factor.at([row, row])], {})
            along_row(row, partial(scale, row, root))
            factor.set([row, row], root)
    return factor

"""Tiles: a few sums of products at once, which share their loads."""

from collections.abc import Callable
from typing import NamedTuple

from tangens.compiler.kernel.builder import Builder, Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.frame import Frame
from tangens.compiler.lowering.loops import at_most
from tangens.primitives.elementwise import Elementwise, accumulate, multiply

TILE_ROWS = 6


class Tile(NamedTuple):
    """One side of a tile. Where it runs past the `end`, it repeats the last index."""

    first: Index
    length: int
    end: int

    def at(self, builder: Builder, step: Index) -> Index:
        return at_most(builder, builder.affine([(self.first, 1), (step, 1)]), self.end - 1)


def tile_side(length: int, most: int) -> int:
    """The side that wastes least past the end. Each tile also costs about half a row."""
    return min(range(most, 0, -1), key=lambda n: -(-length // n) * (n + 0.5))


def sums_of_products(
    frame: Frame,
    count: Index,
    factors: Callable[[Index], list[tuple[Scalar, Scalar]]],
    product: Elementwise = multiply,
) -> list[Scalar]:
    """Several at once, whose totals stay in registers and do not wait for one another."""
    builder = frame.builder
    with builder.loop(count) as loop:
        terms = [frame.apply(product, pair, {}) for pair in factors(loop.index)]
        totals = [builder.carry(loop, builder.constant(x.dtype.type(0))) for x in terms]
        for total, term in zip(totals, terms):
            builder.advance(total, frame.apply(accumulate, [total, term], {}))
    return list(map(builder.result, totals))

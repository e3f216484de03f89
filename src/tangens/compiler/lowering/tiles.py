"""Tiles: a few sums of products at once, which share their loads."""

from collections.abc import Callable
from typing import NamedTuple

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.frame import Frame
from tangens.primitives.elementwise import Elementwise, accumulate, multiply


class Tile(NamedTuple):
    """One side of a tile. Where it runs past the `end`, it repeats the last index."""

    first: Index
    length: int
    end: int

    def at(self, builder: Builder, step: Index) -> Index:
        index = builder.affine([(self.first, 1), (step, 1)])
        return builder.at_most(index, self.end - 1) if self.length > 1 else index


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

"""Running sums and products, which NumPy evaluates and a loop compiles."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tangens.algorithms.associative import running, suits_blocks
from tangens.control.map import map_rows
from tangens.control.scan import scan
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.tracer import operand
from tangens.core.types import SMALL, Type, Value
from tangens.primitives.arithmetic import add
from tangens.primitives.elementwise import multiply, select
from tangens.primitives.floats import Pair
from tangens.primitives.indexing import concatenate, read_span
from tangens.primitives.linear import Linear, full, reshape


class Cumulative(Primitive):
    """Combines each element with those before it along `axis`, or after it if `reverse`.

    A product's derivatives are its expansion's. They do not divide, so zeros are no trouble.
    """

    is_native = False

    def __init__(self, name: str, ufunc: np.ufunc, combine: Primitive, identity: float) -> None:
        super().__init__(name)
        self.ufunc, self.combine, self.identity = ufunc, combine, identity

    def evaluate(self, x: Value, axis: int, reverse: bool) -> Value:
        flipped = axis if reverse else ()
        return np.flip(self.ufunc.accumulate(np.flip(x, flipped), axis, x.dtype), flipped)

    def result_type(self, x: Type, axis: int, reverse: bool) -> Type:
        return x

    def expand(self, x: Value, axis: int, reverse: bool) -> Value:
        length, way = x.shape[axis], -1 if reverse else 1
        if not x.size:
            return x
        if suits_blocks(length):
            flipped = read_span(x, axis, range(length)[::way])
            return read_span(running(self.ufunc, flipped, axis), axis, range(length)[::way])
        if x.size <= SMALL:
            rows = [read_span(x, axis, range(at, at + 1)) for at in range(length)]
            return concatenate(list(accumulate(rows[::way], self.combine))[::way], axis)

        def run(rows: Value) -> Value:
            start = full(rows.shape[1:], self.identity, x.dtype)
            if x.dtype.kind == "c":
                return operand(
                    scan(self._complex_step, (start, np.True_), rows, reverse=reverse)[1]
                )
            return operand(scan(self._step, start, rows, reverse=reverse)[1])

        count = math.prod(x.shape[:axis])
        if count == 1:
            return reshape(run(reshape(x, x.shape[axis:])), x.shape)
        blocks = operand(reshape(x, (count, *x.shape[axis:])))
        (totals,), _, _ = map_rows(self.name, lambda _, rows: ([run(rows)], []), count, [blocks])
        return reshape(totals, x.shape)

    def _step(self, total: Value, row: Value) -> tuple[Value, Value]:
        total = self.combine(total, row)
        return total, total

    def _complex_step(self, carry: Pair, row: Value) -> tuple[Pair, Value]:
        """The first row passes as it is, since even `1 * z` changes infinities and signed zeros."""
        total = select(carry[1], row, self.combine(carry[0], row))
        return (total, np.False_), total

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(args[0], axis=params["axis"] + 1, reverse=params["reverse"])


class CumulativeSum(Cumulative, Linear):
    def transpose(self, cotangent: Value, x: Type, axis: int, reverse: bool) -> Value:
        return self(cotangent, axis=axis, reverse=not reverse)


running_sum = CumulativeSum("cumsum", np.add, add, -0.0)  # Adding +0.0 would lose a zero's sign.
running_product = Cumulative("cumprod", np.multiply, multiply, 1)

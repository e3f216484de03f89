"""Tells the scheduler how a loop would touch memory, by lowering one of its steps on trial."""

from bisect import bisect_left
from collections.abc import Sequence

from tangens.compiler.kernel.ir import Scalar, Statement, buffers_of
from tangens.compiler.lowering.arrays import Array
from tangens.compiler.lowering.builder import Builder, Visit
from tangens.core.caching import cached_property
from tangens.core.types import INT64, Shape


class Trial:
    """The `Accesses` of a `visit` that reads these `sources`. It is lowered only if need be."""

    def __init__(
        self, builder: Builder, shape: Shape, visit: Visit, sources: Sequence[Array] = ()
    ) -> None:
        self.builder, self.shape, self.visit = builder, shape, visit
        self._is_piecewise = any(x.is_piecewise for x in sources)

    @staticmethod
    def of(array: Array) -> "Trial":
        return Trial(array.builder, array.shape, array.at, [array])

    @cached_property
    def _step(self) -> tuple[list[Statement], list[Scalar]]:
        return self.builder.tried(self.shape, self.visit)

    @cached_property
    def strides(self) -> list[list[int | None]]:
        statements, indices = self._step
        addresses = [x.args[0] for x in statements if buffers_of(x)]
        return [[_stride(address, index) for address in addresses] for index in indices]

    def breakpoints(self, axis: int) -> set[int]:
        if not self._is_piecewise:
            return set()
        statements, indices = self._step
        tests = (x for x in statements if isinstance(x, Scalar) and x.op == "less")
        return {_turning_point(test, indices[axis]) for test in tests}


def _turning_point(less: Scalar, index: Scalar) -> int:
    """The first value of an index at which a test differs from before. 0 if that is not known."""
    lines = []
    for side in less.args:
        terms, factors, offset = side.as_affine()
        if side.dtype != INT64 or (side.op != "constant" and terms != (index,)):
            return 0
        lines.append((0, side.low) if side.op == "constant" else (factors[0], offset))
    (a, b), (c, d) = lines
    steps = range(index.high + 1)
    return bisect_left(steps, True, key=lambda i: (a * i + b < c * i + d) != (b < d))


def _stride(address: Scalar, index: Scalar) -> int | None:
    args, factors, _ = address.as_affine()
    terms = dict(zip(args, factors))
    stride = abs(terms.pop(index, 0))
    return None if any(_depends(term, index) for term in terms) else stride


def _depends(value: Scalar, index: Scalar) -> bool:
    pending, seen = [value], set()
    while pending:
        seen.add(value := pending.pop())
        pending += [arg for arg in value.args if arg not in seen and arg.block is index.block]
    return index in seen

"""The reductions that are not linear."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.interpreter import Params, current
from tangens.core.primitive import Applied, Pieces, Tangents
from tangens.core.types import Shape, Type, Value
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import concatenate, read_span
from tangens.primitives.linear import (
    Reduction,
    full,
    iota,
    masked,
    reduce_sum,
    reshape,
    spread,
    transpose,
)


class Extremum(Reduction):
    """The largest or smallest element. Those that tie for it share the derivative equally."""

    expand_complex = False  # Complex numbers have no order.
    has_plain_vjp = True

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        result, (tangent,) = current().apply(self, args, params), tangents
        assert tangent
        chosen, count = _ties(args[0], result, params["axes"])
        return result, masked(
            lambda x: reduce_sum(select(chosen, x, 0), params["axes"]) / count, tangent
        )

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        chosen, count = _ties(applied.args[0], applied.result, applied.params["axes"])

        def shared(x: Value) -> Value:
            return select(chosen, spread(x / count, chosen.shape, applied.params["axes"]), 0)

        return [masked(shared, cotangent)]

    def pieces(self, *types: Type, **params: Any) -> Pieces | None:
        """A label is the place of the element that is chosen."""
        (type,), axes = types, params["axes"]
        worst, lead = (-np.inf, 1) if self.ufunc is np.maximum else (np.inf, -1)

        def places() -> Value:
            return reshape(iota(length=type.size), type.shape)

        def is_chosen(place: Value) -> Value:
            return places() == spread(place, type.shape, axes)

        def label(x: Value) -> Value:
            return reduce_min(select(_ties(x, self(x, axes), axes)[0], places(), x.size), axes)

        def chosen(place: Value, x: Value) -> Value:
            return reduce_sum(select(is_chosen(place), x, 0), axes)

        def margins(place: Value, x: Value) -> list[Value]:
            return [lead * (chosen(place, x) - self(select(is_chosen(place), worst, x), axes))]

        return Pieces(margins, label, chosen, is_kink=True) if type.dtype.kind == "f" else None


def _ties(x: Value, extremum: Value, axes: Shape) -> tuple[Value, Value]:
    chosen = (x == spread(extremum, x.shape, axes)) | (x != x)
    return chosen, reduce_sum(convert(chosen, x.dtype), axes)


class Product(Reduction):
    def expand(self, x: Value, axes: Shape) -> Value:
        """A tree of products. Its derivatives do not divide, so zeros are no trouble."""
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        shape = tuple(x.shape[axis] for axis in kept)
        count = math.prod(x.shape[axis] for axis in axes)
        if count == 0:
            return full(shape, 1, x.dtype)
        x = reshape(transpose(x, [*axes, *kept]), (count, *shape))
        while (count := len(x)) > 1:
            half = count // 2
            pairs = read_span(x, 0, range(half)) * read_span(x, 0, range(half, 2 * half))
            x = concatenate([pairs, read_span(x, 0, range(2 * half, count))], 0)
        return reshape(x, shape)

    expand_complex = expand


reduce_max = Extremum("max", np.maximum)
reduce_min = Extremum("min", np.minimum)
reduce_prod = Product("prod", np.multiply)

"""The matrix product."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.interpreter import Params, current
from tangens.core.primitive import Primitive, Section, Slopes, bind
from tangens.core.slope import Slope, Zeros
from tangens.core.types import Type, Value
from tangens.primitives.elementwise import absorbing_multiply, add_slopes, complex_product, multiply
from tangens.primitives.linear import batch_length, move_axis, reshape, without


class Matmul(Primitive):
    """`[..., m, k]` times `[..., k, n]`, with the same leading axes.

    If `absorbing`, a term with a zero factor is zero whatever its other factor is.
    """

    is_native = True

    def __call__(self, a: Value, b: Value, absorbing: bool = False) -> Value:
        if a.shape[-1] == 1:
            return (absorbing_multiply if absorbing else multiply)(a, b)
        return bind(self, a, b, absorbing=absorbing)

    def evaluate(self, a: Value, b: Value, absorbing: bool) -> Value:
        product = a @ b
        if absorbing and np.isnan(product).any():
            terms = (
                absorbing_multiply.evaluate(a[..., :, k, None], b[..., None, k, :])
                for k in range(a.shape[-1])
            )
            return sum(terms)
        return product

    def expand_complex(self, a: Value, b: Value, absorbing: bool) -> tuple[Value, Value]:
        return complex_product(self, a, b, absorbing=absorbing)

    def evaluate_on_gpu(self, xp: Any, a: Value, b: Value, absorbing: bool) -> Value:
        return a @ b

    def result_type(self, a: Type, b: Type, absorbing: bool) -> Type:
        if (*a.shape[:-2], a.shape[-1], a.dtype) != (*b.shape[:-1], b.dtype):
            raise ValueError(f"matmul does not take {a} and {b}")
        return Type((*a.shape[:-1], b.shape[-1]), a.dtype)

    def forward(self, args: Sequence[Value], slopes: Slopes, params: Params) -> tuple[Any, Any]:
        (a, b), (left, right) = args, slopes
        terms = (
            left and self._chain(left, left.value, b, **params),
            right and self._chain(right, a, right.value, **params),
        )
        return current().apply(self, args, params), add_slopes(*terms)

    def pull(
        self,
        cotangent: Any,
        running: Slopes,
        active: Sequence[bool],
        result: Any,
        args: Any,
        params: Params,
    ) -> Slopes:
        (a, b), value = args, cotangent.value
        return [
            self._chain(cotangent, value, _flip(b), **params) if active[0] else None,
            self._chain(cotangent, _flip(a), value, **params) if active[1] else None,
        ]

    def _chain(self, slope: Slope, a: Value, b: Value, absorbing: bool) -> Slope:
        zeros = Zeros.MASKED if absorbing else slope.zeros
        return Slope(self(a, b, zeros is Zeros.MASKED), zeros)

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        (a, b), length = args, batch_length(args, mapped)
        if all(mapped):
            return self(a, b, **params)
        if mapped[1]:
            return _flip(self.batch([_flip(b), _flip(a)], [True, False], params))
        # One factor is shared, so the batch becomes more rows of a single product.
        *leading, m, k = a.shape[1:]
        rows = reshape(move_axis(a, 0, len(leading)), (*leading, length * m, k))
        product = reshape(self(rows, b, **params), (*leading, length, m, b.shape[-1]))
        return move_axis(product, len(leading), 0)

    def section(self, axis: int, a: Type, b: Type, absorbing: bool) -> Section | None:
        if axis < a.ndim - 2:
            return Section([axis, axis], lambda _, x, y: self(x, y, absorbing))
        # A row of the result needs that row of `a`, and a column that column of `b`.
        (*leading, m, k), n = a.shape, b.shape[-1]
        axes, m, n = ([axis, None], 1, n) if axis == len(leading) else ([None, axis], m, 1)

        def compute(_: Value, x: Value, y: Value) -> Value:
            product = self(reshape(x, (*leading, m, k)), reshape(y, (*leading, k, n)), absorbing)
            return reshape(product, without(product.shape, axis))

        return Section(axes, compute)


def _flip(x: Value) -> Value:
    if 1 in x.shape[-2:]:
        return reshape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return move_axis(x, x.ndim - 1, x.ndim - 2)


matmul = Matmul("matmul")

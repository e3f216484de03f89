"""The matrix product."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tangens.core.interpreter import Params, current
from tangens.core.primitive import Applied, Primitive, Section, Tangents, bind
from tangens.core.tangent import CANCELLED, POLE, Mask, Tangent, Zeros, derived
from tangens.core.tracer import Tracer, operand
from tangens.core.types import Shape, Type, Value
from tangens.primitives.elementwise import (
    absorbing_multiply,
    add_tangents,
    complex_product,
    multiply,
)
from tangens.primitives.linear import batch_length, broadcast, move_axis, moved, reshape, without


class _Product(Primitive):
    """On NumPy's values it is `a @ b`, where the factors have the same leading axes."""

    has_plain_vjp = True

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        (a, b), (wants_a, wants_b) = applied.args, applied.active
        of_a = of_b = None
        if wants_a:
            of_a = _product(cotangent, b.mT) if b.ndim > 1 else np.multiply.outer(cotangent, b)
        if wants_b:
            of_b = _product(a.mT, cotangent) if a.ndim > 1 else np.multiply.outer(a, cotangent)
        return of_a, of_b


class Matmul(_Product):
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

    def result_type(self, a: Type, b: Type, absorbing: bool) -> Type:
        if (*a.shape[:-2], a.shape[-1], a.dtype) != (*b.shape[:-1], b.dtype):
            raise ValueError(f"matmul does not take {a} and {b}")
        return Type((*a.shape[:-1], b.shape[-1]), a.dtype)

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        (a, b), (left, right) = args, tangents
        terms = (
            left and self._chain(left, b, not right, is_left=True, **params),
            right and self._chain(right, a, not left, is_left=False, **params),
        )
        return current().apply(self, args, params), add_tangents(*terms)

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        (a, b), (left, right) = applied.args, applied.active
        return [
            self._chain(cotangent, _flip(b), not right, is_left=True, **applied.params)
            if left
            else None,
            self._chain(cotangent, _flip(a), not left, is_left=False, **applied.params)
            if right
            else None,
        ]

    def _chain(
        self, tangent: Tangent, factor: Value, is_constant: bool, is_left: bool, absorbing: bool
    ) -> Tangent:
        """The tangent times the other factor, whose zeros are structural if it is a constant."""
        value, zeros = tangent.value, Zeros.MASKED if absorbing else tangent.zeros
        cancels = zeros is Zeros.MASKED or bool(is_constant and tangent.hazards & POLE)
        product = operand(self(value, factor, cancels) if is_left else self(factor, value, cancels))
        result, inner = Tangent(product, zeros, tangent.hazards), -1 if is_left else -2
        shape, support = value.shape, tangent.full_support()
        if not is_constant:
            if tangent.hazards & CANCELLED and (
                tangent.zeros or tangent.support
            ):  # As in `d @ d`, where `d` is `x - x`.
                result.support = Mask(lambda: _any(value != 0, inner) | (product != 0))
            elif tangent.zeros or tangent.support:
                result.support = derived(lambda x: _any(broadcast(x, shape), inner), support)
        elif tangent.support:  # A zero is structural, unless one that is not went into it.
            result.support = derived(
                lambda x: (product != 0) | _any(x & (value == 0), inner), support
            )
        elif not tangent.zeros:  # Only a whole line of zeros in the factor makes a structural one.
            result.support = Mask(lambda: _any(factor != 0, -3 - inner))
            if type(factor) is np.ndarray and (isinstance(product, Tracer) or not product.all()):
                result.support.get()  # Now, since the user may write to a plain array.
            elif type(factor) is np.ndarray:
                result.support = None
        if tangent.poles:
            result.poles = derived(lambda x: _any(broadcast(x, shape), inner), tangent.poles)
        return result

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


class Contract(_Product):
    """Sums over the last axis of `a` and the first of `b`, as one matrix product.

    It stays whole only for vectors and matrices on a plain tape, which it spares three reshapes.
    """

    def __call__(self, a: Value, b: Value) -> Value:
        here, right = current(), b.shape
        is_whole = here.is_plain and not here.is_linear and right[0] > 1
        is_whole = is_whole and len(a.shape) <= 2 and len(right) <= 2
        return bind(self, a, b) if is_whole else self.expand(a, b)

    def expand(self, a: Value, b: Value) -> Value:
        left, right = map(reshape, (a, b), _as_matrices(a.shape, b.shape))
        return reshape(matmul(left, right), a.shape[:-1] + b.shape[1:])

    def evaluate(self, a: Value, b: Value) -> Value:
        return a @ b

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        shapes = [x.shape for x in applied.args]
        left, right = map(reshape, applied.args, _as_matrices(*shapes))
        cotangent = moved(partial(reshape, shape=(len(left), right.shape[1])), cotangent)
        as_product = applied._replace(args=(left, right), params={"absorbing": False})
        terms = matmul.vjp(cotangent, as_product)
        return [x and moved(partial(reshape, shape=shape), x) for x, shape in zip(terms, shapes)]


def _as_matrices(a: Shape, b: Shape) -> tuple[Shape, Shape]:
    return (math.prod(a[:-1]), a[-1]), (b[0], math.prod(b[1:]))


def _product(a: Value, b: Value) -> Value:
    return a * b if a.shape[-1] == 1 and a.ndim == b.ndim else a @ b


def _any(flags: Value, axis: int) -> Value:
    return flags.any(axis, keepdims=True)


def _flip(x: Value) -> Value:
    if 1 in x.shape[-2:]:
        return reshape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2]))
    return move_axis(x, x.ndim - 1, x.ndim - 2)


matmul = Matmul("matmul")
contract = Contract("contract")

"""The least-squares problem as a primitive, which `lstsq` and `pinv` are built on."""

from functools import partial
from typing import Any, NamedTuple

from tangens.core.interpreter import EVALUATION
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import Tangent
from tangens.core.types import Type, Value, type_of
from tangens.numpy.linalg.matrices import adjoint, as_column, conjugate, keep_masked_columns
from tangens.numpy.linalg.primitive import LinalgPrimitive
from tangens.primitives.elementwise import add_tangents, select
from tangens.transforms.forward import apply_linear
from tangens.transforms.reverse import transpose_linear


class Factored(NamedTuple):
    """A matrix whose pseudo-inverse is `v @ diag(reciprocals) @ adjoint(u)`.

    Only `a` has a derivative. A singular value that counts as zero has a reciprocal of zero.
    """

    a: Value
    u: Value
    reciprocals: Value
    v: Value

    def adjoint(self) -> "Factored":
        return Factored(adjoint(self.a), self.v, self.reciprocals, self.u)

    def conjugate(self) -> "Factored":
        return Factored(*map(conjugate, self))

    def solve(self, b: Value) -> list[Value]:
        """The least-squares solution of `a @ x = b`, and its residual."""
        results: list[Value] = _least_squares(b, *self)
        return results

    def solve_tangent(self, b: Tangent) -> list[Tangent]:
        return [keep_masked_columns(b, x) for x in self.solve(b.value)]

    def tangents(self, x: Value, r: Value, da: Value) -> list[Value]:
        """Golub and Pereyra's derivative at a fixed rank, as more problems of the same kind.

        So at no order is a pseudo-inverse multiplied by `a`, nor a residual found by subtracting
        `a @ x`. Either would square the condition number.
        """
        other = self.adjoint()
        y, _ = other.solve(adjoint(da) @ r)
        _, in_null_space = other.solve(adjoint(da) @ other.solve(x)[0])
        dx, dr = self.solve(-(da @ x))
        return [dx + self.solve(y)[0] + in_null_space, dr - y]


class LeastSquares(LinalgPrimitive):
    """`Factored.solve`. Unlike the SVD's, its derivatives hold where singular values repeat."""

    has_many_results = True

    def result_type(self, b: Type, a: Type, *_: Type) -> tuple[Type, Type]:
        return Type((*a.shape[:-2], a.shape[-1], b.shape[-1]), b.dtype), b

    def evaluate(self, *args: Value) -> list[Value]:
        return EVALUATION.run(self.expand, *args)

    def expand(self, b: Value, a: Value, u: Value, reciprocals: Value, v: Value) -> list[Value]:
        parts, is_dropped = adjoint(u) @ b, as_column(reciprocals == 0)
        if u.shape[-1] == u.shape[-2]:  # At full rank this is exactly zero, as it must be.
            residual = u @ select(is_dropped, parts, 0)
        else:
            residual = b - u @ select(is_dropped, 0, parts)
        return [v @ (as_column(reciprocals) * parts), residual]

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        (db, da, *_), matrix, none = tangents, Factored(*applied.args[1:]), [None, None]
        linear = partial(matrix.tangents, *applied.result)
        by_a = apply_linear(linear, [type_of(matrix.a)], [da]) if da else none
        return list(map(add_tangents, by_a, matrix.solve_tangent(db) if db else none))

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        (dx, dr), matrix, da, db = cotangent, Factored(*applied.args[1:]), None, None
        if applied.active[0]:
            db = add_tangents(
                dx and matrix.adjoint().conjugate().solve_tangent(dx)[0],
                dr and matrix.conjugate().solve_tangent(dr)[1],
            )
        if applied.active[1]:
            linear = partial(matrix.tangents, *applied.result)
            (da,) = transpose_linear(linear, [type_of(matrix.a)], [True])[1](cotangent)
        return [db, da, None, None, None]


_least_squares = LeastSquares("least_squares")

"""Linear systems and inverses."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tangens.control.execution import disable_jit
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION, Params
from tangens.core.primitive import Applied, Rule, Tangents, bind
from tangens.core.tangent import Tangent, Zeros
from tangens.core.tracer import operand
from tangens.core.types import Type, Value
from tangens.numpy.dispatch import as_operand
from tangens.numpy.linalg import gpu
from tangens.numpy.linalg.arguments import (
    checked_square,
    floats,
    from_scipy,
    like_numpy,
    like_scipy,
    option,
    squares,
)
from tangens.numpy.linalg.matrices import (
    as_column,
    conjugate,
    flip,
    identity_like,
    keep_masked_columns,
    triangle,
)
from tangens.numpy.linalg.primitive import (
    MatrixPrimitive,
    algorithms,
    triangular_algorithms,
    unless_unfit,
)
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import add_tangents, common_shape
from tangens.primitives.linear import broadcast, move_axis, reshape

_SINGULAR = "Singular matrix"


class Solve(MatrixPrimitive):
    """The `x` with `a @ x = b`, or with `a.T @ x = b` if `transposed`.

    It states both its derivatives, as the other primitives' are transposed by way of it.
    """

    cure = "The system has no unique solution. Use lstsq or pinv, or add to the diagonal."
    has_plain_vjp = True

    def __call__(self, a: Value, b: Value, transposed: bool = False, **form: bool) -> Value:
        return bind(self, a, b, transposed=transposed, **form)[0] if b.size else b

    def types(self, a: Type, b: Type, **_: bool) -> list[Type]:
        return [b]

    evaluate_on_gpu: Rule = staticmethod(gpu.solve)

    def plain(self, a: Value, b: Value, transposed: bool, **_: bool) -> list[Value]:
        return [np.linalg.solve(a.mT if transposed else a, b)]

    def single(self, a: Value, b: Value, **params: bool) -> list[Value]:
        return [algorithms(a, b).solve(a, b, **params)]

    def part_read(self, tangent: Tangent, **_: bool) -> Tangent:
        """A tangent of the matrix, without the elements that play no part."""
        return tangent

    def push(self, tangents: Tangents, applied: Applied) -> Any:
        (a, _), params, (x,), *_ = applied
        da, db = tangents
        if da:
            change = self.part_read(da, **params).value
            change = flip(change) if params["transposed"] else change
            db = add_tangents(db, Tangent(-matmul(change, x, da.zeros is Zeros.MASKED), da.zeros))
        assert db
        return [self._solve_tangent(a, db, params)]

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        (a, _), params, (x,), *_ = applied
        transposed = params["transposed"]
        db = self._solve_tangent(a, cotangent[0], params | {"transposed": not transposed})
        if not applied.active[0]:
            return [None, db]
        left, right = (x, -db.value) if transposed else (-db.value, x)
        da = Tangent(matmul(left, flip(right), db.zeros is Zeros.MASKED), db.zeros)
        return [self.part_read(da, **params), db]

    def _solve_tangent(self, a: Value, tangent: Tangent, params: Params) -> Tangent:
        return keep_masked_columns(tangent, self(a, tangent.value, **params))


class SolveTriangular(Solve):
    """Reads only the `lower` or the upper triangle, and takes the diagonal for ones if `unit`."""

    evaluate_on_gpu = staticmethod(gpu.substitute)

    def plain(self, a: Value, b: Value, transposed: bool, **form: bool) -> list[Value]:
        if not (form["unit"] or a.diagonal(0, -2, -1).all()):
            raise np.linalg.LinAlgError(_SINGULAR)
        if a.ndim > 2:  # SciPy would loop in Python.
            with disable_jit(False):
                return EVALUATION.run(self.expand, a, b, transposed=transposed, **form)
        # SciPy's `solve_triangular` wakes OpenBLAS's threads however small the system is.
        solve, trans = from_scipy("get_blas_funcs")("trsm", (a,)), int(transposed)
        return [solve(1, a.T, b.T, 1, not form["lower"], trans, form["unit"]).T]

    def single(self, a: Value, b: Value, **params: bool) -> list[Value]:
        return [triangular_algorithms(a, b).solve_triangular(a, b, **params)]

    def part_read(self, tangent: Tangent, **form: bool) -> Tangent:
        return Tangent(triangle(tangent.value, form["lower"], form["unit"]), Zeros.MASKED)


eliminate = Solve("solve")
substitute = partial(SolveTriangular("solve_triangular"), unit=False)


def _solved(name: str, a: Any, b: Any, solver: Callable[[Value, Value], Value]) -> Value:
    """Apply a solver for matching stacks to any right-hand side that broadcasts."""
    a, b = floats(a, b)
    size = checked_square(name, a).shape[-1]
    if not b.shape or b.shape[-min(b.ndim, 2)] != size:
        cause = f"linalg.{name} cannot pair a matrix of shape {a.shape} with {b.shape}"
        cure = f"Pass a vector of {size} or matrices of {size} rows, such as b[..., None]."
        raise ValueError(explain(cause, cure))
    sides = as_column(b) if b.ndim == 1 else b
    if a.ndim == 2:  # One matrix serves all, so the stack becomes more columns.
        wide = move_axis(sides, sides.ndim - 2, 0)
        x = solver(a, reshape(wide, (size, math.prod(wide.shape[1:]))))
        x = move_axis(reshape(x, wide.shape), 0, sides.ndim - 2)
    else:
        leading = common_shape(name, [a.shape[:-2], sides.shape[:-2]])
        x = solver(*(broadcast(m, (*leading, *m.shape[-2:])) for m in (a, sides)))
    x = unless_unfit(x, _SINGULAR, a, b)
    return release(operand(reshape(x, x.shape[:-1]) if b.ndim == 1 else x))


def inverse(a: Value) -> Value:
    return eliminate(a, broadcast(identity_like(a), a.shape))


@like_numpy
def solve(a: Any, b: Any) -> Value:
    return _solved("solve", a, b, eliminate)


@like_numpy
def inv(a: Any) -> Value:
    return unless_unfit(inverse(a := squares("inv", a)), _SINGULAR, a)


@like_scipy
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    transposed = option("trans", trans, {x: x not in (0, "N") for x in (0, 1, 2, "N", "T", "C")})
    solver = partial(substitute, transposed=transposed, lower=bool(lower), unit=bool(unit_diagonal))
    if trans in (2, "C"):
        a = conjugate(as_operand(a))
    return _solved("solve_triangular", a, b, solver)


@like_scipy
def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    factor, lower = c_and_lower[0], bool(c_and_lower[1])

    def solver(c: Value, sides: Value) -> Value:
        first, second = (c, conjugate(c)) if lower else (conjugate(c), c)
        half = substitute(first, sides, not lower, lower=lower)
        return substitute(second, half, lower, lower=lower)

    return _solved("cho_solve", factor, b, solver)


@like_numpy
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Value:
    a, b = floats(a, b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return solve(a.reshape(-1, math.prod(shape)), b.ravel()).reshape(shape)


@like_numpy
def tensorinv(a: Any, ind: int = 2) -> Value:
    a = as_operand(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshape(math.prod(rows), math.prod(columns))).reshape(columns + rows)

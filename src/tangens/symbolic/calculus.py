"""Derivatives of expressions, and the operators of vector calculus."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, overload

from tangens.core.errors import explain
from tangens.symbolic.arrays import array_of, constant, minus, plus
from tangens.symbolic.binding import as_variables
from tangens.symbolic.calls import all_entries, entry
from tangens.symbolic.derivatives import Mode, by_entries, derivative, directional_derivative
from tangens.symbolic.dimensions import D2, D3, ShapeError, describe, same_shape
from tangens.symbolic.entrywise import as_number
from tangens.symbolic.expression import NONCOMMUTING, Expression
from tangens.symbolic.matrices import trace
from tangens.symbolic.nodes import Const, Var
from tangens.symbolic.shaped import M, Matrix, N, Scalar, ScalarLike, Vector

Y = TypeVar("Y", bound=Expression)
Of = TypeVar("Of", bound=Expression, covariant=True)
Scalars = Sequence[ScalarLike]


@overload
def diff(y: Y, x: Scalar, /, *more: Scalar | int, mode: Mode = None) -> Y: ...
@overload
def diff(y: Scalar, x: Vector[N], /, *, mode: Mode = None) -> Vector[N]: ...
@overload
def diff(y: Scalar, x: Matrix[M, N], /, *, mode: Mode = None) -> Matrix[M, N]: ...
@overload
def diff(y: Vector[M], x: Vector[N], /, *, mode: Mode = None) -> Matrix[M, N]: ...
@overload
def diff(y: Scalar, x: Vector[M], z: Vector[N], /, *, mode: Mode = None) -> Matrix[M, N]: ...
@overload
def diff(y: Y, x: Expression, /, *, direction: Any) -> Y: ...
@overload
def diff(y: Any, x: Expression, /, *more: Expression | int, mode: Mode = None) -> Any: ...
def diff(y: Any, x: Any, /, *more: Any, mode: Mode = None, direction: Any = None) -> Any:
    """The derivative of `y` with respect to `x`, and then to each further variable.

    An integer after a variable is the order of the derivative with respect to it.
    The result has the axes of `y`, then those of each variable. With `direction`, it is the
    directional derivative, and has the shape of `y`. For a variable `q` that does not commute, the
    default direction is the variable `dq`. `mode` is "forward" or "reverse"; the default is the
    cheaper one.

    >>> from tangens.symbolic import var
    >>> x, y = var("x"), var("y")
    >>> diff(x**3 * y**2, x, 2, y)
    12*x*y
    """
    result = y = as_number(y)
    for variable in _repeated([x, *more]):
        if direction is None:
            result = derivative(result, variable, mode)
        else:
            seed = constant(direction)
            same_shape("differentiate along the pair", variable.shape, seed.shape)
            result = directional_derivative(result, {variable: seed})
    return _keep_variables(result, y)


def _keep_variables(result: Expression, y: Expression) -> Expression:
    """Keep the variables of `y` alive with its derivative, so that a call can still name them."""
    earlier = () if type(result) is Const else vars(result).get("_dropped", ())
    vars(result)["_dropped"] = {*earlier, *vars(y).get("_dropped", ()), *y.variables}
    return result


def _repeated(items: Sequence[Any]) -> list[Var]:
    """Each variable, as many times as the number after it says."""
    found: list[Var] = []
    for previous, item in zip([None, *items], items):
        if isinstance(previous, Expression) and hasattr(item, "__index__"):
            if item < 0:
                cause = f"there is no derivative of order {item}"
                raise ValueError(explain(cause, "Give 0 or more."))
            found += [found.pop()] * item
        elif type(item) is Var:
            found.append(item)
        else:
            cause = f"cannot differentiate in {item!r}, which is not a variable"
            raise TypeError(explain(cause, "Give a variable, then its order as an integer."))
    return found


@dataclass(frozen=True, eq=False)
class d(Generic[Of]):
    """A differential. `d(y) / d(x)` is `diff(y, x)`.

    >>> from tangens.symbolic import var
    >>> x = var("x")
    >>> d(x**3) / d(x)
    3*x**2
    """

    of: Of

    @overload
    def __truediv__(self, other: d[Scalar]) -> Of: ...
    @overload
    def __truediv__(self: d[Scalar], other: d[Vector[N]]) -> Vector[N]: ...
    @overload
    def __truediv__(self: d[Scalar], other: d[Matrix[M, N]]) -> Matrix[M, N]: ...
    @overload
    def __truediv__(self: d[Vector[M]], other: d[Vector[N]]) -> Matrix[M, N]: ...
    @overload
    def __truediv__(self, other: d[Expression]) -> Any: ...
    def __truediv__(self, other: Any) -> Any:
        if not isinstance(other, d):
            raise TypeError(explain("d(y) can be divided only by d(x)", "Write d(y) / d(x)."))
        return diff(self.of, other.of)

    def __repr__(self) -> str:
        return f"d({self.of})"


def _coordinates(y: Expression, variables: Sequence[Any]) -> list[Var]:
    """One variable with axes, or several scalars. By default, those of `y` in order of name."""
    found = as_variables(variables or y.variables)
    if not found or (len(found) > 1 and any(x.shape for x in found)):
        cure = "Give one vector or matrix variable, or several scalar ones."
        raise ShapeError(explain("these variables do not make a vector of coordinates", cure))
    if any(x.traits & NONCOMMUTING for x in found):
        cause = "a variable that does not commute has only directional derivatives"
        raise TypeError(explain(cause, "Use diff(y, q, direction=h)."))
    return found


def _jacobian(y: Expression, coordinates: list[Var], mode: Mode) -> Expression:
    if coordinates[0].shape:
        return _keep_variables(derivative(y, coordinates[0], mode), y)
    return _keep_variables(by_entries(y, coordinates, mode, (len(coordinates),)), y)


def _with_axes(name: str, y: Any, ndim: int) -> Expression:
    expression = as_number(y)
    if expression.ndim != ndim:
        cause = f"{name} takes a {'vector' if ndim else 'scalar'}, not {describe(expression.shape)}"
        raise ShapeError(explain(cause, "For any shapes, use jacobian or diff."))
    return expression


@overload
def grad(y: Scalar, x: Vector[N], /, *, mode: Mode = None) -> Vector[N]: ...
@overload
def grad(y: Scalar, x: Matrix[M, N], /, *, mode: Mode = None) -> Matrix[M, N]: ...
@overload
def grad(y: Scalar, a: Scalar, b: Scalar, /, *, mode: Mode = None) -> Vector[D2]: ...
@overload
def grad(y: Scalar, a: Scalar, b: Scalar, c: Scalar, /, *, mode: Mode = None) -> Vector[D3]: ...
@overload
def grad(y: Scalar, /, *variables: Scalar | Sequence[Scalar], mode: Mode = None) -> Vector[Any]: ...
def grad(y: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The gradient of a scalar, in one vector or matrix variable or in several scalar ones.

    >>> from tangens.symbolic import var
    >>> x, y = var("x"), var("y")
    >>> grad(x**2 * y, x, y)
    [2*x*y, x**2]
    """
    return jacobian(_with_axes("grad", y, 0), *variables, mode=mode)


@overload
def jacobian(y: Vector[M], x: Vector[N], /, *, mode: Mode = None) -> Matrix[M, N]: ...
@overload
def jacobian(
    y: Vector[M], /, *xs: Scalar | Sequence[Scalar], mode: Mode = None
) -> Matrix[M, Any]: ...
@overload
def jacobian(y: Expression | Scalars, /, *variables: Any, mode: Mode = None) -> Any: ...
def jacobian(y: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The derivatives of a vector or a list of scalars: a row for each, a column for each input."""
    y = as_number(y)
    return _jacobian(y, _coordinates(y, variables), mode)


@overload
def hessian(y: Scalar, x: Vector[N], /, *, mode: Mode = None) -> Matrix[N, N]: ...
@overload
def hessian(
    y: Scalar, /, *xs: Scalar | Sequence[Scalar], mode: Mode = None
) -> Matrix[Any, Any]: ...
@overload
def hessian(y: Scalar, x: Matrix[M, N], /, *, mode: Mode = None) -> Any: ...
def hessian(y: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The second derivatives of a scalar."""
    y = _with_axes("hessian", y, 0)
    coordinates = _coordinates(y, variables)
    return _jacobian(_jacobian(y, coordinates, mode), coordinates, mode)


def _divergence(field: Expression, coordinates: list[Var], mode: Mode) -> Expression:
    first = coordinates[0]
    same_shape("take the divergence with", field.shape, first.shape or (len(coordinates),))
    if first.shape:
        return trace(derivative(field, first, mode))
    return plus([derivative(y, x, mode) for y, x in zip(all_entries(field), coordinates)])


@overload
def div(field: Vector[N], x: Vector[N], /, *, mode: Mode = None) -> Scalar: ...
@overload
def div(
    field: Vector[N] | Scalars, /, *xs: Scalar | Sequence[Scalar], mode: Mode = None
) -> Scalar: ...
@overload
def div(field: Scalars, x: Vector[N], /, *, mode: Mode = None) -> Scalar: ...
def div(field: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The divergence of a vector field that has one entry for each coordinate."""
    field = _with_axes("div", field, 1)
    return _divergence(field, _coordinates(field, variables), mode)


@overload
def laplacian(y: Scalar, x: Vector[N], /, *, mode: Mode = None) -> Scalar: ...
@overload
def laplacian(y: Scalar, /, *xs: Scalar | Sequence[Scalar], mode: Mode = None) -> Scalar: ...
def laplacian(y: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The sum of a scalar's second derivatives in each coordinate."""
    y = _with_axes("laplacian", y, 0)
    coordinates = _coordinates(y, variables)
    return _divergence(_jacobian(y, coordinates, mode), coordinates, mode)


@overload
def curl(field: Vector[D3] | Scalars, x: Vector[D3], /, *, mode: Mode = None) -> Vector[D3]: ...
@overload
def curl(
    field: Vector[D3] | Scalars, /, *xs: Scalar | Sequence[Scalar], mode: Mode = None
) -> Vector[D3]: ...
def curl(field: Any, /, *variables: Any, mode: Mode = None) -> Any:
    """The curl of a vector field in three dimensions.

    >>> from tangens.symbolic import var
    >>> x, y, z = var("x"), var("y"), var("z")
    >>> curl([-y, x, 0], x, y, z)
    [0, 0, 2]
    """
    slopes = jacobian(_with_axes("curl", field, 1), *variables, mode=mode)
    if slopes.shape != (3, 3):
        cause = f"curl cannot be taken where the Jacobian is {describe(slopes.shape)}"
        raise ShapeError(explain(cause, "Give a field of three entries, in three coordinates."))
    same_shape("take the curl with", slopes.shape[:1], slopes.shape[1:])
    pairs = ([entry(slopes, (i, j)), entry(slopes, (j, i))] for i, j in ((2, 1), (0, 2), (1, 0)))
    return array_of([minus(*pair) for pair in pairs], slopes.shape[:1])

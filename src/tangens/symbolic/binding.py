"""Calling an expression: giving its variables values, or other expressions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import Parameter, Signature
from keyword import iskeyword
from numbers import Real
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import Shape
from tangens.numpy.dispatch import as_operand
from tangens.symbolic.arrays import ARRAY, MAX_EXPLICIT, constant, is_number
from tangens.symbolic.derivatives import directional_derivative
from tangens.symbolic.dimensions import ShapeError, describe, unify
from tangens.symbolic.entrywise import as_number
from tangens.symbolic.expression import NONCOMMUTING, Expression, postorder
from tangens.symbolic.floats import over_floats, precision_of
from tangens.symbolic.horner import Lowered, lower_once
from tangens.symbolic.hypercomplex import Dual, Hypercomplex, Quaternion
from tangens.symbolic.nodes import VARIABLES, Const, Var, is_call, placeholders
from tangens.symbolic.objects import NumberSystem, Objects, as_array, map_objects
from tangens.symbolic.structures import commutes
from tangens.symbolic.substitution import substitute
from tangens.symbolic.systems import Fractions, number_system_for, to_python
from tangens.tree.containers import tree_flatten, tree_leaves, tree_map

Values = Mapping[Expression, Any]
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
}


def bind_names(root: Expression, /, **given: Any) -> Any:
    """Give variables values or expressions, by name. With a value for each, this is a value."""
    values: dict[Expression, Any] = {x: given[x.name] for x in root.variables if x.name in given}
    is_complete = len(values) == len(root.variables)
    names = [x.name for x in root.variables]
    for name in given.keys() - names:
        # Simplifying drops variables: the derivative of `x*y` in `x` must still take an `x`.
        dropped = VARIABLES.get(name) if is_complete else None
        if dropped is None:
            cure = f"Its variables are {', '.join(names)}." if names else "It is a constant."
            raise TypeError(explain(f"the expression has no variable {name!r}", cure))
        values[dropped] = given[name]
    return _bind(root, values, is_complete)


def _bind(root: Expression, values: Values, is_complete: bool = True) -> Any:
    values = {x: _checked(x, value) for x, value in values.items()}
    if is_complete and not any(map(_is_symbolic, values.values())):
        return evaluate(root, values)
    new = {x: _replacement(x, value) for x, value in values.items()}
    reordered = [x for x in new if new[x].traits & ~x.traits & NONCOMMUTING]
    if reordered:
        # Products of these variables have lost their order. That is harmless if only one value does
        # not commute, or if all such values are numbers that do commute with one another.
        unordered = {x: new.get(x, x) for x in postorder([root]) if not x.operands}
        unordered = {x: y for x, y in unordered.items() if y.traits & NONCOMMUTING}
        if len(unordered) > 1 and any(y.variables for y in unordered.values()):
            raise _not_commuting(reordered[0])
        _check_order((x, values.get(x, getattr(x, "value", None))) for x in unordered)
    return substitute(root, new)


def _checked(variable: Expression, value: Any) -> Any:
    """The value as a single number, an array, a tracer or an expression. Anything else raises."""
    if isinstance(value, Expression | Tracer | float | int) or (
        is_number(value) and not hasattr(value, "__array__")
    ):
        return value
    if isinstance(value, list | tuple):
        if _holds(value, Expression):
            return constant(value)
        if _holds(value, Tracer):
            return as_operand(value)
    array: Any = value if isinstance(value, np.ndarray | np.generic) else np.asarray(value)
    if array.dtype.kind in "biufc" or (
        array.dtype == object and all(is_number(x) for x in array.flat)
    ):
        return array[()]
    cause = f"the value for {variable} is of type {type(value).__name__}"
    raise TypeError(explain(cause, "Give it a number, an array or an expression."))


def _holds(value: object, kind: type) -> bool:
    return any(isinstance(leaf, kind) for leaf in tree_leaves(value))


def _scalars_in(value: object) -> list[Any]:
    """The numbers in a value that decide the type of the result."""
    if isinstance(value, np.ndarray):
        return list(value.flat) if value.dtype == object else [value.dtype.type(0)]
    return [value]


def _is_symbolic(value: object) -> bool:
    return any(isinstance(x, Expression) for x in _scalars_in(value))


def _replacement(variable: Expression, value: object) -> Expression:
    new = as_number(value)
    if unify(new.shape, variable.shape) is None:
        cause = f"{variable} is {describe(variable.shape)}, but is given {describe(new.shape)}"
        cure = "An array of points needs a value for every other variable too."
        raise ShapeError(explain(cause, cure))
    return new


def _not_commuting(variable: Any) -> TypeError:
    cause = f"{variable.name} was taken to commute, and its value does not"
    cure = f"Declare it with the value's type, as in var({variable.name!r}, Quaternion)."
    return TypeError(explain(cause, cure))


def _points(values: Values) -> Shape:
    """The shape that the leading axes of the values broadcast to."""
    shapes = []
    for leaf, value in values.items():
        shape = value.shape if isinstance(value, np.ndarray | Tracer) else ()
        if leaf.shape and shape[-leaf.ndim :] != leaf.shape:
            cause = f"{leaf} is {describe(leaf.shape)}, but its value has the shape {shape}"
            raise ShapeError(explain(cause, f"Give it an array whose last axes are {leaf.shape}."))
        shapes.append(shape[: len(shape) - leaf.ndim])
    if not any(shapes):
        return ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = ", ".join(f"{leaf} {shape}" for leaf, shape in zip(values, shapes) if shape)
        cause = f"the arrays of points do not broadcast: {found}"
        raise ShapeError(explain(cause, "For a grid, add an axis with x[:, None].")) from None


def evaluate(root: Expression, values: Values, may_compile: bool = True) -> Any:
    """The value of an expression, in the type of numbers that the given values have in common."""
    lowered = lower_once(root)
    constants: Values = {x: x.value for x in lowered.leaves if type(x) is Const and x not in values}
    # A constant array or infinity is exact, so it has no say in the type of the result.
    deciding = [x for x in constants.values() if not isinstance(x, np.ndarray | np.generic)]
    scalars = [x for value in (*values.values(), *deciding) for x in _scalars_in(value)]
    values = {**values, **constants}
    if any(isinstance(x, Dual) for x in scalars):
        return _over_duals(root, values)
    if unordered := [x for x in lowered.leaves if getattr(x, "field", None) is Quaternion]:
        values = {**values, **{x: map_objects(Quaternion.of, values[x]) for x in unordered}}
        scalars.append(Quaternion(0))
    points, numbers = _points(values), number_system_for(scalars)
    if isinstance(numbers, Fractions) and any(x.type.dtype.kind == "c" for x in constants):
        numbers = None
    if numbers:
        return _over_objects(lowered, numbers, values, points, root.shape)
    precision = precision_of(scalars)
    return over_floats(lowered, precision, points, [values[x] for x in lowered.leaves], may_compile)


def _over_objects(
    lowered: Lowered, numbers: NumberSystem, values: Values, points: Shape, shape: Shape
) -> Any:
    system, leaves = Objects(numbers), lowered.leaves

    def at_point(*inputs: Any) -> Any:
        if lowered.has_products:
            _check_order(zip(leaves, inputs))
        return lowered.run(system, *inputs)

    with numbers.working():
        inputs = [system.convert(values[x]) if x.type.is_float else values[x] for x in leaves]
        if not points:
            result = at_point(*inputs)
        else:
            shapes = [(*points, *leaf.shape) for leaf in leaves]
            columns = list(map(np.broadcast_to, map(as_array, inputs), shapes))
            result = np.empty((*points, *shape), object)
            for key in np.ndindex(points):
                result[key] = at_point(*(x[key] for x in columns))
    return map_objects(system.result, result)


def _check_order(values: Iterable[tuple[Expression, Any]]) -> None:
    """Products lose the order of variables that commute, so raise if their values do not."""
    pairs = [(leaf, x) for leaf, value in values for x in _scalars_in(value)]
    rings = [(leaf, x) for leaf, x in pairs if hasattr(x, "one") and not commutes(type(x))]
    for leaf, a in sorted(rings, key=lambda pair: not pair[0].is_variable):  # Blame a variable.
        others = () if leaf.traits & NONCOMMUTING else rings[:MAX_EXPLICIT]
        if not all(_commute(a, b) for _, b in others):
            raise _not_commuting(leaf)


def _commute(a: Any, b: Any) -> bool:
    if isinstance(a, Quaternion) and isinstance(b, Quaternion):
        return a.commutes_with(b)
    return bool(a * b == b * a or a * a != a * a)  # A type with no `==` cannot be tested.


def _over_duals(root: Expression, values: Values) -> Any:
    """Over dual numbers, an expression gives its value and its derivative along their slopes."""
    parts, seeds = dict(values), {}
    for leaf, value in values.items():
        if any(isinstance(x, Dual) for x in _scalars_in(value)):
            (seeds[leaf],) = placeholders(1, getattr(leaf, "field", Real), leaf.shape)
            parts[leaf] = map_objects(lambda x: x.value if isinstance(x, Dual) else x, value)
            parts[seeds[leaf]] = map_objects(lambda x: x.slope if isinstance(x, Dual) else 0, value)
    results = [evaluate(x, parts) for x in (root, directional_derivative(root, seeds))]
    if any(isinstance(x, Dual) and np.shape(x.value) for x in values.values()):
        return Dual(*results)
    return map_objects(lambda value, slope: Dual(to_python(value), to_python(slope)), *results)


def hypercomplex_ufunc(
    number: Hypercomplex, ufunc: np.ufunc, method: str, *args: Any, **options: Any
) -> Any:
    """A ufunc such as `np.exp` on duals or quaternions. It builds its formula, and evaluates it."""
    if method != "__call__" or options or any(map(_is_symbolic, args)):
        return NotImplemented
    if ufunc in _REFLECTED and isinstance(args[0], np.generic):
        return getattr(number, _REFLECTED[ufunc])(args[0])
    values: dict[Expression, Any] = {}
    for value in args:
        kinds = {type(getattr(x, "value", x)) for x in _scalars_in(value)}
        is_quaternion = any(issubclass(kind, Quaternion) for kind in kinds)
        values[placeholders(1, Quaternion if is_quaternion else Real)[0]] = value
    return evaluate(ufunc(*values), values)


def to_function(expression: Any, *variables: Expression) -> Callable[..., Any]:
    """A function of the variables in this order, or in order of name if none is given.

    Every transformation accepts it. A list or tuple of expressions gives one of values.

    >>> import tangens as tg
    >>> from tangens.symbolic import var
    >>> x, y = var("x"), var("y")
    >>> tg.grad(to_function(x**2 * y, x, y))(3.0, 2.0)
    np.float64(12.0)
    """
    roots, structure = tree_flatten(expression)
    roots = list(map(constant, roots))
    needed = sorted({x for root in roots for x in root.variables}, key=lambda x: x.name)
    inputs = as_variables(variables or needed)
    if missing := [x.name for x in needed if x not in set(inputs)]:
        cause = f"the expression also depends on {', '.join(missing)}"
        raise ValueError(explain(cause, "List each of its variables, or give it a value first."))
    names, tree = [x.name for x in inputs], structure.unflatten(roots)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args), **kwargs)
        if len(args) + len(kwargs) != len(names) or given.keys() != set(names):
            cause = f"this function of an expression takes ({', '.join(names)})"
            raise TypeError(explain(cause, "Give each of them once, by position or by name."))
        values: Values = {x: given[x.name] for x in inputs}
        return tree_map(lambda root: _bind(root, values), tree)

    if all(name.isidentifier() and not iskeyword(name) for name in names):
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        vars(function)["__signature__"] = Signature(parameters)
    return function


def as_variables(items: Sequence[Any]) -> list[Var]:
    """Distinct variables, given one by one, in a list, or as a vector of them."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, list | tuple | np.ndarray):
            found += item
        else:
            found += item.operands if is_call(item, ARRAY) else [item]
    for item in found:
        if type(item) is not Var:
            raise TypeError(explain(f"{item!r} is not a variable", "Make one with var(name)."))
    if len({x.name for x in found}) < len(found):
        raise ValueError(explain("a variable is listed twice", "List each once."))
    return found

"""Converts expressions to SymPy."""

from collections.abc import Sequence
from functools import cache, partial, reduce
from numbers import Number
from types import SimpleNamespace
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.extras import import_extra
from tangens.symbolic.arithmetic import IMAGINARY
from tangens.symbolic.arrays import constant
from tangens.symbolic.calls import DET, INV, SOLVE, is_ring_operation, on_objects
from tangens.symbolic.entrywise import is_entrywise
from tangens.symbolic.expression import COMPLEX, NONCOMMUTING, Expression, postorder
from tangens.symbolic.nodes import Call, Const, Power, Product, Sum, Var
from tangens.symbolic.notation import parts_of
from tangens.symbolic.objects import as_array, map_objects
from tangens.symbolic.structures import Group
from tangens.symbolic.systems import to_python
from tangens.symbolic.tracing import expansion

# SymPy's name for each function that is the same in both, besides those that have a `meaning`.
NAMES = {
    **{name: name for name in ["conjugate", "floor", "sign"]},
    **{name: name.title() for name in ["abs", "and", "or", "xor"]},
    "absorbing_multiply": "Mul",
    "ceil": "ceiling",
    "equal": "Equality",
    "imag": "im",
    "invert": "Not",
    "less": "StrictLessThan",
    "less_equal": "LessThan",
    "maximum": "Max",
    "minimum": "Min",
    "not_equal": "Unequality",
    "real": "re",
    "remainder": "Mod",
}


@cache
def _functions() -> SimpleNamespace:
    """SymPy, with what the primitives' meanings need beyond it."""
    sp = import_extra("sympy", "sympy")

    def derivative(function: Any, args: Sequence[Any], places: Sequence[int]) -> Any:
        if not places:
            return function(*args)
        inputs = [sp.Dummy(real=True) for _ in args]
        slope = function(*inputs).diff(*(inputs[at] for at in places))
        return slope.subs(dict(zip(inputs, args)), simultaneous=True)

    own = {
        "abs": sp.Abs,
        "betainc": lambda a, b, x: sp.betainc_regularized(a, b, 0, x),
        "derivative": derivative,
        "expm1": lambda x: sp.exp(x) - 1,
        "gammaln": sp.loggamma,
        "is_positive": lambda x: False,
        "log1p": lambda x: sp.log(1 + x),
    }
    return SimpleNamespace(**vars(sp) | own)


def to_sympy(expression: object) -> Any:
    """The same formula in SymPy. A vector becomes a column, and a matrix a matrix.

    >>> from tangens.symbolic import var
    >>> to_sympy((var("x") + 1) ** 2).expand()
    x**2 + 2*x + 1
    """
    sp, root = _functions(), constant(expression)
    done: dict[Expression, Any] = {}
    for node in postorder([root], parts_of):
        done[node] = _exported(sp, node, [done[x] for x in parts_of(node)])
    result = done[root]
    if root.ndim > 2:
        return sp.Array(result.tolist())
    return sp.ImmutableMatrix(result.tolist()) if root.shape else result


def _exported(sp: Any, node: Expression, args: Sequence[Any]) -> Any:
    """One node in SymPy. An array becomes a NumPy array of SymPy's expressions."""
    match node:
        case Var():
            return _exported_variable(sp, node)
        case Const(value):
            return _exported_constant(sp, node, value)
        case Sum() | Product():
            operation = sp.Add if type(node) is Sum else sp.Mul
            return reduce(partial(map_objects, operation), args) if node.shape else operation(*args)
        case Power():
            return map_objects(sp.Pow, *args)
    assert type(node) is Call
    function = node.function
    if is_ring_operation(function):
        return on_objects(function, list(map(as_array, args)), node.params)[()]
    if function is DET:
        return sp.Matrix(args[0]).det()
    if function in (INV, SOLVE):
        return reduce(np.matmul, args[1:], np.array(sp.Matrix(args[0]).inv(), object))
    if not is_entrywise(node):
        raise lacking(node.name)
    return map_objects(partial(_exported_call, sp, node), *args)


def _exported_variable(sp: Any, x: Var) -> Any:
    if x.shape:
        if x.ndim > 2 or x.traits & NONCOMMUTING:
            raise lacking(f"the variable {x}")
        symbol = sp.MatrixSymbol(sp.Symbol(x.name), *map(int, (*x.shape, 1)[:2]))
        return np.array(symbol.as_explicit(), object).reshape(x.shape)
    if x.traits & NONCOMMUTING:
        return sp.Symbol(x.name, commutative=False)
    return sp.Symbol(x.name, complex=True) if x.traits & COMPLEX else sp.Symbol(x.name)


def _exported_constant(sp: Any, node: Const, value: Any) -> Any:
    if node is IMAGINARY:
        return sp.I
    if node.shape or isinstance(value, np.integer):
        return map_objects(to_sympy, value) if node.type.is_float else value
    if isinstance(value, Group) and not isinstance(value, Number):
        raise lacking(f"a {type(value).__name__}")
    return sp.sympify(to_python(value), strict=True)


def _exported_call(sp: Any, node: Call, *args: Any) -> Any:
    if node.function.meaning:
        try:
            return node.function.meaning(sp, *args, **node.params)
        except AttributeError as error:  # It is written with a name that only mpmath has.
            raise lacking(node.name) from error
    if not node.function.is_builtin:
        inputs, formula = expansion(node.function, node.params, len(args))
        return to_sympy(formula).xreplace(dict(zip(map(to_sympy, inputs), args)))
    match node.name:
        case "where":
            return sp.Piecewise((args[1], args[0]), (args[2], True))
        case "floor_divide":
            return sp.floor(args[0] / args[1])
        case "stop_gradient":
            return args[0]
        case name if name in NAMES:
            return getattr(sp, NAMES[name])(*args)
    raise lacking(node.name)


def lacking(what: str, where: str = "SymPy") -> TypeError:
    cause = f"{what} has no counterpart in {where}"
    return TypeError(explain(cause, "Write it with other functions."))

"""Functions of single entries, applied to expressions. Arithmetic becomes sums and products."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.types import BOOL, DType, Type
from tangens.primitives import exponential, roots
from tangens.primitives.arithmetic import absolute, times_pi
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, convert, one, select
from tangens.primitives.logic import not_equal
from tangens.special.gamma_family import digamma
from tangens.symbolic.arithmetic import IMAGINARY, add, divide, multiply, power, scale, subtract
from tangens.symbolic.arrays import Composite, constant, inherited_traits, literal, spread, times
from tangens.symbolic.exact import ON_ORDERED, SPECIAL_VALUES
from tangens.symbolic.expression import (
    COMPLEX,
    NONCOMMUTING,
    PIECEWISE,
    SCALAR,
    Expression,
    joint_shape,
)
from tangens.symbolic.nodes import ONE, ZERO, Call, Const, conventional_place, factors_of, is_call

HALF = Fraction(1, 2)
PI = Call.of(times_pi, [ONE], {}, SCALAR, 0)
TRUE, FALSE = Const.opaque(np.True_), Const.opaque(np.False_)

REAL = Composite("real", tnp.real)
IMAG = Composite("imag", tnp.imag)
CONJUGATE = Composite("conjugate", tnp.conjugate)
PARTS = (REAL, IMAG, CONJUGATE)
"""They work on each entry, and are linear over the reals alone."""

gap = Elementwise(
    "gap",
    exponential._gap,
    [one, lambda *_: -1],
    expand=exponential._gap,
    exact=False,
    meaning=lambda m, x, y: x - y,
)
"""`x - y`, but zero between equal infinities. The derivatives of `logaddexp` keep it."""

_SYMMETRIC = {roots.hypot, exponential.logaddexp, exponential.logaddexp2}


def entrywise(function: Primitive, *operands: Expression, **params: Any) -> Expression:
    """A function of single entries, applied to expressions and simplified."""
    if isinstance(function, Elementwise):
        return spread(partial(_elementwise, function, params), operands)
    return spread(lambda args: _part(function, *args), operands)


def is_entrywise(node: Expression) -> bool:
    """Whether each of its entries comes from the same entry of its operands."""
    if type(node) is Call:
        return isinstance(node.function, Elementwise) or node.function in PARTS
    return bool(node.operands)


def raised(base: Expression, exponent: Expression) -> Expression:
    if exponent.traits & NONCOMMUTING:
        return entrywise(exponential.exp, times([entrywise(exponential.log, base), exponent]))
    return spread(lambda args: power(*args), [base, exponent])


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    return entrywise(select, condition, a, b)


def as_number(node: Expression) -> Expression:
    """A condition as 1 or 0, and an index as a real number."""
    return node if node.type.dtype.kind in "fc" else entrywise(convert, node, dtype=SCALAR.dtype)


def _elementwise(function: Elementwise, params: Params, args: Sequence[Expression]) -> Expression:
    dtype = np.result_type(*{x.type.dtype for x in args[function.conditions :]})
    rule = _RULES.get(function.name) if function.is_builtin else None
    if rule and (dtype.kind in "fc" or function.name in _FOR_ANY_TYPE):
        simpler = rule(*args, **params)
        if simpler is not None:
            return simpler
    if function.is_builtin and all(x.rational is not None for x in args):
        folded = _folded(function.name, [x.rational for x in args], params)
        if folded is not None:
            return folded
    if function in _SYMMETRIC:
        args = sorted(args, key=conventional_place)
    dtype = params.get("dtype", function.dtype or dtype)
    traits = inherited_traits(args) | (PIECEWISE if function is select else 0)
    if dtype == BOOL:
        traits = 0
    return Call.of(function, args, params, Type(joint_shape(args), dtype), traits)


def _folded(name: str, values: list[Any], params: Params) -> Expression | None:
    try:
        exact = ON_ORDERED[name](*values) if name in ON_ORDERED else None
    except ZeroDivisionError:
        return None
    if isinstance(exact, bool):
        return TRUE if exact else FALSE
    if exact is None and not params:
        exact = SPECIAL_VALUES.get((name, *values))
    return None if exact is None else Const.exact(exact)


def _part(function: Primitive, z: Expression) -> Expression:
    if not z.traits & COMPLEX:
        return ZERO if function is IMAG else z
    if z is IMAGINARY:
        return ZERO if function is REAL else ONE if function is IMAG else scale(-1, z)
    if function is CONJUGATE:
        is_undone = is_call(z, CONJUGATE)
        return z.operands[0] if is_undone else Call.of(function, [z], {}, z.type, z.traits)
    if function is IMAG and z.traits & NONCOMMUTING:
        cause = "this function is not defined for values that do not commute"
        raise TypeError(explain(cause, "Write it with arithmetic, real, conjugate and abs."))
    return Call.of(function, [z], {}, Type(z.shape, SCALAR.dtype), z.traits & PIECEWISE)


def _absolute(z: Expression) -> Expression | None:
    if z.traits & NONCOMMUTING:
        return power(entrywise(REAL, multiply([z, entrywise(CONJUGATE, z)])), HALF)
    if z.traits & COMPLEX:
        return entrywise(roots.hypot, entrywise(REAL, z), entrywise(IMAG, z))
    return z if is_call(z, absolute) else None


def _converted(x: Expression, dtype: DType) -> Expression | None:
    kinds = x.type.dtype.kind, dtype.kind
    if kinds[1] not in "fc":
        return entrywise(not_equal, x, ZERO) if kinds[0] in "fc" and dtype == BOOL else None
    if kinds[0] in "fc":
        return entrywise(REAL, x) if kinds[1] == "f" else x
    if type(x) is Const:
        return constant(x.value)
    return where(x, ONE, ZERO) if kinds[0] == "b" else None


def _chosen(condition: Expression, a: Expression, b: Expression) -> Expression | None:
    return a if condition is TRUE or a is b else b if condition is FALSE else None


def _connective(deciding: Expression) -> Callable[..., Expression | None]:
    def rule(a: Expression, b: Expression) -> Expression | None:
        for known, other in ((a, b), (b, a)):
            if known is TRUE or known is FALSE:
                return known if known is deciding else other
        return None

    return rule


def _absorbing(a: Expression, b: Expression) -> Expression | None:
    """Only a zero that a `where` chose has to beat an undefined factor."""
    traits = a.traits | b.traits
    for gate, other in ((a, b), (b, a)):
        if is_call(gate, select) and all(x.rational is not None for x in gate.operands[1:]):
            condition, *choices = gate.operands
            return where(condition, *(times([x, other]) for x in choices))
        if gate.shape and other.shape:
            for x in factors_of(gate):
                if type(x) is Const and x.shape and not x.value.all():
                    return where(literal(x.value != 0), multiply([a, b]), ZERO)
    is_plain = a.rational is not None or b.rational is not None or not traits & PIECEWISE
    return multiply([a, b]) if is_plain or traits & NONCOMMUTING else None


def absorbing(a: Expression, b: Expression) -> Expression:
    """The product for the chain rule, in which the branch not taken contributes nothing."""
    return (
        entrywise(absorbing_multiply, a, b) if (a.traits | b.traits) & PIECEWISE else times([a, b])
    )


def _gap(a: Expression, b: Expression) -> Expression | None:
    return subtract(a, b) if a is b or a.rational is not None or b.rational is not None else None


def _bell(x: Expression, rate: Any, area_squared: Expression) -> Expression:
    height = entrywise(exponential.exp, scale(-rate, power(x, 2)))
    return multiply([height, power(area_squared, -HALF)])


# The operations that are arithmetic, and those that exist only to round well.
_RULES: dict[str, Callable[..., Expression | None]] = {
    "absolute": _absolute,
    "absorbing_multiply": _absorbing,
    "accumulate": lambda a, b: add([a, b]),
    "add": lambda a, b: add([a, b]),
    "and": _connective(FALSE),
    "arctan_slope": lambda x: divide(ONE, add([ONE, power(x, 2)])),
    "complex": lambda re, im, dtype: add([re, multiply([im, IMAGINARY])]),
    "convert": _converted,
    "digamma_of_positive": lambda x: entrywise(digamma, x),
    "direction": lambda x, y: divide(x, entrywise(roots.hypot, x, y)),
    "divide": divide,
    "erf_slope": lambda x: scale(2, _bell(x, 1, PI)),
    "expit": lambda x: entrywise(exponential.logistic, x),
    "fma": lambda a, b, c: add([multiply([a, b]), c]),
    "gap": _gap,
    "guarded_multiply": lambda support, a, b: absorbing(a, b),
    "imag": lambda z, dtype: entrywise(IMAG, z),
    "invert": lambda x: FALSE if x is TRUE else TRUE if x is FALSE else None,
    "multiply": lambda a, b: multiply([a, b]),
    "multiply_add": lambda a, b, c: add([multiply([a, b]), c]),
    "negative": lambda x: scale(-1, x),
    "normal_density": lambda x: _bell(x, HALF, scale(2, PI)),
    "one_minus_square": lambda x: subtract(ONE, power(x, 2)),
    "opaque": lambda x: x,
    "or": _connective(TRUE),
    "power": raised,
    "root": lambda x: power(x, HALF),
    "select": _chosen,
    "sqrt": lambda x: power(x, HALF),
    "subtract": subtract,
    "times_pi": lambda x: multiply([x, PI]),
    "whole_power": lambda x, n: power(x, n),
}
_FOR_ANY_TYPE = {"and", "convert", "invert", "or", "select"}

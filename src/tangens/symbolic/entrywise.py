"""Elementwise primitives applied to expressions. Arithmetic becomes sums and products."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.types import BOOL, FLOAT64, DType, Type
from tangens.primitives import exponential, roots
from tangens.primitives.arithmetic import absolute, times_pi
from tangens.primitives.elementwise import Elementwise, absorbing_multiply, convert, one, select
from tangens.primitives.logic import not_equal
from tangens.special.gamma_family import digamma
from tangens.symbolic.arithmetic import IMAGINARY, add, divide, multiply, power, scale, subtract
from tangens.symbolic.arrays import (
    Composite,
    constant,
    inherited_traits,
    literal,
    map_entries,
    times,
)
from tangens.symbolic.exact import EXACT_FUNCTIONS, SPECIAL_VALUES
from tangens.symbolic.expression import (
    COMPLEX,
    NONCOMMUTING,
    PIECEWISE,
    SCALAR,
    Expression,
    Rational,
    joint_shape,
)
from tangens.symbolic.nodes import ONE, ZERO, Call, Const, factors_of, is_call, sort_key

HALF = Fraction(1, 2)
PI = Call.of(times_pi, [ONE], {}, SCALAR, 0)
TRUE, FALSE = Const.opaque(np.True_), Const.opaque(np.False_)

REAL = Composite("real", tnp.real)
IMAG = Composite("imag", tnp.imag)
CONJUGATE = Composite("conjugate", tnp.conjugate)
COMPLEX_PARTS = (REAL, IMAG, CONJUGATE)
"""These are elementwise, and linear over the reals but not over the complex numbers."""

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
    """An elementwise function, applied to expressions and simplified."""
    if isinstance(function, Elementwise):
        return map_entries(partial(_elementwise, function, params), operands)
    return map_entries(lambda args: _part(function, *args), operands)


def is_entrywise(node: Expression) -> bool:
    """Whether each of its entries comes from the same entry of its operands."""
    if type(node) is Call:
        return isinstance(node.function, Elementwise) or node.function in COMPLEX_PARTS
    return bool(node.operands)


def raised(base: Expression, exponent: Expression) -> Expression:
    if exponent.traits & NONCOMMUTING:
        logarithm = entrywise(exponential.log, base)
        return entrywise(exponential.exp, times([logarithm, exponent]))
    return map_entries(lambda args: power(*args), [base, exponent])


def reciprocal(x: Expression) -> Expression:
    return raised(x, Const.exact(-1))


def where(condition: Expression, a: Expression, b: Expression) -> Expression:
    return entrywise(select, condition, a, b)


def as_number(value: object) -> Expression:
    """A value as an expression, with a condition as 1 or 0, and an index as a real number."""
    node = constant(value)
    return node if node.type.is_float else entrywise(convert, node, dtype=FLOAT64)


def _elementwise(function: Elementwise, params: Params, args: Sequence[Expression]) -> Expression:
    dtype = np.result_type(*{x.type.dtype for x in args[function.conditions :]})
    rule = _RULES.get(function.name) if function.is_builtin else None
    applies = dtype.kind in "fc" or function.name in _FOR_ANY_TYPE
    if rule and applies and (simpler := rule(*args, **params)) is not None:
        return simpler
    if (folded := _fold(function, [x.rational for x in args], params)) is not None:
        return folded
    if function in _SYMMETRIC:
        args = sorted(args, key=sort_key)
    dtype = params.get("dtype", function.dtype or dtype)
    traits = inherited_traits(args) | (PIECEWISE if function is select else 0)
    type = Type(joint_shape(args), dtype)
    return Call.of(function, args, params, type, 0 if dtype == BOOL else traits)


def _fold(function: Primitive, values: list[Rational | None], params: Params) -> Expression | None:
    """Constant folding, where the operands are fractions and the result is known exactly."""
    if None in values or not function.is_builtin:
        return None
    name = function.name
    try:
        exact = EXACT_FUNCTIONS[name](*values) if name in EXACT_FUNCTIONS else None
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
    return Call.of(function, [z], {}, Type(z.shape, FLOAT64), z.traits & PIECEWISE)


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


def _select(condition: Expression, a: Expression, b: Expression) -> Expression | None:
    return a if condition is TRUE or a is b else b if condition is FALSE else None


def _connective(deciding: Expression) -> Callable[..., Expression | None]:
    """The rule for `and` or `or`, whose result is `deciding` if either operand is."""

    def rule(a: Expression, b: Expression) -> Expression | None:
        for known, other in ((a, b), (b, a)):
            if known is TRUE or known is FALSE:
                return known if known is deciding else other
        return None

    return rule


def _absorbing(a: Expression, b: Expression) -> Expression | None:
    """Simplify a product in which a masked zero cancels a factor that is infinite or NaN.

    Such zeros come from a `where`, or from a constant array such as a basis. Without either, it is
    an ordinary product.
    """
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
    is_masked = (a.traits | b.traits) & PIECEWISE
    return entrywise(absorbing_multiply, a, b) if is_masked else times([a, b])


def _gap(a: Expression, b: Expression) -> Expression | None:
    return subtract(a, b) if a is b or a.rational is not None or b.rational is not None else None


def _gaussian(x: Expression, rate: Rational, area_squared: Expression) -> Expression:
    height = entrywise(exponential.exp, scale(-rate, power(x, 2)))
    return multiply([height, power(area_squared, -HALF)])


# Rules by the primitive's name. Each gives a simpler expression, or None. Primitives that exist
# only to round well, such as `one_minus_square`, become the formulas that they stand for.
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
    "erf_slope": lambda x: scale(2, _gaussian(x, 1, PI)),
    "expit": lambda x: entrywise(exponential.logistic, x),
    "fma": lambda a, b, c: add([multiply([a, b]), c]),
    "gap": _gap,
    "guarded_multiply": lambda support, a, b: absorbing(a, b),
    "imag": lambda z, dtype: entrywise(IMAG, z),
    "invert": lambda x: FALSE if x is TRUE else TRUE if x is FALSE else None,
    "log_of_sum": lambda x: entrywise(exponential.log, x),
    "multiply": lambda a, b: multiply([a, b]),
    "multiply_add": lambda a, b, c: add([multiply([a, b]), c]),
    "negative": lambda x: scale(-1, x),
    "norm_sqrt": lambda x: power(x, HALF),
    "normal_density": lambda x: _gaussian(x, HALF, scale(2, PI)),
    "one_minus_square": lambda x: subtract(ONE, power(x, 2)),
    "opaque": lambda x: x,
    "or": _connective(TRUE),
    "power": raised,
    "select": _select,
    "singular": lambda holds, x, other, value: value,
    "sqrt": lambda x: power(x, HALF),
    "subtract": subtract,
    "times_pi": lambda x: multiply([x, PI]),
    "whole_power": lambda x, n: power(x, n),
}
_FOR_ANY_TYPE = {"and", "convert", "invert", "or", "select"}

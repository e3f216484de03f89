"""Rewrites a formula as an equal one that loses less to floating point.

Three passes of pattern rules go over it from the leaves up: for logarithms, for catastrophic
cancellation, and for overflow. A cancellation rule names, for a factor `f`, each `g` that nearly
equals it and a better formula for `f - g`. In `y*exp(x) - y`, the factor `exp(x)` offers `g = 1`
and `expm1(x)`. The sum does hold the term `-y*1`, so the two terms become `y*expm1(x)`.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial, reduce
from typing import Any, TypeVar

import tangens.numpy as tnp
from tangens import special
from tangens.primitives.exponential import sech_squared
from tangens.symbolic.arithmetic import as_power
from tangens.symbolic.arrays import constant, fill, minus, plus, times, weighted
from tangens.symbolic.entrywise import HALF
from tangens.symbolic.expression import COMPLEX, NONCOMMUTING, Expression, Rational
from tangens.symbolic.nodes import ONE, Call, Const, Power, Product, Sum, factors_of, weights_of
from tangens.symbolic.substitution import substitute

Y = TypeVar("Y", bound=Expression)
Formula = Any
"""An expression. Type checkers do not see the operators that `operators` installs on it."""


_terms: Callable[[Expression], dict[Formula, Rational]] = weights_of
_minus: Callable[[Expression, Expression], Formula] = minus
"""Unlike `-`, this takes a scalar with an array, as the parts of a formula may be."""


def _plus(*terms: object) -> Formula:
    return plus(list(map(constant, terms)))


def _argument(node: Formula, name: str) -> Formula:
    """`x`, if the node is this function of `x`."""
    is_match = type(node) is Call and node.name == name and node.function.is_builtin
    return node.operands[0] if is_match else None


def _exponents(total: Expression) -> list[Formula] | None:
    """The logarithm of each term, if all are positive multiples of exponentials, or constants."""
    found = []
    for term, weight in _terms(total).items():
        exponent = constant(0) if term is ONE else _argument(term, "exp")
        if exponent is None or weight < 0:
            return None
        found.append(_plus(exponent, tnp.log(constant(weight))))
    return found


def _logarithm(x: Formula) -> Formula:
    """A better `log(x)`, or None."""
    for name, function in [("expit", special.log_expit), ("ndtr", special.log_ndtr)]:
        if (inner := _argument(x, name)) is not None:
            return function(inner)
    if (inner := _argument(x, "gamma")) is not None:
        return special.gammaln(inner)
    if (inner := _argument(x, "cos")) is not None:
        return tnp.where(x > HALF, tnp.log1p(-2 * tnp.sin(inner / 2) ** 2), tnp.log(x))
    if (inner := _argument(x, "cosh")) is not None:
        near, far = tnp.log1p(2 * tnp.sinh(inner / 2) ** 2), tnp.logaddexp(inner, -inner)
        return tnp.where(abs(inner) < 1, near, _minus(far, tnp.log(constant(2))))
    if exponents := _exponents(x):
        return reduce(tnp.logaddexp, exponents)
    if type(x) is Power and x.raw_exponent == -1 and (inverse := _logarithm(x.base)) is not None:
        return -inverse
    if type(x) is not Sum:
        return None
    for term in x.operands:
        rest = _minus(x, term)
        if term is _plus(rest**2, 1) ** HALF:
            return tnp.arcsinh(rest)
    if x.weights.get(ONE) == 1:
        excess = _minus(x, ONE)
        if (inner := _argument(-excess, "exp")) is not None:
            return tnp.where(inner < -HALF, tnp.log1p(excess), tnp.log(-tnp.expm1(inner)))
        return tnp.log1p(excess)
    if x.weights.get(ONE) == -1 and (inner := _argument(_plus(x, 1), "exp")) is not None:
        return inner + _logarithm(_minus(ONE, tnp.exp(-inner)))
    return None


def _logarithms(node: Formula) -> Formula:
    match node:
        case Call("log" | "log2" | "log10" as name, [x]) if (better := _logarithm(x)) is not None:
            return better if name == "log" else better / tnp.log(constant(int(name[3:])))
        case Call("log1p", [x]) if _argument(x, "exp") is not None:
            return _logarithm(_plus(x, 1))
        case Sum():
            return _paired(node, _logarithm_pairs)
    return node


Pairs = Iterator[tuple[Formula, Formula]]
"""For a factor `f`: each `g` such that `f - g` cancels, and a better `f - g`."""


def _logarithm_pairs(factor: Formula, total: Sum) -> Pairs:
    if (x := _antilogarithm(factor)) is None:
        return
    for other in _siblings(total):
        y = _antilogarithm(other)
        if y is not None and ((gap := _minus(x, y)).rational or 0) > 0:
            yield other, tnp.log1p(gap / y)


def _antilogarithm(node: Expression) -> Formula:
    excess = _argument(node, "log1p")
    return _argument(node, "log") if excess is None else _plus(excess, 1)


def _siblings(total: Sum) -> list[Formula]:
    return [x for term in total.operands[:_MOST_PAIRED] for x in factors_of(term)]


_MOST_PAIRED = 32

# `f(x) - 1`, for functions that come close to 1.
_LESS_ONE: dict[str, Callable[[Formula], Formula]] = {
    "cos": lambda x: -2 * tnp.sin(x / 2) ** 2,
    "cosh": lambda x: 2 * tnp.sinh(x / 2) ** 2,
    "erf": lambda x: -special.erfc(x),
    "erfc": lambda x: -special.erf(x),
    "exp": tnp.expm1,
    "exp2": lambda x: tnp.expm1(x * tnp.log(constant(2))),
    "expit": lambda x: -special.expit(-x),
    "ndtr": lambda x: -special.ndtr(-x),
    "tanh": lambda x: -2 * special.expit(-2 * x),
}
# `f(x)**2 - 1`.
_SQUARE_LESS_ONE: dict[str, Callable[[Formula], Formula]] = {
    "cos": lambda x: -(tnp.sin(x) ** 2),
    "cosh": lambda x: tnp.sinh(x) ** 2,
    "sin": lambda x: -(tnp.cos(x) ** 2),
    "tanh": lambda x: -sech_squared(x),
}


def _cancelling_pairs(factor: Formula, total: Sum) -> Pairs:
    match factor:
        case Call(name, [x]) if name in _LESS_ONE and factor.function.is_builtin:
            if name == "exp":
                yield tnp.exp(-x), 2 * tnp.sinh(x)
            yield ONE, _LESS_ONE[name](x)
            if name == "cos":
                yield constant(-1), 2 * tnp.cos(x / 2) ** 2
            if name == "erf":
                yield constant(-1), special.erfc(-x)
        case Power(Call(name, [x]), Const(2)) if name in _SQUARE_LESS_ONE:
            yield ONE, _SQUARE_LESS_ONE[name](x)
        case Power(x, Const(2)) if len(total.weights) == 2 and not _is_near_one(x):
            roots = [y.base for y in _siblings(total) if type(y) is Power and y.raw_exponent == 2]
            for y in [_plus(1), *roots]:
                yield y**2, _minus(x, y) * _plus(x, y)
        case Power(x, n) if n.rational == HALF:
            yield from _root_pairs(factor, x, total)
        case Power(x, n) if (x.rational or 0) > 0:
            yield ONE, tnp.expm1(n * tnp.log(x))
        case Power(x, n) if _is_near_one(x):
            near = tnp.expm1(n * tnp.log1p(_minus(x, ONE)))
            yield ONE, tnp.where(x > HALF, near, _minus(factor, ONE))


def _is_near_one(x: Expression) -> bool:
    return type(x) is Sum and x.weights.get(ONE) == 1


def _root_pairs(root: Formula, x: Formula, total: Sum) -> Pairs:
    """`sqrt(x) - y` is `(x - y**2) / (sqrt(x) + y)`, where `y**2` may cancel a term of `x`."""
    weights = _terms(total)
    own = next(w for term, w in weights.items() if any(y is root for y in factors_of(term)))
    terms = [term * weight / own for term, weight in [*weights.items()][:_MOST_PAIRED]]
    for y in [*_siblings(total), *terms, *(-term for term in terms)]:
        gap = _minus(x, y**2)
        if gap.rational == 0 or len(_terms(gap)) >= len(_terms(x)):
            continue
        quotient = gap / _plus(root, y)
        is_root = type(y) is Power and y.exponent.rational == HALF
        never_vanishes = (y.rational or 0) > 0 or (is_root and gap.rational)
        yield y, quotient if never_vanishes else tnp.where(y > 0, quotient, _minus(root, y))


def _paired(total: Sum, pairs: Callable[[Formula, Sum], Pairs]) -> Formula:
    """Replace each two terms `c*f - c*g` whose difference cancels by `c` times a better one."""
    left, found = dict(total.weights), []
    for term in total.operands:
        for factor in factors_of(term):
            for other, difference in pairs(factor, total) if term in left else ():
                others = [x for x in factors_of(term) if x is not factor]
                cofactor: Formula = times([constant(left[term]), *others])
                partner = _terms(-(cofactor * other))
                if term not in partner and all(left.get(x) == w for x, w in partner.items()):
                    found.append(cofactor * difference)
                    for spent in (term, *partner):
                        del left[spent]
                    break
    return weighted([*left.values(), *[1] * len(found)], [*left, *found]) if found else total


def _differences(node: Formula) -> Formula:
    return _paired(node, _cancelling_pairs) if type(node) is Sum else node


def _square_root(square: Formula, weight: Rational) -> Formula:
    """What a term is the square of, or None."""
    powers: list[Any] = [as_power(x) for x in factors_of(square) if x is not ONE]
    if weight < 0 or not all(type(n) is int and n % 2 == 0 for _, n in powers):
        return None
    return times([_plus(weight) ** HALF, *(x ** (n // 2) for x, n in powers)])


def _overflows(node: Formula) -> Formula:
    match node:
        case Power(Sum() as total, Const(Fraction(denominator=2) as order)):
            sides = [_square_root(term, total.weights[term]) for term in total.operands]
            if all(side is not None for side in sides):
                return reduce(tnp.hypot, sides) ** order.numerator
        case Power(Sum() as total, Const(int(n))) if n < 0 and _is_near_one(total):
            if (x := _argument(_minus(total, ONE), "exp")) is not None:
                return special.expit(-x) ** -n
        case Product(factors):
            return _with_one_exponential(node, factors)
    return node


def _with_one_exponential(node: Formula, factors: tuple[Formula, ...]) -> Formula:
    """Merge the exponentials in a product, since each may overflow where the product does not."""
    powers: dict[Formula, Any] = dict(map(as_power, factors))
    exponentials = [
        x for x, n in powers.items() if _argument(x, "exp") is not None and type(n) is int
    ]
    for growth in exponentials:
        share = special.expit(-growth.operands[0])
        if type(powers.get(share)) is int and 0 < powers[growth] <= powers[share]:
            return node * (special.expit(growth.operands[0]) / (growth * share)) ** powers[growth]
    if len(exponentials) < 2:
        return node
    exponent = plus([x.operands[0] * powers[x] for x in exponentials])
    others = [x for x in factors if as_power(x)[0] not in set(exponentials)]
    return times([tnp.exp(exponent), *others])


def stabilize(expression: Y) -> Y:
    """An equal expression that cancels and overflows less in floating point. It takes reals.

    >>> import tangens.numpy as tnp
    >>> from tangens.symbolic import var
    >>> x = var("x")
    >>> stabilize(tnp.log(1 + x) + tnp.exp(x) - 1)
    expm1(x) + log1p(x)
    """
    result: Any = constant(expression)
    # Logarithms go first, since their rules match the arguments as the user wrote them.
    for rule in (_logarithms, _differences, _overflows):
        result = substitute(result, {}, partial(_on_reals, rule))
    return result  # type: ignore[no-any-return]


def _on_reals(rule: Callable[[Formula], Formula], node: Expression) -> Formula:
    return node if node.traits & (COMPLEX | NONCOMMUTING) else fill(rule(node), node.shape)

"""Sums, products and powers of scalars, simplified as they are built.

A sum is kept as a table from terms to rational weights, and a product as a table from bases to
exponents, so collecting like terms is merging tables. `2*(x + y) - x` merges `{x: 2, y: 2}` with
`{x: -1}`. No rule changes a value where both sides are defined. Operands may be arrays, which are
treated as scalars are; the functions of `arrays` check their shapes.
"""

from collections.abc import Collection, Iterable
from fractions import Fraction

import numpy as np

from tangens.symbolic.expression import NONCOMMUTING, Expression, Rational
from tangens.symbolic.nodes import (
    ONE,
    ZERO,
    Chain,
    Const,
    Exponent,
    Power,
    Product,
    Scaled,
    Sum,
    Table,
    is_foldable,
)

IMAGINARY = Const.opaque(np.complex128(1j))

# In a recurrence such as `s = s + sin(s)`, flattening would copy all earlier terms into each step.
# So a sum or product past these sizes stays one operand if another is deeper, and so may hold it.
_LONG_SUM, _LONG_PRODUCT = 24, 10
_LONGEST_PRODUCT = 32
_LARGEST_FOLDED_POWER = 4096


def add(terms: Collection[Expression]) -> Expression:
    return combine([(1, term) for term in terms])


def subtract(a: Expression, b: Expression) -> Expression:
    return combine([(1, a), (-1, b)])


def scale(weight: Rational, term: Expression) -> Expression:
    return term if weight == 1 else combine([(weight, term)])


def combine(pairs: Collection[tuple[Rational, Expression]]) -> Expression:
    """The sum of terms, each times a fraction. Like terms are collected."""
    weights, base = Table(), None
    added: list[Expression] = []
    for weight, term in pairs:
        entries: Iterable[tuple[Expression, Rational]]
        if type(term) is Sum and not _stays_whole(term, pairs):
            if weight == 1 and not weights:
                weights, base, added = Table(term.weights), term, []
                continue
            entries = term.weights.items()
        elif type(term) is Scaled:
            entries = [(term.rest, term.coefficient)]
        else:
            entries = [(term, 1) if term.rational is None else (ONE, term.rational)]
        for key, own in entries:
            total = weight * own
            if key in weights:
                total, base = total + weights.pop(key), None
            if not is_foldable(total):
                key, total = multiply([Const.exact(total), key]), 1
                total, base = total + weights.pop(key, 0), None
            if total:
                weights[key] = total if total.denominator > 1 else total.numerator
                added.append(key)
    if len(weights) > 1:
        return Sum.of(weights, base, added)
    if not weights:
        return ZERO
    term, weight = weights.popitem()
    return scale(weight, term) if type(term) is Sum else Scaled.by(weight, term)


def _stays_whole(total: Sum, pairs: Iterable[tuple[Rational, Expression]]) -> bool:
    return len(total.weights) > _LONG_SUM and any(term.depth > total.depth for _, term in pairs)


def multiply(factors: Iterable[Expression], powers: Table | None = None) -> Expression:
    """The product of factors in this order, and of `powers`, which is changed in place."""
    powers = Table() if powers is None else powers
    coefficient: Rational = 1
    chain: list[Expression] = []
    pending = list(factors)[::-1]
    depth = max([factor.depth for factor in pending], default=0)
    while pending:
        factor = pending.pop()
        if type(factor) is Scaled:
            coefficient, factor = coefficient * factor.coefficient, factor.rest
        if factor.rational is not None:
            coefficient *= factor.rational
        elif factor.traits & NONCOMMUTING:
            pending += _extend_chain(chain, factor)[::-1]
        else:
            for base, exponent in _powers_in(factor, depth):
                if base not in powers:
                    powers[base] = exponent
                    continue
                exponent = _add_exponents(powers.pop(base), exponent)
                if type(exponent) is int and exponent and _is_irreducible(base):
                    powers[base] = exponent
                else:
                    pending.append(power(base, exponent))
        if not is_foldable(coefficient):
            coefficient, pending = 1, [*pending, Const.exact(coefficient)]
    if not coefficient:
        return ZERO
    if chain:
        base, exponent = as_power(Chain.in_order(tuple(chain)))
        powers[base] = exponent
    rest = Product.of(powers)
    return scale(coefficient, rest) if type(rest) is Sum else Scaled.by(coefficient, rest)


def as_power(factor: Expression) -> tuple[Expression, Exponent]:
    return (factor.base, factor.raw_exponent) if type(factor) is Power else (factor, 1)


def _powers_in(factor: Expression, depth: int) -> Iterable[tuple[Expression, Exponent]]:
    limit = _LONG_PRODUCT if depth > factor.depth else _LONGEST_PRODUCT
    if type(factor) is Product and len(factor.powers) <= limit:
        return factor.powers.items()
    return [as_power(factor)]


def _is_irreducible(base: Expression) -> bool:
    """Whether no rule simplifies its whole powers."""
    return not isinstance(base, Const | Product | Power)


def _add_exponents(a: Exponent, b: Exponent) -> Exponent:
    if isinstance(a, Expression) or isinstance(b, Expression):
        return add([_as_expression(a), _as_expression(b)])
    return a + b


def _as_expression(exponent: Exponent) -> Expression:
    return exponent if isinstance(exponent, Expression) else Const.exact(exponent)


def _extend_chain(chain: list[Expression], factor: Expression) -> tuple[Expression, ...]:
    """Append a factor that does not commute, or return the factors to take in its place."""
    if isinstance(factor, Product) and len(factor.operands) <= _LONGEST_PRODUCT:
        return factor.operands
    base, exponent = as_power(factor)
    if chain and as_power(chain[-1])[0] is base:
        return (power(base, _add_exponents(as_power(chain.pop())[1], exponent)),)
    chain.append(factor)
    return ()


def divide(a: Expression, b: Expression) -> Expression:
    return multiply([a, power(b, -1)])


def power(base: Expression, exponent: Exponent) -> Expression:
    """`base ** exponent`, on the principal branch. The exponent must commute."""
    if isinstance(exponent, Expression):
        if exponent.rational is None:
            return ONE if base is ONE else Power.of(base, exponent)
        exponent = exponent.rational
    if exponent in (0, 1):
        return base if exponent else ONE
    if base.rational is not None:
        folded = _power_of_fraction(base.rational, exponent)
        return Power.of(base, exponent) if folded is None else Const.exact(folded)
    if exponent.denominator > 1:
        return Power.of(base, exponent)
    if base is IMAGINARY:
        return Scaled.by((-1) ** (exponent % 4 // 2), base if exponent % 2 else ONE)
    if type(base) is Power:
        n = base.raw_exponent
        return power(base.base, scale(exponent, n) if isinstance(n, Expression) else n * exponent)
    if type(base) is Scaled or (type(base) is Product and len(base.powers) <= _LONGEST_PRODUCT):
        return multiply([power(factor, exponent) for factor in base.operands])
    return Power.of(base, exponent)


def _power_of_fraction(base: Rational, exponent: Rational) -> Rational | None:
    """The power, if it is a fraction of moderate size."""
    if base == 1 or (base == 0 and exponent > 0):
        return base
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
    if base == 0 or bits * max(exponent, -exponent) > _LARGEST_FOLDED_POWER:
        return None
    root = exact_root(base, exponent.denominator)
    return None if root is None else root**exponent.numerator


def exact_root(number: Rational, degree: int) -> Fraction | None:
    """The principal root of a fraction, if that is a fraction too."""
    if degree == 1 or number in (0, 1):
        return Fraction(number)
    if number < 0 or degree > max(number.numerator, number.denominator).bit_length():
        return None
    root = Fraction(_whole_root(number.numerator, degree), _whole_root(number.denominator, degree))
    return root if root**degree == number else None


def _whole_root(number: int, degree: int) -> int:
    """The root rounded down, by Newton's method from above."""
    root = 1 << -(-number.bit_length() // degree)
    while (better := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = better
    return root

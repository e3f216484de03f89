"""Sums, products and powers of scalars, simplified as they are built.

No rule changes a value where both sides are defined. Operands may be arrays, which are treated as
scalars are: `elementwise` deals with their shapes.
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

# A recurrence would copy all its earlier steps into each new one. So past these sizes, a sum or a
# product is left whole beside an operand that is deeper, and may hold it.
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
    """The product of factors in this order, and of `powers`, which is used up."""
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
            for base, order in _powers_in(factor, depth):
                if base not in powers:
                    powers[base] = order
                    continue
                order = _add_orders(powers.pop(base), order)
                if type(order) is int and order and _is_irreducible(base):
                    powers[base] = order
                else:
                    pending.append(power(base, order))
        if not is_foldable(coefficient):
            coefficient, pending = 1, [*pending, Const.exact(coefficient)]
    if not coefficient:
        return ZERO
    if chain:
        base, order = as_power(Chain.in_order(tuple(chain)))
        powers[base] = order
    rest = Product.of(powers)
    return scale(coefficient, rest) if type(rest) is Sum else Scaled.by(coefficient, rest)


def as_power(factor: Expression) -> tuple[Expression, Exponent]:
    return (factor.base, factor.order) if type(factor) is Power else (factor, 1)


def _powers_in(factor: Expression, depth: int) -> Iterable[tuple[Expression, Exponent]]:
    limit = _LONG_PRODUCT if depth > factor.depth else _LONGEST_PRODUCT
    if type(factor) is Product and len(factor.powers) <= limit:
        return factor.powers.items()
    return [as_power(factor)]


def _is_irreducible(base: Expression) -> bool:
    """Whether its whole powers stay as they are."""
    return not isinstance(base, Const | Product | Power)


def _add_orders(a: Exponent, b: Exponent) -> Exponent:
    if isinstance(a, Expression) or isinstance(b, Expression):
        return add([_as_expression(a), _as_expression(b)])
    return a + b


def _as_expression(order: Exponent) -> Expression:
    return order if isinstance(order, Expression) else Const.exact(order)


def _extend_chain(chain: list[Expression], factor: Expression) -> tuple[Expression, ...]:
    """Append a factor that does not commute, or return the factors to take in its place."""
    if isinstance(factor, Product) and len(factor.operands) <= _LONGEST_PRODUCT:
        return factor.operands
    base, order = as_power(factor)
    if chain and as_power(chain[-1])[0] is base:
        return (power(base, _add_orders(as_power(chain.pop())[1], order)),)
    chain.append(factor)
    return ()


def divide(a: Expression, b: Expression) -> Expression:
    return multiply([a, power(b, -1)])


def power(base: Expression, order: Exponent) -> Expression:
    """`base ** order`, on the principal branch. The exponent must commute."""
    if isinstance(order, Expression):
        if order.rational is None:
            return ONE if base is ONE else Power.of(base, order)
        order = order.rational
    if order in (0, 1):
        return base if order else ONE
    if base.rational is not None:
        folded = _power_of_fraction(base.rational, order)
        return Power.of(base, order) if folded is None else Const.exact(folded)
    if order.denominator > 1:
        return Power.of(base, order)
    if base is IMAGINARY:
        return Scaled.by((-1) ** (order % 4 // 2), base if order % 2 else ONE)
    if type(base) is Power:
        inner = base.order
        return power(
            base.base, scale(order, inner) if isinstance(inner, Expression) else inner * order
        )
    if type(base) is Scaled or (type(base) is Product and len(base.powers) <= _LONGEST_PRODUCT):
        return multiply([power(factor, order) for factor in base.operands])
    return Power.of(base, order)


def _power_of_fraction(base: Rational, order: Rational) -> Rational | None:
    """The power, if it is a fraction of moderate size."""
    if base == 1 or (base == 0 and order > 0):
        return base
    bits = max(base.numerator.bit_length(), base.denominator.bit_length()) - 1
    if base == 0 or bits * max(order, -order) > _LARGEST_FOLDED_POWER:
        return None
    root = exact_root(base, order.denominator)
    return None if root is None else root**order.numerator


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

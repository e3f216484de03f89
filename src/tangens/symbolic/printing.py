"""Expressions in Python's infix notation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tangens.symbolic.arithmetic import as_power
from tangens.symbolic.arrays import ARRAY, MAX_EXPLICIT, entries_of, unfilled
from tangens.symbolic.entrywise import HALF, PI
from tangens.symbolic.expression import NONCOMMUTING, Expression, Rational
from tangens.symbolic.nodes import Call, Const, Power, Product, Sum, Var, factors_of
from tangens.symbolic.notation import (
    Notation,
    Precedence,
    Text,
    constant_text,
    number_text,
    shown_params,
)


def _is_divisor(factor: Expression) -> bool:
    n = as_power(factor)[1]
    return not isinstance(n, Expression) and n < 0 and not factor.traits & NONCOMMUTING


def _quotient(term: Expression) -> tuple[Rational, list[Expression], list[Expression]]:
    """A term's constant factor, its other factors, and those that it is divided by."""
    factors: list[Any] = list(factors_of(term))
    weight = 1 if factors[0].rational is None else factors.pop(0).rational
    below = [Power.of(x.base, -x.raw_exponent) for x in factors if _is_divisor(x)]
    return weight, [x for x in factors if not _is_divisor(x)], below


def _degree(term: Expression) -> Rational:
    powers = map(as_power, factors_of(term))
    return sum(n for x, n in powers if type(x) is Var and not isinstance(n, Expression))


def _is_arithmetic(node: Expression) -> bool:
    return isinstance(node, Sum | Product) or _is_divisor(node) or node.rational is not None


_RANKS = {Const: 0, Var: 1, Call: 3}
_OPERATORS = {
    "and": "&",
    "equal": "==",
    "less": "<",
    "less_equal": "<=",
    "not_equal": "!=",
    "or": "|",
    "xor": "^",
}


class Infix(Notation):
    """Python's own notation."""

    operators = _OPERATORS

    def below(self, node: Expression) -> Sequence[Expression]:
        if not _is_arithmetic(node):
            return node.operands
        terms = node.terms if type(node) is Sum else [node]
        return [x for term in terms for side in _quotient(term)[1:] for x in side]

    def write(self, node: Expression) -> Text:
        if _is_arithmetic(node):
            return self._sum(node.terms if type(node) is Sum else [node])
        match node:
            case Var(name):
                return Text(self.name(name))
            case Const(value):
                return self.constant(value)
            case Power(base, exponent) if exponent.rational == HALF:
                return self.root_of(base)
            case Power(base, exponent):
                return self.power(base, exponent)
        assert type(node) is Call
        if node.name in self.operators and node.function.is_builtin:
            left, right = (self.within(x, Precedence.SUM) for x in node.operands)
            return Text(f"{left} {self.operators[node.name]} {right}", Precedence.COMPARISON)
        is_filled = unfilled(node) is not node and node.type.size <= MAX_EXPLICIT // 4
        if node.function is ARRAY or is_filled:
            entries = [self.texts[x].text for x in entries_of(node)]
            return Text(self.array(np.array(entries, object).reshape(node.shape).tolist()))
        return self.call(node)

    def within(self, node: Expression, level: Precedence) -> str:
        """The text of a part, in brackets if it binds less tightly than `level`."""
        return self._at_least(self.texts[node], level)

    def _sum(self, terms: Sequence[Expression]) -> Text:
        entries = []
        for term in terms:
            weight, above, below = _quotient(term)
            above, below = self._in_order(above), self._in_order(below)
            names = [self.texts[x].text for x in (*above, *below)]
            key = not names, -_degree(term), names
            entries.append((key, weight < 0, self._term(max(weight, -weight), above, below)))
        entries.sort()
        # Terms go by falling degree, but a positive one leads: `1 - x`.
        leading = next((at for at, x in enumerate(entries) if not x[1]), 0)
        _, is_negative, first = entries.pop(leading)
        tail = "".join(f" {'-' if minus else '+'} {own.text}" for _, minus, own in entries)
        level = Precedence.SUM if tail or is_negative else first.level
        return Text("-" * is_negative + first.text + tail, level)

    def _in_order(self, factors: list[Expression]) -> list[Expression]:
        def key(factor: Expression) -> tuple[int | str, ...]:
            base, exponent = as_power(factor)
            if factor.traits & NONCOMMUTING:
                return (2,)
            rank = 0 if base is PI else _RANKS.get(type(base), 4)
            rank = 2 if isinstance(exponent, Expression) else rank
            return 1, bool(factor.shape), rank, self.texts[factor].text

        return sorted(factors, key=key)

    def _term(self, size: Rational, above: list[Expression], below: list[Expression]) -> Text:
        decimal = number_text(size)
        number = self.decimal(decimal) if decimal else str(size.numerator)
        top = [Text(number)] * (number != "1" or not above)
        bottom = [Text(str(size.denominator))] * (not decimal and size.denominator != 1)
        top += self.factors(above)
        bottom += self.factors(below)
        if bottom:
            return self.fraction(self.product(top), self.product(bottom))
        text = self.product(top)
        return text if text.level >= Precedence.PRODUCT else Text(self.bracketed(text.text))

    # Other infix notations override the methods from here on.

    def factors(self, factors: Sequence[Expression]) -> list[Text]:
        return [self.texts[x] for x in factors]

    def bracketed(self, text: str) -> str:
        return f"({text})"

    def decimal(self, text: str) -> str:
        return text

    def constant(self, value: object) -> Text:
        text = constant_text(value)
        is_plain = isinstance(value, np.ndarray) or not ("/" in text or text.startswith("-"))
        return Text(text, Precedence.ATOM if is_plain else Precedence.SUM)

    def _at_least(self, text: Text, level: Precedence) -> str:
        return text.text if text.level >= level else self.bracketed(text.text)

    def product(self, factors: Sequence[Text], separator: str = "*") -> Text:
        if len(factors) == 1:
            return factors[0]
        texts = (self._at_least(x, Precedence.POWER) for x in factors)
        return Text(separator.join(texts), Precedence.PRODUCT)

    def fraction(self, top: Text, bottom: Text) -> Text:
        texts = self._at_least(top, Precedence.PRODUCT), self._at_least(bottom, Precedence.POWER)
        return Text("/".join(texts), Precedence.PRODUCT)

    def root_of(self, base: Expression) -> Text:
        return Text(f"sqrt({self.texts[base].text})")

    def power(self, base: Expression, exponent: Expression) -> Text:
        texts = (self.within(x, Precedence.ATOM) for x in (base, exponent))
        return Text("**".join(texts), Precedence.POWER)

    def array(self, rows: Any) -> str:
        return f"[{', '.join(map(self.array, rows))}]" if isinstance(rows, list) else rows

    def call(self, node: Call) -> Text:
        name = node.name if node.function.is_builtin else ""
        match name, [self.within(x, Precedence.ATOM) for x in node.operands]:
            case "pi", _:
                return Text("pi")
            case "absorbing_multiply", _:
                return self.product([self.texts[x] for x in node.operands])
            case "invert", [x]:
                return Text(f"~{x}", Precedence.PRODUCT)
            case "index", [x]:
                return Text(f"{x}[{', '.join(map(str, node.params['key']))}]")
            case "item", [x]:
                return Text(f"{x}[{node.params['position']}]")
            case "matmul", [a, b]:
                return Text(f"{a} @ {b}", Precedence.PRODUCT)
            case "transpose", [x] if node.ndim == 2:
                return Text(f"{x}.T")
        return Text(f"{self.name(node.name)}({self.arguments(node)})")

    def arguments(self, node: Call, escape: Callable[[str], str] = str) -> str:
        is_total = node.params.keys() == {"axes"} and not node.shape
        params = [] if is_total else shown_params(node)
        return ", ".join([*(self.texts[x].text for x in node.operands), *map(escape, params)])


def infix(expression: object) -> str:
    """The expression in Python's notation, as `str` gives it."""
    return str(Infix(expression))

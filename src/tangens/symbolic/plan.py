"""An expression as a list of arithmetic steps, which any system of numbers can carry out.

A sum is nested as in Horner's rule, so `x**3*y + x*y + 1` runs as `(x**2 + 1)*x*y + 1`. A high
derivative then takes about two operations for each of its terms.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from tangens.core.collecting import without_collections
from tangens.core.interpreter import Params
from tangens.primitives.arithmetic import sqrt
from tangens.primitives.power import power
from tangens.symbolic.entrywise import is_entrywise
from tangens.symbolic.expression import Expression, Rational, walk
from tangens.symbolic.nodes import ONE, Call, Chain, Const, Power, Product, Scaled, Sum, Var

Slot = int
Factor = tuple[Expression, int]
"""A base and a whole exponent."""
Term = tuple[Rational, list[Factor]]
Signed = tuple[Slot | None, bool]
"""A value, with None for 1, and whether it is still to be negated."""

_EXACT_IN_FLOAT32 = 2**24
_DEEPEST_NESTING = 64


class Step(NamedTuple):
    """A method of a number system, called with `static` and then the values in `slots`."""

    method: str
    slots: tuple[Slot, ...] = ()
    static: tuple[Any, ...] = ()


def _factor(node: Expression) -> Factor:
    if type(node) is not Power or isinstance(node.order, Expression):
        return node, 1
    order = node.order
    if order.denominator <= 2:
        return Power.of(node.base, 1 if type(order) is int else Fraction(1, 2)), order.numerator
    return (Power.of(node.base, -order), -1) if order < 0 else (node, 1)


def _terms(node: Expression) -> list[Term] | None:
    """A polynomial's terms. None if the node is not arithmetic on others."""

    def factors(term: Expression) -> list[Factor]:
        if type(term) is Product and (term is node or len(term.powers) <= _DEEPEST_NESTING):
            return list(map(_factor, term.operands))
        return [] if term is ONE else [_factor(term)]

    if type(node) is Sum:
        return [(node.weights[term], factors(term)) for term in node.operands]
    if type(node) is Scaled:
        return [(node.coefficient, factors(node.rest))]
    if type(node) is Product or (type(node) is Power and _factor(node)[0] is not node):
        return [(1, factors(node))]
    return None


class Plan:
    """The steps that compute an expression from its `leaves`, which fill the first slots."""

    @without_collections()
    def __init__(self, root: Expression, known: Iterable[Expression] = ()) -> None:
        """The `known` parts count as leaves, like variables and constants that are no fractions."""
        polynomials: dict[Expression, list[Term] | None] = dict.fromkeys(known)
        known = set(polynomials)

        def below(node: Expression) -> Iterable[Expression]:
            if node in known:
                return ()
            polynomials[node] = terms = _terms(node)
            return node.operands if terms is None else (x for _, own in terms for x, _ in own)

        order = walk([root], below)
        self.leaves = [
            x for x in order if x in known or (isinstance(x, Var | Const) and not _is_exact(x))
        ]
        self.is_elementwise = all(
            not x.shape and (is_entrywise(x) or not x.operands) for x in order
        )
        self.is_cacheable = all(x.function.is_builtin for x in order if type(x) is Call)
        self.has_products = any(
            len(own) > 1 for terms in polynomials.values() for _, own in terms or ()
        )
        self.steps: list[Step] = []
        self._places: dict[Hashable, Slot] = {}
        self._slots = {leaf: slot for slot, leaf in enumerate(self.leaves)}
        for node in order:
            if node not in self._slots:
                terms = polynomials[node]
                self._slots[node] = self._other(node) if terms is None else self._polynomial(terms)
        self.result = self._slots[root]
        del self._places, self._slots
        last_uses = {slot: at for at, step in enumerate(self.steps) for slot in step.slots}
        self._spent: list[list[Slot]] = [[] for _ in self.steps]
        for slot, at in last_uses.items():
            self._spent[at].append(slot)

    def run(self, system: Any, leaves: Sequence[Any]) -> Any:
        values = list(leaves)
        for (method, slots, static), spent in zip(self.steps, self._spent):
            values.append(getattr(system, method)(*static, *[values[slot] for slot in slots]))
            for slot in spent:
                values[slot] = None
        return values[self.result]

    def _step(self, method: str, *slots: Slot, static: tuple[Any, ...] = ()) -> Slot:
        key = (method, slots, *(id(x) if isinstance(x, dict) else x for x in static))
        if key not in self._places:
            self._places[key] = len(self.leaves) + len(self.steps)
            self.steps.append(Step(method, slots, static))
        return self._places[key]

    def _number(self, value: Rational) -> Slot:
        return self._step("fraction", static=(value,))

    def _other(self, node: Expression) -> Slot:
        if type(node) is Const:
            return self._number(node.value)
        first, *rest = slots = [self._slots[x] for x in node.operands] or [-1]
        if type(node) is Chain:
            for slot in rest:
                first = self._step("multiply", first, slot)
            return first
        if type(node) is Call:
            return self._step(
                "apply", *slots[: len(node.operands)], static=(node.function, node.params)
            )
        if node.operands[1].rational == Fraction(1, 2):
            return self._step("apply", first, static=(sqrt, _NO_PARAMS))
        return self._step("apply", *slots, static=(power, _NO_PARAMS))

    def _polynomial(self, terms: list[Term]) -> Slot:
        counts = Counter((x, n > 0) for _, factors in terms for x, n in factors)

        def outermost_last(factor: Factor) -> Any:
            """Divisors go outside, to save divisions, then the simple and common factors."""
            base, n = factor
            return n < 0, -base.depth, counts[base, n > 0], base.digest

        slot, is_negated = self._nested([(w, sorted(own, key=outermost_last)) for w, own in terms])
        slot = self._or_one(slot)
        return self._step("negative", slot) if is_negated else slot

    def _or_one(self, slot: Slot | None) -> Slot:
        return self._number(1) if slot is None else slot

    def _nested(self, terms: Sequence[Term]) -> Signed:
        """The sum of terms, whose lists of factors are used up from the end."""
        groups = defaultdict[tuple[Expression, int], dict[int, list[Term]]](dict)
        parts: list[Signed] = []
        if len(terms) == 1:
            return self._term(*terms[0])
        for weight, factors in terms:
            if factors:
                base, n = factors.pop()
                groups[base, 1 if n > 0 else -1].setdefault(abs(n), []).append((weight, factors))
            else:
                parts.append(self._term(weight, []))
        for (base, sign), by_order in groups.items():
            orders = sorted(by_order, reverse=True)
            total = None
            for order, lower in zip(orders, [*orders[1:], 0]):
                inner = self._nested(by_order[order])
                total = self._times(self._plus(total, inner), base, sign * (order - lower))
            assert total
            parts.append(total)
        result = parts.pop()
        while parts:
            result = self._plus(result, parts.pop())
        return result

    def _term(self, weight: Rational, factors: Sequence[Factor]) -> Signed:
        size, divisor = max(weight, -weight), weight.denominator
        # A third is no float, so dividing by 3 rounds less than multiplying by a third.
        divides = divisor & (divisor - 1) and max(size.numerator, divisor) <= _EXACT_IN_FLOAT32
        size = size.numerator if divides else size
        term: Signed = (None, weight < 0)
        for base, n in factors:  # They come first, since other terms may have the same ones.
            term = self._times(term, base, n) if n > 0 else term
        if size != 1:
            number = self._number(size)
            term = number if term[0] is None else self._step("multiply", number, term[0]), term[1]
        for base, n in factors:
            term = self._times(term, base, n) if n < 0 else term
        if divides:
            return self._step("divide", self._or_one(term[0]), self._number(divisor)), term[1]
        return term

    def _times(self, value: Signed, base: Expression, n: int) -> Signed:
        (slot, is_negated), factor = value, self._slots[base]
        if abs(n) > 1:
            factor = self._step("power", factor, static=(abs(n),))
        if n < 0:
            return self._step("divide", self._or_one(slot), factor), is_negated
        return factor if slot is None else self._step("multiply", slot, factor), is_negated

    def _plus(self, a: Signed | None, b: Signed) -> Signed:
        if a is None:
            return b
        a, b = (b, a) if a[1] else (a, b)
        method = "add" if a[1] == b[1] else "subtract"
        return self._step(method, self._or_one(a[0]), self._or_one(b[0])), a[1]


_NO_PARAMS: Params = {}


def _is_exact(node: Expression) -> bool:
    return type(node) is Const and isinstance(node.value, int | Fraction)


def plan_of(root: Expression) -> Plan:
    """The plan is kept with the expression, for the next call."""
    plan: Plan | None = vars(root).get("_plan")
    if plan is None:
        plan = vars(root)["_plan"] = Plan(root)
    return plan

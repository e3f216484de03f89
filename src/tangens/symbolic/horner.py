"""Turns an expression into a core graph, with each sum nested by the multivariate Horner scheme.

The factors of every term are sorted in one order. Terms are grouped by their outermost factor,
which is taken out of the group, and what remains is nested in the same way. In
`x**3*y + x*y + 1`, the first two terms share `y`, and then `x`, so it runs as `(x*x + 1)*x*y + 1`.
A high derivative then takes about two operations for each of its terms.

One graph serves every type of numbers, so its operations have no types and its constants are
parameters. `Floats` and `Objects` run it.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from tangens.core.collecting import without_collections
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.primitive import Primitive
from tangens.primitives.arithmetic import add, divide, sqrt, subtract
from tangens.primitives.elementwise import multiply, negative
from tangens.primitives.power import power, whole_power
from tangens.symbolic.entrywise import HALF, is_entrywise
from tangens.symbolic.expression import SCALAR, Expression, Rational, postorder
from tangens.symbolic.nodes import ONE, Call, Chain, Const, Power, Product, Scaled, Sum, weights_of

OPERATORS: dict[Primitive, Callable[..., Any]] = {
    add: operator.add,
    divide: operator.truediv,
    multiply: operator.mul,
    negative: operator.neg,
    subtract: operator.sub,
}

Factor = tuple[Expression, int]
"""A base and a whole exponent."""
Term = tuple[Rational, list[Factor]]
Signed = tuple[Node | None, bool]
"""A value, with None for 1, and whether it is still to be negated."""

_EXACT_IN_FLOAT32 = 2**24
_DEEPEST_NESTING = 64


@dataclass(frozen=True, eq=False)
class Lowered:
    """The graph of an expression. Its parameters stand for the `leaves`, then the `fractions`."""

    graph: Graph
    leaves: list[Expression]
    """The variables, and the constants that are not fractions."""
    fractions: list[Rational]
    is_scalar: bool
    """Whether all its parts are scalars, so that it can be run on arrays of points as it is."""
    has_products: bool

    def run(self, system: Any, *leaves: Any) -> Any:
        """Its value, as `system`, a `Floats` or an `Objects`, computes it."""
        return self.graph(*leaves, *map(system.fraction, self.fractions), apply=system.evaluate)[0]


@without_collections()
def lower(root: Expression, known: Collection[Expression] = ()) -> Lowered:
    """The `known` parts are not computed, but become leaves too."""
    polynomials: dict[Expression, list[Term] | None] = {}

    def inputs(part: Expression) -> Iterable[Expression]:
        if part in known:
            return ()
        polynomials[part] = terms = _terms(part)
        return part.operands if terms is None else (x for _, own in terms for x, _ in own)

    order, horner, leaves = postorder([root], inputs), _Horner(), []
    is_scalar = all(not x.shape and (is_entrywise(x) or not x.operands) for x in order)
    has_products = any(len(own) > 1 for terms in polynomials.values() for _, own in terms or ())
    for part in order:
        if part in known or part.is_variable or (type(part) is Const and not part.is_fraction):
            leaves.append(part)
            horner.lowered[part] = horner.parameter(part.type)
        else:
            terms = polynomials[part]
            horner.lowered[part] = horner.other(part) if terms is None else horner.polynomial(terms)
    horner.parameters = [*(horner.lowered[x] for x in leaves), *horner.fractions.values()]
    graph = horner.graph([horner.lowered[root]])
    return Lowered(graph, leaves, list(horner.fractions), is_scalar, has_products)


def lower_once(root: Expression) -> Lowered:
    """As `lower`, but the result is kept with the expression for its next call."""
    lowered: Lowered | None = vars(root).get("_lowered")
    return lowered or vars(root).setdefault("_lowered", lower(root))


def _factor(part: Expression) -> Factor:
    """A half-integer power counts as a whole power of the square root, which is computed once."""
    if type(part) is not Power or isinstance(n := part.raw_exponent, Expression):
        return part, 1
    if n.denominator <= 2:
        return Power.of(part.base, 1 if type(n) is int else HALF), n.numerator
    return (Power.of(part.base, -n), -1) if n < 0 else (part, 1)


def _terms(part: Expression) -> list[Term] | None:
    """The terms of a sum, a product or a power as a polynomial in other parts, or else None."""

    def factors(term: Expression) -> list[Factor]:
        if type(term) is Product and (term is part or len(term.powers) <= _DEEPEST_NESTING):
            return list(map(_factor, term.operands))
        return [] if term is ONE else [_factor(term)]

    if type(part) in (Sum, Scaled, Product) or _factor(part)[0] is not part:
        return [(weight, factors(term)) for term, weight in weights_of(part).items()]
    return None


class _Horner(GraphBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.lowered: dict[Expression, Node] = {}
        self.fractions = defaultdict[Rational, Node](partial(self.parameter, SCALAR))

    def emit(self, primitive: Primitive, /, *inputs: Node, **params: Any) -> Node:
        return self.node(primitive, inputs, params, SCALAR)  # A run finds the real types.

    def other(self, part: Expression) -> Node:
        """A part that is not a polynomial."""
        if type(part) is Const:
            return self.fractions[part.value]
        inputs = [self.lowered[x] for x in part.operands]
        if type(part) is Call:
            return self.emit(part.function, *inputs, **part.params)
        if type(part) is Chain:
            return reduce(partial(self.emit, multiply), inputs)
        is_root = part.operands[1].rational == HALF
        return self.emit(sqrt, inputs[0]) if is_root else self.emit(power, *inputs)

    def polynomial(self, terms: list[Term]) -> Node:
        counts = Counter((x, n > 0) for _, factors in terms for x, n in factors)

        def outermost_last(factor: Factor) -> tuple[int, ...]:
            """Divisors go outermost, to save divisions. Then come shallow and common factors."""
            base, n = factor
            return n < 0, -base.depth, counts[base, n > 0], base.digest

        node, is_negated = self._nest([(w, sorted(own, key=outermost_last)) for w, own in terms])
        return self.emit(negative, self._or_one(node)) if is_negated else self._or_one(node)

    def _or_one(self, node: Node | None) -> Node:
        return node or self.fractions[1]

    def _nest(self, terms: Sequence[Term]) -> Signed:
        """The sum of the terms. This empties their lists of factors, from the end."""
        if len(terms) == 1:
            return self._term(*terms[0])
        groups = defaultdict[tuple[Expression, int], dict[int, list[Term]]](dict)
        parts: list[Signed] = []
        for weight, factors in terms:
            if factors:
                base, n = factors.pop()
                groups[base, 1 if n > 0 else -1].setdefault(abs(n), []).append((weight, factors))
            else:
                parts.append(self._term(weight, []))
        for (base, sign), by_degree in groups.items():
            degrees, total = sorted(by_degree, reverse=True), None
            for degree, next_degree in zip(degrees, [*degrees[1:], 0]):
                inner = self._nest(by_degree[degree])
                inner = self._plus(total, inner) if total else inner
                total = self._times(inner, base, sign * (degree - next_degree))
            assert total
            parts.append(total)
        return reduce(self._plus, reversed(parts))

    def _term(self, weight: Rational, factors: Sequence[Factor]) -> Signed:
        size, divisor = max(weight, -weight), weight.denominator
        # A third is not a float, so dividing by 3 rounds less than multiplying by a third.
        divides = divisor & (divisor - 1) and max(size.numerator, divisor) <= _EXACT_IN_FLOAT32
        size = size.numerator if divides else size
        term: Signed = (None, weight < 0)
        for base, n in factors:  # These come before the weight, so other terms can share them.
            term = self._times(term, base, n) if n > 0 else term
        if size != 1:
            number = self.fractions[size]
            term = self.emit(multiply, number, term[0]) if term[0] else number, term[1]
        for base, n in factors:
            term = self._times(term, base, n) if n < 0 else term
        if not divides:
            return term
        return self.emit(divide, self._or_one(term[0]), self.fractions[divisor]), term[1]

    def _times(self, value: Signed, base: Expression, n: int) -> Signed:
        (node, is_negated), factor = value, self.lowered[base]
        if abs(n) == 2:
            factor = self.emit(multiply, factor, factor)
        elif abs(n) > 2:
            factor = self.emit(whole_power, factor, n=abs(n))
        if n < 0:
            return self.emit(divide, self._or_one(node), factor), is_negated
        return self.emit(multiply, node, factor) if node else factor, is_negated

    def _plus(self, a: Signed, b: Signed) -> Signed:
        a, b = (b, a) if a[1] else (a, b)
        primitive = add if a[1] == b[1] else subtract
        return self.emit(primitive, self._or_one(a[0]), self._or_one(b[0])), a[1]

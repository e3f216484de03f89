"""The kinds of expression.

The static methods here make a node of exactly the parts given. To simplify, build with the
functions of `arithmetic` and `calls`.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, partial
from itertools import count, starmap
from numbers import Real
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from tangens.core.graph import Constant
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.tracer import Tracer
from tangens.core.types import FLOAT64, Shape, Type, type_of
from tangens.symbolic.dimensions import dimensions
from tangens.symbolic.expression import (
    COMPLEX128,
    NONCOMMUTING,
    SCALAR,
    Expression,
    Fields,
    Rational,
    by_digest,
    derived_fields,
    intern,
    leaf_fields,
    text_digest,
    traits_of,
)
from tangens.symbolic.structures import commutes, is_real

Exponent: TypeAlias = "Rational | Expression"

VARIABLES = WeakValueDictionary[str, "Var"]()
"""The variable last declared under each name, for as long as it is in use."""

_MOST_BITS = 4096
_SPELLINGS = {"absolute": "abs", "logistic": "expit", "select": "where", "times_pi": "pi"}
_serial = count()


class Var(Expression):
    """A variable, whose values lie in `field`."""

    __match_args__ = ("name",)
    name: str
    field: type
    is_variable = True

    @property
    def variables(self) -> tuple[Var, ...]:
        return (self,)

    @staticmethod
    def of(name: str, field: type, shape: Shape) -> Var:
        key = (Var, name, field, dimensions(shape))
        type = Type(shape, FLOAT64 if is_real(field) else COMPLEX128)
        traits = traits_of(type) | (0 if commutes(field) else NONCOMMUTING)
        fields = leaf_fields(type, traits, text_digest(name), name=name, field=field)
        VARIABLES[name] = node = intern(Var, key, lambda: fields)
        return node


def is_foldable(value: Rational) -> bool:
    """Folding stops at huge fractions, whose digits would double with every product."""
    return value.numerator.bit_length() + value.denominator.bit_length() <= _MOST_BITS


class Const(Expression):
    """A number or an array. A finite float stands for exactly the fraction that it is."""

    __match_args__ = ("value",)
    value: Any

    def __hash__(self) -> int:
        """A fraction is equal to its constant, so the two hash alike."""
        return id(self) if self.rational is None else hash(self.rational)

    @property
    def is_fraction(self) -> bool:
        """Unlike `rational`, this is also true of a fraction that is too large to fold."""
        return isinstance(self.value, int | Fraction)

    @staticmethod
    def exact(value: Rational) -> Const:
        parts = value.numerator, value.denominator

        def fields() -> Fields:
            number = parts[0] if parts[1] == 1 else value
            rational = number if is_foldable(number) else None
            digest = hash((2 * parts[0], parts[1]))
            return leaf_fields(SCALAR, 0, digest, value=number, rational=rational)

        return intern(Const, parts, fields)

    @staticmethod
    def opaque(value: object) -> Const:
        """A constant that takes no part in folding. An array must not change afterwards."""
        kind, digest = type(value), text_digest(type(value).__name__)
        identity: Hashable
        if isinstance(value, np.ndarray | np.generic):
            identity, found = Constant(value), type_of(value)
            digest = zlib.crc32(value.tobytes())
        elif isinstance(value, Tracer):
            identity, found = id(value), value.type
        else:
            identity = (value if isinstance(value, Hashable) else id(value)), repr(value)
            found = SCALAR if is_real(kind) else Type((), COMPLEX128)
        traits = traits_of(found) | (0 if commutes(kind) else NONCOMMUTING)
        fields = leaf_fields(found, traits, digest, value=value)
        return intern(Const, (Const, kind, identity), lambda: fields)


class Table(dict[Expression, Any]):
    """Maps a sum's terms to their weights, or a product's bases to their exponents.

    Once it is sealed it must not change, since it is the key that its node is interned by.
    """

    __slots__ = ("digest",)
    digest: int

    def __hash__(self) -> int:  # type: ignore[override]
        return self.digest

    def seal(self, entries: Iterable[Expression] | None = None, digest: int = 0) -> None:
        """Compute the digest. It is a sum over the entries, so that of a copy can be extended."""
        for node in self if entries is None else entries:
            number = self[node]
            if type(number) is not int:
                number = number.digest if isinstance(number, Expression) else hash(number)
            # Squared, or sums would collide, as a tuple's hash is nearly linear in its items.
            digest += hash((node.digest, 2 * number)) ** 2  # Doubled, as hash(-1) is hash(-2).
        self.digest = digest % (2**61 - 1)


class Sum(Expression):
    """Two or more terms, no two of which differ only by a constant factor."""

    __match_args__ = ("terms",)
    weights: Table
    """The constant factor of each term. The constant term is under `ONE`."""

    @staticmethod
    def of(weights: Table, base: Sum | None = None, added: Sequence[Expression] = ()) -> Sum:
        """If the sum is `base` plus some `added` terms, passing those saves hashing the rest."""
        if base is None:
            weights.seal()
            whole = partial(derived_fields, weights, weights=weights, digest=weights.digest)
            return intern(Sum, (Sum, weights), whole)
        weights.seal(added, base.digest)
        depth = max(base.depth, 1 + max((term.depth for term in added), default=0))
        fields = derived_fields([base, *added], weights=weights, digest=weights.digest, depth=depth)
        return intern(Sum, (Sum, weights), lambda: fields)

    @cached_property
    def operands(self) -> tuple[Expression, ...]:  # type: ignore[override]
        return tuple(sorted(self.weights, key=by_digest))

    @property
    def terms(self) -> tuple[Any, ...]:
        """The terms, each with its constant factor. The constant term is last."""
        terms = sorted(self.operands, key=lambda term: term is ONE)
        return tuple(Scaled.by(self.weights[term], term) for term in terms)


class Product(Expression):
    """Two or more factors with different bases. Those that do not commute keep their order."""

    __match_args__ = ("factors",)
    powers: Table
    """The exponent of each base. At most one base does not commute, and it may be a `Chain`."""

    @staticmethod
    def of(powers: Table) -> Expression:
        if len(powers) < 2:
            return Power.of(*powers.popitem()) if powers else ONE
        powers.seal()

        def fields() -> Fields:
            exponents = [n for n in powers.values() if isinstance(n, Expression)]
            return derived_fields([*powers, *exponents], powers=powers, digest=powers.digest ^ 1)

        return intern(Product, (Product, powers), fields)

    @cached_property
    def operands(self) -> tuple[Expression, ...]:  # type: ignore[override]
        factors = starmap(Power.of, self.powers.items())
        return tuple(sorted(factors, key=by_digest))

    @property
    def factors(self) -> tuple[Any, ...]:
        """The factors. The constant one is first, and those that do not commute are last."""
        ordered = sorted(self.operands, key=lambda x: x.traits & NONCOMMUTING)
        return tuple(y for x in ordered for y in (x.operands if type(x) is Chain else [x]))


class Chain(Product):
    """A product of factors that do not commute."""

    @staticmethod
    def in_order(factors: tuple[Expression, ...]) -> Expression:
        if len(factors) < 2:
            return factors[0] if factors else ONE
        digest = hash(tuple(map(by_digest, factors)))
        fields = derived_fields(factors, operands=factors, digest=digest)
        return intern(Chain, (Chain, *map(id, factors)), lambda: fields)


class Scaled(Product):
    """A fraction times an expression that has no constant factor of its own."""

    coefficient: Rational
    rest: Expression

    @staticmethod
    def by(coefficient: Rational, rest: Expression) -> Expression:
        if coefficient == 1:
            return rest
        number = Const.exact(coefficient)
        if rest is ONE:
            return number

        def fields() -> Fields:
            own = {"coefficient": number.value, "rest": rest, "operands": (number, rest)}
            digest = hash((number.digest, rest.digest, 0))
            return derived_fields([rest], digest=digest, depth=rest.depth, **own)

        return intern(Scaled, (Scaled, id(number), id(rest)), fields)

    @property
    def factors(self) -> tuple[Any, ...]:
        return self.operands[0], *factors_of(self.rest)


class Power(Expression):
    """`base ** exponent`. Roots and reciprocals are powers too."""

    __match_args__ = ("base", "exponent")
    base: Any
    exponent: Any
    raw_exponent: Exponent
    """The exponent again, but as a Python number if it is a fraction."""

    @staticmethod
    def of(base: Expression, raw: Exponent) -> Expression:
        if type(raw) is int and raw == 1:
            return base
        exponent = raw if isinstance(raw, Expression) else Const.exact(raw)

        def fields() -> Fields:
            raw = exponent if exponent.rational is None else exponent.rational
            operands, digest = (base, exponent), hash((base.digest, exponent.digest, 1))
            own = {"base": base, "exponent": exponent, "raw_exponent": raw, "operands": operands}
            return derived_fields(operands, digest=digest, **own)

        return intern(Power, (Power, id(base), id(exponent)), fields)


class Call(Expression):
    """A function such as `sin`, `matmul` or `sum`, applied to arguments."""

    __match_args__ = ("name", "arguments")
    function: Primitive
    params: Params

    @property
    def name(self) -> str:
        """The function's name, which is NumPy's or SciPy's where they have it."""
        return _SPELLINGS.get(self.function.name, self.function.name)

    @property
    def arguments(self) -> tuple[Any, ...]:
        return () if self.name == "pi" and self.function.is_builtin else self.operands

    @staticmethod
    def of(
        function: Primitive, operands: Sequence[Expression], params: Params, type: Any, traits: int
    ) -> Call:
        """`traits` need not include those that follow from the type."""
        operands, is_single = tuple(operands), isinstance(type, Type)
        names = dimensions(type.shape) if is_single and type.shape else ()

        def fields() -> Fields:
            digest = hash((text_digest(function.name + _plain(params)), *map(by_digest, operands)))
            depth = 1 + max((x.depth for x in operands), default=0)
            own = {"function": function, "operands": operands, "params": params, "depth": depth}
            return leaf_fields(type, traits | (traits_of(type) if is_single else 0), digest) | own

        return intern(Call, (function, *map(id, operands), names, *params.items()), fields)


def _plain(params: Params) -> str:
    """The text of the parameters that are numbers or shapes."""
    return str([x for x in params.values() if isinstance(x, int | tuple)]) if params else ""


def sort_key(node: Expression) -> tuple[bool, bool, str, int]:
    """The sort key for operands that commute: variables by name, then others, then constants."""
    return type(node) is Const, type(node) is not Var, getattr(node, "name", ""), node.digest


def weights_of(node: Expression) -> dict[Expression, Rational]:
    """Any expression as a sum: its terms in order, each with its constant factor."""
    if type(node) is Sum:
        return {term: node.weights[term] for term in node.operands}
    if type(node) is Scaled:
        return {node.rest: node.coefficient}
    return {node: 1} if node.rational is None else {ONE: node.rational}


def factors_of(node: Expression) -> tuple[Any, ...]:
    return node.factors if isinstance(node, Product) else (node,)


def is_call(node: Expression, function: Primitive) -> bool:
    return type(node) is Call and node.function is function


ZERO, ONE = Const.exact(0), Const.exact(1)


def placeholders(number: int, field: type = Real, shape: Shape = ()) -> list[Var]:
    """Variables for the library's own use, which differ from all others."""
    return [Var.of(f"#{next(_serial)}", field, shape) for _ in range(number)]

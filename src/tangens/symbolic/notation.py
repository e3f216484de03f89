"""What the text forms of an expression share, and the prefix form.

Written as a tree, an expression with shared parts can be exponentially long. So in a large one,
each shared or very long part gets a name and a line of its own: `t1 = sin(x)`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from itertools import count
from typing import NamedTuple

import numpy as np

from tangens.symbolic.arrays import MAX_EXPLICIT, constant
from tangens.symbolic.expression import Expression, Rational, postorder
from tangens.symbolic.nodes import Call, Const, Power, Product, Sum, Var

_LARGE_TREE = 2000
_WORTH_NAMING, _LONGEST_PART = 8, 400


class Precedence(IntEnum):
    """How tightly the outermost operator of a piece of text binds."""

    COMPARISON, SUM, PRODUCT, POWER, ATOM = range(5)


class Text(NamedTuple):
    text: str
    level: Precedence = Precedence.ATOM


def parts_of(node: Expression) -> Sequence[Expression]:
    """The operands as a reader sees them: with constant factors, and in a conventional order."""
    if type(node) is Sum:
        return node.terms
    return node.factors if isinstance(node, Product) else node.operands


def shown_params(node: Call) -> list[str]:
    return [f"{name}={_shown(x)}" for name, x in node.params.items() if not isinstance(x, np.dtype)]


def _shown(value: object) -> str:
    return repr(value) if len(repr(value)) < 80 and "\n" not in repr(value) else "..."


def number_text(value: Rational) -> str | None:
    """A fraction as a decimal, if it is long and so most likely came from floats."""
    if value.denominator == 1 and 2**80 < value < 1e308 and float(value) == value:
        return repr(float(value))
    is_short = max(abs(value.numerator), value.denominator).bit_length() < 4096
    if is_short and (value.denominator < 10**9 or value.denominator % 2**20):
        return None
    if 1e-300 < max(value, -value) < 1e300:
        return repr(float(value))
    return f"{Decimal(value.numerator) / value.denominator:.16e}"


class Notation:
    """Writes one expression, from the leaves up. Subclasses say how each kind of node looks."""

    def __init__(self, root: object) -> None:
        self.root = constant(root)
        self.texts: dict[Expression, Text] = {}
        self.definitions: list[tuple[str, str]] = []
        parts: dict[Expression, Sequence[Expression]] = {}
        order = postorder([self.root], lambda node: parts.setdefault(node, self.below(node)))
        sizes: dict[Expression, int] = {}
        for node in order:
            sizes[node] = min(_LARGE_TREE, 1 + sum(map(sizes.__getitem__, parts[node])))
        uses = Counter(x for own in parts.values() for x in own)
        names, is_large = self._fresh_names(), sizes[self.root] == _LARGE_TREE
        for node in order:
            text = self.write(node)
            limit = _WORTH_NAMING if uses[node] > 1 else _LONGEST_PART
            if is_large and len(text.text) > limit and node is not self.root and node.operands:
                name = next(names)
                self.definitions.append((name, text.text))
                text = Text(name)
            self.texts[node] = text

    def _fresh_names(self) -> Iterator[str]:
        taken = {x.name.replace("_", "") for x in self.root.variables}
        return (self.name(f"t{n}") for n in count(1) if f"t{n}" not in taken)

    def below(self, node: Expression) -> Sequence[Expression]:
        """The parts whose text `write` needs."""
        return parts_of(node)

    def name(self, name: str) -> str:
        return name if name.isidentifier() else repr(name)

    def write(self, node: Expression) -> Text:
        raise NotImplementedError

    def __str__(self) -> str:
        lines = [f"{name} = {text}" for name, text in self.definitions]
        return "\n".join([*lines, self.texts[self.root].text])


def constant_text(value: object) -> str:
    if isinstance(value, int | Fraction):
        return number_text(value) or str(value)
    if isinstance(value, np.ndarray):
        text = np.array2string(value, separator=", ", threshold=MAX_EXPLICIT, edgeitems=2)
        return " ".join(text.split())
    return str(value) if isinstance(value, np.generic) else repr(value)


def label(node: Expression) -> str:
    """What a node is, without its operands."""
    match node:
        case Var(name):
            return name
        case Const(value):
            return constant_text(value)
        case Call(name):
            return " ".join([name, *shown_params(node)])
    return "+" if type(node) is Sum else "**" if type(node) is Power else "*"


def shown_operands(node: Expression) -> Sequence[Expression]:
    return node.arguments if type(node) is Call else parts_of(node)


class Prefix(Notation):
    def below(self, node: Expression) -> Sequence[Expression]:
        return shown_operands(node)

    def write(self, node: Expression) -> Text:
        if type(node) is Var:
            return Text(self.name(node.name))
        operands = [self.texts[x].text for x in shown_operands(node)]
        return Text(f"({' '.join([label(node), *operands])})" if operands else label(node))


def prefix(expression: object) -> str:
    """The expression with each operator before its operands.

    >>> from tangens.symbolic import var
    >>> prefix(2 * var("x") ** 3 + 1)
    '(+ (* 2 (** x 3)) 1)'
    """
    return str(Prefix(expression))

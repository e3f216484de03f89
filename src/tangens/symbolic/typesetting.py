"""Expressions as LaTeX."""

import re
from collections.abc import Sequence
from typing import Any

from tangens.symbolic.expression import Expression
from tangens.symbolic.nodes import Call
from tangens.symbolic.notation import Precedence, Text, constant_text
from tangens.symbolic.printing import Infix

_GREEK = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau
    upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
"""
_BUILT_IN = "arccos arcsin arctan cos cosh det exp log sin sinh tan tanh"
_SYMBOLS = {
    **{name: f"\\{name}" for name in _BUILT_IN.split()},
    "digamma": r"\psi",
    "gamma": r"\Gamma",
    "log10": r"\log_{10}",
    "log2": r"\log_{2}",
    "maximum": r"\max",
    "minimum": r"\min",
    "sech_squared": r"\operatorname{sech}^{2}",
    "trace": r"\operatorname{tr}",
}
_FENCES = {"abs": ("|", "|"), "ceil": (r"\lceil ", r"\rceil "), "floor": (r"\lfloor ", r"\rfloor ")}
# These are written outside `\text`, since only there do LaTeX, MathJax and Matplotlib agree.
_SPECIAL = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    "\\": r"\backslash ",
    "^": r"\wedge ",
    "~": r"\sim ",
}


def _escaped(text: str) -> str:
    """Any text, such that none of it is read as a command."""
    pieces = re.split(r"([#$%&_{}\\^~])", " ".join(text.splitlines()))
    return "".join(_SPECIAL.get(piece) or f"\\text{{{piece}}}" for piece in pieces if piece)


class Latex(Infix):
    operators = {  # noqa: RUF012
        "and": r"\wedge",
        "equal": "=",
        "less": "<",
        "less_equal": r"\leq",
        "not_equal": r"\neq",
        "or": r"\vee",
        "xor": r"\oplus",
    }

    def name(self, name: str) -> str:
        found = re.fullmatch(r"([A-Za-z]+)(?:(\d+)|_([A-Za-z0-9]+))?", name, re.ASCII)
        if not found:
            return f"{{{_escaped(name)}}}"
        stem, index = found[1], found[2] or found[3]
        if len(stem) > 1:
            stem = f"\\{stem}" if stem in _GREEK.split() else f"\\mathrm{{{stem}}}"
        return f"{stem}_{{{index}}}" if index else stem

    def factors(self, factors: Sequence[Expression]) -> list[Text]:
        """Arrays get a sign between them, or they would read as a matrix product."""
        arrays = [self.texts[x] for x in factors if x.shape]
        if len(arrays) < 2:
            return super().factors(factors)
        joined = Text(super().product(arrays, r" \odot ").text, Precedence.POWER)
        return [*(self.texts[x] for x in factors if not x.shape), joined]

    def bracketed(self, text: str) -> str:
        return f"\\left({text}\\right)"

    def decimal(self, text: str) -> str:
        digits, _, exponent = text.partition("e")
        return f"{{{digits} \\cdot 10^{{{int(exponent)}}}}}" if exponent else digits

    def constant(self, value: object) -> Text:
        text = constant_text(value)
        known = {"1j": "i", "inf": r"\infty", "-inf": r"-\infty"}
        return Text(known.get(text) or _escaped(text), super().constant(value).level)

    def product(self, factors: Sequence[Text], separator: str = " ") -> Text:
        has_digits = any(x.text.lstrip("{")[0].isdigit() for x in factors[1:])
        return super().product(factors, r" \cdot " if has_digits else separator)

    def fraction(self, top: Text, bottom: Text) -> Text:
        return Text(f"\\frac{{{top.text}}}{{{bottom.text}}}", Precedence.POWER)

    def root_of(self, base: Expression) -> Text:
        return Text(f"\\sqrt{{{self.texts[base].text}}}")

    def power(self, base: Expression, exponent: Expression) -> Text:
        mark = r"\circ " if base.shape else ""  # Entry by entry, unlike the power of a matrix.
        text = f"{self.within(base, Precedence.ATOM)}^{{{mark}{self.texts[exponent].text}}}"
        return Text(text, Precedence.POWER)

    def array(self, rows: Any) -> str:
        if not isinstance(rows, list):
            return str(rows)
        lines = (
            " & ".join(map(self.array, row if isinstance(row, list) else [row])) for row in rows
        )
        return "\\begin{bmatrix}" + r" \\ ".join(lines) + "\\end{bmatrix}"

    def call(self, node: Call) -> Text:
        name = node.name if node.function.is_builtin else ""
        tight = [self.within(x, Precedence.ATOM) for x in node.operands]
        match name, [self.texts[x].text for x in node.operands]:
            case "pi", _:
                return Text(r"\pi")
            case "absorbing_multiply", _:
                return super().call(node)
            case "exp", [x] if not node.shape:
                return Text(f"e^{{{x}}}", Precedence.POWER)
            case "conjugate", [x]:
                return Text(f"\\overline{{{x}}}")
            case "where", [condition, a, b]:
                cases = f"{a} & \\text{{if }} {condition} \\\\ {b} & \\text{{otherwise}}"
                return Text(f"\\begin{{cases}}{cases}\\end{{cases}}", Precedence.PRODUCT)
            case "index", _:
                return Text(f"{{{tight[0]}}}_{{{','.join(map(str, node.params['key']))}}}")
            case "matmul", _:
                left, right = (self.within(x, Precedence.POWER) for x in node.operands)
                if node.operands[0].ndim == 1:  # A vector is a column.
                    is_dot = node.operands[1].ndim == 1
                    left, right = (tight[0], right) if is_dot else (tight[1], left)
                    left += r"^{\top}"
                return Text(f"{left} {right}", Precedence.PRODUCT)
            case "transpose" | "inv", _ if node.ndim == 2:
                mark = "-1" if name == "inv" else r"\top"
                return Text(f"{tight[0]}^{{{mark}}}", Precedence.POWER)
            case _, [x] if name in _FENCES:
                return Text(f"\\left{_FENCES[name][0]}{x}\\right{_FENCES[name][1]}")
        is_word = re.fullmatch(r"[A-Za-z0-9]+", node.name)
        symbol = _SYMBOLS.get(name) or (
            f"\\operatorname{{{node.name}}}" if is_word else _escaped(node.name)
        )
        return Text(symbol + self.bracketed(self.arguments(node, _escaped)), Precedence.POWER)

    def __str__(self) -> str:
        result = self.texts[self.root].text
        if not self.definitions:
            return result
        lines = [*(f"{name} &= {text}" for name, text in self.definitions), f"& {result}"]
        return "\\begin{aligned}" + " \\\\\n".join(lines) + "\\end{aligned}"


def latex(expression: object) -> str:
    r"""The expression for LaTeX's math mode. Jupyter shows expressions this way.

    >>> from tangens.symbolic import var
    >>> print(latex(var("alpha") ** 2 / 3))
    \frac{\alpha^{2}}{3}
    """
    return str(Latex(expression))

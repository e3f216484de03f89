"""Converts expressions from SymPy."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from numbers import Complex, Real
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens import special
from tangens.core.extras import import_extra
from tangens.symbolic.arithmetic import IMAGINARY
from tangens.symbolic.arrays import array_of, constant, plus, times
from tangens.symbolic.entrywise import FALSE, PI, TRUE
from tangens.symbolic.exporting import NAMES, lacking
from tangens.symbolic.expression import postorder
from tangens.symbolic.hypercomplex import Quaternion
from tangens.symbolic.shaped import var


def _piecewise(*pairs: Any) -> Any:
    result = constant(np.nan)
    for value, condition in reversed(pairs):
        result = tnp.where(condition, value, result)
    return result


def _variadic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: reduce(function, args)


_SHARED = "cos cosh exp expm1 hypot log log10 log1p log2 sin sinh tan tanh"
_INVERSES = "cos cosh sin sinh tan tan2 tanh"

_IMPORTS: dict[str, Callable[..., Any]] = {
    **{theirs: getattr(np, ours) for ours, theirs in NAMES.items() if hasattr(np, ours)},
    **{name: getattr(np, name) for name in _SHARED.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES.split()},
    **{name: getattr(special, name) for name in ["erf", "erfc", "erfinv", "gamma"]},
    "Add": lambda *terms: plus(terms),
    "And": _variadic(np.logical_and),
    "BooleanFalse": lambda: FALSE,
    "BooleanTrue": lambda: TRUE,
    "Exp1": lambda: tnp.exp(constant(1)),
    "ExprCondPair": lambda *pair: pair,
    "GreaterThan": np.greater_equal,
    "Heaviside": np.heaviside,
    "ImaginaryUnit": lambda: IMAGINARY,
    "Infinity": lambda: constant(np.inf),
    "Max": _variadic(np.maximum),
    "Min": _variadic(np.minimum),
    "Mul": lambda *factors: times(factors),
    "NaN": lambda: constant(np.nan),
    "NegativeInfinity": lambda: constant(-np.inf),
    "Not": np.logical_not,
    "Or": _variadic(np.logical_or),
    "Pi": lambda: PI,
    "Piecewise": _piecewise,
    "Pow": operator.pow,
    "StrictGreaterThan": np.greater,
    "acot": lambda x: np.arctan(1 / x),
    "cot": lambda x: 1 / np.tan(x),
    "coth": lambda x: 1 / np.tanh(x),
    "csc": lambda x: 1 / np.sin(x),
    "csch": lambda x: 1 / np.sinh(x),
    "loggamma": special.gammaln,
    "polygamma": lambda n, x: special.polygamma(n.rational, x),
    "sec": lambda x: 1 / np.cos(x),
    "sech": lambda x: 1 / np.cosh(x),
    "sinc": lambda x: np.sinc(x / PI),
    "MatAdd": lambda *terms: plus(terms),
    "MatMul": _variadic(np.dot),
    "MatrixElement": lambda a, i, j: a[(i.rational, j.rational)[: a.ndim]],
    "Transpose": np.transpose,
    "Inverse": np.linalg.inv,
    "Determinant": np.linalg.det,
    "Trace": np.trace,
}


def from_sympy(formula: Any) -> Any:
    """A SymPy expression or matrix as an expression. A single column becomes a vector.

    >>> import sympy
    >>> from_sympy(sympy.diff(sympy.atan(sympy.Symbol("x"))))
    1/(x**2 + 1)
    """
    sp = import_extra("sympy", "sympy")
    if isinstance(formula, sp.MatrixBase):
        shape = formula.shape[:1] if formula.cols == 1 else formula.shape
        return array_of(list(map(from_sympy, formula)), shape)
    formula = sp.sympify(formula, strict=True)  # Strict, since it would run a string as code.
    done: dict[Any, Any] = {}
    for node in postorder([formula], lambda node: () if _is_leaf(sp, node) else node.args):
        done[node] = _imported_leaf(sp, node) if _is_leaf(sp, node) else _imported(sp, node, done)
    return done[formula]


def _is_leaf(sp: Any, node: Any) -> bool:
    return isinstance(node, sp.Symbol | sp.MatrixSymbol | sp.Rational | sp.Float | sp.MatrixBase)


def _imported_leaf(sp: Any, node: Any) -> Any:
    if isinstance(node, sp.MatrixBase):
        return from_sympy(node)
    if isinstance(node, sp.MatrixSymbol):
        return var(node.name, shape=[int(n) for n in node.shape[: 1 if node.shape[1] == 1 else 2]])
    if isinstance(node, sp.Symbol):
        is_complex = node.is_complex and not node.is_real
        field = Quaternion if not node.is_commutative else Complex if is_complex else Real
        is_dummy = isinstance(node, sp.Dummy)
        return var(f"{node.name}_{node.dummy_index}" if is_dummy else str(node), field)
    ratio = sp.Rational(node)
    return constant(Fraction(int(ratio.p), int(ratio.q)))


def _imported(sp: Any, node: Any, done: dict[Any, Any]) -> Any:
    name = type(node).__name__
    if name not in _IMPORTS or isinstance(node, sp.core.function.AppliedUndef):
        raise lacking(f"SymPy's {name}", "Tangens")
    return _IMPORTS[name](*(done[x] for x in node.args))

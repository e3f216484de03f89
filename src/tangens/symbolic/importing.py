"""SymPy's expressions as ours."""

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
from tangens.symbolic.exporting import lacking
from tangens.symbolic.expression import walk
from tangens.symbolic.hypercomplex import Quaternion
from tangens.symbolic.shaped import var


def _piecewise(*pairs: Any) -> Any:
    result = constant(np.nan)
    for value, condition in reversed(pairs):
        result = tnp.where(condition, value, result)
    return result


def _folded(function: Any) -> Callable[..., Any]:
    return lambda *args: reduce(function, args)


_SHARED = "cos cosh conjugate exp expm1 floor hypot log log10 log1p log2 sign sin sinh tan tanh"
_INVERSES = "cos cosh sin sinh tan tan2 tanh"

_IMPORTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SHARED.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _INVERSES.split()},
    **{name: getattr(special, name) for name in ["erf", "erfc", "erfinv", "gamma"]},
    "Abs": abs,
    "Add": lambda *terms: plus(terms),
    "And": _folded(np.logical_and),
    "BooleanFalse": lambda: FALSE,
    "BooleanTrue": lambda: TRUE,
    "Equality": np.equal,
    "Exp1": lambda: tnp.exp(constant(1)),
    "ExprCondPair": lambda *pair: pair,
    "GreaterThan": np.greater_equal,
    "Heaviside": np.heaviside,
    "ImaginaryUnit": lambda: IMAGINARY,
    "Infinity": lambda: constant(np.inf),
    "LessThan": np.less_equal,
    "Max": _folded(np.maximum),
    "Min": _folded(np.minimum),
    "Mod": np.remainder,
    "Mul": lambda *factors: times(factors),
    "NaN": lambda: constant(np.nan),
    "NegativeInfinity": lambda: constant(-np.inf),
    "Not": np.logical_not,
    "Or": _folded(np.logical_or),
    "Pi": lambda: PI,
    "Piecewise": _piecewise,
    "Pow": operator.pow,
    "StrictGreaterThan": np.greater,
    "StrictLessThan": np.less,
    "Unequality": np.not_equal,
    "acot": lambda x: np.arctan(1 / x),
    "ceiling": np.ceil,
    "cot": lambda x: 1 / np.tan(x),
    "coth": lambda x: 1 / np.tanh(x),
    "csc": lambda x: 1 / np.sin(x),
    "csch": lambda x: 1 / np.sinh(x),
    "im": np.imag,
    "loggamma": special.gammaln,
    "polygamma": lambda n, x: special.polygamma(n.rational, x),
    "re": np.real,
    "sec": lambda x: 1 / np.cos(x),
    "sech": lambda x: 1 / np.cosh(x),
    "sinc": lambda x: np.sinc(x / PI),
    "MatAdd": lambda *terms: plus(terms),
    "MatMul": _folded(np.dot),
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
    for node in walk([formula], lambda node: () if _is_leaf(sp, node) else node.args):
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
        return var(
            str(node) if not isinstance(node, sp.Dummy) else f"{node.name}_{node.dummy_index}",
            field,
        )
    ratio = sp.Rational(node)
    return constant(Fraction(int(ratio.p), int(ratio.q)))


def _imported(sp: Any, node: Any, done: dict[Any, Any]) -> Any:
    name = type(node).__name__
    if name not in _IMPORTS or isinstance(node, sp.core.function.AppliedUndef):
        raise lacking(f"SymPy's {name}", "Tangens")
    return _IMPORTS[name](*(done[x] for x in node.args))

"""Typed symbolic expressions, on the same primitives, derivative rules and compiler as the rest.

>>> import tangens.numpy as tnp
>>> x, y = var("x"), var("y")
>>> d(y * (tnp.sin(x * y) - x)) / d(x)
y*(y*cos(x*y) - 1)
"""

from numbers import Complex, Real
from typing import cast

from tangens.symbolic import operators as _operators
from tangens.symbolic.binding import to_function
from tangens.symbolic.calculus import curl, d, diff, div, grad, hessian, jacobian, laplacian
from tangens.symbolic.dimensions import D1, D2, D3, D4, D5, D6, D7, D8, D9, Dim, ShapeError
from tangens.symbolic.drawing import to_graphviz
from tangens.symbolic.entrywise import PI as _PI
from tangens.symbolic.exporting import to_sympy
from tangens.symbolic.expression import Expression
from tangens.symbolic.hypercomplex import Dual, Quaternion
from tangens.symbolic.importing import from_sympy
from tangens.symbolic.lifting import from_function
from tangens.symbolic.nodes import Call, Const, Power, Product, Sum, Var
from tangens.symbolic.notation import prefix
from tangens.symbolic.plotting import plot
from tangens.symbolic.printing import infix
from tangens.symbolic.shaped import Matrix, Scalar, Vector, matrix, stack, var, vector
from tangens.symbolic.stability import stabilize
from tangens.symbolic.structures import Field, Group, Ring
from tangens.symbolic.typesetting import latex

__all__ = [
    "D1",
    "D2",
    "D3",
    "D4",
    "D5",
    "D6",
    "D7",
    "D8",
    "D9",
    "Call",
    "Complex",
    "Const",
    "Dim",
    "Dual",
    "Expression",
    "Field",
    "Group",
    "Matrix",
    "Power",
    "Product",
    "Quaternion",
    "Real",
    "Ring",
    "Scalar",
    "ShapeError",
    "Sum",
    "Var",
    "Vector",
    "curl",
    "d",
    "diff",
    "div",
    "from_function",
    "from_sympy",
    "grad",
    "hessian",
    "infix",
    "jacobian",
    "laplacian",
    "latex",
    "matrix",
    "pi",
    "plot",
    "prefix",
    "stabilize",
    "stack",
    "to_function",
    "to_graphviz",
    "to_sympy",
    "var",
    "vector",
]

pi = cast(Scalar, _PI)
"""The constant, exact at any precision."""

_operators.install()

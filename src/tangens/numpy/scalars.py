"""A short way from an operator or a ufunc to its primitive, where every operand is one float64.

Scalar code is common, and has nothing to promote or broadcast, which is most of the usual way.
"""

from functools import wraps
from typing import Any

from numpy import float64

from tangens.core.interpreter import Interpreter, current
from tangens.core.staging import Staged
from tangens.core.tracer import Tracer, Weak, weakened
from tangens.core.types import SCALAR
from tangens.numpy.dispatch import Function
from tangens.primitives.arithmetic import add, divide, subtract
from tangens.primitives.elementwise import Elementwise, multiply
from tangens.transforms.forward import Dual
from tangens.transforms.reverse import Recorded

_BARE = frozenset([Recorded, Dual, Staged])
"""The tracers that are operands as they stand: neither Python numbers nor boxes."""


def _scalar(value: Any, interpreter: Interpreter) -> Any:
    """The operand for a traced float64 that is in use here, and None for anything else."""
    x = value.value if type(value) is Weak else value
    is_fit = type(x) in _BARE and x.type == SCALAR and x.interpreter in interpreter.lineage
    return x if is_fit else None


def with_shortcut(primitive: Elementwise, usual: Function) -> Function:
    """The function `usual` of one operand, which for a float64 is this primitive."""

    @wraps(usual)
    def function(*args: Any, **options: Any) -> Any:
        if (
            len(args) == 1
            and not options
            and (x := _scalar(args[0], here := current())) is not None
        ):
            return here.apply(primitive, (x,), options)
        return usual(*args, **options)

    return function


def _operator(primitive: Elementwise, usual: Function, is_reflected: bool) -> Function:
    def operator(self: Tracer, other: Any) -> Any:
        here, kind = current(), type(other)
        is_number = kind is float or kind is int
        x = _scalar(self, here)
        y = other if kind is float64 else float64(other) if is_number else _scalar(other, here)
        if x is None or y is None:
            return usual(self, other)
        result = here.apply(primitive, (y, x) if is_reflected else (x, y), {})
        return weakened(result) if type(self) is Weak and (is_number or kind is Weak) else result

    return operator


def install() -> None:
    """After the usual operators."""
    for name, primitive in {
        "add": add,
        "sub": subtract,
        "mul": multiply,
        "truediv": divide,
    }.items():
        for method, is_reflected in ((f"__{name}__", False), (f"__r{name}__", True)):
            for kind in (*_BARE, Weak):
                setattr(kind, method, _operator(primitive, getattr(Tracer, method), is_reflected))

"""The nodes of a method's dataflow graph, and what libraries' functions do, by their names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from tangens.core.libraries import MISSING

_PURE_PACKAGES = {"math", "cmath", "copy", "_operator", "numpy", "scipy", "tangens"}
_PURE_BUILTINS = {"abs", "min", "max", "sum", "pow", "round", "dict", "int", "len"}
CONVERSIONS = {"float", "complex", "float32", "float64", "array", "asarray", "astype", "copy"}
CONVERSIONS |= {"deepcopy", "list", "tuple", "atleast_1d", "freeze", "unfreeze"}
SHAPES = {"shape", "ndim", "size", "dtype", "len", "int", "range", "type", "isinstance", "hasattr"}
SHAPES |= {"zeros", "ones", "empty", "eye", "zeros_like", "ones_like", "empty_like"}
DRAWS = {"normal", "standard_normal", "uniform", "random", "rand", "randn", "gauss", "choice"}
DRAWS |= {"integers", "lognormal", "exponential", "multivariate_normal", "draw", "rvs", "sample"}
WRITES = {"append", "extend", "insert", "update", "setdefault", "fill", "sort", "put", "resize"}
WRITES |= {"fill_diagonal", "copyto", "at", "setflags"}


class Role(Enum):
    OPERATION = auto()
    PARAMETER = auto()
    """An argument of the method, or what the attribute `name` held before it."""
    READ = auto()
    """`self.name`."""
    MEMBER = auto()
    """`x.name`."""
    CONVERSION = auto()
    """The same numbers, as from `float(x)` or `x.copy()`."""
    DISPLAY = auto()
    """`[x, y]` or `(x, y)`."""
    FILL = auto()
    """An array of one number, as from `np.full(n, x)` or `x * np.ones(n)`."""
    CHOICE = auto()
    """`x if test else y`."""
    DRAW = auto()


@dataclass(eq=False)
class Step:
    """A value: `function(*inputs)`, where that can be repeated without a side effect."""

    function: Callable[..., Any] | None = None
    inputs: Sequence[Step] = ()
    flows: Sequence[Step] = ()
    """The inputs whose numbers reach it, unlike those that give only a shape or a test."""
    role: Role = Role.OPERATION
    name: str = ""
    """Of the parameter, the attribute or the library's function. It is "[]" for a subscript."""
    known: Any = MISSING
    """The value of a global, such as a module or a function."""

    @property
    def parameter(self) -> str | None:
        return self.name if self.role is Role.PARAMETER else None

    @property
    def origin(self) -> Step:
        """The step that this is a copy of, or else itself."""
        return self.flows[0].origin if self.role in (Role.READ, Role.CONVERSION) else self


def opaque(flows: Iterable[Step] = ()) -> Step:
    return Step(flows=list(flows))


def parameter(name: str) -> Step:
    return Step(role=Role.PARAMETER, name=name)


def looked_up(read: Callable[[], Any]) -> Step:
    try:
        return Step(read, known=read())
    except (LookupError, AttributeError, ValueError):
        return opaque()


def choice(test: Step, a: Step, b: Step) -> Step:
    return a if a is b else Step(lambda t, x, y: x if t else y, [test, a, b], [a, b], Role.CHOICE)


def write_to(target: Step, values: Iterable[Step]) -> None:
    """The step itself changes, so that every alias of it does."""
    while target.role in (Role.READ, Role.MEMBER) or target.name == "[]":
        target = target.flows[0]
    target.function, target.flows = None, [*target.flows, *values]
    if target.role not in (Role.PARAMETER, Role.DRAW):
        target.role = Role.OPERATION


def is_pure(function: Any) -> bool:
    module = str(getattr(function, "__module__", ""))
    if module == "builtins":
        return function.__name__ in _PURE_BUILTINS | CONVERSIONS
    is_listed = module.partition(".")[0] in _PURE_PACKAGES and "random" not in module
    return is_listed or isinstance(function, np.ufunc)

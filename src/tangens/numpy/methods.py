"""Gives tracers the operators and methods of NumPy's arrays."""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import ARRAY, NUMBER, Box, Tracer, Weak, is_weak, known, operand, weakened
from tangens.core.types import BOOL, INT64, Value
from tangens.numpy import creation, products, reductions, shapes, ufuncs
from tangens.numpy.dispatch import IMPLEMENTATIONS, Function, array_function, array_ufunc
from tangens.numpy.indexing import at, get_item, set_item
from tangens.primitives.logic import require

_ARITHMETIC: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_BITWISE: dict[str, Any] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_SIGNS: dict[str, Any] = {"neg": np.negative, "pos": np.positive, "abs": np.absolute}
_OTHERS: dict[str, Any] = {
    "invert": np.invert,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_ARRAY_LIKE = (Tracer, np.ndarray, np.generic, int, float, complex, list, tuple)


def _operator(ufunc: Any, counts_booleans: bool) -> Function:
    """An operator, which between Python numbers gives a Python number."""
    function = IMPLEMENTATIONS[ufunc]

    def operator(*args: Any) -> Any:
        for arg in args:
            if not (isinstance(arg, _ARRAY_LIKE) or hasattr(arg, "__array__")):
                return NotImplemented
        if not all(map(is_weak, args)):
            return function(*args)
        if counts_booleans:  # Python's True + True is 2.
            args = tuple(map(_as_number, args))
        if ufunc is np.power and type(args[1]) is int and args[1] < 0:
            args = (args[0], float(args[1]))
        result = operand(function(*args))
        if result.dtype == INT64 and ufunc in (np.multiply, np.power):
            cause, cure = "a traced Python integer outgrows 64 bits", "Make an operand a float."
            result = operand(require(_fits(ufunc, *args), result, OverflowError, cause, cure))
        return weakened(result)

    return operator


def _fits(ufunc: Any, x: Any, y: Any) -> Value:
    """Whether a product or power of Python integers is an int64, which wraps where they do not."""
    traced, plain = (x, y) if isinstance(x, Tracer) else (y, x)
    if ufunc is np.multiply and type(plain) is int:  # A loop's bounds often settle this form.
        limit = (2**63 - 1) // max(abs(plain), 1)
        return (operand(traced) >= -limit) & (operand(traced) <= limit)
    return abs(IMPLEMENTATIONS[ufunc](x, y, dtype=float)) < 2.0**63


def _unsupported_attribute(self: Tracer, name: str) -> NoReturn:
    cause = f"a traced {self.type} has no attribute {name!r}"
    if hasattr(np.ndarray, name) and not name.startswith("_"):
        cause = explain(cause, "Write it with the functions of tangens.numpy.")
    raise AttributeError(cause)


def _as_number(weak: Any) -> Any:
    if isinstance(weak, Weak) and weak.dtype == BOOL:
        return weakened(operand(creation.astype(weak, int)))
    return int(weak) if isinstance(weak, bool) else weak


def _reflected(operator: Function) -> Function:
    return lambda self, other: operator(other, self)


def _in_place(ufunc: Any) -> Function:
    function = IMPLEMENTATIONS[ufunc]
    return lambda self, other: function(self, other, out=self)


def _length(self: Tracer) -> int:
    if not self.shape:
        raise TypeError(explain(f"a traced {self.type} has no length", "It is a scalar."))
    return self.shape[0]


def _rows(self: Tracer) -> Iterator[Value]:
    return (get_item(self, row) for row in range(_length(self)))


def _spread(function: Function) -> Function:
    """A method that takes a shape or axes as one tuple or as separate arguments."""
    return lambda self, *items: function(self, *(items if len(items) < 2 else [items]))


_METHODS: dict[str, Any] = {
    "__array_function__": array_function,
    "__array_ufunc__": array_ufunc,
    "__getattr__": _unsupported_attribute,
    "__getitem__": get_item,
    "__iter__": _rows,
    "__len__": _length,
    "__contains__": lambda self, value: bool(reductions.any(self == value)),
    "__divmod__": lambda self, other: (self // other, self % other),
    "__copy__": lambda self: creation.copy(self) if isinstance(self, Box) else self,
    "__deepcopy__": lambda self, _: self.__copy__(),
    "T": property(shapes.transpose),
    "mT": property(lambda self: shapes.swapaxes(self, -1, -2)),
    "at": property(at, doc="The same as `tg.at(x)`."),
    "astype": creation.astype,
    "clip": ufuncs.clip,
    "copy": lambda self: self.__copy__(),
    "dot": products.dot,
    "flatten": lambda self: shapes.ravel(creation.copy(self)),
    "item": lambda self: known(operand(self), NUMBER).item(),
    "ravel": shapes.ravel,
    "reshape": _spread(shapes.reshape),
    "squeeze": shapes.squeeze,
    "swapaxes": shapes.swapaxes,
    "tolist": lambda self: known(operand(self), ARRAY).tolist(),
    "transpose": _spread(shapes.transpose),
}
_REDUCTIONS = ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var")


def install() -> None:
    for name, ufunc in (_ARITHMETIC | _BITWISE).items():
        operator = _operator(ufunc, counts_booleans=name in _ARITHMETIC)
        setattr(Tracer, f"__{name}__", operator)
        setattr(Tracer, f"__r{name}__", _reflected(operator))
        setattr(Box, f"__i{name}__", _in_place(ufunc))
    for name, ufunc in (_SIGNS | _OTHERS).items():
        setattr(Tracer, f"__{name}__", _operator(ufunc, counts_booleans=name in _SIGNS))
    for name, method in (
        _METHODS | {name: getattr(reductions, name) for name in _REDUCTIONS}
    ).items():
        setattr(Tracer, name, method)
    for name, method in {"__setitem__": set_item, "fill": lambda x, v: set_item(x, ..., v)}.items():
        setattr(Box, name, method)

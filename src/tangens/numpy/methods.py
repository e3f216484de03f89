"""Gives tracers the operators and methods of NumPy's arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import ARRAY, NUMBER, Box, Tracer, Weak, is_weak, known, operand, weakened
from tangens.core.types import BOOL, Value
from tangens.numpy import creation, products, reductions, shapes, ufuncs
from tangens.numpy.dispatch import IMPLEMENTATIONS, Function, array_function, array_ufunc
from tangens.numpy.indexing import at, get_item, set_item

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
        return weakened(operand(function(*args)))

    return operator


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

"""Gives tracers the operators and methods of NumPy's arrays."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from operator import index as as_integer
from types import FunctionType
from typing import Any

import numpy as np

from tangens.core import array_likes
from tangens.core.array_likes import Meaning, is_sparse, is_table, meaning_of
from tangens.core.boundary import is_array
from tangens.core.errors import explain
from tangens.core.labelled import labelled
from tangens.core.tracer import Box, Tracer, Weak, if_known, is_weak, operand, plain_type, weakened
from tangens.core.type_tests import unless_probed
from tangens.core.types import BOOL, FLOAT64, INT64, Function, Value, type_of
from tangens.core.views import View
from tangens.numpy import creation, python_numbers, reductions, shapes
from tangens.numpy.dispatch import (
    IMPLEMENTATIONS,
    array_function,
    array_namespace,
    array_ufunc,
    as_dtype,
    is_foreign,
)
from tangens.numpy.dynamic import functions  # noqa: F401  It declares them.
from tangens.numpy.indexing import at, get_item, set_item
from tangens.numpy.rows import numbers_of
from tangens.numpy.ufunc_calls import OPERATOR_PLANNERS
from tangens.numpy.writing import Flat
from tangens.primitives.arithmetic import fma, rint
from tangens.primitives.elementwise import select
from tangens.primitives.integers import as_python_would, from_whole_float, whole
from tangens.primitives.logic import stop_gradient
from tangens.primitives.promotion import call_promoted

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
_ARRAY_LIKE = (Tracer, np.ndarray, np.generic, int, float, complex, list, tuple, range)


def _operator(ufunc: Any, counts_booleans: bool, is_reflected: bool = False) -> Function:
    """An operator, which between Python numbers gives a Python number."""
    function, planner = IMPLEMENTATIONS[ufunc], OPERATOR_PLANNERS.get(ufunc)

    def operator(*given: Any) -> Any:
        args = (given[1], given[0]) if is_reflected else given
        if planner and (result := call_promoted(planner, args, {})) is not None:
            return result
        if not isinstance(other := given[-1], _ARRAY_LIKE):
            if is_table(other):
                return ufunc(*map(labelled, args))
            if is_sparse(type(other)):
                return array_likes.scipy_sparse().operate(ufunc, *args)
            if _computes_itself(other, ufunc) or not hasattr(other, "__array__"):
                return NotImplemented
        if ufunc is np.multiply and isinstance(other, list | tuple) and _is_count(given[0]):
            return NotImplemented  # Python repeats the list.
        if type(given[0]) is Box or not (all(map(is_weak, args)) or _is_python_complex(*args)):
            return function(*args)
        if counts_booleans:  # Python's True + True is 2.
            args = tuple(map(_as_number, args))
        if ufunc is np.power and type(args[1]) is int and args[1] < 0:
            args = (args[0], float(args[1]))
        result = operand(function(*args))
        return as_python_would(ufunc, args, result) if result.dtype == INT64 else weakened(result)

    return operator


def _is_count(value: Tracer) -> bool:
    is_integer = value.dtype.kind in ("bi" if is_weak(value) else "iu")
    return is_integer and not (value.shape or isinstance(value, Box))


def _computes_itself(value: Any, ufunc: Any) -> bool:
    """Whether an operand is left to apply a ufunc itself, to the tracer as to any other array."""
    meaning = meaning_of(type(value))
    if meaning is Meaning.NAMED:
        return ufunc.signature is None
    return meaning is Meaning.OWN and not isinstance(value, np.ndarray)


def _is_python_complex(left: Any, right: Any = None) -> bool:
    """Whether this is `complex op float64`, which Python computes, as float64 is a `float`."""
    is_complex = type(left) is complex or (type(left) is Weak and left.dtype.kind == "c")
    return is_complex and not is_array(right) and getattr(right, "dtype", None) == FLOAT64


def _as_number(weak: Any) -> Any:
    if isinstance(weak, Weak) and weak.dtype == BOOL:
        return weakened(operand(creation.astype(weak, int)), (0, 1))
    return int(weak) if isinstance(weak, bool) else weak


def _in_place(ufunc: Any) -> Function:
    function = IMPLEMENTATIONS[ufunc]
    return lambda self, other: (ufunc if is_foreign(type(other)) else function)(
        self, other, out=self
    )


def _length(self: Tracer) -> int:
    if not self.shape:
        raise TypeError(explain(f"a traced {self.type} has no length", "It is a scalar."))
    return self.shape[0]


class _NoLength(TypeError, AttributeError):
    """`len` of a scalar raises the one, and `hasattr` must meet the other."""


def _length_method(self: Tracer) -> Function:
    if not (self.shape or is_array(self)):
        raise _NoLength(explain(f"a traced {self.type} has no length", "It is a scalar."))
    return partial(_length, self)


def _rows(self: Tracer) -> Iterator[Value]:
    return (get_item(self, row) for row in range(_length(self)))


def _variadic(function: Function) -> Function:
    """A method that takes a shape or axes as one tuple or as separate arguments."""
    return lambda self, *items, **options: function(
        self, *(items if len(items) < 2 else [items]), **options
    )


def _array_function(self: Tracer, function: Function, types: Any, args: Any, options: Any) -> Any:
    if any(is_foreign(kind) and not issubclass(kind, np.ndarray) for kind in types):
        return NotImplemented
    if args and is_table(args[0]):
        return function(labelled(args[0]), *args[1:], **options)
    if function.__module__ in ("numpy.fft", "numpy.linalg"):  # These load on first use.
        getattr(import_module("tangens.numpy"), function.__module__.removeprefix("numpy."))
    return array_function(self, function, types, args, options)


def _array_ufunc(self: Tracer, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
    operands = (*args, *options.get("out", ())) if options else args
    if not any(map(is_foreign, map(type, operands))):
        return array_ufunc(self, ufunc, method, *args, **options)
    if any(_computes_itself(x, ufunc) and hasattr(x, "__array_ufunc__") for x in operands):
        return NotImplemented
    if table := next(([labelled(x)] for x in operands if is_table(x) and np.ndim(x)), None):
        return table[0].__array_ufunc__(ufunc, method, *args, **options)
    return array_ufunc(self, ufunc, method, *args, **options)


def _astype(
    self: Tracer,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Value:
    if not np.can_cast(self.dtype, dtype, casting):
        cause = f"{self.dtype} cannot be converted to {np.dtype(dtype)} with casting={casting!r}"
        raise TypeError(explain(cause, "Leave out casting."))
    result = creation.astype(self, dtype, copy=copy)
    return result if order == "K" else creation.asarray(result, order=order)


def _item(self: Tracer, *index: Any) -> Any:
    place = np.arange(self.size).reshape(self.shape).item(*index)  # It raises NumPy's errors.
    return _as_lists(get_item(shapes.ravel(self), place))


def _as_lists(self: Tracer) -> Any:
    """Python's numbers, which are plain if their values are known."""
    if not isinstance(value := if_known(self, keeps_derivative=True), Tracer):
        return value.tolist()
    if self.ndim == 1 and self.dtype.kind == "f":
        return numbers_of(as_dtype(operand(self), np.dtype(float)), is_weak=True)
    if self.shape:
        return list(map(_as_lists, _rows(self)))
    kind = np.dtype(type(self.dtype.type(0).item()))
    return whole(self) if kind == INT64 else weakened(as_dtype(operand(self), kind))


def _conjugate(self: Tracer) -> Value:
    """Unlike the function, the method gives a real array itself."""
    return np.conjugate(self) if self.dtype.kind == "c" else self


def _view(self: Tracer, dtype: Any = None) -> Value:
    if dtype is not None and dtype != self.dtype:
        cause = f"a traced {self.type} cannot be viewed as {dtype}"
        raise TypeError(explain(cause, "Convert it with astype, or take .real and .imag."))
    return get_item(self, ...)


def _assignable(part: Function) -> property:
    """An attribute such as `real`, to which assigning writes the elements."""
    return property(part, lambda self, value: part(self).__setitem__(..., value))


def _set_shape(self: Box, shape: Any) -> None:
    """A view of it would be left with the old shape, so it may have none."""
    if self.has_views or (self.may_be_strided and type(self) is not View):
        cause = f"the shape of this {self.type} array cannot be set"
        raise AttributeError(explain(cause, "Write x = x.reshape(shape)."))
    if type(self) is View:
        before = View(self.base, self.lens, self.locked)
        View.__init__(self, before, shapes.reshape(before, shape, copy=False).lens)
    else:
        self.write(reshaped := operand(shapes.reshape(Box(operand(self)), shape)))
        self.type = type_of(reshaped)


def _to_device(self: Tracer, device: Any, *, stream: None = None) -> Tracer:
    creation.check_device(device)
    return self


def _rounded(self: Tracer, ndigits: int | None = None) -> Value:
    """Python's `round`, which without `ndigits` gives an integer."""
    if ndigits is None and not self.shape and self.dtype.kind != "c":
        return whole(self, rint)
    if type(self) is Weak and self.dtype == FLOAT64:
        return weakened(operand(_to_digits(operand(self), as_integer(ndigits or 0))))
    result = np.round(self, ndigits or 0)
    if ndigits is None:
        result = from_whole_float(result) if result.dtype.kind == "f" else result.astype(int)
    return weakened(operand(result)) if is_weak(self) else result


def _to_digits(x: Value, ndigits: int) -> Value:
    """Python rounds a float's exact value. Where scaling rounds it to a tie, the error decides."""
    if not isinstance(plain := if_known(x), Tracer):
        return round(plain.item(), ndigits)
    scale = 10.0 ** min(abs(ndigits), 308)
    scaled = x * scale if ndigits >= 0 else x / scale
    error = fma(x, scale, -scaled) if ndigits >= 0 else fma(-scaled, scale, x)
    is_false_tie = (abs(scaled - rint(scaled)) == 0.5) & (error != 0)
    nearest = rint(scaled + select(is_false_tie, 0.25 * np.sign(error), -0.0))
    rounded = nearest / scale if ndigits >= 0 else nearest * scale
    return select(abs(scaled) < 2.0**53, rounded, stop_gradient(x))


def _overwriting(function: Function) -> Function:
    """A method such as `sort`, which stores the result of NumPy's function in the array."""
    return lambda self, *args, **options: set_item(self, ..., function(self, *args, **options))


def _forwarding(function: Function) -> Function:
    return lambda self, *args, **options: function(self, *args, **options)


_METHODS: dict[str, Any] = {
    "__array_function__": _array_function,
    "__array_namespace__": array_namespace,
    "__array_ufunc__": _array_ufunc,
    "__pandas_priority__": 5000,  # Above a DataFrame's, so that pandas leaves operators to us.
    "__getitem__": get_item,
    "__iter__": _rows,
    "__len__": property(_length_method),
    "__contains__": lambda self, value: bool(reductions.any(self == value)),
    "__divmod__": lambda self, other: (self // other, self % other),
    "__rdivmod__": lambda self, other: (other // self, other % self),
    "__round__": _rounded,
    "__copy__": lambda self: creation.copy(self) if isinstance(self, Box) else self,
    "__deepcopy__": lambda self, _: self.__copy__(),
    "T": property(shapes.transpose),
    "mT": property(shapes.matrix_transpose),
    "at": property(at, doc="The same as `tg.at(x)`."),
    "device": "cpu",
    "imag": _assignable(lambda self: np.imag(self)),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.itemsize),
    "real": _assignable(lambda self: np.real(self)),
    "astype": _astype,
    "compress": lambda self, condition, *rest, **options: np.compress(
        condition, self, *rest, **options
    ),
    "conj": _conjugate,
    "conjugate": _conjugate,
    "flat": _assignable(Flat),
    "copy": lambda self, order="C": creation.copy(self, order) if isinstance(self, Box) else self,
    "flatten": lambda self, order="C": creation.copy(shapes.ravel(self, order)),
    "is_integer": lambda self: weakened(operand(np.isfinite(self) & (np.trunc(self) == self))),
    "item": _item,
    "reshape": _variadic(shapes.reshape),
    "to_device": _to_device,
    "tolist": _as_lists,
    "transpose": _variadic(shapes.transpose),
    "view": _view,
}
_FUNCTIONS = """
    all any argmax argmin argpartition argsort choose clip cumprod cumsum diagonal
    dot max mean min nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take
    trace var
"""
"""The methods that are NumPy's functions of the same names."""
_WRITING = {
    "__setitem__": set_item,
    "shape": property(vars(Tracer)["shape"].fget, _set_shape),
    "fill": lambda x, value: set_item(x, ..., value),
    "partition": _overwriting(np.partition),
    "sort": _overwriting(np.sort),
}


def install() -> None:
    for name, ufunc in (_ARITHMETIC | _BITWISE).items():
        setattr(Tracer, f"__{name}__", _operator(ufunc, counts_booleans=name in _ARITHMETIC))
        setattr(Tracer, f"__r{name}__", _operator(ufunc, name in _ARITHMETIC, is_reflected=True))
        setattr(Box, f"__i{name}__", _in_place(ufunc))
    for name, ufunc in (_SIGNS | _OTHERS).items():
        setattr(Tracer, f"__{name}__", _operator(ufunc, counts_booleans=name in _SIGNS))
    for name in _FUNCTIONS.split():
        _METHODS[name] = _forwarding(getattr(np, name))
    for owner, methods in ((Tracer, _METHODS), (Box, _WRITING)):
        for name, method in methods.items():
            if isinstance(method, FunctionType) and method.__module__ == __name__:
                method.__name__ = name  # A library that wraps arrays may go by it, as pint does.
            setattr(owner, name, method)
    python_numbers.install()
    public = [name for name in _METHODS if not name.startswith("_")]
    of_arrays = [*public, "__array__", "__getitem__", "dtype", "ndim", "shape", "size"]
    for kind, names in ((Weak, of_arrays), (Tracer, ["__contains__", "__iter__"])):
        for name in names:
            setattr(kind, name, unless_probed(name, vars(Tracer)[name], plain_type))

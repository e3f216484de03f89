"""Gives expressions their operators and methods, and lets NumPy's functions take them."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from tangens import special
from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.core.types import BOOL, Function, Type
from tangens.numpy.dispatch import IMPLEMENTATIONS
from tangens.primitives.arithmetic import absolute
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.logic import equal, not_equal
from tangens.symbolic import matrices
from tangens.symbolic.arrays import constant, is_number, literal, plus, times, weighted
from tangens.symbolic.binding import bind_names, hypercomplex_ufunc
from tangens.symbolic.calculus import diff
from tangens.symbolic.calls import call, entry
from tangens.symbolic.dimensions import same_shape, unify
from tangens.symbolic.entrywise import CONJUGATE, IMAG, PI, REAL, as_number, raised, reciprocal
from tangens.symbolic.expression import Expression, joint_shape
from tangens.symbolic.hypercomplex import Hypercomplex
from tangens.symbolic.nodes import Call, Const, Power, Product, Sum, Var, is_call
from tangens.symbolic.pickling import reduce_expression
from tangens.symbolic.printing import infix
from tangens.symbolic.shaped import var
from tangens.symbolic.tracing import from_function
from tangens.symbolic.typesetting import latex


def _add(a: Expression, b: Expression, sign: int = 1) -> Expression:
    if a.shape or b.shape:
        same_shape("add" if sign > 0 else "subtract", a.shape, b.shape)
    return weighted([1, sign], [a, b])


def _dot(a: Expression, b: Expression) -> Expression:
    return matrices.matrix_product(a, b) if a.shape and b.shape else times([a, b])


_DEGREE = times([PI, constant(Fraction(1, 180))])

# These are built directly, which is quick and keeps the names of dimensions. Any other function is
# traced by `from_function`.
_DIRECT: dict[Any, Function] = {
    np.absolute: partial(call, absolute),
    np.add: _add,
    np.conjugate: partial(call, CONJUGATE),
    np.divide: lambda a, b: times([a, reciprocal(b)]),
    np.dot: _dot,
    np.imag: partial(call, IMAG),
    np.linalg.det: matrices.determinant,
    np.linalg.inv: matrices.inverse,
    np.linalg.solve: matrices.solution,
    np.matmul: matrices.matrix_product,
    np.multiply: lambda a, b: times([a, b]),
    np.negative: lambda x: weighted([-1], [x]),
    np.outer: matrices.outer,
    np.positive: lambda x: x,
    np.power: raised,
    np.real: partial(call, REAL),
    np.subtract: partial(_add, sign=-1),
    np.trace: matrices.trace,
    **dict.fromkeys([np.deg2rad, np.radians], lambda x: times([x, _DEGREE])),
    **dict.fromkeys([np.rad2deg, np.degrees], lambda x: times([x, reciprocal(_DEGREE)])),
}
_SAME_SHAPES = {np.where, np.clip, np.cross, np.vdot}


def _as_operand(value: Any) -> Any:
    if value is None or (type(value) is int and abs(value) < 2**53):
        return value  # It may have to stay an integer, as for `ldexp`.
    is_mask = isinstance(value, np.ndarray | np.bool_ | bool) and np.asarray(value).dtype == BOOL
    return literal(np.asarray(value)[()]) if is_mask else constant(value)


def _apply(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """One of NumPy's or Tangens's functions, on arguments that include expressions."""
    arity = 2 if function in (np.dot, np.outer, np.linalg.solve) else getattr(function, "nin", 1)
    if function in _DIRECT and not options and len(args) == arity:
        return _DIRECT[function](*map(as_number, args))
    if isinstance(function, Elementwise):
        return call(function, *map(as_number, args), **options)
    if options.get("out") is not None:
        cause = "an expression cannot be written to an array, or changed"
        raise TypeError(explain(cause, "Write y = y + x for y += x, or use from_function."))
    if isinstance(function, np.ufunc) or function in _SAME_SHAPES:
        args = list(map(_as_operand, args))
        joint_shape(x for x in args if isinstance(x, Expression))
    module = getattr(function, "__module__", None) or "numpy"
    if module in ("numpy.fft", "numpy.linalg"):  # Importing these fills in `IMPLEMENTATIONS`.
        from tangens.numpy import fft, linalg  # noqa: F401
    if module.startswith("numpy") and function not in IMPLEMENTATIONS:
        cause = f"numpy.{function.__name__} is not supported on expressions"
        raise TypeError(explain(cause, "Write it with the functions of tangens.numpy."))
    return from_function(IMPLEMENTATIONS.get(function, function), *args, **options)


def _array_ufunc(_: Expression, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
    return _apply(ufunc if method == "__call__" else getattr(ufunc, method), args, options)


def _is_operand(value: object) -> bool:
    kinds = Expression, int, float, np.ndarray, Tracer, list, tuple
    return isinstance(value, kinds) or is_number(value)


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Function:
    def operator(self: Expression, *others: Any) -> Any:
        if not all(map(_is_operand, others)):
            return NotImplemented
        if is_reflected and ufunc is np.add and type(others[0]) is int and others[0] == 0:
            return as_number(self)  # Python's `sum` starts from 0, for vectors too.
        return _apply(ufunc, (*others, self) if is_reflected else (self, *others), {})

    return operator


def _equality(function: Elementwise) -> Function:
    """`a == b` is true only for the same expression. Otherwise it can serve as a condition."""

    def compare(self: Expression, other: object) -> Any:
        if not _is_operand(other) or isinstance(other, list | tuple):
            return NotImplemented
        other = constant(other)
        if other is self:
            return function is equal
        is_decided = type(self) is type(other) is Const or not isinstance(self.type, Type)
        if is_decided or (self.shape and other.shape and not unify(self.shape, other.shape)):
            return function is not equal
        operands = [as_number(self), as_number(other)]
        return Call.of(function, operands, {}, Type(joint_shape(operands), BOOL), 0)

    return compare


def _truth(self: Expression) -> bool:
    if is_call(self, equal) or is_call(self, not_equal):
        return is_call(self, not_equal)
    return bool(_value(self, "`if`, `while`, `and`, `or` or bool()", "Use tnp.where."))


def _value(self: Expression, use: str, cure: str) -> Any:
    if self.variables:
        names = ", ".join(x.name for x in self.variables)
        raise TypeError(explain(f"{use} needs the value of an expression in {names}", cure))
    return self.value if type(self) is Const else self()


def _conversion(kind: type) -> Function:
    use = f"{kind.__name__}(), the math module or storing in a plain array"
    cure = "Call tangens.numpy's functions. To trace a function that writes, use from_function."
    return lambda self: kind(_value(self, use, cure))


def _length(self: Expression) -> int:
    if not self.shape:
        raise TypeError(explain("a scalar expression has no length", "Use it as it is."))
    return int(self.shape[0])


def _item(self: Expression, key: Any) -> Any:
    places = key if isinstance(key, tuple) else (key,)
    pairs = list(zip(places, self.shape))
    if len(places) == self.ndim and all(type(at) is int and -n <= at < n for at, n in pairs):
        return entry(self, tuple(at % n for at, n in pairs))
    return from_function(lambda x, key: x[key], self, key)


def _method(function: Function) -> Function:
    return lambda self, *args, **options: function(self, *args, **options)


def _call(name: str, arguments: Sequence[object]) -> Any:
    if name == "pi":
        return PI
    for namespace in (np, np.linalg, special):
        if hasattr(namespace, name):
            return getattr(namespace, name)(*map(constant, arguments))
    raise ValueError(explain(f"there is no function {name!r}", "Use NumPy's or SciPy's name."))


_BINARY: dict[str, np.ufunc] = {
    "add": np.add,
    "and": np.logical_and,
    "floordiv": np.floor_divide,
    "matmul": np.matmul,
    "mod": np.remainder,
    "mul": np.multiply,
    "or": np.logical_or,
    "pow": np.power,
    "sub": np.subtract,
    "truediv": np.divide,
    "xor": np.logical_xor,
}
_OTHERS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "ge": np.greater_equal,
    "gt": np.greater,
    "invert": np.logical_not,
    "le": np.less_equal,
    "lt": np.less,
    "neg": np.negative,
    "pos": np.positive,
}
_METHODS: dict[str, object] = {
    "__array_function__": lambda _, function, types, args, kwargs: _apply(function, args, kwargs),
    "__array_ufunc__": _array_ufunc,
    "__bool__": _truth,
    "__call__": bind_names,
    "__complex__": _conversion(complex),
    "__copy__": lambda self: self,
    "__deepcopy__": lambda self, _: self,
    "__divmod__": lambda self, other: (self // other, self % other),
    "__eq__": _equality(equal),
    "__float__": _conversion(float),
    "__format__": lambda self, spec: format(str(self), spec),
    "__getitem__": _item,
    "__int__": _conversion(int),
    "__iter__": lambda self: (_item(self, row) for row in range(_length(self))),
    "__len__": _length,
    "__ne__": _equality(not_equal),
    "__reduce__": reduce_expression,
    "__repr__": infix,
    "__round__": lambda self, digits=0: np.round(self, digits),
    "_repr_latex_": lambda self: f"$\\displaystyle {latex(self)}$",
    "T": property(_method(np.transpose)),
    "diff": diff,
    "imag": property(_method(np.imag)),
    "real": property(_method(np.real)),
    "reshape": lambda self, *shape: np.reshape(self, shape[0] if len(shape) == 1 else shape),
    "size": property(lambda self: self.type.size),
}
# NumPy applies a ufunc to an array of objects by calling the method of that name on each.
_FUNCTIONS = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt conj conjugate cos cosh cumsum dot exp
    exp2 expm1 hypot log log10 log1p log2 max mean min prod ravel sin sinh sqrt sum tan tanh trace
"""
_CONSTRUCTORS: dict[type, Function] = {
    Call: _call,
    Const: constant,
    Power: lambda base, exponent: constant(base) ** exponent,
    Product: lambda factors: times(list(map(as_number, factors))),
    Sum: lambda terms: _total(list(map(as_number, terms))),
    Var: var,
}


def _total(terms: Sequence[Expression]) -> Expression:
    for term in terms:
        same_shape("add", terms[0].shape, term.shape)
    return plus(terms)


def _constructor(make: Function) -> Any:
    return staticmethod(lambda _, *args, **options: make(*args, **options))


def install() -> None:
    methods = _METHODS | {name: _method(getattr(np, name)) for name in _FUNCTIONS.split()}
    for name, ufunc in (_BINARY | _OTHERS).items():
        methods[f"__{name}__"] = _operator(ufunc)
    for name, ufunc in _BINARY.items():
        methods[f"__r{name}__"] = _operator(ufunc, is_reflected=True)
    for name, method in methods.items():
        setattr(Expression, name, method)
    Hypercomplex.__array_ufunc__ = hypercomplex_ufunc  # type: ignore[assignment,method-assign]
    for kind, make in _CONSTRUCTORS.items():
        kind.__new__ = _constructor(make)  # type: ignore[method-assign]

"""Turns a computation on operands into a ufunc, with NumPy's promotion, keywords and methods."""

from collections.abc import Sequence
from functools import cache, partial, wraps
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import current
from tangens.core.strides import laid_out
from tangens.core.tracer import Box, Tracer, Weak, operand
from tangens.core.types import BOOL, FLOAT64, INT64, DType, Function, Value
from tangens.numpy.dispatch import (
    IMPLEMENTATIONS,
    as_dtype,
    as_operand,
    implements,
    store,
    supported,
)
from tangens.numpy.ufunc_methods import methods_of
from tangens.primitives.elementwise import select

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_PLAIN = np.ndarray, np.float64
_WEAK = {INT64: int, FLOAT64: float, np.dtype(complex): complex, BOOL: BOOL}

ON_FLOAT64: dict[np.ufunc, Function] = {}
"""Quick paths. `(args, {})` gives the result, or None unless there is nothing to promote."""


class _Dimensioned(Protocol):
    @property
    def dimensions(self) -> Any: ...


Typed = TypeVar("Typed", bound=_Dimensioned)


class Ufunc(Protocol):
    """For type checkers: a function of one expression keeps that expression's dimensions."""

    @overload
    def __call__(self, x: Typed, /) -> Typed: ...
    @overload
    def __call__(self, *args: Any, **options: Any) -> Any: ...


def ufunc(original: np.ufunc, compute: Function) -> Ufunc:
    """Declare a ufunc's traced form. `compute` gets operands in the dtypes of NumPy's own loop."""

    def traced(
        *args: Any,
        out: Any = None,
        where: Any = True,
        casting: str = "same_kind",
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
    ) -> Any:
        if len(args) > original.nin:
            args, out = args[: original.nin], args[original.nin :]
        values, kinds = [], []
        for arg in args:
            if type(arg) is int and 2**63 <= arg < 2**64 and original in _COMPARISONS:
                arg = np.uint64(arg)
            plain = type(arg) in (int, float, complex)
            values.append(value := arg if plain or type(arg) is Weak else as_operand(arg))
            kinds.append(
                type(arg) if plain else _WEAK[arg.dtype] if type(arg) is Weak else value.dtype
            )
        dtypes = _loop_dtypes(original, tuple(kinds), dtype, casting)
        result = compute(*map(as_dtype, values, dtypes))
        if original.nout == 1:
            return _deliver(result, out, casting, where)
        targets = (*(out or ()), *[None] * original.nout)
        return tuple(_deliver(part, to, casting, where) for part, to in zip(result, targets))

    function = implements(original)(traced)
    if any("d" * original.nin + result in original.types for result in ("->d", "->?")):
        ON_FLOAT64[original] = getattr(compute, "on_float64", partial(_on_float64, compute))
        function = _with_quick_path(original, function)
        IMPLEMENTATIONS[original] = _with_quick_path(original, IMPLEMENTATIONS[original])
    vars(function).update(methods_of(original))
    vars(function).update({x: getattr(original, x) for x in ("nin", "nout", "identity")})
    return function


def _on_float64(formula: Function, args: Sequence[Any], _: Any) -> Value | None:
    operands, has_strong = [], False
    for x in args:
        if (kind := type(x)) is float or (kind is int and abs(x) < 2**53):
            operands.append(np.float64(x))
        elif (
            kind in _PLAIN or (issubclass(kind, Tracer) and kind is not Weak)
        ) and x.dtype is FLOAT64:
            operands.append(operand(x))
            has_strong = True
        else:
            return None
    return formula(*operands) if has_strong else None


def _with_quick_path(original: np.ufunc, usual: Function) -> Function:
    arity, quick = original.nin, ON_FLOAT64[original]

    @wraps(usual)
    def function(*args: Any, **options: Any) -> Any:
        is_bare = len(args) == arity and not options and current().has_tracers
        result = quick(args, options) if is_bare else None
        if type(result) is Box and len(result.type.shape) > 1:
            return laid_out(result, original, args)
        return usual(*args, **options) if result is None else result

    return function


@cache
def _loop_dtypes(
    original: np.ufunc, kinds: tuple[Any, ...], dtype: Any, casting: Any
) -> Sequence[DType]:
    """The dtypes that NumPy converts the operands to. A Python type stands for a weak number."""
    has_floats = any(isinstance(kind, np.dtype) and kind.kind in "fc" for kind in kinds)
    if original in _COMPARISONS and not has_floats:
        # NumPy compares a Python integer exactly, even one that the array's dtype cannot hold.
        kinds = tuple(INT64 if kind is int else kind for kind in kinds)
    elif not any(isinstance(kind, np.dtype) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    # No traced dtype is byte-swapped, and NumPy crashes on "equiv" with a Python type.
    options: dict[str, Any] = {"casting": "no" if casting == "equiv" else casting}
    if dtype is not None:
        options["signature"] = (*[None] * len(kinds), *[np.dtype(dtype)] * original.nout)
    unknown = (None,) * original.nout
    found = original.resolve_dtypes((*kinds, *unknown), **options)
    return list(map(supported, found))[: original.nin]


def _deliver(result: Value, out: Any, casting: str, where: Any) -> Value:
    if where is True:
        return result if out is None else store(result, out, casting)
    mask = as_operand(where)
    if mask.dtype != BOOL:
        raise TypeError(explain(f"where= is of type {mask.dtype}", "Give it booleans."))
    # Without `out`, NumPy leaves the other elements unset.
    return select(mask, result, 0) if out is None else store(result, out, casting, mask)

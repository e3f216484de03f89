"""Turns a computation on operands into a ufunc, with NumPy's promotion, keywords and methods."""

from collections.abc import Sequence
from functools import cache, partial, wraps
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import current
from tangens.core.strides import laid_out
from tangens.core.tracer import Weak, weakened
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
from tangens.primitives.elementwise import Elementwise, select
from tangens.primitives.promotion import NUMBERS, Argument, Change, Plan, Planner, call_promoted

_COMPARISONS = {np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal}
_KEPT = NUMBERS | {Weak}
_WEAK = {INT64: int, FLOAT64: float, np.dtype(complex): complex, BOOL: BOOL}

OPERATOR_PLANNERS: dict[np.ufunc, Planner] = {}
"""For each ufunc with one result. Unlike the function, an operator keeps Python's numbers weak."""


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
        values = [_admitted(original, arg) for arg in args]
        result: Value = call_promoted(_planner(original, compute, dtype, casting), values, {})
        if original.nout == 1:
            return _deliver(result, out, casting, where)
        targets = (*(out or ()), *[None] * original.nout)
        return tuple(_deliver(part, to, casting, where) for part, to in zip(result, targets))

    function = implements(original)(traced)
    if original.nout == 1:
        planner = partial(_bare_plan, original, compute)
        OPERATOR_PLANNERS[original] = partial(planner, is_operator=True)
        quickened = partial(_with_quick_path, planner, original.nin)
        function, IMPLEMENTATIONS[original] = map(quickened, (function, IMPLEMENTATIONS[original]))
    vars(function).update(methods_of(original))
    vars(function).update({x: getattr(original, x) for x in ("nin", "nout", "identity")})
    return function


def _admitted(original: np.ufunc, arg: Any) -> Any:
    """An operand, or a Python number."""
    if type(arg) is int and 2**63 <= arg < 2**64 and original in _COMPARISONS:
        return np.uint64(arg)
    return arg if type(arg) in _KEPT else as_operand(arg)


@cache
def _planner(original: np.ufunc, compute: Function, dtype: Any, casting: str) -> Planner:
    return partial(_plan, original, compute, dtype, casting)


def _plan(
    original: np.ufunc, compute: Function, dtype: Any, casting: str, arguments: Sequence[Argument]
) -> Plan:
    kinds = tuple(_WEAK[x.dtype] if x.is_weak else x.dtype for x in arguments)
    dtypes = _loop_dtypes(original, kinds, dtype, casting)
    changes: list[Change] = [
        (place, _conversion(x, own))
        for place, (x, own) in enumerate(zip(arguments, dtypes))
        if x.is_weak or x.dtype != own
    ]
    if type(compute) is not Elementwise:
        return Plan(changes, formula=compute)
    plan = compute.plan([Argument(x.shape, own) for x, own in zip(arguments, dtypes)])
    return Plan([*changes, *plan.changes], compute, plan.operands)


def _conversion(x: Argument, dtype: DType) -> Function:
    if x.is_weak and x.is_traced and x.dtype == dtype:
        return Weak.unwrap
    if x.is_weak and not x.is_traced and dtype.kind == "f":
        return dtype.type
    return partial(as_dtype, dtype=dtype)


def _bare_plan(
    original: np.ufunc, compute: Function, arguments: Sequence[Argument], is_operator: bool = False
) -> Plan | None:
    """None where Python's own rules for its numbers may apply, or an integer's size may matter."""
    weak = {x.dtype.kind for x in arguments if x.is_weak}
    has_floats = any(x.dtype.kind == "f" for x in arguments)
    are_weak = all(x.is_weak for x in arguments)
    is_special = are_weak or (original in _COMPARISONS and "i" in weak)
    if weak & {"b", "c"} or (is_special and not has_floats):
        return None
    plan = _plan(original, compute, None, "same_kind", arguments)
    if is_operator and are_weak:
        return plan._replace(finish=lambda result, _: weakened(result))
    if any(len(x.shape) > 1 for x in arguments):
        return plan._replace(finish=lambda result, args: laid_out(result, original, args))
    return plan


def _with_quick_path(planner: Planner, arity: int, usual: Function) -> Function:
    @wraps(usual)
    def function(*args: Any, **options: Any) -> Any:
        if options or len(args) != arity or not current().has_tracers:
            return usual(*args, **options)
        result = call_promoted(planner, args, options)
        return usual(*args) if result is None else result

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

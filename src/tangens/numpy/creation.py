"""Making and converting arrays. Under a transformation each is a `Box`, so it can be written to."""

import operator
from itertools import islice
from typing import Any

import numpy as np

from tangens.core.boundary import release
from tangens.core.demands import SIZE
from tangens.core.errors import explain
from tangens.core.strides import chosen_by_layout, strides_of
from tangens.core.tracer import Box, Tracer, known, operand
from tangens.core.types import FLOAT64, INT64, Function, Shape, Value
from tangens.core.views import Lens, View
from tangens.numpy.dispatch import (
    as_dtype,
    as_operand,
    common_dtype,
    holds_tracers,
    implements,
    supported,
)
from tangens.primitives.elementwise import common_shape
from tangens.primitives.linear import (
    broadcast,
    inverse_permutation,
    iota,
    positions,
    reshape,
    transpose,
)
from tangens.primitives.logic import stop_gradient

__all__ = [
    "arange",
    "array",
    "asanyarray",
    "asarray",
    "ascontiguousarray",
    "asfortranarray",
    "astype",
    "copy",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "fromiter",
    "full",
    "full_like",
    "identity",
    "isscalar",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]

_READ_ONLY = "It shows a plain array, which traced writes cannot reach. Copy it with tnp.array."


def as_shape(shape: Any) -> Shape:
    return tuple(map(operator.index, shape if np.iterable(shape) else [shape]))


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        cause = f"arrays have no device {device!r}"
        raise ValueError(explain(cause, "Use 'cpu', or leave it out."))


def is_fortran(order: str | None, like: Any = None) -> bool:
    """Whether `order` means column-major. "A" and "K" take the order of the array `like`."""
    letter = "K" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(explain(f"there is no order {order!r}", "Use 'C', 'F', 'A' or 'K'."))
    if letter in "AK" and isinstance(like, Box) and like.may_be_strided:
        return bool(like.layout().flags.fnc)
    return letter == "F"


def transposed(base: Box, axes: Shape) -> View:
    lens = Lens(
        get=lambda value: transpose(value, axes),
        put=lambda _, part: transpose(part, inverse_permutation(axes)),
        layout=lambda layout: layout.transpose(axes),
        reorders=True,
    )
    return View(base, lens)


def _new(value: Value, order: str | None = "C", like: Any = None) -> Value:
    """A new mutable array, even of no axes. `order` only decides which reshapes will be views."""
    if is_fortran(order, like) and value.ndim > 1:
        axes = tuple(range(value.ndim))[::-1]
        return transposed(release(transpose(value, axes)), axes)
    return release(value) if value.shape else Box(operand(value))


def _converted(value: Any, dtype: Any) -> Value:
    return as_operand(value) if dtype is None else as_dtype(value, supported(dtype))


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Value:
    if not copy and _needs_no_copy(object, dtype, order) and object.ndim >= ndmin:
        if isinstance(object, Box):
            return chosen_by_layout(object, object) if order in ("C", "F") else object
        return Box(operand(object), _READ_ONLY).lay_out(strides_of(object))
    if copy is False:
        raise ValueError(explain("this conversion needs a copy", "Pass copy=None to allow one."))
    value = _converted(object, dtype)
    new = _new(reshape(value, (1,) * (ndmin - value.ndim) + value.shape), order, object)
    is_by_layout = not copy and order in ("C", "F") and isinstance(object, Box)
    return chosen_by_layout(new, object) if is_by_layout else new


def _needs_no_copy(given: Any, dtype: Any, order: str | None) -> bool:
    """Whether this is already an array of that dtype and order."""
    if not isinstance(given, Box | np.ndarray) or (dtype is not None and dtype != given.dtype):
        return False
    if order in ("C", "F"):
        flags = (given.layout() if isinstance(given, Box) else given).flags
        return bool(flags.c_contiguous if order == "C" else flags.f_contiguous)
    return True


@implements(np.asarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
) -> Value:
    if issubclass(type(a), Box) and dtype is order is device is copy is None:
        return a
    check_device(device)
    return array(a, dtype, copy=copy, order=order)


def _in_order(original: Function, order: str) -> Function:
    return implements(original)(
        lambda a, dtype=None: array(a, dtype, copy=None, order=order, ndmin=1)
    )


asanyarray = implements(np.asanyarray)(asarray)
ascontiguousarray = _in_order(np.ascontiguousarray, "C")
asfortranarray = _in_order(np.asfortranarray, "F")


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Value:
    return asarray(x if isinstance(x, Tracer) else np.from_dlpack(x), device=device, copy=copy)


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Value:
    items = list(islice(iter, None if count < 0 else count))
    blanks = np.fromiter([0] * len(items), dtype, count)  # It raises if there are too few.
    return array(items, blanks.dtype).reshape(blanks.shape)


@implements(np.isscalar)
def isscalar(element: Any) -> bool:
    if isinstance(element, Tracer):
        return not (element.shape or isinstance(element, Box))
    return np.isscalar(element)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Value:
    return array(a, order=order)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Value:
    check_device(device)
    if isinstance(x, Box):
        return array(x, supported(dtype), copy=copy or None)
    return release(as_dtype(x, supported(dtype)))


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Value:
    check_device(device)
    shape = common_shape("full", [as_shape(shape)])
    filled = broadcast(release(_converted(fill_value, dtype)), shape)
    return _new(filled, order) if is_fortran(order) else Box(operand(filled))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Value:
    like, order = as_operand(a), "F" if is_fortran(order, a) else "C"
    shape = like.shape if shape is None else shape
    return full(shape, fill_value, dtype or like.dtype, order, device=device)


def _filled(original: Function, value: int) -> Function:
    def traced(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Value:
        return full(shape, value, dtype or FLOAT64, order, device=device)

    return implements(original)(traced)


def _filled_like(original: Function, value: int) -> Function:
    return implements(original)(lambda a, *rest, **options: full_like(a, value, *rest, **options))


zeros, zeros_like = _filled(np.zeros, 0), _filled_like(np.zeros_like, 0)
ones, ones_like = _filled(np.ones, 1), _filled_like(np.ones_like, 1)
empty, empty_like = _filled(np.empty, 0), _filled_like(np.empty_like, 0)


def diagonal_offsets(rows: int, columns: int | None) -> Value:
    """Which diagonal each element of a matrix is on. Without `columns` it is square."""
    shape = common_shape("a matrix", [as_shape([rows, rows if columns is None else columns])])
    return positions(shape, 1) - positions(shape, 0)


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: Any = None,
) -> Value:
    return asarray(diagonal_offsets(N, M) == k, supported(dtype), order, device=device)


@implements(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float) -> Value:
    return asarray(diagonal_offsets(N, M) <= k, supported(dtype))


@implements(np.identity)
def identity(n: int, dtype: Any = float) -> Value:
    return eye(n, dtype=dtype)


@implements(np.arange)
def arange(*args: Any, dtype: Any = None, device: Any = None, **bounds: Any) -> Value:
    check_device(device)
    if not bounds and all(common_dtype(arg) == INT64 for arg in args):
        span = range(*args)
        whole = iota(length=len(span)) * span.step + span.start
        return Box(as_dtype(whole, supported(dtype or INT64)))
    numbers = [known(operand(x), SIZE) if isinstance(x, Tracer) else x for x in args]
    points = operand(np.arange(*numbers, dtype=dtype, **bounds))
    start, step = args[0] if args[1:] else 0, args[2] if args[2:] else 1
    if points.dtype.kind == "f" and holds_tracers([start, step]):
        line = start + step * iota(length=len(points))
        return array(points + (line - stop_gradient(line)), points.dtype)  # It has the derivative.
    return Box(points)

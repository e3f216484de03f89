"""Primitives that are linear in their floats and only move or add up elements."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from tangens.core.interpreter import Params, current
from tangens.core.primitive import Applied, Primitive, Section, Tangents, bind
from tangens.core.staging import Staged
from tangens.core.tangent import NOWHERE, Mask, Tangent, Zeros, derived
from tangens.core.tracer import operand
from tangens.core.types import INT64, SMALL, DType, Function, Shape, Type, Value, type_of
from tangens.primitives.plain import repeated

Item = TypeVar("Item")


class Linear(Primitive):
    """Its tangent is itself, applied to tangents. It states only its transpose.

    One that has several floats, or adds to a running cotangent, states both `vjp` rules instead.
    """

    is_native = is_partwise = has_plain_vjp = True
    cost = 0

    def transpose(self, cotangent: Value, *args: Any, **params: Any) -> Value:
        """The first operand's cotangent. Floats among `args` are only their types."""
        raise NotImplementedError

    def forward(self, args: Sequence[Value], tangents: Tangents, params: Params) -> tuple[Any, Any]:
        # The floats come first, and any indices after them.
        filled = [filled_in(s, type_of(x)) for x, s in zip(args, tangents) if _is_float(x)]
        # A mask may use them later, after the user has written to a plain one.
        indices = [x.copy() if type(x) is np.ndarray else x for x in args[len(filled) :]]

        def apply(*floats: Value) -> Value:
            return current().apply(self, [*floats, *indices], params)

        return apply(*args[: len(filled)]), moved(apply, *filled, in_place=self.is_update)

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        return [moved(lambda x: self.transpose(x, *applied.args, **applied.params), cotangent)]

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        return [self.transpose(cotangent, *applied.args, **applied.params)]


def moved(function: Callable[..., Value], *tangents: Tangent, in_place: bool = False) -> Tangent:
    """Move or add up the elements of tangents, and those of their masks with them.

    An update `in_place` must not take time in proportion to the size of its first operand. So it
    keeps a mask only if that operand has one already.
    """
    first = tangents[0]
    result = Tangent(function(*[x.value for x in tangents]), first.zeros, first.hazards)
    result.saturated = np.True_ if first.saturated is np.True_ else None
    for other in tangents[1:]:
        result.zeros = max(result.zeros, other.zeros)
        result.hazards |= other.hazards
        result.saturated = result.saturated if other.saturated is np.True_ else None
    if len(tangents) == 1 and not (first.support or first.poles):
        return result
    has_support = any(x.support or (result.zeros and not x.zeros) for x in tangents)
    if has_support and (first.support or not in_place):
        result.support = _moved_mask(function, tangents, [x.full_support() for x in tangents])
    if any(x.poles for x in tangents) and (first.poles or not in_place):
        result.poles = _moved_mask(function, tangents, [x.poles or NOWHERE for x in tangents])
    return result


def masked(function: Callable[[Value], Value], tangent: Tangent, in_place: bool = False) -> Tangent:
    """Like `moved`, for a function that also puts zeros in place of what was discarded."""
    support = tangent.support if tangent.zeros or in_place else tangent.full_support()
    given = Tangent(
        tangent.value, Zeros.MASKED, tangent.hazards, support, tangent.poles, tangent.saturated
    )
    return moved(function, given)


def _moved_mask(
    function: Callable[..., Value], tangents: Sequence[Tangent], masks: Sequence[Mask]
) -> Mask | None:
    types = [type_of(tangent.value) for tangent in tangents]

    def compute(*flags: Value) -> Value:
        counts = (broadcast(x.astype(t.dtype), t.shape) for x, t in zip(flags, types))
        return function(*map(operand, counts)) != 0

    return derived(compute, *masks)


def _is_float(value: Value) -> bool:
    return bool(value.dtype.kind in "fc")


def made_by(primitive: Primitive, value: Value) -> Value | None:
    """The first operand of the staged operation that made `value`, if it is this primitive."""
    if type(value) is Staged and value.node.primitive is primitive:
        return value.interpreter.tracer(value.node.inputs[0])
    return None


@lru_cache(maxsize=1024)
def _repeated_axes(own: Shape, shape: Shape) -> Shape:
    """The axes along which a broadcast to `shape` repeats."""
    padded = (1,) * (len(shape) - len(own)) + own
    return tuple(axis for axis, length in enumerate(shape) if padded[axis] != length)


class Broadcast(Linear):
    """Repeats along new leading axes and axes of length one."""

    def __call__(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else bind(self, x, shape=tuple(shape))

    def evaluate(self, x: Value, shape: Shape) -> Value:
        return repeated(x, shape)

    def result_type(self, x: Type, shape: Shape) -> Type:
        if x.ndim > len(shape) or any(n not in (1, m) for n, m in zip(x.shape[::-1], shape[::-1])):
            raise ValueError(f"{x} does not broadcast to {shape}")
        return Type(shape, x.dtype)

    def transpose(self, cotangent: Value, x: Type, shape: Shape) -> Value:
        return reshape(reduce_sum(cotangent, _repeated_axes(x.shape, shape)), x.shape)

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        shape = applied.args[0].shape
        total = reduce_sum.evaluate(cotangent, _repeated_axes(shape, cotangent.shape))
        return [total.reshape(shape)[()]]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return broadcast_rows(args[0], True, len(args[0]), params["shape"])

    def section(self, axis: int, x: Type, shape: Shape) -> Section | None:
        own, rest = axis - (len(shape) - x.ndim), without(shape, axis)
        if own >= 0 and x.shape[own] != 1:
            return Section([own], lambda _, value: self(value, rest))
        squeezed = x.shape if own < 0 else without(x.shape, own)
        return Section([None], lambda _, value: self(reshape(value, squeezed), rest))


class Reshape(Linear):
    """Reads the same elements, in C order, as another shape."""

    is_view = True

    def __call__(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else bind(self, x, shape=tuple(shape))

    def evaluate(self, x: Value, shape: Shape) -> Value:
        return x.reshape(shape)[()]

    def result_type(self, x: Type, shape: Shape) -> Type:
        if math.prod(shape) != x.size:
            raise ValueError(f"{x} does not reshape to {shape}")
        return Type(shape, x.dtype)

    def simplify(self, x: Value, shape: Shape) -> Value | None:
        source = made_by(self, x)
        return None if source is None else self(source, shape)

    def transpose(self, cotangent: Value, x: Type, shape: Shape) -> Value:
        return self(cotangent, x.shape)

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        return [cotangent.reshape(applied.args[0].shape)[()]]

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(args[0], (args[0].shape[0], *params["shape"]))

    def section(self, axis: int, x: Type, shape: Shape) -> Section | None:
        for own, length in enumerate(x.shape):
            if (length, math.prod(x.shape[:own])) == (shape[axis], math.prod(shape[:axis])):
                return Section([own], lambda _, value: self(value, without(shape, axis)))
        return None


class Transpose(Linear):
    """Puts axis `axes[k]` in place `k`."""

    is_view = True

    def __call__(self, x: Value, axes: Iterable[int]) -> Value:
        axes = tuple(axes)
        return x if axes == tuple(range(len(x.shape))) else bind(self, x, axes=axes)

    def evaluate(self, x: Value, axes: Shape) -> Value:
        return x.transpose(axes)

    def result_type(self, x: Type, axes: Shape) -> Type:
        return Type(tuple(x.shape[axis] for axis in axes), x.dtype)

    def simplify(self, x: Value, axes: Shape) -> Value | None:
        source = made_by(self, x)
        return None if source is None else self(source, (x.node.params["axes"][at] for at in axes))

    def transpose(self, cotangent: Value, x: Type, axes: Shape) -> Value:
        return self(cotangent, inverse_permutation(axes))

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(args[0], (0, *(axis + 1 for axis in params["axes"])))

    def section(self, axis: int, x: Type, axes: Shape) -> Section | None:
        rest = [other - (other > axes[axis]) for other in without(axes, axis)]
        return Section([axes[axis]], lambda _, value: self(value, rest))


class Reduction(Primitive):
    """Combines the elements along `axes`, which leave the shape."""

    is_native = True

    def __init__(self, name: str, ufunc: np.ufunc) -> None:
        super().__init__(name)
        self.ufunc = ufunc

    def __call__(self, x: Value, axes: Iterable[int]) -> Value:
        axes = tuple(sorted(axes))
        return bind(self, x, axes=axes) if axes else x

    def evaluate(self, x: Value, axes: Shape) -> Value:
        return self.ufunc.reduce(x, axes, x.dtype)

    def result_type(self, x: Type, axes: Shape) -> Type:
        return Type(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        return self(args[0], (axis + 1 for axis in params["axes"]))

    def section(self, axis: int, x: Type, axes: Shape) -> Section | None:
        own = [other for other in range(x.ndim) if other not in axes][axis]
        return Section([own], lambda _, value: self(value, (a - (a > own) for a in axes)))


class Sum(Reduction, Linear):
    def evaluate(self, x: Value, axes: Shape) -> Value:
        if x.size > SMALL**2 and x.dtype.kind == "f" and x.flags.c_contiguous:
            inner = [axis for axis, length in enumerate(x.shape) if length > 1][-2:]
            # On short rows `reduce` is slow. It sums in pairs, for accuracy, only along long ones.
            if x.shape[inner[-1]] <= SMALL and not set(inner) <= set(axes):
                return np.einsum(x, range(x.ndim), [at for at in range(x.ndim) if at not in axes])
        return np.add.reduce(x, axes, x.dtype)

    def transpose(self, cotangent: Value, x: Type, axes: Shape) -> Value:
        return spread(cotangent, x.shape, axes)

    def plain_vjp(self, cotangent: Any, applied: Applied) -> Sequence[Value | None]:
        return [spread(cotangent, applied.args[0].shape, applied.params["axes"], repeated)]


class Iota(Primitive):
    """The integers from 0 up to `length`."""

    is_native = True
    cost = 0

    def evaluate(self, length: int) -> Value:
        return np.arange(length, dtype=INT64)

    def result_type(self, length: int) -> Type:
        return Type((length,), INT64)

    def section(self, axis: int, length: int) -> Section | None:
        return Section([], lambda index: index)


broadcast = Broadcast("broadcast")
reshape = Reshape("reshape")
transpose = Transpose("transpose")
reduce_sum = Sum("sum", np.add)
iota = Iota("iota")


def full(shape: Shape, value: Any, dtype: DType) -> Value:
    return operand(broadcast(dtype.type(value), shape))


def zeros(type: Type) -> Value:
    return full(type.shape, 0, type.dtype)


def filled_in(tangent: Tangent | None, type: Type) -> Tangent:
    """The tangent, with real zeros in place of a symbolic one."""
    return tangent or Tangent(zeros(type), Zeros.STRUCTURAL)


def positions(shape: Shape, axis: int) -> Value:
    """Each element's index along one axis."""
    line = reshape(iota(length=shape[axis]), (shape[axis], *(1,) * (len(shape) - axis - 1)))
    return broadcast(line, shape)


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape of a reduction with `keepdims`."""
    return tuple([1 if axis in axes else length for axis, length in enumerate(shape)])


def spread(
    reduced: Value, shape: Shape, axes: Sequence[int], repeat: Function = broadcast
) -> Value:
    """Repeat a reduction's result along the axes that it removed from `shape`."""
    return repeat(reshape(reduced, kept_shape(shape, axes)) if reduced.shape else reduced, shape)


def broadcast_rows(x: Value, mapped: bool, length: int, shape: Shape) -> Value:
    """Broadcast each row of a batch, or a value that all rows share, to `shape`."""
    if mapped and (missing := len(shape) + 1 - len(x.shape)):
        x = reshape(x, (length, *(1,) * missing, *x.shape[1:]))
    return broadcast(x, (length, *shape))


def batch_length(args: Sequence[Value], mapped: Sequence[bool]) -> int:
    length: int = args[mapped.index(True)].shape[0]
    return length


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(x.ndim) if axis != source]
    axes.insert(destination, source)
    return transpose(x, axes)


def without(items: tuple[Item, ...], place: int) -> tuple[Item, ...]:
    return items[:place] + items[place + 1 :]


def inverse_permutation(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def offsets(lengths: Iterable[int]) -> list[int]:
    """Where pieces of these lengths start when laid end to end, and where the last one stops."""
    return list(accumulate(lengths, initial=0))

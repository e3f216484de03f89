"""How each array primitive is lowered. Views are index arithmetic, never copies."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tangens.compiler.kernel.builder import Builder, Index
from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import (
    Array,
    Formula,
    Place,
    Registers,
    Stored,
    allocate,
    places,
)
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.fusion import is_fused_concatenate, is_fused_pad
from tangens.compiler.lowering.loops import (
    Fold,
    for_each,
    reduce,
    spread,
    store,
)
from tangens.core.graph import Node
from tangens.core.types import BOOL, INT64, SMALL, DType, Type
from tangens.primitives.arithmetic import add, maximum, minimum
from tangens.primitives.complex import reinterpret
from tangens.primitives.elementwise import Elementwise, accumulate, multiply
from tangens.primitives.indexing import Window, concatenate, read, span_window, write
from tangens.primitives.linear import (
    broadcast,
    iota,
    offsets,
    reduce_sum,
    reshape,
    transpose,
)
from tangens.primitives.logic import bitwise_and, less
from tangens.primitives.reductions import reduce_max, reduce_min, reduce_prod

_SCATTER = 16
"""The work of adding one element at an index, in additions across lanes."""
_CROWDED, _WORTH_SHARING = 128, 40_000
"""With this many terms for each element, and in all, threads add them to copies of their own."""
Placed = tuple[Array, Callable[[Place], Place]]
"""A part, and where its elements lie in the whole."""


@lowers(iota)
def _iota(frame: Frame, node: Node) -> Array:
    return Formula(frame.builder, node.type.shape, INT64, lambda p: frame.builder.scalar(p[0]))


@lowers(reshape)
def _reshape(frame: Frame, node: Node, x: Array) -> Array:
    return x.reshaped(node.type.shape)


@lowers(reinterpret)
def _reinterpret(frame: Frame, node: Node, x: Array) -> Array:
    return x


@lowers(broadcast)
def _broadcast(frame: Frame, node: Node, x: Array) -> Array:
    added = node.type.ndim - len(x.shape)
    return x.viewed(
        node.type.shape, lambda p: [0 if n == 1 else i for n, i in zip(x.shape, p[added:])]
    )


@lowers(transpose)
def _transpose(frame: Frame, node: Node, x: Array) -> Array:
    return x.transposed(node.params["axes"])


def _through(
    builder: Builder, window: Window, indices: Sequence[Array]
) -> Callable[[Place], Place]:
    """From a place in the part that a window selects, to the place in the whole."""
    leading = len(indices[0].shape) if indices else 0

    def locate(place: Place) -> Place:
        looked_up = (index.at(place[:leading]) for index in indices)
        along = iter(place[leading:])
        return [
            builder.affine([(next(looked_up), 1)])
            if span is None
            else builder.affine([(next(along), span.step)], span.start)
            for span in window
        ]

    return locate


@lowers(read)
def _read(frame: Frame, node: Node, x: Array, *indices: Array) -> Array:
    locate = _through(frame.builder, node.params["window"], indices)

    def element(place: Place) -> Scalar:
        where = locate(place)
        return frame.builder.after(x.at(where), where)

    view = Formula(frame.builder, node.type.shape, x.dtype, element, [x, *indices])
    view.reads_elsewhere, view.is_dense = view.reads, False
    return view


@lowers(write)
def _write(frame: Frame, node: Node, x: Array, part: Array, *indices: Array) -> Array:
    builder, window = frame.builder, node.params["window"]
    combine = {"set": None, "add": add, "accumulate": accumulate}[node.params["mode"]]

    def updated(old: Callable[[], Scalar], new: Scalar) -> Scalar:
        return frame.apply(combine, [old(), new], {}) if combine else new

    if part.size == 0:
        return x
    if is_fused_pad(node):
        return _overlaid(frame, x, part, window, updated)
    if isinstance(x, Registers) and all(map(_is_constant, indices)):
        values, locate = list(x.values), _through(builder, window, indices)
        for place in places(part.shape):
            position = x.position(locate(place))
            assert isinstance(position, int)
            values[position] = updated(partial(values.__getitem__, position), part.at(place))
        return Registers(builder, x.shape, x.dtype, values)

    target, (part, *rest) = frame.take(x, [part, *indices])
    locate, leading = _through(builder, window, rest), rest[0].shape if rest else ()

    def write_row(number: Index, into: Sequence[Stored]) -> None:
        first = rest[0].place(number) if leading else ()

        def visit(place: Place) -> None:
            where, new = locate([*first, *place]), part.at([*first, *place])
            builder.will_change(into[0].buffer)
            into[0].set(where, updated(partial(into[0].at, where), new))

        for_each(builder, part.shape[len(leading) :], part.cost, visit)

    count = math.prod(leading)
    is_crowded = count * SMALL >= part.size >= max(_CROWDED * x.size, _WORTH_SHARING)
    can_share = not (builder.for_gpu or builder.block.in_threads or builder.block.in_lanes)
    if combine is accumulate and is_crowded and can_share:
        fold = fold_of(frame, accumulate, node.type)
        (sums,) = spread(builder, count, _SCATTER * part.size / count, False, write_row, [fold])
        store(builder, [(target, frame.elementwise(accumulate, [target, sums], node.type, {}))])
    elif leading:  # Indices may repeat, so they take turns.
        with builder.loop(count) as loop:
            write_row(loop.index, [target])
    else:
        write_row(0, [target])
    return target


def _overlaid(
    frame: Frame, x: Array, part: Array, window: Any, updated: Callable[..., Scalar]
) -> Array:
    builder = frame.builder

    def element(place: Place) -> Scalar:
        old, inside = x.at(place), builder.constant(np.True_)
        within = [builder.affine([(index, 1)], -span.start) for index, span in zip(place, window)]
        for index, length in zip(within, part.shape):
            for ends in ((-1, index), (index, length)):
                holds = frame.apply(less, list(map(builder.scalar, ends)), {})
                inside = frame.apply(bitwise_and, [inside, holds], {})
        if inside.op == "constant":
            return updated(lambda: old, part.at(within)) if inside.detail else old
        return builder.branch(
            inside, lambda: [updated(lambda: old, part.at(within))], lambda: [old]
        )[0]

    result = Formula(builder, x.shape, x.dtype, element, [x, part], cost=2)
    result.reads_elsewhere, result.is_dense = result.reads_elsewhere | part.reads, False
    return result


def _is_constant(array: Array) -> bool:
    return isinstance(array, Registers) and all(value.op == "constant" for value in array.values)


@lowers(concatenate)
def _concatenate(frame: Frame, node: Node, *pieces: Array) -> Array:
    builder, axis = frame.builder, node.params["axis"]
    if node.type.size <= SMALL:
        blocks = [np.reshape(np.array(x.in_registers().values, object), x.shape) for x in pieces]
        return Registers(
            builder, node.type.shape, node.type.dtype, np.concatenate(blocks, axis).flat
        )
    if is_fused_concatenate(node):
        return _seam(frame, node.type, axis, *pieces)
    result, starts = allocate(builder, node.type), offsets(x.shape[axis] for x in pieces)
    # Narrow pieces of one shape share a loop, or each would touch every cache line of the result.
    groups = defaultdict[Hashable, list[Placed]](list)
    for at, (piece, span) in enumerate(zip(pieces, map(range, starts, starts[1:]))):
        locate = _through(builder, span_window(result.shape, axis, span), ())
        is_narrow = math.prod(piece.shape[axis:]) <= SMALL < piece.size
        groups[(piece.shape, at // SMALL) if is_narrow else at].append((piece, locate))
    for group in groups.values():
        cost = sum(piece.cost for piece, _ in group)
        for_each(builder, group[0][0].shape, cost, partial(_copy, group, result))
    return result


def _seam(frame: Frame, type: Type, axis: int, first: Array, second: Array) -> Array:
    builder, cut = frame.builder, first.shape[axis]

    def element(place: Place) -> Scalar:
        beyond = [*place[:axis], builder.affine([(place[axis], 1)], -cut), *place[axis + 1 :]]
        is_first = frame.apply(less, [builder.scalar(place[axis]), builder.scalar(cut)], {})
        if is_first.op == "constant":
            return first.at(place) if is_first.detail else second.at(beyond)
        return builder.branch(is_first, lambda: [first.at(place)], lambda: [second.at(beyond)])[0]

    result = Formula(builder, type.shape, type.dtype, element, [first, second], cost=2)
    result.reads_elsewhere, result.is_dense = result.reads, False
    return result


def _copy(pieces: Sequence[Placed], whole: Stored, place: Place) -> None:
    for piece, locate in pieces:
        whole.set(locate(place), piece.at(place))


def fold_of(frame: Frame, primitive: Elementwise, type: Type) -> Fold:
    """A running total that combines by this primitive."""
    identity = frame.builder.constant(type.dtype.type(_identity(primitive, type.dtype)))
    return Fold(type.shape, identity, lambda a, b: frame.apply(primitive, [a, b], {}))


def _identity(primitive: Elementwise, dtype: DType) -> Any:
    if primitive not in (maximum, minimum):
        return primitive is multiply
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if primitive is maximum else np.iinfo(dtype).max
    return primitive is minimum if dtype == BOOL else -np.inf if primitive is maximum else np.inf


_COMBINERS = {reduce_sum: add, reduce_prod: multiply, reduce_max: maximum, reduce_min: minimum}


@lowers(*_COMBINERS)
def _reduction(frame: Frame, node: Node, x: Array) -> Array:
    combiner = next(by for primitive, by in _COMBINERS.items() if primitive is node.primitive)
    return reduce(x, node.params["axes"], fold_of(frame, combiner, node.type))

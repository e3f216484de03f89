"""How each array primitive is lowered. Views are index arithmetic, never copies."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tangens.compiler.kernel.builder import Index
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
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import (
    Fold,
    for_each,
    reduce,
    spread,
    store,
)
from tangens.compiler.lowering.scatter import scatter_at_once
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule.fusion import is_fusible
from tangens.compiler.schedule.placement import copied_together, place_write
from tangens.compiler.schedule.plans import AtOnce, Split
from tangens.compiler.schedule.rows import scatter_rows
from tangens.core.graph import Node
from tangens.core.types import BOOL, INT64, SMALL, DType, Shape, Type
from tangens.primitives.arithmetic import add, maximum, minimum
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

Placed = tuple[Array, Callable[[Place], Place]]
"""A part, and where its elements lie in the whole."""


@lowers(iota)
def _iota(frame: Frame, node: Node) -> Array:
    return Formula(frame.builder, node.type.shape, INT64, lambda p: frame.builder.scalar(p[0]))


@lowers(reshape)
def _reshape(frame: Frame, node: Node, x: Array) -> Array:
    return x.reshaped(node.type.shape)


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
        starts = [span.start if isinstance(span, range) else next(looked_up) for span in window]
        return [
            builder.affine([(start, 1)] if span is None else [(start, 1), (next(along), span.step)])
            for start, span in zip(starts, window)
        ]

    return locate


@lowers(read)
def _read(frame: Frame, node: Node, x: Array, *indices: Array) -> Array:
    locate = _through(frame.builder, node.params["window"], indices)

    def element(place: Place) -> Scalar:
        where = locate(place)
        return frame.builder.after(x.at(where), where)

    part = Formula(frame.builder, node.type.shape, x.dtype, element, [x, *indices]).rearranging()
    part.slice_of = None if indices else (x, locate)
    return part


@lowers(write)
def _write(frame: Frame, node: Node, x: Array, part: Array, *indices: Array) -> Array:
    builder, window = frame.builder, node.params["window"]
    combine = {"set": None, "add": add, "accumulate": accumulate}[node.params["mode"]]

    def updated(old: Callable[[], Scalar], new: Scalar) -> Scalar:
        return frame.apply(combine, [old(), new], {}) if combine else new

    if part.size == 0:
        return x
    if is_fusible(node, builder.machine):
        return _fused_pad(frame, x, part, window, updated)
    if isinstance(x, Registers) and all(map(_is_constant, indices)):
        values, locate = list(x.values), _through(builder, window, indices)
        for place in places(part.shape):
            position = x.position(locate(place))
            assert isinstance(position, int)
            values[position] = updated(partial(values.__getitem__, position), part.at(place))
        return Registers(builder, x.shape, x.dtype, values)

    leading = indices[0].shape if indices else ()
    plan = builder.plan(scatter_rows, node, math.prod(leading)) if leading else None
    if isinstance(plan, AtOnce):
        positions = positions_of(x, part.shape, window, indices)
        return scatter_at_once(frame, plan, x, part, positions, is_sum=combine is not None)

    if combine is None and not indices and builder.plan(place_write, x, part, window):
        return _written_aside(x, part, window)
    target, (part, *rest) = frame.take(x, [part, *indices])
    locate = _through(builder, window, rest)

    def write_row(number: Index, into: Sequence[Stored]) -> None:
        first = rest[0].place(number) if leading else ()

        def visit(place: Place) -> None:
            where, new = locate([*first, *place]), part.at([*first, *place])
            builder.will_change(into[0].buffer)
            into[0].set(where, updated(partial(into[0].at, where), new))

        for_each(Trial(builder, part.shape[len(leading) :], visit, [part]), part.cost)

    if not leading:
        write_row(0, [target])
    elif isinstance(plan, Split):
        (sums,) = spread(builder, plan, write_row, [fold_of(frame, accumulate, node.type)])
        store(builder, [(target, frame.elementwise(accumulate, [target, sums], node.type, {}))])
    else:
        with builder.loop(math.prod(leading)) as loop:
            write_row(loop.index, [target])
    return target


def _written_aside(x: Array, part: Array, window: Window) -> Stored:
    """A new array of the part and the rim around it, for which nothing is copied twice."""
    builder, spans = x.builder, [span for span in window if isinstance(span, range)]
    result = allocate(builder, Type(x.shape, x.dtype))
    _copy([(part, _through(builder, window, ()))], result)
    for axis, (span, length) in enumerate(zip(spans, x.shape)):
        for side in filter(None, [range(span.start), range(span.stop, length)]):
            rim = *spans[:axis], side, *map(range, x.shape[axis + 1 :])
            locate = _through(builder, rim, ())
            _copy([(x.viewed(tuple(map(len, rim)), locate), locate)], result)
    return result


def positions_of(x: Array, shape: Shape, window: Window, indices: Sequence[Array]) -> Array:
    """For each element of a part, how far along it lies in the whole."""
    builder, locate = x.builder, _through(x.builder, window, indices)
    return Formula(
        builder, shape, INT64, lambda p: builder.scalar(x.position(locate(p))), indices
    ).rearranging()


def _piecewise(
    frame: Frame,
    place: Place,
    spans: Sequence[range],
    inside: Callable[[Place], Scalar],
    outside: Callable[[], Scalar],
) -> Scalar:
    """An element from one piece if its place lies within the spans, and else from another.

    `inside` takes the place relative to the spans. The indices' bounds may settle the test.
    """
    builder = frame.builder
    within = [builder.affine([(index, 1)], -span.start) for index, span in zip(place, spans)]
    is_inside = builder.constant(np.True_)
    for index, span in zip(within, spans):
        tests = [(-1, index), (index, len(span))]
        for ends in tests if span.start else tests[1:]:
            holds = frame.apply(less, list(map(builder.scalar, ends)), {})
            is_inside = frame.apply(bitwise_and, [is_inside, holds], {})
    if is_inside.op == "constant":
        return inside(within) if is_inside.value else outside()
    return builder.branch(is_inside, lambda: [inside(within)], lambda: [outside()])[0]


def _fused_pad(
    frame: Frame, x: Array, part: Array, window: Window, updated: Callable[..., Scalar]
) -> Array:
    spans = [span for span in window if isinstance(span, range)]

    def element(place: Place) -> Scalar:
        old = x.at(place)
        return _piecewise(
            frame, place, spans, lambda p: updated(lambda: old, part.at(p)), lambda: old
        )

    result = Formula(frame.builder, x.shape, x.dtype, element, [x, part], cost=2)
    result.reads_elsewhere, result.is_dense = result.reads_elsewhere | part.reads, False
    result.is_piecewise = True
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
    if is_fusible(node, builder.machine):
        return _fused_concatenation(frame, node.type, axis, *pieces)
    result, starts = allocate(builder, node.type), offsets(x.shape[axis] for x in pieces)
    spans = map(range, starts, starts[1:])
    locators = [_through(builder, span_window(result.shape, axis, span), ()) for span in spans]
    for positions in copied_together(pieces, axis):
        _copy([(pieces[at], locators[at]) for at in positions], result)
    return result


def _fused_concatenation(frame: Frame, type: Type, axis: int, first: Array, second: Array) -> Array:
    """Two slices of one array, as in a roll, need no branch: only the index differs."""
    builder, cut = frame.builder, first.shape[axis]
    others = [at for at in range(type.ndim) if at != axis]

    def element(place: Place) -> Scalar:
        index = builder.scalar(place[axis])
        past = [*place[:axis], builder.affine([(index, 1)], -cut), *place[axis + 1 :]]
        if first.slice_of and second.slice_of and not index.block.in_lanes:
            (source, here), (other, there) = first.slice_of, second.slice_of
            mine, theirs = here(place), there(past)
            if source is other and all(mine[at] == theirs[at] for at in others):
                is_first = frame.apply(less, [index, builder.scalar(cut)], {})
                found = builder.chosen(is_first, mine[axis], theirs[axis], source.shape[axis])
                return source.at([*mine[:axis], found, *mine[axis + 1 :]])
        return _piecewise(
            frame, [index], [range(cut)], lambda _: first.at(place), lambda: second.at(past)
        )

    result = Formula(builder, type.shape, type.dtype, element, [first, second], cost=2)
    result.is_piecewise = True
    return result.rearranging()


def _copy(pieces: Sequence[Placed], whole: Stored) -> None:
    """Store pieces of one shape in one loop."""

    def visit(place: Place) -> None:
        for piece, locate in pieces:
            whole.set(locate(place), piece.at(place))

    sources = [piece for piece, _ in pieces]
    for_each(Trial(whole.builder, sources[0].shape, visit, sources), sum(x.cost for x in sources))


def fold_of(frame: Frame, primitive: Elementwise, type: Type) -> Fold:
    """A running total that combines by this primitive."""
    identity = frame.builder.constant(type.dtype.type(_identity(primitive, type.dtype)))
    is_sum = primitive in (add, accumulate)
    return Fold(type.shape, identity, lambda a, b: frame.apply(primitive, [a, b], {}), is_sum)


def _identity(primitive: Elementwise, dtype: DType) -> float:
    if primitive not in (maximum, minimum):
        return primitive is multiply
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if primitive is maximum else np.iinfo(dtype).max
    return primitive is minimum if dtype == BOOL else -np.inf if primitive is maximum else np.inf


_COMBINERS = {reduce_sum: add, reduce_prod: multiply, reduce_max: maximum, reduce_min: minimum}


@lowers(*_COMBINERS)
def _reduction(frame: Frame, node: Node, x: Array) -> Array:
    combiner = next(by for primitive, by in _COMBINERS.items() if primitive is node.primitive)
    fold = fold_of(frame, combiner, node.type)
    return reduce(x, node.params["axes"], fold, is_fusible(node, frame.builder.machine))

"""Reductions and products along dynamic axes. The axes that they reduce keep a length of 1."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tangens.control.loop import loop
from tangens.control.map import bounded_map
from tangens.control.repetition import Repetition
from tangens.core.errors import explain
from tangens.core.tracer import operand, weakened
from tangens.core.types import INT64, Function, Value
from tangens.numpy.dispatch import as_dtype, common_dtype
from tangens.numpy.dynamic.formula import Formula, Place, elementwise, matched, walk
from tangens.numpy.reductions import floating, norm_sqrt, widened
from tangens.numpy.spans import Length, refusal
from tangens.primitives.arithmetic import add, maximum, minimum
from tangens.primitives.elementwise import accumulate, multiply, select
from tangens.primitives.linear import full, reduce_sum, reshape
from tangens.primitives.logic import known_as, require, stop_gradient
from tangens.primitives.reductions import reduce_max, reduce_min, reduce_prod

Axes = Sequence[int]


def _folded(
    x: Formula, axes: Axes, by: Repetition, reduce: Function, combine: Function, identity: Any
) -> Formula:
    """`reduce` takes the static axes of each element, and a loop `combine`s the results."""
    shape = [1 if axis in axes else n for axis, n in enumerate(x.first.shape)]
    kept = tuple(n for n in shape if n != 1)
    static = [axis for axis in axes if x.first.shape[axis] != 1]

    def total(place: Place, rest: Axes) -> Value:
        if not rest:
            return reshape(reduce(x.at(place), static), kept)

        def step(index: Value, totals: list[Value], _: Any) -> tuple[list[Value], list[Value]]:
            return [operand(combine(totals[0], total({**place, rest[0]: index}, rest[1:])))], []

        return walk(by, x.lengths[rest[0]], step, [full(kept, identity, x.first.dtype)])[0][0]

    dynamic = sorted(x.lengths.keys() & axes)
    others = {axis: length for axis, length in x.lengths.items() if axis not in axes}
    return Formula(others, lambda place: reshape(total(place, dynamic), shape), [x], True)


def _sum(x: Formula, axes: Axes, plus: Function = add) -> Formula:
    return _folded(x, axes, bounded_map, reduce_sum, plus, 0)


def _count(x: Formula, axes: Axes) -> Any:
    return math.prod(x.lengths[at].value if at in x.lengths else x.shape[at] for at in axes)


def _divided(total: Formula, count: Any) -> Formula:
    count = as_dtype(count, np.finfo(np.result_type(total.first.dtype, 1.0)).dtype)
    return elementwise(lambda x: as_dtype(x / count, x.dtype), total)


def sum_(x: Formula, axes: Axes, dtype: Any = None) -> Formula:
    return _sum(elementwise(partial(widened, dtype=dtype), x), axes)


def prod(x: Formula, axes: Axes, dtype: Any = None) -> Formula:
    return _folded(
        elementwise(partial(widened, dtype=dtype), x), axes, loop, reduce_prod, multiply, 1
    )


def count_nonzero(x: Formula, axes: Axes) -> Formula:
    return sum_(elementwise(lambda x: x != 0, x), axes)


def any_(x: Formula, axes: Axes) -> Formula:
    return elementwise(lambda n: n > 0, count_nonzero(x, axes))


def all_(x: Formula, axes: Axes) -> Formula:
    return elementwise(lambda n: n == 0, count_nonzero(elementwise(np.logical_not, x), axes))


def mean(x: Formula, axes: Axes, dtype: Any = None) -> Formula:
    return _divided(_sum(elementwise(partial(floating, dtype=dtype), x), axes), _count(x, axes))


def _square(x: Value) -> Value:
    return np.real(x) ** 2 + np.imag(x) ** 2 if x.dtype.kind == "c" else x**2


def var(x: Formula, axes: Axes, *, ddof: float = 0) -> Formula:
    squares = elementwise(lambda x, centre: _square(x - centre), x, mean(x, axes))
    return _divided(_sum(squares, axes), np.maximum(_count(x, axes) - ddof, 0))


def std(x: Formula, axes: Axes, *, ddof: float = 0) -> Formula:
    return elementwise(norm_sqrt, var(x, axes, ddof=ddof))


def norm(x: Formula, axes: Axes) -> Formula:
    return elementwise(norm_sqrt, _sum(elementwise(lambda x: _square(floating(x)), x), axes))


def _extremum(is_max: bool, x: Formula, axes: Axes) -> Formula:
    """Its value, without a derivative."""
    dtype, cure = x.first.dtype, "Test for an empty slice first."
    cause = "an empty slice has no largest or smallest element"
    if 0 in (x.first.shape[axis] for axis in axes):
        raise ValueError(explain(cause, cure))
    if dtype.kind == "c":
        raise refusal("ordering complex numbers")
    lengths = dict(x.lengths)
    for axis in lengths.keys() & axes:
        length = lengths[axis]
        value = require(length.value > 0, length.value, ValueError, cause, cure)
        lengths[axis] = length._replace(value=weakened(operand(value), (0, length.capacity)))
    ends: Any = (-np.inf, np.inf) if dtype.kind == "f" else (False, True)
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else ends
    fold = (reduce_max, maximum, ends[0]) if is_max else (reduce_min, minimum, ends[1])
    return _folded(Formula(lengths, lambda p: stop_gradient(x.at(p)), [x]), axes, loop, *fold)


def _is_chosen(x: Value, best: Value) -> Value:
    return (x == best) | (x != x)


def extremum(is_max: bool, x: Formula, axes: Axes) -> Formula:
    """Elements that tie share the derivative."""
    best = _extremum(is_max, x, axes)
    if x.first.dtype.kind != "f":
        return best
    chosen = elementwise(_is_chosen, x, best)
    total = _sum(elementwise(lambda holds, x: select(holds, x, 0), chosen, x), axes)
    ties = sum_(chosen, axes, x.first.dtype)
    return elementwise(lambda total, ties, best: known_as(total / ties, best), total, ties, best)


def arg_extremum(is_max: bool, x: Formula, axes: Axes) -> Formula:
    if len(axes) > 1:
        raise refusal("an index into several axes at once")
    (axis,), chosen = axes, elementwise(_is_chosen, x, _extremum(is_max, x, axes))
    nowhere = np.iinfo(INT64).max
    places = Formula(x.lengths, lambda p: select(chosen.at(p), p[axis], nowhere), [chosen])
    return _folded(places, axes, loop, reduce_min, minimum, nowhere)


def product(a: Formula, b: Formula) -> Formula:
    """Of vectors and matrices."""
    if not (0 < len(a.shape) <= 2 and 0 < len(b.shape) <= 2):
        raise refusal("a product of other arrays than vectors and matrices")
    vectors = [axis for axis, x in enumerate((a, b)) if len(x.shape) == 1]
    a, b = a.expanded(2), b if len(b.shape) == 2 else b.rearranged([0, None], lambda x: x[:, None])
    a, b = a.for_reuse() if 1 in b.lengths else a, b.for_reuse() if 0 in a.lengths else b
    left, right = a.shape[1], b.shape[0]
    if isinstance(left, Length) and isinstance(right, Length):
        result = _contracted(a, b, matched(left, right, False))
    else:
        a = a.fixed(1, right, False) if isinstance(left, Length) and isinstance(right, int) else a
        b = b.fixed(0, left, False) if isinstance(right, Length) and isinstance(left, int) else b
        result = Formula(a.lengths | b.lengths, lambda p: np.matmul(a.at(p), b.at(p)), [a, b], True)
    return result.squeezed(vectors)


def _contracted(a: Formula, b: Formula, inner: Length) -> Formula:
    """The sum of the outer products of the columns of `a` with the rows of `b`."""
    dtype = common_dtype(a.first, b.first)

    def term(place: Place) -> Value:
        column, row = a.at({0: place.get(0), 1: place[2]}), b.at({0: place[2], 1: place.get(1)})
        outer = multiply(as_dtype(column, dtype), as_dtype(row, dtype))
        return reshape(outer, (*outer.shape, 1))

    lengths = {axis: x.lengths[axis] for axis, x in enumerate((a, b)) if axis in x.lengths}
    terms = Formula(lengths | {2: inner}, term, [a, b])
    return _sum(terms, [2], accumulate if dtype.kind == "f" else add).squeezed([2])

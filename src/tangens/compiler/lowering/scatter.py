"""Scatters on a GPU, where every term has a thread and indices may repeat.

Threads reach an element in another order at each run, and a sum of floats depends on its order.
Sums and maxima of integers do not, so the threads add integers. A first pass finds the largest
exponent among each element's terms. A second writes each term in fixed point, relative to that
exponent, and adds it atomically. With a million terms, 84 bits of each are kept.
"""

from functools import partial

import numpy as np

from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import Array, Place, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import for_each, stored_copy
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule.plans import AtOnce
from tangens.core.graph import Node
from tangens.core.primitive import Primitive
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, INT64, Type, Value
from tangens.primitives.arithmetic import add, maximum, rint
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import read
from tangens.primitives.linear import broadcast, iota, positions, reduce_sum, reshape, zeros
from tangens.primitives.logic import bitcast, not_equal
from tangens.primitives.reductions import reduce_max

_INT32 = np.dtype(np.int32)
_FRACTION_BITS, _NOT_FINITE = 52, 2047
"""Of a float64: the bits below its exponent, and the exponent of infinity and NaN."""


class Scatter(Primitive):
    """`scatter(x, terms, places, op)` updates a vector.

    For "set", any of the repeats may win. For "max", no number is negative.
    """

    is_native = is_update = True

    def result_type(self, x: Type, terms: Type, places: Type, op: str) -> Type:
        return x


class Unset(Primitive):
    """An array whose elements are all still to be written."""

    is_native = True

    def result_type(self, type: Type) -> Type:
        return type


scatter, unset = Scatter("scatter"), Unset("unset")


@lowers(scatter)
def _scatter(frame: Frame, node: Node, x: Array, terms: Array, places: Array) -> Array:
    builder, op = frame.builder, node.params["op"]
    target, (terms, places) = frame.take(x, [terms, places])

    def visit(place: Place) -> None:
        where, term = [places.at(place)], terms.at(place)

        def update() -> list[Scalar]:
            builder.update_atomically(op, target.buffer, target.address(where), term)
            return []

        if op == "set":
            target.set(where, term)
        else:  # Zeros change nothing, and those of masked terms often share one place.
            zero = builder.constant(term.dtype.type(0))
            builder.branch(frame.apply(not_equal, [term, zero], {}), update, list)

    for_each(Trial(builder, terms.shape, visit), terms.cost + builder.machine.scatter_work)
    return target


@lowers(unset)
def _unset(frame: Frame, node: Node) -> Array:
    return allocate(frame.builder, node.type)


def scatter_at_once(
    frame: Frame, plan: AtOnce, x: Array, part: Array, places: Array, is_sum: bool
) -> Array:
    """`x`, with `part` added or set at these positions in C order."""
    if plan.is_sparse:
        x, (part, places) = frame.take(x, [part, places])
    vectors = [array.reshaped((array.size,)) for array in (x, part, places)]
    types = [Type(vector.shape, vector.dtype) for vector in vectors]
    algorithm = partial(_in_place, is_sum) if plan.is_sparse else partial(_added, plan.copies)
    graph = closed_graph(lambda *args: [algorithm(*args)], types)
    (result,) = frame.call(graph, vectors, x.reads if plan.is_sparse else ())
    return (result if result.is_stored else stored_copy(result)).reshaped(x.shape)


def _at(x: Value, places: Value) -> Value:
    return read(x, places, window=(None,))


def _added(copies: int, x: Value, terms: Value, places: Value) -> Value:
    return add(x, _sums(terms, places, len(x), copies))


def _in_place(is_sum: bool, x: Value, terms: Value, places: Value) -> Value:
    """Terms that share a place all write the same value, which the last of them stands for."""
    numbers = iota(length=len(terms))
    winners = scatter(unset(type=Type(x.shape, INT64)), numbers, places, op="set")
    last = _at(scatter(winners, numbers, places, op="max"), places)
    if not is_sum:
        return scatter(x, _at(terms, last), places, op="set")
    sums = _at(_sums(terms, last, len(terms), copies=1), last)
    return scatter(x, add(_at(x, places), sums), places, op="set")


def _combined(op: str, terms: Value, places: Value, size: int, copies: int) -> Value:
    """The sum or the maximum of 0 and the integers that go to each place."""
    if copies > 1:
        places += _copy_numbers(terms.shape, copies) * size
    totals = scatter(zeros(Type((copies * size,), terms.dtype)), terms, places, op=op)
    reduction = reduce_sum if op == "add" else reduce_max
    return reduction(reshape(totals, (copies, size)), [0]) if copies > 1 else totals


def _copy_numbers(shape: tuple[int, ...], copies: int) -> Value:
    """Neighbouring rows of terms go to different copies."""
    return positions(shape, 0) & (1 << (copies.bit_length() - 1)) - 1


def _sums(terms: Value, places: Value, size: int, copies: int) -> Value:
    """The sum of the terms that go to each place. That of no floats is -0.0, which adds nothing."""
    if terms.dtype.kind != "f":
        return convert(_combined("add", convert(terms, INT64), places, size, copies), terms.dtype)
    wide = convert(terms, FLOAT64)
    exponents = _combined("max", _exponent(wide), places, size, copies)

    # A term has two digits, in a base for which the sum of all the terms' digits fits 64 bits.
    base, pairs = 2.0 ** (62 - len(terms).bit_length()), (len(terms), 2)
    wide, places = (broadcast(reshape(x, (len(x), 1)), pairs) for x in (wide, places))
    which = positions(pairs, 1)
    digits = _digit(wide, _at(exponents, places), which == 0, base)
    totals = _combined("add", digits, 2 * places + which, 2 * size, copies)
    high, low = (read(totals, window=(range(at, 2 * size, 2),)) for at in (0, 1))
    return convert(_from_digits(high, low, exponents, base), terms.dtype)


# The same in steps, for terms that arrive a few at a time. A tally has four integers for each
# element: the largest exponent among its terms, their number, and the sums of their two digits.


def empty_tally(size: int) -> Value:
    return operand(zeros(Type((4 * size,), INT64)))


def with_scales(tally: Value, terms: Value, places: Value) -> Value:
    """Every term must come here before any goes to `with_digits`."""
    counts = convert(terms != 0, INT64)
    exponents = counts * convert(_exponent(convert(terms, FLOAT64)), INT64)
    return scatter(
        scatter(tally, exponents, 4 * places, op="max"), counts, 4 * places + 1, op="add"
    )


def with_digits(tally: Value, terms: Value, places: Value) -> Value:
    exponents, counts = (_at(tally, 4 * places + at) for at in (0, 1))
    for at, is_high in [(2, np.True_), (3, np.False_)]:
        digits = _digit(convert(terms, FLOAT64), exponents, is_high, _base(counts))
        tally = scatter(tally, select(terms == 0, 0, digits), 4 * places + at, op="add")
    return tally


def sums_of(tally: Value) -> Value:
    columns = (read(tally, window=(range(at, len(tally), 4),)) for at in range(4))
    exponents, counts, high, low = columns
    return _from_digits(high, low, exponents, _base(counts))


def _base(counts: Value) -> Value:
    """`2.0 ** (62 - count.bit_length())`."""
    return _scale(_exponent(convert(counts | 1, FLOAT64)) - 60)


def _from_digits(high: Value, low: Value, exponents: Value, base: Value) -> Value:
    fixed = convert(high, FLOAT64) + convert(low, FLOAT64) * (1 / base)
    finite = select(exponents == 0, -0.0, fixed * (4 / base) / _scale(exponents))
    infinite = select(high > 0, np.inf, 0.0) + select(low > 0, -np.inf, 0.0)
    return select(exponents == _NOT_FINITE, infinite, finite)


def _exponent(x: Value) -> Value:
    """The biased exponent. That of subnormal numbers is 1, which leaves 0 for -0.0 alone."""
    pattern = bitcast(x, dtype=INT64)
    exponent = maximum(convert(pattern >> _FRACTION_BITS, _INT32) & _NOT_FINITE, _INT32.type(1))
    return select(pattern == np.iinfo(INT64).min, _INT32.type(0), exponent)


def _scale(exponent: Value) -> Value:
    """The power of two that brings numbers of this exponent to between 2 and 4."""
    return bitcast(convert(_NOT_FINITE - exponent, INT64) << _FRACTION_BITS, dtype=FLOAT64)


def _digit(x: Value, exponent: Value, is_high: Value, base: Value) -> Value:
    """Where some term is not finite, the digits count positive and negative infinities instead.

    A NaN counts as both.
    """
    fixed = x * _scale(exponent) * (base / 4)
    digit = convert(rint(select(is_high, fixed, (fixed - rint(fixed)) * base)), INT64)
    is_counted = ~(select(is_high, x, -x) < np.inf)
    return select(exponent == _NOT_FINITE, convert(is_counted, INT64), digit)

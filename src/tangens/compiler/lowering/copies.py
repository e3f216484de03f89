"""Ways to put arrays in memory, beyond a plain copy."""

from collections.abc import Sequence

from tangens.compiler.kernel.ir import Scalar
from tangens.compiler.lowering.arrays import Array, Formula, Place, Stored, allocate
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.loops import store, stored_copy
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule import placement
from tangens.compiler.schedule.plans import AxisOrder
from tangens.core.types import Type
from tangens.primitives.linear import inverse_permutation


def stored_in_passing(array: Array) -> tuple[Stored, Array]:
    """A copy in memory, and the array that fills it for a consumer that reads every element."""
    builder = array.builder
    copy = allocate(builder, Type(array.shape, array.dtype))

    def element(place: Place) -> Scalar:
        copy.set(place, value := array.at(place))
        return value

    cost = builder.machine.access_work
    return copy, Formula(builder, array.shape, array.dtype, element, [array], cost)


def stored_for_reading(array: Array, destination: Stored | None) -> Array:
    """A copy in memory, with its axes there in the order that the scheduler chooses.

    In C order, it goes straight to the `destination`, if it has one.
    """
    builder = array.builder
    layout = builder.plan(placement.layout, array, Trial.of(array))
    if destination and not layout:
        store(builder, [(destination, array)])
        return destination
    return stored_in(array, layout) if layout else stored_copy(array)


def stored_in(array: Array, layout: AxisOrder | None) -> Array:
    """A copy in memory with its axes in this order, if one is given."""
    if layout is None:
        return array
    return stored_copy(array.transposed(layout.order)).transposed(inverse_permutation(layout.order))


def assign(builder: Builder, pairs: Sequence[tuple[Stored, Array]]) -> None:
    """Write to several arrays at once, whose new values may depend on their old ones.

    A source that is `Stored` in its target's buffer has been updated in place, and needs no write.
    One that reads a target at other positions than its own is copied aside first.
    """
    pairs = [
        (target, source)
        for target, source in pairs
        if not (isinstance(source, Stored) and source.buffer is target.buffer)
    ]
    shapes = {target.buffer: target.shape for target, _ in pairs}
    safe: list[tuple[Stored, Array]] = []
    for target, source in pairs:
        overwritten = source.reads & shapes.keys()
        if any(x in source.reads_elsewhere or shapes[x] != target.shape for x in overwritten):
            source = stored_copy(source)
        safe.append((target, source))
    for positions in placement.assigned_together(builder.site, safe):
        store(builder, [safe[at] for at in positions])

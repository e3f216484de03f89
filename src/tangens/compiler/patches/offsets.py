"""Where the elements that a window selects lie in a flattened array."""

import math
from collections.abc import Sequence
from itertools import count

from tangens.core.tracer import operand
from tangens.core.types import INT64, Shape, Value
from tangens.primitives.elementwise import convert
from tangens.primitives.indexing import Window, part_shape
from tangens.primitives.linear import broadcast, full, positions, reshape


def offsets_of(shape: Shape, window: Window, indices: Sequence[Value]) -> Value:
    """An offset for each element of the part, which takes no work on the whole array."""
    part, given = part_shape(window, indices), iter(indices)
    leading = indices[0].shape if indices else ()
    padded, along = (*leading, *[1] * (len(part) - len(leading))), count(len(leading))
    offsets = full(part, 0, INT64)
    for axis, span in enumerate(window):
        if isinstance(span, range):
            index = span.start
        else:
            index = broadcast(reshape(convert(next(given), INT64), padded), part)
        if span is not None:
            index = index + span.step * positions(part, next(along))
        offsets = offsets + index * math.prod(shape[axis + 1 :])
    return operand(offsets)

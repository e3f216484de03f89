"""The result of a Fisher-Yates shuffle, found for all of its swaps at once.

Step `i` swaps place `i` with a place `partners[i]` that is no earlier, and keeps what it finds
there. That is the place's own number, unless an earlier step `j` had the same partner. Then it is
what place `j` held at step `j`: again its own number, or what the last step to swap with it held.
Sorting by partner finds `j`, and pointer jumping follows those chains in a few rounds.
"""

import numpy as np

from tangens.algorithms.associative import stable_order
from tangens.control.scan import fori_loop
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import concatenate, read_row, read_span, rolled, set_row
from tangens.primitives.linear import iota


def shuffled_at_once(partners: Value) -> Value:
    count = len(partners)
    steps = operand(iota(length=count))
    # A swap with itself or with a place that has no step goes to a spare place of its own.
    moves = (partners != steps) & (partners < count)
    sources = set_row(concatenate([steps, steps], 0), select(moves, partners, count + steps), steps)
    sources = operand(read_span(sources, 0, range(count)))
    held = fori_loop(0, count.bit_length(), lambda _, x: read_row(x, x), sources)

    order = stable_order(operand(partners))
    places, earlier = read_row(partners, order), rolled(order, shift=1, axis=0)
    is_taken = (places == rolled(places, shift=1, axis=0)) & (steps > np.int64(0))
    return set_row(steps, order, select(is_taken, read_row(held, earlier), places))

"""Strip mining: runs a loop or a map as a loop over strips of its steps, to bound its memory."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tangens.control.loop import loop
from tangens.control.packing import cut
from tangens.control.repetition import LoopSpec
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import operand
from tangens.core.types import INDEX, Value
from tangens.primitives.indexing import concatenate, read_span
from tangens.primitives.linear import reshape

Results = tuple[list[Value], list[Value]]
"""The carries, and what is stacked."""
_MOST_COUNTS_TRIED = 1000


def in_strips(
    run: Callable[..., Sequence[Value]], spec: LoopSpec, most: int, *operands: Value
) -> Sequence[Value]:
    """The results of `run(spec, *operands)`, which is given at most `most` steps at a time."""
    if not spec.length or spec.length <= most:
        return run(spec, *operands)
    # Steps that are left over take a second copy of the code.
    counts = range(-(-spec.length // most), 2 * spec.length // most)[:_MOST_COUNTS_TRIED]
    most = next((spec.length // n for n in counts if spec.length % n == 0), most)
    count, left = divmod(spec.length, most)
    _, carries, sliced, captured = spec.split(operands)

    def shifted(index: Value, *args: Value) -> list[Value]:
        return spec.body(operand(args[-1] + index), *args[:-1])

    body = closed_graph(shifted, [*spec.body.input_types, INDEX])

    def strip(length: int, number: Value, state: list[Value], rows: list[Value]) -> Results:
        args = np.int64(length), *state, *rows, *captured, operand(number * most)
        results = run(spec._replace(body=body, length=length), *args)
        state, stacked = cut(list(map(operand, results)), spec.carries)
        return state, stacked

    def whole_strips(state: list[Value]) -> Results:
        firsts = (read_span(x, 0, range(count * most)) for x in sliced)
        rows = [operand(reshape(x, (count, most, *x.shape[1:]))) for x in firsts]
        like = spec._replace(length=count)
        state, stacked = loop.repeat(partial(strip, most), np.int64(count), state, rows, like)
        return state, [operand(reshape(x, (count * most, *x.shape[2:]))) for x in stacked]

    def last_strip(state: list[Value]) -> Results:
        rows = [operand(read_span(x, 0, range(count * most, len(x)))) for x in sliced]
        return strip(left, np.int64(count), state, rows)

    way, pieces = -1 if spec.reverse else 1, []
    for part in [whole_strips, last_strip][: 1 + bool(left)][::way]:
        carries, stacked = part(carries)
        pieces.append(stacked)
    return [*carries, *(concatenate(column, 0) for column in zip(*pieces[::way]))]

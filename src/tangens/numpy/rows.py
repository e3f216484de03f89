"""The rows of a loop's stacked result, as the items of a list.

A row is read only when it is used, and an array that is made of the list takes each run of rows
whole. So the graph does not grow with the list's length.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from tangens.core.interpreter import current
from tangens.core.tracer import Box, Tracer, Weak, operand
from tangens.core.types import Value
from tangens.primitives.indexing import read_row, read_span
from tangens.primitives.linear import reshape


class Row(Tracer):
    __slots__ = ("index", "stacked")
    is_wrapper = True

    def __init__(self, stacked: Box, index: int) -> None:
        self.interpreter, self.type = current(), stacked.type.row()
        self.stacked, self.index = stacked, index

    def unwrap(self) -> Value:
        return operand(read_row(self.stacked.unwrap(), np.int64(self.index)))


def row_in(item: Any) -> Row | None:
    inner = item.value if type(item) in (Box, Weak) else item
    return inner if type(inner) is Row else None


def stacked_runs(items: Sequence[Any], as_operand: Callable[[Any], Value]) -> Iterator[Value]:
    """Arrays that give the items as their rows, when they are joined."""

    def run_of(numbered: tuple[int, Any]) -> Any:
        row = row_in(numbered[1])
        return numbered[0] if row is None else (id(row.stacked), row.index - numbered[0])

    for _, run in groupby(enumerate(items), run_of):
        first, *others = (item for _, item in run)
        if (row := row_in(first)) is not None and others:
            span = range(row.index, row.index + 1 + len(others))
            yield operand(read_span(row.stacked.unwrap(), 0, span))
        else:
            value = as_operand(first)
            yield operand(reshape(value, (1, *value.shape)))

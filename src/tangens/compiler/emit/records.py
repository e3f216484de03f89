"""Arrays of rows, such as points in space, where each lane has a row.

Short rows that lie end to end are records: a packet's are loaded or stored as one stretch, and
shuffled. Of other rows, each lane moves a few neighbouring elements at once, and a transposition
sorts them out. Both are several times as quick as a gather or a scatter for each element.
"""

from collections import defaultdict
from itertools import count, takewhile
from typing import NamedTuple

from tangens.compiler.kernel.ir import (
    LONGEST_RECORD,
    Block,
    Buffer,
    Scalar,
    Statement,
    Store,
    buffers_of,
)
from tangens.core.types import BOOL

Record = tuple[Buffer, tuple[Scalar, ...], tuple[int, ...], int]
Member = Scalar | Store
"""A load or a store."""
_Row = tuple[bool, tuple[Scalar, ...], tuple[int, ...]]
"""Whether accesses are stores, and their address without its offset."""


class Field(NamedTuple):
    """One column of such an array."""

    record: Record
    """Equal for the fields of the same rows."""
    length: int
    place: int


def field_at(buffer: Buffer, index: Scalar, lane: Scalar | None) -> Field | None:
    """The field at an index, if each step of the loop over lanes has one whole row there."""
    if index.op != "affine" or lane not in index.args or buffer.block.in_lanes:
        return None
    _, factors, offset = index.as_affine()
    stride = factors[index.args.index(lane)]
    if not 1 < stride <= LONGEST_RECORD or any(n % stride for n in (*factors, buffer.size)):
        return None
    if any(x.block.in_lanes and x.op != "index" for x in index.args):  # It may differ by lane.
        return None
    return Field((buffer, index.args, factors, offset // stride), stride, offset % stride)


class Run(NamedTuple):
    """Loads, or stores, of neighbouring elements, which can be made at once."""

    members: list[Member]
    """In the order of their addresses."""
    last: Member
    """In the order of the block."""


def runs_in(block: Block) -> dict[Statement, Run]:
    """The run of each access that is in one."""
    found: dict[Statement, Run] = {}
    begun = defaultdict[Buffer, dict[_Row, dict[int, Member]]](dict)

    def end(buffer: Buffer) -> None:
        for accesses in begun.pop(buffer, {}).values():
            for start in accesses.keys() - {offset + 1 for offset in accesses}:
                members = [accesses[at] for at in takewhile(accesses.__contains__, count(start))]
                if len(members) > 1:
                    last = next(x for x in reversed(accesses.values()) if x in members)
                    found.update(dict.fromkeys(members, Run(members, last)))

    for statement in block.statements:
        for buffer in list(begun) if statement.blocks else ():
            end(buffer)
        for buffer in buffers_of(statement):
            if buffer.block.in_lanes or buffer.dtype == BOOL:
                continue
            assert isinstance(statement, Scalar | Store)
            terms, factors, offset = statement.args[0].as_affine()
            is_store = isinstance(statement, Store)
            key = is_store, terms, factors
            rest = begun[buffer].keys() - {key}
            if offset in begun[buffer].get(key, ()) or any(is_store or x[0] for x in rest):
                end(buffer)
            begun[buffer].setdefault(key, {})[offset] = statement
    for buffer in list(begun):
        end(buffer)
    return found


def pieces_of(length: int) -> tuple[int, list[int]]:
    """The size and the starts of the vectors that cover a run. The last may overlap another."""
    size = LONGEST_RECORD if length >= LONGEST_RECORD else 2
    return size, [min(start, length - size) for start in range(0, length, size)]

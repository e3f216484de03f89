"""Arrays of short rows, such as points in space, where each lane has a row.

A packet's rows lie end to end. They are loaded or stored as one stretch, and shuffled.
"""

from typing import NamedTuple

from tangens.compiler.kernel.ir import Block, Buffer, Scalar, Store, buffers_of

LONGEST_RECORD = 4
Record = tuple[Buffer, tuple[Scalar, ...], tuple[int, ...], int]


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
    factors, offset = index.detail
    stride = factors[index.args.index(lane)]
    if not 1 < stride <= LONGEST_RECORD or any(n % stride for n in (*factors, buffer.size)):
        return None
    if any(x.block.in_lanes and x.op != "index" for x in index.args):  # It may differ by lane.
        return None
    return Field((buffer, index.args, factors, offset // stride), stride, offset % stride)


def stores_by_record(block: Block, lane: Scalar | None) -> dict[Store, list[Store]]:
    """For each store that helps to fill whole rows: those of all the fields, if it is the last."""
    found: dict[Store, list[Store]] = {}
    begun: dict[Buffer, tuple[Record | None, dict[int, Store]]] = {}
    for statement in block.statements:
        if statement.blocks:
            begun.clear()
        for buffer in buffers_of(statement):
            record, stores = begun.pop(buffer, (None, {}))
            index = statement.args[0]
            field = isinstance(statement, Store) and field_at(buffer, index, lane)
            if not (field and isinstance(statement, Store)):
                continue
            stores = (stores if record == field.record else {}) | {field.place: statement}
            if len(stores) < field.length:
                begun[buffer] = field.record, stores
            else:
                found |= {store: [] for store in stores.values()}
                found[statement] = [stores[place] for place in range(field.length)]
    return found

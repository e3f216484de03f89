"""The stream of a key, which is its blocks 0, 1, 2 and so on laid end to end, and its subkeys.

A *unit* is the 32 or 64 bits of the stream that give one uniform number. A block of `Philox4x32`
holds two 64-bit units, so unit 5 is the second half of block 2, and can be computed by itself.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from tangens.control.cond import cond
from tangens.control.map import map_elements, map_rows
from tangens.core.interpreter import current
from tangens.core.primitive import Primitive, Section
from tangens.core.tracer import operand
from tangens.core.types import SMALL, DType, Shape, Type, Value
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import read, read_row, read_span, stack_rows
from tangens.primitives.linear import iota, reshape, zeros
from tangens.random.ciphers import Cipher, regroup

LENGTH = 2**60
"""How many 32-bit words a stream has. Counters from this number on are used to make subkeys."""
_MOST_UNROLLED_BLOCKS = 2


class Purpose(IntEnum):
    """What a new key is for. Each has counters of its own, so no two kinds of key coincide."""

    SEED = 1
    SPLIT = 2
    NUMBER = 3
    NAME = 4
    RETRY = 5


def words_of(key: Value) -> list[Value]:
    return [operand(read_row(key, index)) for index in np.arange(len(key))]


def subkey(cipher: Cipher, key: Sequence[Value], purpose: Purpose, *numbers: Value) -> list[Value]:
    """A derived key. For each number, below `LENGTH`, one block becomes the next key."""
    for number in numbers:
        key = cipher.block_at(number + int(purpose) * LENGTH, key)[: cipher.key_words]
    return list(key)


class Units(Primitive):
    """`units(key, start, cipher, shape, dtype)` reads a stream as integers of 32 or 64 bits.

    For each element of `start`, it gives an array of `shape` with the units from that one on.
    """

    is_differentiable = False
    is_batchable = False  # Batched, a draw would run in NumPy, whose functions round differently.

    def result_type(
        self, key: Type, start: Type, cipher: Cipher, shape: Shape, dtype: DType
    ) -> Type:
        return Type((*start.shape, *shape), dtype)

    def expand(self, key: Value, start: Value, cipher: Cipher, shape: Shape, dtype: DType) -> Value:
        blocks, count = _Blocks(cipher, words_of(key), dtype), math.prod(shape)
        if count == 0:
            return zeros(Type((*start.shape, *shape), dtype))
        if current().is_for_gpu and count > SMALL and not start.shape:
            return reshape(self._in_rows(blocks, start, count), shape)
        return map_elements(lambda at: reshape(blocks.run(at, count), shape), start)

    def _in_rows(self, blocks: "_Blocks", start: Value, count: int) -> Value:
        """The units in rows of one block's length, so that each thread computes its own row."""
        first, offset = blocks.locate(start)

        def row(number: Value) -> tuple[list[Value], list[Value]]:
            from_place = partial(blocks.few, first + number, count=blocks.size)
            found = cond(offset == 0, lambda: from_place(np.int64(0)), lambda: from_place(offset))
            return [operand(found)], []

        (rows,), _, _ = map_rows("draw", row, -(-count // blocks.size))
        return read_span(reshape(rows, [rows.size]), 0, range(count))

    def section(
        self, axis: int, key: Type, start: Type, cipher: Cipher, shape: Shape, dtype: DType
    ) -> Section | None:
        if start.shape:
            return None
        before, after = shape[:axis], shape[axis + 1 :]

        def compute(index: Value, key: Value, start: Value) -> Value:
            rows = reshape(iota(length=math.prod(before)), before) * shape[axis] + index
            starts = start + rows * math.prod(after)
            return self(key, starts, shape=after, cipher=cipher, dtype=dtype)

        return Section([None, None], compute)


units = Units("units")


class _Blocks(NamedTuple):
    """A stream, in units of one dtype."""

    cipher: Cipher
    key: list[Value]
    dtype: DType

    @property
    def size(self) -> int:
        return int(self.cipher.width * self.cipher.word.itemsize // self.dtype.itemsize)

    def block(self, number: Value) -> list[Value]:
        return regroup(self.cipher.block_at(number, self.key), self.dtype)

    def locate(self, unit: Value) -> tuple[Value, Value]:
        """The number of a unit's block, and its offset within that."""
        return unit >> (self.size.bit_length() - 1), unit & (self.size - 1)

    def run(self, start: Value, count: int) -> Value:
        """`count` units from `start` on, out of blocks that are each computed once."""
        (first, offset), size = self.locate(start), self.size
        if count <= min(_MOST_UNROLLED_BLOCKS * size, SMALL):
            return self.few(first, offset, count)
        most = -(-(count + size - 1) // size)
        (blocks,), _, _ = map_rows(
            "draw", lambda i: ([operand(stack_rows(self.block(first + i)))], []), most
        )
        return read(reshape(blocks, [most * size]), offset + iota(length=count), window=(None,))

    def few(self, first: Value, offset: Value, count: int) -> Value:
        """As `run`, for few enough units to stay in registers, from `offset` in block `first`."""
        size = self.size
        fewest, most = -(-count // size), -(-(count + size - 1) // size)
        found = [unit for number in range(fewest) for unit in self.block(first + number)]
        if most > fewest:
            spills, blank = offset + count > len(found), [self.dtype.type(0)] * size
            found += cond(spills, lambda: self.block(first + fewest), lambda: blank)
        for bit in range(size.bit_length() - 1):  # A barrel shifter, by `offset` units.
            moves = (offset & (1 << bit)) != 0
            found = [select(moves, later, unit) for unit, later in zip(found, found[1 << bit :])]
        return stack_rows([operand(unit) for unit in found[:count]])

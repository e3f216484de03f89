"""The stream of a key: its blocks 0, 1, 2 and so on, laid end to end, and the keys it gives."""

import math
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np

from tangens.control.cond import cond
from tangens.control.map import map_elements, map_rows
from tangens.core.primitive import Primitive, Section
from tangens.core.tracer import operand
from tangens.core.types import DType, Shape, Type, Value
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import read, read_row, stack_rows
from tangens.primitives.linear import iota, reshape, zeros
from tangens.random.ciphers import Cipher, regroup

LENGTH = 2**60
"""How many 32-bit words a stream has. The counters beyond them make new keys."""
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
    """Another key, by one block for each of these numbers, which are below `LENGTH`."""
    for number in numbers:
        key = cipher.block_at(number + int(purpose) * LENGTH, key)[: cipher.key_words]
    return list(key)


class Units(Primitive):
    """`units(key, start, cipher, shape, dtype)` reads a stream as integers of 32 or 64 bits.

    For each element of `start`, it gives an array of `shape` with the units from that one on.
    """

    is_differentiable = False
    is_batchable = False  # NumPy's rounding of what follows would change the variates' bits.

    def result_type(
        self, key: Type, start: Type, cipher: Cipher, shape: Shape, dtype: DType
    ) -> Type:
        return Type((*start.shape, *shape), dtype)

    def expand(self, key: Value, start: Value, cipher: Cipher, shape: Shape, dtype: DType) -> Value:
        words, count = words_of(key), math.prod(shape)
        if count == 0:
            return zeros(Type((*start.shape, *shape), dtype))

        def block(number: Value) -> list[Value]:
            return regroup(cipher.block_at(number, words), dtype)

        per_block = cipher.width * cipher.word.itemsize // dtype.itemsize
        return map_elements(
            lambda at: reshape(_run(block, per_block, at, count, dtype), shape), start
        )

    def section(
        self, axis: int, key: Type, start: Type, cipher: Cipher, shape: Shape, dtype: DType
    ) -> Section | None:
        settings: dict[str, Any] = {"cipher": cipher, "dtype": dtype}
        if start.shape:
            return None
        before, after = shape[:axis], shape[axis + 1 :]

        def compute(index: Value, key: Value, start: Value) -> Value:
            rows = reshape(iota(length=math.prod(before)), before) * shape[axis] + index
            return self(key, start + rows * math.prod(after), shape=after, **settings)

        return Section([None, None], compute)


units = Units("units")


def _run(
    block: Callable[[Value], list[Value]], size: int, start: Value, count: int, dtype: DType
) -> Value:
    """`count` units from `start` on, out of blocks of `size`, each of which is computed once."""
    first, offset = start >> (size.bit_length() - 1), start & (size - 1)
    fewest, most = -(-count // size), -(-(count + size - 1) // size)
    if fewest > _MOST_UNROLLED_BLOCKS or count > 16:
        (blocks,), _, _ = map_rows(
            "draw", lambda i: ([operand(stack_rows(block(first + i)))], []), most
        )
        return read(reshape(blocks, [most * size]), offset + iota(length=count), window=(None,))
    found = [unit for number in range(fewest) for unit in block(first + number)]
    if most > fewest:
        spills = offset + count > len(found)
        found += cond(spills, lambda: block(first + fewest), lambda: [dtype.type(0)] * size)
    for bit in range(size.bit_length() - 1):  # Shift down by the offset, a bit at a time.
        moves = (offset & (1 << bit)) != 0
        found = [select(moves, later, unit) for unit, later in zip(found, found[1 << bit :])]
    return stack_rows([operand(unit) for unit in found[:count]])

"""The keyed functions that turn a counter into a block of random words.

Each is written on scalars, so one definition serves NumPy, every SIMD width and every thread.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

import numpy as np

from tangens.control.scan import fori_loop
from tangens.core.tracer import Tracer
from tangens.core.types import DType, Value
from tangens.primitives.elementwise import convert

UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
_LOW = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Cipher:
    """A block function. Each is made only once, so that it can be compared by identity."""

    word: DType
    width: int
    """Words in a block."""
    rounds: int

    def with_rounds(self, rounds: int) -> "Cipher":
        return self if rounds == self.rounds else _variant(self, rounds)

    @property
    def counter_words(self) -> int:
        return self.width

    @property
    def key_words(self) -> int:
        return self.width

    def block(self, counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
        raise NotImplementedError

    def block_at(self, number: Value, key: Sequence[Value]) -> list[Value]:
        """The block whose counter is this integer, lowest word first."""
        words = regroup([convert(number, UINT64)], self.word)
        return self.block([*words, *[self.word.type(0)] * (self.counter_words - len(words))], key)

    def __str__(self) -> str:
        return f"{type(self).__name__}{self.width}x{8 * self.word.itemsize}-{self.rounds}"


@cache
def _variant(cipher: Cipher, rounds: int) -> Cipher:
    return replace(cipher, rounds=rounds)


def regroup(words: Sequence[Value], dtype: DType) -> list[Value]:
    """The same bits in words of 32 or 64, the low half first."""
    if words[0].dtype == dtype:
        return list(words)
    if dtype == UINT32:
        return [convert(half, UINT32) for word in words for half in (word, word >> 32)]
    wide = [convert(word, UINT64) for word in words]
    return [low | (high << 32) for low, high in zip(wide[::2], wide[1::2])]


def high_product(a: Value, b: Value) -> Value:
    """The upper 64 bits of the product of two uint64s."""
    a_low, a_high, b_low, b_high = a & _LOW, a >> 32, b & _LOW, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & _LOW)
    return a_high * b_high + (first >> 32) + (second >> 32)


def _rotated(word: Value, count: int) -> Value:
    return (word << count) | (word >> (8 * word.dtype.itemsize - count))


class Philox(Cipher):
    """Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011)."""

    _MULTIPLIERS: ClassVar = {
        (UINT32, 2): [0xD256D193],
        (UINT32, 4): [0xD2511F53, 0xCD9E8D57],
        (UINT64, 2): [0xD2B74407B1CE6E93],
        (UINT64, 4): [0xD2E7470EE14C6C93, 0xCA5A826395121157],
    }
    _KEY_STEPS: ClassVar = {
        UINT32: [0x9E3779B9, 0xBB67AE85],
        UINT64: [0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B],
    }

    @property
    def key_words(self) -> int:
        return self.width // 2

    def block(self, counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
        # 32-bit words are widened, since SIMD multiplies the low halves of 64-bit lanes.
        state, key = ([convert(word, UINT64) for word in words] for words in (counter, key))
        multipliers = list(map(np.uint64, self._MULTIPLIERS[self.word, self.width]))
        for _ in range(self.rounds):
            products = [self._product(x, m) for x, m in zip(state[::2], multipliers)]
            mixed = zip(reversed(products), state[1::2], key)
            state = [word for (high, low), x, k in mixed for word in (high ^ (x ^ k), low)]
            key = [k + step for k, step in zip(key, self._KEY_STEPS[self.word])]
        return [convert(word, self.word) for word in state]

    def _product(self, word: Value, multiplier: Value) -> tuple[Value, Value]:
        if self.word == UINT64:
            return high_product(word, multiplier), word * multiplier
        product = (word & _LOW) * multiplier
        return product >> 32, product


class Threefry(Cipher):
    """From the same paper as Philox: the Threefish cipher with fewer rounds and no tweak."""

    _ROTATIONS: ClassVar = {
        (UINT32, 2): [[13, 15, 26, 6, 17, 29, 16, 24]],
        (UINT64, 2): [[16, 42, 12, 31, 16, 32, 24, 21]],
        (UINT32, 4): [[10, 11, 13, 23, 6, 17, 25, 18], [26, 21, 27, 5, 20, 11, 10, 20]],
        (UINT64, 4): [[14, 52, 23, 5, 25, 46, 58, 32], [16, 57, 40, 37, 33, 12, 22, 32]],
    }
    _PARITY: ClassVar = {UINT32: 0x1BD11BDA, UINT64: 0x1BD11BDAA9FC1A22}

    def block(self, counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
        parity = self.word.type(self._PARITY[self.word])
        for word in key:
            parity = parity ^ word
        schedule, state = [*key, parity], [x + k for x, k in zip(counter, key)]
        for done in range(self.rounds):
            for pair, rotations in enumerate(self._ROTATIONS[self.word, self.width]):
                a, b = 2 * pair, (2 * pair + 1 + 2 * done) % self.width
                state[a] = state[a] + state[b]
                state[b] = _rotated(state[b], rotations[done % 8]) ^ state[a]
            injections, since = divmod(done + 1, 4)
            if since == 0:
                turn = injections % len(schedule)
                state = [x + k for x, k in zip(state, schedule[turn:] + schedule[:turn])]
                state[-1] = state[-1] + injections
        return state


class ChaCha(Cipher):
    """The block function of RFC 8439. The counter is its block count, then its nonce."""

    _CONSTANTS: ClassVar = list(np.frombuffer(b"expand 32-byte k", "<u4").astype(UINT32))
    counter_words = 4
    key_words = 8

    def block(self, counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
        state = start = [*self._CONSTANTS, *key, *counter]
        if any(isinstance(word, Tracer) for word in start):  # Unrolled, it is slow to compile.
            state = fori_loop(0, self.rounds // 2, lambda _, x: _double_round(x), start)
        else:
            for _ in range(self.rounds // 2):
                state = _double_round(state)
        return [x + initial for x, initial in zip(state, start)]


def _double_round(state: Sequence[Value]) -> list[Value]:
    """Mix the columns of the 4 by 4 state, and then its diagonals."""
    x = list(state)
    for slant in (0, 1):
        for column in range(4):
            a, b, c, d = (4 * row + (column + slant * row) % 4 for row in range(4))
            quarter_round = (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7)
            for total, term, target, count in quarter_round:
                x[total] = x[total] + x[term]
                x[target] = _rotated(x[target] ^ x[total], count)
    return x

"""Writes a kernel. Each value is made once, outside every loop that it does not depend on."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from tangens.compiler.kernel.ir import (
    HIGHEST,
    LOWEST,
    Affine,
    Atomic,
    Block,
    Branch,
    Buffer,
    Detail,
    Effect,
    ForeignCall,
    Loop,
    Mode,
    Reserve,
    Scalar,
    Store,
    Swap,
    wrapped,
)
from tangens.core.graph import Node
from tangens.core.types import BOOL, INT64, DType, Value
from tangens.primitives.foreign import ForeignFunction

Index: TypeAlias = Scalar | int


class KernelBuilder:
    def __init__(self) -> None:
        self.node: Node | None = None
        """The node of the graph that is being lowered."""
        self.root = self.block = Block()
        self._floor = self.root  # Nothing moves out of a branch, for it may not be taken.
        self._made: dict[object, tuple[Scalar, Block]] = {}
        self._constants: dict[Hashable, Scalar] = {}
        self._highest: dict[frozenset[tuple[Scalar, int]], int] = {}
        """For some sums of terms, a lower limit than follows from the terms' own."""

    # Values

    def constant(self, value: Value) -> Scalar:
        key = value.dtype, value.tobytes()
        scalar = self._constants.get(key)
        if scalar is None:
            scalar = self._constants[key] = Scalar("constant", value.dtype, (), value, self.root)
            if value.dtype == INT64:
                scalar.low = scalar.high = int(value)
        return scalar

    def scalar(self, index: Index) -> Scalar:
        return index if isinstance(index, Scalar) else self.constant(np.int64(index))

    def value(
        self,
        op: str,
        dtype: DType,
        args: tuple[Scalar, ...],
        detail: Detail = None,
        inside: Block | None = None,
        version: int = 0,
    ) -> Scalar:
        """An operation, placed as far out as its operands and `inside` allow."""
        key = op, dtype, args, detail, version
        scalar, home = self._made.get(key, (None, self.root))
        if scalar and home.is_open:
            return scalar
        block = inside if inside and inside.depth > self._floor.depth else self._floor
        for arg in args:
            if arg.block.depth > block.depth:
                block = arg.block
        scalar = Scalar(op, dtype, args, detail, block)
        block.statements.append(scalar)
        self._made[key] = scalar, block
        return scalar

    def after(self, value: Scalar, indices: Iterable[Index]) -> Scalar:
        """The value, but keeping the range checks of these indices even if it does not use them."""
        checked = (
            x for x in indices if isinstance(x, Scalar) and (x.low, x.high) == (LOWEST, HIGHEST)
        )
        args = (value, *checked)
        return self.value("after", value.dtype, args) if len(args) > 1 else value

    def affine(self, terms: Iterable[tuple[Index, int]], offset: int = 0) -> Index:
        """A sum of integers times coefficients, in a form that shows strides and bounds."""
        sums: dict[Scalar, int] = {}
        for term, factor in terms:
            if not isinstance(term, Scalar):
                offset += term * factor
            elif term.op == "constant":
                offset += term.low * factor
            elif term.op == "affine":
                inners, coefficients, constant = term.as_affine()
                offset += constant * factor
                for inner, coefficient in zip(inners, coefficients):
                    sums[inner] = sums.get(inner, 0) + coefficient * factor
            else:
                sums[term] = sums.get(term, 0) + factor
        sums = {term: wrapped(factor) for term, factor in sums.items() if wrapped(factor)}
        if not sums:
            return wrapped(offset)
        if (rejoined := _rejoined(sums)) is not None:
            return self.affine(rejoined, offset)
        if not offset and list(sums.values()) == [1]:
            return next(iter(sums))
        total = self.value(
            "affine", INT64, tuple(sums), Affine(tuple(sums.values()), wrapped(offset))
        )
        ends = [sorted((term.low * factor, term.high * factor)) for term, factor in sums.items()]
        low, high = (offset + sum(column) for column in zip(*ends))
        if self._highest:
            high = min(high, offset + self._highest.get(frozenset(sums.items()), high - offset))
        if low >= LOWEST and high <= HIGHEST:
            total.low, total.high = low, high
        return total

    def assume_below(self, index: Index, limit: int) -> Index:
        """Records a bound on a sum, such as a step's place in a chunk, for the rest of the kernel.

        The sum must hold the index of the loop that keeps to the bound, so no other code has it.
        """
        if isinstance(index, Scalar) and index.op == "affine":
            terms, factors, offset = index.as_affine()
            self._highest[frozenset(zip(terms, factors))] = limit - 1 - offset
        return self.affine([(index, 1)])

    def divmod(self, index: Index, divisor: int) -> tuple[Index, Index]:
        """Of an index that is not negative."""
        index = self.affine([(index, 1)])
        if not isinstance(index, Scalar):
            return divmod(index, divisor)
        terms, factors, offset = index.as_affine()
        whole = self.affine(
            [(x, n // divisor) for x, n in zip(terms, factors) if n % divisor == 0],
            offset // divisor,
        )
        rest = self.affine([(index, 1), (whole, -divisor)])
        if not isinstance(rest, Scalar) or (rest.low >= 0 and rest.high < divisor):
            return whole, rest
        whole, index = (whole, rest) if rest.low >= 0 else (0, index)
        quotient, rest = (self.value(op, INT64, (index,), divisor) for op in ("quotient", "modulo"))
        quotient.low, quotient.high, rest.low, rest.high = 0, index.high // divisor, 0, divisor - 1
        return self.affine([(whole, 1), (quotient, 1)]), rest

    def at_most(self, index: Index, limit: int) -> Index:
        value, bound = self.scalar(index), self.scalar(limit)
        if value.high <= limit or value.low >= limit:
            return index if value.high <= limit else limit
        least = self.value(
            "select", INT64, (self.value("less", BOOL, (value, bound)), value, bound)
        )
        least.low, least.high = value.low, limit
        return least

    def chosen(self, condition: Scalar, yes: Index, no: Index, length: int) -> Index:
        """One of two indices, of which the chosen one is known to be within a length."""
        if condition.op == "constant":
            return yes if condition.value else no
        args = condition, self.scalar(yes), self.scalar(no)
        index = self.value("select", INT64, args, length)  # No other select shares these bounds.
        index.low, index.high = 0, length - 1
        return index

    def piece(self, number: Index, length: int, total: Index) -> tuple[Index, Index]:
        """Where one piece of a range starts, and how long it is. The last may be short."""
        start = self.affine([(number, length)])
        return start, self.at_most(self.affine([(total, 1), (start, -1)]), length)

    # Memory

    def buffer(
        self, dtype: DType, size: int, is_tape: bool = False, holds_lanes: bool = False
    ) -> Buffer:
        return Buffer(dtype, size, self.block, self.block, is_tape=is_tape, holds_lanes=holds_lanes)

    def load(self, buffer: Buffer, index: Index) -> Scalar:
        home = buffer.changed_in
        while not home.is_open and home.parent:
            home = home.parent
        return self.value("load", buffer.dtype, (self.scalar(index),), buffer, home, buffer.version)

    def store(self, buffer: Buffer, index: Index, value: Scalar) -> None:
        place = self.scalar(index)
        self._change(Store([buffer], [buffer], (place, value), self.block))
        self._made["load", buffer.dtype, (place,), buffer, buffer.version] = value, self.block

    def update_atomically(self, op: str, buffer: Buffer, index: Index, value: Scalar) -> None:
        self._change(Atomic([buffer], [buffer], (self.scalar(index), value), self.block, op))

    def will_change(self, buffer: Buffer) -> None:
        """Say so before reading a buffer in a loop that also writes to it."""
        buffer.changed_in = self.block
        buffer.version += 1

    def _change(self, effect: Effect) -> None:
        self.block.statements.append(effect)
        for buffer in effect.written:
            self.will_change(buffer)

    def reserve(self, tape: Buffer, rows: Index) -> None:
        self.block.statements.append(Reserve([tape], [tape], (self.scalar(rows),), self.block))

    def swap(self, one: Buffer, other: Buffer) -> None:
        one.is_swapped = other.is_swapped = True
        self._change(Swap([one, other], [one, other], (), self.block))

    def call(
        self,
        function: ForeignFunction,
        arguments: Sequence[tuple[Buffer, Index]],
        written: Sequence[int],
    ) -> None:
        buffers, offsets = [x for x, _ in arguments], tuple(self.scalar(x) for _, x in arguments)
        changed = [buffers[position] for position in written]
        self._change(ForeignCall(buffers, changed, offsets, self.block, function))

    # Control

    @contextmanager
    def _nested(self, block: Block, is_floor: bool) -> Iterator[None]:
        outer = self.block, self._floor
        self.block, self._floor = block, block if is_floor else self._floor
        yield
        self.block, self._floor = outer

    def _child(self, mode: Mode = Mode.SERIAL) -> Block:
        outer = self.block
        lanes = outer.in_lanes or mode in (Mode.LANES, Mode.GRID)
        threads = outer.in_threads or mode in (Mode.THREADS, Mode.GRID, Mode.BLOCKS)
        return Block(outer, None, outer.depth + 1, lanes, threads, outer.runs)

    @contextmanager
    def loop(self, count: Index, mode: Mode = Mode.SERIAL, reverse: bool = False) -> Iterator[Loop]:
        body, steps = self._child(mode), self.scalar(count)
        body.runs *= steps.high
        index = Scalar("index", INT64, (), None, body, 0, max(steps.high - 1, 0))
        loop = body.owner = Loop(steps, mode, reverse, self.block, body, index, self.node)
        with self._nested(body, is_floor=False):
            yield loop
        body.is_open = False
        self.block.statements.append(loop)

    def carry(self, loop: Loop, initial: Scalar) -> Scalar:
        """A variable of the loop. `advance` gives it its next value."""
        loop.carries.append(Scalar("carry", initial.dtype, (initial,), None, loop.body))
        return loop.carries[-1]

    def advance(self, carry: Scalar, following: Scalar) -> None:
        carry.args = (carry.args[0], following)

    def result(self, carry: Scalar) -> Scalar:
        result = Scalar("result", carry.dtype, (carry,), None, self.block)
        self.block.statements.append(result)
        return result

    def branch(self, condition: Scalar, *sides: Callable[[], Sequence[Scalar]]) -> list[Scalar]:
        """The values of the first side if the condition holds, else those of the second."""
        branch, values = Branch((condition,), self.block), []
        for side in sides:
            branch.blocks.append(block := self._child())
            block.owner = branch
            with self._nested(block, is_floor=True):
                values.append(side())
            block.is_open = False
        self.block.statements.append(branch)
        branch.merges = [
            Scalar("merge", a.dtype, (a, b), branch, self.block) for a, b in zip(*values)
        ]
        return list(branch.merges)

    @contextmanager
    def trial(self, shape: Sequence[int]) -> Iterator[tuple[Block, list[Scalar]]]:
        """A block with an index for each axis, to be looked at and then thrown away."""
        block = self._child(Mode.LANES)
        with self._nested(block, is_floor=True):
            yield block, [Scalar("index", INT64, (), None, block, 0, n - 1) for n in shape]
        block.is_open = False

    def spill(self, values: Sequence[Scalar]) -> Buffer:
        """A buffer of these values, filled as far out as they allow."""
        home = max((value.block for value in values), key=lambda block: block.depth)
        with self._nested(home, is_floor=True):
            buffer = self.buffer(values[0].dtype, len(values))
            for index, value in enumerate(values):
                self.store(buffer, index, value)
        return buffer


def _rejoined(sums: dict[Scalar, int]) -> list[tuple[Index, int]] | None:
    """The terms with `m * (i // m) + i % m` put back together as `i`, if they hold such a pair."""
    for rest in sums:
        if rest.op != "modulo":
            continue
        for whole in sums:
            is_twin = (whole.op, whole.args, whole.detail) == ("quotient", rest.args, rest.detail)
            if is_twin and sums[whole] == sums[rest] * rest.divisor:
                others = [(term, n) for term, n in sums.items() if term not in (rest, whole)]
                return [*others, (rest.args[0], sums[rest])]
    return None

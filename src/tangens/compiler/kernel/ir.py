"""The statements of a kernel. Each one names the values it uses in `args`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from tangens.core.graph import Node
from tangens.core.types import DType, Value
from tangens.primitives.foreign import ForeignFunction
from tangens.primitives.logic import Fault

LOWEST, HIGHEST = -(2**63), 2**63 - 1
ACCUMULATORS = 16
"""How many running totals a long reduction keeps. Its packets' width divides it."""
WIDEST_PACKET = 32
LONGEST_RECORD = 4
"""Lanes whose elements lie at most this far apart load them as one stretch."""


class Mode(Enum):
    """How the steps of a loop may run."""

    SERIAL = auto()
    THREADS = auto()
    LANES = auto()
    GRID = auto()
    """On a GPU, whose threads are both threads and lanes."""
    BLOCKS = auto()
    """On a GPU, each step has a block of threads, which share the grids inside the step."""


class Tail(Enum):
    """How a loop over lanes takes the last steps, which do not fill a packet."""

    MASKED = auto()
    """Every packet runs under a mask."""
    SEPARATE = auto()
    """The last packet has code of its own, so that the others need no mask."""
    OVERLAPPING = auto()
    """The last packet starts early, and repeats some steps."""


@dataclass(eq=False, slots=True, repr=False)
class Block:
    """A list of statements, and a scope for their values."""

    parent: Block | None = None
    owner: Loop | Branch | None = None
    depth: int = 0
    in_lanes: bool = False
    in_threads: bool = False
    runs: int = 1
    """The most times that the loops around it may run it."""
    is_open: bool = True
    statements: list[Statement] = field(default_factory=list)

    def walk(self) -> Iterator[Statement]:
        """Every statement, nested ones included."""
        for statement in self.statements:
            yield statement
            for block in statement.blocks:
                yield from block.walk()


@dataclass(eq=False, slots=True, repr=False)
class Buffer:
    """Memory that lives as long as `block` runs. Inside a loop over lanes, each lane has its own.

    A tape has as many rows of `size` elements as were reserved.
    """

    dtype: DType
    size: int
    block: Block
    changed_in: Block
    """Reads cannot move out of this block."""
    version: int = 0
    slot: int | None = None
    """Its place among the kernel's arguments, if the caller provides it."""
    is_tape: bool = False
    is_swapped: bool = False
    holds_lanes: bool = False
    """Whether each of its rows is one running total for each lane."""
    number: int = field(default_factory=count().__next__)
    """Later buffers have higher ones."""


class Affine(NamedTuple):
    factors: tuple[int, ...]
    offset: int


@dataclass(eq=False, slots=True, repr=False)
class Scalar:
    """One value. `op` is the name of a primitive, with its parameters in `detail`, or one of:

    constant: `value`.
    affine: the `args` times some factors, plus an offset. See `as_affine`.
    quotient, modulo: of the index `args[0]` by `divisor`.
    load: element `args[0]` of `buffer`.
    after: `args[0]`, once the other `args` have been computed.
    index: the step that the loop around `block` has reached.
    carry: `args[0]` at the loop's first step, and then the last step's `args[1]`.
    result: the carry `args[0]` after its loop.
    merge: `args[0]` if the branch `detail` was taken, else `args[1]`.
    """

    op: str
    dtype: DType
    args: tuple[Scalar, ...]
    detail: Detail
    block: Block
    low: int = LOWEST
    high: int = HIGHEST
    blocks = ()

    def as_affine(self) -> tuple[tuple[Scalar, ...], tuple[int, ...], int]:
        """An integer's terms, their coefficients and its offset, whatever its `op`."""
        if isinstance(self.detail, Affine):
            return self.args, self.detail.factors, self.detail.offset
        return (self,), (1,), 0

    @property
    def value(self) -> Value:
        return self.detail

    @property
    def buffer(self) -> Buffer:
        return cast(Buffer, self.detail)

    @property
    def divisor(self) -> int:
        return cast(int, self.detail)


@dataclass(eq=False, slots=True, repr=False)
class Effect:
    """A statement that uses some `buffers`, and changes those that are `written`."""

    buffers: Sequence[Buffer]
    written: Sequence[Buffer]
    args: tuple[Scalar, ...]
    block: Block
    blocks = ()

    @property
    def buffer(self) -> Buffer:
        return self.buffers[0]


class Store(Effect):
    """Sets element `args[0]` of its buffer to `args[1]`."""


@dataclass(eq=False, slots=True, repr=False)
class Atomic(Effect):
    """Updates integer `args[0]` of its buffer by `args[1]`, while other threads may do so too."""

    op: str
    """Either "add" or "max"."""


class Reserve(Effect):
    """Grows a tape to at least `args[0]` rows."""


class Swap(Effect):
    """Exchanges the contents of two buffers of one size, by exchanging their addresses."""


@dataclass(eq=False, slots=True, repr=False)
class ForeignCall(Effect):
    """Passes a foreign function the address of element `args[k]` of each of the `buffers`."""

    function: ForeignFunction


@dataclass(eq=False, slots=True, repr=False)
class Loop:
    """Takes `count` steps, or fewer if the carry `proceed` turns false."""

    count: Scalar
    mode: Mode
    reverse: bool
    block: Block
    body: Block
    index: Scalar
    node: Node | None
    """What it was lowered from."""
    carries: list[Scalar] = field(default_factory=list)
    proceed: Scalar | None = None
    width: int = 1
    """Of a loop over lanes, how many steps run at once."""
    tail: Tail = Tail.MASKED

    @property
    def args(self) -> tuple[Scalar, ...]:
        return (self.count, self.proceed) if self.proceed else (self.count,)

    @property
    def blocks(self) -> tuple[Block]:
        return (self.body,)


@dataclass(eq=False, slots=True, repr=False)
class Branch:
    """Runs `blocks[0]` if `args[0]` holds, else `blocks[1]`."""

    args: tuple[Scalar]
    block: Block
    blocks: list[Block] = field(default_factory=list)
    merges: list[Scalar] = field(default_factory=list)


Statement: TypeAlias = Scalar | Effect | Loop | Branch
Detail: TypeAlias = np.generic | Affine | int | Buffer | Branch | Fault | str | None
"""A check has its `Fault`, and a call of the math library the function's name."""


@dataclass(frozen=True)
class Kernel:
    """A whole program. Its arguments are buffers: the inputs, the outputs, then the `tables`."""

    body: Block
    tables: list[Value]
    faults: list[Fault]
    functions: list[ForeignFunction]


def buffers_of(statement: Statement) -> list[Buffer]:
    """The buffers that a statement touches."""
    if isinstance(statement, Scalar):
        return [statement.buffer] if statement.op == "load" else []
    return list(statement.buffers) if isinstance(statement, Effect) else []


def divides_by_packets(scalar: Scalar, width: int) -> bool:
    """Whether this is a quotient or a remainder that does not wrap around within a packet.

    That holds only if packets start at multiples of their width.
    """
    is_division = scalar.op in ("modulo", "quotient") and scalar.args[0].op == "index"
    return is_division and scalar.divisor % width == 0


def lanes_for(steps: int) -> int:
    """The narrowest packet that holds this many steps."""
    return max(1 << (steps - 1).bit_length(), 2)


def wrapped(number: int) -> int:
    """An integer as 64 bits hold it."""
    return (number - LOWEST) % 2**64 + LOWEST

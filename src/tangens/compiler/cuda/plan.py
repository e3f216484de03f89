"""What the host does to run a kernel on a GPU.

It launches stages, and calls CuPy between them. Only a loop or a branch with such a call inside is
left to the host. All that differs between calls is in one block of words on the device, the
*context*, whose address is each stage's only argument. So the launches can be recorded once.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tangens.compiler.kernel.ir import Buffer, ForeignCall, Kernel, Loop, Scalar, Statement
from tangens.core.machine import GRID

WIDEST_ACCESS = GRID.widest_access
"""In bytes. Every buffer starts at a multiple of it."""
STATUS, PAYLOAD, ARENA, FIRST_SLOT = range(4)
"""The first words of a context. The status has the lower half of its word, and the upper half
counts the blocks at a barrier. The payload is the integer that an error is about. Then come the
addresses of the arena and of the kernel's arguments, and after those the plan's `words`."""
TAPE_FULL = -4
"""The status after which the call starts over with a longer tape, whose number is the payload."""


class Capacity(NamedTuple):
    """How many rows a tape has room for."""

    tape: Buffer


Word: TypeAlias = Scalar | Buffer | Capacity
"""A value that outlives its stage, the offset in the arena of a tape or of scratch memory, or a
tape's capacity."""


@dataclass(frozen=True, eq=False)
class Launch:
    """Runs a stage. Its results are the same with fewer blocks, or fewer threads in each."""

    name: str
    statements: list[Statement]
    blocks: int
    threads: int
    is_cooperative: bool
    """Whether its blocks wait for one another, so that they must all be on the card at once."""
    scratch: list[Buffer]
    """The buffers of which each thread or each block has its own."""


@dataclass(frozen=True)
class Repeat:
    loop: Loop
    body: list[Step]


@dataclass(frozen=True)
class Choose:
    condition: Scalar
    sides: list[list[Step]]


Step: TypeAlias = tuple[Launch, ...] | Repeat | Choose | ForeignCall
"""Launches that follow one another are one step, which becomes one CUDA graph."""


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    llvm: str
    steps: list[Step]
    launches: list[Launch]
    words: dict[Word, int]
    """Where each is in the context."""
    offsets: dict[Buffer, int]
    """Where the buffers of a fixed size lie in the arena."""
    arena_bytes: int
    """What those take."""
    tapes: list[Buffer]


def aligned(size: int, unit: int = WIDEST_ACCESS) -> int:
    return -(-size // unit) * unit

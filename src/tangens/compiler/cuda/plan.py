"""What the host does to run a kernel on a GPU. It only launches, repeats and chooses.

Values that pass from one stage to another stay on the device, in the call's context. The host reads
one only if it decides what to launch.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tangens.compiler.kernel.ir import Buffer, ForeignCall, Kernel, Loop, Scalar

WIDEST_ACCESS = 16
"""In bytes. Every buffer that is written to starts at a multiple of it."""
CONTEXT_HEADER = 2
"""A context starts with the call's status, and the integer that an error is about."""
TAPE_FULL = -4
"""The status after which the call starts over with a longer tape, whose number follows."""


class Capacity(NamedTuple):
    """How many rows a tape has room for."""

    tape: Buffer


Parameter: TypeAlias = Buffer | Capacity | Scalar
"""A buffer's address, a tape's capacity, or the index of a loop on the host."""


@dataclass(frozen=True)
class Launch:
    """Runs a stage, whose threads share `count` steps."""

    name: str
    count: int
    parameters: list[Parameter]


@dataclass(frozen=True)
class Repeat:
    loop: Loop
    body: list[Step]


@dataclass(frozen=True)
class Choose:
    condition: Scalar
    sides: list[list[Step]]


Step: TypeAlias = Launch | Repeat | Choose | ForeignCall


@dataclass(frozen=True)
class Plan:
    kernel: Kernel
    llvm: str
    steps: list[Step]
    variables: dict[Scalar, int]
    """The word of the context that holds each value that outlives its stage."""
    offsets: dict[Buffer, int]
    """Where the buffers that the stages share lie in one arena."""
    arena_bytes: int
    tapes: list[Buffer]

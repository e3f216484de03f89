"""Lays out a function's buffers in one arena. Those that are never alive together share space."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tangens.compiler.kernel.ir import Block, Buffer, Loop, Statement, Swap, buffers_of
from tangens.core.machine import Machine
from tangens.core.types import SMALL

_ALIGNMENT = 64


class Layout(NamedTuple):
    offsets: dict[Buffer, int]
    size: int
    variables: list[Buffer]
    """Small buffers with their own place on the stack, which LLVM can lift to registers."""
    tapes: list[Buffer]


def lay_out(body: Block, size_of: Callable[[Buffer], int], machine: Machine) -> Layout:
    """Place the buffers that this block declares, but not those of the threads that it starts."""
    lifetimes = _lifetimes(body)
    tapes = [buffer for buffer in lifetimes if buffer.is_tape]
    small = [x for x in lifetimes if _is_small(x, machine)][: machine.most_stack_buffers]
    offsets: dict[Buffer, int] = {}
    alive: list[tuple[int, int, int]] = []  # Start and end in memory, and end in time.
    size = 0
    for buffer in sorted(lifetimes.keys() - {*tapes, *small}, key=lifetimes.__getitem__):
        born, dies, _ = lifetimes[buffer]
        alive = sorted(span for span in alive if span[2] >= born)
        length, offset = -(-size_of(buffer) // _ALIGNMENT) * _ALIGNMENT, 0
        for start, end, _ in alive:
            if start - offset >= length:
                break
            offset = end
        offsets[buffer], size = offset, max(size, offset + length)
        alive.append((offset, offset + length, dies))
    return Layout(offsets, size, small, tapes)


def _is_small(buffer: Buffer, machine: Machine) -> bool:
    rows = machine.short_axis if buffer.holds_lanes else 1
    return not buffer.is_tape and buffer.size <= rows * SMALL


def _lifetimes(body: Block) -> dict[Buffer, tuple[int, int, int]]:
    """When each buffer is first and last used, counted in statements, and a number to break ties.

    A use inside a loop or branch lasts as long as that whole statement of the buffer's own block.
    Buffers that exchange their memory all last as long as any of them.
    """
    lifetimes: dict[Buffer, tuple[int, int, int]] = {}
    clock = 0

    def visit(block: Block, is_ours: bool) -> list[Buffer]:
        """Returns the outer buffers that the block uses."""
        nonlocal clock
        outer: dict[Buffer, None] = {}
        for statement in block.statements:
            start = clock = clock + 1
            used = buffers_of(statement)
            threaded = isinstance(statement, Loop) and statement.body.in_threads > block.in_threads
            for inner in statement.blocks:
                used += visit(inner, is_ours and not threaded)
            for buffer in used:
                if buffer.block is not block:
                    outer[buffer] = None
                elif is_ours and buffer.slot is None:
                    born, _, number = lifetimes.get(buffer, (start, 0, len(lifetimes)))
                    lifetimes[buffer] = born, clock, number
        return list(outer)

    visit(body, is_ours=True)
    for buffer, group in swap_groups(body.walk()).items():
        if buffer not in lifetimes:
            continue
        births, deaths, _ = zip(*map(lifetimes.__getitem__, group))
        lifetimes[buffer] = min(births), max(deaths), lifetimes[buffer][2]
    return lifetimes


def swap_groups(statements: Iterable[Statement]) -> dict[Buffer, list[Buffer]]:
    """For each buffer that is swapped, all those whose memory it may come to have."""
    groups: dict[Buffer, list[Buffer]] = {}
    for swap in statements:
        if isinstance(swap, Swap):
            group = list({x: None for own in swap.buffers for x in groups.get(own, [own])})
            groups.update(dict.fromkeys(group, group))
    return groups

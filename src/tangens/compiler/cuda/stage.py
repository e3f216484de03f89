"""Emits one stage: a function that all the threads of a launch run together.

    for step in range(2000):                every thread runs this loop
        edge = u[-1]                        every thread computes this for itself
        grid i: v[i] = f(u, i, edge)        the threads share these steps
        totals[step] = edge                 the first thread does this alone
        swap(u, v)                          every thread exchanges its own two pointers

Before it touches memory that another thread may still be using, a thread waits at a barrier. The
threads that work together are those of the whole launch, or inside a loop over blocks, those of one
block. A thread that fails skips ahead to the next barrier, where all of them stop.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from tangens.compiler.cuda.layout import (
    Layout,
    Memory,
    is_pure,
    is_shared_out,
    read_by,
    takes_all_threads,
    uses_in,
    values_of,
    walk,
    written_by,
)
from tangens.compiler.cuda.threads import Thread
from tangens.compiler.emit.memory import swap_groups
from tangens.compiler.emit.text import ON_DEVICE, memory_type
from tangens.compiler.kernel.ir import Block, Buffer, Loop, Mode, Scalar, Statement, Swap
from tangens.core.types import SMALL

BLOCK_BARRIER = (
    'asm sideeffect "{ .reg .pred p; setp.ne.u32 p, $1, 0; barrier.red.or.pred p, 0, p; '
    'selp.u32 $0, 1, 0, p; }", "=r,r,~{memory}"'
)
"""Waits for the threads of a block, and gives 1 if any of them passed something other than 0."""
Moves = list[tuple[Scalar, Scalar]]
"""Variables, and the values that they all take at once."""


class Stage(Thread):
    def __init__(
        self, layout: Layout, name: str, statements: list[Statement], is_one_block: bool
    ) -> None:
        super().__init__(layout, name, _unchanging(layout, statements))
        self._statements, self._uses = statements, uses_in(statements)
        self._is_one_block = is_one_block
        self._reads: set[Memory] = set()
        self._writes: set[Memory] = set()
        """What has been read, and written, since the last barrier."""
        self._has_failed = self._variable("i32", "0")
        self._is_one_phase = _is_one_grid(statements) or not any(map(takes_all_threads, statements))
        self.is_cooperative = False
        self._own_until_poll = self._variable("i64", str(self.machine.poll_interval))
        for buffer in swap_groups(walk(statements)):
            self._moving[buffer] = self._variable("ptr", self.home(buffer))

    def emit(self, moves: Moves) -> None:
        """The `moves` are for a stage of one thread."""
        self._uses.update(value for _, value in moves)
        self._exit_unless_zero(self.text.let("load i32, ptr %context"))
        self._together(self._statements, is_outermost=True)
        for variable, value in [(variable, self.values.get(x)) for variable, x in moves]:
            self.publish(variable, value)

    def define(self, attributes: str) -> None:
        text = self.text
        text.jump("exit")
        text.start("exit")
        header = f"define ptx_kernel void @{self.name}(ptr %context) {attributes} nounwind"
        self.module.definitions.append(f"{header} {{\n{text.finished()}\n}}")

    def block(
        self, block: Block, mask: str | None, then: Callable[[], list[str]] = list
    ) -> list[str]:
        if block.in_lanes or not (block.owner and takes_all_threads(block.owner)):
            return super().block(block, mask, then)
        self._together(block.statements)
        self._wait()
        return then()

    def _together(self, statements: Sequence[Statement], is_outermost: bool = False) -> None:
        for takes_all, group in groupby(statements, takes_all_threads):
            run = list(group)
            if not takes_all and not is_pure(run):
                self._in_first_thread(run)
                continue
            for part in [[x] for x in run] if takes_all else [run]:
                self._in_every_thread(part)
                if is_outermost:
                    self._put_back(part)
                    self._keep_for_later_stages(part)

    def _in_every_thread(self, statements: list[Statement]) -> None:
        first = statements[0]
        if isinstance(first, Swap):
            for pending in (self._reads, self._writes):
                pending.update(() if pending.isdisjoint(first.buffers) else first.buffers)
        elif takes_all_threads(first) and not is_shared_out(first):
            self._wait()  # A body starts and ends with nothing pending.
        else:
            self._access(read_by(statements), written_by(statements))
        super().block(Block(statements=statements), None)

    def _keep_for_later_stages(self, statements: list[Statement]) -> None:
        if kept := [x for x in values_of(statements) if not self.layout.is_confined(x, self._uses)]:
            with self._alone():
                for value in kept:
                    self.publish(value, self.values.get(value))

    def _in_first_thread(self, statements: list[Statement]) -> None:
        """The other threads get the values that they need through memory."""
        uses = uses_in(statements)
        small = (x for x in uses if isinstance(x, Buffer) and x.size <= SMALL and not x.is_tape)
        self.on_stack |= {x for x in small if self.layout.is_confined(x, uses)}
        results = [x for x in values_of(statements) if not self.layout.is_confined(x, uses)]
        self._access(read_by(statements), {*written_by(statements), *results})
        with self._alone(), self._failing_alone():
            super().block(Block(statements=statements), None)
            for value in results:
                self.publish(value, self.values.get(value))
        needed = [x for x in results if self._uses[x] > uses[x]]
        self._access(set(needed), set())
        for value in needed:
            self.fetch(value, self.text.let)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._only_if(self.text.let(f"icmp eq i64 {self._team()[0]}, 0")):
            yield

    @contextmanager
    def _only_if(self, condition: str) -> Iterator[None]:
        inside, after = self.text.labels("only", "after")
        self.text.fork(condition, inside, after)
        self.text.start(inside)
        yield
        self.text.jump(after)
        self.text.start(after)

    @contextmanager
    def _failing_alone(self) -> Iterator[None]:
        """For work in which one thread may fail, or poll, and another not."""
        failed, after = self.text.labels("skip", "after")
        outer = self._on_failure, self._until_poll
        self._on_failure, self._until_poll = failed, self._own_until_poll
        yield
        self._on_failure, self._until_poll = outer
        self.text.jump(after)
        self.text.start(failed)
        self.text.do(f"store i32 1, ptr {self._has_failed}")
        self.text.jump(after)
        self.text.start(after)

    def _exit_unless_zero(self, status: str) -> None:
        """The status may change while threads look. Those with barriers ahead must agree on it."""
        if self._on_failure != "exit" or self._is_one_phase:
            super()._exit_unless_zero(status)
            return
        with self._failing_alone():
            super()._exit_unless_zero(status)
        self._wait_for_block()

    # Sharing steps

    def _team(self) -> tuple[str, str]:
        """This thread's number among those that it works with, and how many those are."""
        if self._is_one_block:
            return self.place, self.block_size
        return self.number, self.text.let(f"mul i64 {self.blocks}, {self.block_size}")

    def _loop(self, loop: Loop) -> None:
        """Each thread or block takes the step of its own number, and then every n-th."""
        if loop.mode is Mode.GRID:
            with self._failing_alone():
                self._steps(loop, *self._team())
        elif loop.mode is Mode.BLOCKS:
            outer = self._is_one_block, self._reads, self._writes
            self._is_one_block, self._reads, self._writes = True, set(), set()
            self._steps(loop, self.block_number, self.blocks)
            self._is_one_block, self._reads, self._writes = outer
        else:
            super()._loop(loop)

    def _steps(self, loop: Loop, first: str, stride: str) -> None:
        with self.text.stepping(first, str(loop.count.low), stride, "ult") as index:
            self.values.names[loop.index] = index
            self.block(loop.body, None)

    def _put_back(self, statements: Sequence[Statement]) -> None:
        """Move the contents of the buffers that these swap to where later stages look for them."""
        text = self.text
        for member, group in swap_groups(walk(statements)).items():
            if member is not group[0] or member.block.in_threads:
                continue
            type, size = memory_type(member.dtype), member.size
            self._wait()
            self._access(set(), set(group))
            sources, homes = list(map(self.pointer, group)), list(map(self.home, group))
            has_moved = "false"
            for buffer, source, home in zip(group, sources, homes):
                differs = text.let(f"icmp ne ptr {source}, {home}")
                has_moved = text.let(f"or i1 {has_moved}, {differs}")
                text.do(f"store ptr {home}, ptr {self._moving[buffer]}")
            first, stride = self._team()
            with self._only_if(has_moved), text.stepping(first, str(size), stride) as at:
                elements = [
                    text.let(f"load {type}, ptr {text.offset(type, x, at)}") for x in sources
                ]
                for element, home in zip(elements, homes):
                    text.do(f"store {type} {element}, ptr {text.offset(type, home, at)}")

    # Barriers

    def _access(self, reads: set[Memory], writes: set[Memory]) -> None:
        """The threads are about to use this memory."""
        reads, writes = ({x for x in used if self._is_common(x)} for used in (reads, writes))
        pairs = [(self._writes, reads | writes), (self._reads, writes)]
        if any(self.layout.may_overlap(a, b) for old, new in pairs for a in old for b in new):
            self._wait()
        self._reads |= reads
        self._writes |= writes

    def _is_common(self, memory: Memory) -> bool:
        return not (memory.block.in_lanes or memory in self.on_stack)

    def _wait(self) -> None:
        if not (self._reads or self._writes):
            return
        self._reads, self._writes = set(), set()
        self._wait_for_block()
        if not self._is_one_block:
            self.is_cooperative = True
            self._wait_for_block(self._wait_for_other_blocks())

    def _wait_for_block(self, status: str | None = None) -> None:
        let = self.text.let
        status = status or let(f"load i32, ptr {self._has_failed}")
        super()._exit_unless_zero(let(f"call i32 {BLOCK_BARRIER}(i32 {status})"))

    def _wait_for_other_blocks(self) -> str:
        """The first thread of each block adds to a counter, and waits for its top bit to flip.

        The first block adds what the others' ones lack for that. It returns the status, whose word
        the counter shares, so that one load sees both.
        """
        text, let = self.text, self.text.let
        arrive, spin, leave, after = text.labels("arrive", "spin", "leave", "after")
        before = text.fork(let(f"icmp eq i64 {self.place}, 0"), arrive, after)
        text.start(arrive)
        is_first, rest = (
            let(f"icmp eq i64 {self.block_number}, 0"),
            let(f"sub i64 {2**31 + 1}, {self.blocks}"),
        )
        share = let(f"shl i64 {text.select(is_first, 'i64', rest, '1', None)}, 32")
        text.do(f"fence {ON_DEVICE} acq_rel")
        old = let(f"atomicrmw add ptr %context, i64 {share} {ON_DEVICE} monotonic")
        text.jump(spin)
        text.start(spin)
        now = let(f"load atomic i64, ptr %context {ON_DEVICE} monotonic, align 8")
        status = let(f"trunc i64 {now} to i32")
        has_flipped = let(f"icmp slt i64 {let(f'xor i64 {old}, {now}')}, 0")
        text.fork(let(f"or i1 {has_flipped}, {let(f'icmp ne i32 {status}, 0')}"), leave, spin)
        text.start(leave)
        text.do(f"fence {ON_DEVICE} acq_rel")
        text.jump(after)
        text.start(after)
        return let(f"phi i32 [0, %{before}], [{status}, %{leave}]")


def _is_one_grid(statements: Sequence[Statement]) -> bool:
    grids = (isinstance(x, Loop) and x.mode is Mode.GRID for x in statements[-1:])
    return any(grids) and is_pure(statements[:-1])


def _unchanging(layout: Layout, statements: Sequence[Statement]) -> set[Memory]:
    """The buffers whose memory nothing in a stage writes to."""
    written = written_by(statements)
    return {x for x in read_by(statements) if not any(layout.may_overlap(x, y) for y in written)}

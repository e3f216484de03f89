"""Emits loops and branches. Where lanes disagree, all go on together under a mask."""

from collections.abc import Callable, Sequence
from functools import partial

from tangens.compiler.emit.analysis import known_factor, varying_values, wide_flags
from tangens.compiler.emit.function import Function, Module
from tangens.compiler.emit.records import runs_in
from tangens.compiler.emit.text import ramp, scalar_type, wide
from tangens.compiler.emit.values import Linear
from tangens.compiler.kernel.ir import (
    HIGHEST,
    Atomic,
    Block,
    Branch,
    Buffer,
    ForeignCall,
    Kernel,
    Loop,
    Mode,
    Reserve,
    Scalar,
    Store,
    Swap,
    Tail,
    buffers_of,
)
from tangens.compiler.schedule.cost import polls, unpolled_work
from tangens.core.machine import Machine

_PARAMETERS = "ptr %slots, ptr %context"


def emit(kernel: Kernel, machine: Machine, attributes: str = "") -> str:
    """The LLVM module, whose function `@kernel` runs the program. All get the `attributes`."""
    module = Module(kernel, machine)
    emitter = Emitter(module, kernel.body, is_task=False)
    emitter.block(kernel.body, None)
    headers = {
        body: f"internal void @{name}({_PARAMETERS}, ptr %claims)"
        for body, name in module.tasks.items()
    }
    for body, header in [*headers.items(), (emitter.body_text(), f"void @kernel({_PARAMETERS})")]:
        module.definitions.append(f"define {header} nounwind {attributes}{{\n{body}\n}}")
    return module.text()


class Emitter(Function):
    def block(
        self, block: Block, mask: str | None, then: Callable[[], list[str]] = list
    ) -> list[str]:
        """Emit a block's statements, and return what `then` makes of its values."""
        values, machine, uncounted = self.values, self.machine, 0.0
        runs = runs_in(block) if values.lane else {}
        loops = sum(isinstance(statement, Loop) for statement in block.statements)
        outlines = not block.in_lanes and loops > machine.most_loops_in_a_block
        is_outermost = block is self.module.kernel.body
        longest = machine.longest_outermost_block if is_outermost else machine.longest_basic_block
        with values.scope(block, mask):
            for statement in block.statements:
                if self.text.block_length > longest:
                    self.exit_if_failed()  # LLVM cannot remove this test, so it ends the block.
                if is_outermost:
                    self.load_arguments(statement)
                match statement:
                    case Scalar(op="load"):
                        values.load(statement, runs.get(statement))
                    case Scalar(op="check"):
                        self.check(statement)
                    case Scalar(op="absorbing_multiply"):
                        self.absorbing_multiply(statement)
                    case Scalar(op="library_call"):
                        self.library_call(statement)
                    case Scalar():
                        values.compute(statement)
                    case Store():
                        values.store(statement, runs.get(statement))
                    case Atomic():
                        self.update_atomically(statement)
                    case Reserve():
                        self.reserve(statement)
                    case Swap():
                        self.swap(statement)
                    case ForeignCall():
                        self.call(statement)
                    case Branch():
                        self._branch(statement)
                    case Loop() if outlines and self._stands_alone(statement):
                        self._outlined(statement)
                    case Loop():
                        self._loop(statement)
                if not isinstance(statement, Scalar):
                    uncounted += unpolled_work(statement, machine)
                    if uncounted > machine.long_run:  # Many short loops make a long run too.
                        self.count_towards_poll(machine.long_run)
                        uncounted = 0
            return then()

    def _loop(self, loop: Loop) -> None:
        {Mode.LANES: self._lanes, Mode.THREADS: self._threads}.get(loop.mode, self._serial)(loop)

    def _stands_alone(self, loop: Loop) -> bool:
        """Whether this is a short loop whose only results are in memory that stays where it is."""
        if loop.carries or loop.mode is Mode.THREADS or polls(loop, self.machine):
            return False
        return not any(
            isinstance(x, Swap) or any(y.is_tape for y in buffers_of(x)) for x in loop.body.walk()
        )

    def _operands(self, joined: Sequence[Scalar], position: int) -> list[str]:
        """One operand of each carry or merge, as wide as that is."""
        return [self.values.get(x.args[position], self.values.width_of(x)) for x in joined]

    def _count_step(self, loop: Loop) -> None:
        if polls(loop, self.machine):
            work = 1 + sum(unpolled_work(x, self.machine) for x in loop.body.statements)
            self.count_towards_poll(int(min(work, self.machine.long_run)))

    def _serial(self, loop: Loop) -> None:
        text, values = self.text, self.values
        width = None if values.varying.isdisjoint(loop.args) else values.width
        count = values.get(loop.count, values.width_of(loop.count))
        limit = self.longest(count) if loop.count in values.varying else count
        initial = self._operands(loop.carries, 0)
        head, body, done = text.labels("head", "body", "done")
        before = text.jump(head)

        text.start(head)
        counter, phis = text.postponed(), [text.postponed() for _ in loop.carries]
        values.names.update({carry: name for carry, (name, _) in zip(loop.carries, phis)})
        following = text.let(f"add i64 {counter[0]}, {-1 if loop.reverse else 1}")
        index = values.names[loop.index] = following if loop.reverse else counter[0]
        if loop.reverse:
            go = text.let(f"icmp sge i64 {index}, 0")
        else:
            go = "true" if loop.count.low == HIGHEST else text.let(f"icmp slt i64 {index}, {limit}")
        mask = values.mask
        if width:
            mask = values.running(self._lanes_going(loop, index, count))
            go = text.let(f"and i1 {go}, {text.any(mask, width)}")
        elif loop.proceed:
            go = text.let(f"and i1 {go}, {values.get(loop.proceed)}")
        text.fork(go, body, done)

        text.start(body)
        nexts = self.block(loop.body, mask, lambda: self._operands(loop.carries, 1))
        if width:  # A lane that has finished keeps its values.
            nexts = [
                text.select(mask, values.type_of(carry), new, values.names[carry], width)
                for carry, new in zip(loop.carries, nexts)
            ]
        self._count_step(loop)
        latch = text.jump(head)
        text.fill(
            counter, f"phi i64 [{limit if loop.reverse else 0}, %{before}], [{following}, %{latch}]"
        )
        for carry, phi, first, new in zip(loop.carries, phis, initial, nexts):
            text.fill(phi, f"phi {values.type_of(carry)} [{first}, %{before}], [{new}, %{latch}]")
        text.start(done)

    def _lanes_going(self, loop: Loop, index: str, counts: str) -> str:
        text, values, width = self.text, self.values, self.values.width
        going = values.names[loop.proceed] if loop.proceed else "splat (i1 true)"
        if loop.count in values.varying:
            unfinished = text.let(
                f"icmp slt <{width} x i64> {text.splat('i64', index, width)}, {counts}"
            )
            going = text.let(f"and <{width} x i1> {going}, {unfinished}")
        return going

    def _branch(self, branch: Branch) -> None:
        if branch.args[0] in self.values.varying:
            self._divergent_branch(branch)
            return
        text, values = self.text, self.values
        *labels, joined = text.labels("then", "else", "joined")
        text.fork(values.get(branch.args[0]), labels[0], labels[1])
        arrivals = []
        for side, (label, block) in enumerate(zip(labels, branch.blocks)):
            text.start(label)
            found = self.block(block, values.mask, partial(self._operands, branch.merges, side))
            source = text.jump(joined)
            arrivals.append([f"[{value}, %{source}]" for value in found])
        text.start(joined)
        for merge, *incoming in zip(branch.merges, *arrivals):
            values.names[merge] = text.let(f"phi {values.type_of(merge)} {', '.join(incoming)}")

    def _divergent_branch(self, branch: Branch) -> None:
        """Each side runs under a mask, if any lane takes it."""
        text, values, width = self.text, self.values, self.values.width
        flags, condition = wide("i1", width), values.get(branch.args[0], width)
        conditions = condition, text.let(f"xor {flags} {condition}, splat (i1 true)")
        sides = []
        for side, (taken, block) in enumerate(zip(conditions, branch.blocks)):
            mask = values.running(taken)
            if self._is_harmless(block):
                sides.append(self.block(block, mask, partial(self._operands, branch.merges, side)))
                continue
            start, end = text.labels("side", "past")
            before = text.fork(text.any(mask, width), start, end)
            text.start(start)
            found = self.block(block, mask, partial(self._operands, branch.merges, side))
            source = text.jump(end)
            text.start(end)
            idle = f"[zeroinitializer, %{before}]"
            pairs = zip(map(values.type_of, branch.merges), found)
            sides.append([text.let(f"phi {type} {idle}, [{x}, %{source}]") for type, x in pairs])
        for merge, yes, no in zip(branch.merges, *sides):
            values.names[merge] = text.select(condition, values.type_of(merge), yes, no, width)

    def _is_harmless(self, block: Block) -> bool:
        """Whether running a side with no lane in it is safe, and cheaper than testing for that."""
        return len(block.statements) <= self.machine.largest_untested_side and all(
            isinstance(x, Scalar) and x in self.values.varying for x in block.statements
        )

    def _lanes(self, loop: Loop) -> None:
        """Packets of steps, the last of which may be partly idle."""
        text, values, width = self.text, self.values, loop.width
        count = values.get(loop.count)
        values.width, values.lane, values.varying = width, loop.index, varying_values(loop)
        values.wide_flags = {} if self.machine.has_masks else wide_flags(loop, values.varying)
        is_whole = known_factor(loop.count) % width == 0
        is_masked = loop.tail is Tail.MASKED
        if loop.tail is Tail.OVERLAPPING and not is_whole:
            self._overlapping_packets(loop, count)
        elif loop.count.op == "constant" and (not is_masked or is_whole or loop.count.low < width):
            self._known_packets(loop, max(loop.count.low, 0))
        elif is_whole or is_masked:
            self._packets(loop, "0", count, None if is_whole else count)
        else:  # Only the tail pays for a mask.
            tail = text.let(f"and i64 {count}, {-width}")
            for part in [("0", tail, None), (tail, count, count)][:: -1 if loop.reverse else 1]:
                self._packets(loop, *part)
        values.width, values.lane, values.varying, values.linear = 0, None, set(), {}

    def _known_packets(self, loop: Loop, count: int) -> None:
        tail = count & -loop.width
        for start, stop in [(0, tail), (tail, count)][:: -1 if loop.reverse else 1]:
            if stop - start > loop.width:
                self._packets(loop, str(start), str(stop), None)
            elif stop > start:
                self._packet(loop, str(start), self._first_lanes(stop - start))

    def _packets(self, loop: Loop, start: str, stop: str, limit: str | None) -> None:
        text = self.text
        if loop.reverse:  # The packets go downwards, though the lanes of each lie as usual.
            last = text.let(f"and i64 {text.let(f'sub i64 {stop}, 1')}, {-loop.width}")
            mirror = text.let(f"add i64 {start}, {last}")
        with text.stepping(start, stop, str(loop.width)) as first:
            first = text.let(f"sub i64 {mirror}, {first}") if loop.reverse else first
            self._packet(loop, first, limit and self._lanes_below(first, limit))
            self._count_step(loop)

    def _overlapping_packets(self, loop: Loop, count: str) -> None:
        text = self.text
        last = "i64", text.let(f"sub i64 {count}, {loop.width}")
        with text.stepping("0", count, str(loop.width)) as first:
            self._packet(loop, text.call("i64", "llvm.smin.i64", ("i64", first), last), None)
            self._count_step(loop)

    def _packet(self, loop: Loop, first: str, mask: str | None) -> None:
        self.values.linear[loop.index] = Linear(first, 1)
        self.block(loop.body, mask)

    def _lanes_below(self, first: str, limit: str) -> str:
        """The mask of the steps from `first` on, but none at or past the `limit`."""
        text, width = self.text, self.values.width
        if not self.machine.has_masks:
            # Given a constant mask, LLVM may load a part of a long vector that is all masked off.
            limit = text.let(f'call i64 asm "", "=r,0"(i64 {limit}) memory(none) nounwind')
        left = text.splat("i64", text.let(f"sub i64 {limit}, {first}"), width)
        return text.let(f"icmp slt <{width} x i64> {ramp(width)}, {left}")

    def _first_lanes(self, count: int) -> str | None:
        if count == self.values.width:
            return None
        mask = self._lanes_below("0", str(count))
        self.values.short_packets[mask] = count
        return mask

    def _threads(self, loop: Loop) -> None:
        """The body becomes a task, in which threads claim steps until none is left."""
        task, count = Emitter(self.module, loop.body, is_task=True), self.values.get(loop.count)
        claim, body = task.text.labels("claim", "chunk")
        task.text.jump(claim)
        task.text.start(claim)
        task.exit_if_failed()
        index = task.text.call("i64", "tangens_claim", ("ptr", "%claims"))
        task.values.names[loop.index] = index
        task.text.fork(task.text.let(f"icmp sge i64 {index}, 0"), body, "exit")
        task.text.start(body)
        task.block(loop.body, None)
        task._count_step(loop)
        task.text.jump(claim)
        task.text.start("unreached")
        name, slots = self._hand_over(task)
        args = ("ptr", f"@{name}"), ("ptr", slots), ("ptr", "%context"), ("i64", count)
        self.text.call("void", "tangens_parallel", *args)
        self.exit_if_failed()

    def _outlined(self, loop: Loop) -> None:
        """The loop becomes a function, which the other steps of an unrolled Python loop share."""
        part = Emitter(self.module, loop.body, is_task=True)
        part._loop(loop)
        name, slots = self._hand_over(part)
        self.text.do(f"call void @{name}(ptr {slots}, ptr %context, ptr null)")
        self.exit_if_failed()

    def _hand_over(self, task: "Emitter") -> tuple[str, str]:
        """Define a task, and fill its slots with what it uses of this function."""
        text, body = self.text, task.body_text()
        name = self.module.tasks.setdefault(body, f"task{len(self.module.tasks)}")
        size = len(task.captures)
        if size not in self._slots:
            self._slots[size] = text.let_first(f"alloca [{size} x i64], align 64")
        slots = self._slots[size]
        for slot, item in enumerate(task.captures):
            if isinstance(item, Buffer):
                value = f"ptr {self.fresh_pointer(item)}"
            else:
                value = f"{scalar_type(item.dtype)} {self.values.get(item)}"
            text.do(f"store {value}, ptr {text.offset('i64', slots, slot)}")
        return name, slots

"""Emits one native function: the kernel itself, or the task that each thread runs for one loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tangens.compiler.emit.access import Access
from tangens.compiler.emit.memory import lay_out
from tangens.compiler.emit.text import METADATA, ON_DEVICE, RARELY, Text, scalar_type, suffix, wide
from tangens.compiler.kernel.ir import (
    WIDEST_PACKET,
    Atomic,
    Block,
    Buffer,
    ForeignCall,
    Kernel,
    Loop,
    Mode,
    Reserve,
    Scalar,
    Statement,
    Swap,
    buffers_of,
)
from tangens.compiler.native.runtime import KEEPS_REGISTERS, OUT_OF_MEMORY
from tangens.compiler.schedule.cost import suits_one_thread
from tangens.core.caching import cached_property
from tangens.core.machine import Machine
from tangens.primitives.logic import Fault


@dataclass
class Module:
    """What the functions of one kernel share."""

    kernel: Kernel
    machine: Machine
    declarations: set[str] = field(default_factory=set)
    definitions: list[str] = field(default_factory=list)
    tasks: dict[str, str] = field(default_factory=dict)
    """Their names, by the text of their bodies."""

    @cached_property
    def has_threads(self) -> bool:
        return any(isinstance(x, Loop) and x.mode is Mode.THREADS for x in self.kernel.body.walk())

    def text(self) -> str:
        return "\n\n".join([*self.definitions, "\n".join(sorted(self.declarations)), METADATA])

    def bytes_of(self, buffer: Buffer) -> int:
        """The size of a buffer or of a tape's row, for all the lanes that have one."""
        block, lanes = buffer.block, 1
        while block.in_lanes and block.parent:
            lanes = block.owner.width if isinstance(block.owner, Loop) else 1
            block = block.parent
        # Totals are combined by halves, and the upper half is loaded as a whole packet.
        spare = 8 * buffer.holds_lanes
        return (buffer.size + spare) * buffer.dtype.itemsize * lanes


class Function:
    """Its arguments are a table of 8-byte slots, and the call's context, which holds any error.

    The kernel's slots point to its arguments. A task's hold what it uses of the function outside.
    """

    def __init__(self, module: Module, body: Block, is_task: bool) -> None:
        self.module, self.machine, self.text = module, module.machine, Text(module.declarations)
        self.values = Access(self.text, self._capture, self.pointer, self.machine.has_masks)
        self.captures: list[Scalar | Buffer] = []
        self._is_task = is_task
        self._on_failure = "exit"
        """The label to go to after an error."""
        self._pointers: dict[Buffer, str] = {}
        self._in_arena: dict[Buffer, str] = {}
        self._until_poll = self._variable("i64", str(self.machine.poll_interval))
        self._slots: dict[int, str] = {}
        """The tables for its tasks, by size."""
        self._scratch: str | None = None
        self._heap: str | None = None
        self._moving: dict[Buffer, str] = {}
        """The variables that hold the addresses of tapes and of swapped buffers."""
        self._capacities: dict[Buffer, str] = {}
        self._allocate(body)

    def _variable(self, type: str, initial: str) -> str:
        place = self.text.let_first(f"alloca {type}")
        self.text.prologue.append(f"store {type} {initial}, ptr {place}")
        return place

    def _allocate(self, body: Block) -> None:
        text, layout = self.text, lay_out(body, self.module.bytes_of, self.machine)
        for buffer in layout.variables:
            self._pointers[buffer] = text.let_first(
                f"alloca [{self.module.bytes_of(buffer)} x i8], align 64"
            )
        for tape in layout.tapes:
            self._moving[tape] = self._variable("ptr", "null")
            self._capacities[tape] = self._variable("i64", "0")
        if layout.size > self.machine.largest_stack_arena:
            source = "tangens_allocate" if self._is_task else "tangens_borrow"
            arena = self._heap = text.call("ptr", source, ("i64", str(min(layout.size, 2**62))))
            self._require_memory(arena)
        elif layout.offsets:
            arena = text.let_first(f"alloca [{layout.size} x i8], align 64")
        for buffer, offset in layout.offsets.items():
            place = f"getelementptr i8, ptr {arena}, i64 {offset}"
            if buffer.is_swapped:
                self._moving[buffer] = text.let_first("alloca ptr")
                text.do(f"store ptr {text.let(place)}, ptr {self._moving[buffer]}")
            else:
                self._in_arena[buffer], self._pointers[buffer] = place, text.let(place)

    def _slot(self, slot: int, type: str) -> str:
        address = self.text.let_first(f"getelementptr i64, ptr %slots, i64 {slot}")
        return self.text.let_first(f"load {type}, ptr {address}")

    def _capture(self, value: Scalar) -> str:
        assert self._is_task, f"{value.op} is used before it is defined"
        self.values.names[value] = self._slot(len(self.captures), scalar_type(value.dtype))
        self.captures.append(value)
        return self.values.names[value]

    def pointer(self, buffer: Buffer) -> str:
        if buffer in self._moving:
            return self.text.let(f"load ptr, ptr {self._moving[buffer]}")
        if buffer not in self._pointers:
            slot = len(self.captures) if self._is_task else buffer.slot
            if self._is_task:
                self.captures.append(buffer)
            assert slot is not None
            self._pointers[buffer] = self._slot(slot, "ptr")
        return self._pointers[buffer]

    def load_arguments(self, statement: Statement) -> None:
        """Just before their first use, since hundreds that are live at once slow LLVM down."""
        inner = (x for block in statement.blocks for x in block.walk())
        for buffer in (x for own in (statement, *inner) for x in buffers_of(own)):
            if buffer.slot is not None and buffer not in self._pointers:
                address = self.text.offset("i64", "%slots", buffer.slot)
                self._pointers[buffer] = self.text.let(f"load ptr, ptr {address}")

    def fresh_pointer(self, buffer: Buffer) -> str:
        """One that is computed here, so that it holds no register from the function's start."""
        place = self._in_arena.get(buffer)
        return self.text.let(place) if place else self.pointer(buffer)

    def body_text(self) -> str:
        text = self.text
        text.jump("exit")
        text.start("exit")
        for tape in self._capacities:
            text.call("void", "free", ("ptr", self.pointer(tape)))
        if self._heap:
            release = "tangens_free" if self._is_task else "tangens_hand_back"
            text.call("void", release, ("ptr", self._heap))
        return text.finished()

    # Rare events

    @contextmanager
    def rarely(self, condition: str) -> Iterator[None]:
        rare, rejoin = self.text.labels("rare", "rejoin")
        self.text.fork(condition, rare, rejoin, RARELY)
        self.text.start(rare)
        yield
        self.text.jump(rejoin)
        self.text.start(rejoin)

    def _fail_if(self, condition: str, status: int, payload: Callable[[], str]) -> None:
        failed, fine = self.text.labels("failed", "fine")
        self.text.fork(condition, failed, fine, RARELY)
        self.text.start(failed)
        self._report(status, payload())
        self.text.jump(self._on_failure)
        self.text.start(fine)

    def _report(self, status: int, payload: str) -> None:
        context = "ptr", "%context"
        self.text.call("void", "tangens_fail", context, ("i64", str(status)), ("i64", payload))

    def _poll(self) -> None:
        self.text.call("void", "tangens_poll", ("ptr", "%context"), attributes=KEEPS_REGISTERS)

    def _require_memory(self, pointer: str) -> None:
        self._fail_if(self.text.let(f"icmp eq ptr {pointer}, null"), OUT_OF_MEMORY, lambda: "0")

    def exit_if(self, condition: str) -> None:
        (onward,) = self.text.labels("onward")
        self.text.fork(condition, self._on_failure, onward, RARELY)
        self.text.start(onward)

    def exit_if_failed(self) -> None:
        status = self.text.let("load atomic i64, ptr %context monotonic, align 8")
        self.exit_if(self.text.let(f"icmp ne i64 {status}, 0"))

    def count_towards_poll(self, statements: int) -> None:
        """Count work done, and every so often poll for a signal or another thread's error."""
        text = self.text
        left = text.let(f"sub i64 {text.let(f'load i64, ptr {self._until_poll}')}, {statements}")
        text.do(f"store i64 {left}, ptr {self._until_poll}")
        with self.rarely(text.let(f"icmp slt i64 {left}, 0")):
            text.do(f"store i64 {self.machine.poll_interval}, ptr {self._until_poll}")
            self._poll()
            self.exit_if_failed()

    def check(self, scalar: Scalar) -> None:
        text, values, (holds, value) = self.text, self.values, scalar.args
        width = values.width_of(scalar)
        values.names[scalar] = passed = values.get(value, width)
        fails = text.let(f"icmp eq {wide('i1', width)} {values.get(holds, width)}, zeroinitializer")
        if width:
            fails = values.running(fails)

        def payload() -> str:
            type, found = scalar_type(value.dtype), passed
            if width:
                bits = text.let(f"bitcast <{width} x i1> {fails} to i{width}")
                lane = text.call(
                    f"i{width}", f"llvm.cttz.i{width}", (f"i{width}", bits), ("i1", "true")
                )
                found = text.let(f"extractelement {wide(type, width)} {passed}, i{width} {lane}")
            return found if type == "i64" else text.let(f"sext {type} {found} to i64")

        assert isinstance(scalar.detail, Fault)
        status = 1 + self.module.kernel.faults.index(scalar.detail)
        self._fail_if(text.any(fails, width) if width else fails, status, payload)

    def library_call(self, scalar: Scalar) -> None:
        text, values = self.text, self.values
        width, element = values.width_of(scalar), scalar_type(scalar.dtype)
        type = wide(element, width)
        rare, x, usual = (values.get(arg, width) for arg in scalar.args)
        function = f"{scalar.detail}f" if element == "float" else scalar.detail
        needed = text.any(values.running(rare), width) if width else rare
        before = text.label
        with self.rarely(needed):
            self._scratch = self._scratch or text.let_first(f"alloca <{WIDEST_PACKET} x double>")
            text.declarations.add(f"declare {element} @{function}({element})")
            text.do(f"store {type} {x}, ptr {self._scratch}")
            args = ("ptr", f"@{function}"), ("ptr", self._scratch), ("i64", str(width or 1))
            text.call(
                "void", f"tangens_each_{suffix(element, None)}", *args, attributes=KEEPS_REGISTERS
            )
            exact = text.let(f"load {type}, ptr {self._scratch}")
            mixed = text.select(rare, type, exact, usual, width)
            during = text.label
        values.names[scalar] = text.let(f"phi {type} [{usual}, %{before}], [{mixed}, %{during}]")

    def absorbing_multiply(self, scalar: Scalar) -> None:
        """Of two scalars. Only a NaN gets a second look, so the next step waits for no test."""
        text, type = self.text, scalar_type(scalar.dtype)
        factors = list(map(self.values.get, scalar.args))
        args = ((type, x) for x in (*factors, "0.0"))  # Adding it turns -0.0 into 0.0.
        product, before = text.call(type, f"llvm.fma.{suffix(type, None)}", *args), text.label
        with self.rarely(text.let(f"fcmp uno {type} {product}, 0.0")):
            absorbed, during = product, text.label
            for factor in factors:
                is_zero = text.let(f"fcmp oeq {type} {factor}, 0.0")
                absorbed = text.select(is_zero, type, "0.0", absorbed, None)
        self.values.names[scalar] = text.let(
            f"phi {type} [{product}, %{before}], [{absorbed}, %{during}]"
        )

    def call(self, call: ForeignCall) -> None:
        offsets = map(self.values.get, call.args)
        args = [("ptr", address) for address in map(self.values.element, call.buffers, offsets)]
        name = f"foreign{self.module.kernel.functions.index(call.function)}"
        is_small = self.module.has_threads and suits_one_thread(call, self.machine)
        began = self.text.call("i64", "tangens_begin_small_blas") if is_small else None
        self.text.call("void", name, *args, *[("ptr", "%context")] * call.function.is_python)
        if began:
            self.text.call("void", "tangens_end_small_blas", ("i64", began))
        self.exit_if_failed()

    def update_atomically(self, update: Atomic) -> None:
        index, value = map(self.values.get, update.args)
        address, type = self.values.element(update.buffer, index), scalar_type(update.buffer.dtype)
        self.text.let(f"atomicrmw {update.op} ptr {address}, {type} {value} {ON_DEVICE} monotonic")

    def swap(self, swap: Swap) -> None:
        for buffer, pointer in zip(swap.buffers[::-1], list(map(self.pointer, swap.buffers))):
            self.text.do(f"store ptr {pointer}, ptr {self._moving[buffer]}")

    def longest(self, counts: str) -> str:
        """The largest count among the running lanes."""
        text, width, mask = self.text, self.values.width, self.values.mask
        type = wide("i64", width)
        if mask:
            counts = text.select(mask, type, counts, "zeroinitializer", width)
        return text.call("i64", f"llvm.vector.reduce.smax.v{width}i64", (type, counts))

    def reserve(self, statement: Reserve) -> None:
        text = self.text
        pointer, capacity = self._moving[statement.buffer], self._capacities[statement.buffer]
        width = self.values.width_of(statement.args[0])
        rows = self.values.get(statement.args[0], width)
        rows = self.longest(rows) if width else rows
        with self.rarely(text.let(f"icmp sgt i64 {rows}, {text.let(f'load i64, ptr {capacity}')}")):
            doubled = text.let(f"add i64 {text.let(f'shl i64 {rows}, 1')}, 14")
            sizes = ("i64", doubled), ("i64", str(self.module.bytes_of(statement.buffer)))
            grown = text.call(
                "ptr", "tangens_grow", ("ptr", self.pointer(statement.buffer)), *sizes
            )
            self._require_memory(grown)
            text.do(f"store ptr {grown}, ptr {pointer}")
            text.do(f"store i64 {doubled}, ptr {capacity}")

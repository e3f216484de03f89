"""Emits what one GPU thread does. It is the CPU's emitter without lanes, with a GPU's memory."""

import math
from collections.abc import Callable, Container

import numpy as np

from tangens.compiler.cuda.layout import Layout, Memory
from tangens.compiler.cuda.plan import (
    ARENA,
    FIRST_SLOT,
    PAYLOAD,
    TAPE_FULL,
    WIDEST_ACCESS,
    Capacity,
    aligned,
)
from tangens.compiler.emit.access import Access
from tangens.compiler.emit.statements import Emitter
from tangens.compiler.emit.text import INVARIANT, Text, memory_type
from tangens.compiler.kernel.ir import Block, Buffer, Reserve, Scalar
from tangens.core.machine import GRID
from tangens.core.types import BOOL, SMALL

WIDE_PRODUCT = 'asm "mul.wide.u32 $0, $1, $2;", "=l,r,r"'


def is_interleaved(buffer: Buffer) -> bool:
    """Whether each thread has one. Those of a warp alternate, so that accesses coalesce."""
    return buffer.block.in_lanes and (buffer.is_tape or buffer.size > SMALL)


def _fits_32_bits(value: Scalar) -> bool:
    if value.op == "and":
        return any(map(_fits_32_bits, value.args))
    if value.op == "shift_down":
        return value.args[1].op == "constant" and value.args[1].value >= 32
    return value.op == "constant" and value.value < 2**32


class _ThreadValues(Access):
    def __init__(
        self,
        text: Text,
        outer: Callable[[Scalar], str],
        pointer: Callable[[Buffer], str],
        unchanging: Container[Memory],
    ) -> None:
        super().__init__(text, outer, pointer, has_masks=False)
        self._unchanging = unchanging

    def compute(self, scalar: Scalar) -> None:
        """A GPU's integers have 32 bits, and wider products and quotients take several steps."""
        let, args = self.text.let, scalar.args
        if scalar.op == "multiply" and scalar.dtype == np.uint64 and all(map(_fits_32_bits, args)):
            a, b = map(self._narrow, args)
            self.names[scalar] = let(f"call i64 {WIDE_PRODUCT}(i32 {a}, i32 {b})")
        elif scalar.op in ("quotient", "modulo") and max(args[0].high, scalar.divisor) < 2**31:
            division = "udiv" if scalar.op == "quotient" else "urem"
            result = let(f"{division} i32 {self._narrow(args[0])}, {scalar.divisor}")
            self.names[scalar] = let(f"zext i32 {result} to i64")
        else:
            super().compute(scalar)

    def _narrow(self, value: Scalar) -> str:
        return self.text.let(f"trunc i64 {self.get(value)} to i32")

    def _alignment(self, buffer: Buffer, index: Scalar) -> int:
        """Where LLVM knows it, it joins neighbouring loads or stores."""
        if buffer.block.in_lanes or buffer.size <= SMALL or index.op != "affine":
            return int(buffer.dtype.itemsize)
        _, factors, offset = index.as_affine()
        return math.gcd(math.gcd(*factors, offset) * buffer.dtype.itemsize, WIDEST_ACCESS)

    def _load_hint(self, buffer: Buffer) -> str:
        return INVARIANT * (buffer in self._unchanging)

    def _address(self, buffer: Buffer, index: Scalar, width: int | None) -> tuple[str, bool]:
        position = self.get(index)
        if is_interleaved(buffer):
            position = self.text.let(f"mul i64 {position}, {GRID.warp}")
        return self.element(buffer, position), True


class Thread(Emitter):
    """A function whose one argument is the call's context."""

    def __init__(self, layout: Layout, name: str, unchanging: Container[Memory]) -> None:
        super().__init__(layout.module, Block(), is_task=False)
        self.values = _ThreadValues(self.text, self._capture, self.pointer, unchanging)
        self.layout, self.name = layout, name
        self.scratch: list[Buffer] = []
        """The buffers in the arena of which each thread or each block has its own."""
        self.on_stack: set[Buffer] = set()
        self._shared_bytes = 0
        self._words: dict[Scalar, str] = {}
        registers = map(self._register, ("tid", "ntid", "ctaid", "nctaid"))
        self.place, self.block_size, self.block_number, self.blocks = registers
        let = self.text.let_first
        before = let(f"mul i64 {self.block_number}, {self.block_size}")
        self.number = let(f"add i64 {before}, {self.place}")
        self._arena = self._address_in(ARENA)

    def _register(self, name: str) -> str:
        function = f"i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
        self.text.declarations.add(f"declare {function}")
        return self.text.let_first(f"zext i32 {self.text.let_first(f'call {function}')} to i64")

    # The context

    def _context_at(self, word: int) -> str:
        return self.text.let_first(f"getelementptr i64, ptr %context, i64 {word}")

    def _setting(self, word: int, type: str = "i64") -> str:
        """A word that only the host writes."""
        return self.text.let_first(f"load {type}, ptr {self._context_at(word)}{INVARIANT}")

    def _address_in(self, word: int) -> str:
        address = self._setting(word, "ptr addrspace(1)")
        return self.text.let_first(f"addrspacecast ptr addrspace(1) {address} to ptr")

    def _word_of(self, value: Scalar) -> str:
        if value not in self._words:
            self._words[value] = (
                self._in_shared_memory(8)
                if value.block.in_threads
                else self._context_at(self.layout.word(value))
            )
        return self._words[value]

    def publish(self, variable: Scalar, value: str) -> None:
        """Put a value where other threads, later stages and the host can read it."""
        if variable.dtype == BOOL:
            value = self.text.let(f"zext i1 {value} to i8")
        self.text.do(f"store {memory_type(variable.dtype)} {value}, ptr {self._word_of(variable)}")

    def fetch(self, value: Scalar, let: Callable[[str], str]) -> str:
        name = let(f"load {memory_type(value.dtype)}, ptr {self._word_of(value)}")
        self.values.names[value] = let(f"icmp ne i8 {name}, 0") if value.dtype == BOOL else name
        return self.values.names[value]

    def _capture(self, value: Scalar) -> str:
        return self.fetch(value, self.text.let_first)

    # Buffers

    def pointer(self, buffer: Buffer) -> str:
        return super().pointer(buffer) if buffer in self._moving else self.home(buffer)

    def home(self, buffer: Buffer) -> str:
        """Where a buffer is unless it has been swapped."""
        if buffer not in self._pointers:
            self._pointers[buffer] = self._located(buffer)
        return self._pointers[buffer]

    def _located(self, buffer: Buffer) -> str:
        let, size, block = self.text.let_first, self.module.bytes_of(buffer), buffer.block
        if buffer.slot is not None:
            return self._address_in(FIRST_SLOT + buffer.slot)
        if buffer in self.on_stack or (block.in_lanes and not is_interleaved(buffer)):
            return let(f"alloca [{size} x i8], align 8")
        if buffer in self.layout.offsets:
            return let(f"getelementptr i8, ptr {self._arena}, i64 {self.layout.offsets[buffer]}")
        is_blocks = block.in_threads and not block.in_lanes and not buffer.is_tape
        if is_blocks and self._shared_bytes + size <= GRID.shared_bytes:
            return self._in_shared_memory(size)
        offset = self._setting(self.layout.word(buffer))
        if block.in_threads:
            self.scratch.append(buffer)
            offset = let(f"add i64 {offset}, {self._own_offset(buffer)}")
        return let(f"getelementptr i8, ptr {self._arena}, i64 {offset}")

    def _own_offset(self, buffer: Buffer) -> str:
        """In bytes, from the start of some scratch memory to this thread's or this block's."""
        let, size = self.text.let_first, str(aligned(self.module.bytes_of(buffer)))
        if buffer.is_tape:
            size = let(f"mul i64 {size}, {self._capacity(buffer)}")
        if not buffer.block.in_lanes:
            return let(f"mul i64 {self.block_number}, {size}")
        warp, lane = (let(f"and i64 {self.number}, {x}") for x in (-GRID.warp, GRID.warp - 1))
        terms = let(f"mul i64 {warp}, {size}"), let(f"mul i64 {lane}, {buffer.dtype.itemsize}")
        return let(f"add i64 {terms[0]}, {terms[1]}")

    def _in_shared_memory(self, size: int) -> str:
        """The card's quick memory, of which each block has its own."""
        name = f"@{self.name}_at_{self._shared_bytes}"
        kind = f"internal addrspace(3) global [{size} x i8] undef, align {WIDEST_ACCESS}"
        self.text.declarations.add(f"{name} = {kind}")
        self._shared_bytes += aligned(size)
        return self.text.let_first(f"addrspacecast ptr addrspace(3) {name} to ptr")

    def _capacity(self, tape: Buffer) -> str:
        return self._setting(self.layout.word(Capacity(tape)))

    def reserve(self, statement: Reserve) -> None:
        rows, tape = self.values.get(statement.args[0]), statement.buffer
        is_full = self.text.let(f"icmp sgt i64 {rows}, {self._capacity(tape)}")
        self._fail_if(is_full, TAPE_FULL, lambda: str(self.layout.tapes.index(tape)))

    # Errors

    def _report(self, status: int, payload: str) -> None:
        text = self.text
        swap = text.let(f"cmpxchg ptr %context, i32 0, i32 {status} monotonic monotonic")
        with self.rarely(text.let(f"extractvalue {{i32, i1}} {swap}, 1")):
            text.do(f"store i64 {payload}, ptr {text.offset('i64', '%context', PAYLOAD)}")

    def exit_if_failed(self) -> None:
        self._exit_unless_zero(self.text.let("load atomic i32, ptr %context monotonic, align 4"))

    def _exit_unless_zero(self, status: str) -> None:
        self.exit_if(self.text.let(f"icmp ne i32 {status}, 0"))

    def _poll(self) -> None:
        """The host writes to the status itself."""

"""Emits one stage. It is the CPU's emitter without lanes, and with a GPU's memory and errors."""

import math
from dataclasses import dataclass, field

import numpy as np

from tangens.compiler.cuda.plan import (
    CONTEXT_HEADER,
    TAPE_FULL,
    WIDEST_ACCESS,
    Capacity,
    Parameter,
)
from tangens.compiler.emit.access import Access
from tangens.compiler.emit.function import Module
from tangens.compiler.emit.statements import Emitter
from tangens.compiler.emit.text import memory_type
from tangens.compiler.kernel.ir import Block, Branch, Buffer, Loop, Reserve, Scalar, Statement
from tangens.core.machine import GRID
from tangens.core.types import BOOL, SMALL

WIDE_PRODUCT = 'asm "mul.wide.u32 $0, $1, $2;", "=l,r,r"'


@dataclass
class Shared:
    """What the stages of one kernel share."""

    module: Module
    tapes: list[Buffer]
    on_stack: set[Buffer] = field(default_factory=set)
    """The small buffers outside the grids that only one stage uses."""
    variables: dict[Scalar, int] = field(default_factory=dict)

    def variable(self, value: Scalar) -> int:
        return self.variables.setdefault(value, CONTEXT_HEADER + len(self.variables))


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
    def compute(self, scalar: Scalar) -> None:
        """LLVM makes three multiplications of the one that ciphers are built on."""
        if not (scalar.op == "multiply" and scalar.dtype == np.uint64) or not all(
            map(_fits_32_bits, scalar.args)
        ):
            super().compute(scalar)
            return
        a, b = (self.text.let(f"trunc i64 {self.get(x)} to i32") for x in scalar.args)
        self.names[scalar] = self.text.let(f"call i64 {WIDE_PRODUCT}(i32 {a}, i32 {b})")

    def _alignment(self, buffer: Buffer, index: Scalar) -> int:
        """Where LLVM knows it, it joins neighbouring stores. No input is ever stored to."""
        if buffer.block.in_lanes or buffer.size <= SMALL or index.op != "affine":
            return int(buffer.dtype.itemsize)
        _, factors, offset = index.as_affine()
        return math.gcd(math.gcd(*factors, offset) * buffer.dtype.itemsize, WIDEST_ACCESS)

    def _address(self, buffer: Buffer, index: Scalar, width: int | None) -> tuple[str, bool]:
        position = self.get(index)
        if is_interleaved(buffer):
            position = self.text.let(f"mul i64 {position}, {GRID.warp}")
        return self.element(buffer, position), True


class Stage(Emitter):
    """Its arguments are the call's context, and then its `parameters`."""

    def __init__(self, shared: Shared, name: str) -> None:
        super().__init__(shared.module, Block(), is_task=False)
        self.values = _ThreadValues(self.text, self._capture, self.pointer, has_masks=False)
        self.shared, self.name = shared, name
        self.parameters: list[Parameter] = []
        self._made: list[Scalar] = []
        self._moves: list[tuple[Scalar, str]] = []
        self._thread: str | None = None
        self._attributes = ""
        self.exit_if(self.text.let(f"icmp ne i64 {self.text.let('load i64, ptr %context')}, 0"))

    def in_one_thread(
        self, statements: list[Statement], moves: list[tuple[Scalar, Scalar]]
    ) -> None:
        self.block(Block(statements=statements), None)
        self._made = [x for x in statements if isinstance(x, Scalar)]
        self._made += [merge for x in statements if isinstance(x, Branch) for merge in x.merges]
        self._moves = [(variable, self.values.get(value)) for variable, value in moves]

    def on_grid(self, loop: Loop) -> None:
        """Each thread takes the step of its own number, and then goes on by the grid's size."""
        text = self.text
        place, block, size, blocks = map(self._register, ("tid", "ctaid", "ntid", "nctaid"))
        self._thread = text.let_first(
            f"add i64 {text.let_first(f'mul i64 {block}, {size}')}, {place}"
        )
        threads = text.let_first(f"mul i64 {blocks}, {size}")
        with text.stepping(self._thread, str(loop.count.low), threads, "ult") as index:
            self.values.names[loop.index] = index
            self.block(loop.body, None)
        states = [
            len(x.carries) for x in loop.body.walk() if isinstance(x, Loop) and x.count.high > SMALL
        ]
        if states and max(states) <= SMALL:
            self._attributes = f'"nvvm.maxnreg"="{GRID.registers_for_small_state}"'

    def _register(self, name: str) -> str:
        function = f"i32 @llvm.nvvm.read.ptx.sreg.{name}.x()"
        self.text.declarations.add(f"declare {function}")
        return self.text.let_first(f"zext i32 {self.text.let_first(f'call {function}')} to i64")

    def finish(self) -> None:
        """Keep what later stages turned out to need."""
        kept = [(x, self.values.get(x)) for x in self._made if x in self.shared.variables]
        for variable, value in (*kept, *self._moves):
            if variable.dtype == BOOL:
                value = self.text.let(f"zext i1 {value} to i8")
            self.text.do(f"store {memory_type(variable.dtype)} {value}, ptr {self._word(variable)}")
        declared = (f", {self._kind(x)} %p{at}" for at, x in enumerate(self.parameters))
        signature = f"@{self.name}(ptr %context{''.join(declared)})"
        self.define(f"ptx_kernel void {signature} {self._attributes}")

    def _kind(self, parameter: Parameter) -> str:
        if not isinstance(parameter, Buffer):
            return "i64"
        return "ptr noalias" if self._thread else "ptr"  # Within a grid, no two buffers overlap.

    def _parameter(self, parameter: Parameter) -> str:
        if parameter not in self.parameters:
            self.parameters.append(parameter)
        return f"%p{self.parameters.index(parameter)}"

    def _word(self, value: Scalar) -> str:
        place = self.shared.variable(value)
        return self.text.let_first(f"getelementptr i64, ptr %context, i64 {place}")

    def _capture(self, value: Scalar) -> str:
        if value.op == "index":
            return self._parameter(value)
        name = self.text.let_first(f"load {memory_type(value.dtype)}, ptr {self._word(value)}")
        if value.dtype == BOOL:
            name = self.text.let_first(f"icmp ne i8 {name}, 0")
        self.values.names[value] = name
        return name

    def pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            if is_interleaved(buffer):
                self._pointers[buffer] = self._own_share(buffer)
            elif buffer.block.in_lanes or buffer in self.shared.on_stack:
                size = self.module.bytes_of(buffer)
                self._pointers[buffer] = self.text.let_first(f"alloca [{size} x i8], align 8")
            else:
                self._pointers[buffer] = self._parameter(buffer)
        return self._pointers[buffer]

    def _own_share(self, buffer: Buffer) -> str:
        let, size = self.text.let_first, str(buffer.size)
        if buffer.is_tape:
            size = let(f"mul i64 {size}, {self._parameter(Capacity(buffer))}")
        warp = let(f"mul i64 {let(f'and i64 {self._thread}, {-GRID.warp}')}, {size}")
        first = let(f"add i64 {warp}, {let(f'and i64 {self._thread}, {GRID.warp - 1}')}")
        start = f"{memory_type(buffer.dtype)}, ptr {self._parameter(buffer)}"
        return let(f"getelementptr {start}, i64 {first}")

    def reserve(self, statement: Reserve) -> None:
        rows, tape = self.values.get(statement.args[0]), statement.buffer
        is_full = self.text.let(f"icmp sgt i64 {rows}, {self._parameter(Capacity(tape))}")
        self._fail_if(is_full, TAPE_FULL, lambda: str(self.shared.tapes.index(tape)))

    def _report(self, status: int, payload: str) -> None:
        text = self.text
        swap = text.let(f"cmpxchg ptr %context, i64 0, i64 {status} monotonic monotonic")
        with self.rarely(text.let(f"extractvalue {{i64, i1}} {swap}, 1")):
            text.do(f"store i64 {payload}, ptr {text.offset('i64', '%context', 1)}")

    def _poll(self) -> None:
        """The host writes to the status itself."""

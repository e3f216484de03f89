"""The text of one LLVM function: its names, labels and lines."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np

from tangens.core.types import BOOL, DType, Value

RARELY = ", !prof !0"
"""Follows a conditional branch whose first target is seldom taken."""
INVARIANT = ", !invariant.load !1"
"""Follows a load of memory that does not change while the function runs."""
ON_DEVICE = 'syncscope("device")'
"""Marks an atomic operation that only the threads of one GPU need see in order."""
METADATA = '!0 = !{!"branch_weights", i32 1, i32 100000}\n!1 = !{}'


def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def memory_type(dtype: DType) -> str:
    return "i8" if dtype == BOOL else scalar_type(dtype)


def wide(type: str, width: int | None) -> str:
    """A vector of this type, or the type itself if there is no width."""
    return f"<{width} x {type}>" if width else type


def suffix(type: str, width: int | None) -> str:
    """How an intrinsic's name spells a type."""
    name = {"double": "f64", "float": "f32"}.get(type, type)
    return f"v{width}{name}" if width else name


def literal(value: Value) -> str:
    if value.dtype.kind == "f":
        return "0x" + struct.pack(">d", value).hex()
    return (
        str(bool(value)).lower() if value.dtype == BOOL else str(value.view(f"i{value.itemsize}"))
    )


class Text:
    def __init__(self, declarations: set[str]) -> None:
        self.declarations = declarations
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.label = "start"
        self._numbers = count()
        self._block_start = 0

    @property
    def block_length(self) -> int:
        """How many instructions the basic block has so far."""
        return len(self.lines) - self._block_start

    def name(self) -> str:
        return f"%v{next(self._numbers)}"

    def labels(self, *roles: str) -> list[str]:
        number = next(self._numbers)
        return [f"{role}{number}" for role in roles]

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def let_first(self, instruction: str) -> str:
        """Like `let`, at the top of the function."""
        name = self.name()
        self.prologue.append(f"{name} = {instruction}")
        return name

    def finished(self) -> str:
        """The whole body, which returns from the current block."""
        lines = [*self.prologue, "br label %start", "start:", *self.lines, "ret void"]
        return "\n".join(line if line.endswith(":") else f"  {line}" for line in lines)

    def offset(self, type: str, pointer: str, position: str | int) -> str:
        """The address of an element, among those of this type that start at `pointer`."""
        return self.let(f"getelementptr {type}, ptr {pointer}, i64 {position}")

    def start(self, label: str) -> None:
        self._block_start = len(self.lines)
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> str:
        """Leave the current block, and return its label."""
        self.do(f"br label %{label}")
        return self.label

    def fork(self, condition: str, yes: str, no: str, hint: str = "") -> str:
        self.do(f"br i1 {condition}, label %{yes}, label %{no}{hint}")
        return self.label

    def postponed(self) -> tuple[str, int]:
        """A name, and the line that `fill` will define it on."""
        self.lines.append("")
        return self.name(), len(self.lines) - 1

    def fill(self, postponed: tuple[str, int], instruction: str) -> None:
        name, line = postponed
        self.lines[line] = f"{name} = {instruction}"

    @contextmanager
    def stepping(self, start: str, stop: str, step: str, less: str = "slt") -> Iterator[str]:
        """A loop over `range(start, stop, step)`. It gives the index."""
        head, body, done = self.labels("head", "step", "done")
        before = self.jump(head)
        self.start(head)
        index = self.postponed()
        self.fork(self.let(f"icmp {less} i64 {index[0]}, {stop}"), body, done)
        self.start(body)
        yield index[0]
        following = self.let(f"add i64 {index[0]}, {step}")
        self.fill(index, f"phi i64 [{start}, %{before}], [{following}, %{self.jump(head)}]")
        self.start(done)

    def call(self, result: str, function: str, *args: tuple[str, str], attributes: str = "") -> str:
        """Call, and declare, an outside function. Each argument is a type and a value."""
        self.declarations.add(
            f"declare {result} @{function}({', '.join(t for t, _ in args)}) {attributes}"
        )
        instruction = f"call {result} @{function}({', '.join(f'{t} {x}' for t, x in args)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def splat(self, type: str, value: str, width: int) -> str:
        if not value.startswith("%"):
            return f"splat ({type} {value})"
        vector = wide(type, width)
        first = self.let(f"insertelement {vector} poison, {type} {value}, i64 0")
        return self.let(
            f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer"
        )

    def shuffle(
        self, type: str, vector: str, picks: Sequence[int], rest: str = "zeroinitializer"
    ) -> str:
        """These lanes of a vector. Those past its end are from the `rest`."""
        lanes = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.let(f"shufflevector {type} {vector}, {type} {rest}, {lanes}")

    def joined(self, element: str, length: int, vectors: Sequence[str]) -> str:
        """Vectors of one length, end to end. Their number is a power of two."""
        while len(vectors) > 1:
            type, pairs = wide(element, length), zip(vectors[::2], vectors[1::2])
            length *= 2
            vectors = [self.shuffle(type, a, range(length), b) for a, b in pairs]
        return vectors[0]

    def select(self, mask: str | None, type: str, yes: str, no: str, width: int | None) -> str:
        """`yes` where the mask holds, which is everywhere if there is none."""
        if mask is None:
            return yes
        return self.let(f"select {wide('i1', width)} {mask}, {type} {yes}, {type} {no}")

    def any(self, mask: str, width: int) -> str:
        return self.let(
            f"icmp ne i{width} {self.let(f'bitcast <{width} x i1> {mask} to i{width}')}, 0"
        )


def ramp(width: int, step: int = 1) -> str:
    """The constant vector 0, step, 2 * step and so on."""
    steps = np.arange(width, dtype=np.int64) * np.int64(step)
    return f"<{', '.join(f'i64 {offset}' for offset in steps.tolist())}>"

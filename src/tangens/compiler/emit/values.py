"""The emitter's view of values, inside or outside a packet of lanes.

A value is uniform (one scalar for all lanes), linear (a scalar for the first lane and a stride)
or varying (a vector). Linear indices are what make loads and stores contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tangens.compiler.emit.analysis import LOGIC
from tangens.compiler.emit.arithmetic import affine, compute
from tangens.compiler.emit.text import Text, literal, ramp, scalar_type, wide
from tangens.compiler.kernel.ir import Block, Scalar, divides_by_packets, wrapped


class Linear(NamedTuple):
    first: str
    stride: int


class Values:
    def __init__(self, text: Text, outer: Callable[[Scalar], str]) -> None:
        self.text, self._outer = text, outer
        self.names: dict[Scalar, str] = {}
        self.linear: dict[Scalar, Linear] = {}
        self.varying: set[Scalar] = set()
        self.width = 0
        self.mask: str | None = None
        """The lanes that are running, unless all are."""
        self.short_packets: dict[str, int] = {}
        """For each mask that is known already, how many of the first lanes it leaves running."""
        self._vectors: dict[Scalar, str] = {}
        self.lane: Scalar | None = None
        """The index of the loop over lanes."""
        self.wide_flags: dict[Scalar, int] = {}
        """The flags that the processor holds as integers, with their size in bytes."""

    @contextmanager
    def scope(self, block: Block, mask: str | None) -> Iterator[None]:
        """Vectors made inside a block are not there after it."""
        outer = self.mask, self._vectors
        self.mask, self._vectors = mask, dict(self._vectors)
        yield
        self.mask, self._vectors = outer

    @property
    def known_lanes(self) -> int:
        """How many of the first lanes are running, or 0 if that is not known until they run."""
        return self.width if self.mask is None else self.short_packets.get(self.mask, 0)

    def width_of(self, value: Scalar) -> int | None:
        return self.width if value in self.varying else None

    def type_of(self, value: Scalar) -> str:
        return wide(scalar_type(value.dtype), self.width_of(value))

    def get(self, value: Scalar, width: int | None = None) -> str:
        """A uniform value as a scalar, or with a `width`, any value as a vector."""
        if not width and value.op == "constant":
            return literal(value.value)
        if not width or (value in self.varying and value not in self.linear):
            return self.names.get(value) or self._outer(value)
        if value not in self._vectors:
            first, stride = self.linear.get(value) or (self.get(value), 0)
            vector = self.text.splat(scalar_type(value.dtype), first, width)
            if stride:
                vector = self.text.let(f"add <{width} x i64> {vector}, {ramp(width, stride)}")
            self._vectors[value] = vector
        return self._vectors[value]

    def running(self, condition: str) -> str:
        """The running lanes in which a condition holds."""
        # Not `and`: an idle lane's condition may be poison.
        flags = wide("i1", self.width)
        return self.text.select(self.mask, flags, condition, "zeroinitializer", self.width)

    def compute(self, scalar: Scalar) -> None:
        width = self.width_of(scalar)
        if scalar.op in ("result", "after"):
            self.names[scalar] = self.get(scalar.args[0], width)
            return
        if width and (linear := self._as_linear(scalar)):
            self.linear[scalar] = linear
            return
        if width and scalar.op in LOGIC and scalar in self.wide_flags:
            self.names[scalar] = self._logic(scalar, f"i{8 * self.wide_flags[scalar]}")
            return
        args = [self.get(x, width) for x in scalar.args]
        if width and scalar.op in ("truncated_quotient", "truncated_remainder"):
            # An idle lane may hold any divisor, and the processor traps on some.
            element = scalar_type(scalar.dtype)
            ones = f"splat ({element} 1)"
            args[1] = self.text.select(self.mask, wide(element, width), args[1], ones, width)
        self.names[scalar] = compute(self.text, scalar, args, width)

    def _logic(self, scalar: Scalar, element: str) -> str:
        """Combines flags as wide integers. LLVM would pack them, and unpack the result."""
        text, width, type = self.text, self.width, wide(element, self.width)

        def widened(flag: Scalar) -> str:
            if flag in self.varying or flag.op == "constant":
                return text.let(f"sext <{width} x i1> {self.get(flag, width)} to {type}")
            return text.splat(element, text.let(f"sext i1 {self.get(flag)} to {element}"), width)

        result = text.let(f"{scalar.op} {type} {', '.join(map(widened, scalar.args))}")
        return text.let(f"icmp slt {type} {result}, zeroinitializer")

    def _as_linear(self, scalar: Scalar) -> Linear | None:
        if scalar.op not in ("affine", "modulo", "quotient") or any(
            x in self.varying and x not in self.linear for x in scalar.args
        ):
            return None
        lines = [self.linear.get(x) or Linear(self.get(x), 0) for x in scalar.args]
        if scalar.op == "affine":
            _, factors, offset = scalar.as_affine()
            first = affine(
                self.text, [(line.first, n) for line, n in zip(lines, factors)], offset, None
            )
            return Linear(first, wrapped(sum(line.stride * n for line, n in zip(lines, factors))))
        if not divides_by_packets(scalar, self.width):
            return None
        if scalar.op == "modulo" and scalar.divisor == self.width:
            return Linear("0", 1)
        first = compute(self.text, scalar, [lines[0].first], None)
        return Linear(first, 1 if scalar.op == "modulo" else 0)

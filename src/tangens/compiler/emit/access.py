"""Loads and stores, each in the quickest form that the lanes' addresses allow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tangens.compiler.emit.records import Field, Record, Run, field_at, pieces_of
from tangens.compiler.emit.text import Text, memory_type, ramp, suffix, wide
from tangens.compiler.emit.values import Linear, Values
from tangens.compiler.kernel.ir import LONGEST_RECORD, Block, Buffer, Scalar, Store, wrapped
from tangens.core.types import BOOL

_ALL = "splat (i1 true)"


class Access(Values):
    def __init__(
        self,
        text: Text,
        outer: Callable[[Scalar], str],
        pointer: Callable[[Buffer], str],
        has_masks: bool,
    ) -> None:
        super().__init__(text, outer)
        self._pointer, self._has_masks = pointer, has_masks
        self._masks: dict[Block, str | None] = {}
        self._records: dict[Record, str] = {}
        self._loaded_early: dict[Scalar | Store, str] = {}

    @contextmanager
    def scope(self, block: Block, mask: str | None) -> Iterator[None]:
        self._masks[block], self._records, self._loaded_early = mask, {}, {}
        with super().scope(block, mask):
            yield
        self._records, self._loaded_early = {}, {}

    def element(self, buffer: Buffer, position: str | int) -> str:
        """The address of one element."""
        return self.text.offset(memory_type(buffer.dtype), self._pointer(buffer), position)

    def load(self, scalar: Scalar, run: Run | None = None) -> None:
        buffer, (index,), width = scalar.buffer, scalar.args, self.width_of(scalar)
        if run and self._lies_apart(index):
            if scalar not in self._loaded_early:
                self._load_run(run, scalar)
            self.names[scalar] = self._loaded_early[scalar]
            return
        element = memory_type(buffer.dtype)
        type, align = wide(element, width), self._alignment(buffer, index)
        stride, field = self._short_stride(buffer, index), field_at(buffer, index, self.lane)
        places = [] if field else self._places_of_lanes(buffer, index)
        address, is_contiguous = (
            ("", True) if field or places else self._address(buffer, index, width)
        )
        if field:
            value = self._load_field(buffer, index, field)
        elif places:
            value = "zeroinitializer"
            for lane, place in enumerate(places):
                item = self.text.let(f"load {element}, ptr {place}, align {align}")
                value = self.text.let(f"insertelement {type} {value}, {element} {item}, i64 {lane}")
        elif stride:
            value = self._access_strided(buffer, address, stride)
        elif not width or (is_contiguous and (self.mask is None or _is_padded(buffer))):
            value = self.text.let(
                f"load {type}, ptr {address}, align {align}{self._load_hint(buffer)}"
            )
        else:
            kind = "load" if is_contiguous else "gather"
            value = self._masked(kind, buffer, address, self.mask, width)
        if buffer.dtype == BOOL:
            value = self.text.let(f"icmp ne {type} {value}, zeroinitializer")
        self.names[scalar] = value

    def _rows(self, buffer: Buffer, index: Scalar, field: Field) -> tuple[str, str | None, int]:
        """The address, the mask and the length of the stretch that holds the lanes' rows."""
        first = self.text.let(f"sub i64 {self.linear[index].first}, {field.place}")
        count = self.width * field.length
        picks = [at // field.length for at in range(count)]
        mask = self.mask and self.text.shuffle(wide("i1", self.width), self.mask, picks)
        if mask and self.known_lanes:
            self.short_packets[mask] = self.known_lanes * field.length
        return self.element(buffer, first), mask, count

    def _load_field(self, buffer: Buffer, index: Scalar, field: Field) -> str:
        if field.record not in self._records:
            address, mask, count = self._rows(buffer, index, field)
            self._records[field.record] = self._masked("load", buffer, address, mask, count)
        picks = range(field.place, self.width * field.length, field.length)
        type = wide(memory_type(buffer.dtype), self.width * field.length)
        return self.text.shuffle(type, self._records[field.record], picks)

    def _lies_apart(self, index: Scalar) -> bool:
        """Whether the lanes' elements are too far from one another to be in one stretch."""
        line = self.linear.get(index)
        return abs(line.stride) > LONGEST_RECORD if line else index in self.varying

    def _starts(self, buffer: Buffer, run: Run, member: Scalar | Store) -> list[str]:
        """For each lane, the address of a run, from that of any member. Idle lanes get scratch."""
        text, index, element = self.text, member.args[0], memory_type(buffer.dtype)
        base = self.element(buffer, -run.members.index(member))
        line, vector = self.linear.get(index), wide("ptr", self.width)
        if line and self.known_lanes:
            return self._along(element, base, line)
        positions = f"{wide('i64', self.width)} {self.get(index, self.width)}"
        starts = text.let(f"getelementptr {element}, ptr {base}, {positions}")
        if self.mask:
            scratch = text.let_first(f"alloca {element}, i64 {len(run.members)}")
            idle = text.splat("ptr", scratch, self.width)
            starts = text.select(self.mask, vector, starts, idle, self.width)
        return [text.let(f"extractelement {vector} {starts}, i64 {x}") for x in range(self.width)]

    def _along(self, element: str, base: str, line: Linear) -> list[str]:
        """The address of each running lane's element."""
        first = self.text.offset(element, base, line.first)
        steps = (wrapped(lane * line.stride) for lane in range(self.known_lanes))
        return [self.text.offset(element, first, x) for x in steps]

    def _places_of_lanes(self, buffer: Buffer, index: Scalar) -> list[str]:
        """The addresses of evenly spaced elements, if they are best moved one at a time."""
        line = self.linear.get(index)
        if not line or line.stride == 1 or buffer.block.in_lanes or not self.known_lanes:
            return []
        if self.mask is None and (self._has_masks or self._short_stride(buffer, index)):
            return []
        return self._along(memory_type(buffer.dtype), self._pointer(buffer), line)

    def _load_run(self, run: Run, member: Scalar) -> None:
        text, buffer = self.text, member.buffer
        element, starts = memory_type(buffer.dtype), self._starts(buffer, run, member)
        size, offsets = pieces_of(len(run.members))
        for offset in offsets:
            places = (text.offset(element, x, offset) for x in starts)
            load = f"load {wide(element, size)}, ptr {{}}, align {buffer.dtype.itemsize}"
            idle = ["zeroinitializer"] * (self.width - len(starts))
            rows = text.joined(element, size, [*(text.let(load.format(x)) for x in places), *idle])
            for at, scalar in enumerate(run.members[offset : offset + size]):
                picks = range(at, size * self.width, size)
                self._loaded_early[scalar] = text.shuffle(
                    wide(element, size * self.width), rows, picks
                )

    def _store_run(self, run: Run, member: Store) -> None:
        text, buffer, width = self.text, member.buffer, self.width
        element, starts = memory_type(buffer.dtype), self._starts(buffer, run, member)
        size, offsets = pieces_of(len(run.members))
        for offset in offsets:
            columns = [self.get(x.args[1], width) for x in run.members[offset : offset + size]]
            rows, type = self._interleaved(element, columns), wide(element, size * width)
            for lane, start in enumerate(starts):
                row = text.shuffle(type, rows, range(lane * size, (lane + 1) * size))
                place = text.offset(element, start, offset)
                text.do(
                    f"store {wide(element, size)} {row}, ptr {place}, align {buffer.dtype.itemsize}"
                )

    def _interleaved(self, element: str, columns: list[str]) -> str:
        """The lanes' rows end to end, from a vector for each column."""
        length, width = len(columns), self.width
        padded = columns + ["poison"] * (length % 2)
        picks = [at % length * width + at // length for at in range(length * width)]
        whole = self.text.joined(element, width, padded)
        return self.text.shuffle(wide(element, len(padded) * width), whole, picks)

    def _store_fields(self, stores: Sequence[Scalar | Store]) -> None:
        """Store whole rows, from a value for each field."""
        buffer, index, width = stores[0].buffer, stores[0].args[0], self.width
        field, element = field_at(buffer, index, self.lane), memory_type(buffer.dtype)
        assert field
        rows = self._interleaved(element, [self.get(store.args[1], width) for store in stores])
        self._masked("store", buffer, *self._rows(buffer, index, field), rows)

    def store(self, store: Store, run: Run | None = None) -> None:
        buffer, (index, scalar) = store.buffer, store.args
        self._records = {key: x for key, x in self._records.items() if key[0] is not buffer}
        field = run and field_at(buffer, run.members[0].args[0], self.lane)
        is_record = run and field and (field.place, field.length) == (0, len(run.members))
        if run and (is_record or self._lies_apart(index)):
            if store is run.last and is_record:
                self._store_fields(run.members)
            elif store is run.last:
                self._store_run(run, store)
            return
        differs = buffer.block.in_lanes or not self.varying.isdisjoint(store.args)
        width = self.width if differs else None
        type, align = wide(memory_type(buffer.dtype), width), self._alignment(buffer, index)
        value = self.get(scalar, width)
        if buffer.dtype == BOOL:
            value = self.text.let(f"zext {wide('i1', width)} {value} to {type}")
        if places := self._places_of_lanes(buffer, index):
            for lane, place in enumerate(places):
                item = self.text.let(f"extractelement {type} {value}, i64 {lane}")
                self.text.do(
                    f"store {memory_type(buffer.dtype)} {item}, ptr {place}, align {align}"
                )
            return
        address, is_contiguous = self._address(buffer, index, width)
        if stride := self._short_stride(buffer, index):
            self._access_strided(buffer, address, stride, value)
            return
        # Lanes that were idle when their own buffer was made will never read it.
        mask = (
            None if buffer.block.in_lanes and self._masks[buffer.block] == self.mask else self.mask
        )
        if width and mask and is_contiguous and _is_padded(buffer) and not self.known_lanes:
            old = self.text.let(f"load {type}, ptr {address}, align {align}")
            value, mask = self.text.select(mask, type, value, old, width), None
        if not width or (is_contiguous and not mask):
            self.text.do(f"store {type} {value}, ptr {address}, align {align}")
        else:
            self._masked(
                "store" if is_contiguous else "scatter", buffer, address, self.mask, width, value
            )

    def _alignment(self, buffer: Buffer, index: Scalar) -> int:
        return int(buffer.dtype.itemsize)

    def _load_hint(self, buffer: Buffer) -> str:
        return ""

    def _address(self, buffer: Buffer, index: Scalar, width: int | None) -> tuple[str, bool]:
        """One pointer, if the lanes' elements lie side by side, or else one for each lane."""
        let, line = self.text.let, self.linear.get(index)
        is_private = width and buffer.block.in_lanes  # Its lanes are interleaved.
        if not (is_private or width or index in self.varying):
            return self.element(buffer, self.get(index)), True
        if is_private and index.op == "constant":
            return self.element(buffer, index.low * self.width), True
        if is_private and index not in self.varying:
            return self.element(buffer, let(f"mul i64 {self.get(index)}, {width}")), True
        if not is_private and line and (line.stride == 1 or self._short_stride(buffer, index)):
            return self.element(buffer, line.first), True
        start = f"{memory_type(buffer.dtype)}, ptr {self._pointer(buffer)}"
        vector, positions = wide("i64", width), self.get(index, width)
        if is_private:
            rows = let(f"mul {vector} {positions}, splat (i64 {width})")
            positions = let(f"add {vector} {rows}, {ramp(self.width)}")
        return let(f"getelementptr {start}, {vector} {positions}"), False

    def _short_stride(self, buffer: Buffer, index: Scalar) -> int:
        """The stride, if shuffling the lanes of a plain access beats a gather or a scatter."""
        stride = self.linear[index].stride if index in self.linear else 0
        is_short = stride == -1 or (self._has_masks and 1 < stride <= LONGEST_RECORD)
        return stride if is_short and not buffer.block.in_lanes else 0

    def _places(self, stride: int) -> range:
        """Where each lane's element lies in the stretch of memory that holds them all."""
        return range(0, self.width * abs(stride), abs(stride))[:: 1 if stride > 0 else -1]

    def _spread_out(self, type: str, vector: str, stride: int) -> str:
        """The lanes at their places, with zeros between them."""
        places, span = self._places(stride), range(self.width * abs(stride))
        picks = [places.index(at) if at in places else self.width for at in span]
        return self.text.shuffle(wide(type, self.width), vector, picks)

    def _access_strided(self, buffer: Buffer, address: str, stride: int, value: str = "") -> str:
        """Load, or with a `value` store, lanes that lie `stride` apart from `address` on."""
        element, count = memory_type(buffer.dtype), self.width * abs(stride)
        if first := self._places(stride)[0]:
            address = self.text.offset(element, address, -first)
        mask = (
            self._spread_out("i1", self.mask or _ALL, stride) if self.mask or stride > 0 else None
        )
        if value:
            span = self._spread_out(element, value, stride)
            return self._masked("store", buffer, address, mask, count, span)
        span = self._masked("load", buffer, address, mask, count)
        return self.text.shuffle(wide(element, count), span, self._places(stride))

    def _masked(
        self, kind: str, buffer: Buffer, address: str, mask: str | None, count: int, value: str = ""
    ) -> str:
        """Call LLVM's masked load or gather, or with a `value`, its store or scatter."""
        element = memory_type(buffer.dtype)
        type, pointers = wide(element, count), count if kind in ("gather", "scatter") else None
        if mask in self.short_packets and not pointers:
            return self._short(buffer, address, self.short_packets[mask], count, value)
        name = f"llvm.masked.{kind}.{suffix(element, count)}.{suffix('p0', pointers)}"
        where = (
            (wide("ptr", pointers), address),
            ("i32", str(buffer.dtype.itemsize)),
            (wide("i1", count), mask or _ALL),
        )
        if value:
            return self.text.call("void", name, (type, value), *where)
        return self.text.call(type, name, *where, (type, "zeroinitializer"))

    def _short(self, buffer: Buffer, address: str, length: int, count: int, value: str) -> str:
        """Move the first elements of a vector as a shorter one, which needs no mask.

        Unlike a masked access, it lets LLVM keep a small buffer in registers, and lets the
        processor forward a store to the next load.
        """
        text, element = self.text, memory_type(buffer.dtype)
        short, place = wide(element, length), f"ptr {address}, align {buffer.dtype.itemsize}"
        if value:
            text.do(
                f"store {short} {text.shuffle(wide(element, count), value, range(length))}, {place}"
            )
            return ""
        picks = [min(at, length) for at in range(count)]
        return text.shuffle(short, text.let(f"load {short}, {place}"), picks)


def _is_padded(buffer: Buffer) -> bool:
    """Whether idle lanes have a place in it too, so that a plain load or store is safe."""
    return buffer.holds_lanes or buffer.block.in_lanes

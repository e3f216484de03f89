"""Arrays while they are being lowered: each is a way to get the element at an index."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from typing import Any

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.ir import Buffer, Scalar
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.schedule import placement
from tangens.core.types import DType, Shape, Type
from tangens.primitives.complex import reinterpret
from tangens.primitives.linear import inverse_permutation

Place = Sequence[Index]


class Array:
    """It is also the scheduler's `Operand`, which explains `is_dense`, `cost` and the like."""

    reads: frozenset[Buffer] = frozenset()
    """The buffers that its elements are computed from."""
    reads_elsewhere: frozenset[Buffer] = frozenset()
    """Those of `reads` that it may read at another position than the element's own."""
    is_stored = False
    is_dense = True
    is_scattered = False
    """Whether it draws on elements that are held one to a register."""
    is_piecewise = False
    """Whether each element takes a test of which piece of a pad or a concatenation it lies in."""
    cost = 0
    depth = 0
    group = 1
    before_reshaping: "Array | None" = None
    """The same elements in a shape that takes no division to index."""
    slice_of: "tuple[Array, Callable[[Place], Place]] | None" = None
    """The array that it is a fixed slice of, and where each of its elements lies there."""
    _transposes: "tuple[Array, list[int]] | None" = None

    def __init__(self, builder: Builder, shape: Shape, dtype: DType) -> None:
        self.builder, self.shape, self.dtype, self.size = builder, shape, dtype, math.prod(shape)

    @property
    def is_row_in_memory(self) -> bool:
        is_row = self.is_dense or self.size in self.shape
        return bool(self.reads) and is_row and not self.is_scattered

    @property
    def fits_registers(self) -> bool:
        return placement.fits_registers(self.builder.site, self)

    def at(self, place: Place) -> Scalar:
        raise NotImplementedError

    def position(self, place: Place) -> Index:
        """How far along an element is in C order."""
        terms, stride = [], 1
        for index, length in zip(reversed(place), reversed(self.shape)):
            terms.append((index, stride))
            stride *= length
        return self.builder.affine(terms[::-1])

    def place(self, position: Index) -> Place:
        """The inverse of `position`."""
        place = []
        for length in self.shape[:0:-1]:
            position, index = self.builder.divmod(position, length)
            place.append(index)
        return [position, *place[::-1]] if self.shape else []

    def reshaped(self, shape: Shape) -> "Array":
        if shape == self.shape:
            return self
        result = Formula(
            self.builder,
            shape,
            self.dtype,
            lambda p: self.at(self.place(result.position(p))),
            [self],
        )
        result.before_reshaping = self.before_reshaping or self
        return result

    def viewed(self, shape: Shape, source: Callable[[Place], Place]) -> "Array":
        """The array whose element at `place` is this one's at `source(place)`."""
        view = Formula(self.builder, shape, self.dtype, lambda p: self.at(source(p)), [self])
        view.rearranging().is_dense = self.size == 1
        return view

    def transposed(self, axes: Sequence[int]) -> "Array":
        if self._transposes and inverse_permutation(axes) == self._transposes[1]:
            return self._transposes[0]
        order = inverse_permutation(axes)
        view = self.viewed(
            tuple(self.shape[axis] for axis in axes), lambda p: [p[x] for x in order]
        )
        view._transposes = self, list(axes)
        return view

    def row(self, index: Index) -> "Array":
        return self.viewed(self.shape[1:], lambda place: (index, *place))

    def in_registers(self) -> "Registers":
        return Registers(self.builder, self.shape, self.dtype, map(self.at, places(self.shape)))


class Registers(Array):
    """A small array, as one scalar for each element."""

    def __init__(
        self, builder: Builder, shape: Shape, dtype: DType, values: Iterable[Scalar]
    ) -> None:
        super().__init__(builder, shape, dtype)
        self.values = list(values)
        distinct = set(self.values)
        self.is_scattered = len(distinct) > 1 and any(x.block is builder.block for x in distinct)
        self._spilled: Buffer | None = None

    def at(self, place: Place) -> Scalar:
        if self.size == 1:
            return self.values[0]
        position = self.position(place)
        if not isinstance(position, Scalar):
            return self.values[position]
        if len(set(self.values)) == 1:
            return self.values[0]
        if all(x.low == x.high == at for at, x in enumerate(self.values)):  # A short `arange`.
            return position
        self._spilled = self._spilled or self.builder.spill(self.values)
        return self.builder.load(self._spilled, position)

    def reshaped(self, shape: Shape) -> Array:
        return Registers(self.builder, shape, self.dtype, self.values)

    def in_registers(self) -> "Registers":
        return self


class Stored(Array):
    """An array in a buffer, in C order, from `offset` on and `step` elements apart."""

    is_stored = True

    def __init__(
        self, builder: Builder, shape: Shape, buffer: Buffer, offset: Index = 0, step: int = 1
    ) -> None:
        super().__init__(builder, shape, buffer.dtype)
        self.buffer, self.offset, self.step, self.reads = buffer, offset, step, frozenset([buffer])

    def address(self, place: Place) -> Index:
        return self.builder.affine([(self.offset, 1), (self.position(place), self.step)])

    def at(self, place: Place) -> Scalar:
        return self.builder.load(self.buffer, self.address(place))

    def set(self, place: Place, value: Scalar) -> None:
        self.builder.store(self.buffer, self.address(place), value)

    def reshaped(self, shape: Shape) -> "Stored":
        return Stored(self.builder, shape, self.buffer, self.offset, self.step)

    def row(self, index: Index) -> "Stored":
        shape = self.shape[1:]
        offset = self.builder.affine([(self.offset, 1), (index, math.prod(shape) * self.step)])
        return Stored(self.builder, shape, self.buffer, offset, self.step)


class ByColumns(Stored):
    """A matrix whose transpose is in memory. Only code that takes it by rows may be given one."""

    is_dense = False

    def __init__(self, columns: Stored) -> None:
        super().__init__(columns.builder, columns.shape[::-1], columns.buffer)
        self._columns = columns

    def address(self, place: Place) -> Index:
        return self._columns.address(place[::-1])

    def reshaped(self, shape: Shape) -> Any:
        return Array.reshaped(self, shape)

    def row(self, index: Index) -> Stored:
        start, step = self.address([index, 0]), self.shape[0] * self._columns.step
        return Stored(self.builder, self.shape[1:], self.buffer, start, step)


class Formula(Array):
    """An array that is computed wherever it is used, which is how operations fuse."""

    def __init__(
        self,
        builder: Builder,
        shape: Shape,
        dtype: DType,
        element: Callable[[Place], Scalar],
        sources: Sequence[Array] = (),
        cost: int = 0,
    ) -> None:
        super().__init__(builder, shape, dtype)
        self._element, self._known = element, dict[tuple[Index, ...], Scalar]()
        self.reads = frozenset().union(*(source.reads for source in sources))
        self.reads_elsewhere = frozenset().union(*(source.reads_elsewhere for source in sources))
        self.is_dense = all(source.is_dense for source in sources)
        self.is_scattered = any(source.is_scattered for source in sources)
        self.is_piecewise = any(source.is_piecewise for source in sources)
        self.cost = min(cost + sum(x.cost for x in set(sources)), builder.machine.most_element_work)
        self.group = max((source.group for source in sources), default=1)
        self.depth = 1 + max((source.depth for source in sources), default=0)

    def rearranging(self) -> "Formula":
        """Marks that an element comes from other positions of the sources than its own."""
        self.reads_elsewhere, self.is_dense = self.reads, False
        return self

    def at(self, place: Place) -> Scalar:
        key = tuple(place)
        value = self._known.get(key)
        if value is None or not value.block.is_open:
            value = self._known[key] = self._element(key)
        return value


def places(shape: Shape) -> Iterable[Place]:
    return product(*map(range, shape))


def stored(array: Array) -> Stored:
    """An array that the caller knows to be in memory."""
    assert isinstance(array, Stored)
    return array


def single(builder: Builder, value: Scalar) -> Registers:
    return Registers(builder, (), value.dtype, [value])


def uniform(builder: Builder, shape: Shape, value: Scalar) -> Array:
    return Formula(builder, shape, value.dtype, lambda _: value)


class Tape(Array):
    """Rows in a buffer that grows. Only a loop can make or use one, a row at a time."""

    fits_registers = False

    def __init__(self, builder: Builder, row: Type) -> None:
        super().__init__(builder, row.shape, row.dtype)
        self.buffer = builder.buffer(row.dtype, row.size, is_tape=True)

    def row(self, index: Index) -> Stored:
        return Stored(
            self.builder, self.shape, self.buffer, self.builder.affine([(index, self.size)])
        )


def allocate(builder: Builder, type: Type) -> Stored:
    """Fresh memory. That of a complex array is its pairs of reals."""
    type = reinterpret.result_type(type) if type.dtype.kind == "c" else type
    return Stored(builder, type.shape, builder.buffer(type.dtype, type.size))

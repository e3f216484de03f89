"""What the scheduler is asked about, and the plans that it answers with."""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, TypeAlias

from tangens.compiler.kernel.ir import ACCUMULATORS, Buffer, Mode, Tail, lanes_for
from tangens.core.graph import Graph, Node
from tangens.core.machine import Machine
from tangens.core.printing import show
from tangens.core.types import DType, Shape


class Site(NamedTuple):
    """Where some work is to run: on which machine, and inside which kinds of loop."""

    machine: Machine
    in_lanes: bool = False
    in_threads: bool = False
    is_outermost: bool = True
    runs: int = 1
    """The most times that the loops around it may run it."""
    shares: bool = False
    """Whether threads share a loop here, however little work it is."""

    @property
    def has_free_lanes(self) -> bool:
        return self.machine.has_lanes and not self.in_lanes

    @property
    def free_threads(self) -> int:
        """How many of a GPU's threads can share work here: the card's, one block's, or one."""
        if not (grid := self.machine.grid) or self.in_lanes:
            return 1
        return grid.row_block if self.in_threads else grid.threads_to_fill

    def suits_grid(self, count: int, work: float) -> bool:
        """Whether steps of this much work are each worth a thread of a GPU."""
        if not (grid := self.machine.grid) or min(count, self.free_threads) < 2:
            return False
        return count * work >= (grid.barrier_work if self.in_threads else grid.launch_work)


class Operand(Protocol):
    """What the scheduler knows of an array, with all the operations that are fused into it."""

    shape: Shape
    size: int
    dtype: DType
    cost: int
    """The work of one element."""
    depth: int
    """How many operations deep the fusion is."""
    group: int
    """How many neighbouring elements share their work, and so are best computed together."""
    reads: frozenset[Buffer]
    reads_elsewhere: frozenset[Buffer]
    is_stored: bool
    is_dense: bool
    """Whether it can be walked as one long row at no cost."""

    @property
    def is_row_in_memory(self) -> bool:
        """Whether one packet could load all that it is computed from."""


class Accesses(Protocol):
    """How a loop nest touches memory. To ask takes a trial lowering."""

    @property
    def strides(self) -> list[list[int | None]]:
        """For each axis, how far each load and store moves at a step. None if that is irregular."""

    def breakpoints(self, axis: int) -> set[int]:
        """The indices at which it passes into another piece of a pad or a concatenation."""


class Placement(StrEnum):
    """Where an array's elements are kept."""

    REGISTERS = "in registers"
    """One scalar for each element."""
    SHORT_LOOP = "in registers, from a short loop"
    FUSED = "fused"
    """Nowhere: each is computed where it is used."""
    STORED = "stored"
    IN_MEMORY = "in memory"
    """Where the operation itself has left it."""
    STORED_IN_PASSING = "stored by the reduction that follows"


@dataclass(frozen=True, slots=True)
class Unrolled:
    """The steps of a loop are written out one after another."""

    count: int

    def __str__(self) -> str:
        return f"{self.count} unrolled"


@dataclass(frozen=True, slots=True)
class Split:
    """How the independent steps of one loop run.

    They are cut into `parts`, each with its own copy of the running totals. For a CPU's thread or
    a GPU's block, a part is `length` neighbouring steps. On a grid, it is every `parts`-th step.
    """

    count: int
    mode: Mode = Mode.SERIAL
    """How the parts run."""
    parts: int = 1
    length: int = 0
    lanes: bool = False
    """Whether the steps of one part run side by side."""
    blocks: tuple[int, ...] = ()
    """For cascade summation within a part: the steps in a block at each level, largest first."""

    @property
    def copies(self) -> int:
        """How many running totals a part keeps for each of its results."""
        return min(lanes_for(self.length), ACCUMULATORS) if self.lanes else 1

    def __str__(self) -> str:
        how = {
            Mode.THREADS: f" in {self.parts} chunks on threads",
            Mode.GRID: f" on a grid of {self.parts}",
            Mode.BLOCKS: f" on {self.parts} blocks",
        }.get(self.mode, "" if self.lanes else " in turn")
        summed = f", summed in blocks of {' and '.join(map(str, self.blocks))}"
        return f"{self.count}{how}{' across lanes' * self.lanes}{summed * bool(self.blocks)}"


@dataclass(frozen=True, slots=True)
class Peeled:
    """Index-set splitting: the `middle` steps lie in one piece of each pad or concatenation that
    they read, so only the few `before` and `after` them need a test of which piece that is.
    """

    before: Split | Unrolled
    middle: Split
    after: Split | Unrolled

    @property
    def count(self) -> int:
        return self.before.count + self.middle.count + self.after.count

    def __str__(self) -> str:
        return f"{self.middle} and {self.count - self.middle.count} peeled"


Steps: TypeAlias = Split | Unrolled | Peeled


@dataclass(frozen=True, slots=True)
class Nest:
    """A loop for each axis of a shape, outermost first."""

    loops: tuple[tuple[int, Steps], ...]

    def __str__(self) -> str:
        loops = {axis: loop for axis, loop in self.loops if loop.count > 1}
        if all(isinstance(loop, Unrolled) for loop in loops.values()):
            return ""
        if len(loops) == 1:
            return f"loop of {next(iter(loops.values()))}"
        return "loops of " + ", then ".join(f"{x} (axis {axis})" for axis, x in loops.items())


@dataclass(frozen=True, slots=True)
class FlatGrid:
    """One GPU thread for each `group` of neighbouring elements of a shape."""

    shape: Shape
    group: int = 1

    def __str__(self) -> str:
        return f"on a grid of {math.prod(self.shape) // self.group}"


@dataclass(frozen=True, slots=True)
class AxisOrder:
    """The order of a stored array's axes in memory."""

    order: tuple[int, ...]

    def __str__(self) -> str:
        return f"with its axes in the order {self.order}"


@dataclass(frozen=True, slots=True)
class ReductionNests:
    """A nest over the results of a reduction, and inside it a nest over the terms of each."""

    results: Nest | FlatGrid | None
    """None if each result is a formula, which takes this much `work`."""
    terms: Nest
    work: int

    def __str__(self) -> str:
        return "; ".join(filter(None, [str(self.results or ""), str(self.terms)]))


@dataclass(frozen=True, slots=True)
class Bands:
    """A reduction down the columns of a large matrix, which takes `height` whole rows at a time."""

    height: int
    bands: Split

    def __str__(self) -> str:
        return f"bands of {self.height} rows: {self.bands}"


@dataclass(frozen=True, slots=True)
class PartialTotals:
    """A reduction with too few results to fill a grid first makes several totals of each."""

    terms: Split
    axis: int
    """Where the axis for the parts goes among the result's."""
    together: tuple[int, ...]
    """The short axes of the result, along which one thread has all the totals."""

    def __str__(self) -> str:
        return f"{self.terms.parts} partial totals"


@dataclass(frozen=True, slots=True)
class AtOnce:
    """A scatter in which each element has a GPU's thread."""

    is_sparse: bool
    """Whether it visits only the elements that it touches, rather than the whole array."""
    copies: int
    """How many totals each element has, so that fewer threads wait for the same one."""

    def __str__(self) -> str:
        return "scattered at once" + f", into {self.copies} copies" * (self.copies > 1)


class Rows(StrEnum):
    """The other ways to run the rows of a map or a scatter."""

    IN_ORDER = "rows in order, in place"
    ON_DEMAND = "rows computed where they are used"


@dataclass(frozen=True, slots=True)
class ColumnTiles:
    """A product in which each lane has one column, and runs down it `height` rows at a time.

    For the cache and for threads, the rows are cut into bands of `band` tiles, and the inner side
    into blocks of `depth`. The `nest` is over the blocks, the batch, the bands and the columns.
    """

    height: int
    band: int
    depth: int
    nest: Nest | FlatGrid
    packs: bool
    """Whether a lane first copies its column, which then lies in order for all the tiles."""

    def __str__(self) -> str:
        return f"tiles of {self.height} rows, {self.depth} deep: {self.nest}"


@dataclass(frozen=True, slots=True)
class Tiles:
    """Sums of products that are computed `height` by `width` at a time, in registers."""

    height: int
    width: int = 1
    mode: Mode = Mode.SERIAL
    """How the loop over a row of tiles runs."""

    def __str__(self) -> str:
        return f"tiles of {self.height} by {self.width}"


@dataclass(frozen=True, slots=True)
class Packets:
    """How many steps of a loop over lanes run at once."""

    width: int
    tail: Tail

    def __str__(self) -> str:
        return f"packets of {self.width}"


class Schedule:
    """The plans that were made for a graph. It prints as the graph, with the plans as comments."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.plans = defaultdict[Node | None, list[object]](list)
        """For each node. Those for writing the graph's outputs are under None."""

    def __repr__(self) -> str:
        def described(plans: list[object]) -> str:
            return "; ".join(dict.fromkeys(filter(None, map(str, plans))))

        notes = {node or self.graph: described(plans) for node, plans in self.plans.items()}
        return show(self.graph, notes)

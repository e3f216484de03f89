"""Where a kernel's buffers and values are on a GPU, and which statements use them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tangens.compiler.cuda.plan import FIRST_SLOT, Word, aligned
from tangens.compiler.emit.function import Module
from tangens.compiler.emit.memory import lay_out, swap_groups
from tangens.compiler.kernel.ir import (
    Block,
    Branch,
    Buffer,
    Effect,
    Kernel,
    Loop,
    Mode,
    Scalar,
    Statement,
    Swap,
    buffers_of,
)
from tangens.core.machine import GPU

ARENA_ALIGNMENT = 256
Memory = Buffer | Scalar
"""A buffer, or the word in which a value passes from one thread to the others."""


class Layout:
    """What the stages of one kernel share."""

    def __init__(self, kernel: Kernel, arguments: int) -> None:
        self.module, self._first_word = Module(kernel, GPU), FIRST_SLOT + arguments
        self.words: dict[Word, int] = {}
        self._uses = uses_in(kernel.body.statements)
        self.tapes = [x for x in self._uses if isinstance(x, Buffer) and x.is_tape]
        self._groups = swap_groups(kernel.body.walk())
        arena = lay_out(kernel.body, self.module.bytes_of, GPU)
        self.offsets, self.arena_bytes = arena.offsets, arena.size
        for buffer in arena.variables:
            self.offsets[buffer] = self.arena_bytes
            self.arena_bytes += aligned(self.module.bytes_of(buffer))
        self.arena_bytes = aligned(self.arena_bytes, ARENA_ALIGNMENT)

    def word(self, held: Word) -> int:
        return self.words.setdefault(held, self._first_word + len(self.words))

    def is_confined(self, used: Memory, uses: Counter[Memory]) -> bool:
        """Whether these are all of its uses."""
        return uses[used] == self._uses[used]

    def may_overlap(self, a: Memory, b: Memory) -> bool:
        """Buffers share the arena if they are never alive together. Swapped ones move about."""
        if a is b or not (isinstance(a, Buffer) and isinstance(b, Buffer)):
            return a is b
        if b in self._groups.get(a, ()):
            return False
        first, second = (self._ranges(self._groups.get(x, [x])) for x in (a, b))
        return any(x.start < y.stop and y.start < x.stop for x in first for y in second)

    def _ranges(self, buffers: Sequence[Buffer]) -> list[range]:
        starts = ((x, self.offsets[x]) for x in buffers if x in self.offsets)
        return [range(start, start + self.module.bytes_of(x)) for x, start in starts]


def walk(statements: Sequence[Statement]) -> Iterator[Statement]:
    return Block(statements=list(statements)).walk()


def uses_in(statements: Sequence[Statement]) -> Counter[Memory]:
    uses = Counter[Memory]()
    for statement in walk(statements):
        uses.update((*statement.args, *buffers_of(statement)))
        uses.update(arg for x in _joined(statement) for arg in x.args)
    return uses


def _joined(statement: Statement) -> Sequence[Scalar]:
    if isinstance(statement, Loop):
        return statement.carries
    return statement.merges if isinstance(statement, Branch) else ()


def values_of(statements: Iterable[Statement]) -> list[Scalar]:
    """The values that these statements leave for those after them."""
    return [x for own in statements for x in ([own] if isinstance(own, Scalar) else _joined(own))]


def read_by(statements: Sequence[Statement]) -> set[Memory]:
    return {x for own in walk(statements) if isinstance(own, Scalar) for x in buffers_of(own)}


def written_by(statements: Sequence[Statement]) -> set[Memory]:
    return {x for own in walk(statements) if isinstance(own, Effect) for x in own.written}


def is_pure(statements: Sequence[Statement]) -> bool:
    """Whether they only compute a few values, so that each thread may as well do so by itself."""
    return not any(isinstance(x, Effect | Loop) for x in walk(statements))


def is_shared_out(statement: Statement) -> bool:
    """Whether this is a loop whose steps go to a GPU's threads or to its blocks."""
    return isinstance(statement, Loop) and statement.mode in (Mode.GRID, Mode.BLOCKS)


def takes_all_threads(statement: Statement) -> bool:
    """Whether every thread must go through a statement. Each keeps track of swaps by itself."""
    return any(is_shared_out(x) or isinstance(x, Swap) for x in walk([statement]))

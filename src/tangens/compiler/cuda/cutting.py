"""Cuts a kernel into stages, each of which is one launch.

A large grid is a stage, and so is a whole loop or branch with grids inside. Neighbouring work that
is too little to spread over the card is one stage of a single block.
"""

from collections.abc import Iterator, Sequence

from tangens.compiler.cuda.layout import (
    Layout,
    is_pure,
    is_shared_out,
    read_by,
    takes_all_threads,
    walk,
    written_by,
)
from tangens.compiler.cuda.plan import Choose, Launch, Plan, Repeat, Step, aligned
from tangens.compiler.cuda.stage import Moves, Stage
from tangens.compiler.kernel.ir import (
    Block,
    Branch,
    ForeignCall,
    Kernel,
    Loop,
    Mode,
    Scalar,
    Statement,
    Swap,
)
from tangens.compiler.schedule.cost import block_work
from tangens.core.machine import GRID
from tangens.core.types import SMALL


def plan(kernel: Kernel, arguments: int) -> Plan:
    """For a kernel with this many inputs, outputs and tables."""
    cutter = _Cutter(layout := Layout(kernel, arguments))
    steps = cutter.steps(kernel.body, [])
    memory = layout.words, layout.offsets, layout.arena_bytes, layout.tapes
    return Plan(kernel, layout.module.text(), steps, cutter.launches, *memory)


class _Cutter:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.launches = layout, list[Launch]()

    def steps(self, block: Block, last_moves: Moves) -> list[Step]:
        steps: list[Step] = []
        stretch: list[Statement] = []
        for statement in block.statements:
            if not any(isinstance(x, ForeignCall) for x in walk([statement])):
                stretch.append(statement)
                continue
            carries = statement.carries if isinstance(statement, Loop) else []
            steps += [self._launches(stretch, _taking(carries, 0)), self._on_host(statement)]
            stretch = []
        return list(filter(None, [*steps, self._launches(stretch, last_moves)]))

    def _on_host(self, statement: Statement) -> Step:
        for value in statement.args:
            if value.op != "constant":
                self.layout.word(value)
        if isinstance(statement, Loop):
            return Repeat(statement, self.steps(statement.body, _taking(statement.carries, 1)))
        if isinstance(statement, Branch):
            sides = enumerate(statement.blocks)
            return Choose(
                statement.args[0], [self.steps(x, _taking(statement.merges, at)) for at, x in sides]
            )
        assert isinstance(statement, ForeignCall)
        return statement

    def _launches(self, statements: list[Statement], moves: Moves) -> tuple[Launch, ...]:
        stages = list(self._stages(statements))
        if moves and (not stages or any(map(takes_all_threads, stages[-1]))):
            stages.append([])
        return tuple(self._launch(x, moves if x is stages[-1] else []) for x in stages)

    def _stages(self, statements: list[Statement]) -> Iterator[list[Statement]]:
        small: list[Statement] = []
        grids = 0
        for statement in statements:
            if not _fits_one_block([statement]):
                is_apart = small and not self._can_precede(small, statement)
                yield from [small, [statement]] if is_apart else [[*small, statement]]
                small, grids = [], 0
                continue
            small.append(statement)
            if (grids := grids + takes_all_threads(statement)) == GRID.most_loops_in_a_stage:
                yield small
                small, grids = [], 0
        if small:
            yield small

    def _can_precede(self, small: list[Statement], large: Statement) -> bool:
        """Whether each thread of a large stage can compute these values for itself."""
        if not is_pure(small) or sum(1 for _ in walk(small)) > GRID.most_repeated_statements:
            return False
        pairs = ((a, b) for a in read_by(small) for b in written_by([large]))
        return not any(self.layout.may_overlap(*pair) for pair in pairs)

    def _launch(self, statements: list[Statement], moves: Moves) -> Launch:
        is_one_block = _fits_one_block(statements)
        stage = Stage(self.layout, f"stage{len(self.launches)}", statements, is_one_block)
        stage.emit(moves)
        blocks, threads = _shape(statements, is_one_block, stage.is_cooperative)
        stage.define(_attributes(statements, threads))
        launch = Launch(
            stage.name, statements, blocks, threads, stage.is_cooperative, stage.scratch
        )
        self.launches.append(launch)
        return launch


def _taking(variables: Sequence[Scalar], operand: int) -> Moves:
    return [(variable, variable.args[operand]) for variable in variables]


def _fits_one_block(statements: Sequence[Statement]) -> bool:
    def is_small(statement: Statement) -> bool:
        if isinstance(statement, Loop) and statement.mode is Mode.GRID:
            return block_work(Block(statements=[statement])) <= GRID.most_work_for_one_block
        if isinstance(statement, Swap):
            return statement.buffer.size <= GRID.most_work_for_one_block
        return not is_shared_out(statement)

    return all(map(is_small, walk(statements)))


def _shape(statements: list[Statement], is_one_block: bool, cooperates: bool) -> tuple[int, int]:
    """How many blocks a stage can use, and how many threads each of those has."""
    loops = [x for x in walk(statements) if isinstance(x, Loop) and is_shared_out(x)]
    rows = max((x.count.low for x in loops if x.mode is Mode.BLOCKS), default=0)
    grids = [(x.count.low, x.block.in_threads) for x in loops if x.mode is Mode.GRID]
    grids += [(x.buffer.size, x.block.in_threads) for x in walk(statements) if isinstance(x, Swap)]
    if not (grids or rows):
        return 1, 1
    widest = max((count for count, _ in grids), default=1)
    if rows:
        threads = GRID.row_block
    elif is_one_block or (cooperates and widest > GRID.threads_at_full_speed):
        threads = GRID.cooperative_block
    else:  # Few threads in small blocks are spread over more of the card.
        threads = GRID.block if cooperates or widest > GRID.block * GRID.warp else GRID.warp
    threads = min(threads, aligned(widest, GRID.warp))
    blocks = (-(-count // threads) for count, is_in_block in grids if not is_in_block)
    return 1 if is_one_block else max([rows, *blocks]), threads


def _attributes(statements: list[Statement], threads: int) -> str:
    """They limit the registers of a thread."""
    loops = (x for x in walk(statements) if isinstance(x, Loop) and x.block.in_lanes)
    states = [len(loop.carries) for loop in loops if loop.count.high > SMALL]
    if states and max(states) <= SMALL:
        return f'"nvvm.maxnreg"="{GRID.registers_for_small_state}"'
    return f'"nvvm.maxntid"="{threads}"'

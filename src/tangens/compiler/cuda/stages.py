"""Cuts a kernel into stages: each loop on the grid is one, as is each stretch between them."""

from collections.abc import Sequence

from tangens.compiler.cuda.emitter import Shared, Stage
from tangens.compiler.cuda.plan import Choose, Launch, Plan, Repeat, Step
from tangens.compiler.emit.function import Module
from tangens.compiler.emit.memory import lay_out
from tangens.compiler.kernel.ir import (
    Block,
    Branch,
    ForeignCall,
    Kernel,
    Loop,
    Mode,
    Scalar,
    Statement,
    buffers_of,
)
from tangens.core.machine import GPU

Moves = list[tuple[Scalar, Scalar]]
"""Variables, and the values that they all take at once."""
_ALIGNMENT = 256


def plan(kernel: Kernel) -> Plan:
    module = Module(kernel, GPU)
    layout = lay_out(kernel.body, module.bytes_of, GPU)
    buffers = (buffer for statement in kernel.body.walk() for buffer in buffers_of(statement))
    shared = Shared(module, list(dict.fromkeys(x for x in buffers if x.is_tape)))
    offsets, size = dict(layout.offsets), layout.size
    for buffer in layout.variables:
        if any(map(_needs_the_host, buffer.block.statements)) or buffer.block is kernel.body:
            offsets[buffer], size = size, size + _ALIGNMENT
        else:
            shared.on_stack.add(buffer)
    cutter = _Cutter(shared)
    steps = cutter.steps(kernel.body, [])
    for stage in cutter.stages:
        stage.finish()
    return Plan(kernel, module.text(), steps, shared.variables, offsets, size, shared.tapes)


def _needs_the_host(statement: Statement) -> bool:
    if isinstance(statement, ForeignCall) or (
        isinstance(statement, Loop) and statement.mode is Mode.GRID
    ):
        return True
    return any(_needs_the_host(x) for block in statement.blocks for x in block.statements)


class _Cutter:
    def __init__(self, shared: Shared) -> None:
        self.shared, self.stages = shared, list[Stage]()

    def steps(self, block: Block, last_moves: Moves) -> list[Step]:
        steps: list[Step] = []
        stretch: list[Statement] = []
        for statement in block.statements:
            if not _needs_the_host(statement):
                stretch.append(statement)
                continue
            carries = statement.carries if isinstance(statement, Loop) else []
            steps += self._serial(stretch, _taking(carries, 0))
            steps.append(self._step(statement))
            stretch = []
        return [*steps, *self._serial(stretch, last_moves)]

    def _step(self, statement: Statement) -> Step:
        if isinstance(statement, Loop) and statement.mode is Mode.GRID:
            self.stages.append(stage := Stage(self.shared, f"grid{len(self.stages)}"))
            stage.on_grid(statement)
            return Launch(stage.name, statement.count.low, stage.parameters)
        for value in statement.args:
            if value.op not in ("constant", "index"):
                self.shared.variable(value)
        if isinstance(statement, Loop):
            return Repeat(statement, self.steps(statement.body, _taking(statement.carries, 1)))
        if isinstance(statement, Branch):
            sides = enumerate(statement.blocks)
            return Choose(
                statement.args[0], [self.steps(x, _taking(statement.merges, at)) for at, x in sides]
            )
        assert isinstance(statement, ForeignCall)
        return statement

    def _serial(self, statements: list[Statement], moves: Moves) -> list[Step]:
        if not (statements or moves):
            return []
        self.stages.append(stage := Stage(self.shared, f"serial{len(self.stages)}"))
        stage.in_one_thread(statements, moves)
        return [Launch(stage.name, 1, stage.parameters)]


def _taking(variables: Sequence[Scalar], operand: int) -> Moves:
    return [(variable, variable.args[operand]) for variable in variables]

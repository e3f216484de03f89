"""Carries out a plan. Memory comes from CuPy's pool as a call needs it, and goes back there."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tangens.compiler.cuda.device import Gpu
from tangens.compiler.cuda.emitter import is_interleaved
from tangens.compiler.cuda.library import DeviceRoutine
from tangens.compiler.cuda.plan import (
    CONTEXT_HEADER,
    TAPE_FULL,
    WIDEST_ACCESS,
    Capacity,
    Choose,
    Launch,
    Parameter,
    Repeat,
    Step,
)
from tangens.compiler.cuda.program import GpuProgram
from tangens.compiler.kernel.ir import Buffer, ForeignCall, Scalar
from tangens.compiler.native.runtime import INTERRUPTED
from tangens.compiler.schedule.cost import block_work
from tangens.core.errors import explain
from tangens.core.machine import GRID
from tangens.core.types import Type, Value

Memory = tuple[Any, int]
"""An array on the device, or None for the context, and an offset into it in bytes."""


class _Stopped(Exception):
    """A stage has failed, so the host has nothing to decide by."""


class Launcher:
    """A program on one GPU. Its last inputs are the `constants`."""

    def __init__(self, program: GpuProgram, gpu: Gpu, constants: Sequence[Value]) -> None:
        self.plan, self.gpu, self.outputs = program.plan, gpu, program.graph.output_types
        self.capacities = dict.fromkeys(self.plan.tapes, GRID.first_tape_rows)
        self._module = gpu.load(program.llvm, program.assembly)
        self._stages: dict[str, tuple[Any, int]] = {}
        self.constants, self.tables = (
            [gpu.xp.asarray(x, order="C") for x in arrays]
            for arrays in (constants, self.plan.kernel.tables)
        )
        self.is_long = block_work(self.plan.kernel.body) > GRID.long_run
        self._can_fail = bool(self.plan.kernel.faults or self.plan.tapes or self.is_long)

    def __call__(
        self, args: Sequence[Any], targets: Mapping[int, Any], for_host: Collection[int]
    ) -> list[Any]:
        """The outputs: in the `targets` that are given, and NumPy's at the places `for_host`."""
        try:
            while True:
                call = _Run(self, args, targets, for_host)
                status, payload = call.run(self._can_fail or bool(for_host))
                if status != TAPE_FULL:
                    break
                self.capacities[self.plan.tapes[payload]] *= GRID.tape_growth
        except MemoryError as error:
            self.capacities = dict.fromkeys(self.plan.tapes, GRID.first_tape_rows)
            cure = "Use smaller arrays, or tg.checkpoint to keep less of a long loop."
            raise MemoryError(explain(f"the GPU ran out of memory: {error}", cure)) from None
        if status:
            raise self.plan.kernel.faults[status - 1].error(payload)
        return [call.output(at, at in for_host) for at in range(len(self.outputs))]

    def stage(self, name: str) -> tuple[Any, int]:
        """Its function, and how many blocks of it run at once."""
        if name not in self._stages:
            function = self.gpu.stage(self._module, name)
            self._stages[name] = function, self.gpu.resident_blocks(function, GRID.block)
        return self._stages[name]


class _Run:
    """Small inputs from the host, and small outputs for it, travel with the context in one copy."""

    def __init__(
        self,
        launcher: Launcher,
        args: Sequence[Any],
        targets: Mapping[int, Any],
        for_host: Collection[int],
    ) -> None:
        self.launcher, self.gpu, self.plan = launcher, launcher.gpu, launcher.plan
        self.capacities, xp = dict(launcher.capacities), launcher.gpu.xp
        self._packet = bytearray(8 * (CONTEXT_HEADER + len(self.plan.variables)))
        inputs = [
            (xp.asarray(x, order="C"), 0)
            if self.gpu.holds(x) or x.nbytes > GRID.largest_packed
            else self._packed(x.tobytes())
            for x in (*args, *launcher.constants)
        ]
        self.outputs = [
            self._packed(bytes(size))
            if at in for_host and (size := type.size * type.dtype.itemsize) <= GRID.largest_packed
            else (targets[at] if at in targets else xp.empty(type.shape, type.dtype), 0)
            for at, type in enumerate(launcher.outputs)
        ]
        self.arguments = [*inputs, *self.outputs, *((x, 0) for x in launcher.tables)]
        self.words = np.frombuffer(self._packet, np.int64)
        self.context = xp.empty(self.words.shape, np.int64)
        self.context.set(self.words)
        self.arena = self._allocate(self.plan.arena_bytes) if self.plan.offsets else None
        self.tapes = {
            x: self._allocate(self._bytes_of(x)) for x in self.plan.tapes if not is_interleaved(x)
        }
        self.indices: dict[Scalar, int] = {}

    def _packed(self, contents: bytes) -> Memory:
        self._packet += bytes(-len(self._packet) % WIDEST_ACCESS)
        offset = len(self._packet)
        self._packet += contents + bytes(-len(contents) % WIDEST_ACCESS)
        return None, offset

    def output(self, at: int, is_for_host: bool) -> Any:
        (array, offset), type = self.outputs[at], self.launcher.outputs[at]
        if array is None:
            return np.ndarray(type.shape, type.dtype, self.words, offset).copy()
        return self.gpu.to_host(array) if is_for_host else array

    def _allocate(self, size: int) -> Any:
        return self.gpu.xp.empty(min(size, 2**60), np.uint8)

    def _bytes_of(self, buffer: Buffer) -> int:
        return int(buffer.size * buffer.dtype.itemsize * self.capacities.get(buffer, 1))

    def _memory(self, buffer: Buffer) -> Memory:
        if buffer.slot is not None:
            array, offset = self.arguments[buffer.slot]
            return self.context if array is None else array, offset
        return (
            (self.tapes[buffer], 0) if buffer.is_tape else (self.arena, self.plan.offsets[buffer])
        )

    def run(self, can_fail: bool) -> tuple[int, int]:
        """The status, and what it is about. If nothing can fail, the work may still be going on."""
        try:
            try:
                self._steps(self.plan.steps)
            except _Stopped:
                can_fail = True
            status, payload = self._words()[:CONTEXT_HEADER] if can_fail else (0, 0)
        except KeyboardInterrupt:
            self.gpu.overwrite(self.context, [INTERRUPTED])
            raise
        return int(status), int(payload)

    def _words(self) -> Any:
        if self.launcher.is_long:
            self.gpu.wait()
        self.words = self.gpu.to_host(self.context)
        return self.words

    def _value(self, scalar: Scalar) -> int:
        if scalar.op == "constant":
            return int(scalar.value)
        if scalar.op == "index":
            return self.indices[scalar]
        words = self._words()
        if words[0]:
            raise _Stopped
        return int(words[self.plan.variables[scalar] :].view(scalar.dtype)[0])

    def _steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case ForeignCall():
                    self._call(step)
                case Choose(condition, (then, otherwise)):
                    self._steps(then if self._value(condition) else otherwise)
                case Repeat(loop, body):
                    for index in range(self._value(loop.count))[:: -1 if loop.reverse else 1]:
                        if loop.proceed and not self._value(loop.proceed):
                            break
                        self.indices[loop.index] = index
                        self._steps(body)

    def _launch(self, launch: Launch) -> None:
        function, resident = self.launcher.stage(launch.name)
        own = [x for x in launch.parameters if isinstance(x, Buffer) and is_interleaved(x)]
        affordable = GRID.scratch_bytes // (sum(map(self._bytes_of, own)) or 1)
        wanted = min(
            launch.count, resident * GRID.block * (1 if own else GRID.waves), affordable or 1
        )
        block = 1 if launch.count == 1 else GRID.block if wanted > GRID.block else GRID.warp
        blocks = -(-wanted // block)
        threads = -(-blocks * block // GRID.warp) * GRID.warp
        scratch = {x: self._allocate(self._bytes_of(x) * threads) for x in own}

        def argument(parameter: Parameter) -> int:
            if isinstance(parameter, Capacity):
                return self.capacities[parameter.tape]
            if isinstance(parameter, Scalar):
                return self.indices[parameter]
            array, offset = (scratch[parameter], 0) if parameter in own else self._memory(parameter)
            return self.gpu.address(array) + offset

        arguments = self.gpu.address(self.context), *map(argument, launch.parameters)
        function((blocks,), (block,), arguments)

    def _call(self, call: ForeignCall) -> None:
        routine = call.function
        assert isinstance(routine, DeviceRoutine)
        types = (*routine.inputs, *routine.outputs)
        arrays = list(map(self._array, call.buffers, call.args, types))
        routine.run(self.gpu.xp, arrays[: len(routine.inputs)], arrays[len(routine.inputs) :])

    def _array(self, buffer: Buffer, first: Scalar, type: Type) -> Any:
        whole, start = self._memory(buffer)
        start += self._value(first) * buffer.dtype.itemsize
        part = whole.reshape(-1).view(np.uint8)[start : start + type.size * type.dtype.itemsize]
        return part.view(type.dtype).reshape(type.shape)

"""Carries out a plan: fills in the context, sends it to the device, and launches the stages.

Small inputs from the host, and small outputs for it, travel with the context in one copy.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tangens.compiler.cuda.device import Geometry, Gpu
from tangens.compiler.cuda.library import DeviceRoutine
from tangens.compiler.cuda.plan import (
    ARENA,
    FIRST_SLOT,
    PAYLOAD,
    STATUS,
    WIDEST_ACCESS,
    Choose,
    Launch,
    Repeat,
    Step,
    Word,
    aligned,
)
from tangens.compiler.cuda.program import GpuProgram
from tangens.compiler.kernel.ir import Buffer, ForeignCall, Scalar
from tangens.compiler.native.runtime import INTERRUPTED
from tangens.compiler.schedule.cost import block_work
from tangens.core.machine import GRID
from tangens.core.types import Type


class Sizes(NamedTuple):
    """All that follows from the capacities of the tapes."""

    arena_bytes: int
    words: dict[Word, int]
    """The capacities, and the offsets of the tapes and of scratch memory."""
    geometries: dict[Launch, Geometry]


class _Stopped(Exception):
    """A stage has failed, so the host has nothing to decide by."""


class Context:
    """For calls with these inputs `on_host`, and these outputs `for_host`."""

    def __init__(
        self,
        program: GpuProgram,
        gpu: Gpu,
        sizes: Sizes,
        on_host: Sequence[bool],
        for_host: frozenset[int],
        constants: Sequence[Any],
        tables: Sequence[Any],
    ) -> None:
        self._plan, self._gpu, self._sizes, self._for_host = program.plan, gpu, sizes, for_host
        inputs, self._outputs = program.graph.input_types, program.graph.output_types
        self._first_output = FIRST_SLOT + len(inputs)
        first_table = self._first_output + len(self._outputs)
        self._size = aligned(8 * (first_table + len(tables) + len(self._plan.words)))
        packed_inputs = self._pack(inputs, [at for at, flag in enumerate(on_host) if flag])
        packed_outputs = self._pack(self._outputs, sorted(for_host))

        self._sent, self._received = np.zeros((2, self._size // 8), np.int64)
        self._source, self._target = self._sent.ctypes.data, self._received.ctypes.data
        self._words = self._sent.data
        self._memory = gpu.allocate(self._size)
        self._address: int = self._memory.ptr
        for first, packed in (FIRST_SLOT, packed_inputs), (self._first_output, packed_outputs):
            for at, offset in packed.items():
                self._words[first + at] = self._address + offset
        for first, arrays in (FIRST_SLOT + len(on_host), constants), (first_table, tables):
            for word, array in enumerate(arrays, first):
                self._words[word] = gpu.address(array)
        for held, word in self._plan.words.items():
            self._words[word] = min(sizes.words.get(held, 0), 2**62)

        self._packed_inputs = list(_views(self._sent, inputs, packed_inputs).items())
        self._packed_outputs = _views(self._received, self._outputs, packed_outputs)
        self._other_inputs = [at for at in range(len(on_host)) if at not in packed_inputs]
        self._is_long = block_work(self._plan.kernel.body) > GRID.long_run
        can_fail = self._plan.kernel.faults or self._plan.tapes or self._is_long
        self._waits = bool(can_fail or for_host)
        self._graphs: dict[Launch, Callable[[Any], None]] = {}
        """By their first launches."""
        self._indices: dict[Scalar, int] = {}

    def _pack(self, types: Sequence[Type], places: Sequence[int]) -> dict[int, int]:
        """Makes room for those that are small, and gives their offsets."""
        offsets = {}
        for at in places:
            if (size := types[at].size * types[at].dtype.itemsize) <= GRID.largest_packed:
                offsets[at], self._size = self._size, self._size + aligned(size)
        return offsets

    def run(
        self, args: Sequence[Any], targets: Mapping[int, Any], stream: Any
    ) -> tuple[int, int, list[Any]]:
        """The status, its payload and the outputs. If nothing can fail, it does not wait."""
        gpu, words, copies = self._gpu, self._words, []
        xp, address_of = gpu.xp, gpu.address
        for at, view in self._packed_inputs:
            view[...] = args[at]
        for at in self._other_inputs:
            x = args[at]
            if (
                not (gpu.holds(x) and x.flags.c_contiguous)
                or (address := address_of(x)) % WIDEST_ACCESS
            ):
                copies.append(xp.array(x, order="C"))
                address = address_of(copies[-1])
            words[FIRST_SLOT + at] = address
        outputs = []
        for at, type in enumerate(self._outputs):
            if (output := self._packed_outputs.get(at)) is None:
                output = targets[at] if at in targets else xp.ndarray(type.shape, type.dtype)
                words[self._first_output + at] = address_of(output)
            outputs.append(output)
        if self._sizes.arena_bytes:
            arena = gpu.allocate(self._sizes.arena_bytes)
            words[ARENA] = arena.ptr

        gpu.upload(self._address, self._source, self._size, stream)
        try:
            self._steps(self._plan.steps, stream)
            if self._waits:
                self._receive(stream)
        except _Stopped:
            return int(self._received[STATUS].astype(np.int32)), int(self._received[PAYLOAD]), []
        except KeyboardInterrupt:
            gpu.overwrite(self._address, np.array([INTERRUPTED], np.int32))
            raise
        for at in self._for_host:
            outputs[at] = outputs[at].copy() if at in self._packed_outputs else outputs[at].get()
        return 0, 0, outputs

    def _receive(self, stream: Any) -> None:
        if self._is_long:
            self._gpu.wait(stream)
        self._gpu.download(self._target, self._address, self._size, stream)
        if self._received.item(STATUS) % 2**32:
            raise _Stopped

    def _value(self, scalar: Scalar, stream: Any) -> int:
        """The host waits for the device only if it cannot work the value out."""
        if scalar.op == "constant":
            return int(scalar.value)
        if scalar.op == "index":
            return self._indices[scalar]
        if scalar.op == "affine" and all(x.op == "index" for x in scalar.args):
            indices, factors, offset = scalar.as_affine()
            return offset + sum(self._indices[x] * n for x, n in zip(indices, factors))
        self._receive(stream)
        return int(self._received[self._plan.words[scalar] :].view(scalar.dtype)[0])

    def _steps(self, steps: Sequence[Step], stream: Any) -> None:
        for step in steps:
            match step:
                case tuple():
                    (self._graphs.get(step[0]) or self._record(step))(stream)
                case ForeignCall():
                    self._call(step, stream)
                case Choose(condition, (then, otherwise)):
                    self._steps(then if self._value(condition, stream) else otherwise, stream)
                case Repeat(loop, body):
                    for index in range(self._value(loop.count, stream))[
                        :: -1 if loop.reverse else 1
                    ]:
                        if loop.proceed and not self._value(loop.proceed, stream):
                            break
                        self._set_index(loop.index, index, stream)
                        self._steps(body, stream)

    def _record(self, launches: Sequence[Launch]) -> Callable[[Any], None]:
        geometries = [self._sizes.geometries[launch] for launch in launches]
        return self._graphs.setdefault(launches[0], self._gpu.record(geometries, self._address))

    def _set_index(self, index: Scalar, value: int, stream: Any) -> None:
        self._indices[index] = value
        if word := self._plan.words.get(index):
            self._words[word] = value
            self._gpu.upload(self._address + 8 * word, self._source + 8 * word, 8, stream)

    def _call(self, call: ForeignCall, stream: Any) -> None:
        routine = call.function
        assert isinstance(routine, DeviceRoutine)
        starts = [
            self._start(buffer) + self._value(first, stream) * buffer.dtype.itemsize
            for buffer, first in zip(call.buffers, call.args)
        ]
        arrays = list(map(self._gpu.view, starts, (*routine.inputs, *routine.outputs)))
        routine.run(self._gpu.xp, arrays[: len(routine.inputs)], arrays[len(routine.inputs) :])

    def _start(self, buffer: Buffer) -> int:
        if buffer.slot is not None:
            return self._words[FIRST_SLOT + buffer.slot]
        offsets = self._sizes.words if buffer.is_tape else self._plan.offsets
        return self._words[ARENA] + offsets[buffer]


def _views(words: Any, types: Sequence[Type], offsets: dict[int, int]) -> dict[int, Any]:
    return {at: np.ndarray(types[at].shape, types[at].dtype, words, x) for at, x in offsets.items()}

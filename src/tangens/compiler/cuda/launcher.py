"""A program on one GPU. Memory comes from CuPy's pool as a call needs it, and goes back there."""

from collections.abc import Mapping, Sequence
from threading import get_ident
from typing import Any

from tangens.compiler.cuda.context import Context, Sizes
from tangens.compiler.cuda.device import Geometry, Gpu
from tangens.compiler.cuda.layout import ARENA_ALIGNMENT
from tangens.compiler.cuda.plan import TAPE_FULL, Capacity, Launch, Word, aligned
from tangens.compiler.cuda.program import GpuProgram
from tangens.compiler.kernel.ir import Buffer
from tangens.core.errors import explain
from tangens.core.machine import GRID
from tangens.core.types import Value

_MOST_CONTEXTS = 16


class Launcher:
    """The program's last inputs are the `constants`."""

    def __init__(self, program: GpuProgram, gpu: Gpu, constants: Sequence[Value]) -> None:
        self._program, self._plan, self._gpu = program, program.plan, gpu
        self._module = gpu.load(program.llvm, program.assembly)
        self._constants, self._tables = (
            [gpu.xp.asarray(x, order="C") for x in arrays]
            for arrays in (constants, self._plan.kernel.tables)
        )
        gpu.wait(gpu.stream())  # Calls on other streams use these too.
        self._contexts: dict[object, Context] = {}
        self._resize(dict.fromkeys(self._plan.tapes, GRID.first_tape_rows))

    def __call__(
        self, args: Sequence[Any], targets: Mapping[int, Any], for_host: frozenset[int]
    ) -> list[Any]:
        """The outputs: in the `targets` that are given, and NumPy's at the places `for_host`."""
        stream = self._gpu.stream()
        # Calls on one stream take turns, so they can share a context.
        key = get_ident(), stream.ptr, for_host, *map(type, args)
        try:
            while True:
                context = self._contexts.get(key) or self._new_context(key, args, for_host)
                status, payload, outputs = context.run(args, targets, stream)
                if status != TAPE_FULL:
                    break
                tape = self._plan.tapes[payload]
                self._resize(self._capacities | {tape: self._capacities[tape] * GRID.tape_growth})
        except MemoryError as error:
            self._resize(dict.fromkeys(self._plan.tapes, GRID.first_tape_rows))
            cure = "Use smaller arrays, or tg.checkpoint to keep less of a long loop."
            raise MemoryError(explain(f"the GPU ran out of memory: {error}", cure)) from None
        if status:
            raise self._plan.kernel.faults[status - 1].error(payload)
        return outputs

    def _new_context(self, key: object, args: Sequence[Any], for_host: frozenset[int]) -> Context:
        on_host = [not self._gpu.holds(x) for x in args]
        fixed = self._constants, self._tables
        context = Context(self._program, self._gpu, self._sizes, on_host, for_host, *fixed)
        self._contexts = dict([*self._contexts.items(), (key, context)][-_MOST_CONTEXTS:])
        return context

    def _resize(self, capacities: dict[Buffer, int]) -> None:
        """Lay out the arena for tapes of these lengths. The stages share their scratch space."""
        self._capacities, geometries = capacities, {}
        words: dict[Word, int] = {Capacity(tape): rows for tape, rows in capacities.items()}
        start = self._plan.arena_bytes
        for tape in self._plan.tapes:
            if not tape.block.in_threads:
                words[tape], start = start, start + aligned(self._bytes(tape), ARENA_ALIGNMENT)
        size = start
        for launch in self._plan.launches:
            geometries[launch] = _, blocks, threads, _ = self._geometry(launch)
            end = start
            for buffer in launch.scratch:
                words[buffer] = end
                end += aligned(blocks * self._for_block(buffer, threads), ARENA_ALIGNMENT)
            size = max(size, end)
        self._sizes = Sizes(min(size, 2**60), words, geometries)
        self._contexts = {}

    def _bytes(self, buffer: Buffer) -> int:
        return aligned(buffer.size * buffer.dtype.itemsize) * self._capacities.get(buffer, 1)

    def _for_block(self, scratch: Buffer, threads: int) -> int:
        return self._bytes(scratch) * (aligned(threads, GRID.warp) if scratch.block.in_lanes else 1)

    def _geometry(self, launch: Launch) -> Geometry:
        """Where scratch memory would be too large, fewer threads take turns."""

        def affordable(threads: int) -> int:
            each = sum(self._for_block(buffer, threads) for buffer in launch.scratch)
            return GRID.scratch_bytes // (each or 1)

        function = self._gpu.stage(self._module, launch.name)
        threads = launch.threads if affordable(launch.threads) else min(launch.threads, GRID.warp)
        waves = 1 if launch.scratch or launch.is_cooperative else GRID.waves
        most = self._gpu.resident_blocks(function, threads) * waves
        blocks = min(launch.blocks, most, affordable(threads) or 1)
        return Geometry(function, blocks, threads, launch.is_cooperative)

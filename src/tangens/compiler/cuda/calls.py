"""How a call under `jit(device="cuda")` takes its arguments and gives its results.

If any argument is on the GPU, the results stay there. If none is, they are NumPy's.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tangens.compiler.cuda.device import Gpu, current_gpu
from tangens.compiler.cuda.launcher import Launcher
from tangens.compiler.cuda.plan import WIDEST_ACCESS
from tangens.compiler.cuda.program import GpuProgram, compile_for_gpu
from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.invocation import Invocation
from tangens.compiler.pipeline import Program
from tangens.compiler.specialization import Specialization
from tangens.control.execution import is_jit_disabled
from tangens.core.boundary import OVERLAPPING, write_back
from tangens.core.caching import cached_property
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import current, is_tracing
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.transforms.derivatives import is_generator
from tangens.tree.containers import flatten_open

_CUDA_MEMORY = 2, 13  # DLPack's kinds of device: a GPU's own memory, and managed memory.
_is_tracing = ContextVar("tracing_for_gpu", default=False)


def _is_on_gpu(leaf: Any) -> bool:
    is_foreign = type(leaf) is not np.ndarray and hasattr(leaf, "__dlpack_device__")
    return is_foreign and leaf.__dlpack_device__()[0] in _CUDA_MEMORY


def _stand_in(array: Any) -> Value:
    """A plain array of the same type, which takes no memory."""
    return np.ndarray(
        array.shape, array.dtype, bytearray(array.dtype.itemsize), 0, (0,) * array.ndim
    )


class GpuSpecialization(Specialization):
    @cached_property
    def program(self) -> GpuProgram:
        return compile_for_gpu(self.traced.graph)

    @cached_property
    def _launchers(self) -> dict[Gpu, Launcher]:
        return {}

    @cached_property
    def _in_generators(self) -> set[int]:
        """The results that are a generator's state, which lives on the host."""
        numbers = self.traced.result.rebuild(map(np.int64, range(len(self.traced.result.values))))
        generators = filter(is_generator, flatten_open(numbers, is_generator)[0])
        return {int(at) for at in flatten_open(list(generators))[0]}

    def run_on(self, gpu: Gpu, inputs: Sequence[Any]) -> Any:
        traced, count = self.traced, len(self.traced.result.values)
        if gpu not in self._launchers:
            self._launchers[gpu] = Launcher(self.program, gpu, traced.captured)
        there = {at: x for at, x in enumerate(inputs) if gpu.holds(x)}
        written = dict(zip(traced.written, range(count, count + len(traced.written))))
        for at in written.keys() & there.keys():
            if any(gpu.xp.may_share_memory(there[at], x) for to, x in there.items() if to != at):
                raise ValueError(explain(*OVERLAPPING))
        targets = {to: there[at] for at, to in written.items() if self._can_fill(gpu, at, there)}
        args = [x if at in there else operand(x) for at, x in enumerate(inputs)]
        for_host = {*(self._in_generators if there else range(count))}
        for_host |= {to for at, to in written.items() if at not in there}
        outputs = self._launchers[gpu](args, targets, for_host)
        for at, to in written.items():
            if at in there and to not in targets:
                there[at][...] = outputs[to]
        write_back(
            inputs, {at: outputs[to] for at, to in written.items() if to in for_host}, self.roots
        )
        return traced.result.rebuild(
            x[()] if at in for_host else x for at, x in enumerate(outputs[:count])
        )

    def _can_fill(self, gpu: Gpu, at: int, there: dict[int, Any]) -> bool:
        """Whether an argument's new value can be made right in it, as its old one is not read."""
        graph = self.traced.graph
        if at not in there or graph.parameters[at] in graph.used:
            return False
        return bool(there[at].flags.c_contiguous and gpu.address(there[at]) % WIDEST_ACCESS == 0)


class GpuDispatcher(Dispatcher):
    device = "cuda"

    @entry_point
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if is_jit_disabled() or _is_tracing.get():
            return super().__call__(*args, **kwargs)
        if is_tracing():
            cause = (
                f"{name_of(self.function)} is compiled for a GPU, but called under {current().name}"
            )
            cure = 'Make jit the outermost transformation, as in jit(grad(f), device="cuda").'
            raise NotImplementedError(explain(cause, cure))
        gpu, invocation = current_gpu(), self.invocation(args, kwargs)
        there = self._set_aside(invocation, lambda: gpu)
        specialization = self.specialization(invocation)
        assert isinstance(specialization, GpuSpecialization)
        pairs = enumerate(zip(invocation.leaves, invocation.is_input))
        return specialization.run_on(gpu, [there.get(at, x) for at, (x, flag) in pairs if flag])

    def _set_aside(self, invocation: Invocation, get_gpu: Callable[[], Gpu]) -> dict[int, Any]:
        """Take out the arrays that are on the GPU. Tracing sees plain ones in their places."""
        there = {}
        for at, leaf in enumerate(invocation.marked):
            if _is_on_gpu(leaf):
                there[at] = get_gpu().adopt(leaf)
                invocation.marked[at] = invocation.leaves[at] = _stand_in(there[at])
        return there

    def inspect(self, invocation: Invocation) -> Program:
        self._set_aside(invocation, current_gpu)
        return super().inspect(invocation)

    def _trace(self, invocation: Invocation) -> Specialization:
        token = _is_tracing.set(True)
        try:
            return GpuSpecialization(self.function, invocation)
        finally:
            _is_tracing.reset(token)

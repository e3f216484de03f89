"""Runs on the GPU a graph that the CPU was to run, because it calls a function compiled for one.

The whole graph goes, so that a map or a loop of such calls is launched once and copies no arrays
between its steps. What is left for the CPU is one call of Python.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tangens.compiler.cuda import device
from tangens.compiler.cuda.device import Gpu
from tangens.compiler.cuda.launcher import Launcher
from tangens.compiler.cuda.program import GpuProgram, compile_for_gpu
from tangens.control.in_python import InPython
from tangens.core.graph import Graph
from tangens.core.rewriting import closed_graph
from tangens.core.types import Type, Value


@dataclass(frozen=True, eq=False)
class _OnGpu(InPython):
    inputs: tuple[Type, ...]
    outputs: tuple[Type, ...]
    program: GpuProgram
    launchers: dict[Gpu, Launcher] = field(default_factory=dict)

    def fill(self, args: Sequence[Value], results: Sequence[Value]) -> None:
        if (gpu := device.current_gpu()) not in self.launchers:
            self.launchers[gpu] = Launcher(self.program, gpu, ())
        outputs = self.launchers[gpu](args, {}, frozenset(range(len(results))))
        for result, output in zip(results, outputs):
            result[...] = output

    def __str__(self) -> str:
        return "on_gpu"


def offloaded(graph: Graph) -> Graph:
    function = _OnGpu(tuple(graph.input_types), tuple(graph.output_types), compile_for_gpu(graph))
    return closed_graph(function.bind, graph.input_types)

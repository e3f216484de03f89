"""The way from a graph to PTX and a plan for launching it."""

from dataclasses import dataclass
from functools import partial

from tangens.compiler.cuda.library import CUBLAS, expand_for_gpu
from tangens.compiler.cuda.plan import Plan
from tangens.compiler.cuda.ptx import TARGET, ptx_of
from tangens.compiler.cuda.stages import plan
from tangens.compiler.lowering.program import lower
from tangens.compiler.passes.inline import inline
from tangens.compiler.passes.layouts import lay_out_invariants
from tangens.compiler.passes.nests import nest_arrays
from tangens.compiler.passes.products import plan_products
from tangens.compiler.pipeline import Pass, improved
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION
from tangens.core.types import SMALL

_OWN_PASSES: dict[Pass, Pass] = {
    inline: partial(inline, expand=expand_for_gpu),
    lay_out_invariants: lambda graph: graph,
    nest_arrays: partial(nest_arrays, widest_row=SMALL),
    plan_products: partial(plan_products, library=CUBLAS),
}


@dataclass(frozen=True)
class GpuProgram:
    graph: Graph
    """As the passes left it."""
    plan: Plan
    assembly: str
    """The PTX."""

    @property
    def llvm(self) -> str:
        return self.plan.llvm


def compile_for_gpu(graph: Graph) -> GpuProgram:
    graph = improved(graph, _OWN_PASSES)
    staged = plan(EVALUATION.run(lower, graph, for_gpu=True), TARGET)
    return GpuProgram(graph, staged, ptx_of(staged.llvm))

"""The way from a graph to machine code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

from tangens.compiler.emit.analysis import work
from tangens.compiler.emit.statements import emit
from tangens.compiler.lowering.program import lower
from tangens.compiler.meanwhile import beside_import
from tangens.compiler.native.pool import pool_for
from tangens.compiler.native.runtime import OUT_OF_MEMORY, runtime
from tangens.compiler.native.target import Target, assembly, current_target, load
from tangens.compiler.passes.columns import rows_outermost
from tangens.compiler.passes.fuse import fuse_maps
from tangens.compiler.passes.hoist import hoist
from tangens.compiler.passes.inline import inline
from tangens.compiler.passes.layouts import lay_out_invariants
from tangens.compiler.passes.merge import merge_loops
from tangens.compiler.passes.nans import mark_nans
from tangens.compiler.passes.nests import nest_arrays
from tangens.compiler.passes.products import plan_products
from tangens.compiler.passes.prune import prune
from tangens.compiler.passes.reshapes import sink_reshapes
from tangens.compiler.passes.split import split_complex
from tangens.control.in_python import EXCEPTIONS, RAISED_IN_PYTHON
from tangens.core.collecting import without_collections
from tangens.core.errors import explain
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION, nan_watch
from tangens.core.tracebacks import entry_point
from tangens.core.types import Value
from tangens.primitives.foreign import ForeignFunction
from tangens.primitives.logic import Fault

Pass = Callable[[Graph], Graph]
PASSES: list[Pass] = [
    inline,
    fuse_maps,
    merge_loops,
    prune,
    split_complex,
    plan_products,
    sink_reshapes,
    rows_outermost,
    lay_out_invariants,
    hoist,
    nest_arrays,
]

_WORTH_RELEASING_GIL = 50_000


@dataclass(frozen=True)
class Program:
    """A compiled graph. Its code is freed with it."""

    graph: Graph
    """As the passes left it."""
    llvm: str
    target: Target
    library: Any
    tables: list[Value]
    faults: list[Fault]
    functions: list[ForeignFunction]
    is_long: bool

    @property
    def assembly(self) -> str:
        return assembly(self.llvm, self.target)

    @entry_point
    def report(self, status: int, culprit: int) -> NoReturn:
        """Raise the error that the kernel ended with."""
        if status == RAISED_IN_PYTHON:
            raise EXCEPTIONS.pop(culprit)
        if status == OUT_OF_MEMORY:
            cure = (
                "Use smaller arrays, or tg.checkpoint to keep less of a long loop for its gradient."
            )
            raise MemoryError(explain("compiled code ran out of memory", cure))
        raise self.faults[status - 1].error(culprit)


def improved(graph: Graph, replaced: Mapping[Pass, Pass]) -> Graph:
    """The graph after the passes, some of which a back end may have replaced by its own."""
    for improve in [mark_nans, *PASSES] if nan_watch() else PASSES:
        graph = replaced.get(improve, improve)(graph)
    return graph


@without_collections()
def compile_graph(graph: Graph) -> Program:
    return EVALUATION.run(_generate, improved(graph, {}), current_target())


@lru_cache(maxsize=64)
def _generate(graph: Graph, target: Target) -> Program:
    kernel = lower(graph)
    text = emit(kernel, target)
    imports = runtime() | (pool_for(kernel.functions) if "@tangens_parallel" in text else {})
    imports |= {f"foreign{at}": function.address for at, function in enumerate(kernel.functions)}
    library = beside_import(lambda: load(text, target, ["kernel"], imports))
    is_long = work(kernel.body) > _WORTH_RELEASING_GIL
    return Program(
        graph, text, target, library, kernel.tables, kernel.faults, kernel.functions, is_long
    )

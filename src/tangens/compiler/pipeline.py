"""The way from a graph to machine code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, NoReturn

from tangens.compiler.emit.statements import emit
from tangens.compiler.lowering.program import lower, schedule_of
from tangens.compiler.native.pool import pool_for
from tangens.compiler.native.runtime import OUT_OF_MEMORY, runtime
from tangens.compiler.native.target import Target, assembly, current_target, load
from tangens.compiler.passes.batch_last import keep_batch_last
from tangens.compiler.passes.columns import rows_outermost
from tangens.compiler.passes.fuse import fuse_maps
from tangens.compiler.passes.hoist import hoist
from tangens.compiler.passes.journals import keep_journals
from tangens.compiler.passes.layouts import lay_out_invariants
from tangens.compiler.passes.merge import merge_loops
from tangens.compiler.passes.nests import nest_arrays
from tangens.compiler.passes.outer_products import defer_outer_products
from tangens.compiler.passes.precompute import precompute
from tangens.compiler.passes.products import Multiply, by_blas, plan_products
from tangens.compiler.passes.prune import prune
from tangens.compiler.passes.reshapes import sink_reshapes
from tangens.compiler.passes.scatters import defer_scatters
from tangens.compiler.passes.selects import convert_branches
from tangens.compiler.passes.size_limit import limit_size
from tangens.compiler.passes.slices import distribute, fuse_stores
from tangens.compiler.passes.split import split_complex
from tangens.compiler.passes.tapes import cut_tapes
from tangens.compiler.passes.transposes import transpose_matrices
from tangens.compiler.passes.vector_products import expand_vector_products
from tangens.compiler.schedule.cost import block_work
from tangens.compiler.schedule.plans import Schedule
from tangens.control.in_python import EXCEPTIONS, RAISED_IN_PYTHON
from tangens.core.collecting import without_collections
from tangens.core.errors import explain
from tangens.core.graph import Graph
from tangens.core.inlining import Expand, as_declared, inline
from tangens.core.interpreter import EVALUATION
from tangens.core.machine import CPU, Machine
from tangens.core.tracebacks import entry_point
from tangens.core.types import Value
from tangens.primitives.foreign import ForeignFunction
from tangens.primitives.logic import Fault

Pass = Callable[[Graph], Graph]


def passes_for(
    machine: Machine, expand: Expand = as_declared, by_library: Multiply | None = None
) -> list[Pass]:
    """The passes, in order. A back end may expand primitives and multiply matrices its own way."""
    return [
        limit_size,
        partial(inline, expand=expand),
        fuse_maps,
        merge_loops,
        prune,
        split_complex,
        partial(cut_tapes, machine=machine),
        partial(convert_branches, machine=machine),
        fuse_stores,
        distribute,
        partial(transpose_matrices, machine=machine),
        partial(defer_outer_products, machine=machine),
        partial(expand_vector_products, machine=machine),
        partial(keep_batch_last, machine=machine),
        partial(plan_products, machine=machine, by_library=by_library or partial(by_blas, machine)),
        *([defer_scatters] if machine.grid else []),
        sink_reshapes,
        partial(rows_outermost, machine=machine),
        partial(lay_out_invariants, machine=machine),
        hoist,
        partial(precompute, machine=machine),
        partial(nest_arrays, machine=machine),
        partial(keep_journals, machine=machine),
    ]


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
    without: "Callable[[str], Program] | None" = None
    """If it makes assumptions, this compiles the same graph without one of them."""

    @property
    def assembly(self) -> str:
        return assembly(self.llvm, self.target)

    @property
    def schedule(self) -> Schedule:
        """What was stored, fused, tiled, vectorized and threaded."""
        return schedule_of(self.graph, machine_of(self.target))

    @entry_point
    def report(self, status: int, payload: int) -> NoReturn:
        """Raise the error that the kernel ended with."""
        if status == RAISED_IN_PYTHON:
            raise EXCEPTIONS.pop(payload)
        if status == OUT_OF_MEMORY:
            cure = (
                "Use smaller arrays, or tg.checkpoint to keep less of a long loop for its gradient."
            )
            raise MemoryError(explain("compiled code ran out of memory", cure))
        raise self.faults[status - 1].error(payload)


def improved(graph: Graph, passes: Sequence[Pass]) -> Graph:
    for improve in passes:
        graph = improve(graph)
    return graph


def machine_of(target: Target) -> Machine:
    """The description of a CPU, with this one's vectors."""
    return replace(
        CPU,
        vector_bytes=target.vector_bytes,
        has_masks=target.has_masks,
        forced_width=target.forced_width,
    )


@without_collections()
def compile_graph(graph: Graph, expand: Expand = as_declared) -> Program:
    return EVALUATION.run(_generate, improved(graph, passes_for(CPU, expand)), current_target())


@lru_cache(maxsize=64)
def _generate(graph: Graph, target: Target) -> Program:
    machine = machine_of(target)
    kernel = lower(graph, machine)
    text = emit(kernel, machine)
    imports = runtime() | (pool_for(kernel.functions) if "@tangens_parallel" in text else {})
    imports |= {f"foreign{at}": function.address for at, function in enumerate(kernel.functions)}
    library = load(text, target, ["kernel"], imports)
    is_long = block_work(kernel.body) > machine.worth_releasing_gil
    return Program(
        graph, text, target, library, kernel.tables, kernel.faults, kernel.functions, is_long
    )

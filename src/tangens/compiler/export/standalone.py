"""A kernel that needs no Python, no threads and no library but C's."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tangens.compiler.emit.statements import emit
from tangens.compiler.kernel.ir import Kernel
from tangens.compiler.lowering.program import lower
from tangens.compiler.native.records import declared, load_word
from tangens.compiler.native.runtime import runtime_text
from tangens.compiler.native.target import Target
from tangens.compiler.pipeline import improved, machine_of, passes_for
from tangens.control.call import gpu_call
from tangens.core.errors import attributed_to, explain
from tangens.core.graph import Graph, Node
from tangens.core.inlining import inline
from tangens.core.interpreter import EVALUATION, Standalone
from tangens.core.machine import CPU, NEVER
from tangens.core.types import Value
from tangens.primitives.foreign import foreign

_WITHOUT_BLAS = replace(CPU, worth_library=NEVER, worth_library_in_loop=NEVER)

# A loop's chunks run in turn. They are the same chunks as on threads, so sums keep their bits.
_RUNTIME = f"""
define void @tangens_parallel(ptr %task, ptr %slots, ptr %context, i64 %chunks) {{
  %claims = alloca [2 x i64]
  %both = insertvalue [2 x i64] zeroinitializer, i64 %chunks, 1
  store [2 x i64] %both, ptr %claims
  call void %task(ptr %slots, ptr %context, ptr %claims)
  ret void
}}

define i64 @tangens_claim(ptr %claims) {{
  {load_word("next", "claims", 0, "i64")}{load_word("end", "claims", 8, "i64")}
  %following = add i64 %next, 1
  store i64 %following, ptr %claims
  %remains = icmp slt i64 %next, %end
  %chunk = select i1 %remains, i64 %next, i64 -1
  ret i64 %chunk
}}

define ptr @tangens_borrow(i64 %size) {{
  %arena = call ptr @tangens_allocate(i64 %size)
  ret ptr %arena
}}

define void @tangens_hand_back(ptr %arena) {{
  call void @tangens_free(ptr %arena)
  ret void
}}

define void @tangens_poll(ptr %context) #0 {{
  ret void
}}

define internal void @use_huge_pages(ptr %fresh, i64 %size) {{
  ret void
}}
"""


def without_libraries(graph: Graph, with_lines: Callable[[], Graph]) -> Graph:
    """The graph after the passes, with every primitive in a form that calls no library.

    Transformations and passes lose the user's lines, so a refusal looks in the graph `with_lines`.
    """
    if any(node.primitive is gpu_call for node in graph.walk()):
        found = next(node for node in with_lines().walk() if node.primitive is gpu_call)
        raise _refusal("a function that is compiled for a GPU", found)
    graph = improved(graph, passes_for(_WITHOUT_BLAS, _expand))
    for what, node in _foreign_calls(graph).items():
        raise _refusal(what, _foreign_calls(inline(with_lines(), _expand)).get(what, node))
    return graph


def _foreign_calls(graph: Graph) -> dict[str, Node]:
    """The first call of each function, by its description."""
    calls: dict[str, Node] = {}
    for node in graph.walk():
        if node.primitive is foreign:
            function = node.params["function"]
            what = f"the callback {function}" if function.is_python else f"LAPACK's {function}"
            calls.setdefault(what, node)
    return calls


def _expand(node: Node, *args: Value) -> Any:
    with Standalone("export"), attributed_to(node.line):
        return node.primitive.expand(*args, **node.params)


def _refusal(what: str, node: Node) -> Exception:
    cure = "An object file has no Python and no library but C's. Compute that outside the function."
    return NotImplementedError(explain(f"{what} cannot be exported", cure, line=node.line))


def modules_for(graph: Graph, target: Target) -> tuple[Kernel, list[str]]:
    """The kernel, and the LLVM modules of it and of its runtime."""
    machine = machine_of(target)
    kernel = EVALUATION.run(lower, graph, machine)
    # Debuggers and profilers need the tables to walk the stack, and Windows's ABI requires them.
    text = emit(kernel, machine, f'uwtable "target-features"="{target.features}"')
    return kernel, [text, declared(runtime_text(_RUNTIME, target))]

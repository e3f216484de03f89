"""Refuses a program whose code would be too large to compile in reasonable time and memory.

Tracing limits the number of operations, but one `sin` expands into some 40 instructions, and one
small `eigh` into thousands. So the size is estimated here, before anything is expanded for good.
"""

from collections.abc import Hashable
from functools import partial
from itertools import islice

from tangens.compiler.schedule.cost import breadth
from tangens.core.errors import UNROLLED, explain
from tangens.core.graph import ITEM, LITERAL, Graph, Node
from tangens.core.inlining import scalar_expansion
from tangens.core.staging import stage_expansion
from tangens.core.types import SMALL
from tangens.primitives.complex import real_dtype
from tangens.primitives.elementwise import Elementwise

MOST_INSTRUCTIONS = 1_500_000
_ALWAYS_SMALL = 500
"""Fewer operations than this are not measured, which spares the usual first call the time."""


def limit_size(graph: Graph) -> Graph:
    first = list(islice(graph.walk(), _ALWAYS_SMALL))
    # A user's own primitive may expand into any number of operations.
    is_small = len(first) < _ALWAYS_SMALL and all(x.primitive.is_builtin or x.bodies for x in first)
    if not is_small and (size := _size(graph, {})) > MOST_INSTRUCTIONS:
        cause = (
            f"this function would compile to about {size:,} instructions, "
            f"and the limit is {MOST_INSTRUCTIONS:,}"
        )
        cure = UNROLLED
        raise RuntimeError(explain(cause, cure, line=graph.nodes[len(graph.nodes) // 2].line))
    return graph


def _size(graph: Graph, known: dict[Hashable, int]) -> int:
    """Equal operations are measured once. A loop's body counts once, however often it runs."""
    total = 0
    for node in graph.nodes:
        if node.primitive not in (ITEM, LITERAL):
            key = node.primitive, *(x.type for x in node.inputs), *node.params.items()
            if key not in known:
                known[key] = _size_of_node(node, known)
            total += known[key]
    return total


def _size_of_node(node: Node, known: dict[Hashable, int]) -> int:
    primitive, types = node.primitive, [x.type for x in node.inputs]
    if node.bodies:
        return sum(_size(body, known) for body in node.bodies)
    if not primitive.is_native:
        expansion = stage_expansion(primitive, types, partial(primitive.expand, **node.params))
        return _size(expansion.graph, known)
    # A small array takes an instruction for each element, and a loop takes about twice as many.
    copies = min(breadth(node), 2 * SMALL)
    if not isinstance(primitive, Elementwise):
        return copies
    if copies > SMALL or "expand" in primitive.rules:  # It goes in a loop, unless it is tiny.
        copies = min(copies, 4)
    if any(x.dtype.kind == "c" for x in types):  # A complex formula takes several real operations.
        copies *= 4
    if "expand" not in primitive.rules:
        return copies
    dtypes = tuple(real_dtype(x.dtype) for x in types)
    return copies * _size(scalar_expansion(primitive, dtypes, tuple(node.params.items())), known)

"""Refuses a program whose code would be too large to compile in reasonable time and memory.

Tracing limits the number of operations, but one `sin` expands into some 40 instructions, and one
small `eigh` into thousands. So the size is estimated here, before anything is expanded for good.
"""

from collections.abc import Hashable
from functools import partial
from itertools import islice

from tangens.core.errors import explain
from tangens.core.graph import ITEM, LITERAL, Graph, Node
from tangens.core.staging import stage_expansion
from tangens.core.types import SMALL, Type
from tangens.primitives.elementwise import Elementwise

MOST_INSTRUCTIONS = 1_500_000
_ALWAYS_SMALL = 500
"""A graph of fewer operations is not measured, which spares the usual first call the time."""


def limit_size(graph: Graph) -> Graph:
    is_long = next(islice(graph.walk(), _ALWAYS_SMALL, None), None)
    if is_long and (size := _size(graph, {})) > MOST_INSTRUCTIONS:
        cause = (
            f"this function would compile to about {size:,} instructions, "
            f"and the limit is {MOST_INSTRUCTIONS:,}"
        )
        cure = "A Python loop is traced step by step. Use tg.scan or tg.fori_loop instead."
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

    def expanded(types: list[Type]) -> int:
        expansion = stage_expansion(primitive, types, partial(primitive.expand, **node.params))
        return _size(expansion.graph, known)

    if not primitive.is_native:
        return expanded(types)
    # A small array takes an instruction for each element, and a loop takes about twice as many.
    copies = min(max((x.size for x in types), default=1), 2 * SMALL)
    if isinstance(primitive, Elementwise) and "expand" in primitive.rules:
        return copies + expanded([Type((), x.dtype) for x in types]) * min(copies, 4)
    return copies

"""Makes each operation number the NaNs that it makes, for `debug_nans`.

y = log(x)     becomes     y = log(x); y = select(y != y, this line's NaN unless x is one, y)
"""

from tangens.control.debug_nans import marked, watched_by
from tangens.core.graph import Graph, GraphBuilder, Node, with_bodies
from tangens.core.rewriting import copy, rewrite, splice_traced
from tangens.core.types import Value


def mark_nans(graph: Graph) -> Graph:
    with watched_by(None):
        return rewrite(graph, _numbering)


def _numbering(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    copied = copy(builder, node, inputs, with_bodies(node.params, mark_nans))
    if node.bodies or not inputs:
        return copied

    def mark(result: Value, *operands: Value) -> list[Value]:
        return [marked(node.primitive, node.line, result, operands)]

    def numbered(result: Node) -> Node:
        if not (result.type.is_float and result.type.size):
            return result
        return splice_traced(builder, mark, [result, *inputs])[0]

    return list(map(numbered, copied))

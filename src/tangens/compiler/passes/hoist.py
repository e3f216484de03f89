"""Moves the work that is the same at every step out of loops and maps.

    map(xs, a, body=(x, a -> x * exp(a)))     becomes     map(xs, exp(a), body=(x, e -> x * e))

What could raise or run for ever stays inside a loop that may take no step, and effects in any.
"""

from tangens.control.map import bounded_map
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import LITERAL, Graph, GraphBuilder, Node
from tangens.core.rewriting import copy, rewrite, rewrite_where, splice
from tangens.primitives.foreign import foreign
from tangens.primitives.linear import broadcast
from tangens.primitives.logic import check


def hoist(graph: Graph) -> Graph:
    return rewrite_where(graph, lambda node: isinstance(node.primitive, Repetition), _hoisted)


def _is_constant(node: Node) -> bool:
    """It costs nothing inside, where its uses can see what it is."""
    return (node.inputs[0] if node.primitive is broadcast else node).primitive is LITERAL


def _hoisted(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    spec = LoopSpec(**node.params)
    body, varying = hoist(spec.body), 1 + spec.carries + spec.sliced
    pinned = [
        x
        for x in body.nodes
        if x.has_effects
        or (not spec.length and (x.bodies or x.primitive in (check, foreign)))
        or (x.primitive is bounded_map and x.types[-1].is_tape)  # No body may capture a tape.
    ]
    staying = body.downstream([*body.parameters[:varying], *pinned])
    kept = [x for x in body.nodes if x in staying or _is_constant(x)]
    used = {*body.outputs, *(source for x in kept for source in x.inputs)}
    handed = [x for x in (*body.parameters, *body.nodes) if x in used and x not in staying]
    handed = [x for x in handed if not _is_constant(x)]

    prologue = Graph(body.parameters[varying:], [x for x in body.nodes if x not in staying], handed)
    captured = splice(builder, prologue, inputs[varying:])
    rest = rewrite(Graph([*body.parameters[:varying], *handed], kept, body.outputs), copy)
    return copy(builder, node, [*inputs[:varying], *captured], {**node.params, "body": rest})

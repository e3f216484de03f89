"""Expressions as Graphviz graphs."""

from typing import Any

from tangens.core.extras import import_extra
from tangens.symbolic.arrays import constant
from tangens.symbolic.expression import Expression, postorder
from tangens.symbolic.notation import label, shown_operands


def to_graphviz(expression: object) -> Any:
    """A `graphviz.Digraph` with one node for each distinct part, which Jupyter draws."""
    graphviz = import_extra("graphviz", "plot")
    graph = graphviz.Digraph(graph_attr={"ordering": "in"})
    names: dict[Expression, str] = {}
    for node in postorder([constant(expression)], shown_operands):
        names[node], operands = f"n{len(names)}", shown_operands(node)
        # Graphviz reads entities such as `&lt;` even in plain labels.
        text = graphviz.escape(label(node).replace("&", "&amp;"))
        graph.node(names[node], text, shape="ellipse" if operands else "box")
        for source in operands:
            graph.edge(names[source], names[node])
    return graph

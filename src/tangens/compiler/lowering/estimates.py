"""How much work a graph is, and whether the rows of a map gain by running side by side."""

from tangens.compiler.kernel.ir import ASSUMED_STEPS
from tangens.control.loop import loop
from tangens.control.map import map_
from tangens.control.repetition import LoopSpec
from tangens.core.graph import ITEM, Graph, Node
from tangens.core.types import SMALL
from tangens.numpy.linalg.generated import Generated
from tangens.primitives.contraction import matmul
from tangens.primitives.foreign import foreign
from tangens.primitives.indexing import write
from tangens.primitives.linear import Linear

_FEWEST_LANES = 4
_WORTH_A_GATHER = 2
"""The least work for each element of a long row, which lanes must gather or scatter."""
_FILLS_PACKETS, _WIDEST_LOOP_STATE = 64, 512


def work_in(graph: Graph) -> float:
    """Roughly how many additions a graph is worth."""
    total: float = len(graph.parameters)
    for node in graph.nodes:
        if node.bodies:
            steps = node.params.get("length", 1)
            total += (ASSUMED_STEPS if steps is None else steps) * max(map(work_in, node.bodies))
        elif node.primitive is not ITEM:
            total += node.primitive.cost * _breadth(node)
    return total


def _breadth(node: Node) -> int:
    """How many elements a node works on at once."""
    if node.primitive is map_:
        return int(node.params["length"])
    if node.primitive is write:
        return int(node.inputs[1].type.size)
    if node.primitive is foreign or isinstance(node.primitive, Generated):
        return int(max((x.type.size for x in node.inputs), default=0) ** 1.5)
    if node.bodies or node.primitive is ITEM:
        return 0
    sources = (
        [] if isinstance(node.primitive, Linear) and "axes" not in node.params else node.inputs
    )
    return int(max(x.type.size for x in (node, *sources)))


def suits_lanes(spec: LoopSpec, row_work: float) -> bool:
    """Whether rows run side by side, rather than each spreading its arrays over the lanes."""
    assert spec.length is not None
    nodes = list(spec.body.walk())
    if any(node.primitive is foreign for node in nodes):  # It needs its arrays packed.
        return False
    steps = [node for node in nodes if node.primitive is loop]
    _, _, rows, _ = spec.split(spec.body.input_types)
    rows += spec.body.output_types[spec.carries :]
    if row_work < _WORTH_A_GATHER * sum(x.size for x in rows if x.size > SMALL):
        return False
    if steps:  # A loop's own results are long, and cheap beside its steps.
        nodes = [inner for node in steps for inner in node.bodies[0].walk()]
    widest = max(map(_breadth, nodes), default=0)
    if widest <= SMALL:
        return spec.length >= (2 if steps else _FEWEST_LANES)
    if widest >= _FILLS_PACKETS > spec.length and all(x.primitive is not matmul for x in nodes):
        return False  # There are too few rows to fill both the lanes and the threads.
    return bool(steps) and widest <= _WIDEST_LOOP_STATE and spec.length >= SMALL

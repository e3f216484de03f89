"""Which tapes are worth replacing, by how many elements their journals would have to hold."""

import math
from collections import defaultdict

from tangens.control.cond import branch
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import ITEM, PARAMETER, Graph, Node
from tangens.core.machine import Machine
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.indexing import write

Result = tuple[Node, int]
"""A node, and which of its results."""

_KEEP_ORDER = {"add", "subtract", "negative", "multiply", "minimum", "maximum", "convert"}
_KEEP_ORDER |= {"check", "select"}
"""The operations on integers after which an index still runs out of range, rather than round."""


def tapes_to_replace(graph: Graph, machine: Machine) -> dict[Result, int]:
    """For each carry that is worth a journal, the result of its loop that is its tape."""
    uses = defaultdict[Result, list[tuple[Node, int] | None]](list)
    for node in graph.nodes:
        for at, source in enumerate(node.inputs):
            if source.primitive is ITEM:
                uses[result_of(source)].append((node, at))
    for output in graph.outputs:
        uses[result_of(output)].append(None)
    found = {}
    for (node, position), (use, *others) in uses.items():
        if others or not use or node.primitive is not loop or use[0].primitive is not loop:
            continue
        spec, back = LoopSpec(**node.params), LoopSpec(**use[0].params)
        carries, row = spec.split(spec.body.parameters)[1], spec.body.outputs[position]
        is_read_back = back.reverse != spec.reverse and 0 < use[1] - back.carries <= back.sliced
        if position < spec.carries or row not in carries or not is_read_back:
            continue
        carry = carries.index(row)
        if row.type.size < machine.worth_a_journal or updated_operand(node, carry) is None:
            continue
        if entries_in_step(spec.body, carry) * machine.journal_work <= row.type.size:
            found[node, carry] = position
    return found


def result_of(node: Node) -> Result:
    return (node.inputs[0], node.params["position"]) if node.primitive is ITEM else (node, 0)


def updated_operand(node: Node, position: int) -> int | None:
    """The operand that a result is, but for some writes to parts of it."""
    if node.primitive is write:
        return 0
    if node.primitive is not branch and (
        node.primitive is not loop or position >= node.params["carries"]
    ):
        return None
    roots = {_root(body, position) for body in node.bodies}
    root = roots.pop() if len(roots) == 1 else None
    if node.primitive is branch:
        return None if root is None else 1 + root
    return root if root == 1 + position else None


def updates(body: Graph, position: int) -> list[Result]:
    """An output, the array that it is an update of, and so on."""
    chain = [result_of(body.outputs[position])]
    while (at := updated_operand(*chain[-1])) is not None:
        chain.append(result_of(chain[-1][0].inputs[at]))
    return chain


def _root(body: Graph, position: int) -> int | None:
    root = updates(body, position)[-1][0]
    return body.parameters.index(root) if root.primitive is PARAMETER else None


def entries_in_step(body: Graph, position: int) -> float:
    return sum(entries(*x) for x in updates(body, position)[:-1])


def entries(node: Node, position: int) -> float:
    """For a result that has an `updated_operand`."""
    if node.primitive is write:
        return int(node.inputs[1].type.size)
    if node.primitive is branch:
        return max(entries_in_step(body, position) for body in node.bodies)
    spec = LoopSpec(**node.params)
    repeated = repeated_writes(spec)
    return sum(
        entries(x, at) * (1 if x in repeated else _steps(spec, x, node.types[position].size))
        for x, at in updates(spec.body, position)[:-1]
    )


def repeated_writes(spec: LoopSpec) -> set[Node]:
    """Those that go to the same place at every step, and so are entered only at the first."""
    body = spec.body
    varying = body.downstream(body.parameters[: 1 + spec.carries + spec.sliced])
    writes = (x for x in body.nodes if x.primitive is write and not spec.reverse)
    return {x for x in writes if varying.isdisjoint(x.inputs[2:])}


def _steps(spec: LoopSpec, update: Node, size: int) -> float:
    """An unknown count is taken for that of one row, unless nothing keeps the loop that short."""
    if spec.length is not None:
        return spec.length
    body = spec.body
    counted = body.downstream(body.parameters[:1])
    integers = (x for x in counted if x.type.dtype.kind in "iu")
    mixing = [
        x
        for x in integers
        if isinstance(x.primitive, Elementwise) and x.primitive.name not in _KEEP_ORDER
    ]
    wandering = body.downstream([*body.parameters[1 : 1 + spec.carries], *mixing])
    indices = [x for x in update.inputs if x.type.dtype.kind == "i" and x.type.size < size]
    is_short = any(x in counted and x not in wandering for x in indices)
    return math.isqrt(size) if is_short or spec.capacity else math.inf

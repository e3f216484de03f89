"""The cost model: how much work a node, a graph or a part of a kernel is.

The unit is one addition of single elements. Each primitive states its `cost` for one element, and
the machine's description has the rest.
"""

import math
from collections.abc import Iterable

from tangens.compiler.kernel.ir import (
    LONGEST_RECORD,
    Block,
    Branch,
    ForeignCall,
    Loop,
    Scalar,
    Statement,
)
from tangens.control.map import map_
from tangens.core.graph import ITEM, Graph, Node
from tangens.core.machine import Machine
from tangens.core.types import SMALL
from tangens.numpy.linalg.generated import Generated
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.foreign import Routine, foreign
from tangens.primitives.indexing import concatenate, read, write
from tangens.primitives.linear import Linear, Reduction

_MATRIX_EXPONENT = 1.5
"""Factoring or multiplying matrices of n elements takes about n to this power."""


def is_gather(node: Node) -> bool:
    return node.primitive is read and any(index.type.shape for index in node.inputs[1:])


def element_work(node: Node, machine: Machine) -> int:
    """The work of computing one element of a node where it is used."""
    if node.primitive in (write, concatenate):
        return machine.piecewise_work
    if is_gather(node):
        return machine.worth_storing
    terms = terms_of(node)
    return node.primitive.cost * terms + 2 * machine.access_work * (terms - 1)


def terms_of(node: Node) -> int:
    """How many terms a reduction or a product combines for each element. Others have one."""
    if node.primitive is matmul:
        return int(node.inputs[0].type.shape[-1])
    if isinstance(node.primitive, Reduction):
        return math.prod(node.inputs[0].type.shape[axis] for axis in node.params["axes"])
    return 1


def access_work(strides: Iterable[int | None], machine: Machine) -> int:
    """The extra work of the loads and stores of a packet, whose lanes lie this far apart."""
    return sum(
        machine.gather_work
        if stride is None or stride > LONGEST_RECORD
        else machine.shuffle_work * (stride > 1)
        for stride in strides
    )


def breadth(node: Node) -> int:
    """How many elements a node works on at once."""
    if node.primitive is map_:
        return int(node.params["length"])
    if node.primitive is write:
        return int(node.inputs[1].type.size)
    if node.primitive is foreign or isinstance(node.primitive, Generated):
        return int(max((x.type.size for x in node.inputs), default=0) ** _MATRIX_EXPONENT)
    if node.bodies or node.primitive is ITEM:
        return 0
    is_view = isinstance(node.primitive, Linear) and "axes" not in node.params
    return int(max(x.type.size for x in (node, *(() if is_view else node.inputs))))


def node_work(node: Node, machine: Machine) -> float:
    if not node.bodies:
        return max(node.primitive.cost, isinstance(node.primitive, Reduction)) * breadth(node)
    return expected_steps(node, machine) * max(graph_work(body, machine) for body in node.bodies)


def expected_steps(node: Node, machine: Machine) -> int:
    """How many times a node runs one of its bodies."""
    steps: int | None = node.params.get("length", 1)
    if steps is not None:
        return steps
    usual = machine.assumed_sparse_row if walks_sparse_row(node) else machine.assumed_steps
    return min(usual, node.params["capacity"] or usual)


def walks_sparse_row(node: Node) -> bool:
    """Whether a loop of unknown length follows indices that it reads, as in a sparse matrix."""
    if node.params.get("length", 0) is not None or node.params["conditional"]:
        return False
    (body,) = node.bodies
    found = body.downstream(x for x in body.nodes if x.primitive is read and not x.type.is_float)
    accesses = (x for x in body.nodes if x.primitive in (read, write))
    return any(not found.isdisjoint(x.inputs[1 + (x.primitive is write) :]) for x in accesses)


def graph_work(graph: Graph, machine: Machine) -> float:
    return len(graph.parameters) + sum(node_work(node, machine) for node in graph.nodes)


def graph_span(graph: Graph, machine: Machine, threads: int, barrier: float) -> float:
    """The work of the longest thread, if `threads` share each large operation and then wait."""
    span = barrier * any(breadth(node) > SMALL for node in graph.nodes)
    for node in graph.nodes:
        if node.bodies and node.primitive is not map_:
            spans = (graph_span(body, machine, threads, barrier) for body in node.bodies)
            span += expected_steps(node, machine) * max(spans)
        elif breadth(node) <= SMALL and not node.bodies:
            span += node_work(node, machine)
        else:
            waits = not (isinstance(node.primitive, Elementwise) or node.primitive.is_view)
            span += node_work(node, machine) / max(min(threads, breadth(node)), 1) + barrier * waits
    return span


def block_work(block: Block) -> float:
    """At most how many statements one run of a kernel's block executes."""
    others = [x for x in block.statements if not isinstance(x, Scalar)]
    return len(block.statements) - len(others) + sum(map(_statement_work, others))


def _statement_work(statement: Statement) -> float:
    if isinstance(statement, Loop):
        count = most_steps(statement)
        return 1 + (count and count * (1 + block_work(statement.body)))
    if isinstance(statement, ForeignCall):
        return 1 + math.pow(sum(buffer.size for buffer in statement.buffers), _MATRIX_EXPONENT)
    return 1 + sum(map(block_work, statement.blocks))


def suits_one_thread(call: ForeignCall, machine: Machine) -> bool:
    """Whether this is a call of BLAS or LAPACK that is not worth waking their threads for."""
    is_small = _statement_work(call) <= machine.worth_library_threads
    return isinstance(call.function, Routine) and is_small and not call.block.in_threads


def loop_shares(body: Block, machine: Machine) -> dict[Loop, float]:
    """For each loop of a kernel, the share of all the statements that are expected to run in it."""
    work: dict[Loop, float] = {}

    def measure(block: Block, runs: float) -> float:
        total = runs * len(block.statements)
        for statement in block.statements:
            if isinstance(statement, Loop):
                steps = most_steps(statement, machine.assumed_steps)
                total += work.setdefault(statement, measure(statement.body, runs * steps))
            else:
                total += sum(measure(side, runs) for side in statement.blocks)
        return total

    whole = measure(body, 1)
    return {loop: own / whole for loop, own in work.items()}


def most_steps(loop: Loop, unknown: float = math.inf) -> float:
    """A loop whose count has no known bound is taken to make `unknown` steps."""
    return unknown if loop.count.high >= 2**62 else max(loop.count.high, 0)


def polls(loop: Loop, machine: Machine) -> bool:
    """Whether a loop may run for so long that it must look for Ctrl-C."""
    return most_steps(loop) * (1 + block_work(loop.body)) > machine.long_run


def unpolled_work(statement: Statement, machine: Machine) -> float:
    """The work that a statement does without counting it towards the next poll."""
    if isinstance(statement, Loop) and polls(statement, machine):
        return 1
    if isinstance(statement, Branch):
        inner = (x for side in statement.blocks for x in side.statements)
        return 1 + sum(unpolled_work(x, machine) for x in inner)
    return _statement_work(statement)

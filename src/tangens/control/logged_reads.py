"""Lets the reverse of a loop keep what its steps read from a large carry, instead of the carry.

Take a loop that carries a matrix of a million elements, and whose step is an inner loop that reads
ten of them and overwrites one. On the way back, each step runs its inner loop again, so it seems
to need the matrix as it was at that step. Taping that is a million elements for each step.

But only the ten values matter. So a first run of the loop stacks them in a *log*. In the body that
is then differentiated, each such read becomes `known_as(read, logged)`: its value is the logged
one, while its derivative still flows to the read, whose transpose needs only the index. Nothing
then uses the matrix's value on the way back, and `prune` removes its tape.

A read in the loop's own body needs none of this, since `loop.py` tapes it directly.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from tangens.control.cond import choose_items
from tangens.control.packing import cut
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import Graph, Node, value_of
from tangens.core.staging import stage
from tangens.core.tracer import operand
from tangens.core.types import SMALL, Type, Value
from tangens.primitives.indexing import read
from tangens.primitives.linear import zeros
from tangens.primitives.logic import known_as


class Reads:
    """The reads in a graph, and in its bodies, from large arrays that depend on `sources`.

    `logs` has the types of what each node logs, and `inner` the reads in each node's bodies.
    """

    def __init__(self, graph: Graph, sources: Collection[Node]) -> None:
        self.graph, reached = graph, graph.downstream(sources)
        self.inner: dict[Node, list[Reads]] = {}
        self.logs: dict[Node, list[Type]] = {}
        for node in graph.nodes:
            large = [x in reached and x.type.size > SMALL for x in node.inputs]
            if node.primitive is read and large[0]:
                self.logs[node] = [node.type]
            elif any(large) and node.bodies and _can_be_logged(node):
                self._descend(node, large)

    def _descend(self, node: Node, large: Sequence[bool]) -> None:
        self.inner[node] = [
            Reads(body, [x for x, flag in zip(body.parameters[::-1], large[::-1]) if flag])
            for body in node.bodies
        ]
        types = [type for reads in self.inner[node] for type in reads.types]
        if types:
            length = node.params.get("length")
            self.logs[node] = types if length is None else [x.stacked(length) for x in types]

    @property
    def types(self) -> list[Type]:
        return [type for types in self.logs.values() for type in types]

    def run(
        self, args: Sequence[Value], given: Iterator[Value] | None
    ) -> tuple[list[Value], list[Value]]:
        """The graph's outputs and its log. With a `given` log, reads take their values from it."""
        values: dict[Node, Any] = dict(zip(self.graph.parameters, args))
        log: list[Value] = []
        for node in self.graph.nodes:
            operands = [values[source] for source in node.inputs]
            own = list(islice(given, len(self.logs.get(node, ())))) if given else None
            if node not in self.logs:
                values[node] = value_of(node, operands)
            elif node.bodies:
                values[node], found = cut(self._run_bodies(node, operands, own), len(node.types))
                log += found
            else:
                log.append(value := value_of(node, operands))
                values[node] = operand(known_as(value, *own)) if own else value
        return [values[output] for output in self.graph.outputs], log

    def _run_bodies(
        self, node: Node, operands: list[Value], given: list[Value] | None
    ) -> list[Value]:
        """A node's results, and then its log."""
        inner = self.inner[node]
        if isinstance(node.primitive, Repetition):
            return inner[0].repeat(node.primitive, LoopSpec(**node.params), operands, given)
        shares = cut(given or [], *(len(reads.types) for reads in inner))

        def one_body(reads: Reads, args: list[Value], share: list[Value]) -> list[Value]:
            outputs, log = reads.run(args, None if given is None else iter(share))
            return [
                *outputs,
                *(
                    x
                    for other in inner
                    for x in (log if other is reads else map(zeros, other.types))
                ),
            ]

        if "branches" not in node.params:
            return one_body(inner[0], operands, shares[0])
        return choose_items(
            operands[0],
            [partial(one_body, reads, operands[1:], share) for reads, share in zip(inner, shares)],
        )

    def repeat(
        self,
        primitive: Repetition,
        spec: LoopSpec,
        operands: Sequence[Value],
        given: list[Value] | None,
    ) -> list[Value]:
        """The results of repeating the graph, and then the log of every step."""
        (count,), carries, sliced, captured = spec.split(operands)

        def step(index: Value, state: list[Value], rows: list[Value]) -> tuple[Any, Any]:
            rows, logged = cut(rows, len(sliced))
            outputs, log = self.run(
                [index, *state, *rows, *captured], None if given is None else iter(logged)
            )
            return outputs[: len(state)], [*outputs[len(state) :], *log]

        state, stacked = primitive.repeat(step, count, carries, [*sliced, *(given or [])], spec)
        return [*state, *stacked]


def _can_be_logged(node: Node) -> bool:
    """A loop of unknown length would log a tape, and a custom rule has its own needs."""
    return node.params.get("length", 0) is not None and "call" not in node.params


def with_logged_reads(
    loop: Repetition, spec: LoopSpec, args: Sequence[Value]
) -> tuple[LoopSpec, list[Value], list[Value]]:
    """An equal loop, with the sliced and the captured operands that it takes after the others."""
    counter, carries, sliced, _ = spec.split(spec.body.parameters)
    reads = Reads(spec.body, carries)
    logged, carried = (
        sum(x.size for x in types) for types in (reads.types, [x.type for x in carries])
    )
    if not any(node.bodies for node in reads.logs) or 4 * logged > carried:
        return spec, [], []
    logs = reads.repeat(loop, spec, args, None)[len(spec.body.outputs) :]
    before = len(counter + carries + sliced)

    def body(*inputs: Value) -> list[Value]:
        own, rows, rest = cut(inputs, before, len(logs))
        return reads.run([*own, *rest], iter(rows))[0]

    types = spec.body.input_types
    graph, constants = stage(body, [*types[:before], *reads.types, *types[before:]], "loop")
    return spec._replace(body=graph, sliced=len(sliced) + len(logs)), logs, constants

"""Replaces a tape of whole arrays by a journal of the elements that were overwritten.

    a, tape = loop(a, body=(a -> write(a, ...), a))
    loop(tape, reverse=True, body=(a -> ...))
                                                                      becomes
    a, marks = loop(a, body=(a -> write(remember(a, ...), ...), the count of entries so far))
    loop(a, marks, reverse=True, body=(a, mark -> a = rewind(a, mark); ...))

Reverse mode makes the first form where a step hands a large carry to an inner loop, as in an LU
factorization. In the second there is one array, which the backward loop takes back in time.

A backward step repeats its forward step, inner loops included, and then goes back through it. So
inside a body too, the *versions* of the array are used in the order of a stack. Those writes go in
the same journal, and a use of an earlier version rewinds to it. A use that does not fit that order
keeps its own operand, which lowering then has to copy.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from tangens.compiler.passes.journals.estimates import Result, result_of, tapes_to_replace
from tangens.compiler.passes.journals.history import History, OutOfOrderError, State, node_of
from tangens.compiler.passes.journals.primitives import blank_tape
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.machine import Machine
from tangens.core.rewriting import copy, has_bodies, rewrite, rewrite_bodies
from tangens.core.types import INT64


def keep_journals(graph: Graph, machine: Machine) -> Graph:
    if not has_bodies(graph):
        return graph
    numbers = count()
    while changed := next(_with_one_journal(graph, machine, numbers), None):
        graph = changed
    return rewrite_bodies(graph, partial(keep_journals, machine=machine))


def _with_one_journal(graph: Graph, machine: Machine, numbers: Iterator[int]) -> Iterator[Graph]:
    for taped in tapes_to_replace(graph, machine):
        with suppress(OutOfOrderError):
            yield _journaled(graph, machine, taped, next(numbers))


def _journaled(graph: Graph, machine: Machine, first: Result, number: int) -> Graph:
    holder, carry = first
    history: History | None = None

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        nonlocal history
        if node is holder:
            dtypes = INT64, node.types[carry].dtype
            tapes = [
                node_of(builder, blank_tape, dtype=x, number=2 * number + at)
                for at, x in enumerate(dtypes)
            ]
            state = State(inputs[1 + carry], builder.literal(np.int64(0)))
            history = History(builder, tapes, result_of(node.inputs[1 + carry]), state)
            history.may_rewind_in(graph, machine)
            return history.extend(node, inputs, carry)
        return history.rule(builder, node, inputs) if history else copy(builder, node, inputs)

    return rewrite(graph, rule)

"""Counts the elements that a graph reads and writes in the versions of one large argument.

A *version* is the argument after some of the writes. The *updates* are the writes, reshapes, loops
and branches that lead from the argument to its last version.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from tangens.control.call import gpu_call
from tangens.control.cond import branch
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import ITEM, PARAMETER, Graph, Node
from tangens.core.speculation import can_start_afresh
from tangens.primitives.indexing import read, write
from tangens.primitives.linear import reshape

_SMALLEST_ARGUMENT = 2**13
_SMALLEST_FOR_A_GUESS = 2**16
"""A wrong guess costs a second compilation, which a smaller argument's copies would not repay."""
_SMALLEST_RATIO = 16
"""Of an argument's size to the number of accesses, each of which costs more than a copy."""
_LEAST_ROOM, _MOST_ROOM, _MOST_GUESSED_ROOM = 2**6, 2**30, 2**18
_MOST_OPERATIONS = 64
_GUESSED_STEPS = 16


class Room(NamedTuple):
    capacity: int
    """For so many accesses, which is a power of 2."""
    is_enough: bool
    """Whether no run can need more."""


class Update(NamedTuple):
    """Which of a node's operands is the version before it, and which result the one after."""

    operand: int = 0
    result: int = 0


class _Times(NamedTuple):
    """How often something happens: at most, and at a guess."""

    most: float = 1
    guess: int = 1

    def repeated(self, count: int) -> _Times:
        return _Times(self.most * count if count else 0, self.guess * count)


class _UnsuitableError(Exception):
    """Something needs all of a version."""


def room_for(graph: Graph, output: int, parameter: int) -> Room | None:
    """What a log of the accesses needs, if it would be quicker than copying this parameter."""
    argument = graph.parameters[parameter]
    if (size := argument.type.size) < _SMALLEST_ARGUMENT:
        return None
    try:
        if history(graph, output)[0] is not argument:
            return None
        found = list(_accesses(graph, [], output, _Times()))
    except _UnsuitableError:
        return None
    if not 0 < len(found) <= _MOST_OPERATIONS or any(x.primitive is gpu_call for x in graph.walk()):
        return None
    affordable = size // _SMALLEST_RATIO
    if (most := sum(x.most for x in found)) <= min(affordable, _MOST_ROOM):
        return Room(_power_of_two(max(int(most), _LEAST_ROOM)), is_enough=True)
    affordable = min(affordable, _MOST_GUESSED_ROOM)
    is_likely = size >= _SMALLEST_FOR_A_GUESS and sum(x.guess for x in found) <= affordable
    return Room(_power_of_two(affordable), False) if is_likely and can_start_afresh(graph) else None


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def history(graph: Graph, output: int) -> tuple[Node, dict[Node, Update]]:
    """The parameter that an output is a version of, and the updates between them."""
    node, updates = graph.outputs[output], dict[Node, Update]()
    while node.primitive is not PARAMETER:
        if node.primitive is write or node.primitive is reshape:
            updates[node] = Update()
        elif node.primitive is ITEM:
            (node,), result = node.inputs, node.params["position"]
            updates[node] = Update(_updated_operand(node, result), result)
        else:
            raise _UnsuitableError
        node = node.inputs[updates[node].operand]
    return node, updates


def _updated_operand(holder: Node, result: int) -> int:
    is_carry = holder.primitive is loop and result < holder.params["carries"]
    if is_carry or holder.primitive is branch:
        sources = {x.parameters.index(history(x, result)[0]) for x in holder.bodies}
        if is_carry and sources == {1 + result}:
            return 1 + result
        if not is_carry and len(sources) == 1:
            return 1 + sources.pop()
    raise _UnsuitableError


def _accesses(
    graph: Graph, are_versions: Sequence[bool], output: int | None, times: _Times
) -> Iterator[_Times]:
    """For each read and write of a version, how many elements it touches in all."""
    updates = {} if output is None else history(graph, output)[1]
    versions = set(compress(graph.parameters, are_versions))
    for node in graph.nodes:
        if node.primitive is ITEM:
            if (update := updates.get(node.inputs[0])) and update.result == node.params["position"]:
                versions.add(node)
            continue
        update = updates.get(node)
        own = update.operand if update else None
        flags = [x in versions or at == own for at, x in enumerate(node.inputs)]
        if not any(flags):
            continue
        if node.bodies:
            yield from _in_bodies(node, flags, update, times)
        elif node.primitive is reshape:
            versions.add(node)
        elif (update or node.primitive is read) and not any(flags[1:]):
            if not (size := (node.inputs[1] if update else node).type.size):
                raise _UnsuitableError
            versions.update([node] if update else [])
            yield times.repeated(size)
        else:
            raise _UnsuitableError
    if any(x in versions for at, x in enumerate(graph.outputs) if at != output):
        raise _UnsuitableError


def _in_bodies(
    node: Node, flags: Sequence[bool], update: Update | None, times: _Times
) -> Iterator[_Times]:
    output = update.result if update else None
    if node.primitive is branch:
        for body in node.bodies:
            yield from _accesses(body, flags[1:], output, times)
        return
    if not isinstance(node.primitive, Repetition):
        raise _UnsuitableError
    spec = LoopSpec(**node.params)
    if sum(flags[: 1 + spec.carries + spec.sliced]) > bool(update):
        raise _UnsuitableError
    if spec.length is None:  # An inner loop often runs to the index of an outer one.
        steps = spec.capacity or math.inf
        outer = times.guess if times.guess == times.most else 0
        guess = int(min(steps, max(outer, _GUESSED_STEPS)))
        inside = _Times(times.most and times.most * steps, times.guess * guess)
    else:
        inside = times.repeated(spec.length)
    if node.primitive is not loop:
        yield inside  # Each row of a map uses up one access besides.
    yield from _accesses(spec.body, flags, output, inside)

"""Has a graph return just the elements that it writes to a large argument, with their offsets.

The caller stores those once the kernel has succeeded, so a call that raises has written nothing.
The argument is never copied. `chains.py` serves a few writes outside loops and branches, and
`logs.py` the rest, if `accesses.py` finds that the graph touches few elements.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from tangens.compiler.entry import program_of
from tangens.compiler.patches.accesses import Room, room_for
from tangens.compiler.patches.chains import with_chains_cut
from tangens.compiler.patches.logs import LOG_HAS_ROOM, with_log
from tangens.compiler.pipeline import Program
from tangens.core.graph import Graph, GraphBuilder
from tangens.core.rewriting import splice


class Patched(NamedTuple):
    """A program whose outputs are the results, the written values, and two more for some of those.

    Such a value is made of equal pieces. The two outputs are a vector with the offset of each piece
    in the argument, counted in pieces, and the number of pieces that count. Later ones win.
    """

    program: Program
    arguments: list[int]
    """For each such pair of outputs, which of the written arguments it belongs to."""


def patched_program(graph: Graph, written: Sequence[int]) -> Patched:
    """The graph's last outputs are the new values of the parameters that are `written`."""
    first = len(graph.outputs) - len(written)
    graph, arguments = with_chains_cut(graph, written)
    others = (k for k in range(len(written)) if k not in arguments)
    rooms = {k: room for k in others if (room := room_for(graph, first + k, written[k]))}

    @cache
    def compiled(assumes: bool) -> Program:
        logged = graph
        for k, room in rooms.items():
            logged = _with_pieces(logged, first + k, written[k], room, assumes)
        return program_of(logged)

    def assuming(program: Program) -> Program:
        def without(assumption: str) -> Program:
            if assumption == LOG_HAS_ROOM:
                return compiled(False)
            assert program.without
            return assuming(program.without(assumption))

        return replace(program, without=without)

    return Patched(assuming(compiled(True)) if rooms else program_of(graph), [*arguments, *rooms])


def _with_pieces(graph: Graph, output: int, parameter: int, room: Room, assumes: bool) -> Graph:
    """The pieces are the entries of a log, or else the one piece is the whole array."""
    if assumes or room.is_enough:
        return with_log(graph, output, parameter, room.capacity)
    builder = GraphBuilder()
    outputs = splice(builder, graph, list(map(builder.parameter, graph.input_types)))
    return builder.graph([*outputs, *map(builder.literal, (np.zeros(1, np.int64), np.int64(1)))])

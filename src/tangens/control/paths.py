"""Turns a loop over vectors of independent paths into a map of loops over one path.

    loop(x: f64[50000], body=(x -> x + f(x)))     becomes     map(x, body=(x -> loop(x, ...)))

A path's state then stays in registers, and its tape in cache. This happens as the loop is traced,
so that derivatives are taken of the new form.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.control.loop import loop
from tangens.control.map import map_rows
from tangens.control.repetition import LoopSpec
from tangens.control.sections import Need, Sections
from tangens.core.graph import Node
from tangens.core.machine import CPU
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.indexing import read_row
from tangens.primitives.linear import move_axis


def by_paths(spec: LoopSpec, operands: Sequence[Value]) -> list[Value] | None:
    """The loop's results, if its paths are independent and each is small."""
    body, ((counter,), carries, sliced, _) = spec.body, spec.split(spec.body.parameters)
    paths = max((length for node in carries for length in node.type.shape), default=0)
    stacks = len(body.outputs) > len(carries)  # Trajectories are quicker written a step at a time.
    is_plain = not (stacks or spec.conditional or body.has_effects)
    if paths < CPU.fewest_paths or not is_plain or spec.length in (0, 1):
        return None
    axes = [x.type.shape.index(paths) if paths in x.type.shape else None for x in carries]
    state, following = list(zip(carries, axes)), list(zip(body.outputs, axes))
    sections = Sections(body.nodes, [*state, *following])
    if not _are_independent(sections, carries, paths):
        return None
    given, rows = dict(zip(body.parameters, operands)), sections.needs(sliced)
    own = [(node, axis) for node, axis in sections.needs(given) if axis is not None]

    def one_path(path: Value, *values: Value) -> tuple[list[Value], list[Value]]:
        known: dict[Need, Any] = {(node, None): x for node, x in given.items()}
        known.update(zip(own, values))

        def step(index: Value, now: list[Value], row: list[Value]) -> tuple[Any, Any]:
            inputs = zip([(counter, None), *state, *rows], [index, *now, *row])
            found = sections.compute(path, known | dict(inputs))
            return [found[need] for need in following], []

        initial, series = ([known[need] for need in needs] for needs in (state, rows))
        return loop.repeat(step, operands[0], initial, series, spec)[0], []

    mapped = [operand(move_axis(given[node], axis + (node in sliced), 0)) for node, axis in own]
    results, _, _ = map_rows("loop", one_path, paths, mapped)
    return [
        operand(read_row(x, np.int64(0)) if axis is None else move_axis(x, 0, axis))
        for x, axis in zip(results, axes)
    ]


def _are_independent(sections: Sections, carries: Sequence[Node], paths: int) -> bool:
    if not sections.is_possible or len(sections.needs(carries)) > len(carries):
        return False
    arrays = (x for x in (*carries, *sections.nodes) if not x.primitive.has_many_results)
    sizes = (x.type.size // (1 if axis is None else paths) for x, axis in sections.needs(arrays))
    return bool(max(sizes) <= CPU.largest_path)

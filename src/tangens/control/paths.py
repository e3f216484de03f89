"""Turns a loop over vectors of independent paths into a map of loops over one path.

    loop(x: f64[50000], body=(x -> x + f(x)))     becomes     map(x, body=(x -> loop(x, ...)))

A path's state then stays in registers, and its tape in cache. This happens as the loop is traced,
so that derivatives are taken of the new form.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tangens.control.loop import loop
from tangens.control.map import map_rows
from tangens.control.repetition import Schedule
from tangens.core.graph import ITEM, Graph, Node, value_of
from tangens.core.primitive import Section
from tangens.core.tracer import operand
from tangens.core.types import SMALL, Type, Value
from tangens.primitives.indexing import read_row
from tangens.primitives.linear import move_axis

_FEWEST_PATHS = 256

Need = tuple[Node, int | None]
"""A node at one path along an axis, or all of it."""


class Plan(NamedTuple):
    paths: int
    output_axes: list[int | None]
    needs: dict[Node, list[int | None]]
    sections: dict[Need, Section]


def by_paths(schedule: Schedule, operands: Sequence[Value]) -> list[Value] | None:
    """The loop's results, if its paths are independent and each is small."""
    plan = _plan(schedule)
    if plan is None:
        return None
    body, (_, carries, sliced, _) = schedule.body, schedule.split(schedule.body.parameters)
    given = dict(zip(body.parameters, operands))
    own = [(node, axis) for node in given for axis in plan.needs[node] if axis is not None]
    state = list(zip(carries, plan.output_axes))
    rows = [(node, axis) for node in sliced for axis in plan.needs[node]]

    def one_path(path: Value, *values: Value) -> tuple[list[Value], list[Value]]:
        known: dict[Need, Any] = {(node, None): x for node, x in given.items()}
        known.update(zip(own, values))

        def step(index: Value, now: list[Value], row: list[Value]) -> tuple[Any, Any]:
            inputs = known | dict(
                zip([(body.parameters[0], None), *state, *rows], [index, *now, *row])
            )
            return _outputs(body, plan, path, inputs), []

        initial, series = ([known[need] for need in needs] for needs in (state, rows))
        return loop.repeat(step, operands[0], initial, series, schedule)[0], []

    fronts = [operand(move_axis(given[node], axis + (node in sliced), 0)) for node, axis in own]
    results, _, _ = map_rows("loop", one_path, plan.paths, fronts)
    return [
        operand(read_row(x, np.int64(0)) if axis is None else move_axis(x, 0, axis))
        for x, axis in zip(results, plan.output_axes)
    ]


def _plan(schedule: Schedule) -> Plan | None:
    """Works back from the outputs, to what each needs of every node for one path."""
    body, (_, carries, _, _) = schedule.body, schedule.split(schedule.body.parameters)
    paths = max((length for node in carries for length in node.type.shape), default=0)
    stacked = body.outputs[len(carries) :]
    # Whole trajectories are quicker to write a step at a time.
    if paths < _FEWEST_PATHS or schedule.conditional or stacked or schedule.length in (0, 1):
        return None
    axes = [_path_axis(node.type, paths) for node in carries]
    needs = defaultdict[Node, list[int | None]](list)
    sections: dict[Need, Section] = {}

    def need(node: Node, axis: int | None) -> None:
        if axis not in needs[node]:
            needs[node].append(axis)

    for carry, output, axis in zip(carries, body.outputs, axes):
        need(carry, axis)
        need(output, axis)
    for node in reversed(body.nodes):
        for axis in needs[node]:
            source_axes: Sequence[int | None] = [None] * len(node.inputs)
            if axis is not None:
                section = _section(node, axis)
                if section is None:
                    return None
                sections[node, axis], source_axes = section, section.axes
            for source, source_axis in zip(node.inputs, source_axes):
                need(source, source_axis)
    computed = [node for node in (*carries, *body.nodes) if not node.primitive.has_many_results]
    sizes = (x.type.size // (1 if axis is None else paths) for x in computed for axis in needs[x])
    if any(len(needs[carry]) > 1 for carry in carries) or max(sizes) > 4 * SMALL:
        return None
    return Plan(paths, axes, needs, sections)


def _section(node: Node, axis: int) -> Section | None:
    if node.primitive is ITEM:
        return Section([axis], lambda _, results: results[node.params["position"]])
    return node.primitive.section(axis, *(source.type for source in node.inputs), **node.params)


def _path_axis(type: Type, paths: int) -> int | None:
    return type.shape.index(paths) if paths in type.shape else None


def _outputs(body: Graph, plan: Plan, path: Value, values: dict[Need, Any]) -> list[Value]:
    for node in body.nodes:
        for axis in plan.needs[node]:
            if axis is None:
                values[node, None] = value_of(node, [values[x, None] for x in node.inputs])
            else:
                axes, compute = plan.sections[node, axis]
                result = compute(path, *map(values.get, zip(node.inputs, axes)))
                values[node, axis] = result if node.primitive.has_many_results else operand(result)
    return [values[need] for need in zip(body.outputs, plan.output_axes)]

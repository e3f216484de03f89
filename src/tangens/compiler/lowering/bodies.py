"""Lowers loops, maps and branches. Small values are variables; large ones stay in place."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from tangens.compiler.kernel.builder import Index
from tangens.compiler.kernel.forwarding import forward_stores
from tangens.compiler.kernel.ir import Block, Mode, Scalar
from tangens.compiler.lowering.arrays import (
    Array,
    ByColumns,
    Formula,
    Place,
    Registers,
    Stored,
    Tape,
    allocate,
    single,
    stored,
)
from tangens.compiler.lowering.builder import Builder
from tangens.compiler.lowering.carries import advance_in_memory
from tangens.compiler.lowering.copies import assign, stored_in
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.lowering.loops import spread, stored_copy
from tangens.compiler.lowering.operations import fold_of
from tangens.compiler.lowering.trials import Trial
from tangens.compiler.schedule.cost import graph_work, walks_sparse_row
from tangens.compiler.schedule.dependences import across_lanes
from tangens.compiler.schedule.placement import (
    is_variable,
    place_rows,
    shared_layout,
    stays_in_memory,
    total_layout,
)
from tangens.compiler.schedule.plans import Rows, Steps
from tangens.compiler.schedule.rows import bounded_rows, map_rows
from tangens.control.cond import branch
from tangens.control.loop import loop
from tangens.control.map import bounded_map, map_
from tangens.control.repetition import LoopSpec
from tangens.control.updates import updated_parameter
from tangens.core.graph import Node
from tangens.primitives.elementwise import accumulate
from tangens.primitives.logic import less_equal, not_equal


@lowers(loop)
def _loop(frame: Frame, node: Node, *operands: Array) -> list[Array]:
    builder, spec, body = frame.builder, LoopSpec(**node.params), node.bodies[0]
    if spec.length == 0:  # Its body may hold indices that no array has.
        empty = (allocate(builder, x) for x in node.types[spec.carries :])
        return [*spec.split(operands)[1], *empty]
    large = [
        at
        for at in range(spec.carries)
        if stays_in_memory(builder.site, operands[1 + at], body.outputs[at])
    ]
    changing = [at for at in range(spec.carries) if body.outputs[at] is not body.parameters[1 + at]]
    (count,), initial, sliced, captured = spec.split(
        frame.take_all(operands, [1 + at for at in large])
    )
    sliced = [stored_copy(x) if builder.plan(place_rows, x) else x for x in sliced]
    homes = {at: stored(initial[at]) for at in large}
    stacked = [
        Tape(builder, x.row()) if x.is_tape else allocate(builder, x)
        for x in node.types[spec.carries :]
    ]
    growing = stacked if spec.length is None else []
    if not spec.conditional and builder.machine.has_lanes and not builder.block.in_lanes:
        _reserve(growing, _steps(spec, count))
        growing = []

    with builder.loop(_steps(spec, count), reverse=spec.reverse) as statement:
        index = statement.index
        variables = {
            at: _each(partial(builder.carry, statement), initial[at])
            for at in changing
            if at not in homes
        }
        state = [variables.get(at, value) for at, value in enumerate(initial)]
        statement.proceed = state[0].at(()) if spec.conditional else None
        for home in homes.values():
            builder.will_change(home.buffer)
        _reserve(growing, builder.affine([(index, 1)], 1))

        args = [single(builder, index), *state, *(x.row(index) for x in sliced), *captured]
        rows = [x.row(index) for x in stacked]
        destinations = [*map(homes.get, range(spec.carries)), *rows]
        outputs = frame.call(body, args, [home.buffer for home in homes.values()], destinations)
        for at, carries in variables.items():
            for carry, following in zip(carries.values, outputs[at].in_registers().values):
                builder.advance(carry, following)
        pairs = [(to, x) for to, x in zip(destinations, outputs) if to]
        advance_in_memory(builder, pairs[: len(homes)], pairs[len(homes) :])
        if builder.machine.has_lanes:  # On a GPU the threads that load and store may differ.
            forward_stores(builder, statement)

    if not walks_sparse_row(node) and builder.plan(across_lanes, statement):
        statement.mode, statement.body.in_lanes = Mode.LANES, True
    finals = {at: _each(builder.result, carries) for at, carries in variables.items()}
    return [*(finals.get(at, value) for at, value in enumerate(initial)), *stacked]


def _steps(spec: LoopSpec, count: Array) -> Index:
    if spec.length is not None:
        return spec.length
    return count.builder.at_most(count.at(()), spec.capacity) if spec.capacity else count.at(())


def _reserve(tapes: Sequence[Tape | Stored], rows: Index) -> None:
    for tape in tapes:
        tape.builder.reserve(tape.buffer, rows)


def _each(function: Callable[[Scalar], Scalar], small: Array) -> Registers:
    return Registers(
        small.builder, small.shape, small.dtype, map(function, small.in_registers().values)
    )


@lowers(map_)
def _map(frame: Frame, node: Node, *operands: Array) -> list[Array]:
    builder, spec = frame.builder, LoopSpec(**node.params)
    _, initial, sliced, captured = spec.split(operands)
    plan = builder.plan(
        map_rows, node, sliced, _between_rows(builder, node.params["length"], sliced)
    )
    if plan is Rows.ON_DEMAND:
        return _on_demand(frame, node, captured)
    if plan is Rows.IN_ORDER or spec.length == 0:
        return _loop(frame, node, *operands)
    stacked = [
        frame.room_for(node, at, sliced, [*initial, *captured])
        for at in range(spec.carries, len(node.types))
    ]
    shared = [stored_in(x, builder.plan(shared_layout, node, x, plan)) for x in captured]
    return _spread_rows(frame, node, plan, [operands[0], *initial, *sliced, *shared], stacked)


def _between_rows(builder: Builder, count: int, sliced: Sequence[Array]) -> Trial:
    """It reads the middle of each row, and so finds the breakpoints between rows."""
    piecewise = [x for x in sliced if x.is_piecewise and x.size]

    def visit(place: Place) -> None:
        for x in piecewise:
            x.at([*place, *(length // 2 for length in x.shape[1:])])

    return Trial(builder, (count,), visit, piecewise)


@lowers(bounded_map)
def _bounded_map(frame: Frame, node: Node, *operands: Array) -> list[Array]:
    builder, spec = frame.builder, LoopSpec(**node.params)
    plan = builder.plan(bounded_rows, node)
    if isinstance(plan, Rows):
        return _loop(frame, node, *operands)
    stacked = [Tape(builder, x.row()) for x in node.types[spec.carries :]]
    _reserve(stacked, _steps(spec, operands[0]))
    return _spread_rows(frame, node, plan, operands, stacked)


def _spread_rows(
    frame: Frame,
    node: Node,
    plan: Steps,
    operands: Sequence[Array],
    stacked: Sequence[Stored | Tape],
) -> list[Array]:
    """A map's totals, and then the `stacked` arrays with their rows filled in."""
    builder, spec = frame.builder, LoopSpec(**node.params)
    (count,), initial, sliced, captured = spec.split(operands)
    layouts = [builder.plan(total_layout, node, at, plan) for at in range(spec.carries)]

    def step(index: Index, given: list[Stored]) -> None:
        totals = [ByColumns(x) if layout else x for x, layout in zip(given, layouts)]
        args = [
            single(builder, builder.scalar(index)),
            *totals,
            *(x.row(index) for x in sliced),
            *captured,
        ]
        destinations = [*totals, *(x.row(index) for x in stacked)]
        outputs = frame.call(spec.body, args, [x.buffer for x in destinations], destinations)
        assign(builder, list(zip(destinations, outputs)))

    folds = [fold_of(frame, accumulate, type) for type in node.types[: spec.carries]]
    folds = [x._replace(shape=x.shape[::-1]) if layout else x for x, layout in zip(folds, layouts)]
    found = spread(builder, plan, step, folds, _steps(spec, count))
    sums = [x.transposed(layout.order) if layout else x for x, layout in zip(found, layouts)]
    totals = [
        frame.elementwise(accumulate, pair, type, {})
        for *pair, type in zip(initial, sums, node.types)
    ]
    return [*(x if is_variable(x) else stored_copy(x) for x in totals), *stacked]


def _on_demand(frame: Frame, node: Node, captured: list[Array]) -> list[Array]:
    """A map whose rows are computed where they are used. A GPU's memory is slower than that."""
    builder, rows = frame.builder, dict[tuple[Index, Block], list[Array]]()
    work = 1 + int(graph_work(node.bodies[0], builder.machine))

    def element(position: int, place: Place) -> Scalar:
        key = place[0], builder.block
        if key not in rows:
            index = single(builder, builder.scalar(place[0]))
            rows[key] = [x.in_registers() for x in frame.call(node.bodies[0], [index, *captured])]
        return rows[key][position].at(place[1:])

    results: list[Array] = []
    for position, type in enumerate(node.types):
        result = Formula(
            builder, type.shape, type.dtype, partial(element, position), captured, work
        )
        result.rearranging().group = type.row().size
        results.append(result)
    return results


@lowers(branch)
def _branch(frame: Frame, node: Node, index: Array, *operands: Array) -> list[Array]:
    builder, count = frame.builder, len(node.types)
    large = [at for at, type in enumerate(node.types) if not is_variable(type)]
    reused: dict[int, int] = {}
    for at in large:
        sources = (updated_parameter(body, at) for body in node.bodies)
        source = next((x for x in sources if x is not None and x not in reused.values()), None)
        if source is not None:
            reused[at] = source
    args = frame.take_all(operands, list(reused.values()))
    homes = {
        at: stored(args[reused[at]]) if at in reused else allocate(builder, node.types[at])
        for at in large
    }

    def run(position: int) -> list[Scalar]:
        donated, destinations = [homes[at].buffer for at in reused], map(homes.get, range(count))
        outputs = frame.call(node.bodies[position], args, donated, list(destinations))
        assign(builder, [(home, outputs[at]) for at, home in homes.items()])
        return [
            x
            for at, output in enumerate(outputs)
            if at not in homes
            for x in output.in_registers().values
        ]

    def choose(first: int, last: int) -> list[Scalar]:
        if first == last:
            return run(first)
        middle = (first + last + 1) // 2
        if last - first == 1:
            upper = frame.apply(not_equal, [index.at(()), builder.scalar(first)], {})
        else:
            upper = frame.apply(less_equal, [builder.scalar(middle), index.at(())], {})
        return builder.branch(
            upper, lambda: choose(middle, last), lambda: choose(first, middle - 1)
        )

    merged = iter(choose(0, len(node.bodies) - 1))
    return [
        homes.get(at) or Registers(builder, type.shape, type.dtype, islice(merged, type.size))
        for at, type in enumerate(node.types)
    ]

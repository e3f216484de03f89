"""How the rows of a map or of a scatter run."""

from collections.abc import Sequence

from tangens.compiler.kernel.ir import ACCUMULATORS, Mode
from tangens.compiler.schedule import grids
from tangens.compiler.schedule.cost import breadth, graph_work, node_work, walks_sparse_row
from tangens.compiler.schedule.fusion import nodes_to_store
from tangens.compiler.schedule.loops import passing_over, peeled, split
from tangens.compiler.schedule.plans import (
    Accesses,
    AtOnce,
    Operand,
    Rows,
    Site,
    Split,
    Steps,
    Unrolled,
)
from tangens.control.loop import loop
from tangens.control.map import Map, bounded_map
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Node
from tangens.core.machine import Machine
from tangens.core.rewriting import has_bodies
from tangens.core.types import SMALL
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.foreign import foreign
from tangens.primitives.indexing import Shifted, read
from tangens.primitives.linear import broadcast, reshape, transpose

_SHAPING = broadcast, reshape, transpose


def map_rows(site: Site, node: Node, sliced: Sequence[Operand], accesses: Accesses) -> Steps | Rows:
    machine, spec, count = site.machine, LoopSpec(**node.params), node.params["length"]
    if machine.recomputes_generated_rows and _only_generates(spec):
        return Rows.ON_DEMAND
    row_work = graph_work(spec.body, machine)
    work = 1 + row_work + sum(x.cost for x in sliced)
    lanes = machine.has_lanes and _suits_lanes(spec, count, row_work, machine)
    totals = node.types[: spec.carries]
    # Clearing copies of the totals may cost more than the rows do, and Python runs one at a time.
    upkeep = (ACCUMULATORS if lanes else 1) * sum(x.size for x in totals if x.size > SMALL)
    functions = [x.params["function"] for x in spec.body.walk() if x.primitive is foreign]
    if upkeep > count * work or any(function.is_python for function in functions):
        return Rows.IN_ORDER
    # The few columns of a Jacobian are written out, so that its zeros fold away.
    is_short = count <= SMALL and count * row_work <= machine.most_unrolled_map
    if site.in_lanes and is_short and _only_generates(spec):
        return Unrolled(count)
    if site.free_threads > 1 and count > 1:
        return grids.map_rows(site, node, work)
    _, _, rows, _ = spec.split(spec.body.input_types)
    size = count * max((x.size for x in rows + spec.body.output_types[spec.carries :]), default=0)
    plan = split(passing_over(site, size), count, work, lanes, totals)
    if plan.lanes and row_work <= machine.most_unrolled_work:
        return peeled(site, plan, work, accesses.breakpoints(0))
    is_sparse = plan.mode is Mode.SERIAL and not plan.lanes and upkeep > work
    return Rows.IN_ORDER if is_sparse and not site.is_outermost else plan


def bounded_rows(site: Site, node: Node) -> Split | Rows:
    """For a map over a slice. It is planned by its capacity, and runs for its count."""
    machine, spec = site.machine, LoopSpec(**node.params)
    totals, work = node.types[: spec.carries], 1 + graph_work(spec.body, machine)
    if site.in_lanes or not machine.has_lanes or any(x.size > SMALL for x in totals):
        return Rows.IN_ORDER
    # The slice may be short, so only heavy rows can be known to be worth waking the threads.
    is_heavy = work * ACCUMULATORS >= machine.worth_threads_in_slice
    site = site if is_heavy and not totals else site._replace(in_threads=True)
    return split(site, node.params["capacity"], work, _lie_side_by_side(spec), totals)


def _lie_side_by_side(spec: LoopSpec) -> bool:
    """Whether neighbouring rows are small, or else read neighbouring columns of large arrays."""
    body = spec.body
    if any(node.bodies or node.primitive is foreign for node in body.nodes):
        return False
    if any(x.size > SMALL for x in (*spec.split(body.input_types)[2], *body.output_types)):
        return False
    varying = body.downstream(body.parameters[:1])
    reads = (x for x in varying if x.primitive is read and x.type.size > SMALL)
    return all(x.params["window"][-1] in (None, Shifted(1)) for x in reads)


def _only_generates(spec: LoopSpec) -> bool:
    """Whether each row is a few numbers that follow from its index, as random bits do."""
    is_light = not any(
        x.primitive in (loop, foreign) or isinstance(x.primitive, Map) for x in spec.body.walk()
    )
    is_small = all(0 < type.size <= SMALL for type in spec.body.output_types)
    return is_light and is_small and not (spec.carries or spec.sliced)


def _sums_sparse_row(node: Node) -> bool:
    """A map would waste its lanes on so short a row. A loop needs none, and is best left alone."""
    is_small = all(x.size <= SMALL and not x.is_tape for x in node.types)
    return node.primitive is bounded_map and walks_sparse_row(node) and is_small


def _only_gathers(node: Node, machine: Machine) -> bool:
    """Whether a loop follows indices, and does too little else to make up for masked gathers."""
    floats = (x for x in node.bodies[0].nodes if x.bodies or x.type.is_float)
    is_light = sum(node_work(x, machine) for x in floats) <= machine.gather_work
    return node.primitive is loop and walks_sparse_row(node) and is_light


def _suits_lanes(spec: LoopSpec, count: int, row_work: float, machine: Machine) -> bool:
    """Whether rows run side by side, rather than each spreading its arrays over the lanes."""
    nodes = list(spec.body.walk())
    if any(node.primitive is foreign for node in nodes):  # It needs its arrays packed.
        return False
    if any(node.params.get("capacity") and not _sums_sparse_row(node) for node in nodes):
        return False  # A slice fills the lanes by itself.
    _, _, rows, _ = spec.split(spec.body.input_types)
    rows += spec.body.output_types[spec.carries :]
    if row_work < machine.worth_a_gather * sum(x.size for x in rows if x.size > SMALL):
        return False
    loops = [node for node in nodes if node.primitive in (loop, bounded_map)]
    if loops and all(_only_gathers(node, machine) for node in loops):
        return False
    if count >= machine.fills_packets and _only_reduces_shared(spec, row_work, machine):
        return True  # A whole packet of rows takes each element from memory once.
    if loops:  # A loop's own results are long, and cheap beside its steps.
        nodes = [inner for node in loops for inner in node.bodies[0].walk()]
    widest = max(map(breadth, nodes), default=0)
    if widest <= SMALL:
        return count >= (2 if loops else machine.fewest_lanes)
    if widest >= machine.fills_packets > count and all(x.primitive is not matmul for x in nodes):
        return False  # There are too few rows to fill both the lanes and the threads.
    return bool(loops) and widest <= machine.widest_loop_state and count >= SMALL


def _only_reduces_shared(spec: LoopSpec, row_work: float, machine: Machine) -> bool:
    """Whether each row is a few cheap totals over arrays that all rows read, beyond the cache."""
    body = spec.body
    *own, shared = spec.split(body.input_types)
    size = sum(x.size for x in shared)
    if size <= machine.largest_in_cache or row_work > machine.worth_storing * size:
        return False
    if any(x.size > SMALL for types in (*own, body.output_types) for x in types):
        return False
    large = [x for x in body.walk() if any(type.size > SMALL for type in x.types)]
    is_fused = all(isinstance(x.primitive, Elementwise) or x.primitive in _SHAPING for x in large)
    return bool(large or has_bodies(body)) and is_fused and not nodes_to_store(body, machine)


def scatter_rows(site: Site, node: Node, count: int) -> Split | AtOnce | Rows:
    """For a write at `count` indices, which may repeat.

    On a CPU they take turns, unless the write only accumulates and has many terms for each
    element. Then each thread adds its share to a copy of its own.
    """
    if site.free_threads > 1:
        return grids.scatter_rows(node, count)
    machine, terms = site.machine, node.inputs[1].type.size
    least = max(machine.crowded_scatter * node.type.size, machine.worth_sharing_scatter)
    is_shared = node.params["mode"] == "accumulate" and count * SMALL >= terms >= least
    if not is_shared or site.in_threads or site.in_lanes:
        return Rows.IN_ORDER
    return split(site, count, machine.scatter_work * terms / count, False, [node.type])

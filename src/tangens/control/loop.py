"""The sequential loop behind `scan`, `fori_loop` and `while_loop`, and its reverse."""

from collections.abc import Sequence
from typing import Any

from tangens.control.call import as_call
from tangens.control.logged_reads import with_logged_reads
from tangens.control.map import bounded_map
from tangens.control.packing import Item, cut
from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.graph import ITEM, Graph, Node
from tangens.core.interpreter import Params, current
from tangens.core.machine import CPU
from tangens.core.primitive import Applied, Tangents
from tangens.core.tangent import PAST_POLE
from tangens.core.tracer import operand
from tangens.core.types import SMALL, Value
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, add_tangents
from tangens.primitives.linear import batch_length, broadcast_rows, move_axis
from tangens.transforms.batching import run_batched
from tangens.transforms.reverse import record_graph


class Loop(Repetition):
    is_batchable = False
    is_sequential = True

    def batch(self, args: Sequence[Value], mapped: Sequence[bool], params: Params) -> Value:
        """One loop whose steps work on all the rows. Its length must be static."""
        spec, length = LoopSpec(**params), batch_length(args, mapped)
        (count,), carries, sliced, captured = spec.split(args)
        _, own, in_rows, in_captured = spec.split(mapped)
        flags = [False, *[True] * spec.carries, *in_rows, *in_captured]

        def step(index: Value, state: list[Item], rows: list[Item]) -> tuple[Any, Any]:
            outputs = run_batched(spec.body, [index, *state, *rows, *captured], flags, length)
            return outputs[: spec.carries], outputs[spec.carries :]

        carries = [operand(broadcast_rows(x, y, length, x.shape[y:])) for x, y in zip(carries, own)]
        sliced = [operand(move_axis(x, 0, flag)) for x, flag in zip(sliced, in_rows)]
        state, stacked = self.repeat(step, count, carries, sliced, spec)
        return [*state, *(move_axis(x, 1, 0) for x in stacked)]

    def vjp(self, cotangent: Any, applied: Applied) -> Tangents:
        """Run forward again with a tape, then back along it.

        The compiler merges the two forward runs and drops what is taped for nothing. Both sweeps
        sit in one `call`, so no tape is ever captured by a body or handed to Python.
        """
        running, active, args = applied.running, applied.active, applied.args
        spec = LoopSpec(**applied.params)

        def sweeps(args: list[Value], cotangents: Tangents, running: Tangents) -> Tangents:
            replayed, logs, constants = with_logged_reads(self, spec, args)
            end = 1 + spec.carries + spec.sliced
            args = [*args[:end], *logs, *args[end:], *constants]
            own = [*range(end), *range(end + len(logs), len(args) - len(constants))]
            flags, totals = dict(zip(own, active)), dict(zip(own, running))
            every = range(len(args))
            found = self._sweeps(
                replayed,
                args,
                [flags.get(at, False) for at in every],
                cotangents,
                [totals.get(at) for at in every],
            )
            return [found[at] for at in own]

        groups = [args, cotangent, running]
        return as_call(sweeps, groups, spec.body, (spec, *active), with_support=PAST_POLE in active)

    def _sweeps(
        self,
        spec: LoopSpec,
        args: list[Value],
        active: Sequence[bool],
        cotangents: Tangents,
        running: Tangents,
    ) -> Tangents:
        body, saved = spec.body, _worth_saving(spec)
        taping = spec._replace(body=Graph(body.parameters, body.nodes, [*body.outputs, *saved]))
        results, history = cut(current().apply(self, args, taping._asdict()), len(body.outputs))

        (count,), _, sliced, captured = spec.split(args)
        _, carry_running, sliced_running, totals = spec.split(running)
        carry_cotangents, stacked_cotangents = cut(cotangents, spec.carries)
        varying = [flag or x for flag, x in zip(active, spec.depending_on(active))]

        def step(index: Value, state: list[Item], rows: list[Item]) -> tuple[Any, Any]:
            carried, totals = cut(state, spec.carries)
            kept, inputs, row_totals, row_cotangents = cut(
                rows, len(saved), len(sliced), len(sliced)
            )
            values = [index, *kept[: spec.carries], *inputs, *captured]
            pullback = record_graph(body, values, varying, dict(zip(saved, kept)))
            fresh = [None] * (1 + spec.carries)
            found = pullback([*carried, *row_cotangents], [*fresh, *row_totals, *totals])
            _, carried, row_totals, totals = spec.split(found)
            return [*carried, *totals], row_totals

        state, sliced_cotangents = self.repeat_backwards(
            step,
            results[1] if spec.conditional else count,
            [*carry_cotangents, *totals],
            [*history, *sliced, *sliced_running, *stacked_cotangents],
            spec._replace(reverse=not spec.reverse, conditional=False),
            active,
        )
        carry_cotangents, totals = cut(state, spec.carries)
        return [
            None,
            *map(add_tangents, carry_running, carry_cotangents),
            *sliced_cotangents,
            *spec.masked_if_empty(totals),
        ]


def _worth_saving(spec: LoopSpec) -> list[Node]:
    """The carries, then the values that are cheaper to tape than to compute again."""
    _, carries, sliced, _ = spec.split(spec.body.parameters)
    varying = spec.body.downstream([spec.body.parameters[0], *carries, *sliced])
    carried = spec.body.downstream(carries)

    # One short step waits for the last, so its stores cost nothing, and the way back is shorter.
    chain = {x for x in carried if isinstance(x.primitive, Elementwise) and x.type.is_float}
    sizes = [x.type.size for x in chain]
    is_idle = not current().scope.is_mapped and max(sizes, default=0) <= CPU.short_state
    if not (is_idle and spec.length and spec.length * sum(sizes) <= CPU.most_taped_in_cache):
        chain = set()

    def is_worth_it(node: Node) -> bool:
        if node not in varying or node.primitive.has_many_results:
            return False
        if node.primitive is ITEM:  # A sum over a slice.
            return (
                node.inputs[0].primitive is bounded_map
                and not node.type.is_tape
                and node.type.size <= SMALL
            )
        if not node.primitive.is_native:  # Places found by a search, say.
            return not node.primitive.is_differentiable and node.primitive.cost >= CPU.worth_taping
        if node in chain:
            return True
        if node.primitive is matmul and node.inputs[0].type.shape[-1] >= CPU.worth_taping:
            return True
        if node.primitive.cost >= CPU.worth_taping:
            return bool(node.type.size <= SMALL)
        # Taping what was read from a carry may spare taping the carry itself.
        source = max((x.type.size for x in node.inputs if x in carried), default=0)
        is_part = source > SMALL or node.primitive.is_view
        return bool(is_part and source >= 8 * node.type.size)

    return [*carries, *filter(is_worth_it, spec.body.nodes)]


loop = Loop("loop")

"""What `loop` and `map` share: their operands, forward mode, and tracing to a fixed point."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tangens.control import execution
from tangens.control.packing import Item, cut, pack, unpack
from tangens.core.graph import Graph
from tangens.core.interpreter import Params, current
from tangens.core.primitive import Primitive, Tangents
from tangens.core.staging import Staging
from tangens.core.tangent import NOWHERE, PAST_POLE, Mask, Tangent, Zeros
from tangens.core.types import INDEX, Type, Value, type_of
from tangens.primitives.elementwise import add_tangents, convert
from tangens.primitives.linear import broadcast, filled_in, zeros
from tangens.transforms.forward import push_forward

Step = Callable[[Value, list[Item], list[Item]], tuple[Sequence[Item], Sequence[Item]]]
"""`step(index, carries, rows) -> (carries, rows)`."""

_MOST_COUNTED = 64
"""The size up to which an array that a step only indexes can afford a whole mask at each step."""


class LoopSpec(NamedTuple):
    """The static parameters of a repetition.

    Its operands are `count, *carries, *sliced, *captured`, and its results `*carries, *stacked`.
    The body takes the step's index for the count, and one row of each sliced operand.
    """

    body: Graph
    carries: int
    sliced: int
    length: int | None
    """The count, if it is static. If not, what is sliced and stacked are tapes."""
    reverse: bool = False
    conditional: bool = False
    """Whether it also stops once carry 0 is false. Carry 1 then counts the steps."""
    capacity: int | None = None
    """If it walks a slice whose length is known only at run time, the most that this can be."""

    def split(self, operands: Sequence[Any]) -> list[list[Any]]:
        """`[count], carries, sliced, captured`."""
        return cut(operands, 1, self.carries, self.sliced)

    @property
    def padding(self) -> Zeros:
        """The kind of the zeros that stand for a carry's missing tangent at the first step.

        They must be masked if that step can leave a function's domain, as with `sqrt(-1)`, and
        have its result discarded. Masking takes time, so other bodies get structural zeros.
        """
        return Zeros.MASKED if self.carries and self.body.has_poles else Zeros.STRUCTURAL

    def masked_if_empty(self, totals: Tangents) -> Tangents:
        """The captured operands' cotangents. A loop that takes no step is a branch not taken."""
        if self.length:
            return totals
        return [x and Tangent(x.value, Zeros.MASKED, x.hazards, x.support) for x in totals]

    def depending_on(self, flags: Sequence[Any]) -> list[bool]:
        """Which of the body's floats depend, at some step, on the flagged operands."""
        parameters = self.body.parameters
        sources = {node for node, flag in zip(parameters, flags) if flag}
        while True:
            reached = self.body.downstream(sources)
            pairs = zip(parameters[1 : 1 + self.carries], self.body.outputs)
            fed = {carry for carry, output in pairs if output in reached and carry.type.is_float}
            if fed <= sources:
                return [node in sources for node in parameters]
            sources |= fed


class Repetition(Primitive):
    has_many_results = True
    is_native = True
    accumulates = True
    is_sequential = False

    def evaluate(self, *args: Value, **params: Any) -> list[Value]:
        return execution.run_alone(self, args, params)

    def result_type(self, *types: Type, **params: Any) -> Any:
        spec = LoopSpec(**params)
        count, carries, sliced, captured = spec.split(types)
        outputs, rows = cut(spec.body.output_types, spec.carries)
        inputs = [*count, *carries, *(type.row() for type in sliced), *captured]
        if inputs != spec.body.input_types or outputs != carries:
            raise TypeError("the operands are not of the body's types")
        return (*carries, *(row.stacked(spec.length) for row in rows))

    def forward(self, args: Sequence[Value], incoming: Tangents, params: Params) -> tuple[Any, Any]:
        spec = LoopSpec(**params)
        (count,), carries, sliced, captured = spec.split(args)
        _, carry_tangents, sliced_tangents, captured_tangents = spec.split(incoming)

        def step(index: Value, state: list[Item], rows: list[Item]) -> tuple[Any, Any]:
            state, state_tangents = cut(state, len(carries))
            rows, row_tangents = cut(rows, len(sliced))
            outputs, tangents = push_forward(
                spec.body,
                [index, *state, *rows, *captured],
                [None, *state_tangents, *row_tangents, *captured_tangents],
            )
            state, rows = cut(outputs, len(carries))
            state_tangents, row_tangents = cut(tangents, len(carries))
            return [*state, *state_tangents], [*rows, *row_tangents]

        initial, series = [*carries, *carry_tangents], [*sliced, *sliced_tangents]
        state, rows = self.repeat(step, count, initial, series, spec)
        (state, state_tangents), (rows, row_tangents) = (cut(x, len(x) // 2) for x in (state, rows))
        return [*state, *rows], [*state_tangents, *row_tangents]

    def repeat(
        self,
        step: Step,
        count: Value,
        carries: list[Item],
        sliced: list[Item],
        like: LoopSpec,
        with_support: bool = False,
    ) -> tuple[list[Item], list[Item]]:
        """Trace `step` and apply this primitive to it, with the settings of `like`.

        If a step gives a carry a tangent that it came in without, it is traced again with one.
        """
        rows, row_pattern = pack(sliced, with_support or like.body.has_poles)
        while True:
            state, pattern = pack(carries)
            with Staging(self.name, lifts_floats=True, is_mapped=not self.is_sequential) as staging:
                (index,) = staging.parameters([INDEX])
                carried, stacked = step(
                    index,
                    unpack(staging.parameters(map(type_of, state)), pattern),
                    unpack(staging.parameters(type_of(x).row() for x in rows), row_pattern),
                )
                following, _ = pack(map(_filled_like, carried, carries))
                outputs, out_pattern = pack(stacked, with_support or not self.is_sequential)
                body, captured = staging.close([*following, *outputs])
            carries = [_widened(*pair, like.padding) for pair in zip(carries, carried)]
            if pack(carries)[1] == pattern:
                break
        spec = like._replace(body=body, carries=len(state), sliced=len(rows))
        results = current().apply(self, [count, *state, *rows, *captured], spec._asdict())
        carried, stacked = cut(unpack(results, pattern + out_pattern), len(pattern))
        return carried, stacked

    def repeat_backwards(
        self,
        step: Step,
        count: Value,
        carries: list[Item],
        sliced: list[Item],
        like: LoopSpec,
        active: Sequence[bool],
    ) -> tuple[list[Item], list[Item]]:
        """`repeat` for a reverse rule, which also finds the supports that a pole will ask for.

        The carries are the cotangents of a loop's own carries, and then the running totals for the
        captured operands. A total is outside its support if every step's term is, so one more
        carry counts the terms that are not. For a loop's own carry, the last step alone counts.
        """
        if PAST_POLE not in active:
            return self.repeat(step, count, carries, sliced, like)
        _, own, _, captured = like.split(list(zip(like.body.parameters, active)))
        own = own if self.is_sequential else []
        indexed = {x for node in like.body.nodes if node.primitive.accumulates for x in node.inputs}
        places = [
            at
            for at, (node, flag) in enumerate([*own, *captured])
            if flag == PAST_POLE and (node.type.size <= _MOST_COUNTED or node not in indexed)
        ]
        totals = {at for at in places if at >= len(own)}

        def counting(index: Value, state: list[Item], rows: list[Item]) -> tuple[Any, Any]:
            tangents, counts = cut(state, len(carries))
            # A counted total is kept from the step, so that the step's term comes back by itself.
            given = [None if at in totals else x for at, x in enumerate(tangents)]
            found, stacked = step(index, given, rows)
            counts = [
                add_tangents(so_far if at in totals else None, _as_count(found[at]))
                for at, so_far in zip(places, counts)
            ]
            following = [
                add_tangents(tangents[at], x) if at in totals else x for at, x in enumerate(found)
            ]
            return [*following, *counts], stacked

        start = [*carries, *[None] * len(places)]
        state, stacked = self.repeat(counting, count, start, sliced, like, like.length is not None)
        tangents, counts = cut(state, len(carries))
        for at, counted in zip(places, counts):
            if counted and tangents[at]:
                tangents[at].support = _support(counted, carries[at] if at in totals else None)
        return tangents, stacked


def _as_count(tangent: Tangent | None) -> Tangent | None:
    """Ones in a tangent's support, and zeros outside it."""
    if not tangent:
        return None
    return Tangent(
        broadcast(convert(tangent.full_support().get(), tangent.value.dtype), tangent.value.shape)
    )


def _support(counts: Tangent, initial: Tangent | None) -> Mask:
    before = initial.full_support() if initial else NOWHERE
    return Mask(lambda before: before | (counts.value != 0), before)


def _filled_like(item: Item, like: Item) -> Item:
    return filled_in(item, type_of(like.value)) if isinstance(like, Tangent) else item


def _widened(initial: Item, following: Item, padding: Zeros) -> Item:
    """The initial carry, with a kind of tangent general enough for the next step's carry too."""
    if isinstance(following, Tangent):
        initial = initial or Tangent(zeros(type_of(following.value)), padding)
        hazards = initial.hazards_without_masks | following.hazards_without_masks
        return Tangent(initial.value, max(initial.zeros, following.zeros), hazards)
    if isinstance(initial, Tangent):
        return Tangent(initial.value, max(initial.zeros, padding), initial.hazards_without_masks)
    return initial

"""Reverse mode: run forward and write down each step, then pull cotangents back through them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float64

from tangens.core.caching import cached_property
from tangens.core.errors import Line, attributed_to, user_line
from tangens.core.graph import Constant, Graph, Node, holds_effects, silenced
from tangens.core.interpreter import EVALUATION, Interpreter, Params, current
from tangens.core.primitive import Primitive, Slopes
from tangens.core.slope import Slope
from tangens.core.tracer import operand
from tangens.core.types import SCALAR, Type, Value, type_of
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, add_slopes
from tangens.primitives.linear import Linear, zeros
from tangens.transforms.chain_rule import Application, cotangent_of, may_overflow, regular_term
from tangens.transforms.forward import Differentiated, Flat
from tangens.transforms.keeping import kept, unchanging

Slot = int | None
"""Where a value's cotangent is kept during the sweep back; None if it has none."""
Table = dict[Slot, Slope | None]


class Recorded(Differentiated):
    __slots__ = ("slot",)

    def __init__(self, interpreter: Interpreter, primal: Value, slot: int) -> None:
        self.interpreter, self.primal, self.slot = interpreter, primal, slot
        self.type = SCALAR if type(primal) is float64 else type_of(primal)


@dataclass(slots=True)
class Step:
    """One primitive as it was applied. It holds only the values that its rule may need."""

    primitive: Primitive
    sources: list[Slot]
    targets: list[Slot]
    result: Any
    args: Any
    params: Params
    pull: Callable[..., Slopes] | None = None
    """None for an elementwise primitive, which has partials instead."""
    line: Line | None = None


class Reverse(Interpreter):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.steps: list[Step] = []
        self.slot_count = 0
        self._shared: dict[Hashable, tuple[Any, Sequence[Value]]] = {}

    def track(self, value: Value) -> Value:
        if type(value) is not float64 and value.dtype.kind not in "fc":
            return value
        self.slot_count += 1
        return Recorded(self, value, self.slot_count)

    def slots(self, values: Sequence[Value]) -> list[Slot]:
        return [v.slot if type(v) is Recorded and v.interpreter is self else None for v in values]

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        primals: list[Value] = []
        sources: list[Slot] = []
        is_active = has_arrays = False
        for x in args:
            if type(x) is Recorded and x.interpreter is self:
                primals.append(x.primal)
                sources.append(x.slot)
                is_active = True
            else:
                primals.append(x)
                sources.append(None)
                has_arrays = has_arrays or type(x) is np.ndarray
        if not (is_active and primitive.is_differentiable):
            return self.parent.apply(primitive, primals, params)
        if self.scope is EVALUATION or has_arrays or holds_effects(params):
            return self._record(primitive, args, primals, sources, params)
        # Equal steps share one cotangent, or each order of derivative would repeat the last's.
        identities = (Constant(x) if isinstance(x, np.generic) else id(x) for x in args)
        key = (primitive, *identities, *params.items())
        if key not in self._shared:
            self._shared[key] = self._record(primitive, args, primals, sources, params), args
        return self._shared[key][0]

    def _record(
        self,
        primitive: Primitive,
        args: Sequence[Value],
        primals: list[Value],
        sources: list[Slot],
        params: Params,
    ) -> Any:
        line = user_line()._replace(is_backward=True) if self.keeps_lines else None
        if isinstance(primitive, Elementwise):
            result = self.parent.apply(primitive, primals, params)
            tracer = self.track(result)
            if tracer is not result:
                if tracer.type.shape:
                    *primals, result = kept(primitive, primals, result, sources, params)
                self.steps.append(
                    Step(primitive, sources, [tracer.slot], result, primals, params, None, line)
                )
            return tracer
        primals = list(map(unchanging, primals, sources))
        pull: Callable[..., Slopes] = primitive.pull
        needed = None
        if "record" in primitive.rules:
            active = [source is not None for source in sources]
            result, primals = self.parent.run(primitive.record, primals, active, params)
        elif "pull" in primitive.rules or "jvp" in primitive.rules:
            result = needed = self.parent.apply(primitive, primals, params)
            pull = pull if "pull" in primitive.rules else _transposed_jvp(primitive)
        else:
            return operand(self.run(primitive.expand, *args, **params))
        tracers = list(map(self.track, result if primitive.has_many_results else [result]))
        if primitive.has_many_results:
            params = silenced(params)
        self.steps.append(
            Step(primitive, sources, self.slots(tracers), needed, primals, params, pull, line)
        )
        return tracers if primitive.has_many_results else tracers[0]

    def substitute(self, value: Value, equal: Value) -> Value:
        """Use `equal` in place of a value just computed, keeping its derivative."""
        if self.slots([value]) == [None]:
            return equal
        last = self.steps[-1] if self.steps else None
        if last and last.result is value.primal:
            last.result = equal
        value.primal = equal
        return value


def _primals(args: Sequence[Value], sources: Sequence[Slot]) -> list[Value]:
    return [arg if source is None else arg.primal for arg, source in zip(args, sources)]


class Pullback:
    """Takes the cotangents of a function's results to those of its arguments."""

    def __init__(self, reverse: Reverse, inputs: list[Slot], outputs: list[Slot]) -> None:
        self.steps, self.is_linear = reverse.steps, reverse.is_linear
        self.inputs, self.outputs = inputs, outputs

    def __call__(self, cotangents: Slopes, running: Slopes = ()) -> list[Slope | None]:
        """What reaches each argument is added to its `running` cotangent."""
        table: Table = dict(zip(self.inputs, running))
        # Outside a transformation, rules would call NumPy itself and bypass a debugger.
        here = current()
        is_direct = here is EVALUATION or here.has_tracers
        with np.errstate(all="ignore") if is_direct else Interpreter("the backward pass"):
            _deposit(table, self.outputs, cotangents)
            for step in reversed(self.steps):
                pull = self._by_rule if step.pull else self._by_partials
                (attributed_to(step.line)(pull) if step.line else pull)(step, table)
        return [None if slot is None else table.get(slot) for slot in self.inputs]

    def _by_rule(self, step: Step, table: Table) -> None:
        table[None] = None
        arriving = [table.pop(target, None) for target in step.targets]
        if not any(arriving):
            return
        primitive, sources = step.primitive, step.sources
        running = [table.pop(source, None) for source in sources] if primitive.accumulates else ()
        # In a user's linear rule, a matrix is a partial, so it must not pass for a constant.
        active = [x is not None or (self.is_linear and primitive is matmul) for x in sources]
        cotangent = arriving if primitive.has_many_results else arriving[0]
        assert step.pull
        leaving = step.pull(cotangent, running, active, step.result, step.args, step.params)
        _deposit(table, sources, leaving)

    def _by_partials(self, step: Any, table: Table) -> None:
        cotangent = table.pop(step.targets[0], None)
        if cotangent is None:
            return
        primitive, args, params = step.primitive, step.args, step.params
        for place, source in enumerate(step.sources):
            if source is None or (rule := primitive.partials[place]) is None:
                continue
            partial, total = rule(*args, step.result, **params), table.get(source)
            term = regular_term(cotangent, partial, args[place]) or cotangent_of(
                self._application(step), place, cotangent, partial, source in self._overflowing
            )
            table[source] = add_slopes(total, term) if total else term

    def _application(self, step: Any) -> Application:
        has_constant = None in step.sources and not self.is_linear
        return Application(step.primitive, step.args, step.result, step.params, has_constant)

    @cached_property
    def _overflowing(self) -> set[Slot]:
        """The values that an overflow may reach, having met nothing that saturates."""
        reached: set[Slot] = set()
        for step in self.steps:
            if isinstance(step.primitive, Linear) and not reached.isdisjoint(step.sources):
                reached.update(step.targets)
            elif isinstance(step.primitive, Elementwise):
                for limits, source in zip(step.primitive.limits(step.params), step.sources):
                    if source is not None and (
                        (source in reached and not limits.saturates)
                        or may_overflow(self._application(step), limits)
                    ):
                        reached.update(step.targets)
            reached.discard(None)
        return reached


def _deposit(table: Table, slots: Sequence[Slot], slopes: Slopes) -> None:
    for slot, slope in zip(slots, slopes):
        if slot is not None:
            table[slot] = add_slopes(table.get(slot), slope)


def record(
    function: Flat,
    args: Sequence[Value],
    active: Sequence[bool],
    name: str = "vjp",
    is_linear: bool = False,
) -> tuple[list[Value], Pullback]:
    """A function's results, and its pullback to the active arguments."""
    with Reverse(name) as reverse:
        reverse.is_linear = is_linear
        inputs = [reverse.track(arg) if flag else arg for arg, flag in zip(args, active)]
        outputs = list(map(operand, function(*inputs)))
    slots = reverse.slots(outputs)
    return _primals(outputs, slots), Pullback(reverse, reverse.slots(inputs), slots)


def record_graph(
    graph: Graph, args: Sequence[Value], active: Sequence[bool], saved: Mapping[Node, Value]
) -> Pullback:
    """A graph's pullback, which uses the `saved` values of nodes rather than computing them."""

    def revise(node: Node, value: Value) -> Value:
        reverse = current()
        assert isinstance(reverse, Reverse)
        return reverse.substitute(value, saved[node]) if node in saved else value

    return record(lambda *inputs: graph(*inputs, revise=revise), args, active)[1]


def transpose_linear(
    function: Flat, types: Sequence[Type], active: Sequence[bool]
) -> tuple[list[Value], Pullback]:
    """A linear function's results at zero, and its transpose, which is its pullback anywhere."""
    return record(function, list(map(zeros, types)), active, is_linear=True)


def _transposed_jvp(primitive: Primitive) -> Callable[..., Slopes]:
    def pull(
        cotangent: Slope,
        _: Slopes,
        active: Sequence[bool],
        result: Value,
        args: Any,
        params: Params,
    ) -> Slopes:
        def tangent(*tangents: Value) -> list[Value]:
            return [primitive.jvp(tangents, result, *args, **params)]

        return transpose_linear(tangent, list(map(type_of, args)), active)[1]([cotangent])

    return pull

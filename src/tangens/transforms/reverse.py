"""Reverse mode: run forward and write down each step, then pull cotangents back through them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy import float64

from tangens.core.errors import attributed_to, user_line
from tangens.core.graph import Constant, Graph, Node, holds_effects, silenced
from tangens.core.interpreter import EVALUATION, Interpreter, Params, current, nan_watch
from tangens.core.primitive import Primitive, Slopes
from tangens.core.slope import Slope
from tangens.core.tracer import operand
from tangens.core.types import SCALAR, Type, Value, type_of
from tangens.primitives.elementwise import Elementwise, Gate, add_slopes, one
from tangens.primitives.linear import zeros
from tangens.transforms.forward import Differentiated, Flat
from tangens.transforms.keeping import snapshot, values_needed

Slot = int | None
"""Where a value's cotangent is kept during the sweep back; None if it has none."""


class Recorded(Differentiated):
    __slots__ = ("slot",)
    slot: int


@dataclass(slots=True)
class Step:
    """One primitive as it was applied. It holds only the values that its rule may need."""

    primitive: Primitive
    pull: Callable[..., Slopes]
    sources: list[Slot]
    targets: list[Slot]
    result: Any
    args: Any
    params: Params


@dataclass(slots=True)
class ScalarStep:
    """A `Step` of an elementwise primitive on plain float64 scalars, which is quicker to make."""

    primitive: Elementwise
    sources: list[Slot]
    slot: int
    values: list[Value]
    """The operands, and then the result."""

    def in_full(self) -> Step:
        *args, result = self.values
        return Step(
            self.primitive, self.primitive.pull, self.sources, [self.slot], result, args, {}
        )


class Reverse(Interpreter):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.steps: list[Step | ScalarStep] = []
        self.slot_count = 0
        self._shared: dict[Hashable, tuple[Any, Sequence[Value]]] = {}

    def track(self, value: Value) -> Value:
        if value.dtype.kind not in "fc":
            return value
        tracer = Recorded(self, value)
        tracer.slot, self.slot_count = self.slot_count, self.slot_count + 1
        return tracer

    def slots(self, values: Sequence[Value]) -> list[Slot]:
        return [v.slot if type(v) is Recorded and v.interpreter is self else None for v in values]

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        sources = self.slots(args)
        if sources.count(None) == len(sources):
            return self.parent.apply(primitive, args, params)
        if not primitive.is_differentiable:
            return self.parent.apply(primitive, _primals(args, sources), params)
        is_unique = self.scope is EVALUATION or holds_effects(params)
        if is_unique or any(type(arg) is np.ndarray for arg in args):
            return self._record(primitive, args, sources, params)
        # Equal steps share one cotangent, or each order of derivative would repeat the last's.
        identities = (Constant(x) if isinstance(x, np.generic) else id(x) for x in args)
        key = (primitive, *identities, *params.items())
        if key not in self._shared:
            self._shared[key] = self._record(primitive, args, sources, params), args
        return self._shared[key][0]

    def _record(
        self, primitive: Primitive, args: Sequence[Value], sources: list[Slot], params: Params
    ) -> Any:
        primals, active = _primals(args, sources), [source is not None for source in sources]
        is_plain = self.parent is EVALUATION
        needed = values_needed(primitive, primals, active, params) if is_plain else None
        for place, x in enumerate(args):
            # The user may write to a plain array before the sweep back reads it.
            if type(x) is np.ndarray and (not needed or needed[place]):
                primals[place] = snapshot(x)
        pull: Callable[..., Slopes] = primitive.pull
        kept: Any = None
        if "record" in primitive.rules:
            result, primals = self.parent.run(primitive.record, primals, active, params)
        elif "pull" in primitive.rules:
            result = kept = self.parent.apply(primitive, primals, params)
        elif "jvp" in primitive.rules:
            result = kept = self.parent.apply(primitive, primals, params)
            pull = _transposed_jvp(primitive)
        else:
            return operand(self.run(primitive.expand, *args, **params))
        tracers = list(map(self.track, result if primitive.has_many_results else [result]))
        targets = self.slots(tracers)
        if needed:
            *primals, kept = (
                x if flag or not x.shape else np.broadcast_to(x.dtype.type(0), x.shape)
                for x, flag in zip([*primals, kept], needed)
            )
        if primitive.has_many_results:
            params = silenced(params)
        if nan_watch():
            pull = attributed_to(user_line()._replace(is_backward=True))(pull)
        self.steps.append(Step(primitive, pull, sources, targets, kept, primals, params))
        return tracers if primitive.has_many_results else tracers[0]

    def substitute(self, value: Value, equal: Value) -> Value:
        """Use `equal` in place of a value just computed, keeping its derivative."""
        if self.slots([value]) == [None]:
            return equal
        last = self.steps[-1] if self.steps else None
        if isinstance(last, Step) and last.result is value.primal:
            last.result = equal
        value.primal = equal
        return value


class ReverseOnNumPy(Reverse):
    """With nothing beneath it, arithmetic on float64 scalars is done here and now."""

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if params or type(primitive) is not Elementwise or not primitive.partials:
            return super().apply(primitive, args, params)
        primals: list[Value] = []
        sources: list[Slot] = []
        for x in args:
            if type(x) is Recorded and x.type is SCALAR:
                primals.append(x.primal)
                sources.append(x.slot)
            elif type(x) is float64:
                primals.append(x)
                sources.append(None)
            else:
                return super().apply(primitive, args, params)
        result = primitive.on_scalars(*primals)
        if type(result) is not float64 or sources.count(None) == len(sources):
            return super().apply(primitive, args, params)
        tracer, slot = _new(Recorded), self.slot_count
        tracer.interpreter, tracer.type, tracer.primal, tracer.slot = self, SCALAR, result, slot
        self.slot_count = slot + 1
        primals.append(result)
        self.steps.append(ScalarStep(primitive, sources, slot, primals))
        return tracer


_new = object.__new__


def _primals(args: Sequence[Value], sources: Sequence[Slot]) -> list[Value]:
    return [arg if source is None else arg.primal for arg, source in zip(args, sources)]


@dataclass(slots=True)
class Pullback:
    """Takes the cotangents of a function's results to those of its arguments."""

    steps: list[Step | ScalarStep]
    inputs: list[Slot]
    outputs: list[Slot]

    def __call__(self, cotangents: Slopes, running: Slopes = ()) -> list[Slope | None]:
        """What reaches each argument is added to its `running` cotangent."""
        table: dict[Slot, Slope | None] = dict(zip(self.inputs, running))
        # With nothing current, a user's rule would call NumPy itself, out of debug_nans's sight.
        is_unwatched = nan_watch() and current() is EVALUATION
        with Interpreter("the backward pass") if is_unwatched else np.errstate(all="ignore"):
            _deposit(table, self.outputs, cotangents)
            for kind, steps in groupby(reversed(self.steps), type):
                if kind is ScalarStep and current() is EVALUATION:
                    _pull_through_scalars(steps, table)
                else:
                    for step in steps:
                        _pull_through(step, table)
        return [None if slot is None else table.get(slot) for slot in self.inputs]


def _pull_through(given: Step | ScalarStep, table: dict[Slot, Slope | None]) -> None:
    step = given.in_full() if isinstance(given, ScalarStep) else given
    table[None] = None
    arriving = [table.pop(target, None) for target in step.targets]
    if not any(arriving):
        return
    primitive, sources = step.primitive, step.sources
    running = [table.pop(source, None) for source in sources] if primitive.accumulates else ()
    active = [source is not None for source in sources]
    cotangent = arriving if primitive.has_many_results else arriving[0]
    leaving = step.pull(cotangent, running, active, step.result, step.args, step.params)
    _deposit(table, sources, leaving)


def _pull_through_scalars(steps: Iterable[Any], table: dict[Slot, Slope | None]) -> None:
    """The chain rule on bare numbers, for as long as their zeros mean nothing special."""
    numbers: dict[Slot, Value] = {}
    for step in steps:
        value = numbers.pop(slot := step.slot, None)
        if slot in table:
            slope = table[slot] = add_slopes(table[slot], None if value is None else Slope(value))
            if not slope or slope.zeros:
                _pull_through(step, table)
                continue
            value = slope.value
        if value is None:
            continue
        for rule, source in zip(step.primitive.partials, step.sources):
            if source is None or rule is None:
                continue
            if rule is one:
                term = value
            elif type(partial := rule(*step.values)) is Gate:
                _deposit(table, [source], [step.primitive.chain(Slope(value), partial)])
                continue
            else:
                term = value * partial
            numbers[source] = numbers[source] + term if source in numbers else term
    _deposit(table, list(numbers), list(map(Slope, numbers.values())))


def _deposit(table: dict[Slot, Slope | None], slots: Sequence[Slot], slopes: Slopes) -> None:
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
    is_plain = current() is EVALUATION and not nan_watch()
    with (ReverseOnNumPy if is_plain else Reverse)(name) as reverse:
        reverse.is_linear = is_linear
        inputs = [reverse.track(arg) if flag else arg for arg, flag in zip(args, active)]
        outputs = list(map(operand, function(*inputs)))
    slots = reverse.slots(outputs)
    return _primals(outputs, slots), Pullback(reverse.steps, reverse.slots(inputs), slots)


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

"""Reverse mode: a forward pass writes a tape, and a backward pass carries cotangents along it.

Each value that depends on an input gets a slot, and each primitive applied to one becomes a step
from the slots of its operands to those of its results. For `y = sin(x) * x`, with `x` in slot 1,
the steps are `sin: 1 -> 2` and `multiply: 2, 1 -> 3`. The backward pass keeps a table from slots
to cotangents, which starts as `{3: 1}`. It visits the steps last first, takes the result's
cotangent out of the table, and adds each operand's share: `{2: x, 1: sin(x)}` after `multiply`, and
`{1: sin(x) + x cos(x)}` after `sin`. That arithmetic is done with primitives under whichever
interpreter is current, so it can be compiled or differentiated in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from numpy import float64

from tangens.core.caching import cached_property
from tangens.core.errors import Line, attributed_to, user_line
from tangens.core.graph import Constant, Graph, Node, bodies_in, holds_effects, silenced
from tangens.core.interpreter import EVALUATION, Interpreter, Params, current
from tangens.core.primitive import Applied, Primitive, Tangents
from tangens.core.tangent import INFINITE, OVERFLOW, PAST_POLE, Mask, Tangent
from tangens.core.tracer import operand
from tangens.core.types import SCALAR, Function, Type, Value, type_of
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise, add_tangents, one
from tangens.primitives.linear import Linear, broadcast, zeros
from tangens.primitives.plain import LARGE
from tangens.primitives.promotion import Argument
from tangens.transforms.chain_rule import (
    UNDERFLOW_TEST,
    Application,
    cotangent_of,
    is_only_a_number,
    may_be_infinite,
    may_be_zero,
    where_zero,
    zeros_of,
)
from tangens.transforms.forward import Differentiated, Flat
from tangens.transforms.keeping import kept, type_or_indices, unchanging
from tangens.transforms.plain_sweep import Share, plain_sweep, shares_of

Slot = int | None
"""Where a value's cotangent is kept during the backward pass: from 1 up, or None for nowhere."""
Table = dict[Slot, Any]
"""The cotangents so far. Each is a `Tangent`, or a bare float64 if it needs no marks."""

_DEEPEST_ZERO = 4
_REVERSE_RULES = "record", "vjp", "jvp"
_NUMBERS = frozenset([float64, float, int])
_new = object.__new__


class Recorded(Differentiated):
    """A value with a slot on the tape."""

    __slots__ = ("slot",)
    slot: int


class Step(NamedTuple):
    """One primitive as it was applied. It holds only the values that its rule may need."""

    primitive: Any
    sources: list[Slot]
    target: Any
    """The result's slot if the primitive is elementwise, and otherwise a list of the results'."""
    result: Any
    args: Any
    params: Params
    line: Line | None
    vjp: Callable[..., Tangents] | None
    """None for an elementwise primitive, which has partials instead."""
    shares: Sequence[Share] | None = None
    """Those partials, if `plain_sweep.py` has made them ready for these types."""


class Reverse(Interpreter):
    """The forward pass, which writes the tape."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.steps: list[tuple[Any, ...]] = []
        """Each has the fields of a `Step`. A bare tuple is quicker to make and to take apart."""
        self.slot_count, self.is_plain = 0, self.parent is EVALUATION
        self.specialize = _plain_apply if self.is_plain else None
        self._shared: dict[Hashable, tuple[Any, Sequence[Value]]] = {}

    def track(self, value: Value) -> Value:
        """A tracer with a new slot, if the value can have a derivative."""
        if (own := type_of(value)) is not SCALAR and own.dtype.kind not in "fc":
            return value
        tracer = _new(Recorded)
        tracer.interpreter, tracer.type, tracer.primal = self, own, value
        tracer.slot = self.slot_count = self.slot_count + 1
        return tracer

    def slots(self, values: Sequence[Value]) -> list[Slot]:
        return [v.slot if type(v) is Recorded and v.interpreter is self else None for v in values]

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        primals: list[Value] = []
        sources: list[Slot] = []
        active: Any = None
        for x in args:
            if type(x) is Recorded and x.interpreter is self:
                active = x
                primals.append(x.primal)
                sources.append(x.slot)
            else:
                primals.append(x)
                sources.append(None)
        if active is None or not primitive.is_differentiable:
            return self.parent.apply(primitive, primals, params)
        key = line = None
        if not self.is_plain:
            key = None if self.scope is EVALUATION else _identity(primitive, args, params)
            if key in self._shared:
                return self._shared[key][0]
            line = user_line()._replace(is_backward=True) if self.keeps_lines else None
        traced: Any
        if isinstance(primitive, Elementwise):
            result = self.parent.apply(primitive, primals, params)
            if (traced := self.track(result)) is result:
                return result
            *primals, result = kept(primitive, primals, result, sources, params)
            self.steps.append(
                (primitive, sources, traced.slot, result, primals, params, line, None, None)
            )
        elif isinstance(primitive, Linear):
            if self.is_plain:
                traced = self.track(primitive.evaluate(*primals, **params))
            else:
                traced = self.track(self.parent.apply(primitive, primals, params))
            needed = [active.type] if len(args) == 1 else list(map(type_or_indices, args))
            self.steps.append(
                (primitive, sources, [traced.slot], None, needed, params, line, primitive.vjp, None)
            )
        elif primitive.rules.isdisjoint(_REVERSE_RULES):
            traced = operand(self.run(primitive.expand, *args, **params))
        else:
            traced = self._by_rule(primitive, sources, primals, params, line)
        if key:
            self._shared[key] = traced, args
        return traced

    def _by_rule(
        self,
        primitive: Primitive,
        sources: list[Slot],
        args: Any,
        params: Params,
        line: Line | None,
    ) -> Any:
        """Apply a primitive that has a reverse rule, and keep what that will need."""
        args, needed = list(map(unchanging, args, sources)), None
        vjp: Callable[..., Tangents] = primitive.vjp
        if "record" in primitive.rules:
            active = [source is not None for source in sources]
            result, args = self.parent.run(primitive.record, args, active, params)
        else:
            result = needed = self.parent.apply(primitive, args, params)
            vjp = vjp if "vjp" in primitive.rules else partial(_transposed_jvp, primitive)
        if primitive.has_many_results:
            traced = list(map(self.track, result))
            slots, params = self.slots(traced), silenced(params)
        else:
            traced = self.track(result)
            slots = [None if traced is result else self.slot_count]
        self.steps.append((primitive, sources, slots, needed, args, params, line, vjp, None))
        return traced

    def substitute(self, value: Value, equal: Value) -> Value:
        """Use `equal` in place of a value just computed, keeping its derivative."""
        if self.slots([value]) == [None]:
            return equal
        last = Step(*self.steps[-1]) if self.steps else None
        if last and last.result is value.primal:
            self.steps[-1] = last._replace(result=equal)
        value.primal = equal
        return value


def _plain_apply(
    primitive: Elementwise, arguments: Sequence[Argument], types: Sequence[Type]
) -> Function | None:
    """`Reverse.apply` for operands of these types on a plain tape, where each tracer is its own.

    None unless the result has a derivative, and is known to have the operands' type.
    """
    active = [place for place, x in enumerate(arguments) if x.is_traced]
    own = Type(max(x.shape for x in types), types[-1].dtype)
    is_usual = primitive.is_builtin and primitive.is_differentiable and primitive.dtype is None
    if not (active and is_usual and own.is_float):
        return None
    evaluate, shares = primitive.evaluator(own), shares_of(primitive, types, active)
    is_large, unset = own.size >= LARGE, list[Slot]([None] * len(types))
    arrays = [place for place, x in enumerate(arguments) if x.shape and not x.is_traced]

    def apply(reverse: Reverse, operands: list[Value], params: Params) -> Value:
        if "dtype" in params:
            return reverse.apply(primitive, operands, params)
        primals, sources = [*operands], [*unset]
        for place in active:
            x = operands[place]
            primals[place] = x.primal
            sources[place] = x.slot
        traced = _new(Recorded)  # This is `track`, without the cost of a new type.
        traced.interpreter = reverse
        traced.type = own
        traced.primal = result = evaluate(*primals, **params) if params else evaluate(*primals)
        traced.slot = reverse.slot_count = slot = reverse.slot_count + 1
        if is_large:
            *primals, result = kept(primitive, primals, result, sources, params)
        elif arrays:
            for place in arrays:
                primals[place] = unchanging(primals[place])
        reverse.steps.append(
            (primitive, sources, slot, result, primals, params, None, None, shares)
        )
        return traced

    return apply


def _identity(primitive: Primitive, args: Sequence[Value], params: Params) -> Hashable:
    """What equal steps of a graph have in common, or None for a step that is like no other.

    Equal steps share one cotangent. Otherwise each order of derivative would repeat the work of
    the last. A plain array may be written to between two steps, so it makes its step unique.
    """
    if holds_effects(params) or any(type(x) is np.ndarray for x in args):
        return None
    identities = (Constant(x) if issubclass(type(x), np.generic) else id(x) for x in args)
    return primitive, *identities, *params.items()


class Pullback:
    """Takes the cotangents of a function's results to those of its arguments."""

    def __init__(
        self, reverse: Reverse, inputs: list[Slot], outputs: list[Slot], active: Sequence[bool]
    ) -> None:
        self.active = active
        self.steps, self.is_linear = reverse.steps, reverse.is_linear
        self.inputs, self.outputs, self.keeps_lines = inputs, outputs, reverse.keeps_lines
        self.is_plain = reverse.is_plain
        reverse.steps = []  # A tracer that has escaped must not keep the arrays.
        reverse.lineage = reverse.parent.lineage  # Only a collection would free it from this cycle.

    def without_marks(self, cotangents: Tangents) -> list[Tangent | None]:
        """The same as a call, where only the values matter of what goes in and what comes out."""
        if self.is_plain and current() is EVALUATION:
            seeds = [(slot, x.value) for slot, x in zip(self.outputs, cotangents) if slot and x]
            if (found := plain_sweep(self.steps, seeds, self.inputs)) is not None:
                return [None if x is None else Tangent(x) for x in found]
        return self(cotangents)

    def __call__(self, cotangents: Tangents, running: Tangents = ()) -> list[Tangent | None]:
        """What reaches each argument is added to its `running` cotangent."""
        table: Table = dict(zip(self.inputs, running))
        # Outside a transformation, rules would call NumPy itself and bypass a debugger.
        here = current()
        is_direct = here is EVALUATION or here.has_tracers
        with np.errstate(all="ignore") if is_direct else Interpreter("the backward pass"):
            _deposit(table, self.outputs, cotangents)
            if self.keeps_lines:
                for step in reversed(self.steps):
                    with attributed_to(Step(*step).line):
                        self._sweep([step], table)
            else:
                self._sweep(reversed(self.steps), table)
        return [_take(table, slot) for slot in self.inputs]

    def _sweep(self, steps: Iterable[tuple[Any, ...]], table: Table) -> None:
        """Move the cotangents of each step's results to its operands."""
        for step in steps:
            primitive, sources, target, result, args, params, _, vjp, _ = step
            if vjp:
                self._by_rule(Step(*step), table)
                continue
            if (cotangent := table.pop(target, None)) is None:
                continue
            if type(cotangent) is Tangent and is_only_a_number(cotangent):
                cotangent = cotangent.value
            place = -1
            for rule in primitive.partials:
                place += 1
                if not (rule and (source := sources[place])):
                    continue
                factor = 1 if rule is one else rule(*args, result, **params)
                # Between finite numbers, with a partial that is not tiny, it is a plain product.
                if type(cotangent) is type(args[place]) is float64 and type(factor) in _NUMBERS:
                    term = cotangent if rule is one else cotangent * factor
                    is_plain = (rule is one or factor * UNDERFLOW_TEST) and isfinite(term)
                    if is_plain and type(total := table.get(source)) is not Tangent:
                        table[source] = term if total is None else total + term
                        continue
                arriving = cotangent if type(cotangent) is Tangent else Tangent(cotangent)
                at = Application(primitive, args, result, params, self._has_constant(sources))
                limits = primitive.limits(params)[place]
                is_zero = None
                if limits.matters and not self.is_linear:
                    is_zero = self._where_zero(sources[1 - place])
                may_matter = limits.saturates or limits.has_pole or arriving.saturated is not None
                hazards = self._hazards.get(source, 0) if may_matter else 0
                term = cotangent_of(at, place, arriving, factor, hazards, is_zero)
                table[source] = add_tangents(_take(table, source), term)

    def _by_rule(self, step: Step, table: Table) -> None:
        primitive, sources, targets, result, args, params, _, vjp, _ = step
        arriving = [_take(table, slot) for slot in targets]
        if vjp and any(arriving):
            running = [_take(table, slot) for slot in sources] if primitive.accumulates else ()
            # In a user's linear rule, a matrix is a partial, so it must not pass for a constant.
            active = [x is not None or (self.is_linear and primitive is matmul) for x in sources]
            if primitive.accumulates and primitive.has_many_results:
                active = [PAST_POLE if x in self._past_poles else bool(x) for x in sources]
            cotangent = arriving if primitive.has_many_results else arriving[0]
            _deposit(table, sources, vjp(cotangent, Applied(args, params, result, active, running)))

    def _has_constant(self, sources: Sequence[Slot]) -> bool:
        return None in sources and not self.is_linear

    def _where_zero(self, slot: Slot, depth: int = _DEEPEST_ZERO) -> Mask | None:
        """Where the value in a slot is zero whatever the inputs, as far as its last steps show."""
        if not (slot and depth and (step := self._makers.get(slot))):
            return None
        primitive, sources, _, result, args, params, _, vjp, _ = step
        if vjp:
            return self._where_zero(sources[0], depth - 1) if primitive is broadcast else None
        operands = [
            self._where_zero(source, depth - 1) if source else zeros_of(x)
            for source, x in zip(sources, args)
        ]
        return where_zero(Application(primitive, args, result, params, False), operands)

    @cached_property
    def _makers(self) -> dict[Slot, tuple[Any, ...]]:
        """The step that made each value, for those whose step has one result."""
        steps = (Step(*step) for step in self.steps if not step[0].has_many_results)
        return {step.target[0] if step.vjp else step.target: step for step in steps}

    @cached_property
    def _past_poles(self) -> set[Slot]:
        """The values that have been computed through an operation with a pole."""
        reached: set[Slot] = {x for x, y in zip(self.inputs, self.active) if x and y == PAST_POLE}
        for primitive, sources, target, _, _, params, _, vjp, _ in self.steps:
            if vjp:
                has_pole = any(body.has_poles for body in bodies_in(params))
            else:
                has_pole = any(x and y.has_pole for x, y in zip(sources, primitive.limits(params)))
            if has_pole or not reached.isdisjoint(sources):
                reached.update(filter(None, target) if vjp else [target])
        return reached

    @cached_property
    def _hazards(self) -> dict[Slot, int]:
        """Which values may be `INFINITE` or past an `OVERFLOW`, with nothing saturating since."""
        found: dict[Slot, int] = {}
        for primitive, sources, target, _, args, params, _, vjp, _ in self.steps:
            hazards = 0
            if vjp and isinstance(primitive, Linear):
                target = target[0]
                for source in sources:
                    hazards |= found.get(source, 0)
            for limits, source, x in zip(() if vjp else primitive.limits(params), sources, args):
                if not source:
                    is_divisor = limits.has_pole and may_be_zero(x)
                    hazards |= (
                        INFINITE
                        if is_divisor or (x.dtype.kind == "f" and may_be_infinite(x))
                        else 0
                    )
                    continue
                hazards |= 0 if limits.saturates is True else found.get(source, 0)
                hazards |= OVERFLOW if limits.overflows else INFINITE if limits.has_pole else 0
            if hazards and target:
                found[target] = hazards
        return found


def _take(table: Table, slot: Slot) -> Tangent | None:
    found = table.pop(slot, None) if slot else None
    return Tangent(found) if type(found) is float64 else found


def _deposit(table: Table, slots: Sequence[Slot], cotangents: Tangents) -> None:
    for slot, cotangent in zip(slots, cotangents):
        if slot and cotangent:
            table[slot] = add_tangents(_take(table, slot), cotangent)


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
    primals = [x.primal if slot else x for x, slot in zip(outputs, slots)]
    return primals, Pullback(reverse, reverse.slots(inputs), slots, active)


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
    """A linear function's results at zero, and its transpose: the pullback at any point."""
    return record(function, list(map(zeros, types)), active, is_linear=True)


def _transposed_jvp(primitive: Primitive, cotangent: Tangent, applied: Applied) -> Tangents:
    args, params, result, active, _ = applied

    def tangent(*tangents: Value) -> list[Value]:
        return [primitive.jvp(tangents, result, *args, **params)]

    return transpose_linear(tangent, list(map(type_of, args)), active)[1]([cotangent])

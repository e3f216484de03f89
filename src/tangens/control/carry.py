"""The state of a loop on trees, and how its body is traced."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tangens.control.counters import MOST_STEPS, counter_bounds, stays_within
from tangens.control.execution import runs_in_python
from tangens.control.independent import as_map
from tangens.control.loop import loop
from tangens.control.packing import cut
from tangens.control.paths import by_paths
from tangens.control.promotion import with_promotion
from tangens.control.repetition import LoopSpec
from tangens.control.rows import is_same
from tangens.control.sums import as_map_and_sums
from tangens.core.boundary import IN_LOOP, Leaves, release, stand_in
from tangens.core.errors import explain, name_of
from tangens.core.interpreter import current
from tangens.core.labelled import labelled_like
from tangens.core.labelled_arguments import require_one_order
from tangens.core.staging import Staging
from tangens.core.tracer import ANY_INTEGER, is_weak, operand, weakened
from tangens.core.types import BOOL, INDEX, DType, Function, Type, Value, type_of
from tangens.primitives.arithmetic import add
from tangens.primitives.integers import bounds_of, converted, is_python_integer
from tangens.primitives.logic import invert
from tangens.recording.effects import Body, CacheFilled
from tangens.recording.hooks import run_as
from tangens.tree.containers import leaf_names


class Carry:
    """A loop's state, whose Python numbers take on the dtypes that the body gives them.

    A frozen leaf is carried only if the body changes it. Otherwise the body captures it.
    """

    def __init__(self, name: str, function: Function, initial: Any, *outside: Any) -> None:
        self.name, self.function, self.leaves = name, function, Leaves(initial)
        self.outside = initial, *outside
        """All that the loop is given besides its body."""
        self.values = list(self.leaves.values)
        self.weak = list(map(is_weak, self.leaves.originals))
        self.bounds = {
            at: counter_bounds(bounds_of(x))
            for at, x in enumerate(self.leaves.originals)
            if is_python_integer(x)
        }
        """What is assumed of each Python integer, until a step is seen to break it."""

    def call(self, usage: str, *args: Any) -> Any:
        """Call the user's body."""
        token = IN_LOOP.set(True)
        try:
            return run_as(usage, self.function, *args)
        finally:
            IN_LOOP.reset(token)

    def enter(self, values: Sequence[Value], locked: str = "") -> Any:
        """The tree that the body receives. It may write to the arrays, unless they are `locked`."""
        return self.leaves.rebuild(self._stand_in(*pair, locked) for pair in enumerate(values))

    def _stand_in(self, place: int, value: Value, locked: str) -> Value:
        # Where Python runs the loop, what is tested gets NumPy's numbers, since `~True` is -2.
        is_tested = (locked or value.dtype == BOOL) and runs_in_python()
        if self.weak[place] and not is_tested:
            return weakened(value, self.bounds.get(place, ANY_INTEGER))
        array = stand_in(value, None, locked) if locked else release(value)
        return labelled_like(array, self.leaves.originals[place])

    def leave(self, returned: Any) -> tuple[list[Value], dict[int, DType]]:
        """The next state's operands, and the new dtype of each Python number that was promoted."""
        found = Leaves(returned)
        if not found.is_like(self.leaves):
            raise self._error(
                "structure",
                f"It goes in as {self.leaves.with_types()} and comes out as {found.with_types()}.",
                "Return the carry. Is a `return` missing?"
                if returned is None
                else "Return the same containers, with a number or an array wherever one came in. "
                "To collect a value from each step, return it as scan's y.",
            )
        self.leaves.admit(found)
        if any(a is not b and a != b for a, b in zip(found.others, self.leaves.others)):
            raise self._error("a leaf that is no number", "Only numbers and arrays can vary.")
        values, promoted, self._returned = [], {}, found.originals
        for place, (value, leaf) in enumerate(zip(found.values, found.originals)):
            before, after, weak = type_of(self.values[place]), type_of(value), self.weak[place]
            if is_weak(leaf) and _promoted(before.dtype, after.dtype) == before.dtype:
                after = Type((), before.dtype)
            elif weak and not after.shape and _promoted(after.dtype, before.dtype) == after.dtype:
                before, promoted[place] = after, after.dtype
                self.weak[place] = is_weak(leaf)
            if before != after:
                name = leaf_names("carry", found.structure)[found.places[place]]
                what = "shape" if before.shape != after.shape else "dtype"
                raise self._error(
                    "type",
                    f"{name} goes in as {before} and comes out as {after}",
                    f"Return it with the {what} it came in with.",
                )
            require_one_order(leaf, self.leaves.originals[place], "a carry's old and new values")
            values.append(converted(leaf if is_weak(leaf) else value, after.dtype))
        return values, promoted

    def _error(self, what: str, *details: str) -> TypeError:
        cause = f"{self.name}'s carry changes {what} in {name_of(self.function)}"
        return TypeError(explain(cause, *details))

    def advance(self, returned: Any) -> None:
        """Take one step of a loop that runs in Python."""
        self.values = self.leave(returned)[0]

    def run(
        self,
        step: Callable[..., tuple[Any, Sequence[Value]]],
        count: Value,
        sliced: Sequence[Value] = (),
        condition: Callable[[Sequence[Value]], Value] | None = None,
        length: int | None = None,
        reverse: bool = False,
    ) -> tuple[Any, list[Value]]:
        """Trace and apply a loop; return the final state and the stacked rows.

        `step(index, state, rows)` returns the next state and the operands to stack. A `condition`
        on the state's operands adds two carries in front: whether to go on, and the step count.
        The body is traced again if it promotes a Python number, changes a frozen leaf, takes an
        integer out of its assumed bounds, changes a stand-in's remark, or fills a cache.
        """
        fixed, function = set(self.leaves.frozen), Body(self.name, self.function, *self.outside)
        while True:
            carried = [at for at in range(len(self.values)) if at not in fixed]
            initial, structure = [self.values[at] for at in carried], self.leaves.structure
            first = [self._first_test(condition), np.int64(0)] if condition else []
            with (
                suppress(CacheFilled),
                Staging(self.name, True, not length) as staging,
                function.watched() as traced,
            ):
                index, *_ = staging.parameters([INDEX, *map(type_of, first)])
                before = self._merged(carried, staging.parameters(map(type_of, initial)))
                rows = staging.parameters(type_of(x).row() for x in sliced)
                returned, stacked = step(index, self.enter(before), rows)
                values, promoted = self.leave(returned)
                traced += [values, stacked]
                changed = {at for at in fixed if not is_same(values[at], self.values[at])}
                unbounded = self._unbounded(before, count)
                if not (promoted or changed or unbounded) and self.leaves.structure is structure:
                    status = [condition(values), add(index, 1)] if condition else []
                    outputs = [*status, *(values[at] for at in carried), *stacked]
                    body, captured = staging.close(outputs)
                    break
            fixed -= changed
            self.bounds |= dict.fromkeys(unbounded, ANY_INTEGER)
            for place, dtype in promoted.items():
                self.values[place] = converted(weakened(self.values[place]), dtype)
        if condition and any(node.primitive is invert or node.bodies for node in body.nodes):
            first[0] = self._traced_test(condition)  # On Python's own booleans, `~True` is -2.
        carries = len(first) + len(carried)
        spec = LoopSpec(body, carries, len(sliced), length, reverse, bool(condition))
        operands = [count, *first, *initial, *sliced, *captured]
        results = apply_loop(spec, operands)
        _, final, stacked = cut(results, len(first), len(carried))
        return self.leaves.hand_back(self._merged(carried, final), self.weak), stacked

    def _first_test(self, condition: Callable[[Sequence[Value]], Value]) -> Value:
        """The condition on the initial state. Python's own numbers are quickest, if they serve."""
        with suppress(ArithmeticError, AttributeError, TypeError):
            return condition(self.values)
        return self._traced_test(condition)

    def _traced_test(self, condition: Callable[[Sequence[Value]], Value]) -> Value:
        """The same test again, on numbers that are traced as at any later step."""
        pairs = zip(self.values, self.weak)
        with Staging(self.name) as staging:
            values = [staging.tracer(staging.node_of(x)) if weak else x for x, weak in pairs]
            graph, captured = staging.close([condition(values)])
        return graph.silent(*captured)[0]

    def _unbounded(self, before: Sequence[Value], count: Value) -> list[int]:
        """The Python integers that the steps may take out of their assumed bounds."""
        places = [at for at, x in self.bounds.items() if x != ANY_INTEGER and self.weak[at]]
        steps = min(bounds_of(count)[1], MOST_STEPS)
        return [
            at
            for at in places
            if is_python_integer(x := self._returned[at])
            and not stays_within(self.bounds[at], bounds_of(x), before[at], operand(x), steps)
        ]

    def _merged(self, places: Sequence[int], values: Sequence[Value]) -> list[Value]:
        new = dict(zip(places, values))
        return [new.get(at, value) for at, value in enumerate(self.values)]

    def result(self) -> Any:
        return self.leaves.hand_back(self.values, self.weak)


def _promoted(strong: DType, weak: DType) -> DType:
    """The dtype of an operation between an array and a Python number."""
    return np.result_type(strong, weak.type(0).item())


def apply_loop(spec: LoopSpec, operands: Sequence[Value]) -> Sequence[Value]:
    """The results of a loop that has just been traced, by a map if that means the same."""
    return with_promotion(_as_map_or_loop, spec, operands)


def _as_map_or_loop(spec: LoopSpec, operands: Sequence[Value]) -> Sequence[Value]:
    by_map = by_paths(spec, operands) or as_map(spec, operands) or as_map_and_sums(spec, operands)
    return by_map or list(current().apply(loop, operands, spec._asdict()))

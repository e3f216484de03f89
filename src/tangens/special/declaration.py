"""Turns a formula on scalars into a primitive, whose plain calls run the compiled formula too."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tangens.control import execution
from tangens.core.errors import explain
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION
from tangens.core.primitive import OptionalRule, Rule, defer
from tangens.core.staging import Staging
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, DType, Type, Value
from tangens.numpy.dispatch import as_dtype, common_dtype
from tangens.primitives.elementwise import Elementwise, Limits, convert
from tangens.primitives.linear import broadcast
from tangens.transforms.derivatives import jvp

# Plain arrays go through in blocks of one of two lengths, so that a new shape compiles nothing.
_SHORT_BLOCK, _LONG_BLOCK = 32, 8192


def _limits(place: int) -> Limits:
    """What is safe to assume of a special function: it may have poles, and limits at infinity."""
    return Limits(
        has_pole=True, saturates=lambda *_: np.True_, near_pole=lambda *x: abs(x[place]) < np.inf
    )


class Special(Elementwise):
    """A function of floats with this formula, which sees only float64 unless `widen` is false.

    origin: the function that this is a derivative of, and the operand that each is taken in.
    """

    def __init__(
        self,
        name: str,
        formula: Rule,
        partials: Sequence[Rule | None],
        *,
        meaning: OptionalRule = None,
        cost: int = 60,
        widen: bool = True,
        limits: Sequence[Limits] = (),
        origin: tuple[Elementwise, Sequence[int]] | None = None,
    ) -> None:
        evaluate = partial(EVALUATION.run, _in_blocks, self)
        expand = partial(in_float64, formula) if widen else formula
        super().__init__(
            name,
            evaluate,
            partials,
            expand=expand,
            has_poles=True,
            limits=limits or [_limits(place) for place in range(len(partials))],
            exact=False,
            cost=cost,
        )
        self.meaning, self.origin = meaning, origin

    def __call__(self, *args: Any) -> Value:
        if len(args) != (arity := len(self.partials)):
            raise TypeError(f"{self.name} takes {arity} argument(s), but was given {len(args)}")
        try:
            operands = as_floats(*args)
        except TypeError as error:
            return defer(self, args, {}, error)
        return super().__call__(*operands)


class Composed(Special):
    """Its formula works on whole arrays, and is inlined before a graph is pruned.

    So the primitives that it is made of are compiled once, even if its partials use them too.
    """

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.is_native = False


def as_floats(*values: Any) -> list[Value]:
    """Array-likes in their common dtype, or in float64 if they are all integers."""
    if (dtype := common_dtype(*values)).kind == "c":
        cure = "Apply it to the real part, the imaginary part or the magnitude."
        raise TypeError(explain("a special function does not take complex numbers", cure))
    return [as_dtype(x, dtype if dtype.kind == "f" else FLOAT64) for x in values]


def smooth(
    name: str,
    formula: Rule,
    arity: int,
    *,
    meaning: OptionalRule,
    cost: int = 200,
    value: Rule | None = None,
) -> Elementwise:
    """The primitive with this formula, whose partials of every order are those of the formula.

    Each is a primitive in turn, so loops are only ever differentiated forwards, and on scalars.
    `value` is a quicker formula for the function itself, which is never differentiated.
    """

    @cache
    def derived(places: tuple[int, ...]) -> Elementwise:
        function = formula if places else value or formula
        for place in places:
            function = along(place, function)
        partials = [partial(further, places, place) for place in range(arity)]
        exact = meaning and (lambda m, *args: m.derivative(partial(meaning, m), args, places))
        label = name + "".join(f"_d{at}" for at in places)
        origin = (derived(()), places) if places else None
        return Special(label, function, partials, meaning=exact, cost=cost, origin=origin)

    def further(places: tuple[int, ...], place: int, *args: Value) -> Value:
        return derived(tuple(sorted((*places, place))))(*args[:arity])

    return derived(())


def with_tangent(function: Callable[[Value], Value], x: Value) -> tuple[Value, Value]:
    """An elementwise function of float64, and its derivative."""
    value, slope = jvp(function, (x,), (broadcast(np.float64(1), x.shape),))
    return value, slope


def along(place: int, function: Rule) -> Rule:
    """A formula's derivative in one of its arguments."""

    def derivative(*args: Value) -> Value:
        return with_tangent(lambda x: function(*args[:place], x, *args[place + 1 :]), args[place])[
            1
        ]

    return derivative


def in_float64(formula: Rule, *args: Value) -> Value:
    return convert(formula(*(convert(x, FLOAT64) for x in args)), args[0].dtype)


def _in_blocks(primitive: Elementwise, *args: Value) -> Value:
    result = np.empty(np.broadcast_shapes(*(x.shape for x in args)), args[0].dtype)
    length = _SHORT_BLOCK if result.size <= _LONG_BLOCK // 8 else _LONG_BLOCK
    graph = _graph(primitive, result.dtype, length)
    columns = [np.broadcast_to(x, result.shape).reshape(-1) for x in args]
    for start in range(0, result.size, length):
        target = result.reshape(-1)[start : start + length]
        blocks = [_padded(x[start : start + length], length) for x in columns]
        target[:] = execution.run_compiled(graph, blocks)[0][: target.size]
    return result


def _padded(x: Value, length: int) -> Value:
    """Repeats the last element, since any other filling might take a slower branch."""
    return x if x.size == length else x.take(np.arange(length), mode="clip")


@cache
def _graph(primitive: Elementwise, dtype: DType, length: int) -> Graph:
    with Staging(primitive.name) as staging:
        blocks = staging.parameters([Type((length,), dtype)] * len(primitive.partials))
        return staging.close([operand(primitive(*blocks))])[0]

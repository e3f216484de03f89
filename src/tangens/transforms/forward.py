"""Forward mode: each value travels with its tangent."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import Interpreter, Params
from tangens.core.primitive import Primitive, Slopes
from tangens.core.slope import Slope, Zeros
from tangens.core.tracer import Demand, Tracer, known, operand
from tangens.core.types import Type, Value, type_of
from tangens.primitives.linear import filled_in, zeros

Flat = Callable[..., Iterable[Any]]
"""A function from operands to a list of results."""


class Differentiated(Tracer):
    """A value whose derivative is being followed."""

    __slots__ = ("primal",)

    def __init__(self, interpreter: Interpreter, primal: Value) -> None:
        self.interpreter, self.type, self.primal = interpreter, type_of(primal), primal

    def known(self, demand: Demand) -> Value:
        if demand.drops_derivative:
            raise TracerError(
                explain(
                    f"{demand.use} would lose the derivative of a traced {self.type}",
                    demand.cure,
                    "If no derivative should flow here, apply tg.stop_gradient first.",
                )
            )
        return known(self.primal, demand)

    def __repr__(self) -> str:
        return f"Traced<{self.type}>({self.primal})"


class Dual(Differentiated):
    __slots__ = ("slope",)
    slope: Slope


class Forward(Interpreter):
    def join(self, primal: Value, slope: Slope | None) -> Value:
        if slope is None:
            return primal
        dual = Dual(self, primal)
        dual.slope = slope
        return dual

    def split(self, values: Iterable[Value]) -> tuple[list[Value], list[Slope | None]]:
        primals, slopes = [], []
        for value in values:
            mine = type(value) is Dual and value.interpreter is self
            primals.append(value.primal if mine else value)
            slopes.append(value.slope if mine else None)
        return primals, slopes

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        primals, slopes = self.split(args)
        if not (primitive.is_differentiable and any(slopes)):
            return self.parent.apply(primitive, primals, params)
        if "forward" in primitive.rules:
            result, slope = self.parent.run(primitive.forward, primals, slopes, params)
        elif "jvp" in primitive.rules:
            result, slope = self.parent.run(self._by_jvp, primitive, primals, slopes, params)
        else:
            return operand(self.run(primitive.expand, *args, **params))
        if primitive.has_many_results:
            return list(map(self.join, result, slope))
        return self.join(result, slope)

    def _by_jvp(
        self, primitive: Primitive, args: Sequence[Value], slopes: Slopes, params: Params
    ) -> tuple[Value, Slope | None]:
        result = self.parent.apply(primitive, args, params)
        tangent = lambda *tangents: [primitive.jvp(tangents, result, *args, **params)]  # noqa: E731
        return result, apply_linear(tangent, list(map(type_of, args)), slopes)[0]


def push_forward(
    function: Flat,
    args: Sequence[Value],
    slopes: Slopes,
    name: str = "jvp",
    is_linear: bool = False,
) -> tuple[list[Value], list[Slope | None]]:
    """A function's results and their tangents."""
    with Forward(name) as forward:
        forward.is_linear = is_linear
        return forward.split(map(operand, function(*map(forward.join, args, slopes))))


def apply_linear(function: Flat, types: Sequence[Type], slopes: Slopes) -> list[Slope | None]:
    """Apply a user's linear function to slopes."""
    filled = list(map(filled_in, slopes, types))
    meaning = max(slope.zeros for slope in filled)
    if meaning is Zeros.MASKED:
        # It is its own derivative, and forward mode knows how to let masked zeros win.
        return push_forward(function, list(map(zeros, types)), slopes, is_linear=True)[1]
    return [Slope(result, meaning) for result in function(*(slope.value for slope in filled))]

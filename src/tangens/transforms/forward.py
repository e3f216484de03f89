"""Forward mode: each value travels with its tangent."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import Interpreter, Params
from tangens.core.primitive import Primitive, Slopes
from tangens.core.slope import Slope, Zeros, derived
from tangens.core.tracer import Demand, Tracer, known, operand
from tangens.core.types import Type, Value, type_of
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.linear import filled_in, zeros
from tangens.transforms.chain_rule import Application, tangent_of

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
    """A value together with its tangent."""

    __slots__ = ("slope",)
    slope: Slope


class Forward(Interpreter):
    """Applies each primitive to the values, and its forward rule to their tangents."""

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
        if isinstance(primitive, Elementwise):
            result, slope = self.parent.run(self._by_partials, primitive, primals, slopes, params)
        elif "forward" in primitive.rules:
            result, slope = self.parent.run(primitive.forward, primals, slopes, params)
        elif "jvp" in primitive.rules:
            result, slope = self.parent.run(self._by_jvp, primitive, primals, slopes, params)
        else:
            return operand(self.run(primitive.expand, *args, **params))
        if primitive.has_many_results:
            return list(map(self.join, result, slope))
        return self.join(result, slope)

    def _by_partials(
        self, primitive: Elementwise, args: Sequence[Value], slopes: Slopes, params: Params
    ) -> tuple[Value, Any]:
        result = self.parent.apply(primitive, args, params)
        if result.dtype.kind not in "fc":
            return result, None
        at = Application(primitive, args, result, params, None in slopes and not self.is_linear)
        return result, tangent_of(at, slopes)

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
    if any(slope.zeros is Zeros.MASKED for slope in filled):
        # A linear function is its own derivative, and in forward mode masked zeros cancel NaNs.
        return push_forward(function, list(map(zeros, types)), slopes, is_linear=True)[1]
    return [made_by_rule(x, filled) for x in function(*(slope.value for slope in filled))]


def made_by_rule(value: Value, sources: Sequence[Slope]) -> Slope:
    """The slope that a user's rule has computed from these, by arithmetic that was not followed."""
    hazards = reduce(operator.or_, (slope.hazards_without_masks for slope in sources))
    result = Slope(value, max(slope.zeros for slope in sources), hazards)
    alike = [x.full_support() for x in sources if x.value.shape == result.value.shape]
    if (
        result.zeros and alike
    ):  # If it acts on each element, a zero that it makes is not structural.
        own = result.value
        result.support = derived(lambda *masks: reduce(operator.or_, masks, own != 0), *alike)
    return result

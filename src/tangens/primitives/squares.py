"""The square of a magnitude, as in `norm(x)**2`, `(abs(z) / s)**2` or `cos(k * norm(x))`.

A magnitude has a corner at zero, where the chain rule would give its square a second derivative of
zero. So a traced magnitude remembers its smooth square, which then supplies the derivatives.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from tangens.core.tracer import Tracer, operand
from tangens.core.types import Value
from tangens.primitives.elementwise import Elementwise, multiply, one, select
from tangens.primitives.logic import stop_gradient
from tangens.primitives.power import raise_to, whole_power

_MOST_SCALINGS = 8
"""A value that a Python loop scales at every step must not keep all of its history."""
_EVEN = {"cos": -1.0, "cosh": 1.0}
"""The functions whose series is that of `cosh(sqrt(factor * x**2))`, with that factor."""
_MOST_ORDER = 6


def _first(value: Value, _: Any) -> Value:
    return value


# `restated(value, formula)` is `value`, with the derivatives of a formula that equals it.
restated = Elementwise(
    "restated",
    _first,
    [None, one],
    expand=_first,
    cost=0,
    expand_complex=False,
    meaning=lambda m, value, _: value,
)


class SmoothSquare(NamedTuple):
    """How to compute the square of a magnitude without a root."""

    parts: Sequence[Value]
    """Values whose squares add up to it."""
    squares: Value | None = None
    """Their sum, in place of them."""
    scalings: tuple[tuple[Elementwise, Value], ...] = ()
    """What the magnitude has since been multiplied or divided by."""

    def _scaled(self, x: Value) -> Value:
        for primitive, factor in self.scalings:
            x = primitive(x, factor)
        return operand(x)

    def compute(self) -> Value:
        if self.squares is not None:
            return self._scaled(self._scaled(self.squares))
        return reduce(add, (raise_to(self._scaled(x), 2) for x in self.parts))

    def under(self, primitive: Elementwise, x: Value, result: Value) -> Value:
        """A function of this magnitude, `x`. At the corner, an even one is a series in `x**2`."""
        if (factor := _EVEN.get(primitive.name)) is None:
            return result
        square, series = factor * self.compute(), 1.0
        for n in range(_MOST_ORDER, 0, -2):
            series = 1 + series * square / (n * (n - 1))
        return operand(restated(result, select(x == 0, series, result)))

    def passed_on(self, primitive: Elementwise, x: Value, factor: Value, result: Value) -> Value:
        """The product or the quotient of this magnitude, `x`, which is a magnitude in turn."""
        if factor is x and primitive is multiply:
            return operand(restated(result, self.compute()))
        if len(self.scalings) == _MOST_SCALINGS:
            return result
        scalings = *self.scalings, (primitive, as_it_is_now(factor))
        return with_square(result, self._replace(scalings=scalings))


def as_it_is_now(x: Value) -> Value:
    """An operand that a later write to the user's plain array does not reach."""
    x = operand(stop_gradient(x)) if type(x) is np.ndarray else x  # A graph takes it in.
    return x.copy() if type(x) is np.ndarray else x


def with_square(magnitude: Value, smooth: SmoothSquare) -> Value:
    """A real magnitude, which from now on knows its smooth square."""
    if isinstance(tracer := operand(magnitude), Tracer) and tracer.dtype.kind == "f":
        tracer.smooth_square, tracer.interpreter.has_magnitudes = smooth, True
    return magnitude


def square(x: Value) -> Value:
    """`x**2`, for an operand."""
    may_have_one = isinstance(x, Tracer) and x.interpreter.has_magnitudes
    smooth = getattr(x, "smooth_square", None) if may_have_one else None
    result = whole_power(x, n=2)
    return restated(result, smooth.compute()) if smooth else result

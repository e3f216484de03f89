"""The square of a magnitude, as in `norm(x)**2` or `abs(z)**2`.

A magnitude has a corner at zero, where the chain rule would give its square a second derivative of
zero. So a traced magnitude remembers its smooth square, which then supplies the derivatives.
"""

from collections.abc import Callable
from typing import Any

from tangens.core.tracer import Tracer, operand
from tangens.core.types import Value
from tangens.primitives.elementwise import Elementwise, one
from tangens.primitives.power import raise_to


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


def with_square(magnitude: Value, compute: Callable[[], Value]) -> Value:
    """A real magnitude, which from now on knows how to compute its square without a root."""
    if isinstance(tracer := operand(magnitude), Tracer) and tracer.dtype.kind == "f":
        tracer.smooth_square = compute
    return magnitude


def square(x: Value) -> Value:
    """`x**2`, for an operand."""
    compute = getattr(x, "smooth_square", None)
    return restated(raise_to(x, 2), compute()) if compute else raise_to(x, 2)

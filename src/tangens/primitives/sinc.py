"""`sin(pi x) / (pi x)` and its derivatives, whose quotients cancel to nothing near zero."""

import math

import numpy as np

from tangens.core.types import Value
from tangens.primitives.elementwise import Elementwise, elementwise


def _by_series(angle: Value, order: int) -> Value:
    """The derivative of `sin(t) / t` of this order, from Taylor's series."""
    total = angle.dtype.type(0)
    for power in reversed(range(order % 2, 20 + 2 * order, 2)):
        sign = (-1) ** ((power + order) // 2)
        total = total * (angle * angle) + sign / (math.factorial(power) * (power + order + 1))
    return total * angle if order % 2 else total


def _by_recurrence(angle: Value, order: int) -> Value:
    """The same from Leibniz's rule for `t * (sin(t) / t)`, which is stable far from zero."""
    value = np.sin(angle) / angle
    for n in range(1, order + 1):
        wave = np.cos(angle) if n % 2 else np.sin(angle)
        value = ((-1) ** (n // 2) * wave - n * value) / angle
    return value


def _sinc(x: Value, order: int = 0) -> Value:
    angle = math.pi * x
    is_near = abs(angle) < 1 + 0.4 * order if order else angle == 0
    near = _by_series(np.where(is_near, angle, 0), order) if order else 1
    far = _by_recurrence(np.where(is_near, 1, angle), order)
    value = np.where(is_near, near, far)
    return math.pi**order * value if order else value


sinc: Elementwise = elementwise(
    "sinc",
    _sinc,
    [lambda x, result, order=0: sinc(x, order=order + 1)],
    expand=_sinc,
    cost=40,
    expand_complex=_sinc,
    meaning=lambda m, x, order=0: m.derivative(lambda t: m.sinc(m.pi * t), [x], [0] * order),
)

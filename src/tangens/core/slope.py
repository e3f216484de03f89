"""Tangents and cotangents. `None` stands for one that is zero throughout."""

from enum import IntEnum

from numpy import float64

from tangens.core.tracer import operand
from tangens.core.types import Value


class Zeros(IntEnum):
    """What the zeros in a slope mean, which decides whether they beat an infinite partial."""

    ORDINARY = 0
    """They are numbers like any other."""
    STRUCTURAL = 1
    """Some are padding, as in a basis vector. They beat a pole, such as that of `sqrt` at 0."""
    MASKED = 2
    """Some mark a branch not taken. They beat every partial, NaN included."""


class Slope:
    """A tangent in forward mode, a cotangent in reverse mode."""

    __slots__ = ("value", "zeros")

    def __init__(self, value: Value, zeros: Zeros = Zeros.ORDINARY) -> None:
        self.value = value if type(value) is float64 else operand(value)
        self.zeros = zeros

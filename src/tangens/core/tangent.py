"""Tangents and cotangents. `None` stands for one that is zero throughout.

In the chain rule, zero times infinity is zero if the zero is *structural*: if it would be zero at
every nearby point too, as padding and the branch not taken are. Any other zero gives NaN, since
the limit could be anything. A `Tangent` carries what `transforms/chain_rule.py` needs to tell the
two apart.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any

import numpy as np
from numpy import float64

from tangens.core.interpreter import current
from tangens.core.tracer import operand
from tangens.core.types import Value

_LONGEST_HISTORY = 48


class Zeros(IntEnum):
    """Which partials a tangent's structural zeros cancel."""

    ORDINARY = 0
    """It has no such zeros, unless its `support` shows some."""
    STRUCTURAL = 1
    """Some are padding, as in a basis vector. They cancel a pole, such as that of `sqrt` at 0."""
    MASKED = 2
    """Some mark a branch not taken. They cancel every partial, NaN included."""


# The bits of `Tangent.hazards`. Each says what a tangent may have passed on its way.
POLE = 1
"""A pole, so it may be infinite."""
OVERFLOW = 2
"""In forward mode, an operation that can overflow, so it may be huge or infinite."""
INFINITE = 4
"""In forward mode, a factor that may be infinite."""
CANCELLED = 8
"""In forward mode, a difference of two tangents, which may have cancelled."""
ROOT = 16
"""In reverse mode, a pole at which the value is zero, as that of `sqrt` is."""
LOST_POLE = 32
"""In forward mode, a boundary at which its mask of `poles` was left behind."""
PAST_POLE: Any = 2
"""In place of True among a reverse rule's `active` flags: this operand has come through a pole, so
its cotangent's support is needed. Only the primitives that hold bodies are told."""


class Mask:
    """A boolean for each element, computed from other masks only if something asks for it.

    Most tangents never meet a pole, and so never pay for their masks.
    """

    __slots__ = ("_compute", "_interpreter", "_sources", "_value", "depth")

    def __init__(self, compute: Callable[..., Value], *sources: Mask) -> None:
        self._compute: Callable[..., Value] | None = compute
        self._sources, self._interpreter = sources, current()
        self.depth: int = 1 + max([x.depth for x in sources]) if sources else 0

    def get(self) -> Value:
        if self._compute:
            # A loop's body may ask first, but the value must outlive that body.
            sources = [source.get() for source in self._sources]
            self._value = operand(self._interpreter.run(self._compute, *sources))
            self._compute, self._sources, self.depth = None, (), 0
        return self._value


EVERYWHERE, NOWHERE = Mask(lambda: np.True_), Mask(lambda: np.False_)


def derived(compute: Callable[..., Value], *sources: Mask) -> Mask | None:
    """A mask computed from others, or None if that would keep too long a history alive."""
    mask = Mask(compute, *sources)
    return mask if mask.depth < _LONGEST_HISTORY else None


class Tangent:
    """A tangent in forward mode, a cotangent in reverse mode. The same rules serve both.

    zeros: which partials its structural zeros cancel.
    hazards: what it may have passed on its way, such as a `POLE`.
    support: false at its structural zeros. None means that `zeros` tells: every zero is structural,
        or, if that is `ORDINARY`, none is.
    poles: in forward mode, where it has met a pole at which the value is infinite.
    saturated: in reverse mode, where the result stays finite even if this value is infinite.
    """

    __slots__ = ("hazards", "poles", "saturated", "support", "value", "zeros")

    def __init__(
        self,
        value: Value,
        zeros: Zeros = Zeros.ORDINARY,
        hazards: int = 0,
        support: Mask | None = None,
        poles: Mask | None = None,
        saturated: Value | None = None,
    ) -> None:
        self.value = value if type(value) is float64 else operand(value)
        self.zeros, self.hazards, self.support = zeros, hazards, support
        self.poles, self.saturated = poles, saturated

    @property
    def hazards_without_masks(self) -> int:
        return self.hazards | LOST_POLE if self.poles else self.hazards

    def with_value(self, value: Value) -> Tangent:
        return Tangent(value, self.zeros, self.hazards, self.support, self.poles, self.saturated)

    def full_support(self) -> Mask:
        """Its `support`, spelled out."""
        if self.support or not self.zeros:
            return self.support or EVERYWHERE
        value = self.value
        return Mask(lambda: value != 0)

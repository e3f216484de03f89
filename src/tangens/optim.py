"""Gradient steps as pure functions on trees, which run inside a compiled loop.

>>> import tangens as tg
>>> adam = tg.optim.Adam(0.1)
>>> def step(_, carry):
...     params, state = carry
...     return adam.step(params, tg.grad(lambda p: (p["x"] - 3) ** 2)(params), state)
>>> params = {"x": 0.0}
>>> params, _ = tg.fori_loop(0, 500, step, (params, adam.init(params)))
>>> params["x"].round(6)
np.float64(3.0)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.core.boundary import Leaves, release
from tangens.core.errors import explain
from tangens.core.objects import require_open
from tangens.core.types import Value, type_of
from tangens.numpy.dispatch import as_dtype
from tangens.transforms.derivatives import is_left_alone, matching_tangents, tangent_values

__all__ = ["SGD", "Adam", "Optimizer", "State"]

Rate = float | Callable[[Any], Any]
Moments = tuple[Value, ...]
Update = tuple[Value, Moments]


class State(NamedTuple):
    """What an optimizer remembers."""

    steps: Any
    """How many steps it has taken."""
    moments: list[tuple[Any, ...]]
    """Its running averages, for each leaf of the parameters that is not frozen."""


@dataclass(frozen=True)
class Optimizer:
    """The base of optimizers. They are trees, so their settings can be mapped or differentiated.

    `learning_rate` is a number, or a function of the count of steps already taken.
    """

    learning_rate: Rate

    def init(self, params: Any) -> State:
        """The state before the first step."""
        return State(np.int64(0), [self._moments(x) for x in _floats(params).values])

    def step(self, params: Any, gradients: Any, state: State) -> tuple[Any, State]:
        """The next parameters and state. Frozen leaves and generators stay as they are."""
        leaves = _floats(params)
        if len(state.moments) != len(leaves.values):
            cure = "Make it with init(params), and again after freezing or thawing a leaf."
            raise ValueError(explain("the optimizer's state belongs to other parameters", cure))
        types = list(map(type_of, leaves.values))
        slopes = tangent_values(matching_tangents(gradients, leaves, "gradient"), types)
        schedule = self.learning_rate
        rate = schedule(state.steps) if callable(schedule) else schedule
        values, moments = [], []
        for x, slope, before in zip(leaves.values, slopes, state.moments):
            # The way down for a complex parameter is against the gradient's conjugate.
            direction, after = self._direction(x, tnp.conj(slope), before, state.steps + 1)
            values.append(as_dtype(x - rate * direction, x.dtype))
            moments.append(tuple(release(as_dtype(x, y.dtype)) for x, y in zip(after, before)))
        return leaves.release(values), State(state.steps + 1, moments)

    def _moments(self, x: Value) -> Moments:
        raise NotImplementedError

    def _direction(self, x: Value, gradient: Value, moments: Moments, count: Value) -> Update:
        raise NotImplementedError


@dataclass(frozen=True)
class SGD(Optimizer):
    """Gradient descent, whose velocity keeps the share `momentum` of itself at each step."""

    momentum: float = 0.0
    nesterov: bool = False

    def _moments(self, x: Value) -> Moments:
        return (tnp.zeros_like(x)[()],)

    def _direction(self, x: Value, gradient: Value, moments: Moments, count: Value) -> Update:
        velocity = self.momentum * moments[0] + gradient
        return tnp.where(self.nesterov, self.momentum * velocity + gradient, velocity), (velocity,)


@dataclass(frozen=True)
class Adam(Optimizer):
    """Kingma and Ba's Adam. `weight_decay` acts on the parameters directly, as in AdamW."""

    learning_rate: Rate = 1e-3
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    def _moments(self, x: Value) -> Moments:
        return tnp.zeros_like(x)[()], tnp.zeros_like(tnp.real(x))[()]

    def _direction(self, x: Value, gradient: Value, moments: Moments, count: Value) -> Update:
        mean = self.b1 * moments[0] + (1 - self.b1) * gradient
        square = self.b2 * moments[1] + (1 - self.b2) * tnp.real(gradient * tnp.conj(gradient))
        first, second = (as_dtype(1 / (1 - b**count), moments[1].dtype) for b in (self.b1, self.b2))
        direction = first * mean / (tnp.sqrt(second * square) + self.eps)
        return direction + self.weight_decay * x, (mean, square)


def _floats(params: Any) -> Leaves:
    leaves = Leaves(params, is_left_alone)
    require_open("params", leaves.all, leaves.structure)
    if any(x.dtype.kind not in "fc" for x in leaves.values):
        cure = "Write 3.0 for 3, or hide the leaf with tree_mask."
        raise TypeError(explain("an optimizer cannot move a parameter that is an integer", cure))
    return leaves

"""A mutable wrapper that advances a generator at each draw."""

from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import current
from tangens.core.types import Value
from tangens.random.discrete import Bits
from tangens.random.distribution import Distribution
from tangens.random.generator import Generator


class Stateful:
    """Holds the next generator in `rng`, so that draws return only their values.

    Use it in plain code, under `grad` or `jvp` outside `jit`, or inside the traced function that
    made it. In any other traced function it raises, since that would repeat its draws at each run.

    >>> from tangens.random import Normal, Philox4x32
    >>> noise = Stateful(Philox4x32(0))
    >>> bool(noise.draw(Normal()) != noise.draw(Normal()))
    True
    """

    def __init__(self, rng: Generator) -> None:
        if not isinstance(rng, Generator):
            cause = f"Stateful wraps a generator, not {rng!r}"
            raise TypeError(explain(cause, "Pass Philox4x32(seed)."))
        self._rng, self._scope = rng, current().scope

    @property
    def rng(self) -> Generator:
        """The generator that the next draw will use."""
        self._check_scope()
        return self._rng

    @rng.setter
    def rng(self, following: Generator) -> None:
        self._check_scope()
        self._rng = following

    def _check_scope(self) -> None:
        if (scope := current().scope) is not self._scope:
            cause = f"a Stateful from outside {scope.name} would repeat its draws inside it"
            cure = "Pass in a generator, such as stateful.split(1)[0], and wrap that inside. "
            cure += "In a loop, make the generator part of the carry."
            raise RuntimeError(explain(cause, cure))

    def draw(self, distribution: Distribution, shape: Any = None) -> Value:
        """The variates of `Generator.draw`."""
        values, self.rng = self.rng.draw(distribution, shape)
        return values

    def fill(self, out: Value, distribution: Distribution) -> None:
        """Overwrite `out` with variates, as `Generator.fill` does."""
        self.rng = self.rng.fill(out, distribution)

    def choice(
        self, population: Any, shape: Any = (), *, weights: Any = None, replace: bool = True
    ) -> Value:
        """The rows or indices of `Generator.choice`."""
        values, self.rng = self.rng.choice(population, shape, weights=weights, replace=replace)
        return values

    def permutation(self, items: Any) -> Value:
        """The shuffled items of `Generator.permutation`."""
        values, self.rng = self.rng.permutation(items)
        return values

    def split(self, count: int = 2) -> Generator:
        """A batch of generators. Each call gives different ones."""
        children = self.rng.split(count)
        self.draw(Bits(np.uint32))
        return children

    def __reduce__(self) -> tuple[Any, ...]:
        return Stateful, (self._rng,)

    def __repr__(self) -> str:
        return f"Stateful({self._rng!r})"

"""Checking derivatives against finite differences."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tangens.core.boundary import Leaves
from tangens.core.errors import explain, name_of
from tangens.core.types import Function, Value
from tangens.recording.hooks import run
from tangens.transforms.derivatives import jvp, vjp

_MODES = {"fwd": "forward", "rev": "reverse"}


def check_grads(
    function: Function,
    args: Sequence[Any],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `AssertionError` where derivatives up to `order` disagree with central differences.

    Each mix of `modes` is tried along seeded random directions in the floats of `args`. `eps` is
    the step, relative to each element's size where that is above 1. It and the tolerances
    default to what the least precise float allows.

    >>> import tangens.numpy as tnp
    >>> check_grads(tnp.tanh, (0.5,), order=3)
    """
    inputs = Leaves(tuple(args))
    floats = [place for place, x in enumerate(inputs.values) if x.dtype.kind in "fc"]
    if not floats or not modes or not set(modes) <= set(_MODES):
        cure = "Pass at least one float, and 'fwd', 'rev' or both as modes."
        raise TypeError(explain("check_grads has nothing to check", cure))

    def of_floats(*values: Value) -> list[Value]:
        leaves = list(inputs.originals)
        for place, value in zip(floats, values):
            leaves[place] = value.copy()  # The function may write to its arguments.
        results = Leaves(run(function, *inputs.rebuild(leaves))).values
        return [x for x in results if x.dtype.kind in "fc"]

    point = [inputs.values[place] for place in floats]
    precision = max(float(np.finfo(x.dtype).eps) for x in (*point, *of_floats(*point)))
    tolerance = 3 * precision ** (1 / 3)
    checker = _Checker(
        modes,
        eps or precision ** (1 / 3),
        tolerance if atol is None else atol,
        tolerance if rtol is None else rtol,
    )
    checker.check(of_floats, point, order, name_of(function))


class _Checker:
    def __init__(self, modes: Sequence[str], step: float, atol: float, rtol: float) -> None:
        self.modes, self.step, self.atol, self.rtol = modes, step, atol, rtol
        self.rng = np.random.default_rng(0)

    def random_like(self, values: Sequence[Value]) -> list[Value]:
        """Random directions. No element is near zero, since that would hide an error there."""
        return [
            self._random(x) + (1j * self._random(x) if x.dtype.kind == "c" else 0) for x in values
        ]

    def _random(self, like: Value) -> Value:
        draws = self.rng.uniform(-1, 1, like.shape)
        return (draws + np.copysign(0.5, draws)).astype(like.dtype)

    def check(self, function: Function, point: list[Value], order: int, name: str) -> None:
        if order < 1:
            return
        direction = [np.maximum(abs(x), 1) * t for x, t in zip(point, self.random_like(point))]
        ahead, behind = (
            function(*(x + step * t for x, t in zip(point, direction)))
            for step in (self.step, -self.step)
        )
        difference = [(a - b) / (2 * self.step) for a, b in zip(ahead, behind)]
        weights = self.random_like(difference)
        # Rounding in the function's value limits how small a derivative a difference can see.
        noise = [np.finfo(a.dtype).eps * abs(a) / self.step for a in ahead]

        def forward(*values: Value) -> Any:
            return jvp(function, values, direction)[1]

        def reverse(*values: Value) -> Any:
            return list(vjp(function, *values)[1](weights))

        for mode in self.modes:
            derivative = forward if mode == "fwd" else reverse
            label = f"{_MODES[mode]} derivative of {name}"
            found = derivative(*point)
            if mode == "fwd":
                for triple in zip(found, difference, noise):
                    self.compare(*triple, label)
            else:
                slack = sum(np.sum(abs(w) * n) for w, n in zip(weights, noise))
                self.compare(_inner(found, direction), _inner(weights, difference), slack, label)
            self.check(derivative, point, order - 1, f"the {label}")

    def compare(self, found: Value, expected: Value, noise: Value, label: str) -> None:
        agrees = abs(found - expected) <= self.atol + self.rtol * abs(expected) + 4 * noise
        if not np.all(agrees):
            found, expected = (np.ravel(x)[np.argmin(agrees)] for x in (found, expected))
            raise AssertionError(
                explain(
                    f"the {label} disagrees with finite differences",
                    f"Along a random direction it is {found}, but they give {expected}.",
                    "Check its custom rules, and that the function is smooth at this point.",
                )
            )


def _inner(left: Sequence[Value], right: Sequence[Value]) -> Value:
    return sum(np.sum(a * b).real for a, b in zip(left, right))

"""Monte Carlo means, with their standard errors."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

import tangens.numpy as tnp
from tangens.compiler.jit import jit
from tangens.control.scan import fori_loop
from tangens.control.vmap import vmap
from tangens.core.boundary import Leaves
from tangens.core.effects import no_side_effects
from tangens.core.errors import explain, name_of
from tangens.core.staging import Staging
from tangens.core.tracer import operand
from tangens.core.types import FLOAT64, INDEX, Value
from tangens.numpy.dispatch import as_dtype
from tangens.random.generator import Generator
from tangens.transforms.derivatives import is_left_alone

_AT_ONCE, _AT_ONCE_ON_GPU = (4096, 2**20), (2**22, 2**25)
"""How many paths run at once, and how many numbers their payoffs may hold."""
Moments = tuple[Value, Value]
"""A mean, and the sum of squared deviations from it."""


class Estimate(NamedTuple):
    """Both are trees like the payoff."""

    mean: Any
    stderr: Any


def expectation(
    payoff: Callable[..., Any], rng: Generator, paths: int, *args: Any, device: str = "cpu"
) -> Estimate:
    """The mean of `payoff(child, *args)` over `rng.split(paths)`, in memory that does not grow.

    The payoff may be a tree, so that of `grad(payoff)` gives sensitivities with error bars.

    >>> from tangens.random import Normal, Philox4x32
    >>> def square(rng, scale):
    ...     return rng.at(Normal(0, scale), 0) ** 2
    >>> estimate = expectation(square, Philox4x32(0), 1_000_000, 2.0)
    >>> bool(abs(estimate.mean - 4) < 4 * estimate.stderr)
    True
    """
    if not isinstance(rng, Generator):
        raise TypeError(
            explain(f"expectation needs a generator, not {rng!r}", "Pass Philox4x32(seed).")
        )
    if operator.index(paths) < 2:
        raise ValueError(explain(f"expectation cannot judge {paths} paths", "Use 2 or more."))
    if device == "cpu":
        return _estimate(payoff, paths, _AT_ONCE, rng, *args)
    estimate: Estimate = _on_device(device)(payoff, paths, _AT_ONCE_ON_GPU, rng, *args)
    return estimate


@cache
def _on_device(device: str) -> Callable[..., Any]:
    return jit(_estimate, static_argnums=(0, 1, 2), device=device)


def _estimate(
    payoff: Callable[..., Any], paths: int, at_once: tuple[int, int], rng: Generator, *args: Any
) -> Estimate:
    arguments, (most_paths, most_numbers) = Leaves(args), at_once
    with (
        no_side_effects("expectation", payoff, args),
        Staging("expectation", lifts_floats=True, is_mapped=True) as staging,
    ):
        (path,) = staging.parameters([INDEX])
        shared = arguments.lend(arguments.values, "All paths share it. Write to a copy.")
        result = Leaves(payoff(rng._child(path), *shared), is_left_alone)
        graph, captured = staging.close(result.values)
    if any(map(is_left_alone, result.others)):
        cause = f"{name_of(payoff)} returns a generator, which has no mean"
        raise TypeError(explain(cause, "Return only the payoff, as in rng.draw(...)[0]."))
    width = max(sum(type.size for type in graph.output_types), 1)
    chunks = -(-paths // min(max(most_numbers // width, 2), most_paths))
    size = -(-paths // chunks)

    def add_chunk(chunk: Value, moments: list[Moments]) -> list[Moments]:
        done = chunk * size
        count = tnp.minimum(paths - done, size)
        payoffs = vmap(lambda i: graph(operand(done + tnp.minimum(i, count - 1)), *captured))(
            tnp.arange(size)
        )
        return [_merged(old, done, new, count) for old, new in zip(moments, payoffs)]

    blank = [(np.zeros(type.shape), np.zeros(type.shape)) for type in graph.output_types]
    moments = fori_loop(0, chunks, add_chunk, blank)
    dtypes = [type.dtype if type.is_float else FLOAT64 for type in graph.output_types]
    means = (mean for mean, _ in moments)
    errors = (tnp.sqrt(squares / (paths * (paths - 1.0))) for _, squares in moments)
    return Estimate(*(result.release(map(as_dtype, found, dtypes)) for found in (means, errors)))


def _merged(old: Moments, done: Value, payoffs: Value, count: Value) -> Moments:
    """Take in the first `count` payoffs, by Chan's formula, which does not cancel."""
    payoffs = as_dtype(payoffs, FLOAT64)
    counts = tnp.reshape(tnp.arange(len(payoffs)) < count, (-1, *[1] * (payoffs.ndim - 1)))
    mean = tnp.sum(tnp.where(counts, payoffs, 0), axis=0) / count
    squares = tnp.sum(tnp.where(counts, payoffs - mean, 0) ** 2, axis=0)
    gap, share = mean - old[0], count / (done + count)
    return tnp.where(tnp.isfinite(gap), old[0] + gap * share, old[0] + mean), old[
        1
    ] + squares + gap * (gap * (share * done))

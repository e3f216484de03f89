"""Monte Carlo means, with their standard errors."""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from tangens.compiler.jit import jit
from tangens.control.execution import run_compiled, runs_in_python
from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.core.staging import Closure, stage
from tangens.core.tracebacks import entry_point
from tangens.core.types import Type, type_of
from tangens.random.generator import Generator
from tangens.solvers.expectation.cluster import on_cluster
from tangens.solvers.expectation.simulation import Job, Simulation


class Estimate(NamedTuple):
    """What `expectation` returns. Both are trees like the payoff."""

    mean: Any
    stderr: Any


@entry_point
def expectation(
    payoff: Callable[..., Any],
    rng: Generator,
    paths: int,
    *args: Any,
    client: Any = None,
    progress: bool | None = None,
    device: str = "cpu",
) -> Estimate:
    """The mean of `payoff(child, *args)` over `rng.split(paths)`, in memory that does not grow.

    The payoff may be a tree, so that of `grad(payoff)` gives sensitivities with error bars.

    client: a `dask.distributed.Client`, whose workers share the paths and give the same bits.
    progress: whether a run on a cluster shows a bar. By default a long one on a terminal does.
    device: where the paths run, here or on each worker, as in `jit`.

    >>> from tangens.random import Normal, Philox4x32
    >>> def square(rng, scale):
    ...     return rng.at(Normal(0, scale), 0) ** 2
    >>> estimate = expectation(square, Philox4x32(0), 1_000_000, 2.0)
    >>> bool(abs(estimate.mean - 4) < 4 * estimate.stderr)
    True
    """
    if not isinstance(rng, Generator):
        cause = f"expectation needs a generator, not {rng!r}"
        raise TypeError(explain(cause, "Pass Philox4x32(seed)."))
    if (paths := operator.index(paths)) < 2:
        raise ValueError(explain(f"expectation cannot judge {paths} paths", "Use 2 or more."))
    estimator = _estimator(device)  # It refuses an unknown device, also for a cluster.
    if client is None:
        return estimator(payoff, paths, device, rng, *args)
    return Estimate(*on_cluster(client, Job(payoff, paths, device, rng, args), progress))


@cache
def _estimator(device: str) -> Callable[..., Estimate]:
    return _estimate if device == "cpu" else jit(_estimate, static_argnums=(0, 1, 2), device=device)


def _estimate(
    payoff: Callable[..., Any], paths: int, device: str, rng: Generator, *args: Any
) -> Estimate:
    simulation, inputs, like_payoff = Job(payoff, paths, device, rng, args).traced()
    if is_tracing() or runs_in_python():
        return Estimate(*like_payoff(simulation.run(*inputs)))
    whole = _whole if simulation.graph.is_cacheable else _whole.__wrapped__
    graph, constants = whole(simulation, *map(type_of, inputs))
    return Estimate(*like_payoff(run_compiled(graph, [*inputs, *constants])))


@lru_cache(maxsize=64)
def _whole(simulation: Simulation, *types: Type) -> Closure:
    """Kept, so that a plain call with new numbers traces only the payoff."""
    return stage(simulation.run, types, "expectation")

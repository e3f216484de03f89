"""Runs the blocks of an expectation on the workers of a Dask cluster."""

import pickle
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from tangens.compiler.jit import jit
from tangens.core.errors import explain, name_of
from tangens.core.extras import import_extra
from tangens.core.graph import Constant, Graph
from tangens.core.interpreter import is_tracing
from tangens.solvers.expectation.simulation import Job, Moments, Simulation
from tangens.solvers.progress import progress_bar

_FEWEST_TASKS, _TASKS_PER_THREAD = 64, 8


def on_cluster(client: Any, job: Job, progress: bool | None) -> Any:
    """The mean and its standard error."""
    _check(client)
    simulation, inputs, like_payoff = job.traced()
    parcel = _packed(job, _outline(simulation.graph), inputs)
    total = simulation.blank()
    labels = {"desc": "expectation", "total": job.paths, "unit": " paths", "unit_scale": True}
    with progress_bar(progress, **labels) as bar, np.errstate(all="ignore"):
        for block, moments in enumerate(_blocks(client, parcel, simulation, bar)):
            total = simulation.with_block(total, block, moments)
        return like_payoff(simulation.summary(total))


def _check(client: Any) -> None:
    if is_tracing():
        cause = "an expectation on a cluster cannot be compiled, mapped or differentiated"
        cure = "Transform the payoff instead, as in expectation(tg.grad(payoff, 1), ...)."
        raise TypeError(explain(cause, cure))
    if not isinstance(client, import_extra("distributed", "cluster").Client) or client.asynchronous:
        cause = f"expectation needs a synchronous client of Dask, not {client!r}"
        raise TypeError(explain(cause, "Pass distributed.Client(cluster_or_address)."))


def _packed(job: Job, *rest: Any) -> bytes:
    dumps = import_extra("cloudpickle", "cluster").dumps
    try:
        parcel: bytes = dumps((job, *rest))
    except (TypeError, pickle.PicklingError) as error:
        cause = f"{name_of(job.payoff)} cannot be sent to the workers: {error}"
        cure = "Let it and its arguments hold numbers and arrays, not files, locks or connections."
        raise TypeError(explain(cause, cure)) from None
    return parcel


def _outline(graph: Graph) -> list[Any]:
    """Enough to notice another program. Its floats and arrays are captured, so are not in it."""
    place = {node: at for at, node in enumerate((*graph.parameters, *graph.nodes))}.__getitem__
    steps = [
        (x.primitive.name, *map(place, x.inputs), *map(_setting, x.params.values()))
        for x in graph.nodes
    ]
    return [graph.input_types, steps, *map(place, graph.outputs)]


def _setting(value: Any) -> Any:
    """A static parameter, if it is of a kind that is equal in every process."""
    if isinstance(value, Graph):
        return _outline(value)
    if type(value) is tuple:
        return list(map(_setting, value))
    return value if isinstance(value, Constant | int | range) else None


def _blocks(client: Any, parcel: bytes, simulation: Simulation, bar: Any) -> Iterator[Moments]:
    """The moments of each block, in order. Dask runs again what a lost worker had done."""
    wanted = max(_FEWEST_TASKS, _TASKS_PER_THREAD * sum(client.nthreads().values()))
    tasks = min(wanted, simulation.blocks)
    edges = [simulation.blocks * at // tasks for at in range(tasks + 1)]
    # Scattered data would die with its worker. The result of a task can be made again.
    shared = client.submit(bytes, parcel, pure=False)
    futures = client.map(_run, edges[:-1], edges[1:], parcel=shared, pure=False)
    spans, found = dict(zip(futures, pairwise(edges))), {}
    try:
        for future in import_extra("distributed", "cluster").as_completed(futures):
            found[future] = future.result()
            if bar is not None:
                first, end = map(simulation.start_of, spans[future])
                bar.update(int(end - first))
    except BaseException:  # Ctrl-C too.
        client.cancel([*futures, shared])
        raise
    for future in futures:
        yield from found.pop(future)


def _run(first: int, end: int, parcel: bytes) -> list[Moments]:
    """One task, on a worker."""
    return list(map(_compiled(parcel), range(first, end)))


@lru_cache(maxsize=2)
def _compiled(parcel: bytes) -> Callable[[int], Moments]:
    """Traced and compiled here, for this processor, but on the numbers that the client saw."""
    job, outline, inputs = pickle.loads(parcel)
    simulation, *_ = job.traced()
    if _outline(simulation.graph) != outline:
        cause = f"{name_of(job.payoff)} is another program on a worker than on the client"
        cure = "Give both the same code and versions, and pass settings as arguments, not globals."
        raise RuntimeError(explain(cause, cure))
    block = jit(simulation.block, device=job.device)
    return lambda index: block(index, *inputs)

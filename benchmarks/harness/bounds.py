"""The least time that a case can take, from the machine's measured bandwidth and BLAS rate."""

import os
from concurrent.futures import ThreadPoolExecutor
from math import prod

import numpy as np

from .measuring import best_time, loaded


def bandwidth(size):
    """Bytes a second, read and written, when every core copies its share of `size` bytes."""
    cores = len(os.sched_getaffinity(0))
    sources, targets = np.ones((2, cores, size // (2 * cores)), np.uint8)
    # Repeats hide the cost of starting threads on buffers that fit a cache.
    repeats = max(1, 2**27 // size)

    def copy(target, source):
        for _ in range(repeats):
            np.copyto(target, source)

    with ThreadPoolExecutor(cores) as threads:
        return repeats * size / best_time(lambda: list(threads.map(copy, targets, sources)), 0.2)


def blas_rate(dtype, side=1024):
    """Floating-point operations a second in a large matrix product."""
    a, b, out = np.ones((3, side, side), dtype)
    return 2 * side**3 / best_time(lambda: np.matmul(a, b, out=out), 0.5)


def demands(case):
    """The bytes of a case's arguments and results, and its matrix flops as JAX computes it."""
    import jax
    from jax.interpreters.partial_eval import dce_jaxpr

    function, args = loaded("jax")[0].prepare(case)
    graph = jax.make_jaxpr(function)(*args).jaxpr
    graph, _ = dce_jaxpr(graph, [True] * len(graph.outvars))
    moved = sum(x.aval.size * x.aval.dtype.itemsize for x in [*graph.invars, *graph.outvars])
    return moved, matrix_flops(graph)


def matrix_flops(graph):
    from jax.extend.core import jaxprs_in_params

    return sum(
        flops_of(equation)
        + equation.params.get("length", 1)
        * sum(map(matrix_flops, jaxprs_in_params(equation.params)))
        for equation in graph.eqns
    )


def flops_of(equation):
    shapes = [operand.aval.shape for operand in equation.invars]
    match equation.primitive.name:
        case "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            return 2 * equation.outvars[0].aval.size * prod(shapes[0][i] for i in contracted)
        case "triangular_solve":
            return prod(shapes[1]) * shapes[0][-1]
        case "cholesky":
            return prod(shapes[0]) * shapes[0][-1] / 3
        case "lu":
            return 2 * prod(shapes[0]) * shapes[0][-1] / 3
    return 0

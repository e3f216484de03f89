"""Decides whether a graph is compiled or run by NumPy, and whether loops are left to Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from tangens.control.backend import backend
from tangens.core.graph import Graph
from tangens.core.interpreter import EVALUATION, current, is_staging
from tangens.core.types import Value
from tangens.transforms.batching import is_batchable


def run_compiled(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Compile a graph and run it on NumPy values."""
    return EVALUATION.run(backend().run_compiled, current().instrumented(graph), args)


_disabled = ContextVar("jit_disabled", default=False)
is_jit_disabled: Callable[[], bool] = _disabled.get


@contextmanager
def disable_jit(disable: bool = True) -> Iterator[None]:
    """Run `jit`, `vmap`, loops and branches as plain Python, where `print` and debuggers work.

    >>> import tangens as tg
    >>> with tg.disable_jit():
    ...     tg.jit(print)(1.5)
    1.5
    """
    token = _disabled.set(disable)
    try:
        yield
    finally:
        _disabled.reset(token)


def evaluate(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Run a graph on NumPy values, compiling it only if it holds loops, branches or draws."""
    return graph(*args) if is_batchable(graph) else run_compiled(graph, args)


def runs_in_python() -> bool:
    """Whether a loop or branch that starts now should be Python's own."""
    return is_jit_disabled() and not is_staging()

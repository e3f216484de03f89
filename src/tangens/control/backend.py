"""What the layers below the compiler need of it. They reach it in no other way.

The package registers a loader when it is imported, so LLVM starts only once something is compiled.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol

from tangens.core.graph import Graph
from tangens.core.types import DType, Value


class Backend(Protocol):
    def run_compiled(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        """Compile a graph, unless an equal one has been, and run it on NumPy values."""

    def c_callback(
        self,
        function: Callable[..., None],
        pointers: int,
        failed: Callable[[BaseException, int], None],
    ) -> "ctypes._CFunctionType":
        """A C function of pointers. An error that escapes goes to `failed`, with the last one."""

    def sort_address(self, name: str, dtype: DType) -> int:
        """The address of a C function of pointers that calls one of NumPy's sorting routines."""


_load: Callable[[], Backend]


def register_backend(load: Callable[[], Backend]) -> None:
    """Name the function that loads the back end. It is called at the first need."""
    global _load
    _load = cache(load)


def backend() -> Backend:
    return _load()

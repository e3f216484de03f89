"""Takes a function under `numba.njit` by its Python source. Numba itself is never imported."""

import sys
from typing import Any

from tangens.core.tracer import tracer_in
from tangens.tree.containers import tree_leaves


def is_numbas(function: Any) -> bool:
    if (numba := sys.modules.get("numba")) is None:
        return False
    is_compiled = type(function).__module__.startswith("numba.") and hasattr(function, "py_func")
    return is_compiled or function is getattr(numba, "prange", None)


def python_form(function: Any, arguments: Any) -> Any:
    """What to call in its place, or None. On plain values, Numba's own code is the quickest."""
    if isinstance(function, type):
        return range
    is_traced = any(tracer_in(leaf) is not None for leaf in tree_leaves(arguments))
    return function.py_func if is_traced else None

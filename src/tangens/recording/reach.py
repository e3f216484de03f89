"""Searches for what a function could lead to, without running it."""

import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from types import FunctionType
from typing import Any

import numpy as np

from tangens.core.tracer import Tracer
from tangens.frontend.calls import callee
from tangens.frontend.numba import is_numbas
from tangens.recording.draws import is_generator
from tangens.recording.exact_types import tests_exact_types
from tangens.recording.libraries import Access
from tangens.recording.record import wrapped_by
from tangens.recording.unwatched import Unwatched
from tangens.recording.watcher import Watcher, is_users_function

_NEAREST = 256
_NO_WRAPPERS = frozenset([FunctionType, tuple, dict])
_TESTS_TYPES: dict[tuple[int, ...], bool] = {}
"""By the addresses of a call's code objects and classes. An entry goes when one of them does."""


def _all_that_could_be_read(roots: Iterable[Any]) -> Watcher:
    watcher = Watcher(None, is_guarded=False, is_running=False)
    for root in roots:
        watcher.record.meet(root)
    watcher.unwatched.follow(roots, Access.PROTOCOLS)
    return watcher


def reachable(*roots: Any) -> Iterator[np.ndarray[Any, Any] | Tracer]:
    """The arrays and tracers that these could lead to. It searches only if it is iterated over."""
    watcher = _all_that_could_be_read(roots)
    yield from watcher.record.arrays()
    yield from watcher.unwatched.tracers


def reachable_addresses(*roots: Any) -> Iterator[int]:
    """The same, for the addresses of all the objects that could be looked into."""
    yield from _all_that_could_be_read(roots).record.holders()


class _TooFar(Exception):
    pass


class _Search(Unwatched):
    """Lists what can be reached from some roots, the nearest first, and notes none of it."""

    def __init__(self, roots: Sequence[Any], most: float = inf) -> None:
        watcher = Watcher(None, is_guarded=False, is_running=False)
        super().__init__(watcher.record, watcher.draws, watcher.postponed)
        self.found: list[Any] = []
        self._most = most
        with suppress(_TooFar):
            self.follow(roots, Access.PROTOCOLS)

    def admit(self, value: Any, access: Access, is_internal: bool, is_outside: bool) -> None:
        self.found.append(value)
        if len(self.found) > self._most:
            raise _TooFar


def source_if_drawing(compiled: Any) -> Any:
    """The source of a Numba function that may draw, or None. Numba's own generator is hidden."""
    sources = [compiled.py_func]
    for source in sources:
        found = _Search([source]).found
        if any(map(is_generator, found)):
            return compiled.py_func
        called = (x.py_func for x in found if is_numbas(x) and hasattr(x, "py_func"))
        sources += [x for x in called if x not in sources]
    return None


def may_test_exact_types(function: Any, args: Sequence[Any]) -> bool:
    """Whether a call in which nothing is recorded needs `watch_type_tests`. It searches once."""
    parts = [function]
    for part in parts:
        if type(part) not in _NO_WRAPPERS:
            parts += wrapped_by(part)
    origins = [x.__code__ if type(x) is FunctionType else type(x) for x in (*parts, *args)]
    if (known := _TESTS_TYPES.get(key := tuple(map(id, origins)))) is not None:
        return known
    functions = list(filter(is_users_function, _Search([function, *args], _NEAREST).found))
    found = any(map(tests_exact_types, functions)) and any(map(_may_run_unconverted, functions))
    for origin in [*origins, *(x for x in functions if "<" not in x.__qualname__)]:
        weakref.finalize(origin, _TESTS_TYPES.pop, key, None).atexit = False
    return _TESTS_TYPES.setdefault(key, found)


def _may_run_unconverted(function: FunctionType) -> bool:
    """Python itself calls some methods, such as operators and properties."""
    return "." in function.__qualname__.rpartition("<locals>.")[2] or callee(function) is function

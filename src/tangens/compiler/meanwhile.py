"""Overlaps a slow import with code generation, which LLVM does without the GIL.

The import stays on the caller's thread, since two threads that import at once can deadlock.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import TypeVar

Result = TypeVar("Result")

_wanted: ContextVar[str | None] = ContextVar("wanted_module", default=None)


@contextmanager
def importing_meanwhile(module: str) -> Iterator[None]:
    """If the block compiles, import this module as it does."""
    token = _wanted.set(module)
    try:
        yield
    finally:
        _wanted.reset(token)


def beside_import(generate: Callable[[], Result]) -> Result:
    """Call `generate`, which may run no code of the user's, as it may be on another thread."""
    if (module := _wanted.get()) is None or module in sys.modules:
        return generate()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as helper:
        generated = helper.submit(generate)
        import_module(module)
        return generated.result()

"""Pauses Python's garbage collector, which would otherwise rescan a growing graph many times."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the collector, unless it is off already."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # The thread that paused it may not be in the child.

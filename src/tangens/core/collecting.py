"""Keeps Python's cycle collector from scanning a growing graph again and again for nothing."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def without_collections() -> Iterator[None]:
    """Pause the collector, unless it is off already."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # The thread that paused it may not be in the child.

"""Which instances of `TreeClass` are mutable now: those being built, and copies made by `at`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_changing: set[int] = set()


def may_change(instance: object) -> bool:
    return id(instance) in _changing


@contextmanager
def changing(instances: Iterable[object]) -> Iterator[None]:
    held = {id(x): x for x in instances if not may_change(x)}  # Held, so that no id is reused.
    _changing.update(held)
    try:
        yield
    finally:
        _changing.difference_update(held)

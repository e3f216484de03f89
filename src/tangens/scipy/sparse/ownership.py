"""Who else can see a matrix, which decides how a traced function may change it."""

import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from tangens.core.interpreter import Interpreter, current
from tangens.numpy.boxing import can_be_boxed
from tangens.recording.watcher import WATCHER


def is_recorded_outside(matrix: Any) -> bool:
    return bool((watcher := WATCHER.get()) and watcher.record.of(matrix))


def is_own(matrix: Any) -> bool:
    """Whether the function that is being traced has made it. That can be asked only of an array."""
    if is_recorded_outside(matrix):
        return False
    vars(matrix)["_probe"] = probe = np.empty(1)
    try:
        return can_be_boxed(probe)
    finally:
        del vars(matrix)["_probe"]


@dataclass
class Notes:
    """Facts about a stand-in. They are kept apart from it, where a body's watcher does not look.

    It would take them for the user's state, which a loop's body or a branch must not change.
    """

    made_in: "weakref.ref[Interpreter] | None" = None
    """Its scope. That of an argument is None, since its owner sees only writes to its data."""
    is_shared: bool = False
    """Whether another matrix, such as its transpose, has the same data."""
    is_summed: bool = False
    """Whether SciPy has summed its duplicates, although its data stays as others know it."""
    _only_in: "weakref.ref[Interpreter] | None" = None

    @property
    def is_local(self) -> bool:
        return self.made_in is not None and self.made_in() is current().scope

    def note_making(self) -> None:
        self.made_in = weakref.ref(current().scope)

    def note_sum(self) -> None:
        scope = current().scope
        self.is_summed, self._only_in = True, weakref.ref(scope) if scope.may_not_run else None

    @property
    def is_unsure(self) -> bool:
        """Whether that happened in a block that has ended, and that may not have run."""
        return self.is_summed and bool(self._only_in and self._only_in() not in current().lineage)


_NOTES: dict[int, Notes] = {}


def notes_of(matrix: Any) -> Notes:
    if id(matrix) not in _NOTES:
        _NOTES[id(matrix)] = Notes()
        weakref.finalize(matrix, _NOTES.pop, id(matrix))
    return _NOTES[id(matrix)]

"""Errors that name the user's line, the cause and the cure."""

import abc
import contextlib
import os
import sys
from contextvars import ContextVar
from importlib.util import find_spec
from types import FrameType
from typing import NamedTuple

import numpy as np

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
ON_USERS_BEHALF = (
    os.path.join(PACKAGE, "frontend", "calls.py"),
    os.path.join(PACKAGE, "recording", "hooks.py"),
    os.path.join(PACKAGE, "statements", "comparing.py"),
    os.path.join(PACKAGE, "twins", ""),
)
"""The files that carry out an operation in place of the user's own line."""


def _folders_of(package: str) -> list[str]:
    return list(getattr(find_spec(package), "submodule_search_locations", ()))


_FOLDERS = [*np.__path__, *_folders_of("scipy"), *_folders_of("optree")]
_STANDARD = contextlib.__file__, abc.ABCMeta.__instancecheck__.__code__.co_filename
_LIBRARIES = (PACKAGE, *(folder + os.sep for folder in _FOLDERS), *_STANDARD)
_new = tuple.__new__  # Quicker than a named tuple's constructor.
UNROLLED = (
    "A loop that cannot be rolled is traced step by step. Mend what its warning names, loop over a "
    "range or an array, or use tg.scan."
)


class TracerError(TypeError):
    """A traced value was used where only a plain one will do."""


class EscapedTracerError(TracerError):
    """A traced value was used outside the transformation that made it."""


class Explanation(str):
    """An error message that names the user's line. Such errors hide Tangens's frames."""

    def __repr__(self) -> str:
        return str(self)  # A KeyError shows this.


class Line(NamedTuple):
    """A place in the user's source."""

    file: str
    number: int
    is_backward: bool = False
    """Whether this is the line's derivative, in the backward pass."""

    def __str__(self) -> str:
        place = f"{os.path.basename(self.file)}:{self.number}"
        return f"{place}, in the backward pass" if self.is_backward else place


_origin: ContextVar[tuple[Line | None, FrameType | None]] = ContextVar(
    "origin", default=(None, None)
)
"""A line that stands for a frame and for all of its callers."""


class attributed_to:
    """Attribute the block's errors and nodes to `line`, as when a graph is run again."""

    def __init__(self, line: Line | None) -> None:
        self.line = line

    def __enter__(self) -> None:
        self.token = _origin.set((self.line, sys._getframe(1) if self.line else None))

    def __exit__(self, *_: object) -> None:
        _origin.reset(self.token)


def is_users_file(file: str) -> bool:
    return not file.startswith(_LIBRARIES)


def user_line() -> Line:
    """The innermost line on the stack that is not Tangens's, NumPy's or SciPy's."""
    frame, (line, origin) = sys._getframe(1), _origin.get()
    while frame is not origin:
        file = frame.f_code.co_filename
        if not (file.startswith(_LIBRARIES) and (caller := frame.f_back)):
            return _new(Line, (file, frame.f_lineno, False))
        frame = caller
    assert line
    return line


def explain(cause: str, *details: str, line: Line | None = None) -> str:
    """An error's text: the cause and the user's line, then details and the cure, a line each."""
    return Explanation("\n  ".join([f"{cause} ({line or user_line()})", *details]))


def name_of(function: object) -> str:
    """What to call a user's function in a message."""
    return getattr(function, "__name__", type(function).__name__)

"""Errors that name the user's line, the cause and the cure."""

import contextlib
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

_FOLDERS = os.path.dirname(os.path.dirname(__file__)), os.path.dirname(np.__file__)
_LIBRARIES = (*(folder + os.sep for folder in _FOLDERS), contextlib.__file__)


class TracerError(TypeError):
    """A traced value was used where only a plain one will do."""


class EscapedTracerError(TracerError):
    """A traced value was used outside the transformation that made it."""


class Line(NamedTuple):
    """A place in the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"


def user_line() -> Line:
    """The innermost line on the stack that is not Tangens's or NumPy's."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def explain(cause: str, *details: str, line: Line | None = None) -> str:
    """An error's text: the cause and the user's line, then details and the cure, a line each."""
    return "\n  ".join([f"{cause} ({line or user_line()})", *details])


def name_of(function: object) -> str:
    """What to call a user's function in a message."""
    return getattr(function, "__name__", type(function).__name__)

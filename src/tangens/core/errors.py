"""Errors that name the user's line, the cause and the cure."""

import sys
from pathlib import Path, PurePath
from types import FrameType
from typing import NamedTuple

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]


class TracerError(TypeError):
    """A traced value was used where only a plain one will do."""


class EscapedTracerError(TracerError):
    """A traced value was used outside the transformation that made it."""


class Line(NamedTuple):
    """A place in the user's source."""

    file: str
    number: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}:{self.number}"


def user_line() -> Line:
    """The innermost line on the stack that is not Tangens's own."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno)


def explain(cause: str, *details: str) -> str:
    """An error's text: the cause and the user's line, then details and the cure, a line each."""
    return "\n  ".join([f"{cause} ({user_line()})", *details])


def name_of(function: object) -> str:
    """What to call a user's function in a message."""
    return getattr(function, "__name__", type(function).__name__)

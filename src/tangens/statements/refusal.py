"""The error for a statement that cannot be traced with the meaning that Python gives it."""

from typing import Self

from tangens.core.errors import Line, TracerError, explain, user_line


class Refusal(TracerError):
    """No `except` of the user's catches it, since Python would not have raised it."""

    @classmethod
    def of(cls, cause: str, *details: str, line: Line | None = None) -> Self:
        return cls(explain(cause, *details, line=line or user_line()))

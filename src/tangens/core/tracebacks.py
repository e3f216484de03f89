"""Removes Tangens's frames from an error that leaves a transformation, and adds advice."""

import os
import re
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any, TypeVar, cast

import numpy as np

from tangens.core.errors import (
    ON_USERS_BEHALF,
    PACKAGE,
    Explanation,
    Line,
    TracerError,
    explain,
    is_users_file,
    user_line,
)
from tangens.core.tracer import Tracer

Public = TypeVar("Public", bound=Callable[..., Any])

_TRACER = re.compile(r"'(?:Weak|Box|View|Staged|Recorded|Dual)'(?: object)?")
_SPOILED = re.compile(r"dtype\('V\d+'\)|VoidDType|type \|V\d+")
"""How errors name the dtype that `numpy/boxing.py` gives to an array which it has replaced."""
_CURES = {
    "a traced value does not support item": "A number has no elements. Make it with np.array.",
    "a traced value is not callable": "Multiply with *, and index with [].",
    "unsupported operand.*a traced value": "Give a number or an array. Is a `return` missing?",
    "unhashable type: a traced value|^Traced<": "A key must be plain. Use an array, or tg.switch.",
    "got 'Traced<": "A size must be a plain integer. Use a shape, or an integer argument of jit.",
    "ufunc 'bitwise_xor' not supported": "Write a power as x**2.",
    "ufunc 'bitwise_(and|or)' not supported": "Bracket comparisons, as in (x > 0) & (x < 1).",
    r"Cannot interpret '\d+' as a data type": "Give a shape as one tuple: np.zeros((3, 3)).",
    "^'list' object has no attribute '(sum|mean|shape|T|dot|reshape)'": (
        "A list stays a list. Pass np.array(values)."
    ),
    "traced .* no attribute '(detach|backward|grad|requires_grad_?)'": (
        "Use tg.grad for a derivative, and tg.stop_gradient to leave one out."
    ),
    "traced .* no attribute '(append|extend)'": (
        "An array keeps its shape. Collect values in a list and tnp.stack them."
    ),
}
"""Advice to add to errors that Python or NumPy raises itself, keyed by a pattern of the text."""


def entry_point(function: Public) -> Public:
    """Mark a function that users call, whose errors then show only the users' own frames."""

    @wraps(function)
    def entered(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if (shown := _for_user(error)) is error:
                raise  # Unlike `raise error`, this does not add the frame back.
            raise shown from None

    return cast(Public, entered)


def _for_user(error: Exception) -> BaseException:
    """The error as the user should see it. With `TANGENS_FULL_TRACEBACK=1` it keeps every frame."""
    entries = []
    traceback = error.__traceback__
    while traceback:
        entries.append(traceback)
        traceback = traceback.tb_next
    shown: BaseException = error
    if isinstance(error, ValueError | SystemError) and isinstance(error.__cause__, TracerError):
        shown = error.__cause__  # NumPy hides it, as for `plain[0] = traced`.
    if isinstance(error, TypeError) and _SPOILED.search(str(error)):
        cause = "an array is used as it was before a traced value was stored in it"
        shown = TracerError(explain(cause, "Make it with tnp.array.", line=_last_line(entries)))
    if type(shown) is TracerError:
        _explain_pandas(shown, entries)
    if not _is_explained(shown):
        _add_cure(shown, entries)
    if os.environ.get("TANGENS_FULL_TRACEBACK", "0") == "0":
        entries = _without_our_frames(entries, keeps_last=not _is_explained(shown))
    following = None
    for entry in reversed(entries):
        following = TracebackType(following, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return shown.with_traceback(following)


def _is_explained(error: BaseException) -> bool:
    return bool(error.args) and isinstance(error.args[0], Explanation)


def _file_of(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _without_our_frames(entries: list[TracebackType], keeps_last: bool) -> list[TracebackType]:
    """An error that Tangens did not foresee keeps the frame that raised it, if not a hook's."""
    last = (
        entries[-1]
        if keeps_last and not _file_of(entries[-1]).startswith(ON_USERS_BEHALF)
        else None
    )
    return [x for x in entries if x is last or not _file_of(x).startswith(PACKAGE)]


def _explain_pandas(error: TracerError, entries: list[TracebackType]) -> None:
    """Reword an error from inside pandas, whose `@` and methods convert tracers to arrays."""
    outside = [x for x in entries if is_users_file(_file_of(x))]
    users = [x for x in outside if not _is_pandas(x)]
    if users and _is_pandas(outside[-1]):
        cause = "pandas cannot compute with a traced value here"
        cure = (
            "Use tnp's function for it, such as tnp.isnan(x) or tnp.matmul(table, x), "
            "or take a table's numbers first, as in table.to_numpy() @ x."
        )
        error.args = (explain(cause, cure, line=Line(_file_of(users[-1]), users[-1].tb_lineno)),)


def _is_pandas(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("pandas.")


def _add_cure(error: BaseException, entries: list[TracebackType]) -> None:
    if not (isinstance(error, TypeError | KeyError | AttributeError) and len(error.args) == 1):
        return
    cause, cure = _TRACER.sub("a traced value", str(error)), None
    if isinstance(error, AttributeError) and isinstance(error.obj, Tracer) and error.name:
        error.args = (cause := f"a traced {error.obj.type} has no attribute {error.name!r}",)
        if hasattr(np.ndarray, error.name) and not error.name.startswith("_"):
            cure = "Write it with the functions of tangens.numpy."
    cure = next((cure for pattern, cure in _CURES.items() if re.search(pattern, cause)), cure)
    if cure:
        error.args = (explain(cause, cure, line=_last_line(entries)),)


def _last_line(entries: list[TracebackType]) -> Line:
    lines = [Line(_file_of(x), x.tb_lineno) for x in entries if is_users_file(_file_of(x))]
    return lines[-1] if lines else user_line()

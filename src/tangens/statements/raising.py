"""Raises the user's exceptions, and prints the user's text, when compiled code gets to them."""

import ast
import dis
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from traceback import extract_tb
from types import FunctionType
from typing import Any, NamedTuple

from tangens.control.callback import callback
from tangens.core.errors import PACKAGE, Explanation, Line, name_of, user_line
from tangens.core.graph import Node
from tangens.core.libraries import library_of_globals
from tangens.core.placeholders import Placeholder
from tangens.core.tracer import Tracer, is_weak, operand
from tangens.core.types import Function, Value
from tangens.primitives.logic import fail
from tangens.recording.facts import ATOMS

_MARK = re.compile("Traced<[^>]*>\u2063(\u2064*)\u2063")
_TEXTS = str, Explanation
_RAISE = dis.opmap["RAISE_VARARGS"]


class PythonsError(Exception):
    """Holds an error that Python would raise just where the block that is being traced runs."""


class _Field(NamedTuple):
    value: Value
    is_weak: bool
    format: str
    """Such as "{:.2f}". It is empty for a value that stays one."""
    line: Line


class Texts:
    """The traced values that a block has put in strings. Each left a mark, to fill in later."""

    def __init__(self) -> None:
        self.fields: list[_Field] = []
        self.unused: set[int] = set()

    def mark(self, tracer: Tracer, field: str) -> str:
        """The text that stands for `field.format(value)`. Its number is in invisible characters."""
        number = len(self.fields)
        self.fields.append(_Field(operand(tracer), is_weak(tracer), field, user_line()))
        self.unused.add(number)
        return Placeholder(f"Traced<{tracer.type}>\u2063" + "\u2064" * number + "\u2063")

    def forget(self, first: int) -> list[int]:
        """Take out the marks from this one on that have been neither printed nor raised."""
        found = sorted(at for at in self.unused if at >= first)
        self.unused.difference_update(found)
        return found

    def call_later(self, function: Function, parts: Iterable[Any]) -> None:
        """Call a function when the code runs, on these parts with their values filled in."""
        parts, fields = list(parts), dict[int, _Field]()
        for at, part in enumerate(parts):
            if issubclass(type(part), Tracer):
                fields[~at] = _Field(operand(part), is_weak(part), "", user_line())
                parts[at] = None
            elif type(part) in (str, Placeholder):
                parts[at] = str(part)
                fields |= {len(x): self.fields[len(x)] for x in _MARK.findall(part)}
        self.unused -= fields.keys()
        formats = tuple((at, x.is_weak, x.format) for at, x in fields.items())
        callback(
            _Filled(function, tuple(parts), formats), None, *(x.value for x in fields.values())
        )

    def drop(self, error: Exception) -> None:
        """The marks in an error that is never shown need no values."""
        texts = (x for x in (*vars(error).values(), *error.args) if isinstance(x, str))
        self.unused -= {len(x) for text in texts for x in _MARK.findall(text)}

    def raise_later(self, error: Exception) -> None:
        entries = extract_tb(error.__traceback__)
        own = (x for x in entries if not x.filename.startswith(PACKAGE))
        lines = tuple(dict.fromkeys((x.filename, x.name, x.lineno or 1) for x in own))
        here, values = user_line(), vars(error)
        lines = lines or ((here.file, "<compiled>", here.number),)
        raiser = _Raiser(type(error), tuple(values), lines)
        parts = (*values.values(), *error.args)
        if is_fixed(error):
            fail(type(error), _Filled(raiser, parts, ()))
        else:
            self.call_later(raiser, parts)


def is_fixed(error: BaseException) -> bool:
    """Whether its arguments and attributes are the same at every run."""
    parts = (*vars(error).values(), *error.args)
    return all(not _MARK.search(x) if type(x) in _TEXTS else type(x) in ATOMS for x in parts)


def is_raise(node: Node) -> bool:
    """Whether this is the callback of `raise_later`."""
    called = getattr(getattr(node.params.get("function"), "function", None), "value", None)
    return type(called) is _Filled and type(called.function) is _Raiser


def is_raised_by_user(error: BaseException) -> bool:
    """Whether it comes from a `raise` or an `assert` that is not Tangens's or a library's."""
    entry: Any = error.__traceback__
    while entry.tb_next:
        entry = entry.tb_next
    code = entry.tb_frame.f_code
    return code.co_code[entry.tb_lasti] == _RAISE and not library_of_globals(
        entry.tb_frame.f_globals
    )


@dataclass(frozen=True)
class _Filled:
    function: Function
    parts: tuple[Any, ...]
    formats: tuple[tuple[int, bool, str], ...]

    def __call__(self, *values: Value) -> None:
        found = {}
        for (at, weak, field), value in zip(self.formats, values):
            value = value.item() if weak else value
            found[at] = field.format(value) if field else value
        parts = [found.get(~at, part) for at, part in enumerate(self.parts)]
        fill = partial(_MARK.sub, lambda mark: found[len(mark[1])])
        self.function(*(fill(x) if type(x) is str else x for x in parts))

    @property
    def __name__(self) -> str:
        return name_of(getattr(self.function, "func", self.function))

    @property
    def without_python(self) -> Function | None:
        """An error is still raised, with question marks for its values."""
        if type(self.function) is not _Raiser:
            return None
        traced = {~at for at, *_ in self.formats}
        parts = ("?" if at in traced else x for at, x in enumerate(self.parts))
        blank = tuple(_MARK.sub("?", x) if type(x) is str else x for x in parts)
        return partial(fail, self.function.kind, _Filled(self.function, blank, ()))


@dataclass(frozen=True)
class _Raiser:
    kind: type[BaseException]
    attributes: tuple[str, ...]
    lines: tuple[tuple[str, str, int], ...]
    """The file, function and line of each of the user's frames, from the outermost."""

    def __call__(self, *parts: Any) -> None:
        args = parts[len(self.attributes) :]
        error = self.kind.__new__(self.kind, *args)  # Its constructor may take other arguments.
        if type(self.kind.__init__) is not FunctionType:
            error.__init__(*args)  # type: ignore[misc]
        vars(error).update(zip(self.attributes, parts))
        step: Any = error
        for at, line in enumerate(reversed(self.lines)):
            step = frame_at(*line, "step()" if at else "raise step", step)
        step()


def frame_at(file: str, name: str, line: int, statement: str, step: Any) -> Function:
    """A function that a traceback shows as this line of the user's."""
    module = ast.parse(statement)
    for node in ast.walk(module):
        vars(node).update(lineno=line, end_lineno=line, col_offset=-1, end_col_offset=-1)
    return FunctionType(compile(module, file, "exec").replace(co_name=name), {"step": step})

"""Warns, once for each function, when `jit` traces it over and over."""

import inspect
import warnings
from collections import Counter
from collections.abc import Hashable
from reprlib import repr as briefly
from types import CodeType, FunctionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tangens.compiler.invocation import Invocation
from tangens.core.errors import Line, explain, name_of, user_line
from tangens.core.tracer import is_weak, operand
from tangens.core.types import Function, Value, type_of
from tangens.tree.containers import Structure, leaf_names

_WORTH_A_WARNING = 16

_first_traces: WeakKeyDictionary[FunctionType | CodeType, Counter[Hashable]] = WeakKeyDictionary()
"""How often one line has called `jit` anew on each function, for the same argument types."""


class _Signature(NamedTuple):
    """The arguments of one trace. It keeps no array alive."""

    structure: Structure
    kinds: list[Hashable]
    texts: list[str]


class Retracing:
    """Counts the traces of one compiled function."""

    def __init__(self, function: Function) -> None:
        self._function, self._count = function, 0

    def note(self, invocation: Invocation, changed: str | None, made_at: Line | None) -> None:
        """A trace was made: for new arguments, or for the same ones since something `changed`."""
        self._count += 1
        if self._count == 1 and made_at:
            self._note_first(invocation, made_at)
        elif self._count == _WORTH_A_WARNING - 1:
            self._previous = _described(invocation)
        elif self._count == _WORTH_A_WARNING and changed:
            cure = "Pass what changes as an argument, where a new value needs no new trace.\n  "
            cure += "If the function itself changes it, pass it in a dict or a dataclass."
            self._warn(f"{changed} changed", cure)
        elif self._count == _WORTH_A_WARNING:
            self._warn(*_difference(self._previous, _described(invocation), invocation))

    def _note_first(self, invocation: Invocation, made_at: Line) -> None:
        source = inspect.unwrap(self._function)
        if isinstance(source, FunctionType):
            # A lambda is a new function each time that it is written, but its code is not.
            has_own_state = source.__closure__ or source.__defaults__ or source.__kwdefaults__
            counts = _first_traces.setdefault(
                source if has_own_state else source.__code__, Counter()
            )
            counts[key := (made_at, user_line(), hash(invocation.key))] += 1
            if counts[key] == _WORTH_A_WARNING:
                cure = "Call jit once, outside the loop, and keep the function that it returns."
                self._warn(f"jit was called on it again at {made_at}", cure)

    def _warn(self, reason: str, cure: str) -> None:
        cause = f"jit has traced {name_of(self._function)} {_WORTH_A_WARNING} times"
        line = user_line()
        text = explain(cause, f"This time, {reason}.", cure, line=line)
        warnings.warn_explicit(text, RuntimeWarning, line.file, line.number)


def _described(invocation: Invocation) -> _Signature:
    pairs = zip(invocation.leaves, invocation.is_input)
    texts = [_type_text(x) if is_input else briefly(x) for x, is_input in pairs]
    return _Signature(invocation.structure, list(invocation.key[1:]), texts)


def _type_text(leaf: Value) -> str:
    return f"a Python {operand(leaf).dtype}" if is_weak(leaf) else str(type_of(operand(leaf)))


def _difference(old: _Signature, new: _Signature, invocation: Invocation) -> tuple[str, str]:
    """What differs, and the cure."""
    if old.structure != new.structure:
        cure = "Keep the same containers, and hold a growing list in one padded array."
        return "the containers of the arguments changed", cure
    args, kwargs = new.structure.children()
    names = leaf_names("args", args) + leaf_names("kwargs", kwargs)
    for at, name in enumerate(names):
        if old.kinds[at] != new.kinds[at]:
            cure = (
                "Each shape and dtype needs its own code. Pad arrays to a few sizes."
                if invocation.is_input[at]
                else "Each static value or object needs its own code. Keep a number out of "
                "static_argnums and of shapes, reuse an object, or make its class a tree."
            )
            return f"{name} changed from {old.texts[at]} to {new.texts[at]}", cure
    cure = "Pass what changes as an argument, traced values above all."
    return "something that it closes over changed", cure

"""Turns a plain array into a traced one, at the moment when a traced value is first stored in it.

`np.zeros(n)` gives NumPy's own array under a transformation too, so it serves wherever one does. At
a traced store its elements move into a `Box`, which takes its place in the variables and containers
of the running functions. Each view of it becomes the same view of the box.

A reference that cannot be reached would go on showing the old elements. If the array outlives its
replacement for no good reason, the store raises. Calls in progress are a good reason, as they keep
their arguments alive. The old array is then spoiled, so that to compute with it is an error.
"""

import gc
import sys
import weakref
from collections.abc import Iterator
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import dropwhile, takewhile
from types import FrameType
from typing import Any

import numpy as np

from tangens.core.errors import PACKAGE, TracerError, explain
from tangens.core.interpreter import EVALUATION, current
from tangens.core.references import Replacement
from tangens.core.tracer import Box, operand
from tangens.core.types import DTYPES, DType, Value
from tangens.numpy.strided import READ_ONLY, has_form, same_view
from tangens.primitives.linear import broadcast
from tangens.recording.watcher import WATCHER

_KEEPS_OLD_VARIABLES = sys.version_info >= (3, 14)
"""Whether a frame keeps what its variables held before they were replaced, until it returns."""


class PlainArrayError(TracerError):
    """A traced value cannot be stored in the plain `array`."""

    array: Any

    @classmethod
    def of(cls, array: Any, *details: str) -> "PlainArrayError":
        error = cls(explain("a traced value cannot be stored in this plain array", *details))
        error.array = array
        return error


def from_outside(array: Any) -> PlainArrayError:
    return PlainArrayError.of(
        array,
        f"The array is from outside the function that {current().name} runs.",
        "Make it inside, or write to a copy. In a loop's body, make it part of the carry.",
    )


def note_new(array: Any) -> None:
    """This array has just been made, so it is the running function's own wherever it is kept."""
    if type(array) is np.ndarray and array.base is None and current() is not EVALUATION:
        current().arrays[id(array)] = weakref.ref(array)


def boxed_if_moved(array: Any) -> Any:
    """The traced form of a plain array if it has one, and otherwise the array."""
    move = current().arrays.get(id(_owner(array)))
    return move.box_for(array) if type(move) is _Move else array


def can_be_boxed(array: Any) -> bool:
    return _is_ordinary(array) and not _is_outside(_owner(array))


def as_box(array: Any, is_argument: bool = True, is_read: bool = False) -> Box:
    """Put a box in the place of a plain array, and return it.

    With `is_argument`, a call in progress may keep the array alive, as NumPy's does for `out=`.
    With `is_read` no write follows yet, so what still holds the array may use it until one does.
    """
    if isinstance(array := boxed_if_moved(array), Box):
        return array
    if not array.flags.writeable:
        raise ValueError(explain("this array cannot be written to", READ_ONLY))
    owner, (frames, _) = _owner(array), _frames()
    # A search takes long if the function keeps a long history. If one from these same lines has
    # found nothing, and the array has no more references than that one had, none is needed.
    situation = *((x.f_code, x.f_lasti) for x in frames), *map(sys.getrefcount, (array, owner))
    is_familiar = situation in current().situations
    if not is_familiar and _is_outside(owner):
        raise from_outside(array)
    if not _is_ordinary(array):
        cure = "It has memory or a dtype that Tangens cannot take over. Write to np.array(x)."
        raise PlainArrayError.of(array, cure)
    is_argument |= _KEEPS_OLD_VARIABLES or any(_owner(x) is owner for x in _arguments(frames))
    is_own, move = _is_known_to_be_own(owner), _Move(owner)
    current().arrays[id(owner)] = move
    box: Box = move.box_for(array)
    del array, owner
    if not move.redirect(frames, searches=not (is_familiar and is_argument)):
        current().situations.add(situation)
    if move.owner() is not None and not is_argument:
        _require_dead(move.owner)
    if move.owner() is not None:
        box.root.before_write = move.spoil if is_read else None
        if not is_read:
            move.spoil()
        current().on_exit += [] if is_own else [move.undo]
    return box


class _Move:
    """The move of an array's elements into a box, and of the references to it and to its views."""

    def __init__(self, owner: Any) -> None:
        self.owner, self._elements = weakref.ref(owner), _elements(owner)
        self._root = Box(operand(broadcast(self._elements, _in_memory_order(owner).shape)))
        self._found: dict[int, tuple[weakref.ref[Any], DType, Box | None]] = {}
        self._count, self._is_spoiled = 0, False
        self.box_for(owner)

    def box_for(self, array: Any) -> Any:
        """The box that has the same elements, or the array itself if there can be none."""
        if _owner(array) is not (owner := self.owner()):
            return array
        self._count += 1
        if id(array) not in self._found or self._found[id(array)][0]() is not array:
            has_box = has_form(array, self._root.dtype)
            box = same_view(self._root, owner, array) if has_box else None
            self._found[id(array)] = weakref.ref(array), array.dtype, box
        return array if (box := self._found[id(array)][2]) is None else box

    def redirect(self, frames: list[FrameType], searches: bool) -> bool:
        """Replace the references, nearest first. True if the user's containers held any."""
        for frame in frames:
            Replacement(self.box_for).in_own_variables(frame)
        nearest = takewhile(lambda x: not _is_users(x), frames)
        Replacement(self.box_for).everywhere([*nearest, *current().iterated.values()])
        before = self._count
        if searches and self.owner() is not None:
            Replacement(self.box_for).everywhere(dropwhile(lambda x: not _is_users(x), frames))
        return self._count > before

    def spoil(self) -> None:
        """No arithmetic takes raw bytes. A view that was not found will at least hold NaN."""
        self._is_spoiled = True
        if (owner := self.owner()) is not None and owner.dtype.kind in "fc":
            owner.fill(np.nan)
        for reference, dtype, _ in self._found.values():
            if (array := reference()) is not None:
                _set_dtype(array, f"V{dtype.itemsize}")

    def undo(self, has_failed: bool) -> None:
        """An array that outlives the transformation was from outside after all, as a cache's is."""
        if self._is_spoiled and self.owner() is not None:
            gc.collect()
        if not self._is_spoiled or (owner := self.owner()) is None:
            return
        for reference, dtype, _ in self._found.values():
            if (array := reference()) is not None:
                _set_dtype(array, dtype)
        _in_memory_order(owner)[...] = self._elements
        if not has_failed:
            cause = "a traced value was stored in a plain array that outlives the transformation"
            raise TracerError(explain(cause, "Write to a copy of it."))


def _is_ordinary(array: Any) -> bool:
    owner = _owner(array)
    is_whole = owner.flags.owndata and owner.flags.writeable and owner.dtype in DTYPES
    return is_whole and type(array) is type(owner) is np.ndarray and has_form(array, owner.dtype)


def _owner(array: Any) -> Any:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _in_memory_order(owner: Any) -> Any:
    return owner.transpose(sorted(range(owner.ndim), key=lambda axis: -owner.strides[axis]))


def _elements(owner: Any) -> Value:
    """A copy of them, or just one if all have the same bits. That compiles to a fill."""
    elements = _in_memory_order(owner)
    words = elements.reshape(-1, 1).view(f"u{min(owner.itemsize, 8)}")
    is_uniform = owner.size and (words == words[0]).all()
    return elements.flat[0] if is_uniform else elements.copy()


# Whose array it is.


def _frames() -> tuple[list[FrameType], list[FrameType]]:
    """The frames of the function that the current interpreter runs, and those that lead to it."""
    frames, last = [], current().frame
    frame: FrameType | None = sys._getframe(1)
    while frame and last:
        frames += [frame] if frame.f_globals is not globals() else []
        frame = None if frame is last else frame.f_back
    count = max((at + 1 for at, frame in enumerate(frames) if _is_users(frame)), default=0)
    return frames[:count], frames[count:]


def _is_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(PACKAGE)


def _arguments(frames: list[FrameType]) -> Iterator[Any]:
    """The arrays that the user's running functions were called with."""
    for frame in filter(_is_users, frames):
        code, variables = frame.f_code, frame.f_locals
        starred = (code.co_flags & (CO_VARARGS | CO_VARKEYWORDS)).bit_count()
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
        for value in map(variables.get, names):
            items = value if type(value) is tuple else [value]
            yield from (item for item in items if type(item) is np.ndarray)


def _finds(owner: Any, roots: Any) -> bool:
    found: list[bool] = []

    def note(array: Any) -> Any:
        found.append(_owner(array) is owner)
        return array

    Replacement(note).everywhere(roots)
    return any(found)


def _is_known_to_be_own(owner: Any) -> bool:
    """Whether it was seen to be made, or the record of a whole `jit` has not seen it outside."""
    made, watcher = current().arrays.get(id(owner)), WATCHER.get()
    if type(made) is weakref.ref and made() is owner:
        return True
    is_outermost = current().scope.parent.scope is EVALUATION
    return bool(watcher and watcher.record.is_guarded and is_outermost)


def _is_outside(owner: Any) -> bool:
    watcher = WATCHER.get()
    if watcher and any(_owner(array) is owner for array in watcher.record.outside_arrays()):
        return True
    if _is_known_to_be_own(owner):
        return False
    inner, outer = _frames()
    named = (x.f_globals.get(name) for x in filter(_is_users, inner) for name in x.f_code.co_names)
    return not inner or _finds(owner, [*outer, *named])


# What is left of it.


def _require_dead(owner: weakref.ref[Any]) -> None:
    gc.collect()
    if (array := owner()) is not None:
        del current().arrays[id(array)]
        raise PlainArrayError.of(
            array,
            "Something that could not follow the write still uses it, such as a library's object.",
            "Give that a copy, or make the array with tnp.array or tnp.zeros.",
        )


def _set_dtype(array: Any, dtype: Any) -> None:
    if hasattr(array, "_set_dtype"):  # From NumPy 2.5 on, an assignment warns.
        array._set_dtype(np.dtype(dtype))
    else:
        array.dtype = dtype

"""Keeps track of arrays that may or may not be one array, depending on the path that was taken.

After `if c: x = x + 1`, `x` is a new box, though in Python it may still be the old array. That
matters only if one of the two is written to and the other is then read. So they are linked, and a
write to either makes the other stale: reading it then raises.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from tangens.core.errors import Line, user_line
from tangens.core.interpreter import EVALUATION, Interpreter, current
from tangens.core.tracer import Box, Tracer
from tangens.core.types import Value
from tangens.numpy.boxing import from_outside
from tangens.statements.refusal import Refusal

_CONSTANT = "On some paths it is an array from outside the function. Write to a copy."


class Stale(Tracer):
    """The value of a box after a write to another, which may be the same array."""

    __slots__ = ("_line", "_written")
    is_wrapper = True

    def __init__(self, box: Box, line: Line) -> None:
        self.interpreter, self.type, self._line, self._written = (
            EVALUATION,
            box.type,
            line,
            user_line(),
        )

    def unwrap(self) -> NoReturn:
        raise Refusal.of(
            "an array is written to, which is another array on only some paths",
            f"The statement at {self._line} decides that, and the other array is still in use.",
            "Take a copy where one array is assigned to another's variable, as in y = x.copy().",
            line=self._written,
        )


class Aliases:
    """The other arrays that a box may be."""

    def __init__(self) -> None:
        self.boxes: WeakValueDictionary[int, Box] = WeakValueDictionary()
        self.plain: list[Any] = []
        self.line = user_line()

    def note_write(self) -> None:
        """The box has been written to."""
        if self.plain:
            raise from_outside(self.plain[0])
        for other in list(self.boxes.values()):
            if other.interpreter in current().lineage and type(other.value) is not Stale:
                other.replace(Stale(other, self.line))


def _aliases(box: Box) -> Aliases:
    box.aliases = box.aliases or Aliases()
    return box.aliases  # type: ignore[no-any-return]


def link(a: Box, b: Box) -> None:
    _aliases(a).boxes[id(b)], _aliases(b).boxes[id(a)] = b, a


def _origins(array: Any) -> list[Any]:
    """The boxes and plain arrays whose memory an array may have."""
    if not isinstance(array, Box):
        return [array] if type(array) is np.ndarray else []
    root = array.root
    own = [root, root.value] if type(root) is not Box else [root]  # It may borrow a plain array.
    return [*own, *_aliases(root).boxes.values(), *_aliases(root).plain] if root.aliases else own


def is_linked(array: Box) -> bool:
    return len(_origins(array)) > 1


def may_be_one(a: Any, b: Any) -> bool:
    if isinstance(a, Box) and isinstance(b, Box):
        return any(x is b.root for x in _origins(a))
    return type(a) is type(b) is np.ndarray and np.may_share_memory(a, b)


@dataclass
class Sharing:
    """Which leaves may be which arrays from outside, or one another. Leaves go by position."""

    outside: dict[tuple[int, int], Any] = field(default_factory=dict)
    pairs: set[tuple[int, int]] = field(default_factory=set)
    locks: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.outside) + len(self.pairs) + len(self.locks)

    def add(self, parts: Sequence[Any], outer: Interpreter, kind_of: Callable[[Any], str]) -> None:
        """Take in what the leaves are on one path. `kind_of` a plain array is as in `Merge`."""
        arrays = [(at, x) for at, x in enumerate(parts) if isinstance(x, Box | np.ndarray)]
        for at, array in arrays:
            if lock := array.locked or array.root.locked if isinstance(array, Box) else "":
                self.locks[at] = lock
            for origin in _origins(array):
                if isinstance(origin, Box):
                    if origin.interpreter in outer.lineage:
                        self.outside[at, id(origin)] = origin
                elif type(origin) is np.ndarray and (kind := kind_of(origin)) == "constant":
                    self.locks[at] = _CONSTANT
                elif type(origin) is np.ndarray and kind == "outside":
                    owner = origin.base if type(origin.base) is np.ndarray else origin
                    self.outside[at, id(owner)] = owner
        self.pairs |= {(i, j) for (i, a), (j, b) in combinations(arrays, 2) if may_be_one(a, b)}

    def apply(self, boxes: Sequence[Value]) -> None:
        """Link the new boxes. Any other value stands for a leaf that needs no link."""
        has_box = [isinstance(x, Box) for x in boxes]
        for (at, _), origin in self.outside.items():
            if has_box[at] and isinstance(origin, Box):
                link(boxes[at], origin)
            elif has_box[at]:
                _aliases(boxes[at]).plain.append(origin)
        for i, j in self.pairs:
            if has_box[i] and has_box[j] and boxes[i] is not boxes[j]:
                link(boxes[i], boxes[j])
        for at, reason in self.locks.items():
            if has_box[at]:
                boxes[at].locked = reason

"""How trees of values cross into and out of a transformed function, writes included."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import lru_cache
from itertools import filterfalse
from types import FunctionType
from typing import Any, TypeVar

import numpy as np

from tangens.core.caching import cached_property
from tangens.core.errors import explain
from tangens.core.interpreter import current, is_tracing
from tangens.core.labelled import labelled_like
from tangens.core.strides import strides_of
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import Box, Tracer, is_numeric, is_weak, operand, weakened
from tangens.core.types import INT64, Value, type_of
from tangens.tree.containers import (
    IsLeaf,
    Structure,
    common_structure,
    flatten_open,
    frozen_places,
    is_same_structure,
    tree_map,
)
from tangens.tree.frozen import is_frozen

Wrapper = TypeVar("Wrapper", bound=Callable[..., Any])
_BARE = frozenset([np.ndarray, np.float64, float, int, Box])
_LEAF = flatten_open(0)[1]
IN_LOOP = ContextVar("in_loop", default=False)
OVERLAPPING = (
    "the function writes to an argument that overlaps another of its arrays",
    "Pass a copy of one of them.",
)


def is_array(leaf: object) -> bool:
    """Whether a leaf is mutable, as arrays are and numbers are not."""
    return issubclass(type(leaf), Box) if isinstance(leaf, Tracer) else isinstance(leaf, np.ndarray)


def is_plain_integer(leaf: object) -> bool:
    """Whether a leaf is an integer or a bool, which becomes static if its value is needed."""
    return isinstance(leaf, int | np.integer | np.bool)


def stand_in(value: Value, leaf: Any, locked: str = "") -> Value:
    """What a function receives in place of `leaf`: `value`, as the same kind of object.

    A Python number stays one, and an array becomes a box. `locked` says why it is read-only.
    """
    if is_plain := issubclass(type(leaf), np.ndarray):
        if not (locked or leaf.flags.writeable):
            locked = "The caller's array is read-only. Write to a copy."
    elif is_weak(leaf):
        return weakened(value)
    if locked and not is_tracing():
        return np.broadcast_to(value, value.shape)[()]  # A read-only view.
    if not (is_plain or is_array(leaf)):
        return Box(value, locked) if value.shape else value
    return Box(value, locked).lay_out(strides_of(leaf) if leaf.shape == value.shape else None)


def release(value: Value) -> Value:
    """A value to hand to the user: a scalar, or a mutable array that aliases no other."""
    value = operand(value)
    (here := current()).deliver(value)
    if not value.shape:
        return value
    if type(value) is np.ndarray:
        value = value.copy()
    return Box(value) if here.has_tracers else value


def unshared(tree: Any) -> Any:
    """Copy a result's arrays, so that a plain run returns no alias, just as a traced one."""
    return tree_map(lambda x: x.copy() if is_array(x) else x, tree)


def as_data(leaf: Any) -> Any:
    """A range as an array, for arguments that must be data. Any other leaf is unchanged."""
    return np.arange(leaf.start, leaf.stop, leaf.step) if type(leaf) is range else leaf


def scalar_operand(given: Any, kinds: str, what: str, cure: str) -> Value:
    """A scalar of one of these kinds of dtype, such as a loop's bound."""
    value = operand(given) if is_numeric(given) else None
    if value is None or value.shape or value.dtype.kind not in kinds:
        found = type(given).__name__ if value is None else type_of(value)
        raise TypeError(explain(f"{what} is {found}", cure))
    return value


def _like_original(value: Any, leaf: Any) -> Any:
    """A frozen leaf's new value, as a Python number or a 0-d array if `leaf` was one."""
    if not isinstance(value, np.generic | Tracer) or value.shape or is_array(value):
        return value
    if is_weak(leaf):
        return weakened(operand(value))
    return np.array(value) if not is_tracing() else Box(value)


def is_flat_list(tree: Any) -> bool:
    """Whether this is a list of arrays and numbers, of the usual classes."""
    return type(tree) is list and _BARE.issuperset(map(type, tree))


@lru_cache(maxsize=64)
def _list_structure(length: int) -> Structure:
    return flatten_open([0] * length)[1]


class Leaves:
    """A tree split into its numeric leaves, as operands, and its others, such as strings.

    Frozen floats and arrays are operands too, unless `is_leaf` picks their container.
    """

    def __init__(self, tree: Any, is_leaf: IsLeaf = None) -> None:
        self._is_leaf, self._is_list, self.is_flat = is_leaf, False, True
        """It is flat if it is a leaf or a list of leaves, and so holds nothing frozen."""
        if type(tree) in _BARE or issubclass(type(tree), Tracer):
            leaves, self.structure = [tree], _LEAF
        elif is_flat_list(tree) and not (is_leaf and is_leaf(tree)):
            leaves, self.structure, self._is_list = [*tree], _list_structure(len(tree)), True
        else:
            (leaves, self.structure), self.is_flat = flatten_open(tree, is_leaf), False
        self._leaves: list[Any] = leaves
        self.places: list[int] = []
        """For each operand, its position among all the leaves."""
        self.originals: list[Any] = []
        self.values: list[Value] = []
        for place, leaf in enumerate(leaves):
            if is_numeric(leaf):
                self.places.append(place)
                self.originals.append(leaf)
                self.values.append(operand(leaf))
        self.has_others = len(self.places) < len(leaves)

    @property
    def all(self) -> list[Any]:
        return self._leaves

    @property
    def others(self) -> list[Any]:
        return list(filterfalse(is_numeric, self._leaves)) if self.has_others else []

    def is_like(self, other: "Leaves") -> bool:
        """Whether it has the same containers, with operands in the same places."""
        return self.places == other.places and is_same_structure(self.structure, other.structure)

    def admit(self, other: "Leaves") -> None:
        """Make the structure hold also for the values of a tree that it `is_like`."""
        self.structure = common_structure(self.structure, other.structure)

    def replace_others(self, others: Iterable[Any]) -> None:
        rest = iter(others)
        self._leaves = [leaf if is_numeric(leaf) else next(rest) for leaf in self._leaves]

    @cached_property
    def frozen(self) -> list[int]:
        """Which of the operands are inside frozen leaves."""
        inside = frozen_places(self.structure) if self.values and not self.is_flat else ()
        return [at for at, place in enumerate(self.places) if place in inside] if inside else []

    @cached_property
    def _frozen_numbers(self) -> list[int]:
        """The positions of frozen Python numbers and 0-d arrays, which must keep their kind."""
        odd = [is_weak(x) or (is_array(x) and not x.shape) for x in self.originals]
        return [self.places[at] for at in self.frozen if odd[at]] if any(odd) else []

    def matching(self, tree: Any) -> list[Any]:
        """For each leaf, the part of `tree` at the same path, or None if the leaf is frozen."""
        is_leaf = self._is_leaf or (lambda _: False)
        own = self.structure.unflatten(self._leaves)
        leaves, structure = flatten_open(own, lambda x: is_frozen(x) or is_leaf(x))
        parts: list[Any] = []
        for leaf, part in zip(leaves, structure.flatten_up_to(tree)):
            parts += [None] * len(flatten_open(leaf, is_leaf)[0]) if is_frozen(leaf) else [part]
        return parts

    def rebuild(self, values: Iterable[Any]) -> Any:
        """The same tree, with these values as its operands."""
        leaves = [*values]
        if self.has_others or len(leaves) != len(self.places):
            leaves, given = self._leaves.copy(), leaves
            for place, value in zip(self.places, given, strict=True):
                leaves[place] = value
        if self.is_flat:
            return leaves if self._is_list else leaves[0]
        for place in self._frozen_numbers:
            leaves[place] = _like_original(leaves[place], self._leaves[place])
        return self.structure.unflatten(leaves)

    def with_types(self) -> Any:
        """The tree with types for its operands, to show in a message."""
        return self.rebuild(map(str, map(type_of, self.values)))

    def pass_on(self, values: Iterable[Value]) -> Any:
        """Like `release`, but a leaf that was a Python number is one again, as in a plain call."""
        pairs = zip(values, self.originals)
        return self.rebuild(
            weakened(operand(x)) if is_weak(leaf) else labelled_like(release(x), leaf)
            for x, leaf in pairs
        )

    @property
    def is_all_operands(self) -> bool:
        """Whether `rebuild` does no more than the structure's own `unflatten`."""
        return not (self.others or self._frozen_numbers)

    def lend(self, values: Iterable[Value], reason: str) -> Any:
        """The tree with read-only arrays. A write to one raises an error that gives `reason`."""
        lent = (stand_in(x, leaf, reason) for x, leaf in zip(values, self.originals))
        return self.rebuild(map(labelled_like, lent, self.originals))

    def release(self, values: Iterable[Value]) -> Any:
        return self.rebuild(map(release, values))

    def hand_back(self, values: Iterable[Value], weak: Iterable[bool]) -> Any:
        """Like `release`, but inside a loop's body the `weak` integers stay Python's.

        As NumPy's, they would turn the loop's carry into one too, which then could wrap around.
        """
        if not IN_LOOP.get():
            return self.release(values)
        return self.rebuild(
            weakened(operand(x)) if flag and x.dtype == INT64 else release(x)
            for x, flag in zip(values, weak)
        )


class Arguments(Leaves):
    """A tree of arguments, whose arrays receive what the function writes to their stand-ins."""

    def enter(self, values: Sequence[Value]) -> Any:
        """The tree that the function receives, with `values` for the operands."""
        self._entered = values
        self._stand_ins = list(map(stand_in, values, self.originals))
        return self.rebuild(map(labelled_like, self._stand_ins, self.originals))

    def written(self) -> dict[int, Value]:
        """The final value of each operand that the function wrote to."""
        written = {}
        for place, value in enumerate(self._entered):
            if isinstance(box := self._stand_ins[place], Box) and box.value is not value:
                if box.value.shape != value.shape:
                    cause = "the function sets the shape of an argument"
                    raise ValueError(explain(cause, "Write x = x.reshape(shape)."))
                written[place] = box.value
        return written


def write_back(leaves: Sequence[Any], written: Mapping[int, Value], others: Iterable[Any]) -> None:
    """Store what a function wrote in its caller's arrays.

    It raises if one overlaps another argument, or one of the `others` that the function can read.
    """
    if not written:
        return
    reachable = list(others)
    for place in written:
        rest = (*leaves[:place], *leaves[place + 1 :], *reachable)
        if any(overlap(leaves[place], other) for other in rest):
            raise ValueError(explain(*OVERLAPPING))
    for place, value in written.items():
        if isinstance(leaves[place], Box):
            leaves[place].write(value)
        elif isinstance(value, Tracer):
            np.copyto(leaves[place], value)  # A plain array becomes a traced one.
        elif hasattr(type(leaves[place]), "columns"):  # To a table, `...` would name a new column.
            leaves[place].iloc[:, :] = value
        else:
            leaves[place][...] = value
    for value in written.values():
        current().deliver(value)


def overlap(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray and a is not b and a.flags.owndata and b.flags.owndata:
        return False
    if isinstance(a, Box) and isinstance(b, Box):
        if a.root is not b.root:
            return False
        if not (a.has_static_indices and b.has_static_indices):
            return True
        a, b = a.layout(), b.layout()
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def positions_in(option: str, given: Any) -> list[int]:
    """An option that is the position of an argument, or several."""
    positions = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(at, int | np.integer) for at in positions):
        cure = "It takes positions, such as 0 or (0, 2). Data goes in a second call: grad(f)(x)."
        raise TypeError(explain(f"{option} is {reprlib.repr(given)}", cure))
    return positions


def wraps(function: Callable[..., Any]) -> Callable[[Wrapper], Wrapper]:
    """Give a transformed function the name, docstring and signature of the original."""

    def decorate(transformed: Wrapper) -> Wrapper:
        if isinstance(transformed, FunctionType):
            transformed = entry_point(transformed)
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            if hasattr(function, name):
                setattr(transformed, name, getattr(function, name))
        vars(transformed)["__wrapped__"] = function
        return transformed

    if not callable(function):
        cause = f"a transformation takes a function, not {type(function).__name__}"
        cure = "Pass the function itself, as in grad(f)(x), rather than its result."
        raise TypeError(explain(cause, cure))
    return decorate

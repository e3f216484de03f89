"""The arguments of one call of a compiled function, and the key that they are cached by."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from tangens.core.array_likes import Meaning, meaning_of
from tangens.core.boundary import is_array, is_plain_integer
from tangens.core.caching import cached_property
from tangens.core.errors import explain
from tangens.core.labelled_arguments import ArgumentLabels
from tangens.core.strides import LayoutsKey
from tangens.core.tracer import Tracer, is_numeric, is_weak, operand
from tangens.core.types import SMALL, Function, Value, type_of
from tangens.recording.facts import ATOMS
from tangens.recording.updates import run_on_copies
from tangens.tree.containers import exact_dict_keys, flatten_in_order, tree_unflatten
from tangens.tree.exact import exact_key


class Static:
    """Hides a static argument from flattening."""

    def __init__(self, value: object) -> None:
        self.value = value


class Invocation:
    """One call's arguments, flattened. Its inputs are the numeric leaves that are not static."""

    def __init__(
        self, args: Sequence[object], kwargs: dict[str, object], static: Collection[int | str]
    ) -> None:
        self.args, self.kwargs, self.static = args, kwargs, static
        if static:
            args = tuple(Static(x) if at in static else x for at, x in enumerate(args))
            kwargs = {name: Static(x) if name in static else x for name, x in kwargs.items()}
        self.marked, self.structure = flatten_in_order((args, kwargs))
        """`marked` holds the leaves, with each static argument still inside its `Static`."""
        self.leaves = [x.value if type(x) is Static else x for x in self.marked]
        self._needed: list[int] = []
        for at in _sizes_among(self.marked):
            self.marked[at] = Static(self.leaves[at])

    def specialize(self, places: Iterable[int]) -> None:
        """Take the integers among these leaves to be static, in place of those of the last call.

        Layouts and labels keep the positions that they have without it, so ask for `key` first.
        """
        for at in self._needed:
            self.marked[at] = self.leaves[at]
        self._needed = [x for x in places if x < len(self.marked)]
        self._needed = [x for x in self._needed if is_plain_integer(self.marked[x])]
        for at in self._needed:
            self.marked[at] = Static(self.leaves[at])

    @property
    def is_input(self) -> list[bool]:
        return list(map(is_numeric, self.marked))

    @property
    def inputs(self) -> list[Value]:
        return list(filter(is_numeric, self.marked))

    @property
    def statics(self) -> dict[int, object]:
        return {at: x for at, x in enumerate(self.leaves) if not is_numeric(self.marked[at])}

    @cached_property
    def is_plain(self) -> bool:
        """Whether shapes and dtypes say all about the inputs. A fast path checks nothing more."""
        return not (self._has_labels or any(self._layouts.strides))

    @cached_property
    def _has_labels(self) -> bool:
        return any(meaning_of(kind) is not Meaning.NUMBERS for kind in set(map(type, self.inputs)))

    @cached_property
    def _layouts(self) -> LayoutsKey:
        return LayoutsKey(self.inputs)

    @cached_property
    def _labels(self) -> ArgumentLabels:
        return ArgumentLabels(self.inputs)

    @property
    def key(self) -> tuple[Hashable, ...]:
        pairs = zip(self.leaves, self.is_input)
        keys = [_input_key(x) if flag else _static_key(x) for x, flag in pairs]
        containers = self.structure, exact_dict_keys(self.structure)
        return containers, *keys, self._layouts, self._has_labels and self._labels.key

    def applied(self, function: Function) -> Function:
        """`function`, as a function of the inputs. Its result may be `Updated`."""

        def of_inputs(*inputs: Value) -> object:
            rest = iter(self._labels.attached(inputs) if self._has_labels else inputs)
            leaves = [next(rest) if flag else x for x, flag in zip(self.leaves, self.is_input)]
            args, kwargs = tree_unflatten(self.structure, leaves)
            with self._layouts.tracing():
                return run_on_copies(function, (args, kwargs), (self.args, self.kwargs))

        return of_inputs


def _sizes_among(leaves: Sequence[Any]) -> list[int]:
    """The positions of the integers that are the length of an array's axis, give or take its ends.

    They seldom change unless the shapes do, and a loop of known length compiles to better code.
    """
    integers = {at: int(x) for at, x in enumerate(leaves) if is_plain_integer(x) and x > SMALL}
    lengths = {n for x in leaves if is_array(x) for n in x.shape} if integers else ()
    return [at for at, x in integers.items() if any(abs(x - n) <= 2 for n in lengths)]


def _input_key(leaf: Value) -> Hashable:
    """An input's key is its type, and what kind of number or array it is."""
    return type_of(operand(leaf)), is_weak(leaf), is_array(leaf), meaning_of(type(leaf))


def _static_key(value: object) -> Hashable:
    if isinstance(value, Tracer):
        cure = "Take it out of static_argnums, or pass a plain value."
        raise TypeError(explain(f"a static argument is a traced {value.type}", cure))
    return (type(value), id(value)) if counts_by_identity(value) else exact_key(value)


def counts_by_identity(value: object) -> bool:
    """Whether no other object can stand for this static value. The cache then does not keep it."""
    kind = type(value)
    if kind in ATOMS or (hasattr(kind, "__len__") and not hasattr(value, "__dict__")):
        return False
    return kind.__eq__ is object.__eq__ or exact_key(value) == (kind, id(value))

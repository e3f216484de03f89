"""The steps that take apart trees which are arranged exactly as an example is.

optree looks up the type of every leaf, which takes longer than a small compiled call. These steps
look only at the containers, and leave it to the caller to check the leaves. Native code runs them
(`compiler/native/trees.py`).

They fill one table of parts, in which the leaves come first. For `(a, [b, c]), d` that is
`a, b, c, d, (a, [b, c]), [b, c]`. So the two trees go to the places 4 and 3, the first step opens
place 4 into 0 and 5, and the second opens place 5 into 1 and 2.
"""

from collections.abc import Callable, Container, Sequence
from enum import IntEnum
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any, NamedTuple

import optree

from tangens.tree.containers import (
    Structure,
    exact_dict_keys,
    flatten_in_order,
    is_plain_record,
    is_record,
)
from tangens.tree.exact import attributes_of, same_as, same_key_as
from tangens.tree.frozen import Frozen, is_dynamic

_wrapped, _namespace = attrgetter("__wrapped__"), attrgetter("__dict__")


class Opener(IntEnum):
    """Where a container's parts come from."""

    TUPLE = 0
    LIST = 1
    DICT = 2
    CALL = 3  # The one part is the result of a function.
    TEST = 4  # The same, but a result of False refuses the container.
    NONE = 5  # It has no parts.


class Key(NamedTuple):
    value: object
    is_same: object
    """A function that says whether another object of its type can stand for it."""


class Open(NamedTuple):
    """Checks the class of the part at `place`, and puts that part's own parts at `places`."""

    place: int
    type: object
    opener: int
    places: Sequence[int]
    keys: Sequence[Key]
    function: object


class Unpacking(NamedTuple):
    """Calls `function` with the leaves of its arguments, or else returns NotImplemented."""

    places: Sequence[int]
    """Those of the arguments."""
    steps: Sequence[Open]
    size: int
    leaves: int
    function: object


def unpacking(
    examples: Sequence[object], whole: Container[int], function: object, copies: bool
) -> Unpacking:
    """The steps from trees like these to the leaves that `flatten_in_order` gives.

    A tree whose position is in `whole` counts as one leaf. With `copies`, lists and dicts are
    copied before they are read, as they must be where another thread may change them meanwhile.
    """
    table = _Table(examples, copies)
    leaves: list[int] = []
    leaf_types: set[type] = set()
    pending = [(place, place in whole) for place in reversed(range(len(examples)))]
    while pending:
        place, is_leaf = pending.pop()
        kind = type(table.parts[place])
        if is_leaf or kind in leaf_types:
            leaves.append(place)
        elif found := table.open(place):
            places, are_leaves = found
            pending += [(at, are_leaves) for at in reversed(places)]
        else:
            leaf_types.add(kind)
            leaves.append(place)
    order = dict.fromkeys([*leaves, *range(len(table.parts))])
    moved = {old: new for new, old in enumerate(order)}
    steps = [
        step._replace(place=moved[step.place], places=[moved[at] for at in step.places])
        for step in table.steps
    ]
    places = [moved[at] for at in range(len(examples))]
    return Unpacking(places, steps, len(moved), len(leaves), function)


class _Table:
    """The parts of the examples, in the order in which `steps` finds them."""

    def __init__(self, examples: Sequence[object], copies: bool) -> None:
        self.parts: list[Any] = list(examples)
        self.steps: list[Open] = []
        self._copies = copies

    def open(self, place: int) -> tuple[Sequence[int], bool] | None:
        """The places of a container's children, and whether they are leaves. None for a leaf."""
        example = self.parts[place]
        kind = type(example)
        if example is None:
            return self._add(place, Opener.NONE, ()), True
        if kind is list and not self._copies:
            return self._add(place, Opener.LIST, example), False
        if kind is list:
            return self._items(self._call(place, tuple)), False
        if kind is dict:
            return self._values(place), False
        if is_plain_record(kind):
            return self._values(self._call(place, _namespace)), False
        if is_record(kind) and (by_slots := _by_slots(example)):
            return self._items(self._call(place, by_slots)), False
        if is_record(kind):
            return self._values(self._call(place, attributes_of)), False
        if kind is tuple or optree.is_namedtuple_class(kind):
            return self._items(place), False
        if kind is Frozen and is_dynamic(example.__wrapped__):
            return [self._call(place, _wrapped)], True
        if kind is Frozen and flatten_in_order(example.__wrapped__)[1].is_leaf():
            is_same = same_as(example.__wrapped__)
            self._add(self._call(place, _wrapped), Opener.TEST, [True], function=is_same)
            return (), True
        leaves, structure = flatten_in_order(example)
        if structure.is_leaf():
            return None
        (place,) = self._add(place, Opener.CALL, [(*leaves,)], function=_by_optree(structure))
        return self._items(place), True

    def _add(
        self,
        place: int,
        opener: Opener,
        parts: Sequence[object],
        keys: Sequence[Key] = (),
        function: object = None,
    ) -> Sequence[int]:
        places = range(len(self.parts), len(self.parts) + len(parts))
        self.steps.append(Open(place, type(self.parts[place]), opener, places, keys, function))
        self.parts += parts
        return places

    def _call(self, place: int, function: Callable[[Any], object]) -> int:
        return self._add(place, Opener.CALL, [function(self.parts[place])], function=function)[0]

    def _items(self, place: int) -> Sequence[int]:
        return self._add(place, Opener.TUPLE, [*tuple.__iter__(self.parts[place])])

    def _values(self, place: int) -> Sequence[int]:
        place = self._call(place, dict.copy) if self._copies else place
        example = self.parts[place]
        keys = [Key(key, same_key_as(key)) for key in example]
        return self._add(place, Opener.DICT, [*example.values()], keys)


def _by_slots(example: object) -> Callable[[Any], object] | None:
    """A function from a record to the tuple of its attributes, if those are just all its slots.

    It gives False if one is unset, which the next step refuses for being no tuple.
    """
    kind, names = type(example), [*attributes_of(example)]
    members = (x for base in kind.__mro__ for x in vars(base).values())
    slots = {x.__name__ for x in members if type(x) is MemberDescriptorType}
    if kind.__dictoffset__ or slots != {*names} or len(names) < 2:
        return None
    read = attrgetter(*names)

    def values_of(record: object) -> object:
        try:
            return read(record)
        except AttributeError:
            return False

    return values_of


def _by_optree(structure: Structure) -> Callable[[Any], object]:
    """A function from a container of this structure to the tuple of its leaves, or else False."""
    keys = exact_dict_keys(structure)

    def leaves_of(tree: object) -> object:
        leaves, found = flatten_in_order(tree)
        return found == structure and (not keys or exact_dict_keys(found) == keys) and (*leaves,)

    return leaves_of

"""Quickly taking apart trees that are arranged exactly as an example is.

optree looks up the type of every leaf, which takes longer than a small compiled call. This looks
only at the containers, and leaves it to the caller to check the leaves.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from operator import itemgetter
from typing import Any

import optree

from tangens.tree.containers import flatten_in_order, is_plain_record, is_record
from tangens.tree.exact import same_as
from tangens.tree.frozen import Frozen, is_dynamic

Opener = Callable[[Any], Iterable[object] | None]
"""Gives the parts of a container of the right class, or None if it is unlike its example."""
Unpacker = Callable[[Sequence[object]], Sequence[object] | None]


def unpacker(examples: Sequence[object], whole: Container[int]) -> Unpacker | None:
    """A function from trees like these to the leaves that `flatten_in_order` gives, or else None.

    A tree whose position is in `whole` counts as one leaf. If all are leaves, this gives None.

    It keeps one growing list: first the trees, then the parts of each container that it opens. For
    `(a, [b, c]), d` that is `(a, [b, c]), d, a, [b, c], b, c`. So it opens the places 0 and 3, and
    picks the leaves from the places 2, 4, 5 and 1.
    """
    parts, count = list(examples), len(examples)
    steps: list[tuple[int, type, Opener]] = []
    places: list[int] = []
    leaf_types: set[type] = set()
    pending = [(place, place in whole) for place in reversed(range(count))]
    while pending:
        place, is_leaf = pending.pop()
        part = parts[place]
        if is_leaf or type(part) in leaf_types:
            places.append(place)
        elif found := _opener(part):
            opener, gives_leaves = found
            steps.append((place, type(part), opener))
            first = len(parts)
            parts += opener(part) or ()
            pending += [(at, gives_leaves) for at in reversed(range(first, len(parts)))]
        else:
            leaf_types.add(type(part))
            places.append(place)
    pick = itemgetter(*places) if len(places) > 1 else lambda parts: [parts[at] for at in places]

    def unpack(trees: Sequence[object]) -> Sequence[object] | None:
        if len(trees) != count:
            return None
        parts = list(trees)
        for place, kind, opener in steps:
            part = parts[place]
            if type(part) is not kind or (inner := opener(part)) is None:
                return None
            parts += inner
        return pick(parts)

    return unpack if steps else None


def _opener(example: Any) -> tuple[Opener, bool] | None:
    """How to open a container like this one, and whether that gives leaves. None for a leaf."""
    kind = type(example)
    if example is None:
        return lambda _: (), True
    if kind in (tuple, list) or (optree.is_namedtuple_class(kind) and not is_record(kind)):
        length = len(example)
        return lambda x: x if len(x) == length else None, False
    if kind is dict:
        keys = list(example)
        return lambda x: x.values() if [*x] == keys else None, False
    if is_plain_record(kind):
        names = list(vars(example))
        return lambda x: own.values() if [*(own := x.__dict__)] == names else None, False
    if kind is Frozen and is_dynamic(example.__wrapped__):
        return lambda x: (x.__wrapped__,), True
    if kind is Frozen and flatten_in_order(example.__wrapped__)[1].is_leaf():
        held, is_same = type(example.__wrapped__), same_as(example.__wrapped__)
        return (
            lambda x: () if type(x.__wrapped__) is held and is_same(x.__wrapped__) else None,
            True,
        )
    structure = flatten_in_order(example)[1]

    def by_optree(tree: object) -> list[object] | None:
        leaves, found = flatten_in_order(tree)
        return leaves if found == structure else None

    return None if structure.is_leaf() else (by_optree, True)

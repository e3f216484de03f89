"""Finding the branches of a tree that a sequence of keys selects."""

import difflib
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.models.masks import is_boolean, spread_mask
from tangens.models.parts import Position, children_of, level_of, part_at
from tangens.tree.containers import IsLeaf, Structure, flatten_whole
from tangens.tree.frozen import NotDifferentiated, is_frozen

_MAX_LISTED = 12


class PathError(KeyError):
    """A path matches nothing."""


class Subtree(NamedTuple):
    """A selected part of a tree."""

    part: Any
    position: Position = ()
    name: str = "tree"
    is_named: bool = False
    """Whether the last key named it exactly, rather than matching it as a pattern."""
    masks: tuple[Any, ...] = ()
    """Trees of booleans like the part. A leaf is selected only if all of them are true there."""

    def picks(self, is_leaf: IsLeaf) -> tuple[list[Any], list[Any], Structure]:
        """The leaves, what is selected of each (True, False or a mask), and the structure."""
        leaves, structure = flatten_whole(self.part, is_leaf)
        is_direct = self.is_named and structure.is_leaf()
        eligible = [
            is_direct or not isinstance(x, NotDifferentiated) or bool(is_leaf and is_leaf(x))
            for x in leaves
        ]
        rows = zip(eligible, *(spread_mask(mask, self.part, is_leaf) for mask in self.masks))
        picks = [
            False if any(x is False for x in row) else reduce(operator.and_, row) for row in rows
        ]
        return leaves, picks, structure

    def map(
        self,
        function: Callable[..., Any],
        is_leaf: IsLeaf,
        *others: Any,
        otherwise: Callable[[Any], Any] = lambda leaf: leaf,
    ) -> Any:
        """The part with `function(leaf, pick, *counterparts)` for each selected leaf."""
        leaves, picks, structure = self.picks(is_leaf)
        rows = zip(leaves, picks, *map(structure.flatten_up_to, others))
        return structure.unflatten(
            otherwise(row[0]) if row[1] is False else function(*row) for row in rows
        )


def select(tree: Any, keys: Sequence[Any], is_leaf: IsLeaf) -> list[Subtree]:
    """The branches that the keys select, in the order of the tree's leaves."""
    structure = flatten_whole(tree, is_leaf)[1]
    branches = [Subtree(tree)]
    for key in keys:
        if not _is_mask(key):
            branches = _descend(branches, key, is_leaf)
        elif _is_whole_tree_mask(flatten_whole(key)[1], structure):
            whole = _mask_per_leaf(key, tree, is_leaf)
            branches = [_masked(x, part_at(whole, x.position)) for x in branches]
        else:
            branches = [_masked(x, _mask_per_leaf(key, x.part, is_leaf)) for x in branches]
    return branches


def _is_mask(key: Any) -> bool:
    leaves, structure = flatten_whole(key)
    entries = [x for x in leaves if not isinstance(x, NotDifferentiated)]
    if structure.is_leaf():
        return isinstance(key, np.ndarray | Tracer) and is_boolean(key)
    return bool(leaves) and all(map(is_boolean, entries))


def _is_whole_tree_mask(mask: Structure, whole: Structure) -> bool:
    """Whether a mask applies to the whole tree, rather than to each branch selected so far."""
    return not mask.is_leaf() and (mask.is_prefix(whole) or whole.is_prefix(mask))


def _mask_per_leaf(mask: Any, tree: Any, is_leaf: IsLeaf) -> Any:
    return flatten_whole(tree, is_leaf)[1].unflatten(spread_mask(mask, tree, is_leaf))


def _masked(branch: Subtree, mask: Any) -> Subtree:
    return branch._replace(masks=(*branch.masks, mask))


def _descend(branches: Sequence[Subtree], key: Any, is_leaf: IsLeaf) -> list[Subtree]:
    levels = [(x, level) for x in branches if (level := level_of(x.part, is_leaf))]
    known = [x for _, level in levels for x in level.keys]
    is_several = isinstance(key, list) or (isinstance(key, tuple) and key not in known)
    alternatives = list(key) if is_several else [key]
    found, unmatched = [], dict(enumerate(alternatives))
    for branch, level in levels:
        keys, names, named = level.keys, level.names, dict[int, bool]()
        for number, alternative in enumerate(alternatives):
            for place in _matching_children(alternative, branch.part, keys):
                unmatched.pop(number, None)
                named[place] = named.get(place) or not _is_pattern(alternative)
        masks = list(map(children_of, branch.masks))
        found += [
            Subtree(
                level.children[place],
                (*branch.position, place),
                branch.name + names[place],
                named[place],
                tuple(mask[place] for mask in masks),
            )
            for place in sorted(named)
        ]
    if unmatched or not found:
        raise missing(next(iter(unmatched.values()), key), branches, known)
    return found


def _is_pattern(key: Any) -> bool:
    return key is ... or isinstance(key, slice | re.Pattern)


def _matching_children(key: Any, part: Any, keys: Sequence[Any]) -> Iterable[int]:
    """Which of a container's children one key matches."""
    places = range(len(keys))
    is_sequence = isinstance(part, Sequence)
    if key is ...:
        return places
    if isinstance(key, re.Pattern):
        return [at for at, x in enumerate(keys) if isinstance(x, str) and key.fullmatch(x)]
    if isinstance(key, slice):
        return places[key] if is_sequence else ()
    if isinstance(key, Tracer) or not isinstance(key, Hashable):
        cure = "To index by arrays or traced values, make the tree one array with tnp.asarray."
        raise TypeError(explain(f"a tree cannot be indexed by {key!r}", cure))
    if is_sequence and isinstance(key, int | np.integer):
        return [places[key]] if -len(keys) <= key < len(keys) else ()
    return [at for at, x in enumerate(keys) if x == key]


def missing(key: Any, branches: Sequence[Subtree], known: Sequence[Any]) -> PathError:
    """The error for a key that is none of those `known`."""
    first, names = branches[0], list(dict.fromkeys(known))
    texts = [name for name in names if isinstance(name, str)]
    nearest = difflib.get_close_matches(key, texts, 1, 0.1) if isinstance(key, str) else []
    details = [f"Did you mean {name!r}?" for name in nearest]
    if names:
        more = ", ..." if len(names) > _MAX_LISTED else ""
        details.append(f"The keys there are {', '.join(map(repr, names[:_MAX_LISTED]))}{more}.")
    elif is_frozen(first.part):
        details.append("It is frozen. Unfreeze it to look inside.")
    else:
        details.append("It has no parts. For an array's elements, use apply with tg.at(array).")
    where = first.name + (f" or {len(branches) - 1} more" if branches[1:] else "")
    return PathError(explain(f"{key!r} matches nothing in {where}", *details))

"""Refusing a cyclic tree quickly.

optree notices one only at its limit of depth, and a wide cycle takes gigabytes to get there. So a
tree that turns out to be large is checked while it is being flattened.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, repeat
from typing import Any

import optree

from tangens.tree.frozen import unfreeze

_UNCHECKED_NODES = 50_000
Predicate = Callable[[Any], Any]


def cycle_checking(
    tree: Any, is_leaf: Predicate | None, namespace: str, stops_at: Mapping[type, bool]
) -> Predicate:
    """An `is_leaf` that also stops at some classes, and raises RecursionError for a large cycle."""
    answers = chain(
        repeat(False, _UNCHECKED_NODES), _check(tree, is_leaf, namespace), repeat(False)
    )
    if is_leaf:
        return lambda part: next(answers) or is_leaf(part) or stops_at[type(part)]
    return lambda part: next(answers) or stops_at[type(part)]


def _check(tree: Any, is_leaf: Predicate | None, namespace: str) -> Iterator[bool]:
    """Yields nothing. It is a generator so that it runs only once it is reached."""
    leaf_types: set[type] = set()
    seen: dict[tuple[int, type], Any] = {}
    ancestors: set[tuple[int, type]] = set()
    pending = [(tree, False)]
    while pending:
        part, is_finished = pending.pop()
        key = id(unfreeze(part)), type(part)  # Opening makes new wrappers each time.
        if is_finished:
            ancestors.remove(key)
        elif key in ancestors:
            raise RecursionError
        elif not (type(part) in leaf_types or key in seen or (is_leaf and is_leaf(part))):
            all_but_first: Predicate = partial(next, chain([False], repeat(True)))
            children, level = optree.tree_flatten(part, all_but_first, namespace=namespace)
            if level.is_leaf():
                leaf_types.add(type(part))
                continue
            seen[key] = part
            ancestors.add(key)
            pending.append((part, True))
            pending += [(x, False) for x in children if type(x) not in leaf_types]
    yield from ()

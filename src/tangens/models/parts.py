"""Looking into a tree one level at a time. Frozen leaves and generators stay whole."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tangens.core.tracer import Box
from tangens.tree.containers import (
    IsLeaf,
    Structure,
    flatten_in_order,
    flatten_whole,
    leaf_names,
    leaf_paths,
)

Position: TypeAlias = tuple[int, ...]
"""Which child to take at each level."""


class Level(NamedTuple):
    """A container's children, in the order of its leaves."""

    children: list[Any]
    structure: Structure

    @property
    def keys(self) -> list[Any]:
        return [key for (key,) in leaf_paths(self.structure)]

    @property
    def names(self) -> list[str]:
        """Such as `.bias`, `[0]` and `['rate']`."""
        return leaf_names("", self.structure)


def level_of(part: Any, is_leaf: IsLeaf = None) -> Level | None:
    """The level below a part of a tree, or None if the part is a leaf."""
    if is_leaf and is_leaf(part):
        return None
    level = Level(*flatten_whole(part, lambda x: x is not part))
    return None if level.structure.is_leaf() else level


def children_of(container: Any) -> list[Any]:
    return flatten_whole(container, lambda x: x is not container)[0]


def part_at(tree: Any, position: Position) -> Any:
    for place in position:
        tree = children_of(tree)[place]
    return tree


def replaced(tree: Any, parts: Mapping[Position, Any]) -> Any:
    """A new tree with these parts. It shares the branches that do not change."""
    if () in parts:
        return parts[()]
    below: dict[int, dict[Position, Any]] = {}
    for position, part in parts.items():
        below.setdefault(position[0], {})[position[1:]] = part
    level = level_of(tree)
    assert level
    return level.structure.unflatten(
        replaced(child, below[place]) if place in below else child
        for place, child in enumerate(level.children)
    )


def copied(tree: Any) -> Any:
    """A copy of a tree that shares no container or mutable leaf with it."""
    leaves, structure = flatten_in_order(tree)
    mutable = np.ndarray, Box, set, bytearray
    return structure.unflatten(copy.copy(x) if isinstance(x, mutable) else x for x in leaves)

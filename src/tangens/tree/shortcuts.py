"""Native ways to flatten and rebuild the trees that keep coming back.

optree looks up the type of every leaf. A shortcut only checks that a tree is arranged as an earlier
one was, which is about ten times as quick. The compiler, a layer below, makes it on demand.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from optree import PyTreeSpec

# Making a shortcut costs about as much as flattening the tree this many times.
_REPEATS = 64
_NODES = range(16, 100_000)
_MOST_FOR_A_CLASS, _MOST_COUNTED = 8, 1024


class Shortcut(NamedTuple):
    flatten: Callable[[Any], Any]
    """Returns the leaves, or NotImplemented if a container or a leaf's type is another."""
    unflatten: Callable[[list[Any]], Any]
    structure: PyTreeSpec
    maps_every_leaf: bool
    """Whether it has none that `tree_map` passes by."""


class Shortcuts:
    """Those for one way of flattening, by the class of the root."""

    def __init__(self) -> None:
        self.by_class: dict[type, tuple[Shortcut, ...]] = {}
        self._counts: dict[int, float] = {}

    def note(self, tree: Any, leaves: list[Any], structure: PyTreeSpec) -> None:
        """Count a tree that was flattened the slow way."""
        if structure.num_nodes not in _NODES:
            return
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        types = tuple(map(type, leaves))
        key = hash((structure, types))
        count = self._counts[key] = self._counts.get(key, 0) + 1
        if count < _REPEATS:
            return
        made = import_module("tangens.compiler.shortcuts").make_shortcut(structure, types)
        self._counts[key] = 0 if made else float("-inf")
        if made:
            others = self.by_class.get(type(tree), ())
            self.by_class[type(tree)] = (made, *others)[:_MOST_FOR_A_CLASS]

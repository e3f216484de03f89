"""`at(tree)[key]`: reading and updating the parts of a tree that a path selects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np

import tangens.numpy as tnp
from tangens.core.boundary import as_data, is_array
from tangens.core.errors import explain
from tangens.core.tracer import is_numeric
from tangens.models.mutation import changing
from tangens.models.parts import copied, level_of, part_at, replaced
from tangens.models.selection import Subtree, missing, select
from tangens.numpy import indexing
from tangens.tree.containers import IsLeaf, flatten_in_order, flatten_whole, tree_map
from tangens.tree.frozen import NotDifferentiated, is_frozen, unfreeze

Tree = TypeVar("Tree")
State = TypeVar("State")
_NOTHING: Any = object()


@overload
def at(tree: np.ndarray[Any, Any]) -> indexing.at: ...  # type: ignore[overload-overlap]
@overload
def at(tree: Tree) -> TreePart[Tree]: ...
def at(tree: Any) -> Any:
    """Read or update part of an array or of a tree, without changing it.

    An array takes NumPy's indices, which may be traced. For a tree's keys, see `TreePart`.

    >>> at(np.zeros(3))[1].set(5.0)
    array([0., 5., 0.])
    >>> at({"w": [1.0, 2.0], "b": 3.0})["w"][-1].apply(lambda x: 10 * x)
    {'w': [1.0, 20.0], 'b': 3.0}
    """
    tree = as_data(tree)
    is_one_array = is_array(tree) or (is_numeric(tree) and not level_of(tree))
    return indexing.at(tree) if is_one_array else TreePart(tree)


class TreePart(Generic[Tree]):
    """The parts of a tree that some keys select. Each further key looks one level down.

    A key is a name, an index, a slice, a compiled regular expression, `...` for all, or a tuple of
    those. A tree of booleans or of boolean arrays narrows the selection instead.

    Frozen leaves and generators are skipped, as in `tree_map`, unless the last key names one or
    `is_leaf` picks it.
    """

    def __init__(self, tree: Tree, keys: tuple[Any, ...] = ()) -> None:
        self._tree, self._keys = tree, keys

    def __getitem__(self, key: Any) -> TreePart[Tree]:
        return TreePart(self._tree, (*self._keys, key))

    __iter__ = None  # Otherwise iterating would call `__getitem__` without end.

    def __repr__(self) -> str:
        return f"at({type(self._tree).__name__})" + "".join(f"[{x!r}]" for x in self._keys)

    def get(self, *, is_leaf: IsLeaf = None) -> Tree:
        """The tree with None for the leaves that are not selected."""
        branches = select(self._tree, self._keys, is_leaf)
        blank = tree_map(lambda _: None, self._tree, is_leaf=is_leaf)
        kept = {x.position: x.map(_elements, is_leaf, otherwise=_blank) for x in branches}
        return cast(Tree, replaced(blank, kept))

    def pluck(self, *, is_leaf: IsLeaf = None) -> list[Any]:
        """A list of the selected branches, or of the selected leaves if a key is a mask."""
        return [
            part
            for branch in select(self._tree, self._keys, is_leaf)
            for part in (_selected(branch, is_leaf) if branch.masks else [branch.part])
        ]

    def set(self, value: Any, *, is_leaf: IsLeaf = None) -> Tree:
        """A new tree with `value` for each selected leaf.

        If `value` has the structure of the whole tree, each selected leaf takes the value at the
        same path. Any other container replaces each selected branch.
        """
        structure = flatten_whole(value, is_leaf)[1]
        is_parallel = not structure.is_leaf() and structure == flatten_whole(self._tree, is_leaf)[1]

        def changed(branch: Subtree) -> Any:
            if is_parallel:
                counterpart = part_at(value, branch.position)
                return branch.map(_replace_selected, is_leaf, counterpart)
            is_empty = not flatten_whole(branch.part, is_leaf)[0]
            if not branch.masks and (not structure.is_leaf() or (is_empty and branch.is_named)):
                return value
            return branch.map(lambda leaf, pick: _replace_selected(leaf, pick, value), is_leaf)

        return self._updated(changed, is_leaf)

    def apply(self, function: Callable[[Any], Any], *, is_leaf: IsLeaf = None) -> Tree:
        """A new tree with `function` applied to each selected leaf."""
        is_leaf = is_leaf or (is_frozen if function is unfreeze else None)
        return self.scan(lambda leaf, _: (function(leaf), None), None, is_leaf=is_leaf)[0]

    def scan(
        self,
        function: Callable[[Any, State], tuple[Any, State]],
        state: State,
        *,
        is_leaf: IsLeaf = None,
    ) -> tuple[Tree, State]:
        """Run `leaf, state = function(leaf, state)` on each selected leaf. Return both results."""

        def step(leaf: Any, pick: Any) -> Any:
            nonlocal state
            new, state = function(leaf, state)
            return _replace_selected(leaf, pick, new)

        return self._updated(lambda branch: branch.map(step, is_leaf), is_leaf), state

    def reduce(
        self,
        function: Callable[[Any, Any], Any],
        initializer: Any = _NOTHING,
        *,
        is_leaf: IsLeaf = None,
    ) -> Any:
        """Fold the selected leaves, as `functools.reduce` does."""
        leaves = [] if initializer is _NOTHING else [initializer]
        for branch in select(self._tree, self._keys, is_leaf):
            leaves += _selected(branch, is_leaf)
        if not leaves:
            raise ValueError(explain(f"{self!r} has no leaf to reduce", "Give an initializer."))
        return functools.reduce(function, leaves)

    def __call__(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        """Call the method that the last key names, on a copy that it may change.

        Returns its result and that copy.
        """
        *path, name = self._keys or [None]
        tree = copied(self._tree)
        branches = select(tree, path, None)
        if not isinstance(name, str) or len(branches) != 1:
            cure = "Select one object, and then name its method, as in at['layer']['update']()."
            raise TypeError(explain(f"{self!r} is not one method", cure))
        owner = branches[0]
        if not hasattr(owner.part, name):
            raise missing(name, [owner], [x for x in dir(owner.part) if not x.startswith("_")])
        with changing(_all_parts(tree)):
            return getattr(owner.part, name)(*args, **kwargs), tree

    def _updated(self, changed: Callable[[Subtree], Any], is_leaf: IsLeaf) -> Tree:
        branches = select(self._tree, self._keys, is_leaf)
        return cast(Tree, replaced(self._tree, {x.position: changed(x) for x in branches}))


def _all_parts(tree: Any) -> list[Any]:
    parts = []

    def note(part: Any) -> bool:
        parts.append(part)
        return False

    flatten_in_order(tree, note)
    return parts


def _blank(leaf: Any) -> Any:
    return leaf if isinstance(leaf, NotDifferentiated) else None


def _elements(leaf: Any, pick: Any) -> Any:
    return leaf if pick is True else tnp.asarray(leaf)[pick]


def _selected(branch: Subtree, is_leaf: IsLeaf) -> Iterator[Any]:
    leaves, picks, _ = branch.picks(is_leaf)
    return (_elements(leaf, pick) for leaf, pick in zip(leaves, picks) if pick is not False)


def _replace_selected(leaf: Any, pick: Any, new: Any) -> Any:
    return new if pick is True else tnp.where(pick, new, leaf)[()]

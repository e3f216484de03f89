"""Freezing and unfreezing many leaves at once."""

from typing import Any, TypeVar, cast

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import Tracer
from tangens.tree.containers import IsLeaf, flatten_whole, leaf_names, tree_leaves, tree_structure
from tangens.tree.frozen import NotDifferentiated, freeze, is_frozen, unfreeze

Tree = TypeVar("Tree")
_CURE = "Pass a function of a leaf, or True or False for each leaf or branch."


def is_nondiff(leaf: Any) -> bool:
    """Whether a leaf is anything but a float, a complex number or an array of them."""
    kind = getattr(getattr(leaf, "dtype", None), "kind", None)
    return not (kind in ("f", "c") or isinstance(leaf, float | complex))


def tree_mask(tree: Tree, mask: Any = is_nondiff, *, is_leaf: IsLeaf = None) -> Tree:
    """Freeze the leaves that `mask` picks: by default, all that cannot be differentiated.

    `mask` is a function of a leaf, a tree of booleans like `tree`, or a prefix of one.

    >>> tree_mask({"size": 3, "rate": 0.5})
    {'size': #3, 'rate': 0.5}
    >>> tree_mask({"first": [1.0, 2.0], "last": [3.0]}, {"first": True, "last": False})
    {'first': [#1.0, #2.0], 'last': [3.0]}
    """
    leaves, structure = flatten_whole(tree, is_leaf)
    if _is_function(mask, tree):
        picks = [not is_frozen(x) and all(map(mask, _parts(x))) for x in leaves]
    else:
        picks = _whole_leaves(mask, tree, is_leaf)
    return cast(Tree, structure.unflatten(freeze(x) if p else x for x, p in zip(leaves, picks)))


def tree_unmask(tree: Tree, mask: Any = True) -> Tree:
    """Unfreeze every frozen leaf, or those that `mask` picks. A function gets the value inside.

    >>> tree_unmask(tree_mask([1, 2.0]))
    [1, 2.0]
    """
    leaves, structure = flatten_whole(tree)
    if mask is True:
        thawed = [tree_unmask(unfreeze(x)) if is_frozen(x) else x for x in leaves]
    elif _is_function(mask, tree):
        thawed = [unfreeze(x) if is_frozen(x) and mask(unfreeze(x)) else x for x in leaves]
    else:
        thawed = [unfreeze(x) if p else x for x, p in zip(leaves, _whole_leaves(mask, tree, None))]
    return cast(Tree, structure.unflatten(thawed))


def is_boolean(value: Any) -> bool:
    """Whether this is True, False or an array of them."""
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_


def spread_mask(mask: Any, tree: Any, is_leaf: IsLeaf) -> list[Any]:
    """For each leaf of the tree, the entry of `mask` that covers it: a bool or a boolean array.

    A mask made by `tree_map` still holds the frozen leaves and generators. They count as False.
    """
    entries, structure = flatten_whole(mask)
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        cause = f"the mask {tree_structure(mask)} does not fit {tree_structure(tree)}"
        raise ValueError(explain(cause, _CURE)) from None
    picks: list[Any] = []
    for place, (entry, branch) in enumerate(zip(entries, branches)):
        if isinstance(entry, NotDifferentiated):
            entry = False
        elif not is_boolean(entry):
            name = leaf_names("mask", structure)[place]
            raise TypeError(explain(f"{name} is {type(entry).__name__}, not a boolean", _CURE))
        elif not (isinstance(entry, Tracer) or np.ndim(entry)):
            entry = bool(entry)
        picks += [entry] * len(flatten_whole(branch, is_leaf)[0])
    return picks


def _whole_leaves(mask: Any, tree: Any, is_leaf: IsLeaf) -> list[Any]:
    picks = spread_mask(mask, tree, is_leaf)
    if any(map(np.ndim, picks)):
        raise TypeError(explain("a mask holds an array, but a leaf is frozen whole", _CURE))
    return picks


def _is_function(mask: Any, tree: Any) -> bool:
    """Whether a mask is a predicate. A tree of booleans is callable too, if its model is."""
    is_like_tree = type(mask) is type(tree) and not tree_structure(mask).is_leaf()
    return callable(mask) and not (is_like_tree or is_frozen(mask))


def _parts(leaf: Any) -> list[Any]:
    return tree_leaves(leaf) if isinstance(leaf, NotDifferentiated) else [leaf]

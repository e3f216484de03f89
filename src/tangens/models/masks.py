"""Freezing and unfreezing many leaves at once."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from tangens.core.errors import explain
from tangens.tree.containers import flatten_whole, leaf_names, tree_leaves, tree_structure
from tangens.tree.frozen import NotDifferentiated, freeze, is_frozen, unfreeze

Tree = TypeVar("Tree")


def is_nondiff(leaf: Any) -> bool:
    """Whether a leaf is anything but a float, a complex number or an array of them."""
    kind = getattr(getattr(leaf, "dtype", None), "kind", None)
    return not (kind in ("f", "c") or isinstance(leaf, float | complex))


def tree_mask(
    tree: Tree, mask: Any = is_nondiff, *, is_leaf: Callable[[Any], bool] | None = None
) -> Tree:
    """Freeze the leaves that `mask` picks: by default, all that cannot be differentiated.

    `mask` is a function of a leaf, a tree of booleans like `tree`, or a prefix of one.

    >>> tree_mask({"size": 3, "rate": 0.5})
    {'size': #3, 'rate': 0.5}
    >>> tree_mask({"first": [1.0, 2.0], "last": [3.0]}, {"first": True, "last": False})
    {'first': [#1.0, #2.0], 'last': [3.0]}
    """
    leaves, structure = flatten_whole(tree, is_leaf)
    if callable(mask) and _is_one_leaf(mask):
        picks = [not is_frozen(x) and all(map(mask, _parts(x))) for x in leaves]
    else:
        picks = _spread(mask, tree, is_leaf)
    return cast(Tree, structure.unflatten(freeze(x) if p else x for x, p in zip(leaves, picks)))


def tree_unmask(tree: Tree, mask: Any = True) -> Tree:
    """Unfreeze every frozen leaf, or those that `mask` picks. A function gets the value inside.

    >>> tree_unmask(tree_mask([1, 2.0]))
    [1, 2.0]
    """
    leaves, structure = flatten_whole(tree)
    if mask is True:
        thawed = [tree_unmask(unfreeze(x)) if is_frozen(x) else x for x in leaves]
    elif callable(mask) and _is_one_leaf(mask):
        thawed = [unfreeze(x) if is_frozen(x) and mask(unfreeze(x)) else x for x in leaves]
    else:
        thawed = [unfreeze(x) if p else x for x, p in zip(leaves, _spread(mask, tree, None))]
    return cast(Tree, structure.unflatten(thawed))


def _is_one_leaf(mask: Any) -> bool:
    """A model's tree of booleans can be called too, and is no function of a leaf."""
    leaves, structure = flatten_whole(mask)
    return not is_frozen(mask) if structure.is_leaf() else any(map(_is_function, leaves))


def _is_function(leaf: Any) -> bool:
    return callable(leaf) and not is_frozen(leaf)


def _parts(leaf: Any) -> list[Any]:
    return tree_leaves(leaf) if isinstance(leaf, NotDifferentiated) else [leaf]


def _spread(mask: Any, tree: Any, is_leaf: Callable[[Any], bool] | None) -> list[bool]:
    """One boolean for each leaf. A mask made by `tree_map` holds what that passed by: False."""
    entries, structure = flatten_whole(mask)
    cure = "Pass a function of a leaf, or True or False for each leaf or branch."
    try:
        branches = structure.flatten_up_to(tree)
    except ValueError:
        cause = f"the mask {tree_structure(mask)} does not fit {tree_structure(tree)}"
        raise ValueError(explain(cause, cure)) from None
    picks = []
    for place, (entry, branch) in enumerate(zip(entries, branches)):
        if not isinstance(entry, bool | np.bool_ | NotDifferentiated):
            name = leaf_names("mask", structure)[place]
            raise TypeError(explain(f"{name} is {type(entry).__name__}, not a boolean", cure))
        pick = not isinstance(entry, NotDifferentiated) and bool(entry)
        picks += [pick] * len(flatten_whole(branch, is_leaf)[0])
    return picks

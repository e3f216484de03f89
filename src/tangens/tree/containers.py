"""Tuples, lists, dicts, named tuples, dataclasses and None are containers; the rest are leaves."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, cast

import optree

from tangens.tree.exact import Exact, attributes_of

Structure: TypeAlias = optree.PyTreeSpec
IsLeaf: TypeAlias = Callable[[Any], bool] | None


class NotDifferentiated:
    """The base of containers, such as generators, that derivatives pass through as they are."""

    __slots__ = ()


_SORTED = "tangens"
# A function can see the order of a dict's keys, so `jit` flattens in a namespace that keeps it.
_ORDERED = "tangens.ordered"
_keep_order = optree.dict_insertion_ordered(True, namespace=_ORDERED)
_keep_order.__enter__()

_registered: set[type] = set()
_registering = threading.Lock()


def register_tree(
    cls: type,
    flatten: Callable[[Any], tuple[Any, ...]],
    unflatten: Callable[[Any, Iterable[Any]], Any],
) -> None:
    """Make `cls` a container.

    `flatten(instance)` returns `(children, static)`, and `unflatten(static, children)` undoes it.
    """

    def flatten_exactly(instance: Any) -> tuple[Any, ...]:
        children, static, *names = flatten(instance)
        return children, Exact(static), *names

    for namespace in (_SORTED, _ORDERED):
        optree.register_pytree_node(
            cls,
            flatten_exactly,
            lambda static, children: unflatten(cast(Exact, static).value, children),
            namespace=namespace,
        )
    _registered.add(cls)


def is_registered(cls: type) -> bool:
    return cls in _registered and not hasattr(cls, "__dataclass_fields__")


def static_parts(structure: Structure) -> list[Any]:
    """The static values of the registered containers in a structure."""
    found: list[Any] = []
    structure.walk([None] * structure.num_leaves, lambda _, static, __: found.append(static))
    return [static.value for static in found if isinstance(static, Exact)]


def _register_dataclass(cls: type) -> None:
    def flatten(instance: Any) -> tuple[Any, ...]:
        attributes = attributes_of(instance)
        return attributes.values(), tuple(attributes), tuple(attributes)

    def unflatten(names: tuple[str, ...], children: Iterable[Any]) -> Any:
        instance: object = object.__new__(cls)
        for name, child in zip(names, children):
            object.__setattr__(instance, name, child)
        return instance

    with _registering:
        if cls not in _registered:
            register_tree(cls, flatten, unflatten)


def _flatten(tree: Any, is_leaf: IsLeaf, namespace: str) -> tuple[list[Any], Structure]:
    while True:
        leaves, structure = optree.tree_flatten(tree, is_leaf, namespace=namespace)
        kinds = set(map(type, leaves)) - _registered
        unseen = [kind for kind in kinds if hasattr(kind, "__dataclass_fields__")]
        if not unseen:
            return leaves, structure
        for kind in unseen:
            _register_dataclass(kind)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Return a tree's leaves, dicts in the order of their sorted keys, and its structure."""
    return _flatten(tree, is_leaf, _SORTED)


def flatten_in_order(tree: Any) -> tuple[list[Any], Structure]:
    """Like `tree_flatten`, but dicts whose keys come in another order have another structure."""
    return _flatten(tree, None, _ORDERED)


def tree_unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Build the tree that has this structure and these leaves."""
    return structure.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """Return a tree's leaves."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> Structure:
    """Return a tree's structure."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `function` to matching leaves of trees that share a structure.

    Generators pass through as they are, unless `is_leaf` picks them, so a gradient step keeps them.

    >>> tree_map(lambda a, b: a + b, {"x": 1, "y": (2, 3)}, {"x": 10, "y": (20, 30)})
    {'x': 11, 'y': (22, 33)}
    """

    def is_whole(part: Any) -> bool:
        return isinstance(part, NotDifferentiated) or bool(is_leaf and is_leaf(part))

    def changed(leaf: Any, *rest: Any) -> Any:
        is_kept = isinstance(leaf, NotDifferentiated) and not (is_leaf and is_leaf(leaf))
        return leaf if is_kept else function(leaf, *rest)

    leaves, structure = tree_flatten(tree, is_whole)
    return structure.unflatten(map(changed, leaves, *map(structure.flatten_up_to, others)))


def spread_prefix(prefix: Any, tree: Any) -> list[Any]:
    """Give each leaf of `tree` the leaf of `prefix` above it. None is a leaf of the prefix."""
    entries, structure = tree_flatten(prefix, is_leaf=lambda entry: entry is None)
    subtrees = structure.flatten_up_to(tree)
    return [entry for entry, subtree in zip(entries, subtrees) for _ in tree_leaves(subtree)]


def leaf_names(root: str, structure: Structure) -> list[str]:
    """Spell each leaf's path as a user would, such as `carry['velocity']`."""
    return [root + "".join(f"[{key!r}]" for key in path) for path in structure.paths()]

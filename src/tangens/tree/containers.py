"""Tuples, lists, dicts, named tuples, dataclasses and None are containers; the rest are leaves.

A tree can be taken apart in four ways, each a namespace of optree:

    flattened by       a frozen leaf             a generator   dicts
    tree_flatten       is part of the structure  is opened     sorted
    flatten_whole      is a leaf                 is a leaf     sorted
    flatten_open       is opened                 is opened     sorted
    flatten_in_order   is opened                 is opened     as they are

Opening a frozen leaf gives its floats and arrays as leaves, and keeps the rest in the structure.
"""

import threading
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import optree

from tangens.tree.cycles import cycle_checking
from tangens.tree.exact import Exact, attributes_of, exact_dict_key, is_plain_value
from tangens.tree.frozen import Frozen, is_dynamic
from tangens.tree.frozen import NotDifferentiated as NotDifferentiated

Structure: TypeAlias = optree.PyTreeSpec
IsLeaf: TypeAlias = Callable[[Any], bool] | None
Flatten: TypeAlias = Callable[[Any], tuple[Any, ...]]
Unflatten: TypeAlias = Callable[[Any, Iterable[Any]], Any]

_NAMESPACES = ["tangens", "tangens.whole", "tangens.open", "tangens.ordered"]
_PUBLIC, _WHOLE, _OPEN, _ORDERED = _NAMESPACES
_keep_order = optree.dict_insertion_ordered(True, namespace=_ORDERED)
_keep_order.__enter__()

_CYCLIC = (
    f"this tree is cyclic, or nested more than {optree.MAX_RECURSION_DEPTH} deep\n"
    "  Remove the reference from a part to what holds it, or keep the parts in a list."
)

REGISTERED_ON_USE: dict[str, Callable[[], object]] = {}
"""For a library's package, what registers its containers once one of its objects is met."""
STAND_INS: dict[type, type] = {}
"""For a container that cannot hold traced values, the class that it is then rebuilt as."""
_registered: set[type] = set()
_records: dict[type, bool] = {}
_registering = threading.Lock()


_USUAL_LEAVES = frozenset([np.ndarray, np.float64, float])
_stops_at = dict.fromkeys([*_USUAL_LEAVES, OrderedDict], True)
"""For each class that has been met, whether flattening stops at it before optree looks it up.

That is quicker for the usual leaves. It is needed for a named tuple with a constructor of its own,
which optree would run again. Such a class is then registered as a record. It is also needed for an
`OrderedDict`, in which optree does not see the effect of `move_to_end`.
"""


def _has_own_constructor(cls: type) -> bool:
    bases = takewhile(lambda base: "_fields" not in vars(base), cls.__mro__)
    has_own = any("__new__" in vars(base) or "__init__" in vars(base) for base in bases)
    return has_own and optree.is_namedtuple_class(cls)


def _register(
    cls: type, flatten: Flatten, unflatten: Unflatten, namespaces: Iterable[str], **options: Any
) -> None:
    for namespace in namespaces:
        if not (namespace == _WHOLE and issubclass(cls, NotDifferentiated)):
            optree.register_pytree_node(cls, flatten, unflatten, namespace=namespace, **options)
    _registered.add(cls)
    _stops_at[cls] = False


class Qualified(NamedTuple):
    """A stand-in's static value, with a remark about the values of its children.

    Only `flatten_in_order` tells structures apart by their remarks. A remark of None says that what
    holds is not known, as where paths with different remarks meet.
    """

    static: Any
    remark: Any


def _bare(static: Any) -> Any:
    """A node's static value, as optree holds it, without its remark."""
    is_qualified = type(static) is Exact and type(static.value) is Qualified
    return Exact(static.value.static) if is_qualified else static


def register_tree(cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
    """Make `cls` a container.

    `flatten(instance)` returns `(children, static)`, and `unflatten(static, children)` undoes it.
    A third item, if there is one, gives the children's names.
    """

    def flatten_exactly(namespace: str, instance: Any) -> tuple[Any, ...]:
        children, static, *names = flatten(instance)
        if type(static) is not Qualified or namespace == _ORDERED:
            return children, Exact(static), *names
        exact = Exact(static.static)
        # The user may put any other leaves in their place.
        exact.value = static if namespace == _OPEN else static._replace(remark=None)
        return children, exact, *names

    def unflatten_exactly(static: Any, children: Iterable[Any]) -> Any:
        return unflatten(cast(Exact, static).value, children)

    for namespace in _NAMESPACES:
        _register(cls, partial(flatten_exactly, namespace), unflatten_exactly, [namespace])
    if cls.__module__ == "__main__" or "<locals>" in cls.__qualname__:
        type.__setattr__(cls, "_tangens_registration", _Registration(cls, flatten, unflatten))


class _Registration:
    """An attribute of a class that cloudpickle sends by value. Loading it registers the class."""

    def __init__(self, cls: type, flatten: Flatten, unflatten: Unflatten) -> None:
        self.arguments = cls, flatten, unflatten
        if cls not in _registered:
            register_tree(cls, flatten, unflatten)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Registration, self.arguments


def register_record(cls: type) -> None:
    """Make `cls` a container of its instances' attributes. Rebuilding one runs none of its code.

    The value of a cached property is no child, so a rebuilt instance computes its own. Only
    `flatten_in_order` keeps it, as it serves calls that change no leaf.
    """
    is_plain = _keeps_all_in_dict(cls)
    new = object.__new__

    def flatten_plain(instance: Any) -> tuple[Any, ...]:
        attributes = instance.__dict__
        names = tuple(attributes)
        return tuple(attributes.values()), names, names

    def unflatten_plain(names: Sequence[str], children: Iterable[Any]) -> Any:
        instance: object = new(cls)
        instance.__dict__.update(zip(names, children))
        return instance

    def flatten(instance: Any) -> tuple[Any, ...]:
        attributes = attributes_of(instance)
        return attributes.values(), tuple(attributes), tuple(attributes)

    def unflatten(names: Sequence[str], children: Iterable[Any]) -> Any:
        attributes, fields = dict(zip(names, children)), getattr(cls, "_fields", ())
        is_tuple = issubclass(cls, tuple)
        instance: object = tuple.__new__(cls, map(attributes.pop, fields)) if is_tuple else new(cls)
        for name, child in attributes.items():
            object.__setattr__(instance, name, child)
        return instance

    functions = (flatten_plain, unflatten_plain) if is_plain else (flatten, unflatten)
    members = {name: x for base in reversed(cls.__mro__) for name, x in vars(base).items()}
    cached = {name for name, x in members.items() if isinstance(x, cached_property)}

    def flatten_uncached(instance: Any) -> tuple[Any, ...]:
        attributes = {x: y for x, y in attributes_of(instance).items() if x not in cached}
        return attributes.values(), tuple(attributes), tuple(attributes)

    # optree warns when its own way with a named tuple is replaced.
    quiet = warnings.catch_warnings(action="ignore") if issubclass(cls, tuple) else nullcontext()
    with _registering, quiet:
        if cls not in _registered:
            for namespace in _NAMESPACES:
                own = flatten_uncached if cached and namespace != _ORDERED else functions[0]
                _register(cls, own, functions[1], [namespace], path_entry_type=optree.GetAttrEntry)
            _records[cls] = is_plain


def _keeps_all_in_dict(cls: type) -> bool:
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return bool(cls.__dictoffset__) and not (has_slots or issubclass(cls, tuple))


def is_record(cls: type) -> bool:
    """Whether the children of this class's instances are their attributes."""
    return cls in _records


def is_plain_record(cls: type) -> bool:
    """Whether the children of this class's instances are exactly their `__dict__`."""
    return _records.get(cls, False)


def is_registered(cls: type) -> bool:
    """Whether this class was registered as a container. A dataclass does not count."""
    return cls in _registered and not hasattr(cls, "__dataclass_fields__")


def _opener(namespace: str) -> Flatten:
    def open_frozen(frozen: Frozen[Any]) -> tuple[Any, ...]:
        held = frozen.__wrapped__
        if is_plain_value(held):
            return (), (type(held), held)
        if isinstance(held, Frozen) or is_dynamic(held):
            return (held,), None
        # One level at a time, so that optree counts the whole depth and refuses a cycle.
        children, level = _flatten(held, lambda part: part is not held, namespace)
        if level.is_leaf():
            return (), Exact((None, held))
        keys = [x for x in exact_dict_keys(level) if x is not str]
        return map(Frozen, children), Exact((level, [*static_parts(level), *keys]))

    return open_frozen


def _close_frozen(static: Any, children: Iterable[Any]) -> Frozen[Any]:
    if static is None:
        return Frozen(*children)
    level, held = static.value if isinstance(static, Exact) else (None, static[1])
    return Frozen(held if level is None else level.unflatten(x.__wrapped__ for x in children))


_register(Frozen, lambda frozen: ((), frozen), lambda frozen, _: frozen, [_PUBLIC])
for _namespace in (_OPEN, _ORDERED):
    _register(Frozen, _opener(_namespace), _close_frozen, [_namespace])


def is_same_structure(a: object, b: object) -> bool:
    """As `==`, but a library's container and its stand-in count as one, whatever its remark."""
    if a == b or not (STAND_INS and isinstance(a, Structure) and isinstance(b, Structure)):
        return a == b

    def node(kind: type, static: Any, children: Any) -> Any:
        return STAND_INS.get(kind, kind), _bare(static), children

    first, second = (x.walk([None] * x.num_leaves, node) for x in (a, b))
    return bool(first == second)


def common_structure(a: Any, b: Any) -> Any:
    """`a`, with a remark of None wherever that of the same structure `b` is another."""
    if not _may_have_remarks(a):
        return a
    return _with_statics(
        a,
        [
            x if _remark(x) == _remark(y) else Exact(Qualified(_bare(x).value, None))
            for x, y in zip(_statics(a), _statics(b), strict=True)
        ],
    )


def without_remarks(structure: Structure) -> Structure:
    """For derivatives, of which the remarks about the values do not hold."""
    if not _may_have_remarks(structure):
        return structure
    return _with_statics(structure, [*map(_bare, _statics(structure))])


def _may_have_remarks(structure: Any) -> bool:
    """A quick test. One that has only Python's own containers is in no namespace."""
    return bool(STAND_INS and isinstance(structure, Structure) and structure.namespace)


def _remark(static: Any) -> tuple[Any, ...]:
    return () if _bare(static) is static else (static.value.remark,)


def _statics(structure: Structure) -> list[Any]:
    found: list[Any] = []
    structure.walk([None] * structure.num_leaves, lambda _, static, __: found.append(static))
    return found


def _with_statics(structure: Structure, statics: list[Any]) -> Structure:
    """With these static values, which differ from its own only in remarks. If none does, itself."""
    changes = [_remark(x) != _remark(y) and x for x, y in zip(statics, _statics(structure))]
    rest, namespace = iter(changes), structure.namespace

    def level(own: Structure) -> Structure:
        if not (static := next(rest)):
            return own
        registered: Any = optree.register_pytree_node.get(cast(type, own.type), namespace=namespace)
        example = registered.unflatten_func(static, range(own.num_children))
        return _flatten(example, None, namespace)[1]

    return structure.transform(level) if any(changes) else structure


def static_parts(structure: Structure) -> list[Any]:
    """The classes of a structure's containers, and the static values that they hold."""
    classes: dict[type, None] = {}
    values = []

    def note(kind: type, static: Any, _: Any) -> None:
        classes[kind] = None
        if isinstance(static, Exact):
            values.append(static.value)

    structure.walk([None] * structure.num_leaves, note)
    return [*classes, *values]


def exact_dict_keys(structure: Structure) -> tuple[Any, ...]:
    """What tells equal structures apart, since they compare the keys of their dicts by `==`."""
    found: list[Any] = []

    def note(kind: type, static: Any, _: Any) -> None:
        if kind is dict or kind is OrderedDict or kind is defaultdict:
            keys = static[1] if kind is defaultdict else static
            found.extend(str if type(key) is str else exact_dict_key(key) for key in keys)

    structure.walk([None] * structure.num_leaves, note)
    return tuple(found)


def frozen_places(structure: Structure) -> set[int]:
    """Which leaves of an opened tree were inside frozen ones."""
    found: set[int] = set()

    def places(kind: type, _: Any, children: Sequence[range]) -> range:
        spans = [span for span in children if span]
        whole = range(spans[0].start, spans[-1].stop) if spans else range(0)
        found.update(whole if kind is Frozen else ())
        return whole

    structure.walk(range(structure.num_leaves), places, lambda at: range(at, at + 1))
    return found


def _flatten(tree: Any, is_leaf: IsLeaf, namespace: str) -> tuple[list[Any], Structure]:
    while True:
        try:
            predicate = cycle_checking(tree, is_leaf, namespace, _stops_at)
            leaves, structure = optree.tree_flatten(tree, predicate, namespace=namespace)
        except KeyError as error:
            kind = next(iter(error.args), None)
            if not isinstance(kind, type) or kind in _stops_at:
                raise
            if register := REGISTERED_ON_USE.get(kind.__module__.rpartition(".")[0]):
                register()
            _stops_at.setdefault(kind, _has_own_constructor(kind))
            continue
        except RecursionError:
            raise ValueError(_CYCLIC) from None
        kinds = set(map(type, leaves)) - _USUAL_LEAVES - _registered
        unseen = [
            kind
            for kind in kinds - {OrderedDict}
            if hasattr(kind, "__dataclass_fields__") or _stops_at.get(kind)
        ]
        if not unseen and OrderedDict in kinds:
            return _with_ordered_dicts_opened(leaves, structure, is_leaf, namespace)
        if not unseen:
            return leaves, structure
        for kind in unseen:
            register_record(kind)


def _with_ordered_dicts_opened(
    leaves: list[Any], structure: Structure, is_leaf: IsLeaf, namespace: str
) -> tuple[list[Any], Structure]:
    def opened(leaf: Any) -> tuple[list[Any], Structure]:
        if type(leaf) is not OrderedDict or (is_leaf and is_leaf(leaf)):
            return [leaf], optree.treespec_leaf()
        values = [*leaf.values()]
        inner, level = _flatten(
            values, is_leaf and (lambda x: x is not values and is_leaf(x)), namespace
        )
        return inner, optree.treespec_ordereddict(zip(leaf, level.children()), namespace=namespace)

    try:
        parts = [opened(leaf) for leaf in leaves]
    except RecursionError:
        raise ValueError(_CYCLIC) from None
    structures = (x for _, x in parts)
    whole = structure.transform(None, lambda _: next(structures))
    return [leaf for inner, _ in parts for leaf in inner], whole


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Return a tree's leaves, dicts in the order of their sorted keys, and its structure."""
    return _flatten(tree, is_leaf, _PUBLIC)


def flatten_whole(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Like `tree_flatten`, but frozen leaves and generators are leaves."""
    return _flatten(tree, is_leaf, _WHOLE)


def flatten_open(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Like `tree_flatten`, but frozen floats and arrays are leaves too."""
    return _flatten(tree, is_leaf, _OPEN)


def flatten_in_order(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Like `flatten_open`, but a dict keeps the order of its keys, which a function can see."""
    return _flatten(tree, is_leaf, _ORDERED)


def tree_unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Build the tree that has this structure and these leaves."""
    return structure.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """Return a tree's leaves."""
    return _flatten(tree, is_leaf, _PUBLIC)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> Structure:
    """Return a tree's structure."""
    return _flatten(tree, is_leaf, _PUBLIC)[1]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `function` to matching leaves of trees that share a structure.

    The first tree's frozen leaves and generators pass through as they are, unless `is_leaf` picks
    them, so a gradient step keeps them.

    >>> tree_map(lambda a, b: a + b, {"x": 1, "y": (2, 3)}, {"x": 10, "y": (20, 30)})
    {'x': 11, 'y': (22, 33)}
    """
    leaves, structure = _flatten(tree, is_leaf, _WHOLE)
    columns = [leaves, *map(structure.flatten_up_to, others)]
    return structure.unflatten(_map_leaves(function, leaves, columns, is_leaf))


def tree_map_with_path(
    function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None
) -> Any:
    """Like `tree_map`, but `function` first gets the leaf's path: a tuple of names, keys, indices.

    >>> tree_map_with_path(lambda path, x: path, {"w": [1.0, 2.0]})
    {'w': [('w', 0), ('w', 1)]}
    """
    leaves, structure = _flatten(tree, is_leaf, _WHOLE)
    columns = [leaf_paths(structure), leaves, *map(structure.flatten_up_to, others)]
    return structure.unflatten(_map_leaves(function, leaves, columns, is_leaf))


def _map_leaves(
    function: Callable[..., Any], leaves: list[Any], columns: list[list[Any]], is_leaf: IsLeaf
) -> list[Any]:
    kept = {kind for kind in set(map(type, leaves)) if issubclass(kind, NotDifferentiated)}
    if not kept and len(columns) == 1:
        return [function(leaf) for leaf in leaves]
    if not kept:
        return [function(*row) for row in zip(*columns)]
    return [
        leaf if type(leaf) in kept and not (is_leaf and is_leaf(leaf)) else function(*row)
        for leaf, row in zip(leaves, zip(*columns))
    ]


def spread_prefix(prefix: Any, tree: Any) -> list[Any]:
    """Give each leaf of the opened `tree` the leaf of `prefix` above it, which may be None."""
    entries, structure = flatten_open(prefix, lambda x: x is None or isinstance(x, Frozen))
    subtrees = structure.flatten_up_to(tree)
    return [
        None if isinstance(entry, Frozen) else entry
        for entry, subtree in zip(entries, subtrees)
        for _ in flatten_open(subtree)[0]
    ]


def _key(entry: optree.PyTreeEntry) -> Any:
    return entry.field if isinstance(entry, optree.NamedTupleEntry) else entry.entry


def leaf_paths(structure: Structure) -> list[tuple[Any, ...]]:
    """The names, keys and indices that lead to each leaf."""
    return [tuple(map(_key, entries)) for entries in structure.accessors()]


def leaf_names(root: str, structure: Structure) -> list[str]:
    """Spell each leaf's path as a user would, such as `carry['velocity']` or `model.bias`."""

    def spelled(entry: optree.PyTreeEntry) -> str:
        is_attribute = isinstance(entry, optree.GetAttrEntry | optree.NamedTupleEntry)
        key = _key(entry)
        if is_attribute and str(key).isidentifier():
            return f".{key}"
        return "" if entry.type is Frozen else f"[{key!r}]"

    return [root + "".join(map(spelled, entries)) for entries in structure.accessors()]

"""What all expressions share. Each is immutable and interned: equal ones are the same object."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from functools import cached_property, reduce
from operator import attrgetter, or_
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from tangens.core.errors import explain
from tangens.core.types import FLOAT64, Shape, Type
from tangens.symbolic.dimensions import Dim, dimensions, same_shape

Rational: TypeAlias = int | Fraction
Fields: TypeAlias = dict[str, object]
Kind = TypeVar("Kind", bound="Expression")
Vertex = TypeVar("Vertex")

# Bit flags that an expression passes on to those made from it: its values are complex, do not
# commute, depend on a `where`, or have axes.
COMPLEX, NONCOMMUTING, PIECEWISE, SHAPED = 1, 2, 4, 8

COMPLEX128 = np.dtype(np.complex128)
SCALAR = Type((), FLOAT64)

_interned = WeakValueDictionary[object, Any]()
_interning = threading.RLock()
by_digest = attrgetter("digest")


class Expression:
    """A formula in variables. Nothing is computed until it is called with values for them."""

    type: Any
    """A `Type`, or a tuple of them for several results. Its dtype stands for any precision."""
    traits: int
    depth: int
    """The length of the longest path down to a leaf."""
    digest: int
    """A hash of its structure that is the same in every process. It puts operands in order."""
    operands: tuple[Expression, ...] = ()
    is_variable = False
    rational: Rational | None = None
    """Its value, if it is a fraction that constant folding may use."""

    @property
    def shape(self) -> Shape:
        return self.type.shape if self.traits & SHAPED else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dimensions(self) -> tuple[type[Dim] | int, ...]:
        """The dimension of each axis, or its length if it has none."""
        return dimensions(self.shape)

    @cached_property
    def variables(self) -> tuple[Any, ...]:
        """The variables that it depends on, in order of name."""
        found = [node for node in postorder([self]) if node.is_variable]
        return tuple(sorted(found, key=attrgetter("name")))

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(explain("an expression cannot be changed", "Build a new one."))

    __delattr__ = __setattr__

    if TYPE_CHECKING:  # `operators` installs this, with all the other methods.

        def __call__(self, /, **values: Any) -> Any: ...


def intern(kind: type[Kind], key: object, fields: Callable[[], Fields]) -> Kind:
    """Hash-consing: the one node with this key, which is made from `fields` if it is new.

    A key may hold the ids of operands, since the node keeps them alive for as long as the key.
    """
    node: Kind | None = _interned.get(key)
    if node is not None:
        return node
    node = object.__new__(kind)
    vars(node).update(fields())
    with _interning:
        kept: Kind = _interned.setdefault(key, node)
    return kept


def text_digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="backslashreplace"))


def traits_of(type: Type) -> int:
    return (COMPLEX if type.dtype.kind == "c" else 0) | (SHAPED if type.shape else 0)


def derived_fields(operands: Collection[Expression], /, **own: object) -> Fields:
    """The type, traits and depth of arithmetic on these operands, with a node's `own` fields."""
    traits = depth = 0
    for node in operands:
        traits |= node.traits
        if node.depth > depth:
            depth = node.depth
    type = SCALAR
    if traits & (COMPLEX | SHAPED):
        type = Type(joint_shape(operands), COMPLEX128 if traits & COMPLEX else FLOAT64)
    return {"type": type, "traits": traits, "depth": depth + 1, **own}


def joint_traits(nodes: Iterable[Expression]) -> int:
    return reduce(or_, (node.traits for node in nodes), 0)


def joint_shape(operands: Iterable[Expression]) -> Shape:
    """The one shape of the operands that are not scalars."""
    shape: Shape = ()
    for node in operands:
        if node.traits & SHAPED:
            shape = same_shape("combine", shape, node.shape) if shape else node.shape
    return shape


def leaf_fields(type: Type, traits: int, digest: int, **own: object) -> Fields:
    return {"type": type, "traits": traits, "depth": 0, "digest": digest, **own}


def postorder(
    roots: Iterable[Vertex], children: Callable[[Vertex], Iterable[Vertex]] = attrgetter("operands")
) -> list[Vertex]:
    """Each distinct part of the roots once, after its children. It does not recurse."""
    done: dict[Vertex, None] = {}
    path: list[tuple[Any, Iterator[Vertex]]] = [(None, iter(roots))]
    while path:
        for child in path[-1][1]:
            if child not in done:
                path.append((child, iter(children(child))))
                break
        else:
            node = path.pop()[0]
            if path:
                done[node] = None
    return list(done)


def downstream(order: Iterable[Expression], sources: Iterable[Expression]) -> set[Expression]:
    """The sources, and those of the nodes that depend on them. Operands must come before users."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.operands):
            reached.add(node)
    return reached

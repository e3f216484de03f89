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
from tangens.symbolic.dimensions import Dim, common, dimensions

Rational: TypeAlias = int | Fraction
Node = TypeVar("Node", bound="Expression")

# Traits, which an expression passes on to those made from it.
COMPLEX, NONCOMMUTING, PIECEWISE, SHAPED = 1, 2, 4, 8

COMPLEX128 = np.dtype(np.complex128)
SCALAR = Type((), FLOAT64)

_interned = WeakValueDictionary[Any, Any]()
_interning = threading.RLock()
by_digest = attrgetter("digest")


class Expression:
    """A formula in variables. Nothing is computed until it is called with values for them."""

    type: Any
    """As for a node of a traced graph. Its float64 and complex128 stand for any precision."""
    traits: int
    depth: int
    digest: int
    """A hash of its structure that is the same in every process. It puts operands in order."""
    operands: tuple[Expression, ...] = ()
    is_variable = False
    rational: Rational | None = None
    """Its value, if it is a constant that arithmetic folds."""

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
        """Those that it depends on, in order of name."""
        found = [node for node in walk([self]) if node.is_variable]
        return tuple(sorted(found, key=attrgetter("name")))

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(explain("an expression cannot be changed", "Build a new one."))

    __delattr__ = __setattr__

    if TYPE_CHECKING:  # `operators` installs this, with all the other methods.

        def __call__(self, /, **values: Any) -> Any: ...


def intern(kind: type[Node], key: object, fields: Callable[[], dict[str, Any]]) -> Node:
    """The node with this key. A key may hold the ids of operands, which live as long as it does."""
    node: Node | None = _interned.get(key)
    if node is not None:
        return node
    node = object.__new__(kind)
    vars(node).update(fields())
    with _interning:
        kept: Node = _interned.setdefault(key, node)
    return kept


def text_digest(text: str) -> int:
    return zlib.crc32(text.encode(errors="backslashreplace"))


def traits_of(type: Type) -> int:
    return (COMPLEX if type.dtype.kind == "c" else 0) | (SHAPED if type.shape else 0)


def inherited(operands: Collection[Expression], /, **own: Any) -> dict[str, Any]:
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
            shape = common("combine", shape, node.shape) if shape else node.shape
    return shape


def leaf_fields(type: Type, traits: int, digest: int, **own: Any) -> dict[str, Any]:
    return {"type": type, "traits": traits, "depth": 0, "digest": digest, **own}


def walk(
    roots: Iterable[Any], below: Callable[[Any], Iterable[Any]] = attrgetter("operands")
) -> list[Expression]:
    """Each distinct part of the roots once, after its operands."""
    done: dict[Any, None] = {}
    path: list[tuple[Any, Iterator[Any]]] = [(None, iter(roots))]
    while path:
        for child in path[-1][1]:
            if child not in done:
                path.append((child, iter(below(child))))
                break
        else:
            node = path.pop()[0]
            if path:
                done[node] = None
    return list(done)


def reaching(order: Iterable[Expression], sources: Iterable[Expression]) -> set[Expression]:
    """The sources, and the nodes of a walk that depend on them."""
    reached = set(sources)
    for node in order:
        if not reached.isdisjoint(node.operands):
            reached.add(node)
    return reached

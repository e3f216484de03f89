"""Named axes. A dimension is a class for type checkers, and at run time a tagged length."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

from tangens.core.errors import explain
from tangens.core.types import Shape


class ShapeError(ValueError, TypeError):
    """The shapes of expressions, or of the values given for variables, do not fit together."""


class Length(int):
    """The length of an axis, and its dimension. It passes through primitives as any int does."""

    dimension: type[Dim]

    def __reduce__(self) -> tuple[object, ...]:
        return length_of, (self.dimension,)


class Dim:
    """A named axis. Two dimensions do not mix, even if their sizes are equal.

    >>> class Assets(Dim):
    ...     size = 500
    """

    size: ClassVar[int]
    _length: ClassVar[Length]

    def __init_subclass__(cls, size: int | None = None) -> None:
        cls.size = _checked(getattr(cls, "size", None) if size is None else size)
        cls._length = Length(cls.size)
        cls._length.dimension = cls


def _checked(size: Any) -> int:
    if not hasattr(size, "__index__") or size < 1:
        cure = "Give a positive integer, or a subclass of Dim whose `size` is one."
        raise ShapeError(explain(f"an axis cannot have the size {size!r}", cure))
    return operator.index(size)


def length_of(axis: type[Dim] | int) -> int:
    """The length of an axis. A plain integer has no name, and fits any dimension of its size."""
    if isinstance(axis, type) and issubclass(axis, Dim):
        return axis._length
    return axis if isinstance(axis, Length) else _checked(axis)


def dimensions(shape: Shape) -> tuple[type[Dim] | int, ...]:
    return tuple(getattr(length, "dimension", length) for length in shape)


def without_builtin_names(shape: Shape) -> Shape:
    """The shape without the names `D1` to `D9`, so that an explicit array fits any of its size."""
    return tuple(
        int(length) if getattr(axis, "__module__", "") == __name__ else length
        for length, axis in zip(shape, dimensions(shape))
    )


def describe(shape: Shape) -> str:
    names = ", ".join(str(getattr(axis, "__name__", axis)) for axis in dimensions(shape))
    kinds = {0: "a scalar", 1: f"Vector[{names}]", 2: f"Matrix[{names}]"}
    return kinds.get(len(shape), f"an array [{names}]")


def unify(a: Shape, b: Shape) -> Shape | None:
    """The one shape that both describe, with the names that either has. None if they differ."""
    if a != b or any(type(m) is type(n) is Length and m is not n for m, n in zip(a, b)):
        return None
    return tuple(m if type(m) is Length else n for m, n in zip(a, b))


def mismatch(action: str, a: Shape, b: Shape, cure: str) -> ShapeError:
    return ShapeError(explain(f"cannot {action} {describe(a)} and {describe(b)}", cure))


def same_shape(action: str, a: Shape, b: Shape) -> Shape:
    """The shape of two operands, which must be the same."""
    shape = unify(a, b)
    if shape is None:
        cure = "Expressions do not broadcast. Give both one shape, as in v + x * np.ones(3)."
        raise mismatch(action, a, b, cure)
    return shape


class D1(Dim, size=1):
    """An axis of length 1."""


class D2(Dim, size=2):
    """An axis of length 2."""


class D3(Dim, size=3):
    """An axis of length 3."""


class D4(Dim, size=4):
    """An axis of length 4."""


class D5(Dim, size=5):
    """An axis of length 5."""


class D6(Dim, size=6):
    """An axis of length 6."""


class D7(Dim, size=7):
    """An axis of length 7."""


class D8(Dim, size=8):
    """An axis of length 8."""


class D9(Dim, size=9):
    """An axis of length 9."""

"""The algebraic structures that a type of numbers can have."""

from abc import abstractmethod
from decimal import Decimal
from numbers import Complex as Complex
from numbers import Real as Real
from typing import Protocol, Self, runtime_checkable

import numpy as np

from tangens.core.tracer import Tracer


@runtime_checkable
class Group(Protocol):
    """Values that add. A subclass writes `__add__` and `__neg__`, and subtraction follows."""

    @abstractmethod
    def __add__(self, other: Self, /) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    def __sub__(self, other: Self, /) -> Self:
        return self + -other


@runtime_checkable
class Ring(Group, Protocol):
    """A group that multiplies. A subclass adds `__mul__` and `one`, and powers follow."""

    @abstractmethod
    def __mul__(self, other: Self, /) -> Self: ...

    @abstractmethod
    def one(self) -> Self:
        """The unit of the ring that this value belongs to."""

    def __pow__(self, exponent: int, /) -> Self:
        if exponent < 0:
            raise ValueError(f"{type(self).__name__} has no inverses, so no negative powers")
        result = self if exponent else self.one()
        for bit in bin(exponent)[3:]:
            result = result * result * self if bit == "1" else result * result
        return result


@runtime_checkable
class Field(Ring, Protocol):
    """A ring that divides. A subclass adds `inverse`, and division follows.

    Its product need not commute. If it does, say so with the class attribute `commutes = True`,
    and products of its variables are collected.

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Mod7(Field):
    ...     n: int
    ...     def __add__(self, other): return Mod7((self.n + other.n) % 7)
    ...     def __neg__(self): return Mod7(-self.n % 7)
    ...     def __mul__(self, other): return Mod7(self.n * other.n % 7)
    ...     def one(self): return Mod7(1)
    ...     def inverse(self): return Mod7(pow(self.n, -1, 7))
    >>> Mod7(1) / Mod7(3) - Mod7(6)
    Mod7(n=6)
    """

    @abstractmethod
    def inverse(self) -> Self:
        """The value whose product with this one is `one()`."""

    def __truediv__(self, other: Self, /) -> Self:
        return self * other.inverse()

    def __pow__(self, exponent: int, /) -> Self:
        return Ring.__pow__(self.inverse() if exponent < 0 else self, abs(exponent))


def commutes(kind: type) -> bool:
    """Whether products of values of this type are known not to depend on their order."""
    is_number = issubclass(kind, Complex | Decimal | np.generic | np.ndarray | Tracer)
    return getattr(kind, "commutes", is_number)


def is_real(kind: type) -> bool:
    """Whether values of this type can go wherever real numbers do."""
    return issubclass(kind, Real) or (commutes(kind) and not issubclass(kind, Complex))

"""Dual numbers and quaternions. Their parts may be floats, fractions or any other real numbers."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from numbers import Complex, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import tangens.numpy as tnp
from tangens.symbolic.exact import quotient
from tangens.symbolic.structures import Field


def _inverse(number: Any) -> Any:
    return number.inverse() if hasattr(number, "inverse") else quotient(1, number)


class Hypercomplex(Field):
    """A number with several parts. Its operators also take plain numbers."""

    def __init__(self, *parts: Any) -> None:
        raise NotImplementedError

    @property
    def parts(self) -> tuple[Any, ...]:
        return tuple(vars(self).values())

    def _times(self, other: Self) -> Self:
        raise NotImplementedError

    @classmethod
    def of(cls, number: Any) -> Self | None:
        """The same number in this type, or None if it cannot be converted."""
        raise NotImplementedError

    def one(self) -> Self:
        unit = self.parts[0] ** 0 if self.parts[0] else self.parts[0] + 1
        return type(self)(unit, *[unit - unit] * (len(self.parts) - 1))

    def __add__(self, other: Any) -> Self:
        if (other := self.of(other)) is None:
            return NotImplemented
        return type(self)(*(a + b for a, b in zip(self.parts, other.parts)))

    __radd__ = __add__

    def __neg__(self) -> Self:
        return type(self)(*(-part for part in self.parts))

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Self:
        if isinstance(other, Real | Decimal):  # As a full product, 0 * inf would give NaN.
            return type(self)(*(part * other for part in self.parts))
        return NotImplemented if (other := self.of(other)) is None else self._times(other)

    def __rmul__(self, other: Any) -> Any:
        if isinstance(other, Real | Decimal):
            return self * other
        return NotImplemented if (other := self.of(other)) is None else other._times(self)

    def __truediv__(self, other: Any) -> Self:
        if isinstance(other, Real | Decimal):
            return type(self)(*(quotient(part, other) for part in self.parts))
        return NotImplemented if (other := self.of(other)) is None else self * other.inverse()

    def __rtruediv__(self, other: Any) -> Any:
        return other * self.inverse()

    def __pow__(self, exponent: Any) -> Any:
        if isinstance(exponent, int):
            return super().__pow__(exponent)
        return tnp.power(self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return tnp.power(base, self)

    def __abs__(self) -> Any:
        return tnp.absolute(self)

    if TYPE_CHECKING:  # `operators` installs this, so that NumPy's functions take these numbers.

        def __array_ufunc__(self, ufunc: Any, method: Any, *args: Any, **options: Any) -> Any: ...


@dataclass(frozen=True)
class Dual(Hypercomplex):
    """`value + slope * e`, where `e * e` is zero. Arithmetic on it carries a derivative along.

    >>> Dual(3, 1) ** 2
    Dual(value=9, slope=6)
    """

    value: Any
    slope: Any = 0
    commutes: ClassVar[bool] = True

    @classmethod
    def of(cls, number: Any) -> Dual | None:
        if isinstance(number, Dual):
            return number
        return Dual(number) if isinstance(number, Complex | Decimal | Quaternion) else None

    def _times(self, other: Dual) -> Dual:
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)

    def inverse(self) -> Dual:
        inverse = _inverse(self.value)
        return Dual(inverse, -(inverse * self.slope * inverse))


@dataclass(frozen=True)
class Quaternion(Hypercomplex):
    """`w + x*i + y*j + z*k`. Its product does not commute, and `p / q` is `p * q.inverse()`.

    >>> Quaternion(0, 1, 0, 0) * Quaternion(0, 0, 1, 0)
    Quaternion(w=0, x=0, y=0, z=1)
    """

    w: Any
    x: Any = 0
    y: Any = 0
    z: Any = 0

    @classmethod
    def of(cls, number: Any) -> Quaternion | None:
        if isinstance(number, Quaternion):
            return number
        if isinstance(number, Real | Decimal):
            return Quaternion(number)
        return Quaternion(number.real, number.imag) if isinstance(number, Complex) else None

    def _times(self, other: Quaternion) -> Quaternion:
        (a, b, c, d), (w, x, y, z) = self.parts, other.parts
        return Quaternion(
            a * w - b * x - c * y - d * z,
            a * x + b * w + c * z - d * y,
            a * y - b * z + c * w + d * x,
            a * z + b * y - c * x + d * w,
        )

    @property
    def real(self) -> Any:
        return self.w

    def commutes_with(self, other: Quaternion) -> bool:
        a, b = self.parts[1:], other.parts[1:]
        return all(a[i] * b[i - 1] == a[i - 1] * b[i] for i in range(3))

    def conjugate(self) -> Quaternion:
        return Quaternion(self.w, -self.x, -self.y, -self.z)

    def inverse(self) -> Quaternion:
        # Scaled first, or the squares could overflow or vanish.
        largest = max(abs(part) for part in self.parts) if isinstance(self.w, float) else 1
        unit = self / largest
        return unit.conjugate() / sum(part * part for part in unit.parts) / largest

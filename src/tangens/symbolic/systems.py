"""The types of numbers, other than plain floats, that an expression can be evaluated over."""

import decimal
import operator
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from fractions import Fraction
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.core.tracer import Tracer
from tangens.core.types import DType
from tangens.primitives.arithmetic import divide, subtract
from tangens.primitives.exponential import exp, log
from tangens.primitives.roots import cbrt, hypot
from tangens.symbolic.arithmetic import exact_root
from tangens.symbolic.calls import call
from tangens.symbolic.floats import Floats, precision_of
from tangens.symbolic.hypercomplex import Quaternion
from tangens.symbolic.nodes import Const
from tangens.symbolic.objects import OTHER_NUMBERS, NumberSystem
from tangens.symbolic.structures import Ring

_GUARD_DIGITS = 15


def _without_numpy(value: object) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def to_python(value: Any) -> Any:
    """A NumPy scalar as Python's number, if that has the same precision."""
    return value.item() if isinstance(value, np.float64 | np.complex128 | np.bool_) else value


class Fractions(NumberSystem):
    name = "fractions"

    def number(self, value: Any) -> Any:
        is_finite = not isinstance(value, float) or np.isfinite(value)
        return Fraction(_without_numpy(value)) if is_finite else value

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        exact: Any
        if function is hypot:
            exact = exact_root(args[0] ** 2 + args[1] ** 2, 2)
        elif function is cbrt:
            exact = exact_root(abs(args[0]), 3)
            exact = -exact if exact and args[0] < 0 else exact
        elif function.name == "power" and args[1].denominator == 1:
            exact = args[0] ** args[1].numerator
        else:
            exact = getattr(call(function, *map(Const.exact, args), **params), "value", None)
        if exact is None:
            cause = f"{function}({', '.join(map(str, args))}) is no known fraction"
            raise ValueError(f"{cause}. {OTHER_NUMBERS}")
        return Fraction(exact)


@cache
def _mpmath_functions() -> SimpleNamespace:
    """mpmath, with what the primitives' meanings need beyond it."""
    import mpmath as mp

    own = {
        "abs": abs,
        "betainc": lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        "derivative": lambda f, args, places: (
            mp.diff(f, args, [places.count(at) for at in range(len(args))]) if places else f(*args)
        ),
        "gammaln": lambda x: mp.loggamma(x) if isinstance(x, mp.mpc) else mp.loggamma(x).real,
        "is_positive": lambda x: x.real > 0,
        "lowergamma": lambda a, x: mp.gammainc(a, 0, x),
        "real_root": lambda x, n: mp.root(x, n) if x.imag else mp.sign(x) * mp.root(abs(x), n),
        "uppergamma": mp.gammainc,
    }
    return SimpleNamespace(**vars(mp) | own)


class Multiprecision(NumberSystem):
    name = "mpmath numbers"
    finished = staticmethod(operator.pos)

    def __init__(self) -> None:
        self.mp = _mpmath_functions()

    def number(self, value: Any) -> Any:
        if isinstance(value, Fraction):
            return self.mp.mpf(value.numerator) / value.denominator
        is_decimal = isinstance(value, Decimal)
        return self.mp.mpmathify(str(value) if is_decimal else _without_numpy(value))

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        if not function.meaning:
            raise self.lacks(function)
        return function.meaning(self.mp, *args, **params)

    def on_complex(self, function: Primitive, params: Params, re: Any, im: Any, *rest: Any) -> Any:
        result = self.function(function, params, self.mp.mpc(re, im), *rest)
        return result.real, result.imag

    def working(self) -> AbstractContextManager[object]:
        return cast(AbstractContextManager[object], self.mp.extradps(_GUARD_DIGITS))

    def lacks(self, function: Primitive) -> TypeError:
        cause = f"{function} is computed only in floating point"
        return TypeError(explain(cause, "Give the variables floats."))


class Decimals(NumberSystem):
    name = "decimals"
    finished = staticmethod(operator.pos)

    def number(self, value: Any) -> Any:
        if isinstance(value, Fraction):
            return Decimal(value.numerator) / value.denominator
        return Decimal(_without_numpy(value))

    def _through_mpmath(self, method: str, function: Primitive, params: Params, *args: Any) -> Any:
        other, digits = Multiprecision(), decimal.getcontext().prec
        with other.mp.workdps(digits):
            results = getattr(other, method)(function, params, *map(other.number, args))
            results = results if isinstance(results, tuple) else (results,)
            if any(x.imag for x in results):
                raise decimal.InvalidOperation(f"{function} is not real at {args[0]}")
            return [Decimal(other.mp.nstr(x.real, digits)) for x in results]

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        return self._through_mpmath("function", function, params, *args)[0]

    def on_complex(self, function: Primitive, params: Params, *args: Any) -> Any:
        return self._through_mpmath("on_complex", function, params, *args)

    def working(self) -> AbstractContextManager[object]:
        return decimal.localcontext(prec=decimal.getcontext().prec + _GUARD_DIGITS)


class FloatParts(NumberSystem):
    """Floats, as the parts of quaternions."""

    name = "floats"
    finished = staticmethod(to_python)

    def __init__(self, precision: DType) -> None:
        self.floats = Floats(precision)

    def number(self, value: Any) -> Any:
        return self.floats.fraction(value)

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        return self.floats.apply(function, params, *args)

    def on_complex(self, function: Primitive, params: Params, re: Any, im: Any, *rest: Any) -> Any:
        result = self.function(function, params, re + im * 1j, *rest)
        return result.real, result.imag

    def working(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")


class Quaternions(NumberSystem):
    """Quaternions whose components are `parts`. Real values stay plain numbers of that type."""

    name = "quaternions"

    def __init__(self, parts: NumberSystem) -> None:
        self.parts = parts

    def number(self, value: Any) -> Any:
        if isinstance(value, complex | np.complexfloating):
            value = Quaternion(value.real, value.imag)
        if isinstance(value, Quaternion):
            return Quaternion(*map(self.parts.number, value.parts))
        return self.parts.number(value)

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        """`w + radius*axis`, with a unit `axis`, acts as the complex number `w + radius*1j`."""
        q, *rest = args
        if any(isinstance(x, Quaternion) for x in rest):
            if function.name != "power":
                raise self.lacks(function)
            return self.function(exp, {}, self.function(log, {}, q) * rest[0])
        if not isinstance(q, Quaternion):
            return self.parts.function(function, params, *args)
        radius = self.parts.function(hypot, {}, self.parts.function(hypot, {}, q.x, q.y), q.z)
        re, im = self.parts.on_complex(function, params, q.w, radius, *rest)
        axis = (x / radius for x in q.parts[1:]) if radius else map(self.parts.number, (1, 0, 0))
        return Quaternion(re, *(im * x for x in axis))

    def exact(self, function: Primitive, *args: Any) -> Any:
        if not any(isinstance(x, Quaternion) for x in args):
            return super().exact(function, *args)
        if function.name not in ("absolute", "equal", "gap", "not_equal", "stop_gradient"):
            raise self.lacks(function)  # Quaternions have no order.
        return super().exact(function, *map(Quaternion.of, args))

    def working(self) -> AbstractContextManager[object]:
        return self.parts.working()

    def finished(self, value: Any) -> Any:
        if isinstance(value, Quaternion):
            return Quaternion(*map(self.parts.finished, value.parts))
        return self.parts.finished(value)


class UserNumbers(NumberSystem):
    """A user's type whose operators take integers too. A function is its method of that name."""

    def __init__(self, example: Any) -> None:
        self.example, self.name = example, type(example).__name__

    def number(self, value: Any) -> Any:
        if not isinstance(value, int | float | Fraction | np.number):
            return value
        ratio = Fraction(_without_numpy(value))
        top, bottom = map(self.whole, ratio.as_integer_ratio())
        return top if ratio.denominator == 1 else self.arithmetic(divide, top, bottom)

    def whole(self, n: int) -> Any:
        return self.example * 0 + n

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        method = getattr(args[0], "__pow__" if function.name == "power" else function.name, None)
        if method is None or (isinstance(args[0], Ring) and function.name == "power"):
            cure = f"Give {self.name} a method {function}, or use another type of numbers."
            raise TypeError(explain(f"{function} cannot be computed over {self.name}", cure))
        return method(*args[1:], **params)

    def power(self, x: Any, n: int) -> Any:
        return Ring.__pow__(x, n)


class UserRing(UserNumbers):
    """A user's ring or field, of which only the protocol's own operations are used."""

    def whole(self, n: int) -> Any:
        """An integer as a sum of ones, by double-and-add."""
        one = self.example.one()
        total = one + -one
        for bit in bin(abs(n))[2:]:
            total = total + total + one if bit == "1" else total + total
        return -total if n < 0 else total

    def arithmetic(self, primitive: Primitive, *args: Any) -> Any:
        if primitive is subtract:
            return args[0] + -args[1]
        if primitive is not divide:
            return super().arithmetic(primitive, *args)
        if not hasattr(args[1], "inverse"):
            cause = f"the expression divides, and {self.name} is not a field"
            raise TypeError(explain(cause, "Give it an `inverse` method."))
        return args[0] * args[1].inverse()


_FLOATS = (float, complex, np.inexact, Tracer)


def number_system_for(values: Sequence[object]) -> NumberSystem | None:
    """The type that these single values have in common. None stands for floats."""
    if any(isinstance(x, Quaternion) for x in values):
        parts = [y for x in values for y in (x.parts if isinstance(x, Quaternion) else [x])]
        inner = number_system_for([x for x in parts if not isinstance(x, complex)])
        return Quaternions(inner or FloatParts(precision_of(parts)))
    mp = sys.modules.get("mpmath")
    precise = (mp.mpf, mp.mpc, type(mp.pi)) if mp else ()
    for x in values:
        if not isinstance(x, (int, np.integer, np.bool_, Fraction, Decimal, *_FLOATS, *precise)):
            return UserRing(x) if hasattr(x, "one") else UserNumbers(x)
    if any(isinstance(x, precise) for x in values):
        return Multiprecision()
    if any(isinstance(x, Decimal) for x in values):
        return Decimals()
    is_exact = any(isinstance(x, Fraction) for x in values)
    return Fractions() if is_exact and not any(isinstance(x, _FLOATS) for x in values) else None

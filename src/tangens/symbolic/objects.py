"""Evaluation over numbers that are Python objects, one entry at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.graph import Node
from tangens.core.interpreter import Params
from tangens.core.primitive import Primitive
from tangens.primitives.arithmetic import divide, subtract
from tangens.primitives.elementwise import (
    Elementwise,
    absorbing_multiply,
    convert,
    multiply,
    negative,
    select,
)
from tangens.primitives.linear import Reduction
from tangens.primitives.power import whole_power
from tangens.symbolic.arrays import as_objects
from tangens.symbolic.calls import DET, INV, SOLVE, is_ring_operation, on_objects
from tangens.symbolic.entrywise import COMPLEX_PARTS, CONJUGATE
from tangens.symbolic.exact import EXACT_FUNCTIONS
from tangens.symbolic.expression import Expression, Rational
from tangens.symbolic.horner import OPERATORS, lower
from tangens.symbolic.nodes import Const
from tangens.symbolic.tracing import expansion

OTHER_NUMBERS = "Give the variables floats, or Decimal or mpmath numbers for more digits."


class Undefined:
    """Stands for a value whose computation raised. It raises only if it reaches the result.

    So the branch that a `where` does not take may divide by zero.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error

    def _itself(self, _: object) -> Undefined:
        return self

    __add__ = __radd__ = __mul__ = __rmul__ = _itself


def map_objects(function: Callable[..., Any], *args: Any) -> Any:
    """A function of single objects, applied to each entry of the arguments that are arrays."""
    if not any(type(x) is np.ndarray for x in args):
        return function(*args)
    return np.frompyfunc(function, len(args), 1)(*map(as_array, args))


def as_array(x: Any) -> Any:
    return x if isinstance(x, np.ndarray | np.integer) else as_objects([x], ())


def _defined(function: Callable[..., Any], *args: Any) -> Any:
    for x in args:
        if type(x) is Undefined:
            return x
    try:
        return function(*args)
    except (ArithmeticError, ValueError) as error:
        return Undefined(error)


class NumberSystem:
    """A type of numbers with Python's operators. Subclasses say how its values are made."""

    name: str

    def number(self, value: Any) -> Any:
        """A fraction, or a value given for a variable, in this type."""
        raise NotImplementedError

    def function(self, function: Primitive, params: Params, *args: Any) -> Any:
        """A function that is neither arithmetic nor `exact`, such as `sin`."""
        raise NotImplementedError

    def on_complex(self, function: Primitive, params: Params, re: Any, im: Any, *rest: Any) -> Any:
        """The real and imaginary parts of a function of `re + im*1j`."""
        raise self.lacks(function)

    def finished(self, value: Any, /) -> Any:
        """A result as the user gets it, such as without its guard digits."""
        return value

    def working(self) -> AbstractContextManager[object]:
        """The settings under which to compute, such as guard digits."""
        return nullcontext()

    def arithmetic(self, primitive: Primitive, *args: Any) -> Any:
        return OPERATORS[primitive](*args)

    def power(self, x: Any, n: int) -> Any:
        return x**n

    def exact(self, function: Primitive, *args: Any) -> Any:
        """One of the `EXACT_FUNCTIONS`, such as `floor`."""
        return EXACT_FUNCTIONS[function.name](*args)

    def lacks(self, function: Primitive) -> TypeError:
        return TypeError(explain(f"{function} cannot be computed over {self.name}", OTHER_NUMBERS))


class Objects:
    """Computes the nodes of a lowered expression on arrays of `numbers`."""

    def __init__(self, numbers: NumberSystem) -> None:
        self.numbers = numbers

    def fraction(self, value: Rational) -> Any:
        return _defined(self.numbers.number, value)

    def convert(self, value: Any) -> Any:
        return map_objects(self.numbers.number, value)

    def arithmetic(self, primitive: Primitive, *args: Any) -> Any:
        return map_objects(partial(_defined, self.numbers.arithmetic, primitive), *args)

    def evaluate(self, node: Node, args: Sequence[Any]) -> Any:
        function, params = node.primitive, node.params
        if function in OPERATORS:
            return self.arithmetic(function, *args)
        if function is whole_power:
            return map_objects(partial(_defined, self.numbers.power), *args, params["n"])
        if function is select:
            return map_objects(lambda c, a, b: c if type(c) is Undefined else a if c else b, *args)
        if function is absorbing_multiply:
            zero, product = self.fraction(0), partial(self.arithmetic, multiply)
            return map_objects(lambda a, b: zero if zero in (a, b) else product(a, b), *args)
        if isinstance(function, Elementwise) or function in COMPLEX_PARTS:
            return map_objects(partial(_defined, self._on_scalars, function, params), *args)
        if function in (DET, INV, SOLVE):
            return self._gauss_jordan(function, *args)
        if is_ring_operation(function) or isinstance(function, Reduction):
            result = on_objects(function, list(map(as_array, args)), params)[()]
            return map_objects(self._from_int, result)
        raise self.numbers.lacks(function)

    def _from_int(self, value: Any) -> Any:
        """Counts and results of `floor` are Python integers. Convert them to these numbers."""
        return self.numbers.number(value) if type(value) is int else value

    def _on_scalars(self, function: Primitive, params: Params, *args: Any) -> Any:
        if function is convert and params["dtype"].kind == "f":
            return self.numbers.number(int(args[0]))
        if function in COMPLEX_PARTS:
            part = getattr(args[0], function.name)
            return self._from_int(part() if function is CONJUGATE else part)
        if not (function.is_builtin or function.meaning):
            return self._expansion(function, params, args)
        if function.is_builtin and function.name in EXACT_FUNCTIONS:
            return self._from_int(self.numbers.exact(function, *args))
        return self.numbers.function(function, params, *args)

    def _expansion(self, function: Primitive, params: Params, args: Sequence[Any]) -> Any:
        """Compute a user's primitive by the formula of its `expand`."""
        inputs, formula = expansion(function, params, len(args))
        lowered, given = lower(formula), dict[Expression, Any](zip(inputs, args))
        given |= {x: self.convert(x.value) for x in lowered.leaves if type(x) is Const}
        return lowered.run(self, *map(given.get, lowered.leaves))

    def _gauss_jordan(self, function: Primitive, a: Any, b: Any = None) -> Any:
        """`det`, `inv` or `solve` by Gauss-Jordan elimination, with partial pivoting.

        For numbers that have no `abs`, the pivot is any entry that is not zero.
        """
        size, zero, one, apply = len(a), self.fraction(0), self.fraction(1), self.arithmetic
        if b is None:
            b = self.convert(np.eye(size, size if function is INV else 0, dtype=object))
        rows, determinant = np.hstack([a, b.reshape(size, -1)]), one
        for k in range(size):
            best = k + max(range(size - k), key=lambda at: _size(rows[k + at, k], zero))
            if best != k:
                rows[[k, best]], determinant = rows[[best, k]], apply(negative, determinant)
            pivot = rows[k, k]
            if function is DET and pivot == zero:
                return zero
            determinant = apply(multiply, determinant, pivot)
            rows[k] = apply(multiply, apply(divide, one, pivot), rows[k])
            rest = np.arange(size) != k
            rows[rest] = apply(subtract, rows[rest], apply(multiply, rows[rest, k, None], rows[k]))
        return determinant if function is DET else rows[:, size:].reshape(b.shape)

    def result(self, value: Any) -> Any:
        if type(value) is Undefined:
            cause = f"the expression has no value over {self.numbers.name} at this point"
            reason = f"{type(value.error).__name__}: {value.error}"
            raise type(value.error)(explain(cause, reason)) from None
        return value if isinstance(value, bool | np.bool_) else self.numbers.finished(value)


def _size(x: Any, zero: Any) -> Any:
    return abs(x) if hasattr(x, "__abs__") else x != zero

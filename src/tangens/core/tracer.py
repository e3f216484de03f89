"""Stand-ins for arrays while a transformation runs. `tangens.numpy` gives them their operators."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from operator import attrgetter
from types import MappingProxyType
from typing import Any, NoReturn, Protocol, Self, TypeAlias, cast

import numpy as np

from tangens.core.array_likes import (
    Meaning,
    is_sparse_operand,
    meaning_of,
    not_numbers,
    refusal,
    require_exact,
)
from tangens.core.demands import ARRAY, INTEGER, KEY, NUMBER, SIZE, TEXT, TRUTH, Demand, tentatively
from tangens.core.errors import ON_USERS_BEHALF, PACKAGE, EscapedTracerError, TracerError, explain
from tangens.core.interpreter import Interpreter, current, is_staging
from tangens.core.placeholders import Placeholder
from tangens.core.type_tests import MayBeScalar, asks_for_user
from tangens.core.types import DTYPES, SCALAR_CLASSES, DType, Shape, Type, Value, type_of


class Observer(Protocol):
    """Is told of the uses of a tracer that would otherwise go by its identity, not its value."""

    def text_of(self, tracer: Tracer, field: str) -> str:
        """What stands in a string for `field.format(value)`."""

    def note_hash(self, tracer: Tracer) -> None:
        """The user's code makes it a key."""


OBSERVER: ContextVar[Observer | None] = ContextVar("observer", default=None)

SUCCESSORS: ContextVar[Mapping[int, Value]] = ContextVar("successors", default=MappingProxyType({}))
"""The values that replace some tracers, by id.

A custom rule may run after the transformation that made the tracers in its closure has ended.
"""


class Tracer:
    """A value that belongs to an interpreter. Every kind but `Box` is immutable."""

    __slots__ = ("interpreter", "smooth_square", "type")
    interpreter: Interpreter
    type: Type
    smooth_square: Any
    """Only a magnitude has this. See `primitives/squares.py`."""
    is_wrapper = False
    """Whether it holds an operand, which `unwrap` gives, rather than being one."""
    has_derivative = False

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """To a user's `isinstance` or `match`, it is of the class that it stands for."""
        asker = sys._getframe(1)
        if asker.f_code.co_filename.startswith(PACKAGE) or not asks_for_user(asker):
            return type(self)
        if asker.f_code.co_qualname == "ABCMeta.__instancecheck__":
            _refuse_false_match(self, asker.f_locals["cls"])
        return plain_type(self)

    # These are read so often that a function in Python would be felt.
    shape = cast(Shape, property(attrgetter("type.shape")))
    dtype = cast(DType, property(attrgetter("type.dtype")))

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def unwrap(self) -> Value:
        """The immutable value that primitives take."""
        if self.interpreter in current().lineage:
            return self
        successor = SUCCESSORS.get().get(id(self))
        return self.escaped() if successor is None else operand(successor)

    def known(self, demand: Demand) -> Value:
        """The NumPy value that this stands for, or a `TracerError` that says why there is none."""
        raise NotImplementedError

    def escaped(self) -> NoReturn:
        origin = self.interpreter
        raise EscapedTracerError(
            explain(
                f"a traced {self.type} escaped from {origin.name}",
                f"It has a meaning only inside the {origin.name} called at {origin.line}.",
                "Return it from the function, or pass it as an argument, instead of keeping it "
                "in a list, an attribute or a closure.",
            )
        )

    def __bool__(self) -> bool:
        return bool(known(operand(self), TRUTH))

    def __int__(self) -> int:
        return int(known(operand(self), INTEGER))

    def __index__(self) -> int:
        index: int = known(operand(self), SIZE).__index__()
        return index

    def __float__(self) -> float:
        return float(known(operand(self), NUMBER))

    def __complex__(self) -> complex:
        return complex(known(operand(self), NUMBER))

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Value:
        if is_sparse_operand(self):
            return np.array(None)
        return np.array(known(operand(self), ARRAY), dtype)

    def __format__(self, spec: str) -> str:
        if spec and (observer := OBSERVER.get()) and if_known(self) is self:
            return observer.text_of(self, f"{{:{spec}}}")
        return format(known(operand(self), TEXT), spec) if spec else str(self)

    def __str__(self) -> str:
        if observer := OBSERVER.get():
            return observer.text_of(self, "{!s}")
        with suppress(EscapedTracerError):
            if (value := if_known(self)) is not self:
                return str(value.item() if type(self) is Weak else value)
        return Placeholder(repr(self))

    def __hash__(self) -> int:
        """In a graph, equal numbers may be different tracers, so the user's key needs a value."""
        file = sys._getframe(1).f_code.co_filename
        if file.startswith(PACKAGE) and not file.startswith(ON_USERS_BEHALF):
            return object.__hash__(self)
        if observer := OBSERVER.get():
            observer.note_hash(self)
        if not is_staging() or self.shape or self.interpreter not in current().lineage:
            return object.__hash__(self)
        value = operand(self)
        is_argument = self.type.is_float and not getattr(getattr(value, "node", 0), "inputs", True)
        return object.__hash__(self) if is_argument else hash(known(value, KEY).item())

    def __repr__(self) -> str:
        return (
            observer.text_of(self, "{!r}")
            if (observer := OBSERVER.get())
            else f"Traced<{self.type}>"
        )


Bounds: TypeAlias = tuple[int, int]
"""The least and the greatest value that an integer can have."""
ANY_INTEGER: Bounds = -(2**63), 2**63 - 1


class Weak(Tracer, metaclass=MayBeScalar):
    """A traced Python number, which takes the precision of the array that it meets (NEP 50)."""

    __slots__ = ("bounds", "unchecked", "value")
    is_wrapper = True

    def __init__(self, value: Tracer, bounds: Bounds = ANY_INTEGER) -> None:
        self.interpreter, self.type, self.value = value.interpreter, value.type, value
        self.bounds = bounds
        self.unchecked: Weak | None = None
        """An integer without its checks for overflow, if an index's own check will serve."""

    def __format__(self, spec: str) -> str:
        """An integer in a string may be part of a name, so it is given if it can be known."""
        if not spec and self.dtype.kind in "bi":
            with suppress(TracerError):
                return format(known(operand(self), TEXT))
        return super().__format__(spec)

    def unwrap(self) -> Value:
        value = self.value
        return value if self.interpreter is current() and not value.is_wrapper else value.unwrap()


_NO_DATA = np.empty(1, np.int8)
_PLAIN, _NUMBERS = (np.ndarray, np.generic), (int, float, complex)


class Box(Tracer):
    """A traced array. Writing swaps the immutable value inside, so writes never reach a graph."""

    __slots__ = (
        "__weakref__",
        "_plain_views",
        "_strides",
        "aliases",
        "before_write",
        "has_views",
        "locked",
        "value",
    )
    is_wrapper = True
    has_static_indices = True
    """Whether it is known while tracing which of its root's elements it holds."""

    def __init__(self, value: Value, locked: str = "") -> None:
        self.interpreter, self.value = current(), value
        self.type = value.type if isinstance(value, Tracer) else type_of(value)
        self.locked = locked  # Why it is read-only, if it is.
        self.has_views = False  # Whether one has ever been taken.
        self.before_write: Callable[[], None] | None = None  # It is called once, before a write.
        self.aliases: Any = None  # The arrays that it is on some paths: `statements/aliases.py`.
        self._strides: Shape | None = None
        self._plain_views: weakref.WeakValueDictionary[int, Any] | None = None

    @property
    def root(self) -> Box:
        """The box that owns the elements."""
        return self

    def unwrap(self) -> Value:
        value = self.value
        return value.unwrap() if isinstance(value, Tracer) else value

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Value:
        array, root = super().__array__(dtype), self.root
        array = array if self.may_be_strided else np.asarray(array, order="C")
        if not copy:  # The caller expects a view, so both are read-only while this copy lives.
            array.flags.writeable = False
            root._plain_views = root._plain_views or weakref.WeakValueDictionary()
            root._plain_views[id(array)] = array
        return array

    def __repr__(self) -> str:
        value = self.root.value
        return repr(self.unwrap()) if isinstance(value, np.ndarray) else super().__repr__()

    def layout(self) -> Any:
        """An array without data whose strides are those that NumPy would give this one."""
        strides = self._strides or [math.prod(self.shape[at + 1 :]) for at in range(self.ndim)]
        return np.lib.stride_tricks.as_strided(_NO_DATA, self.shape, strides)

    def lay_out(self, strides: Shape | None) -> Self:
        """Set those strides, in elements, for a new array. None stands for row-major order."""
        self._strides = strides
        return self

    @property
    def may_be_strided(self) -> bool:
        """If not, it is C-contiguous."""
        return self._strides is not None

    @property
    def may_be_reordered(self) -> bool:
        """If not, its axes lie in memory in their own order."""
        return self._strides is not None

    def write(self, value: Value) -> None:
        """Replace all the elements."""
        self.replace(value, self.locked)
        if self.aliases:
            self.aliases.note_write()

    def replace(self, value: Value, locked: str = "") -> None:
        """As `write`, but the array's own lock is not heeded, and its aliases are not told."""
        if reason := locked or self._obstacle(value):
            raise ValueError(explain(f"this {self.type} array cannot be written to here", reason))
        if notify := self.before_write:
            self.before_write = None
            notify()
        self.value = value

    def _obstacle(self, value: Value) -> str:
        """Why this value cannot be written here, or an empty string if it can."""
        here = current()
        if self._plain_views:
            return "A plain view of it, which could not follow the write, is in use. Copy that."
        if self.interpreter.scope is not here.scope and not here.scope.adopt(self):
            return (
                f"It was made outside the function that {here.scope.name} runs. Write to a copy "
                "and return it; in a loop, make it part of the carry."
            )
        if isinstance(value, Tracer) and value.interpreter not in self.interpreter.lineage:
            return (
                f"The value carries a derivative of {value.interpreter.name}, and the array is "
                "not one that it differentiates. Write to a copy, or add the array to argnums."
            )
        return ""


def is_weak(value: object) -> bool:
    """Whether this is a Python number, traced or not."""
    if isinstance(value, Tracer):
        return issubclass(type(value), Weak)
    return isinstance(value, _NUMBERS) and not isinstance(value, np.generic)


def plain_type(value: Any) -> type:
    """The class of a value, or for a tracer the class that it would have in a plain call."""
    if not issubclass(type(value), Tracer):
        return type(value)
    if issubclass(type(value), Box) or value.shape:
        return np.ndarray
    kind: type = value.dtype.type
    return type(kind().item()) if type(value) is Weak else kind


def _refuse_false_match(tracer: Tracer, kind: type) -> None:
    """An abstract class also accepts a value by its true class, which may have more methods."""
    if issubclass(type(tracer), kind) and not issubclass(plain_type(tracer), kind):
        cause = f"this test of a traced value for {kind.__name__} would differ from a plain call's"
        raise TracerError(explain(cause, "Test `np.ndim(x)`, or test for a class of numbers."))


def is_numeric(leaf: object) -> bool:
    """Whether a tree's leaf is an array or a number, rather than a string or other object."""
    if isinstance(leaf, Tracer):
        return True
    if isinstance(leaf, _PLAIN):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, _NUMBERS) or hasattr(type(leaf), "__array__")


_ARRAY = np.ndarray


def operand(value: Any) -> Value:
    """Turn what a user passes into what a primitive takes: a NumPy value or a bare tracer."""
    if type(value) is Box:
        value = value.value
    if isinstance(value, Tracer):
        is_ready = not value.is_wrapper and value.interpreter in current().lineage
        return value if is_ready else value.unwrap()
    if (kind := type(value)) in SCALAR_CLASSES:
        return value
    if kind is _ARRAY and value.dtype in DTYPES:
        return value if value.ndim else value[()]
    if (meaning := meaning_of(kind)) is Meaning.OWN:
        if hasattr(kind, "as_operand"):  # An array of unknown length, which may have one after all.
            return value.as_operand()
        raise refusal(value)
    if meaning is not Meaning.NUMBERS and (held := tracer_in(value)) is not None:
        return held.unwrap()
    if isinstance(value, np.generic) and value.dtype in DTYPES:
        return value
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise OverflowError(explain(f"{value} does not fit in int64", "Write it as a float."))
    array = np.asarray(value)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in DTYPES:
        if meaning is Meaning.TABLE:
            raise not_numbers(value)
        what = array.dtype if is_numeric(value) else type(value).__name__
        if hasattr(type(value), "columns"):
            cure = "Select the columns of numbers, or close over the table instead of passing it."
            raise TypeError(explain("a table with text or dates in it cannot be traced", cure))
        raise TypeError(
            explain(
                f"a value of type {what} cannot be traced",
                "Use plain arrays of bool, integers, or real or complex floats of 32 or 64 bits.",
            )
        )
    if meaning is Meaning.TABLE and array.ndim == 2 and dtype.kind in "fc":
        require_exact(value)
    return array.astype(dtype, copy=False)[()]


def tracer_in(value: Any) -> Tracer | None:
    """The tracer that this is, or that it holds with labels."""
    if meaning_of(type(value)) in (Meaning.TABLE, Meaning.NAMED):
        value = getattr(value, "data", None)
    return value if isinstance(value, Tracer) else None


def boxed(value: Value) -> Value:
    """What a user receives for a primitive's result: under a transformation, arrays are boxes."""
    return Box(value) if value.shape and current().has_tracers else value


def known(value: Value, demand: Demand) -> Value:
    """The NumPy value of an operand."""
    return value.known(demand) if isinstance(value, Tracer) else value


def if_known(value: Any, keeps_derivative: bool = False) -> Any:
    """The NumPy value that a tracer stands for, if that is known already. Anything else stays."""
    if not issubclass(type(value), Tracer):
        return value
    bare = value.unwrap()
    if keeps_derivative and getattr(type(bare), "has_derivative", False):
        return value
    try:
        with tentatively():
            return known(bare, NUMBER if keeps_derivative else INTEGER)
    except TracerError:
        return value


def weakened(scalar: Value, bounds: Bounds = ANY_INTEGER) -> Value:
    """A scalar operand as a Python number."""
    return Weak(scalar, bounds) if isinstance(scalar, Tracer) else scalar.item()

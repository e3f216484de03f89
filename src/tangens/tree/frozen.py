"""Frozen leaves: values that derivatives and `tree_map` leave as they are."""

from typing import Any, Generic, NoReturn, TypeVar

import numpy as np

from tangens.tree.exact import exact_key

Held = TypeVar("Held")


class NotDifferentiated:
    """The base of containers, such as generators, that derivatives pass through as they are."""

    __slots__ = ()


class Frozen(NotDifferentiated, Generic[Held]):
    """A value that is not among the leaves of the tree that holds it. `freeze` makes one.

    Two are equal if their values have the same types and bits.
    """

    __slots__ = ("__wrapped__",)
    __wrapped__: Held

    def __init__(self, value: Held) -> None:
        object.__setattr__(self, "__wrapped__", value)

    def __setattr__(self, name: str, _: Any = None) -> NoReturn:
        raise AttributeError(f"cannot change {name!r} of the frozen leaf {self!r}")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Frozen):
            return NotImplemented
        return self is other or self._key() == other._key()

    def _key(self) -> tuple[Any, ...]:
        from tangens.tree.containers import flatten_open  # It needs this module's names.

        leaves, structure = flatten_open(self)
        return structure, *map(exact_key, leaves)

    def __hash__(self) -> int:
        return hash(type(self.__wrapped__))  # An array's elements may change.

    def __reduce__(self) -> tuple[Any, ...]:
        return Frozen, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"#{self.__wrapped__!r}"

    def __str__(self) -> str:
        return f"#{self.__wrapped__}"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a frozen leaf has no attribute {name!r}\n  {_CURE}")


_CURE = "Call tg.tree_unmask on the tree, or tg.unfreeze on the leaf, before you use it."


def _refuse(leaf: Frozen[Any], *_: Any, **__: Any) -> NoReturn:
    kind = type(leaf.__wrapped__).__name__
    raise TypeError(f"a frozen {kind} cannot be computed with\n  {_CURE}")


_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_OTHERS = "lt le gt ge neg pos abs invert round bool int float complex index getitem call"
for _name in [*_BINARY.split(), *(f"r{x}" for x in _BINARY.split()), *_OTHERS.split()]:
    setattr(Frozen, f"__{_name}__", _refuse)
for _name, _hook in {"ufunc": _refuse, "function": _refuse, "struct": property(_refuse)}.items():
    setattr(Frozen, f"__array_{_name}__", _hook)


def freeze(value: Held) -> Frozen[Held]:
    """Hide a value from `tree_leaves`, `tree_map` and derivatives. Twice is the same as once.

    >>> freeze(freeze(1))
    #1
    """
    return value if isinstance(value, Frozen) else Frozen(value)


def unfreeze(value: Frozen[Held] | Held) -> Held:
    """What a frozen leaf holds. Any other value is returned as it is."""
    return value.__wrapped__ if isinstance(value, Frozen) else value


def is_frozen(value: object) -> bool:
    """Whether this is a frozen leaf."""
    return isinstance(value, Frozen)


def is_dynamic(leaf: Any) -> bool:
    """Whether a frozen leaf is an input of compiled code: a float, an array or a traced value."""
    if isinstance(leaf, np.generic):
        return leaf.dtype.kind in "fc"
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biufc"
    return isinstance(leaf, float | complex) or hasattr(type(leaf), "__array__")

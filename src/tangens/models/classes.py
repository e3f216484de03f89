"""`TreeClass`: an immutable class whose attributes are the branches of a tree."""

from __future__ import annotations

import inspect
from abc import ABCMeta
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tangens.core.errors import explain
from tangens.core.interpreter import is_tracing
from tangens.models.mutation import changing, may_change
from tangens.models.paths import TreePart
from tangens.models.printing import tree_repr, tree_str
from tangens.models.values import tree_equal
from tangens.recording.hooks import converted
from tangens.tree.containers import flatten_whole, register_record


class _ImmutableMeta(ABCMeta):
    """Lets an instance change until its `__init__` returns."""

    if not TYPE_CHECKING:  # Type checkers should see `__init__`.

        def __call__(cls, /, *args, **kwargs):
            takes_arguments = cls.__new__ is not object.__new__
            instance = cls.__new__(cls, *args, **kwargs) if takes_arguments else cls.__new__(cls)
            with changing([instance]):
                initialize = converted(instance.__init__) if is_tracing() else instance.__init__
                initialize(*args, **kwargs)
            return instance

    @property
    def __signature__(cls: Any) -> inspect.Signature:
        signature = inspect.signature(cls.__init__)
        return signature.replace(parameters=list(signature.parameters.values())[1:])


class TreeClass(metaclass=_ImmutableMeta):
    """The base of models. Each attribute is a branch, and none can be set after `__init__`.

    >>> class Line(TreeClass):
    ...     def __init__(self, slope):
    ...         self.slope, self.offset = slope, 0.0
    >>> Line(2.0).at["offset"].set(1.0)
    Line(slope=2.0, offset=1.0)
    """

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_record(cls)

    @property
    def at(self) -> TreePart[Self]:
        """The same as `tg.at(self)`."""
        return TreePart(self)

    if not TYPE_CHECKING:  # If type checkers saw these, they would allow any attribute.

        def __setattr__(self, name, value):
            _require_changeable(self, name)
            super().__setattr__(name, value)

        def __delattr__(self, name):
            _require_changeable(self, name)
            super().__delattr__(name)

    def __setstate__(self, state: Any) -> None:
        """Set the attributes directly, so that copying and unpickling do not run converters."""
        own, slots = state if isinstance(state, tuple) else (state, {})
        vars(self).update(own or {})
        for name, value in slots.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> Any:
        return tree_equal(self, other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        leaves, structure = flatten_whole(self)
        return hash((structure, *map(_hashed_part, leaves)))

    def __repr__(self) -> str:
        return tree_repr(self)

    def __str__(self) -> str:
        return tree_str(self)


register_record(TreeClass)


def _require_changeable(instance: TreeClass, name: str) -> None:
    if not may_change(instance):
        raise AttributeError(
            explain(
                f"cannot change {name!r}, as a {type(instance).__name__} is immutable",
                f"tree.at[{name!r}].set(value) gives a new tree, and tree.at['method'](...) "
                "calls a method on a copy.",
            )
        )


def _hashed_part(leaf: Any) -> Any:
    """The part of a leaf to hash. For an array it is the shape, since its elements may change."""
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.shape or (leaf.item() if leaf == leaf else None)
    return leaf if isinstance(leaf, int | float | complex | str) else None

"""Operators and functions that act on every leaf, and functions that are trees."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any, TypeVar

from tangens.core.boundary import wraps
from tangens.core.errors import explain, name_of
from tangens.core.transformed import transformation
from tangens.core.types import Function
from tangens.models.parts import level_of
from tangens.recording.hooks import run
from tangens.tree.containers import IsLeaf, flatten_whole, register_tree, tree_map
from tangens.tree.frozen import freeze, unfreeze

Class = TypeVar("Class", bound=type)

_UNARY = {
    **{name: getattr(operator, name) for name in ("abs", "invert", "neg", "pos")},
    **{name: getattr(math, name) for name in ("ceil", "floor", "trunc")},
}
_REFLECTED = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"


def leafwise(cls: Class) -> Class:
    """Give a tree's class the arithmetic and ordering operators, which act on each leaf.

    The other operand is a tree of that class, or one number or array. `==` still compares whole
    trees, and operators that the class defines stay.

    >>> import tangens as tg
    >>> @leafwise
    ... @tg.autoinit
    ... class Point(tg.TreeClass):
    ...     x: float
    ...     y: float
    >>> 2 * Point(1.0, 2.0) - Point(0.5, 0.5)
    Point(x=1.5, y=3.5)
    """
    methods: dict[str, Any] = {name: _unary(function) for name, function in _UNARY.items()}
    methods["round"] = lambda self, digits=None: tree_map(lambda x: round(x, digits), self)
    for name in [*_REFLECTED.split(), "lt", "le", "gt", "ge"]:
        methods[name] = _binary(getattr(operator, f"__{name}__"), is_reflected=False)
    for name in _REFLECTED.split():
        methods[f"r{name}"] = _binary(getattr(operator, f"__{name}__"), is_reflected=True)
    methods["array_ufunc"] = None  # So that an array on the left defers to the tree.
    for name, method in methods.items():
        if f"__{name}__" not in vars(cls):
            setattr(cls, f"__{name}__", method)
    return cls


def _unary(function: Function) -> Function:
    return lambda self: tree_map(function, self)


def _binary(function: Function, is_reflected: bool) -> Function:
    def of_leaves(own: Any, other: Any) -> Any:
        return function(other, own) if is_reflected else function(own, other)

    def method(self: Any, other: Any) -> Any:
        if type(other) is type(self):
            return tree_map(of_leaves, self, other)
        if level_of(other):
            return NotImplemented
        return tree_map(lambda leaf: of_leaves(leaf, other), self)

    return method


@transformation
def bcmap(function: Function, *, is_leaf: IsLeaf = None) -> Function:
    """Map a function over the leaves of its tree arguments, and broadcast its other arguments.

    It maps over the first argument that is a tree, and over all that have the same structure.

    >>> import numpy as np
    >>> bcmap(np.round)({"a": 1.26, "b": 2.74}, decimals=1)
    {'a': np.float64(1.3), 'b': np.float64(2.7)}
    """

    @wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        structures = [flatten_whole(x, is_leaf)[1] for x in given]
        first = next((x for x in structures if x.num_leaves and not x.is_leaf()), None)
        places = [at for at, structure in enumerate(structures) if structure == first]

        def of_leaves(*leaves: Any) -> Any:
            own = dict(zip(places, leaves))
            values = [own.get(at, x) for at, x in enumerate(given)]
            return run(function, *values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

        if not places:
            return run(function, *args, **kwargs)
        return tree_map(of_leaves, *(given[at] for at in places), is_leaf=is_leaf)

    return mapped


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a tree of its arguments, and of its function if that is one.

    Each `...` among the arguments is filled by one of the call's, in turn.

    >>> import tangens as tg
    >>> tg.grad(lambda f: f(3.0))(Partial(pow, ..., 2.0)).args
    (Ellipsis, np.float64(9.887510598012987))
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) < (holes := sum(x is ... for x in self.args)):
            cause = f"this Partial of {name_of(self.func)} got {len(args)} positional arguments"
            raise TypeError(explain(cause, f"Pass one for each of its {holes} `...`."))
        rest = iter(args)
        filled = [next(rest) if x is ... else x for x in self.args]
        return run(self.func, *filled, *rest, **(self.keywords | kwargs))

    def _flatten(self) -> tuple[Any, ...]:
        function = self.func if level_of(self.func) else freeze(self.func)
        args = tuple(freeze(x) if x is ... else x for x in self.args)
        return (function, args, self.keywords), None, ("func", "args", "keywords")

    @classmethod
    def _unflatten(cls, _: None, children: Iterable[Any]) -> Partial:
        function, args, keywords = children
        opened = (... if unfreeze(x) is ... else x for x in args)
        return cls(unfreeze(function), *opened, **keywords)

    def __init_subclass__(cls) -> None:
        register_tree(cls, cls._flatten, cls._unflatten)


register_tree(Partial, Partial._flatten, Partial._unflatten)

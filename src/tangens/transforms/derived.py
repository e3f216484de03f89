"""Attributes that a constructor computes from other attributes, as in `self.w = self.m**2`.

In a tree they are leaves like any other, so a derivative in `m` would miss all that goes through
`w`. To find them, the constructor runs again on the instance's own attributes, in forward mode.
"""

import copy
import dis
import inspect
import random
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from tangens.core.array_likes import by_class
from tangens.core.boundary import stand_in
from tangens.core.errors import explain
from tangens.core.interpreter import EVALUATION
from tangens.core.tangent import Tangent
from tangens.core.tracer import Tracer, if_known, is_numeric, is_weak, operand
from tangens.core.types import Value, type_of
from tangens.frontend.calls import callee
from tangens.primitives.elementwise import convert, select
from tangens.primitives.linear import zeros
from tangens.primitives.logic import require, stop_gradient
from tangens.transforms.forward import push_forward
from tangens.tree.containers import Structure, is_record
from tangens.tree.exact import attributes_of
from tangens.tree.frozen import unfreeze

_CURE = "Make it a property. If it is a parameter of its own, freeze those that it starts from."


class _Constructor(NamedTuple):
    parameters: list[inspect.Parameter]
    names: set[str]
    mentioned: set[str]
    """The names that `__post_init__` uses."""
    rewrites: bool
    """Whether `__post_init__` assigns attributes, which may be among the parameters."""
    caches: set[str]
    """The attributes that reading a property sets."""


def _assigned_by(function: Any) -> set[str]:
    code = getattr(function, "__code__", None)
    steps = dis.get_instructions(code) if code else ()
    return {x.argval for x in steps if x.opname == "STORE_ATTR"}


@by_class
def _constructor_of(kind: Any) -> _Constructor | None:
    if not is_record(kind):
        return None
    signature = inspect.signature(kind.__new__ if issubclass(kind, tuple) else kind.__init__)
    _, *parameters = signature.parameters.values()
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    post_init = getattr(kind, "__post_init__", None)
    mentioned = set(getattr(getattr(post_init, "__code__", None), "co_names", ()))
    rewrites = bool(_assigned_by(post_init) or mentioned & {"setattr", "__setattr__"})
    members = (x for base in kind.__mro__ for x in vars(base).values())
    caches = {name for x in members if isinstance(x, property) for name in _assigned_by(x.fget)}
    return _Constructor(named, {x.name for x in named}, mentioned, rewrites, caches)


class _Record:
    """An instance in a tree. Its attributes are known by their places among the tree's leaves."""

    def __init__(self, structure: Structure, start: int, constructor: _Constructor) -> None:
        self.kind: Any = structure.type
        self.constructor = constructor
        self.parts: dict[str, tuple[Structure, range]] = {}
        for name, child in zip(structure.entries(), structure.children()):
            self.parts[name] = child, range(start, start := start + child.num_leaves)
        self.given = [x.name for x in constructor.parameters if x.name in self.parts]

    def floats(self, names: Collection[str], leaves: Sequence[Any]) -> list[int]:
        places = (at for name in names for at in self.parts[name][1])
        return [at for at in places if _is_float(leaves[at])]

    def name_at(self, place: int) -> str:
        name = next(name for name, (_, places) in self.parts.items() if place in places)
        return f"{self.kind.__name__}.{name}"

    def constructed(self, leaves: Sequence[Any], places: Collection[int]) -> list[Any]:
        """What the constructor puts at these places, if it is given these leaves."""
        args, kwargs = [], {}
        for parameter in self.constructor.parameters:
            if parameter.name in self.parts:
                child, own = self.parts[parameter.name]
                value = child.unflatten(copy.deepcopy(unfreeze(leaves[at])) for at in own)
                if parameter.kind is parameter.POSITIONAL_ONLY:
                    args.append(value)
                else:
                    kwargs[parameter.name] = value
        with _random_state_kept():
            attributes = attributes_of(callee(self.kind)(*args, **kwargs))
        found: dict[int, Any] = {}
        for name, (child, own) in self.parts.items():
            with suppress(KeyError, ValueError):  # It was set later, or replaced.
                found.update(zip(own, child.flatten_up_to(attributes[name])))
        return [found[at] if _is_float(found.get(at)) else np.float64(0) for at in places]

    def derived(self, leaves: Sequence[Any]) -> list[int]:
        """The places of the floats that follow from others."""
        if not (sources := self.floats(self.given, leaves)):
            return []
        self._refuse_bound_functions(leaves)
        for kept in self.floats(self.constructor.caches & self.parts.keys(), leaves):
            cause = f"{self.name_at(kept)} holds what a property has computed from other values"
            raise TypeError(explain(cause, "Use functools.cached_property instead."))
        others = self.floats([x for x in self.parts if x not in self.given], leaves)
        rewritten = sources if self.constructor.rewrites and len(sources) > 1 else []
        if not (others or rewritten) or not self._can_run(sources, others):
            return []
        try:
            found = self._following(leaves, sources, [*others, *rewritten])
            return [x for x in found if x in others or not self._following(leaves, [x], [x])]
        except Exception as error:  # It may need plain numbers, to check them or for `math`.
            if others and (place := self._first_to_change(leaves, sources, others)) is not None:
                cause = f"{self.name_at(place)} may be computed from other attributes"
                detail = "Its constructor fails on traced values, so no derivative can follow that."
                raise TypeError(explain(cause, detail, _CURE)) from error
            return []

    def _can_run(self, sources: list[int], others: list[int]) -> bool:
        """Whether the instance has kept all of the constructor's arguments."""
        lost = [x for x in self.constructor.parameters if x.default is x.empty]
        lost = [x for x in lost if x.name not in self.parts]
        read = self.constructor.mentioned
        if lost and others and any(self.name_at(at).split(".")[-1] in read for at in sources):
            cause = f"{self.name_at(others[0])} may be computed from other attributes"
            detail = f"That cannot be repeated, since the argument {lost[0].name} is not kept."
            raise TypeError(explain(cause, detail, _CURE))
        return not lost

    def _following(self, leaves: Sequence[Any], sources: list[int], places: list[int]) -> list[int]:
        """Which of these places have a derivative in the sources."""

        def constructed(*values: Value) -> list[Any]:
            changed = list(leaves)
            for at, value in zip(sources, values):
                changed[at] = stand_in(value, leaves[at])
            return self.constructed(changed, places)

        values = [operand(leaves[at]) for at in sources]
        _, tangents = push_forward(
            constructed, values, [Tangent(zeros(type_of(x))) for x in values]
        )
        return [at for at, tangent in zip(places, tangents) if tangent]

    def _first_to_change(
        self, leaves: Sequence[Any], sources: list[int], places: list[int]
    ) -> int | None:
        """The first place that changes with the sources, on plain numbers, or of which it may."""
        own = {at for name in self.given for at in self.parts[name][1]}
        before = [_plain(x, at) if at in own else x for at, x in enumerate(leaves)]
        after = [0.999 * x + 1e-4 if at in sources else x for at, x in enumerate(before)]
        try:
            old, new = (EVALUATION.run(self.constructed, x, places) for x in (before, after))
        except Exception:
            return places[0]
        pairs = zip(places, old, new)
        return next((at for at, a, b in pairs if not np.array_equal(a, b, equal_nan=True)), None)

    def _refuse_bound_functions(self, leaves: Sequence[Any]) -> None:
        for name, (_, places) in self.parts.items():
            for function in filter(callable, (unfreeze(leaves[at]) for at in places)):
                function = inspect.unwrap(function)
                held = [getattr(function, "__self__", None)]
                with suppress(ValueError):  # A cell may be empty.
                    held += (x.cell_contents for x in getattr(function, "__closure__", None) or ())
                if name not in self.given and self.kind in map(type, held):
                    cause = f"{self.kind.__name__}.{name} is bound to the instance that made it"
                    detail = "So it would not see the values that are being varied."
                    raise TypeError(explain(cause, detail, "Make it a method."))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float) or (is_numeric(leaf) and _dtype_kind(leaf) in "fc")


def _dtype_kind(leaf: Any) -> str:
    return "i" if isinstance(leaf, int) else operand(leaf).dtype.kind


def _plain(leaf: Any, place: int) -> Any:
    """A leaf's numbers. If they are not known yet, some that most checks will accept."""
    if not is_numeric(leaf := unfreeze(leaf)) or isinstance(leaf, int):
        return leaf
    if isinstance(value := if_known(operand(leaf)), Tracer):
        shape, dtype, _ = type_of(operand(leaf))
        value = np.full(shape, 1 - 1 / (place + 2) if dtype.kind in "fc" else 1, dtype)[()]
    return value.item() if is_weak(leaf) else value


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """A constructor that draws initial values must not move the user's streams."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def _records(structure: Structure, start: int) -> Iterator[_Record]:
    """The instances in a tree, each after those that it holds."""
    if structure.num_nodes > structure.num_leaves + 1:
        place = start
        for child in structure.children():
            if not child.is_leaf():
                yield from _records(child, place)
            place += child.num_leaves
    constructor = _constructor_of(structure.type) if structure.type else None
    if constructor is None:
        return
    if constructor.rewrites or constructor.caches or {*structure.entries()} - constructor.names:
        yield _Record(structure, start, constructor)


class DerivedAttributes:
    """The leaves of a tree that follow from others. A frozen leaf stays as it is."""

    def __init__(self, leaves: Sequence[Any], structure: Structure) -> None:
        self._found = [(x, own) for x in _records(structure, 0) if (own := x.derived(leaves))]
        self.names = {at: record.name_at(at) for record, places in self._found for at in places}
        """Each one's class and attribute, by its place among the leaves."""

    def recomputed(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves, with those that follow from others computed from them."""
        leaves = list(leaves)
        for record, places in self._found:
            for at, new in zip(places, record.constructed(leaves, places)):
                leaves[at] = _agreeing(new, leaves[at], self.names[at])
        return leaves

    def refuse(self) -> None:
        """Raise if there are any, for a solver would vary each by itself."""
        for name in self.names.values():
            raise TypeError(explain(f"{name} is computed from other attributes", _CURE))


def _agreeing(new: Any, stored: Any, name: str) -> Any:
    """The new value, provided that it is the stored one, as the function would have read that."""
    a, b = (operand(stop_gradient(operand(x))) for x in (new, stored))
    agrees = np.bool_(a.shape == b.shape)
    if agrees and a.size:
        scale = np.max(np.where(np.isfinite(b), abs(b), 0))
        is_near = abs(a - b) <= np.finfo(b.dtype).eps ** 0.6 * scale
        agrees = np.all(is_near | (a == b) | ((a != a) & (b != b)))
    cause = f"{name} is computed from other attributes, but no longer agrees with them"
    checked = require(agrees, np.int64(1), ValueError, cause, _CURE)
    return stand_in(operand(select(checked == 1, convert(operand(new), b.dtype), b)), stored)

"""Attributes that a class computes from other attributes, as in `self.w = self.m**2`.

In a tree they are leaves like any other, so a derivative in `m` would miss all that goes through
`w`. Their formulas come from the class's source, and the derivative follows those.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tangens.core.array_likes import by_class
from tangens.core.boundary import stand_in
from tangens.core.errors import explain
from tangens.core.labelled import unlabelled
from tangens.core.tracer import Tracer, if_known, is_numeric, operand
from tangens.core.types import Value
from tangens.frontend.formulas import Binding, Formula, Path, formulas_of
from tangens.primitives.elementwise import convert, select
from tangens.primitives.logic import require, stop_gradient
from tangens.tree.containers import Structure, is_record
from tangens.tree.frozen import unfreeze

_CURE = (
    "Make it a property. If it is a parameter or a state of its own, pass it to the "
    "constructor, or freeze those that it starts from once the instance is made."
)


@by_class
def _formulas_of(kind: type) -> list[Formula]:
    return formulas_of(kind)


def _part(structure: Structure, start: int, path: Path) -> tuple[Structure, range]:
    """The subtree that a path of attributes leads to or into, and the places of its leaves."""
    place = start
    for name, child in zip(structure.entries(), structure.children()) if path else ():
        if name == path[0]:
            return _part(child, place, path[1:])
        place += child.num_leaves
    return structure, range(start, start + structure.num_leaves)


def _is_float(leaf: Any) -> bool:
    return is_numeric(leaf) and not isinstance(leaf, int) and operand(leaf).dtype.kind in "fc"


class DerivedAttribute:
    """An attribute of an instance in a tree. It is known by its places among the tree's leaves."""

    def __init__(self, name: str, formula: Formula, record: Structure, start: int) -> None:
        self._formula, self._record, self._start = formula, record, start
        self.name = f"{getattr(record.type, '__name__', '')}.{name}"
        self._structure, self.places = _part(record, start, (name,))
        paths = (path for path in formula.sources if path[0] in record.entries())
        self.sources = {at for path in paths for at in _part(record, start, path)[1]}

    def _computed(self, leaves: Sequence[Any]) -> Iterator[tuple[int, Value]]:
        """What the formula gives for each of its floats."""
        own = leaves[self._start : self._start + self._record.num_leaves]
        instance = self._record.unflatten(map(unfreeze, own))
        try:
            value = self._formula.evaluate(lambda name: getattr(instance, name))
            parts = self._structure.flatten_up_to(value)
            pairs = [(at, x) for at, x in zip(self.places, parts) if _is_float(leaves[at])]
            return iter([(at, operand(unlabelled(x))) for at, x in pairs])
        except Exception as error:
            cause = f"{self.name} is computed from other attributes, and no derivative can follow"
            reason = str(error).partition("\n")[0]
            detail = f"That computation cannot be repeated: {reason}."
            raise TypeError(explain(cause, detail, _CURE)) from error

    def follow(self, leaves: list[Any]) -> None:
        """Replace its leaves by equal ones that have the formula's derivative."""
        for at, new in self._computed(leaves):
            stored, binding = operand(leaves[at]), self._formula.binding
            if not isinstance(new, Tracer):  # This part of it is a constant.
                continue
            agrees = _agrees(new, stored)
            new = convert(new, stored.dtype) if new.shape == stored.shape else stored
            if binding is Binding.ALWAYS:
                cause = f"{self.name} is computed from other attributes, but no longer agrees"
                agrees = require(agrees, np.int64(1), ValueError, f"{cause} with them", _CURE) == 1
            elif binding is Binding.BY_DEFAULT:
                # After a gradient step it would pass for one that was given, so it is refused now.
                cause = f"{self.name} is computed from other attributes, as it was not given"
                agrees = require(~agrees, np.int64(1), ValueError, cause, _CURE) != 1
            if if_known(agrees) is not np.False_:
                leaves[at] = stand_in(operand(select(agrees, new, stored)), leaves[at])

    def refuse(self, leaves: Sequence[Any]) -> None:
        """Raise if its formula holds, for a solver would vary it by itself."""
        if self._formula.binding is Binding.ALWAYS or any(
            if_known(_agrees(new, operand(leaves[at]))) is not np.False_
            for at, new in self._computed(leaves)
        ):
            raise TypeError(explain(f"{self.name} is computed from other attributes", _CURE))


def _agrees(new: Value, stored: Value) -> Value:
    a, b = (if_known(operand(stop_gradient(x))) for x in (new, stored))
    if a.shape != b.shape or not a.size:
        return np.False_ if a.shape != b.shape else np.True_
    with np.errstate(invalid="ignore"):
        scale = np.max(np.where(np.isfinite(b), abs(b), 0))
        is_near = abs(a - b) <= np.finfo(b.dtype).eps ** 0.6 * scale
    return operand(np.all(is_near | (a == b) | ((a != a) & (b != b))))


def _refuse_bound_functions(leaves: Sequence[Any], record: Structure, start: int) -> None:
    for name, child in zip(record.entries(), record.children()):
        if child.is_leaf() and callable(function := unfreeze(leaves[start])):
            function = inspect.unwrap(function)
            held = [getattr(function, "__self__", None)]
            with suppress(ValueError):  # A cell may be empty.
                held += (x.cell_contents for x in getattr(function, "__closure__", None) or ())
            own = next((x for x in held if type(x) is record.type), None)
            if own is not None and getattr(own, name, None) is unfreeze(leaves[start]):
                cause = f"{type(own).__name__}.{name} is bound to the instance that made it"
                detail = "So it would not see the values that are being varied."
                raise TypeError(explain(cause, detail, "Make it a method."))
        start += child.num_leaves


def _records(structure: Structure, start: int) -> Iterator[tuple[Structure, int]]:
    """The instances in a tree and their first places, each after those that it holds."""
    if structure.num_nodes > structure.num_leaves + 1:
        place = start
        for child in structure.children():
            if not child.is_leaf():
                yield from _records(child, place)
            place += child.num_leaves
    if structure.type and is_record(structure.type):
        yield structure, start


def derived_attributes(leaves: Sequence[Any], structure: Structure) -> list[DerivedAttribute]:
    """Those whose floats follow from other floats, each after its sources. None is frozen."""
    found = []
    records = list(_records(structure, 0))
    has_functions = bool(records) and any(callable(unfreeze(x)) for x in leaves)
    for record, start in records:
        if has_functions and any(map(_is_float, leaves[start : start + record.num_leaves])):
            _refuse_bound_functions(leaves, record, start)
        for formula in _formulas_of(record.type):  # type: ignore[arg-type]
            for name in formula.among(record.entries()):
                x = DerivedAttribute(name, formula, record, start)
                if all(any(_is_float(leaves[at]) for at in own) for own in (x.places, x.sources)):
                    found.append(x)
    return found


def leading_to(places: set[int], attributes: Sequence[DerivedAttribute]) -> list[DerivedAttribute]:
    """The attributes at these places, and those that they are computed from."""
    needed = []
    for attribute in reversed(attributes):
        if not places.isdisjoint(attribute.places):
            needed.append(attribute)
            places = places | attribute.sources
    return needed[::-1]

"""Which attributes of a class are computed from which others, going by its methods' source."""

import dis
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from types import FunctionType
from typing import Any

from tangens.core.libraries import library_of
from tangens.frontend.dataflow import ANY_OTHER, Instance
from tangens.frontend.steps import Role, Step

Path = tuple[str, ...]
_CONSTRUCTORS = "__init__", "__new__", "__post_init__", "__setstate__"


class Binding(Enum):
    """How long a formula holds."""

    ALWAYS = auto()
    """`self.w = self.m**2`, or a cache that a method fills."""
    AT_FIRST = auto()
    """It gives a starting value: it is a mere copy, or a method updates the attribute."""
    BY_DEFAULT = auto()
    """`if self.w is None: self.w = self.m**2`, in a constructor."""


class Formula:
    """How an attribute follows from the others of its instance."""

    def __init__(self, name: str, instance: Instance) -> None:
        self.name, self._instance, self._step = name, instance, instance.attributes[name]
        self.binding = Binding.ALWAYS
        while (origin := self._step.origin).role is Role.CHOICE:
            others = [x for x in origin.flows if not self._is_own(x.origin)]
            if len(others) != 1:
                break
            self._step, self.binding = others[0], Binding.BY_DEFAULT
        self.is_default = self.binding is Binding.BY_DEFAULT
        self._is_copy = _is_copy(self._step)
        if self._is_copy:
            self.binding = Binding.AT_FIRST
        self.is_update = self.is_drawn = False
        """Whether it takes in the attribute's own earlier value, and whether a random draw."""
        self.sources = set(self._sources(self._step, (), set()))
        """The attributes whose numbers reach it, and theirs in turn, as in `("inner", "m")`."""

    def among(self, names: Sequence[str]) -> list[str]:
        """Which of an instance's attributes it is for."""
        if self.name == ANY_OTHER:
            return [name for name in names if name not in self._instance.attributes]
        return [self.name] if self.name in names else []

    def _is_own(self, step: Step) -> bool:
        return _is_alike(self.name, step.parameter) and not step.flows

    def _holder(self, step: Step) -> str | None:
        """The other attribute that has this value when the method ends."""
        instance, origin = self._instance, step.origin
        if step.role is Role.READ and step.name != self.name:
            return step.name if instance.held(step.name).origin is origin else None
        if step is not origin or not (step.flows or step.parameter):
            return None
        names = [name for name, x in instance.attributes.items() if x.origin is origin]
        namesakes = [name for name in names if _is_alike(name, step.parameter)]
        # Two that are set to one value, as in `self.a = self.b = start`, are both parameters.
        names = namesakes if self._is_copy or namesakes or self.name in names else names
        return next((name for name in names if name != self.name), None)

    def _sources(self, step: Step, path: Path, seen: set[tuple[Step, Path]]) -> Iterator[Path]:
        if (step, path) in seen:
            return
        seen.add((step, path))
        self.is_drawn |= step.role is Role.DRAW
        self.is_update |= step.role is Role.READ and step.origin.parameter == step.name == self.name
        if holder := self._holder(step):
            yield holder, *path
            return
        if step.role is Role.PARAMETER:
            self.is_update |= self._is_own(step) and step is not self._step.origin
            # An argument may be kept in other units, say.
            yield from ((x,) for x in self._instance.attributes if _is_alike(x, step.parameter))
        path = path if step.role in (Role.READ, Role.MEMBER) else ()
        for source in step.flows:
            yield from self._sources(source, (step.name,) * (step.role is Role.MEMBER) + path, seen)

    def evaluate(self, read: Callable[[str], Any]) -> Any:
        """The attribute's value, given the others. It runs only operators and libraries' code."""

        @cache
        def value(step: Step) -> Any:
            if holder := self._holder(step):
                return read(holder)
            if step.role is Role.PARAMETER and not step.flows:
                raise LookupError(f"the argument {step.name} is not kept as it was given")
            if step.function is None:
                raise NotImplementedError("it takes a loop, a write in place or unknown code")
            return step.function(*map(value, step.inputs))

        return value(self._step)


def _is_alike(attribute: str, parameter: str | None) -> bool:
    return parameter is not None and attribute.strip("_") == parameter.strip("_")


def _is_copy(step: Step) -> bool:
    origin = step.origin
    if step.role is Role.READ or origin.role is Role.PARAMETER:
        return not (origin.role is Role.PARAMETER and origin is step and origin.flows)
    if step.role in (Role.CONVERSION, Role.DISPLAY, Role.FILL, Role.MEMBER):
        return all(_is_copy(x) or not x.flows for x in step.flows)
    return False


def _methods_that_assign(kind: type) -> Iterator[FunctionType]:
    members = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
    for name, member in members.items():
        method: Any = member.fget if isinstance(member, property) else member
        is_users = type(method) is FunctionType and not library_of(method)
        assigns = is_users and (_has(method, "STORE_ATTR") or _fills_entries(method))
        if assigns and name not in _CONSTRUCTORS:
            yield method


def _has(method: FunctionType, opcode: str) -> bool:
    return dis.opmap[opcode] in method.__code__.co_code[::2]


def _fills_entries(method: FunctionType) -> bool:
    """As `if key not in self.cache: self.cache[key] = ...` does."""
    return _has(method, "CONTAINS_OP") and _has(method, "STORE_SUBSCR")


def _formulas(instance: Instance) -> list[Formula]:
    return [Formula(name, instance) for name in list(instance.attributes)]


def formulas_of(kind: type) -> list[Formula]:
    """The formulas of a class's attributes, each after those that it reads.

    An attribute that is drawn at random has none, nor has one that only converts its own argument.
    """
    constructed = Instance(kind).construct()
    found = {x.name: x for x in _formulas(constructed)}
    updated = set()
    for method in _methods_that_assign(kind):
        if method.__code__ not in constructed.inlined:
            (instance := Instance(kind)).run(method)
            filled = {
                x: y for x, y in instance.before.items() if y.flows and _fills_entries(method)
            }
            instance.attributes = filled | instance.attributes
            for formula in _formulas(instance):
                if formula.is_update:
                    updated.add(formula.name)
                elif formula.sources and (formula.is_default or formula.name in filled):  # A cache.
                    found.pop(formula.name, None)
                    found[formula.name] = formula
                    if formula.binding is Binding.BY_DEFAULT:
                        formula.binding = Binding.ALWAYS
    for name, formula in found.items():
        formula.sources = {path for path in formula.sources if path[0] != name}
        if name in updated:
            formula.binding = Binding.AT_FIRST
    return [x for x in found.values() if x.sources and not (x.is_update or x.is_drawn)]

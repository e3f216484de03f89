"""What the values that one place can hold have in common, where paths meet.

A pattern is the part that is known while tracing. The rest are its leaves, which are operands of
the branch or the loop. Patterns only ever get more general, so a loop's reach a fixed point.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tangens.core.interpreter import Interpreter, current
from tangens.core.tracer import ANY_INTEGER, Bounds, Box, Tracer, is_weak, operand, weakened
from tangens.core.types import DTYPES, INT64, Type, Value, type_of
from tangens.numpy.dispatch import as_dtype
from tangens.numpy.dynamic.array import DynamicArray
from tangens.numpy.masked import MaskedSelection
from tangens.numpy.rows import has_rows, numbers_of
from tangens.primitives.indexing import read_row
from tangens.primitives.integers import bounds_of, converted
from tangens.primitives.linear import zeros
from tangens.recording.facts import ATOMS, MISSING, same
from tangens.recording.libraries import is_plain
from tangens.statements.choices import Choice, is_label, parts_of
from tangens.statements.places import MaybeBound
from tangens.statements.runs import Run
from tangens.tree.containers import common_structure, flatten_in_order, is_same_structure
from tangens.twins.sequences import one_of_each

ANY: Any = object()
"""A value that will never be read, and the pattern of nothing but those."""


@dataclass(frozen=True, eq=False)
class Same:
    """One and the same value on each path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and same(self.value, other.value)


@dataclass(frozen=True)
class Leaf:
    type: Type
    is_weak: bool = False
    is_array: bool = False
    bounds: Bounds = ANY_INTEGER

    def __str__(self) -> str:
        if self.is_weak:
            return type(self.type.dtype.type(0).item()).__name__
        return f"an array {self.type}" if self.is_array else str(self.type)

    def operand(self, value: Any) -> Value:
        return operand(zeros(self.type)) if value is ANY else converted(value, self.type.dtype)

    def wrap(self, value: Value) -> Any:
        if self.is_array:
            return Box(value)
        return weakened(value, self.bounds) if self.is_weak else value


@dataclass(frozen=True)
class Tree:
    structure: Any
    children: tuple["Pattern", ...]


@dataclass(frozen=True)
class Maybe:
    """A variable that some paths leave unassigned. Its first leaf says whether it has a value."""

    inner: "Pattern"


@dataclass(frozen=True)
class Either:
    """A `Choice`. Its first leaf is the number of the option that it holds."""

    options: tuple["Pattern", ...]


@dataclass(frozen=True)
class Vector:
    """A long list or tuple of numbers, which is one leaf."""

    kind: type
    number: Leaf
    length: int

    @property
    def leaf(self) -> Leaf:
        return Leaf(Type((self.length,), self.number.type.dtype))


Pattern: TypeAlias = Same | Leaf | Tree | Maybe | Either | Vector
TAG = Leaf(Type((), INT64))
_MOST_OPTIONS = 16
_FLAG = Leaf(Type((), np.dtype(bool)))


class Mismatch(Exception):
    """Two values have no pattern in common. Its arguments describe them."""


def leaf_of(value: Any) -> Leaf | None:
    """The pattern of a number or an array by itself."""
    kind = type(value)
    is_numpy = (kind in ATOMS or kind is np.ndarray) and getattr(value, "dtype", None) in DTYPES
    if not (is_numpy or issubclass(kind, Tracer) or kind in (bool, int, float, complex)):
        return None
    found = value.type if isinstance(value, Tracer) else type_of(operand(value))
    bounds = bounds_of(value) if is_weak(value) and found.dtype.kind in "bi" else ANY_INTEGER
    is_array = kind is np.ndarray or issubclass(kind, Box) or bool(found.shape)
    return Leaf(found, is_weak(value), is_array, bounds)


def _common(a: Leaf, b: Leaf) -> Leaf:
    """A number may become a wider kind of number, since its type cannot be left to run time."""
    if a.is_array or b.is_array:
        if a != b:
            raise Mismatch(a, b)
        return a
    examples = (x.type.dtype.type(0).item() if x.is_weak else x.type.dtype for x in (a, b))
    dtype = np.result_type(*examples)
    for x in (a, b):
        is_widened = not x.is_weak and x.type.dtype != dtype
        could_wrap = x.is_weak and dtype.kind in "iu" and not np.can_cast(np.int32, dtype)
        if could_wrap or (is_widened and (x.type.dtype.kind, dtype.char) not in _EXACT):
            raise Mismatch(a, b)
    weak = a.is_weak and b.is_weak
    bounds = min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    return Leaf(
        Type((), dtype), weak, False, bounds if weak and dtype.kind in "bi" else ANY_INTEGER
    )


_EXACT = {("i", "d"), ("i", "D"), ("f", "D")}


class _Instance(NamedTuple):
    """The structure of an object of the user's own class, which is no tree."""

    type: Any
    names: tuple[str, ...]

    def unflatten(self, children: list[Any]) -> Any:
        vars(instance := self.type.__new__(self.type)).update(zip(self.names, children))
        return instance


class _Selected(NamedTuple):
    """The structure of `x[mask]`, whose children are all of `x` and the mask."""

    axes_after: int
    type: Any = MaskedSelection

    def unflatten(self, children: list[Any]) -> Any:
        whole, mask = children
        return MaskedSelection(whole, mask, self.axes_after)


def _is_instance(kind: type) -> bool:
    is_ordinary = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")  # type: ignore[comparison-overlap]
    has_dict = kind.__dictoffset__ and not getattr(kind, "__slots__", ())
    return kind is SimpleNamespace or bool(is_plain(kind) and is_ordinary and has_dict)


def children_of(value: Any) -> tuple[list[Any], Any] | None:
    if type(value) in ATOMS or issubclass(type(value), Tracer | np.ndarray | Choice):
        return None
    if type(value) is MaskedSelection:
        return [value.whole, value.mask], _Selected(value.axes_after)
    if type(value) is Run:
        return value.children, value.form
    children, structure = flatten_in_order(value, lambda x: x is not value)
    if not structure.is_leaf():
        return children, structure
    if _is_instance(type(value)):
        return [*vars(value).values()], _Instance(type(value), tuple(vars(value)))
    return None


class Joiner:
    """Generalizes patterns for use under the interpreter `outer`."""

    def __init__(
        self,
        outer: Interpreter,
        is_outside: Callable[[Any], bool],
        may_choose: Callable[[], bool],
        is_loop: bool,
    ) -> None:
        self._may_choose = may_choose
        self._outer, self._is_outside, self._is_loop = outer, is_outside, is_loop

    def joined(self, pattern: Pattern, value: Any) -> Pattern:
        if value is ANY or (type(pattern) is Same and same(pattern.value, value)):
            return pattern
        if pattern is ANY:
            return self._lifted(value)
        if type(pattern) is Same and _is_unsure(pattern.value):
            pattern = self._opened(pattern.value)
        if type(pattern) is Maybe or _is_unsure(value):
            inner = pattern.inner if type(pattern) is Maybe else pattern
            return Maybe(self.joined(inner, _parts(value)[1]))
        if type(pattern) is Same and type(pattern.value) is Choice:
            pattern = self._opened(pattern.value, Same)
        if type(pattern) is Either or type(value) is Choice:
            return self._either(pattern, value)
        if _are_options(_kind(pattern), _kind(value)) and self._may_choose():
            return self._either(pattern, value)
        if vector := _joined_vector(pattern, value):
            return vector
        if type(pattern) is Same:
            opened = self._opened(pattern.value, Same)
            if type(opened) is Same:
                raise Mismatch(_described(pattern.value), _described(value))
            pattern = opened
        if type(pattern) is Leaf and (leaf := leaf_of(value)):
            return self.bounded(_common(pattern, leaf))
        children, structure = children_of(value) or ([], None)
        if type(pattern) is Tree and is_same_structure(structure, pattern.structure):
            structure = common_structure(structure, pattern.structure)
            return Tree(structure, tuple(map(self.joined, pattern.children, children)))
        raise Mismatch(_described(pattern), _described(value))

    def _either(self, pattern: Pattern, value: Any) -> Either:
        options = list(pattern.options) if type(pattern) is Either else [pattern]
        for option in _options_of(value)[1]:
            if (at := _place_among(options, option)) is not None:
                options[at] = self.joined(options[at], option)
            elif len(options) < _MOST_OPTIONS:
                options.append(self._lifted(option))
            else:
                raise Mismatch(f"one of {len(options)} values", _described(option))
        return Either(tuple(options))

    def repeated(self, value: Any) -> Pattern:
        """The pattern of a value that each step of a loop makes anew, unless it is from outside."""
        is_tracer = issubclass(type(value), Tracer)
        if is_tracer or is_label(value) or type(value) in ATOMS or self._is_outside(value):
            return self._lifted(value)
        if type(opened := self._opened(value, self.repeated)) is Same:
            raise Mismatch(f"a new {type(value).__name__}", "another")
        return opened

    def bounded(self, leaf: Leaf) -> Leaf:
        return (
            replace(leaf, bounds=ANY_INTEGER)
            if self._is_loop and leaf.type.dtype == INT64
            else leaf
        )

    def _lifted(self, value: Any) -> Pattern:
        """The pattern of one value, which must hold no tracer of the block that made it."""
        if issubclass(type(value), Tracer):
            is_outer = value.interpreter in self._outer.lineage
            return Same(value) if is_outer else self._opened(value)
        if isinstance(value, DynamicArray) and not self._is_outside(value):
            raise Mismatch("an array whose length is traced", "needed after the block")
        if type(value) is np.ndarray and self._is_made_by_step(value):
            return self._opened(value)
        if type(value) in ATOMS or type(value) is np.ndarray or value is MISSING:
            return Same(value)
        if type(value) is Choice and parts_of(value)[0].interpreter in self._outer.lineage:
            return Same(value)
        if self._is_outside(value) and not isinstance(value, tuple):
            return Same(value)
        if has_rows(value) and all(map(self._is_outer, value)):
            return Same(value)
        opened = self._opened(value)
        parts = opened.children if type(opened) is Tree else [opened]
        return Same(value) if all(type(x) is Same for x in parts) else opened

    def _is_made_by_step(self, array: Any) -> bool:
        """The next step of the loop would make another."""
        return self._is_loop and current() is not self._outer and not self._is_outside(array)

    def _is_outer(self, item: Any) -> bool:
        is_tracer = issubclass(type(item), Tracer)
        return item.interpreter in self._outer.lineage if is_tracer else type(item) in ATOMS

    def _opened(self, value: Any, of_child: Callable[[Any], Pattern] | None = None) -> Pattern:
        if _is_unsure(value):
            return Maybe(self.joined(ANY, _parts(value)[1]))
        if type(value) is Choice:
            return Either(tuple(map(of_child or self._lifted, parts_of(value)[1])))
        if leaf := leaf_of(value):
            return self.bounded(leaf)
        if has_rows(value) and (vector := _vector(type(value), value)):
            return vector
        if found := children_of(value):
            return Tree(found[1], tuple(map(of_child or self._lifted, found[0])))
        return Same(value)


def _vector(kind: type, items: Sequence[Any], *others: Leaf) -> Vector | None:
    """The pattern of these numbers, or patterns of numbers, if it can also hold the `others`."""
    values = [x.value if type(x) is Same else x for x in items]
    own = {x for x in values if type(x) is Leaf}
    found = {*own, *others, *map(leaf_of, one_of_each([x for x in values if type(x) is not Leaf]))}
    if kind not in (list, tuple) or any(x is None or x.is_array for x in found):
        return None
    try:
        number = reduce(_common, sorted(filter(None, found), key=lambda x: not x.is_weak))
    except Mismatch:
        return None
    return Vector(kind, replace(number, bounds=ANY_INTEGER), len(items))


def _joined_vector(pattern: Pattern, value: Any) -> Vector | None:
    old = pattern.value if type(pattern) is Same else None
    if type(pattern) is Vector:
        before: Any = pattern
    elif not (has_rows(value) or has_rows(old)):
        return None
    elif type(pattern) is Tree:
        before = _vector(pattern.structure.type, pattern.children)
    else:
        before = _vector(type(old), old) if type(old) in (list, tuple) and old else None
    if not before or type(value) is not before.kind or len(value) != before.length:
        return None
    return _vector(before.kind, value, before.number)


def _kind(value: Any) -> Any:
    """What the values of one option have in common: a label, "number", "array" or "other"."""
    value = value.value if type(value) is Same else value
    if is_label(value):
        return Same(value)
    leaf = value if type(value) is Leaf else leaf_of(value)
    return ("array" if leaf.is_array else "number") if leaf else "other"


def _are_options(a: Any, b: Any) -> bool:
    """Whether two kinds may be those of one `Choice`. A sum of arrays often starts as a number."""
    return a != b and (Same in (type(a), type(b)) or {a, b} == {"array", "number"})


def _options_of(value: Any) -> tuple[Any, tuple[Any, ...]]:
    return parts_of(value) if type(value) is Choice else (None, (value,))


def _place_among(options: Sequence[Pattern], value: Any) -> int | None:
    kind = _kind(value)
    return next((at for at, x in enumerate(options) if not _are_options(_kind(x), kind)), None)


def _is_unsure(value: Any) -> bool:
    return value is MISSING or type(value) is MaybeBound


def _parts(value: Any) -> tuple[Any, Any]:
    """Whether a variable that holds this is bound, and to what."""
    if value is MISSING or value is ANY:
        return np.False_, ANY
    return tuple(value) if type(value) is MaybeBound else (np.True_, value)


def _described(value: Any) -> str:
    if type(value) is Vector:
        return f"a {value.kind.__name__} of {value.length} numbers"
    if type(value) is Tree:
        return f"a {value.structure.type.__name__} of {len(value.children)}"
    if (leaf := value if type(value) is Leaf else leaf_of(value)) is not None:
        return str(leaf)
    if found := children_of(value):
        return f"a {type(value).__name__} of {len(found[0])}" if value is not None else "None"
    return repr(value) if type(value) in ATOMS else f"a {type(value).__name__}"


def leaves(pattern: Pattern, value: Any, opened: list[Any]) -> Iterator[tuple[Leaf, Any]]:
    """Each leaf, with its part of a value that fits. The containers on the way join `opened`."""
    if type(pattern) is Leaf:
        yield pattern, value
    elif type(pattern) is Maybe:
        is_bound, inner = _parts(value)
        yield _FLAG, is_bound
        yield from leaves(pattern.inner, inner, opened)
    elif type(pattern) is Vector:
        opened += [] if value is ANY else [value]
        yield pattern.leaf, value if value is ANY else as_dtype(value, pattern.leaf.type.dtype)
    elif type(pattern) is Either:
        tag, options = (None, ()) if value is ANY else _options_of(value)
        places: list[Any] = [_place_among(pattern.options, x) for x in options]
        if tag is None:
            tag = np.int64(places[0]) if places else ANY
        elif places != list(range(len(places))):
            tag = operand(read_row(np.array(places), tag))
        yield TAG, tag
        held = dict(zip(places, options))
        for at, option in enumerate(pattern.options):
            yield from leaves(option, held.get(at, ANY), opened)
    elif type(pattern) is Tree:
        found = None if value is ANY else children_of(value)
        opened += [value] if found else []
        for at, child in enumerate(pattern.children):
            yield from leaves(child, found[0][at] if found else ANY, opened)


def built(pattern: Pattern, parts: Iterator[Any], made: list[Any]) -> Any:
    """The value that has these parts for its leaves. Its new containers join `made`."""
    if type(pattern) is Leaf:
        return next(parts)
    if type(pattern) is Maybe:
        is_bound, value = next(parts), built(pattern.inner, parts, made)
        if isinstance(is_bound, Tracer):
            return MaybeBound(is_bound, value)
        return value if is_bound else MISSING
    if type(pattern) is Vector:
        made.append(pattern.kind(numbers_of(next(parts), pattern.number.is_weak)))
        return made[-1]
    if type(pattern) is Either:
        tag, options = next(parts), [built(x, parts, made) for x in pattern.options]
        return Choice(tag, options) if isinstance(tag, Tracer) else options[tag]
    if type(pattern) is Tree:
        made.append(pattern.structure.unflatten([built(x, parts, made) for x in pattern.children]))
        return made[-1]
    return pattern.value if type(pattern) is Same else MISSING

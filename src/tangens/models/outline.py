"""A tree as a list of its parts, parents first, from which each printed form is made."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from tangens.core.tracer import Tracer
from tangens.core.types import Type
from tangens.models.fields import fields
from tangens.models.parts import Level, level_of
from tangens.tree.containers import IsLeaf, flatten_open
from tangens.tree.frozen import is_frozen, unfreeze


class OutlineRow(NamedTuple):
    value: Any
    """The part itself, unfrozen."""
    depth: int = 0
    parent: int | None = None
    key: Any = None
    name: str = ""
    """The last step of its path, such as `.bias`."""
    is_last: bool = True
    is_frozen: bool = False
    children: int | None = None
    """How many of its children are listed. None for a leaf."""
    is_cut: bool = False
    """Whether it has children below the depth that was asked for."""

    @property
    def mark(self) -> str:
        return "#" if self.is_frozen else ""


def outline(tree: Any, depth: float, is_leaf: IsLeaf, shows_all: bool = False) -> list[OutlineRow]:
    """The parts down to `depth`. Fields with `repr=False` are left out, unless it `shows_all`."""
    flatten_open(tree, is_leaf)  # This raises if the tree contains itself.
    parts: list[OutlineRow] = []
    pending = [OutlineRow(tree)]
    while pending:
        part = pending.pop()
        part = part._replace(value=unfreeze(part.value), is_frozen=is_frozen(part.value))
        level = None if part.value is None else level_of(part.value, is_leaf)
        if level:
            rows = _rows(part.value, level, shows_all)
            shown = rows if part.depth < depth else []
            part = part._replace(children=len(shown), is_cut=len(shown) < len(rows))
            pending += [
                OutlineRow(child, part.depth + 1, len(parts), key, name, is_last=not place)
                for place, (key, name, child) in enumerate(reversed(shown))
            ]
        parts.append(part)
    return parts


def _rows(container: Any, level: Level, shows_all: bool) -> list[tuple[Any, str, Any]]:
    rows = list(zip(level.keys, level.names, level.children))
    is_sorted = level.structure.type.__module__ in ("builtins", "collections")
    if isinstance(container, dict) and is_sorted:  # Show the keys in the dict's own order.
        order = {key: place for place, key in enumerate(container)}
        return sorted(rows, key=lambda row: order[row[0]])
    declared: Any = fields(container)
    if dataclasses.is_dataclass(container):
        declared = dataclasses.fields(container)
    hidden = set() if shows_all else {x.name for x in declared if not x.repr}
    return [row for row in rows if row[0] not in hidden]


def type_name(value: Any) -> str:
    """Such as `f32[3]` or `int`."""
    if isinstance(value, np.ndarray | np.generic | Tracer) and value.dtype.kind in "biufc":
        return str(Type(value.shape, value.dtype))
    return type(value).__name__


def leaf_repr(leaf: Any) -> str:
    """A leaf in short: an array by its type and statistics, a function by its name."""
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc":
        return type_name(leaf) + (_statistics(leaf) if leaf.shape else f"({leaf!s})")
    return leaf.__name__ if callable(leaf) and hasattr(leaf, "__name__") else repr(leaf)


def _statistics(array: Any) -> str:
    if not array.size or array.dtype.kind in "bc":
        return ""
    with np.errstate(all="ignore"):
        low, high = array.min(), array.max()
        largest = max(abs(float(low)), abs(float(high)))
        unit = largest if 0 < largest < np.inf else 1.0  # So that no square overflows.
        scaled = np.divide(array, unit, dtype=np.float64)
        mean, deviation = scaled.mean() * unit, scaled.std() * unit
    style = ".2f" if 0.01 <= unit < 1e6 else ".2e"
    ends = f"{low:{style}},{high:{style}}" if array.dtype.kind == "f" else f"{low},{high}"
    return f"(μ={mean:{style}}, σ={deviation:{style}}, ∈[{ends}])"  # noqa: RUF001


def one_line(text: str) -> str:
    """The text with escapes for line breaks and other characters that do not print."""
    return "".join(x if x.isprintable() else repr(x)[1:-1] for x in text)

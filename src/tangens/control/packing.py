"""Passing a mix of values, slopes and symbolic zeros through a body, which takes only values."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from tangens.core.slope import Slope, Zeros
from tangens.core.tracer import operand
from tangens.core.types import Value

Item: TypeAlias = Any
"""A value, a `Slope` or None."""
Kind: TypeAlias = tuple[Zeros, int] | Literal["value"] | None
"""For a slope, its `zeros` and `hazards`. Its masks are dropped."""
Pattern: TypeAlias = tuple[Kind, ...]


def pack(items: Iterable[Item]) -> tuple[list[Value], Pattern]:
    """The values in the items, and the pattern from which `unpack` rebuilds the items."""
    values: list[Value] = []
    pattern: list[Kind] = []
    for item in items:
        if item is None:
            pattern.append(None)
        else:
            values.append(item.value if isinstance(item, Slope) else operand(item))
            pattern.append((item.zeros, item.hazards) if isinstance(item, Slope) else "value")
    return values, tuple(pattern)


def unpack(values: Iterable[Value], pattern: Pattern) -> list[Item]:
    rest = iter(values)
    return [
        None if kind is None else next(rest) if kind == "value" else Slope(next(rest), *kind)
        for kind in pattern
    ]


def cut(items: Sequence[Any], *lengths: int) -> list[list[Any]]:
    """Consecutive pieces of these lengths, and then the rest."""
    pieces, start = [], 0
    for length in lengths:
        pieces.append(list(items[start : start + length]))
        start += length
    return [*pieces, list(items[start:])]

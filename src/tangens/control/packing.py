"""Passing a mix of values, slopes and symbolic zeros through a body, which takes only values."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from tangens.core.slope import Mask, Slope, Zeros
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.linear import broadcast

Item: TypeAlias = Any
"""A value, a `Slope` or None."""
Kind: TypeAlias = tuple[Zeros, int, bool] | Literal["value"] | None
"""For a slope: its `zeros`, its `hazards`, and whether its support follows its value."""
Pattern: TypeAlias = tuple[Kind, ...]


def pack(items: Iterable[Item], with_support: bool = False) -> tuple[list[Value], Pattern]:
    """The values in the items, and the pattern from which `unpack` rebuilds the items.

    A slope that leaves its support behind has all of its zeros taken for structural ones.
    """
    values: list[Value] = []
    pattern: list[Kind] = []
    for item in items:
        if isinstance(item, Slope):
            support = item.support if with_support and item.zeros else None
            values.append(item.value)
            values += [operand(broadcast(support.get(), item.value.shape))] if support else []
            pattern.append((item.zeros, item.hazards, bool(support)))
        else:
            values += [] if item is None else [operand(item)]
            pattern.append(None if item is None else "value")
    return values, tuple(pattern)


def unpack(values: Iterable[Value], pattern: Pattern) -> list[Item]:
    rest = iter(values)

    def slope(zeros: Zeros, hazards: int, has_support: bool) -> Slope:
        value, support = next(rest), next(rest) if has_support else None
        return Slope(value, zeros, hazards, Mask(lambda: support) if has_support else None)

    return [kind and (next(rest) if kind == "value" else slope(*kind)) for kind in pattern]


def cut(items: Sequence[Any], *lengths: int) -> list[list[Any]]:
    """Consecutive pieces of these lengths, and then the rest."""
    pieces, start = [], 0
    for length in lengths:
        pieces.append(list(items[start : start + length]))
        start += length
    return [*pieces, list(items[start:])]

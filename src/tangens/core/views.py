"""Traced arrays that share their elements with another, as NumPy's views do."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from tangens.core.interpreter import current
from tangens.core.tracer import Box, operand
from tangens.core.types import Value


class Lens(NamedTuple):
    """How a view is taken from its base, put back into it, and laid out in its memory."""

    get: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]
    layout: Callable[[Any], Any]
    has_static_indices: bool = True
    reorders: bool = False


class View(Box):
    """A slice or rearrangement of another box, its base. A write to either shows in both."""

    __slots__ = ("_root", "_root_value", "base", "has_static_indices", "lens", "may_be_reordered")
    may_be_strided = True
    may_be_reordered: bool

    def __init__(self, base: Box, lens: Lens, locked: str = "") -> None:
        Box.__init__(self, operand(lens.get(operand(base))), locked)
        self.base, self.lens, base.has_views = base, lens, True
        self.has_static_indices = base.has_static_indices and lens.has_static_indices
        self.may_be_reordered = base.may_be_reordered or lens.reorders
        self._root = base.root
        self._root_value = self._root.value

    @property
    def root(self) -> Box:
        return self._root

    def _path(self) -> list[View]:
        """The views from the root down to this one."""
        views = [self]
        while isinstance(views[-1].base, View):
            views.append(views[-1].base)
        return views[::-1]

    def unwrap(self) -> Value:
        """Its elements, which are taken from the root again if that has been written to."""
        if self._root.value is self._root_value and self.interpreter in current().lineage:
            return self.value
        value = operand(self._root)
        for view in self._path():
            value = operand(view.lens.get(value))
        if self.interpreter is current():
            self._root_value, self.value = self._root.value, value
        return value

    def layout(self) -> Any:
        return reduce(
            lambda layout, view: view.lens.layout(layout), self._path(), self._root.layout()
        )

    def write(self, value: Value) -> None:
        """Put the elements into the base, that into its base, and so on up to the root."""
        for view in reversed(self._path()):
            if view.locked:
                Box.write(view, value)
            value = operand(view.lens.put(view.base.unwrap(), value))
        self._root.write(value)

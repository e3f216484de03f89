"""A function as it was traced for one kind of arguments, and its entry points."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tangens.compiler.entry import Entry, Writes, admissible, make_entry
from tangens.compiler.guards import Guards
from tangens.compiler.invocation import Function, Invocation
from tangens.compiler.native.table import Table
from tangens.compiler.pipeline import compile_graph
from tangens.compiler.routes import Route, make_route
from tangens.compiler.shortcuts import make_builder
from tangens.control.call import Traced, call
from tangens.core.boundary import Arguments, Leaves
from tangens.core.caching import cached_property
from tangens.core.effects import no_side_effects
from tangens.core.interpreter import EVALUATION, current, nan_watch
from tangens.core.tracer import operand
from tangens.tree.containers import noting_classes, static_parts


class Specialization:
    """A function traced for one key, with guards on all else that it read."""

    def __init__(self, function: Function, invocation: Invocation) -> None:
        self.statics = invocation.statics
        self.roots = [function, *self.statics.values(), *static_parts(invocation.structure)]
        with no_side_effects("jit", *self.roots), noting_classes() as self._flattened:
            self.traced = Traced(
                "jit", invocation.applied(function), Arguments((invocation.inputs, {}))
            )
        self.watch()

    def watch(self) -> None:
        self.guards = Guards(self.roots, self._flattened)
        self._entry: Entry | None = None
        self.known_route: Route | None = None

    @cached_property
    def program(self) -> Any:
        return compile_graph(self.traced.graph)

    def run(self, invocation: Invocation) -> Any:
        """Its guards have just been checked."""
        traced = self.traced
        if current() is not EVALUATION or nan_watch():
            operands = [*map(operand, invocation.inputs), *traced.captured]
            outputs = current().apply(call, operands, {"body": traced.graph, "checkpoint": False})
            return traced.finish(outputs, invocation.inputs, self.roots)
        leaves = self._leaves(invocation)
        result = self._guarded_entry(invocation)(*leaves)
        if result is NotImplemented:  # Compiling, or another thread, has changed something since.
            result = self._new_entry(invocation, Table())(*leaves)
        return traced.finish(result, invocation.inputs, self.roots) if traced.written else result

    def route(self, invocation: Invocation) -> Route:
        if not self.known_route:
            given = invocation.args, invocation.kwargs, invocation.static, len(invocation.leaves)
            entry_of = self._writing_entry if self.traced.written else self._guarded_entry
            self.known_route = make_route(entry_of(invocation), *given)
        return self.known_route

    def _leaves(self, invocation: Invocation) -> list[Any]:
        return [
            self.statics[at] if at in self.statics else admissible(x)
            for at, x in enumerate(invocation.leaves)
        ]

    def _guarded_entry(self, invocation: Invocation) -> Entry:
        self._entry = self._entry or self._new_entry(invocation, self.guards.table)
        return self._entry

    def _new_entry(self, invocation: Invocation, guards: Table) -> Entry:
        """If the function writes to its arguments, this returns every output."""
        finish = tuple if self.traced.written else _assembler(self.traced.result)
        return self._entry_maker(invocation)(finish, guards)

    def _writing_entry(self, invocation: Invocation) -> Entry:
        """This writes to the arguments itself, so it must get the caller's own arrays."""
        finish, writes = (
            _assembler(self.traced.result),
            Writes(self.traced.written, self.guards.arrays),
        )
        return self._entry_maker(invocation)(finish, self.guards.table, writes)

    def _entry_maker(self, invocation: Invocation) -> Callable[..., Entry]:
        leaves = self._leaves(invocation)
        return partial(make_entry, self.program, leaves, invocation.is_input, self.traced.captured)


def _assembler(result: Leaves) -> Callable[[Any], Any] | None:
    """The quickest way from a tuple of outputs to the result. None if that is one output."""
    structure = result.structure
    if not result.is_all_operands:
        return result.rebuild
    if structure.type is tuple and structure.is_one_level():
        return tuple
    return None if structure.is_leaf() else make_builder(structure, tuple) or structure.unflatten

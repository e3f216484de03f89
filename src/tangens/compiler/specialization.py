"""A function as it was traced for one kind of arguments, and its entry points."""

from __future__ import annotations

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from tangens.compiler.entry import Finish, admissible, make_entry, program_of
from tangens.compiler.guards import Guards
from tangens.compiler.invocation import Invocation
from tangens.compiler.native.calling import Guard
from tangens.control.call import TracedFunction, call
from tangens.core.boundary import Arguments, Leaves
from tangens.core.caching import cached_property
from tangens.core.effects import no_side_effects
from tangens.core.interpreter import EVALUATION, current
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import operand
from tangens.core.types import Function
from tangens.tree.containers import noting_classes, static_parts
from tangens.tree.unpacking import unpacker

FastPath = tuple[tuple[str, ...], Function]
"""The names of a call's keyword arguments, and a function that takes their values after the rest.

The function returns NotImplemented, with nothing done, for a call that it was not made for.
"""


class Specialization:
    """A function traced for one key, with guards on all else that it read."""

    def __init__(self, function: Function, invocation: Invocation) -> None:
        self.statics = invocation.statics
        self.roots = [function, *self.statics.values(), *static_parts(invocation.structure)]
        with no_side_effects("jit", *self.roots), noting_classes() as self._flattened:
            self.traced = TracedFunction(
                "jit", invocation.applied(function), Arguments((invocation.inputs, {}))
            )
        self.watch()

    def watch(self) -> None:
        """Guard all that the function reaches, with the values that it has now."""
        self.guards = Guards(self.roots, self._flattened)
        self._entry: Function | None = None
        self.known_fast_path: FastPath | None = None

    @cached_property
    def program(self) -> Any:
        """A `Program`, or whatever a subclass compiles for its device."""
        return program_of(self.traced.graph)

    def run(self, invocation: Invocation) -> object:
        """Call it by the slow path. Its guards have just been checked."""
        traced = self.traced
        if current() is not EVALUATION:
            operands = [*map(operand, invocation.inputs), *traced.captured]
            outputs = current().apply(call, operands, {"body": traced.graph, "checkpoint": False})
            return traced.finish(outputs, invocation.inputs, self.roots)
        leaves = self._leaves(invocation)
        result = self._guarded_entry(invocation)(*leaves)
        if result is NotImplemented:  # Compiling, or another thread, has changed something since.
            result = self._new_entry(invocation, ())(*leaves)
        return traced.finish(result, invocation.inputs, self.roots) if traced.written else result

    def fast_path(self, invocation: Invocation) -> FastPath:
        if not self.known_fast_path:
            entry_of = self._writing_entry if self.traced.written else self._guarded_entry
            self.known_fast_path = (
                tuple(invocation.kwargs),
                of_trees(entry_of(invocation), invocation),
            )
        return self.known_fast_path

    def _leaves(self, invocation: Invocation) -> list[object]:
        return [
            self.statics[at] if at in self.statics else admissible(x)
            for at, x in enumerate(invocation.leaves)
        ]

    def _guarded_entry(self, invocation: Invocation) -> Function:
        self._entry = self._entry or self._new_entry(invocation, self.guards.native)
        return self._entry

    def _new_entry(self, invocation: Invocation, guards: Sequence[Guard]) -> Function:
        """If the function writes to its arguments, this returns a tuple of every output."""
        traced, leaves = self.traced, self._leaves(invocation)
        finish = tuple if traced.written else assembler(traced.result)
        return make_entry(
            self.program, leaves, invocation.is_input, traced.captured, finish, guards
        )

    def _writing_entry(self, invocation: Invocation) -> Function:
        """This writes to the arguments itself, so it must get the caller's own arrays."""
        traced, guards = self.traced, self.guards
        assemble, count = assembler(traced.result), len(traced.result.values)
        finish = (lambda outputs: assemble(outputs[:count])) if assemble else itemgetter(0)
        given = self.program, self._leaves(invocation), invocation.is_input, traced.captured
        return make_entry(*given, finish, guards.native, traced.written, guards.arrays)


def of_trees(entry: Function, invocation: Invocation) -> Function:
    """An entry point takes leaves. If a call like this one has containers, Python opens them."""
    keys = *range(len(invocation.args)), *invocation.kwargs
    static = {at for at, key in enumerate(keys) if key in invocation.static}
    unpack = unpacker([*invocation.args, *invocation.kwargs.values()], static)
    if not unpack:
        return entry

    @entry_point
    def opening(*trees: object) -> object:
        leaves = unpack(trees)
        return NotImplemented if leaves is None else entry(*leaves)

    return opening


def assembler(result: Leaves) -> Finish | None:
    """The quickest way from a tuple of outputs to the result. None if that is one output."""
    structure = result.structure
    if not result.is_all_operands:
        return result.rebuild
    if structure.type is tuple and structure.is_one_level():
        return tuple
    return None if structure.is_leaf() else structure.unflatten

"""A function as it was traced for one kind of arguments, and its entry points."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from itertools import compress, count, filterfalse
from operator import itemgetter
from typing import Any

import numpy as np

from tangens.compiler.entry import Finish, admissible, make_entry
from tangens.compiler.guards import Guards, can_be_weak
from tangens.compiler.invocation import Invocation, counts_by_identity
from tangens.compiler.native.calling import Guard
from tangens.compiler.native.functions import builtin
from tangens.compiler.patches import Patched, patched_program
from tangens.control.call import TracedFunction, call
from tangens.core.boundary import Arguments, Leaves
from tangens.core.caching import cached_property
from tangens.core.interpreter import EVALUATION, current
from tangens.core.placeholders import Placeholder, refuse_text
from tangens.core.system import is_free_threaded
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import operand
from tangens.core.types import Function
from tangens.recording.effects import recording, static_objects
from tangens.recording.updates import Updated, delivered, with_stores
from tangens.tree.packing import packing
from tangens.tree.unpacking import unpacking

FastPath = tuple[tuple[str, ...], Function]
"""The names of a call's keyword arguments, and a function that takes their values after the rest.

The function returns NotImplemented, with nothing done, for a call that it was not made for.
"""


class Specialization:
    """A function traced for one key, with guards on all else that it read."""

    def __init__(
        self, function: Function, invocation: Invocation, lifts_floats: bool = False
    ) -> None:
        statics = [*invocation.statics.values()]
        held = [function, *static_objects(invocation.structure)]
        applied = invocation.applied(function)
        with recording("jit", [*held, *statics], is_guarded=True) as record:
            self.traced = TracedFunction(
                "jit",
                lambda *inputs: with_stores(applied(*inputs), record),
                Arguments((invocation.inputs, {})),
                lifts_floats,
                may_specialize=True,
            )
        if Placeholder in map(type, self.traced.result.all):
            refuse_text()
        places = list(compress(count(), invocation.is_input))
        self.needed = tuple(places[at] for at in self.traced.static)
        """The leaves that became static."""
        invocation.specialize(self.needed)
        held += filterfalse(counts_by_identity, statics)
        self.guards = Guards(record, held, filter(counts_by_identity, statics))
        self._has_updates = self.traced.result.structure.type is Updated
        self._addresses = set(record.holders() if self._has_updates else ())
        arrays = record.arrays() if self.traced.written else ()
        self._arrays = [weakref.ref(x) if can_be_weak(x) else x for x in arrays]
        self._entry: Function | None = None
        self.known_fast_path: FastPath | None = None

    @property
    def arrays(self) -> list[Any]:
        """Those that it reads from outside, which no argument that it writes to may overlap."""
        return [x() if type(x) is weakref.ref else x for x in self._arrays]

    def deliver(self, result: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        """Make the function's assignments in the caller's objects, and return its own result."""
        return delivered(result, (args, kwargs), self._addresses) if self._has_updates else result

    @cached_property
    def _patched(self) -> Patched:
        return patched_program(self.traced.graph, self.traced.written)

    @cached_property
    def program(self) -> Any:
        """A `Program`, or whatever a subclass compiles for its device."""
        return self._patched.program

    def run(self, invocation: Invocation) -> object:
        """Call it by the slow path. Its guards have just been checked."""
        return self.deliver(self._run(invocation), invocation.args, invocation.kwargs)

    def _run(self, invocation: Invocation) -> object:
        traced = self.traced
        if current() is not EVALUATION:
            operands = [*map(operand, invocation.inputs), *traced.captured]
            outputs = current().apply(call, operands, {"body": traced.graph, "checkpoint": False})
            return traced.finish(outputs, invocation.inputs, self.arrays)
        leaves = self._leaves(invocation)
        result = self._guarded_entry(invocation)(*leaves)
        if result is NotImplemented:  # Compiling, or another thread, has changed something since.
            result = self._new_entry(invocation, ())(*leaves)
        if not traced.written:
            return result
        outputs = self._unpatched(result, list(compress(leaves, invocation.is_input)))
        return traced.finish(outputs, invocation.inputs, self.arrays)

    def _unpatched(self, outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        """The outputs of the traced graph, with the whole new value of each written argument."""
        written, first = self.traced.written, len(self.traced.result.values)
        wholes = list(outputs[: first + len(written)])
        listed = outputs[len(wholes) :]
        for k, offsets, number in zip(self._patched.arguments, listed[::2], listed[1::2]):
            if len(offsets) > 1 or wholes[first + k].size == 1:  # Or else its one piece is whole.
                wholes[first + k] = inputs[written[k]].copy()
                wholes[first + k].put(offsets[:number], outputs[first + k][:number])
        return wholes

    def fast_path(self, invocation: Invocation) -> FastPath:
        if not self.known_fast_path:
            entry_of = self._writing_entry if self.traced.written else self._guarded_entry
            self.known_fast_path = self.path_to(entry_of(invocation), invocation)
        return self.known_fast_path

    def path_to(self, entry: Function, invocation: Invocation) -> FastPath:
        """The fast path for calls like this one that ends in a function of their leaves."""
        names, count = tuple(invocation.kwargs), len(invocation.args)
        opening, addresses = of_trees(entry, invocation), self._addresses

        @entry_point
        def updating(*trees: object) -> object:
            given = trees[:count], dict(zip(names, trees[count:]))
            return delivered(opening(*trees), given, addresses)

        return names, updating if self._has_updates else opening

    def _leaves(self, invocation: Invocation) -> list[object]:
        pairs = zip(invocation.leaves, invocation.is_input)
        return [admissible(x) if is_input else x for x, is_input in pairs]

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
        traced, arrays = self.traced, [x for x in self.arrays if isinstance(x, np.ndarray)]
        given = self.program, self._leaves(invocation), invocation.is_input, traced.captured
        writes = traced.written, arrays, self._patched.arguments
        return make_entry(*given, _from_first(traced.result), self.guards.native, *writes)


def of_trees(entry: Function, invocation: Invocation) -> Function:
    """An entry point takes leaves. If a call like this one has containers, this opens them."""
    keys = *range(len(invocation.args)), *invocation.kwargs
    static = {at for at, key in enumerate(keys) if key in invocation.static}
    trees = [*invocation.args, *invocation.kwargs.values()]
    plan = unpacking(trees, static, entry, copies=is_free_threaded())
    return builtin(plan) if plan.steps else entry


def assembler(result: Leaves) -> Finish | None:
    """The quickest way from a tuple of just its operands to the result. None if that is one."""
    structure = result.structure
    if result.is_all_operands and structure.is_leaf():
        return None
    if result.is_all_operands and structure.type is tuple and structure.is_one_level():
        return tuple
    return _from_first(result)


def _from_first(result: Leaves) -> Finish:
    """A function from a tuple that begins with the result's operands to the result."""
    count = len(result.values)
    if result.structure.is_leaf() and count:
        return itemgetter(0)
    if result.frozen and not result.is_all_operands:
        return lambda outputs: result.rebuild(outputs[:count])
    return builtin(packing(result.structure, result.all, result.places))

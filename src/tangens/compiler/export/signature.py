"""The C function that stands for a traced one: its parameters, and the errors that it returns."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.invocation import Invocation
from tangens.compiler.specialization import Specialization
from tangens.core.errors import explain, name_of
from tangens.core.graph import Graph
from tangens.core.interpreter import Interpreter, is_tracing
from tangens.core.tracer import is_numeric, operand
from tangens.core.types import Function, Type, Value, type_of
from tangens.primitives.logic import Fault
from tangens.recording.updates import Assignments
from tangens.tree.containers import flatten_open, leaf_paths

KeyPath = tuple[Any, ...]
"""The name of an argument or "result", and then the keys that lead to a leaf."""

NO_MEMORY, OVERLAP, IN_PYTHON, FIRST_OWN_ERROR = 1, 2, 3, 4
_COMMON_ERRORS = [
    "MemoryError: there is not enough memory",
    "ValueError: a result overlaps an argument or another result",
    "RuntimeError: a call of Python raised an exception",
]


class Parameter(NamedTuple):
    path: KeyPath
    type: Type
    slot: int | None
    """Its place among the kernel's arguments. An integer that was compiled in has none."""
    is_result: bool = False
    written_from: int | None = None
    """The slot of an argument's final value, if the function writes to it."""
    required: int | None = None
    """The value of an integer that was compiled in."""

    @property
    def is_changed(self) -> bool:
        return self.is_result or self.written_from is not None

    @property
    def is_pointer(self) -> bool:
        return bool(self.type.shape) or self.is_changed or self.type.dtype.kind == "c"

    @property
    def bytes(self) -> int:
        return int(self.type.size * self.type.dtype.itemsize)


@dataclass(frozen=True)
class Signature:
    graph: Graph
    constants: Sequence[Value]
    """The graph's last inputs, which the function read from outside."""
    parameters: Sequence[Parameter]

    @property
    def fixed(self) -> list[Parameter]:
        return [x for x in self.parameters if x.required is not None]

    def errors(self, faults: Sequence[Fault]) -> list[str]:
        """The message of each status from 1 up, for a kernel with these faults."""
        fixed = (
            f"ValueError: {'.'.join(map(str, x.path))} must be {x.required}, which was compiled in"
            for x in self.fixed
        )
        return [*_COMMON_ERRORS, *fixed, *map(Fault.summary, faults)]


def signature_of(own: Dispatcher, args: Sequence[object]) -> Signature:
    """Trace a compiled function on examples of its arguments."""
    function = own.function
    if is_tracing() or own.device != "cpu":
        cause = f"{name_of(function)} is under a transformation, or compiled for a GPU"
        raise TypeError(explain(cause, "Make a C function of an outermost jit on the CPU."))
    dispatcher = Dispatcher(function, own.positions, own.names)
    invocation = dispatcher.invocation(args, {})
    numbers = _numbers(invocation, names := _names(function, len(args)))
    for place in numbers:  # This also undoes jit's guess that some integers are sizes.
        invocation.marked[place] = invocation.leaves[place] = _as_from_c(invocation.leaves[place])
    found = dispatcher.specialization(invocation)
    traced = found.traced
    if changed := _changed(found, names):
        cause = f"{name_of(function)} changes {changed}, and a C function has no Python objects"
        cure = "Return the new value, or write it into an array that is an argument."
        raise TypeError(explain(cause, cure))

    first_result, count = len(traced.graph.parameters), len(traced.result.values)
    written = {slot: first_result + count + at for at, slot in enumerate(traced.written)}
    paths = leaf_paths(traced.result.structure)
    results = (
        Parameter(("result", *paths[place]), type, first_result + at, is_result=True)
        for at, (place, type) in enumerate(zip(traced.result.places, traced.graph.output_types))
    )
    arguments = _arguments(invocation, numbers, written)
    return Signature(traced.graph, traced.captured, [*arguments, *results])


class _KeepingLines(Interpreter):
    has_tracers = False
    keeps_lines = True


def graph_with_lines(own: Dispatcher, args: Sequence[object]) -> Graph:
    """The function traced again, so that even what is derived from a line has that line."""
    with _KeepingLines("export"):
        return signature_of(own, args).graph


def _as_from_c(example: Any) -> Any:
    """An array's layout decides whether a reshape of it is a view, and C's are row-major."""
    is_strided = isinstance(example, np.ndarray) and not example.flags.c_contiguous
    return example.copy(order="C") if is_strided else example


def _changed(found: Specialization, names: Sequence[str]) -> str | None:
    """The first attribute, item or variable that the function assigns, if there is one."""
    for assignments in found.traced.result.all:
        if isinstance(assignments, Assignments):
            _, at, *keys = path = assignments.paths[0]
            if not keys:  # It is in an object that is no part of the arguments' tree.
                return repr(path[-1])
            return ".".join([names[at], *(str(x) for x in keys if not isinstance(x, Enum))])
    return None if found.guards.can_hold else found.guards.what_changed()


def _numbers(invocation: Invocation, names: Sequence[str]) -> dict[int, KeyPath]:
    """The place and the path of each leaf that C passes, in the order of `tree_leaves`."""
    places, structure = flatten_open(invocation.structure.unflatten(range(len(invocation.leaves))))
    return {
        place: (names[position], *keys)
        for place, (_, position, *keys) in zip(places, leaf_paths(structure))
        if position not in invocation.static and is_numeric(invocation.leaves[place])
    }


def _arguments(
    invocation: Invocation, numbers: dict[int, KeyPath], written: dict[int, int]
) -> list[Parameter]:
    """An integer stays one of them even if it was compiled in."""
    inputs = [place for place, flag in enumerate(invocation.is_input) if flag]
    slots = {place: slot for slot, place in enumerate(inputs)}
    parameters = []
    for place, path in numbers.items():
        value = operand(invocation.leaves[place])
        if (slot := slots.get(place)) is None:
            parameters.append(Parameter(path, type_of(value), None, required=int(value)))
        else:
            parameters.append(Parameter(path, type_of(value), slot, written_from=written.get(slot)))
    return parameters


def positional(function: Function) -> list[inspect.Parameter]:
    """The parameters that take arguments by position, with any `*args`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some of NumPy's functions have no signature.
        return []
    return [x for x in parameters if x.kind <= x.VAR_POSITIONAL]


def _names(function: Function, count: int) -> list[str]:
    named = [x.name for x in positional(function) if x.kind is not x.VAR_POSITIONAL]
    return [*named, *(f"argument{at}" for at in range(len(named), count))]

"""The C function that stands for a traced one: its parameters, and the errors that it returns."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tangens.compiler.dispatcher import Dispatcher
from tangens.compiler.invocation import Invocation
from tangens.core.errors import explain, name_of
from tangens.core.graph import Graph
from tangens.core.interpreter import is_tracing
from tangens.core.tracer import is_numeric, operand
from tangens.core.types import Function, Type, Value, type_of
from tangens.primitives.logic import Fault
from tangens.recording.updates import Updated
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
        return [*_COMMON_ERRORS, *fixed, *(fault.summary() for fault in faults)]


def signature_of(own: Dispatcher, args: Sequence[object]) -> Signature:
    """Trace a compiled function on examples of its arguments."""
    function = own.function
    if is_tracing() or own.device != "cpu":
        cause = f"{name_of(function)} is under a transformation, or compiled for a GPU"
        raise TypeError(explain(cause, "Make a C function of an outermost jit on the CPU."))
    dispatcher = Dispatcher(function, own.positions, own.names)
    invocation = dispatcher.invocation(args, {})
    numbers = _numbers(invocation, _names(function, len(args)))
    for place in numbers:  # jit guesses that some integers are sizes, but it can compile again.
        invocation.marked[place] = invocation.leaves[place]
    found = dispatcher.specialization(invocation)
    traced = found.traced
    if traced.result.structure.type is Updated or not found.guards.can_hold:
        cause = f"{name_of(function)} changes Python objects, which a C function cannot do"
        raise TypeError(explain(cause, "Return the new values, or write them into arrays."))

    first_result, count = len(traced.graph.parameters), len(traced.result.values)
    written = {slot: first_result + count + at for at, slot in enumerate(traced.written)}
    paths = leaf_paths(traced.result.structure)
    results = (
        Parameter(("result", *paths[place]), type, first_result + at, is_result=True)
        for at, (place, type) in enumerate(zip(traced.result.places, traced.graph.output_types))
    )
    arguments = _arguments(invocation, numbers, written)
    return Signature(traced.graph, traced.captured, [*arguments, *results])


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


def _names(function: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some of NumPy's functions have no signature.
        parameters = []
    named = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
    return [*named, *(f"argument{at}" for at in range(len(named), count))]

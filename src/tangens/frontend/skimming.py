"""The dataflow of a function that has no source, as far as its bytecode shows it.

All that is read between two stores flows into the second. Only a plain copy can be repeated.
"""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import FunctionType
from typing import TYPE_CHECKING

from tangens.core.libraries import inherited, library_of
from tangens.frontend.steps import CONVERSIONS, DRAWS, SHAPES, Role, Step, opaque

if TYPE_CHECKING:
    from tangens.frontend.dataflow import Instance


def _statements(function: FunctionType) -> Iterator[list[tuple[str, object]]]:
    """Runs of opcodes and their arguments, each up to a store or a discarded value."""
    run: list[tuple[str, object]] = []
    for x in dis.get_instructions(function):
        pairs = [(x.opname, x.argval)]
        if x.opname.count("FAST") == 2:  # Python 3.13 fuses two such instructions.
            first = "STORE_FAST" if x.opname.startswith("STORE") else "LOAD_FAST"
            second = "STORE_FAST" if x.opname.endswith("STORE_FAST") else "LOAD_FAST"
            pairs = list(zip((first, second), x.argval))
        for pair in pairs:
            run.append(pair)
            if pair[0].startswith(("STORE_", "POP_TOP", "POP_JUMP", "RAISE", "RETURN")):
                yield run
                run = []


def skim(instance: Instance, function: FunctionType, variables: dict[str, Step]) -> None:
    """Assign the function's variables, and the attributes that it sets."""
    for *body, (ending, target) in _statements(function):
        names = {x for opcode, x in body if opcode in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")}
        texts = [x for opcode, x in body if opcode == "LOAD_CONST" and isinstance(x, str)]
        reads = [step for opcode, x in body if (step := _read(instance, variables, opcode, str(x)))]
        operations = ("BINARY", "UNARY") if names & CONVERSIONS else ("BINARY", "UNARY", "CALL")
        if names & DRAWS:
            value = Step(role=Role.DRAW)
        elif len(reads) == 1 and not any(opcode.startswith(operations) for opcode, _ in body):
            value = opaque() if names & SHAPES else reads[0]
        else:
            value = opaque(() if names & SHAPES else reads)
        if ending == "STORE_ATTR":
            instance.assign(str(target), value)
        elif texts and names & {"setattr", "__setattr__"}:
            instance.assign(texts[0], value)
        else:
            variables["return" if target is None else str(target)] = value


def _read(instance: Instance, variables: dict[str, Step], opcode: str, name: str) -> Step | None:
    if opcode.startswith(("LOAD_FAST", "LOAD_DEREF")):
        return None if variables.get(name) is instance.itself else variables.get(name)
    if opcode not in ("LOAD_ATTR", "LOAD_METHOD"):
        return None
    if name in instance.attributes:
        return instance.read(name)
    method = inherited(instance.kind, name)
    if type(method) is FunctionType and method.__code__ not in instance.inlined:
        return None if library_of(method) else instance.run(method)
    return None

"""The entry point of a program: one native call checks the arguments and the guards, makes the
results and runs the kernel. It returns NotImplemented where an argument or a guard does not fit.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import compress, count
from operator import is_
from types import CellType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tangens.compiler.invocation import counts_by_identity
from tangens.compiler.native.calling import Entry, Guard, Kind, Parameter, Result, Span, Write
from tangens.compiler.native.functions import builtin
from tangens.compiler.native.records import NULL, Address
from tangens.compiler.native.target import Target, current_target
from tangens.compiler.pipeline import Program, compile_graph
from tangens.compiler.subroutines import sharing_transforms
from tangens.control.call import gpu_call
from tangens.core.graph import Graph
from tangens.core.speculation import (
    Misspeculation,
    Refuted,
    can_start_afresh,
    has_variants,
    speculated,
)
from tangens.core.tracebacks import entry_point
from tangens.core.tracer import is_weak, operand
from tangens.core.types import DTYPES, Value
from tangens.tree.exact import same_as

Finish = Callable[[tuple[Value, ...]], object]
"""Makes what a call returns from the tuple of a program's outputs."""

_CANONICAL = {np.dtype(dtype.name): np.dtype(dtype.name) for dtype in DTYPES}
_ORIGIN, _ONE = np.zeros(1, np.int64), np.ones(1, np.int64)
"""The offsets and the number of pieces of a result that replaces all of an argument."""


def admissible(leaf: object) -> Value:
    """A number or an array as entry points take it: of an exact type, packed and aligned."""
    value = operand(leaf)
    if is_weak(leaf):
        return value.item()
    dtype = _CANONICAL[value.dtype]
    if isinstance(leaf, np.generic):
        return dtype.type(value)
    return np.require(value, requirements=["C", "A"]).view(dtype)


def make_entry(
    program: Program,
    leaves: Sequence[object],
    is_input: Sequence[bool],
    constants: Sequence[Value],
    finish: Finish | None,
    guards: Sequence[Guard] = (),
    written: Sequence[int] = (),
    reachable: Sequence[NDArray[Any]] = (),
    patched: Sequence[int] = (),
) -> Callable[..., Any]:
    """An entry point for arguments like these admissible `leaves`.

    Those that are no input must be the same at each call. The program's other inputs are the
    `constants`. Without `finish`, it has one output, which is returned as it is.

    Its last outputs are also copied to the inputs that are `written`. It refuses a call if the
    memory of one of those meets another input's, or that of an array that is `reachable`.
    Those that are `patched` get pieces, whose offsets and number follow (see `patches`).
    """
    # A kernel takes the addresses of its inputs, constants, outputs and tables, in that order.
    free = count()
    parameters = [
        _input(x, next(free)) if flag else _static(x) for x, flag in zip(leaves, is_input)
    ]
    sizes = [x.nbytes if isinstance(x, np.ndarray) else 0 for x in compress(leaves, is_input)]
    bounds = list(map(np.lib.array_utils.byte_bounds, reachable))
    return _entry(parameters, sizes, constants, finish, guards, written, patched, bounds, program)


def _entry(
    parameters: Sequence[Parameter],
    sizes: Sequence[int],
    constants: Sequence[Value],
    finish: Finish | None,
    guards: Sequence[Guard],
    written: Sequence[int],
    patched: Sequence[int],
    bounds: Sequence[tuple[int, int]],
    program: Program,
) -> Callable[..., Any]:
    """It holds none of the arguments, so that it can make its successor without keeping them."""
    inputs = [position for position, x in enumerate(parameters) if x.kind != Kind.STATIC]
    arrays = [np.require(x, requirements=["C", "A"]) for x in (*constants, *program.tables)]
    addresses, outputs = [x.ctypes.data for x in arrays], program.graph.output_types
    slots = [0] * len(inputs) + addresses[: len(constants)]
    results = [Result(at, _CANONICAL[x.dtype], x.shape) for at, x in enumerate(outputs, len(slots))]
    slots += [0] * len(outputs) + addresses[len(constants) :]

    writes, spans = list[Write](), list[Span]()
    if written:
        first = len(outputs) - len(written) - 2 * len(patched)
        listed = dict(zip(patched, count(first + len(written), 2)))
        for k, at in enumerate(written):
            pieces = len(slots), len(slots) + 1, sizes[at]
            if k in listed:
                values, offsets = outputs[first + k], results[listed[k]]
                size = values.size * values.dtype.itemsize // offsets.shape[0]
                pieces = offsets.slot, offsets.slot + 1, size
            writes.append(Write(inputs[at], at, results[first + k].slot, sizes[at], *pieces))
        slots += [_ORIGIN.ctypes.data, _ONE.ctypes.data]
        spans += map(Span, range(len(inputs)), sizes)
        for low, high in bounds:
            spans.append(Span(len(slots), high - low))
            slots.append(low)

    successor = CellType()

    @entry_point
    def report(status: int, payload: int) -> None:
        try:
            program.report(status, payload)
        except Misspeculation as error:
            assert program.without
            given = parameters, sizes, constants, finish, guards, written, patched, bounds
            successor.cell_contents = _entry(*given, program.without(str(error)))

    tables = parameters, guards, results, writes, spans, slots
    kernel = Address(program.library["kernel"]), report, program.is_long
    return builtin(Entry(*tables, *kernel, finish or NULL, arrays, successor))


def _input(leaf: object, slot: int) -> Parameter:
    if isinstance(leaf, np.ndarray):
        dtype = leaf.dtype
        return Parameter(type(leaf), Kind.ARRAY, slot, Address(id(dtype)), NULL, leaf.shape, dtype)
    kind = Kind.INTEGER if isinstance(leaf, int) else Kind.NUMBER
    return Parameter(type(leaf), kind, slot, Address(0), NULL, ())


def _static(value: object) -> Parameter:
    address = Address(id(value))
    if counts_by_identity(value):  # No object is the same as a new one, so this refuses all others.
        return Parameter(type(value), Kind.STATIC, 0, address, partial(is_, object()), ())
    return Parameter(type(value), Kind.STATIC, 0, address, same_as(value), (), value)


def program_of(graph: Graph, refuted: Refuted = frozenset()) -> Program:
    """For the CPU to call. If the graph holds a GPU's function, that is where all of it runs.

    It makes each assumption that is not refuted, or with None no assumption at all.
    """
    if any(node.primitive is gpu_call for node in graph.walk()):
        from tangens.compiler.cuda.offload import offloaded  # It loads on first use.

        return compile_graph(offloaded(graph))
    if refuted is None or not (any(map(has_variants, graph.walk())) and can_start_afresh(graph)):
        return compile_graph(graph, sharing_transforms(graph))
    without = cache(lambda assumption: program_of(graph, refuted | {assumption}))
    variant = speculated(graph, refuted)
    return replace(compile_graph(variant, sharing_transforms(variant)), without=without)


def run_compiled(graph: Graph, args: Sequence[Value]) -> list[Value]:
    """Run a graph on NumPy values. An equal graph reuses the code."""
    entry_of = _entry_of if graph.is_cacheable else _entry_of.__wrapped__
    results: list[Value] = entry_of(graph, current_target())(*map(admissible, map(operand, args)))
    return results


@lru_cache(maxsize=256)
def _entry_of(graph: Graph, _: Target) -> Callable[..., Any]:
    # Only the types of these examples are looked at, so they need no memory.
    examples = [
        np.broadcast_to(_CANONICAL[x.dtype].type(0), x.shape)[()] for x in graph.input_types
    ]
    return make_entry(program_of(graph), examples, [True] * len(examples), (), list)

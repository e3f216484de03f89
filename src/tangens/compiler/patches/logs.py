"""Replaces the versions of a large argument by a log of the elements that were written.

    x = loop(x, body=(x -> write(x, read(x, i) + 1, i)))
                                                                    becomes
    log = loop(empty, body=(log -> append(log, i, look_up(log, x, i) + 1)))

The log is a sparse set (Briggs and Torczon). Beside its entries, each an offset and a value, it has
a table as long as the argument, which gives the latest entry for each offset. That table is never
cleared: a number in it counts only if it names an entry that exists and has this very offset. So
each access takes a constant time, and nothing takes a time that depends on the argument's size.

Reads and writes both use up the log's capacity. Where loops are of unknown length, that it is
enough is an assumption (`core/speculation.py`), and a call that does much more work gets the
program that copies the argument.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tangens.compiler.lowering.arrays import Array, allocate
from tangens.compiler.lowering.frame import Frame, lowers
from tangens.compiler.patches.accesses import Update, history
from tangens.compiler.patches.offsets import offsets_of
from tangens.control.cond import branch
from tangens.control.loop import loop
from tangens.control.repetition import LoopSpec
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.interpreter import current
from tangens.core.primitive import Primitive
from tangens.core.rewriting import closed_graph, copy, splice, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import INDEX, INT64, DType, Type, Value, type_of
from tangens.primitives.arithmetic import maximum, minimum
from tangens.primitives.complex import make_complex, real_dtype
from tangens.primitives.elementwise import convert, select
from tangens.primitives.indexing import Window, read, read_row, set_row
from tangens.primitives.linear import iota, reshape
from tangens.primitives.logic import assume

LOG_HAS_ROOM = "the log of an argument's writes has room"
_ENTRY = np.dtype(np.int32)


class Blank(Primitive):
    """A vector of arbitrary elements, which takes no time. Its `key` keeps it apart from others."""

    is_native, cost = True, 0

    def result_type(self, length: int, dtype: DType, key: object) -> Type:
        return Type((length,), dtype)


blank = Blank("blank")


@lowers(blank)
def _blank(frame: Frame, node: Node) -> Array:
    return allocate(frame.builder, node.type)


class _Log(NamedTuple):
    """Nodes, or their traced values."""

    latest: Any
    offsets: Any
    values: Any
    length: Any


def with_log(graph: Graph, output: int, parameter: int, capacity: int) -> Graph:
    """The output becomes the log's values. Its offsets and its length become the last outputs."""
    builder = GraphBuilder()
    parameters = list(map(builder.parameter, graph.input_types))
    start = partial(_start, capacity, parameter)
    original, used, *empty = splice_traced(builder, start, [parameters[parameter]])
    logging = _Logging(builder, original, used, _Log(*empty))
    outputs = logging.splice(graph, parameters, output)
    log = outputs[output]
    outputs[output] = log.values
    (length,) = splice_traced(builder, _final_length, [logging.used, *log])
    return builder.graph([*outputs, log.offsets, length])


class _Logging:
    """Copies one graph, with a `_Log` in place of each version."""

    def __init__(
        self, builder: GraphBuilder, original: Node, used: Node, empty: _Log | None = None
    ) -> None:
        self._builder, self._original, self._empty = builder, original, empty
        self.used = used
        """How many accesses have been made so far."""

    def splice(self, graph: Graph, inputs: Sequence[Any], output: int | None) -> list[Any]:
        updates = {} if output is None else history(graph, output)[1]
        return splice(
            self._builder, graph, inputs, lambda _, x, y: self._rule(x, y, updates.get(x))
        )

    def _rule(self, node: Node, given: Sequence[Any], update: Update | None) -> Sequence[Any]:
        inputs = list(given)
        if update and isinstance(inputs[update.operand], Node):
            inputs[update.operand] = self._empty
        if _Log not in map(type, inputs):
            return copy(self._builder, node, inputs)
        output = update.result if update else None
        if node.primitive is branch:
            return self._branch(node, inputs, output)
        if node.bodies:
            return self._repetition(node, inputs, output)
        if node.primitive is reshape:
            return inputs
        step = partial(_access, node.inputs[0].type, node.params["window"], node.params.get("mode"))
        operands = _flat([self._original, self.used, *inputs])
        self.used, *results = splice_traced(self._builder, step, operands)
        return results if node.primitive is read else [_Log(*results)]

    def _branch(self, node: Node, inputs: list[Any], output: int | None) -> Sequence[Any]:
        operands, bodies = [*inputs[1:], self.used, self._original], []
        for body in node.bodies:
            builder = GraphBuilder()
            *own, used, original = _parameters_like(builder, operands)
            inside = _Logging(builder, original, used)
            outputs = [*inside.splice(body, own, output), inside.used]
            bodies.append(builder.graph(_flat(outputs)))
        results = copy(self._builder, node, _flat([inputs[0], *operands]), {"branches": (*bodies,)})
        *own, self.used = _grouped(iter(results), outputs)
        return own

    def _repetition(self, node: Node, inputs: list[Any], output: int | None) -> Sequence[Any]:
        """A loop carries the number of accesses. A map only reads, and each row counts as one."""
        spec, builder = LoopSpec(**node.params), GraphBuilder()
        count, carries, sliced, captured = spec.split(inputs)
        counted = [self.used] if node.primitive is loop else []
        index, state = builder.parameter(INDEX), _parameters_like(builder, [*carries, *counted])
        rows = [builder.parameter(x.type.row()) for x in sliced]
        *own, original = _parameters_like(builder, [*captured, self._original])
        inside = _Logging(
            builder, original, state.pop() if counted else builder.literal(np.int64(0))
        )
        outputs = inside.splice(spec.body, [index, *state, *rows, *own], output)
        outputs[spec.carries : spec.carries] = [inside.used] if counted else []

        state = _flat([*carries, *counted])
        params = spec._replace(body=builder.graph(_flat(outputs)), carries=len(state))._asdict()
        operands = _flat([*count, *state, *sliced, *captured, self._original])
        results = _grouped(iter(copy(self._builder, node, operands, params)), outputs)
        if counted:
            self.used = results.pop(spec.carries)
        else:
            with_rows = partial(_with_rows, spec.length or spec.capacity or 0)
            (self.used,) = splice_traced(self._builder, with_rows, [self.used, *count])
        return results


def _flat(items: Iterable[Any]) -> list[Any]:
    return [node for x in items for node in (x if isinstance(x, _Log) else [x])]


def _grouped(nodes: Iterator[Node], like: Iterable[Any]) -> list[Any]:
    """Undoes `_flat`."""
    return [_Log(*(next(nodes) for _ in x)) if isinstance(x, _Log) else next(nodes) for x in like]


def _parameters_like(builder: GraphBuilder, items: Sequence[Any]) -> list[Any]:
    return _grouped((builder.parameter(x.type) for x in _flat(items)), items)


def _start(capacity: int, parameter: int, argument: Value) -> list[Value]:
    """The flattened argument, the number of accesses and an empty log."""

    def vector(role: str, length: int, dtype: DType) -> Value:
        if dtype.kind == "c":
            return make_complex(*(vector(x, length, real_dtype(dtype)) for x in ("re", "im")))
        params = {"length": length, "dtype": dtype, "key": (parameter, role)}
        return current().apply(blank, [], params)

    latest, offsets = vector("latest", argument.size, _ENTRY), vector("offsets", capacity, INT64)
    log = _Log(latest, offsets, vector("values", capacity, argument.dtype), np.int64(0))
    return [reshape(argument, (argument.size,)), np.int64(0), *log]


def _final_length(used: Value, *parts: Value) -> list[Value]:
    """The log's length, in a form that also reads the final table. `large` is never the smaller.

    That read stops pruning from dropping the table as a result of the last branch. A branch updates
    in place only what it returns, so it would then copy the whole table.
    """
    log = _Log(*parts)
    large = maximum(convert(read_row(log.latest, np.int64(0)), INT64), log.offsets.size)
    return _if_room(log.offsets.size, used, operand(minimum(log.length, large)))


def _with_rows(most: int, used: Value, count: Value) -> list[Value]:
    return [used + minimum(maximum(count, 0), most)]


def _if_room(capacity: int, used: Value, value: Value) -> list[Value]:
    return [assume(used <= capacity, value, LOG_HAS_ROOM)]


def _access(
    whole: Type, window: Window, mode: str | None, original: Value, used: Value, *rest: Value
) -> list[Value]:
    """The new number of accesses, and then what a read gives or the log after a write."""
    log, indices = _Log(*rest[:4]), rest[4 + bool(mode) :]
    offsets = offsets_of(whole.shape, window, indices)
    used = operand(used + offsets.size)
    if not mode:
        return [*_if_room(log.offsets.size, used, used), _looked_up(log, original, offsets)]
    (length,) = _if_room(log.offsets.size, used, log.length)
    log, part = log._replace(length=length), rest[4]
    if mode == "set":
        return [used, *_appended(log, offsets, part)]
    if not (indices and indices[0].shape):
        return [used, *_added(log, offsets, part, original)]
    # Offsets may repeat, so each addition must see those before it.
    rows = [operand(reshape(x, (x.size,))) for x in (offsets, part)]
    types = [INDEX, *map(type_of, log), *(type_of(x).row() for x in rows), type_of(original)]
    body = closed_graph(lambda _, *args: _added(_Log(*args[:4]), *args[4:]), types)
    params = LoopSpec(body, len(log), len(rows), part.size)._asdict()
    return [used, *current().apply(loop, [np.int64(part.size), *log, *rows, original], params)]


def _looked_up(log: _Log, original: Value, offsets: Value) -> Value:
    entries = operand(convert(read_row(log.latest, offsets), INT64) & (log.offsets.size - 1))
    is_written = (entries < log.length) & (read_row(log.offsets, entries) == offsets)
    return operand(select(is_written, read_row(log.values, entries), read_row(original, offsets)))


def _appended(log: _Log, offsets: Value, values: Value) -> _Log:
    onward = reshape(iota(length=offsets.size), offsets.shape) if offsets.shape else 0
    entries = operand(log.length + onward)
    return _Log(
        set_row(log.latest, offsets, operand(convert(entries, _ENTRY))),
        set_row(log.offsets, entries, operand(offsets)),
        set_row(log.values, entries, operand(values)),
        operand(log.length + offsets.size),
    )


def _added(log: _Log, offsets: Value, terms: Value, original: Value) -> _Log:
    return _appended(log, offsets, _looked_up(log, original, offsets) + terms)

"""Takes a short chain of writes out of a graph, which returns their values and offsets instead.

    y = write(x, v, i); return y[j], y    becomes    return select(i == j, v, x[j]), [v], [i], 1

The chain stays only where something else needs all of the argument's new value.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tangens.compiler.patches.offsets import offsets_of
from tangens.core.graph import Graph, GraphBuilder, Node
from tangens.core.rewriting import copy, splice, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import Shape, Value
from tangens.primitives.arithmetic import maximum
from tangens.primitives.elementwise import select
from tangens.primitives.indexing import Window, concatenate, read, read_row, write
from tangens.primitives.linear import broadcast, positions, reshape
from tangens.primitives.reductions import reduce_max

_SMALLEST_ARGUMENT = 2048
_SMALLEST_RATIO = 16
"""Of an argument's size to the number of elements that are written, each of which costs more."""
_MOST_WRITES = 32


class _Version(NamedTuple):
    """An argument after some writes: the offsets and the values of each, as vectors."""

    original: Node
    patches: tuple[Node, ...] = ()


def with_chains_cut(graph: Graph, written: Sequence[int]) -> tuple[Graph, list[int]]:
    """A graph with the outputs of a `Patched` program, and its `arguments`."""
    first = len(graph.outputs) - len(written)
    finals = zip(graph.outputs[first:], written)
    chains = {k: _chain(x, graph.parameters[at]) for k, (x, at) in enumerate(finals)}
    if not (chains := {k: chain for k, chain in chains.items() if chain}):
        return graph, []
    builder, steps = GraphBuilder(), {node for chain in chains.values() for node in chain}
    parameters = list(map(builder.parameter, graph.input_types))
    versions = {old: _Version(new) for old, new in zip(graph.parameters, parameters)}

    def rule(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
        if node in steps:
            original, patches = versions[node.inputs[0]]
            if node.primitive is write:
                patch = partial(_patch, node.type.shape, node.params["window"])
                patches += tuple(splice_traced(builder, patch, inputs[1:]))
            versions[node] = _Version(original, patches)
        elif node.primitive is read and (source := node.inputs[0]) in steps:
            original, patches = versions[source]
            if node.type.size * sum(x.type.size for x in patches[::2]) <= source.type.size:
                part = partial(_read, source.type.shape, node.params["window"], len(patches))
                return splice_traced(builder, part, [original, *patches, *inputs[1:]])
        return copy(builder, node, inputs)

    outputs = splice(builder, graph, parameters, rule)
    for k, chain in chains.items():
        offsets, outputs[first + k] = splice_traced(builder, _joined, versions[chain[0]].patches)
        outputs += [offsets, builder.literal(np.int64(offsets.type.size))]
    return builder.graph(outputs), list(chains)


def _chain(node: Node, parameter: Node) -> list[Node]:
    """The writes and reshapes that lead back to the parameter, if they set few of its elements."""
    chain = []
    while node.primitive is reshape or (node.primitive is write and node.params["mode"] == "set"):
        chain.append(node)
        node = node.inputs[0]
    sizes = [x.inputs[1].type.size for x in chain if x.primitive is write]
    is_few = max(_SMALLEST_RATIO * sum(sizes), _SMALLEST_ARGUMENT) <= parameter.type.size
    is_short = 0 < len(sizes) <= _MOST_WRITES and all(sizes)
    return chain if node is parameter and is_few and is_short else []


def _patch(shape: Shape, window: Window, part: Value, *indices: Value) -> list[Value]:
    return [operand(reshape(x, (part.size,))) for x in (offsets_of(shape, window, indices), part)]


def _joined(*patches: Value) -> list[Value]:
    return [operand(concatenate(patches[start::2], 0)) for start in (0, 1)]


def _read(shape: Shape, window: Window, count: int, original: Value, *rest: Value) -> list[Value]:
    """A part of the original, in which each element takes the last value that was written to it."""
    patches, indices = rest[:count], rest[count:]
    part = read(reshape(original, shape), *indices, window=window)
    wanted = offsets_of(shape, window, indices)
    for offsets, values in zip(patches[::2], patches[1::2]):
        if len(offsets) == 1:
            part = select(wanted == reshape(offsets, ()), reshape(values, ()), part)
            continue
        pairs = (*part.shape, len(offsets))
        is_same = broadcast(reshape(wanted, (*part.shape, 1)), pairs) == broadcast(offsets, pairs)
        last = reduce_max(select(is_same, positions(pairs, part.ndim), -1), axes=(part.ndim,))
        part = select(last >= 0, read_row(values, maximum(last, 0)), part)
    return [operand(part)]

"""A Fourier transform that a graph repeats is compiled once, as a kernel of its own.

    y = fourier(x); z = fourier(w)     becomes     y = foreign(x); z = foreign(w)

A transform's code takes far longer to compile than a call does, and the gradient of a spectral
method holds ten of them. The kernel does the same arithmetic, so the results keep their bits.
"""

from collections import Counter
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tangens.algorithms.fourier import fourier, is_by_matrix
from tangens.compiler.native.records import declared
from tangens.compiler.native.target import Target, current_target, load
from tangens.compiler.pipeline import compile_graph
from tangens.control.map import Map
from tangens.core.caching import cached_property
from tangens.core.graph import Graph, Node
from tangens.core.inlining import Expand, as_declared
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import operand
from tangens.core.types import INT64, Type, Value
from tangens.primitives.complex import imaginary_part, make_complex, real_dtype, real_part
from tangens.primitives.foreign import foreign
from tangens.primitives.indexing import read_row, stack_rows
from tangens.primitives.linear import zeros
from tangens.primitives.logic import require

_FEWEST_USES = 3
"""A call fuses with nothing, which costs about a fifth of the transform's time."""
_CONTEXT = Type((4,), INT64)


class _Transform(NamedTuple):
    operand: Type
    kind: str
    length: int
    axis: int


def _transforms(graph: Graph) -> list[_Transform]:
    return [_transform(node) for node in graph.walk() if node.primitive is fourier]


def _transform(node: Node) -> _Transform:
    return _Transform(node.inputs[0].type, **node.params)


def sharing_transforms(graph: Graph) -> Expand:
    """How to expand this graph's nodes. A map keeps its transforms, to run them across lanes."""
    counts = Counter(_transforms(graph))
    shared = {
        x for x, count in counts.items() if count >= _FEWEST_USES and not is_by_matrix(x.length)
    }
    for node in graph.walk() if shared else ():
        if isinstance(node.primitive, Map):
            shared.difference_update(*map(_transforms, node.bodies))

    def expand(node: Node, *operands: Value) -> Any:
        if node.primitive is fourier and _transform(node) in shared:
            return _subroutine(_transform(node), current_target())(*operands)
        return as_declared(node, *operands)

    return expand


def _parts(x: Value) -> list[Value]:
    return [real_part(x), imaginary_part(x)] if x.dtype.kind == "c" else [x]


def _joined(parts: list[Value]) -> Value:
    return make_complex(*parts) if len(parts) == 2 else parts[0]


class _Subroutine:
    """A foreign function of the operand's parts, the result's parts stacked, and a context."""

    is_python = False

    def __init__(self, transform: _Transform, target: Target) -> None:
        x, self._target, self._name = transform.operand, target, transform.kind

        def stacked_parts(*parts: Value) -> list[Value]:
            result = fourier.expand(_joined([*parts]), *transform[1:])
            return [operand(stack_rows(_parts(result)))]

        part = Type(x.shape, real_dtype(x.dtype))
        self._graph = closed_graph(stacked_parts, [part] * (1 + (x.dtype.kind == "c")))

    def __call__(self, x: Value) -> Value:
        given, (result,) = _parts(x), self._graph.output_types
        operands = *given, zeros(result), zeros(_CONTEXT)
        stacked, context = foreign(*operands, function=self, written=(len(given), len(given) + 1))
        cause, cure = "a Fourier transform ran out of memory", "Transform smaller arrays."
        status = read_row(context, np.int64(0))
        first = require(status == 0, status, MemoryError, cause, cure)
        return _joined([read_row(stacked, first + at) for at in range(result.shape[0])])

    @cached_property
    def _loaded(self) -> tuple[int, object]:
        """The address of a function that calls the kernel, and all that it must keep alive."""
        program = compile_graph(self._graph)
        tables = [np.require(x, requirements=["C", "A"]) for x in program.tables]
        imports = {f"table{at}": x.ctypes.data for at, x in enumerate(tables)}
        arrays = [f"ptr %array{at}" for at in range(len(self._graph.parameters) + 1)]
        slots = [*arrays, *(f"ptr @{name}" for name in imports)]
        stores = "".join(
            f"\n  %slot{at} = getelementptr ptr, ptr %slots, i64 {at}\n  store {x}, ptr %slot{at}"
            for at, x in enumerate(slots)
        )
        text = f"""
define void @subroutine({", ".join(arrays)}, ptr %context) {{
  %slots = alloca [{len(slots)} x ptr]{stores}
  call void @callee(ptr %slots, ptr %context)
  ret void
}}
"""
        text = declared(text + "".join(f"@{name} = external global i8\n" for name in imports))
        imports["callee"] = program.library["kernel"]
        library = load(text, self._target, ["subroutine"], imports, optimize=False)
        return library["subroutine"], (library, program, tables)

    @property
    def address(self) -> int:
        return self._loaded[0]

    def __str__(self) -> str:
        return self._name


_subroutine = lru_cache(maxsize=64)(_Subroutine)

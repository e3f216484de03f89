"""Replaces each complex value by its real and imaginary parts, so that lowering sees only reals.

    w = z * z     becomes     re = a * a - b * b; im = a * b + b * a

Arguments, results and the operands of foreign functions keep NumPy's layout, in which the two
parts of each element lie side by side.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tangens.control.repetition import LoopSpec, Repetition
from tangens.core.errors import explain
from tangens.core.graph import Graph
from tangens.core.interpreter import Interpreter, Params
from tangens.core.primitive import Primitive
from tangens.core.rewriting import closed_graph
from tangens.core.tracer import Tracer, operand
from tangens.core.types import BOOL, DType, Type, Value, type_of
from tangens.primitives.complex import (
    complex_dtype,
    imaginary,
    join,
    make_complex,
    real_dtype,
    reinterpret,
)
from tangens.primitives.elementwise import convert
from tangens.primitives.foreign import foreign
from tangens.primitives.indexing import concatenate, read, span_window
from tangens.primitives.linear import broadcast, reshape, zeros


def split_complex(graph: Graph) -> Graph:
    types = (t for x in (*graph.parameters, *graph.walk()) for t in x.types)
    if not any(type.dtype.kind == "c" for type in types):
        return graph

    def packed(*args: Value) -> list[Value]:
        with Splitting("jit") as splitting:
            return list(map(splitting.packed, graph(*map(splitting.unpacked, args))))

    return closed_graph(packed, graph.input_types)


class Parts(Tracer):
    """A complex value as two real ones. `packed` is the array that they were read from, if any."""

    __slots__ = ("im", "packed", "re")

    def __init__(
        self, interpreter: Interpreter, re: Value, im: Value, packed: Value = None
    ) -> None:
        self.interpreter = interpreter
        self.type = type_of(re)._replace(dtype=complex_dtype(re.dtype))
        self.re, self.im, self.packed = operand(re), operand(im), packed


def _is_complex(value: Value | Type) -> bool:
    return bool(value.dtype.kind == "c")


def _parts(value: Value) -> tuple[Value, Value]:
    """A real operand, such as an index or a condition, serves both parts."""
    if isinstance(value, Parts):
        return value.re, value.im
    return (value.real, value.imag) if _is_complex(value) else (value, value)


def _flat(values: Iterable[Value]) -> list[Value]:
    return [part for x in values for part in (_parts(x) if _is_complex(x) else [x])]


def _flat_types(types: Iterable[Type]) -> list[Type]:
    return [x._replace(dtype=real_dtype(x.dtype)) for x in types for _ in range(1 + _is_complex(x))]


def _split_body(body: Graph) -> Graph:
    def flat(*args: Value) -> list[Value]:
        with Splitting("jit") as splitting:
            return _flat(body(*splitting.joined(args, body.input_types)))

    return closed_graph(flat, _flat_types(body.input_types))


class Splitting(Interpreter):
    """Applies each primitive to `Parts`, by its `expand_complex` rule or one part at a time."""

    def joined(self, flat: Iterable[Value], types: Iterable[Type]) -> list[Value]:
        rest: Iterator[Value] = iter(flat)
        return [
            Parts(self, next(rest), next(rest)) if _is_complex(x) else next(rest) for x in types
        ]

    def unpacked(self, value: Value) -> Value:
        if not _is_complex(value):
            return value
        pairs = self.parent.apply(reinterpret, [value], {})
        window = span_window(pairs.shape, value.ndim, None)
        re, im = (self.parent.apply(read, [pairs, at], {"window": window}) for at in np.arange(2))
        return Parts(self, re, im, value)

    def packed(self, value: Value) -> Value:
        if not _is_complex(value):
            return value
        if isinstance(value, Parts) and value.packed is not None:
            return value.packed
        pairs = concatenate([reshape(x, (*x.shape, 1)) for x in _parts(value)], value.ndim)
        return self.parent.apply(reinterpret, [operand(pairs)], {})

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is foreign:
            results = self.parent.apply(foreign, list(map(self.packed, args)), params)
            return list(map(self.unpacked, results))
        if primitive.has_many_results:
            return self._with_bodies(primitive, args, params)
        if primitive is join:
            shape = args[0].shape or args[1].shape
            return Parts(self, *(broadcast(x, shape) for x in args))
        if primitive is convert and (_is_complex(args[0]) or params["dtype"].kind == "c"):
            return self._converted(args[0], params["dtype"])
        if not any(map(_is_complex, args)):
            return self.parent.apply(primitive, args, params)
        if primitive is imaginary:
            return _parts(args[0])[1]
        if primitive.is_partwise:
            return Parts(
                self, *(self.parent.apply(primitive, x, params) for x in zip(*map(_parts, args)))
            )
        if not primitive.expand_complex:
            cure = "Apply it to the real part, the imaginary part or the magnitude."
            raise TypeError(explain(f"{primitive.name} does not take complex numbers", cure))
        traced = [Parts(self, *_parts(x)) if _is_complex(x) else x for x in args]
        with np.errstate(all="ignore"):  # NumPy computes with the parts of a constant at once.
            result = primitive.expand_complex(*traced, **params)
        return operand(make_complex(*result) if isinstance(result, tuple) else result)

    def _converted(self, x: Value, dtype: DType) -> Value:
        re, im = _parts(x) if _is_complex(x) else (x, zeros(type_of(x)))
        if dtype == BOOL:
            return operand((re != 0) | (im != 0))
        if dtype.kind != "c":
            return operand(convert(re, dtype))
        return Parts(self, convert(re, real_dtype(dtype)), convert(im, real_dtype(dtype)))

    def _with_bodies(
        self, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> list[Value]:
        types = primitive.result_type(*map(type_of, args), **params)
        if isinstance(primitive, Repetition):
            spec = LoopSpec(**params)
            _, carries, sliced, _ = (len(_flat(group)) for group in spec.split(args))
            params = spec._replace(
                body=_split_body(spec.body), carries=carries, sliced=sliced
            )._asdict()
        else:
            params = {"branches": tuple(map(_split_body, params["branches"]))}
        return self.joined(self.parent.apply(primitive, _flat(args), params), types)

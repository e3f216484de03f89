"""Tracing a NaN in a result back to the line that made it.

A NaN has spare bits, its payload. An operation that makes a NaN writes its own number there, and
one that receives a NaN passes the number on. When a result with a NaN reaches the user, the number
names the line. So a NaN that reaches no result, as in the branch of a `where` that is not taken, is
no error.

`NanWatch` is the interpreter that does this. It sits just above evaluation, beneath every
transformation. It numbers the NaNs that NumPy computes as they appear, and has a graph number its
own before it is compiled:

    y = log(x)     becomes     y = log(x); y = select(y != y, this line's NaN unless x is one, y)
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tangens.core.errors import Line, explain, user_line
from tangens.core.graph import Graph, GraphBuilder, Node, bodies_in, with_bodies
from tangens.core.interpreter import EVALUATION, Interpreter, Params, current, made_current
from tangens.core.primitive import Primitive
from tangens.core.rewriting import copy, rewrite, splice_traced
from tangens.core.tracer import operand
from tangens.core.types import DType, Value
from tangens.primitives.complex import imaginary_part, on_parts, real_part
from tangens.primitives.elementwise import Elementwise, convert, select
from tangens.primitives.floats import from_bits, to_bits
from tangens.primitives.linear import Linear, Reduction
from tangens.primitives.logic import bitwise_and, not_equal, right_shift, unsigned
from tangens.primitives.reductions import reduce_max

_NUMBER_BITS = 22  # The size of a float32's payload.
_HINT = "Guard the operation with tnp.where, or keep its operands inside its domain."


class Site(NamedTuple):
    """An operation, as the maker of a NaN or as the first user of one that was already there."""

    name: str
    line: Line | None
    is_maker: bool

    def blame(self) -> NoReturn:
        if self.is_maker:
            raise FloatingPointError(explain(f"{self.name} made a NaN", _HINT, line=self.line))
        cause = f"{self.name} was given a NaN, which reaches the result"
        cure = "It is in an argument or a constant. Leave it out, with tnp.where or tnp.nan_to_num."
        raise FloatingPointError(explain(cause, cure, line=self.line))


_numbers: dict[Site, int] = {}
_numbering = threading.Lock()


def _shift(dtype: DType) -> int:
    """Where the number starts. It has the payload's top bits, which survive a conversion."""
    return int(np.finfo(dtype).nmant) - 1 - _NUMBER_BITS


def _nan_of(site: Site, dtype: DType) -> Value:
    with _numbering:
        number = _numbers.setdefault(site, len(_numbers) + 1)
    plain = dtype.type(np.nan).view(unsigned(dtype))
    return (plain | number << _shift(dtype)).view(dtype)


def _number_in(nan: Value) -> Value:
    return bitwise_and(right_shift(to_bits(nan), _shift(nan.dtype)), 2**_NUMBER_BITS - 1)


def _has_number(nan: Value) -> Value:
    return not_equal(_number_in(nan), 0)


def _some_nan(x: Value) -> Value:
    """One of the NaNs in an array, or else zero."""
    bits = select(not_equal(x, x), to_bits(x), 0)
    return from_bits(reduce_max(bits, range(x.ndim)), x.dtype)


def _marked(
    primitive: Primitive, line: Line | None, result: Value, operands: Sequence[Value]
) -> Value:
    """The result, with each NaN numbered."""
    sources = [part for x in operands for part in _real_parts(x) if x.size]
    if not isinstance(primitive, Elementwise):
        sources = list(map(_some_nan, sources))
    only_moves = isinstance(primitive, Linear) and not isinstance(primitive, Reduction)

    def numbered(part: Value) -> Value:
        made, given = (_nan_of(Site(primitive.name, line, x), part.dtype) for x in (True, False))
        nan = made
        for source in [part] if primitive is select else sources[::-1]:
            own = convert(source, part.dtype)
            nan = select(not_equal(own, own), select(_has_number(own), own, given), nan)
        if only_moves:
            nan = select(_has_number(part), part, nan)
        return select(not_equal(part, part), nan, part)

    return operand(on_parts(numbered, result))


def _real_parts(x: Value) -> list[Value]:
    if x.dtype.kind == "c":
        return [real_part(x), imaginary_part(x)]
    return [x] if x.dtype.kind == "f" else []


def _marking(builder: GraphBuilder, node: Node, inputs: tuple[Node, ...]) -> list[Node]:
    """The rewriting rule that makes a node, and those in its bodies, number their NaNs."""
    results = copy(builder, node, inputs, with_bodies(node.params, partial(rewrite, rule=_marking)))
    if node.bodies or not inputs:
        return results

    def mark(result: Value, *operands: Value) -> list[Value]:
        return [_marked(node.primitive, node.line, result, operands)]

    return [
        splice_traced(builder, mark, [x, *inputs])[0] if x.type.is_float and x.type.size else x
        for x in results
    ]


class NanWatch(Interpreter):
    has_tracers = False
    keeps_lines = True

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if bodies_in(params):  # What is inside does its own numbering.
            return self.run(primitive.evaluate, *args, **params)
        with made_current(EVALUATION), np.errstate(all="ignore"):
            results = primitive.evaluate(*args, **params)
            found = [
                _marked(primitive, user_line(), x, args) if np.any(x != x) else x
                for x in (results if primitive.has_many_results else [results])
            ]
        return found if primitive.has_many_results else found[0]

    def instrumented(self, graph: Graph) -> Graph:
        return EVALUATION.run(rewrite, graph, _marking)

    def deliver(self, value: Value) -> None:
        with made_current(EVALUATION):
            for part in map(np.ravel, _real_parts(value)):
                if len(nans := part[part != part]):
                    sites = {number: site for site, number in _numbers.copy().items()}
                    sites.get(int(_number_in(nans[0])), Site("the function", None, False)).blame()


def _in_plain_numpy(*_: Any) -> NoReturn:
    Site("NumPy", user_line(), is_maker=True).blame()


def debug_nans(enable: bool = True) -> AbstractContextManager[None]:
    """Raise `FloatingPointError` for a NaN in a result, and name the line that made it.

    It follows NaNs through compiled loops and the backward pass. Plain NumPy code raises at once.

    >>> import tangens as tg, tangens.numpy as tnp
    >>> with tg.debug_nans():  # doctest: +ELLIPSIS
    ...     tg.jit(lambda x: 1 + tnp.log(x))(-1.0)
    Traceback (most recent call last):
    FloatingPointError: log made a NaN (...)
    ...
    """
    if callable(enable):
        cure = "Write `with tg.debug_nans():` around the call."
        raise TypeError(explain("debug_nans takes no function", cure))
    return _debugging(enable)


@contextmanager
def _debugging(enable: bool) -> Iterator[None]:
    plain = (
        np.errstate(invalid="call", call=_in_plain_numpy) if enable else np.errstate(invalid="warn")
    )
    here = current()
    if not here.has_tracers:  # Inside a transformation, no result reaches the user.
        here = EVALUATION.run(NanWatch, "debug_nans") if enable else EVALUATION
    with made_current(here), plain:
        yield

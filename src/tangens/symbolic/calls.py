"""Primitives applied to expressions, with the rules that simplify rearranging arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.graph import ITEM, bodies_in
from tangens.core.interpreter import EVALUATION, Params
from tangens.core.primitive import Primitive
from tangens.core.staging import result_type
from tangens.core.types import Shape, Type, Value
from tangens.primitives.contraction import matmul
from tangens.primitives.elementwise import Elementwise
from tangens.primitives.indexing import Window, concatenate, read, write
from tangens.primitives.linear import Reduction, broadcast, reduce_sum, reshape, transpose
from tangens.symbolic.arithmetic import multiply, scale
from tangens.symbolic.arrays import (
    ARRAY,
    MAX_EXPLICIT,
    Composite,
    array_of,
    as_objects,
    constant,
    entries_of,
    fill,
    inherited_traits,
    is_explicit,
    is_zero,
    literal,
    plus,
    times,
    unfilled,
    weighted,
)
from tangens.symbolic.entrywise import COMPLEX_PARTS, entrywise, is_entrywise, raised
from tangens.symbolic.expression import NONCOMMUTING, PIECEWISE, Expression
from tangens.symbolic.nodes import ONE, Call, Const, Power, Product, Sum, is_call

INDEX = Composite("index", lambda x, key: x[key])
MATMUL = Composite("matmul", tnp.matmul)
OUTER = Composite("outer", tnp.outer)
TRACE = Composite("trace", tnp.trace)
DET = Composite("det", lambda a: tnp.linalg.det(a))
INV = Composite("inv", lambda a: tnp.linalg.inv(a))
SOLVE = Composite("solve", lambda a, b: tnp.linalg.solve(a, b))

_MOVES = {ARRAY, INDEX, broadcast, concatenate, read, reshape, transpose, write}
_RING_OPERATIONS = _MOVES | {MATMUL, OUTER, TRACE, matmul}
_SHALLOW = 6
"""Up to this depth, a transposition or an index is pushed down through other operations."""


def is_ring_operation(function: Primitive) -> bool:
    """Whether it only moves, adds and multiplies entries, as NumPy can for any Python objects."""
    return function in _RING_OPERATIONS or (
        isinstance(function, Reduction) and function.ufunc in (np.add, np.multiply)
    )


def on_objects(function: Primitive, arrays: Sequence[Value], params: Params) -> Value:
    """A ring operation on arrays of Python objects. The result is an array, even with no axes."""
    if function is matmul:
        result = np.matmul(*arrays)
    else:
        compute = function.expand if isinstance(function, Composite) else function.evaluate
        result = EVALUATION.run(compute, *arrays, **params)
    return result if isinstance(result, np.ndarray) else as_objects([result], ())


def call(function: Primitive, *operands: Expression, **params: Any) -> Expression:
    """A primitive applied to expressions, and simplified."""
    if isinstance(function, Elementwise) or function in COMPLEX_PARTS:
        return entrywise(function, *operands, **params)
    rule = RULES.get(function)
    return rule(*operands, **params) if rule else plain_call(function, operands, params)


def rebuild(node: Expression, operands: Sequence[Expression]) -> Expression:
    """The same operation on other operands."""
    if type(node) is Sum:
        return weighted([node.weights[term] for term in node.operands], operands)
    if isinstance(node, Product):
        return times(operands)
    if type(node) is Power:
        return raised(*operands)
    assert type(node) is Call
    return call(node.function, *operands, **node.params)


def plain_call(
    function: Primitive, operands: Sequence[Expression], params: Params, shape: Shape | None = None
) -> Expression:
    """A call that no other rule simplifies. Pass its `shape` to keep the names of its axes."""
    types = [x.type for x in operands]
    dtypes = [type.dtype for type in types if type.is_float]
    if dtypes and not bodies_in(params):
        types = [x._replace(dtype=np.result_type(*dtypes)) if x.is_float else x for x in types]
    type = result_type(function, types, params) if shape is None else Type(shape, types[0].dtype)
    if dtypes and is_ring_operation(function) and _can_be_explicit(operands, type):
        arrays = [
            as_objects(entries_of(x), x.shape) if x.type.is_float else vars(x)["value"]
            for x in operands
        ]
        entries = on_objects(function, arrays, params).ravel()
        return array_of(list(map(constant, entries)), type.shape)
    return Call.of(function, operands, params, type, inherited_traits(operands))


def _can_be_explicit(operands: Sequence[Expression], result: Type) -> bool:
    is_known = all(is_explicit(x) if x.type.is_float else type(x) is Const for x in operands)
    return is_known and result.size <= max(MAX_EXPLICIT, sum(x.type.size for x in operands))


def scalar_and_rest(node: Expression) -> tuple[Expression, Expression]:
    """Split an array into its scalar factor, which linear operations pass on, and the rest."""
    if node.traits & NONCOMMUTING:
        return ONE, node
    if node.shape and unfilled(node) is not node:
        return unfilled(node), fill(ONE, node.shape)
    if not (isinstance(node, Product) and node.shape):
        return ONE, node
    scalars = [x for x in node.factors if not x.shape]
    return multiply(scalars), multiply([x for x in node.factors if x.shape])


def _rearranged(function: Primitive, x: Expression, params: Params, shape: Shape) -> Expression:
    """An operation that only moves or picks entries of `x`, such as a transposition."""
    if unfilled(x) is not x or not x.shape:
        return fill(unfilled(x), shape)
    if type(x) is Const and isinstance(x.value, np.ndarray):
        return literal(function.evaluate(x.value, **params))
    return plain_call(function, [x], params, shape)


def reshaped(x: Expression, shape: Shape) -> Expression:
    scalar, x = scalar_and_rest(x)
    x = x.operands[0] if is_call(x, reshape) else x
    long = [n for n in x.shape if n != 1]
    if long == [n for n in shape if n != 1]:  # The axes keep their names.
        shape = tuple(n if n == 1 else long.pop(0) for n in shape)
    moved = x if x.shape == shape else _rearranged(reshape, x, {"shape": shape}, shape)
    return times([scalar, moved])


def transposed(x: Expression, axes: Shape) -> Expression:
    scalar, x = scalar_and_rest(x)
    if type(x) is Call and x.function is transpose:
        inner = x.params["axes"]
        x, axes = x.operands[0], tuple(inner[axis] for axis in axes)
    shape = tuple(x.shape[axis] for axis in axes)
    long = [axis for axis in axes if x.shape[axis] != 1]
    if axes == tuple(range(x.ndim)):
        result = x
    elif long == sorted(long):
        result = reshaped(x, shape)
    elif type(x) is Sum and x.depth <= _SHALLOW:
        result = plus([transposed(term, axes) if term.shape else term for term in x.terms])
    elif is_call(x, OUTER) and not x.traits & NONCOMMUTING:
        result = call(OUTER, *x.operands[::-1])
    elif (
        is_call(x, MATMUL)
        and x.depth <= _SHALLOW
        and any(is_call(y, transpose) for y in x.operands)
        and not x.traits & NONCOMMUTING
    ):
        result = call(MATMUL, *(transposed(y, axes) for y in x.operands[::-1]))
    else:
        result = _rearranged(transpose, x, {"axes": axes}, shape)
    return times([scalar, result])


def _broadcast(x: Expression, shape: Shape) -> Expression:
    if unfilled(x) is not x or not x.shape:
        return fill(unfilled(x), shape)
    scalar, x = scalar_and_rest(x)
    return times([scalar, plain_call(broadcast, [x], {"shape": shape}, shape)])


def summed(x: Expression, axes: Shape) -> Expression:
    shape = reduce_sum.result_type(x.type, axes).shape
    if not x.type.is_float:
        return plain_call(reduce_sum, [x], {"axes": axes})
    count = math.prod(x.shape[axis] for axis in axes)
    if unfilled(x) is not x:
        return fill(scale(count, unfilled(x)), shape)
    scalar, x = scalar_and_rest(x)
    total = reshaped(x, shape) if count == 1 else plain_call(reduce_sum, [x], {"axes": axes})
    return times([scalar, total])


def entry(x: Expression, key: Shape) -> Expression:
    """The entry at an index that is in range and not negative."""
    if is_call(x, ARRAY):
        return x.operands[np.ravel_multi_index(key, x.shape)]
    if type(x) is Call and x.function is transpose:
        places = x.params["axes"]
        return entry(x.operands[0], tuple(key[places.index(axis)] for axis in range(x.ndim)))
    if is_call(x, reshape):
        place = np.unravel_index(np.ravel_multi_index(key, x.shape), x.operands[0].shape)
        return entry(x.operands[0], tuple(map(int, place)))
    if x.depth <= _SHALLOW and is_entrywise(x):
        return rebuild(x, [entry(y, key) if y.shape else y for y in x.operands])
    scalar, x = scalar_and_rest(x)
    return times([scalar, _rearranged(INDEX, x, {"key": key}, ())])


def all_entries(x: Expression) -> Sequence[Expression]:
    return entries_of(x) if is_explicit(x) else [entry(x, key) for key in np.ndindex(x.shape)]


def _read(x: Expression, *indices: Expression, window: Window) -> Expression:
    shape = read.result_type(x.type, *(index.type for index in indices), window=window).shape
    values = [index.value for index in indices if type(index) is Const]
    if len(values) < len(indices) or math.prod(shape) > MAX_EXPLICIT:
        return plain_call(read, [x, *indices], {"window": window})
    grids = np.broadcast_arrays(*np.indices(x.shape, sparse=True))
    places = [np.ravel(read.evaluate(grid, *values, window=window)).tolist() for grid in grids]
    return array_of([entry(x, key) for key in zip(*places)], shape) if x.shape else x


def _write(x: Expression, part: Expression, *indices: Expression, **params: Any) -> Expression:
    values = [index.value for index in indices if type(index) is Const]
    if is_zero(x) and part.shape and unfilled(part) is not part and len(values) == len(indices):
        pattern = write.evaluate(np.zeros(x.shape), np.ones(part.shape), *values, **params)
        if not unfilled(part).traits & PIECEWISE and params["mode"] != "set":
            return times([unfilled(part), constant(pattern)])
    return plain_call(write, [x, part, *indices], params)


def item(results: Expression, position: int) -> Expression:
    """One result of a primitive that has several."""
    type = results.type[position]
    return Call.of(ITEM, [results], {"position": position}, type, inherited_traits([results]))


RULES: dict[Primitive, Callable[..., Expression]] = {
    ARRAY: lambda *entries, shape: array_of(entries, shape),
    INDEX: entry,
    ITEM: item,
    broadcast: _broadcast,
    read: _read,
    reduce_sum: summed,
    reshape: reshaped,
    transpose: transposed,
    write: _write,
}
"""How each primitive is simplified. `matrices` adds those of linear algebra."""

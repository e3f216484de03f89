"""The operators and the methods of a traced sparse matrix that compute with its values.

Where a result is sparse, SciPy is first given matrices of ones. Its result then says which format
and which entries ours has.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from tangens.core.array_likes import is_sparse
from tangens.core.boundary import release
from tangens.core.errors import explain
from tangens.core.tracer import Box, Tracer, is_numeric, operand
from tangens.core.types import Function, Value
from tangens.numpy.creation import asfortranarray
from tangens.numpy.dispatch import as_dtype, as_operand, store
from tangens.primitives.linear import reshape
from tangens.scipy.adapting import unsupported
from tangens.scipy.sparse.array import (
    TracedSparse,
    as_matrix,
    assembled,
    constant,
    distinct,
    filled_like,
    follow_side_effects,
    inherited,
    labelled,
    moved,
    with_blocks,
)
from tangens.scipy.sparse.dense import dense_matrix
from tangens.scipy.sparse.labels import Labels
from tangens.scipy.sparse.storage import WITHOUT_DATA, as_2d, split
from tangens.scipy.sparse.zeros import Dropped, Guessed, dropped_by
from tangens.sparse.entries import gather, scatter
from tangens.sparse.pattern import Indices

_KEEP_ZERO = """
    arcsin arcsinh arctan arctanh ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan
    tanh trunc
""".split()  # noqa: SIM905
"""NumPy's functions that are zero at zero, which a matrix has as methods."""


def _method(function: Function) -> Function:
    setattr(TracedSparse, function.__name__, function)
    return function


def ones_like(x: Any) -> Any:
    """What SciPy is given in place of an operand. A constant keeps its zeros."""
    if not isinstance(x, TracedSparse):
        return np.broadcast_to(1.0, x.shape) if isinstance(x, Tracer) else (x != 0) * 1.0
    storage, data = x._parts()
    return storage.build(np.array(ones_like(operand(data))))


def values_at(x: Any, rows: Indices, columns: Indices) -> Value:
    """Elements of an operand, sparse or dense, which is broadcast along its axes of length 1."""
    height, width = as_2d(x.shape)
    rows, columns = rows * (height > 1), columns * (width > 1)
    if isinstance(x, TracedSparse):
        return x.canonical().at(rows, columns)
    return gather(reshape(x, (x.size,)), rows * width + columns)


def _elementwise(function: Function, like: Function, *operands: Any) -> TracedSparse:
    """`like` is SciPy's operation that gives a result with the right entries."""

    def compute(rows: Indices, columns: Indices) -> Value:
        return function(*(values_at(x, rows, columns) for x in operands))

    is_sparse_pair = all(isinstance(x, TracedSparse) for x in operands)
    is_merged = is_sparse_pair and operands[0].shape == operands[1].shape
    return computed(like, operands, compute, is_merged)


def computed(
    like: Function, operands: Sequence[Any], values_at: Function, is_merged: bool = False
) -> TracedSparse:
    """A matrix with the entries that SciPy's operation `like` gives, and with these values.

    Where SciPy merges compressed rows it drops the result's zeros, and elsewhere only an operand's.
    """
    follow_side_effects(like, *operands)
    result = like(*map(ones_like, operands))
    dropped = dropped_by(like(*(filled_like(x, 0.0) for x in operands)), result)
    if dropped is Dropped.NONE:
        dropped = inherited(*operands)
    elif not (is_merged and result.format in ("csc", "csr")):
        dropped = Dropped.SOME
    lack = with_blocks(dropped, like, operands, result)
    may_repeat = any(isinstance(x, TracedSparse) and x.has_duplicates for x in operands)
    if may_repeat and (storage := split(result)[0]).has_duplicates:
        return TracedSparse(storage, release(_products(like, operands)), lack)
    return assembled(result, values_at, lack)


def _products(like: Function, operands: Sequence[Any]) -> Value:
    """The data of `multiply` or `kron`, where each duplicate of an operand gives one of theirs.

    With ones for one operand, such a product only moves the values of the other.
    """
    labels, found = Labels(), []
    for at, x in enumerate(operands):  # SciPy may sum the duplicates of just one.
        probes = [ones_like(y if place == at else distinct(y)) for place, y in enumerate(operands)]
        found.append(distinct(x) if np.any(split(like(*probes))[1] > 1) else x)
    a, b = found
    left, right = like(labelled(labels, a), ones_like(b)), like(ones_like(a), labelled(labels, b))
    return labels.take(split(left)[1], a.dtype) * labels.take(split(right)[1], b.dtype)


def _with_data(x: TracedSparse, function: Function, makes_zeros: bool = True) -> TracedSparse:
    storage, data = x._parts()
    dropped = inherited(x) if makes_zeros and not isinstance(x.dropped, Guessed) else x.dropped
    return TracedSparse(storage, release(function(data)), dropped).take_scalings(x)


def _scaled(x: TracedSparse, factor: Any, dtype: Any = None) -> TracedSparse:
    is_ordinary = not isinstance(factor, Tracer) and 0 < abs(factor) < np.inf
    result = _with_data(x, lambda data: as_dtype(data, dtype or x.dtype) * factor, not is_ordinary)
    if not is_ordinary and x.format == "lil":  # SciPy's is empty if the factor is 0.
        result._note(Dropped.SOME)
    elif result.dropped is Dropped.ALL and (abs(factor) < 1 or result.dtype.kind != "f"):
        scaling = operand(x._parts()[1]), operand(result._parts()[1])
        vars(result)["_scalings"] += (scaling,)
    return result


def _compressed(x: TracedSparse) -> Any:
    return x.tocsr() if x.format in WITHOUT_DATA else x


def _dense(x: TracedSparse, values: Value) -> Any:
    return release(values) if x.is_array or not values.shape else dense_matrix(release(values))


def _is_scalar(x: Any) -> bool:
    return is_numeric(x) and not np.ndim(x)


def _operator(function: Callable[[TracedSparse, Any], Any]) -> Function:
    """An operator whose other operand arrives as a stand-in, an operand or a number."""

    def method(self: TracedSparse, other: Any) -> Any:
        is_matrix = isinstance(other, TracedSparse | list | tuple) or is_sparse(type(other))
        if not (is_matrix or is_numeric(other)):
            return NotImplemented
        return function(self, other if _is_scalar(other) else as_matrix(other))

    setattr(TracedSparse, function.__name__, method)
    return method


# Sums.


def _sum_of(function: Function, a: Any, b: Any) -> Any:
    sparse, other = (a, b) if isinstance(a, TracedSparse) else (b, a)
    if isinstance(other, TracedSparse):
        like = operator.add if function is operator.add else lambda a, b: a - b * -1
        return _elementwise(function, like, a, b)
    if _is_scalar(other):
        if isinstance(other, Tracer) or other != 0:
            cure = "Add it to A.toarray() or to A.data."
            raise unsupported("adding a number to a sparse matrix", cure)
        if sparse.format == "dok" and function is operator.add:  # It stores the sums one by one.
            storage, data = sparse.copy()._parts()
            return TracedSparse(storage, data, Dropped.ALL)
        return sparse.copy() if sparse is a else function(0, 1) * sparse
    dense = toarray(sparse), np.broadcast_to(other, sparse.shape)
    return _dense(sparse, function(*(dense if sparse is a else dense[::-1])))


@_operator
def __add__(self: TracedSparse, other: Any) -> Any:
    return _sum_of(operator.add, self, other)


@_operator
def __radd__(self: TracedSparse, other: Any) -> Any:
    return _sum_of(operator.add, other, self)


@_operator
def __sub__(self: TracedSparse, other: Any) -> Any:
    return _sum_of(operator.sub, self, other)


@_operator
def __rsub__(self: TracedSparse, other: Any) -> Any:
    return _sum_of(operator.sub, other, self)


def _extreme(function: np.ufunc, self: TracedSparse, other: Any) -> Any:
    if isinstance(other := as_matrix(other), TracedSparse):
        return _elementwise(function, lambda a, b: a.maximum(b), self, other)
    if _is_scalar(other) and not isinstance(other, Tracer) and function(other, 0) == 0:
        like = operator.methodcaller("maximum", 0)
        return _of_each(self, lambda data: function(data, other.item()), like)
    cure = "Apply it to A.toarray() or to A.data."
    raise unsupported(f"a sparse {function.__name__} whose result is dense", cure)


@_method
def maximum(self: TracedSparse, other: Any) -> Any:
    return _extreme(np.maximum, self, other)


@_method
def minimum(self: TracedSparse, other: Any) -> Any:
    return _extreme(np.minimum, self, other)


# Products of elements.


@_operator
def multiply(self: TracedSparse, other: Any) -> Any:
    if _is_scalar(other):
        return _scaled(self, other)
    if len(other.shape) > 2:
        raise unsupported("a sparse product with more than two axes", "Use A.toarray().")
    return _elementwise(operator.mul, lambda a, b: a.multiply(b), self, other)


@_operator
def __mul__(self: TracedSparse, other: Any) -> Any:
    return multiply(self, other) if self.is_array or _is_scalar(other) else _product(self, other)


@_operator
def __rmul__(self: TracedSparse, other: Any) -> Any:
    if isinstance(other, TracedSparse):
        return __mul__(other, self)
    return multiply(self, other) if self.is_array or _is_scalar(other) else _product(other, self)


@_operator
def __truediv__(self: TracedSparse, other: Any) -> Any:
    if isinstance(other, TracedSparse):
        raise unsupported("a quotient of sparse matrices", "It is dense, so divide their arrays.")
    if not _is_scalar(other):
        return multiply(self, 1 / other)
    dtype = np.result_type(self.dtype, float) if np.can_cast(self.dtype, float) else self.dtype
    return _scaled(moved(lambda x: x / 1, self), 1 / other, dtype)


def _in_place(name: str) -> Function:
    def method(self: TracedSparse, other: Any) -> Any:
        if not _is_scalar(other):
            return NotImplemented
        factor = other if name == "__imul__" else 1 / other
        if isinstance(self._data, Box) and self.format not in WITHOUT_DATA:
            store(self._data * factor, self._data)
            return self
        storage, data = self._parts()
        self._become(storage, release(data * factor))
        if self.format == "lil":  # SciPy assigns the products to it, and so drops any zeros.
            self._note(Dropped.SOME)
        return self

    return method


def _added_in_place(function: Function) -> Function:
    def method(self: TracedSparse, other: Any) -> Any:
        if self.format != "lil":  # SciPy's other formats make a new matrix.
            return NotImplemented
        self[:, :] = function(self, other)
        return self

    return method


for _name in ("add", "sub"):
    setattr(TracedSparse, f"__i{_name}__", _added_in_place(getattr(operator, _name)))
for _name in ("__imul__", "__itruediv__"):
    setattr(TracedSparse, _name, _in_place(_name))


# Matrix products.


def _product(a: Any, b: Any) -> Any:
    if _is_scalar(a) or _is_scalar(b):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if not isinstance(a, TracedSparse):
        matrix = b.canonical()
        rows = (matrix.T if b.ndim == 2 else matrix) @ np.transpose(a)
        return release(np.transpose(rows) if b.ndim == 2 else rows[0])
    if not isinstance(b, TracedSparse):
        rows = a.canonical() @ b
        return release(rows if a.ndim == 2 else rows[0])
    like = ones_like(a) @ ones_like(b)
    result = a.canonical() @ (b.canonical() if b.ndim == 2 else b.canonical().T)
    if not is_sparse(type(like)):
        return release(reshape(result.toarray(), np.shape(like)))
    lack = with_blocks(Dropped.ALL, operator.matmul, (a, b), like)
    return assembled(like, (result if b.ndim == 2 else result.T).at, lack)


@_operator
def __matmul__(self: TracedSparse, other: Any) -> Any:
    return _product(self, other)


@_operator
def __rmatmul__(self: TracedSparse, other: Any) -> Any:
    return _product(other, self)


@_operator
def dot(self: TracedSparse, other: Any) -> Any:
    return _scaled(self, other) if _is_scalar(other) else _product(self, other)


def matrix_power(x: Any, power: int) -> Any:
    if x.shape != x.shape[::-1] or operator.index(power) < 0:
        cause = f"a sparse matrix of shape {x.shape} has no power {power}"
        raise ValueError(explain(cause, "It must be square, and the power 0 or more."))
    if power < 2:
        return x.copy() if power else scipy.sparse.eye_array(x.shape[0], dtype=x.dtype)
    half = matrix_power(x, power // 2)
    return x @ half @ half if power % 2 else half @ half


# Functions of each value.


@_method
def power(self: TracedSparse, n: Any, dtype: Any = None) -> TracedSparse:
    if not _is_scalar(n) or (not isinstance(n, Tracer) and n == 0):
        raise unsupported("a sparse power whose result is dense", "Use A.toarray() ** n.")
    dtype = np.dtype(dtype or self.dtype)
    if isinstance(n, Tracer) or not np.real(n) > 0:
        self.require_scipys_entries("a power that may be negative")
    return _of_each(self, lambda data: as_dtype(data, dtype) ** n, lambda x: x.power(1))


@_method
def __pow__(self: TracedSparse, n: Any) -> TracedSparse:
    return power(self, n) if self.is_array else matrix_power(self, constant(n))  # type: ignore[no-any-return]


def _of_each(x: TracedSparse, function: Function, like: Function = abs) -> TracedSparse:
    """`like` is an operation of SciPy's that keeps each label, and gives the right format."""
    return _with_data(moved(like, x), function)


@_method
def astype(self: TracedSparse, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
    if dtype == self.dtype and not copy:
        return self
    whole = self if dtype == self.dtype else _compressed(self).summed()
    return _with_data(whole, lambda data: data.astype(dtype, casting=casting))


@_method
def conjugate(self: TracedSparse, copy: bool = True) -> Any:
    return _with_data(self, np.conjugate, False) if copy or self.dtype.kind == "c" else self


def _unary(function: Function) -> Function:
    return lambda self: _of_each(self, function)


for _name, _function in {
    **{name: _unary(getattr(np, name)) for name in _KEEP_ZERO},
    "__abs__": _unary(abs),
    "__neg__": lambda self: _with_data(moved(lambda x: -(x * -1), self), operator.neg, False),
    "conj": conjugate,
    "getH": lambda self: conjugate(self).T,
    "imag": property(lambda self: _with_data(_compressed(self), np.imag)),
    "real": property(lambda self: _with_data(_compressed(self), np.real)),
}.items():
    setattr(TracedSparse, _name, _function)


def _by_values(name: str, self: TracedSparse, *others: Any) -> Any:
    """An operation whose result has a pattern that depends on the values."""
    others = tuple(x.known(name) if isinstance(x, TracedSparse) else x for x in others)
    return getattr(self.known(name), name)(*others)


for _name in ("bool", "eq", "ge", "gt", "le", "lt", "ne"):
    setattr(TracedSparse, f"__{_name}__", lambda *xs, name=f"__{_name}__": _by_values(name, *xs))


# Dense results.


@_method
def toarray(self: TracedSparse, order: Any = None, out: Any = None) -> Value:
    dense = release(reshape(self.canonical().toarray(), self.shape))
    is_by_columns = order == "F" or (order is None and self.format == "csc")
    return store(asfortranarray(dense) if is_by_columns else dense, out)


@_method
def todense(self: TracedSparse, order: Any = None, out: Any = None) -> Any:
    dense = toarray(self, order, out)
    return dense if self.is_array else dense_matrix(dense)


@_method
def diagonal(self: TracedSparse, k: int = 0) -> Value:
    self.example.diagonal(k := constant(k))  # It raises for a vector.
    return release(self.canonical().diagonal(k))


@_method
def trace(self: TracedSparse, offset: int = 0) -> Value:
    return diagonal(self, offset).sum()


@_method
def sum(self: TracedSparse, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    follow_side_effects(lambda x: x.sum(axis), self)
    return _sum(self, axis, dtype, out)


def _sum(self: TracedSparse, axis: Any, dtype: Any, out: Any = None) -> Any:
    like = self.example.astype(self.dtype).sum(axis, dtype)
    matrix = self.canonical()
    values, pattern = as_dtype(matrix.values, like.dtype), matrix.pattern
    if not np.ndim(like):
        return store(np.sum(values), out)
    is_by_rows = np.ravel(axis)[0] % 2 == 1
    totals = scatter(values, pattern.rows if is_by_rows else pattern.indices, like.size)
    totals = _dense(self, reshape(totals, like.shape))
    return totals if out is None else store(as_operand(totals), out)


@_method
def mean(self: TracedSparse, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    follow_side_effects(lambda x: x.mean(axis), self)
    totals = _sum(self, axis, dtype or np.result_type(self.dtype, 1.0))
    means = totals / (int(np.prod(self.shape)) // np.size(totals))
    return means if out is None else store(as_operand(means), out)


def _reduced(function: Function, self: TracedSparse, axis: Any = None) -> Value:
    if axis is not None:
        cure = "Take it from A.toarray()."
        raise unsupported(f"a sparse {function.__name__}", cure, axis=axis)
    self.sum_as_side_effect()
    values = self.canonical().values
    is_full = len(values) == np.prod(self.shape)
    return function(values) if is_full else function(values, initial=0)


for _function in (np.max, np.min):
    setattr(TracedSparse, _function.__name__, lambda *xs, f=_function, **k: _reduced(f, *xs, **k))

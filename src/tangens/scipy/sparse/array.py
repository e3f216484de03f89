"""The stand-in for a SciPy sparse array or matrix whose values are traced.

This file has what it is made of, and the operations that only move values. `arithmetic.py` adds
those that compute.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse

from tangens.core.array_likes import is_sparse
from tangens.core.boundary import release
from tangens.core.demands import ARRAY
from tangens.core.errors import TracerError, explain
from tangens.core.interpreter import current
from tangens.core.tracer import Box, Tracer, if_known, known, operand
from tangens.core.types import DType, Function, Value
from tangens.numpy.dispatch import as_operand
from tangens.primitives.linear import reshape
from tangens.scipy.adapting import Adapter, unsupported
from tangens.scipy.sparse.dense import dense_matrix
from tangens.scipy.sparse.labels import Labels
from tangens.scipy.sparse.storage import KINDS, WITHOUT_DATA, Storage, split
from tangens.scipy.sparse.zeros import Dropped, dropped_by, pruned, require_no_zeros
from tangens.sparse.entries import gather, scatter
from tangens.sparse.matrix import SparseMatrix
from tangens.sparse.pattern import Pattern, derived_once
from tangens.tree.containers import STAND_INS, Qualified, register_tree

_OF_ENTRIES = frozenset("col coords getnnz indices indptr nnz offsets row size".split())  # noqa: SIM905
_STATIC = _OF_ENTRIES | frozenset(
    """blocksize format get_shape getformat has_canonical_format has_sorted_indices ndim
    shape""".split()  # noqa: SIM905
)
"""The attributes that the storage answers for."""
_MOVES = """
    asformat getcol getrow sorted_indices tobsr tocsc tocsr todia todok tolil
""".split()  # noqa: SIM905
_MOVES_OF_DUPLICATES = "copy", "reshape", "tocoo", "transpose"
"""These keep duplicate entries apart. The other moves might add them up."""
EDITS = "prune", "resize", "sort_indices", "sum_duplicates"


class _Edited(NamedTuple):
    """A `lil` or a `dok` that is being filled. Its `matrix` holds labels in place of values."""

    labels: Labels
    matrix: Any
    dtype: DType


class TracedSparse(Adapter):
    """A storage and its data. While a `lil` or a `dok` is filled, it is a matrix of labels."""

    __array_ufunc__ = None
    _storage: Storage
    _data: Value
    _edited: _Edited | None = None
    _dropped: Dropped
    _pruned_data: Any
    """What the data held when SciPy would have dropped all of its zeros."""

    def __init__(self, storage: Storage, data: Value, dropped: Dropped = Dropped.NONE) -> None:
        vars(self).update(_storage=storage, _data=data, _scope=current().scope)
        self._note(dropped)

    def _note(self, dropped: Dropped) -> None:
        is_exact = dropped is Dropped.ALL
        vars(self).update(_dropped=dropped, _pruned_data=_held(self._data) if is_exact else None)

    @property
    def dropped(self) -> Dropped:
        """See `zeros.py`. A write to the data, which others may share, can add zeros that stay."""
        is_written = self._dropped is Dropped.ALL and _held(self._data) is not self._pruned_data
        return Dropped.SOME if is_written else self._dropped

    @property
    def scipys_has_no_zeros(self) -> bool:
        if self.format in ("bsr", "dia"):
            return False
        is_constant = type(self._data) is np.ndarray and not self._edited
        return self.dropped is Dropped.ALL or bool(is_constant and self._data.all())

    def _flatten(self) -> tuple[Any, ...]:
        storage, data = self._parts() if self._edited else (self._storage, self._data)
        if (dropped := self.dropped) is Dropped.NONE:
            return [data], storage, ["data"]
        return [data], Qualified(storage, dropped if dropped is Dropped.ALL else None), ["data"]

    @classmethod
    def _unflatten(cls, static: Storage | Qualified, children: Any) -> Any:
        (data,) = children
        storage, remark = static if isinstance(static, Qualified) else (static, Dropped.NONE)
        dropped = remark or Dropped.SOME
        if type(data) is np.ndarray and data.shape == storage.data_shape:
            return pruned(storage, data.copy(), dropped)  # SciPy reorders the data in place.
        self = TracedSparse(storage, data, dropped)
        vars(self)["_scope"] = None  # It may be an argument, whose owner sees only writes to data.
        return self

    def _parts(self) -> tuple[Storage, Value]:
        if edited := self._edited:
            storage, names = split(edited.matrix)
            return storage, release(edited.labels.take(names, edited.dtype))
        storage, data = self._storage, self._data
        if (shape := getattr(data, "shape", None)) != storage.data_shape:
            cause = f"a {storage} needs data of shape {storage.data_shape}, not {shape}"
            cure = "Under vmap, give a matrix the axis None, or map over a stack of its data."
            raise ValueError(explain(cause, cure))
        return storage, data

    def canonical(self) -> SparseMatrix:
        """The same matrix, with duplicates summed. A vector becomes one row."""
        storage, data = self._parts()
        (pattern, places), flat = storage.canonical, operand(data).reshape(-1)
        values = gather(operand(flat), storage.entries.sources)
        return SparseMatrix(pattern, scatter(values, places, pattern.nnz))

    def distinct(self) -> TracedSparse:
        """This if it has no duplicates, and otherwise a copy in which they are summed."""
        if self._edited or not self._storage.has_duplicates:
            return self
        summed = self._storage.build(np.ones(self._storage.data_shape))
        summed.sum_duplicates()
        return assembled(summed, self.canonical().at, inherited(self))

    def require_scipys_entries(self, use: str) -> None:
        if self._dropped is not Dropped.NONE:
            require_no_zeros(*self._parts(), use)
            if self._scope is current().scope:
                self._note(Dropped.NONE)

    # Attributes.

    @property
    def example(self) -> Any:
        """One of SciPy's matrices that has the same entries, with other values."""
        return self._edited.matrix if self._edited else self._storage.example

    @property
    def _original(self) -> type:  # type: ignore[override]
        return self._storage.kind

    @property
    def is_array(self) -> bool:
        """If not, it is one of the older matrices, for which `*` is the matrix product."""
        return issubclass(self._original, scipy.sparse.sparray)

    @property
    def dtype(self) -> DType:
        dtype: DType = self._edited.dtype if self._edited else self._data.dtype
        return dtype

    @property
    def data(self) -> Value:
        if self.format in WITHOUT_DATA:
            raise unsupported(f"the data of a {self.format}", "Take it from A.tocsr().")
        self.require_scipys_entries("its data")
        return self._data

    def __getattr__(self, name: str) -> Any:
        if name in _OF_ENTRIES:
            self.require_scipys_entries(f"its {name}")
        if name in _STATIC:
            return getattr(self.example, name)
        if name.startswith("_") or not hasattr(self._original, name):
            raise AttributeError(f"{self._original.__name__!r} object has no attribute {name!r}")
        return getattr(self.known(name), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "data" or self.format in WITHOUT_DATA:
            raise unsupported(f"setting {name} of a sparse matrix", "Make a new matrix.")
        if value is not self._data:
            self._require_own()
            self.require_scipys_entries("its data")
            vars(self)["_data"] = value if isinstance(value, Box) else release(as_operand(value))

    def known(self, use: str) -> Any:
        """SciPy's own matrix, for a use that needs the values, provided that they are constants."""
        storage, data = self._parts()
        if isinstance(data := if_known(data, keeps_derivative=True), Tracer):
            cure = "Compute it from A.data or A.toarray(), or from a constant matrix."
            raise unsupported(f"scipy.sparse.{storage.kind.__name__}.{use}", cure)
        data = np.array(data)
        data.flags.writeable = False
        return storage.build(data)

    def __repr__(self) -> str:
        return f"Traced<{self._storage}, data={self._data}>"

    # Moving values.

    @property
    def T(self) -> Any:
        return self.transpose()

    def __getitem__(self, key: Any) -> Any:
        key = constant(key)
        return moved(lambda x: x[key], self)

    def __iter__(self) -> Any:
        return (self[row] for row in range(self.shape[0]))

    def __copy__(self) -> Any:
        if self.format in WITHOUT_DATA:  # SciPy's would share its lists.
            raise unsupported(f"copy.copy of a {self.format}", "Use A.copy().")
        return TracedSparse(*self._parts(), self.dropped)

    def __deepcopy__(self, _: Any) -> Any:
        return self.copy()

    # Changes in place.

    def __setitem__(self, key: Any, value: Any) -> None:
        key = constant(key)
        self._edit(lambda x, labels: x.__setitem__(key, labels), value)

    def setdiag(self, values: Any, k: int = 0) -> None:
        self._edit(lambda x, labels: x.setdiag(labels, constant(k)), values)

    def eliminate_zeros(self) -> None:
        """No pattern depends on a value, so the zeros stay for as long as nothing can tell."""
        if self._scope is current().scope:
            self._note(Dropped.ALL)
        else:  # Its owner could tell.
            require_no_zeros(*self._parts(), "the result of eliminate_zeros")

    def _edit(self, change: Function, *values: Any) -> None:
        if self.format in WITHOUT_DATA:
            self._require_own()
        labels, dtype = self._edited.labels if self._edited else Labels(), self.dtype
        given = list(map(as_matrix, values))

        def changed(matrix: Any, *others: Any) -> Any:
            change(matrix, *others)
            return matrix

        if self._edited:
            matrix = self._edited.matrix
        else:
            is_summed = _adds_duplicates(changed, [self, *map(_distinct, given)])
            matrix = _labelled(labels, self.distinct() if is_summed else self)
        dropped, is_own = self._dropped_after_edit(given), self._scope is current().scope
        if not is_own:  # Its owner sees only the data.
            for x in filter(lambda x: isinstance(x, TracedSparse), given):
                x.require_scipys_entries("the result of a change in place")
        change(matrix, *(_labelled(labels, _distinct(x)) for x in given))
        if matrix.format in WITHOUT_DATA:
            vars(self)["_edited"] = _Edited(labels, matrix, dtype)
        else:
            self._take(labels, matrix, dtype)
        if is_own:
            self._note(dropped)

    def _take(self, labels: Labels, matrix: Any, dtype: DType) -> None:
        """Become the matrix that has these labels."""
        storage, names = split(matrix)
        if storage is self._storage and isinstance(self._data, Box):  # Its transpose sees this too.
            self._data.write(operand(labels.take(names, dtype)))
        else:
            self._require_own()
            vars(self).update(_storage=storage, _data=release(labels.take(names, dtype)))

    def _dropped_after_edit(self, given: list[Any]) -> Dropped:
        """A `lil` or a `dok` stores no zero that is assigned to it. The others do."""
        if given and self.format in WITHOUT_DATA:
            matrices = (x for x in given if isinstance(x, TracedSparse))
            return Dropped.ALL if _have_no_zeros(self, *matrices) else Dropped.SOME
        is_same = not given and (self._edited or not self._storage.has_duplicates)
        return self.dropped if is_same else inherited(self, *given)

    def _require_own(self) -> None:
        """A loop's body or a branch is traced once, however often it runs."""
        if self._scope is not current().scope:
            raise changed_from_outside()


def changed_from_outside() -> TracerError:
    return TracerError(
        explain(
            "this sparse matrix cannot be changed in place here",
            "It comes from outside the function or the block that is being traced.",
            "Change a copy, or collect the values and make a coo_array of them.",
        )
    )


def _move(name: str) -> Function:
    def method(self: TracedSparse, *args: Any, **options: Any) -> Any:
        def move(x: Any) -> Any:
            return getattr(x, name)(*constant(args), **options)

        is_same = name == f"to{self.format}" or name in _MOVES_OF_DUPLICATES
        return moved(move, self, keeps_duplicates=is_same)

    return method


def _edit(name: str) -> Function:
    return lambda self, *args: self._edit(lambda x: getattr(x, name)(*constant(args)))


for _name in (*_MOVES, *_MOVES_OF_DUPLICATES):
    setattr(TracedSparse, _name, _move(_name))
for _name in EDITS:
    setattr(TracedSparse, _name, _edit(_name))
for _kind in KINDS:
    register_tree(_kind, lambda x: stand_in(x)._flatten(), TracedSparse._unflatten)
    STAND_INS[_kind] = TracedSparse


def stand_in(matrix: Any) -> TracedSparse:
    """One of SciPy's matrices as ours, with the same data. One of ours stays as it is."""
    if isinstance(matrix, TracedSparse):
        return matrix
    if type(matrix) not in KINDS:
        _refuse_class(matrix)
    return TracedSparse(*split(matrix))


def _refuse_class(matrix: Any) -> NoReturn:
    cause = f"a {type(matrix).__name__} is not one of SciPy's own sparse arrays or matrices"
    raise TypeError(explain(cause, "Convert it with scipy.sparse.csr_array."))


def as_matrix(x: Any) -> Any:
    """A stand-in if this is sparse, and otherwise an operand."""
    return stand_in(x) if isinstance(x, TracedSparse) or is_sparse(type(x)) else as_operand(x)


def constant(x: Any) -> Any:
    """An index, a shape or an offset, with plain values in place of traced ones."""
    if type(x) in (tuple, list):
        return type(x)(map(constant, x))
    if type(x) is slice:
        return slice(*constant((x.start, x.stop, x.step)))
    return known(operand(x), _PATTERN) if isinstance(x, Tracer) else x


_PATTERN = ARRAY._replace(
    use="the pattern of a sparse matrix",
    cure="Only the values can be traced. Close over the indices, or make that argument static.",
)


def inherited(*operands: Any) -> Dropped:
    """What is dropped from a result that keeps its own zeros, but lacks those that these lack."""
    lack = (isinstance(x, TracedSparse) and x.dropped is not Dropped.NONE for x in operands)
    return Dropped.SOME if any(lack) else Dropped.NONE


def _have_no_zeros(*operands: Any) -> bool:
    """Whether SciPy's would be sparse, without zeros, and without duplicates that might cancel."""
    return all(
        isinstance(x, TracedSparse) and x.scipys_has_no_zeros and not x._storage.has_duplicates
        for x in operands
    )


def _held(data: Any) -> Any:
    return data.root.value if isinstance(data, Box) else data


def filled_like(x: Any, value: float) -> Any:
    """An operand for SciPy, sparse or dense, with this value in all its entries."""
    if isinstance(x, TracedSparse):
        storage = x._parts()[0]
        return storage.build(np.full(storage.data_shape, value))
    return np.full(x.shape, value)[()]


def assembled(like: Any, values_at: Callable[[Any, Any], Value], dropped: Dropped) -> TracedSparse:
    """A matrix like one of SciPy's, whose values are a function of their rows and columns."""
    storage, data = split(like)
    rows, columns, sources = storage.entries
    flat = scatter(values_at(rows, columns), sources, data.size)
    return TracedSparse(storage, release(reshape(flat, data.shape)), dropped)


def moved(move: Function, *operands: Any, dtype: Any = None, keeps_duplicates: bool = False) -> Any:
    """The result of a function of SciPy's that only moves its operands' values about."""
    given = list(map(as_matrix, operands))
    dtype = np.result_type(*(x.dtype for x in given)) if dtype is None else np.dtype(dtype)
    if len(given) == 1 and isinstance(only := given[0], TracedSparse) and only._edited:
        labels, inputs = only._edited.labels, [only._edited.matrix]
    else:
        labels = Labels()
        if not keeps_duplicates and _adds_duplicates(move, given):
            given = list(map(_distinct, given))
        inputs = [_labelled(labels, x) for x in given]
    result = move(*inputs)
    if not scipy.sparse.issparse(result):
        values = release(labels.take(result, dtype))
        return dense_matrix(values) if isinstance(result, np.matrix) else values
    storage, names = split(result)
    if len(given) == 1 and given[0].dtype == dtype and result is inputs[0]:
        return given[0]
    dropped = _dropped_by_move(move, given, result, dtype)
    if len(given) == 1 and given[0].dtype == dtype:
        shared = _shared_data(names, inputs[0], operands[0], given[0])
        if shared is not None:
            return TracedSparse(storage, shared, dropped)
    return TracedSparse(storage, release(labels.take(names, dtype)), dropped)


def _dropped_by_move(move: Function, operands: list[Any], result: Any, dtype: DType) -> Dropped:
    earlier = inherited(*operands)
    keeps_values = all(np.can_cast(x.dtype, dtype) for x in operands)
    if earlier is Dropped.SOME and keeps_values and _have_no_zeros(*operands):
        return Dropped.ALL
    own = dropped_by(move(*(filled_like(x, 0.0) for x in operands)), result)
    if own is Dropped.NONE:
        return earlier
    return own if keeps_values else Dropped.SOME


def _adds_duplicates(move: Function, operands: list[Any]) -> bool:
    """A sum of labels would name the wrong value."""
    if not any(isinstance(x, TracedSparse) and x._storage.has_duplicates for x in operands):
        return False
    result = move(*(filled_like(x, 1.0) for x in operands))
    return not scipy.sparse.issparse(result) or bool(np.any(split(result)[1] > 1))


def _shared_data(names: Any, before: Any, original: Any, given: Any) -> Value | None:
    """Where SciPy's result shares its data with the operand, as a transpose does, so does ours."""
    is_dense = not isinstance(given, TracedSparse)
    old, data = (before, original) if is_dense else (getattr(before, "data", None), given._data)
    if isinstance(data, Box) and isinstance(old, np.ndarray) and np.may_share_memory(names, old):
        return data if np.array_equal(names, old) else None
    return None


def _distinct(x: Any) -> Any:
    return x.distinct() if isinstance(x, TracedSparse) else x


def _labelled(labels: Labels, x: Any) -> Any:
    if not isinstance(x, TracedSparse):
        return labels.add(x)[()]
    storage, data = x._parts()
    return storage.build(labels.add(operand(data)))


def as_csr_array(matrix: SparseMatrix) -> Any:
    storage, values = _csr_storage(matrix.pattern), release(matrix.values)
    return TracedSparse(storage, values) if isinstance(values, Tracer) else storage.build(values)


@derived_once
def _csr_storage(pattern: Pattern) -> Storage:
    matrix = pattern.to_scipy()
    if max(pattern.nnz, *pattern.shape) < 2**31:  # SuperLU takes no wider ones.
        matrix.indices, matrix.indptr = map(np.int32, (matrix.indices, matrix.indptr))
    return split(matrix)[0]

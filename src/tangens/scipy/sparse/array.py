"""The stand-in for a SciPy sparse array or matrix whose values are traced.

This file has what it is made of, and the operations that only move values. `arithmetic.py` adds
those that compute.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy.sparse

from tangens.core.array_likes import is_sparse
from tangens.core.boundary import release
from tangens.core.boundary import stand_in as boxed
from tangens.core.demands import ARRAY
from tangens.core.errors import TracerError, explain
from tangens.core.tracer import Box, Tracer, if_known, known, operand
from tangens.core.types import DType, Function, Value
from tangens.numpy.dispatch import as_operand
from tangens.primitives.linear import reshape
from tangens.scipy.adapting import Adapter, unsupported
from tangens.scipy.sparse.dense import dense_matrix
from tangens.scipy.sparse.labels import Labels
from tangens.scipy.sparse.ownership import is_own, notes_of
from tangens.scipy.sparse.storage import KINDS, WITHOUT_DATA, Storage, split
from tangens.scipy.sparse.zeros import (
    IN_BLOCKS,
    Dropped,
    Guessed,
    Lack,
    dropped_by,
    pruned,
    require_no_underflow,
    require_no_zeros,
)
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
_SHARED = "SciPy has sorted this shared data. Call sum_duplicates() as soon as the matrix is made."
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
    _dropped: Lack
    _pruned_data: Any
    """What the data held when SciPy would have dropped all of its zeros."""
    _scalings: tuple[tuple[Value, Value], ...] = ()
    """Values before and after each scaling since then that may have underflowed."""
    _plain: Any = None
    """SciPy's matrix, if this stands in for one just for a call."""

    def __init__(self, storage: Storage, data: Value, dropped: Lack = Dropped.NONE) -> None:
        vars(self).update(_storage=storage, _data=data)
        notes_of(self).note_making()
        self._note(dropped)

    def _note(self, dropped: Lack) -> None:
        is_exact = dropped is Dropped.ALL
        vars(self).update(_dropped=dropped, _pruned_data=_held(self._data) if is_exact else None)

    def take_scalings(self, *operands: Any) -> TracedSparse:
        """Note that this has the operands' values, and so any zeros of theirs that underflowed."""
        found = {id(x): x for of in (self, *operands) for x in getattr(of, "_scalings", ())}
        vars(self)["_scalings"] = tuple(found.values()) if self._dropped is Dropped.ALL else ()
        return self

    @property
    def _is_stale(self) -> bool:
        """Whether the storage and the data are from before SciPy summed the duplicates."""
        return notes_of(self).is_summed

    @property
    def dropped(self) -> Lack:
        """See `zeros.py`. A write to the data, which others may share, can add zeros that stay."""
        if self._dropped is not Dropped.ALL:
            return self._dropped
        may_cancel = self._is_stale and self._storage.has_duplicates
        is_written = _held(self._data) is not self._pruned_data
        return Dropped.SOME if is_written or may_cancel else Dropped.ALL

    @property
    def scipys_has_no_zeros(self) -> bool:
        if self.format in IN_BLOCKS:
            return False
        is_constant = type(self._data) is np.ndarray and not self._edited
        return self.dropped is Dropped.ALL or bool(is_constant and self._data.all())

    def _flatten(self) -> tuple[Any, ...]:
        is_changed = self._edited or (self._is_stale and notes_of(self).is_local)
        storage, data = self._parts() if is_changed else (self._storage, self._data)
        if (dropped := self.dropped) is Dropped.NONE:
            return [data], storage, ["data"]
        if dropped is Dropped.ALL:
            for scaling in self._scalings:
                require_no_underflow(*scaling)
        return [data], Qualified(storage, None if dropped is Dropped.SOME else dropped), ["data"]

    @classmethod
    def _unflatten(cls, static: Storage | Qualified, children: Any) -> Any:
        (data,) = children
        storage, remark = static if isinstance(static, Qualified) else (static, Dropped.NONE)
        dropped = remark or Dropped.SOME
        if type(data) is np.ndarray and data.shape == storage.data_shape:
            return pruned(storage, data.copy(), dropped)  # SciPy reorders the data in place.
        self = TracedSparse(storage, data, dropped)
        notes_of(self).made_in = None  # It may be an argument.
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
        if self._is_stale:
            storage, data = TracedSparse(storage, data).summed()._parts()
            return storage, boxed(operand(data), data, _SHARED)
        return storage, data

    def canonical(self) -> SparseMatrix:
        """The same matrix, with duplicates summed. A vector becomes one row."""
        storage, data = self._parts()
        (pattern, places), flat = storage.canonical, operand(data).reshape(-1)
        values = gather(operand(flat), storage.entries.sources)
        return SparseMatrix(pattern, scatter(values, places, pattern.nnz))

    def distinct(self) -> TracedSparse:
        """This if it has no duplicates, and otherwise a copy in which they are summed."""
        return self.summed() if self.has_duplicates else self

    @property
    def has_duplicates(self) -> bool:
        return not self.is_summed and self._storage.has_duplicates

    @property
    def is_summed(self) -> bool:
        """Whether its entries are distinct and sorted."""
        return bool(self._edited or self._is_stale) or self._storage.summed is self._storage

    def summed(self) -> TracedSparse:
        """This as `sum_duplicates` would leave it, which is a copy if that changes anything."""
        if self.is_summed:
            return self
        dropped = inherited(self) if self.has_duplicates else self.dropped
        summed = assembled(self._storage.summed.example, self.canonical().at, dropped)
        return summed.take_scalings(self)

    def sum_as_side_effect(self) -> None:
        """Many of SciPy's functions call `sum_duplicates` on an operand, so ours must too."""
        if self.is_summed:
            return
        if self._plain is not None and is_own(self._plain):
            summed = self._plain.copy()  # Its arrays may be from outside.
            summed.sum_duplicates()
            vars(self._plain).update(vars(summed))
        if notes_of(self).is_local and not notes_of(self).is_shared:
            vars(self).update(vars(self.summed()))
        else:
            notes_of(self).note_sum()

    def require_scipys_entries(self, use: str) -> None:
        if notes_of(self).is_unsure:
            cause = f"a block that may not run sums this matrix in place, which changes {use}"
            raise TracerError(explain(cause, "Call sum_duplicates() on it before that block."))
        if self._dropped is not Dropped.NONE:
            require_no_zeros(*self._parts(), self._dropped, use)
            if notes_of(self).is_local:
                self._note(Dropped.NONE)

    # Attributes.

    @property
    def example(self) -> Any:
        """One of SciPy's matrices that has the same entries, with other values."""
        if self._edited:
            return self._edited.matrix
        return (self._storage.summed if self._is_stale else self._storage).example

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
        return self._parts()[1] if self._is_stale else self._data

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
            data = value if isinstance(value, Box) else release(as_operand(value))
            self._become(self._storage.summed if self._is_stale else self._storage, data)

    def _become(self, storage: Storage, data: Value) -> None:
        self._require_own()
        vars(self).update(_storage=storage, _data=data, _edited=None)
        notes_of(self).is_summed = False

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
        return _sharing(self, TracedSparse(*self._parts(), self.dropped).take_scalings(self))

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
        if notes_of(self).is_local:
            self._note(Guessed(0) if isinstance(self._dropped, Guessed) else Dropped.ALL)
            vars(self)["_scalings"] = ()
        else:  # Its owner could tell.
            require_no_zeros(*self._parts(), self._dropped, "the result of eliminate_zeros")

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
            is_summed = _adds_duplicates(changed, [self, *map(distinct, given)])
            matrix = labelled(labels, self.distinct() if is_summed else self)
        dropped, is_local = self._dropped_after_edit(given), notes_of(self).is_local
        if not is_local:  # Its owner sees only the data.
            for x in filter(lambda x: isinstance(x, TracedSparse), given):
                x.require_scipys_entries("the result of a change in place")
        change(matrix, *(labelled(labels, distinct(x)) for x in given))
        if matrix.format in WITHOUT_DATA:
            vars(self)["_edited"] = _Edited(labels, matrix, dtype)
        else:
            self._take(labels, matrix, dtype)
        if is_local:
            self._note(dropped)
            self.take_scalings(*given)

    def _take(self, labels: Labels, matrix: Any, dtype: DType) -> None:
        """Become the matrix that has these labels."""
        storage, names = split(matrix)
        if storage is self._storage and isinstance(self._data, Box):  # Its transpose sees this too.
            self._data.write(operand(labels.take(names, dtype)))
        else:
            self._become(storage, release(labels.take(names, dtype)))

    def _dropped_after_edit(self, given: list[Any]) -> Lack:
        """A `lil` or a `dok` stores no zero that is assigned to it. The others do."""
        if given and self.format in WITHOUT_DATA:
            matrices = (x for x in given if isinstance(x, TracedSparse))
            return Dropped.ALL if _have_no_zeros(self, *matrices) else Dropped.SOME
        is_same = not given and not self.has_duplicates
        return self.dropped if is_same else inherited(self, *given)

    def _require_own(self) -> None:
        """A loop's body or a branch is traced once, however often it runs."""
        if not notes_of(self).is_local:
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
    traced = TracedSparse(*split(matrix))
    vars(traced)["_plain"] = matrix
    return traced


def _sharing(original: Any, view: TracedSparse) -> TracedSparse:
    if isinstance(original, TracedSparse):
        notes_of(original).is_shared = notes_of(view).is_shared = True
    return view


def follow_side_effects(call: Function, *operands: Any) -> None:
    """Sum the duplicates of those operands for which this call of SciPy's does so in place."""
    is_open = [isinstance(x, TracedSparse) and not x.is_summed for x in operands]
    if any(is_open):
        call(*(probes := [filled_like(x, 1.0) for x in operands]))
        for x, probe in compress(zip(operands, probes), is_open):
            if probe.has_canonical_format:
                x.sum_as_side_effect()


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


def with_blocks(dropped: Lack, call: Function, operands: Sequence[Any], result: Any) -> Lack:
    """What SciPy's `call` drops, with regard to how it chooses the blocks of a `bsr`.

    Its `result` is the one for operands whose traced values are not zero.
    """
    if dropped is Dropped.NONE or result.format != "bsr" or result.blocksize == (1, 1):
        return dropped
    padding = int(np.sum(result.data == 0))
    if any(isinstance(getattr(x, "_dropped", None), Guessed) for x in operands):
        first, *others = operands
        is_moved = not others and first.example.nnz == result.nnz
        return Guessed(first._dropped.padding if is_moved else padding)
    for at, x in enumerate(operands):
        probes = [filled_like(y, float(place != at)) for place, y in enumerate(operands)]
        if inherited(x) is Dropped.SOME and hasattr(probes[at], "eliminate_zeros"):
            probes[at].eliminate_zeros()
        if getattr(call(*probes), "blocksize", None) != result.blocksize:
            return Guessed(padding)
    return dropped


def _have_no_zeros(*operands: Any) -> bool:
    """Whether SciPy's would be sparse, without zeros, and without duplicates that might cancel."""
    return all(
        isinstance(x, TracedSparse) and x.scipys_has_no_zeros and not x.has_duplicates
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


def assembled(like: Any, values_at: Callable[[Any, Any], Value], dropped: Lack) -> TracedSparse:
    """A matrix like one of SciPy's, whose values are a function of their rows and columns."""
    storage, data = split(like)
    rows, columns, sources = storage.entries
    flat = scatter(values_at(rows, columns), sources, data.size)
    return TracedSparse(storage, release(reshape(flat, data.shape)), dropped)


def moved(move: Function, *operands: Any, dtype: Any = None, keeps_duplicates: bool = False) -> Any:
    """The result of a function of SciPy's that only moves its operands' values about."""
    given = list(map(as_matrix, operands))
    follow_side_effects(move, *given)
    dtype = np.result_type(*(x.dtype for x in given)) if dtype is None else np.dtype(dtype)
    if len(given) == 1 and isinstance(only := given[0], TracedSparse) and only._edited:
        labels, inputs = only._edited.labels, [only._edited.matrix]
    else:
        labels = Labels()
        if not keeps_duplicates and _adds_duplicates(move, given):
            given = list(map(distinct, given))
        inputs = [labelled(labels, x) for x in given]
    result = move(*inputs)
    if not scipy.sparse.issparse(result):
        values = release(labels.take(result, dtype))
        return dense_matrix(values) if isinstance(result, np.matrix) else values
    storage, names = split(result)
    if len(given) == 1 and given[0].dtype == dtype and result is inputs[0]:
        return given[0]
    dropped = with_blocks(_dropped_by_move(move, given, result, dtype), move, given, result)
    if len(given) == 1 and given[0].dtype == dtype:
        shared = _shared_data(names, inputs[0], operands[0], given[0])
        if shared is not None:
            return _sharing(given[0], TracedSparse(storage, shared, dropped).take_scalings(*given))
    return TracedSparse(storage, release(labels.take(names, dtype)), dropped).take_scalings(*given)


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
    if not any(isinstance(x, TracedSparse) and x.has_duplicates for x in operands):
        return False
    result = move(*(filled_like(x, 1.0) for x in operands))
    return not scipy.sparse.issparse(result) or bool(np.any(split(result)[1] > 1))


def _shared_data(names: Any, before: Any, original: Any, given: Any) -> Value | None:
    """Where SciPy's result shares its data with the operand, as a transpose does, so does ours."""
    is_dense = not isinstance(given, TracedSparse)
    old = before if is_dense else getattr(before, "data", None)
    data = original if is_dense else given._parts()[1] if given._is_stale else given._data
    if isinstance(data, Box) and isinstance(old, np.ndarray) and np.may_share_memory(names, old):
        return data if np.array_equal(names, old) else None
    return None


def distinct(x: Any) -> Any:
    return x.distinct() if isinstance(x, TracedSparse) else x


def labelled(labels: Labels, x: Any) -> Any:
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

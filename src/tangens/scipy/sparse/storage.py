"""SciPy's sparse matrices as a static part, which places the entries, and an array of data."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from tangens.core.caching import cached_property
from tangens.core.errors import explain
from tangens.core.types import Shape, Value
from tangens.sparse.interning import interned
from tangens.sparse.pattern import Indices, Pattern

FORMATS = "bsr", "coo", "csc", "csr", "dia", "dok", "lil"
KINDS = [getattr(scipy.sparse, f"{x}_{sort}") for x in FORMATS for sort in ("array", "matrix")]
WITHOUT_DATA = "dok", "lil"
"""These formats keep no array of values, so they are held in compressed rows."""
_INDEX_NAMES = {"bsr": ("indices", "indptr"), "coo": (), "dia": ("offsets",)}
_INDEX_NAMES |= dict.fromkeys(["csc", "csr"], _INDEX_NAMES["bsr"])


class Entries(NamedTuple):
    """The stored entries, in the order of the data. A vector counts as one row."""

    rows: Indices
    columns: Indices
    sources: Indices
    """Where each is in the flat data. The format `dia` also has data that is no entry's."""


class Storage:
    """All of a SciPy matrix but its data. Equal ones are one object."""

    def __init__(self, kind: type, held: Any, *indices: Indices) -> None:
        self.kind, self.shape, self.data_shape = kind, held.shape, held.data.shape
        self.format = kind.__name__[:3]
        blank = np.zeros(self.data_shape, np.int8)
        parts = (blank, indices) if held.format == "coo" else (blank, *indices)
        self._held = type(held)(parts, shape=self.shape, copy=True)
        if "indptr" in (names := _INDEX_NAMES[held.format]):
            self._held.check_format()  # SciPy's compiled code trusts the indices.
        self._indices: dict[str, Any] = dict(zip(names, indices)) or {"coords": indices}

    def build(self, data: Value) -> Any:
        """SciPy's matrix with this plain data, which it shares, and with indices of its own."""
        matrix: Any = object.__new__(type(self._held))
        own = vars(matrix)
        own.update(vars(self._held), data=data)
        for name, x in self._indices.items():
            own[name] = tuple(map(np.copy, x)) if name == "coords" else x.copy()
        return matrix.asformat(self.format) if self.format in WITHOUT_DATA else matrix

    @cached_property
    def example(self) -> Any:
        """A matrix that answers for the attributes that do not depend on the data."""
        example = self.build(np.ones(self.data_shape, np.int8))
        vars(example).update({} if self.format in WITHOUT_DATA else self._indices)
        return example

    @cached_property
    def entries(self) -> Entries:
        if len(self.shape) > 2:
            cause = f"a sparse array of {len(self.shape)} axes cannot be traced"
            raise ValueError(explain(cause, "Reshape it to a matrix."))
        labels = np.arange(1, math.prod(self.data_shape) + 1).reshape(self.data_shape)
        found = self.build(labels).tocoo()
        return Entries(*(np.asarray(x, np.int64) for x in (found.row, found.col, found.data - 1)))

    @cached_property
    def canonical(self) -> tuple[Pattern, Indices]:
        """The pattern, and the place in it of each entry."""
        return Pattern.of_entries(as_2d(self.shape), *self.entries[:2])

    @property
    def has_duplicates(self) -> bool:
        pattern, places = self.canonical
        return pattern.nnz < len(places)

    @cached_property
    def summed(self) -> Storage:
        """What `sum_duplicates` leaves, which also sorts the entries."""
        if self.format in (*WITHOUT_DATA, "dia"):
            return self
        matrix = self.build(np.ones(self.data_shape, np.int8))
        matrix.sum_duplicates()
        return split(matrix)[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage_of, (self.example,)

    def __repr__(self) -> str:
        return f"{self.kind.__name__}{list(self.shape)}"


def as_2d(shape: Shape) -> tuple[int, int]:
    height, width = (1, 1, *shape)[-2:]
    return height, width


def split(matrix: Any) -> tuple[Storage, Value]:
    """The two parts of one of SciPy's matrices."""
    held = matrix.tocsr().sorted_indices() if matrix.format in WITHOUT_DATA else matrix
    names = _INDEX_NAMES[held.format]
    if "indptr" in names and len(held.indices) != held.indptr[-1]:
        held = held.copy()  # This drops the room to spare.
    indices = [np.asarray(getattr(held, name)) for name in names] or held.coords
    label: Any = type(matrix), matrix.shape, held.data.shape
    return interned(label, indices, partial(Storage, type(matrix), held)), held.data


def _storage_of(matrix: Any) -> Storage:
    return split(matrix)[0]

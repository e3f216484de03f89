"""The entries that SciPy drops because they are zero, and that a traced pattern has to keep.

SciPy drops the zeros of a dense array, of a sum or of a product, among others. A traced matrix that
comes from such an operation is *unpruned*. It is the same matrix, but whatever tells stored entries
from absent ones, such as `nnz` or `power(-1)`, first requires that none of its entries is zero.

When it becomes one of SciPy's again, as the result of `jit` does, it drops its zeros if SciPy would
have dropped them all. If SciPy might have kept some, it must have none.
"""

from enum import Enum
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.logic import fail
from tangens.scipy.sparse.storage import WITHOUT_DATA, Storage

_IN_BLOCKS = "bsr", "dia"
"""These drop only whole blocks or diagonals."""
_CURE = "Make the matrix from its values and their constant indices, or work on A.toarray()."


class Dropped(Enum):
    """Which of a traced matrix's zero entries SciPy's would lack."""

    NONE = "none"
    SOME = "some, perhaps"
    ALL = "all"


def pruned(storage: Storage, data: Value, dropped: Dropped) -> Any:
    """SciPy's matrix for this plain data, which it takes over."""
    if dropped is Dropped.NONE or data.all():
        return storage.build(data)
    if dropped is Dropped.SOME or storage.format in _IN_BLOCKS:
        cure = "Call eliminate_zeros() on a csr, csc or coo before you return it, or use toarray()."
        require_no_zeros(storage, data, "the entries of the result", cure)
        return storage.build(data)
    matrix = storage.build(data)
    matrix = matrix.tocsr() if storage.format in WITHOUT_DATA else matrix
    matrix.eliminate_zeros()
    return matrix.asformat(storage.format)


def require_no_zeros(storage: Storage, data: Value, use: str, cure: str = _CURE) -> None:
    """Raise, now or when the compiled code runs, if SciPy would have dropped an entry."""
    is_kept = operand(data) != 0
    if storage.format in _IN_BLOCKS:
        is_kept = np.any(is_kept, axis=tuple(range(1, is_kept.ndim)))
    cause = f"a traced sparse matrix holds a zero that SciPy may drop, which changes {use}"
    message = explain(cause, cure)

    def raises() -> None:
        raise ValueError(message)

    fail(ValueError, raises, unless=operand(np.all(is_kept)))


def dropped_by(from_zeros: Any, result: Any) -> Dropped:
    """What an operation drops, from its results for values that are zero and that are not."""
    if from_zeros.nnz >= result.nnz:
        return Dropped.NONE
    return Dropped.SOME if from_zeros.nnz else Dropped.ALL

"""The entries that SciPy drops because they are zero, and that a traced pattern has to keep.

SciPy drops the zeros of a dense array, of a sum or of a product, among others. A traced matrix that
comes from such an operation is *unpruned*. It is the same matrix, but whatever tells stored entries
from absent ones, such as `nnz` or `power(-1)`, first requires that none of its entries is zero.

When it becomes one of SciPy's again, as the result of `jit` does, it drops its zeros if SciPy would
have dropped them all. If SciPy might have kept some, it must have none.
"""

from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from tangens.core.errors import explain
from tangens.core.tracer import operand
from tangens.core.types import Value
from tangens.primitives.logic import fail
from tangens.scipy.sparse.storage import WITHOUT_DATA, Storage

IN_BLOCKS = "bsr", "dia"
"""These drop only whole blocks or diagonals."""
_CURE = "Make the matrix from its values and their constant indices, or work on A.toarray()."
_CURE_OF_RESULT = (
    "Call eliminate_zeros() on a csr, csc or coo before you return it, or use toarray()."
)


class Dropped(Enum):
    """Which of a traced matrix's zero entries SciPy's would lack."""

    NONE = "none"
    SOME = "some, perhaps"
    ALL = "all"


@dataclass(frozen=True)
class Guessed:
    """SciPy chooses this `bsr`'s blocks, or its format, by entries of which it may lack some.

    So it is known to be SciPy's only if its zeros are just these many, which fill up its blocks.
    """

    padding: int


Lack = Dropped | Guessed


def pruned(storage: Storage, data: Value, dropped: Lack) -> Any:
    """SciPy's matrix for this plain data, which it takes over."""
    if dropped is Dropped.NONE or data.all():
        return storage.build(data)
    if dropped is Dropped.SOME or storage.format in IN_BLOCKS:
        require_no_zeros(storage, data, dropped, "the entries of the result", _CURE_OF_RESULT)
        return storage.build(data)
    matrix = storage.build(data)
    matrix = matrix.tocsr() if storage.format in WITHOUT_DATA else matrix
    matrix.eliminate_zeros()
    return matrix.asformat(storage.format)


def require_no_zeros(
    storage: Storage, data: Value, dropped: Lack, use: str, cure: str = _CURE
) -> None:
    """Raise, now or when the compiled code runs, if SciPy would have dropped an entry."""
    is_kept = operand(data) != 0
    if isinstance(dropped, Guessed):
        is_kept = np.sum(~is_kept) <= dropped.padding
    elif storage.format == "bsr":
        is_kept = np.any(is_kept, axis=(1, 2))
    elif storage.format == "dia" and is_kept.size:  # Its data ends with the last column in use.
        is_kept = np.any(is_kept, axis=1) & np.any(is_kept[:, -1])
    _require(is_kept, use, cure)


def require_no_underflow(before: Value, after: Value) -> None:
    """SciPy keeps a zero that scaling makes, and by then it looks like those that were dropped."""
    _require((before == 0) | (after != 0), "the entries of the result", _CURE_OF_RESULT)


def _require(is_kept: Value, use: str, cure: str) -> None:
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

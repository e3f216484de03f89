"""`numpy.linalg` for traced values, with SciPy's `solve_triangular`, `cho_solve` and `expm`.

A name that is not listed here is NumPy's: it takes plain arrays, and says so of a traced one.
"""

from typing import Any

import numpy as _numpy
from numpy.linalg import LinAlgError

from tangens.numpy.linalg.determinants import det
from tangens.numpy.linalg.eigen import eig, eigvals
from tangens.numpy.linalg.factorizations import cholesky, qr
from tangens.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from tangens.numpy.linalg.log_determinants import slogdet
from tangens.numpy.linalg.norms import cond, matrix_norm, norm, vector_norm
from tangens.numpy.linalg.powers import expm, matrix_power
from tangens.numpy.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from tangens.numpy.linalg.solving import (
    cho_solve,
    inv,
    solve,
    solve_triangular,
    tensorinv,
    tensorsolve,
)
from tangens.numpy.linalg.spectra import eigh, eigvalsh, svd, svdvals

__all__ = [
    "LinAlgError",
    "cho_solve",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]


def __getattr__(name: str) -> Any:
    if name not in _numpy.linalg.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_numpy.linalg, name)

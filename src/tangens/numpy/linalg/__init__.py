"""`numpy.linalg` for traced values, with SciPy's `solve_triangular`, `cho_solve` and `expm`.

A name that is not listed here is NumPy's: it takes plain arrays, and says so of a traced one.
"""

from typing import TYPE_CHECKING, Any

import numpy as _numpy
from numpy.linalg import LinAlgError as LinAlgError

from tangens.numpy.linalg.determinants import det as det
from tangens.numpy.linalg.eigen import eig as eig
from tangens.numpy.linalg.eigen import eigvals as eigvals
from tangens.numpy.linalg.factorizations import cholesky as cholesky
from tangens.numpy.linalg.factorizations import qr as qr
from tangens.numpy.linalg.least_squares import lstsq as lstsq
from tangens.numpy.linalg.least_squares import matrix_rank as matrix_rank
from tangens.numpy.linalg.least_squares import pinv as pinv
from tangens.numpy.linalg.log_determinants import slogdet as slogdet
from tangens.numpy.linalg.norms import cond as cond
from tangens.numpy.linalg.norms import matrix_norm as matrix_norm
from tangens.numpy.linalg.norms import norm as norm
from tangens.numpy.linalg.norms import vector_norm as vector_norm
from tangens.numpy.linalg.powers import expm as expm
from tangens.numpy.linalg.powers import matrix_power as matrix_power
from tangens.numpy.linalg.products import cross as cross
from tangens.numpy.linalg.products import diagonal as diagonal
from tangens.numpy.linalg.products import matmul as matmul
from tangens.numpy.linalg.products import matrix_transpose as matrix_transpose
from tangens.numpy.linalg.products import multi_dot as multi_dot
from tangens.numpy.linalg.products import outer as outer
from tangens.numpy.linalg.products import tensordot as tensordot
from tangens.numpy.linalg.products import trace as trace
from tangens.numpy.linalg.products import vecdot as vecdot
from tangens.numpy.linalg.solving import cho_solve as cho_solve
from tangens.numpy.linalg.solving import inv as inv
from tangens.numpy.linalg.solving import solve as solve
from tangens.numpy.linalg.solving import solve_triangular as solve_triangular
from tangens.numpy.linalg.solving import tensorinv as tensorinv
from tangens.numpy.linalg.solving import tensorsolve as tensorsolve
from tangens.numpy.linalg.spectra import eigh as eigh
from tangens.numpy.linalg.spectra import eigvalsh as eigvalsh
from tangens.numpy.linalg.spectra import svd as svd
from tangens.numpy.linalg.spectra import svdvals as svdvals

if not TYPE_CHECKING:  # Type checkers take the public names from the imports.
    __all__ = sorted(name for name, x in globals().items() if callable(x) and x is not Any)


def __getattr__(name: str) -> Any:
    if name not in _numpy.linalg.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_numpy.linalg, name)

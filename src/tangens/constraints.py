"""Maps from free numbers to parameters that must be positive, bounded and so on.

Calling one constrains. `inverse` gives the free numbers of a starting value, and `log_jacobian` is
the term that turns a log density of the parameter into one of the free numbers.

>>> import tangens as tg
>>> weights = tg.constraints.Simplex()
>>> weights(weights.inverse([0.2, 0.3, 0.5])).round(12)
array([0.2, 0.3, 0.5])
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import tangens.numpy as tnp
from tangens.core.errors import explain
from tangens.core.interpreter import is_staging
from tangens.core.types import Value
from tangens.numpy.dispatch import as_dtype, as_operand
from tangens.special import expit, log_expit, log_softmax, softmax

__all__ = ["Bounded", "Constraint", "Correlation", "Ordered", "Positive", "Simplex"]


class Constraint:
    """A smooth, one-to-one map. Leading axes are a batch."""

    def __call__(self, free: Any) -> Value:
        """The parameter."""
        raise NotImplementedError

    def inverse(self, value: Any) -> Value:
        """The free numbers. A value that has none raises; compiled or mapped, it gives NaN."""
        raise NotImplementedError

    def log_jacobian(self, free: Any) -> Value:
        """The log of the Jacobian's determinant: one for each number, vector or matrix."""
        raise NotImplementedError

    def _checked(self, free: Value, holds: Value, condition: str) -> Value:
        if not is_staging() and not np.all(holds):
            cause = f"{type(self).__name__} has no free numbers for this value"
            raise ValueError(explain(cause, f"It must be {condition}."))
        return tnp.where(holds, free, np.nan)[()]


@dataclass(frozen=True)
class Positive(Constraint):
    """Numbers above `low`, by `low + exp(free)`."""

    low: Any = 0.0

    def __call__(self, free: Any) -> Value:
        return self.low + tnp.exp(_floats(free))

    def inverse(self, value: Any) -> Value:
        excess = _floats(value) - self.low
        return tnp.log(self._checked(excess, excess > 0, "above the lower limit"))

    def log_jacobian(self, free: Any) -> Value:
        return _floats(free) + 0 * self.low


@dataclass(frozen=True)
class Bounded(Constraint):
    """Numbers between the finite `low` and `high`, by the logistic function."""

    low: Any = 0.0
    high: Any = 1.0

    def __post_init__(self) -> None:
        width = self.high - self.low
        if not is_staging() and not np.all(np.isfinite(width) & (width > 0)):
            cure = "They must be finite, with low < high. For one limit, use Positive(low)."
            raise ValueError(explain(f"Bounded has the limits {self.low} and {self.high}", cure))

    def __call__(self, free: Any) -> Value:
        # Measured from the nearer limit, which rounding then cannot cross.
        free, width = _floats(free), self.high - self.low
        gap = width * expit(tnp.where(free < 0, free, -free))
        return tnp.where(free < 0, self.low + gap, self.high - gap)[()]

    def inverse(self, value: Any) -> Value:
        above, below = _floats(value) - self.low, self.high - _floats(value)
        above = self._checked(above, (above > 0) & (below > 0), "strictly between the limits")
        return tnp.log(above) - tnp.log(below)

    def log_jacobian(self, free: Any) -> Value:
        free = _floats(free)
        log_width = as_dtype(tnp.log(self.high - self.low), free.dtype)
        return log_width + log_expit(free) + log_expit(-free)


@dataclass(frozen=True)
class Ordered(Constraint):
    """Increasing vectors, from their first element and the logs of the gaps."""

    def __call__(self, free: Any) -> Value:
        free = _floats(free, 1)
        return tnp.cumsum(tnp.concatenate([free[..., :1], tnp.exp(free[..., 1:])], -1), -1)

    def inverse(self, value: Any) -> Value:
        value = _floats(value, 1)
        gaps = self._checked(tnp.diff(value), tnp.diff(value) > 0, "strictly increasing")
        return tnp.concatenate([value[..., :1], tnp.log(gaps)], -1)

    def log_jacobian(self, free: Any) -> Value:
        return tnp.sum(_floats(free, 1)[..., 1:], -1)


@dataclass(frozen=True)
class Simplex(Constraint):
    """`n` positive weights that sum to 1, from the logs of the ratios of `n - 1` to the last.

    The Jacobian is that of the first `n - 1` weights, in which Dirichlet's density is written.
    """

    def __call__(self, free: Any) -> Value:
        return softmax(self._logits(free), axis=-1)

    def inverse(self, value: Any) -> Value:
        value = _floats(value, 1)
        holds = tnp.all(value > 0, -1) & _is_near(tnp.sum(value, -1), 1)
        logs = tnp.log(self._checked(value, holds[..., None], "positive, and sum to 1"))
        return logs[..., :-1] - logs[..., -1:]

    def log_jacobian(self, free: Any) -> Value:
        return tnp.sum(log_softmax(self._logits(free), axis=-1), -1)

    def _logits(self, free: Any) -> Value:
        free = _floats(free, 1)
        return tnp.concatenate([free, tnp.zeros((*free.shape[:-1], 1), free.dtype)], -1)


@dataclass(frozen=True)
class Correlation(Constraint):
    """`n` by `n` correlation matrices, from `n (n - 1) / 2` numbers.

    The numbers fill the rows below a diagonal of ones. Each row, scaled to length 1, is a row of
    the Cholesky factor. The Jacobian is that of the correlations below the diagonal.
    """

    def __call__(self, free: Any) -> Value:
        factor = self.cholesky(free)
        product = factor @ factor.mT
        return tnp.where(np.eye(factor.shape[-1], dtype=bool), 1, (product + product.mT) / 2)

    def cholesky(self, free: Any) -> Value:
        """The matrix's lower factor, as `MultivariateNormal(cholesky=)` takes it."""
        free = _floats(free, 1)
        count = free.shape[-1]
        size = (1 + math.isqrt(1 + 8 * count)) // 2
        if size * (size - 1) != 2 * count:
            cure = "One of size n takes n (n - 1) / 2, which is 1, 3, 6, 10 and so on."
            raise ValueError(explain(f"{count} numbers make no correlation matrix", cure))
        identity = np.eye(size, dtype=free.dtype)
        rows = tnp.broadcast_to(identity, (*free.shape[:-1], size, size)).copy()
        rows[..., *np.tril_indices(size, -1)] = free
        return rows / tnp.sqrt(tnp.sum(rows * rows, -1, keepdims=True))

    def inverse(self, value: Any) -> Value:
        value = _floats(value, 2)
        factor, size = tnp.linalg.cholesky(value), value.shape[-1]
        holds = tnp.all(_is_near(value, tnp.where(np.eye(size, dtype=bool), 1, value.mT)), (-2, -1))
        rows = factor / tnp.diagonal(factor, 0, -2, -1)[..., None]
        free = rows[..., *np.tril_indices(size, -1)]
        return self._checked(free, holds[..., None], "symmetric, with ones on its diagonal")

    def log_jacobian(self, free: Any) -> Value:
        # Row i has the power i + 2 from its scaling, and n - 1 - i from the product of the factors.
        diagonal = tnp.diagonal(self.cholesky(free), 0, -2, -1)
        return (diagonal.shape[-1] + 1) * tnp.sum(tnp.log(diagonal), -1)


def _floats(given: Any, axes: int = 0) -> Value:
    x = as_operand(given)
    if x.ndim < axes:
        cure = f"Pass a {['vector', 'matrix'][axes - 1]}, or a stack of them."
        raise ValueError(explain(f"this constraint cannot take the shape {x.shape}", cure))
    return x if x.dtype.kind == "f" else x * 1.0


def _is_near(x: Value, y: Value) -> Value:
    return abs(x - y) <= np.finfo(x.dtype).eps ** 0.5

"""Where a table's library differs from NumPy: over NaNs, views and defaults."""

import inspect
import sys
from functools import cache
from typing import Any

import numpy as np

from tangens.core.tracer import Tracer
from tangens.core.types import Function, Value

SKIPPING_NAN: dict[Function, Function] = {
    getattr(np, name): getattr(np, f"nan{name}")
    for name in ["sum", "prod", "mean", "var", "std", "min", "max", "argmin", "argmax"]
} | {np.amin: np.nanmin, np.amax: np.nanmax, np.any: np.any, np.all: np.all}
_NEUTRAL: dict[Function, float] = {np.sum: 0, np.prod: 1, np.any: 0, np.all: 1}
_NEUTRAL |= {np.min: np.inf, np.amin: np.inf, np.max: -np.inf, np.amax: -np.inf}


def without_nan(function: Function, x: Any, axis: int | None, *rest: Any, **options: Any) -> Value:
    """`x` may be a selection by a traced mask, which NumPy's `nansum` and its kin cannot take."""
    is_array = isinstance(x, Tracer | np.ndarray)
    if is_array and not x.size and np.isinf(_NEUTRAL.get(function, 0)):
        return np.sum(x, axis) * np.nan
    if is_array and function is not np.any:
        return SKIPPING_NAN[function](x, axis, *rest, **options)
    is_gap = np.isnan(x)
    count = np.sum(~is_gap, axis).astype(x.dtype)
    if function in _NEUTRAL:
        found = function(np.where(is_gap, _NEUTRAL[function], x), axis, *rest, **options)
        return np.where(count > 0, found, np.nan)[()] if np.isinf(_NEUTRAL[function]) else found
    if function not in (np.mean, np.var, np.std):
        return function(x, axis, *rest, **options)  # The selection refuses it.
    mean = without_nan(np.sum, x, axis) / count
    if function is np.mean:
        return mean
    squares = np.sum(np.where(is_gap, 0, x - mean) ** 2, axis)
    variance = squares / np.where(count > (ddof := options.get("ddof", 0)), count - ddof, np.nan)
    return variance if function is np.var else np.sqrt(variance)


def clip_where_bounded(x: Value, *bounds: Any, **options: Any) -> Value:
    """To pandas, a NaN among the bounds is no bound."""

    def filled(bound: Any, limit: float) -> Any:
        may_have_gaps = isinstance(bound, Tracer | np.ndarray) and bound.dtype.kind == "f"
        return np.where(np.isnan(bound), limit, bound) if may_have_gaps and bound.ndim else bound

    return np.clip(x, *map(filled, bounds, (-np.inf, np.inf)), *bounds[2:], **options)


def copies_on_write(kind: type) -> bool:
    """Whether a selection shares no writes with its table, as from pandas 3."""
    version = getattr(sys.modules.get("pandas"), "__version__", "")
    return hasattr(kind, "iloc") and not version.startswith(("1.", "2."))


@cache
def defaults_of(kind: type, method: str) -> dict[str, Any]:
    try:
        parameters = inspect.signature(getattr(kind, method)).parameters
    except (AttributeError, ValueError):
        return {}
    return {name: x.default for name, x in parameters.items()}

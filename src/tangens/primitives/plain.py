"""Quicker ways to what NumPy's own functions give, for the primitives' `evaluate` rules."""

import numpy as np

from tangens.core.types import Shape, Value


def repeated(x: Value, shape: Shape) -> Value:
    """`np.broadcast_to`, which takes several times as long."""
    extra = len(shape) - x.ndim
    if not x.shape:  # A scalar's memory is read-only, and so then is the view.
        return np.ndarray(shape, x.dtype, x[()], 0, (0,) * extra)
    if extra < 0 or not (x.flags.c_contiguous and x.size):
        return np.broadcast_to(x, shape)
    strides = [0] * extra
    for length, wanted, stride in zip(x.shape, shape[extra:], x.strides):
        if length not in (1, wanted):
            return np.broadcast_to(x, shape)  # It raises.
        strides.append(stride if length > 1 else 0)
    view = np.ndarray(shape, x.dtype, x, 0, strides)
    view.setflags(False)
    return view

"""Functions for the tests beside this file. pytest does not rewrite this module's `assert`s."""

import math

import numpy as np


def thomas(d, diagonal):
    n = len(d)
    c, y = np.zeros(n), np.zeros(n)
    for i in range(n):
        m = diagonal + c[i - 1]
        if abs(m) < 1e-12:
            raise ValueError("singular")
        c[i], y[i] = -1 / m, (d[i] + y[i - 1]) / m
    for i in reversed(range(n - 1)):
        y[i] -= c[i] * y[i + 1]
    return math.sqrt(y @ y)


def positive(x):
    assert x > 0, f"{x:.2f} is not positive"
    return x

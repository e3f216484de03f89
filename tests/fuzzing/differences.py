"""Finite differences with a bound on their error, in extended precision where NumPy has it."""

from types import SimpleNamespace

import numpy as np
from support import in_python

from fuzzing.prelude import NAMES, total
from fuzzing.stacks import direction, is_float, pure
from tangens import tree_map

_WIDE = {"f": np.longdouble, "c": np.clongdouble}


def _copy(state):
    return tree_map(lambda x: x.copy() if isinstance(x, np.ndarray) else x, state)


def _stack(rows, axis=0):
    if not rows:
        raise TypeError("an empty stack has no type")
    return np.stack(rows, axis)


def _scan(step, state, rows, reverse):
    way, stacked = -1 if reverse else 1, []
    for row in rows[::way]:
        state, result = step(_copy(state), row)
        stacked.append(np.array(result))
    return _copy(state), _stack(stacked[::way])


def _fori_loop(start, stop, step, state):
    for index in range(start, stop):
        state = step(index, _copy(state))
    return _copy(state)


def _while_loop(goes_on, step, state):
    while goes_on(state):
        state = step((state[0], _copy(state[1])))
    return state[0], _copy(state[1])


class _At:
    def __init__(self, x, key=None):
        self.x, self.key = x, key

    def __getitem__(self, key):
        return _At(self.x, key)

    def get(self):
        return self.x[self.key].copy()

    def _updated(self, update, part):
        update(result := np.array(self.x), self.key, part)
        return result

    def set(self, part):
        return self._updated(np.ndarray.__setitem__, part)

    def add(self, part):
        return self._updated(np.add.at, part)


# Tangens has no long doubles, so here Python and NumPy stand in for it.
_EXTENDED = NAMES | {
    "tg": SimpleNamespace(
        scan=_scan,
        fori_loop=_fori_loop,
        while_loop=_while_loop,
        cond=lambda holds, yes, no, *args: _copy((yes if holds else no)(*args)),
        switch=lambda index, branches, *args: _copy(branches[index](*args)),
        vmap=lambda f, out_axes: lambda *args: _stack(list(map(f, *args)), out_axes),
        jit=lambda function: function,
        checkpoint=lambda function: function,
        at=_At,
    ),
    **dict.fromkeys(["f32", "f64"], np.longdouble),
    **dict.fromkeys(["c64", "c128"], np.clongdouble),
}


def slope_by_differences(function, args, step):
    """The derivative of the results' `total` along each argument's `direction`, and its error.

    The bound grows with the third and fourth differences, so it covers a kink, a jump and noise.
    """

    def moved(by):
        ends = (x + by * direction(x).astype(x.dtype) if is_float(x) else x.copy() for x in args)
        return total(*in_python(function)(*ends))

    a, b, c, d, e = values = [moved(k * step) for k in range(-2, 3)]
    slope = (8 * (d - b) - (e - a)) / (12 * step)
    bends = abs(a - 4 * b + 6 * c - 4 * d + e) + abs(e - 2 * d + 2 * b - a)
    noise = 1e3 * np.finfo(c.dtype).eps * (1 + np.max(np.abs(values)))
    return float(slope), float((10 * bends + noise) / step)


def slope_in_long_doubles(program):
    """The same for a whole program, or None if it uses what has no extended precision."""
    args = [x.astype(_WIDE[x.dtype.kind]) if is_float(x) else x for x in program.args]
    try:
        return slope_by_differences(pure(program.defined_in(_EXTENDED)), args, 2.0**-20)
    except (AttributeError, TypeError):
        return None

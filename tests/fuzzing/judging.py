"""Decides whether two results differ by more than rounding can explain.

No fixed tolerance can: a sum may cancel, and a comparison may tip either way. So where results
differ, the reference runs again with noise, well above rounding, on each operation that rounds.
A difference is a fault only if it is larger than any that the noise makes.
"""

from collections import defaultdict
from functools import cached_property

import numpy as np
from support import in_python

import tangens.numpy as tnp
from tangens.core.interpreter import Interpreter

_NOISE = 32
"""In units of the last place."""
_TRIALS = 16
_MOVES = "broadcast reshape transpose read concatenate select negative absolute copysign sign"
_DECIDES = "equal not_equal less less_equal floor ceil trunc rint bitcast argsort searchsorted"
_ONLY_PICKS = {"maximum", "minimum", "max", "min", "sort", "order_statistics"}
_NOISELESS = {*_MOVES.split(), *_DECIDES.split(), "stop_gradient", "opaque"}


class DisagreementError(AssertionError):
    pass


class _Scalar(np.float64):
    """The chain rule takes a shortcut past every interpreter for a float64, but not for this."""


def _in_sight(x):
    return _Scalar(x) if type(x) is np.float64 else x


class Noisy(Interpreter):
    """Disturbs operands as well as results, since a sum's error is relative to its terms."""

    def __init__(self, trial):
        super().__init__("noise")
        self.rng, self.trial = np.random.default_rng(trial), trial

    def apply(self, primitive, args, params):
        if primitive.name in _NOISELESS or params.get("mode") == "set":
            return self.parent.run(self.parent.apply, primitive, args, params)
        if primitive.name == "sum" and self.trial == _TRIALS and args[0].dtype.kind == "f":
            return _cancelled(args[0], params["axes"])
        size = 0 if primitive.name in _ONLY_PICKS else _NOISE
        is_normwise = "linalg" in type(primitive).__module__ or primitive.name == "fourier"
        args = [self.disturbed(x, size, is_normwise) for x in args]
        if primitive.name in ("sum", "prod"):  # Whether it overflows depends on its order.
            for axis in params["axes"]:
                args = [self.rng.permutation(args[0], axis)]
        result = self.parent.run(self.parent.apply, primitive, args, params)
        if primitive.has_many_results:
            return [self.disturbed(x, size, is_normwise) for x in result]
        return _in_sight(self.disturbed(result, size, is_normwise))

    def disturbed(self, x, size, is_normwise):
        """The sign of a zero is noise too: NumPy leaves open what `maximum(0.0, -0.0)` is."""
        if x.dtype.kind not in "fc":
            return x
        info, noise = np.finfo(x.dtype), self.rng.uniform(-1, 1, (2, *x.shape))
        step = size * (noise[0] + 1j * noise[1] if x.dtype.kind == "c" else noise[0])
        scale = np.max(np.abs(x), initial=0) if is_normwise else np.abs(x)
        moved = x + step * (info.eps * scale + info.smallest_subnormal * (scale != 0))
        flipped = np.where((x == 0) & (noise[1] < 0), -x, x)
        return np.where(np.isfinite(x) & (scale != 0), moved, flipped).astype(x.dtype)[()]


def _cancelled(terms, axes):
    """Their sums, with zero for those that are lost in rounding. Noise alone never lands on it."""
    total, largest = np.sum(terms, axes), np.max(np.abs(terms), axes, initial=0)
    is_lost = np.isfinite(total) & (np.abs(total) <= np.finfo(terms.dtype).eps * largest)
    return np.where(is_lost, 0, total)[()]


def _noisily(function, args, trial):
    noise = Noisy(trial)
    # Operators on NumPy's scalars pass the interpreter by, and round complex products their own way.
    args = [noise.disturbed(x, _NOISE, False) if x.dtype.kind == "c" else x for x in args]
    with noise:
        results = in_python(function)(*(tnp.array(x) if x.shape else x for x in args))
        return [x.unwrap() if hasattr(x, "unwrap") else x for x in results]


def distance(a, b):
    """For each element. It is zero between NaNs, and infinite between a NaN and a number."""
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype.kind not in "fc":
        return np.where(a == b, 0, np.inf)
    gap = np.abs(a.astype(np.result_type(a, float)) - b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(gap == gap, gap, np.inf))


def _rounding(x):
    x = np.asarray(x)
    if x.dtype.kind not in "fc":
        return 0
    return np.where(np.isfinite(x), _NOISE * np.finfo(x.dtype).eps * np.abs(x), 0)


def _require_types(found, expected, what):
    types = [[(np.shape(x), np.asarray(x).dtype) for x in side] for side in (found, expected)]
    if types[0] != types[1]:
        raise DisagreementError(f"{what}: the types are {types[0]}, not {types[1]}")


def _fail(what, found, expected, place, excess, allowed):
    at = tuple(map(int, np.unravel_index(np.argmax(excess), excess.shape)))
    a, b = (np.asarray(side[place])[at] for side in (found, expected))
    raise DisagreementError(f"{what}: result {place} at {at} is {a}, not {b} ± {allowed:.2g}")


def require_equal(found, expected, what, signs=True):
    """The same bits, but for which NaN, and without `signs` which zero."""
    _require_types(found, expected, what)
    for place, (a, b) in enumerate(zip(found, expected)):
        gap = distance(a, b)
        if signs and np.asarray(a).dtype.kind == "f":
            gap = gap + ((np.signbit(a) != np.signbit(b)) & (a == a))
        if np.any(gap):
            _fail(what, found, expected, place, gap, 0)


class Reference:
    """What a function gives in plain Python, and how far rounding could move that."""

    def __init__(self, function, args, is_exact=False):
        self.function, self.args, self.is_exact = function, args, is_exact
        self.spreads, self._trials = defaultdict(float), iter(range(_TRIALS + 1))
        self.is_unstable = False
        """Whether noise had to excuse a large difference."""

    @cached_property
    def results(self):
        return in_python(self.function)(*(x.copy() for x in self.args))

    def require(self, found, what, slack=0.0, peer=None):
        """`peer` is the reference of the function that was run, whose rounding then counts too."""
        sides = [self, peer] if peer else [self]
        _require_types(found, self.results, what)
        for place, (a, b) in enumerate(zip(found, self.results)):
            gap = distance(a, b)
            excess = np.where(gap > (0 if self.is_exact else _rounding(b)) + slack, gap, 0)
            worst = np.max(excess, initial=0)
            while worst > (allowed := sum(x._allowance(place) for x in sides)):
                if sum(x._try_noise() for x in sides) == 0:
                    _fail(what, found, self.results, place, excess, allowed + slack)
            self.is_unstable |= bool(worst and worst > 1e-3 * (1 + np.max(np.abs(b))))

    def _allowance(self, place):
        """An exact program is excused only where it hangs on the sign of a zero."""
        spread = self.spreads[place]
        return 0 if self.is_exact and spread < 1 else 4 * spread

    def _try_noise(self):
        if (trial := next(self._trials, None)) is None:
            return False
        for place, x in enumerate(_noisily(self.function, self.args, trial)):
            moved = np.max(distance(x, self.results[place]), initial=0)
            self.spreads[place] = max(self.spreads[place], float(moved))
        return True

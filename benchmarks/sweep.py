"""Time every function of `tangens.numpy`, compiled, against NumPy's, and print the slow ones.

A compiled function returns arrays of its own, so where NumPy returns a view, it pays for a copy.
"""

import argparse
import math
import time
from functools import partial

import numpy as np

import tangens as tg
import tangens.numpy as tnp

# How to call a function `f`, and on which of `inputs`. A name not listed takes one vector, or for
# a ufunc as many as it needs.
CALLS = {
    "allclose isclose append dot inner vdot vecdot trapezoid cov corrcoef array_equal": (
        "x y",
        None,
    ),
    "arange": ("x", lambda f, x: f(x.size)),
    "array_split split hsplit": ("x", lambda f, x: f(x, 2)),
    "astype": ("x", lambda f, x: f(x, np.float32)),
    "atleast_3d diagonal fliplr matrix_transpose trace transpose permute_dims": ("square", None),
    "bincount": ("bins x", lambda f, bins, x: f(bins, x, 8)),
    "broadcast_arrays meshgrid outer kron": ("side side", None),
    "broadcast_to": ("side", lambda f, x: f(x, (x.size, x.size))),
    "can_cast": ("x", lambda f, x: f(x.dtype, float)),
    "clip": ("x", lambda f, x: f(x, 0.3, 0.6)),
    "column_stack concat concatenate dstack hstack stack vstack": ("x y", lambda f, *xs: f(xs)),
    "convolve correlate": ("x taps", None),
    "cross": ("triples triples", None),
    "diag": ("side", None),
    "dsplit": ("x", lambda f, x: f(x.reshape(1, 1, -1), 2)),
    "einsum": ("square square", lambda f, a, b: f("ij,jk->ik", a, b, optimize=True)),
    "empty ones zeros": ("x", lambda f, x: f(x.size)),
    "expand_dims": ("x", lambda f, x: f(x, 0)),
    "eye identity tri": ("side", lambda f, x: f(x.size)),
    "full": ("x", lambda f, x: f(x.size, 2.0)),
    "full_like pad repeat roll tile delete partition argpartition": ("x", lambda f, x: f(x, 2)),
    "interp": ("x knots knots", None),
    "isin": ("x knots", None),
    "ldexp": ("x bins", None),
    "linspace logspace geomspace": ("x", lambda f, x: f(x[0], x[1], x.size)),
    "matmul tensordot": ("square square", None),
    "matvec": ("square side", None),
    "moveaxis swapaxes": ("square", lambda f, x: f(x, 0, 1)),
    "percentile quantile nanpercentile nanquantile": ("x", lambda f, x: f(x, 0.3)),
    "polyval": ("taps x", None),
    "reshape": ("x", lambda f, x: f(x, (2, -1))),
    "result_type": ("x", lambda f, x: f(x).itemsize),
    "searchsorted": ("knots x", None),
    "select": ("mask x y", lambda f, mask, x, y: f([mask, ~mask], [x, y])),
    "take take_along_axis": ("x order", None),
    "tril triu": ("square", None),
    "unstack": ("x", lambda f, x: f(x.reshape(2, -1))),
    "vecmat": ("side square", None),
    "vsplit": ("x", lambda f, x: f(x.reshape(2, -1), 2)),
    "polyadd polysub histogram2d copyto": ("x y", None),
    "lexsort block": ("x y", lambda f, *xs: f(list(xs))),
    "rot90 diag_indices_from tril_indices_from triu_indices_from": ("square", None),
    "rollaxis fill_diagonal": ("square", lambda f, x: f(x, 1)),
    "apply_along_axis": ("square", lambda f, x: f(np.sum, 0, x)),
    "diagflat vander": ("side", None),
    "histogramdd": ("triples", None),
    "digitize": ("x knots", None),
    "insert": ("x", lambda f, x: f(x, 2, 0.0)),
    "resize": ("x", lambda f, x: f(x, x.size + 1)),
    "polyfit": ("x y", lambda f, x, y: f(x, y, 2)),
    "r_ c_": ("x y", lambda f, x, y: f[x, y]),
    "piecewise": ("x", lambda f, x: f(x, [x < 0.5], [np.exp, 0])),
    "choose": ("mask x y", lambda f, mask, x, y: f(mask, [x, y])),
    "putmask": ("x mask y", None),
    "put": ("x order y", None),
    "put_along_axis": ("x order y", lambda f, *xs: f(*xs, 0)),
    "unravel_index": ("bins", lambda f, bins: f(bins, (2, 4))),
    "ravel_multi_index": ("bins", lambda f, bins: f((bins, bins), (8, 8))),
    "where": ("mask x y", None),
}
# The shapes of their results depend on the data, or they take no array.
LEFT_OUT = [
    "argwhere",
    "compress",
    "extract",
    "flatnonzero",
    "fromiter",
    "isscalar",
    "nonzero",
    "vectorize",
]
NAMES = [name for name in [*tnp.__all__, "fft", "rfft", "irfft"] if name not in LEFT_OUT]


def inputs(size):
    rng, side = np.random.default_rng(0), math.isqrt(size)
    shapes = {"x": size, "y": size, "side": side, "square": (side, side), "taps": 5}
    return {name: rng.uniform(0.1, 0.9, shape) for name, shape in shapes.items()} | {
        "triples": rng.random((size // 3, 3)),
        "knots": np.sort(rng.random(side)),
        "bins": rng.integers(0, 8, size),
        "integers": rng.integers(1, 60, size),
        "order": rng.permutation(size),
        "mask": rng.random(size) < 0.5,
        "above_one": rng.uniform(1.1, 9, size),
    }


def case(name):
    """The names of a function's inputs, and how to call it, unless that is on just those."""
    for names, found in CALLS.items():
        if name in names.split():
            return found
    function = getattr(np, name, None)
    if function is np.arccosh:
        return "above_one", None
    if not isinstance(function, np.ufunc):
        return "x", None
    takes_floats = any(types.startswith("d") for types in function.types)
    return " ".join((["x", "y"] if takes_floats else ["integers"] * 2)[: function.nin]), None


def copying_views(function, args):
    results = tg.tree_leaves(function(*args))
    if not results or (args[0].size < 1000 and np.size(results[0]) < 1000):
        return function  # A short copy is nothing beside the call.
    if any(np.may_share_memory(results[0], arg) for arg in args):
        return lambda *args: [np.array(x, order="C") for x in tg.tree_leaves(function(*args))]
    return function


def seconds(function, args, budget=0.01):
    """The best time for one call, over a few batches of calls."""

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            function(*args)
        return (time.perf_counter() - start) / count

    batch(1)
    count = max(int(budget / 5 / batch(1)), 1)
    return min(batch(count) for _ in range(5))


def measure(name, arrays):
    """The seconds that the compiled function takes, and NumPy's."""
    wanted, call = case(name)
    args = [arrays[key].copy() for key in wanted.split()]
    ours, theirs = (getattr(xp.fft if name in tnp.fft.__all__ else xp, name) for xp in (tnp, np))
    if call:
        ours, theirs = partial(call, ours), partial(call, theirs)
    return seconds(tg.jit(ours), args), seconds(copying_views(theirs, args), args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10, 1_000_000])
    parser.add_argument("--over", type=float, default=1.5, help="the least ratio to print")
    options = parser.parse_args()
    print("| function | elements | compiled, µs | NumPy, µs | ratio |\n|---|--:|--:|--:|--:|")
    for size in options.sizes:
        arrays = inputs(size)
        for name in options.names:
            ours, theirs = measure(name, arrays)
            if ours > options.over * theirs:  # Another try tells noise from slowness.
                ours, theirs = map(min, (ours, theirs), measure(name, arrays))
            if ours > options.over * theirs:
                times = f"{ours * 1e6:,.2f} | {theirs * 1e6:,.2f} | {ours / theirs:.1f}"
                print(f"| `{name}` | {size:,} | {times} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()

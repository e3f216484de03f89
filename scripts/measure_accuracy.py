"""Measure the compiled math functions against mpmath, and write the table in docs/accuracy.md.

The tests import this module, and measure in the same way on fewer points.
"""

from pathlib import Path

import mpmath as mp
import numpy as np

import tangens as tg

POINTS = 3000
DESTINATION = Path(__file__).parent.parent / "docs/accuracy.md"
HEADER = "| function | float64 | float32 |\n|---|---|---|\n"
DTYPES = [np.float64, np.float32]


def between(low=-np.inf, high=np.inf):
    """Samples every scale of the type, several spans, and near 1 and near quarter turns."""

    def sample(rng, dtype, count):
        info = np.finfo(dtype)
        scales = 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count)
        turns = np.round(2 ** rng.uniform(0, 34, count)) * np.pi / 2
        widths = (1.2, 4, 30, np.log(float(info.max)) + 1, 1e5)
        spans = [rng.uniform(-width, width, count) for width in widths]
        near_one = 1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count)
        x = np.concatenate([scales, -scales, turns, near_one, -near_one, *spans]).astype(dtype)
        return [x[(x > low) & (x < high)]]

    return sample


def points_in_the_plane(rng, dtype, count):
    """Coordinates of unrelated sizes, and of much the same size."""
    (x,) = between()(rng, dtype, count // 2)
    alike = (x * rng.uniform(-1, 1, len(x))).astype(dtype)
    pairs = np.concatenate([[x, rng.permutation(x)], rng.permuted([x, alike], axis=0)], axis=1)
    return list(pairs[:, pairs.all(axis=0)])


def bases_and_exponents(rng, dtype, count):
    (x,) = between(0)(rng, dtype, count)
    x = x[x != 1]
    y = rng.uniform(-1.05, 1, len(x)) * np.log(float(np.finfo(dtype).max)) / np.log(x)
    return [x, y.astype(dtype)]


def positive_logarithms(rng, dtype, count):
    return list(rng.uniform(0, [[5], [40]], (2, 2 * count)).astype(dtype))


MODERATE = between(-1e6, 1e6)
# Each of NumPy's names has its exact function and its samples.
FUNCTIONS = {
    "sqrt": (mp.sqrt, between(0)),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), between()),
    "hypot": (mp.hypot, points_in_the_plane),
    "power": (mp.power, bases_and_exponents),
    "exp": (mp.exp, MODERATE),
    "exp2": (lambda x: mp.power(2, x), MODERATE),
    "expm1": (mp.expm1, MODERATE),
    "log": (mp.log, between(0)),
    "log2": (lambda x: mp.log(x, 2), between(0)),
    "log10": (mp.log10, between(0)),
    "log1p": (mp.log1p, between(-1)),
    "logaddexp": (lambda x, y: mp.log(mp.exp(x) + mp.exp(y)), positive_logarithms),
    "logaddexp2": (lambda x, y: mp.log(mp.power(2, x) + mp.power(2, y), 2), positive_logarithms),
    "sin": (mp.sin, between()),
    "cos": (mp.cos, between()),
    "tan": (mp.tan, between()),
    "arcsin": (mp.asin, between(-1, 1)),
    "arccos": (mp.acos, between(-1, 1)),
    "arctan": (mp.atan, between()),
    "arctan2": (mp.atan2, points_in_the_plane),
    "sinh": (mp.sinh, MODERATE),
    "cosh": (mp.cosh, MODERATE),
    "tanh": (mp.tanh, MODERATE),
    "arcsinh": (mp.asinh, between()),
    "arccosh": (mp.acosh, between(1)),
    "arctanh": (mp.atanh, between(-1, 1)),
}


def worst_error(found, exact):
    """In units of the last place of the exact value."""
    info, worst = np.finfo(found.dtype), 0
    for value, truth in zip(found.tolist(), exact):
        if abs(truth) > float(info.max) and value * mp.sign(truth) >= float(info.max):
            continue
        if not np.isfinite(value):
            return np.inf
        exponent = max(mp.frexp(truth)[1] - 1, info.minexp) if truth else info.minexp
        worst = max(worst, abs(value - truth) / mp.ldexp(1, exponent - info.nmant))
    return float(worst)


def measure(name, dtype, count):
    exact, sample = FUNCTIONS[name]
    columns = sample(np.random.default_rng(0), dtype, count)
    found = tg.jit(getattr(np, name))(*columns)
    with mp.workprec(120):
        return worst_error(found, map(exact, *(column.tolist() for column in columns)))


def main():
    rows = [
        f"| `{name}` | {' | '.join(f'{measure(name, dtype, POINTS):.2f}' for dtype in DTYPES)} |"
        for name in FUNCTIONS
    ]
    before, rest = DESTINATION.read_text("utf-8").split(HEADER)
    DESTINATION.write_text(before + HEADER + "\n".join(rows) + rest[rest.index("\n\n") :], "utf-8")


if __name__ == "__main__":
    main()

"""Time symbolic derivatives in Tangens, SymPy and SymEngine, each run in a fresh process."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from types import SimpleNamespace

import numpy as np

POINTS = np.linspace(1, 10, 1_000_000)


def tangens():
    import tangens.numpy as tnp
    from tangens.symbolic import var

    return SimpleNamespace(
        math=tnp,
        var=var,
        at=lambda y, x, point: y(**{x.name: point}),
        curve=lambda y, x, points: y(**{x.name: points}),
    )


def sympy():
    import sympy

    return SimpleNamespace(
        math=sympy,
        var=sympy.Symbol,
        at=lambda y, x, point: float(y.xreplace({x: sympy.Float(point)})),
        curve=lambda y, x, points: sympy.lambdify(x, y, "numpy", cse=True)(points),
    )


def symengine():
    import symengine

    return SimpleNamespace(
        math=symengine,
        var=symengine.Symbol,
        at=lambda y, x, point: float(y.xreplace({x: point})),
        curve=lambda y, x, points: symengine.Lambdify([x], [y], cse=True)(points).ravel(),
    )


def wiggle(m, x):
    return m.sin(m.sin(m.sin(x))) / x + x * m.sin(x) + m.cos(x) + x


def damped(m, x):
    return m.exp(-(x**2) / 8) * m.cos(3 * x) / m.sqrt(1 + m.log(1 + x**2))


JOBS = {
    "5th derivative at a point": (wiggle, 5, "at", 1.3),
    "5th derivative of a damped wave at a point": (damped, 5, "at", 1.3),
    "10th derivative at a point": (wiggle, 10, "at", 1.3),
    "8th derivative at 10⁶ points": (wiggle, 8, "curve", POINTS),
    "6th derivative of a damped wave at 10⁶ points": (damped, 6, "curve", POINTS),
}


def run(load, job):
    """The time from the formula to its values, with nothing cached, and those values."""
    library, (formula, order, evaluation, points) = load(), JOBS[job]
    start = time.perf_counter()
    x = library.var("x")
    y = formula(library.math, x)
    for _ in range(order):
        y = y.diff(x)
    values = getattr(library, evaluation)(y, x, points)
    return time.perf_counter() - start, np.ravel(values)[::1000]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| job | Tangens | SymPy | SymEngine |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for job in JOBS:
            cells, expected = [], None
            for load in (tangens, sympy, symengine):
                runs = [pool.submit(run, load, job).result() for _ in range(repeats)]
                values = runs[0][1]
                expected = values if expected is None else expected
                np.testing.assert_allclose(values, expected, atol=1e-8 * abs(expected).max())
                cells.append(f"{1000 * min(seconds for seconds, _ in runs):.1f} ms")
            print(f"| {job} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

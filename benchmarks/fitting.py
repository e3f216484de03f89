"""Time the ODE fit from a cold start, and `odeint`'s gradient, against SciPy and Diffrax.

Each contestant runs in a fresh process with no compile cache. Prints Markdown tables.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

RTOL, ATOL = 1e-8, 1e-10
# XLA compiles a small loop into one function only with this flag.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=4194304"


def predation(xp, u, rates):
    return xp.array([u[0] * (rates[0] - rates[1] * u[1]), u[1] * (rates[2] * u[0] - rates[3])])


def reactions(xp, y, rates):
    a, b, c = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
    return xp.array([c - a, a - b - c, b])


def ring(xp, x, forces):
    """Lorenz's model of 1996."""
    return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + forces


# Each library gives its array functions and `solve(slope, y0, times, parameters)`.


def tangens(is_stiff=False, rtol=RTOL):
    import tangens as tg

    def solve(slope, y0, times, parameters):
        settings = {"rtol": rtol, "atol": rtol / 100, "method": "stiff" if is_stiff else "explicit"}
        return tg.odeint(lambda y, t: slope(tg.numpy, y, parameters), y0, times, **settings)

    return tg, solve


def diffrax(is_stiff=False, rtol=RTOL, forward=False, checkpoints=None):
    import diffrax as dx
    import jax

    jax.config.update("jax_enable_x64", True)

    def solve(slope, y0, times, parameters):
        return dx.diffeqsolve(
            dx.ODETerm(lambda t, y, parameters: slope(jax.numpy, y, parameters)),
            dx.Kvaerno5() if is_stiff else dx.Tsit5(),
            *(times[0], times[-1], None, y0, parameters),
            saveat=dx.SaveAt(ts=times),
            stepsize_controller=dx.PIDController(rtol, rtol / 100),
            adjoint=dx.ForwardMode() if forward else dx.RecursiveCheckpointAdjoint(checkpoints),
            throw=False,
        ).ys

    return jax, solve


def solve_ivp(slope, y0, times, parameters, method="DOP853", rtol=RTOL):
    from scipy import integrate

    function, span = lambda t, y: slope(np, y, parameters), times[[0, -1]]
    return integrate.solve_ivp(function, span, y0, method, times, rtol=rtol, atol=rtol / 100).y.T


def lsoda(slope, y0, times, parameters):
    from scipy.integrate import odeint

    return odeint(lambda y, t: slope(np, y, parameters), y0, times, rtol=RTOL, atol=ATOL)


# The fit of examples/fit_ode.py, by its likelihood or by least squares, from the same guess.


def misfit(xp, solve, times, counts, logs):
    parameters = xp.exp(logs)
    return xp.log(counts / solve(predation, parameters[4:6], times, parameters[:4])).ravel()


def likelihood(xp, solve, times, counts, logs):
    return xp.sum((misfit(xp, solve, times, counts, logs) / xp.exp(logs[6])) ** 2 / 2 + logs[6])


def fit_with_tangens(is_squares, guess, *data):
    tg, solve = tangens()
    fitter, function = (tg.least_squares, misfit) if is_squares else (tg.minimize, likelihood)
    return fitter(partial(function, tg.numpy, solve, *data), guess).x


def fit_with_diffrax(is_squares, guess, *data):
    from scipy import optimize

    jax, solve = diffrax(forward=True)  # For so few parameters it compiles far sooner.
    function = partial(misfit if is_squares else likelihood, jax.numpy, solve, *data)
    both = jax.jit(jax.jacfwd(lambda x: (function(x),) * 2, has_aux=True))
    if is_squares:
        return optimize.least_squares(lambda x: both(x)[1], guess, lambda x: both(x)[0]).x
    return optimize.minimize(lambda x: both(x)[::-1], guess, jac=True, method="L-BFGS-B").x


def fit_with_scipy(solve, is_squares, guess, *data):
    from scipy import optimize

    if is_squares:
        return optimize.least_squares(partial(misfit, np, solve, *data), guess, diff_step=1e-6).x
    loss = partial(likelihood, np, solve, *data)
    return optimize.minimize(loss, guess, method="L-BFGS-B", options={"eps": 1e-6}).x


FITTERS = {
    "Tangens": fit_with_tangens,
    "JAX with Diffrax": fit_with_diffrax,
    "SciPy, `solve_ivp` (RK45)": partial(fit_with_scipy, partial(solve_ivp, method="RK45")),
    "SciPy, `solve_ivp` (DOP853)": partial(fit_with_scipy, solve_ivp),
    "SciPy, `odeint` (LSODA)": partial(fit_with_scipy, lsoda),
}


def fitted(name, is_squares, guess, times, counts):
    guess = np.array(guess[: 6 if is_squares else 7])
    return FITTERS[name](is_squares, guess, np.array(times), np.array(counts)).tolist()


def time_fits(repeats):
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    from fit_ode import PELTS, YEARS, guess

    data = guess(YEARS, PELTS).tolist(), YEARS.tolist(), PELTS.tolist()
    print(
        "| from a cold start | `minimize` | ratio | `least_squares` | ratio |\n" + "|---" * 5 + "|"
    )
    best = {}
    # Taking turns spreads the machine's slow spells over all of them.
    for _, name, is_squares in product(range(repeats), FITTERS, (False, True)):
        run = in_fresh_process("fitted", name, is_squares, *data)
        best[name, is_squares] = min(run, best.get((name, is_squares), run))
    for name in FITTERS:
        cells = []
        for is_squares in (False, True):
            (seconds, found), (ours, expected) = (best[x, is_squares] for x in (name, "Tangens"))
            np.testing.assert_allclose(found, expected, atol=2e-3)
            cells += [f"{seconds:.2f} s", f"{seconds / ours:.1f}x"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


# The gradient of the sum of squares of a solution: slope, start, times, parameters, stiffness.
SYSTEMS = {
    "predator and prey": (predation, np.ones(2), np.linspace(0, 10, 21), [1.5, 1, 1, 3], False),
    "the same at 1000 times": (
        predation,
        np.ones(2),
        np.linspace(0, 10, 1000),
        [1.5, 1, 1, 3],
        False,
    ),
    "Lorenz 96, 40 states": (ring, np.sin(np.arange(40.0)), np.linspace(0, 2, 11), [8] * 40, False),
    "Lorenz 96, 1000 states": (
        ring,
        np.sin(np.arange(1e3)),
        np.linspace(0, 2, 11),
        [8] * 1000,
        False,
    ),
    "Robertson, stiff": (
        reactions,
        np.eye(3)[0],
        np.array([0, 1, 1e2, 1e4]),
        [0.04, 3e7, 1e4],
        True,
    ),
}


def gradient(library, system, rtols, settings):
    """For each tolerance: the best time and the gradient, in the logs of the parameters."""
    slope, y0, times, parameters, is_stiff = SYSTEMS[system]
    logs, found = np.log(parameters), []
    for rtol in rtols:
        lib, solve = globals()[library](is_stiff, rtol, **settings)

        def loss(logs, lib=lib, solve=solve):
            return lib.numpy.sum(solve(slope, y0, times, lib.numpy.exp(logs)) ** 2)

        function = lib.jit((lib.jacfwd if settings.get("forward") else lib.grad)(loss))
        timer = timeit.Timer(lambda function=function: np.asarray(function(logs)))
        result = np.asarray(function(logs)).tolist()
        found.append((min(timer.repeat(max(5, int(0.5 / timer.timeit(1))), 1)), result))
    return found


def time_gradients(rival_rtol):
    """Tangens's tolerance is tightened until its error is no larger than Diffrax's."""
    print("| gradient | time | error | Diffrax's time | error | ratio |\n" + "|---" * 6 + "|")
    for system, (*_, parameters, _) in SYSTEMS.items():
        rtols = [*(rival_rtol * np.logspace(2, -2, 9)), 1e-14]
        *ours, (_, exact) = in_fresh_process("gradient", "tangens", system, rtols, {})[1]
        modes = [{"checkpoints": 512}, *[{"forward": True}] * (len(parameters) < 10)]
        rival_seconds, theirs = min(
            in_fresh_process("gradient", "diffrax", system, [rival_rtol], mode, flags=flags)[1][0]
            for mode in modes
            for flags in ("", SMALL_LOOPS)
        )

        def error(found, exact=exact):
            return np.abs(np.subtract(found, exact)).max() / np.abs(exact).max()

        assert error(theirs) < 1e-4, f"{system} gives another gradient than Diffrax"
        seconds, found = next(run for run in ours if error(run[1]) <= error(theirs))
        cells = [f"{1e3 * seconds:.3g} ms", f"{error(found):.0e}", f"{1e3 * rival_seconds:.3g} ms"]
        ratio = f"{rival_seconds / seconds:.1f}x"
        print(f"| {system} | {' | '.join(cells)} | {error(theirs):.0e} | {ratio} |", flush=True)


def in_fresh_process(*call, flags=""):
    """The seconds from launch until the call has returned, and its result."""
    with tempfile.TemporaryDirectory() as cache:
        # No matrix here is worth BLAS's threads, which stall SciPy's L-BFGS-B on a busy machine.
        settings = {"TANGENS_CACHE_DIR": cache, "XLA_FLAGS": flags, "OPENBLAS_NUM_THREADS": "1"}
        began = time.time()
        command = [sys.executable, __file__, "--call", json.dumps(call)]
        ended, result = json.loads(subprocess.check_output(command, env=os.environ | settings))
    return ended - began, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=["fit", "gradient"])
    parser.add_argument(
        "--repeats", type=int, default=3, help="cold starts, of which the best counts"
    )
    parser.add_argument("--rtol", type=float, default=RTOL, help="Diffrax's, for the gradients")
    parser.add_argument("--call", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.call:
        result = globals()[given.call[0]](*given.call[1:])
        print(json.dumps([time.time(), result]))
        return
    if given.only != "gradient":
        time_fits(given.repeats)
        print()
    if given.only != "fit":
        time_gradients(given.rtol)


if __name__ == "__main__":
    main()

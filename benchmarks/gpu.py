"""Run the tests that need a GPU, then time Tangens on it beside JAX and CuPy."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import cupy
import jax
import numpy as np
from gpu_programs import PROGRAMS
from harness.libraries import Jax, Tangens

import tangens as tg
import tangens.numpy as tnp
from tangens.random import Normal, Philox4x32, Uniform

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")
jnp = jax.numpy
PATHS, STEPS, ORBITS, FILL = 4_000_000, 100, [200_000, 20_000_000], 2**30


def seconds(function, *args):
    """The median time from a call until the GPU has finished it."""

    def once():
        began = time.perf_counter()
        jax.block_until_ready(function(*args))
        cupy.cuda.get_current_stream().synchronize()
        return time.perf_counter() - began

    once()
    return statistics.median(once() for _ in range(min(max(int(0.5 / once()), 5), 100)))


def report(job, ours, rivals):
    for rival, theirs in rivals.items():
        times = f"{ours * 1e3:.3g} ms | {rival} | {theirs * 1e3:.3g} ms"
        print(f"| {job} | {times} | {theirs / ours:.2f}x |", flush=True)


def programs():
    for name, build in PROGRAMS.items():
        (ours, args), (theirs, _) = build(Tangens()), build(Jax())
        ours, theirs = tg.jit(ours, device="cuda"), jax.jit(theirs)
        here, there = tg.tree_map(cupy.asarray, args), jax.device_put(args)
        for x, y in zip(tg.tree_leaves(ours(*here)), jax.tree.leaves(theirs(*there)), strict=True):
            tolerance = np.finfo(x.dtype).eps ** 0.5 * float(abs(y).max())
            np.testing.assert_allclose(x.get(), y, rtol=0, atol=tolerance, err_msg=name)
        report(name, seconds(ours, *here), {"JAX": seconds(theirs, *there)})


def calls():
    """The time that a call takes on the host, if it need not wait for the GPU."""

    def hundred(function, x):
        began = time.perf_counter()
        results = [function(x) for _ in range(100)]
        spent = time.perf_counter() - began
        jax.block_until_ready(results)
        cupy.cuda.get_current_stream().synchronize()
        return spent / 100

    def scaled(x):
        return x / x.sum()

    sides = (tg.jit(scaled, device="cuda"), cupy.ones(10**5)), (jax.jit(scaled), jnp.ones(10**5))
    ours, theirs = (statistics.median(hundred(*side) for _ in range(9)) for side in sides)
    report("a call, on the host", ours, {"JAX": theirs})


def heston_payoff(xp, scan, normals, p, rng, shape=(), as_step=lambda step: step):
    spot, variance, reversion, level, volatility = p
    dt, rho = 1 / STEPS, -0.7

    def step(state, _):
        x, v, rng = state
        z, rng = normals(rng, (2, *shape))
        root = xp.sqrt(xp.maximum(v, 1e-4) * dt)
        shock = rho * z[0] + (1 - rho**2) ** 0.5 * z[1]
        v = v + reversion * (level - v) * dt + volatility * root * shock
        return (x - 0.5 * root**2 + root * z[0], v, rng), None

    start = xp.full(shape, xp.log(spot)), xp.full(shape, variance), rng
    return xp.maximum(xp.exp(scan(as_step(step), start, None, length=STEPS)[0][0]) - 100, 0)


def heston():
    def jax_normals(key, shape):
        key, own = jax.random.split(key)
        return jax.random.normal(own, shape), key

    def ours(p, rng):
        def normals(rng, shape):
            return rng.draw(Normal(), shape)

        return tg.vmap(lambda x: heston_payoff(tnp, tg.scan, normals, p, x))(
            rng.split(PATHS)
        ).mean()

    def theirs(p, key, *form):
        return heston_payoff(jnp, jax.lax.scan, jax_normals, p, key, *form)

    rivals = {
        "JAX, mapped": lambda p, key: jax.vmap(theirs, (None, 0))(p, jax.random.split(key, PATHS)),
        "JAX, on vectors": lambda p, key: theirs(p, key, (PATHS,)),
        "JAX, checkpointed": lambda p, key: theirs(p, key, (PATHS,), jax.checkpoint),
    }
    p, times = np.array([100.0, 0.04, 1.5, 0.05, 0.3]), {}
    gradient, args = tg.jit(tg.grad(ours), device="cuda"), (p, Philox4x32(1))
    for name, payoffs in rivals.items():
        rival = jax.jit(jax.grad(lambda *xs, payoffs=payoffs: payoffs(*xs).mean()))
        placed = jnp.asarray(p), jax.random.key(1)
        np.testing.assert_allclose(gradient(*args), rival(*placed), rtol=0.05)
        times[name] = seconds(rival, *placed)
    report(f"Heston sensitivities, {PATHS:,} paths", seconds(gradient, *args), times)


def anomalies(library, xp, while_loop):
    def anomaly(mean, eccentricity):
        def refine(state):
            x, _ = state
            step = (x - eccentricity * xp.sin(x) - mean) / (1 - eccentricity * xp.cos(x))
            return x - step, step

        return while_loop(lambda state: xp.abs(state[1]) > 1e-12, refine, (np.pi, 1.0))[0]

    return library.vmap(anomaly)


def newton():
    ours = tg.jit(anomalies(tg, tnp, tg.while_loop), device="cuda")
    theirs = jax.jit(anomalies(jax, jnp, jax.lax.while_loop))
    for count in ORBITS:
        orbits = np.random.default_rng(0).uniform(0, [[2 * np.pi], [0.95]], (2, count))
        here, there = list(map(cupy.asarray, orbits)), list(map(jnp.asarray, orbits))
        np.testing.assert_allclose(ours(*here).get(), theirs(*there), atol=1e-10)
        report(f"Newton, {count:,} orbits", seconds(ours, *here), {"JAX": seconds(theirs, *there)})


def fills():
    fill = tg.jit(lambda rng, out, distribution: rng.fill(out, distribution), device="cuda")
    key, rng, cupys = jax.random.key(1), Philox4x32(1), cupy.random.default_rng(1)
    legacy = cupy.random.RandomState(1, cupy.cuda.curand.CURAND_RNG_PSEUDO_PHILOX4_32_10)
    for kind, dtype in [(Uniform, np.float32), (Normal, np.float32), (Normal, np.float64)]:
        out, name = cupy.empty(FILL, dtype), kind.__name__.lower()
        sample = jax.jit(getattr(jax.random, name), static_argnums=(1, 2))
        method, older = ("random", "random_sample") if kind is Uniform else ["standard_normal"] * 2
        rivals = {
            "JAX": seconds(sample, key, (FILL,), dtype),
            "CuPy": seconds(getattr(cupys, method), FILL, dtype),
            "CuPy, cuRAND": seconds(getattr(legacy, older), FILL, dtype),
        }
        ours, job = seconds(fill, rng, out, kind(dtype=dtype)), f"{FILL:,} {name} {out.dtype}"
        report(job, ours, rivals)
        if kind is Uniform:
            report(job, ours, {"half a copy": seconds(cupy.copyto, cupy.empty_like(out), out) / 2})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-tests", action="store_true")
    if not parser.parse_args().no_tests:
        pytest = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "-m", "gpu", "tests/cuda"]
        subprocess.run(pytest, cwd=Path(__file__).parent.parent, check=True)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    print("| job | Tangens | rival | its time | ratio |\n|---|--:|---|--:|--:|")
    for job in (calls, programs, newton, fills, heston):
        job()

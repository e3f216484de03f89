"""Time trees of 100 arrays in Tangens, and in pytreeclass and Equinox on JAX.

Each library gets the same model twice: as one object with 100 fields, and as 50 small layers.
"""

import math
import timeit
from types import SimpleNamespace

import equinox
import jax
import numpy as np
import pytreeclass

import tangens as tg

LEAVES = 100
jax.config.update("jax_enable_x64", True)


def on_jax(define):
    return SimpleNamespace(
        define=define,
        flatten=jax.tree_util.tree_flatten,
        map=jax.tree_util.tree_map,
        jit=jax.jit,
        place=jax.device_put,
    )


def definer(base, decorate):
    def define(name, fields):
        return decorate(
            type(base)(name, (base,), {"__annotations__": dict.fromkeys(fields, object)})
        )

    return define


LIBRARIES = {
    "Tangens": SimpleNamespace(
        define=definer(tg.TreeClass, tg.autoinit),
        flatten=tg.tree_flatten,
        map=tg.tree_map,
        jit=tg.jit,
        place=lambda array: array,
    ),
    "pytreeclass": on_jax(definer(pytreeclass.TreeClass, pytreeclass.autoinit)),
    "Equinox": on_jax(definer(equinox.Module, lambda cls: cls)),
}


def models(library):
    arrays = [library.place(x) for x in np.random.default_rng(0).normal(size=(LEAVES, 8))]
    wide = library.define("Wide", [f"field{i}" for i in range(LEAVES)])
    layer, stack = library.define("Layer", ["weight", "bias"]), library.define("Stack", ["layers"])
    return {
        "100 fields": wide(*arrays),
        "50 layers": stack([layer(*pair) for pair in zip(arrays[::2], arrays[1::2])]),
    }


def jobs(library, model):
    """JAX's calls are not waited for, which favours it."""
    decay = library.jit(lambda tree: library.map(lambda x: 0.99 * x, tree))
    total = library.jit(lambda tree: sum(x.sum() for x in library.flatten(tree)[0]))
    return {
        "flatten": lambda: library.flatten(model),
        "map": lambda: library.map(lambda x: x, model),
        "compiled call, tree out": lambda: decay(model),
        "compiled call, number out": lambda: total(model),
    }


def main():
    cases = {}
    for name, library in LIBRARIES.items():
        for shape, model in models(library).items():
            for job, run in jobs(library, model).items():
                cases.setdefault((shape, job), {})[name] = run
    print(f"| model | job | {' | '.join(f'{name}, µs' for name in LIBRARIES)} | speed-up |")
    print("|---|---|--:|--:|--:|--:|")
    for (shape, job), runs in cases.items():
        best = dict.fromkeys(runs, math.inf)
        for _ in range(30):  # In turn, so that all meet the same noise.
            for name, run in runs.items():
                best[name] = min(best[name], timeit.timeit(run, number=20) / 20 * 1e6)
        ours, *rivals = best.values()
        times = " | ".join(f"{time:.1f}" for time in best.values())
        print(f"| {shape} | {job} | {times} | {min(rivals) / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()

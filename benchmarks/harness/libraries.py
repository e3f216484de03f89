"""Each library behind the same few names, which are those of JAX and Tangens.

`prepare(case)` gives a function and its arguments as the library likes them, and `wait` returns
once a result is computed.
"""

import inspect
from functools import partial
from types import SimpleNamespace

import numpy as np
import optree
from programs.loops import LOOPS

TRANSFORMATIONS = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "vmap"]


def names_from(module, *names):
    return {name: getattr(module, name) for name in names}


def identity(value):
    return value


class Library(SimpleNamespace):
    wait = staticmethod(identity)

    def prepare(self, case):
        return case.build(self)


class Tangens(Library):
    def __init__(self):
        import tangens as tg

        tg.jit(identity)  # LLVM starts here, so that this counts as start-up, as JAX's does.
        super().__init__(
            **names_from(
                tg, *TRANSFORMATIONS, "jit", "scan", "while_loop", "numpy", "special", "at"
            ),
            solve_triangular=tg.numpy.linalg.solve_triangular,
            rng=lambda seed: tg.random.Philox4x32(seed),
            split=lambda rng, count: rng.split(count),
            draw=lambda rng, name, *args, shape=(): rng.draw(
                getattr(tg.random, name)(*args), shape
            ),
        )


class Jax(Library):
    def __init__(self, recompute=False):
        import jax
        import jax.scipy

        jax.numpy.zeros(1).block_until_ready()

        def draw(key, name, *args, shape=()):
            key, own = jax.random.split(key)
            return getattr(jax.random, name.lower())(own, *args, shape=shape), key

        def recomputing_scan(step, *args, **options):
            return jax.lax.scan(jax.checkpoint(step, prevent_cse=False), *args, **options)

        super().__init__(
            **names_from(jax, *TRANSFORMATIONS, "jit", "numpy", "config", "device_put"),
            scan=recomputing_scan if recompute else jax.lax.scan,
            while_loop=jax.lax.while_loop,
            special=jax.scipy.special,
            solve_triangular=jax.scipy.linalg.solve_triangular,
            at=lambda array: array.at,
            rng=jax.random.key,
            split=jax.random.split,
            draw=draw,
            wait=jax.block_until_ready,
        )

    def prepare(self, case):
        self.config.update("jax_enable_x64", case.dtype == "float64")
        function, args = case.build(self)
        return function, self.device_put(args)


class Torch(Library):
    """PyTorch's eager operations under `torch.func`."""

    def __init__(self):
        import torch

        def taking_numbers(function):
            return lambda *args: function(*map(torch.as_tensor, args))

        def solve_triangular(a, b, lower):
            columns = b.reshape(len(b), -1)
            return torch.linalg.solve_triangular(a, columns, upper=not lower).reshape(b.shape)

        class Updates(SimpleNamespace):
            def __getitem__(self, index):
                return SimpleNamespace(add=partial(self.array.index_add, 0, index))

        numpy = vars(torch) | {
            "astype": torch.Tensor.to,
            "logaddexp": taking_numbers(torch.logaddexp),
            "maximum": torch.clamp_min,
            "take_along_axis": lambda x, places, axis: x.take_along_dim(places.long(), axis),
            "zeros": lambda shape, dtype: torch.zeros(shape, dtype=dtype),
        }
        special = vars(torch.special) | {"softmax": lambda x, axis: torch.softmax(x, axis)}
        super().__init__(
            **names_from(torch.func, *TRANSFORMATIONS),
            torch=torch,
            jit=identity,
            numpy=SimpleNamespace(**numpy),
            special=SimpleNamespace(**special),
            solve_triangular=solve_triangular,
            at=lambda array: Updates(array=array),
        )

    def prepare(self, case):
        self.torch.set_default_dtype(getattr(self.torch, case.dtype))
        function, args = case.build(self)
        return function, optree.tree_map(self.torch.from_numpy, args)


class Numba(Library):
    """The loops in `programs.loops`, on the arguments of the programs that they are named for."""

    def __init__(self):
        import numba

        super().__init__(
            compile=numba.njit(fastmath=True, error_model="numpy"), jit=identity, numpy=np
        )

    def prepare(self, case):
        loop, leaves = LOOPS[case.name], optree.tree_leaves(case.build(self)[1])
        dimensions = list(inspect.signature(loop).parameters)[len(leaves) :]
        return self.compile(loop), (*leaves, *(case.dimensions[name] for name in dimensions))

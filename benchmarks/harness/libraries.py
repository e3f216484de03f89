"""Each library behind the same few names, which are those of JAX and Tangens.

`build` makes a case's data. `stage` then gives its function and arguments as the library likes
them, which starts the library's back end. `wait` returns once a result is computed.
"""

import inspect
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import optree
from programs import loops

TRANSFORMATIONS = ["grad", "hessian", "jacfwd", "jacrev", "jvp", "vmap"]


def names_from(module, *names):
    return {name: getattr(module, name) for name in names}


def identity(value):
    return value


class Library(SimpleNamespace):
    jit = place = wait = staticmethod(identity)

    def build(self, case):
        return case.build(self)

    def stage(self, case, function, args):
        if case.mode == "compiled":
            function = self.jit(function)
        if case.program.through_numpy:
            return lambda: np.asarray(function(*args)), ()
        return function, self.place(args)

    def prepare(self, case):
        return self.stage(case, *self.build(case))


class Tangens(Library):
    def __init__(self):
        import tangens as tg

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
            place=jax.device_put,
            wait=jax.block_until_ready,
        )

    def build(self, case):
        self.config.update("jax_enable_x64", case.dtype == "float64")
        return case.build(self)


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
            "sort": lambda x: torch.sort(x).values,
            "take_along_axis": lambda x, places, axis: x.take_along_dim(places.long(), axis),
            "zeros": lambda shape, dtype: torch.zeros(shape, dtype=dtype),
        }
        special = vars(torch.special) | {"softmax": lambda x, axis: torch.softmax(x, axis)}
        super().__init__(
            **names_from(torch.func, *TRANSFORMATIONS),
            torch=torch,
            place=partial(optree.tree_map, torch.from_numpy),
            numpy=SimpleNamespace(**numpy),
            special=SimpleNamespace(**special),
            solve_triangular=solve_triangular,
            at=lambda array: Updates(array=array),
        )

    def build(self, case):
        self.torch.set_default_dtype(getattr(self.torch, case.dtype))
        return case.build(self)


class CompiledTorch(Torch):
    """`torch.compile` of the graph of those operations.

    `make_fx` records the graph first, so that no Python in a program can break it in pieces.
    """

    def stage(self, case, function, args):
        from torch.fx.experimental.proxy_tensor import make_fx

        leaves, structure = optree.tree_flatten(self.place(args))

        def flat(*leaves):
            return optree.tree_leaves(function(*structure.unflatten(leaves)))

        self.torch.compiler.reset()
        graph = make_fx(flat)(*leaves)
        # Forward mode leaves unused checks of shapes, which `torch.compile` refuses.
        graph.graph.eliminate_dead_code()
        graph.recompile()
        return self.torch.compile(graph, fullgraph=True, dynamic=False), leaves


class Numba(Library):
    """The loops in `programs.loops`, on the arguments of the programs that they are named for."""

    def __init__(self, parallel=False):
        import numba
        from scipy import special

        loops.prange = numba.prange
        super().__init__(
            jit=cache(numba.njit(fastmath=True, error_model="numpy", parallel=parallel)),
            numpy=np,
            special=special,
            jacfwd=identity,
        )

    def stage(self, case, _, args):
        loop, leaves = loops.LOOPS[case.name], optree.tree_leaves(args)
        dimensions = list(inspect.signature(loop).parameters)[len(leaves) :]
        return self.jit(loop), (*leaves, *(case.dimensions[name] for name in dimensions))

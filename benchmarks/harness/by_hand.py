"""The gradients that are written out in C, in `by_hand/`, as a library.

Each file has one function, `gradient`. It takes the leaves of its program's arguments, with dict
keys in sorted order, and then an array to fill for each parameter. The dimensions are macros.
"""

import ctypes
import platform
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import optree

from .libraries import Library, identity

SOURCES = {path.stem: path for path in (Path(__file__).parents[1] / "by_hand").glob("*.c")}
FLAGS = ["-O3", "-march=native", "-ffast-math", "-fno-strict-aliasing", "-shared", "-fPIC"]


def compile_gradient(case):
    flags = FLAGS + [f"-D{name.upper()}={size}" for name, size in case.dimensions.items()]
    # Threads take longer to start than the small cases take to run.
    if case.size != "small":
        flags.append("-fopenmp")
    # gcc would use half of each register on some processors.
    if platform.machine() == "x86_64":
        flags.append("-mprefer-vector-width=256")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "gradient.so"
        subprocess.run(["gcc", *flags, SOURCES[case.name], "-o", library, "-lm"], check=True)
        gradient = ctypes.PyDLL(library).gradient
    gradient.restype = None
    return gradient


class ByHand(Library):
    """A call passes addresses that were taken once, and fills the same arrays each time."""

    def __init__(self):
        super().__init__(numpy=np, special=None, grad=identity)

    def stage(self, case, _, args):
        results = optree.tree_map(np.empty_like, args[0])
        arrays = optree.tree_leaves((args, results))
        # Each of these keeps its array alive.
        pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]
        fill = partial(compile_gradient(case), *pointers)

        def call():
            fill()
            return results

        return call, ()

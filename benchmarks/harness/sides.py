"""The contestants: a library with its settings, and the cases that it enters."""

import inspect
import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from programs.loops import LOOPS, is_parallel

from .by_hand import SOURCES, ByHand
from .libraries import CompiledTorch, Jax, Numba, Tangens, Torch
from .symbolic import Casadi

# XLA compiles a small loop into one function only with this flag.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=4194304"


class Side(NamedTuple):
    library: str
    """Sides of one library share a table, in which the fastest counts."""
    load: Callable
    enters: Callable = lambda case: True
    xla_flags: str = ""
    own_source: Callable = lambda case: ""
    """The code that it runs in place of the program's."""


def suits_torch_compile(case):
    return not case.program.looped and case.mode == "compiled" and shutil.which("g++")


def suits_numba(case):
    return case.name in LOOPS and (case.form, case.mode) == ("value", "compiled")


def suits_parallel_numba(case):
    return suits_numba(case) and case.size == "large" and is_parallel(LOOPS[case.name])


def suits_casadi(case):
    settings = case.size, case.dtype, case.mode
    return case.program.symbolic and settings == ("small", "float64", "compiled")


def suits_c(case):
    settings = case.dtype, case.form, case.mode
    is_written = case.name in SOURCES and settings == ("float64", "gradient", "compiled")
    return is_written and shutil.which("gcc")


def loop_source(case):
    return inspect.getsource(LOOPS[case.name])


SIDES = {
    "tangens": Side("tangens", Tangens),
    "jax": Side("jax", Jax),
    "jax-flag": Side("jax", Jax, lambda case: case.program.looped, SMALL_LOOPS),
    "jax-checkpoint": Side(
        "jax",
        partial(Jax, recompute=True),
        lambda case: case.program.looped and case.form in ("gradient", "hvp", "job"),
        SMALL_LOOPS,
    ),
    "torch": Side("torch", Torch, lambda case: not case.program.looped),
    "torch-compile": Side("torch-compile", CompiledTorch, suits_torch_compile),
    "numba": Side("numba", Numba, suits_numba, own_source=loop_source),
    "numba-parallel": Side(
        "numba", partial(Numba, parallel=True), suits_parallel_numba, own_source=loop_source
    ),
    "casadi": Side("casadi", Casadi, suits_casadi),
    "casadi-c": Side(
        "casadi",
        partial(Casadi, native=True),
        lambda case: suits_casadi(case) and shutil.which("gcc"),
    ),
    "c": Side("c", ByHand, suits_c, own_source=lambda case: SOURCES[case.name].read_text()),
}
OTHERS = [name for name in SIDES if name != "tangens"]
RIVALS = {
    "jax": "JAX",
    "torch": "eager PyTorch",
    "torch-compile": "torch.compile",
    "numba": "Numba",
    "casadi": "CasADi",
}
"""The title of each rival library. The gradients in C are a limit, and not a rival."""

"""The contestants: a library with its settings, and the cases that it enters."""

import shutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from programs.loops import LOOPS

from .libraries import Jax, Numba, Tangens, Torch
from .symbolic import Casadi

# XLA compiles a small loop into one function only with this flag.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=4194304"


class Side(NamedTuple):
    load: Callable
    enters: Callable = lambda case: True
    xla_flags: str = ""


def suits_numba(case):
    return case.name in LOOPS and (case.form, case.mode) == ("value", "compiled")


def suits_casadi(case):
    settings = case.size, case.dtype, case.mode
    return case.program.symbolic and settings == ("small", "float64", "compiled")


SIDES = {
    "tangens": Side(Tangens),
    "jax": Side(Jax),
    "jax-flag": Side(Jax, lambda case: case.program.looped, SMALL_LOOPS),
    "jax-checkpoint": Side(
        partial(Jax, recompute=True),
        lambda case: case.program.looped and case.form in ("gradient", "hvp", "job"),
        SMALL_LOOPS,
    ),
    "torch": Side(Torch, lambda case: not case.program.looped),
    "numba": Side(Numba, suits_numba),
    "casadi": Side(Casadi, suits_casadi),
    "casadi-c": Side(
        partial(Casadi, native=True), lambda case: suits_casadi(case) and shutil.which("gcc")
    ),
}
RIVALS = [name for name in SIDES if name != "tangens"]

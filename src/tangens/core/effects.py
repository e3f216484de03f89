"""Detects side effects in a traced function. They would happen once, not at each call."""

import os
import pickle
import random
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from traceback import walk_stack
from types import FrameType
from typing import Any

import numpy as np

from tangens.core.errors import explain, name_of
from tangens.core.reach import Reach

_GENERATOR_NAMES = {"default_rng", "RandomState", "SeedSequence", "SystemRandom", "PCG64", "Philox"}
_GENERATOR_NAMES |= {"MT19937", "SFC64", "PCG64DXSM"}


@contextmanager
def no_side_effects(name: str, function: Any, *others: Any) -> Iterator[None]:
    """Raise if the block changes a plain array, or a generator, that the function can reach."""
    reach = Reach([function, *others])
    arrays = [x for x in reach.instances(np.ndarray) if x.flags.writeable and not x.dtype.hasobject]
    generators = _generators(reach)
    contents, states = list(map(_checksum, arrays)), list(map(_state, generators))
    with _noting_entropy() if reach.names & _GENERATOR_NAMES else nullcontext(()) as entropy:
        yield
    if entropy or states != list(map(_state, generators)):
        cause = f"{name_of(function)} draws from a NumPy or Python generator under {name}"
        cure = "That draw would be made once, and then repeat. Pass in a tg.random generator."
        raise RuntimeError(explain(cause, cure))
    if contents != list(map(_checksum, arrays)):
        cause = f"{name_of(function)} writes to a plain array from outside {name}"
        cure = "Pass the array as an argument, or in a loop make it part of the carry."
        raise ValueError(explain(cause, f"That write would happen only once. {cure}"))


@contextmanager
def _noting_entropy() -> Iterator[list[Any]]:
    """Note each request for the system's randomness, as by a generator made without a seed."""
    requests: list[Any] = []

    def note(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call" and called is os.urandom and frame.f_globals is vars(random):
            requests.extend([called] if _import_depth(frame) == depth else [])

    if sys.getprofile():  # An outer block or a profiler has the hook, and we could not restore it.
        yield requests
        return
    depth = _import_depth(sys._getframe())
    sys.setprofile(note)
    try:
        yield requests
    finally:
        sys.setprofile(None)


def _import_depth(frame: FrameType) -> int:
    """How many imports are under way. A module may seed a generator of its own as it loads."""
    return sum("importlib._bootstrap" in x.f_code.co_filename for x, _ in walk_stack(frame))


def _checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array).view(np.uint8).data)


def _generators(reach: Reach) -> list[Any]:
    found = reach.instances(random.Random)
    names = reach.names
    if "random" in names:
        found.append(vars(random)["_inst"])
    if "numpy.random" in sys.modules or ("random" in names and names & {"np", "numpy"}):
        kinds = np.random.Generator | np.random.RandomState | np.random.BitGenerator
        shared = [vars(np.random.mtrand)["_rand"]] if names & {"random", "rvs"} else []
        found += [*reach.instances(kinds), *shared]
    return [generator for generator in found if not isinstance(generator, random.SystemRandom)]


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator)

"""How a program is declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

PROGRAMS: dict[str, "Program"] = {}


class Model(NamedTuple):
    """`loss(params, *data)` is a scalar, and is differentiated in `params`."""

    loss: Callable
    params: Any
    data: tuple = ()
    jacobian: Callable | None = None

    @classmethod
    def of_residuals(cls, lib, residuals, params, data):
        """A least-squares problem with few parameters."""

        def loss(*args):
            return 0.5 * lib.numpy.sum(residuals(*args) ** 2)

        return cls(loss, params, data, lib.jacfwd(residuals))


@dataclass(frozen=True)
class Program:
    build: Callable
    """From a library, a NumPy generator and the dimensions to a `Model`."""
    sizes: dict[str, dict[str, int]]
    group: str = "main"
    linear_in: str | None = None
    """A dimension that the work is proportional to."""
    looped: bool = False
    """It has a long loop, which JAX can be tuned for and PyTorch would run in Python."""
    mapped: bool = False
    """Most of its work is independent across elements, so a second core should pay."""
    residuals: bool = False
    """Its model has a Jacobian."""
    symbolic: bool = False
    """It needs no more of NumPy than arrays of CasADi's scalars support."""
    sampled: bool = False
    """It draws from the library's own generator, so only its statistics can agree."""
    through_numpy: bool = False
    """Each call takes NumPy's arrays and makes one of its result, as an optimizer's calls do."""


def declare(sizes, **traits):
    def register(build):
        PROGRAMS[build.__name__] = Program(build, sizes, **traits)
        return build

    return register


def program(small, large, **traits):
    """Declare a program with its two sets of dimensions. The traits are `Program`'s fields."""
    return declare({"small": small, "large": large}, **traits)


def job(**traits):
    """Declare a job, which returns a function to compile and its arguments, not a `Model`."""
    return declare({}, group="jobs", looped=True, **traits)

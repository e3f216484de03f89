"""Tells the libraries that Tangens knows from all other code, which it takes to be the user's.

Where a package is installed plays no part. A library that is not listed here is treated as the
user's own code is, which costs time at the first call, but never a wrong result.
"""

import os
import sys
import weakref
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

THIRD_PARTY = frozenset(
    """astropy cupy dask jax jaxlib matplotlib mpmath numba pandas pint polars pyarrow scipy sklearn
    sympy torch tqdm xarray""".split()  # noqa: SIM905
)
_KNOWN = THIRD_PARTY | {"_pytest", "numpy", "optree", "pytest", "tangens"}
_STANDARD_FOLDER = os.path.dirname(weakref.__file__) + os.sep
_IMMUTABLE_TYPE = 1 << 8
MISSING: Any = object()
"""What is read from a place that is empty."""


def library_of(value: object) -> str:
    """The package of a library's function, module, class or instance. It is "" for a user's."""
    if type(value) is FunctionType:
        return library_of_globals(value.__globals__)
    if issubclass(type(value), ModuleType):
        return library_of_globals(vars(value))
    cls: Any = value if issubclass(type(value), type) else type(value)
    home = str(cls.__module__)
    if is_immutable_class(cls):
        return home.partition(".")[0]
    module = sys.modules.get(home)
    if home in ("abc", "builtins", "types") and not hasattr(module, cls.__name__):
        return ""  # A class that `exec` or `make_dataclass` made names the wrong module.
    return library_of_globals(getattr(module, "__dict__", {"__name__": home}))


def library_of_globals(namespace: dict[str, Any]) -> str:
    return _library(namespace.get("__name__"), namespace.get("__file__"))


@cache
def _library(module: str | None, file: str | None) -> str:
    package = str(module).partition(".")[0]
    if package in _KNOWN:
        return package
    if package not in sys.stdlib_module_names:
        return ""
    # A user's `wave.py` has a standard module's name, but not its place.
    if not file or not file.endswith(".py"):
        return package if package in sys.modules else ""
    first = file.removeprefix(_STANDARD_FOLDER).partition(os.sep)[0]
    return package if first.removesuffix(".py") in sys.stdlib_module_names else ""


def is_exported(function: Any) -> bool:
    """Whether a library's module has this function by its name. It holds nothing of the user's."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    return bool(module and library_of(module) and vars(module).get(function.__name__) is function)


def is_immutable_class(cls: type) -> bool:
    """Whether this class is written in C, so that none of its attributes can be replaced."""
    return bool(cls.__flags__ & _IMMUTABLE_TYPE)


def inherited(cls: type, name: str) -> Any:
    """The attribute of the first class in the method resolution order that has it."""
    for base in cls.__mro__:
        if name in (own := base.__dict__):
            return own[name]
    return MISSING

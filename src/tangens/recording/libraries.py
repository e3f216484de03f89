"""What is known of how libraries treat the objects that they are given, and of their own."""

import os
import sys
from array import array
from contextlib import suppress
from contextvars import ContextVar
from enum import IntEnum
from functools import cache
from operator import attrgetter
from pathlib import Path
from threading import local
from types import FunctionType
from typing import Any
from weakref import ProxyTypes, ReferenceType

import numpy as np

from tangens.core.array_likes import is_sparse
from tangens.core.libraries import THIRD_PARTY, is_exported, is_immutable_class, library_of
from tangens.recording import facts
from tangens.recording.facts import MISSING, Question
from tangens.tree.containers import is_registered


class Access(IntEnum):
    """How much the code that is handed an object can do with it."""

    TANGENS = 0
    """As `PROTOCOLS`, but a function is left for later, as it will most likely be converted."""
    PROTOCOLS = 1
    """It reads containers and arrays, and calls functions and special methods, as NumPy does."""
    ANYTHING = 2


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


REFLECTIVE = words("""__delattr__ __dict__ __getattribute__ __setattr__ attrgetter delattr dir
    eval exec getattr globals hasattr methodcaller setattr vars""")
"""The functions and attributes through which code can reach an attribute without naming it."""
UPDATES = words("__ior__ ior setdefault update")
"""What stores entries that were computed before any look-up, as no cache's would be."""
CHANGES_A_TABLE = words("__delitem__ __setitem__ insert isetitem pop update")
"""The methods of pandas that change their object without `inplace=True`."""
READS_ANY_GLOBAL = words("eval exec globals")
INERT = words("""_io _pytest _thread asyncio concurrent dask logging matplotlib multiprocessing
    numba pyarrow pytest re sympy threading tqdm typing""")
"""The libraries whose objects are immutable, or stand for the outside world, as a file does."""
_FORMATTING = words("ascii format format_map repr str")
_NUMERICAL = words("_operator builtins cmath itertools math numpy")
_WITHOUT_STATE = words("_contextvars _thread abc argparse array builtins collections functools")
_WITHOUT_STATE |= words("enum queue types typing")
"""The libraries whose objects hold only what the user has put in them."""
_KEEP_NUMPY_ARRAYS = words("astropy pandas pint scipy xarray")


def package_of(function: Any) -> str:
    """The library of a callable. A C function's class does not tell."""
    package = library_of(function)
    if package == "builtins" or package.startswith("_cython"):
        owner = getattr(function, "__objclass__", getattr(function, "__self__", None))
        home = getattr(function, "__module__", None) if owner is None else library_of(owner)
        return (home if isinstance(home, str) and home else package).partition(".")[0]
    return package


def installed_package_of(value: Any) -> str:
    """The package of a function, class or module, if it may be a library that is not known."""
    if type(value) is FunctionType:
        module = value.__globals__.get("__name__")
    else:
        module = value.__module__ if isinstance(value, type) else vars(value).get("__name__")
    return "" if library_of(value) else _installed_package(str(module))


@cache
def _installed_package(module: str) -> str:
    """An installer leaves its metadata beside a package.

    One that uses Tangens is a user's, and so is one that came from a folder or a repository.
    """
    package = module.partition(".")[0]
    names, top = (getattr(sys.modules.get(x), "__dict__", {}) for x in (module, package))
    place = next(iter(top.get("__path__", ())), top.get("__file__"))
    folder = os.path.dirname(place) if place and module != "__main__" else ""
    beside = os.listdir(folder) if os.path.isdir(folder) else ()
    metadata = [Path(folder, name) for name in beside if name.endswith(".dist-info")]
    if not metadata or any(library_of(x) == "tangens" for x in list(names.values())):
        return ""
    return "" if any(_installed_directly(x, package) for x in metadata) else package


def _installed_directly(metadata: Path, package: str) -> bool:
    """Whether this distribution holds the package, and came from no index. See PEP 610."""
    with suppress(OSError):
        if (metadata / "direct_url.json").exists():
            is_condas = (metadata / "INSTALLER").read_bytes().startswith(b"conda")  # All have one.
            files = (metadata / "RECORD").read_text("utf-8").splitlines()
            return not is_condas and any(
                x.startswith((f"{package}/", f"{package}.")) for x in files
            )
    return False


def access_of(function: Any, package: str) -> Access:
    """What a function that is not converted can do with its arguments."""
    if package == "tangens":
        return Access.TANGENS
    if isinstance(function, type) and not package:
        return Access.ANYTHING if is_driven_by_library(function) else Access.PROTOCOLS
    name = getattr(function, "__name__", type(function).__name__) if package in _NUMERICAL else None
    is_numerical = name and name not in REFLECTIVE and name not in _FORMATTING
    return Access.PROTOCOLS if is_numerical else Access.ANYTHING


def is_inert(kind: type, library: str) -> bool:
    """Whether there is nothing to watch in this class's instances."""
    holds_data = hasattr(kind, "__setitem__") or issubclass(kind, tuple | local)
    return library in INERT and not (holds_data or kind.__name__ in ("Event", "Future"))


def is_tree(cls: type) -> bool:
    return is_registered(cls) or hasattr(cls, "__dataclass_fields__")


def is_plain(cls: type) -> bool:
    """Whether nothing but the user's own code can look into this class's instances."""
    bases = cls.__mro__[:-1]
    return not is_tree(cls) and all(library_of(x) in ("", "abc", "typing") for x in bases)


def has_library_state(cls: type) -> bool:
    """Whether a library keeps state of its own in this class's instances, such as caches."""
    libraries = filter(None, map(library_of, cls.__mro__))
    return is_sparse(cls) or not (is_tree(cls) or _WITHOUT_STATE.issuperset(libraries))


def indexed_by(value: Any) -> Any:
    """The table of a `table.loc` or the like. Any other value stands for itself."""
    is_indexer = library_of(value) == "pandas" and type(value).__name__.endswith("Indexer")
    return getattr(value, "obj", value) if is_indexer else value


def is_driven_by_library(cls: type) -> bool:
    """Whether a base of this class is a library's, whose methods may call any of the user's."""
    bases = (library_of(x) for x in cls.__mro__ if not is_immutable_class(x))
    return not is_registered(cls) and any(x not in ("", "abc", "enum", "typing") for x in bases)


def without_caches(holder: Any, parts: list[Any]) -> list[Any]:
    """A library's caches follow from the rest of its state, but fill up whenever it is used."""
    if type(holder) is dict:
        return [x for key, x in holder.items() if not str(key).endswith(("_cache", "_references"))]
    cache = facts.slot(holder, "_cache")  # And pandas keeps a list of each array's views.
    return [x for x in parts if x is not cache and type(x).__name__ != "BlockValuesRefs"]


def held_by(function: FunctionType) -> list[Any]:
    """The functions that a library's wrapper holds. The rest of its state is its own."""
    if is_exported(function):
        return []
    cells = (facts.variable(cell, "") for cell in function.__closure__ or ())
    held = [x for x in cells if callable(x) or type(x) is tuple]
    return [*held, vars(function).get("registry")]


def question_for(kind: type) -> Question | None:
    """How to read an object whose contents lie in C, where the garbage collector cannot see."""
    if kind is ContextVar:
        return Question(ContextVar.get, MISSING)
    if issubclass(kind, ReferenceType):
        return Question(ReferenceType.__call__)
    if kind in ProxyTypes:
        return Question(_behind_proxy)
    if issubclass(kind, bytearray | array | memoryview):
        return Question(bytes)
    is_array = hasattr(kind, "__array__") and library_of(kind) in THIRD_PARTY - _KEEP_NUMPY_ARRAYS
    return Question(_as_bytes, is_costly=True) if is_array else None


SETTINGS = {
    "mpmath": Question(attrgetter("mp.prec")),
}
"""How to ask a library's module for the settings on which any of its results may depend."""


def _behind_proxy(proxy: Any) -> Any:
    return proxy.__repr__.__self__


def _as_bytes(value: object) -> bytes:
    values = np.asarray(value)
    contents = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    return repr((values.shape, values.dtype)).encode() + contents

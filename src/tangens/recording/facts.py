"""Facts: what reading one place gave. A trace is valid for as long as all its facts hold.

Each way to read is a function of a holder and a key. None but `replay` runs any Python of the
user's, so a guard can repeat it with one call of a C function.
"""

import ctypes
import gc
import operator
import pickle
import random
from collections.abc import Callable
from itertools import chain
from types import CellType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from tangens.core.libraries import MISSING as MISSING
from tangens.core.libraries import inherited as inherited
from tangens.tree.exact import exact_key

ATOMS = frozenset([int, float, bool, complex, str, bytes, range, type(None), type(...)])
ATOMS |= {kind for kind in np.sctypeDict.values() if kind not in (np.void, np.object_)}
"""The classes of immutable values that hold no other object."""
_GENERIC_GET_DICT = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)(
    ("PyObject_GenericGetDict", ctypes.pythonapi)
)
SMALL_ARRAY = 4096
"""Comparing this many bytes costs about as much as one more guard and its upkeep."""

Read = Callable[[Any, Any], Any]


class Fact(NamedTuple):
    read: Read
    holder: Any
    key: Any
    value: Any

    def now(self) -> Any:
        try:
            return self.read(self.holder, self.key)
        except Exception:  # A replayed call may fail by now, or an index be out of range.
            return MISSING

    def holds(self) -> bool:
        """Whether the read still gives the very same object, or an atom with the same bits."""
        if self.read is elements and (values := _packed(self.holder, self.key)) is not None:
            return bool(len(self.value) == values.size and self.value.startswith(values.data))
        now = self.now()
        if self.read is parts and now is not MISSING and len(now) == len(self.value):
            return all(map(operator.is_, now, self.value)) or all(map(same, now, self.value))
        return bool(now == self.value) if self.read is header else same(now, self.value)

    @property
    def objects(self) -> Any:
        """The objects that the read gave access to."""
        if self.read is parts:
            return () if ATOMS.issuperset(map(type, self.value)) else self.value
        return () if self.read is header else (self.value,)


def same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b) or type(a) not in ATOMS:
        return a is b
    return bool(a == b) if type(a) is bytes else exact_key(a) == exact_key(b)


def is_constant(value: object) -> bool:
    """Whether this is an atom or a tuple of such, which is compared without running any Python."""
    return all(map(is_constant, value)) if type(value) is tuple else type(value) in ATOMS


def entry(mapping: dict[Any, Any], key: Any) -> Any:
    return dict.get(mapping, key, MISSING)


def element(items: list[Any], index: int) -> Any:
    return list.__getitem__(items, index) if index < list.__len__(items) else MISSING


def length(items: list[Any], _: None) -> int:
    return list.__len__(items)


def variable(cell: CellType, _name: str) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def definition(function: FunctionType, part: str) -> Any:
    """A function's code or defaults, which a reloader replaces."""
    return getattr(function, part)


def class_of(instance: object, _: None) -> type:
    return type(instance)


def namespace(instance: object, _: None) -> Any:
    try:
        return object.__getattribute__(instance, "__dict__")
    except AttributeError:  # An `asyncio.Task` has one, but not under that name.
        return _GENERIC_GET_DICT(ctypes.py_object(instance), None)


def slot(instance: object, name: str) -> Any:
    try:
        return object.__getattribute__(instance, name)
    except AttributeError:
        return MISSING


def parts(holder: Any, _: None) -> list[Any]:
    """All the objects that a container holds, in order. For a dict, keys and values alternate."""
    if issubclass(type(holder), dict):
        return list(chain.from_iterable(dict.items(holder)))
    if issubclass(type(holder), list):
        return list.copy(holder)
    if type(holder).__dictoffset__:
        slot(holder, "__dict__")  # It is made on first use, which would look like a change.
    return gc.get_referents(holder)


def header(array: Any, _: None) -> tuple[Any, ...]:
    """An array's layout, which can be changed in place."""
    return array.shape, array.strides, array.dtype


class Region:
    """An index into an array, as a key."""

    def __init__(self, index: Any) -> None:
        parts = index if type(index) is tuple else (index,)
        self.index = index
        self._key = tuple(exact_key(x) if type(x) is np.ndarray else repr(x) for x in parts)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self._key == other._key

    def of(self, array: Any) -> Any:
        return np.asarray(array)[self.index]


EVERYWHERE = Region(...)


def elements(array: Any, region: Region) -> bytes:
    values = region.of(array)
    if values.dtype.kind == "T":  # The text of these strings lies outside the array.
        return repr(values.tolist()).encode()
    contents: bytes = values.tobytes("A")
    return contents


def _packed(array: Any, region: Region) -> Any:
    """The bytes of a large array where they lie, if they are packed, to compare without a copy."""
    is_large = region is EVERYWHERE and getattr(array, "nbytes", 0) > 1 << 16
    if not (is_large and array.flags.forc) or array.dtype.hasobject:
        return None
    return np.asarray(array).ravel("A").view(np.uint8)


def state(generator: Any, _: None) -> bytes:
    """The state of a random generator of NumPy's or Python's."""
    return pickle.dumps(generator.getstate() if isinstance(generator, random.Random) else generator)


class Question:
    """A function of a holder, with further arguments, as a key."""

    def __init__(self, function: Callable[..., Any], *args: Any, is_costly: bool = False) -> None:
        self.function, self.args, self.is_costly = function, args, is_costly
        self._key = function, exact_key(args)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Question) and self._key == other._key


def replay(holder: Any, question: Question) -> Any:
    """What only running code can tell, such as the value of a context variable."""
    return question.function(holder, *question.args)


def _order_of(mapping: Any) -> bytes:
    return np.fromiter(map(id, mapping), np.uintp).tobytes()


ORDER = Question(_order_of)
"""The addresses of an `OrderedDict`'s keys, in its own order."""


def restore_order(mapping: Any, order: bytes) -> None:
    """Put back an earlier answer to `ORDER`, for the keys that are still there."""
    keys = {id(key): key for key in mapping}
    for address in np.frombuffer(order, np.uintp).tolist():
        if address in keys:
            mapping.move_to_end(keys[address])

"""The native functions that serve calls, as Python calls them. Each part compiles on first use."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import BuiltinFunctionType

import numpy as np

from tangens.compiler.native import calling, catching, comparisons, trees
from tangens.compiler.native.calling import Dispatch, Entry, Guard
from tangens.compiler.native.catching import Catch
from tangens.compiler.native.layout import word_at
from tangens.compiler.native.records import Address, Packed
from tangens.compiler.native.runtime import exports_of, load_for_good, runtime
from tangens.compiler.native.target import once
from tangens.tree.packing import Packing
from tangens.tree.unpacking import Unpacking

_OBJECTS = {
    "empty_tuple": (),
    "false_object": False,
    "ndarray": np.ndarray,
    "not_implemented": NotImplemented,
    "true_object": True,
}
"""The Python objects that the texts name. Their addresses differ from one process to the next."""
_NUMPY_FUNCTIONS = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}
"""Their places in the table of NumPy's C interface."""
_POINTER, _OBJECT, _WORD = ctypes.c_void_p, ctypes.py_object, ctypes.c_int64
_new_builtin = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, _OBJECT, _POINTER)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_CountHolding = ctypes.PYFUNCTYPE(_WORD, _POINTER, _WORD)


def numpy_function(place: int) -> int:
    """The address at this place in the table of NumPy's C interface."""
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    unwrap = ctypes.PYFUNCTYPE(_POINTER, _OBJECT, ctypes.c_char_p)
    return word_at(unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None) + 8 * place)


def _load(text: str) -> dict[str, int]:
    imports = runtime() | {name: id(x) for name, x in _OBJECTS.items()}
    imports |= {name: numpy_function(at) for name, at in _NUMPY_FUNCTIONS.items()}
    text += "".join(f"@{name} = external global i8\n" for name in _OBJECTS)
    return load_for_good(text, imports)


_LIBRARIES = {
    name: library
    for text in (calling.TEXT + trees.TEXT, catching.TEXT, comparisons.TEXT)
    for library in [once(partial(_load, text))]
    for name in exports_of(text)
}
"""For each name, what loads its library. Most programs pass trees, and a library takes 3 ms."""


@cache
def address_of(function: str) -> Address:
    """The address of one of these functions, or of one of CPython's."""
    if library := _LIBRARIES.get(function):
        return Address(library()[function])
    return Address(ctypes.cast(ctypes.pythonapi[function], _POINTER).value or 0)


def builtin(record: Entry | Dispatch | Catch | Packing | Unpacking) -> BuiltinFunctionType:
    """The built-in function that does what this record describes."""
    packed, method = Packed([record]), address_of(f"tangens_{type(record).__name__}")
    made: BuiltinFunctionType = _new_builtin(method, (np.int64(packed.address), packed), None)
    return made


def guard_counter(guards: Sequence[Guard]) -> Callable[[], int]:
    """A function that says how many of the guards hold before the first that does not."""
    packed, count = Packed(guards), _CountHolding(address_of("tangens_count_holding"))
    return lambda: int(count(packed.address, len(guards)))


def c_callback(
    function: Callable[..., None], pointers: int, failed: Callable[[BaseException, int], None]
) -> "ctypes._CFunctionType":
    """A C function of pointers. An error that escapes goes to `failed`, with the last of them.

    Python handles a pending Ctrl-C as it enters a function, before any `try` there begins. ctypes
    would print that error and go on, so it is caught natively.
    """
    return ctypes.CFUNCTYPE(None, *[_POINTER] * pointers)(builtin(Catch(function, failed)))

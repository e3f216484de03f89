"""The runtime's calling functions as Python sees them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from types import BuiltinFunctionType

from tangens.compiler.native.calling import Catch, Dispatch, Entry, Guard
from tangens.compiler.native.records import Address, Packed
from tangens.compiler.native.runtime import runtime

_METH_FASTCALL, _METH_KEYWORDS = 0x80, 0x02
_BUILTINS = {
    Entry: ("tangens_entry", _METH_FASTCALL),
    Dispatch: ("tangens_dispatch", _METH_FASTCALL | _METH_KEYWORDS),
    Catch: ("tangens_catch", _METH_FASTCALL),
}
_POINTER, _OBJECT, _WORD = ctypes.c_void_p, ctypes.py_object, ctypes.c_int64
_new_builtin = ctypes.PYFUNCTYPE(_OBJECT, _POINTER, _OBJECT, _POINTER)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_CountHolding = ctypes.PYFUNCTYPE(_WORD, _POINTER, _WORD)


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", _POINTER),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def address_of(function: str) -> Address:
    """The address of a function of the runtime or of CPython."""
    found = runtime().get(function) or ctypes.cast(ctypes.pythonapi[function], _POINTER).value
    return Address(found or 0)


def builtin(record: Entry | Dispatch | Catch) -> BuiltinFunctionType:
    """The built-in function that does what this record describes."""
    packed = Packed([record])
    made: BuiltinFunctionType = _new_builtin(
        _definition(*_BUILTINS[type(record)]), (packed.address, packed), None
    )
    return made


@cache
def _definition(function: str, flags: int) -> int:
    definition = _MethodDefinition(b"compiled", address_of(function), flags, None)
    ctypes.pythonapi.Py_IncRef(_OBJECT(definition))  # Its functions may outlive this module.
    return ctypes.addressof(definition)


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
